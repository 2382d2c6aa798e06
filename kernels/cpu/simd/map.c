/* Runs a map's program one block of elements at a time, each instruction over the whole block.
 *
 * A block is some steps along one axis times all the axes after it, so it is long even when the
 * last axis is short. An operand that is contiguous over a block is used where it lies. Any other
 * is staged: it passes through a row in scratch memory, as the results of instructions do. */
#include "kernels/cpu/simd/map.h"

#include "kernels/cpu/simd/row_functions.h"
#include "kernels/cpu/simd/streaming.h"
#include "kernels/portable/instruction.h"

enum {
    MAX_REGISTERS = MAX_MAP_INPUTS + MAX_INSTRUCTIONS,
    BLOCK_BYTES = 24 << 10, /* of all registers together, to stay in the first-level cache */
    SHORTEST_BLOCK = 256,
    LONGEST_BLOCK = 1024,
    SHORTEST_RUN = 4, /* that is worth moving as a whole, not element by element */
};

/* A staged operand's block: runs of `run` elements, which start at these byte offsets. */
typedef struct {
    const int64_t *offsets; /* null if the operand is not staged */
    int64_t run;
    bool repeats; /* a run is one element over and over */
} Staging;

typedef struct {
    size_t element_size;
    size_t place; /* of its row in scratch memory */
} Register;

typedef struct {
    Instruction instruction;
    DType types[MAX_FN_ARGUMENTS];
    RowFunction function;
    int result;
} Step;

struct MapPlan {
    int input_count, step_count, constant_count;
    int result; /* the output's register */
    Register registers[MAX_REGISTERS];
    Step steps[MAX_INSTRUCTIONS];
    struct {
        int result;
        char bytes[sizeof(Number)];
    } constants[MAX_INSTRUCTIONS];

    Walk blocks; /* over the inputs, then the output */
    int64_t block_length;
    int64_t last_length; /* of the block at the end of the walk's last axis */
    Staging staging[MAX_WALK_OPERANDS];
};

typedef struct {
    const MapPlan *plan;
    const void *const *inputs;
    char *output;
} Job;

static void compile(MapPlan *plan, const Program *program, const Operand *inputs) {
    DType types[MAX_REGISTERS] = {DTYPE_NONE};
    for (int i = 0; i < plan->input_count; i++)
        types[i] = inputs[i].dtype;
    plan->result = plan->input_count + program->length - 1;
    for (int result = plan->input_count; result <= plan->result; result++) {
        const Instruction *instruction = &program->code[result - plan->input_count];
        types[result] = instruction->dtype;
        if (instruction->fn == FN_CONSTANT && result != plan->result) {
            plan->constants[plan->constant_count].result = result;
            element_set(instruction->dtype, plan->constants[plan->constant_count++].bytes, 0,
                        instruction->constant);
            continue;
        }
        Step *step = &plan->steps[plan->step_count++];
        *step = (Step){.instruction = *instruction, .result = result};
        for (int i = 0; i < MAX_FN_ARGUMENTS; i++) {
            if (i >= fn_info(instruction->fn)->arguments)
                step->instruction.argument[i] = instruction->argument[0];
            step->types[i] = types[step->instruction.argument[i]];
        }
        step->function = SIMD_NAME(row_function)(instruction, step->types);
    }
    for (int i = 0; i <= plan->result; i++)
        plan->registers[i].element_size = dtype_size(types[i]);
}

static int64_t wanted_block_length(const MapPlan *plan) {
    int64_t bytes = 0;
    for (int i = 0; i <= plan->result; i++)
        bytes += (int64_t)plan->registers[i].element_size;
    int64_t length = LONGEST_BLOCK;
    while (length > SHORTEST_BLOCK && length * bytes > BLOCK_BYTES)
        length /= 2;
    return length;
}

