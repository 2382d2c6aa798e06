/* Lowering with somebody looking on, who may leave nodes out and forgive their failures. */
#ifndef WEFT_ONNX_WATCHER_H
#define WEFT_ONNX_WATCHER_H

#include "onnx/lowering.h"
#include "onnx/model.h"

typedef struct {
    Builder *b;
    const Graph *graph; /* the source graph that has the node: the main one, or a subgraph */
    const Node *node;
    Operand *operands; /* by the ids of that graph's values */
} WatchedNode;

/* A node may come more than once, since lowering may start again. */
typedef struct {
    bool (*before)(void *context, const WatchedNode *watched); /* false leaves the node out */
    void (*after)(void *context, const WatchedNode *watched);
    void *context;
} LoweringWatcher;

/* model_lower for the watcher's sake alone. `error` is the builder's. */
void model_watch_lowering(const Model *model, Unit *unit, const Type *inputs,
                          const void *const *contents, const LoweringWatcher *watcher,
                          Error *error);

#endif
