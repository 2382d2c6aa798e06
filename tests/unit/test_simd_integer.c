/* The fast integer matmul and conv, and the maps of bytes, against the portable kernels.
 * With an argument, that many times more random cases are tried. */
#include "tests/unit/kernel_check.h"

#include <stdlib.h>
#include <string.h>

static int64_t thoroughness = 1;

#define ONE_OF(...) \
    ((const int64_t[]){__VA_ARGS__})[random_between(0, COUNT_OF(((int64_t[]){__VA_ARGS__})) - 1)]

static DType random_byte_type(void) {
    return (DType)ONE_OF(DTYPE_I8, DTYPE_U8);
}

static void add_by_chance(KernelCheck *check, int input, DType dtype, Shape shape) {
    if (random_between(0, 1))
        check->inputs[input] = (Tensor){dtype, shape};
}

static void add_levels(KernelCheck *check, int scale, DType dtype, float *step) {
    if (!dtype_is_byte(dtype))
        return;
    check->inputs[scale] = (Tensor){DTYPE_F32, .data = step};
    add_by_chance(check, scale + 1, dtype, (Shape){0});
}

/* An activation that is only rounded alike could put a byte one step off. */
static void add_activation(KernelCheck *check) {
    Fn fn = (Fn)ONE_OF(FN_NONE, FN_RELU, FN_LEAKY_RELU, FN_CLIP, FN_HARD_SWISH);
    if (check->output.dtype == DTYPE_F32 && random_between(0, 1)) {
        fn = (Fn)ONE_OF(FN_SILU, FN_SIGMOID, FN_GELU, FN_TANH);
        check->tolerance = 2e-6;
    }
    check->attrs.epilogue = (Epilogue){fn, {fn == FN_CLIP ? -0.5F : 0.1F, 1}, random_between(0, 1)};
}

/* Like an activation's: most lie near the least, and a few anywhere above it. */
static Tensor skewed_levels(DType dtype, Shape shape) {
    Tensor tensor = random_tensor(dtype, shape);
    const int64_t least = ONE_OF(0, 0, 17, 127), spread = ONE_OF(1, 64, 80, 128);
    const int64_t rarity = ONE_OF(10, 100, 10000);
    for (int64_t i = 0; i < shape_elements(&shape); i++) {
        int64_t level = random_between(least, random_between(0, rarity) ? least + spread : 255);
        ((uint8_t *)tensor.data)[i] = (uint8_t)(level - (dtype == DTYPE_I8 ? 128 : 0));
    }
    return tensor;
}

static void check_on_some_data(KernelCheck check) {
    Tensor *data = &check.inputs[INPUT_DATA];
    if (random_between(0, 2))
        *data = skewed_levels(data->dtype, data->shape);
    check_kernel(&check);
    free(data->data);
}

/* Gives a product whose shapes are set random types, zero points and epilogue. The scales are such
 * that the results span the bytes, and some saturate. */
static void check_variant(KernelCheck check, int64_t depth) {
    static float residual_step = 0.01F, result_step = 0.013F;
    const Shape columns = SHAPE(check.output.shape.dim[check.output.shape.rank - 1]);
    check.input_count = INTEGER_CONTRACTION_INPUTS;
    check.inputs[INPUT_DATA].dtype = random_byte_type();
    check.inputs[INPUT_WEIGHT].dtype = (DType)ONE_OF(DTYPE_I8, DTYPE_I8, DTYPE_U8);
    check.pack_weight = random_between(0, 1);
    add_by_chance(&check, INPUT_DATA_ZERO, check.inputs[INPUT_DATA].dtype, (Shape){0});
    add_by_chance(&check, INPUT_WEIGHT_ZERO, check.inputs[INPUT_WEIGHT].dtype, columns);
    check.attrs.dtype = check.output.dtype =
        (DType)ONE_OF(DTYPE_I32, DTYPE_F32, DTYPE_I8, DTYPE_U8);
    if (check.output.dtype == DTYPE_I32) {
        add_by_chance(&check, INPUT_BIAS, DTYPE_I32, columns);
        check_on_some_data(check);
        return;
    }
    Tensor scale = check.inputs[INPUT_SCALE] = random_tensor(DTYPE_F32, columns);
    for (int64_t i = 0; i < columns.dim[0]; i++)
        ((float *)scale.data)[i] /= 2000.0F * (float)(depth + 10);
    add_by_chance(&check, INPUT_BIAS, DTYPE_F32, columns);
    add_by_chance(&check, INPUT_RESIDUAL, (DType)ONE_OF(DTYPE_F32, DTYPE_I8, DTYPE_U8),
                  check.output.shape);
    add_levels(&check, INPUT_RESIDUAL_SCALE, check.inputs[INPUT_RESIDUAL].dtype, &residual_step);
    add_levels(&check, INPUT_RESULT_SCALE, check.output.dtype, &result_step);
    add_activation(&check);
    check_on_some_data(check);
    free(scale.data);
}

