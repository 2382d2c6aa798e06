/* RoiAlign, a row of bins at a time. */
#include "kernels/portable/bodies/roi_align.h"
#include "kernels/portable/blend.h"
#include "kernels/portable/bodies/elements.h"
#include "kernels/portable/bodies/positions.h"
#include "kernels/portable/indices.h"
#include "kernels/portable/kernels.h"

enum { PICTURES, BOXES, OWNERS };

static void add_corners(Blend *blend, const RoiSample *y, const RoiSample *x, int64_t width,
                        double scale) {
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 2; j++)
            blend_add(blend, y->position[i] * width + x->position[j],
                      y->weight[i] * x->weight[j] * scale);
}

/* ONNX's maximum is over the weighted corners, not over the interpolated samples. */
static void pool_bin(Blend *blend, const RoiAxis *down, int64_t row, const RoiAxis *across,
                     int64_t column) {
    SampleRange rows = roi_sample_range(down, row), columns = roi_sample_range(across, column);
    double samples = (double)down->samples * (double)across->samples, inside = 0;
    double scale = blend->maximum || samples == 0 ? 1 : 1 / samples;
    for (int64_t i = rows.first; i < rows.end; i++) {
        RoiSample y = roi_sample(down, row, i);
        for (int64_t j = columns.first; y.inside && j < columns.end; j++) {
            RoiSample x = roi_sample(across, column, j);
            if (x.inside) {
                add_corners(blend, &y, &x, across->length, scale);
                inside++;
            }
        }
    }
    if (blend->maximum && inside > 0 && inside < samples)
        blend_add(blend, 0, 0);
    blend_end(blend);
}

/* A box is (left, top, right, bottom). */
static RoiAxis box_axis(const Work *work, int64_t box, int coordinate, int64_t bins,
                        int64_t length) {
    DType dtype = work->inputs[BOXES].dtype;
    float from = (float)load_real(dtype, work->in[BOXES], 4 * box + coordinate);
    float to = (float)load_real(dtype, work->in[BOXES], 4 * box + 2 + coordinate);
    return roi_axis(&work->attrs->roi_align, from, to, bins, length);
}

static void pool_rows(const Work *work, int64_t begin, int64_t end) {
    const RoiAlign *roi = &work->attrs->roi_align;
    const Shape *x = &work->inputs[PICTURES].shape;
    Blend blend;
    blend_init(&blend, work, roi->max);
    for (int64_t row = begin; row < end; row++) {
        int64_t box = row / roi->height;
        int64_t owner = index_position(((const int64_t *)work->in[OWNERS])[box], x->dim[0]);
        const void *picture = input_at(work, PICTURES, owner * shape_span(x, 1, x->rank));
        RoiAxis down = box_axis(work, box, 1, roi->height, x->dim[1]);
        RoiAxis across = box_axis(work, box, 0, roi->width, x->dim[2]);
        for (int64_t column = 0; column < roi->width; column++) {
            int64_t bin = row * roi->width + column;
            blend_begin(&blend, picture, output_at(work, 0, bin * blend.channels));
            pool_bin(&blend, &down, row % roi->height, &across, column);
        }
    }
}

static bool prepare_roi_align(CpuKernel *kernel, Error *error) {
    const Operand *y = &kernel->call.outputs[0];
    double cost = (double)y->shape.dim[2] * (50 + (double)operand_row(y));
    Division division = {pool_rows, shape_span(&y->shape, 0, 2), cost,
                         .memory_bytes = (size_t)operand_row(y) * sizeof(double)};
    return divide_work(kernel, &division, error);
}

static bool run_roi_align(const CpuKernel *kernel, const Buffers *buffers, Team *team,
                          Error *error) {
    const Operand *inputs = kernel->call.inputs;
    Indices owners = {buffers->inputs[OWNERS], shape_elements(&inputs[OWNERS].shape), 1,
                      &inputs[PICTURES].shape, 0};
    return check_indices(&owners, team, error) && run_work(kernel, buffers, team, error);
}

PORTABLE_KERNEL(ROI_ALIGN, roi_align, run_roi_align);
