/* Fast reduce, softmax and normalize against the portable kernels in float64. */
#include "tests/unit/kernel_check.h"

#include <math.h>
#include <stdlib.h>

static const int64_t lengths[] = {1, 1, 2, 3, 7, 16, 31, 64, 65, 130, 4099};

static Tensor converted(const Tensor *from, DType dtype) {
    Tensor to = random_tensor(dtype, from->shape);
    for (int64_t i = 0, count = shape_elements(&to.shape); i < count; i++)
        element_set_real(dtype, to.data, i, element_real(from->dtype, from->data, i));
    return to;
}

/* Frees the inputs. */
static void check_against_double(KernelCheck *check) {
    KernelCheck wide = {check->op, check->attrs, check->input_count};
    for (int i = 0; i < check->input_count; i++)
        if (check->inputs[i].dtype)
            wide.inputs[i] = converted(&check->inputs[i], DTYPE_F64);
    wide.output = random_tensor(DTYPE_F64, check->output.shape);
    assert_true(run_with_instruction_set("generic", &wide, wide.output.data));
    check->output = converted(&wide.output, DTYPE_F32);
    check_kernel(check);
    free(check->output.data);
    free(wide.output.data);
    for (int i = 0; i < check->input_count; i++) {
        free(wide.inputs[i].data);
        free(check->inputs[i].data);
    }
}

static Tensor uniform(Shape shape, float center, float radius) {
    Tensor tensor = random_tensor(DTYPE_F32, shape);
    float *data = tensor.data;
    for (int64_t i = 0, count = shape_elements(&shape); i < count; i++)
        data[i] = center + radius * data[i];
    return tensor;
}

static void sprinkle(Tensor *tensor, float value) {
    ((float *)tensor->data)[random_between(0, shape_elements(&tensor->shape) - 1)] = value;
}

static Shape random_shape(void) {
    Shape shape = {.rank = (int)random_between(1, 4)};
    do {
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dim[axis] = lengths[random_between(0, COUNT_OF(lengths) - 1)];
    } while (shape_elements(&shape) > 40000);
    return shape;
}

static Shape collapsed(Shape shape, uint32_t axes) {
    for (int axis = 0; axis < shape.rank; axis++)
        if ((axes >> axis) & 1)
            shape.dim[axis] = 1;
    return shape;
}

/* Any axis that is kept may be the one that holds the samples. */
static void sample_a_kept_axis(KernelCheck *check, uint32_t axes) {
    int axis = (int)random_between(0, check->output.shape.rank - 1);
    check->sample_axis = check->output_sample_axis = axis;
    for (int i = 0; i < check->input_count && !((axes >> axis) & 1); i++)
        if (check->inputs[i].shape.dim[axis] > 1)
            check->sampled_inputs |= 1U << i;
}

static void check_reduce(Tensor x, uint32_t axes, Combine combine) {
    KernelCheck check = {.op = OP_REDUCE,
                         .attrs = {.axes = axes, .combine = combine},
                         .input_count = 1,
                         .inputs = {x},
                         .output.shape = collapsed(x.shape, axes),
                         .tolerance = combine == COMBINE_SUM ? 1e-6 : 0,
                         .kernel = "reduce_"};
    sample_a_kept_axis(&check, axes);
    check_against_double(&check);
}

/* Any but axes 0 and 2 of four, which only the portable kernels take. */
static uint32_t random_axes(int rank) {
    uint32_t axes;
    do
        axes = (uint32_t)random_between(1, (1 << rank) - 1);
    while (rank == 4 && axes == 5);
    return axes;
}

static void reduce_over_any_axes(void **state) {
    (void)state;
    static const Combine combines[] = {COMBINE_SUM, COMBINE_MIN, COMBINE_MAX};
    for (int round = 0; round < 300; round++) {
        Combine combine = combines[round % 3];
        Tensor x = uniform(random_shape(), combine == COMBINE_MAX ? -1 : 1, 0.9f);
        if (round % 5 == 0)
            sprinkle(&x, round % 2 ? NAN : -INFINITY);
        check_reduce(x, random_axes(x.shape.rank), combine);
    }
}