static void check_conv(Shape x, int64_t filters, int64_t groups, Window window) {
    int last = x.rank - 1;
    Shape weight = x, y = x;
    weight.dim[0] = y.dim[last] = filters;
    weight.dim[last] /= groups;
    for (int axis = 0; axis < window.rank; axis++) {
        int64_t room = x.dim[1 + axis] + window.pad_before[axis] + window.pad_after[axis];
        weight.dim[1 + axis] = window.size[axis];
        y.dim[1 + axis] =
            (room - (window.size[axis] - 1) * window.dilation[axis] - 1) / window.stride[axis] + 1;
    }
    bool depthwise = groups == filters && groups == x.dim[last];
    check_variant((KernelCheck){.op = OP_INTEGER_CONV,
                                .attrs = {.window = window, .groups = groups},
                                .inputs = {{.shape = x}, {.shape = weight}},
                                .output.shape = y,
                                .kernel = depthwise ? "integer_depthwise_" : "integer_conv_",
                                .sampled_inputs = 1U << INPUT_DATA | 1U << INPUT_RESIDUAL},
                  shape_span(&weight, 1, weight.rank));
}

static void check_random_conv(int64_t channels, int64_t filters, int64_t groups) {
    Window window = {(int)ONE_OF(1, 2, 2, 3), .stride = {1, 1, 1}};
    Shape x = {window.rank + 2, {random_between(1, 2)}};
    bool pointwise = random_between(0, 4) == 0;
    for (int axis = 0; axis < window.rank; axis++) {
        window.size[axis] = pointwise ? 1 : random_between(1, 5 - window.rank);
        window.stride[axis] = pointwise ? 1 : ONE_OF(1, 1, 2, 3);
        window.dilation[axis] = ONE_OF(1, 1, 2);
        window.pad_before[axis] = pointwise ? 0 : random_between(0, 4 - window.rank);
        window.pad_after[axis] = pointwise ? 0 : random_between(0, 4 - window.rank);
        int64_t least =
            (window.size[axis] - 1) * window.dilation[axis] + 1 - window.pad_before[axis];
        x.dim[1 + axis] = max_int(least, 1) + random_between(0, axis == window.rank - 1 ? 11 : 2);
    }
    x.dim[window.rank + 1] = channels * groups;
    check_conv(x, filters * groups, groups, window);
}

static void dense_convs(void **state) {
    (void)state;
    for (int64_t round = 0; round < 80 * thoroughness; round++)
        check_random_conv(ONE_OF(1, 3, 3, 4, 9, 16, 37, 68), ONE_OF(2, 7, 16, 24, 32, 45, 64, 83),
                          1);
}

static void grouped_convs(void **state) {
    (void)state;
    for (int64_t round = 0; round < 60 * thoroughness; round++)
        check_random_conv(ONE_OF(1, 2, 4, 5), ONE_OF(2, 3, 4, 8, 20), ONE_OF(2, 3, 4, 12));
}

static void depthwise_convs(void **state) {
    (void)state;
    for (int64_t round = 0; round < 60 * thoroughness; round++)
        check_random_conv(1, 1, ONE_OF(1, 5, 16, 24, 48, 64, 131));
}

