/* Reading, writing and converting single elements, which are aligned to their size. */
#ifndef WEFT_KERNELS_PORTABLE_BODIES_ELEMENTS_H
#define WEFT_KERNELS_PORTABLE_BODIES_ELEMENTS_H

#include "kernels/portable/bodies/prelude.h"

/* X(identifier, C type, bits without the sign) */
#define SIGNED_TYPES(X) X(I8, int8_t, 7) X(I16, int16_t, 15) X(I32, int32_t, 31) X(I64, int64_t, 63)
#define UNSIGNED_TYPES(X) \
    X(U8, uint8_t, 8) X(U16, uint16_t, 16) X(U32, uint32_t, 32) X(U64, uint64_t, 64)
#define INTEGER_TYPES(X) SIGNED_TYPES(X) UNSIGNED_TYPES(X)

SPECIALIZED bool is_real_type(DType dtype) {
    return dtype == DTYPE_F32 || dtype == DTYPE_F64 || dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}

/* The type whose elements are this one's Numbers. */
SPECIALIZED DType wide_type(DType dtype) {
    return is_real_type(dtype) ? DTYPE_F64 : dtype == DTYPE_U64 ? DTYPE_U64 : DTYPE_I64;
}

/* For an integer or bool type. */
SPECIALIZED int64_t load_integer(DType dtype, const void *data, int64_t index) {
    switch (dtype) {
#define X(identifier, T, bits) \
    case DTYPE_##identifier:   \
        return (int64_t)((const T *)data)[index];
        INTEGER_TYPES(X)
#undef X
    default:
        return ((const uint8_t *)data)[index] != 0;
    }
}

/* For any type. */
SPECIALIZED double load_real(DType dtype, const void *data, int64_t index) {
    switch (dtype) {
    case DTYPE_F32:
        return ((const float *)data)[index];
    case DTYPE_F64:
        return ((const double *)data)[index];
    case DTYPE_F16:
        return f16_to_float(((const uint16_t *)data)[index]);
    case DTYPE_BF16:
        return bf16_to_float(((const uint16_t *)data)[index]);
    case DTYPE_U64:
        return (double)((const uint64_t *)data)[index];
    default:
        return (double)load_integer(dtype, data, index);
    }
}

/* NaN gives 0. */
static inline double clamp_real(double x, double low, double high) {
    x = x == x ? x : 0;
    x = x > low ? x : low;
    return x < high ? x : high;
}

/* These truncate, and give 0 for NaN. */
SPECIALIZED int64_t saturate_signed(double x, int bits) {
    int64_t largest = (int64_t)(~(uint64_t)0 >> (64 - bits));
    double limit = (double)((uint64_t)1 << bits);
    if (bits < 32)
        return (int32_t)clamp_real(x, -limit, limit - 1);
    return x >= limit ? largest : x > -limit ? (int64_t)x : x < 0 ? -largest - 1 : 0;
}

SPECIALIZED uint64_t saturate_unsigned(double x, int bits) {
    uint64_t largest = ~(uint64_t)0 >> (64 - bits);
    if (bits < 32)
        return (uint64_t)(int32_t)clamp_real(x, 0, (double)largest);
    return x >= (double)largest ? largest : x > 0 ? (uint64_t)x : 0;
}

/* Rounds to a float type; truncates and saturates to an integer type. */
SPECIALIZED void store_real(DType dtype, void *data, int64_t index, double x) {
    switch (dtype) {
    case DTYPE_F32:
        ((float *)data)[index] = (float)x;
        break;
    case DTYPE_F64:
        ((double *)data)[index] = x;
        break;
    case DTYPE_F16:
        ((uint16_t *)data)[index] = float_to_f16((float)x);
        break;
    case DTYPE_BF16:
        ((uint16_t *)data)[index] = float_to_bf16((float)x);
        break;
#define X(identifier, T, bits)                            \
    case DTYPE_##identifier:                              \
        ((T *)data)[index] = (T)saturate_signed(x, bits); \
        break;
        SIGNED_TYPES(X)
#undef X
#define X(identifier, T, bits)                              \
    case DTYPE_##identifier:                                \
        ((T *)data)[index] = (T)saturate_unsigned(x, bits); \
        break;
        UNSIGNED_TYPES(X)
#undef X
    default:
        ((uint8_t *)data)[index] = x != 0;
    }
}

/* For an integer type, to which it wraps, or for bool. */
SPECIALIZED void store_integer(DType dtype, void *data, int64_t index, int64_t x) {
    switch (dtype) {
#define X(identifier, T, bits)     \
    case DTYPE_##identifier:       \
        ((T *)data)[index] = (T)x; \
        break;
        INTEGER_TYPES(X)
#undef X
    default:
        ((uint8_t *)data)[index] = x != 0;
    }
}

SPECIALIZED Number load_number(DType dtype, const void *data, int64_t index) {
    Number number;
    if (is_real_type(dtype))
        number.real = load_real(dtype, data, index);
    else
        number.integer = load_integer(dtype, data, index);
    return number;
}

SPECIALIZED void store_number(DType dtype, void *data, int64_t index, Number number) {
    if (is_real_type(dtype))
        store_real(dtype, data, index, number.real);
    else
        store_integer(dtype, data, index, number.integer);
}

/* The scalar function `cast`. */
SPECIALIZED void convert_element(DType from_type, const void *from, DType to_type, void *to,
                                 int64_t index) {
    /* By way of double, a long integer would be rounded twice. */
    if (to_type == DTYPE_F32 && from_type == DTYPE_U64)
        ((float *)to)[index] = (float)((const uint64_t *)from)[index];
    else if (to_type == DTYPE_F32 && !is_real_type(from_type))
        ((float *)to)[index] = (float)load_integer(from_type, from, index);
    else if (is_real_type(from_type) || is_real_type(to_type))
        store_real(to_type, to, index, load_real(from_type, from, index));
    else
        store_integer(to_type, to, index, load_integer(from_type, from, index));
}

#endif
