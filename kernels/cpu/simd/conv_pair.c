/* A pointwise conv and the depthwise conv after it, joined through the cache.
 *
 * A task takes a box of one picture's outputs. For one panel of channels at a time it makes the
 * pixels under the box, the *middle*, in scratch memory, and slides the window over them. Pixels
 * under two boxes are made twice. The microkernels and the bits are those of the two convs. */
#include "kernels/cpu/simd/conv_pair.h"

#include "kernels/cpu/simd/conv_box.h"
#include "kernels/cpu/simd/kernels.h"

#include <stdalign.h>

enum {
    ALONG_Y = CONV_AXES - 2,
    ALONG_X = CONV_AXES - 1,
    MIDDLE_PIXELS = 1024,
    LONGEST_SIDE = 7,        /* of a window with its dilation, and of a stride */
    DEEPEST = 512,           /* pointwise sum */
    DEEPEST_CUT = 64,        /* where the middle has to be cut into boxes, which overlap */
    SHORTEST_TASK = 1 << 18, /* in multiplications */
    LONG_TASK = 1 << 23,
    TASKS_PER_THREAD = 4,
};

typedef struct {
    ConvPlan *slide; /* of the depthwise conv, with the strides of the middle */
    Slide slides[2];
    int64_t middle_width;
} PairPlan;

typedef struct {
    Box box;
    Row rows[MIDDLE_PIXELS];
    alignas(LINE_BYTES) float middle[MIDDLE_PIXELS * PANEL_COLUMNS];
} Desk;

_Static_assert(sizeof(Desk) <= SCRATCH_BYTES, "it is kept in scratch memory");

typedef struct {
    const PairPlan *plan;
    const Call *call;
    const Buffers *buffers;
} PairJob;

bool pair_pays(const Node *pointwise, const Node *depthwise) {
    const Window *window = &depthwise->attrs.window;
    const Dim *x = pointwise->inputs[INPUT_DATA]->type.shape.dim;
    for (int axis = 0; axis < 2; axis++) {
        int64_t extent = (window->size[axis] - 1) * window->dilation[axis] + 1;
        if (x[1 + axis] == 0 || extent > LONGEST_SIDE || window->stride[axis] > extent ||
            max_int(window->pad_before[axis], window->pad_after[axis]) >= extent)
            return false;
    }
    return depthwise->attrs.groups >= VEC_LANES &&
           x[3] <= (x[1] * x[2] <= MIDDLE_PIXELS ? DEEPEST : DEEPEST_CUT);
}

/* How many inputs lie under so many outputs, at most. */
static int64_t inputs_under(const Slide *slide, int64_t outputs) {
    return min_int((outputs - 1) * slide->stride + (slide->size - 1) * slide->dilation + 1,
                   slide->input);
}

static int64_t longest_cut(const Slide *slide, int64_t cuts) {
    return divide_up(slide->output, cuts);
}

/* Cuts the longer side of the boxes until they fit. */
static void cut_boxes(PairPlan *plan) {
    ConvAxis *axes = plan->slide->axes;
    int64_t cuts[2] = {1, 1}, outputs[2], inputs[2];
    for (;; cuts[2 * outputs[0] < outputs[1]]++) {
        for (int axis = 0; axis < 2; axis++) {
            outputs[axis] = longest_cut(&plan->slides[axis], cuts[axis]);
            inputs[axis] = inputs_under(&plan->slides[axis], outputs[axis]);
        }
        if (inputs[0] * inputs[1] <= MIDDLE_PIXELS && outputs[0] * outputs[1] <= MAX_BOX_PIXELS)
            break;
    }
    plan->middle_width = inputs[1];
    axes[0].cuts = axes[0].taps.length;
    axes[ALONG_Y].cuts = cuts[0];
    axes[ALONG_X].cuts = cuts[1];
    axes[0].input_stride = 0;
    axes[ALONG_Y].input_stride = plan->middle_width * PANEL_COLUMNS;
    axes[ALONG_X].input_stride = PANEL_COLUMNS;
    plan->slide->boxes = axes[0].cuts * cuts[0] * cuts[1];
}

static void cut_bands(ConvPlan *slide, const Call *call, int threads) {
    const Shape *x = &call->inputs[INPUT_DATA].shape;
    int64_t panels = panel_count(&slide->weight), pixels = shape_span(x, 0, 3);
    double work =
        (double)pixels * (double)slide->weight.columns * (double)(x->dim[3] + slide->weight.taps);
    /* Each band lists its box and reads the input again, so a thread gets several only if long. */
    double each = threads > 1 ? fmin(1 + work / threads / LONG_TASK, TASKS_PER_THREAD) : 1;
    int64_t tasks = (int64_t)fmin(threads * floor(each), 1 + work / SHORTEST_TASK);
    slide->bands = min_int(divide_up(tasks, slide->boxes), panels);
    while (slide->bands < panels && tasks >= threads &&
           slide->bands * slide->boxes % threads != 0 && slide->bands * slide->boxes < 4 * tasks)
        slide->bands++;
}