static void convs_of_many_tasks(void **state) {
    (void)state;
    Window square = {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
    check_conv(SHAPE(2, 40, 45, 3), 16, 1, square);
    check_conv(SHAPE(1, 4, 4, 256), 200, 1, square);
    check_conv(SHAPE(2, 19, 40, 20), 20, 20, square);
    check_conv(SHAPE(2, 0, 3, 4), 5, 1, (Window){2, {1, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}});
}

/* With weights that are int8, packed and without a zero point these go to Winograd's method on the
 * sets that have it, which is about one variant in six. */
static void windows_of_three_by_three(void **state) {
    (void)state;
    for (int64_t round = 0; round < 100 * thoroughness; round++) {
        Window window = {2, {3, 3}, {1, 1}, {1, 1}};
        Shape x = SHAPE(random_between(1, 3), 0, 0, ONE_OF(16, 17, 18, 35, 64));
        for (int axis = 0; axis < 2; axis++) {
            window.pad_before[axis] = random_between(0, 3);
            window.pad_after[axis] = random_between(0, 3);
            x.dim[1 + axis] = max_int(3 - window.pad_before[axis] - window.pad_after[axis], 0) +
                              random_between(0, 6);
        }
        check_conv(x, ONE_OF(16, 21, 70), 1, window);
    }
}

/* On as many channels as Winograd's method takes, and on more. */
static void the_largest_windows_are_exact(void **state) {
    (void)state;
    enum { FILTERS = 16, MOST = 2048 };
    static uint8_t x[4 * 4 * MOST], weight[FILTERS * 9 * MOST];
    int32_t expected[2 * 2 * FILTERS];
    for (int32_t channels = MOST / 2; channels <= MOST; channels *= 2) {
        for (int i = 0; i < COUNT_OF(expected); i++)
            expected[i] = 9 * channels * 255 * -128;
        check_kernel(&(KernelCheck){
            .op = OP_INTEGER_CONV,
            .attrs = {.dtype = DTYPE_I32, .window = {2, {3, 3}, {1, 1}, {1, 1}}, .groups = 1},
            .input_count = INTEGER_CONTRACTION_INPUTS,
            .inputs = {{DTYPE_U8, SHAPE(1, 4, 4, channels), memset(x, 255, sizeof x)},
                       {DTYPE_I8, SHAPE(FILTERS, 3, 3, channels),
                        memset(weight, 0x80, sizeof weight)}},
            .output = {DTYPE_I32, SHAPE(1, 2, 2, FILTERS), expected},
            .pack_weight = true});
    }
}

static void windows_far_larger_than_the_picture(void **state) {
    (void)state;
    const int64_t far = MAX_ELEMENTS / 4;
    Window window = {1, {2}, {far}, {far}, {far}, {far}};
    check_conv(SHAPE(1, 2, 70000), 70000, 70000, window);
    check_conv(SHAPE(1, 2, 40000), 2, 1, window);
}

static void check_matmul(Shape a, Shape b, bool transposed, const char *kernel) {
    Shape y = a;
    for (int axis = 0; axis < b.rank - 2; axis++)
        y.dim[axis] = max_int(a.dim[axis], b.dim[axis]);
    y.dim[y.rank - 1] = b.dim[b.rank - 1];
    if (transposed) {
        b.dim[b.rank - 1] = b.dim[b.rank - 2];
        b.dim[b.rank - 2] = y.dim[y.rank - 1];
    }
    check_variant(
        (KernelCheck){.op = OP_INTEGER_MATMUL,
                      .attrs.matmul.transpose_b = transposed,
                      .inputs = {{.shape = a}, {.shape = b}},
                      .output.shape = y,
                      .kernel = kernel,
                      .sampled_inputs = b.rank > 2 ? 0 : 1U << INPUT_DATA | 1U << INPUT_RESIDUAL},
        a.dim[a.rank - 1]);
}

static void matmuls(void **state) {
    (void)state;
    for (int64_t round = 0; round < 90 * thoroughness; round++) {
        int64_t rows = random_between(1, 26), depth = ONE_OF(1, 2, 7, 64, 130),
                columns = ONE_OF(1, 9, 32, 47, 64, 140);
        Shape a = round % 3 ? SHAPE(ONE_OF(1, 2), ONE_OF(1, 3), rows, depth) : SHAPE(rows, depth);
        Shape b = round % 3 == 2 ? SHAPE(ONE_OF(1, 2), ONE_OF(1, 3), depth, columns)
                                 : SHAPE(depth, columns);
        check_matmul(a, b, round % 2, "integer_matmul_");
    }
    check_matmul(SHAPE(900, 20), SHAPE(20, 70), false, "integer_matmul_");
    check_matmul(SHAPE(3, 0), SHAPE(0, 5), false, "portable_");
    check_matmul(SHAPE(2, 140000), SHAPE(140000, 2), true, "portable_");
}

/* An instruction that adds two products in 16 bits would saturate here. */
static void the_largest_products_are_exact(void **state) {
    (void)state;
    enum { DEPTH = 4096 };
    static uint8_t x[DEPTH], weight[DEPTH];
    int32_t expected = DEPTH * 255 * -128;
    check_kernel(
        &(KernelCheck){.op = OP_INTEGER_MATMUL,
                       .attrs.dtype = DTYPE_I32,
                       .input_count = INTEGER_CONTRACTION_INPUTS,
                       .inputs = {{DTYPE_U8, SHAPE(1, DEPTH), memset(x, 255, DEPTH)},
                                  {DTYPE_I8, SHAPE(DEPTH, 1), memset(weight, 0x80, DEPTH)}},
                       .output = {DTYPE_I32, SHAPE(1, 1), &expected},
                       .kernel = "integer_matmul_"});
}

static void products_large_enough_to_narrow(void **state) {
    (void)state;
    for (int64_t round = 0; round < 40 * thoroughness; round++) {
        int64_t depth = ONE_OF(32, 39, 40, 200), columns = ONE_OF(32, 37, 72, 150);
        check_matmul(SHAPE(random_between(16, 120), depth), SHAPE(depth, columns), round % 2,
                     "integer_matmul_");
        check_conv(SHAPE(1, random_between(9, 14), 11, 2 * ONE_OF(8, 24)), 2 * ONE_OF(40, 64),
                   ONE_OF(1, 2), (Window){2, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}});
    }
}

