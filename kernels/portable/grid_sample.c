/* GridSample, a point at a time. */
#include "kernels/portable/bodies/grid_sample.h"
#include "kernels/cpu/copy.h"
#include "kernels/portable/blend.h"
#include "kernels/portable/bodies/elements.h"
#include "kernels/portable/kernels.h"

/* Goes through every choice of taps on the `rank` axes from `taps` on. */
static void add_taps(Blend *blend, const GridTaps *taps, const int64_t *lengths, int rank,
                     int64_t pixel, double weight) {
    for (int i = 0; i < taps->count; i++) {
        int64_t position = pixel * lengths[0] + taps->position[i];
        if (rank == 1)
            blend_add(blend, position, weight * taps->weight[i]);
        else
            add_taps(blend, taps + 1, lengths + 1, rank - 1, position, weight * taps->weight[i]);
    }
}

static void sample_point(const Work *work, int64_t point, Blend *blend) {
    const GridSample *attrs = &work->attrs->grid_sample;
    const int64_t *lengths = work->inputs[0].shape.dim + 1;
    DType dtype = work->inputs[1].dtype;
    int rank = (int)operand_row(&work->inputs[1]);
    GridTaps taps[MAX_RANK];
    taps[0].count = 0;
    /* A point lists its coordinates from the last axis to the first. */
    for (int axis = 0; axis < rank; axis++) {
        double x = load_real(dtype, work->in[1], (point + 1) * rank - 1 - axis);
        grid_taps(attrs, grid_coordinate(attrs, dtype, x, lengths[axis]), lengths[axis],
                  &taps[axis]);
    }
    add_taps(blend, taps, lengths, rank, 0, 1);
    if (attrs->sampling == SAMPLE_NEAREST && blend->count == 1) {
        size_t bytes = (size_t)blend->channels * dtype_size(blend->dtype);
        copy_bytes(blend->output, (const char *)blend->picture + (size_t)blend->pixel[0] * bytes,
                   bytes);
    } else {
        blend_end(blend);
    }
}

static void sample_points(const Work *work, int64_t begin, int64_t end) {
    const Shape *x = &work->inputs[0].shape, *y = &work->outputs[0].shape;
    int64_t points = shape_span(y, 1, y->rank - 1), picture_size = shape_span(x, 1, x->rank);
    Blend blend;
    blend_init(&blend, work, false);
    for (int64_t point = begin; point < end;) {
        int64_t picture = point / points;
        const void *pixels = input_at(work, 0, picture * picture_size);
        for (; point < min_int(end, (picture + 1) * points); point++) {
            blend_begin(&blend, pixels, output_at(work, 0, point * blend.channels));
            sample_point(work, point, &blend);
        }
    }
}

static bool prepare_grid_sample(CpuKernel *kernel, Error *error) {
    const Operand *y = &kernel->call.outputs[0];
    Division division = {sample_points, operand_rows(y), 30 + 0.3 * (double)operand_row(y),
                         .memory_bytes = (size_t)operand_row(y) * sizeof(double)};
    return divide_work(kernel, &division, error);
}

PORTABLE_KERNEL(GRID_SAMPLE, grid_sample, run_work);
