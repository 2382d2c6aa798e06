/* Gather and scatter of single elements along one axis. */
#include "kernels/cpu/copy.h"
#include "kernels/portable/bodies/positions.h"
#include "kernels/portable/indices.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/rows.h"
#include "kernels/portable/walk.h"

typedef struct {
    Walk walk;              /* over the indices; its operand is the data at index 0 */
    int64_t length, stride; /* of the indexed axis */
} ElementPlan;

static ElementPlan describe(const Call *call) {
    int axis = call->attrs->axis;
    ElementPlan plan;
    walk_start(&plan.walk, &call->inputs[1].shape);
    int64_t *strides = walk_add(&plan.walk, &call->inputs[0]);
    plan.length = call->inputs[0].shape.dim[axis];
    plan.stride = strides[axis];
    strides[axis] = 0;
    walk_simplify(&plan.walk);
    return plan;
}

/* Takes the elements [begin, end) of the indices. */
SPECIALIZED void move_elements(const Work *work, int64_t begin, int64_t end, bool scatters,
                               size_t size) {
    const ElementPlan *plan = work->state;
    const int64_t *indices = work->in[1];
    const char *from = work->in[scatters ? 2 : 0];
    char *to = work->out[0];
    int64_t step = walk_step(&plan->walk, 0), length = plan->length, stride = plan->stride;
    Combine combine = work->attrs->combine;
    Cursor cursor = cursor_at(&plan->walk, begin);
    for (int64_t run; begin < end; begin += run, cursor_advance(&cursor, run)) {
        run = cursor_run(&cursor, end - begin);
        for (int64_t i = begin, offset = cursor.offset[0]; i < begin + run; i++, offset += step) {
            size_t indexed = (size_t)(offset + index_position(indices[i], length) * stride) * size;
            size_t listed = (size_t)i * size;
            if (!scatters)
                copy_bytes(to + listed, from + indexed, size);
            else if (combine == COMBINE_REPLACE)
                copy_bytes(to + indexed, from + listed, size);
            else
                combine_row(combine, work->outputs[0].dtype, to + indexed, from + listed, 1);
        }
    }
}

static void gather_elements(const Work *work, int64_t begin, int64_t end) {
    size_t size = dtype_size(work->outputs[0].dtype);
    if (size == sizeof(float))
        move_elements(work, begin, end, false, sizeof(float));
    else
        move_elements(work, begin, end, false, size);
}

static bool prepare_gather_elements(CpuKernel *kernel, Error *error) {
    ElementPlan plan = describe(&kernel->call);
    int64_t elements = shape_elements(&plan.walk.shape);
    return divide_work(kernel, &(Division){gather_elements, elements, 1, WITH_STATE(plan)}, error);
}

static bool run_gather_elements(const CpuKernel *kernel, const Buffers *buffers, Team *team,
                                Error *error) {
    Indices indices = single_indices(&kernel->call, buffers, kernel->call.attrs->axis);
    return check_indices(&indices, team, error) && run_work(kernel, buffers, team, error);
}

/* Threads divide the axes before the indexed one, across which nothing can collide. */
static void scatter_blocks(const Work *work, int64_t begin, int64_t end) {
    const Shape *indices = &work->inputs[1].shape;
    int64_t block = shape_span(indices, work->attrs->axis, indices->rank);
    move_elements(work, begin * block, end * block, true, dtype_size(work->outputs[0].dtype));
}

static bool prepare_scatter_elements(CpuKernel *kernel, Error *error) {
    ElementPlan plan = describe(&kernel->call);
    const Shape *indices = &kernel->call.inputs[1].shape;
    int axis = kernel->call.attrs->axis;
    double cost = 2 * (double)shape_span(indices, axis, indices->rank);
    Division division = {scatter_blocks, shape_span(indices, 0, axis), cost, WITH_STATE(plan)};
    return divide_work(kernel, &division, error);
}

static bool run_scatter_elements(const CpuKernel *kernel, const Buffers *buffers, Team *team,
                                 Error *error) {
    Indices indices = single_indices(&kernel->call, buffers, kernel->call.attrs->axis);
    if (!check_indices(&indices, team, error))
        return false;
    size_t bytes = dense_bytes(&kernel->call.outputs[0]);
    team_copy_bytes(team, buffers->outputs[0], buffers->inputs[0], bytes);
    return run_work(kernel, buffers, team, error);
}

PORTABLE_KERNEL(GATHER_ELEMENTS, gather_elements, run_gather_elements);
PORTABLE_KERNEL(SCATTER_ELEMENTS, scatter_elements, run_scatter_elements);
