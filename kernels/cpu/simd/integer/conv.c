/* Integer conv and matmul. A task copies the patches of a block of rows to scratch memory, and
 * multiplies them by a band of panels.
 *
 * The microkernels know no zero points. With x and w the factors, and p and q their zero points,
 *
 *     sum (x - p) (w - q)  =  sum x w  -  p sum w  -  q sum (x - p)
 *
 * and the padding holds p. The packed weight has each column's sum; q is nearly always 0. */
#include "kernels/cpu/simd/integer/epilogue.h"
#include "kernels/cpu/simd/integer/narrow.h"
#include "kernels/cpu/simd/integer/pack.h"
#include "kernels/cpu/simd/integer/patches.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/portable/walk.h"

enum {
    /* A block's patches, a panel and the next share the L2 cache. Where the weight is small it
     * stays there, and the patches may as well fit in the L1 cache. */
    LARGE_BLOCK_BYTES = VEC_LANES >= 16 ? 256 << 10 : 128 << 10,
    SMALL_BLOCK_BYTES = 24 << 10,
    CACHED_WEIGHT_BYTES = LARGE_BLOCK_BYTES,
    BLOCK_STEP = 24, /* whole tiles of either height */
    MAX_BLOCK_ROWS = 16 * BLOCK_STEP,
    HELD_ROWS = WORDS_CROSS ? 4 * CROSSED_ROWS : 1, /* low tiles share a call of the epilogue */
    TASK_MULTIPLIES = 1 << 20,                      /* a task of fewer is not worth making */
    TASKS_PER_THREAD = 4,
};

typedef struct {
    ByteLayout weight;
    Patches patches;
    Walk matrices;                 /* where each product begins in the data and in the weight */
    int64_t rows;                  /* of one such product */
    int64_t pitch;                 /* between patches in scratch memory, in factors */
    int64_t blocks, bands, panels; /* the last two for each group */
    bool in_place;                 /* the data's rows are their own patches */
} Plan;

typedef struct {
    const CpuKernel *kernel;
    const Buffers *buffers;
    const uint8_t *data;
    const StoredWords *packed;
    int64_t first_row; /* of the result */
} Job;

typedef struct {
    Range rows;
    const char *patches;
    int64_t stride;
    uint32_t data_zero; /* as a factor */
    NarrowRows *narrow; /* or null */
    bool summed;
    uint32_t sums[MAX_BLOCK_ROWS]; /* of each patch's factors less the zero point */
    uint32_t own_terms[MAX_BLOCK_ROWS];
} Block;

static void sum_patches(const Plan *plan, Block *block) {
    int64_t depth = plan->weight.taps * plan->weight.channels,
            whole = depth - depth % (VEC_LANES * WORD_DEPTH);
    Words ones = (Words){0} + WORD_OF_ONES;
    for (int64_t row = 0; row < block->rows.end - block->rows.begin; row++) {
        const DataFactor *patch = (const DataFactor *)(block->patches + row * block->stride);
        Words lanes = {0};
        for (int64_t i = 0; i < whole; i += VEC_LANES * WORD_DEPTH)
            lanes = dot_words(lanes, (Words)vec_load_raw(patch + i, sizeof(Vec)), ones);
        int64_t rest = (depth - whole) * (int64_t)sizeof *patch;
        lanes = dot_words(lanes, (Words)vec_load_raw(patch + whole, rest), ones);
        block->sums[row] = sum_of_words(lanes) - (uint32_t)depth * block->data_zero;
    }
    block->summed = true;
}

/* Turns the weight's zero points into those of its factors. False if all are 0. */
static bool shift_weight_zeros(const Plan *plan, Columns *columns) {
    uint32_t shift = plan->weight.shift ^ SIGN_BIT;
    Vec total = vec_zero();
    for (int v = 0; v < columns->vectors; v++) {
        columns->weight_zero[v] -= shift;
        Vec size = vec_abs(vec_from_int((VecInt)columns->weight_zero[v]));
        total += vec_select(vec_first_lanes(columns->count - v * VEC_LANES), size, vec_zero());
    }
    return vec_sum(total) > 0;
}

