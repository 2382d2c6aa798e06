/* Quantization, and the operators on quantized integers. */
#include "onnx/formulas.h"
#include "onnx/narrow.h"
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

static Value *argument_of(const Value *value, Fn fn) {
    bool matches = value && value->node->op == OP_MAP && value->node->attrs.program.code->fn == fn;
    return matches ? value->node->inputs[0] : NULL;
}

/* Here and below a zero point may be null, and has the carrier of the quantized type. */
static Value *quantize(Lowering *l, Value *x, Value *scale, Value *zero, DType dtype) {
    Builder *b = l->b;
    if (dtype_is(dtype, FAMILY_NARROW) && dtype_carrier(dtype) == DTYPE_F32) {
        Value *steps = b_cast(b, b_divide(b, x, scale), DTYPE_F32);
        return cast_as_told(l, zero ? b_add(b, steps, zero) : steps, dtype);
    }
    x = b_ternary(b, FN_QUANTIZE, x, scale, zero ? zero : b_scalar(b, dtype_carrier(dtype), 0));
    return dtype_is(dtype, FAMILY_NARROW) ? b_cast(b, b_saturated(b, x, dtype), dtype) : x;
}

/* What a quantization has just narrowed is taken from before that, where gradients pass. */
static Value *widened_levels(Builder *b, Value *x) {
    Value *before = argument_of(x, FN_RECODE), *unclipped = argument_of(before, FN_CLIP);
    bool is_exact = unclipped && dtype_is_byte(dtype_of(unclipped)) &&
                    dtype_is(dtype_of(x), FAMILY_NARROW) &&
                    b_saturated(b, unclipped, dtype_of(x)) == before;
    return is_exact ? before : b_widened(b, x);
}

static Value *dequantize(Builder *b, Value *x, Value *scale, Value *zero, DType dtype) {
    Value *wide = widened_levels(b, x);
    if (wide == x || dtype_of(wide) != DTYPE_F32) {
        zero = zero ? zero : b_scalar(b, dtype_of(wide), 0);
        return b_ternary(b, FN_DEQUANTIZE, wide, scale, zero);
    }
    wide = zero ? b_subtract(b, wide, zero) : wide;
    return b_cast(b, b_multiply(b, wide, b_cast(b, scale, DTYPE_F32)), dtype);
}

static Value *zero_point(Lowering *l, int index, DType dtype) {
    Value *zero = optional_input(l, index);
    if (!zero)
        return NULL;
    REQUIRE(l, dtype_of(zero) == dtype, "expected a zero point of %s, found one of %s",
            dtype_name(dtype), dtype_name(dtype_of(zero)));
    return b_widened(l->b, zero);
}

/* The float type that a scale stands for: float8e8m0 and int32 are not computed in. */
static DType scale_type(Lowering *l) {
    DType dtype = dtype_carrier(dtype_of(input(l, 1)));
    return dtype == DTYPE_I32 ? DTYPE_F64 : dtype;
}

static Value *lower_quantize_linear(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    DType precision = dtype_attribute(l, "precision", scale_type(l));
    DType dtype =
        dtype_attribute(l, "output_dtype", has_input(l, 2) ? dtype_of(input(l, 2)) : DTYPE_U8);
    Value *scale = spread(l, b_cast(b, input(l, 1), precision), x);
    Value *zero = has_input(l, 2) ? spread(l, zero_point(l, 2, dtype), x) : NULL;
    return quantize(l, b_cast(b, x, precision), scale, zero, dtype);
}

static Value *lower_dequantize_linear(Lowering *l) {
    Value *x = input(l, 0);
    DType dtype = dtype_attribute(l, "output_dtype", scale_type(l));
    Value *scale = spread(l, b_cast(l->b, input(l, 1), dtype), x);
    Value *zero = has_input(l, 2) ? spread(l, zero_point(l, 2, dtype_of(x)), x) : NULL;
    return dequantize(l->b, x, scale, zero, dtype);
}

