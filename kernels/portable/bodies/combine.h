/* How reductions and scans combine Numbers, and how elements are ranked. */
#ifndef WEFT_KERNELS_PORTABLE_BODIES_COMBINE_H
#define WEFT_KERNELS_PORTABLE_BODIES_COMBINE_H

#include "kernels/portable/bodies/elements.h"
#include "kernels/portable/bodies/formulas.h"

/* The result for no elements of this type. */
static inline Number combine_identity(Combine combine, DType dtype) {
    double real = combine == COMBINE_MIN ? INFINITY : combine == COMBINE_MAX ? -INFINITY : 0;
    Number identity;
    identity.real = combine == COMBINE_PRODUCT ? 1 : real;
    switch (dtype) {
#define X(identifier, T, bits)                                   \
    case DTYPE_##identifier:                                     \
        identity.integer = saturate_signed(identity.real, bits); \
        break;
        SIGNED_TYPES(X)
#undef X
#define X(identifier, T, bits)                                              \
    case DTYPE_##identifier:                                                \
        identity.integer = (int64_t)saturate_unsigned(identity.real, bits); \
        break;
        UNSIGNED_TYPES(X)
        X(BOOL, uint8_t, 1)
#undef X
    default:
        break;
    }
    return identity;
}

/* For a sum, product, minimum or maximum of Numbers whose wide_type is `wide`. */
SPECIALIZED Number combine_numbers(Combine combine, DType wide, Number a, Number b) {
    if (wide == DTYPE_F64) {
        a.real = combine == COMBINE_SUM       ? a.real + b.real
                 : combine == COMBINE_PRODUCT ? a.real * b.real
                 : combine == COMBINE_MIN     ? SMALLER(a.real, b.real)
                                              : LARGER(a.real, b.real);
    } else if (combine == COMBINE_SUM) {
        a.integer = (int64_t)(BITS(a.integer) + BITS(b.integer));
    } else if (combine == COMBINE_PRODUCT) {
        a.integer = (int64_t)(BITS(a.integer) * BITS(b.integer));
    } else {
        bool less = wide == DTYPE_U64 ? BITS(a.integer) < BITS(b.integer) : a.integer < b.integer;
        a.integer = less == (combine == COMBINE_MIN) ? a.integer : b.integer;
    }
    return a;
}

/* A key is an integer that is ordered like its element. Both zeros have the key 0, and all NaNs
 * have one that lies above infinity's. */
enum { FLOAT_NAN_KEY = 0x7f800001 };

static inline int32_t float_key(float x) {
    FloatBits number = {x};
    int32_t size = (int32_t)(number.bits & 0x7fffffffU), sign = -(int32_t)(number.bits >> 31);
    return size >= FLOAT_NAN_KEY ? (int32_t)FLOAT_NAN_KEY : (size ^ sign) - sign;
}

SPECIALIZED int64_t element_key(DType dtype, const void *data, int64_t index) {
    const int64_t largest = (int64_t)(~(uint64_t)0 >> 1);
    if (dtype == DTYPE_F32)
        return float_key(((const float *)data)[index]);
    Number number = load_number(dtype, data, index);
    if (!is_real_type(dtype))
        return dtype == DTYPE_U64 ? number.integer ^ ~largest : number.integer;
    if (number.real != number.real)
        return largest;
    return number.integer < 0 ? -(number.integer & largest) : number.integer;
}

/* The key by which the highest is the one that a minimum or maximum yields: NaN, if there is one.
 */
SPECIALIZED int64_t extreme_key(Combine combine, DType dtype, const void *data, int64_t index) {
    int64_t key = element_key(dtype, data, index);
    bool is_nan = is_real_type(dtype) && isnan(load_real(dtype, data, index));
    return combine == COMBINE_MIN && !is_nan ? ~key : key;
}

static inline int32_t extreme_float_key(Combine combine, float x) {
    int32_t key = float_key(x), flip = combine == COMBINE_MIN ? -1 : 0;
    return key == FLOAT_NAN_KEY ? key : key ^ flip;
}

#endif
