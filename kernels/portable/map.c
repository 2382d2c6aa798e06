/* Runs a map's program an instruction at a time, on blocks of elements that stay in the cache. */
#include "kernels/cpu/copy.h"
#include "kernels/portable/instruction.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/walk.h"

enum { BLOCK = 512, MAX_REGISTERS = MAX_MAP_INPUTS + MAX_INSTRUCTIONS };

typedef struct {
    Walk walk;                     /* the inputs, then the output */
    bool dense[MAX_WALK_OPERANDS]; /* its blocks lie in memory as they would in a register */
} MapPlan;

typedef struct {
    DType dtype[MAX_REGISTERS];
    const void *row[MAX_REGISTERS];
} Registers;

static char *register_memory(const Work *work, int index) {
    return (char *)work->memory + (size_t)index * BLOCK * sizeof(Number);
}

/* A block may span many short rows. */
static void load_inputs(const Work *work, Cursor *cursor, int64_t count, Registers *registers) {
    const MapPlan *plan = work->state;
    for (int i = 0; i < work->input_count; i++) {
        registers->dtype[i] = work->inputs[i].dtype;
        registers->row[i] =
            plan->dense[i] ? input_at(work, i, cursor->offset[i]) : register_memory(work, i);
    }
    for (int64_t done = 0, run; done < count; done += run, cursor_advance(cursor, run)) {
        run = cursor_run(cursor, count - done);
        for (int i = 0; i < work->input_count; i++) {
            if (plan->dense[i])
                continue;
            int64_t size = (int64_t)dtype_size(work->inputs[i].dtype);
            copy_strided(register_memory(work, i) + done * size, size,
                         input_at(work, i, cursor->offset[i]), walk_step(&plan->walk, i) * size,
                         run, (size_t)size);
        }
    }
}

static void run_program(const Work *work, Registers *registers, void *output, int64_t count) {
    const Program *program = &work->attrs->program;
    for (int i = 0; i < program->length; i++) {
        const Instruction *instruction = &program->code[i];
        DType types[MAX_FN_ARGUMENTS] = {0};
        const void *arguments[MAX_FN_ARGUMENTS] = {0};
        for (int j = 0; j < fn_info(instruction->fn)->arguments; j++) {
            types[j] = registers->dtype[instruction->argument[j]];
            arguments[j] = registers->row[instruction->argument[j]];
        }
        int target = work->input_count + i;
        void *result = i + 1 == program->length ? output : register_memory(work, target);
        instruction_apply(instruction, types, arguments, result, count);
        registers->dtype[target] = instruction->dtype;
        registers->row[target] = result;
    }
}

static void store_output(const Work *work, Cursor *cursor, const char *block, int64_t count) {
    int output = work->input_count;
    int64_t size = (int64_t)dtype_size(work->outputs[0].dtype);
    for (int64_t done = 0, run; done < count; done += run, cursor_advance(cursor, run)) {
        run = cursor_run(cursor, count - done);
        copy_strided(output_at(work, 0, cursor->offset[output]),
                     walk_step(cursor->walk, output) * size, block + done * size, size, run,
                     (size_t)size);
    }
}

static void map_elements(const Work *work, int64_t begin, int64_t end) {
    const MapPlan *plan = work->state;
    Cursor reader = cursor_at(&plan->walk, begin), writer = reader;
    bool direct = plan->dense[work->input_count];
    Registers registers;
    for (int64_t first = begin; first < end; first += BLOCK) {
        int64_t count = min_int(end - first, BLOCK);
        void *output = direct ? output_at(work, 0, first) : register_memory(work, MAX_REGISTERS);
        load_inputs(work, &reader, count, &registers);
        run_program(work, &registers, output, count);
        if (!direct)
            store_output(work, &writer, output, count);
    }
}

static bool is_dense(const Operand *operand, int64_t elements) {
    return shape_elements(&operand->shape) == elements && operand->pitch == operand_row(operand);
}

static bool prepare_map(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    int64_t elements = shape_elements(&call->outputs[0].shape);
    MapPlan plan;
    walk_start(&plan.walk, &call->outputs[0].shape);
    for (int i = 0; i <= call->input_count; i++) {
        const Operand *operand = i < call->input_count ? &call->inputs[i] : &call->outputs[0];
        walk_add(&plan.walk, operand);
        plan.dense[i] = is_dense(operand, elements);
    }
    walk_simplify(&plan.walk);
    double cost = 0.5 * call->attrs->program.length;
    return divide_work(kernel, &(Division){map_elements, elements, cost, WITH_STATE(plan)}, error);
}

PORTABLE_KERNEL(MAP, map, run_work);