static Value *extreme_with_zero(Builder *b, Value *x, Combine combine, Fn fn) {
    Value *extreme = b_reduce(b, combine, x, axis_range(0, rank_of(x)));
    return b_with(b, fn, b_reshape(b, extreme, (Shape){0}), 0);
}

typedef struct {
    Value *bytes, *scale, *zero;
} Quantized;

static Quantized quantize_by_range(Builder *b, Value *x) {
    Value *low = extreme_with_zero(b, x, COMBINE_MIN, FN_MIN);
    Value *range = b_subtract(b, extreme_with_zero(b, x, COMBINE_MAX, FN_MAX), low);
    Value *step = b_with(b, FN_DIV, range, UINT8_MAX);
    Value *all_zero = b_with(b, FN_EQUAL, range, 0);
    Value *scale = b_where(b, all_zero, b_like(b, x, 1), step);
    Value *origin = b_scalar(b, DTYPE_U8, 0);
    Value *zero = b_ternary(b, FN_QUANTIZE, b_unary(b, FN_NEG, low), scale, origin);
    return (Quantized){b_ternary(b, FN_QUANTIZE, x, scale, zero), scale, zero};
}

Value *b_round_by_range(Builder *b, Value *x) {
    Quantized q = quantize_by_range(b, x);
    return b_ternary(b, FN_DEQUANTIZE, q.bytes, q.scale, q.zero);
}

static Value *lower_dynamic_quantize_linear(Lowering *l) {
    Quantized q = quantize_by_range(l->b, input(l, 0));
    set_output(l, 1, q.scale);
    set_output(l, 2, q.zero);
    return q.bytes;
}

/* ---- Integer products ---- */

/* An input that is one number, or a vector along the axis, or already shaped to broadcast. */
static Value *per_axis(Lowering *l, int index, int axis, int rank) {
    Value *operand = input(l, index);
    return rank_of(operand) == 1 && axis >= 0 ? b_along(l->b, operand, axis, rank) : operand;
}

static Value *bytes_input(Lowering *l, int index) {
    Value *x = input(l, index);
    REQUIRE(l, dtype_is_byte(dtype_of(x)), "expected int8 or uint8 as input %d, found %s", index,
            dtype_name(dtype_of(x)));
    return x;
}

/* Where a product's operands and their zero points stand among the inputs. */
typedef struct {
    int x, x_zero, weight, weight_zero;
} Places;

static const Places integer_places = {0, 2, 1, 3}, linear_places = {0, 2, 3, 5};

static Dim element_count(Lowering *l, const Value *value) {
    return dim_span(l->sizes, &value->type.shape, 0, rank_of(value));
}

/* The core operator, with a zero point for the data and one for each column, or none. */
static Value *integer_product(Lowering *l, Op op, Attrs attrs, Value *x, Value *weight,
                              Value *const *zeros) {
    Builder *b = l->b;
    Value *inputs[INTEGER_CONTRACTION_INPUTS] = {x, weight};
    Dim columns = dim_of(weight, op == OP_INTEGER_CONV ? 0 : attrs.matmul.transpose_b ? -2 : -1);
    if (zeros[INPUT_DATA])
        inputs[INPUT_DATA_ZERO] = b_reshape(b, zeros[INPUT_DATA], (Shape){0});
    if (zeros[INPUT_WEIGHT]) {
        Dim count = element_count(l, zeros[INPUT_WEIGHT]);
        REQUIRE_SHAPE(l, count == 1 || dim_may_equal(count, columns),
                      "expected a zero point for each of the %" PRId64 " output channels, found %s",
                      columns, SHAPE_OF(zeros[INPUT_WEIGHT]));
        Value *vector = b_reshape(b, zeros[INPUT_WEIGHT], SHAPE(count));
        inputs[INPUT_WEIGHT_ZERO] = b_broadcast(b, vector, SHAPE(columns));
    }
    attrs.dtype = DTYPE_I32;
    return b_op(b, op, &attrs, inputs, INTEGER_CONTRACTION_INPUTS);
}

