/* Operators that rearrange elements. */
#include "graph/ops/common.h"

static bool give_shaped(const Inference *in) {
    return give(in, in->inputs[0].dtype, &in->attrs->shape);
}

static bool infer_reshape(const Inference *in) {
    const Shape *from = input_shape(in, 0);
    const Shape *to = &in->attrs->shape;
    if (shape_is_static(from) && shape_is_static(to) && shape_elements(from) != shape_elements(to))
        return BAD_SHAPES(in, "cannot reshape %s (%" PRId64 " elements) to %s (%" PRId64 ")",
                          shape_text(from).text, shape_elements(from), shape_text(to).text,
                          shape_elements(to));
    return give_shaped(in);
}

/* It has no labels: a cut axis may become a factor of another, which placement works out. */
const Descriptor reshape_descriptor = {
    .name = "reshape",
    .summary = "the same elements in another shape",
    .required_inputs = 1,
    .input_count = 1,
    .output_count = 1,
    .flags = OP_IS_SHAPED,
    .infer = infer_reshape,
};

static bool infer_transpose(const Inference *in) {
    const Shape *from = input_shape(in, 0);
    Shape shape = {.rank = from->rank};
    uint32_t seen = 0;
    for (int axis = 0; axis < from->rank; axis++) {
        int source = in->attrs->perm[axis];
        if (source < 0 || source >= from->rank || (seen >> source & 1))
            return BAD_NODE(in, "the permutation must name each axis of %s once",
                            INPUT_TEXT(in, 0));
        seen |= 1U << source;
        shape.dim[axis] = from->dim[source];
    }
    return give(in, in->inputs[0].dtype, &shape);
}

static void transpose_axes(const Node *node, AxisRule *rule) {
    for (int axis = 0; axis < node->outputs[0].type.shape.rank; axis++)
        rule->output[axis] = rule->input[0][node->attrs.perm[axis]] = axis;
}

const Descriptor transpose_descriptor = {
    .name = "transpose",
    .summary = "the axes in another order",
    .required_inputs = 1,
    .input_count = 1,
    .output_count = 1,
    .fields = FIELDS(ARRAY_FIELD("perm", FIELD_INT, perm, LENGTH_RANK)),
    .infer = infer_transpose,
    .axes = transpose_axes,
};

static bool infer_slice(const Inference *in) {
    const Attrs *attrs = in->attrs;
    if (!expect_rank(in, 0, "the data", attrs->shape.rank))
        return false;
    for (int axis = 0; axis < attrs->shape.rank; axis++) {
        Dim length = input_shape(in, 0)->dim[axis];
        Dim count = attrs->shape.dim[axis];
        Dim first = attrs->offset[axis];
        int64_t step = attrs->step[axis];
        if (step == 0 || step != dim_clamp(step))
            return BAD_NODE(in, "a slice cannot have the step %" PRId64, step);
        if (count == 0 || !dim_is_static(length) || !dim_is_static(count) || !dim_is_static(first))
            continue;
        Dim last = dim_add(in->sizes, first, dim_multiply(in->sizes, count - 1, step));
        if (min_int(first, last) < 0 || max_int(first, last) >= length)
            return BAD_SHAPES(in, "elements %" PRId64 " to %" PRId64 " lie outside axis %d of %s",
                              first, last, axis, INPUT_TEXT(in, 0));
    }
    return give_shaped(in);
}

/* The axes along which the output is not simply the input. */
static uint32_t shifted_axes(const Node *node) {
    const Shape *from = &node->inputs[0]->type.shape;
    uint32_t shifted = 0;
    for (int axis = 0; axis < from->rank; axis++)
        if (node->attrs.offset[axis] != 0 || node->attrs.shape.dim[axis] != from->dim[axis])
            shifted |= 1U << axis;
    return shifted;
}

/* A slice that starts at 0 and keeps the length keeps every element, whatever its step. */
static void slice_axes(const Node *node, AxisRule *rule) {
    rule_aligned(node, rule, shifted_axes(node));
}

const Descriptor slice_descriptor = {
    .name = "slice",
    .summary = "evenly spaced elements along each axis",
    .required_inputs = 1,
    .input_count = 1,
    .output_count = 1,
    .flags = OP_IS_SHAPED,
    .fields = FIELDS(ARRAY_FIELD("start", FIELD_DIM, offset, LENGTH_RANK),
                     ARRAY_FIELD("step", FIELD_INT64, step, LENGTH_RANK)),
    .infer = infer_slice,
    .axes = slice_axes,
};

static bool infer_broadcast(const Inference *in) {
    return expect_broadcast(in, 0, "the data", &in->attrs->shape) && give_shaped(in);
}

const Descriptor broadcast_descriptor = {
    .name = "broadcast",
    .summary = "repeats along axes of length 1",
    .required_inputs = 1,
    .input_count = 1,
    .output_count = 1,
    .flags = OP_IS_SHAPED,
    .infer = infer_broadcast,
    .axes = rule_elementwise,
};

static bool infer_concat(const Inference *in) {
    if (!expect_axis(in))
        return false;
    int along = in->attrs->axis;
    Shape shape = *input_shape(in, 0);
    for (int i = 1; i < in->input_count; i++) {
        const Shape *part = input_shape(in, i);
        if (!expect_dtype(in, i, "each part", in->inputs[0].dtype))
            return false;
        bool fits = part->rank == shape.rank;
        for (int axis = 0; fits && axis < shape.rank; axis++) {
            fits = axis == along || dim_may_equal(shape.dim[axis], part->dim[axis]);
            shape.dim[axis] = axis == along ? dim_add(in->sizes, shape.dim[axis], part->dim[axis])
                                            : dim_merge(shape.dim[axis], part->dim[axis]);
        }
        if (!fits)
            return BAD_SHAPES(in, "cannot join %s and %s along axis %d", INPUT_TEXT(in, 0),
                              INPUT_TEXT(in, i), along);
    }
    return give(in, in->inputs[0].dtype, &shape);
}

const Descriptor concat_descriptor = {
    .name = "concat",
    .summary = "joins tensors along an axis",
    .required_inputs = 1,
    .input_count = ANY_COUNT,
    .output_count = 1,
    .fields = FIELDS(AXIS_FIELD),
    .infer = infer_concat,
    .axes = rule_except_axis,
};

static bool infer_pad(const Inference *in) {
    const Shape *shape = &in->attrs->shape;
    if (!expect_rank(in, 0, "the data", shape->rank) ||
        !expect_dtype(in, 1, "the fill value", in->inputs[0].dtype) ||
        !expect_single(in, 1, "the fill value"))
        return false;
    for (int axis = 0; in->attrs->pad != PAD_CONSTANT && axis < shape->rank; axis++)
        if (input_shape(in, 0)->dim[axis] == 0 && shape->dim[axis] > 0)
            return BAD_SHAPES(in, "axis %d of %s has no elements to pad with", axis,
                              INPUT_TEXT(in, 0));
    return give_shaped(in);
}

static void pad_axes(const Node *node, AxisRule *rule) {
    slice_axes(node, rule);
    for (int axis = 0; axis < MAX_RANK; axis++)
        rule->input[1][axis] = AXIS_WHOLE;
}

const Descriptor pad_descriptor = {
    .name = "pad",
    .summary = "adds a border",
    .required_inputs = 1,
    .input_count = 2,
    .output_count = 1,
    .flags = OP_IS_SHAPED,
    .fields = FIELDS(ARRAY_FIELD("before", FIELD_DIM, offset, LENGTH_RANK),
                     ENUM_FIELD("mode", pad, pad_names)),
    .infer = infer_pad,
    .axes = pad_axes,
};