/* One stretch of the data in `period` repeats these levels and the rest is 0, or the other way
 * round. The weights are the extremes. */
static void check_levels(const uint8_t *levels, int period, bool inverted) {
    enum { ROWS = 64, DEPTH = 512, COLUMNS = 72, RUN = 8, STRETCH = 32 };
    static uint8_t x[ROWS * DEPTH];
    static int8_t weight[DEPTH * COLUMNS];
    static int32_t expected[ROWS * COLUMNS];
    for (int i = 0; i < COUNT_OF(weight); i++)
        weight[i] = i % 2 ? INT8_MAX : INT8_MIN;
    memset(expected, 0, sizeof expected);
    for (int i = 0; i < COUNT_OF(x); i++) {
        x[i] = (i / STRETCH % period == 0) != inverted ? levels[i % RUN] : 0;
        for (int column = 0; column < COLUMNS; column++)
            expected[i / DEPTH * COLUMNS + column] += x[i] * weight[column];
    }
    check_kernel(&(KernelCheck){
        .op = OP_INTEGER_MATMUL,
        .attrs.dtype = DTYPE_I32,
        .input_count = INTEGER_CONTRACTION_INPUTS,
        .inputs = {{DTYPE_U8, SHAPE(ROWS, DEPTH), x}, {DTYPE_I8, SHAPE(DEPTH, COLUMNS), weight}},
        .output = {DTYPE_I32, SHAPE(ROWS, COLUMNS), expected},
        .pack_weight = true});
}

static void sums_at_the_edge_of_16_bits_are_exact(void **state) {
    (void)state;
    static const uint8_t runs[][8] = {{64, 64, 64, 64, 64, 64, 64, 64},
                                      {64, 64, 64, 64, 64, 64, 65, 64},
                                      {128, 128, 128, 128, 128, 128, 128, 128},
                                      {128, 129, 128, 128, 0, 0, 0, 0},
                                      {0, 0, 0, 0, 255, 1, 2, 255},
                                      {255, 255, 255, 255, 255, 255, 255, 255}};
    for (int run = 0; run < COUNT_OF(runs); run++) {
        check_levels(runs[run], 2, false);
        check_levels(runs[run], 97, false);
    }
    check_levels(runs[COUNT_OF(runs) - 1], 11, true); /* which hides them from narrow.c's sample */
}

static void halves_round_to_even_and_results_saturate(void **state) {
    (void)state;
    int8_t x[] = {1, 3, 5, -1, -3, 127, -128}, one = 1, zero = 101;
    int8_t expected[] = {101, 103, 103, 101, 99, 127, 37};
    float two = 2;
    check_kernel(&(KernelCheck){.op = OP_INTEGER_MATMUL,
                                .attrs.dtype = DTYPE_I8,
                                .input_count = INTEGER_CONTRACTION_INPUTS,
                                .inputs = {{DTYPE_I8, SHAPE(7, 1), x},
                                           {DTYPE_I8, SHAPE(1, 1), &one},
                                           [INPUT_RESULT_SCALE] = {DTYPE_F32, .data = &two},
                                           [INPUT_RESULT_ZERO] = {DTYPE_I8, .data = &zero}},
                                .output = {DTYPE_I8, SHAPE(7, 1), expected}});
}

