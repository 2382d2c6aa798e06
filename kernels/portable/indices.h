/* Checking indices before a kernel uses them. */
#ifndef WEFT_KERNELS_PORTABLE_INDICES_H
#define WEFT_KERNELS_PORTABLE_INDICES_H

#include "kernels/portable/work.h"

/* Rows of `width` indices, into the axes of `shape` from `axis` on. */
typedef struct {
    const int64_t *values;
    int64_t rows;
    int width;
    const Shape *shape;
    int axis;
} Indices;

/* Input 1 of a call as indices into input 0: in rows along its last axis, or one by one. */
Indices index_rows(const Call *call, const Buffers *buffers, int axis);
Indices single_indices(const Call *call, const Buffers *buffers, int axis);

/* The error is about the lowest bad row, however many threads look. */
bool check_indices(const Indices *indices, Team *team, Error *error);

#endif
