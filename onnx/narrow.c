#include "onnx/narrow.h"

#include "graph/narrow.h"
#include "graph/shorthand.h"

#include <math.h>

void unpack_elements(const uint8_t *packed, size_t stride, Tensor *tensor) {
    size_t bits = (size_t)dtype_bits(tensor->dtype), count = (size_t)shape_elements(&tensor->shape);
    uint8_t *elements = tensor->data;
    for (size_t i = 0; i < count; i++)
        elements[i] = packed[i * bits / 8 * stride] >> i * bits % 8 & ((1U << bits) - 1);
}

void pack_elements(const Tensor *tensor, uint8_t *packed) {
    size_t bits = (size_t)dtype_bits(tensor->dtype), count = (size_t)shape_elements(&tensor->shape);
    const uint8_t *elements = tensor->data;
    for (size_t i = 0; i < count; i++)
        packed[i * bits / 8] |= (elements[i] & ((1U << bits) - 1)) << i * bits % 8;
}

Value *b_saturated(Builder *b, Value *x, DType dtype) {
    double high = ldexp(1, dtype_bits(dtype)) - 1, low = 0;
    if (dtype == DTYPE_F8_E8M0) {
        high = 0x1p127;
    } else if (dtype_carrier(dtype) == DTYPE_F32) {
        high = narrow_to_float(dtype, narrow_float(dtype).largest);
        low = -high;
    } else if (dtype_carrier(dtype) == DTYPE_I8) {
        high = floor(high / 2);
        low = -high - 1;
    }
    Value *lowest = b_like(b, x, low);
    return b_ternary(b, FN_CLIP, x, lowest, b_like(b, x, high));
}

enum { ROUND_UP, ROUND_DOWN, ROUND_NEAREST };

/* The power of two that float8e8m0 makes of x. ONNX leaves open what becomes of a sign. */
static Value *power_of_two(Lowering *l, Value *x, bool saturates) {
    static const Choice modes[] = {
        {"up", ROUND_UP}, {"down", ROUND_DOWN}, {"nearest", ROUND_NEAREST}, {0}};
    Builder *b = l->b;
    int mode = choice_attribute(l, "round_mode", modes);
    x = b_unary(b, FN_ABS, x);
    if (saturates) {
        x = b_saturated(b, x, DTYPE_F8_E8M0);
    } else {
        Value *is_inside = b_binary(b, FN_LESS_EQUAL, b_like(b, x, 0x1p-127), x);
        is_inside = b_binary(b, FN_AND, is_inside, b_with(b, FN_LESS_EQUAL, x, 0x1p127));
        x = b_where(b, is_inside, x, b_like(b, x, NAN));
    }
    if (mode == ROUND_DOWN)
        return x;
    Value *below = b_widened(b, b_cast(b, x, DTYPE_F8_E8M0));
    Value *rises = mode == ROUND_UP ? b_binary(b, FN_LESS, below, x)
                                    : b_binary(b, FN_LESS_EQUAL, b_with(b, FN_MUL, below, 1.5), x);
    return b_where(b, rises, b_add(b, below, below), below);
}

Value *cast_as_told(Lowering *l, Value *x, DType dtype) {
    Builder *b = l->b;
    if (!dtype_is(dtype, FAMILY_NARROW) || dtype_of(x) == dtype)
        return b_cast(b, x, dtype);
    x = b_widened(b, x);
    if (dtype_carrier(dtype) != DTYPE_F32) {
        /* Unlike the wider integers, these take a float's nearest integer and wrap it. */
        bool is_real = dtype_is(dtype_of(x), FAMILY_FLOAT);
        return b_cast(b, is_real ? b_cast(b, b_unary(b, FN_ROUND, x), DTYPE_I32) : x, dtype);
    }
    bool saturates = int_attribute(l, "saturate", 1);
    x = b_cast(b, x, DTYPE_F32);
    if (dtype == DTYPE_F8_E8M0)
        return b_cast(b, power_of_two(l, x, saturates), dtype);
    return b_cast(b, saturates ? b_saturated(b, x, dtype) : x, dtype);
}
