/* Core graphs under construction: the branches of an `if`, and the body of a loop. */
#ifndef WEFT_ONNX_SUBGRAPH_H
#define WEFT_ONNX_SUBGRAPH_H

#include "onnx/lowering.h"

/* It starts as {0}, and lives as long as the unit. */
typedef struct {
    Value **at;
    int count, capacity;
} ValueList;

void value_list_add(Lowering *l, ValueList *list, Value *value);

/* The graph that nodes are lowered into: the main one, or a subgraph. */
typedef struct Frame {
    struct Job *job;
    Builder *b;
    const struct Frame *outer;
    ValueList captured; /* the outer values behind a subgraph's inputs */
    int carried;        /* so many of them, at the front, hold only for a loop's first trip */
    Value *key;         /* of the random numbers; null unless the model has one */
} Frame;

/* It has an error of its own, so the node may still do without it. It must not be moved. */
typedef struct {
    Lowering l; /* the node's, but it builds the subgraph */
    Builder b;
    Frame frame;
    Error error;
    int first_size; /* the run-time sizes from this one on are the subgraph's own */
} Subgraph;

void subgraph_start(Subgraph *subgraph, const Lowering *outer);

/* An input of a loop's body with this first value. They come before all that is imported. */
Value *subgraph_carry(Subgraph *subgraph, Value *first, Shape shape);

/* What stands for an outer operand inside. Its values become inputs, unless they are small enough
 * to be copied, and so stay frozen. */
Operand subgraph_import(Subgraph *subgraph, const Operand *outer);

/* Lets it draw random numbers. Both branches of an `if` must do so at the same point. */
void subgraph_import_key(Subgraph *subgraph);

/* Whether the dimension has its value before the subgraph runs. */
bool subgraph_inherits(const Subgraph *subgraph, Dim dim);

/* Whether its failure says nothing about the model, so that the node must fail too. */
bool subgraph_is_fatal(const Subgraph *subgraph);

/* Gives the outer lowering its failure. */
void subgraph_fail(const Subgraph *subgraph, Lowering *outer);

/* The `if` or loop with these subgraphs, on the condition and the subgraph's outer values. */
Node *add_control_node(Lowering *l, Op op, const Attrs *attrs, Value *condition,
                       const Subgraph *subgraph);

/* A subgraph that fails with the message when it is run. Null after a failure. */
Graph *failing_graph(Lowering *l, const char *message);

/* The value, if the one bool holds. Otherwise the lowering fails or, if it must, the run. */
Value *require_in_run(Lowering *l, Value *holds, Value *value, const char *problem);

#endif
