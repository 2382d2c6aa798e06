/* The adjoints of pool, GridSample and RoiAlign on a GPU. */
#include "tests/cuda/sweep.h"
#include "tests/unit/adjoint_calls.h"

#include <math.h>

/* The call's inputs are released. A pixel sums many terms, each rounded to float. */
static void check_adjoint(KernelCheck call, void (*run)(const KernelCheck *)) {
    DType dtype = call.inputs[0].dtype;
    call.tolerance = rounding_of(dtype) * (dtype_size(dtype) > 2 ? 20 : 1);
    if (call.op == OP_POOL_ADJOINT && call.attrs.pool.kind == POOL_MAX)
        make_ties(&call);
    run(&call);
    release_inputs(&call);
}

static void pixels_gather_their_windows(void **state) {
    (void)state;
    Window resnet = {2, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}};
    Window dilated = {2, {2, 3}, {1, 2}, {2, 3}, {1, 2}, {0, 1}};
    check_adjoint(pool_adjoint_call(DTYPE_F16, SHAPE(2, 7, 10, 16), resnet, (Pool){POOL_MAX}),
                  check_once_on_gpu);
    check_adjoint(pool_adjoint_call(DTYPE_F32, SHAPE(2, 5, 9, 4), dilated,
                                    (Pool){POOL_AVERAGE_PADDED, {0, 1}}),
                  check_on_gpu);
}

static void points_are_spread(void **state) {
    (void)state;
    GridSample grid = {SAMPLE_LINEAR, PAD_CONSTANT};
    check_adjoint(grid_adjoint_call(DTYPE_F16, DTYPE_F32, grid, 2, 8), check_once_on_gpu);
}

static void boxes_are_spread(void **state) {
    (void)state;
    RoiAlign roi = {2, 3, 0, 0.5F, .half_pixel = true};
    check_adjoint(roi_adjoint_call(DTYPE_F32, roi, 9, 8), check_once_on_gpu);
    check_adjoint(roi_adjoint_call(DTYPE_F32, roi, 0, 8), check_once_on_gpu);
    KernelCheck lost = roi_adjoint_call(DTYPE_F32, roi, 9, 8);
    ((int64_t *)lost.inputs[2].data)[5] = -4;
    check_adjoint(lost, check_once_on_gpu);
    roi.max = true;
    check_adjoint(roi_adjoint_call(DTYPE_F32, roi, 9, 8), check_once_on_gpu);
}

/* ---- Crowds of terms on one pixel. The CPU sums them in double, where they are exact. ---- */

enum { CROWD = 1024 };

/* What each channel's gradients are like. */
enum { PLAIN, TINY, VAST, ALIKE, ZEROS, OVERFLOWING, PLUS, MINUS, BOTH_SIGNS, UNDEFINED, KINDS };

static double crowded_term(int kind, int index) {
    double plain = (double)random_between(-0xffffff, 0xffffff) * 0x1p-24;
    const double usual[KINDS] = {plain, plain * 0x1p-90, plain * 0x1p100, 1 - 0x1p-24, 0, 0x1p127};
    if (kind < PLUS)
        return usual[kind];
    if (index == CROWD / 2)
        return kind == UNDEFINED ? NAN : kind == MINUS ? -INFINITY : INFINITY;
    return kind == BOTH_SIGNS && index == 0 ? -INFINITY : plain;
}

static Tensor crowded_gradient(Shape shape) {
    Tensor gradient = random_tensor(DTYPE_F32, shape);
    for (int i = 0; i < CROWD * KINDS; i++)
        ((float *)gradient.data)[i] = (float)crowded_term(i % KINDS, i / KINDS);
    return gradient;
}

static KernelCheck crowd_of_points(Tensor gradient) {
    DType dtype = gradient.dtype;
    return (KernelCheck){.op = OP_GRID_SAMPLE_ADJOINT,
                         .attrs.grid_sample = {SAMPLE_NEAREST, PAD_EDGE},
                         .input_count = 3,
                         .inputs = {{dtype, SHAPE(1, 1, gradient.shape.dim[2])},
                                    {dtype, SHAPE(1, CROWD, 1)},
                                    gradient}};
}

/* Only a sum that is rounded once can be the same in every order. */
static void points_are_summed_exactly(void **state) {
    (void)state;
    KernelCheck call = crowd_of_points(crowded_gradient(SHAPE(1, CROWD, KINDS)));
    check_once_on_gpu(&call);
    release_inputs(&call);
}

static void bins_are_summed_exactly(void **state) {
    (void)state;
    float box[] = {0, 0, 1, 1};
    int64_t owner = 0;
    Tensor gradient = crowded_gradient(SHAPE(1, 2, CROWD / 2, KINDS));
    KernelCheck call = {.op = OP_ROI_ALIGN_ADJOINT,
                        .attrs.roi_align = {2, CROWD / 2, 2, 1},
                        .input_count = 4,
                        .inputs = {{DTYPE_F32, SHAPE(1, 1, 1, KINDS)},
                                   {DTYPE_F32, SHAPE(1, 4), box},
                                   {DTYPE_I64, SHAPE(1), &owner},
                                   gradient}};
    check_once_on_gpu(&call);
    call.attrs.roi_align.max = true;
    check_once_on_gpu(&call);
    free(gradient.data);
}

static void doubles_keep_their_digits(void **state) {
    (void)state;
    double terms[CROWD] = {1, -1};
    for (int i = 2; i < CROWD; i++)
        terms[i] = (double)random_between(-0xffffff, 0xffffff) * 0x1p-64;
    KernelCheck call = crowd_of_points((Tensor){DTYPE_F64, SHAPE(1, CROWD, 1), terms});
    check_once_on_gpu(&call);
}

static void every_mode_and_type(void **state) {
    (void)state;
    skip_unless_sweeping();
    static const PoolKind kinds[] = {POOL_MAX, POOL_AVERAGE, POOL_AVERAGE_PADDED};
    static const PadMode paddings[] = {PAD_CONSTANT, PAD_EDGE, PAD_REFLECT};
    static const DType types[] = {DTYPE_F32, DTYPE_F16, DTYPE_F64, DTYPE_BF16};
    for (int round = 0; round < 9; round++) {
        DType dtype = types[round % 4];
        int mode = round % 3, rank = round / 3 + 1;
        GridSample grid = {(Sampling)mode, paddings[(mode + rank) % 3], round % 2};
        RoiAlign roi = {3, 2, mode * 3, 1, round / 4 % 2, round % 2};
        check_adjoint(random_pool_adjoint_call(dtype, kinds[mode], rank, 8), check_on_gpu);
        check_adjoint(grid_adjoint_call(dtype, dtype, grid, rank, 8), check_on_gpu);
        check_adjoint(roi_adjoint_call(dtype, roi, 9, 8), check_on_gpu);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pixels_gather_their_windows),
        cmocka_unit_test(points_are_spread),
        cmocka_unit_test(boxes_are_spread),
        cmocka_unit_test(points_are_summed_exactly),
        cmocka_unit_test(bins_are_summed_exactly),
        cmocka_unit_test(doubles_keep_their_digits),
        cmocka_unit_test(every_mode_and_type),
    };
    return cmocka_run_group_tests(tests, NULL, close_gpu);
}
