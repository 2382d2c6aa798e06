/* The narrow types' codes, to and from numbers. GPU kernels take this file as it is. */
#ifndef WEFT_GRAPH_NARROW_H
#define WEFT_GRAPH_NARROW_H

#include "graph/half.h"
#include "graph/tensor.h"

/* A float with a sign, an exponent and a fraction. The codes are those of magnitudes, but for a
 * format without -0, whose place its only NaN takes. */
typedef struct {
    unsigned sign;
    int fraction_bits, bias;
    unsigned largest, overflow, nan;
} NarrowFloat;

static inline NarrowFloat narrow_float(DType dtype) {
    NarrowFloat e4m3 = {0x80, 3, 7, 0x7e, 0x7f, 0x7f}, e4m3_uz = {0x80, 3, 8, 0x7f, 0x80, 0x80};
    NarrowFloat e5m2 = {0x80, 2, 15, 0x7b, 0x7c, 0x7e}, e5m2_uz = {0x80, 2, 16, 0x7f, 0x80, 0x80};
    NarrowFloat e2m1 = {0x8, 1, 1, 0x7, 0x7, 0};
    return dtype == DTYPE_F8_E4M3      ? e4m3
           : dtype == DTYPE_F8_E4M3_UZ ? e4m3_uz
           : dtype == DTYPE_F8_E5M2    ? e5m2
           : dtype == DTYPE_F8_E5M2_UZ ? e5m2_uz
                                       : e2m1;
}

static inline float float_of_bits(unsigned bits) {
    FloatBits x;
    x.bits = bits;
    return x.real;
}

static inline float narrow_to_float(DType dtype, unsigned code) {
    const unsigned infinity = 0x7f800000U, nan = 0x7fc00000U;
    if (dtype == DTYPE_F8_E8M0)
        return float_of_bits(code == 0xff ? nan : code == 0 ? 1U << 22 : code << 23);
    NarrowFloat f = narrow_float(dtype);
    unsigned magnitude = code & (f.sign - 1);
    float real;
    if (f.nan == f.sign && code == f.nan)
        return float_of_bits(nan);
    if (magnitude > f.largest)
        real = float_of_bits(magnitude == f.overflow && f.overflow != f.nan ? infinity : nan);
    else if (magnitude >> f.fraction_bits)
        real = float_of_bits((magnitude << (23 - f.fraction_bits)) + ((127U - f.bias) << 23));
    else
        real = (float)magnitude * float_of_bits((128U - f.bias - f.fraction_bits) << 23);
    return code & f.sign ? -real : real;
}

/* Rounds to the nearest even. Past the largest number comes infinity, or else NaN, or else that
 * number. A type without NaN gives a zero for it. float8e8m0 keeps the exponent alone. */
static inline unsigned float_to_narrow(DType dtype, float real) {
    FloatBits x = {real};
    if (dtype == DTYPE_F8_E8M0)
        return x.bits >> 23 & 0xffU;
    NarrowFloat f = narrow_float(dtype);
    unsigned sign = x.bits >> 31 ? f.sign : 0, dropped = 23U - f.fraction_bits, code;
    x.bits &= 0x7fffffffU;
    if (x.bits > 0x7f800000U)
        return f.nan ? sign | f.nan : sign ^ f.sign;
    if (x.bits < (128U - f.bias) << 23) {
        /* Next to this number a float's spacing is that of the subnormals, so the sum rounds. */
        unsigned anchor = (128U - f.bias + dropped) << 23;
        x.real += float_of_bits(anchor);
        code = x.bits - anchor;
    } else {
        unsigned rebased = x.bits - ((127U - f.bias) << 23);
        code = (rebased + (1U << (dropped - 1)) - 1 + (rebased >> dropped & 1U)) >> dropped;
    }
    if (code == 0 && f.nan == f.sign)
        return 0;
    return sign | (code > f.largest ? f.overflow : code);
}

static inline unsigned narrow_integer_mask(DType dtype) {
    return dtype == DTYPE_I4 || dtype == DTYPE_U4 ? 0xfU : 0x3U;
}

static inline int narrow_to_integer(DType dtype, unsigned code) {
    int sign = dtype == DTYPE_I4 ? 8 : dtype == DTYPE_I2 ? 2 : 0;
    return ((int)(code & narrow_integer_mask(dtype)) ^ sign) - sign;
}

/* The scalar function `recode`, for one aligned element. */
static inline void recode_element(DType from_type, const void *from, DType to_type, void *to) {
    const unsigned char *byte = (const unsigned char *)from;
    if (to_type == DTYPE_F32)
        *(float *)to = narrow_to_float(from_type, *byte);
    else if (from_type == DTYPE_F32)
        *(unsigned char *)to = (unsigned char)float_to_narrow(to_type, *(const float *)from);
    else if (to_type == DTYPE_I8 || to_type == DTYPE_U8)
        *(unsigned char *)to = (unsigned char)narrow_to_integer(from_type, *byte);
    else
        *(unsigned char *)to = (unsigned char)(*byte & narrow_integer_mask(to_type));
}

#endif
