#include "graph/descriptor.h"

#include "graph/ops/common.h"

#include <string.h>

static const Descriptor source_descriptor = {
    .name = "onnx",
    .input_count = ANY_COUNT,
    .output_count = ANY_COUNT,
    .flags = OP_IS_NOT_FROZEN,
};

static const Descriptor *const descriptors[OP_END] = {
    [OP_SOURCE] = &source_descriptor,
    [OP_INPUT] = &input_descriptor,
    [OP_CONSTANT] = &constant_descriptor,
    [OP_PARAMETER] = &parameter_descriptor,
    [OP_IOTA] = &iota_descriptor,
    [OP_SIZES] = &sizes_descriptor,
    [OP_READ_SIZE] = &read_size_descriptor,
    [OP_VARIABLE] = &variable_descriptor,
    [OP_STORE] = &store_descriptor,
    [OP_MAP] = &map_descriptor,
    [OP_RESHAPE] = &reshape_descriptor,
    [OP_TRANSPOSE] = &transpose_descriptor,
    [OP_SLICE] = &slice_descriptor,
    [OP_BROADCAST] = &broadcast_descriptor,
    [OP_CONCAT] = &concat_descriptor,
    [OP_PAD] = &pad_descriptor,
    [OP_GATHER] = &gather_descriptor,
    [OP_SCATTER] = &scatter_descriptor,
    [OP_GATHER_ELEMENTS] = &gather_elements_descriptor,
    [OP_SCATTER_ELEMENTS] = &scatter_elements_descriptor,
    [OP_NONZERO] = &nonzero_descriptor,
    [OP_REDUCE] = &reduce_descriptor,
    [OP_ARG_REDUCE] = &arg_reduce_descriptor,
    [OP_SCAN] = &scan_descriptor,
    [OP_TOP_K] = &top_k_descriptor,
    [OP_HISTOGRAM] = &histogram_descriptor,
    [OP_MATMUL] = &matmul_descriptor,
    [OP_CONV] = &conv_descriptor,
    [OP_CONV_PAIR] = &conv_pair_descriptor,
    [OP_CONV_TRANSPOSE] = &conv_transpose_descriptor,
    [OP_INTEGER_MATMUL] = &integer_matmul_descriptor,
    [OP_INTEGER_CONV] = &integer_conv_descriptor,
    [OP_CONV_WEIGHT_GRADIENT] = &conv_weight_gradient_descriptor,
    [OP_POOL_ADJOINT] = &pool_adjoint_descriptor,
    [OP_GRID_SAMPLE_ADJOINT] = &grid_sample_adjoint_descriptor,
    [OP_ROI_ALIGN_ADJOINT] = &roi_align_adjoint_descriptor,
    [OP_POOL] = &pool_descriptor,
    [OP_RESIZE] = &resize_descriptor,
    [OP_GRID_SAMPLE] = &grid_sample_descriptor,
    [OP_ROI_ALIGN] = &roi_align_descriptor,
    [OP_SOFTMAX] = &softmax_descriptor,
    [OP_NORMALIZE] = &normalize_descriptor,
    [OP_ATTENTION] = &attention_descriptor,
    [OP_NMS] = &nms_descriptor,
    [OP_IF] = &if_descriptor,
    [OP_LOOP] = &loop_descriptor,
    [OP_HOST_CALL] = &host_call_descriptor,
    [OP_PACK] = &pack_descriptor,
    [OP_ROUTE] = &route_descriptor,
    [OP_DEVICE_SCATTER] = &device_scatter_descriptor,
    [OP_DEVICE_GATHER] = &device_gather_descriptor,
    [OP_DEVICE_ALL_GATHER] = &device_all_gather_descriptor,
    [OP_DEVICE_ALL_REDUCE] = &device_all_reduce_descriptor,
    [OP_DEVICE_TRANSFER] = &device_transfer_descriptor,
};

const Descriptor *op_descriptor(Op op) {
    return descriptors[op];
}

const char *op_name(Op op) {
    return descriptors[op]->name;
}

static bool check_counts(const Descriptor *descriptor, const Inference *in) {
    bool any_inputs = descriptor->input_count == ANY_COUNT;
    if (any_inputs ? in->input_count < descriptor->required_inputs
                   : in->input_count != descriptor->input_count)
        return BAD_NODE(in, "%s cannot take %d inputs", descriptor->name, in->input_count);
    if (descriptor->output_count != ANY_COUNT && in->output_count != descriptor->output_count)
        return BAD_NODE(in, "%s cannot give %d outputs", descriptor->name, in->output_count);
    for (int i = 0; i < (any_inputs ? in->input_count : descriptor->required_inputs); i++)
        if (!has_input(in, i))
            return BAD_NODE(in, "input %d of %s is missing", i, descriptor->name);
    return true;
}

