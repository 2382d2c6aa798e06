#include "tools/weft/elements.h"

#include "tools/weft/narrow.h"

#include <inttypes.h>
#include <math.h>

/* X(type, C type, lowest, highest) */
#define INTEGER_TYPES(X)                         \
    X(WEFT_BOOL, uint8_t, 0, 1)                  \
    X(WEFT_UINT8, uint8_t, 0, UINT8_MAX)         \
    X(WEFT_INT8, int8_t, INT8_MIN, INT8_MAX)     \
    X(WEFT_UINT16, uint16_t, 0, UINT16_MAX)      \
    X(WEFT_INT16, int16_t, INT16_MIN, INT16_MAX) \
    X(WEFT_UINT32, uint32_t, 0, UINT32_MAX)      \
    X(WEFT_INT32, int32_t, INT32_MIN, INT32_MAX) \
    X(WEFT_UINT64, uint64_t, 0, UINT64_MAX)      \
    X(WEFT_INT64, int64_t, INT64_MIN, INT64_MAX)

enum { SIGN_BIT = 0x8000 };

/* A 16-bit floating-point format. */
typedef struct {
    int fraction_bits, bias;
} ShortFloat;

static const ShortFloat FLOAT16 = {10, 15}, BFLOAT16 = {7, 127};

static double widen(ShortFloat format, uint16_t bits) {
    int unit = 1 << format.fraction_bits;
    int fraction = bits % unit, exponent = (bits & ~SIGN_BIT) / unit;
    double magnitude;
    if (exponent == 2 * format.bias + 1)
        magnitude = fraction ? NAN : INFINITY;
    else if (exponent == 0)
        magnitude = ldexp(fraction, 1 - format.bias - format.fraction_bits);
    else
        magnitude = ldexp(unit + fraction, exponent - format.bias - format.fraction_bits);
    return bits & SIGN_BIT ? -magnitude : magnitude;
}

static uint16_t narrow(ShortFloat format, double value) {
    int infinity = (2 * format.bias + 1) << format.fraction_bits;
    int sign = signbit(value) ? SIGN_BIT : 0;
    if (isnan(value))
        return (uint16_t)(infinity | 1 << (format.fraction_bits - 1));
    double magnitude = fabs(value);
    if (magnitude >= ldexp(2, format.bias))
        return (uint16_t)(sign | infinity);
    int exponent = ilogb(fmax(magnitude, ldexp(1, 1 - format.bias)));
    /* The leading bit of the significand adds one to the exponent, and so does a carry. */
    int significand = (int)nearbyint(ldexp(magnitude, format.fraction_bits - exponent));
    return (uint16_t)(sign |
                      (((exponent + format.bias - 1) << format.fraction_bits) + significand));
}

Elements elements_of(const weft_tensor *tensor) {
    weft_type type = weft_tensor_type(tensor);
    return (Elements){type, weft_tensor_data(tensor),
                      weft_tensor_bytes(tensor) / weft_type_size(type)};
}

bool is_floating(weft_type type) {
    return type == WEFT_FLOAT32 || type == WEFT_FLOAT64 || type == WEFT_FLOAT16 ||
           type == WEFT_BFLOAT16 || carrier_of(type) == WEFT_FLOAT32;
}

double element_read(Elements elements, size_t index) {
    switch (elements.type) {
#define READ(type, c_type, lowest, highest) \
    case type:                              \
        return (double)((const c_type *)elements.data)[index];
        INTEGER_TYPES(READ)
#undef READ
    case WEFT_FLOAT16:
        return widen(FLOAT16, ((const uint16_t *)elements.data)[index]);
    case WEFT_BFLOAT16:
        return widen(BFLOAT16, ((const uint16_t *)elements.data)[index]);
    case WEFT_FLOAT32:
        return ((const float *)elements.data)[index];
    case WEFT_FLOAT64:
        return ((const double *)elements.data)[index];
    default:
        return is_narrow(elements.type)
                   ? narrow_value(elements.type, ((const uint8_t *)elements.data)[index])
                   : NAN;
    }
}

void element_write(Elements elements, size_t index, double value) {
    switch (elements.type) {
#define WRITE(type, c_type, lowest, highest)                                                     \
    case type:                                                                                   \
        ((c_type *)elements.data)[index] = value >= (double)(highest) ? (highest)                \
                                           : value > (double)(lowest) ? (c_type)nearbyint(value) \
                                                                      : (lowest);                \
        break;
        INTEGER_TYPES(WRITE)
#undef WRITE
    case WEFT_FLOAT16:
        ((uint16_t *)elements.data)[index] = narrow(FLOAT16, value);
        break;
    case WEFT_BFLOAT16:
        ((uint16_t *)elements.data)[index] = narrow(BFLOAT16, value);
        break;
    case WEFT_FLOAT32:
        ((float *)elements.data)[index] = (float)value;
        break;
    case WEFT_FLOAT64:
        ((double *)elements.data)[index] = value;
        break;
    default:
        if (is_narrow(elements.type))
            ((uint8_t *)elements.data)[index] = narrow_code(elements.type, value);
    }
}

int element_format(Elements elements, size_t index, char text[ELEMENT_TEXT_SIZE]) {
    if (elements.type == WEFT_INT64)
        return snprintf(text, ELEMENT_TEXT_SIZE, "%" PRId64, ((int64_t *)elements.data)[index]);
    if (elements.type == WEFT_UINT64)
        return snprintf(text, ELEMENT_TEXT_SIZE, "%" PRIu64, ((uint64_t *)elements.data)[index]);
    double value = element_read(elements, index);
    if (elements.type == WEFT_BOOL)
        return snprintf(text, ELEMENT_TEXT_SIZE, "%s", value != 0 ? "true" : "false");
    return snprintf(text, ELEMENT_TEXT_SIZE, is_floating(elements.type) ? "%.6g" : "%.0f",
                    isnan(value) ? NAN : value);
}

Shape shape_of(const weft_tensor *tensor) {
    Shape shape = {weft_tensor_rank(tensor)};
    for (size_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = weft_tensor_dims(tensor)[axis];
    return shape;
}

void write_type(FILE *stream, weft_type type, const Shape *shape) {
    fprintf(stream, "%s[", weft_type_name(type));
    for (size_t axis = 0; axis < shape->rank; axis++)
        fprintf(stream, "%s%" PRId64, axis ? "," : "", shape->dims[axis]);
    fputc(']', stream);
}

void write_tensor_type(FILE *stream, const weft_tensor *tensor) {
    Shape shape = shape_of(tensor);
    write_type(stream, weft_tensor_type(tensor), &shape);
}
