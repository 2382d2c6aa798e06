/* Gives a source graph other outputs: any of its tensors, or what is wrong with them. */
#ifndef WEFT_PASSES_TAPS_H
#define WEFT_PASSES_TAPS_H

#include "passes/source_editor.h"

typedef enum {
    TAP_TENSOR,
    /* A few float32 numbers, the largest of which is a Flaw. They are computed right after the
     * tensor, which therefore lives no longer than it would without them. */
    TAP_FLAWS,
} TapKind;

typedef struct {
    const Graph *graph; /* the main one, or a branch of an If at any depth */
    const Value *value;
    TapKind kind;
    int output; /* taps in the two branches of an If may share one */
} Tap;

typedef struct {
    Tap *taps;
    int tap_count, tap_capacity;
    const char **names; /* by output; they are borrowed for as long as the new graph lives */
    int output_count, output_capacity;
} Taps;

/* Adds a tap for a new output, or with a null name for the latest. False if memory runs out. */
bool taps_add(Taps *taps, Tap tap, const char *name, Arena *arena);

/* The graph has just these outputs, and drops what they do not need. A branch that is not taken has
 * no flaws, and to ask for one of its tensors fails the run. Null on failure. */
Graph *tap_graph(const Graph *graph, const Taps *taps, Unit *unit, Error *error);

/* 2 for an If, else 0. */
int branch_count(const Node *node);

static inline const Graph *branch_of(const Node *node, int index) {
    return node->attrs.source->attributes[index].graph;
}

/* Whether a node's result can be tapped without changing what the node does, and is no sequence. */
bool is_tappable(const Value *value);

#endif
