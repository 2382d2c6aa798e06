/* The elementwise operator. */
#include "graph/ops/common.h"

static bool infer_program(const Inference *in, DType *result) {
    const Program *program = &in->attrs->program;
    if (in->input_count > MAX_MAP_INPUTS || program->length < 1 ||
        program->length > MAX_INSTRUCTIONS)
        return BAD_NODE(in, "a map takes up to %d inputs and 1 to %d instructions", MAX_MAP_INPUTS,
                        MAX_INSTRUCTIONS);
    DType registers[MAX_MAP_INPUTS + MAX_INSTRUCTIONS];
    int count = 0;
    for (; count < in->input_count; count++)
        registers[count] = in->inputs[count].dtype;
    for (int i = 0; i < program->length; i++) {
        const Instruction *instruction = &program->code[i];
        DType arguments[MAX_FN_ARGUMENTS] = {DTYPE_NONE};
        for (int a = 0; a < fn_info(instruction->fn)->arguments; a++) {
            if (instruction->argument[a] < 0 || instruction->argument[a] >= count)
                return BAD_NODE(in, "instruction %d reads a register that is not set", i);
            arguments[a] = registers[instruction->argument[a]];
        }
        *result = instruction->dtype;
        if (!fn_result_type(instruction->fn, arguments, result, in->error))
            return false;
        if (*result != instruction->dtype)
            return BAD_NODE(in, "instruction %d gives %s, not %s", i, dtype_name(*result),
                            dtype_name(instruction->dtype));
        registers[count++] = *result;
    }
    return true;
}

static bool infer_map(const Inference *in) {
    Shape shape = *input_shape(in, 0);
    for (int i = 1; i < in->input_count; i++) {
        if (!expect_rank(in, i, "an operand", shape.rank))
            return false;
        Shape before = shape;
        for (int axis = 0; axis < shape.rank; axis++) {
            Dim a = shape.dim[axis];
            Dim b = input_shape(in, i)->dim[axis];
            if (a != 1 && b != 1 && !dim_may_equal(a, b))
                return BAD_SHAPES(in, "the shapes %s and %s do not broadcast",
                                  shape_text(&before).text, INPUT_TEXT(in, i));
            shape.dim[axis] = dim_broadcast(in->sizes, a, b);
        }
    }
    DType dtype = DTYPE_NONE;
    return infer_program(in, &dtype) && give(in, dtype, &shape);
}

static double map_flops(const Node *node) {
    return output_elements(node) * node->attrs.program.length;
}

const Descriptor map_descriptor = {
    .name = "map",
    .summary = "a program of scalar functions, element by element",
    .required_inputs = 1,
    .input_count = ANY_COUNT,
    .output_count = 1,
    .fields = FIELDS(FIELD("do", FIELD_PROGRAM, program)),
    .infer = infer_map,
    .axes = rule_elementwise,
    .flops = map_flops,
};
