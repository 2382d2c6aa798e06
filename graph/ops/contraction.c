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

static bool find_product_shape(const Inference *in, Shape *result) {
    const Shape *a = input_shape(in, INPUT_DATA);
    const Shape *b = input_shape(in, INPUT_WEIGHT);
    bool a_swapped = in->attrs->matmul.transpose_a;
    bool b_swapped = in->attrs->matmul.transpose_b;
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
    *result = shape;
    return true;
}

static bool infer_matmul(const Inference *in) {
    Shape shape;
    return expect_operands(in) && find_product_shape(in, &shape) && give_with_epilogue(in, &shape);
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
    if (node->op == OP_INTEGER_MATMUL) {
        rule->input[INPUT_SCALE][0] = rule->input[INPUT_WEIGHT_ZERO][0] = columns;
    } else if (!has_epilogue(node) && dtype_size(node->outputs[0].type.dtype) >= 4) {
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
    .fields =
        FIELDS(FIELD("transpose_a", FIELD_BOOL, matmul.transpose_a),
               FIELD("transpose_b", FIELD_BOOL, matmul.transpose_b), EPILOGUE_FIELDS, TF32_FIELD),
    .infer = infer_matmul,
    .axes = matmul_axes,
    .flops = matmul_flops,
};

static bool expect_kernel(const Inference *in, bool negative_pads) {
    const Window *window = &in->attrs->window;
    const Shape *weight = input_shape(in, INPUT_WEIGHT);
    int64_t groups = in->attrs->groups;
    if (!expect_window(in, negative_pads) ||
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

static bool find_conv_shape(const Inference *in, Shape *result) {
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
    *result = shape;
    return true;
}

static bool infer_conv(const Inference *in) {
    Shape shape;
    return expect_operands(in) && find_conv_shape(in, &shape) && give_with_epilogue(in, &shape);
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
    .fields =
        FIELDS(WINDOW_FIELDS, FIELD("groups", FIELD_INT64, groups), EPILOGUE_FIELDS, TF32_FIELD),
    .infer = infer_conv,
    .axes = conv_axes,
    .flops = conv_flops,
};

static bool infer_conv_pair(const Inference *in) {
    const Dim channels = in->attrs->groups;
    const int64_t *size = in->attrs->window.size;
    if (!has_input(in, INPUT_POINTWISE_WEIGHT) || !in->inputs[INPUT_WEIGHT].packing.format ||
        !in->inputs[INPUT_POINTWISE_WEIGHT].packing.format)
        return BAD_NODE(in, "a pair of convs needs two packed weights");
    if (in->attrs->window.rank != 2 || window_is_pointwise(&in->attrs->window))
        return BAD_NODE(in, "the second of a pair of convs needs a window over two axes");
    Type operands[CONTRACTION_INPUTS];
    for (int i = 0; i < CONTRACTION_INPUTS; i++)
        operands[i] = in->inputs[i];
    operands[INPUT_DATA].shape.dim[3] = channels;
    Inference depthwise = *in;
    depthwise.inputs = operands;
    return expect_rank(in, INPUT_DATA, "the picture", 4) &&
           expect_shape(in, INPUT_WEIGHT, "the weight", &SHAPE(channels, size[0], size[1], 1)) &&
           expect_shape(in, INPUT_POINTWISE_WEIGHT, "the pointwise weight",
                        &SHAPE(channels, 1, 1, input_shape(in, INPUT_DATA)->dim[3])) &&
           expect_shape(in, INPUT_POINTWISE_BIAS, "the pointwise bias", &SHAPE(channels)) &&
           infer_conv(&depthwise);
}

static double conv_pair_flops(const Node *node) {
    return 2 * input_elements(node) * (double)node->attrs.groups + conv_flops(node);
}

const Descriptor conv_pair_descriptor = {
    .name = "conv_pair",
    .summary = "a pointwise and a depthwise convolution, joined through the cache",
    .required_inputs = 2,
    .input_count = CONV_PAIR_INPUTS,
    .output_count = 1,
    .fields = FIELDS(
        WINDOW_FIELDS, FIELD("groups", FIELD_INT64, groups), EPILOGUE_FIELDS,
        FIELD("pointwise_activation", FIELD_FN, pointwise_epilogue.activation),
        ARRAY_FIELD("pointwise_arguments", FIELD_FLOAT, pointwise_epilogue.argument, LENGTH_PAIR)),
    .infer = infer_conv_pair,
    .axes = conv_axes,
    .flops = conv_pair_flops,
};

static bool infer_conv_weight_gradient(const Inference *in) {
    Type operands[CONTRACTION_INPUTS] = {in->inputs[0], {.dtype = in->inputs[0].dtype}};
    operands[INPUT_WEIGHT].shape = in->attrs->shape;
    Inference conv = *in;
    conv.inputs = operands;
    Shape result;
    return expect_family(in, 0, "the picture", FAMILY_FLOAT) && find_conv_shape(&conv, &result) &&
           expect_dtype(in, 1, "the gradient", operands[0].dtype) &&
           expect_shape(in, 1, "the gradient", &result) &&
           give(in, operands[0].dtype, &in->attrs->shape);
}

static void conv_weight_gradient_axes(const Node *node, AxisRule *rule) {
    (void)node;
    rule->input[0][0] = rule->input[1][0] = 0;
    rule->partial = COMBINE_SUM;
}

static double conv_weight_gradient_flops(const Node *node) {
    Shape filter = node->attrs.shape;
    filter.dim[0] = 1;
    return 2 * estimated_elements(&node->inputs[1]->type.shape) * estimated_elements(&filter);
}

const Descriptor conv_weight_gradient_descriptor = {
    .name = "conv_weight_gradient",
    .summary = "the gradient of conv by its weight",
    .required_inputs = 2,
    .input_count = 2,
    .output_count = 1,
    .flags = OP_IS_SHAPED,
    .fields = FIELDS(WINDOW_FIELDS, FIELD("groups", FIELD_INT64, groups), TF32_FIELD),
    .infer = infer_conv_weight_gradient,
    .axes = conv_weight_gradient_axes,
    .flops = conv_weight_gradient_flops,
};

static bool infer_conv_transpose(const Inference *in) {
    const Window *window = &in->attrs->window;
    const Shape *weight = input_shape(in, INPUT_WEIGHT);
    if (!expect_operands(in) || !expect_kernel(in, true) || !expect_channels(in, weight->dim[0]))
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
    .fields = FIELDS(WINDOW_FIELDS, FIELD("groups", FIELD_INT64, groups), TF32_FIELD),
    .infer = infer_conv_transpose,
    .axes = rule_batch,
    .flops = conv_transpose_flops,
};

static bool expect_bytes(const Inference *in, int input, const char *role) {
    DType dtype = in->inputs[input].dtype;
    return dtype_is_byte(dtype) ||
           BAD_NODE(in, "%s should be int8 or uint8, but is %s", role, dtype_name(dtype));
}

static bool expect_type(const Inference *in, int input, const char *role, DType dtype,
                        const Shape *shape) {
    return expect_dtype(in, input, role, dtype) && expect_shape(in, input, role, shape);
}

/* The scale, and the zero point after it, of a residual or a result of this type. */
static bool expect_levels(const Inference *in, int scale, const char *role, DType dtype) {
    if (dtype_is_byte(dtype) ? !has_input(in, scale)
                             : has_input(in, scale) || has_input(in, scale + 1))
        return BAD_NODE(in, "%s should have a scale if it is int8 or uint8, and only then", role);
    return expect_type(in, scale, "a scale", DTYPE_F32, &(Shape){0}) &&
           expect_type(in, scale + 1, "a zero point", dtype, &(Shape){0});
}

static bool expect_integer_result(const Inference *in) {
    DType dtype = in->attrs->dtype;
    bool needs_floats = has_input(in, INPUT_SCALE) || has_input(in, INPUT_RESIDUAL) ||
                        in->inputs[INPUT_BIAS].dtype == DTYPE_F32 ||
                        in->attrs->epilogue.activation != FN_NONE;
    if (dtype != DTYPE_F32 && !dtype_is_byte(dtype) && (dtype != DTYPE_I32 || needs_floats))
        return BAD_NODE(in, "this integer product cannot give %s", dtype_name(dtype));
    return expect_levels(in, INPUT_RESULT_SCALE, "the result", dtype);
}

static bool give_from_integers(const Inference *in, const Shape *shape) {
    const Type *types = in->inputs;
    const Shape columns = SHAPE(shape->dim[shape->rank - 1]);
    DType bias = types[INPUT_BIAS].dtype == DTYPE_I32 ? DTYPE_I32 : DTYPE_F32;
    DType residual = types[INPUT_RESIDUAL].dtype;
    return expect_bytes(in, INPUT_DATA, "the data") &&
           expect_bytes(in, INPUT_WEIGHT, "the second operand") &&
           expect_type(in, INPUT_DATA_ZERO, "the data's zero point", types[INPUT_DATA].dtype,
                       &(Shape){0}) &&
           expect_type(in, INPUT_WEIGHT_ZERO, "the second operand's zero point",
                       types[INPUT_WEIGHT].dtype, &columns) &&
           expect_type(in, INPUT_SCALE, "the scale", DTYPE_F32, &columns) &&
           expect_type(in, INPUT_BIAS, "the bias", bias, &columns) &&
           expect_type(in, INPUT_RESIDUAL, "the residual",
                       dtype_is_byte(residual) ? residual : DTYPE_F32, shape) &&
           expect_levels(in, INPUT_RESIDUAL_SCALE, "the residual", residual) &&
           expect_integer_result(in) && give(in, in->attrs->dtype, shape);
}

static bool infer_integer_matmul(const Inference *in) {
    Shape shape;
    return find_product_shape(in, &shape) && give_from_integers(in, &shape);
}

const Descriptor integer_matmul_descriptor = {
    .name = "integer_matmul",
    .summary = "matmul on bytes with exact sums, then scaled and perhaps quantized",
    .required_inputs = 2,
    .input_count = INTEGER_CONTRACTION_INPUTS,
    .output_count = 1,
    .fields = FIELDS(FIELD("transpose_b", FIELD_BOOL, matmul.transpose_b), EPILOGUE_FIELDS),
    .infer = infer_integer_matmul,
    .axes = matmul_axes,
    .flops = matmul_flops,
};

static bool infer_integer_conv(const Inference *in) {
    Shape shape;
    return find_conv_shape(in, &shape) && give_from_integers(in, &shape);
}

const Descriptor integer_conv_descriptor = {
    .name = "integer_conv",
    .summary = "conv on bytes with exact sums, then scaled and perhaps quantized",
    .required_inputs = 2,
    .input_count = INTEGER_CONTRACTION_INPUTS,
    .output_count = 1,
    .fields = FIELDS(WINDOW_FIELDS, FIELD("groups", FIELD_INT64, groups), EPILOGUE_FIELDS),
    .infer = infer_integer_conv,
    .axes = conv_axes,
    .flops = conv_flops,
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
