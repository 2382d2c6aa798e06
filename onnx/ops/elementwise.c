/* Operators that work element by element. */
#include "onnx/activations.h"
#include "onnx/formulas.h"
#include "onnx/narrow.h"
#include "onnx/operators.h"
#include "onnx/strings.h"

#include <math.h>

static Value *lower_unary(Lowering *l) {
    return b_unary(l->b, (Fn)l->variant, input(l, 0));
}

/* Before opset 7, `axis` says where the second operand's axes start among the first's. */
static Value *second_operand(Lowering *l, const Value *first) {
    Value *second = input(l, 1);
    if (l->opset >= 7 || !has_attribute(l, "axis") || rank_of(second) == 0)
        return second;
    int rank = rank_of(first) - axis_attribute(l, 0, rank_of(first));
    while (!l->b->failed && rank_of(second) < rank)
        second = b_insert_axis(l->b, second, rank_of(second));
    return second;
}

static Value *lower_binary(Lowering *l) {
    Value *x = input(l, 0);
    return b_binary(l->b, (Fn)l->variant, x, second_operand(l, x));
}

static Value *lower_equal(Lowering *l) {
    Value *x = input(l, 0), *y = second_operand(l, x);
    if (dtype_of(x) == dtype_of(y))
        return b_binary(l->b, FN_EQUAL, b_comparable(l->b, x), b_comparable(l->b, y));
    return b_binary(l->b, FN_EQUAL, x, y);
}

static Value *lower_swapped(Lowering *l) {
    Value *x = input(l, 0);
    return b_binary(l->b, (Fn)l->variant, second_operand(l, x), x);
}

static Value *lower_variadic(Lowering *l) {
    Value *result = input(l, 0);
    for (int i = 1; i < l->input_count; i++)
        result = b_binary(l->b, (Fn)l->variant, result, input(l, i));
    return result;
}

static Value *lower_mean(Lowering *l) {
    return b_with(l->b, FN_DIV, lower_variadic(l), l->input_count);
}

static Value *lower_pow(Lowering *l) {
    Builder *b = l->b;
    Value *base = input(l, 0);
    Value *exponent = second_operand(l, base);
    bool fractional =
        dtype_is(dtype_of(base), FAMILY_INTEGER) && dtype_is(dtype_of(exponent), FAMILY_FLOAT);
    DType dtype = fractional ? DTYPE_F64 : dtype_of(base);
    if (dtype_of(exponent) != dtype)
        dtype = working_type(dtype);
    Value *wide = b_cast(b, base, dtype);
    return b_cast(b, b_binary(b, FN_POW, wide, b_cast(b, exponent, dtype)), dtype_of(base));
}

static Value *lower_mod(Lowering *l) {
    l->variant = int_attribute(l, "fmod", 0) ? FN_FMOD : FN_MOD;
    return lower_binary(l);
}

static Value *lower_bit_shift(Lowering *l) {
    static const Choice directions[] = {{"LEFT", FN_SHIFT_LEFT}, {"RIGHT", FN_SHIFT_RIGHT}, {0}};
    required_attribute(l, "direction", ATTRIBUTE_STRING);
    l->variant = choice_attribute(l, "direction", directions);
    return lower_binary(l);
}

static Value *lower_reciprocal(Lowering *l) {
    Value *x = input(l, 0);
    return b_divide(l->b, b_like(l->b, x, 1), x);
}

static Value *lower_is_nan(Lowering *l) {
    return b_unary(l->b, FN_IS_NAN, b_widened(l->b, input(l, 0)));
}

static Value *lower_is_inf(Lowering *l) {
    Builder *b = l->b;
    Value *x = b_widened(b, input(l, 0));
    bool positive = int_attribute(l, "detect_positive", 1);
    bool negative = int_attribute(l, "detect_negative", 1);
    if (!positive && !negative)
        return b_filled(b, DTYPE_BOOL, shape_of(x), 0);
    if (positive && negative)
        x = b_unary(b, FN_ABS, x);
    return b_with(b, FN_EQUAL, x, positive ? INFINITY : -INFINITY);
}

static Value *lower_where(Lowering *l) {
    Value *condition = input(l, 0);
    Value *x = input(l, 1);
    return b_where(l->b, condition, x, input(l, 2));
}

static Value *cast_any(Lowering *l, Value *x, DType dtype) {
    bool has_strings = dtype_of(x) == DTYPE_STRING || dtype == DTYPE_STRING;
    return has_strings ? cast_strings(l, x, dtype) : cast_as_told(l, x, dtype);
}

static Value *lower_cast(Lowering *l) {
    required_attribute(l, "to", ATTRIBUTE_INT);
    DType dtype = dtype_attribute(l, "to", DTYPE_NONE);
    if (!REQUIRE(l, dtype != DTYPE_NONE, "the attribute \"to\" names no type"))
        return NULL;
    return cast_any(l, input(l, 0), dtype);
}

static Value *lower_cast_like(Lowering *l) {
    Value *x = input(l, 0);
    return cast_any(l, x, dtype_of(input(l, 1)));
}

