/* GridSample and RoiAlign, which read dense pictures at places that the data names, and their
 * adjoints. */
#include "kernels/cuda/source/sampling.h"
#include "kernels/cuda/own/steps.h"
#include "kernels/portable/bodies/grid_sample.h"
#include "kernels/portable/indices.h"

/* The operator's result, or in its adjoint the gradient by that. */
static const Operand *sampled_operand(const Call *call) {
    bool is_adjoint = call->op == OP_GRID_SAMPLE_ADJOINT || call->op == OP_ROI_ALIGN_ADJOINT;
    return is_adjoint ? &call->inputs[call->input_count - 1] : &call->outputs[0];
}

static int pixel_lanes(const Call *call) {
    int lanes = operand_lanes(&call->outputs[0], full_lanes(call->outputs[0].dtype));
    return operand_lanes(&call->inputs[0], operand_lanes(sampled_operand(call), lanes));
}

static DType sum_type(const Call *call) {
    return call->inputs[0].dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
}

/* Defines what source/pixels.cuh needs. */
static Text describe_pixels(const Call *call, int lanes) {
    Text preamble = {0};
    preamble_index(&preamble, call_extent(call));
    preamble_type(&preamble, "TYPE", call->inputs[0].dtype);
    preamble_type(&preamble, "SUM", sum_type(call));
    preamble_number(&preamble, "LANES", lanes);
    return preamble;
}

static bool add_grid_step(CudaKernel *kernel, Step step, int lanes, Spreading spreading,
                          Error *error) {
    const Call *call = &kernel->call;
    const Shape *x = &call->inputs[0].shape, *y = &sampled_operand(call)->shape;
    const GridSample *grid = &call->attrs->grid_sample;
    int rank = x->rank - 2;
    Text preamble = describe_pixels(call, lanes);
    preamble_type(&preamble, "GRID", call->inputs[1].dtype);
    preamble_number(&preamble, "RANK", rank);
    preamble_number(&preamble, "TAPS", grid_tap_count(grid->sampling));
    preamble_number(&preamble, "SAMPLING", grid->sampling);
    preamble_number(&preamble, "PADDING", grid->padding);
    preamble_number(&preamble, "ALIGN_CORNERS", grid->align_corners);
    GridSampleArguments arguments = {.count = step.items,
                                     .packs = axis_of(y->dim[rank + 1] / lanes),
                                     .points = axis_of(shape_span(y, 1, rank + 1)),
                                     .pixels = shape_span(x, 1, rank + 1),
                                     .spreading = spreading};
    for (int axis = 0; axis < rank; axis++)
        arguments.length[axis] = x->dim[1 + axis];
    step.arguments = &arguments;
    step.argument_bytes = sizeof arguments;
    return add_step(kernel, &preamble, &step, error);
}

static bool add_roi_step(CudaKernel *kernel, Step step, int lanes, Spreading spreading,
                         Error *error) {
    const Call *call = &kernel->call;
    const Shape *x = &call->inputs[0].shape;
    const RoiAlign *roi = &call->attrs->roi_align;
    Text preamble = describe_pixels(call, lanes);
    preamble_number(&preamble, "TAKES_MAXIMUM", roi->max);
    RoiAlignArguments arguments = {.count = step.items,
                                   .packs = axis_of(x->dim[3] / lanes),
                                   .columns = axis_of(roi->width),
                                   .rows = axis_of(roi->height),
                                   .roi = *roi,
                                   .pictures = x->dim[0],
                                   .height = x->dim[1],
                                   .width = x->dim[2],
                                   .spreading = spreading};
    step.arguments = &arguments;
    step.argument_bytes = sizeof arguments;
    return add_step(kernel, &preamble, &step, error);
}

static int64_t sampled_packs(const Call *call, int lanes) {
    return shape_elements(&sampled_operand(call)->shape) / lanes;
}

static bool prepare_grid_sample(CudaKernel *kernel, Error *error) {
    int lanes = pixel_lanes(&kernel->call);
    Step step = {"grid_sample.cu", "grid_sample", sampled_packs(&kernel->call, lanes)};
    return add_grid_step(kernel, step, lanes, (Spreading){0}, error);
}

