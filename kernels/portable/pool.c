/* Pooling, an output pixel at a time. A window that covers nothing gives the lowest number, the
 * position 0, or the average 0. */
#include "kernels/portable/bodies/combine.h"
#include "kernels/portable/bodies/window.h"
#include "kernels/portable/instruction.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/rows.h"

/* One window on one picture. */
typedef struct {
    const Work *work;
    Footprint footprint;
    int64_t first_pixel, channels;
    DType dtype;
} Patch;

static int64_t patch_pixel(const Patch *patch, int64_t index) {
    return footprint_tap(patch->work->state, &patch->footprint, index).pixel;
}

static const void *patch_row(const Patch *patch, int64_t pixel) {
    return input_at(patch->work, 0, (patch->first_pixel + pixel) * patch->work->inputs[0].pitch);
}

static void pool_max(const Patch *patch, void *y) {
    if (patch->footprint.count == 0) {
        Instruction lowest = {FN_CONSTANT, patch->dtype,
                              .constant = combine_identity(COMBINE_MAX, patch->dtype)};
        instruction_apply(&lowest, NULL, NULL, y, patch->channels);
    }
    for (int64_t i = 0; i < patch->footprint.count; i++)
        combine_row(i == 0 ? COMBINE_REPLACE : COMBINE_MAX, patch->dtype, y,
                    patch_row(patch, patch_pixel(patch, i)), patch->channels);
}

static void pool_arg_max(const Patch *patch, void *output) {
    int64_t *best = patch->work->memory;
    int64_t *y = memset(output, 0, (size_t)patch->channels * sizeof *y);
    for (int64_t i = 0; i < patch->footprint.count; i++) {
        int64_t pixel = patch_pixel(patch, i);
        const void *row = patch_row(patch, pixel);
        for (int64_t channel = 0; channel < patch->channels; channel++) {
            int64_t key = element_key(patch->dtype, row, channel);
            if (i == 0 || key > best[channel]) {
                best[channel] = key;
                y[channel] = pixel;
            }
        }
    }
}

static void pool_average(const Patch *patch, void *y) {
    double *sums = zeroed_sums(patch->work, patch->channels);
    for (int64_t i = 0; i < patch->footprint.count; i++)
        add_weighted(sums, 1, patch->dtype, patch_row(patch, patch_pixel(patch, i)),
                     patch->channels);
    bool padded = patch->work->attrs->pool.kind == POOL_AVERAGE_PADDED;
    double count = padded ? patch->footprint.padded_count : (double)patch->footprint.count;
    for (int64_t channel = 0; count > 0 && channel < patch->channels; channel++)
        sums[channel] /= count;
    convert_row(DTYPE_F64, sums, patch->dtype, y, patch->channels);
}

static void pool_pixels(const Work *work, int64_t begin, int64_t end) {
    static void (*const poolers[])(const Patch *patch, void *y) = {
        [POOL_MAX] = pool_max,
        [POOL_ARG_MAX] = pool_arg_max,
        [POOL_AVERAGE] = pool_average,
        [POOL_AVERAGE_PADDED] = pool_average,
    };
    const Slide *slide = work->state;
    const Operand *x = &work->inputs[0];
    for (int64_t row = begin; row < end; row++) {
        Patch patch = {work, window_footprint(slide, row % slide->output_pixels),
                       row / slide->output_pixels * slide->input_pixels, operand_row(x), x->dtype};
        poolers[work->attrs->pool.kind](&patch, output_at(work, 0, row * work->outputs[0].pitch));
    }
}

static bool prepare_pool(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    const Operand *y = &call->outputs[0];
    Slide slide = slide_between(&call->attrs->window, &call->inputs[0].shape, &y->shape);
    double cost = (double)slide.taps * (20 + 0.3 * (double)operand_row(y));
    Division division = {pool_pixels, operand_rows(y), cost, WITH_STATE(slide),
                         .memory_bytes = (size_t)operand_row(y) * sizeof(Number)};
    return divide_work(kernel, &division, error);
}

PORTABLE_KERNEL(POOL, pool, run_work);
