/* The fast conv and conv_transpose against plain loops in double, and the weight's gradient against
 * its definition. */
#include "tests/unit/contraction_check.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    int64_t samples, space[MAX_SPATIAL_RANK];
    int64_t groups, channels, columns; /* the last two in each group */
    Window window;
    bool transposed;
} Conv;

/* The input pixel under a tap of an output pixel, both in row-major order; -1 if there is none. */
static int64_t input_pixel(const KernelCheck *check, int64_t pixel, int64_t tap) {
    const Window *window = &check->attrs.window;
    int64_t found = 0, stride = 1;
    for (int axis = window->rank - 1; axis >= 0; axis--) {
        int64_t length = check->inputs[INPUT_DATA].shape.dim[1 + axis];
        int64_t output = pixel % check->output.shape.dim[1 + axis];
        int64_t shift =
            tap % window->size[axis] * window->dilation[axis] - window->pad_before[axis];
        int64_t input = output * window->stride[axis] + shift;
        if (check->op == OP_CONV_TRANSPOSE)
            input = (output - shift) % window->stride[axis] == 0
                        ? (output - shift) / window->stride[axis]
                        : -1;
        if (input < 0 || input >= length)
            return -1;
        found += input * stride;
        stride *= length;
        pixel /= check->output.shape.dim[1 + axis];
        tap /= window->size[axis];
    }
    return found + pixel * stride;
}

static double expected_sum(const KernelCheck *check, int64_t element) {
    const float *x = check->inputs[INPUT_DATA].data, *w = check->inputs[INPUT_WEIGHT].data;
    int last = check->output.shape.rank - 1;
    int64_t groups = check->attrs.groups, outputs = check->output.shape.dim[last];
    int64_t channels = check->inputs[INPUT_DATA].shape.dim[last] / groups;
    int64_t taps = shape_span(&check->inputs[INPUT_WEIGHT].shape, 1, last);
    int64_t columns = outputs / groups, output = element % outputs, group = output / columns;
    double sum = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t pixel = input_pixel(check, element / outputs, tap);
        for (int64_t c = 0; pixel >= 0 && c < channels; c++) {
            int64_t weight =
                check->op == OP_CONV
                    ? (output * taps + tap) * channels + c
                    : ((group * channels + c) * taps + tap) * columns + output % columns;
            sum += (double)x[(pixel * groups + group) * channels + c] * w[weight];
        }
    }
    return sum;
}

static int64_t output_length(const Conv *conv, int axis) {
    const Window *window = &conv->window;
    int64_t extent = (window->size[axis] - 1) * window->dilation[axis] + 1;
    int64_t pads = window->pad_before[axis] + window->pad_after[axis];
    if (conv->transposed)
        return (conv->space[axis] - 1) * window->stride[axis] + extent - pads;
    int64_t room = conv->space[axis] + pads - extent;
    return room < 0 ? 0 : room / window->stride[axis] + 1;
}

static KernelCheck conv_call(Conv conv, DType dtype) {
    int last = conv.window.rank + 1;
    Shape x = {last + 1, {conv.samples}}, y = x, w = x;
    for (int axis = 0; axis < conv.window.rank; axis++) {
        x.dim[1 + axis] = conv.space[axis];
        w.dim[1 + axis] = conv.window.size[axis];
        y.dim[1 + axis] = output_length(&conv, axis);
    }
    x.dim[last] = conv.groups * conv.channels;
    y.dim[last] = conv.groups * conv.columns;
    w.dim[0] = conv.transposed ? x.dim[last] : y.dim[last];
    w.dim[last] = conv.transposed ? conv.columns : conv.channels;
    return (KernelCheck){.op = conv.transposed ? OP_CONV_TRANSPOSE : OP_CONV,
                         .attrs = {.window = conv.window, .groups = conv.groups},
                         .inputs = {{dtype, x}, {dtype, w}},
                         .output = {dtype, y}};
}

