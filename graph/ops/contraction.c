/* Matrix products and convolutions, and the packing of their weights. */
#include "graph/ops/common.h"

#define EPILOGUE_FIELDS                                                        \
    FIELD("activation", FIELD_FN, epilogue.activation),                        \
        ARRAY_FIELD("arguments", FIELD_FLOAT, epilogue.argument, LENGTH_PAIR), \
        FIELD("residual_last", FIELD_BOOL, epilogue.residual_last)

static bool expect_operands(const Inference *in) {
    return expect_family(in, INPUT_DATA, "the data", FAMILY_NUMBER) &&
           expect_dtype(in, INPUT_WEIGHT, "the second operand", in->inputs[INPUT_DATA].dtype);
}

static bool give_with_epilogue(const Inference *in, const Shape *shape) {
    DType dtype = in->inputs[INPUT_DATA].dtype;
    return expect_dtype(in, INPUT_BIAS, "the bias", dtype) &&
           expect_shape(in, INPUT_BIAS, "the bias", &SHAPE(shape->dim[shape->rank - 1])) &&
           expect_dtype(in, INPUT_RESIDUAL, "the residual", dtype) &&
           expect_shape(in, INPUT_RESIDUAL, "the residual", shape) && give(in, dtype, shape);
}

/* The axis of a matrix operand that holds its rows, or its columns. */
static int matrix_axis(const Shape *shape, bool transposed, bool columns) {
    return shape->rank - 2 + (columns != transposed);
}

static bool infer_matmul(const Inference *in) {
    const Shape *a = input_shape(in, INPUT_DATA);
    const Shape *b = input_shape(in, INPUT_WEIGHT);
    bool a_swapped = in->attrs->matmul.transpose_a;
    bool b_swapped = in->attrs->matmul.transpose_b;
    if (!expect_operands(in))
        return false;
    bool fits = a->rank >= 2 && (b->rank == 2 || b->rank == a->rank) &&
                dim_may_equal(a->dim[matrix_axis(a, a_swapped, true)],
                              b->dim[matrix_axis(b, b_swapped, false)]);
    Shape shape = *a;
    for (int axis = 0; fits && axis < b->rank - 2; axis++) {
        fits = a->dim[axis] == 1 || b->dim[axis] == 1 || dim_may_equal(a->dim[axis], b->dim[axis]);
        shape.dim[axis] = dim_broadcast(in->sizes, a->dim[axis], b->dim[axis]);
    }
    if (!fits)
        return BAD_SHAPES(in, "cannot multiply %s%s by %s%s", shape_text(a).text,
                          a_swapped ? " transposed" : "", shape_text(b).text,
                          b_swapped ? " transposed" : "");
    shape.dim[a->rank - 2] = a->dim[matrix_axis(a, a_swapped, false)];
    shape.dim[a->rank - 1] = b->dim[matrix_axis(b, b_swapped, true)];
    return give_with_epilogue(in, &shape);
}

static bool has_epilogue(const Node *node) {
    return node->inputs[INPUT_BIAS] || node->inputs[INPUT_RESIDUAL] ||
           node->attrs.epilogue.activation != FN_NONE;
}

static void matmul_axes(const Node *node, AxisRule *rule) {
    const Shape *a = &node->inputs[INPUT_DATA]->type.shape;
    const Shape *b = &node->inputs[INPUT_WEIGHT]->type.shape;
    bool a_swapped = node->attrs.matmul.transpose_a;
    bool b_swapped = node->attrs.matmul.transpose_b;
    int rows = a->rank - 2;
    int columns = a->rank - 1;
    rule_aligned(node, rule, 3U << rows);
    rule->output[rows] = rule->input[INPUT_RESIDUAL][rows] = rows;
    rule->output[columns] = rule->input[INPUT_RESIDUAL][columns] = columns;
    rule->input[INPUT_DATA][matrix_axis(a, a_swapped, false)] = rows;
    rule->input[INPUT_WEIGHT][matrix_axis(b, b_swapped, true)] = columns;
    rule->input[INPUT_BIAS][0] = columns;
    if (!has_epilogue(node) && dtype_size(node->outputs[0].type.dtype) >= 4) {
        rule->input[INPUT_DATA][matrix_axis(a, a_swapped, true)] = a->rank;
        rule->input[INPUT_WEIGHT][matrix_axis(b, b_swapped, false)] = a->rank;
        rule->partial = COMBINE_SUM;
    }
}

static double matmul_flops(const Node *node) {
    const Shape *a = &node->inputs[INPUT_DATA]->type.shape;
    Dim depth = a->dim[matrix_axis(a, node->attrs.matmul.transpose_a, true)];
    return 2 * output_elements(node) * estimated_elements(&SHAPE(depth));
}

const Descriptor matmul_descriptor = {
    .name = "matmul",
    .summary = "batched matrix product, with bias, residual and activation",
    .required_inputs = 2,
    .input_count = CONTRACTION_INPUTS,
    .output_count = 1,
    .fields = FIELDS(FIELD("transpose_a", FIELD_BOOL, matmul.transpose_a),
                     FIELD("transpose_b", FIELD_BOOL, matmul.transpose_b), EPILOGUE_FIELDS),
    .infer = infer_matmul,
    .axes = matmul_axes,
    .flops = matmul_flops,
};

