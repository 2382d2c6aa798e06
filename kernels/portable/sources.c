/* The operators that make integers from nothing. */
#include "kernels/portable/kernels.h"

static void count_along_axis(const Work *work, int64_t begin, int64_t end) {
    Lines lines = lines_along(&work->outputs[0].shape, work->attrs->axis);
    int64_t *y = work->out[0];
    int64_t position = begin / lines.inner % lines.length, repeats = begin % lines.inner;
    for (int64_t i = begin; i < end; i++) {
        y[i] = position;
        if (++repeats == lines.inner) {
            repeats = 0;
            position = position + 1 < lines.length ? position + 1 : 0;
        }
    }
}

static bool prepare_iota(CpuKernel *kernel, Error *error) {
    int64_t elements = shape_elements(&kernel->call.outputs[0].shape);
    return divide_work(kernel, &(Division){count_along_axis, elements, 0.5}, error);
}

static void write_sizes(const Work *work, int64_t begin, int64_t end) {
    int64_t *y = work->out[0];
    for (int64_t i = begin; i < end; i++)
        y[i] = work->attrs->offset[i];
}

static bool prepare_sizes(CpuKernel *kernel, Error *error) {
    int64_t elements = shape_elements(&kernel->call.outputs[0].shape);
    return divide_work(kernel, &(Division){write_sizes, elements, 0.5}, error);
}

PORTABLE_KERNEL(IOTA, iota, run_work);
PORTABLE_KERNEL(SIZES, sizes, run_work);
