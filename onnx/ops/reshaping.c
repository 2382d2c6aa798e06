/* Operators that give the same elements another shape or order. */
#include "onnx/formulas.h"
#include "onnx/operators.h"
#include "onnx/subgraph.h"

/* The product of x's dimensions over that of `others`. Equal ones cancel first, so that
 * [K, 256, 7, 7] as [K, -1] has a constant second axis whatever K is, even 0. */
static Dim remaining_length(Lowering *l, const Value *x, Shape others) {
    Shape whole = shape_of(x);
    for (int i = 0; i < others.rank; i++)
        for (int j = 0; j < whole.rank; j++)
            if (others.dim[i] == whole.dim[j])
                others.dim[i] = whole.dim[j] = 1;
    return dim_divide(l->sizes, dim_span(l->sizes, &whole, 0, whole.rank),
                      dim_span(l->sizes, &others, 0, others.rank));
}

/* In Reshape a 0 copies the input's dimension. A run-time size that cannot be negative is a count
 * of rows, not such a code, and stands for itself. */
static Dim resolve_zero(Lowering *l, const Value *x, int axis, Dim dim) {
    if (dim == 0)
        REQUIRE_SHAPE(l, axis < rank_of(x), "a 0 copies axis %d, which %s lacks", axis,
                      SHAPE_OF(x));
    else if (dim_is_static(dim) || dim_is_natural(l->sizes, dim) || axis >= rank_of(x))
        return dim;
    Dim magnitude = dim_max(l->sizes, dim, dim_subtract(l->sizes, 0, dim));
    return dim_select(l->sizes, dim_min(l->sizes, magnitude, 1), dim, dim_of(x, axis));
}

static Value *lower_reshape(Lowering *l) {
    Value *x = input(l, 0);
    if (!has_attribute(l, "shape"))
        input(l, 1);
    List dims = dims_operand(l, "shape", 1);
    const Shape asked = shape_from_list(l, &dims);
    bool allow_zero = int_attribute(l, "allowzero", 0);

    Shape shape = asked;
    Dim is_open[MAX_RANK];
    int open_count = 0;
    for (int axis = 0; axis < asked.rank; axis++) {
        Dim dim = asked.dim[axis];
        open_count += dim == -1;
        REQUIRE_SHAPE(l, open_count <= 1 && (!dim_is_static(dim) || dim >= -1),
                      "the shape %s may have one -1 and no other negative entry",
                      shape_text(&asked).text);
        is_open[axis] = dim_is_negative(l->sizes, dim);
        shape.dim[axis] = dim_select(l->sizes, is_open[axis], 1,
                                     allow_zero ? dim : resolve_zero(l, x, axis, dim));
    }
    /* Beside a constant -1 no run-time size can be another. */
    for (int axis = 0; open_count && axis < asked.rank; axis++)
        if (!dim_is_static(asked.dim[axis])) {
            is_open[axis] = 0;
            shape.dim[axis] = asked.dim[axis];
        }
    const Shape stated = shape;
    for (int axis = 0; axis < asked.rank; axis++)
        if (is_open[axis] != 0)
            shape.dim[axis] = dim_select(l->sizes, is_open[axis], remaining_length(l, x, stated),
                                         stated.dim[axis]);
    REQUIRE_SHAPE(l,
                  dim_may_equal(dim_span(l->sizes, &shape, 0, shape.rank),
                                dim_span(l->sizes, &x->type.shape, 0, rank_of(x))),
                  "cannot reshape %s to %s", SHAPE_OF(x), shape_text(&asked).text);
    return b_reshape(l->b, x, shape);
}

static Value *lower_flatten(Lowering *l) {
    Value *x = input(l, 0);
    Shape shape = shape_of(x);
    int64_t asked = int_attribute(l, "axis", 1);
    int axis = asked == shape.rank ? shape.rank : b_axis(l->b, asked, shape.rank);
    Dim rows = dim_span(l->sizes, &shape, 0, axis);
    Dim columns = dim_span(l->sizes, &shape, axis, shape.rank);
    return b_reshape(l->b, x, SHAPE(rows, columns));
}

/* A plan has one rank for each tensor, and a length that the data decides is seldom 1. */
static Value *keep_axis(Lowering *l, Value *x, int axis) {
    Builder *b = l->b;
    if (request_contents(l, NULL) || lowering_restarts(l))
        require_static(l, dim_of(x, axis), "without axes, the input's shape");
    Value *is_unit = b_with(b, FN_EQUAL, b_dim_value(b, dim_of(x, axis)), 1);
    return require_in_run(l, b_unary(b, FN_NOT, is_unit), x,
                          "a length that depends on the data is 1, and weft cannot change a rank "
                          "during the run; give Squeeze its axes");
}

