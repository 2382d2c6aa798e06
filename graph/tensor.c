#include "graph/tensor.h"

#include "graph/narrow.h"
#include "graph/sizes.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const char *name, *short_name;
    size_t size;
    Family family;
    DType carrier; /* these two of the narrow types only */
    int bits;
} DTypeInfo;

static const DTypeInfo dtypes[DTYPE_END] = {
    [DTYPE_NONE] = {"unknown", "?", 0, 0},
    [DTYPE_F16] = {"float16", "f16", 2, FAMILY_FLOAT},
    [DTYPE_BF16] = {"bfloat16", "bf16", 2, FAMILY_FLOAT},
    [DTYPE_F32] = {"float32", "f32", 4, FAMILY_FLOAT},
    [DTYPE_F64] = {"float64", "f64", 8, FAMILY_FLOAT},
    [DTYPE_I8] = {"int8", "i8", 1, FAMILY_SIGNED},
    [DTYPE_I16] = {"int16", "i16", 2, FAMILY_SIGNED},
    [DTYPE_I32] = {"int32", "i32", 4, FAMILY_SIGNED},
    [DTYPE_I64] = {"int64", "i64", 8, FAMILY_SIGNED},
    [DTYPE_U8] = {"uint8", "u8", 1, FAMILY_UNSIGNED},
    [DTYPE_U16] = {"uint16", "u16", 2, FAMILY_UNSIGNED},
    [DTYPE_U32] = {"uint32", "u32", 4, FAMILY_UNSIGNED},
    [DTYPE_U64] = {"uint64", "u64", 8, FAMILY_UNSIGNED},
    [DTYPE_BOOL] = {"bool", "bool", 1, FAMILY_BOOL},
    [DTYPE_STRING] = {"string", "str", 8, FAMILY_STRING},
    [DTYPE_F8_E4M3] = {"float8e4m3fn", "f8e4m3", 1, FAMILY_NARROW, DTYPE_F32, 8},
    [DTYPE_F8_E4M3_UZ] = {"float8e4m3fnuz", "f8e4m3uz", 1, FAMILY_NARROW, DTYPE_F32, 8},
    [DTYPE_F8_E5M2] = {"float8e5m2", "f8e5m2", 1, FAMILY_NARROW, DTYPE_F32, 8},
    [DTYPE_F8_E5M2_UZ] = {"float8e5m2fnuz", "f8e5m2uz", 1, FAMILY_NARROW, DTYPE_F32, 8},
    [DTYPE_F8_E8M0] = {"float8e8m0", "f8e8m0", 1, FAMILY_NARROW, DTYPE_F32, 8},
    [DTYPE_F4_E2M1] = {"float4e2m1", "f4e2m1", 1, FAMILY_NARROW, DTYPE_F32, 4},
    [DTYPE_I4] = {"int4", "i4", 1, FAMILY_NARROW, DTYPE_I8, 4},
    [DTYPE_U4] = {"uint4", "u4", 1, FAMILY_NARROW, DTYPE_U8, 4},
    [DTYPE_I2] = {"int2", "i2", 1, FAMILY_NARROW, DTYPE_I8, 2},
    [DTYPE_U2] = {"uint2", "u2", 1, FAMILY_NARROW, DTYPE_U8, 2},
};

static const DTypeInfo *info(DType dtype) {
    static const DTypeInfo view = {"string", "str", STRING_VIEW_BYTES, FAMILY_STRING};
    if (dtype == DTYPE_STRING_VIEW)
        return &view;
    return &dtypes[(unsigned)dtype < DTYPE_END && dtypes[dtype].name ? dtype : DTYPE_NONE];
}

size_t dtype_size(DType dtype) {
    return info(dtype)->size;
}

Family dtype_family(DType dtype) {
    return info(dtype)->family;
}

int dtype_bits(DType dtype) {
    return info(dtype)->bits ? info(dtype)->bits : 8 * (int)dtype_size(dtype);
}

DType dtype_carrier(DType dtype) {
    return info(dtype)->carrier ? info(dtype)->carrier : dtype;
}

const char *dtype_name(DType dtype) {
    return info(dtype)->name;
}

const char *dtype_short_name(DType dtype) {
    return info(dtype)->short_name;
}

/* A string view is wider than a Number, and is never passed as one. */
static size_t number_bytes(size_t size) {
    return size < sizeof(uint64_t) ? size : sizeof(uint64_t);
}

