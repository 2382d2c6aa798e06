/* Conv, conv_transpose, and matmul with a packed weight: dense, grouped and depthwise.
 *
 * A task divides its box into regions, whose pixels all use the same taps. A region's pixels are
 * the rows of a product and its taps the segments, so the input is read where it lies. */
#include "kernels/cpu/simd/conv_plan.h"
#include "kernels/cpu/simd/kernels.h"

enum { MAX_SEGMENTS = 4 * MAX_BLOCK_DEPTH };

typedef struct {
    Stretch along[CONV_AXES];
    int first_row, row_count;
    int first_segment, segment_count; /* for the block in hand */
} Region;

typedef struct {
    Row rows[MAX_BOX_PIXELS];
    Region regions[MAX_BOX_PIXELS];
    Segment segments[MAX_SEGMENTS];
    int64_t begin[CONV_AXES], end[CONV_AXES];
    int row_count, region_count, segment_count;
} Box;

_Static_assert(sizeof(Box) <= SCRATCH_BYTES, "a box is kept in scratch memory");

/* The rows [first, last) of the panels of a band. They are contiguous, since a band of several
 * panels is taken whole. */
typedef struct {
    int64_t band, first, last;
} Block;

typedef struct {
    const ConvPlan *plan;
    const float *x, *packed;
    Result result;
} ConvJob;

/* Appends the region's pixels from `axis` inwards. */
static void list_rows(const ConvPlan *plan, const Region *region, int axis, Row row, Box *box) {
    const ConvAxis *along = &plan->axes[axis];
    const Stretch *stretch = &region->along[axis];
    int64_t count = stretch->outputs;
    Row step = {stretch->taps > 0 && count > 1 ? along->taps.input_step * along->input_stride : 0,
                count > 1 ? along->taps.output_step * along->output_stride : 0};
    if (stretch->taps > 0)
        row.offset += stretch->first_input * along->input_stride;
    row.result += stretch->first_output * along->output_stride;

    if (axis < CONV_AXES - 1) {
        for (int64_t i = 0; i < count; i++)
            list_rows(plan, region, axis + 1,
                      (Row){row.offset + i * step.offset, row.result + i * step.result}, box);
        return;
    }
    Row *rows = box->rows + box->row_count;
    for (int64_t i = 0; i < count; i++)
        rows[i] = (Row){row.offset + i * step.offset, row.result + i * step.result};
    box->row_count += (int)count;
}

/* Appends a region for each choice of stretches from `axis` inwards. */
static void list_regions(const ConvPlan *plan, Region *region, int axis, Box *box) {
    if (axis == CONV_AXES) {
        region->first_row = box->row_count;
        list_rows(plan, region, 0, (Row){0}, box);
        region->row_count = box->row_count - region->first_row;
        box->regions[box->region_count++] = *region;
        return;
    }
    const Taps *taps = &plan->axes[axis].taps;
    for (int i = 0; i < taps->stretch_count; i++) {
        region->along[axis] =
            clip_stretch(taps, &taps->stretches[i], box->begin[axis], box->end[axis]);
        if (region->along[axis].outputs > 0)
            list_regions(plan, region, axis + 1, box);
    }
}

/* The longer boxes are spread among the shorter, so that every thread gets its share of them. */
static int64_t cut_position(const ConvAxis *axis, int64_t cut) {
    int64_t length = axis->taps.length;
    return cut * (length / axis->cuts) + cut * (length % axis->cuts) / axis->cuts;
}

static void open_box(const ConvPlan *plan, int64_t index, Box *box) {
    for (int axis = CONV_AXES - 1; axis >= 0; axis--) {
        const ConvAxis *along = &plan->axes[axis];
        box->begin[axis] = cut_position(along, index % along->cuts);
        box->end[axis] = cut_position(along, index % along->cuts + 1);
        index /= along->cuts;
    }
    Region region;
    box->row_count = box->region_count = 0;
    list_regions(plan, &region, 0, box);
}

