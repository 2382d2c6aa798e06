/* A plan seen from outside: where each node runs, and which buffers it touches. Across ranks it
 * covers this one's steps. */
#ifndef WEFT_EXECUTOR_OUTLINE_H
#define WEFT_EXECUTOR_OUTLINE_H

#include "executor/executor.h"

typedef struct NodeOutline {
    bool has_step; /* else it is a view, a weight, or another rank's */
    int stream;
    const char *kernel;                  /* null where run-time sizes will choose it */
    const struct NodeOutline **branches; /* of an `if`: for each subgraph, by its nodes' ids */
} NodeOutline;

/* Activations or workspace, in a device's arena or in a slot. */
typedef struct {
    int device;
    bool has_sizes; /* it lies in a slot, and has neither an offset nor a known size */
    size_t offset, bytes;
    int *nodes; /* the ids of those that touch it, the writer first */
    int node_count, node_capacity;
} BufferOutline;

typedef struct {
    const NodeOutline *nodes; /* by id */
    BufferOutline *buffers;   /* of the main graph; those that no node touches are to be ignored */
    int buffer_count;
} PlanOutline;

/* It lives in the arena, and borrows from the plan. False if memory runs out. */
bool plan_outline(const Plan *plan, Arena *arena, PlanOutline *outline);

#endif