static Value *lower_bit_cast(Lowering *l) {
    Value *x = input(l, 0);
    required_attribute(l, "to", ATTRIBUTE_INT);
    DType dtype = dtype_attribute(l, "to", DTYPE_NONE);
    REQUIRE(l, dtype != DTYPE_STRING && dtype_of(x) != DTYPE_STRING, "strings have no bits");
    REQUIRE(l, dtype_bits(dtype) == dtype_bits(dtype_of(x)),
            "expected a type of %d bits like the input's %s, found %s", dtype_bits(dtype_of(x)),
            dtype_name(dtype_of(x)), dtype_name(dtype));
    /* A bool must be 0 or 1. */
    return b_cast(l->b, b_bitcast(l->b, x, dtype == DTYPE_BOOL ? DTYPE_U8 : dtype), dtype);
}

static Value *clip_bound(Lowering *l, const Value *x, const char *name, int index) {
    if (has_attribute(l, name))
        return b_like(l->b, x, float_attribute(l, name, 0));
    return has_input(l, index) ? scalar_input(l, index) : NULL;
}

static Value *lower_clip(Lowering *l) {
    Value *x = input(l, 0);
    Value *low = clip_bound(l, x, "min", 1);
    Value *high = clip_bound(l, x, "max", 2);
    if (low && high)
        return b_ternary(l->b, FN_CLIP, x, low, high);
    if (low)
        return b_binary(l->b, FN_MAX, x, low);
    return high ? b_binary(l->b, FN_MIN, x, high) : x;
}

/* ---- Activations ---- */

static Value *lower_leaky_relu(Lowering *l) {
    return b_with(l->b, FN_LEAKY_RELU, input(l, 0), float_attribute(l, "alpha", 0.01F));
}

static Value *lower_prelu(Lowering *l) {
    Value *x = input(l, 0);
    Value *slope = input(l, 1);
    if (l->opset < 7 && rank_of(slope) == 1 && rank_of(x) > 1)
        slope = b_along(l->b, slope, 1, rank_of(x));
    return b_binary(l->b, FN_LEAKY_RELU, x, slope);
}

static Value *lower_hard_sigmoid(Lowering *l) {
    Value *x = input(l, 0);
    Value *alpha = b_like(l->b, x, float_attribute(l, "alpha", 0.2F));
    Value *beta = b_like(l->b, x, float_attribute(l, "beta", 0.5F));
    return b_ternary(l->b, FN_HARD_SIGMOID, x, alpha, beta);
}

static Value *lower_gelu(Lowering *l) {
    static const Choice forms[] = {{"none", FN_GELU}, {"tanh", FN_GELU_TANH}, {0}};
    return b_unary(l->b, (Fn)choice_attribute(l, "approximate", forms), input(l, 0));
}

static Value *lower_swish(Lowering *l) {
    return b_swish(l->b, input(l, 0), float_attribute(l, "alpha", 1));
}

static Value *lower_mish(Lowering *l) {
    Value *x = input(l, 0);
    return b_multiply(l->b, x, b_unary(l->b, FN_TANH, b_unary(l->b, FN_SOFTPLUS, x)));
}

static Value *lower_elu(Lowering *l) {
    return b_elu(l->b, input(l, 0), float_attribute(l, "alpha", 1));
}

static Value *lower_selu(Lowering *l) {
    Value *elu = b_elu(l->b, input(l, 0), float_attribute(l, "alpha", 1.67326319217681884765625F));
    return b_with(l->b, FN_MUL, elu, float_attribute(l, "gamma", 1.05070102214813232421875F));
}

static Value *lower_celu(Lowering *l) {
    float alpha = float_attribute(l, "alpha", 1);
    Value *scaled = b_with(l->b, FN_DIV, input(l, 0), alpha);
    Value *curve = b_with(l->b, FN_SUB, b_unary(l->b, FN_EXP, scaled), 1);
    Value *negative = b_with(l->b, FN_LESS, input(l, 0), 0);
    return b_where(l->b, negative, b_with(l->b, FN_MUL, curve, alpha), input(l, 0));
}

static Value *lower_softsign(Lowering *l) {
    return b_softsign(l->b, input(l, 0));
}

static Value *lower_thresholded_relu(Lowering *l) {
    return b_thresholded_relu(l->b, input(l, 0), float_attribute(l, "alpha", 1));
}

static Value *lower_shrink(Lowering *l) {
    Builder *b = l->b;
    DType dtype = dtype_of(input(l, 0));
    Value *x = b_cast(b, input(l, 0), dtype_is(dtype, FAMILY_FLOAT) ? dtype : DTYPE_F64);
    float bias = float_attribute(l, "bias", 0), lambda = float_attribute(l, "lambd", 0.5F);
    Value *is_high = b_binary(b, FN_LESS, b_like(b, x, lambda), x);
    Value *lowered = b_with(b, FN_SUB, x, bias);
    Value *upper = b_where(b, is_high, lowered, b_like(b, x, 0));
    Value *is_low = b_with(b, FN_LESS, x, -lambda);
    return b_cast(b, b_where(b, is_low, b_with(b, FN_ADD, x, bias), upper), dtype);
}

