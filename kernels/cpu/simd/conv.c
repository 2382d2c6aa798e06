/* Conv, conv_transpose, and matmul with a packed weight: dense, grouped and depthwise. */
#include "kernels/cpu/simd/conv_box.h"
#include "kernels/cpu/simd/kernels.h"

typedef struct {
    const ConvPlan *plan;
    const float *x, *packed;
    Result result;
} ConvJob;

static Block find_block(const ConvPlan *plan, int64_t band, int64_t first) {
    return (Block){band, first, min_int(first + plan->block_depth, weight_depth(&plan->weight))};
}

static const float *panel_rows(const ConvJob *job, const Panel *panel, const Block *block) {
    int64_t depth = weight_depth(&job->plan->weight);
    return job->packed + panel->column * depth + block->first * panel->columns;
}

static int64_t first_channel(const WeightLayout *weight, const Panel *panel) {
    int narrow = weight->lane_groups.columns;
    return (narrow > 0 ? panel->column / narrow : panel->group) * weight->channels;
}

/* Spreads the fetching of the block `next` over the work on one like it. */
static Prefetch prefetch_block(const ConvJob *job, const Block *next, const Box *box) {
    const ConvPlan *plan = job->plan;
    Panel panel = find_panel(&plan->weight, next->band * plan->band_panels);
    int64_t bytes = (int64_t)sizeof(float) * PREFETCH_DEPTH * panel.columns;
    int64_t step = divide_up(bytes * TILE_ROWS * 5 / 4, box->row_count);
    return (Prefetch){(uintptr_t)panel_rows(job, &panel, next), (uintptr_t)min_int(step, bytes)};
}

static void multiply_band(const ConvJob *job, const Block *block, const Box *box, int first,
                          int last, Product *product) {
    const ConvPlan *plan = job->plan;
    int64_t first_panel = block->band * plan->band_panels;
    int64_t last_panel = min_int(first_panel + plan->band_panels, panel_count(&plan->weight));
    for (int64_t index = first_panel, count; index < last_panel; index += count) {
        Panel panel = find_panel(&plan->weight, index);
        int64_t whole = ((panel.group + 1) * plan->weight.columns - panel.column) / PANEL_COLUMNS;
        count = max_int(min_int(min_int(whole, last_panel - index), plan->tile_panels), 1);
        product->a = job->x + first_channel(&plan->weight, &panel);
        product->panel = panel_rows(job, &panel, block);
        product->columns = panel.columns * (int)count;
        product->result = result_at(&job->result, 0, panel.column);
        multiply_regions(plan, box, first, last, product);
    }
}

static void multiply_block(const ConvJob *job, const Block *block, const Block *next, Box *box) {
    const ConvPlan *plan = job->plan;
    Product product = {.panel_stride = weight_depth(&plan->weight) * PANEL_COLUMNS,
                       .resumes = block->first > 0,
                       .finishes = block->last == weight_depth(&plan->weight),
                       .lane_groups = plan->weight.lane_groups,
                       .prefetch = prefetch_block(job, next, box)};

    /* As many regions at a time as there is room for the segments of, which is nearly always all.
     */
    for (int first = 0, last = 0; first < box->region_count; first = last) {
        last = list_segments(plan, block, first, box);
        multiply_band(job, block, box, first, last, &product);
    }
}

static int64_t task_band(const ConvPlan *plan, int64_t task) {
    return (plan->bands_outside ? task / plan->boxes : task) % plan->bands;
}

static void run_task(void *context, int64_t task, void *scratch) {
    const ConvJob *job = context;
    const ConvPlan *plan = job->plan;
    Box *box = scratch;
    open_box(plan, plan->bands_outside ? task % plan->boxes : task / plan->bands, box);

    Block block = find_block(plan, task_band(plan, task), 0);
    while (block.last < weight_depth(&plan->weight)) {
        Block next = find_block(plan, block.band, block.last);
        multiply_block(job, &block, &next, box);
        block = next;
    }
    /* This thread will most likely go on to the next task. */
    Block next = find_block(plan, task_band(plan, task + 1), 0);
    multiply_block(job, &block, &next, box);
}

static bool weight_is_packed(const Call *call) {
    return call->inputs[INPUT_WEIGHT].packing.format != 0;
}

static bool prepare_conv(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    kernel->state = plan_conv(call, kernel->threads, &kernel->arena);
    if (!kernel->state)
        return FAIL_MEMORY(error);
    if (!weight_is_packed(call)) {
        Packing packing = weight_packing(call->op, call->attrs, &call->inputs[INPUT_WEIGHT].shape);
        kernel->base.workspace_bytes = (size_t)packing.bytes;
    }
    return true;
}

static bool run_conv(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    const ConvPlan *plan = kernel->state;
    ConvJob job = {.plan = plan,
                   .x = buffers->inputs[INPUT_DATA],
                   .packed = buffers->inputs[INPUT_WEIGHT],
                   .result = call_result(&kernel->call, buffers)};
    if (!weight_is_packed(&kernel->call)) {
        pack_weight(&plan->weight, buffers->inputs[INPUT_WEIGHT], buffers->workspace, team);
        job.packed = buffers->workspace;
    }
    team_run(team, plan->boxes * plan->bands, run_task, &job);
    return true;
}

static bool accepts_conv(const Call *call) {
    return call->outputs[0].dtype == DTYPE_F32;
}

const CpuKernelType SIMD_NAME(conv_kernel) = {.name = "conv_" SIMD_TITLE,
                                              .op = OP_CONV,
                                              .accepts = accepts_conv,
                                              .prepare = prepare_conv,
                                              .run = run_conv};

const CpuKernelType SIMD_NAME(conv_transpose_kernel) = {.name = "conv_transpose_" SIMD_TITLE,
                                                        .op = OP_CONV_TRANSPOSE,
                                                        .accepts = accepts_conv,
                                                        .prepare = prepare_conv,
                                                        .run = run_conv};

const CpuKernelType SIMD_NAME(packed_matmul_kernel) = {.name = "packed_matmul_" SIMD_TITLE,
                                                       .op = OP_MATMUL,
                                                       .accepts = weight_is_packed,
                                                       .prepare = prepare_conv,
                                                       .run = run_conv};
