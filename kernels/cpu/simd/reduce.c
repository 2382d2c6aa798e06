/* Sums, minima and maxima of float32. */
#include "kernels/cpu/simd/reduction.h"
#include "kernels/cpu/simd/streaming.h"

typedef struct {
    const Reduction *view;
    Statistic statistic;
    const float *partials;
    float *output;
} Job;

static bool accepts(const Call *call) {
    Combine combine = call->attrs->combine;
    Reduction view;
    return (combine == COMBINE_SUM || combine == COMBINE_MIN || combine == COMBINE_MAX) &&
           SIMD_NAME(reduction_view)(&call->inputs[0], call->attrs->axes, &view);
}

/* Otherwise the partial results are the output. */
static bool needs_merging(const Reduction *view) {
    return view->pieces * view->parts > 1;
}

static bool prepare(CpuKernel *kernel, Error *error) {
    Reduction *view = kernel->state = ARENA_NEW(&kernel->arena, Reduction, 1);
    if (!view)
        return FAIL_MEMORY(error);
    SIMD_NAME(reduction_view)(&kernel->call.inputs[0], kernel->call.attrs->axes, view);
    if (needs_merging(view))
        kernel->base.workspace_bytes = (size_t)reduction_partials(view) * sizeof(float);
    return true;
}

static double merge(Statistic statistic, double total, double x) {
    if (statistic == STATISTIC_SUM)
        return total + x;
    return isnan(x) || (statistic == STATISTIC_MIN ? x < total : x > total) ? x : total;
}

static void merge_groups(void *context, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const Job *job = context;
    const Reduction *view = job->view;
    for (int64_t group = begin; group < end; group++) {
        const float *first = job->partials + reduction_first_partial(view, group);
        double total = job->statistic == STATISTIC_SUM ? 0 : *first;
        for (int64_t piece = 0; piece < view->pieces; piece++)
            for (int64_t part = 0; part < view->parts; part++)
                total =
                    merge(job->statistic, total, first[piece * view->kept * view->parts + part]);
        job->output[group] = (float)total;
    }
}

static bool run(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    static const Statistic statistics[] = {[COMBINE_SUM] = STATISTIC_SUM,
                                           [COMBINE_MIN] = STATISTIC_MIN,
                                           [COMBINE_MAX] = STATISTIC_MAX};
    const Reduction *view = kernel->state;
    float *partials = needs_merging(view) ? buffers->workspace : buffers->outputs[0];
    Job job = {view, statistics[kernel->call.attrs->combine], partials, buffers->outputs[0]};
    SIMD_NAME(reduction_run)(view, job.statistic, buffers->inputs[0], partials, team);
    if (needs_merging(view))
        team_run_ranges(team, view->outer * view->kept, streaming_grain(view->pieces * view->parts),
                        merge_groups, &job);
    return true;
}

const CpuKernelType SIMD_NAME(reduce_kernel) = {"reduce_" SIMD_TITLE, OP_REDUCE, accepts, prepare,
                                                run};