static void check_conv_by(const char *kernel, Conv conv) {
    KernelCheck check = conv_call(conv, DTYPE_F32);
    check.kernel = kernel;
    check.sampled_inputs = 1U << INPUT_DATA;
    check.pack_weight = random_between(0, 1);
    check_contraction(check, expected_sum);
}

static void check_conv(Conv conv) {
    check_conv_by("conv_", conv);
}

static void check_winograd(Conv conv) {
    check_conv_by(conv.transposed ? "conv_transpose_winograd" : "conv_winograd", conv);
}

static KernelCheck weight_gradient_call(const KernelCheck *conv) {
    KernelCheck check = {OP_CONV_WEIGHT_GRADIENT, conv->attrs, .input_count = 2,
                         .inputs = {conv->inputs[INPUT_DATA], conv->output},
                         .output = conv->inputs[INPUT_WEIGHT]};
    check.attrs.shape = check.output.shape;
    return check;
}

/* Against the portable kernel. The rounding of a chain grows with its length. */
static void check_weight_gradient(Conv geometry) {
    KernelCheck conv = conv_call(geometry, DTYPE_F32), check = weight_gradient_call(&conv);
    int64_t pixels = shape_span(&conv.output.shape, 0, conv.output.shape.rank - 1);
    check.tolerance = 1e-6 + 5e-8 * (double)pixels;
    check.kernel = "conv_weight_gradient_";
    check_kernel(&check);
}

static double inner_product(const Tensor *a, const void *b) {
    double sum = 0;
    for (int64_t i = 0; i < shape_elements(&a->shape); i++)
        sum += element_real(a->dtype, a->data, i) * element_real(a->dtype, b, i);
    return sum;
}

/* <conv(x, w), g> = <w, the gradient>. Float64 goes to the portable kernels. */
static void check_adjoint(Conv geometry) {
    KernelCheck conv = conv_call(geometry, DTYPE_F64);
    conv.input_count = CONTRACTION_INPUTS;
    Tensor *operands[] = {&conv.inputs[INPUT_DATA], &conv.inputs[INPUT_WEIGHT], &conv.output};
    for (int i = 0; i < COUNT_OF(operands); i++)
        *operands[i] = random_tensor(DTYPE_F64, operands[i]->shape);
    KernelCheck gradient = weight_gradient_call(&conv);
    void *y = test_malloc(tensor_bytes(&conv.output));
    void *by_weight = test_malloc(tensor_bytes(&gradient.output));
    assert_true(run_with_instruction_set("generic", &conv, y));
    assert_true(run_with_instruction_set("generic", &gradient, by_weight));
    assert_true(fabs(inner_product(&conv.output, y) - inner_product(&gradient.output, by_weight)) <
                1e-10);
    test_free(y);
    test_free(by_weight);
    for (int i = 0; i < COUNT_OF(operands); i++)
        free(operands[i]->data);
}

static Window square(int64_t size, int64_t stride, int64_t pad) {
    return (Window){2, {size, size}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}};
}

/* Any window over any small input, with pads that may exceed the window. */
static Conv random_geometry(bool transposed) {
    Conv conv = {.samples = random_between(1, 2), .transposed = transposed};
    Window *window = &conv.window;
    window->rank = (int)random_between(1, MAX_SPATIAL_RANK);
    static const int64_t longest[] = {[1] = 30, [2] = 8, [3] = 3};
    int64_t limit = window->rank == MAX_SPATIAL_RANK ? 2 : 4;
    for (int axis = 0; axis < window->rank; axis++) {
        do {
            conv.space[axis] = random_between(1, longest[window->rank]);
            window->size[axis] = random_between(1, limit + 1);
            window->stride[axis] = random_between(1, limit);
            window->dilation[axis] = random_between(0, 1) ? 1 : random_between(1, limit);
            window->pad_before[axis] = random_between(transposed ? -2 : 0, limit);
            window->pad_after[axis] = random_between(transposed ? -2 : 0, limit);
        } while (output_length(&conv, axis) < 1 ||
                 output_length(&conv, axis) > 2 * longest[window->rank]);
    }
    return conv;
}

