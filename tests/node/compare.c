#include "tests/node/compare.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define ABSOLUTE_TOLERANCE 1e-7
#define RELATIVE_TOLERANCE 1e-3

bool reject(Verdict *verdict, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(verdict->text, sizeof verdict->text, format, arguments);
    va_end(arguments);
    return false;
}

/* The element's bytes as an unsigned number. */
static uint64_t bits_at(const weft_tensor *tensor, size_t index) {
    size_t size = weft_type_size(weft_tensor_type(tensor));
    uint64_t bits = 0;
    memcpy(&bits, (const char *)weft_tensor_data(tensor) + index * size, size);
    return bits;
}

typedef struct {
    int exponent_bits, fraction_bits;
} FloatFormat;

/* The other types must have the very same bits. */
static const FloatFormat float_formats[] = {
    [WEFT_FLOAT16] = {5, 10},  [WEFT_BFLOAT16] = {8, 7},   [WEFT_FLOAT32] = {8, 23},
    [WEFT_FLOAT64] = {11, 52}, [WEFT_FLOAT8E5M2] = {5, 2},
};

static double decode(FloatFormat format, uint64_t bits) {
    int top = (1 << format.exponent_bits) - 1, bias = top / 2;
    int exponent = (int)(bits >> format.fraction_bits) & top;
    double fraction =
        ldexp((double)(bits & ((UINT64_C(1) << format.fraction_bits) - 1)), -format.fraction_bits);
    double magnitude =
        exponent == 0 ? ldexp(fraction, 1 - bias) : ldexp(1 + fraction, exponent - bias);
    if (exponent == top)
        magnitude = fraction == 0 ? INFINITY : NAN;
    return bits >> (format.exponent_bits + format.fraction_bits) ? -magnitude : magnitude;
}

static bool is_close(double found, double expected) {
    if (!isfinite(found) || !isfinite(expected))
        return found == expected || (isnan(found) && isnan(expected));
    return fabs(found - expected) <= ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * fabs(expected);
}

static bool compare_strings(const char *name, const weft_tensor *found, const weft_tensor *expected,
                            Verdict *verdict) {
    const weft_string *got = weft_tensor_data(found), *wanted = weft_tensor_data(expected);
    for (size_t i = 0; i < weft_tensor_bytes(expected) / sizeof(weft_string); i++)
        if (got[i].size != wanted[i].size || memcmp(got[i].data, wanted[i].data, got[i].size) != 0)
            return reject(verdict, "wrong values in \"%s\": element %zu is \"%s\", not \"%s\"",
                          name, i, got[i].data, wanted[i].data);
    return true;
}

static bool compare_elements(const char *name, const weft_tensor *found,
                             const weft_tensor *expected, Verdict *verdict) {
    weft_type type = weft_tensor_type(expected);
    if (type == WEFT_STRING)
        return compare_strings(name, found, expected, verdict);
    bool is_listed = type < sizeof float_formats / sizeof *float_formats;
    FloatFormat format = is_listed ? float_formats[type] : (FloatFormat){0};
    size_t count = weft_tensor_bytes(expected) / weft_type_size(type);
    for (size_t i = 0; i < count; i++) {
        uint64_t got = bits_at(found, i), wanted = bits_at(expected, i);
        if (got == wanted)
            continue;
        if (format.exponent_bits == 0)
            return reject(verdict,
                          "wrong values in \"%s\": element %zu is 0x%" PRIx64 ", not 0x%" PRIx64,
                          name, i, got, wanted);
        if (!is_close(decode(format, got), decode(format, wanted)))
            return reject(verdict, "wrong values in \"%s\": element %zu is %.9g, not %.9g", name, i,
                          decode(format, got), decode(format, wanted));
    }
    return true;
}

bool compare_tensors(const char *name, const weft_tensor *found, const weft_tensor *expected,
                     Verdict *verdict) {
    if (weft_tensor_type(found) != weft_tensor_type(expected))
        return reject(verdict, "\"%s\" is %s, not %s", name,
                      weft_type_name(weft_tensor_type(found)),
                      weft_type_name(weft_tensor_type(expected)));
    size_t rank = weft_tensor_rank(expected);
    if (weft_tensor_rank(found) != rank)
        return reject(verdict, "\"%s\" has rank %zu, not %zu", name, weft_tensor_rank(found), rank);
    for (size_t axis = 0; axis < rank; axis++)
        if (weft_tensor_dims(found)[axis] != weft_tensor_dims(expected)[axis])
            return reject(verdict, "axis %zu of \"%s\" has length %" PRId64 ", not %" PRId64, axis,
                          name, weft_tensor_dims(found)[axis], weft_tensor_dims(expected)[axis]);
    return compare_elements(name, found, expected, verdict);
}
