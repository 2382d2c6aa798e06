#include "api/describe.h"

#include <stdio.h>
#include <string.h>

enum { MOST_ELEMENTS_SHOWN = 8 };

bool is_only_a_tensor(const Node *node) {
    Op op = node->op;
    return op == OP_INPUT || op == OP_PARAMETER || op == OP_CONSTANT || op == OP_VARIABLE;
}

void describe_type(Json *json, DType dtype, const Shape *shape) {
    json_put_string(json, "type", onnx_type_name(dtype));
    json_begin_array(json, "shape");
    for (const Dim *dim = shape->dim; dim < shape->dim + shape->rank; dim++) {
        if (dim_is_static(*dim)) {
            json_put_integer(json, NULL, *dim);
            continue;
        }
        char name[16];
        (void)snprintf(name, sizeof name, "s%d", size_index(*dim));
        json_put_string(json, NULL, name);
    }
    json_end_array(json);
}

static void describe_element(Json *json, DType dtype, Number number) {
    if (dtype == DTYPE_F64)
        json_put_double(json, NULL, number.real);
    else if (dtype_is(dtype, FAMILY_FLOAT))
        json_put_float(json, NULL, (float)number.real);
    else if (dtype_is(dtype, FAMILY_NARROW))
        json_put_float(json, NULL, (float)element_real(dtype, &number, 0));
    else if (dtype == DTYPE_U64 && number.integer < 0)
        json_put_double(json, NULL, (double)(uint64_t)number.integer);
    else
        json_put_integer(json, NULL, number.integer);
}

void describe_elements(Json *json, const Tensor *tensor) {
    if (!tensor->data || !dtype_is(tensor->dtype, FAMILY_ANY | FAMILY_NARROW))
        return;
    json_begin_array(json, "values");
    for (int64_t i = 0; i < min_int(shape_elements(&tensor->shape), MOST_ELEMENTS_SHOWN); i++)
        describe_element(json, tensor->dtype, element_get(tensor->dtype, tensor->data, i));
    json_end_array(json);
}

void describe_value(Json *json, const Value *value) {
    const Node *node = value->node;
    bool is_stored = node->op == OP_PARAMETER || node->op == OP_VARIABLE;
    json_put_integer(json, "id", value->id);
    json_put_any_string(json, "name", is_stored ? node->attrs.parameter->name : value->name);
    if (is_only_a_tensor(node))
        json_put_string(json, "kind", op_name(node->op));
    if (node->op == OP_PARAMETER)
        describe_elements(json, &node->attrs.parameter->tensor);
    if (node->op == OP_CONSTANT)
        describe_elements(
            json, &(Tensor){node->attrs.dtype, node->attrs.shape, (void *)node->attrs.data});
}

static void describe_ids(Json *json, const char *key, Value *const *values, int count) {
    json_begin_array(json, key);
    for (int i = 0; i < count; i++) {
        if (values[i])
            json_put_integer(json, NULL, values[i]->id);
        else
            json_put_null(json, NULL);
    }
    json_end_array(json);
}

void describe_operands(Json *json, const Node *node) {
    /* A core node lists all of its optional inputs, which would only be noise here. */
    int count = node->input_count;
    while (node->op != OP_SOURCE && count > 0 && !node->inputs[count - 1])
        count--;
    describe_ids(json, "inputs", node->inputs, count);
    json_begin_array(json, "outputs");
    for (int i = 0; i < node->output_count; i++)
        json_put_integer(json, NULL, node->outputs[i].id);
    json_end_array(json);
}

void describe_ends(Json *json, const Graph *graph) {
    describe_ids(json, "arguments", graph->inputs, graph->input_count);
    describe_ids(json, "results", graph->outputs, graph->output_count);
}

/* The name of every type that weft lacks, but for strings, has its bits as the first number. */
double stored_bytes(DType dtype, double elements) {
    if (onnx_type_is_supported(dtype))
        return elements * dtype_bits(dtype) / 8;
    const char *name = onnx_type_name(dtype);
    int bits = 0;
    for (name += strcspn(name, "0123456789"); *name >= '0' && *name <= '9'; name++)
        bits = 10 * bits + (*name - '0');
    return elements * bits / 8;
}
