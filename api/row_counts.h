/* Finds the input axes that count rows, such as a list of targets, so that one plan can serve all
 * their lengths.
 *
 * The main input is the one with the most axes, or of those the one that has changed least. Its
 * lengths stay static: placement cuts by them, and kernels are chosen for them. An axis of another
 * input counts rows once two plans have been built for its sake while the main input kept its
 * shape. */
#ifndef WEFT_API_ROW_COUNTS_H
#define WEFT_API_ROW_COUNTS_H

#include "api/pipeline.h"

/* A zeroed RowCounts is empty and ready. */
typedef struct {
    struct InputHistory *inputs;
    int input_count;
    Type *types; /* the latest result of row_counts_open */
    Arena arena;
} RowCounts;

/* Learns from a feed that none of the plans fits. */
bool row_counts_observe(RowCounts *rows, const Compiler *compiler, const Feed *feed,
                        Compiled *const *plans, int plan_count, Error *error);

/* Sets rows->types to the observed feed's, with leaves for the axes that count rows. Axes that have
 * always been equally long share one. False if there is none. */
bool row_counts_open(RowCounts *rows, const Feed *feed);

/* The mask of the inputs' leaves on which the graph's speed depends, since they reach the size of a
 * picture or the length of an attended sequence. */
uint32_t costly_leaves(const Graph *graph);

/* From now on the axes that have these leaves in rows->types stay static. */
void row_counts_refuse(RowCounts *rows, uint32_t leaves);

void row_counts_release(RowCounts *rows);

#endif
