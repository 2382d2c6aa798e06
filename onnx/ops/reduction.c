/* Operators that combine the elements along axes. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

#include <math.h>

typedef enum {
    REDUCE_SUM,
    REDUCE_PRODUCT,
    REDUCE_MIN,
    REDUCE_MAX,
    REDUCE_MEAN,
    REDUCE_SUM_SQUARE,
    REDUCE_L1,
    REDUCE_L2,
    REDUCE_LOG_SUM,
    REDUCE_LOG_SUM_EXP,
} Reduction;

static Value *log_sum_exp(Builder *b, Value *x, uint32_t axes) {
    /* Shifting by the maximum prevents overflow, unless it is infinite itself. */
    Value *peak = b_reduce(b, COMBINE_MAX, x, axes);
    Value *finite = b_with(b, FN_LESS, b_unary(b, FN_ABS, peak), INFINITY);
    Value *shift = b_where(b, finite, peak, b_like(b, x, 0));
    Value *sum = b_reduce(b, COMBINE_SUM, b_unary(b, FN_EXP, b_subtract(b, x, shift)), axes);
    return b_add(b, b_unary(b, FN_LOG, sum), shift);
}

static Value *reduce(Builder *b, Reduction reduction, Value *x, uint32_t axes) {
    switch (reduction) {
    case REDUCE_SUM:
        return b_reduce(b, COMBINE_SUM, x, axes);
    case REDUCE_PRODUCT:
        return b_reduce(b, COMBINE_PRODUCT, x, axes);
    case REDUCE_MIN:
        return b_reduce(b, COMBINE_MIN, x, axes);
    case REDUCE_MAX:
        return b_reduce(b, COMBINE_MAX, x, axes);
    case REDUCE_MEAN:
        return b_mean(b, x, axes);
    case REDUCE_SUM_SQUARE:
        return b_reduce(b, COMBINE_SUM, b_multiply(b, x, x), axes);
    case REDUCE_L1:
        return b_reduce(b, COMBINE_SUM, b_unary(b, FN_ABS, x), axes);
    case REDUCE_L2:
        return b_unary(b, FN_SQRT, reduce(b, REDUCE_SUM_SQUARE, x, axes));
    case REDUCE_LOG_SUM:
        return b_unary(b, FN_LOG, b_reduce(b, COMBINE_SUM, x, axes));
    case REDUCE_LOG_SUM_EXP:
        return log_sum_exp(b, x, axes);
    }
    return x;
}

/* The type of the intermediate results. */
static DType reduction_type(Reduction reduction, DType dtype) {
    if (reduction >= REDUCE_L2 && dtype_is(dtype, FAMILY_INTEGER))
        return DTYPE_F64;
    return reduction >= REDUCE_MEAN ? working_type(dtype) : dtype;
}

static Value *keep_or_remove(Lowering *l, Value *y, uint32_t axes) {
    return int_attribute(l, "keepdims", 1) ? y : b_remove_axes(l->b, y, axes);
}

static Value *lower_reduce(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    List listed = known_operand(l, "axes", 1);
    uint32_t axes = 0;
    for (int i = 0; i < listed.count; i++)
        axes |= 1U << b_axis(b, listed.at[i], rank_of(x));
    if (listed.count == 0 && !int_attribute(l, "noop_with_empty_axes", 0))
        axes = axis_range(0, rank_of(x));
    Reduction reduction = (Reduction)l->variant;
    Value *y = reduce(b, reduction, b_cast(b, x, reduction_type(reduction, dtype_of(x))), axes);
    return keep_or_remove(l, b_cast(b, y, dtype_of(x)), axes);
}

static Value *lower_arg_reduce(Lowering *l) {
    Value *x = input(l, 0);
    Attrs attrs = {.axis = axis_attribute(l, 0, rank_of(x)),
                   .combine = (Combine)l->variant,
                   .arg_last = int_attribute(l, "select_last_index", 0) != 0};
    return keep_or_remove(l, b_op(l->b, OP_ARG_REDUCE, &attrs, VALUES(x)), 1U << attrs.axis);
}

