/* The types and the work of a source graph's nodes, as far as they can be known: also of a model
 * that weft cannot run. */
#ifndef WEFT_ONNX_ESTIMATE_H
#define WEFT_ONNX_ESTIMATE_H

#include "graph/name_table.h"
#include "onnx/declarations.h"

typedef struct {
    bool is_lowered;     /* else its flops are unknown */
    double flops;        /* in each run, with those of its subgraphs */
    bool flops_vary;     /* with branches or run-time sizes, so they are only typical */
    const char *problem; /* why it cannot be lowered, unless that is an unknown input; or null */
    int first_core_node; /* private */
} NodeEstimate;

typedef struct {
    bool is_known;
    bool is_frozen; /* it follows from parameters, constants and shapes alone */
    Type type;      /* DTYPE_NONE for what is no tensor */
} ValueEstimate;

typedef struct GraphEstimate {
    const Graph *graph;
    NodeEstimate *nodes;   /* by id */
    ValueEstimate *values; /* by id */
    NameTable subgraphs;   /* in the main graph's: the others, by their graphs */
} GraphEstimate;

/* One for the main graph, which holds those of the subgraphs that were reached. They live in the
 * unit, which needs an evaluator. An input whose type is DTYPE_NONE is unknown, and `contents` are
 * as for model_lower. Past a node that cannot be lowered, it goes on with the declared types. */
const GraphEstimate *model_estimate(const Model *model, const Declarations *declarations,
                                    const Type *inputs, const void *const *contents, Unit *unit,
                                    Error *error);

/* Null if the graph was not reached, as a branch that these shapes rule out. */
const GraphEstimate *estimate_of_graph(const GraphEstimate *estimates, const Graph *graph);

#endif