static bool prepare_roi_align(CudaKernel *kernel, Error *error) {
    int lanes = pixel_lanes(&kernel->call);
    Step step = {"roi_align.cu", "roi_align", sampled_packs(&kernel->call, lanes)};
    return add_roi_step(kernel, step, lanes, (Spreading){0}, error);
}

static void explain_roi_align(const CudaKernel *kernel, Fault fault, Error *error) {
    Indices owners = {.width = 1, .shape = &kernel->call.inputs[0].shape};
    fail_bad_index(&owners, fault.position, fault.value, error);
}

ELEMENTWISE_KERNEL(GRID_SAMPLE, grid_sample, prepare_grid_sample, NULL);
ELEMENTWISE_KERNEL(ROI_ALIGN, roi_align, prepare_roi_align, explain_roi_align);

/* ---- The adjoints ---- */

/* An atomic takes one element, so with packs a warp's would be spread over more sectors. */
enum { ATOMIC_LANES = 1 };

typedef bool AddStep(CudaKernel *kernel, Step step, int lanes, Spreading spreading, Error *error);

static bool add_sums_step(CudaKernel *kernel, const char *entry, Spreading spreading,
                          Error *error) {
    SpreadArguments arguments = {.spreading = spreading};
    Text preamble = describe_pixels(&kernel->call, ATOMIC_LANES);
    Step step = {"spread.cu", entry, spreading.elements, WITH_ARGUMENTS(arguments)};
    return add_step(kernel, &preamble, &step, error);
}

/* The steps of source/spread.cuh. At most `rivals` of the step's items add to one element. */
static bool add_spreading(CudaKernel *kernel, AddStep *add, Step step, int64_t rivals,
                          Error *error) {
    const Operand *result = &kernel->call.outputs[0];
    Spreading bounding = {shape_elements(&result->shape)};
    while (((int64_t)1 << bounding.item_bits) < rivals)
        bounding.item_bits++;
    Spreading adding = bounding;
    adding.adds = true;
    size_t size = dtype_size(result->dtype);
    size_t bytes =
        SPREAD_WORDS(size) * sizeof(uint64_t) + (BOUNDS_FIT_OUTPUT(size) ? 0 : sizeof(uint32_t));
    kernel->base.workspace_bytes = (size_t)bounding.elements * bytes;
    return add_sums_step(kernel, "clear_sums", bounding, error) &&
           add(kernel, step, ATOMIC_LANES, bounding, error) &&
           add(kernel, step, ATOMIC_LANES, adding, error) &&
           add_sums_step(kernel, "round_sums", adding, error);
}

static bool prepare_grid_sample_adjoint(CudaKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    const Shape *y = &sampled_operand(call)->shape;
    Step pictures = {"grid_sample_adjoint.cu", "grid_sample_adjoint", shape_elements(y)};
    Step grid = {"grid_gradient.cu", "grid_gradient", shape_elements(&call->outputs[1].shape),
                 .output = 1};
    return add_spreading(kernel, add_grid_step, pictures, shape_span(y, 1, y->rank - 1), error) &&
           add_grid_step(kernel, grid, pixel_lanes(call), (Spreading){0}, error);
}

static bool prepare_roi_align_adjoint(CudaKernel *kernel, Error *error) {
    const Shape *y = &sampled_operand(&kernel->call)->shape;
    Step step = {"roi_align_adjoint.cu", "roi_align_adjoint", shape_elements(y)};
    return add_spreading(kernel, add_roi_step, step, shape_span(y, 0, y->rank - 1), error);
}

ELEMENTWISE_KERNEL(GRID_SAMPLE_ADJOINT, grid_sample_adjoint, prepare_grid_sample_adjoint, NULL);
ELEMENTWISE_KERNEL(ROI_ALIGN_ADJOINT, roi_align_adjoint, prepare_roi_align_adjoint,
                   explain_roi_align);
