/* What the descriptors of the core operators share. Only graph/ includes this. */
#ifndef WEFT_GRAPH_OPS_COMMON_H
#define WEFT_GRAPH_OPS_COMMON_H

#include "graph/descriptor.h"

#include <inttypes.h>

#define FIELD(name, kind, member) \
    { name, kind, offsetof(Attrs, member), LENGTH_SINGLE, NULL }
#define ARRAY_FIELD(name, kind, member, length) \
    { name, kind, offsetof(Attrs, member), length, NULL }
#define ENUM_FIELD(name, member, choices) \
    { name, FIELD_ENUM, offsetof(Attrs, member), LENGTH_SINGLE, choices }
#define FIELDS(...) ((const Field[]){__VA_ARGS__, {NULL}})

#define AXIS_FIELD FIELD("axis", FIELD_INT, axis)
#define TF32_FIELD FIELD("tf32", FIELD_BOOL, tf32)
#define COMBINE_FIELD ENUM_FIELD("combine", combine, combine_names)
#define WINDOW_FIELDS                                                             \
    FIELD("rank", FIELD_INT, window.rank),                                        \
        ARRAY_FIELD("size", FIELD_INT64, window.size, LENGTH_WINDOW),             \
        ARRAY_FIELD("stride", FIELD_INT64, window.stride, LENGTH_WINDOW),         \
        ARRAY_FIELD("dilation", FIELD_INT64, window.dilation, LENGTH_WINDOW),     \
        ARRAY_FIELD("pad_before", FIELD_INT64, window.pad_before, LENGTH_WINDOW), \
        ARRAY_FIELD("pad_after", FIELD_INT64, window.pad_after, LENGTH_WINDOW)

extern const char *const combine_names[], *const pad_names[];

/* Shapes that do not fit usually come from the inputs; anything else is the model's fault. */
#define BAD_SHAPES(in, ...) FAIL((in)->error, STATUS_BAD_INPUT, __VA_ARGS__)
#define BAD_NODE(in, ...) FAIL((in)->error, STATUS_BAD_MODEL, __VA_ARGS__)

static inline const Shape *input_shape(const Inference *in, int input) {
    return &in->inputs[input].shape;
}

static inline bool has_input(const Inference *in, int input) {
    return in->inputs[input].dtype != DTYPE_NONE;
}

#define INPUT_TEXT(in, input) (shape_text(input_shape(in, input)).text)

/* Sets the first output. It is true, so that an inference can end with it. */
static inline bool give(const Inference *in, DType dtype, const Shape *shape) {
    in->outputs[0].dtype = dtype;
    in->outputs[0].shape = *shape;
    return true;
}

/* `role` names the input in a message: "the weight". An absent input passes. */
bool expect_dtype(const Inference *in, int input, const char *role, DType dtype);
bool expect_family(const Inference *in, int input, const char *role, Family families);
bool expect_rank(const Inference *in, int input, const char *role, int rank);
bool expect_shape(const Inference *in, int input, const char *role, const Shape *shape);
bool expect_broadcast(const Inference *in, int input, const char *role, const Shape *shape);
bool expect_single(const Inference *in, int input, const char *role);

/* That attrs.axis, or attrs.axes, is within the first input. */
bool expect_axis(const Inference *in);
bool expect_axes(const Inference *in);

/* Checks attrs.window against the first input. */
bool expect_window(const Inference *in, bool negative_pads);

/* The positions of the window along a spatial axis of the first input, with `overhang` more padding
 * after. */
bool window_positions(const Inference *in, int axis, int64_t overhang, Dim *positions);

static inline int64_t window_extent(const Window *window, int axis) {
    return (window->size[axis] - 1) * window->dilation[axis] + 1;
}

/* Of two dimensions that must be equal, the one that says more. */
static inline Dim dim_merge(Dim a, Dim b) {
    return dim_is_static(b) ? b : a;
}

/* Labels each output axis outside the mask `whole` with its own number, and with it the same axis
 * of each input that has the output's rank and that length. */
void rule_aligned(const Node *node, AxisRule *rule, uint32_t whole);
void rule_elementwise(const Node *node, AxisRule *rule);
void rule_except_axis(const Node *node, AxisRule *rule);

/* Ties the first axis of the output to that of the first input. */
void rule_batch(const Node *node, AxisRule *rule);

double output_elements(const Node *node);
double input_elements(const Node *node);

extern const Descriptor input_descriptor, constant_descriptor, parameter_descriptor,
    iota_descriptor, sizes_descriptor, read_size_descriptor, variable_descriptor, store_descriptor,
    map_descriptor, reshape_descriptor, transpose_descriptor, slice_descriptor,
    broadcast_descriptor, concat_descriptor, pad_descriptor, gather_descriptor, scatter_descriptor,
    gather_elements_descriptor, scatter_elements_descriptor, nonzero_descriptor, reduce_descriptor,
    arg_reduce_descriptor, scan_descriptor, top_k_descriptor, histogram_descriptor,
    matmul_descriptor, conv_descriptor, conv_pair_descriptor, conv_transpose_descriptor,
    integer_matmul_descriptor, integer_conv_descriptor, conv_weight_gradient_descriptor,
    pool_adjoint_descriptor, grid_sample_adjoint_descriptor, roi_align_adjoint_descriptor,
    pack_descriptor, pool_descriptor, resize_descriptor, grid_sample_descriptor,
    roi_align_descriptor, softmax_descriptor, normalize_descriptor, attention_descriptor,
    nms_descriptor, if_descriptor, loop_descriptor, route_descriptor, device_scatter_descriptor,
    device_gather_descriptor, device_all_gather_descriptor, device_all_reduce_descriptor,
    device_transfer_descriptor;

extern const Descriptor host_call_descriptor;

#endif
