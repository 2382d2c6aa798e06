/* Layer, instance, group and RMS normalization of float32.
 *
 * In general it finds each group's mean and deviation and then applies them as a map. Short rows
 * with a plain scale and bias are finished while they are in the cache. Both ways round
 * alike, since cutting a batch can turn the one case into the other. */
#include "kernels/cpu/simd/map.h"
#include "kernels/cpu/simd/reduction.h"
#include "kernels/cpu/simd/streaming.h"

enum { DATA, SCALE, BIAS, INPUTS };

typedef struct {
    Reduction view;
    Normalize attrs;
    bool has[INPUTS];
    const MapPlan *map; /* null when it goes by rows */
} Plan;

typedef struct {
    const Plan *plan;
    const float *inputs[INPUTS];
    float *output;
    float *partials, *means, *factors;
} Job;

/* A group is normalized as (x - mean) * factor. */
typedef struct {
    float mean, factor;
} Standard;

static Statistic statistic(const Plan *plan) {
    return plan->attrs.root_mean_square ? STATISTIC_SQUARES : STATISTIC_MOMENTS;
}

/* Over one group: the sums of x - origin and of its square. */
typedef struct {
    double origin, sum, squares;
} Sums;

static inline void add_stretch(Sums *sums, const Plan *plan, const float *values, int64_t spacing,
                               int64_t length) {
    if (plan->attrs.root_mean_square) {
        sums->squares += *values;
        return;
    }
    double shift = values[MOMENT_CENTER * spacing] - sums->origin;
    double deviations = values[MOMENT_DEVIATIONS * spacing];
    sums->sum += deviations + (double)length * shift;
    sums->squares +=
        values[MOMENT_SQUARES * spacing] + shift * (2 * deviations + (double)length * shift);
}

/* The origin is the first stretch's mean. That is so close to the group's that the subtraction for
 * the variance cancels nothing of note in double. */
static inline Sums start_sums(const Plan *plan, const float *first) {
    return (Sums){.origin = plan->attrs.root_mean_square ? 0 : *first};
}

static inline Standard finish_sums(const Sums *sums, const Plan *plan) {
    double share = 1.0 / (double)(plan->view.rows * plan->view.inner);
    double shift = sums->sum * share, variance = sums->squares * share - shift * shift;
    return (Standard){(float)(sums->origin + shift),
                      (float)(1 / sqrt((variance < 0 ? 0 : variance) + plan->attrs.epsilon))};
}

static void merge_groups(void *context, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const Job *job = context;
    const Reduction *view = &job->plan->view;
    int64_t spacing = reduction_partials(view);
    for (int64_t group = begin; group < end; group++) {
        const float *first = job->partials + reduction_first_partial(view, group);
        Sums sums = start_sums(job->plan, first);
        for (int64_t piece = 0; piece < view->pieces; piece++) {
            int64_t rows = min_int(view->rows - piece * view->piece_rows, view->piece_rows);
            for (int64_t part = 0; part < view->parts; part++) {
                int64_t length = min_int(view->inner - part * view->part_length, view->part_length);
                add_stretch(&sums, job->plan, first + piece * view->kept * view->parts + part,
                            spacing, rows * length);
            }
        }
        Standard standard = finish_sums(&sums, job->plan);
        job->means[group] = standard.mean;
        job->factors[group] = standard.factor;
    }
}

static void apply_row(const Job *job, int64_t row, Standard standard) {
    int64_t length = job->plan->view.inner;
    const float *x = job->inputs[DATA] + row * length, *scale = job->inputs[SCALE],
                *bias = job->inputs[BIAS];
    float *y = job->output + row * length;
    for (int64_t i = 0; i < length; i += VEC_LANES) {
        Vec v = (vec_load_upto(x + i, length - i) - standard.mean) * standard.factor;
        if (scale)
            v *= vec_load_upto(scale + i, length - i);
        if (bias)
            v += vec_load_upto(bias + i, length - i);
        vec_store_upto(y + i, v, length - i);
    }
}

static void normalize_rows(void *context, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const Job *job = context;
    const Plan *plan = job->plan;
    int64_t length = plan->view.inner, step = rows_together(length);
    for (int64_t first = begin; first < end; first += step) {
        int64_t rows = min_int(step, end - first);
        float values[MOST_ROWS_TOGETHER][MOMENT_COUNT];
        Standard standards[MOST_ROWS_TOGETHER];
        for (int64_t i = 0; i < rows; i++)
            SIMD_NAME(reduce_stretch)
        (statistic(plan), job->inputs[DATA] + (first + i) * length, length, values[i], 1);
        for (int64_t i = 0; i < rows; i++) {
            Sums sums = start_sums(plan, values[i]);
            add_stretch(&sums, plan, values[i], 1, length);
            standards[i] = finish_sums(&sums, plan);
        }
        for (int64_t i = 0; i < rows; i++)
            apply_row(job, first + i, standards[i]);
    }
}

