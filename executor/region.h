/* Evenly spaced rows of bytes: the geometry of views and copies. */
#ifndef WEFT_EXECUTOR_REGION_H
#define WEFT_EXECUTOR_REGION_H

#include "kernels/backend.h"

/* Contiguous bytes are always written as one row. */
typedef struct {
    size_t offset, rows, row_bytes, pitch;
} Region;

/* The length of a region whose tensor has run-time sizes. */
#define UNKNOWN_BYTES ((size_t)1 << 60)

/* Views a tensor as `outer` runs of `length` bytes, and takes `count` from `first` in each. */
typedef struct {
    size_t outer, length, first, count;
} Cut;

static inline Region region_dense(size_t offset, size_t bytes) {
    return (Region){offset, 1, bytes, bytes};
}

static inline bool region_is_dense(Region region) {
    return region.rows == 1;
}

static inline size_t region_bytes(Region region) {
    return region.rows * region.row_bytes;
}

static inline size_t region_end(Region region) {
    return region.offset + (region.rows - 1) * region.pitch + region.row_bytes;
}

bool region_equal(Region a, Region b);

/* If `whole` has a pitch, the cut must take either whole rows or the same part of each row. */
Region region_cut(Region whole, Cut cut);

/* The number of bytes that lie in both. */
size_t region_overlap(Region a, Region b);

/* A copy without its addresses. The regions hold the same number of bytes, and if both have a pitch
 * their rows are equally long. */
Copy region_copy(Region to, Region from);

#endif