static void multiply_panel_of(const Job *job, Block *block, int64_t group, int64_t column) {
    const Plan *plan = job->kernel->state;
    const ByteLayout *weight = &plan->weight;
    Columns columns;
    read_columns(&job->kernel->call, job->buffers, group * weight->columns + column,
                 (int)min_int(weight->columns - column, PANEL_COLUMNS), &columns);
    bool has_zeros = shift_weight_zeros(plan, &columns);
    if (has_zeros && !block->summed)
        sum_patches(plan, block);

    const int vectors = columns.vectors, rows = (int)(block->rows.end - block->rows.begin);
    const int tiles = (int)divide_up(rows, tile_height(vectors));
    const StoredWords *panel = job->packed + panel_start(weight, group, column);
    ByteProduct product = {panel + (int64_t)HEADING_ROWS * vectors, weight->words, block->stride,
                           vectors};
    product.prefetch = (Prefetch){(uintptr_t)(product.panel + weight->words * vectors),
                                  byte_prefetch_step(vectors, tiles)};
    const bool is_narrow = CAN_NARROW && block->narrow;
    const uint32_t zero =
        block->data_zero - (CAN_NARROW && is_narrow ? narrow_base(block->narrow) : 0);
    for (int v = 0; v < vectors; v++)
        product.start[v] = columns.integer_bias[v] - zero * panel[v] -
                           (WORDS_CROSS && !is_narrow ? (Words)panel[vectors + v] : (Words){0});
    if (CAN_NARROW && is_narrow)
        narrow_panel(block->narrow, &product);

    /* Tiles of nearly one height, since a low one has too few sums to keep the multipliers busy. */
    const int low = rows / tiles, taller = rows % tiles;
    SumRow sums[HELD_ROWS + MAX_TILE_ROWS];
    for (int tile = 0, row = 0, held = 0; row < rows; tile++) {
        int height = is_narrow ? (int)min_int(rows - row, HELD_ROWS) : low + (tile < taller);
        if (CAN_NARROW && is_narrow)
            multiply_narrow(block->narrow, &product, row, height, sums);
        else
            multiply_bytes(&product, block->patches + row * block->stride, block->own_terms + row,
                           height, sums + held);
        for (int r = 0; has_zeros && r < height; r++)
            for (int v = 0; v < vectors; v++)
                sums[held + r][v] -= columns.weight_zero[v] * block->sums[row + r];
        row += height;
        held += height;
        if (held >= HELD_ROWS || row == rows) {
            finish_rows(&columns, job->first_row + block->rows.begin + row - held, held, sums);
            held = 0;
        }
    }
}

static void open_block(const Job *job, int64_t index, int64_t group, void *scratch, Block *block) {
    const Plan *plan = job->kernel->state;
    const Operand *x = &job->kernel->call.inputs[INPUT_DATA];
    const uint8_t *data = job->data + group * plan->weight.channels;
    block->rows = share_of(plan->rows, plan->blocks, index);
    block->data_zero = data_zero_factor(&job->kernel->call, job->buffers);
    block->summed = false;
    block->narrow = NULL;
    if (plan->in_place) {
        block->patches = (const char *)data + block->rows.begin * x->pitch;
        block->stride = x->pitch;
        return;
    }
    block->patches = scratch;
    block->stride = plan->pitch * (int64_t)sizeof(DataFactor);
    /* What fills a patch's last step meets weights of 0, but its sum with one must not wrap. */
    const int64_t rows = block->rows.end - block->rows.begin;
    const size_t step = STEP_WORDS * sizeof(uint32_t);
    if (plan->pitch > plan->weight.taps * plan->weight.channels)
        for (int64_t row = 1; row <= rows; row++)
            memset((char *)scratch + row * block->stride - step, 0, step);
    copy_patches(&(PatchCopy){&plan->patches, data, plan->weight.channels, data_shift(x->dtype),
                              (DataFactor)block->data_zero, scratch, plan->pitch},
                 block->rows);
    if (CAN_NARROW)
        block->narrow =
            narrow_rows(scratch, rows, plan->weight.words, plan->weight.columns / plan->bands);
    for (int64_t row = 0; WORDS_CROSS && !block->narrow && row < rows; row++)
        block->own_terms[row] = own_term(block->patches + row * block->stride, plan->weight.words);
}

/* Neighbouring tasks share their band, so that each thread reads only its part of the weight. */
static void run_task(void *context, int64_t task, void *scratch) {
    const Job *job = context;
    const Plan *plan = job->kernel->state;
    int64_t group = task % plan->weight.groups, rest = task / plan->weight.groups;
    Block block;
    open_block(job, rest % plan->blocks, group, scratch, &block);
    Range band = share_of(plan->panels, plan->bands, rest / plan->blocks);
    for (int64_t panel = band.begin; panel < band.end; panel++)
        multiply_panel_of(job, &block, group, panel * PANEL_COLUMNS);
}