static Value *lower_squeeze(Lowering *l) {
    Value *x = input(l, 0);
    List axes = known_operand(l, "axes", 1);
    uint32_t mask = 0;
    for (int i = 0; i < axes.count; i++)
        mask |= 1U << b_axis(l->b, axes.at[i], rank_of(x));
    for (int axis = 0; axes.count == 0 && axis < rank_of(x); axis++) {
        mask |= (uint32_t)(dim_of(x, axis) == 1) << axis;
        if (!dim_is_static(dim_of(x, axis)))
            x = keep_axis(l, x, axis);
    }
    return b_remove_axes(l->b, x, mask);
}

static Value *lower_unsqueeze(Lowering *l) {
    Value *x = input(l, 0);
    if (!has_attribute(l, "axes"))
        input(l, 1);
    List axes = known_operand(l, "axes", 1);
    List dims = {.count = rank_of(x) + axes.count};
    Shape shape = shape_from_list(l, &dims);
    uint32_t mask = normalize_axes(l, &axes, shape.rank);
    for (int axis = 0, from = 0; axis < shape.rank; axis++)
        shape.dim[axis] = mask >> axis & 1 ? 1 : dim_of(x, from++);
    return b_reshape(l->b, x, shape);
}

static Value *lower_transpose(Lowering *l) {
    Value *x = input(l, 0);
    int rank = rank_of(x);
    List axes = list_attribute(l, "perm");
    if (axes.count == 0)
        for (; axes.count < rank; axes.count++)
            axes.at[axes.count] = rank - 1 - axes.count;
    REQUIRE_SHAPE(l, axes.count == rank, "perm has %d axes, but the input is %s", axes.count,
                  SHAPE_OF(x));
    normalize_axes(l, &axes, rank);
    int perm[MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        perm[axis] = (int)axes.at[axis];
    return b_transpose(l->b, x, perm);
}

static int64_t read_block_size(Lowering *l, const Value *x) {
    int64_t size = required_int(l, "blocksize");
    bool valid = require_rank(l, x, 4, 4, "an input") &&
                 REQUIRE(l, size > 0 && size <= INT16_MAX,
                         "expected a blocksize from 1 to %d, found %" PRId64, INT16_MAX, size);
    return valid ? size : 1;
}

/* The dimension over the divisor, which must leave no remainder. */
static Dim divide_axis(Lowering *l, const Value *x, int axis, int64_t divisor) {
    Dim dim = dim_of(x, axis);
    REQUIRE_SHAPE(l, !dim_is_static(dim) || dim % divisor == 0,
                  "axis %d of %s is not a multiple of %" PRId64, axis, SHAPE_OF(x), divisor);
    return dim_divide(l->sizes, dim, divisor);
}

static Value *lower_depth_to_space(Lowering *l) {
    static const Choice modes[] = {{"DCR", false}, {"CRD", true}, {0}};
    Builder *b = l->b;
    Value *x = input(l, 0);
    int64_t size = read_block_size(l, x);
    Dim batch = dim_of(x, 0), channels = divide_axis(l, x, 1, size * size);
    Dim height = dim_of(x, 2), width = dim_of(x, 3);
    if (choice_attribute(l, "mode", modes))
        x = b_transpose(b, b_reshape(b, x, SHAPE(batch, channels, size, size, height, width)),
                        (int[]){0, 1, 4, 2, 5, 3});
    else
        x = b_transpose(b, b_reshape(b, x, SHAPE(batch, size, size, channels, height, width)),
                        (int[]){0, 3, 4, 1, 5, 2});
    height = dim_multiply(l->sizes, height, size);
    width = dim_multiply(l->sizes, width, size);
    return b_reshape(b, x, SHAPE(batch, channels, height, width));
}

static Value *lower_space_to_depth(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    int64_t size = read_block_size(l, x);
    Dim height = divide_axis(l, x, 2, size), width = divide_axis(l, x, 3, size);
    x = b_reshape(b, x, SHAPE(dim_of(x, 0), dim_of(x, 1), height, size, width, size));
    return b_merge_axes(b, b_transpose(b, x, (int[]){0, 3, 5, 1, 2, 4}), 1, 4);
}

const Operator reshaping_operators[] = {
    {"DepthToSpace", 1, 1, lower_depth_to_space},
    {"Flatten", 1, 1, lower_flatten},
    {"Reshape", 1, 2, lower_reshape},
    {"SpaceToDepth", 1, 1, lower_space_to_depth},
    {"Squeeze", 1, 2, lower_squeeze},
    {"Transpose", 1, 1, lower_transpose},
    {"Unsqueeze", 1, 2, lower_unsqueeze},
    {0},
};
