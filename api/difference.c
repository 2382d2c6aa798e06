#include "api/difference.h"

#include "graph/strings.h"
#include "passes/compare.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FRACTION_BITS = 52, KEPT_BITS = 23, EXPONENT_BIAS = 1023 };

static void exact_sum_add(ExactSum *sum, double number) {
    const uint64_t one = (uint64_t)1 << KEPT_BITS;
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    sum->bins[(bits >> FRACTION_BITS) % DOUBLE_EXPONENTS] +=
        one | ((bits >> (FRACTION_BITS - KEPT_BITS)) & (one - 1));
}

/* The first bin has the zeros, and the last one comes out infinite if anything is in it. */
double exact_sum_value(const ExactSum *sum) {
    double value = 0;
    for (int exponent = 1; exponent < DOUBLE_EXPONENTS; exponent++)
        value += ldexp((double)sum->bins[exponent], exponent - EXPONENT_BIAS - KEPT_BITS);
    return value;
}

static double real_at(const Tensor *tensor, int64_t index) {
    return tensor->dtype == DTYPE_F32 ? ((const float *)tensor->data)[index]
                                      : element_real(tensor->dtype, tensor->data, index);
}

/* Integers of 64 bits can differ by less than a double resolves. */
static double integer_error(const Tensor *reference, const Tensor *other, int64_t index) {
    int64_t a = element_get(reference->dtype, reference->data, index).integer;
    int64_t b = element_get(other->dtype, other->data, index).integer;
    bool is_less = reference->dtype == DTYPE_U64 ? (uint64_t)a < (uint64_t)b : a < b;
    return (double)(is_less ? (uint64_t)b - (uint64_t)a : (uint64_t)a - (uint64_t)b);
}

static double real_error(double a, double b) {
    if (a == b || (isnan(a) && isnan(b)))
        return 0;
    return isfinite(b - a) ? fabs(b - a) : INFINITY;
}

/* Each string counts as 1, and so does its error where it differs. */
static void add_strings(Difference *difference, const Tensor *reference, const Tensor *other,
                        int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i++) {
        bool is_same =
            reference->dtype == other->dtype && string_id(((const String *)reference->data)[i]) ==
                                                    string_id(((const String *)other->data)[i]);
        exact_sum_add(&difference->signal, 1);
        exact_sum_add(&difference->noise, !is_same);
        difference->largest = fmax(difference->largest, !is_same);
    }
}

void difference_add(Difference *difference, const Tensor *reference, const Tensor *other,
                    int64_t first, int64_t end) {
    if (reference->dtype == DTYPE_STRING_VIEW || other->dtype == DTYPE_STRING_VIEW) {
        add_strings(difference, reference, other, first, end);
        return;
    }
    bool are_integers = reference->dtype == other->dtype && dtype_is(other->dtype, FAMILY_INTEGER);
    for (int64_t i = first; i < end; i++) {
        double a = real_at(reference, i);
        double error =
            are_integers ? integer_error(reference, other, i) : real_error(a, real_at(other, i));
        exact_sum_add(&difference->signal, fabs(a) < SIGNAL_LIMIT ? a * a : 0);
        exact_sum_add(&difference->noise, error * error);
        difference->largest = error > difference->largest ? error : difference->largest;
    }
}

double signal_to_noise(double signal, double noise) {
    if (noise == 0)
        return INFINITY;
    return signal > 0 && isfinite(noise) ? 10 * (log10(signal) - log10(noise)) : -INFINITY;
}

DecibelText decibel_text(double ratio) {
    DecibelText result;
    long tenths = isfinite(ratio) ? lround(10 * ratio) : 0;
    if (isfinite(ratio))
        snprintf(result.text, sizeof result.text, "%s%ld.%ld dB", tenths < 0 ? "-" : "",
                 labs(tenths) / 10, labs(tenths) % 10);
    else
        snprintf(result.text, sizeof result.text, "%sinf dB", ratio < 0 ? "-" : "");
    return result;
}
