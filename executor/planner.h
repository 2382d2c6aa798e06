/* The stages that turn one graph into a Block, and what they hand to each other. */
#ifndef WEFT_EXECUTOR_PLANNER_H
#define WEFT_EXECUTOR_PLANNER_H

#include "executor/plan.h"

/* What the executor does for a node. */
typedef enum {
    ROLE_KERNEL,
    ROLE_STORED, /* nothing: the weight store computes it */
    ROLE_INPUT,
    ROLE_VARIABLE,
    ROLE_STORE,
    ROLE_ALIAS,    /* its output is its input's bytes */
    ROLE_EXTRACT,  /* its output is a cut of its input */
    ROLE_ASSEMBLE, /* its inputs are consecutive cuts of its output */
    ROLE_READ_SIZE,
    ROLE_BRANCH,
    ROLE_HOST_CALL,
} Role;

enum { UNDEFINED_SIZE = -1 };

typedef struct {
    Plan *plan;
    Executor *executor;
    Block *block;
    const Graph *graph;
    Error *error;
    Arena scratch; /* released when the block is built */

    Role *roles;      /* by node */
    bool *has_sizes;  /* by node */
    View *views;      /* by value */
    int *size_phases; /* by size: the first phase in which the host knows it, or UNDEFINED_SIZE */

    /* A lane is one stream of one device. A step's clock has an entry for each lane: the steps of
     * that lane with lower indices end before the step begins. */
    int lane_count, lanes_per_device;
    int *clocks;
} Planner;

/* Zeroed arrays that live as long as the plan, or the planner. On failure they set the error. */
void *planner_allocate(Planner *planner, Arena *arena, size_t count, size_t size);
#define PLAN_NEW(planner, type, count) \
    ((type *)planner_allocate(planner, &(planner)->plan->arena, (size_t)(count), sizeof(type)))
#define SCRATCH_NEW(planner, type, count) \
    ((type *)planner_allocate(planner, &(planner)->scratch, (size_t)(count), sizeof(type)))

/* A view of all of a new storage. Its storage is null on failure. */
View new_storage(Planner *planner, StorageKind kind, int device, size_t bytes);

/* The next of the executor's slots that this plan does not use yet. Null on failure. */
Slot *unused_slot(Planner *planner, int device);

/* In a branch, every node is on the device of the `if`. */
static inline int device_of(const Planner *planner, const Node *node) {
    return planner->block->caller ? planner->block->caller->device : node->device;
}

static inline int lane_of(const Planner *planner, const Step *step) {
    return step->device * planner->lanes_per_device + step->stream;
}

static inline int *clock_of(const Planner *planner, const Step *step) {
    return planner->clocks + (size_t)step->index * (size_t)planner->lane_count;
}

static inline size_t value_bytes(const Value *value) {
    return shape_is_static(&value->type.shape) ? type_bytes(&value->type) : UNKNOWN_BYTES;
}

/* The cut of a ROLE_EXTRACT node whose output is not empty. */
Cut extract_cut(const Node *node);

/* For a ROLE_ASSEMBLE node whose output is not empty: the empty cut before its first part, and the
 * cut of the part that follows `cut`. */
Cut assemble_start(const Node *node);
Cut assemble_next(Cut cut, const Value *part);

static inline View view_cut(View whole, Cut cut) {
    return (View){whole.storage, region_cut(whole.region, cut)};
}

/* All of the variable that the node reads or stores; its storage is null on failure. `is_read`, if
 * given, tells whether a node that reads it there has been asked about. */
View variable_view(Planner *planner, const Node *node, bool *is_read);

/* The stages, in order. */
bool find_weights(Planner *planner); /* marks ROLE_STORED, and gives the weights their views */
bool assign_views(Planner *planner); /* the other roles and views */
bool make_steps(Planner *planner);   /* steps with their kernels, in segments */
bool schedule(Planner *planner);     /* order, streams, waits and clocks */
bool plan_memory(Planner *planner);  /* offsets and slots */

/* Once all steps have their phases: finds the meetings, and drops what other ranks do. */
bool divide_among_ranks(Planner *planner);

/* Gives the weights of a finished block their memory. The planner needs no arrays. */
bool load_weights(Planner *planner);

/* Runs all the stages for one branch of a step, and leaves the block in step->branches. */
bool plan_branch(Planner *parent, Step *step, int which);

#endif
