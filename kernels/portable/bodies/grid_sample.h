/* GridSample along one axis: the taps and weights behind a coordinate. Along several axes, the
 * weights multiply. */
#ifndef WEFT_KERNELS_PORTABLE_BODIES_GRID_SAMPLE_H
#define WEFT_KERNELS_PORTABLE_BODIES_GRID_SAMPLE_H

#include "kernels/portable/bodies/filters.h"
#include "kernels/portable/bodies/positions.h"

/* Those that fall on zeros are left out. */
typedef struct {
    int count;
    int64_t position[4];
    double weight[4];
} GridTaps;

/* From [-1, 1] to pixels. Unless the grid is of doubles this rounds as float does, which decides
 * the nearest pixel. */
static inline double grid_coordinate(const GridSample *grid, DType dtype, double x,
                                     int64_t length) {
    double span = (double)(grid->align_corners ? length - 1 : length);
    double shift = grid->align_corners ? 0 : 1;
    if (dtype == DTYPE_F64)
        return tame_coordinate(((x + 1) * span - shift) / 2);
    return tame_coordinate((((float)x + 1) * (float)span - (float)shift) / 2);
}

/* Without aligned corners the mirror stands at the pixel's edge, not at its centre. */
static inline int64_t grid_position(const GridSample *grid, int64_t position, int64_t length) {
    bool inside = position >= 0 && position < length;
    if (inside || grid->padding != PAD_REFLECT || grid->align_corners || length == 0)
        return padded_position(grid->padding, position, length);
    int64_t phase = wrap_position(position, 2 * length);
    return phase < length ? phase : 2 * length - 1 - phase;
}

static inline void add_grid_tap(GridTaps *taps, int64_t position, double weight) {
    taps->position[taps->count] = position;
    taps->weight[taps->count] = weight;
    taps->count += position != OUTSIDE;
}

/* Padding applies to each tap and not to the coordinate, as in PyTorch and ONNX Runtime. */
static inline void grid_taps(const GridSample *grid, double x, int64_t length, GridTaps *taps) {
    const double cubic_coefficient = -0.75;
    taps->count = 0;
    if (grid->sampling == SAMPLE_NEAREST) {
        add_grid_tap(taps, grid_position(grid, (int64_t)rint(x), length), 1);
        return;
    }
    int radius = filter_radius(grid->sampling);
    int64_t below = (int64_t)x - ((double)(int64_t)x > x);
    for (int64_t position = below + 1 - radius; position <= below + radius; position++)
        add_grid_tap(taps, grid_position(grid, position, length),
                     filter_weight(grid->sampling, cubic_coefficient, (double)position - x));
}

#endif
