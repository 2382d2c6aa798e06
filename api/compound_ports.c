#include "api/compound_ports.h"

#include "api/bindings.h"
#include "passes/source_editor.h"

#include <string.h>

static int count_compound(const Port *ports, int count) {
    int found = 0;
    for (int i = 0; i < count; i++)
        found += !port_is_tensor(&ports[i]);
    return found;
}

/* ---- The model ---- */

static Node *add_adapter(Editor *editor, const char *op_type, const Port *port,
                         Value *const *inputs, int input_count) {
    Attribute kind = editor_int_attribute(editor, "is_sequence", port->is_sequence);
    Node *node =
        editor_operator_node(editor, (SourceNode){port->name, op_type, "weft", 1, 1, &kind}, inputs,
                             input_count, 3 - input_count);
    if (node)
        node->outputs->name = port->name;
    return node;
}

static void unpack_inputs(Editor *editor, const Model *model) {
    for (int i = 0; i < model->input_count; i++)
        editor_copy(editor, model->graph->inputs[i]->node);
    for (int i = 0; i < model->input_count; i++) {
        const Port *port = &model->inputs[i];
        Node *layout =
            port_is_tensor(port) ? NULL : editor_append(editor, OP_INPUT, NULL, NULL, 0, 1);
        if (!layout)
            continue;
        layout->outputs->name = editor_name(editor, port->name, ":layout");
        Value **value = &editor->values[model->graph->inputs[i]->id];
        Node *unpack = add_adapter(editor, "Unpack", port, (Value *[]){*value, layout->outputs}, 2);
        *value = unpack ? unpack->outputs : NULL;
    }
}

static Graph *flatten_graph(const Model *model, Unit *unit, Error *error) {
    Editor editor;
    editor_start(&editor, model->graph, unit, error);
    editor.keeps_dead_code = true;
    unpack_inputs(&editor, model);
    for (int n = 0; n < model->graph->node_count; n++)
        if (model->graph->nodes[n]->op != OP_INPUT)
            editor_copy(&editor, model->graph->nodes[n]);
    int count = model->output_count;
    Value **outputs = EDITOR_SCRATCH(&editor, Value *, 2 * count);
    for (int i = 0; i < model->output_count && !editor.failed; i++) {
        const Port *port = &model->outputs[i];
        outputs[i] = editor.values[model->graph->outputs[i]->id];
        Node *pack =
            port_is_tensor(port) ? NULL : add_adapter(&editor, "Pack", port, &outputs[i], 1);
        if (!pack)
            continue;
        outputs[i] = &pack->outputs[0];
        outputs[count] = &pack->outputs[1];
        outputs[count++]->name = editor_name(&editor, port->name, ":layout");
    }
    return editor_finish(&editor, outputs, count);
}

/* The ports are the new model's own, and nobody has seen them yet. A layout's is open. */
static void open_ports(const Port *flat, int declared_count) {
    Port *ports = (Port *)flat, *layout = ports + declared_count;
    for (Port *port = ports; port < ports + declared_count; port++) {
        if (port_is_tensor(port))
            continue;
        Port elements = *layout;
        elements.name = port->name;
        elements.unsupported = port->unsupported;
        *port = elements;
        layout++->is_layout = true;
    }
}

weft_model *model_with_tensor_ports(const weft_model *model, Error *error) {
    const Model *declared = model->model;
    if (!count_compound(declared->inputs, declared->input_count) &&
        !count_compound(declared->outputs, declared->output_count))
        return model_retain(model);
    Unit *unit = unit_create(error);
    const Graph *graph = unit ? flatten_graph(declared, unit, error) : NULL;
    weft_model *flat = model_with_graph(model, unit, graph, true, error);
    if (!flat)
        return NULL;
    open_ports(flat->model->inputs, declared->input_count);
    open_ports(flat->model->outputs, declared->output_count);
    flat->has_variables = model->has_variables;
    flat->trained = model->trained;
    flat->trained_count = model->trained_count;
    return flat;
}

/* ---- Inputs ---- */

/* It lasts as long as the call. Without data it is only a shape. */
static weft_tensor *new_vector(FlatCall *call, DType dtype, int64_t length, bool has_data) {
    weft_tensor *tensor = ARENA_NEW(&call->arena, weft_tensor, 1);
    void *data = has_data ? arena_array(&call->arena, (size_t)length, dtype_size(dtype)) : NULL;
    if (!tensor || (has_data && !data))
        return NULL;
    tensor->tensor = (Tensor){dtype, SHAPE(length), data};
    tensor->capacity = tensor_bytes(&tensor->tensor);
    return tensor;
}

