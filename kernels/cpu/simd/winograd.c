/* Conv and conv_transpose by Winograd's method (winograd.h).
 *
 * A task evaluates the pixels of its patches once. Then, for each of its panels, it makes the 36
 * products and interpolates, all within its scratch memory. */
#include "kernels/cpu/simd/winograd.h"

#include "kernels/cpu/simd/kernels.h"

#include <stdalign.h>

enum { BLOCK_DEPTH = 64 }; /* the channels whose taps a task evaluates at a time */

typedef struct {
    Row rows[MAX_RUN];
    Patch patches[2 * MAX_RUN]; /* the task's, and those that follow */
    float zeros[WINOGRAD_MAX_CHANNELS];
    alignas(LINE_BYTES) float taps[WINOGRAD_SPAN][BLOCK_DEPTH * PANEL_COLUMNS + LINE_FLOATS];
    float room[WINOGRAD_ROOM];
} Desk;

_Static_assert(sizeof(Desk) <= DEEP_SCRATCH_BYTES, "it is kept in scratch memory");

typedef struct {
    const WinogradPlan *plan;
    const float *x, *packed;
    float *shared_taps; /* of each panel, a matrix [channels, columns] for each point */
    Result result;
} WinogradJob;

typedef struct {
    const WinogradJob *job;
    Desk *desk;
    int count, following; /* patches */
    AtPoints pixels, sums;
    Panel panel; /* in hand */
    bool is_last_panel;
} Run;

static Patch find_patch(const WinogradPlan *plan, int64_t index) {
    int64_t within = index % plan->picture_patches;
    Patch patch = {.picture = index / plan->picture_patches,
                   .top = within / plan->patches_across * WINOGRAD_SIDE,
                   .left = within % plan->patches_across * WINOGRAD_SIDE,
                   .line_stride = plan->width};
    patch.first = (patch.picture * plan->height + patch.top) * plan->width + patch.left;
    patch.height = (int)min_int(plan->height - patch.top, WINOGRAD_SIDE);
    patch.width = (int)min_int(plan->width - patch.left, WINOGRAD_SIDE);
    return patch;
}

/* Where one of the 6 x 6 pixels under a patch lies in the input; negative in the padding. */
static inline int64_t pixel_offset(const WinogradPlan *plan, const Patch *patch, int64_t y,
                                   int64_t x) {
    y += patch->top - plan->pad_top;
    x += patch->left - plan->pad_left;
    if (y < 0 || y >= plan->input_height || x < 0 || x >= plan->input_width)
        return -1;
    return ((patch->picture * plan->input_height + y) * plan->input_width + x) * plan->input_pitch;
}

static void evaluate_run(const Run *run) {
    const WinogradPlan plan = *run->job->plan;
    Desk *desk = run->desk;
    memset(desk->zeros, 0, (size_t)plan.weight.channels * sizeof(float));
    for (int i = 0; i < run->count; i++) {
        const Patch patch = desk->patches[i];
        const float *pixels[WINOGRAD_POINTS];
        for (int y = 0; y < WINOGRAD_SPAN; y++) {
            for (int x = 0; x < WINOGRAD_SPAN; x++) {
                int64_t offset = pixel_offset(&plan, &patch, y, x);
                pixels[y * WINOGRAD_SPAN + x] = offset < 0 ? desk->zeros : run->job->x + offset;
            }
        }
        desk->rows[i] = (Row){i * plan.patch_pitch, i};
        AtPoints to = {run->pixels.data + i * plan.patch_pitch, run->pixels.point_stride};
        evaluate_pixels(pixels, plan.weight.channels, to);
    }
}

SIMD_INLINE void prefetch_pixels(const float *first, int64_t pitch, int64_t count, int64_t floats) {
    for (int64_t pixel = 0; pixel < count; pixel++) {
        for (int64_t i = 0; i < floats; i += LINE_FLOATS)
            prefetch_line((uintptr_t)first + (uintptr_t)(pixel * pitch + i) * sizeof(float));
    }
}

/* The transforms would wait for memory, so each product first asks for its share of the result's
 * lines, and of the pixels that the next task needs. */
static void fetch_ahead(const Run *run, int point) {
    const WinogradJob *job = run->job;
    const Result result = result_at(&job->result, 0, run->panel.column);
    int lines = run->count * WINOGRAD_SIDE;
    for (int i = point * lines / WINOGRAD_POINTS; i < (point + 1) * lines / WINOGRAD_POINTS; i++) {
        const Patch *patch = &run->desk->patches[i / WINOGRAD_SIDE];
        if (i % WINOGRAD_SIDE >= patch->height)
            continue;
        int64_t row = patch->first + i % WINOGRAD_SIDE * patch->line_stride;
        prefetch_pixels(result.y + row * result.y_pitch, result.y_pitch, patch->width,
                        run->panel.columns);
        if (result.residual)
            prefetch_pixels(result.residual + row * result.residual_pitch, result.residual_pitch,
                            patch->width, run->panel.columns);
    }
    lines = run->is_last_panel ? run->following * WINOGRAD_SPAN : 0;
    for (int i = point * lines / WINOGRAD_POINTS; i < (point + 1) * lines / WINOGRAD_POINTS; i++) {
        const Patch *patch = &run->desk->patches[run->count + i / WINOGRAD_SPAN];
        int64_t offset = pixel_offset(job->plan, patch, i % WINOGRAD_SPAN, 2);
        if (offset >= 0)
            prefetch_pixels(job->x + offset, job->plan->input_pitch, WINOGRAD_SIDE,
                            job->plan->weight.channels);
    }
}