static void sweep_geometries(bool transposed, void (*check)(Conv)) {
    /* Groups, and the channels and columns of each. */
    static const int64_t widths[][3] = {{1, 1, 1},  {1, 3, 17}, {1, 5, 70}, {2, 3, 5}, {3, 1, 3},
                                        {19, 1, 1}, {5, 1, 2},  {5, 4, 4},  {3, 2, 8}, {2, 4, 1}};
    for (int i = 0; i < 15 * COUNT_OF(widths); i++) {
        Conv conv = random_geometry(transposed);
        const int64_t *width = widths[i % COUNT_OF(widths)];
        conv.groups = width[0];
        conv.channels = width[1];
        conv.columns = width[2];
        check(conv);
    }
}

static void any_window(void **state) {
    (void)state;
    sweep_geometries(false, check_conv);
}

static void any_transposed_window(void **state) {
    (void)state;
    sweep_geometries(true, check_conv);
}

static void weight_gradient_is_the_adjoint(void **state) {
    (void)state;
    sweep_geometries(false, check_adjoint);
}

static void weight_gradient_of_any_window(void **state) {
    (void)state;
    sweep_geometries(false, check_weight_gradient);
}

/* The interior of a picture of one line has as many pixels as a tile has rows. */
static void every_tile_shape(void **state) {
    (void)state;
    Window line = {1, {3}, {1}, {1}, {1}, {1}};
    for (int64_t rows = 1; rows <= 9; rows++) {
        for (int64_t columns = 7 + rows % 2; columns <= 64; columns += 8) {
            check_conv((Conv){1, {rows + 2}, 1, 3, columns, line});
            check_conv((Conv){1, {rows + 2}, columns, 1, 1, line});
            check_conv((Conv){1, {rows + 2}, columns / 2, 2, 2, line});
        }
    }
}

/* Depthwise windows of three taps across have microkernels of their own, on whole panels. */
static void every_sliding_shape(void **state) {
    (void)state;
    for (int64_t stride = 1; stride <= 2; stride++) {
        for (int64_t pixels = 3; pixels <= 8; pixels++)
            check_conv((Conv){1, {4, pixels * stride + 2}, 131, 1, 1, square(3, stride, 1)});
        check_conv((Conv){1, {3, 9}, 64, 1, 1, square(3, stride, 0), .transposed = true});
        check_conv((Conv){2, {3, 12}, 64, 1, 1, square(5, stride, 3)});
    }
}

static void common_layers(void **state) {
    (void)state;
    check_conv((Conv){2, {23, 21}, 1, 3, 64, square(7, 2, 3)});
    check_conv((Conv){1, {32, 32}, 1, 3, 24, square(16, 16, 0)});
    check_conv((Conv){2, {9, 9}, 1, 24, 144, square(1, 1, 0)});
    check_conv((Conv){2, {9, 9}, 1, 40, 80, square(1, 2, 0)});
    check_conv((Conv){2, {14, 14}, 144, 1, 1, square(3, 2, 1)});
    check_conv((Conv){1, {7, 7}, 120, 1, 1, square(5, 1, 2)});
    check_conv((Conv){1, {7, 7}, 32, 4, 4, square(3, 1, 1)});
    check_conv((Conv){1, {7, 7}, 11, 8, 8, square(3, 2, 1)});
    check_conv((Conv){1, {7, 7}, 3, 24, 72, square(3, 1, 1)});
    check_conv((Conv){1, {6, 6}, 1, 32, 16, square(4, 2, 1), .transposed = true});
    check_conv((Conv){1, {6, 6}, 1, 20, 70, square(1, 1, 0), .transposed = true});
}

