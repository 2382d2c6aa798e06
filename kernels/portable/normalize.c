/* Normalization. The variance comes from a second pass, so a large mean costs it no digits. */
#include "kernels/portable/bodies/elements.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/walk.h"

enum { DATA, SCALE, BIAS };

typedef struct {
    Walk groups, members;
    int64_t size; /* of a group */
} Normalization;

/* The mean of a group's distances from `centre`, or of their squares. */
static double moment(const Work *work, const Cursor *group, double centre, bool squares) {
    const Normalization *plan = work->state;
    Cursor member = cursor_at(&plan->members, 0);
    double total = 0;
    for (int64_t i = 0; i < plan->size; i++, cursor_advance(&member, 1)) {
        int64_t offset = group->offset[DATA] + member.offset[DATA];
        double distance = load_real(work->inputs[DATA].dtype, work->in[DATA], offset) - centre;
        total += squares ? distance * distance : distance;
    }
    return total / (double)plan->size;
}

static double element_or(const Work *work, int input, const Cursor *group, const Cursor *member,
                         double absent) {
    if (!has_input(work, input))
        return absent;
    int64_t offset = group->offset[input] + member->offset[input];
    return load_real(work->inputs[input].dtype, work->in[input], offset);
}

static void normalize_group(const Work *work, const Cursor *group) {
    const Normalization *plan = work->state;
    const Normalize *attrs = &work->attrs->normalize;
    double mean = attrs->root_mean_square ? 0 : moment(work, group, 0, false);
    double factor = 1 / sqrt(moment(work, group, mean, true) + attrs->epsilon);
    Cursor member = cursor_at(&plan->members, 0);
    for (int64_t i = 0; i < plan->size; i++, cursor_advance(&member, 1)) {
        double y = (element_or(work, DATA, group, &member, 0) - mean) * factor;
        y = y * element_or(work, SCALE, group, &member, 1) +
            element_or(work, BIAS, group, &member, 0);
        store_real(work->outputs[0].dtype, work->out[0], group->offset[DATA] + member.offset[DATA],
                   y);
    }
}

static void normalize_groups(const Work *work, int64_t begin, int64_t end) {
    const Normalization *plan = work->state;
    Cursor group = cursor_at(&plan->groups, begin);
    for (int64_t i = begin; i < end; i++, cursor_advance(&group, 1))
        normalize_group(work, &group);
}

static bool prepare_normalize(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    Walk all;
    walk_start(&all, &call->inputs[DATA].shape);
    for (int i = 0; i < call->input_count; i++)
        walk_add(&all, call->inputs[i].dtype != DTYPE_NONE ? &call->inputs[i] : &(Operand){0});
    Normalization plan;
    walk_split(&all, call->attrs->axes, &plan.members, &plan.groups);
    plan.size = shape_elements(&plan.members.shape);
    Division division = {normalize_groups, shape_elements(&plan.groups.shape),
                         10 * (double)plan.size, WITH_STATE(plan)};
    return divide_work(kernel, &division, error);
}

PORTABLE_KERNEL(NORMALIZE, normalize, run_work);
