#include "kernels/cuda/own/program.h"

#include "kernels/portable/bodies/formulas.h"

typedef struct {
    const char *on_floats, *on_integers;
} Formula;

#define ON_NUMBERS(identifier, real, integer) [FN_##identifier] = {#real, #integer},
#define ON_ALL(identifier, formula) [FN_##identifier] = {#formula, #formula},

/* clang-format off */
static const Formula formulas[FN_END] = {
    NUMBER_FORMULAS(ON_NUMBERS)
    REAL_FORMULAS(ON_ALL)
    INTEGER_FORMULAS(ON_ALL)
    TEST_FORMULAS(ON_ALL)
    REAL_TEST_FORMULAS(ON_ALL)
};
/* clang-format on */

/* The first argument stands in for those that the function lacks. */
static void write_arguments(Text *text, const Instruction *instruction) {
    for (int i = 0; i < MAX_FN_ARGUMENTS; i++)
        text_format(text, ", r%d",
                    instruction->argument[i < fn_info(instruction->fn)->arguments ? i : 0]);
}

const char *formula_text(Fn fn, DType dtype) {
    return dtype_is(dtype, FAMILY_FLOAT) ? formulas[fn].on_floats : formulas[fn].on_integers;
}

/* `from` is the type of the first argument. */
static void write_instruction(Text *text, const Instruction *instruction, int number, int result,
                              DType from) {
    static const char *const macros[FN_END] = {
        [FN_CONSTANT] = "CONSTANT",    [FN_CAST] = "CAST",   [FN_BITCAST] = "BITCAST",
        [FN_RECODE] = "RECODE",        [FN_WHERE] = "WHERE", [FN_QUANTIZE] = "QUANTIZE",
        [FN_DEQUANTIZE] = "DEQUANTIZE"};
    Fn fn = instruction->fn;
    text_format(text, " \\\n    %s(r%d, %s", macros[fn] ? macros[fn] : "FORMULA", result,
                type_token(instruction->dtype));
    if (fn != FN_CONSTANT && fn != FN_WHERE)
        text_format(text, ", %s", type_token(from));
    if (fn == FN_CONSTANT)
        text_format(text, ", %d", number);
    else if (fn == FN_RECODE)
        text_format(text, ", r%d, %d, %d", instruction->argument[0], from, instruction->dtype);
    else if (fn == FN_CAST || fn == FN_BITCAST)
        text_format(text, ", r%d", instruction->argument[0]);
    else
        write_arguments(text, instruction);
    if (!macros[fn])
        text_format(text, from == DTYPE_BOOL ? ", (%s) & 1" : ", %s", formula_text(fn, from));
    text_append(text, ")");
}

void preamble_program(Text *preamble, const Program *program, const Operand *inputs,
                      int input_count, uint64_t *constants) {
    DType types[MAX_MAP_INPUTS + MAX_INSTRUCTIONS] = {DTYPE_NONE};
    for (int i = 0; i < input_count; i++)
        types[i] = inputs[i].dtype;
    text_append(preamble, "#define PROGRAM");
    for (int i = 0; i < program->length; i++) {
        const Instruction *instruction = &program->code[i];
        write_instruction(preamble, instruction, i, input_count + i,
                          types[instruction->argument[0]]);
        types[input_count + i] = instruction->dtype;
        if (instruction->fn == FN_CONSTANT)
            element_set(instruction->dtype, &constants[i], 0, instruction->constant);
    }
    text_format(preamble, "\n#define RESULT r%d\n", input_count + program->length - 1);
}