static void plan_tasks(Plan *plan, int64_t threads) {
    const ByteLayout *weight = &plan->weight;
    int64_t patch_bytes = plan->pitch * (int64_t)sizeof(DataFactor);
    bool is_cached = patch_bytes * weight->columns <= CACHED_WEIGHT_BYTES;
    int64_t most = max_int(LARGE_BLOCK_BYTES / patch_bytes, 1);
    if (is_cached)
        most = min_int(most, round_up(SMALL_BLOCK_BYTES / patch_bytes + 1, 2 * BLOCK_STEP));
    plan->panels = divide_up(weight->columns, PANEL_COLUMNS);
    plan->blocks = divide_up(plan->rows, min_int(most, MAX_BLOCK_ROWS));
    plan->bands = 1;

    double work = (double)plan->rows * (double)plan->pitch * (double)weight->columns;
    int64_t wanted = divide_up(threads > 1 ? threads * TASKS_PER_THREAD : 1, weight->groups);
    wanted = (int64_t)fmin((double)wanted, 1 + work / TASK_MULTIPLIES);
    /* Each band copies the patches again, and each block reads the weight again. */
    if (is_cached)
        plan->blocks = max_int(plan->blocks, min_int(wanted, plan->rows / BLOCK_STEP));
    else if (!plan->in_place)
        wanted = min_int(wanted, round_up(max_int(threads, plan->blocks), threads));
    while (plan->bands < plan->panels && plan->blocks * plan->bands < wanted)
        plan->bands = min_int(2 * plan->bands, plan->panels);
    plan->blocks = max_int(plan->blocks, min_int(wanted / plan->bands, plan->rows / TILE_ROWS));
    if (plan->bands == 1 && plan->blocks > threads)
        plan->blocks = min_int(round_up(plan->blocks, threads), plan->rows);
}

/* A weight with leading axes makes a product for each matrix; any other serves all the rows. */
static void plan_matrices(Plan *plan, const Call *call) {
    const Shape *y = &call->outputs[0].shape;
    bool batched = call->op == OP_INTEGER_MATMUL && call->inputs[INPUT_WEIGHT].shape.rank > 2;
    plan->rows = shape_span(y, batched ? y->rank - 2 : 0, y->rank - 1);
    walk_start(&plan->matrices, batched ? y : &SHAPE(1));
    if (batched) {
        walk_add(&plan->matrices, &call->inputs[INPUT_DATA]);
        walk_add(&plan->matrices, &call->inputs[INPUT_WEIGHT]);
        plan->matrices.shape.rank -= 2;
    }
}

static bool prepare(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    Plan *plan = kernel->state = ARENA_NEW(&kernel->arena, Plan, 1);
    if (!plan)
        return FAIL_MEMORY(error);
    plan->weight = prepare_weight(kernel);
    plan->patches = find_patches(call);
    plan->pitch = plan->weight.words * WORD_DEPTH;
    plan->in_place = sizeof(DataFactor) == 1 && plan->patches.pointwise &&
                     data_shift(call->inputs[INPUT_DATA].dtype) == 0 &&
                     plan->pitch == plan->weight.channels;
    plan_matrices(plan, call);
    plan_tasks(plan, kernel->threads);
    return true;
}

static bool run(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    const Plan *plan = kernel->state;
    Cursor matrix = cursor_at(&plan->matrices, 0);
    for (int64_t i = 0; i < shape_elements(&plan->matrices.shape);
         i++, cursor_advance(&matrix, 1)) {
        Job job = {kernel, buffers,
                   (const uint8_t *)buffers->inputs[INPUT_DATA] + matrix.offset[INPUT_DATA],
                   packed_weight(kernel, &plan->weight, buffers, matrix.offset[INPUT_WEIGHT], team),
                   i * plan->rows};
        team_run(team, plan->weight.groups * plan->blocks * plan->bands, run_task, &job);
    }
    return true;
}

static bool accepts(const Call *call) {
    int format = call_packing(call).format;
    return format != 0 && format != PACK_DEPTHWISE && format != PACK_WINOGRAD;
}

const CpuKernelType INTEGER_NAME(integer_conv_kernel) = {"integer_conv_" INTEGER_TITLE,
                                                         OP_INTEGER_CONV, accepts, prepare, run};

const CpuKernelType INTEGER_NAME(integer_matmul_kernel) = {
    "integer_matmul_" INTEGER_TITLE, OP_INTEGER_MATMUL, accepts, prepare, run};
