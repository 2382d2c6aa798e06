/* The fast map against the portable one. */
#include "tests/unit/kernel_check.h"

#include <math.h>
#include <stdlib.h>

static const DType dtypes[] = {DTYPE_F32, DTYPE_BOOL, DTYPE_U8,  DTYPE_I8,
                               DTYPE_I32, DTYPE_I64,  DTYPE_F16, DTYPE_F8_E4M3};

/* Quarters make ties for rounding and for comparisons. */
static Tensor awkward_tensor(DType dtype, int64_t count) {
    static const double special[] = {0, -0.0, 1, -1, 300, -300, 1e20, INFINITY, -INFINITY, NAN};
    Tensor tensor = random_tensor(dtype, SHAPE(count));
    for (int64_t i = 0; dtype_is(dtype, FAMILY_FLOAT) && i < count; i++) {
        int64_t pick = random_between(0, 4 * COUNT_OF(special));
        if (pick < 3 * COUNT_OF(special))
            element_set_real(dtype, tensor.data, i,
                             pick < COUNT_OF(special) ? special[pick]
                                                      : (double)random_between(-12, 12) / 4);
    }
    return tensor;
}

static void check_instruction(Fn fn, const DType *types, DType result) {
    enum { LENGTH = 1003 };
    Instruction instruction = {fn, result};
    KernelCheck check = {.op = OP_MAP,
                         .attrs.program = {1, &instruction},
                         .input_count = fn_info(fn)->arguments,
                         .output = {result, SHAPE(LENGTH)},
                         .tolerance = 5e-7,
                         .kernel = "map_",
                         .sampled_inputs = 7};
    for (int i = 0; i < check.input_count && i < MAX_FN_ARGUMENTS; i++) {
        instruction.argument[i] = i;
        check.inputs[i] = awkward_tensor(types[i], LENGTH);
    }
    check_kernel(&check);
    for (int i = 0; i < check.input_count; i++)
        free(check.inputs[i].data);
}

static void every_instruction_on_every_type(void **state) {
    (void)state;
    const int n = COUNT_OF(dtypes);
    for (Fn fn = FN_CONSTANT + 1; fn < FN_END; fn++) {
        int choices =
                fn_info(fn)->typing == TYPING_CONVERT ? n * n : (int)pow(n, fn_info(fn)->arguments),
            valid = 0;
        for (int choice = 0; choice < choices; choice++) {
            DType types[] = {dtypes[choice % n], dtypes[choice / n % n], dtypes[choice / n / n]};
            DType result = types[1];
            Error error;
            if (fn_result_type(fn, types, &result, &error)) {
                check_instruction(fn, types, result);
                valid++;
            }
        }
        assert_true(valid > 0);
    }
}

/* where(c, x * y + 3, x), which has one right answer. */
static void check_broadcast(DType dtype, Shape shape) {
    Number three = dtype_is(dtype, FAMILY_FLOAT) ? (Number){.real = 3} : (Number){.integer = 3};
    Instruction code[] = {{FN_MUL, dtype, {0, 1}},
                          {FN_CONSTANT, dtype, .constant = three},
                          {FN_ADD, dtype, {3, 4}},
                          {FN_WHERE, dtype, {2, 5, 0}}};
    KernelCheck check = {.op = OP_MAP,
                         .attrs.program = {COUNT_OF(code), code},
                         .input_count = 3,
                         .inputs = {{dtype, shape}, {dtype, shape}, {DTYPE_BOOL, shape}},
                         .output = {dtype, shape},
                         .kernel = "map_"};
    for (int axis = 0; axis < shape.rank; axis++) {
        unsigned whole = (unsigned)random_between(1, 7);
        if (axis == 0)
            check.sampled_inputs = whole;
        for (int i = 0; i < check.input_count; i++)
            if (!((whole >> i) & 1))
                check.inputs[i].shape.dim[axis] = 1;
    }
    check_kernel(&check);
}