static bool prepare_pair(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    Operand inputs[] = {call->inputs[INPUT_DATA], call->inputs[INPUT_WEIGHT]};
    inputs[INPUT_DATA].shape.dim[3] = inputs[INPUT_DATA].pitch = call->attrs->groups;
    const Call depthwise = {OP_CONV, call->attrs, COUNT_OF(inputs), 1, inputs, call->outputs};
    PairPlan *plan = kernel->state = ARENA_NEW(&kernel->arena, PairPlan, 1);
    if (plan)
        plan->slide = plan_conv(&depthwise, 1, &kernel->arena);
    if (!plan || !plan->slide)
        return FAIL_MEMORY(error);
    for (int axis = 0; axis < 2; axis++)
        plan->slides[axis] =
            slide_along(&call->attrs->window, axis, &inputs->shape, &call->outputs->shape);
    cut_boxes(plan);
    cut_bands(plan->slide, call, kernel->threads);
    return true;
}

/* Lists the rows of the pointwise product and gives their number. The box's rows come to count
 * from the middle's corner. */
static int open_middle(const PairJob *job, Desk *desk) {
    const PairPlan *plan = job->plan;
    Box *box = &desk->box;
    int64_t begin[2], end[2];
    for (int axis = 0; axis < 2; axis++) {
        const Slide *slide = &plan->slides[axis];
        int64_t last = (box->end[ALONG_Y + axis] - 1) * slide->stride - slide->pad_before;
        begin[axis] = max_int(box->begin[ALONG_Y + axis] * slide->stride - slide->pad_before, 0);
        end[axis] = min_int(last + (slide->size - 1) * slide->dilation + 1, slide->input);
    }
    const int64_t corner = (begin[0] * plan->middle_width + begin[1]) * PANEL_COLUMNS;
    for (int i = 0; i < box->row_count; i++)
        box->rows[i].offset = max_int(box->rows[i].offset - corner, 0);

    const int64_t pitch = job->call->inputs[INPUT_DATA].pitch;
    int count = 0;
    for (int64_t y = begin[0]; y < end[0]; y++) {
        int64_t line = (box->begin[0] * plan->slides[0].input + y) * plan->slides[1].input;
        int64_t place = (y - begin[0]) * plan->middle_width - begin[1];
        for (int64_t x = begin[1]; x < end[1]; x++)
            desk->rows[count++] = (Row){(line + x) * pitch, place + x};
    }
    return count;
}

static void run_task(void *context, int64_t task, void *scratch) {
    const PairJob *job = context;
    const ConvPlan *slide = job->plan->slide;
    const void *const *inputs = (const void *const *)job->buffers->inputs;
    const int64_t depth = operand_row(&job->call->inputs[INPUT_DATA]), taps = slide->weight.taps;
    Desk *desk = scratch;
    open_box(slide, task / slide->bands, &desk->box);
    /* The few taps of all the regions fit at once. */
    const int regions = list_segments(slide, &(Block){.last = taps}, 0, &desk->box);

    const Segment channels = {.length = (int32_t)depth};
    Product first = {.a = inputs[INPUT_DATA],
                     .rows = desk->rows,
                     .row_count = open_middle(job, desk),
                     .segments = &channels,
                     .segment_count = 1,
                     .result = {.y = desk->middle,
                                .y_pitch = PANEL_COLUMNS,
                                .epilogue = job->call->attrs->pointwise_epilogue},
                     .finishes = true};
    first.prefetch.step = prefetch_step(&first, depth * PANEL_COLUMNS);
    Product second = {.a = desk->middle, .finishes = true, .lane_groups = {1, 1}};
    const Result result = call_result(job->call, job->buffers);

    const int64_t panels = panel_count(&slide->weight), band = task % slide->bands;
    for (int64_t i = band * panels / slide->bands; i < (band + 1) * panels / slide->bands; i++) {
        const Panel panel = find_panel(&slide->weight, i);
        first.columns = second.columns = panel.columns;
        first.panel = (const float *)inputs[INPUT_POINTWISE_WEIGHT] + panel.column * depth;
        first.prefetch.address = (uintptr_t)(first.panel + panel.columns * depth);
        if (job->call->inputs[INPUT_POINTWISE_BIAS].dtype != DTYPE_NONE)
            first.result.bias = (const float *)inputs[INPUT_POINTWISE_BIAS] + panel.column;
        multiply_panel(&first);
        second.panel = (const float *)inputs[INPUT_WEIGHT] + panel.column * taps;
        second.result = result_at(&result, 0, panel.column);
        multiply_regions(slide, &desk->box, 0, regions, &second);
    }
}

static bool run_pair(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    PairJob job = {kernel->state, &kernel->call, buffers};
    team_run(team, job.plan->slide->boxes * job.plan->slide->bands, run_task, &job);
    return true;
}

const CpuKernelType SIMD_NAME(conv_pair_kernel) = {
    .name = "conv_pair_" SIMD_TITLE, .op = OP_CONV_PAIR, .prepare = prepare_pair, .run = run_pair};
