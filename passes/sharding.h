/* The analysis behind placement: the state of each value, given the axes that hold the samples. */
#ifndef WEFT_PASSES_SHARDING_H
#define WEFT_PASSES_SHARDING_H

#include "graph/descriptor.h"
#include "passes/passes.h"

typedef struct {
    StateKind kind;
    int axis;             /* of a split; its length is outer * samples * inner */
    int64_t outer, inner; /* of a split */
    Combine combine;      /* of a partial */
} State;

bool state_equal(State a, State b);

typedef struct {
    const Graph *graph;
    int64_t samples;
    State *states;  /* by value. A node's work is divided unless its outputs are replicated. */
    State **wanted; /* by node and input: replicated or split */
    struct Demand *demands;
} Sharding;

/* The arrays come from the arena. */
bool sharding_create(Sharding *sharding, const Graph *graph, Arena *arena);

/* Decides every state. `axes` gives each input's batch axis, of length `samples`, or NO_AXIS. */
void sharding_propagate(Sharding *sharding, const int *axes, int64_t samples);

static inline bool is_divided(const Sharding *sharding, const Node *node) {
    return node->output_count > 0 && sharding->states[node->outputs->id].kind != STATE_REPLICATED;
}

/* Whether the node has to run on the first device: the host learns run-time sizes from there. */
bool is_pinned(const Node *node);

/* Fills `axes`, one for each input, and leaves the sharding propagated for them. They are the
 * user's, or else those whose split divides the most work. With fewer than two devices or samples
 * nothing is split. */
bool choose_batch_axes(Sharding *sharding, const InputAxes *inputs, int device_count, int *axes,
                       Error *error);

#endif
