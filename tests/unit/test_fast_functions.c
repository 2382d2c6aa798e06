/* The vector functions against the C library in double, over the whole range of float32. */
#include "tests/unit/kernel_check.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SPREAD = 1 << 17, DENSE = 1 << 16, COUNT = SPREAD + DENSE };

static const float special[] = {
    0,       -0.0f,        1,       -1,       0.5f,     -0.5f,     1.5f,
    2.5f,    -2.5f,        2,       3,        -3,       6,         -6,
    87.3f,   -87.3f,       88.7f,   88.8f,    -88.8f,   -104,      8388607.5f,
    FLT_MIN, FLT_TRUE_MIN, FLT_MAX, -FLT_MAX, INFINITY, -INFINITY, NAN};

static float xs[COUNT], ys[COUNT], results[COUNT];

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double silu(double x) {
    return x * sigmoid(x);
}

static double gelu(double x) {
    return x * erfc(-x * M_SQRT1_2) / 2;
}

static double gelu_tanh(double x) {
    return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
}

static double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

static double hard_swish(double x) {
    return x * fmin(fmax(x / 6 + 0.5, 0), 1);
}

typedef struct {
    Fn fn;
    double (*reference)(double);
    double ulps;
    bool of_argument; /* the last place is the argument's, where that is larger */
    bool flushes;     /* what depends on a subnormal exponential may be 0 */
} Function;

static const Function functions[] = {
    {FN_SQRT, sqrt, 0.5},
    {FN_FLOOR, floor, 0},
    {FN_CEIL, ceil, 0},
    {FN_ROUND, nearbyint, 0},
    {FN_EXP, exp, 3, .flushes = true},
    {FN_LOG, log, 2},
    {FN_ERF, erf, 3},
    {FN_SIN, sin, 1},
    {FN_COS, cos, 1},
    {FN_TANH, tanh, 3},
    {FN_SIGMOID, sigmoid, 4, .flushes = true},
    {FN_SILU, silu, 4, .flushes = true},
    {FN_SOFTPLUS, softplus, 4, .flushes = true},
    {FN_GELU, gelu, 3, .of_argument = true},
    {FN_GELU_TANH, gelu_tanh, 3, .of_argument = true},
    {FN_HARD_SWISH, hard_swish, 2, .of_argument = true},
};

static double last_place(double x) {
    return fmax(ldexp(1, ilogb(fmax(fabs(x), FLT_MIN)) - 23), FLT_TRUE_MIN);
}

static bool is_close(const Function *function, float x, float found, double exact) {
    float rounded = (float)exact;
    if (isnan(exact) || isinf(rounded) || found == rounded)
        return isnan(exact) ? isnan(found) : found == rounded;
    if (function->flushes && x < -87.3f && found == 0)
        return true;
    double size = function->of_argument ? fmax(fabs(exact), fabsf(x)) : exact;
    return fabs(found - exact) <= function->ulps * last_place(size);
}

static bool apply(const char *isa, Fn fn, int count) {
    Instruction instruction = {fn, DTYPE_F32, {0, fn_info(fn)->arguments - 1}};
    KernelCheck check = {.op = OP_MAP,
                         .attrs.program = {1, &instruction},
                         .input_count = 2,
                         .inputs = {{DTYPE_F32, SHAPE(count), xs}, {DTYPE_F32, SHAPE(count), ys}},
                         .output = {DTYPE_F32, SHAPE(count)},
                         .kernel = "map_"};
    return run_with_instruction_set(isa, &check, results);
}

/* Every exponent of both signs, then closely the range that networks use. */
static void fill_whole_range(void) {
    for (uint32_t i = 0; i < SPREAD; i++) {
        uint32_t bits = i << 15 | (uint32_t)random_between(0, (1 << 15) - 1);
        memcpy(&xs[i], &bits, sizeof bits);
    }
    for (int i = 0; i < DENSE; i++)
        xs[SPREAD + i] = (float)random_between(-12000000, 12000000) * 1e-6f;
    memcpy(xs + SPREAD, special, sizeof special);
}

static void functions_are_accurate(void **state) {
    (void)state;
    fill_whole_range();
    for (const char *const *isa = instruction_set_names; *isa; isa++) {
        for (const Function *f = functions; f < functions + COUNT_OF(functions); f++) {
            if (!apply(*isa, f->fn, COUNT))
                break;
            for (int i = 0; i < COUNT; i++)
                if (!is_close(f, xs[i], results[i], f->reference(xs[i])))
                    fail_msg("%s: %s(%.9g) is %.9g, not %.9g", *isa, fn_info(f->fn)->name, xs[i],
                             results[i], f->reference(xs[i]));
        }
    }
}

static void exp_gives_no_subnormals(void **state) {
    (void)state;
    for (int i = 0; i < DENSE; i++)
        xs[i] = -87 - (float)i / 2048;
    for (const char *const *isa = instruction_set_names; *isa; isa++)
        for (int i = 0, count = apply(*isa, FN_EXP, DENSE) ? DENSE : 0; i < count; i++)
            assert_true(results[i] == 0 || results[i] >= FLT_MIN);
}

/* Within 0.501 units, a power that a float holds is exact. */
static void pow_is_rounded_correctly(void **state) {
    (void)state;
    fill_whole_range();
    for (int i = 0; i < COUNT; i++)
        ys[i] = i % 2 ? (float)random_between(-6, 6) : (float)random_between(-40000, 40000) * 1e-4f;
    int next = SPREAD;
    for (int i = 0; i < COUNT_OF(special) * COUNT_OF(special); i++, next++) {
        xs[next] = special[i / COUNT_OF(special)];
        ys[next] = special[i % COUNT_OF(special)];
    }
    for (int i = 0; i < 4000; i++, next++)
        xs[next] = (float)(i % 200);
    for (const char *const *isa = instruction_set_names; *isa; isa++) {
        for (int i = 0, count = apply(*isa, FN_POW, COUNT) ? COUNT : 0; i < count; i++) {
            double exact = pow((double)xs[i], (double)ys[i]);
            float library = powf(xs[i], ys[i]);
            bool same = isnan(library) ? isnan(results[i]) : results[i] == library;
            if (!same && !is_close(&(Function){.ulps = 0.501}, xs[i], results[i], exact))
                fail_msg("%s: pow(%.9g, %.9g) is %.9g, not %.9g", *isa, xs[i], ys[i], results[i],
                         exact);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_are_accurate),
        cmocka_unit_test(exp_gives_no_subnormals),
        cmocka_unit_test(pow_is_rounded_correctly),
    };
    return cmocka_run_group_tests(tests, NULL, close_check_devices);
}
