/* Convolution and its transpose, an output pixel at a time. */
#include "kernels/portable/bodies/elements.h"
#include "kernels/portable/bodies/window.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/rows.h"

typedef struct {
    Slide slide;
    int64_t group_inputs, group_outputs; /* channels */
    void (*add_taps)(const Work *work, int64_t picture, int64_t pixel, Number *sums);
} Convolution;

static int64_t input_pixel(const Work *work, int64_t picture, int64_t pixel) {
    const Convolution *conv = work->state;
    return (picture * conv->slide.input_pixels + pixel) * work->inputs[INPUT_DATA].pitch;
}

/* The row of the weights for one entry of their first axis and one tap. */
static const void *weight_row(const Work *work, int64_t channel, int64_t tap) {
    const Convolution *conv = work->state;
    int64_t row = channel * conv->slide.taps + tap;
    return input_at(work, INPUT_WEIGHT, row * work->inputs[INPUT_WEIGHT].pitch);
}

static void add_window(const Work *work, int64_t picture, int64_t pixel, Number *sums) {
    const Convolution *conv = work->state;
    DType dtype = work->inputs[INPUT_DATA].dtype;
    Footprint footprint = window_footprint(&conv->slide, pixel);
    for (int64_t i = 0; i < footprint.count; i++) {
        WindowTap tap = footprint_tap(&conv->slide, &footprint, i);
        int64_t start = input_pixel(work, picture, tap.pixel);
        for (int64_t group = 0, channel = 0; group < work->attrs->groups; group++) {
            const void *x = input_at(work, INPUT_DATA, start + group * conv->group_inputs);
            for (; channel < (group + 1) * conv->group_outputs; channel++)
                sums[channel] =
                    add_products(sums[channel], dtype, x, 1, weight_row(work, channel, tap.tap),
                                 conv->group_inputs);
        }
    }
}

static void add_transposed_window(const Work *work, int64_t picture, int64_t pixel, Number *sums) {
    const Convolution *conv = work->state;
    DType dtype = work->inputs[INPUT_DATA].dtype;
    for (int64_t tap = 0; tap < conv->slide.taps; tap++) {
        int64_t source = transposed_source(&conv->slide, pixel, tap);
        if (source == OUTSIDE)
            continue;
        const void *x = input_at(work, INPUT_DATA, input_pixel(work, picture, source));
        for (int64_t group = 0, channel = 0; group < work->attrs->groups; group++)
            for (; channel < (group + 1) * conv->group_inputs; channel++)
                add_multiple(sums + group * conv->group_outputs, load_number(dtype, x, channel),
                             dtype, weight_row(work, channel, tap), conv->group_outputs);
    }
}

static void convolve_pixels(const Work *work, int64_t begin, int64_t end) {
    const Convolution *conv = work->state;
    int64_t channels = operand_row(&work->outputs[0]), pixels = conv->slide.output_pixels;
    for (int64_t row = begin; row < end; row++) {
        Number *sums = zeroed_sums(work, channels);
        if (conv->group_inputs > 0)
            conv->add_taps(work, row / pixels, row % pixels, sums);
        store_sums(work, sums, row, 0, channels);
    }
}

static bool prepare_conv(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    const Operand *x = &call->inputs[INPUT_DATA], *y = &call->outputs[0];
    Convolution conv = {slide_between(&call->attrs->window, &x->shape, &y->shape),
                        operand_row(x) / call->attrs->groups, operand_row(y) / call->attrs->groups,
                        call->op == OP_CONV ? add_window : add_transposed_window};
    double cost = 50 + 0.5 * (double)shape_elements(&call->inputs[INPUT_WEIGHT].shape);
    Division division = {convolve_pixels, operand_rows(y), cost, WITH_STATE(conv),
                         .memory_bytes = (size_t)operand_row(y) * sizeof(Number)};
    return divide_work(kernel, &division, error);
}

static bool prepare_conv_transpose(CpuKernel *kernel, Error *error) {
    return prepare_conv(kernel, error);
}

PORTABLE_KERNEL(CONV, conv, run_work);
PORTABLE_KERNEL(CONV_TRANSPOSE, conv_transpose, run_work);
