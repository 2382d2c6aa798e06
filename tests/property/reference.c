#include "tests/property/reference.h"

#include "graph/descriptor.h"

void *take_memory(Arena *arena, int64_t count, size_t size) {
    void *memory = arena_array(arena, (size_t)count + 1, size);
    require(memory != NULL, "out of memory");
    return memory;
}

Reference reference_start(const Graph *graph, Arena *arena) {
    return (Reference){graph, arena, take_memory(arena, MOST_SIZES, sizeof(int64_t)),
                       take_memory(arena, MOST_VALUES, sizeof(Tensor))};
}

static void update_sizes(const Reference *reference) {
    require(reference->graph->unit->sizes.count <= MOST_SIZES, "too many run-time sizes");
    sizes_evaluate(&reference->graph->unit->sizes, reference->real);
}

void reference_feed(Reference *reference, const Value *input, Tensor tensor) {
    reference->tensors[input->id] = tensor;
    for (int axis = 0; axis < tensor.shape.rank; axis++)
        if (!dim_is_static(input->type.shape.dim[axis]))
            reference->real[size_index(input->type.shape.dim[axis])] = tensor.shape.dim[axis];
}

static bool take_branch(Reference *outer, const Node *node, Error *error) {
    bool holds = *(const bool *)outer->tensors[node->inputs[0]->id].data;
    const Graph *graph = node->attrs.branch[holds ? 0 : 1];
    Reference inner = {graph, outer->arena, outer->real,
                       take_memory(outer->arena, graph->value_count, sizeof(Tensor))};
    for (int i = 0; i < graph->input_count; i++)
        inner.tensors[graph->inputs[i]->id] = outer->tensors[node->inputs[1 + i]->id];
    if (!reference_advance(&inner, error))
        return false;
    for (int i = 0; i < node->output_count; i++)
        reference_feed(outer, &node->outputs[i], inner.tensors[graph->outputs[i]->id]);
    return true;
}

/* The generator's loops collect nothing. */
static bool repeat_body(Reference *outer, const Node *node, Error *error) {
    const Graph *body = node->attrs.branch[0];
    Tensor *state = take_memory(outer->arena, node->input_count, sizeof *state);
    for (int i = 0; i < node->input_count; i++)
        state[i] = outer->tensors[node->inputs[i]->id];
    while (*(const bool *)state[0].data) {
        Reference inner = {body, outer->arena, outer->real,
                           take_memory(outer->arena, body->value_count, sizeof(Tensor))};
        for (int i = 0; i < body->input_count; i++)
            reference_feed(&inner, body->inputs[i], state[1 + i]);
        if (!reference_advance(&inner, error))
            return false;
        for (int i = 0; i < body->output_count; i++)
            state[i] = inner.tensors[body->outputs[i]->id];
    }
    for (int i = 0; i < node->output_count; i++)
        reference_feed(outer, &node->outputs[i], state[1 + i]);
    return true;
}

/* Runs a copy of the node that has the real sizes. */
static bool run_kernel(Reference *reference, const Node *node, Error *error) {
    Arena *arena = reference->arena;
    int inputs = node->input_count;
    int operands = inputs + node->output_count;
    Value *values = take_memory(arena, operands, sizeof *values);
    void **data = take_memory(arena, operands, sizeof *data);
    Node real = *node;
    real.attrs = attrs_resolve(&node->attrs, reference->real);
    real.inputs = take_memory(arena, inputs, sizeof *real.inputs);
    real.outputs = values + inputs;
    for (int i = 0; i < operands; i++) {
        const Value *value = i < inputs ? node->inputs[i] : &node->outputs[i - inputs];
        if (!value)
            continue;
        Tensor *tensor = &reference->tensors[value->id];
        if (i >= inputs) {
            *tensor =
                (Tensor){value->type.dtype, shape_resolve(&value->type.shape, reference->real)};
            tensor->data = take_memory(arena, (int64_t)tensor_bytes(tensor), 1);
        }
        values[i].type = (Type){.dtype = tensor->dtype, .shape = tensor->shape};
        data[i] = tensor->data;
        if (i < inputs)
            real.inputs[i] = &values[i];
    }
    const Evaluator *evaluator = &reference->graph->unit->evaluator;
    return type_bytes(&real.outputs->type) == 0 ||
           evaluator->run(evaluator->context, &real, (const void *const *)data, data + inputs,
                          error);
}

static bool evaluate(Reference *reference, const Node *node, Error *error) {
    Tensor *tensors = reference->tensors;
    const Value *output = node->outputs;
    switch (node->op) {
    case OP_INPUT:
    case OP_STORE:
        return true;
    case OP_CONSTANT:
    case OP_PARAMETER:
        tensors[output->id] =
            (Tensor){output->type.dtype, output->type.shape, (void *)output->data};
        return true;
    case OP_VARIABLE:
        tensors[output->id] = node->attrs.parameter->tensor;
        return true;
    case OP_READ_SIZE:
        reference->real[size_index(node->attrs.offset[0])] =
            *(const int64_t *)tensors[node->inputs[0]->id].data;
        return true;
    case OP_IF:
        return take_branch(reference, node, error);
    case OP_LOOP:
        return repeat_body(reference, node, error);
    default:
        return run_kernel(reference, node, error);
    }
}

bool reference_advance(Reference *reference, Error *error) {
    const Graph *graph = reference->graph;
    require(graph->value_count <= MOST_VALUES, "too many values");
    for (; reference->done < graph->node_count; reference->done++) {
        update_sizes(reference);
        if (!evaluate(reference, graph->nodes[reference->done], error))
            return fail_at_node(error, graph->nodes[reference->done]);
    }
    update_sizes(reference);
    return true;
}
