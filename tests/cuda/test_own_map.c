/* Map and AllReduce on a GPU. */
#include "tests/cuda/sweep.h"

#include <math.h>

#define PROGRAM(code)                       \
    {                                       \
        .program = { COUNT_OF(code), code } \
    }

/* Each lacks an exact value in some type, or lies at the edge of one. */
static const double awkward[] = {0,    -0.0, 1,   -1,    0.5,   -2.5,     3,         7,
                                 -128, 255,  0.1, 65520, -1e-7, 3e9,      -1e19,     1e30,
                                 31,   64,   -90, 1.5,   1e-40, INFINITY, -INFINITY, NAN};
enum { AWKWARD = COUNT_OF(awkward) };

/* The values run along this axis, so that a map of three such tensors meets every triple. */
static Tensor awkward_tensor(DType dtype, int axis) {
    Shape shape = SHAPE(1, 1, 1);
    shape.dim[axis] = AWKWARD;
    Tensor tensor = random_tensor(dtype, shape);
    for (int i = 0; i < AWKWARD; i++)
        element_set_real(dtype, tensor.data, i, awkward[i]);
    return tensor;
}

static void check_function(Fn fn, const DType *types, DType result, double tolerance) {
    Error error;
    int count = fn_info(fn)->arguments;
    assert_true(fn_result_type(fn, types, &result, &error));
    Instruction code[] = {{fn, result, {0, count > 1, count > 2 ? 2 : 0}}};
    KernelCheck check = {OP_MAP, PROGRAM(code), count, .tolerance = tolerance};
    for (int i = 0; i < MAX_FN_ARGUMENTS; i++)
        check.inputs[i] = awkward_tensor(types[i], 2 - i);
    check_once_on_gpu(&check);
    for (int i = 0; i < MAX_FN_ARGUMENTS; i++)
        free(check.inputs[i].data);
}

static void each_step_rounds_to_its_type(void **state) {
    (void)state;
    static const Instruction code[] = {
        {FN_CONSTANT, DTYPE_F16, .constant.real = 1000},
        {FN_ADD, DTYPE_F16, {0, 3}},
        {FN_SUB, DTYPE_F16, {4, 3}},
        {FN_MUL, DTYPE_F16, {5, 1}},
        {FN_CAST, DTYPE_F32, {6}},
        {FN_MUL, DTYPE_F32, {7, 2}},
        {FN_ADD, DTYPE_F32, {8, 2}},
        {FN_CAST, DTYPE_BF16, {9}},
    };
    check_on_gpu(&(KernelCheck){OP_MAP,
                                PROGRAM(code),
                                3,
                                {{DTYPE_F16, SHAPE(3, 50, 24)},
                                 {DTYPE_F16, SHAPE(1, 1, 24)},
                                 {DTYPE_F32, SHAPE(3, 50, 1)}}});
}

static void check_choice(Shape first, Shape second, void (*check)(const KernelCheck *)) {
    static const Instruction code[] = {{FN_LESS, DTYPE_BOOL, {0, 1}},
                                       {FN_WHERE, DTYPE_I16, {2, 0, 1}},
                                       {FN_XOR, DTYPE_I16, {3, 1}},
                                       {FN_SUB, DTYPE_I16, {4, 0}}};
    check(&(KernelCheck){OP_MAP, PROGRAM(code), 2, {{DTYPE_I16, first}, {DTYPE_I16, second}}});
}

static void packs_run_across_rows_and_leave_a_tail(void **state) {
    (void)state;
    check_choice(SHAPE(3, 7, 85), SHAPE(3, 1, 85), check_once_on_gpu);
    check_choice(SHAPE(5, 1, 3), SHAPE(1, 9, 3), check_once_on_gpu);
}

/* The last has more elements than an H100's grid has threads. */
static void lengths_and_constants_reach_the_same_kernel(void **state) {
    (void)state;
    static const int64_t lengths[] = {1, 3, 4, 1025, 2200001};
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        Instruction code[] = {{FN_CONSTANT, DTYPE_F32, .constant.real = i + 0.5},
                              {FN_MUL, DTYPE_F32, {0, 1}},
                              {FN_SILU, DTYPE_F32, {2}}};
        check_on_gpu_with_sizes(&(KernelCheck){
            OP_MAP, PROGRAM(code), 1, {{DTYPE_F32, SHAPE(lengths[i])}}, .tolerance = 1e-6});
    }
}

static void quantizing_saturates(void **state) {
    (void)state;
    check_function(FN_QUANTIZE, (DType[]){DTYPE_F16, DTYPE_F16, DTYPE_I8}, DTYPE_NONE, 0);
}