static bool check_item(const Port *port, const weft_tensor *sequence, size_t index, Error *error) {
    const weft_tensor *item = sequence->items[index];
    DType dtype = port->dtype != DTYPE_NONE ? port->dtype : sequence->items[0]->tensor.dtype;
    if (dtype_in_graph(item->tensor.dtype) != dtype_in_graph(dtype))
        return FAIL(error, STATUS_BAD_INPUT,
                    "item %zu of input \"%s\" is %s, but the model expects %s", index, port->name,
                    dtype_name(item->tensor.dtype), dtype_name(dtype));
    return !item->is_on_gpu ||
           FAIL(error, STATUS_UNSUPPORTED,
                "item %zu of input \"%s\" lies on %s, but a sequence must be on the host", index,
                port->name, item->device);
}

static bool pack_items(FlatCall *call, const Port *port, const weft_tensor *sequence,
                       weft_binding *elements, weft_binding *layout, Error *error) {
    int64_t count = 0, numbers = 1;
    bool has_data = true;
    for (size_t i = 0; i < sequence->length; i++) {
        const Tensor *item = &sequence->items[i]->tensor;
        count += shape_elements(&item->shape);
        numbers += 1 + item->shape.rank;
        has_data = has_data && (item->data || tensor_bytes(item) == 0);
        if (!check_item(port, sequence, i, error) || !shape_check(&SHAPE(count), error))
            return false;
    }
    DType dtype = sequence->length > 0 ? sequence->items[0]->tensor.dtype : DTYPE_F32;
    elements->tensor = new_vector(call, dtype, count, has_data);
    layout->tensor = new_vector(call, DTYPE_I64, numbers, true);
    if (!elements->tensor || !layout->tensor)
        return FAIL_MEMORY(error);
    char *bytes = elements->tensor->tensor.data;
    int64_t *number = layout->tensor->tensor.data;
    *number++ = 1;
    for (size_t i = 0; i < sequence->length; i++) {
        const Tensor *item = &sequence->items[i]->tensor;
        *number++ = item->shape.rank;
        for (int axis = 0; axis < item->shape.rank; axis++)
            *number++ = item->shape.dim[axis];
        if (has_data && tensor_bytes(item) > 0)
            bytes = mempcpy(bytes, item->data, tensor_bytes(item));
    }
    return true;
}

/* `elements` comes with what the caller gave, if anything. */
static bool flatten_input(FlatCall *call, const Port *port, weft_binding *elements,
                          weft_binding *layout, Error *error) {
    const weft_tensor *given = elements->tensor;
    if (!given && !port->is_optional)
        return FAIL(error, STATUS_BAD_ARGUMENT, "input \"%s\" has no data", port->name);
    if (given && port->is_sequence)
        return (given->is_sequence ||
                FAIL(error, STATUS_BAD_INPUT,
                     "input \"%s\" is a tensor, but the model expects a sequence", port->name)) &&
               pack_items(call, port, given, elements, layout, error);
    if (given && !check_input(port, given, false, error))
        return false;
    layout->tensor = new_vector(call, DTYPE_I64, 1, true);
    if (!given)
        elements->tensor = new_vector(call, DTYPE_F32, 0, true);
    if (!layout->tensor || !elements->tensor)
        return FAIL_MEMORY(error);
    *(int64_t *)layout->tensor->tensor.data = given != NULL;
    return true;
}

static weft_binding *copy_bindings(FlatCall *call, const weft_binding *bindings, size_t count,
                                   size_t more) {
    weft_binding *copy = ARENA_NEW(&call->arena, weft_binding, count + more);
    for (size_t i = 0; copy && i < count; i++)
        copy[i] = bindings[i];
    return copy;
}

/* Adds one with that name if there is none. */
static weft_binding *binding_named(weft_binding *bindings, size_t *count, const char *name) {
    for (size_t i = 0; i < *count; i++)
        if (strcmp(bindings[i].name, name) == 0)
            return &bindings[i];
    bindings[*count].name = name;
    return &bindings[(*count)++];
}

static bool flatten_inputs(FlatCall *call, RunRequest *request, Error *error) {
    const Model *model = call->declared;
    size_t count = request->input_count;
    weft_binding *inputs =
        copy_bindings(call, request->inputs, count, 2 * (size_t)model->input_count);
    if (!inputs)
        return FAIL_MEMORY(error);
    for (size_t i = 0; i < count; i++)
        if (find_bound_input(model, &inputs[i], error) < 0)
            return false;
    const Port *layout = call->flat->inputs + model->input_count;
    for (const Port *port = model->inputs; port < model->inputs + model->input_count; port++) {
        size_t known = count;
        weft_binding *elements = binding_named(inputs, &count, port->name);
        if (count > known && !port->is_optional)
            return fail_missing_input(model, port, error);
        if (!port_is_tensor(port) &&
            !flatten_input(call, port, elements, binding_named(inputs, &count, layout++->name),
                           error))
            return false;
    }
    request->inputs = inputs;
    request->input_count = count;
    return true;
}

