#include "kernels/portable/work.h"

#include <string.h>

/* Less than this is not worth handing to another thread. */
#define TASK_NANOSECONDS 3000.0

typedef struct {
    WorkRange range;
    int64_t items, grain;
    int64_t lanes, lane_bytes; /* of the workspace, for memory that the scratch cannot hold */
    _Alignas(max_align_t) char state[];
} Plan;

bool divide_work(CpuKernel *kernel, const Division *division, Error *error) {
    Plan *plan = arena_array(&kernel->arena, 1, sizeof(Plan) + division->state_bytes);
    if (!plan)
        return FAIL_MEMORY(error);
    plan->range = division->range;
    plan->items = division->items;
    plan->grain = 1 + (int64_t)(TASK_NANOSECONDS / (division->nanoseconds + 0.01));
    if (division->state)
        memcpy(plan->state, division->state, division->state_bytes);
    if (division->memory_bytes > SCRATCH_BYTES) {
        plan->lanes = min_int(kernel->threads, plan->items);
        plan->lane_bytes = round_up((int64_t)division->memory_bytes, BUFFER_ALIGNMENT);
        kernel->base.workspace_bytes = (size_t)(plan->lanes * plan->lane_bytes);
    }
    kernel->state = plan;
    return true;
}

typedef struct {
    const Plan *plan;
    Work work;
} Launch;

static void run_range(void *context, int64_t begin, int64_t end, void *scratch) {
    const Launch *launch = context;
    Work work = launch->work;
    work.memory = scratch;
    launch->plan->range(&work, begin, end);
}

static void run_lane(void *context, int64_t lane, void *scratch) {
    (void)scratch;
    const Launch *launch = context;
    const Plan *plan = launch->plan;
    run_range(context, plan->items * lane / plan->lanes, plan->items * (lane + 1) / plan->lanes,
              (char *)launch->work.memory + lane * plan->lane_bytes);
}

bool run_work(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    const Plan *plan = kernel->state;
    const Call *call = &kernel->call;
    Launch launch = {plan,
                     {call->attrs, call->input_count, call->inputs, call->outputs, buffers->inputs,
                      buffers->outputs, plan->state, buffers->workspace}};
    if (plan->lanes > 0)
        team_run(team, plan->lanes, run_lane, &launch);
    else
        team_run_ranges(team, plan->items, plan->grain, run_range, &launch);
    return true;
}