static void a_chain_from_bytes_to_bytes_is_a_table(void **state) {
    (void)state;
    for (int round = 0; round < 8; round++) {
        DType from = round & 1 ? DTYPE_I8 : DTYPE_U8, to = round & 2 ? DTYPE_I8 : DTYPE_U8;
        Shape shape = round & 4 ? SHAPE(2, 40000) : SHAPE(2, 20, 75),
              single = {shape.rank, {1, 1, 1}};
        float step = 0.07F;
        const Instruction code[] = {{FN_DEQUANTIZE, DTYPE_F32, {1, 0, 2}},
                                    {FN_HARD_SWISH, DTYPE_F32, {3}},
                                    {FN_CONSTANT, to, .constant.integer = 9},
                                    {FN_QUANTIZE, to, {4, 0, 5}}};
        check_kernel(
            &(KernelCheck){.op = OP_MAP,
                           .attrs.program = {COUNT_OF(code), code},
                           .input_count = 3,
                           .inputs = {{DTYPE_F32, single, &step}, {from, shape}, {from, single}},
                           .output = {to, shape},
                           .kernel = "map_lookup_",
                           .sampled_inputs = 1U << 1});
    }
}

static Instruction constant(DType dtype, double number) {
    Instruction instruction = {FN_CONSTANT, dtype, .constant.real = number};
    if (dtype != DTYPE_F32)
        instruction.constant.integer = (int64_t)number;
    return instruction;
}

/* A scale of 0 gives infinities and NaNs, and one of 2 many halves. */
static void two_quantized_tensors_are_added(void **state) {
    (void)state;
    static const double scales[] = {0.3F, 2, 0x1p-40, 0};
    for (int round = 0; round < 32; round++) {
        DType dtype = round & 1 ? DTYPE_I8 : DTYPE_U8;
        Shape shape = round & 2 ? SHAPE(2, 17000) : SHAPE(2, 9, random_between(1, 150));
        Instruction code[] = {constant(DTYPE_F32, 1),
                              constant(dtype, 101),
                              {FN_DEQUANTIZE, DTYPE_F32, {1, 2, 3}},
                              constant(DTYPE_F32, 0.5),
                              constant(dtype, dtype == DTYPE_I8 ? -77 : 77),
                              {FN_DEQUANTIZE, DTYPE_F32, {0, 5, 6}},
                              {FN_ADD, DTYPE_F32, {4, 7}},
                              {FN_RELU, DTYPE_F32, {8}},
                              constant(DTYPE_F32, scales[round / 8]),
                              {FN_QUANTIZE, dtype, {round & 4 ? 9 : 8, 10, 6}}};
        check_kernel(&(KernelCheck){.op = OP_MAP,
                                    .attrs.program = {COUNT_OF(code), code},
                                    .input_count = 2,
                                    .inputs = {{dtype, shape}, {dtype, shape}},
                                    .output = {dtype, shape},
                                    .kernel = "map_byte_sum_",
                                    .sampled_inputs = 3});
    }
}

int main(int argc, char **argv) {
    thoroughness = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dense_convs),
        cmocka_unit_test(grouped_convs),
        cmocka_unit_test(depthwise_convs),
        cmocka_unit_test(convs_of_many_tasks),
        cmocka_unit_test(windows_of_three_by_three),
        cmocka_unit_test(the_largest_windows_are_exact),
        cmocka_unit_test(windows_far_larger_than_the_picture),
        cmocka_unit_test(matmuls),
        cmocka_unit_test(the_largest_products_are_exact),
        cmocka_unit_test(products_large_enough_to_narrow),
        cmocka_unit_test(sums_at_the_edge_of_16_bits_are_exact),
        cmocka_unit_test(halves_round_to_even_and_results_saturate),
        cmocka_unit_test(a_chain_from_bytes_to_bytes_is_a_table),
        cmocka_unit_test(two_quantized_tensors_are_added),
    };
    return cmocka_run_group_tests(tests, NULL, close_check_devices);
}
