/* MaxRoiPool. Its bins have any size, so the maxima of all windows whose sides are powers of two
 * are tabulated first. Four of those cover a bin. */
#include "onnx/checks.h"
#include "onnx/formulas.h"
#include "onnx/operators.h"

#include <math.h>

/* Appends along the axis, level by level, the maxima of the 2, 4, 8... entries from each on. */
static Value *with_levels(Builder *b, Value *x, int axis) {
    Value *levels[64] = {x};
    Dim length = dim_of(x, axis);
    int count = 1;
    for (Dim reach = 1; 2 * reach <= length; reach *= 2) {
        Value *later = b_slice_axis(b, x, axis, reach, length - reach);
        x = levels[count++] = b_binary(b, FN_MAX, x, b_pad_axis(b, later, axis, 0, length, 0));
    }
    return b_concat(b, levels, count, axis);
}

/* A column of the boxes in pixels, as [K, 1, 1, 1, 1]. Halves are rounded away from zero. */
static Value *box_edge(Lowering *l, Value *boxes, int column) {
    Builder *b = l->b;
    Value *x = b_along(b, b_entry(b, boxes, 1, column), 0, 5);
    x = b_with(b, FN_MUL, x, float_attribute(l, "spatial_scale", 1));
    Value *rounded = b_unary(b, FN_FLOOR, b_with(b, FN_ADD, b_unary(b, FN_ABS, x), 0.5));
    return b_multiply(b, rounded, b_unary(b, FN_SIGN, x));
}

static Value *clamped(Builder *b, Value *x, Dim low, Dim high) {
    Value *lowest = b_index(b, low);
    return b_ternary(b, FN_CLIP, b_cast(b, x, DTYPE_I64), lowest, b_index(b, high));
}

/* Where the table has the two windows that cover each bin along an axis: 0 for rows, 1 for columns.
 * The result broadcasts to [K, rows, columns, 2, 2]. */
static Value *covering_windows(Lowering *l, Value *boxes, int axis, Dim bins, Dim length,
                               Value **is_empty) {
    Builder *b = l->b;
    Value *origin = box_edge(l, boxes, 2 - axis);
    Value *size = b_with(b, FN_ADD, b_subtract(b, box_edge(l, boxes, 4 - axis), origin), 1);
    size = b_with(b, FN_DIV, b_with(b, FN_MAX, size, 1), (double)bins);
    Value *numbers = b_cast(b, b_positions(b, bins, 1 + axis, 5), DTYPE_F32);
    Value *start = b_unary(b, FN_FLOOR, b_multiply(b, numbers, size));
    start = clamped(b, b_add(b, start, origin), 0, length);
    Value *end = b_unary(b, FN_CEIL, b_multiply(b, b_with(b, FN_ADD, numbers, 1), size));
    end = clamped(b, b_add(b, end, origin), 0, length);
    *is_empty = b_binary(b, FN_OR, *is_empty, b_binary(b, FN_LESS_EQUAL, end, start));

    Value *span = b_subtract(b, end, start);
    Value *level = b_cast(b, b_with(b, FN_MAX, span, 1), DTYPE_F64);
    level = b_unary(b, FN_LOG, b_with(b, FN_ADD, level, 0.5));
    level = b_unary(b, FN_FLOOR, b_with(b, FN_DIV, level, M_LN2));
    Value *reach = b_unary(b, FN_ROUND, b_binary(b, FN_POW, b_like(b, level, 2), level));
    Value *slack = b_subtract(b, span, b_cast(b, reach, DTYPE_I64));
    Value *places = b_add(b, start, b_multiply(b, slack, b_positions(b, 2, 3 + axis, 5)));
    places = clamped(b, places, 0, length - 1);
    return b_add(b, places, b_with(b, FN_MUL, b_cast(b, level, DTYPE_I64), (double)length));
}

static Value *lower_max_roi_pool(Lowering *l) {
    Builder *b = l->b;
    Value *x = b_channels_last(b, ranked_input(l, 0, "an input", 4));
    Dim count = dim_of(input(l, 1), 0);
    Value *boxes = shaped_input(l, 1, "the boxes", DIMS(count, 5));
    List bins = list_attribute(l, "pooled_shape");
    if (!REQUIRE(l, bins.count == 2 && bins.at[0] > 0 && bins.at[1] > 0,
                 "expected two positive entries in pooled_shape") ||
        !require_static(l, dim_of(x, 1), "the picture's size") ||
        !require_static(l, dim_of(x, 2), "the picture's size"))
        return NULL;
    boxes = b_cast(b, boxes, DTYPE_F32);
    Value *is_empty = b_scalar(b, DTYPE_BOOL, 0);
    Value *columns[3] = {b_along(b, b_cast(b, b_entry(b, boxes, 1, 0), DTYPE_I64), 0, 5)};
    for (int axis = 0; axis < 2; axis++) {
        columns[1 + axis] =
            covering_windows(l, boxes, axis, bins.at[axis], dim_of(x, 1 + axis), &is_empty);
        x = with_levels(b, x, 1 + axis);
    }
    Shape shape = SHAPE(count, bins.at[0], bins.at[1], 2, 2);
    for (int i = 0; i < COUNT_OF(columns); i++)
        columns[i] = b_insert_axis(b, b_broadcast(b, columns[i], shape), 5);
    Value *y = b_op(b, OP_GATHER, &(Attrs){0}, VALUES(x, b_concat(b, columns, 3, 5)));
    y = b_remove_axes(b, b_reduce(b, COMBINE_MAX, y, 3U << 3), 3U << 3);
    is_empty = b_remove_axes(b, is_empty, 1U << 4);
    return b_channels_first(b, b_where(b, is_empty, b_like(b, y, 0), y));
}

const Operator roi_pool_operators[] = {
    {"MaxRoiPool", 1, 2, lower_max_roi_pool},
    {0},
};
