/* Rearranges the B of a contraction into panels (kernels/cpu/simd/tile.h).
 *
 * A packed weight is a matrix [taps * channels, columns] for each group, one after the other, each
 * as its panels from left to right. It has the size of the original, plus PANEL_SLACK. */
#ifndef WEFT_KERNELS_CPU_SIMD_PACK_H
#define WEFT_KERNELS_CPU_SIMD_PACK_H

#include "kernels/cpu/kernel.h"
#include "kernels/cpu/simd/tile.h"

/* What the original was: the values of Packing.format. */
typedef enum {
    PACK_MATRIX = 1,        /* [K, N] */
    PACK_TRANSPOSED_MATRIX, /* [N, K] */
    PACK_CONV,              /* [O, kernel..., C / groups] */
    PACK_CONV_TRANSPOSE,    /* [C, kernel..., O / groups]; its taps are packed from the last */
    /* As PACK_CONV, and only for bytes (integer/pack.h). */
    PACK_MERGED_GROUPS,
    PACK_DEPTHWISE,
    PACK_WINOGRAD,
} PackFormat;

typedef struct {
    int64_t groups, taps, channels, columns;
    LaneGroups lane_groups; /* if there are any, they count as the columns of one group */
    /* Where the elements lie in the original. */
    int64_t origin, group_stride, tap_stride, channel_stride, column_stride;
} WeightLayout;

/* A view of elements anywhere in memory. */
typedef struct {
    const float *data;
    int64_t row_stride, column_stride;
} Matrix;

static inline Matrix matrix_at(Matrix matrix, int64_t row, int64_t column) {
    matrix.data += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

/* Copies rows x columns elements to rows without gaps. */
#define pack_matrix SIMD_NAME(pack_matrix)
void pack_matrix(float *to, Matrix from, int64_t rows, int64_t columns);

/* How a matmul, conv or conv_transpose wants its float32 weight of this shape. */
#define weight_packing SIMD_NAME(weight_packing)
Packing weight_packing(Op op, const Attrs *attrs, const Shape *weight);

#define weight_layout SIMD_NAME(weight_layout)
WeightLayout weight_layout(const Operand *weight, const Packing *packing);

#define pack_weight SIMD_NAME(pack_weight)
void pack_weight(const WeightLayout *layout, const float *weight, float *packed, Team *team);

static inline int64_t weight_depth(const WeightLayout *layout) {
    return layout->taps * layout->channels;
}

/* Panels are numbered through all the groups. */
static inline int64_t panel_count(const WeightLayout *layout) {
    return layout->groups * divide_up(layout->columns, PANEL_COLUMNS);
}

/* In the packed weight it starts at the element column * weight_depth. */
typedef struct {
    int64_t group;
    int64_t column; /* the first, counted through all the groups */
    int columns;
} Panel;

static inline Panel find_panel(const WeightLayout *layout, int64_t index) {
    int64_t in_group = divide_up(layout->columns, PANEL_COLUMNS);
    int64_t group = index / in_group, column = index % in_group * PANEL_COLUMNS;
    return (Panel){group, group * layout->columns + column,
                   (int)min_int(layout->columns - column, PANEL_COLUMNS)};
}

#endif