/* Cuts a walk over all elements into blocks, and leaves it as the walk within one. */
static void cut_blocks(MapPlan *plan, Walk *walk) {
    Dim *lengths = walk->shape.dim;
    int cut = walk->shape.rank - 1;
    int64_t inner = 1;
    /* A block takes in a further axis, which means staging, only while it is short. */
    while (cut > 0 && inner * lengths[cut] < SHORTEST_BLOCK)
        inner *= lengths[cut--];
    int64_t step = min_int(lengths[cut], wanted_block_length(plan) / inner);
    plan->block_length = step * inner;
    plan->last_length = ((lengths[cut] - 1) % step + 1) * inner;
    plan->blocks = *walk;
    plan->blocks.shape.rank = cut + 1;
    walk_in_steps(&plan->blocks, cut, step);
    for (int axis = 0; axis <= cut; axis++)
        lengths[axis] = axis == cut ? step : 1;
}

static bool plan_staging(Staging *staging, Arena *arena, const Walk *block, int operand,
                         DType dtype) {
    Walk runs = {.operands = 1, .shape = block->shape};
    memcpy(runs.stride[0], block->stride[operand], sizeof runs.stride[0]);
    walk_simplify(&runs);
    int last = runs.shape.rank - 1;
    int64_t run = runs.shape.dim[last], step = walk_step(&runs, 0);
    if (last == 0 && (step == 1 || run == 1))
        return true;

    if (step > 1 || run < SHORTEST_RUN)
        run = 1;
    walk_in_steps(&runs, last, run);
    int64_t count = shape_elements(&runs.shape);
    int64_t *offsets = ARENA_NEW(arena, int64_t, count);
    if (!offsets)
        return false;
    Cursor cursor = cursor_at(&runs, 0);
    for (int64_t i = 0; i < count; i++, cursor_advance(&cursor, 1))
        offsets[i] = cursor.offset[0] * (int64_t)dtype_size(dtype);
    *staging = (Staging){offsets, run, step == 0};
    return true;
}

MapPlan *SIMD_NAME(map_plan)(Arena *arena, const Program *program, const Operand *inputs,
                             int input_count, const Operand *output) {
    MapPlan *plan = ARENA_NEW(arena, MapPlan, 1);
    if (!plan)
        return NULL;
    plan->input_count = input_count;
    compile(plan, program, inputs);
    Walk walk;
    walk_start(&walk, &output->shape);
    for (int i = 0; i <= input_count; i++)
        walk_add(&walk, i < input_count ? &inputs[i] : output);
    walk_simplify(&walk);
    cut_blocks(plan, &walk);
    for (int i = 0; i <= input_count; i++)
        if (!plan_staging(&plan->staging[i], arena, &walk, i,
                          i < input_count ? inputs[i].dtype : output->dtype))
            return NULL;
    /* Each row has a vector to spare for fill_row. */
    for (int i = 0; i < plan->result; i++) {
        int64_t bytes = plan->block_length * (int64_t)plan->registers[i].element_size;
        plan->registers[i + 1].place =
            plan->registers[i].place + (size_t)round_up(bytes, BUFFER_ALIGNMENT) + sizeof(Vec);
    }
    return plan;
}

/* Between a staged operand and its row; `length` is in elements. */
SIMD_INLINE void move_runs(char *to, const char *from, bool inward, const Staging *staging,
                           int64_t length, size_t size) {
    const int64_t *offsets = staging->offsets;
    size_t total = (size_t)length * size, run = (size_t)staging->run * size;
    if (staging->run == 1) {
        for (size_t done = 0; done < total; done += size, offsets++)
            memcpy(inward ? to + done : to + *offsets, inward ? from + *offsets : from + done,
                   size);
        return;
    }
    for (size_t done = 0; done < total; done += run, offsets++) {
        size_t bytes = run < total - done ? run : total - done;
        if (!inward)
            copy_row(to + *offsets, from + done, bytes);
        else if (staging->repeats)
            fill_row(to + done, from + *offsets, size, bytes);
        else
            copy_row(to + done, from + *offsets, bytes);
    }
}

static void stage_in(char *row, const char *input, const Staging *staging, int64_t length,
                     size_t element_size) {
#define MOVE(size) move_runs(row, input, true, staging, length, size)
    WITH_CONSTANT_SIZE(element_size, MOVE);
#undef MOVE
}

