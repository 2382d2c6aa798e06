/* Which convolutions Winograd's method suits, and how their work is cut into tasks. */
#include "kernels/cpu/simd/winograd.h"

enum {
    MIN_CHANNELS = 16,
    MIN_PATCHES =
        9, /* of a picture; with fewer, evaluating the taps costs what the products save */

    /* Evaluated taps are shared by the tasks if they are few enough to come from a near cache, and
     * enough patches use them. Short runs then keep the pixels in that cache too. */
    SHARED_FLOATS = VEC_LANES >= 16 ? 600000 : 300000,
    SHARING_PATCHES = 2 * MAX_RUN,
    SHORT_RUN = 3 * TILE_ROWS,
    MEDIUM_RUN = 5 * TILE_ROWS,

    /* In multiply-adds, for one number at one point. */
    TAP_COST = 8,
    PIXEL_COST = 10,
};

bool winograd_suits(const Call *call) {
    const Window *window = &call->attrs->window;
    if (call->outputs[0].dtype != DTYPE_F32 || window->rank != 2 || call->attrs->groups != 1)
        return false;
    for (int axis = 0; axis < 2; axis++) {
        if (window->size[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1)
            return false;
    }
    const Shape *y = &call->outputs[0].shape;
    int64_t channels = operand_row(&call->inputs[INPUT_DATA]);
    int64_t patches = divide_up(y->dim[1], WINOGRAD_SIDE) * divide_up(y->dim[2], WINOGRAD_SIDE);
    bool mostly_inside = 8 * y->dim[1] * y->dim[2] >= 5 * patches * WINOGRAD_OUTPUTS;
    return min_int(channels, y->dim[3]) >= MIN_CHANNELS && channels <= WINOGRAD_MAX_CHANNELS &&
           patches >= MIN_PATCHES && mostly_inside;
}

/* Of the thread that ends last. More runs repeat the work on the taps, more bands that on the
 * pixels. */
static double time_of_cut(const WinogradPlan *plan, int64_t runs, int64_t bands, int threads) {
    double patches = (double)divide_up(plan->patches, runs);
    int64_t columns =
        min_int(divide_up(panel_count(&plan->weight), bands) * PANEL_COLUMNS, plan->weight.columns);
    double task =
        patches * PIXEL_COST + (double)columns * (patches + (plan->shares_taps ? 1 : TAP_COST));
    return (double)divide_up(runs * bands, threads) * task;
}

static void cut_tasks(WinogradPlan *plan, int threads) {
    int64_t evaluated = WINOGRAD_POINTS * plan->weight.channels * plan->weight.columns;
    plan->shares_taps = evaluated <= SHARED_FLOATS && plan->patches >= SHARING_PATCHES;
    int64_t longest = MAX_RUN;
    if (plan->shares_taps)
        longest = evaluated <= SHARED_FLOATS / 4 ? SHORT_RUN : MEDIUM_RUN;
    int64_t room = WINOGRAD_ROOM / WINOGRAD_POINTS - 4 * LINE_FLOATS;
    longest = min_int(longest, room / (plan->patch_pitch + PANEL_COLUMNS));

    int64_t fewest = divide_up(plan->patches, longest);
    int64_t most_bands = min_int(panel_count(&plan->weight), threads);
    double best = INFINITY;
    for (int64_t runs = fewest; runs < fewest + threads && runs <= plan->patches; runs++) {
        for (int64_t bands = 1; bands <= most_bands; bands++) {
            double time = time_of_cut(plan, runs, bands, threads);
            if (time < best) {
                best = time;
                plan->runs = runs;
                plan->bands = bands;
            }
        }
    }
}

WinogradPlan plan_winograd(const Call *call, int threads) {
    const Operand *x = &call->inputs[INPUT_DATA], *weight = &call->inputs[INPUT_WEIGHT];
    const Shape *y = &call->outputs[0].shape;
    const int64_t *pad = call->attrs->window.pad_before;
    Packing packing = weight_packing(call->op, call->attrs, &weight->shape);
    WinogradPlan plan = {.weight = weight_layout(weight, &packing),
                         .input_height = x->shape.dim[1],
                         .input_width = x->shape.dim[2],
                         .input_pitch = x->pitch,
                         .height = y->dim[1],
                         .width = y->dim[2],
                         .pad_top = call->op == OP_CONV ? pad[0] : 2 - pad[0],
                         .pad_left = call->op == OP_CONV ? pad[1] : 2 - pad[1],
                         .patches_across = divide_up(y->dim[2], WINOGRAD_SIDE),
                         .patch_pitch = round_up(operand_row(x), VEC_LANES)};
    plan.picture_patches = divide_up(plan.height, WINOGRAD_SIDE) * plan.patches_across;
    plan.patches = y->dim[0] * plan.picture_patches;
    cut_tasks(&plan, threads);
    return plan;
}