const Operator elementwise_operators[] = {
    {"Abs", 1, 1, lower_unary, FN_ABS},
    {"Acos", 7, 1, lower_unary, FN_ACOS},
    {"Acosh", 9, 1, lower_unary, FN_ACOSH},
    {"Add", 1, 2, lower_binary, FN_ADD},
    {"And", 1, 2, lower_binary, FN_AND},
    {"Asin", 7, 1, lower_unary, FN_ASIN},
    {"Asinh", 9, 1, lower_unary, FN_ASINH},
    {"Atan", 7, 1, lower_unary, FN_ATAN},
    {"Atanh", 9, 1, lower_unary, FN_ATANH},
    {"BitCast", 26, 1, lower_bit_cast},
    {"BitShift", 11, 2, lower_bit_shift},
    {"BitwiseAnd", 18, 2, lower_binary, FN_AND},
    {"BitwiseNot", 18, 1, lower_unary, FN_NOT},
    {"BitwiseOr", 18, 2, lower_binary, FN_OR},
    {"BitwiseXor", 18, 2, lower_binary, FN_XOR},
    {"Cast", 6, 1, lower_cast},
    {"CastLike", 15, 2, lower_cast_like},
    {"Ceil", 1, 1, lower_unary, FN_CEIL},
    {"Celu", 12, 1, lower_celu},
    {"Clip", 1, 3, lower_clip},
    {"Cos", 7, 1, lower_unary, FN_COS},
    {"Cosh", 9, 1, lower_unary, FN_COSH},
    {"Div", 1, 2, lower_binary, FN_DIV},
    {"Elu", 1, 1, lower_elu},
    {"Equal", 1, 2, lower_equal},
    {"Erf", 9, 1, lower_unary, FN_ERF},
    {"Exp", 1, 1, lower_unary, FN_EXP},
    {"Floor", 1, 1, lower_unary, FN_FLOOR},
    {"Gelu", 20, 1, lower_gelu},
    {"Greater", 1, 2, lower_swapped, FN_LESS},
    {"GreaterOrEqual", 12, 2, lower_swapped, FN_LESS_EQUAL},
    {"HardSigmoid", 1, 1, lower_hard_sigmoid},
    {"HardSwish", 14, 1, lower_unary, FN_HARD_SWISH},
    {"IsInf", 10, 1, lower_is_inf},
    {"IsNaN", 9, 1, lower_is_nan},
    {"LeakyRelu", 1, 1, lower_leaky_relu},
    {"Less", 1, 2, lower_binary, FN_LESS},
    {"LessOrEqual", 12, 2, lower_binary, FN_LESS_EQUAL},
    {"Log", 1, 1, lower_unary, FN_LOG},
    {"Max", 1, VARIADIC, lower_variadic, FN_MAX},
    {"Mean", 1, VARIADIC, lower_mean, FN_ADD},
    {"Min", 1, VARIADIC, lower_variadic, FN_MIN},
    {"Mish", 18, 1, lower_mish},
    {"Mod", 10, 2, lower_mod},
    {"Mul", 1, 2, lower_binary, FN_MUL},
    {"Neg", 1, 1, lower_unary, FN_NEG},
    {"Not", 1, 1, lower_unary, FN_NOT},
    {"Or", 1, 2, lower_binary, FN_OR},
    {"PRelu", 1, 2, lower_prelu},
    {"Pow", 1, 2, lower_pow},
    {"Reciprocal", 1, 1, lower_reciprocal},
    {"Relu", 1, 1, lower_unary, FN_RELU},
    {"Round", 11, 1, lower_unary, FN_ROUND},
    {"Selu", 6, 1, lower_selu},
    {"Shrink", 9, 1, lower_shrink},
    {"Sigmoid", 1, 1, lower_unary, FN_SIGMOID},
    {"Sign", 9, 1, lower_unary, FN_SIGN},
    {"Sin", 7, 1, lower_unary, FN_SIN},
    {"Sinh", 9, 1, lower_unary, FN_SINH},
    {"Softplus", 1, 1, lower_unary, FN_SOFTPLUS},
    {"Softsign", 1, 1, lower_softsign},
    {"Sqrt", 1, 1, lower_unary, FN_SQRT},
    {"Sub", 1, 2, lower_binary, FN_SUB},
    {"Sum", 1, VARIADIC, lower_variadic, FN_ADD},
    {"Swish", 24, 1, lower_swish},
    {"Tan", 7, 1, lower_unary, FN_TAN},
    {"Tanh", 1, 1, lower_unary, FN_TANH},
    {"ThresholdedRelu", 10, 1, lower_thresholded_relu},
    {"Where", 9, 3, lower_where},
    {"Xor", 1, 2, lower_binary, FN_XOR},
    {0},
};
