/* Gather and scatter of whole slices. */
#include "kernels/cpu/copy.h"
#include "kernels/portable/bodies/positions.h"
#include "kernels/portable/indices.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/rows.h"

/* The data is [batch, outer, slices, slice], the indices are [batch, rows, width], and the result
 * is [batch, outer, rows, slice]. */
typedef struct {
    int64_t outer, slices, rows;
    int width;
    const int64_t *lengths; /* of the indexed axes */
    size_t slice_bytes;
} Gather;

SPECIALIZED void gather_slices_of(const Work *work, int64_t begin, int64_t end, int width,
                                  size_t bytes) {
    const Gather gather = *(const Gather *)work->state;
    int64_t row = begin % gather.rows, table = begin / gather.rows, outer = table % gather.outer;
    const int64_t *indices = work->in[1];
    int64_t first_row = table / gather.outer * gather.rows;
    const char *data = (const char *)work->in[0] + (size_t)(table * gather.slices) * bytes;
    char *y = work->out[0];
    for (int64_t i = begin; i < end; i++) {
        const int64_t *index = width > 0 ? indices + (first_row + row) * width : NULL;
        size_t slice = (size_t)indexed_position(index, gather.lengths, width);
        copy_bytes(y + (size_t)i * bytes, data + slice * bytes, bytes);
        if (++row < gather.rows)
            continue;
        row = 0;
        data += (size_t)gather.slices * bytes;
        if (++outer == gather.outer) {
            outer = 0;
            first_row += gather.rows;
        }
    }
}

static void gather_slices(const Work *work, int64_t begin, int64_t end) {
    const Gather *gather = work->state;
    if (gather->width == 1 && gather->slice_bytes == sizeof(float))
        gather_slices_of(work, begin, end, 1, sizeof(float));
    else
        gather_slices_of(work, begin, end, gather->width, gather->slice_bytes);
}

/* For slices so long that one is worth sharing. */
static void gather_bytes(const Work *work, int64_t begin, int64_t end) {
    const Gather *gather = work->state;
    int64_t bytes = (int64_t)gather->slice_bytes;
    for (int64_t run; begin < end; begin += run) {
        int64_t i = begin / bytes, skipped = begin % bytes, table = i / gather->rows;
        int64_t row = table / gather->outer * gather->rows + i % gather->rows;
        const int64_t *index = gather->width > 0 ? input_at(work, 1, row * gather->width) : NULL;
        int64_t slice =
            table * gather->slices + indexed_position(index, gather->lengths, gather->width);
        run = min_int(bytes - skipped, end - begin);
        memcpy((char *)work->out[0] + begin, (const char *)work->in[0] + slice * bytes + skipped,
               (size_t)run);
    }
}

static Gather describe_gather(const Call *call, int batch_axes, int axis) {
    const Shape *data = &call->inputs[0].shape, *indices = &call->inputs[1].shape;
    int width = (int)operand_row(&call->inputs[1]);
    int64_t slice = shape_span(data, axis + width, data->rank);
    return (Gather){.outer = shape_span(data, batch_axes, axis),
                    .slices = shape_span(data, axis, axis + width),
                    .rows = shape_span(indices, batch_axes, indices->rank - 1),
                    .width = width,
                    .lengths = data->dim + axis,
                    .slice_bytes = (size_t)slice * dtype_size(call->inputs[0].dtype)};
}

static bool prepare_gather(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    Gather gather = describe_gather(call, call->attrs->batch_axes, call->attrs->axis);
    int64_t slices = shape_span(&call->inputs[0].shape, 0, call->attrs->axis) * gather.rows;
    int64_t bytes = (int64_t)gather.slice_bytes;
    Division by_slice = {gather_slices, slices, 1 + NANOSECONDS_PER_BYTE * (double)bytes,
                         WITH_STATE(gather)};
    Division by_byte = {gather_bytes, slices * bytes, NANOSECONDS_PER_BYTE, WITH_STATE(gather)};
    return divide_work(kernel, bytes > TASK_BYTES ? &by_byte : &by_slice, error);
}

static bool run_gather(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    Indices indices = index_rows(&kernel->call, buffers, kernel->call.attrs->axis);
    return check_indices(&indices, team, error) && run_work(kernel, buffers, team, error);
}

/* Threads divide the columns, so each applies the rows in their order. */
enum { STRIP_BYTES = 256 };

static void scatter_strips(const Work *work, int64_t begin, int64_t end) {
    const Gather scatter = *(const Gather *)work->state;
    DType dtype = work->outputs[0].dtype;
    Combine combine = work->attrs->combine;
    size_t skipped = (size_t)begin * STRIP_BYTES;
    size_t bytes = (size_t)min_int(end * STRIP_BYTES, (int64_t)scatter.slice_bytes) - skipped;
    int64_t count = (int64_t)(bytes / dtype_size(dtype));
    const int64_t *indices = work->in[1];
    for (int64_t row = 0; row < scatter.rows; row++) {
        const int64_t *index = scatter.width > 0 ? indices + row * scatter.width : NULL;
        size_t slice = (size_t)indexed_position(index, scatter.lengths, scatter.width);
        char *to = (char *)work->out[0] + slice * scatter.slice_bytes + skipped;
        const char *update =
            (const char *)work->in[2] + (size_t)row * scatter.slice_bytes + skipped;
        if (combine == COMBINE_REPLACE)
            copy_bytes(to, update, bytes);
        else
            combine_row(combine, dtype, to, update, count);
    }
}

static bool prepare_scatter(CpuKernel *kernel, Error *error) {
    Gather scatter = describe_gather(&kernel->call, 0, 0);
    int64_t strips = divide_up((int64_t)scatter.slice_bytes, STRIP_BYTES);
    double cost = NANOSECONDS_PER_BYTE * STRIP_BYTES * (double)scatter.rows;
    return divide_work(kernel, &(Division){scatter_strips, strips, cost, WITH_STATE(scatter)},
                       error);
}

static bool run_scatter(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    Indices indices = index_rows(&kernel->call, buffers, 0);
    if (!check_indices(&indices, team, error))
        return false;
    size_t bytes = dense_bytes(&kernel->call.outputs[0]);
    team_copy_bytes(team, buffers->outputs[0], buffers->inputs[0], bytes);
    return run_work(kernel, buffers, team, error);
}

PORTABLE_KERNEL(GATHER, gather, run_gather);
PORTABLE_KERNEL(SCATTER, scatter, run_scatter);