/* Appends the part of a tap that lies in the block. Taps that adjoin both in the input and in the
 * weight, as a row of the window usually does, become one segment. */
static void add_tap(const WeightLayout *weight, const Block *block, int64_t offset, int64_t depth,
                    Region *region, Box *box) {
    int64_t first = max_int(depth, block->first);
    int64_t last = min_int(depth + weight->channels, block->last);
    if (first >= last)
        return;
    Segment segment = {offset + first - depth, (int32_t)(first - block->first),
                       (int32_t)(last - first)};
    if (region->segment_count > 0 && weight->lane_groups.columns == 0) {
        Segment *before = &box->segments[box->segment_count - 1];
        if (before->offset + before->length == segment.offset &&
            before->depth + before->length == segment.depth) {
            before->length += segment.length;
            return;
        }
    }
    box->segments[box->segment_count++] = segment;
    region->segment_count++;
}

static int64_t tap_offset(const ConvPlan *plan, int axis, int64_t tap) {
    return tap * plan->axes[axis].taps.reach * plan->axes[axis].input_stride;
}

static int64_t tap_depth(const ConvPlan *plan, const Region *region, int axis, int64_t tap) {
    const ConvAxis *along = &plan->axes[axis];
    return (region->along[axis].first_tap + tap * along->taps.tap_step) * along->depth_stride;
}

static void list_segments(const ConvPlan *plan, Region *region, const Block *block, Box *box) {
    _Static_assert(CONV_AXES == 4, "one loop for each spatial axis");
    region->first_segment = box->segment_count;
    region->segment_count = 0;
    for (int64_t i = 0; i < region->along[1].taps; i++) {
        for (int64_t j = 0; j < region->along[2].taps; j++) {
            int64_t offset = tap_offset(plan, 1, i) + tap_offset(plan, 2, j);
            int64_t depth = tap_depth(plan, region, 1, i) + tap_depth(plan, region, 2, j);
            for (int64_t k = 0; k < region->along[3].taps; k++)
                add_tap(&plan->weight, block, offset + tap_offset(plan, 3, k),
                        depth + tap_depth(plan, region, 3, k), region, box);
        }
    }
}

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

static void multiply_regions(const ConvJob *job, const Block *block, const Box *box, int first,
                             int last, Product *product) {
    const ConvPlan *plan = job->plan;
    int64_t first_panel = block->band * plan->band_panels;
    int64_t last_panel = min_int(first_panel + plan->band_panels, panel_count(&plan->weight));
    for (int64_t index = first_panel; index < last_panel; index++) {
        Panel panel = find_panel(&plan->weight, index);
        product->a = job->x + first_channel(&plan->weight, &panel);
        product->panel = panel_rows(job, &panel, block);
        product->columns = panel.columns;
        product->result = result_at(&job->result, 0, panel.column);
        for (const Region *region = &box->regions[first]; region < &box->regions[last]; region++) {
            if (region->segment_count == 0 && product->resumes && !product->finishes)
                continue;
            product->rows = box->rows + region->first_row;
            product->row_count = region->row_count;
            product->segments = box->segments + region->first_segment;
            product->segment_count = region->segment_count;
            multiply_panel(product);
        }
    }
}

static void multiply_block(const ConvJob *job, const Block *block, const Block *next, Box *box) {
    const ConvPlan *plan = job->plan;
    Product product = {.resumes = block->first > 0,
                       .finishes = block->last == weight_depth(&plan->weight),
                       .lane_groups = plan->weight.lane_groups,
                       .prefetch = prefetch_block(job, next, box)};

    /* As many regions at a time as there is room for the segments of, which is nearly always all.
     */
    for (int first = 0, last = 0; first < box->region_count; first = last) {
        box->segment_count = 0;
        while (last < box->region_count && box->segment_count + MAX_BLOCK_DEPTH <= MAX_SEGMENTS)
            list_segments(plan, &box->regions[last++], block, box);
        multiply_regions(job, block, box, first, last, &product);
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