static void inputs_broadcast(void **state) {
    (void)state;
    static const int64_t lengths[] = {1, 1, 2, 3, 4, 5, 16, 17, 85, 255, 256, 1025};
    for (int round = 0; round < 400; round++) {
        Shape shape = {.rank = (int)random_between(0, 5)};
        do {
            for (int axis = 0; axis < shape.rank; axis++)
                shape.dim[axis] = lengths[random_between(0, COUNT_OF(lengths) - 1)];
        } while (shape_elements(&shape) > 40000);
        /* Bool and the narrow type have no arithmetic. */
        check_broadcast(round % 2 ? DTYPE_F32 : dtypes[random_between(2, COUNT_OF(dtypes) - 2)],
                        shape);
    }
}

static void a_program_may_be_one_constant(void **state) {
    (void)state;
    Instruction constant = {FN_CONSTANT, DTYPE_I64, .constant.integer = -7};
    int64_t expected[] = {-7, -7, -7};
    check_kernel(&(KernelCheck){.op = OP_MAP,
                                .attrs.program = {1, &constant},
                                .input_count = 1,
                                .inputs = {{DTYPE_F32, SHAPE(3, 1)}},
                                .output = {DTYPE_I64, SHAPE(3, 1), expected}});
}

/* The longest program of the widest type fits in scratch memory. */
static void the_largest_program_runs(void **state) {
    (void)state;
    Instruction code[MAX_INSTRUCTIONS];
    KernelCheck check = {.op = OP_MAP,
                         .attrs.program = {MAX_INSTRUCTIONS, code},
                         .input_count = MAX_MAP_INPUTS,
                         .output = {DTYPE_F64, SHAPE(700, 7)}};
    for (int i = 0; i < MAX_MAP_INPUTS; i++)
        check.inputs[i] = (Tensor){DTYPE_F64, SHAPE(700, i % 2 ? 7 : 1)};
    for (int i = 0; i < MAX_INSTRUCTIONS; i++)
        code[i] = (Instruction){i % 3 ? FN_ADD : FN_MUL, DTYPE_F64, {i, MAX_MAP_INPUTS + i - 1}};
    check_kernel(&check);
}

static void fusing_changes_no_bit(void **state) {
    (void)state;
    enum { LENGTH = 2077 };
    static const Fn chain[] = {FN_MUL, FN_ADD, FN_GELU, FN_EXP, FN_POW, FN_SIN, FN_SILU, FN_DIV};
    static float constant[LENGTH], fused[LENGTH], single[LENGTH];
    Instruction code[1 + COUNT_OF(chain)] = {{FN_CONSTANT, DTYPE_F32, .constant.real = 1.7f}};
    for (int i = 0; i < COUNT_OF(chain); i++)
        code[1 + i] = (Instruction){
            chain[i], DTYPE_F32, {i == 0 ? 0 : 1 + i, fn_info(chain[i])->arguments - 1}};
    for (int i = 0; i < LENGTH; i++)
        constant[i] = 1.7f;
    Tensor x = random_tensor(DTYPE_F32, SHAPE(LENGTH));
    for (const char *const *isa = instruction_set_names; *isa; isa++) {
        KernelCheck check = {.op = OP_MAP,
                             .attrs.program = {COUNT_OF(code), code},
                             .input_count = 1,
                             .inputs = {x, {DTYPE_F32, x.shape, constant}},
                             .output = x};
        if (!run_with_instruction_set(*isa, &check, fused))
            continue;
        check.input_count = 2;
        for (int i = 0; i < COUNT_OF(chain); i++) {
            Instruction alone = {chain[i], DTYPE_F32, {0, fn_info(chain[i])->arguments - 1}};
            check.attrs.program = (Program){1, &alone};
            assert_true(run_with_instruction_set(*isa, &check, single));
            check.inputs[0].data = single;
        }
        assert_memory_equal(fused, single, sizeof fused);
    }
    free(x.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_on_every_type),
        cmocka_unit_test(inputs_broadcast),
        cmocka_unit_test(a_program_may_be_one_constant),
        cmocka_unit_test(the_largest_program_runs),
        cmocka_unit_test(fusing_changes_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, close_check_devices);
}
