/* Compares the outputs of two runs of a problem. */
#ifndef WEFT_TESTS_PROPERTY_COMPARE_H
#define WEFT_TESTS_PROPERTY_COMPARE_H

#include "graph/graph.h"

/* Outputs must have the same bits, except for the floats of those in the mask `rounded`. */
bool outputs_agree(const Tensor *found, const Tensor *expected, int count, uint64_t rounded,
                   Error *error);

/* The mask of a placed graph's outputs that follow from a float sum or product across devices. */
uint64_t outputs_summed_across_devices(const Graph *graph);

#endif