/* The sums rest in the output between blocks of the weight, some of which a border lacks. */
static void deep_weights(void **state) {
    (void)state;
    check_conv((Conv){1, {4, 3}, 1, 260, 70, square(3, 1, 1)});
    check_conv((Conv){2, {2, 2}, 1, 2500, 20, square(1, 1, 1)});
    check_conv((Conv){1, {2, 3}, 1, 250, 66, square(3, 2, 0), .transposed = true});
    check_conv((Conv){1, {2103}, 66, 1, 1, {1, {2100}, {1}, {1}, {2}, {0}}});
    check_conv((Conv){1, {18, 18}, 9, 8, 8, square(17, 1, 0)});
}

static void many_boxes(void **state) {
    (void)state;
    check_conv((Conv){2, {67, 71}, 1, 2, 5, square(3, 1, 1)});
    check_conv((Conv){1, {2, 4500}, 3, 1, 1, square(3, 1, 1)});
    check_conv((Conv){700, {2, 3}, 1, 2, 3, square(2, 1, 1)});
    check_conv((Conv){1, {37, 41}, 1, 2, 3, square(3, 2, 1), .transposed = true});
    check_conv((Conv){1, {3000}, 1, 2, 3, {1, {5}, {3}, {2}, {1}, {0}}, .transposed = true});
}

/* Each pixel has taps of its own, and together they need more segments than a task lists at once.
 */
static void window_as_large_as_the_picture(void **state) {
    (void)state;
    check_conv((Conv){1, {15, 15}, 3, 1, 1, square(15, 1, 7)});
}

/* Every overhang of the patches, under pads of their own for each side. */
static void winograd_at_any_border(void **state) {
    (void)state;
    for (int i = 0; i < 16; i++) {
        Conv conv = {1 + i % 2, {0}, 1, 16 + i % 3, 16 + i % 5, square(3, 1, 0), i % 3 == 0};
        const int64_t outputs[] = {11 + i / 4, 13 + i % 4};
        for (int axis = 0; axis < 2; axis++) {
            int64_t before = conv.window.pad_before[axis] = random_between(-conv.transposed, 3);
            int64_t after = conv.window.pad_after[axis] = random_between(-conv.transposed, 3);
            conv.space[axis] = outputs[axis] + (conv.transposed ? 1 : -1) * (before + after - 2);
        }
        check_winograd(conv);
    }
}

/* Several blocks of channels, panels and runs. The large pictures share their taps; the batch of
 * small ones does too, while one of them alone does not. */
static void winograd_in_parts(void **state) {
    (void)state;
    check_winograd((Conv){1, {12, 11}, 1, 70, 69, square(3, 1, 1)});
    check_winograd((Conv){1, {44, 41}, 1, 17, 66, square(3, 1, 1), .transposed = true});
    check_winograd((Conv){13, {12, 12}, 1, 16, 19, square(3, 1, 1)});
    check_winograd((Conv){1, {30, 32}, 1, 16, 16, square(3, 1, 1)});
}

static void winograd_leaves_infinity_and_nan_in_their_windows(void **state) {
    (void)state;
    KernelCheck check = conv_call((Conv){1, {12, 16}, 1, 16, 17, square(3, 1, 1)}, DTYPE_F32);
    check.input_count = CONTRACTION_INPUTS;
    Tensor data = random_tensor(DTYPE_F32, check.inputs[INPUT_DATA].shape);
    check.inputs[INPUT_DATA] = data;
    check.inputs[INPUT_WEIGHT] = random_tensor(DTYPE_F32, check.inputs[INPUT_WEIGHT].shape);
    float *x = data.data;
    x[0] = INFINITY;
    x[(3 * 16 + 8) * 16 + 5] = -INFINITY;
    x[(8 * 16 + 12) * 16 + 15] = NAN;
    float *y = test_malloc(tensor_bytes(&check.output));
    for (const char *const *isa = instruction_set_names; *isa; isa++) {
        if (!run_with_instruction_set(*isa, &check, y))
            continue;
        for (int64_t i = 0; i < shape_elements(&check.output.shape); i++) {
            double expected = expected_sum(&check, i);
            assert_true(isnan(expected) ? isnan(y[i])
                                        : y[i] == expected || fabs(y[i] - expected) < 1e-4);
        }
    }
    test_free(y);
    for (int i = 0; i < INPUT_BIAS; i++)
        free(check.inputs[i].data);
}

