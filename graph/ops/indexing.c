/* Operators that read, write or make indices. */
#include "graph/ops/common.h"

enum { DATA, INDICES, UPDATES };

static bool append_axes(const Inference *in, Shape *shape, const Shape *from, int first, int end) {
    if (shape->rank + end - first > MAX_RANK)
        return FAIL(in->error, STATUS_UNSUPPORTED, "the result would have more than %d axes",
                    MAX_RANK);
    for (int axis = first; axis < end; axis++)
        shape->dim[shape->rank++] = from->dim[axis];
    return true;
}

/* The shape of the elements that the indices pick from the data, starting at `axis`. */
static bool picked_shape(const Inference *in, int batch_axes, int axis, Shape *shape) {
    const Shape *data = input_shape(in, DATA);
    const Shape *indices = input_shape(in, INDICES);
    if (!expect_dtype(in, INDICES, "the indices", DTYPE_I64))
        return false;
    bool fits = batch_axes >= 0 && batch_axes <= axis && batch_axes < indices->rank;
    Dim depth = fits ? indices->dim[indices->rank - 1] : 0;
    fits = fits && depth >= 0 && axis + depth <= data->rank;
    for (int i = 0; fits && i < batch_axes; i++)
        fits = dim_may_equal(data->dim[i], indices->dim[i]);
    if (!fits)
        return BAD_SHAPES(in, "indices of the shape %s do not fit data of the shape %s",
                          INPUT_TEXT(in, INDICES), INPUT_TEXT(in, DATA));
    *shape = (Shape){0};
    return append_axes(in, shape, data, 0, axis) &&
           append_axes(in, shape, indices, batch_axes, indices->rank - 1) &&
           append_axes(in, shape, data, axis + (int)depth, data->rank);
}

static bool infer_gather(const Inference *in) {
    Shape shape;
    return picked_shape(in, in->attrs->batch_axes, in->attrs->axis, &shape) &&
           give(in, in->inputs[DATA].dtype, &shape);
}

static int index_depth(const Node *node) {
    const Shape *indices = &node->inputs[INDICES]->type.shape;
    return (int)indices->dim[indices->rank - 1];
}

static void gather_axes(const Node *node, AxisRule *rule) {
    int batch_axes = node->attrs.batch_axes;
    int rows_start = node->attrs.axis;
    int rows_end = rows_start + node->inputs[INDICES]->type.shape.rank - 1 - batch_axes;
    for (int axis = 0; axis < node->outputs[0].type.shape.rank; axis++) {
        rule->output[axis] = axis;
        if (axis < batch_axes)
            rule->input[INDICES][axis] = axis;
        if (axis < rows_start)
            rule->input[DATA][axis] = axis;
        else if (axis < rows_end)
            rule->input[INDICES][axis - rows_start + batch_axes] = axis;
        else
            rule->input[DATA][axis - rows_end + rows_start + index_depth(node)] = axis;
    }
}

const Descriptor gather_descriptor = {
    .name = "gather",
    .summary = "picks slices by their coordinates",
    .required_inputs = 2,
    .input_count = 2,
    .output_count = 1,
    .fields = FIELDS(AXIS_FIELD, FIELD("batch_axes", FIELD_INT, batch_axes)),
    .infer = infer_gather,
    .axes = gather_axes,
};

static bool infer_updates(const Inference *in, const Shape *shape) {
    if (in->attrs->combine == COMBINE_COUNT)
        return BAD_NODE(in, "updates cannot be counted");
    if (in->attrs->combine != COMBINE_REPLACE && !expect_family(in, DATA, "the data", FAMILY_ANY))
        return false;
    return expect_dtype(in, UPDATES, "the updates", in->inputs[DATA].dtype) &&
           expect_shape(in, UPDATES, "the updates", shape) &&
           give(in, in->inputs[DATA].dtype, input_shape(in, DATA));
}

static bool infer_scatter(const Inference *in) {
    Shape shape;
    return picked_shape(in, 0, 0, &shape) && infer_updates(in, &shape);
}