bool op_infer(Op op, const Inference *inference) {
    const Descriptor *descriptor = descriptors[op];
    if (!descriptor->infer)
        return FAIL(inference->error, STATUS_INTERNAL, "an ONNX node stands in a core graph");
    if (!check_counts(descriptor, inference) ||
        !shape_check(&inference->attrs->shape, inference->error) || !descriptor->infer(inference))
        return false;
    for (int i = 0; i < inference->output_count; i++)
        if (!shape_check(&inference->outputs[i].shape, inference->error))
            return false;
    return true;
}

void node_axis_rule(const Node *node, AxisRule *rule) {
    _Static_assert(AXIS_WHOLE == -1, "filled bytewise");
    memset(rule, 0xff, sizeof *rule);
    rule->partial = COMBINE_REPLACE;
    if (descriptors[node->op]->axes)
        descriptors[node->op]->axes(node, rule);
}

/* About as many rows as a detector keeps. */
enum { TYPICAL_SIZE = 100 };

/* What a processor computes in the time that it takes to move a byte. */
enum { FLOPS_PER_BYTE = 4 };

double estimated_elements(const Shape *shape) {
    double elements = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        elements *= dim_is_static(shape->dim[axis]) ? (double)shape->dim[axis] : TYPICAL_SIZE;
    return elements;
}

double node_flops(const Node *node) {
    return descriptors[node->op]->flops ? descriptors[node->op]->flops(node) : 0;
}

double estimated_bytes(const Value *value) {
    if (!value)
        return 0;
    return estimated_elements(&value->type.shape) * (double)dtype_size(value->type.dtype);
}

double node_cost(const Node *node) {
    Op op = node->op;
    if (op == OP_INPUT || op == OP_CONSTANT || op == OP_PARAMETER || op == OP_VARIABLE ||
        op == OP_RESHAPE)
        return 0;
    double written = 0;
    for (int i = 0; i < node->output_count; i++)
        written += estimated_bytes(&node->outputs[i]);
    /* These read only what they write, however large their input. */
    bool picks =
        op == OP_SLICE || op == OP_GATHER || op == OP_GATHER_ELEMENTS || op == OP_DEVICE_SCATTER;
    double read = picks ? written : 0;
    for (int i = 0; !picks && i < node->input_count; i++)
        read += estimated_bytes(node->inputs[i]);
    return node_flops(node) + FLOPS_PER_BYTE * (read + written);
}

Attrs attrs_resolve(const Attrs *attrs, const int64_t *real) {
    Attrs resolved = *attrs;
    resolved.shape = shape_resolve(&attrs->shape, real);
    for (int axis = 0; axis < MAX_RANK; axis++)
        resolved.offset[axis] = dim_resolve(attrs->offset[axis], real);
    return resolved;
}

int field_length(const Field *field, const Attrs *attrs, int output_rank) {
    switch (field->length) {
    case LENGTH_PAIR:
        return 2;
    case LENGTH_RANK:
        return output_rank;
    case LENGTH_WINDOW:
        return (int)min_int(attrs->window.rank, MAX_SPATIAL_RANK);
    case LENGTH_ELEMENTS:
        return (int)max_int(0, min_int(attrs->shape.dim[0], MAX_RANK));
    case LENGTH_SINGLE:
        break;
    }
    return 1;
}

size_t field_entry_size(const Field *field) {
    static const size_t sizes[] = {
        [FIELD_BOOL] = sizeof(bool),
        [FIELD_INT] = sizeof(int),
        [FIELD_INT64] = sizeof(int64_t),
        [FIELD_FLOAT] = sizeof(float),
        [FIELD_DIM] = sizeof(Dim),
        [FIELD_ENUM] = sizeof(int),
        [FIELD_AXES] = sizeof(uint32_t),
        [FIELD_FN] = sizeof(Fn),
        [FIELD_DATA] = sizeof(void *),
        [FIELD_PARAMETER] = sizeof(void *),
        [FIELD_PROGRAM] = sizeof(Program),
        [FIELD_GRAPH] = sizeof(void *),
        [FIELD_HOST_FUNCTION] = sizeof(void *),
    };
    return sizes[field->kind];
}