static void empty_input(void **state) {
    (void)state;
    check_conv((Conv){2, {3, 3}, 1, 0, 19, square(3, 1, 1)});
    check_conv((Conv){2, {0, 3}, 1, 4, 19, square(1, 1, 1)});
    check_conv((Conv){2, {0, 3}, 19, 1, 1, square(1, 1, 1)});
}

static void weight_gradient_of_common_layers(void **state) {
    (void)state;
    check_weight_gradient((Conv){2, {23, 21}, 1, 3, 20, square(7, 2, 3)});
    check_weight_gradient((Conv){2, {5, 5}, 1, 64, 13, square(3, 1, 1)});
    check_weight_gradient((Conv){2, {9, 9}, 1, 40, 24, square(1, 2, 0)});
    check_weight_gradient((Conv){2, {14, 14}, 150, 1, 1, square(3, 2, 1)});
    check_weight_gradient((Conv){1, {7, 7}, 32, 4, 4, square(3, 1, 1)});
    check_weight_gradient((Conv){1, {7, 7}, 37, 2, 2, square(3, 1, 1)});
    check_weight_gradient((Conv){1, {7, 7}, 23, 3, 2, square(3, 1, 1)});
    check_weight_gradient((Conv){1, {7, 7}, 3, 24, 10, square(3, 1, 1)});
}

/* Shares and blocks of pixels, cuts of the filters, bands of panels, and too many taps for lanes.
 */
static void weight_gradient_in_parts(void **state) {
    (void)state;
    check_weight_gradient((Conv){3, {47, 45}, 1, 2, 3, square(3, 1, 1)});
    check_weight_gradient((Conv){3, {47, 45}, 3, 1, 1, square(3, 1, 1)});
    check_weight_gradient((Conv){4200, {1, 1}, 1, 3, 2, square(1, 1, 0)});
    check_weight_gradient((Conv){1, {2, 2}, 2, 70, 200, square(3, 1, 1)});
    check_weight_gradient((Conv){1, {2103}, 2, 1, 1, {1, {2100}, {1}, {1}, {2}, {0}}});
}

static void weight_gradient_of_nothing_is_zero(void **state) {
    (void)state;
    const Conv empty[] = {{0, {3, 3}, 1, 4, 5, square(3, 1, 1)},
                          {2, {0, 3}, 1, 4, 5, square(1, 1, 1)}};
    static float zeros[5 * 3 * 3 * 4];
    for (int i = 0; i < COUNT_OF(empty); i++) {
        KernelCheck conv = conv_call(empty[i], DTYPE_F32), check = weight_gradient_call(&conv);
        check.output.data = zeros;
        check_kernel(&check);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_window),
        cmocka_unit_test(any_transposed_window),
        cmocka_unit_test(weight_gradient_is_the_adjoint),
        cmocka_unit_test(every_tile_shape),
        cmocka_unit_test(every_sliding_shape),
        cmocka_unit_test(common_layers),
        cmocka_unit_test(deep_weights),
        cmocka_unit_test(many_boxes),
        cmocka_unit_test(window_as_large_as_the_picture),
        cmocka_unit_test(winograd_at_any_border),
        cmocka_unit_test(winograd_in_parts),
        cmocka_unit_test(winograd_leaves_infinity_and_nan_in_their_windows),
        cmocka_unit_test(empty_input),
        cmocka_unit_test(weight_gradient_of_any_window),
        cmocka_unit_test(weight_gradient_of_common_layers),
        cmocka_unit_test(weight_gradient_in_parts),
        cmocka_unit_test(weight_gradient_of_nothing_is_zero),
    };
    return cmocka_run_group_tests(tests, NULL, close_check_devices);
}
