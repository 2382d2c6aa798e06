/* The SSA graph. One type holds the source graph (ONNX nodes) and the core graph (graph/ops.h).
 *
 * Nodes stand in an order in which they can run. A pass does not edit a graph: it builds a new one
 * (graph/builder.h). */
#ifndef WEFT_GRAPH_GRAPH_H
#define WEFT_GRAPH_GRAPH_H

#include "graph/ops.h"
#include "graph/sizes.h"
#include "graph/text.h"

typedef struct Node Node;
typedef struct Graph Graph;

/* Devices are numbered from 0. Inputs and outputs are on the host, as is everything before
 * placement. */
enum { HOST = -1, MAX_DEVICES = 64 };

/* Only the source graph has values that are not tensors. */
typedef enum { KIND_TENSOR, KIND_SEQUENCE, KIND_OPTIONAL } ValueKind;

typedef struct {
    ValueKind kind;
    DType dtype; /* DTYPE_NONE for an absent input, and where a source graph does not say */
    Shape shape;
    Packing packing; /* all zero for plain row-major data */
} Type;

/* For a static shape. */
size_t type_bytes(const Type *type);

typedef struct Value {
    int id; /* below the graph's value_count */
    Type type;
    Node *node;       /* that makes it; the value lives on this node's device */
    const char *name; /* the model's name for it, or null */
    int uses;         /* as an input of a node or an output of the graph */
    bool frozen;      /* its shape is static, and it follows from constants and parameters alone */
    const void *data; /* its elements, aligned, once the compiler has computed them */
    const Dim *dims;  /* its elements as dimensions, once the builder has traced them */
} Value;

/* The ONNX nodes whose work a core node does. */
typedef struct {
    int count;
    const struct SourceNode *const *nodes;
    bool backward; /* it computes their gradients */
} Origins;

/* What a placed node's results are of the model's tensor. */
typedef enum {
    STATE_REPLICATED, /* all of it */
    STATE_SPLIT,      /* a range of the samples */
    STATE_ROUTED,     /* the rows that belong to the device's samples */
    STATE_PARTIAL,    /* a term of a sum, product, minimum or maximum */
    STATE_LOCAL,      /* all of it, on this device alone, such as what concerns one sample */
} StateKind;

const char *state_name(StateKind state);

struct Node {
    int id; /* its position in the graph */
    Op op;
    int device;
    StateKind state;
    int input_count, output_count;
    Value **inputs; /* null where an optional one is absent */
    Value *outputs;
    Origins origins;
    const char *note; /* for people, such as why a tensor was gathered; or null */
    Attrs attrs;
};

/* Computes one node of static shape on the host. Buffers are dense and aligned to their elements;
 * those of absent inputs are null. */
typedef struct {
    bool (*run)(void *context, const Node *node, const void *const *inputs, void *const *outputs,
                Error *error);
    void *context;
} Evaluator;

/* Any thread may ask it. Once it is raised it stays so: a device may then skip a launch, and the
 * compiler gives up. */
typedef struct {
    bool (*is_raised)(void *context);
    void *context;
} Interrupt;

/* What the graphs of one compilation share, and their owner. */
typedef struct Unit {
    Arena arena; /* for whatever attributes, origins and notes point to */
    Sizes sizes;
    Evaluator evaluator;        /* may be unset */
    const Interrupt *interrupt; /* may be null */
    Graph *graphs;
    /* Of the values that b_known has computed, and of the parameters that it has read for that. */
    size_t known_bytes, known_parameter_bytes;
} Unit;

struct Graph {
    Unit *unit;
    Arena arena; /* nodes and values */
    Node **nodes;
    int node_count, node_capacity, value_count;
    Value **inputs; /* the outputs of its OP_INPUT nodes, in order */
    int input_count, input_capacity;
    Value **outputs;
    int output_count, output_capacity;
    /* Set in a branch that is not valid for these shapes. Such a graph has no nodes, and taking the
     * branch is an error with this message. */
    const char *failure;
    int64_t samples;     /* once placed: how many placement found; 0 if it found no batch axis */
    Graph *next, **link; /* the unit's list */
};

Unit *unit_create(Error *error);
void unit_free(Unit *unit);

/* Fails with STATUS_CANCELLED once the unit's interrupt is raised. */
bool unit_goes_on(const Unit *unit, Error *error);

/* The unit frees its graphs; graph_free releases one early, without its subgraphs. */
Graph *graph_create(Unit *unit, Error *error);
void graph_free(Graph *graph);

/* Appends a node on the host, without inference or checks; the caller sets the outputs' types. It
 * serves the builder and the source graph. `inputs` is copied. Null if memory runs out. */
Node *graph_append(Graph *graph, Op op, const Attrs *attrs, Value *const *inputs, int input_count,
                   int output_count);
bool graph_add_output(Graph *graph, Value *value);

/* The origins of both, without repeats. If memory runs out it gives `a`. */
Origins origins_join(Unit *unit, Origins a, Origins b);

/* Puts `node "name" (Conv)` before the message: the ONNX node that the user knows. Returns false.
 */
bool fail_at_node(Error *error, const Node *node);

/* The subgraphs of a core node. */
static inline int node_graph_count(const Node *node) {
    return node->op == OP_IF ? 2 : node->op == OP_LOOP;
}

/* Calls `visit` for each run-time size in the node's attributes, inputs, outputs and subgraphs,
 * perhaps more than once. It does not descend into the formulas. */
void node_visit_sizes(const Node *node, void (*visit)(void *context, int index), void *context);
bool node_has_sizes(const Node *node);

/* Checks the order, the counts of uses, the devices and the sizes' definitions, and infers every
 * type again. */
bool graph_verify(const Graph *graph, Error *error);

/* The text form (docs/graph.md). */
void graph_print(const Graph *graph, Text *text);

/* One node as graph_print writes it, without the line's end and without its subgraphs. */
void node_print(const Node *node, Text *text);

/* Reads a core graph's text form. */
Graph *graph_parse(Unit *unit, const char *text, Error *error);

#endif
