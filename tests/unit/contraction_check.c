#include "tests/unit/contraction_check.h"

#include <math.h>
#include <stdlib.h>

static const Epilogue activations[] = {
    {FN_NONE},
    {FN_RELU},
    {FN_LEAKY_RELU, {0.1f}},
    {FN_LEAKY_RELU, {1.5f}},
    {FN_CLIP, {-0.25f, 0.5f}},
    {FN_CLIP, {0.5f, -0.25f}},
    {FN_SIGMOID},
    {FN_HARD_SIGMOID, {0.2f, 0.5f}},
    {FN_HARD_SWISH},
    {FN_SILU},
    {FN_GELU},
    {FN_GELU_TANH},
    {FN_TANH},
};

static double activate(const Epilogue *epilogue, double x) {
    double a = epilogue->argument[0], b = epilogue->argument[1];
    switch (epilogue->activation) {
    case FN_RELU:
        return fmax(x, 0);
    case FN_LEAKY_RELU:
        return x < 0 ? a * x : x;
    case FN_CLIP:
        return fmin(fmax(x, a), b);
    case FN_SIGMOID:
        return 1 / (1 + exp(-x));
    case FN_HARD_SIGMOID:
        return fmin(fmax(a * x + b, 0), 1);
    case FN_HARD_SWISH:
        return x * fmin(fmax(x / 6 + 0.5, 0), 1);
    case FN_SILU:
        return x / (1 + exp(-x));
    case FN_GELU:
        return x * (1 + erf(x / sqrt(2))) / 2;
    case FN_GELU_TANH:
        return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case FN_TANH:
        return tanh(x);
    default:
        return x;
    }
}

double expected_epilogue(const Epilogue *epilogue, double biased_sum, double residual) {
    return epilogue->residual_last ? activate(epilogue, biased_sum) + residual
                                   : activate(epilogue, biased_sum + residual);
}

static int64_t column_count(const KernelCheck *check) {
    return check->output.shape.dim[check->output.shape.rank - 1];
}

/* The counts have no common divisor, so a round has every combination. */
static void add_next_epilogue(KernelCheck *check) {
    enum { NO_RESIDUAL, RESIDUAL_FIRST, RESIDUAL_LAST, RESIDUAL_KINDS };
    static int turn;
    turn++;
    check->input_count = CONTRACTION_INPUTS;
    check->attrs.epilogue = activations[turn % COUNT_OF(activations)];
    check->attrs.epilogue.residual_last = turn % RESIDUAL_KINDS == RESIDUAL_LAST;
    if (turn % 2 == 0)
        check->inputs[INPUT_BIAS] = random_tensor(DTYPE_F32, SHAPE(column_count(check)));
    if (turn % RESIDUAL_KINDS != NO_RESIDUAL)
        check->inputs[INPUT_RESIDUAL] = random_tensor(DTYPE_F32, check->output.shape);
    if (check->sampled_inputs)
        check->sampled_inputs |= 1U << INPUT_RESIDUAL;
}

static float expected_output(const KernelCheck *check, double sum, int64_t element) {
    const float *bias = check->inputs[INPUT_BIAS].data;
    const float *residuals = check->inputs[INPUT_RESIDUAL].data;
    double residual = residuals ? residuals[element] : 0;
    if (bias)
        sum += bias[element % column_count(check)];
    return (float)expected_epilogue(&check->attrs.epilogue, sum, residual);
}

/* Appends an instruction, and gives its register. */
static int emit(KernelCheck *map, Instruction *code, Instruction instruction) {
    instruction.dtype = DTYPE_F32;
    code[map->attrs.program.length] = instruction;
    return map->input_count + map->attrs.program.length++;
}

/* The epilogue as a map of the sums, then the bias and the residual where there are any. */
static KernelCheck epilogue_map(const KernelCheck *check, float *sums, Instruction *code) {
    const Epilogue *epilogue = &check->attrs.epilogue;
    KernelCheck map = {.op = OP_MAP, .attrs.program.code = code, .output = check->output};
    map.inputs[map.input_count++] = (Tensor){DTYPE_F32, check->output.shape, sums};
    int bias = check->inputs[INPUT_BIAS].data ? map.input_count++ : 0;
    int residual = check->inputs[INPUT_RESIDUAL].data ? map.input_count++ : 0;
    if (bias) {
        map.inputs[bias] = (Tensor){DTYPE_F32, check->output.shape, check->inputs[INPUT_BIAS].data};
        for (int axis = 0; axis < check->output.shape.rank - 1; axis++)
            map.inputs[bias].shape.dim[axis] = 1;
    }
    if (residual)
        map.inputs[residual] = check->inputs[INPUT_RESIDUAL];

    int value = bias ? emit(&map, code, (Instruction){FN_ADD, .argument = {0, bias}}) : 0;
    if (residual && !epilogue->residual_last)
        value = emit(&map, code, (Instruction){FN_ADD, .argument = {value, residual}});
    if (epilogue->activation != FN_NONE) {
        Instruction activation = {epilogue->activation, .argument = {value}};
        for (int i = 1; i < fn_info(epilogue->activation)->arguments; i++)
            activation.argument[i] = emit(
                &map, code, (Instruction){FN_CONSTANT, .constant.real = epilogue->argument[i - 1]});
        value = emit(&map, code, activation);
    }
    if (residual && epilogue->residual_last)
        emit(&map, code, (Instruction){FN_ADD, .argument = {value, residual}});
    return map;
}

static void check_fused_bits(const KernelCheck *check) {
    size_t bytes = tensor_bytes(&check->output);
    float *fused = test_malloc(bytes), *sums = test_malloc(bytes), *mapped = test_malloc(bytes);
    KernelCheck packed = *check, bare = *check;
    packed.pack_weight = true;
    packed.kernel = bare.kernel = NULL;
    bare.pack_weight = false;
    bare.attrs.epilogue = (Epilogue){0};
    bare.inputs[INPUT_BIAS] = bare.inputs[INPUT_RESIDUAL] = (Tensor){0};
    Instruction code[MAX_INSTRUCTIONS];
    KernelCheck map = epilogue_map(check, sums, code);

    for (const char *const *isa = instruction_set_names; *isa; isa++) {
        if (!run_with_instruction_set(*isa, &packed, fused))
            continue;
        run_with_instruction_set(*isa, &bare, sums);
        bool maps = map.attrs.program.length > 0 && run_with_instruction_set(*isa, &map, mapped);
        assert_memory_equal(fused, maps ? mapped : sums, bytes);
    }
    test_free(fused);
    test_free(sums);
    test_free(mapped);
}

void check_contraction(KernelCheck check, ExpectedSum expected_sum) {
    check.input_count = INPUT_BIAS;
    for (int i = 0; i < check.input_count; i++)
        check.inputs[i] = random_tensor(DTYPE_F32, check.inputs[i].shape);
    if (check.op != OP_CONV_TRANSPOSE)
        add_next_epilogue(&check);

    check.output = random_tensor(DTYPE_F32, check.output.shape);
    float *expected = check.output.data;
    for (int64_t i = 0; i < shape_elements(&check.output.shape); i++)
        expected[i] = expected_output(&check, expected_sum(&check, i), i);

    /* Sums of up to 2,500 terms wander to about 30, and round by 1e-6 at each step. */
    check.tolerance = 1e-4;
    check_kernel(&check);
    check_fused_bits(&check);
    for (int i = 0; i < check.input_count; i++)
        free(check.inputs[i].data);
    free(expected);
}
