/* Det, by Gaussian elimination with row pivots in float64, unrolled over the columns. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

enum { MAX_ORDER = 4096 };

/* Takes the first column out of [..., n, n], and multiplies the determinant by its part. */
static Value *eliminate(Builder *b, Value *x, Value **determinant) {
    int row_axis = rank_of(x) - 2;
    Dim rest = dim_of(x, -1) - 1;
    Value *sizes = b_unary(b, FN_ABS, b_slice_axis(b, x, -1, 0, 1));
    Attrs attrs = {.axis = row_axis, .combine = COMBINE_MAX};
    Value *best = b_op(b, OP_ARG_REDUCE, &attrs, VALUES(sizes));
    Value *first = b_slice_axis(b, x, row_axis, 0, 1);
    Value *row = b_op(b, OP_GATHER_ELEMENTS, &(Attrs){.axis = row_axis},
                      VALUES(x, b_broadcast(b, best, shape_of(first))));
    Value *pivot = b_slice_axis(b, row, -1, 0, 1), *negated = b_unary(b, FN_NEG, pivot);
    Value *factor = b_where(b, b_with(b, FN_EQUAL, best, 0), pivot, negated);
    *determinant = b_multiply(b, *determinant, factor);

    Value *numbers = b_with(b, FN_ADD, b_positions(b, rest, 0, 2), 1);
    Value *is_swapped = b_binary(b, FN_EQUAL, numbers, best);
    x = b_where(b, is_swapped, first, b_slice_axis(b, x, row_axis, 1, rest));
    Value *vanishes = b_with(b, FN_EQUAL, pivot, 0);
    pivot = b_where(b, vanishes, b_like(b, pivot, 1), pivot);
    Value *multiples = b_divide(b, b_slice_axis(b, x, -1, 0, 1), pivot);
    multiples = b_multiply(b, multiples, b_slice_axis(b, row, -1, 1, rest));
    return b_subtract(b, b_slice_axis(b, x, -1, 1, rest), multiples);
}

static Value *lower_det(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    Dim order = dim_of(x, -1);
    if (!require_rank(l, x, 2, MAX_RANK, "an input") ||
        !require_static(l, order, "the size of the matrices") ||
        !REQUIRE_SHAPE(l, dim_may_equal(dim_of(x, -2), order), "expected square matrices, found %s",
                       SHAPE_OF(x)) ||
        !REQUIRE_SUPPORT(l, order <= MAX_ORDER, "weft allows at most %d rows, found %s", MAX_ORDER,
                         SHAPE_OF(x)))
        return NULL;
    Shape shape = shape_of(x);
    shape.dim[shape.rank - 2] = shape.dim[shape.rank - 1] = 1;
    Value *determinant = b_filled(b, DTYPE_F64, shape, 1), *rest = b_cast(b, x, DTYPE_F64);
    for (; order > 1 && !b->failed; order--)
        rest = eliminate(b, rest, &determinant);
    if (order == 1)
        determinant = b_multiply(b, determinant, rest);
    shape.rank -= 2;
    return b_cast(b, b_reshape(b, determinant, shape), dtype_of(x));
}

const Operator determinant_operators[] = {
    {"Det", 11, 1, lower_det},
    {0},
};
