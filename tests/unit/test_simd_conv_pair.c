/* A conv_pair against its two convs, which test_simd_conv.c holds to plain loops. */
#include "tests/unit/kernel_check.h"

#include <stdlib.h>

typedef struct {
    int64_t samples, height, width, depth, channels;
    Window window;
} Pair;

static KernelCheck pair_call(Pair pair) {
    static const Epilogue endings[] = {
        {FN_NONE}, {FN_CLIP, {0, 0.75f}}, {FN_HARD_SWISH}, {FN_RELU}, {FN_SILU, {0}, true}};
    const Window *window = &pair.window;
    const Shape x = SHAPE(pair.samples, pair.height, pair.width, pair.depth);
    Shape y = SHAPE(pair.samples, 0, 0, pair.channels);
    for (int axis = 0; axis < 2; axis++) {
        int64_t room = x.dim[1 + axis] + window->pad_before[axis] + window->pad_after[axis] -
                       (window->size[axis] - 1) * window->dilation[axis] - 1;
        y.dim[1 + axis] = room / window->stride[axis] + 1;
    }
    KernelCheck check = {
        .op = OP_CONV_PAIR,
        .attrs = {.window = *window,
                  .groups = pair.channels,
                  .epilogue = endings[random_between(0, COUNT_OF(endings) - 1)],
                  .pointwise_epilogue = endings[random_between(0, COUNT_OF(endings) - 1)]},
        .input_count = CONV_PAIR_INPUTS,
        .output = random_tensor(DTYPE_F32, y),
        .tolerance = 1e-4,
        .kernel = "conv_pair",
        .sampled_inputs = 1U << INPUT_DATA | 1U << INPUT_RESIDUAL,
        .pack_weight = true};
    const Shape shapes[] = {[INPUT_DATA] = x,
                            [INPUT_WEIGHT] = SHAPE(y.dim[3], window->size[0], window->size[1], 1),
                            [INPUT_BIAS] = SHAPE(y.dim[3]),
                            [INPUT_RESIDUAL] = y,
                            [INPUT_POINTWISE_WEIGHT] = SHAPE(y.dim[3], 1, 1, pair.depth),
                            [INPUT_POINTWISE_BIAS] = SHAPE(y.dim[3])};
    for (int i = 0; i < CONV_PAIR_INPUTS; i++)
        if (i <= INPUT_WEIGHT || i == INPUT_POINTWISE_WEIGHT || random_between(0, 2) > 0)
            check.inputs[i] = random_tensor(DTYPE_F32, shapes[i]);
    return check;
}

static bool run_apart(const char *isa, const KernelCheck *pair, void *output) {
    Shape middle = pair->inputs[INPUT_DATA].shape;
    middle.dim[3] = pair->attrs.groups;
    KernelCheck first = {OP_CONV,
                         {.window = {2, {1, 1}, {1, 1}, {1, 1}},
                          .groups = 1,
                          .epilogue = pair->attrs.pointwise_epilogue},
                         CONTRACTION_INPUTS,
                         {pair->inputs[INPUT_DATA], pair->inputs[INPUT_POINTWISE_WEIGHT],
                          pair->inputs[INPUT_POINTWISE_BIAS]},
                         random_tensor(DTYPE_F32, middle)};
    KernelCheck second = *pair;
    second.op = OP_CONV;
    second.kernel = NULL;
    second.input_count = CONTRACTION_INPUTS;
    second.inputs[INPUT_DATA] = first.output;
    bool ran = run_with_instruction_set(isa, &first, first.output.data) &&
               run_with_instruction_set(isa, &second, output);
    free(first.output.data);
    return ran;
}

static void check_pair(Pair pair) {
    KernelCheck check = pair_call(pair);
    void *joined = test_malloc(tensor_bytes(&check.output));
    for (const char *const *isa = instruction_set_names; *isa; isa++) {
        if (!run_apart(*isa, &check, check.output.data))
            continue;
        run_with_instruction_set(*isa, &check, joined);
        assert_memory_equal(joined, check.output.data, tensor_bytes(&check.output));
    }
    check_kernel(&check);
    test_free(joined);
    free(check.output.data);
    for (int i = 0; i < check.input_count; i++)
        free(check.inputs[i].data);
}

/* All that pair_pays lets through: pads and strides within a window of up to 7 pixels. */
static void any_window(void **state) {
    (void)state;
    for (int i = 0; i < 40; i++) {
        Pair pair = {1 + i % 2, 0, 0, random_between(1, 9), random_between(4, 70), {2}};
        Window *window = &pair.window;
        int64_t *lengths[] = {&pair.height, &pair.width};
        for (int axis = 0; axis < 2; axis++) {
            window->size[axis] = random_between(1, 4);
            window->dilation[axis] = random_between(1, 2);
            int64_t extent = (window->size[axis] - 1) * window->dilation[axis] + 1;
            window->stride[axis] = random_between(1, extent);
            window->pad_before[axis] = random_between(0, extent - 1);
            window->pad_after[axis] = random_between(0, extent - 1);
            int64_t bare = extent - window->pad_before[axis] - window->pad_after[axis];
            *lengths[axis] = max_int(bare, 1) + random_between(0, 8);
        }
        if (!window_is_pointwise(window))
            check_pair(pair);
    }
}

static void boxes_and_bands(void **state) {
    (void)state;
    check_pair((Pair){2, 41, 37, 3, 17, {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}});
    check_pair((Pair){1, 30, 90, 2, 64, {2, {3, 3}, {2, 2}, {1, 1}, {0, 0}, {1, 1}}});
    check_pair((Pair){1, 1, 1500, 2, 8, {2, {7, 3}, {1, 1}, {1, 3}, {6, 6}, {6, 2}}});
    check_pair((Pair){1, 1300, 1, 2, 8, {2, {5, 1}, {3, 1}, {1, 1}, {2, 0}, {2, 0}}});
    check_pair((Pair){1, 9, 9, 48, 200, {2, {5, 5}, {1, 1}, {1, 1}, {2, 2}, {2, 2}}});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_window),
        cmocka_unit_test(boxes_and_bands),
    };
    return cmocka_run_group_tests(tests, NULL, close_check_devices);
}
