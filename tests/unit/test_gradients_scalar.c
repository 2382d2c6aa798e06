/* The derivatives of the scalar functions, the sums over broadcast axes, and Q/DQ. */
#include "passes/backward.h"
#include "tests/unit/gradient_check.h"

#include <stdio.h>
#include <string.h>

#define X5 "%0 = parameter : f64[5];"
#define Y5 "%1 = parameter : f64[5];"
#define UNARY(fn) X5 "%1 = map %0 do=" fn ";return %1"
#define BINARY(fn) X5 Y5 "%2 = map %0, %1 do=" fn ";return %2"
#define TERNARY(fn) X5 Y5 "%2 = parameter : f64[5];%3 = map %0, %1, %2 do=" fn ";return %3"

static bool gives_floats(Fn fn) {
    const FnInfo *info = fn_info(fn);
    if (fn == FN_BITCAST || fn == FN_RECODE)
        return false; /* from a type that has no gradient */
    return info->typing == TYPING_DEQUANTIZE ||
           (info->families & FAMILY_FLOAT && info->typing != TYPING_TEST &&
            info->typing != TYPING_QUANTIZE);
}

static void every_function_that_gives_floats_has_a_derivative(void **state) {
    (void)state;
    for (Fn fn = FN_NONE + 1; fn < FN_END; fn++)
        if (gives_floats(fn) != has_derivative(fn))
            fail_msg("%s", fn_info(fn)->name);
}

static void every_function_passes_finite_differences(void **state) {
    (void)state;
    static const char *const domains[FN_END] = {
        [FN_SQRT] = "0.1 0.5 1 2 9",        [FN_LOG] = "0.1 0.5 1 2 9",
        [FN_POW] = "0.1 0.5 1 2 9",         [FN_ACOSH] = "1.1 1.5 2 4 9",
        [FN_ASIN] = "-0.9 -0.4 0 0.3 0.8",  [FN_ACOS] = "-0.9 -0.4 0 0.3 0.8",
        [FN_ATANH] = "-0.9 -0.4 0 0.3 0.8",
    };
    static const char *const forms[] = {NULL, UNARY("NAME"), BINARY("NAME"), TERNARY("NAME")};
    for (Fn fn = FN_NONE + 1; fn < FN_END; fn++) {
        if (!gives_floats(fn) || fn_info(fn)->typing != TYPING_SAME)
            continue;
        const char *form = forms[fn_info(fn)->arguments], *name = strstr(form, "NAME");
        char nodes[256];
        snprintf(nodes, sizeof nodes, "%.*s%s%s", (int)(name - form), form, fn_info(fn)->name,
                 name + strlen("NAME"));
        const char *x = domains[fn] ? domains[fn] : "-3.7 -1.15 0.35 1.4 3.3";
        GradientCase test = {nodes, {x, "-0.8 0.4 -0.6 2.5 1.3", "0.3 0.9 0.5 1.9 2"}};
        check_gradients(&test, 1);
    }
}

/* The expected values are PyTorch's. */
static void ties_and_edges_follow_pytorch(void **state) {
    (void)state;
    static const GradientCase cases[] = {
        {UNARY("relu"), {"-1 0 1 0 2"}, {"0 0 1 0 1"}},
        {UNARY("abs"), {"-1 0 1 0 2"}, {"-1 0 1 0 1"}},
        {UNARY("hard_swish"), {"-4 -3 0 3 4"}, {"0 0 0.5 1 1"}},
        {BINARY("leaky_relu"),
         {"-2 0 1 -1 0", "0.1 0.1 0.1 -1 -1"},
         {"0.1 0.1 1 -1 -1", "-2 0 0 -1 0"}},
        {X5 "%1 = constant data=[0.25] : f64[1];%2 = map %0, %1 do=leaky_relu;return %2",
         {"-2 0 1 -1 3"},
         {"0.25 0.25 1 0.25 1"}},
        {BINARY("max"), {"0 1 2 3 4", "2 2 2 2 2"}, {"0 0 0.5 1 1", "1 1 0.5 0 0"}},
        {BINARY("min"), {"0 1 2 3 4", "2 2 2 2 2"}, {"1 1 0.5 0 0", "0 0 0.5 1 1"}},
        {TERNARY("clip"),
         {"0 1 2 3 4", "1 1 1 1 1", "3 3 3 3 3"},
         {"0 1 1 1 0", "1 0 0 0 0", "0 0 0 0 1"}},
        {BINARY("pow"), {"0 0 0 1 1", "0 1 2 0 3"}, {"0 1 0 0 3", "0 0 0 0 0"}},
        {X5 "%1 = map %0, %0 do=mul;%2 = reduce %1 axes=[0] combine=sum;%3 = map %2 do=sqrt;"
            "return %3",
         {"0 0 0 0 0"},
         {"0 0 0 0 0"}},
    };
    check_gradients(cases, COUNT_OF(cases));
}

static void the_untaken_side_gives_no_nan(void **state) {
    (void)state;
    static const GradientCase cases[] = {
        {X5 "%1 = constant data=[0] : f64[1];%2 = map %1, %0 do=less;%3 = map %0 do=log;"
            "%4 = map %0, %3 do=mul;%5 = map %2, %4, %0 do=where;return %5",
         {"-1 0 1 1 -5"},
         {"1 1 1 1 1"}},
        {X5 "%1 = constant data=[1] : f64[1];%2 = map %0 do=sqrt;%3 = map %2, %1 do=max;return %3",
         {"0 0.25 4 16 0"},
         {"0 0 0.25 0.125 0"}},
    };
    check_gradients(cases, COUNT_OF(cases));
}