/* ONNX's Pow of an integer base ends in such a cast. */
static void whole_powers_are_exact(void **state) {
    (void)state;
    float bases[] = {2, 3, 5, 7, 9, -3, 13}, exponents[] = {13, 1, 2, 6, 0.5F, 4, 2};
    static const DType types[] = {DTYPE_F32, DTYPE_F64};
    for (int i = 0; i < COUNT_OF(types); i++) {
        Instruction code[] = {{FN_CAST, types[i], {0}},
                              {FN_CAST, types[i], {1}},
                              {FN_POW, types[i], {2, 3}},
                              {FN_CAST, DTYPE_I32, {4}}};
        Shape shape = SHAPE(COUNT_OF(bases));
        check_once_on_gpu(&(KernelCheck){
            OP_MAP, PROGRAM(code), 2, {{DTYPE_F32, shape, bases}, {DTYPE_F32, shape, exponents}}});
    }
}

static void terms_combine_in_order(void **state) {
    (void)state;
    KernelCheck check = {OP_DEVICE_ALL_REDUCE, {.combine = COMBINE_SUM}, 4};
    for (int i = 0; i < check.input_count; i++)
        check.inputs[i] = (Tensor){DTYPE_F16, SHAPE(7, 43)};
    check_once_on_gpu(&check);
}

static void check_on_types_of(Fn fn, DType dtype) {
    const FnInfo *info = fn_info(fn);
    DType types[] = {info->typing == TYPING_SELECT ? DTYPE_BOOL : dtype, dtype, dtype};
    if (info->typing == TYPING_SAME || info->typing == TYPING_TEST || fn == FN_WHERE) {
        check_function(fn, types, DTYPE_NONE, rounding_of(dtype));
        return;
    }
    Family others = info->typing == TYPING_CONVERT ? info->families
                    : fn == FN_QUANTIZE            ? FAMILY_INTEGER
                                                   : FAMILY_FLOAT;
    for (DType other = DTYPE_NONE; (other = next_type(other, others));) {
        types[fn == FN_QUANTIZE ? 2 : 1] = other;
        Error error;
        if (fn_result_type(fn, types, &(DType){other}, &error))
            check_function(fn, types, other, 0);
    }
}

static void sweep_functions(void **state) {
    (void)state;
    skip_unless_sweeping();
    for (Fn fn = FN_CAST; fn < FN_END; fn++)
        for (DType dtype = DTYPE_NONE; (dtype = next_type(dtype, fn_info(fn)->families));)
            check_on_types_of(fn, dtype);
}

static void sweep_constants(void **state) {
    (void)state;
    skip_unless_sweeping();
    for (DType dtype = DTYPE_NONE; (dtype = next_type(dtype, FAMILY_ANY));) {
        Tensor value = random_tensor(dtype, SHAPE(1));
        Instruction code[] = {{FN_CONSTANT, dtype, .constant = element_get(dtype, value.data, 0)},
                              {FN_WHERE, dtype, {0, 2, 1}}};
        free(value.data);
        check_once_on_gpu(&(KernelCheck){
            OP_MAP, PROGRAM(code), 2, {{DTYPE_BOOL, SHAPE(70)}, {dtype, SHAPE(70)}}});
    }
}

static void sweep_layouts(void **state) {
    (void)state;
    skip_unless_sweeping();
    static const int64_t lengths[] = {1, 2, 3, 4, 8, 11, 12, 16};
    for (int trial = 0; trial < 60; trial++) {
        Shape first = {(int)random_between(0, 5)}, second = first;
        for (int axis = 0; axis < first.rank; axis++) {
            int64_t length = lengths[random_between(0, COUNT_OF(lengths) - 1)];
            first.dim[axis] = random_between(0, 4) ? length : 1;
            second.dim[axis] = random_between(0, 1) ? length : 1;
        }
        check_choice(first, second, check_on_gpu);
    }
}

static void sweep_terms(void **state) {
    (void)state;
    skip_unless_sweeping();
    for (DType dtype = DTYPE_NONE; (dtype = next_type(dtype, FAMILY_ANY));)
        for (Combine combine = COMBINE_SUM; combine <= COMBINE_MAX; combine++) {
            KernelCheck check = {
                OP_DEVICE_ALL_REDUCE, {.combine = combine}, (int)random_between(1, MAX_MAP_INPUTS)};
            for (int i = 0; i < check.input_count; i++)
                check.inputs[i] = (Tensor){dtype, SHAPE(99)};
            check_once_on_gpu(&check);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_step_rounds_to_its_type),
        cmocka_unit_test(packs_run_across_rows_and_leave_a_tail),
        cmocka_unit_test(lengths_and_constants_reach_the_same_kernel),
        cmocka_unit_test(quantizing_saturates),
        cmocka_unit_test(whole_powers_are_exact),
        cmocka_unit_test(terms_combine_in_order),
        cmocka_unit_test(sweep_constants),
        cmocka_unit_test(sweep_layouts),
        cmocka_unit_test(sweep_terms),
        cmocka_unit_test(sweep_functions),
    };
    return cmocka_run_group_tests(tests, NULL, close_gpu);
}