static Value *lower_cumulative(Lowering *l) {
    Value *x = input(l, 0);
    Attrs attrs = {.axis = b_axis(l->b, known_int(l, 1, "the axis"), rank_of(x)),
                   .combine = (Combine)l->variant,
                   .scan.exclusive = int_attribute(l, "exclusive", 0) != 0,
                   .scan.reverse = int_attribute(l, "reverse", 0) != 0};
    return b_op(l->b, OP_SCAN, &attrs, VALUES(x));
}

/* weft's own, for calibration. */
static Value *lower_histogram(Lowering *l) {
    Attrs attrs = {.shape = SHAPE(dim_clamp(required_int(l, "bins")))};
    return b_op(l->b, OP_HISTOGRAM, &attrs, VALUES(input(l, 0), input(l, 1)));
}

/* weft's own, for diagnoses: the worst Flaw in x, or in each of its rows, as a float32. What is no
 * float has none. */
static Value *lower_flaws(Lowering *l) {
    Builder *b = l->b;
    Operand *operand = input_operand(l, 0);
    Value *x = operand ? operand_tensor(b, operand) : NULL;
    Value *none = b_scalar(b, DTYPE_F32, FLAW_NONE);
    if (!x || !dtype_is(dtype_of(x), FAMILY_FLOAT))
        return none;
    Value *is_finite = b_with(b, FN_LESS, b_unary(b, FN_ABS, x), INFINITY);
    Value *flaws = b_where(b, is_finite, none, b_scalar(b, DTYPE_F32, FLAW_INFINITE));
    flaws = b_where(b, b_unary(b, FN_IS_NAN, x), b_scalar(b, DTYPE_F32, FLAW_NAN), flaws);
    bool keeps_rows = int_attribute(l, "keeps_rows", 0) && rank_of(x) > 0;
    uint32_t axes = axis_range(keeps_rows, rank_of(x));
    return b_remove_axes(b, b_reduce(b, COMBINE_MAX, flaws, axes), axes);
}

static Value *lower_is_finite(Lowering *l) {
    return b_with(l->b, FN_LESS, lower_flaws(l), FLAW_INFINITE);
}

const Operator reduction_operators[] = {
    {"ArgMax", 1, 1, lower_arg_reduce, COMBINE_MAX},
    {"ArgMin", 1, 1, lower_arg_reduce, COMBINE_MIN},
    {"CumProd", 26, 2, lower_cumulative, COMBINE_PRODUCT},
    {"CumSum", 11, 2, lower_cumulative, COMBINE_SUM},
    {"ReduceL1", 1, 2, lower_reduce, REDUCE_L1},
    {"ReduceL2", 1, 2, lower_reduce, REDUCE_L2},
    {"ReduceLogSum", 1, 2, lower_reduce, REDUCE_LOG_SUM},
    {"ReduceLogSumExp", 1, 2, lower_reduce, REDUCE_LOG_SUM_EXP},
    {"ReduceMax", 1, 2, lower_reduce, REDUCE_MAX},
    {"ReduceMean", 1, 2, lower_reduce, REDUCE_MEAN},
    {"ReduceMin", 1, 2, lower_reduce, REDUCE_MIN},
    {"ReduceProd", 1, 2, lower_reduce, REDUCE_PRODUCT},
    {"ReduceSum", 1, 2, lower_reduce, REDUCE_SUM},
    {"ReduceSumSquare", 1, 2, lower_reduce, REDUCE_SUM_SQUARE},
    {"weft.Flaws", 1, 1, lower_flaws},
    {"weft.Histogram", 1, 2, lower_histogram},
    {"weft.IsFinite", 1, 1, lower_is_finite},
    {0},
};
