#include "kernels/cpu/simd/conv_plan.h"

enum {
    /* A box's input, a block of weights and the next block share the L2 cache, which is larger
     * where vectors are. */
    CACHE_FLOATS = VEC_LANES >= 16 ? 1 << 17 : 1 << 16,
    BOX_INPUT = CACHE_FLOATS / 2,
    BLOCK_WEIGHTS = CACHE_FLOATS / 4,
    NEAR_WEIGHTS = 1 << 12, /* half of an L1 cache */

    BOX_FOR_REUSE = 128, /* the pixels that hide the fetching of a weight, whatever their size */
    BOX_TO_HALVE = 8 * TILE_ROWS,
    TASK_MULTIPLIES = 1 << 19, /* a task of fewer is not halved */
    LANE_GROUP_COST = 4,       /* of a multiplication that needs a load of its own */
    TASKS_PER_THREAD = 4,
};

static bool is_pointwise(const Call *call) {
    return call->op == OP_MATMUL || window_is_pointwise(&call->attrs->window);
}

static void find_slides(const Call *call, Slide *slides) {
    const Shape *x = &call->inputs[INPUT_DATA].shape, *y = &call->outputs[0].shape;
    for (int axis = 0; axis < CONV_AXES; axis++)
        slides[axis] = plain_slide(1);
    if (is_pointwise(call)) {
        slides[CONV_AXES - 1] = plain_slide(shape_span(y, 0, y->rank - 1));
        return;
    }
    const Window *window = &call->attrs->window;
    slides[0] = plain_slide(y->dim[0]);
    for (int axis = 0; axis < window->rank; axis++) {
        Slide *slide = &slides[CONV_AXES - window->rank + axis];
        *slide = slide_along(window, axis, x, y);
        slide->transposed = call->op == OP_CONV_TRANSPOSE;
    }
}

static bool plan_axes(ConvPlan *plan, const Call *call, Arena *arena) {
    Slide slides[CONV_AXES];
    find_slides(call, slides);
    ConvAxis next = {.input_stride = plan->weight.channels > 0 ? call->inputs[INPUT_DATA].pitch : 0,
                     .output_stride = 1,
                     .depth_stride = plan->weight.channels};
    for (int axis = CONV_AXES - 1; axis >= 0; axis--) {
        plan->axes[axis] = next;
        if (!find_taps(&slides[axis], arena, &plan->axes[axis].taps))
            return false;
        next.input_stride *= slides[axis].input;
        next.output_stride *= slides[axis].output;
        next.depth_stride *= slides[axis].size;
    }
    return true;
}

/* Boxes of at most `pixels`: whole along the inner axes, and cut along the outer ones,
 * if it costs little into a number that the threads share evenly. */
static void cut_boxes(ConvPlan *plan, int64_t pixels, int threads) {
    plan->boxes = 1;
    for (int axis = 0; axis < CONV_AXES; axis++) {
        ConvAxis *cut = &plan->axes[axis];
        cut->cuts = divide_up(cut->taps.length, max_int(pixels / cut->output_stride, 1));
        if (cut->cuts > threads && plan->boxes == 1)
            cut->cuts = min_int(round_up(cut->cuts, threads), cut->taps.length);
        plan->boxes *= cut->cuts;
    }
}

typedef struct {
    int64_t pixels, panels;
} Extent;

/* Halves a task until there are enough for the threads to end together. It cuts the larger operand
 * first, so that each thread reads only its share of that. */
static Extent refine_task(const ConvPlan *plan, Extent whole, Extent task, int threads) {
    int64_t columns = min_int(plan->weight.columns, PANEL_COLUMNS);
    int64_t cost = plan->weight.lane_groups.columns > 0 ? LANE_GROUP_COST : 1;
    int64_t fewest_outputs = TASK_MULTIPLIES / cost / max_int(weight_depth(&plan->weight), 1);
    while (threads > 1 && task.pixels * task.panels * columns > fewest_outputs) {
        int64_t tasks = divide_up(whole.pixels, task.pixels) * divide_up(whole.panels, task.panels);
        if (tasks >= (int64_t)threads * TASKS_PER_THREAD)
            break;
        /* Under a large weight a smaller box stalls on memory, which only evenness is worth. */
        bool halves_box =
            task.pixels >= BOX_TO_HALVE && !(plan->bands_outside && tasks % threads == 0);
        if (task.panels > 1 && (plan->bands_outside || !halves_box))
            task.panels = divide_up(task.panels, 2);
        else if (halves_box)
            task.pixels = divide_up(task.pixels, 2);
        else
            break;
    }
    return task;
}

static void plan_tasks(ConvPlan *plan, int64_t input_elements, int threads) {
    const WeightLayout *weight = &plan->weight;
    Extent whole = {plan->axes[0].taps.length * plan->axes[0].output_stride, panel_count(weight)};
    int64_t depth = max_int(weight_depth(weight), 1);
    int64_t columns = min_int(weight->columns, PANEL_COLUMNS);

    /* Blocks of one depth. As a multiple of VEC_LANES it cuts no tap of a lane group. */
    int64_t deepest = min_int(BLOCK_WEIGHTS / columns, MAX_BLOCK_DEPTH);
    plan->block_depth = round_up(divide_up(depth, divide_up(depth, deepest)), VEC_LANES);
    plan->tile_panels = NEAR_WEIGHTS / (depth * columns);
    /* Threads that divide the pixels also find them in their own caches from layer to layer. */
    int64_t all_columns = weight->columns * weight->groups;
    plan->bands_outside = depth * all_columns > input_elements + whole.pixels * all_columns;

    int64_t cached_pixels = BOX_INPUT / max_int(input_elements / whole.pixels, 1);
    Extent task = {min_int(max_int(cached_pixels, BOX_FOR_REUSE), MAX_BOX_PIXELS),
                   depth <= deepest ? BLOCK_WEIGHTS / (depth * columns) : 1};
    task = (Extent){min_int(task.pixels, whole.pixels), min_int(task.panels, whole.panels)};
    task = refine_task(plan, whole, task, threads);

    plan->bands = divide_up(whole.panels, task.panels);
    plan->band_panels = divide_up(whole.panels, plan->bands);
    cut_boxes(plan, task.pixels, threads);
}

ConvPlan *plan_conv(const Call *call, int threads, Arena *arena) {
    ConvPlan *plan = ARENA_NEW(arena, ConvPlan, 1);
    if (!plan)
        return NULL;
    const Operand *weight = &call->inputs[INPUT_WEIGHT];
    Packing packing = weight_packing(call->op, call->attrs, &weight->shape);
    plan->weight = weight_layout(weight, &packing);
    if (!plan_axes(plan, call, arena))
        return NULL;
    plan_tasks(plan, shape_elements(&call->inputs[INPUT_DATA].shape), threads);
    return plan;
}
