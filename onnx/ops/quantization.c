/* Quantization, and the operators on quantized integers. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

/* A scale or zero point, shaped to broadcast to x: per tensor, per axis or per block. */
static Value *spread(Lowering *l, Value *operand, const Value *x) {
    Builder *b = l->b;
    if (dim_span(l->sizes, &operand->type.shape, 0, rank_of(operand)) == 1)
        return b_reshape(b, operand, (Shape){0});
    int axis = axis_attribute(l, 1, rank_of(x));
    int64_t block = int_attribute(l, "block_size", 0);
    Dim expected = block > 0 ? dim_divide_up(l->sizes, dim_of(x, axis), block) : dim_of(x, axis);
    if (!REQUIRE_SHAPE(l,
                       rank_of(operand) == (block > 0 ? rank_of(x) : 1) &&
                           dim_may_equal(dim_of(operand, block > 0 ? axis : 0), expected),
                       "a scale or zero point of %s does not fit axis %d of %s", SHAPE_OF(operand),
                       axis, SHAPE_OF(x)))
        return operand;
    if (block <= 0)
        return b_along(b, operand, axis, rank_of(x));
    return b_slice_axis(b, b_repeat_each(b, operand, axis, block), axis, 0, dim_of(x, axis));
}

static Value *zero_point(Lowering *l, const Value *x, DType dtype) {
    return has_input(l, 2) ? spread(l, input(l, 2), x) : b_scalar(l->b, dtype, 0);
}

static Value *lower_quantize_linear(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    DType precision = dtype_attribute(l, "precision", dtype_of(input(l, 1)));
    Value *scale = spread(l, b_cast(b, input(l, 1), precision), x);
    Value *zero = zero_point(l, x, dtype_attribute(l, "output_dtype", DTYPE_U8));
    return b_ternary(b, FN_QUANTIZE, b_cast(b, x, precision), scale, zero);
}

static Value *lower_dequantize_linear(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    DType dtype = dtype_attribute(l, "output_dtype", dtype_of(input(l, 1)));
    Value *scale = spread(l, b_cast(b, input(l, 1), dtype), x);
    return b_ternary(b, FN_DEQUANTIZE, x, scale, zero_point(l, x, dtype_of(x)));
}

static Value *extreme_with_zero(Builder *b, Value *x, Combine combine, Fn fn) {
    Value *extreme = b_reduce(b, combine, x, axis_range(0, rank_of(x)));
    return b_with(b, fn, b_reshape(b, extreme, (Shape){0}), 0);
}

static Value *lower_dynamic_quantize_linear(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    Value *low = extreme_with_zero(b, x, COMBINE_MIN, FN_MIN);
    Value *range = b_subtract(b, extreme_with_zero(b, x, COMBINE_MAX, FN_MAX), low);
    Value *step = b_with(b, FN_DIV, range, UINT8_MAX);
    Value *all_zero = b_with(b, FN_EQUAL, range, 0);
    Value *scale = b_where(b, all_zero, b_like(b, x, 1), step);
    Value *origin = b_scalar(b, DTYPE_U8, 0);
    Value *zero = b_ternary(b, FN_QUANTIZE, b_unary(b, FN_NEG, low), scale, origin);
    set_output(l, 1, scale);
    set_output(l, 2, zero);
    return b_ternary(b, FN_QUANTIZE, x, scale, zero);
}

/* ---- Integer products ---- */

/* An input that is one number, or a vector along the axis, or already shaped to broadcast. */
static Value *per_axis(Lowering *l, int index, int axis, int rank) {
    Value *operand = input(l, index);
    return rank_of(operand) == 1 ? b_along(l->b, operand, axis, rank) : operand;
}

/* A tensor of bytes less its zero point, as floats. */
static Value *centered(Lowering *l, int index, int zero_index, int axis, DType dtype) {
    Value *x = input(l, index);
    REQUIRE(l, dtype_of(x) == DTYPE_I8 || dtype_of(x) == DTYPE_U8,
            "expected int8 or uint8 as input %d, found %s", index, dtype_name(dtype_of(x)));
    x = b_cast(l->b, x, dtype);
    if (!has_input(l, zero_index))
        return x;
    Value *zero = per_axis(l, zero_index, axis < 0 ? rank_of(x) + axis : axis, rank_of(x));
    return b_subtract(l->b, x, b_cast(l->b, zero, dtype));
}

/* Where a product's operands and their zero points stand among the inputs. */
typedef struct {
    int x, x_zero, weight, weight_zero;
} Places;

static const Places integer_places = {0, 2, 1, 3}, linear_places = {0, 2, 3, 5};

/* float32 holds a sum of this many products of bytes exactly, and has the fast kernels. float64
 * holds any. */
