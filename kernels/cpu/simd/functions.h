/* Elementary functions and activations on vectors, good to a few units in the last place.
 *
 * A lane's result depends on that lane alone. NaN gives NaN. Where exp would be subnormal it is 0,
 * since subnormals slow down whatever reads them. The polynomials are weighted minimax fits. */
#ifndef WEFT_KERNELS_CPU_SIMD_FUNCTIONS_H
#define WEFT_KERNELS_CPU_SIMD_FUNCTIONS_H

#include "graph/scalar.h"
#include "kernels/cpu/simd/simd.h"

/* The formulas are long chains, so a hot loop takes so many vectors through them side by side. */
enum { ABREAST = 4 };

/* Within plus and minus this, exp(x) is a normal float. */
#define EXP_LIMIT 87.33f

/* ln 2 in two parts. The first is so short that its product with an exponent is exact. */
#define LN2_HIGH 0.693359375f
#define LN2_LOW (-2.12194440e-4f)

/* The highest power's coefficient comes first. */
SIMD_INLINE Vec vec_polynomial(Vec x, const float *coefficients, int count) {
    Vec sum = vec_splat(coefficients[0]);
    UNROLLED
    for (int i = 1; i < count; i++)
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

SIMD_INLINE Vec vec_clip(Vec x, Vec low, Vec high) {
    return vec_min(high, vec_max(low, x));
}

/* Splits x into n ln 2 + r with a whole n and |r| <= ln 2 / 2, and returns r. */
SIMD_INLINE Vec vec_split_ln2(Vec x, Vec *n) {
    Vec rounder = vec_splat(0x1.8p23f);
    *n = vec_fma(x, vec_splat((float)M_LOG2E), rounder) - rounder;
    return vec_fma(*n, vec_splat(-LN2_LOW), vec_fma(*n, vec_splat(-LN2_HIGH), x));
}

/* For |r| <= ln 2 / 2. */
SIMD_INLINE Vec vec_exp_near_zero(Vec r) {
    static const float fit[] = {0.00829028618f, 0.0418981835f, 0.166676387f,
                                0.499991477f,   0.999999702f,  1};
    return vec_polynomial(r, fit, COUNT_OF(fit));
}

/* For |x| <= EXP_LIMIT. */
SIMD_INLINE Vec vec_exp_within_limit(Vec x) {
    Vec n;
    Vec r = vec_split_ln2(x, &n);
    return vec_scale(vec_exp_near_zero(r), n);
}

/* For x <= 0, as in a softmax; cheaper than vec_exp, with the same bits. */
SIMD_INLINE Vec vec_exp_nonpositive(Vec x) {
    Vec low = vec_splat(-EXP_LIMIT);
    return vec_select(vec_less(x, low), vec_zero(), vec_exp_within_limit(vec_max(low, x)));
}

SIMD_INLINE Vec vec_exp(Vec x) {
    Vec low = vec_splat(-EXP_LIMIT), top = vec_splat(127), n;
    Vec y = vec_exp_near_zero(vec_split_ln2(vec_clip(x, low, vec_splat(89)), &n));
    /* n reaches 128, which vec_scale does not take. */
    y = vec_scale(vec_select(vec_less(top, n), y + y, y), vec_min(top, n));
    return vec_select(vec_less(x, low), vec_zero(), y);
}

/* Splits |x| into 2^n m, with m between the square roots of 1/2 and 2, and returns m. */
SIMD_INLINE Vec vec_split_exponent(Vec x, Vec *n) {
    VecInt least = (VecInt)vec_splat((float)M_SQRT1_2);
    VecMask subnormal = vec_less(vec_abs(x), vec_splat(0x1p-126f));
    VecInt above = (VecInt)vec_abs(vec_select(subnormal, x * 0x1p24f, x)) - least;
    *n = vec_from_int(above >> 23) - vec_select(subnormal, vec_splat(24), vec_zero());
    return (Vec)((above & 0x7fffff) + least);
}

SIMD_INLINE Vec vec_log(Vec x) {
    static const float series[] = {2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3};
    Vec n;
    Vec f = vec_split_exponent(x, &n) - 1.0f;

    /* log(1 + f) = 2 atanh(s) = 2 s + s rest, and 2 s = f - s f. */
    Vec s = f / (f + 2.0f);
    Vec rest = s * s * vec_polynomial(s * s, series, COUNT_OF(series));
    Vec y =
        vec_fma(n, vec_splat(LN2_HIGH), vec_fma(n, vec_splat(LN2_LOW), vec_fma(s, rest - f, f)));

    y = vec_select(vec_less(x, vec_splat(INFINITY)), y, x);
    y = vec_select(vec_less(x, vec_zero()), vec_splat(NAN), y);
    return vec_select(vec_equal(x, vec_zero()), vec_splat(-INFINITY), y);
}

/* |x|^y for a finite x other than 0. It works in double, to about 40 bits, so a power that a float
 * holds exactly comes out exactly. `*log2` is roughly its logarithm; the result only counts while
 * that is within plus and minus 126. */
SIMD_INLINE Vec vec_pow_within_limit(Vec x, Vec y, Vec *log2) {
    typedef double Wide __attribute__((vector_size(2 * sizeof(Vec))));
    Vec n;
    Wide m = __builtin_convertvector(vec_split_exponent(x, &n), Wide);
    Wide s = (m - 1) / (m + 1), atanh = {0};
    UNROLLED
    for (int k = 15; k > 0; k -= 2)
        atanh = atanh * (s * s) + 1.0 / k;
    Wide exponent = (s * atanh * (2 * M_LOG2E) + __builtin_convertvector(n, Wide)) *
                    __builtin_convertvector(y, Wide);
    *log2 = vec_round(__builtin_convertvector(exponent, Vec));

    Wide r = (exponent - __builtin_convertvector(*log2, Wide)) * M_LN2, power = {0};
    UNROLLED
    for (int k = 10, factorial = 3628800; k > 0; factorial /= k--)
        power = (power + 1.0 / factorial) * r;
    return vec_scale(__builtin_convertvector(power + 1, Vec), *log2);
}

/* The C library takes the lanes with a base that is not positive, or a result out of range. */
SIMD_INLINE Vec vec_pow(Vec x, Vec y) {
    Vec log2;
    Vec power = vec_pow_within_limit(x, y, &log2);
    VecMask usual = vec_less(vec_zero(), x) & vec_less(x, vec_splat(INFINITY)) &
                    vec_less(vec_abs(log2), vec_splat(126));
    Vec unusual = vec_select(usual, vec_zero(), vec_splat(1));
    if (vec_sum(unusual) > 0)
        for (int lane = 0; lane < VEC_LANES; lane++)
            if (unusual[lane] > 0)
                power[lane] = powf(x[lane], y[lane]);
    return power;
}

/* factor * sigmoid(x) */
SIMD_INLINE Vec vec_gate(Vec factor, Vec x) {
    Vec limit = vec_splat(EXP_LIMIT);
    Vec divisor = vec_exp_within_limit(vec_clip(-x, -limit, limit)) + 1.0f;
    return factor / vec_select(vec_less(x, -limit), vec_splat(INFINITY), divisor);
}

SIMD_INLINE Vec vec_sigmoid(Vec x) {
    return vec_gate(vec_splat(1), x);
}

SIMD_INLINE Vec vec_silu(Vec x) {
    return vec_gate(x, x);
}

/* With t = exp(2 |x|) - 1, found without cancellation, tanh |x| = t / (t + 2). */
SIMD_INLINE Vec vec_tanh(Vec x) {
    static const float fit[] = {0.00138825248f, 0.00836655032f, 0.0416672006f, 0.166665435f,
                                0.49999997f};
    Vec n;
    Vec r = vec_split_ln2(vec_min(vec_splat(20), vec_abs(x + x)), &n);
    Vec small = vec_fma(r * vec_polynomial(r, fit, COUNT_OF(fit)), r, r);
    Vec power = vec_scale(vec_splat(1), n);
    Vec t = vec_fma(power, small, power - 1.0f);
    return vec_copy_sign(t / (t + 2.0f), x);
}

/* The chance that a standard normal variable lies further than a >= 0 from 0. Beyond 6 it counts as
 * 0, since 1 minus it is 1 long before. */
SIMD_INLINE Vec vec_normal_tails(Vec a) {
    static const float fit[] = {8.96900687e-08f,  -2.25229655e-06f, 2.22309318e-05f,
                                -8.92117096e-05f, -0.000214653002f, 0.00507489918f,
                                -0.0365226343f,   -0.318252593f,    -0.797890484f};
    Vec limit = vec_splat(6);
    Vec inside = vec_min(limit, a);
    Vec tails = vec_exp_within_limit(inside * vec_polynomial(inside, fit, COUNT_OF(fit)));
    return vec_select(vec_less(limit, a), vec_zero(), tails);
}

SIMD_INLINE Vec vec_erf(Vec x) {
    static const float fit[] = {-0.000563123613f, 0.00491751079f, -0.0267112814f,
                                0.11280179f,      -0.37612325f,   1.12837911f};
    Vec size = vec_abs(x);
    Vec near = x * vec_polynomial(x * x, fit, COUNT_OF(fit));
    Vec far = vec_copy_sign(1.0f - vec_normal_tails(size * (float)M_SQRT2), x);
    return vec_select(vec_less(size, vec_splat(1)), near, far);
}

/* The error of the two forms of GELU is a few units in the last place of x, not of the result. */
SIMD_INLINE Vec vec_gelu(Vec x) {
    Vec tail = vec_normal_tails(vec_abs(x)) * 0.5f;
    return x * vec_select(vec_less(x, vec_zero()), tail, 1.0f - tail);
}

/* (1 + tanh u) / 2 = sigmoid(2 u) */
SIMD_INLINE Vec vec_gelu_tanh(Vec x) {
    const double slope = M_2_SQRTPI * M_SQRT2;
    return vec_gate(
        x, x * vec_fma(x * x, vec_splat((float)(slope * 0.044715)), vec_splat((float)slope)));
}

/* max(x, 0) + log(1 + exp(-|x|)); the last term puts back what adding 1 rounded off. */
SIMD_INLINE Vec vec_softplus(Vec x) {
    Vec small = vec_exp_nonpositive(-vec_abs(x));
    Vec sum = small + 1.0f;
    return vec_max(vec_zero(), x) + (vec_log(sum) + (small - (sum - 1.0f)) / sum);
}

SIMD_INLINE Vec vec_hard_sigmoid(Vec x, Vec slope, Vec offset) {
    return vec_clip(slope * x + offset, vec_zero(), vec_splat(1));
}

/* X(identifier, formula of x and the function's further arguments a and b) */
#define VEC_ACTIVATIONS(X)                                                               \
    X(RELU, vec_max(vec_zero(), x))                                                      \
    X(LEAKY_RELU, vec_select(vec_less(x, vec_zero()), vec_mul(x, a), x))                 \
    X(CLIP, vec_min_nan(b, vec_max_nan(a, x)))                                           \
    X(SIGMOID, vec_sigmoid(x))                                                           \
    X(HARD_SIGMOID, vec_hard_sigmoid(x, a, b))                                           \
    X(HARD_SWISH, vec_mul(x, vec_hard_sigmoid(x, vec_splat(1.0f / 6), vec_splat(0.5f)))) \
    X(SILU, vec_silu(x))                                                                 \
    X(GELU, vec_gelu(x))                                                                 \
    X(GELU_TANH, vec_gelu_tanh(x))                                                       \
    X(TANH, vec_tanh(x))

static inline bool is_activation(Fn fn) {
#define X(identifier, formula) [FN_##identifier] = true,
    static const bool table[FN_END] = {VEC_ACTIVATIONS(X)};
#undef X
    return table[fn];
}

/* The one formula of each activation, for epilogues and maps alike. Any other function gives x.
 * With a constant `fn` only its own code remains. */
SIMD_INLINE Vec vec_activate(Fn fn, Vec x, Vec a, Vec b) {
    switch (fn) {
#define X(identifier, formula) \
    case FN_##identifier:      \
        return formula;
        VEC_ACTIVATIONS(X)
#undef X
    default:
        return x;
    }
}

#endif