/* A sum into zeros whose order does not matter, such as the gradient by an embedding, lists in
 * attrs.axes the axes of its rows. It then has a term for each range of them. */
static void scatter_axes(const Node *node, AxisRule *rule) {
    int rank = node->outputs[0].type.shape.rank;
    int shift = node->inputs[UPDATES]->type.shape.rank - rank;
    for (int axis = index_depth(node); axis < rank; axis++)
        rule->output[axis] = rule->input[DATA][axis] = rule->input[UPDATES][axis + shift] = axis;
    for (int axis = 0; axis < MAX_RANK; axis++) {
        if (node->attrs.axes >> axis & 1) {
            rule->input[INDICES][axis] = rule->input[UPDATES][axis] = rank + axis;
            rule->partial = COMBINE_SUM;
        }
    }
}

const Descriptor scatter_descriptor = {
    .name = "scatter",
    .summary = "writes or combines slices at their coordinates",
    .required_inputs = 3,
    .input_count = 3,
    .output_count = 1,
    .fields = FIELDS(COMBINE_FIELD, FIELD("axes", FIELD_AXES, axes)),
    .infer = infer_scatter,
    .axes = scatter_axes,
};

static bool expect_element_indices(const Inference *in) {
    const Shape *data = input_shape(in, DATA);
    if (!expect_axis(in) || !expect_dtype(in, INDICES, "the indices", DTYPE_I64) ||
        !expect_rank(in, INDICES, "the indices", data->rank))
        return false;
    for (int axis = 0; axis < data->rank; axis++)
        if (axis != in->attrs->axis && dim_is_static(data->dim[axis]) &&
            input_shape(in, INDICES)->dim[axis] > data->dim[axis])
            return BAD_SHAPES(in, "indices of the shape %s reach past data of the shape %s",
                              INPUT_TEXT(in, INDICES), INPUT_TEXT(in, DATA));
    return true;
}

static bool infer_gather_elements(const Inference *in) {
    return expect_element_indices(in) && give(in, in->inputs[DATA].dtype, input_shape(in, INDICES));
}

static void elements_axes(const Node *node, AxisRule *rule) {
    const Shape *data = &node->inputs[DATA]->type.shape;
    uint32_t whole = 1U << node->attrs.axis;
    for (int axis = 0; axis < data->rank; axis++)
        if (data->dim[axis] != node->inputs[INDICES]->type.shape.dim[axis])
            whole |= 1U << axis;
    rule_aligned(node, rule, whole);
}

const Descriptor gather_elements_descriptor = {
    .name = "gather_elements",
    .summary = "picks elements along an axis",
    .required_inputs = 2,
    .input_count = 2,
    .output_count = 1,
    .fields = FIELDS(AXIS_FIELD),
    .infer = infer_gather_elements,
    .axes = elements_axes,
};

static bool infer_scatter_elements(const Inference *in) {
    return expect_element_indices(in) && infer_updates(in, input_shape(in, INDICES));
}

const Descriptor scatter_elements_descriptor = {
    .name = "scatter_elements",
    .summary = "writes or combines elements along an axis",
    .required_inputs = 3,
    .input_count = 3,
    .output_count = 1,
    .fields = FIELDS(AXIS_FIELD, COMBINE_FIELD),
    .infer = infer_scatter_elements,
    .axes = elements_axes,
};

static bool infer_nonzero(const Inference *in) {
    const Shape *shape = &in->attrs->shape;
    if (shape->rank != 2 || shape->dim[1] != input_shape(in, 0)->rank)
        return BAD_NODE(in, "positions in %s cannot have the shape %s", INPUT_TEXT(in, 0),
                        shape_text(shape).text);
    return give(in, DTYPE_I64, shape);
}

const Descriptor nonzero_descriptor = {
    .name = "nonzero",
    .summary = "the positions of the non-zero elements",
    .required_inputs = 1,
    .input_count = 1,
    .output_count = 1,
    .flags = OP_IS_SHAPED,
    .infer = infer_nonzero,
    .flops = input_elements,
};