enum { EXACT_TERMS = 256, MAX_RUNS = 256 };

static Value *integer_matmul(Lowering *l, Places places) {
    Builder *b = l->b;
    Dim depth = dim_of(input(l, places.x), -1);
    bool in_runs = depth > 0 && depth <= EXACT_TERMS * MAX_RUNS &&
                   depth == dim_of(input(l, places.weight), -2);
    DType dtype = in_runs ? DTYPE_F32 : DTYPE_F64;
    Value *x = centered(l, places.x, places.x_zero, -2, dtype);
    Value *weight = centered(l, places.weight, places.weight_zero, -1, dtype);
    if (!in_runs)
        return b_cast(b, b_matmul(b, x, weight), DTYPE_I32);
    Value *sums = NULL;
    for (int64_t start = 0; start < depth; start += EXACT_TERMS) {
        int64_t count = min_int(EXACT_TERMS, depth - start);
        Value *columns = b_slice_axis(b, x, -1, start, count);
        Value *run =
            b_cast(b, b_matmul(b, columns, b_slice_axis(b, weight, -2, start, count)), DTYPE_I32);
        sums = sums ? b_add(b, sums, run) : run;
    }
    return sums;
}

/* How many of the weight's channels make an exact sum in float32; 0 if it cannot be cut so. */
static int64_t channels_per_run(Lowering *l, const Value *x, const Value *weight) {
    Dim channels = dim_of(weight, 1);
    Dim taps = dim_span(l->sizes, &weight->type.shape, 2, rank_of(weight));
    int64_t run = taps > 0 && channels > 0 ? EXACT_TERMS / taps : 0;
    bool can_cut = int_attribute(l, "group", 1) == 1 && channels == dim_of(x, 1);
    return channels <= run * (can_cut ? MAX_RUNS : 1) ? run : 0;
}

static Value *integer_conv(Lowering *l, Places places) {
    Builder *b = l->b;
    int64_t run = channels_per_run(l, input(l, places.x), input(l, places.weight));
    DType dtype = run > 0 ? DTYPE_F32 : DTYPE_F64;
    Value *x = centered(l, places.x, places.x_zero, 1, dtype);
    Value *weight = centered(l, places.weight, places.weight_zero, 0, dtype);
    Dim channels = dim_of(weight, 1);
    if (run == 0 || channels <= run)
        return b_cast(b, convolve(l, x, weight), DTYPE_I32);
    Value *sums = NULL;
    for (int64_t start = 0; start < channels; start += run) {
        int64_t count = min_int(run, channels - start);
        Value *part = b_slice_axis(b, x, 1, start, count);
        part = b_cast(b, convolve(l, part, b_slice_axis(b, weight, 1, start, count)), DTYPE_I32);
        sums = sums ? b_add(b, sums, part) : part;
    }
    return sums;
}

static Value *lower_matmul_integer(Lowering *l) {
    return integer_matmul(l, integer_places);
}

static Value *lower_conv_integer(Lowering *l) {
    return b_channels_first(l->b, integer_conv(l, integer_places));
}

/* Scales a QLinear operator's sums, whose last axis is the weights' own, to its output. */
static Value *requantize(Lowering *l, Value *sums) {
    Builder *b = l->b;
    int rank = rank_of(sums);
    Value *x_scale = b_cast(b, per_axis(l, 1, rank - 2, rank), DTYPE_F32);
    Value *factor = b_multiply(b, x_scale, b_cast(b, per_axis(l, 4, rank - 1, rank), DTYPE_F32));
    factor = b_divide(b, factor, b_cast(b, scalar_input(l, 6), DTYPE_F32));
    Value *real = b_multiply(b, b_cast(b, sums, DTYPE_F32), factor);
    Value *zero = scalar_input(l, 7);
    return b_ternary(b, FN_QUANTIZE, real, b_like(b, real, 1), zero);
}

static Value *lower_qlinear_matmul(Lowering *l) {
    return requantize(l, integer_matmul(l, linear_places));
}

static Value *lower_qlinear_conv(Lowering *l) {
    Value *sums = add_channel_bias(l, integer_conv(l, linear_places), 8);
    return b_channels_first(l->b, requantize(l, sums));
}

const Operator quantization_operators[] = {
    {"ConvInteger", 10, 4, lower_conv_integer},
    {"DequantizeLinear", 10, 3, lower_dequantize_linear},
    {"DynamicQuantizeLinear", 11, 1, lower_dynamic_quantize_linear},
    {"MatMulInteger", 10, 4, lower_matmul_integer},
    {"QLinearConv", 10, 9, lower_qlinear_conv},
    {"QLinearMatMul", 10, 8, lower_qlinear_matmul},
    {"QuantizeLinear", 10, 3, lower_quantize_linear},
    {0},
};