static void long_sums_stay_accurate(void **state) {
    (void)state;
    check_reduce(uniform(SHAPE(1500001), 0.1f, 0.001f), 1, COMBINE_SUM);
    check_reduce(uniform(SHAPE(1, 600, 600, 3), 0.1f, 0.001f), 6, COMBINE_SUM);
}

static void check_softmax(Tensor x, int axis, bool logarithm) {
    KernelCheck check = {.op = OP_SOFTMAX,
                         .attrs = {.axis = axis, .log_softmax = logarithm},
                         .input_count = 1,
                         .inputs = {x},
                         .output.shape = x.shape,
                         .tolerance = 1e-6,
                         .kernel = "softmax_"};
    sample_a_kept_axis(&check, 1U << axis);
    check_against_double(&check);
}

static void softmax_along_any_axis(void **state) {
    (void)state;
    static const float special[] = {-INFINITY, INFINITY, NAN, -1e30f};
    for (int round = 0; round < 200; round++) {
        Tensor x = uniform(random_shape(), (float)random_between(-500, 500), round % 3 ? 4 : 100);
        if (round % 5 == 0)
            sprinkle(&x, special[random_between(0, COUNT_OF(special) - 1)]);
        check_softmax(x, (int)random_between(0, x.shape.rank - 1), round % 2);
    }
    check_softmax(uniform(SHAPE(2, 100003), 0, 3), 1, true);
}

/* The scale and the bias vary along `affine_axes`, and are there by the bits of `present`. */
static void check_normalize(Tensor x, uint32_t axes, uint32_t affine_axes, unsigned present,
                            bool root_mean_square, double tolerance) {
    KernelCheck check = {.op = OP_NORMALIZE,
                         .attrs = {.axes = axes, .normalize = {1e-2f, root_mean_square}},
                         .input_count = 3,
                         .inputs = {x},
                         .output.shape = x.shape,
                         .tolerance = tolerance,
                         .kernel = "normalize_"};
    for (int i = 0; i < 2; i++)
        if ((present >> i) & 1)
            check.inputs[1 + i] = uniform(collapsed(x.shape, ~affine_axes), 0, 1);
    sample_a_kept_axis(&check, axes);
    check_against_double(&check);
}

static void normalize_over_any_axes(void **state) {
    (void)state;
    for (int round = 0; round < 300; round++) {
        Tensor x = uniform(random_shape(), 0.5f, 1);
        uint32_t axes = random_axes(x.shape.rank);
        check_normalize(x, axes, round % 3 ? axes : (uint32_t)random_between(0, 15),
                        (unsigned)round % 4, round % 5 == 0, 1e-6);
    }
}

static void normalize_as_networks_do(void **state) {
    (void)state;
    check_normalize(uniform(SHAPE(2, 33, 384), 0, 1), 4, 4, 3, false, 1e-6);
    check_normalize(uniform(SHAPE(2, 19, 23, 70), 0, 1), 6, 8, 3, false, 1e-6);
    check_normalize(uniform(SHAPE(2, 5, 71, 73), 0, 1), 12, 2, 3, false, 1e-6);
    check_normalize(uniform(SHAPE(2, 300, 8, 6), 0, 1), 10, 12, 3, false, 1e-6);
}

/* Rounding the mean of 1000 costs up to 2^-15, over a deviation of 0.58. A variance from the mean
 * of the squares would be wrong in its first digit. */
static void a_large_mean_spoils_no_variance(void **state) {
    (void)state;
    check_normalize(uniform(SHAPE(3, 768), 1000, 1), 2, 0, 0, false, 6e-5);
    check_normalize(uniform(SHAPE(3, 20000), 1000, 1), 2, 0, 0, false, 6e-5);
    check_normalize(uniform(SHAPE(2, 900, 5), 1000, 1), 2, 0, 0, false, 6e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reduce_over_any_axes),
        cmocka_unit_test(long_sums_stay_accurate),
        cmocka_unit_test(softmax_along_any_axis),
        cmocka_unit_test(normalize_over_any_axes),
        cmocka_unit_test(normalize_as_networks_do),
        cmocka_unit_test(a_large_mean_spoils_no_variance),
    };
    return cmocka_run_group_tests(tests, NULL, close_check_devices);
}