static bool expect_kernel(const Inference *in, bool negative_pads) {
    const Window *window = &in->attrs->window;
    const Shape *weight = input_shape(in, INPUT_WEIGHT);
    int64_t groups = in->attrs->groups;
    if (!expect_operands(in) || !expect_window(in, negative_pads) ||
        !expect_rank(in, INPUT_WEIGHT, "the weight", window->rank + 2))
        return false;
    for (int axis = 0; axis < window->rank; axis++)
        if (!dim_may_equal(weight->dim[1 + axis], window->size[axis]))
            return BAD_NODE(in,
                            "the kernel has size %" PRId64 " along spatial axis %d, but the weight "
                            "has %" PRId64,
                            window->size[axis], axis, weight->dim[1 + axis]);
    if (groups < 1 || groups > MAX_ELEMENTS ||
        (dim_is_static(weight->dim[0]) && weight->dim[0] % groups != 0))
        return BAD_NODE(in, "the weight's %" PRId64 " filters do not form %" PRId64 " groups",
                        weight->dim[0], groups);
    return true;
}

static bool expect_channels(const Inference *in, Dim wanted) {
    const Shape *data = input_shape(in, INPUT_DATA);
    if (dim_may_equal(data->dim[data->rank - 1], wanted))
        return true;
    return BAD_SHAPES(in, "the weight is for %" PRId64 " channels, but the picture has %" PRId64,
                      wanted, data->dim[data->rank - 1]);
}

static bool infer_conv(const Inference *in) {
    const Shape *weight = input_shape(in, INPUT_WEIGHT);
    if (!expect_kernel(in, false))
        return false;
    int last = weight->rank - 1;
    if (!expect_channels(in, dim_multiply(in->sizes, weight->dim[last], in->attrs->groups)))
        return false;
    Shape shape = *input_shape(in, INPUT_DATA);
    for (int axis = 0; axis < in->attrs->window.rank; axis++)
        if (!window_positions(in, axis, 0, &shape.dim[1 + axis]))
            return false;
    shape.dim[last] = weight->dim[0];
    return give_with_epilogue(in, &shape);
}

static void conv_axes(const Node *node, AxisRule *rule) {
    rule_batch(node, rule);
    rule->input[INPUT_RESIDUAL][0] = 0;
}

/* The multiplications and additions for each element along the weight's first axis. */
static double filter_flops(const Node *node) {
    Shape filter = node->inputs[INPUT_WEIGHT]->type.shape;
    filter.dim[0] = 1;
    return 2 * estimated_elements(&filter);
}

static double conv_flops(const Node *node) {
    return output_elements(node) * filter_flops(node);
}

const Descriptor conv_descriptor = {
    .name = "conv",
    .summary = "convolution, channels last, with bias, residual and activation",
    .required_inputs = 2,
    .input_count = CONTRACTION_INPUTS,
    .output_count = 1,
    .fields = FIELDS(WINDOW_FIELDS, FIELD("groups", FIELD_INT64, groups), EPILOGUE_FIELDS),
    .infer = infer_conv,
    .axes = conv_axes,
    .flops = conv_flops,
};

static bool infer_conv_transpose(const Inference *in) {
    const Window *window = &in->attrs->window;
    const Shape *weight = input_shape(in, INPUT_WEIGHT);
    if (!expect_kernel(in, true) || !expect_channels(in, weight->dim[0]))
        return false;
    Shape shape = *input_shape(in, INPUT_DATA);
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t edge = window_extent(window, axis) - window->stride[axis] -
                       window->pad_before[axis] - window->pad_after[axis];
        Dim spread = dim_multiply(in->sizes, shape.dim[1 + axis], window->stride[axis]);
        shape.dim[1 + axis] = dim_add(in->sizes, spread, edge);
    }
    int last = shape.rank - 1;
    shape.dim[last] = dim_multiply(in->sizes, weight->dim[last], in->attrs->groups);
    return give(in, in->inputs[INPUT_DATA].dtype, &shape);
}

static double conv_transpose_flops(const Node *node) {
    return input_elements(node) * filter_flops(node);
}

const Descriptor conv_transpose_descriptor = {
    .name = "conv_transpose",
    .summary = "the gradient of conv by its input",
    .required_inputs = 2,
    .input_count = 2,
    .output_count = 1,
    .fields = FIELDS(WINDOW_FIELDS, FIELD("groups", FIELD_INT64, groups)),
    .infer = infer_conv_transpose,
    .axes = rule_batch,
    .flops = conv_transpose_flops,
};

static bool infer_pack(const Inference *in) {
    if (in->attrs->pack.format == 0 || in->attrs->pack.bytes < 0 ||
        !shape_is_static(input_shape(in, 0)))
        return BAD_NODE(in, "packing needs a format, a size and a static shape");
    in->outputs[0].packing = in->attrs->pack;
    return give(in, in->inputs[0].dtype, input_shape(in, 0));
}

const Descriptor pack_descriptor = {
    .name = "pack",
    .summary = "a weight in the arrangement that a kernel reads",
    .required_inputs = 1,
    .input_count = 1,
    .output_count = 1,
    .fields =
        FIELDS(FIELD("format", FIELD_INT, pack.format), FIELD("groups", FIELD_INT64, pack.groups),
               FIELD("bytes", FIELD_INT64, pack.bytes)),
    .infer = infer_pack,
};