static void stage_out(char *output, const char *row, const Staging *staging, int64_t length,
                      size_t element_size) {
#define MOVE(size) move_runs(output, row, false, staging, length, size)
    WITH_CONSTANT_SIZE(element_size, MOVE);
#undef MOVE
}

/* Where each register's elements are for the block in hand. */
typedef struct {
    char *rows[MAX_REGISTERS];
    /* What an input's row holds already: a broadcast input is often the same for many blocks. */
    struct {
        const char *source;
        int64_t length;
    } staged[MAX_MAP_INPUTS];
} Frame;

static void load_inputs(const Job *job, Frame *frame, const Cursor *cursor, int64_t length) {
    const MapPlan *plan = job->plan;
    for (int i = 0; i < plan->input_count; i++) {
        size_t size = plan->registers[i].element_size;
        const char *source = (const char *)job->inputs[i] + (size_t)cursor->offset[i] * size;
        if (!plan->staging[i].offsets) {
            frame->rows[i] = (char *)source;
        } else if (source != frame->staged[i].source || length > frame->staged[i].length) {
            stage_in(frame->rows[i], source, &plan->staging[i], length, size);
            frame->staged[i].source = source;
            frame->staged[i].length = length;
        }
    }
}

static void run_steps(const MapPlan *plan, char *const *rows, int64_t length) {
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const int *registers = step->instruction.argument;
        const void *arguments[] = {rows[registers[0]], rows[registers[1]], rows[registers[2]]};
        if (step->function)
            step->function(rows[step->result], arguments, length);
        else
            instruction_apply(&step->instruction, step->types, arguments, rows[step->result],
                              length);
    }
}

static void run_blocks(void *context, int64_t begin, int64_t end, void *scratch) {
    const Job *job = context;
    const MapPlan *plan = job->plan;
    Frame frame = {{0}};
    for (int i = 0; i < MAX_REGISTERS; i++)
        frame.rows[i] = (char *)scratch + plan->registers[i].place;
    for (int i = 0; i < plan->constant_count; i++) {
        size_t size = plan->registers[plan->constants[i].result].element_size;
        fill_row(frame.rows[plan->constants[i].result], plan->constants[i].bytes, size,
                 (size_t)plan->block_length * size);
    }

    const Staging *output_staging = &plan->staging[plan->input_count];
    size_t output_size = plan->registers[plan->result].element_size;
    int cut = plan->blocks.shape.rank - 1;
    Cursor cursor = cursor_at(&plan->blocks, begin);
    for (int64_t block = begin; block < end; block++, cursor_advance(&cursor, 1)) {
        bool last = cursor.position[cut] + 1 == plan->blocks.shape.dim[cut];
        int64_t length = last ? plan->last_length : plan->block_length;
        char *output = job->output + (size_t)cursor.offset[plan->input_count] * output_size;
        load_inputs(job, &frame, &cursor, length);
        if (!output_staging->offsets)
            frame.rows[plan->result] = output;
        run_steps(plan, frame.rows, length);
        if (output_staging->offsets)
            stage_out(output, frame.rows[plan->result], output_staging, length, output_size);
    }
}

void SIMD_NAME(map_run)(const MapPlan *plan, const void *const *inputs, void *output, Team *team) {
    Job job = {plan, inputs, output};
    team_run_ranges(team, shape_elements(&plan->blocks.shape), streaming_grain(plan->block_length),
                    run_blocks, &job);
}

static bool prepare(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    kernel->state = SIMD_NAME(map_plan)(&kernel->arena, &call->attrs->program, call->inputs,
                                        call->input_count, call->outputs);
    return kernel->state || FAIL_MEMORY(error);
}

static bool run(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    SIMD_NAME(map_run)(kernel->state, buffers->inputs, buffers->outputs[0], team);
    return true;
}

const CpuKernelType SIMD_NAME(map_kernel) = {"map_" SIMD_TITLE, OP_MAP, NULL, prepare, run};
