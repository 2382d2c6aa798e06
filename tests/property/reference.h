/* Evaluates a graph one node at a time, without passes, plans or views. It can follow a graph that
 * is still being built. */
#ifndef WEFT_TESTS_PROPERTY_REFERENCE_H
#define WEFT_TESTS_PROPERTY_REFERENCE_H

#include "graph/graph.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_VALUES = 4096, MOST_SIZES = 4096 };

typedef struct {
    const Graph *graph;
    Arena *arena;    /* for the results */
    int64_t *real;   /* the run-time sizes, MOST_SIZES of them */
    Tensor *tensors; /* by value */
    int done;        /* nodes */
} Reference;

/* Ends the program unless something that no test is about has succeeded. */
static inline void require(bool succeeded, const char *message) {
    if (succeeded)
        return;
    fprintf(stderr, "the test itself is broken: %s\n", message);
    exit(2);
}

/* Zeroed memory. */
void *take_memory(Arena *arena, int64_t count, size_t size);

Reference reference_start(const Graph *graph, Arena *arena);

/* Gives an input its elements, which are borrowed, and the leaves in its shape their values. */
void reference_feed(Reference *reference, const Value *input, Tensor tensor);

/* Evaluates the nodes that are new since the last call. */
bool reference_advance(Reference *reference, Error *error);

#endif