/* ---- Outputs ---- */

/* Null for an output that is a tensor. */
static const Port *compound_output(const FlatCall *call, const weft_binding *output, Error *error) {
    int index = find_output(call->declared, output, error);
    const Port *port =
        index < call->declared->output_count ? &call->declared->outputs[index] : NULL;
    return port && !port_is_tensor(port) ? port : NULL;
}

static bool flatten_outputs(FlatCall *call, RunRequest *request, Error *error) {
    const Model *model = call->declared;
    size_t count = request->output_count;
    weft_binding *outputs = copy_bindings(call, request->outputs, count, count);
    if (!outputs)
        return FAIL_MEMORY(error);
    for (size_t i = 0; i < request->output_count; i++) {
        if (find_output(model, &outputs[i], error) < 0)
            return false;
        const Port *port = compound_output(call, &outputs[i], error);
        if (!port)
            continue;
        if (outputs[i].tensor)
            return FAIL(error, STATUS_BAD_ARGUMENT,
                        "output \"%s\" is a%s, which cannot be written to a tensor of the caller's",
                        port->name, port->is_sequence ? " sequence" : "n optional");
        int earlier = count_compound(model->outputs, (int)(port - model->outputs));
        outputs[count++].name = call->flat->outputs[model->output_count + earlier].name;
    }
    request->outputs = call->outputs = outputs;
    request->output_count = call->output_count = count;
    return true;
}

bool flat_call_begin(FlatCall *call, const Model *declared, const Model *flat, RunRequest *request,
                     Error *error) {
    *call = (FlatCall){declared, flat};
    bool is_malformed = (!request->inputs && request->input_count > 0) ||
                        (!request->outputs && request->output_count > 0);
    return declared == flat || is_malformed ||
           (flatten_inputs(call, request, error) && flatten_outputs(call, request, error));
}

static void release_elements(void *elements) {
    weft_tensor_free(elements);
}

/* The items share the memory of the elements. Null if memory runs out. */
static weft_tensor *unpack_items(weft_tensor *elements, const Tensor *layout) {
    const int64_t *first = (const int64_t *)layout->data + 1;
    const int64_t *end = (const int64_t *)layout->data + layout->shape.dim[0];
    size_t length = 0;
    for (const int64_t *number = first; number < end; number += 1 + *number)
        length++;
    weft_tensor *sequence = sequence_handle(length);
    Tensor item = elements->tensor;
    for (const int64_t *number = first; sequence && number < end; number += 1 + *number) {
        item.shape.rank = (int)*number;
        memcpy(item.shape.dim, number + 1, (size_t)*number * sizeof(Dim));
        weft_tensor *handle = tensor_handle(&item, false);
        if (!handle) {
            weft_tensor_free(sequence);
            return NULL;
        }
        handle->release = release_elements;
        handle->owner = tensor_retain(elements);
        sequence->items[sequence->length++] = handle;
        item.data = (char *)item.data + tensor_bytes(&item);
    }
    return sequence;
}

bool flat_call_deliver(FlatCall *call, weft_binding *outputs, size_t count, Error *error) {
    if (!call->outputs)
        return true;
    bool made = true;
    const weft_binding *layout = call->outputs + count;
    for (size_t i = 0; i < count; i++) {
        const Port *port = compound_output(call, &outputs[i], error);
        if (!port)
            continue;
        weft_tensor *elements = call->outputs[i].tensor, *described = layout++->tensor;
        bool is_present = *(const int64_t *)described->tensor.data;
        call->outputs[i].tensor = !is_present         ? NULL
                                  : port->is_sequence ? unpack_items(elements, &described->tensor)
                                                      : tensor_retain(elements);
        made = made && (!is_present || call->outputs[i].tensor);
        weft_tensor_free(elements);
        weft_tensor_free(described);
    }
    for (size_t i = 0; i < count; i++) {
        if (made)
            outputs[i].tensor = call->outputs[i].tensor;
        else if (!outputs[i].tensor)
            weft_tensor_free(call->outputs[i].tensor);
    }
    return made || FAIL_MEMORY(error);
}

void flat_call_release(FlatCall *call) {
    arena_release(&call->arena);
}
