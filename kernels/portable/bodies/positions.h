/* From indices and padded positions to positions in a tensor. */
#ifndef WEFT_KERNELS_PORTABLE_BODIES_POSITIONS_H
#define WEFT_KERNELS_PORTABLE_BODIES_POSITIONS_H

#include "kernels/portable/bodies/prelude.h"

static inline bool index_is_valid(int64_t index, int64_t length) {
    return (uint64_t)index + (uint64_t)length < 2 * (uint64_t)length;
}

/* For a valid index. */
static inline int64_t index_position(int64_t index, int64_t length) {
    return index < 0 ? index + length : index;
}

/* The row-major position that a row of `count` valid indices names in axes of these lengths. */
static inline int64_t indexed_position(const int64_t *indices, const int64_t *lengths, int count) {
    int64_t position = 0;
    for (int axis = 0; axis < count; axis++)
        position = position * lengths[axis] + index_position(indices[axis], lengths[axis]);
    return position;
}

static inline int64_t wrap_position(int64_t position, int64_t period) {
    int64_t rest = position % period;
    return rest < 0 ? rest + period : rest;
}

enum { OUTSIDE = -1 };

/* The position that stands in for one which may lie beyond the ends of an axis, or OUTSIDE. */
static inline int64_t padded_position(PadMode mode, int64_t position, int64_t length) {
    if (position >= 0 && position < length)
        return position;
    if (mode == PAD_CONSTANT || length == 0)
        return OUTSIDE;
    if (mode == PAD_EDGE || length == 1)
        return clamp_integer(position, 0, length - 1);
    if (mode == PAD_WRAP)
        return wrap_position(position, length);
    int64_t period = 2 * (length - 1), phase = wrap_position(position, period);
    return phase < length ? phase : period - phase;
}

#endif