static Value *centered(Builder *b, Value *bytes, Value *zero) {
    Value *wide = b_cast(b, bytes, DTYPE_I32);
    return zero ? b_subtract(b, wide, b_cast(b, zero, DTYPE_I32)) : wide;
}

static Value *integer_matmul(Lowering *l, Places places) {
    Builder *b = l->b;
    Value *x = bytes_input(l, places.x), *weight = bytes_input(l, places.weight);
    Value *zeros[] = {optional_input(l, places.x_zero), optional_input(l, places.weight_zero)};
    if (zeros[0] && element_count(l, zeros[0]) == 1)
        zeros[0] = scalar_input(l, places.x_zero);
    /* Vectors, and zero points by row or by matrix, are rare. */
    if (rank_of(x) < 2 || rank_of(weight) < 2 || (zeros[0] && rank_of(zeros[0]) > 0) ||
        (zeros[1] && element_count(l, zeros[1]) != dim_of(zeros[1], -1))) {
        x = centered(b, x,
                     zeros[0] ? per_axis(l, places.x_zero, rank_of(x) - 2, rank_of(x)) : NULL);
        return b_matmul(b, x, centered(b, weight, zeros[1]));
    }
    x = b_raise_rank(b, x, (int)max_int(rank_of(x), rank_of(weight)));
    weight = rank_of(weight) > 2 ? b_raise_rank(b, weight, rank_of(x)) : weight;
    return integer_product(l, OP_INTEGER_MATMUL, (Attrs){0}, x, weight, zeros);
}

static Value *integer_conv(Lowering *l, Places places) {
    Value *x = bytes_input(l, places.x), *weight = bytes_input(l, places.weight);
    Value *zeros[] = {has_input(l, places.x_zero) ? scalar_input(l, places.x_zero) : NULL,
                      optional_input(l, places.weight_zero)};
    Attrs attrs = read_conv(l, x, weight);
    x = b_channels_last(l->b, x);
    return integer_product(l, OP_INTEGER_CONV, attrs, x, b_channels_last(l->b, weight), zeros);
}

static Value *lower_matmul_integer(Lowering *l) {
    return integer_matmul(l, integer_places);
}

static Value *lower_conv_integer(Lowering *l) {
    return b_channels_first(l->b, integer_conv(l, integer_places));
}

enum { NO_INPUT = -1 };

/* Scales a QLinear operator's sums, whose last axis is the weights' own, to its output. That has
 * its scale in the input `y_scale` and its zero point in the next; with NO_INPUT it is float32. */
static Value *requantize(Lowering *l, Value *sums, float alpha, int y_scale) {
    Builder *b = l->b;
    int rank = rank_of(sums);
    Value *x_scale = b_cast(b, per_axis(l, 1, rank - 2, rank), DTYPE_F32);
    Value *factor = b_with(b, FN_MUL, x_scale, alpha);
    factor = b_multiply(b, factor, b_cast(b, per_axis(l, 4, rank - 1, rank), DTYPE_F32));
    if (y_scale == NO_INPUT)
        return b_multiply(b, b_cast(b, sums, DTYPE_F32), factor);
    factor = b_divide(b, factor, b_cast(b, scalar_input(l, y_scale), DTYPE_F32));
    Value *real = b_multiply(b, b_cast(b, sums, DTYPE_F32), factor);
    Value *zero = scalar_input(l, y_scale + 1);
    return b_ternary(b, FN_QUANTIZE, real, b_like(b, real, 1), zero);
}

/* The operand at this index, which its scale and zero point follow, as float32. */
static Value *real_factor(Lowering *l, int index, int axis_from_end) {
    Builder *b = l->b;
    Value *x = input(l, index);
    int rank = rank_of(x), axis = rank - axis_from_end;
    Value *scale = b_cast(b, per_axis(l, index + 1, axis, rank), DTYPE_F32);
    return dequantize(b, x, scale, b_widened(b, per_axis(l, index + 2, axis, rank)), DTYPE_F32);
}