/* Elements are little-endian, as in ONNX files and on every processor that weft runs on. */
Number element_get(DType dtype, const void *data, int64_t index) {
    size_t size = dtype_size(dtype);
    uint64_t bits = 0;
    memcpy(&bits, (const char *)data + (size_t)index * size, number_bytes(size));
    switch (dtype) {
    case DTYPE_F16:
        return (Number){.real = f16_to_float((uint16_t)bits)};
    case DTYPE_BF16:
        return (Number){.real = bf16_to_float((uint16_t)bits)};
    case DTYPE_F32:
        return (Number){.real = (FloatBits){.bits = (uint32_t)bits}.real};
    case DTYPE_BOOL:
        return (Number){.integer = bits != 0};
    default:
        break;
    }
    if (dtype_is(dtype, FAMILY_SIGNED)) {
        uint64_t sign = (uint64_t)1 << (8 * size - 1);
        bits = (bits ^ sign) - sign;
    }
    return (Number){.integer = (int64_t)bits};
}

void element_set(DType dtype, void *data, int64_t index, Number number) {
    uint64_t bits = (uint64_t)number.integer;
    if (dtype == DTYPE_F16)
        bits = float_to_f16((float)number.real);
    else if (dtype == DTYPE_BF16)
        bits = float_to_bf16((float)number.real);
    else if (dtype == DTYPE_F32)
        bits = (FloatBits){.real = (float)number.real}.bits;
    else if (dtype == DTYPE_BOOL)
        bits = bits != 0;
    size_t size = dtype_size(dtype);
    memcpy((char *)data + (size_t)index * size, &bits, number_bytes(size));
}

double element_real(DType dtype, const void *data, int64_t index) {
    if (dtype_is(dtype, FAMILY_STRING))
        return 0;
    Number number = element_get(dtype, data, index);
    if (dtype_is(dtype, FAMILY_FLOAT))
        return number.real;
    if (dtype_is(dtype, FAMILY_NARROW))
        return dtype_carrier(dtype) == DTYPE_F32
                   ? (double)narrow_to_float(dtype, (unsigned)number.integer)
                   : narrow_to_integer(dtype, (unsigned)number.integer);
    return dtype == DTYPE_U64 ? (double)(uint64_t)number.integer : (double)number.integer;
}

static int64_t saturate(DType dtype, double real) {
    bool is_signed = dtype_is(dtype_carrier(dtype), FAMILY_SIGNED);
    int value_bits = dtype_bits(dtype) - is_signed;
    if (isnan(real) || value_bits <= 0 || value_bits > 64)
        return 0;
    uint64_t largest = UINT64_MAX >> (64 - value_bits);
    double limit = ldexp(1, value_bits);
    if (real >= limit)
        return (int64_t)largest;
    if (!is_signed)
        return real > 0 ? (int64_t)(uint64_t)real : 0;
    return real <= -limit ? -(int64_t)largest - 1 : (int64_t)real;
}

void element_set_real(DType dtype, void *data, int64_t index, double real) {
    Number number = {.real = real};
    if (dtype == DTYPE_BOOL)
        number.integer = real != 0;
    else if (dtype_is(dtype, FAMILY_NARROW))
        number.integer = dtype_carrier(dtype) == DTYPE_F32
                             ? float_to_narrow(dtype, (float)real)
                             : saturate(dtype, real) & narrow_integer_mask(dtype);
    else if (!dtype_is(dtype, FAMILY_FLOAT))
        number.integer = saturate(dtype, real);
    element_set(dtype, data, index, number);
}

bool shape_is_static(const Shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (!dim_is_static(shape->dim[axis]))
            return false;
    return true;
}

bool shape_equal(const Shape *a, const Shape *b) {
    if (a->rank != b->rank)
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->dim[axis] != b->dim[axis])
            return false;
    return true;
}

bool shape_check(const Shape *shape, Error *error) {
    if (shape->rank < 0 || shape->rank > MAX_RANK)
        return FAIL(error, STATUS_UNSUPPORTED, "a tensor has %d axes; the limit is %d", shape->rank,
                    MAX_RANK);
    /* Zeros are left out, so that the product of any of the axes is in range. */
    int64_t product = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        Dim dim = shape->dim[axis];
        if (!dim_is_static(dim) || dim == 0)
            continue;
        if (dim < 0)
            return FAIL(error, STATUS_BAD_INPUT, "the shape %s has a negative dimension",
                        shape_text(shape).text);
        if (!checked_multiply(product, dim, &product) || product > MAX_ELEMENTS)
            return FAIL(error, STATUS_BAD_INPUT,
                        "the shape %s is past the limit of %" PRId64 " elements",
                        shape_text(shape).text, MAX_ELEMENTS);
    }
    return true;
}

ShapeText shape_text(const Shape *shape) {
    ShapeText result = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank && axis < MAX_RANK; axis++) {
        Dim dim = shape->dim[axis];
        bool known = dim_is_static(dim);
        length +=
            (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%s%" PRId64,
                             axis ? "," : "", known ? "" : "s", known ? dim : size_index(dim));
    }
    result.text[length] = ']';
    return result;
}