static Product start_product(const Run *run, const Segment *channels) {
    return (Product){.rows = run->desk->rows,
                     .row_count = run->count,
                     .segments = channels,
                     .segment_count = 1,
                     .columns = run->panel.columns,
                     .result.y_pitch = PANEL_COLUMNS,
                     .resumes = channels->offset > 0};
}

static void multiply_point(const Run *run, int point, Product *product) {
    if (product->segments->offset + product->segments->length == run->job->plan->weight.channels)
        fetch_ahead(run, point);
    product->a = run->pixels.data + point * run->pixels.point_stride;
    product->result.y = run->sums.data + point * run->sums.point_stride;
    multiply_panel(product);
}

static void multiply_shared_taps(const Run *run) {
    const int64_t channels = run->job->plan->weight.channels, size = channels * run->panel.columns;
    const Segment all = {.length = (int32_t)channels};
    Product product = start_product(run, &all);
    product.panel = run->job->shared_taps + run->panel.column * WINOGRAD_POINTS * channels;
    product.prefetch.step = prefetch_step(&product, size);
    for (int point = 0; point < WINOGRAD_POINTS; point++, product.panel += size) {
        product.prefetch.address = (uintptr_t)(product.panel + size);
        multiply_point(run, point, &product);
    }
}

static const float *packed_panel(const WinogradJob *job, const Panel *panel) {
    return job->packed + panel->column * weight_depth(&job->plan->weight);
}

/* Evaluates the taps of one block of channels as it goes, and fetches those of the next. */
static void multiply_block(const Run *run, int64_t first) {
    enum { POINTS_PER_TAP = WINOGRAD_POINTS / WINOGRAD_TAPS };
    const int64_t channels = run->job->plan->weight.channels, columns = run->panel.columns;
    const Segment block = {first, 0, (int32_t)min_int(BLOCK_DEPTH, channels - first)};
    const int64_t size = block.length * columns, tap_stride = channels * columns;
    const float *panel = packed_panel(run->job, &run->panel), *taps = panel + first * columns;
    const float *next =
        first + BLOCK_DEPTH < channels ? taps + size : panel + WINOGRAD_TAPS * tap_stride;
    const AtPoints evaluated = {run->desk->taps[0], COUNT_OF(run->desk->taps[0])};

    Product product = start_product(run, &block);
    product.prefetch.step = prefetch_step(&product, size / POINTS_PER_TAP);
    for (int point = 0; point < WINOGRAD_POINTS; point++) {
        if (point % WINOGRAD_SPAN == 0)
            evaluate_taps(taps, tap_stride, size, point / WINOGRAD_SPAN, evaluated);
        if (point % POINTS_PER_TAP == 0)
            product.prefetch.address =
                (uintptr_t)next + (uintptr_t)(point / POINTS_PER_TAP * tap_stride) * sizeof(float);
        product.panel = run->desk->taps[point % WINOGRAD_SPAN];
        multiply_point(run, point, &product);
    }
}

/* The transforms would turn an infinity into NaN, and spread that over the patch. */
static void sum_plainly(const Run *run, const Patch *patch, const Result *result) {
    const WinogradPlan *plan = run->job->plan;
    const int32_t channels = (int32_t)plan->weight.channels;
    for (int i = 0; i < patch->height * patch->width; i++) {
        int y = i / patch->width, x = i % patch->width;
        Segment taps[WINOGRAD_TAPS];
        Product product = {.a = run->job->x,
                           .rows = &(Row){0, patch->first + y * patch->line_stride + x},
                           .row_count = 1,
                           .segments = taps,
                           .panel = packed_panel(run->job, &run->panel),
                           .columns = run->panel.columns,
                           .result = *result,
                           .finishes = true};
        for (int tap = 0; tap < WINOGRAD_TAPS; tap++) {
            int64_t offset = pixel_offset(plan, patch, y + tap / 3, x + tap % 3);
            if (offset >= 0)
                taps[product.segment_count++] = (Segment){offset, tap * channels, channels};
        }
        multiply_panel(&product);
    }
}

static void run_panel(const Run *run) {
    const WinogradPlan *plan = run->job->plan;
    if (plan->shares_taps) {
        multiply_shared_taps(run);
    } else {
        for (int64_t first = 0; first < plan->weight.channels; first += BLOCK_DEPTH)
            multiply_block(run, first);
    }
    const Result result = result_at(&run->job->result, 0, run->panel.column);
    for (int64_t i = 0; i < run->count; i++) {
        AtPoints sums = {run->sums.data + i * PANEL_COLUMNS, run->sums.point_stride};
        if (!interpolate_patch(sums, &run->desk->patches[i], &result, run->panel.columns))
            sum_plainly(run, &run->desk->patches[i], &result);
    }
}