static Value *float8_matmul(Lowering *l) {
    Builder *b = l->b;
    Value *x = real_factor(l, 0, 2);
    Value *product = b_matmul(b, x, real_factor(l, 3, 1));
    Value *scale = b_cast(b, scalar_input(l, 6), DTYPE_F32), *zero = scalar_input(l, 7);
    return quantize(l, product, scale, b_widened(b, zero), dtype_of(zero));
}

static Value *lower_qlinear_matmul(Lowering *l) {
    for (int i = 0; i < l->input_count; i++)
        if (dtype_is(dtype_of(input(l, i)), FAMILY_NARROW))
            return float8_matmul(l);
    return requantize(l, integer_matmul(l, linear_places), 1, 6);
}

static Value *lower_qlinear_conv(Lowering *l) {
    Value *sums = add_channel_bias(l, integer_conv(l, linear_places), 8);
    return b_channels_first(l->b, requantize(l, sums, 1, 6));
}

static Value *lower_qgemm(Lowering *l) {
    Builder *b = l->b;
    Value *x = bytes_input(l, 0), *weight = bytes_input(l, 3);
    require_rank(l, x, 2, 2, "A");
    require_rank(l, weight, 2, 2, "B");
    x = int_attribute(l, "transA", 0) ? b_move_axis(b, x, 0, 1) : x;
    Value *zeros[] = {scalar_input(l, 2), input(l, 5)};
    Attrs attrs = {.matmul.transpose_b = int_attribute(l, "transB", 0) != 0};
    Value *sums = integer_product(l, OP_INTEGER_MATMUL, attrs, x, weight, zeros);
    if (has_input(l, 6) && REQUIRE_SHAPE(l, broadcasts_to(input(l, 6), sums),
                                         "C is %s, which does not broadcast to %s",
                                         SHAPE_OF(input(l, 6)), SHAPE_OF(sums)))
        sums = b_add(b, sums, input(l, 6));
    return requantize(l, sums, float_attribute(l, "alpha", 1), has_input(l, 7) ? 7 : NO_INPUT);
}

static Value *dequantized_input(Lowering *l, int index, int scale, int zero) {
    Value *bytes = bytes_input(l, index), *step = input(l, scale);
    Value *origin = has_input(l, zero) ? input(l, zero) : b_like(l->b, bytes, 0);
    return b_ternary(l->b, FN_DEQUANTIZE, bytes, step, origin);
}

/* The passes make this an integer product. The weight's zero point comes before the bias. */
static Value *scaled_product(Lowering *l, Value *x, int weight_scale, int bias) {
    Value *y = b_matmul(l->b, x, dequantized_input(l, 1, weight_scale, bias - 1));
    return add_channel_bias(l, y, bias);
}

static Value *lower_dynamic_quantize_matmul(Lowering *l) {
    return scaled_product(l, b_round_by_range(l->b, input(l, 0)), 2, 4);
}

static Value *lower_matmul_integer_to_float(Lowering *l) {
    return scaled_product(l, dequantized_input(l, 0, 2, 4), 3, 6);
}

const Operator quantization_operators[] = {
    {"ConvInteger", 10, 4, lower_conv_integer},
    {"DequantizeLinear", 10, 3, lower_dequantize_linear},
    {"DynamicQuantizeLinear", 11, 1, lower_dynamic_quantize_linear},
    {"MatMulInteger", 10, 4, lower_matmul_integer},
    {"QLinearConv", 10, 9, lower_qlinear_conv},
    {"QLinearMatMul", 10, 8, lower_qlinear_matmul},
    {"QuantizeLinear", 10, 3, lower_quantize_linear},
    {"com.microsoft.DequantizeLinear", 1, 3, lower_dequantize_linear},
    {"com.microsoft.DynamicQuantizeMatMul", 1, 5, lower_dynamic_quantize_matmul},
    {"com.microsoft.MatMulIntegerToFloat", 1, 7, lower_matmul_integer_to_float},
    {"com.microsoft.QGemm", 1, 9, lower_qgemm},
    {"com.microsoft.QuantizeLinear", 1, 3, lower_quantize_linear},
    {0},
};
