#include "tools/weft/narrow.h"

#include <math.h>

typedef struct {
    weft_type carrier;
    int bits;
    /* Of the floats. The codes from 0 to `largest` are the numbers, in rising order. */
    int fraction_bits, bias, largest;
    int sign, infinity, nan; /* codes; 0 where there is none */
} Format;

static const Format formats[] = {
    [WEFT_FLOAT8E4M3FN] = {WEFT_FLOAT32, 8, 3, 7, 0x7e, .sign = 0x80, .nan = 0x7f},
    [WEFT_FLOAT8E4M3FNUZ] = {WEFT_FLOAT32, 8, 3, 8, 0x7f, .sign = 0x80, .nan = 0x80},
    [WEFT_FLOAT8E5M2] = {WEFT_FLOAT32, 8, 2, 15, 0x7b, .sign = 0x80, .infinity = 0x7c, .nan = 0x7e},
    [WEFT_FLOAT8E5M2FNUZ] = {WEFT_FLOAT32, 8, 2, 16, 0x7f, .sign = 0x80, .nan = 0x80},
    [WEFT_FLOAT8E8M0] = {WEFT_FLOAT32, 8, 0, 127, 0xfe, .nan = 0xff},
    [WEFT_FLOAT4E2M1] = {WEFT_FLOAT32, 4, 1, 1, 0x7, .sign = 0x8},
    [WEFT_INT4] = {WEFT_INT8, 4, .sign = 0x8},
    [WEFT_UINT4] = {WEFT_UINT8, 4},
    [WEFT_INT2] = {WEFT_INT8, 2, .sign = 0x2},
    [WEFT_UINT2] = {WEFT_UINT8, 2},
};

bool is_narrow(weft_type type) {
    return type < sizeof formats / sizeof *formats && formats[type].bits > 0;
}

weft_type carrier_of(weft_type type) {
    return is_narrow(type) ? formats[type].carrier : type;
}

bool is_narrow_code(weft_type type, uint8_t code) {
    return code >> formats[type].bits == 0;
}

/* Also of the code after the largest, as if the numbers went on. */
static double magnitude_of(const Format *format, int code) {
    int unit = 1 << format->fraction_bits, exponent = code / unit;
    bool is_subnormal = exponent == 0 && format->fraction_bits > 0;
    return ldexp(code % unit + (is_subnormal ? 0 : unit),
                 exponent + is_subnormal - format->bias - format->fraction_bits);
}

double narrow_value(weft_type type, uint8_t code) {
    const Format *format = &formats[type];
    int rest = code & ((1 << format->bits) - 1) & ~format->sign;
    if (format->carrier != WEFT_FLOAT32)
        return rest - (code & format->sign);
    if (format->nan && code == format->nan)
        return NAN;
    double magnitude = rest <= format->largest    ? magnitude_of(format, rest)
                       : rest == format->infinity ? INFINITY
                                                  : NAN;
    return code & format->sign ? -magnitude : magnitude;
}

/* One more than the largest if it is too large. */
static int nearest_code(const Format *format, double magnitude) {
    int low = 0, high = format->largest + 1;
    while (low < high) {
        int middle = (low + high) / 2;
        double border = (magnitude_of(format, middle) + magnitude_of(format, middle + 1)) / 2;
        if (magnitude < border || (magnitude == border && middle % 2 == 0))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

uint8_t narrow_code(weft_type type, double value) {
    const Format *format = &formats[type];
    int mask = (1 << format->bits) - 1;
    if (format->carrier != WEFT_FLOAT32)
        return (uint8_t)((int)fmin(fmax(nearbyint(value), -format->sign), mask - format->sign) &
                         mask);
    if (isnan(value) || (value <= 0 && !format->sign))
        return (uint8_t)format->nan;
    int code = nearest_code(format, fabs(value));
    if (code > format->largest)
        code = format->infinity ? format->infinity : format->nan ? format->nan : format->largest;
    bool has_sign = signbit(value) && (code != 0 || format->nan != format->sign);
    return (uint8_t)(has_sign ? code | format->sign : code);
}