static bool accepts(const Call *call) {
    Reduction view;
    return SIMD_NAME(reduction_view)(&call->inputs[DATA], call->attrs->axes, &view);
}

/* The input's shape with 1 for the axes in the mask. */
static Shape collapsed_shape(const Call *call, uint32_t axes) {
    Shape shape = call->inputs[DATA].shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if ((axes >> axis) & 1)
            shape.dim[axis] = 1;
    return shape;
}

static bool goes_by_rows(const Plan *plan, const Call *call) {
    Shape row = collapsed_shape(call, ~call->attrs->axes);
    for (int input = SCALE; input < INPUTS; input++)
        if (plan->has[input] && !shape_equal(&call->inputs[input].shape, &row))
            return false;
    return plan->view.rows == 1 && plan->view.parts == 1;
}

/* The map's inputs are x, then the means, the factors, and the scale and bias that there are. */
static const MapPlan *plan_map(const Plan *plan, CpuKernel *kernel) {
    const Call *call = &kernel->call;
    Operand groups = dense_operand(
        &(Type){.dtype = DTYPE_F32, .shape = collapsed_shape(call, call->attrs->axes)});
    Operand inputs[INPUTS + 2] = {call->inputs[DATA], groups, groups};
    Instruction code[INPUTS + 1] = {{.fn = FN_SUB}, {.fn = FN_MUL}};
    int count = 3;
    for (int input = SCALE; input < INPUTS; input++) {
        if (plan->has[input]) {
            code[count - 1].fn = input == SCALE ? FN_MUL : FN_ADD;
            inputs[count++] = call->inputs[input];
        }
    }
    for (int i = 0; i < count - 1; i++)
        code[i] = (Instruction){code[i].fn, DTYPE_F32, {i == 0 ? 0 : count + i - 1, i + 1}};
    return SIMD_NAME(map_plan)(&kernel->arena, &(Program){count - 1, code}, inputs, count,
                               call->outputs);
}

static bool prepare(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    Plan *plan = kernel->state = ARENA_NEW(&kernel->arena, Plan, 1);
    if (!plan)
        return FAIL_MEMORY(error);
    SIMD_NAME(reduction_view)(&call->inputs[DATA], call->attrs->axes, &plan->view);
    plan->attrs = call->attrs->normalize;
    for (int input = 0; input < INPUTS; input++)
        plan->has[input] = input < call->input_count && call->inputs[input].dtype != DTYPE_NONE;
    if (goes_by_rows(plan, call))
        return true;
    int64_t floats =
        2 * plan->view.outer * plan->view.kept + MOMENT_COUNT * reduction_partials(&plan->view);
    kernel->base.workspace_bytes = (size_t)floats * sizeof(float);
    plan->map = plan_map(plan, kernel);
    return plan->map || FAIL_MEMORY(error);
}

static void normalize_groups(Job *job, float *workspace, Team *team) {
    const Reduction *view = &job->plan->view;
    int64_t groups = view->outer * view->kept;
    job->means = workspace;
    job->factors = workspace + groups;
    job->partials = workspace + 2 * groups;
    SIMD_NAME(reduction_run)(view, statistic(job->plan), job->inputs[DATA], job->partials, team);
    team_run_ranges(team, groups, streaming_grain(VEC_LANES * view->pieces * view->parts),
                    merge_groups, job);

    const float *scale = job->inputs[SCALE], *bias = job->inputs[BIAS];
    const void *inputs[] = {job->inputs[DATA], job->means, job->factors, scale ? scale : bias,
                            bias};
    SIMD_NAME(map_run)(job->plan->map, inputs, job->output, team);
}

static bool run(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    const Plan *plan = kernel->state;
    Job job = {.plan = plan, .output = buffers->outputs[0]};
    for (int input = 0; input < INPUTS; input++)
        job.inputs[input] = plan->has[input] ? buffers->inputs[input] : NULL;
    if (plan->map)
        normalize_groups(&job, buffers->workspace, team);
    else
        team_run_ranges(team, plan->view.kept, streaming_grain(plan->view.inner), normalize_rows,
                        &job);
    return true;
}

const CpuKernelType SIMD_NAME(normalize_kernel) = {"normalize_" SIMD_TITLE, OP_NORMALIZE, accepts,
                                                   prepare, run};
