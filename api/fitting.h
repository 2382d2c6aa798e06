/* The search for a layout that fits the devices' memory (docs/memory.md). What it finds depends on
 * the graph and the strategy alone. */
#ifndef WEFT_API_FITTING_H
#define WEFT_API_FITTING_H

#include "api/pipeline.h"
#include "passes/recompute.h"

typedef struct {
    int pieces;            /* in one run of the plan */
    int64_t piece_samples; /* of the largest */
    bool repeats;          /* the graph of one piece is copied, and the batch runs in rounds */
    bool in_order;         /* the assignment applies, and memory goes before overlap */
    Assignment assignment;
    bool recomputes; /* activations, in the backward pass */
    Recomputation recomputation;
} Layout;

/* The device that a layout overfills most. */
typedef struct {
    Layout layout;
    int device;
    MemoryNeeds needs;                       /* without the largest node, which is gone by now */
    Op largest_op;                           /* OP_SOURCE if it is not known */
    const struct SourceNode *largest_source; /* may be null */
    size_t excess;                           /* 0 if there is no shortfall */
} Shortfall;

static inline size_t needed_bytes(const MemoryNeeds *needs) {
    return needs->weights + needs->arena;
}

/* Takes a graph from the stage before placement to `last_stage`, and leaves it in `compiled`, with
 * a draft of its plan if that is the last of all. If nothing fits, the error says why. */
bool fit_graph(const Compiler *compiler, const Graph *graph, int last_stage, Compiled *compiled,
               Error *error);

/* ---- fitting_report.c ---- */

/* `first` is the shortfall of the layout that was tried first. False if memory runs out. */
bool note_layout(const Strategy *strategy, const Layout *layout, const MemoryNeeds *needs,
                 const Shortfall *first, Compiled *compiled);

/* Says what the layout that came closest needs, and what would help. Returns false. */
bool refuse_layouts(const Strategy *strategy, const Shortfall *closest, size_t all_weights,
                    bool has_sizes, Error *error);

#endif