/* An odd number of cache lines, so that the points fall in different sets of the cache. */
static int64_t point_stride(int64_t floats) {
    return (divide_up(floats, LINE_FLOATS) | 1) * LINE_FLOATS;
}

/* The longer runs come first. */
static int64_t first_patch(const WinogradPlan *plan, int64_t run) {
    return run * (plan->patches / plan->runs) + min_int(run, plan->patches % plan->runs);
}

static void run_task(void *context, int64_t task, void *scratch) {
    Run run = {.job = context, .desk = scratch};
    const WinogradPlan *plan = run.job->plan;
    int64_t index = task % plan->runs, band = task / plan->runs, first = first_patch(plan, index);
    run.count = (int)(first_patch(plan, index + 1) - first);
    /* Beside long runs the cache has no room for the next one's pixels. */
    if (plan->shares_taps)
        run.following = (int)min_int(run.count, plan->patches - first - run.count);
    for (int i = 0; i < run.count + run.following; i++)
        run.desk->patches[i] = find_patch(plan, first + i);
    run.pixels = (AtPoints){run.desk->room, point_stride(run.count * plan->patch_pitch)};
    run.sums = (AtPoints){run.pixels.data + WINOGRAD_POINTS * run.pixels.point_stride,
                          point_stride((int64_t)run.count * PANEL_COLUMNS)};
    evaluate_run(&run);

    int64_t panels = panel_count(&plan->weight), end = (band + 1) * panels / plan->bands;
    for (int64_t i = band * panels / plan->bands; i < end; i++) {
        run.panel = find_panel(&plan->weight, i);
        run.is_last_panel = i == end - 1;
        run_panel(&run);
    }
}

static void evaluate_shared_line(void *context, int64_t task, void *scratch) {
    (void)scratch;
    const WinogradJob *job = context;
    const int64_t channels = job->plan->weight.channels, line = task % WINOGRAD_SPAN;
    const Panel panel = find_panel(&job->plan->weight, task / WINOGRAD_SPAN);
    const int64_t size = channels * panel.columns;
    float *points = job->shared_taps + panel.column * WINOGRAD_POINTS * channels;
    evaluate_taps(packed_panel(job, &panel), size, size, (int)line,
                  (AtPoints){points + line * WINOGRAD_SPAN * size, size});
}

/* The workspace holds the shared taps with their slack, and then the weight if it is not packed. */
static int64_t shared_floats(const WinogradPlan *plan) {
    return plan->shares_taps ? WINOGRAD_POINTS * plan->weight.channels * plan->weight.columns : 0;
}

static int64_t packed_weight_start(const WinogradPlan *plan) {
    return plan->shares_taps ? round_up(shared_floats(plan) + PANEL_SLACK, LINE_FLOATS) : 0;
}

static bool prepare_winograd(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    const Operand *weight = &call->inputs[INPUT_WEIGHT];
    WinogradPlan *plan = kernel->state = ARENA_NEW(&kernel->arena, WinogradPlan, 1);
    if (!plan)
        return FAIL_MEMORY(error);
    *plan = plan_winograd(call, kernel->threads);
    kernel->base.workspace_bytes = (size_t)packed_weight_start(plan) * sizeof(float);
    if (weight->packing.format == 0)
        kernel->base.workspace_bytes +=
            (size_t)weight_packing(call->op, call->attrs, &weight->shape).bytes;
    return true;
}

static bool run_winograd(const CpuKernel *kernel, const Buffers *buffers, Team *team,
                         Error *error) {
    (void)error;
    const WinogradPlan *plan = kernel->state;
    float *workspace = buffers->workspace;
    WinogradJob job = {.plan = plan,
                       .x = buffers->inputs[INPUT_DATA],
                       .packed = buffers->inputs[INPUT_WEIGHT],
                       .shared_taps = workspace,
                       .result = call_result(&kernel->call, buffers)};
    if (kernel->call.inputs[INPUT_WEIGHT].packing.format == 0) {
        pack_weight(&plan->weight, job.packed, workspace + packed_weight_start(plan), team);
        job.packed = workspace + packed_weight_start(plan);
    }
    if (plan->shares_taps) {
        vec_store(workspace + shared_floats(plan), vec_zero());
        team_run(team, panel_count(&plan->weight) * WINOGRAD_SPAN, evaluate_shared_line, &job);
    }
    team_run(team, plan->runs * plan->bands, run_task, &job);
    return true;
}

const CpuKernelType SIMD_NAME(winograd_kernel) = {.name = "conv_winograd_" SIMD_TITLE,
                                                  .op = OP_CONV,
                                                  .is_winograd = true,
                                                  .accepts = winograd_suits,
                                                  .prepare = prepare_winograd,
                                                  .run = run_winograd};

const CpuKernelType SIMD_NAME(winograd_transpose_kernel) = {
    .name = "conv_transpose_winograd_" SIMD_TITLE,
    .op = OP_CONV_TRANSPOSE,
    .is_winograd = true,
    .accepts = winograd_suits,
    .prepare = prepare_winograd,
    .run = run_winograd};