/* Two operands whose lengths, out of 4 and 3, are known only at run time. */
#define RAGGED_PRODUCT(first, second)                                            \
    "%0 = parameter : f64[4,2];%1 = parameter : f64[3,2];"                       \
    "%2 = constant data=[" first "] : i64[1];read_size %2 into=s0;"              \
    "%3 = constant data=[" second "] : i64[1];read_size %3 into=s1;"             \
    "%4 = slice %0 step=[1,1] : f64[s0,2];%5 = slice %1 step=[1,1] : f64[s1,2];" \
    "%6 = map %4, %5 do=mul;return %6"

static void broadcasts_are_summed(void **state) {
    (void)state;
    static const GradientCase cases[] = {
        {"%0 = parameter : f64[3,1,2];%1 = parameter : f64[1,4,1];%2 = map %0, %1 do=sub;"
         "%3 = map %2, %0 do=mul;%4 = map %1, %3 do=less;%5 = map %4, %3, %1 do=where;return %5"},
        {"%0 = parameter : f64[0,2];%1 = parameter : f64[1,2];%2 = map %0, %1 do=mul;return %2"},
        {X5 "%1 = map %0 do=cast.f32;%2 = map %1 do=sin;return %2", .tolerance = 1e-4},
        {X5 "%1 = map %0 do=cast.i32;%2 = map %1 do=cast.f64;%3 = map %0, %2 do=mul;return %3",
         {"-2.5 -0.5 0.5 1.5 3.5"}},
        {X5 Y5 "return %0"},
        {RAGGED_PRODUCT("3", "3")},
        {RAGGED_PRODUCT("1", "3")},
        {RAGGED_PRODUCT("4", "1")},
        {RAGGED_PRODUCT("0", "1")},
    };
    check_gradients(cases, COUNT_OF(cases));
}

#define ZERO "%2 = constant data=[0] : i8[1,1];"
#define QUANTIZE "%3 = map %0, %1, %2 do=quantize;"
#define QDQ QUANTIZE "%4 = map %3, %1, %2 do=dequantize;return %4"
#define ONE_SCALE "%1 = parameter : f64[1,1];"

/* With r = x / scale, each element adds round(r) - r to the scale's gradient, or the bound that it
 * saturates at. The sum is divided by sqrt(N * Qmax). */
static void quantization_follows_its_formulas(void **state) {
    (void)state;
    static const GradientCase cases[] = {
        /* (-128 + 0.4 - 0.25 + 127) / sqrt(4 * 127) */
        {"%0 = parameter : f64[2,2];" ONE_SCALE ZERO QDQ,
         {"-70 0.3 63.625 64", "0.5"},
         {"0 1 1 0", "-0.03771265"}},
        /* The same for samples of two features: sqrt(2 * 127) */
        {"%0 = input : f64[2,2];" ONE_SCALE ZERO QDQ,
         {"-70 0.3 63.625 64", "0.5"},
         {NULL, "-0.05333374"}},
        /* Four bits, by row: (-8 + 0.4) / sqrt(4 * 7) and (-0.25 + 7) / sqrt(4 * 7) */
        {"%0 = parameter : f64[2,2];%1 = parameter : f64[2,1];" ZERO QUANTIZE
         "%4 = constant data=[-8] : i8[1,1];%5 = constant data=[7] : i8[1,1];"
         "%6 = map %3, %4, %5 do=clip;%7 = map %6, %1, %2 do=dequantize;return %7",
         {"-5 0.3 14.5 16", "0.5 2"},
         {"0 1 1 0", "-1.4362649974 1.2756300964"}},
        /* (-10 + 0.4 - 0.25 + 245) / sqrt(4 * 255) */
        {"%0 = parameter : f64[2,2];" ONE_SCALE "%2 = constant data=[10] : u8[1,1];" QDQ,
         {"-11 -9.4 245.25 246", "1"},
         {"0 1 1 0", "7.36283210"}},
        /* Two scales: -(0.6 + 2) * 3 / 0.5 / sqrt(2 * 127) and (1 + 2) / sqrt(2 * 127) */
        {"%0 = parameter : f64[1,2];" ONE_SCALE ZERO QUANTIZE
         "%4 = parameter : f64[1,1];%5 = map %3, %4, %2 do=dequantize;return %5",
         {"0.3 1", "0.5", "3"},
         {"6 6", "-0.97883106", "0.18823674"}},
        {"%0 = constant data=[-3,1,4,9] : i8[2,2];%1 = parameter : f64[2,1];"
         "%2 = constant data=[2] : i8[1,1];%3 = map %0, %1, %2 do=dequantize;return %3"},
    };
    check_gradients(cases, COUNT_OF(cases));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_function_that_gives_floats_has_a_derivative),
        cmocka_unit_test(every_function_passes_finite_differences),
        cmocka_unit_test(ties_and_edges_follow_pytorch),
        cmocka_unit_test(the_untaken_side_gives_no_nan),
        cmocka_unit_test(broadcasts_are_summed),
        cmocka_unit_test(quantization_follows_its_formulas),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
