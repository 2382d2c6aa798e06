/* Loads a model: its files, its source graph and its ports. */
#include "onnx/model.h"

#include "onnx/draws.h"
#include "onnx/impostors.h"
#include "onnx/loader.h"

#include <stdlib.h>
#include <string.h>

static bool read_port_shape(Loader *loader, const Onnx__TensorShapeProto *shape, Port *port) {
    if (shape->n_dim > MAX_RANK)
        return FAIL(loader->error, STATUS_UNSUPPORTED,
                    "\"%s\" has rank %zu, and weft allows at most %d", port->name, shape->n_dim,
                    MAX_RANK);
    port->rank = (int)shape->n_dim;
    for (int axis = 0; axis < port->rank; axis++) {
        const Onnx__TensorShapeProto__Dimension *dim = shape->dim[axis];
        if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE)
            port->dim[axis] = max_int(dim->dim_value, -1);
        if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM)
            port->dim_name[axis] = keep_name(loader, NULL, or_empty(dim->dim_param));
        if (!port->dim_name[axis])
            return false;
    }
    return true;
}

static bool read_tensor_port(Loader *loader, const Onnx__TypeProto__Tensor *type, Port *port) {
    if (onnx_type_is_supported(type->elem_type))
        port->dtype = (DType)type->elem_type;
    else if (type->elem_type != DTYPE_NONE)
        port->unsupported = onnx_type_name(type->elem_type);
    return !type->shape || read_port_shape(loader, type->shape, port);
}

static Port open_port(const char *name) {
    Port port = {.name = name, .rank = -1};
    for (int axis = 0; axis < MAX_RANK; axis++) {
        port.dim[axis] = -1;
        port.dim_name[axis] = "";
    }
    return port;
}

static bool read_port(Loader *loader, const Onnx__ValueInfoProto *proto, Port *port) {
    *port = open_port(keep_name(loader, NULL, proto->name));
    if (!port->name)
        return false;
    const Onnx__TypeProto *type = proto->type;
    port->is_optional = type && type->value_case == ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE;
    if (port->is_optional)
        type = type->optional_type->elem_type;
    port->is_sequence = type && type->value_case == ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE;
    if (port->is_sequence)
        type = type->sequence_type->elem_type;
    if (type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return read_tensor_port(loader, type->tensor_type, port);
    if (type && type->value_case != ONNX__TYPE_PROTO__VALUE__NOT_SET)
        port->unsupported = "a map, a sparse tensor, an opaque value or a nested sequence as an "
                            "input or output";
    return true;
}

/* For an output whose type the file leaves out. */
static bool is_made_as_sequence(const Value *value) {
    static const char *const makers[] = {"SequenceConstruct", "SequenceEmpty", "SequenceErase",
                                         "SequenceInsert",    "SequenceMap",   "SplitToSequence"};
    for (int i = 0; value->node->op == OP_SOURCE && i < COUNT_OF(makers); i++)
        if (strcmp(value->node->attrs.source->op_type, makers[i]) == 0)
            return !*value->node->attrs.source->domain;
    return false;
}

static bool read_ports(Loader *loader, const Onnx__GraphProto *proto, Model *model) {
    const Graph *graph = model->graph;
    Port *inputs = ARENA_NEW(&model->unit->arena, Port, graph->input_count);
    Port *outputs = ARENA_NEW(&model->unit->arena, Port, graph->output_count);
    if (!inputs || !outputs)
        return FAIL_MEMORY(loader->error);
    model->inputs = inputs;
    model->outputs = outputs;
    for (size_t i = 0; i < proto->n_input && model->input_count < graph->input_count; i++) {
        Value *value = graph->inputs[model->input_count];
        if (strcmp(proto->input[i]->name, value->name) != 0)
            continue; /* it has an initializer */
        Port *port = &inputs[model->input_count++];
        if (!read_port(loader, proto->input[i], port))
            return false;
        value->type.kind = port->is_optional   ? KIND_OPTIONAL
                           : port->is_sequence ? KIND_SEQUENCE
                                               : KIND_TENSOR;
    }
    for (int i = 0; i < graph->output_count; i++) {
        if (!read_port(loader, proto->output[i], &outputs[i]))
            return false;
        outputs[i].is_sequence |=
            outputs[i].dtype == DTYPE_NONE && is_made_as_sequence(graph->outputs[i]);
    }
    model->output_count = graph->output_count;
    return true;
}

/* Fills a table with the graph's parameters by name. False if memory runs out. */
static bool index_parameters(const Graph *graph, NameTable *parameters) {
    for (int n = 0; n < graph->node_count; n++) {
        const Value *value = graph->nodes[n]->outputs;
        if (graph->nodes[n]->op == OP_PARAMETER && value->name &&
            !name_set(parameters, value->name, value->node->attrs.parameter))
            return false;
    }
    return true;
}

static bool read_overridables(Loader *loader, const Onnx__GraphProto *proto, Model *model) {
    size_t most = proto->n_input - (size_t)model->input_count;
    if (most == 0 || loader->model->ir_version < 4)
        return true;
    NameTable parameters = {&loader->scratch};
    Port *ports = ARENA_NEW(&model->unit->arena, Port, most);
    if (!ports || !index_parameters(model->graph, &parameters))
        return FAIL_MEMORY(loader->error);
    model->overridables = ports;
    for (size_t i = 0; i < proto->n_input; i++)
        if (name_find(&parameters, proto->input[i]->name) &&
            !read_port(loader, proto->input[i], &ports[model->overridable_count++]))
            return false;
    return true;
}

static bool read_model(Loader *loader, Model *model) {
    loader->model = unpack_message(model->files->main, &onnx__model_proto__descriptor,
                                   "an ONNX model", &loader->scratch, loader->error);
    if (!loader->model)
        return false;
    const Onnx__GraphProto *proto = loader->model->graph;
    if (!proto)
        return fail_as_impostor(model->files->main, "an ONNX model",
                                "no graph; the file is cut off or of another format",
                                loader->error);
    if (proto->n_output == 0)
        return FAIL(loader->error, STATUS_BAD_MODEL, "the graph has no outputs");
    loader->result = model;
    if (!index_functions(loader) || !check_limits(loader) || !load_configurations(loader))
        return false;
    model->graph = load_graph(loader, proto, NULL, NULL);
    return model->graph && read_ports(loader, proto, model) &&
           read_overridables(loader, proto, model);
}

static bool fill_model(Model *model, const char *path, const MemoryFiles *memory, Error *error) {
    model->files = memory ? files_take(memory, error) : files_open(path, error);
    model->unit = model->files ? unit_create(error) : NULL;
    if (!model->unit)
        return false;
    model->path = model->files->path;
    Loader loader = {.unit = model->unit, .files = model->files, .error = error};
    bool loaded = read_model(&loader, model);
    arena_release(&loader.scratch);
    files_drop_pages(model->files);
    model->files->memory = NULL;
    return loaded;
}

static Model *load(const char *path, const MemoryFiles *memory, Error *error) {
    Model *model = calloc(1, sizeof *model);
    if (model ? fill_model(model, path, memory, error) : FAIL_MEMORY(error))
        return model;
    error_prefix(error, "%s", path);
    model_free(model);
    return NULL;
}

Model *model_load(const char *path, Error *error) {
    return load(path, NULL, error);
}

Model *model_load_memory(const MemoryFiles *memory, Error *error) {
    return load(memory->name, memory, error);
}

/* Only those that the new graph has taken over as they were. False if memory runs out. */
static bool keep_overridables(const Model *base, Model *model) {
    if (base->overridable_count == 0)
        return true;
    Arena scratch = {0};
    NameTable before = {&scratch}, after = {&scratch};
    Port *ports = ARENA_NEW(&model->unit->arena, Port, base->overridable_count);
    bool ok =
        ports && index_parameters(base->graph, &before) && index_parameters(model->graph, &after);
    model->overridables = ports;
    model->overridable_count = 0;
    for (int i = 0; ok && i < base->overridable_count; i++) {
        const char *name = base->overridables[i].name;
        if (name_find(&after, name) == name_find(&before, name))
            ports[model->overridable_count++] = base->overridables[i];
    }
    arena_release(&scratch);
    return ok;
}

Model *model_derive(const Model *base, Unit *unit, const Graph *graph, bool keeps_outputs,
                    Error *error) {
    Model *model = malloc(sizeof *model);
    Port *outputs = ARENA_NEW(&unit->arena, Port, graph->output_count);
    Port *inputs = ARENA_NEW(&unit->arena, Port, graph->input_count);
    if (!model || !inputs || !outputs) {
        free(model);
        unit_free(unit);
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    for (int i = 0; i < graph->output_count; i++)
        outputs[i] = keeps_outputs && i < base->output_count ? base->outputs[i]
                                                             : open_port(graph->outputs[i]->name);
    for (int i = 0; i < graph->input_count; i++)
        inputs[i] = i < base->input_count ? base->inputs[i] : open_port(graph->inputs[i]->name);
    *model = *base;
    model->inputs = inputs;
    model->input_count = graph->input_count;
    model->unit = unit;
    model->graph = graph;
    model->outputs = outputs;
    model->output_count = graph->output_count;
    model->is_derived = true;
    if (keep_overridables(base, model))
        return model;
    model_free(model);
    (void)FAIL_MEMORY(error);
    return NULL;
}

const Model *model_with_key(const Model *model, Arena *arena) {
    if (!graph_draws(model->graph))
        return model;
    Model *keyed = arena_copy(arena, model, sizeof *model);
    Port *inputs = ARENA_NEW(arena, Port, model->input_count + 1);
    if (!keyed || !inputs)
        return NULL;
    for (int i = 0; i < model->input_count; i++)
        inputs[i] = model->inputs[i];
    inputs[keyed->input_count++] = (Port){.name = "the random key", .dtype = DTYPE_U64};
    keyed->inputs = inputs;
    keyed->has_key = true;
    return keyed;
}

void model_free(Model *model) {
    if (!model)
        return;
    if (model->unit)
        unit_free(model->unit);
    if (!model->is_derived)
        files_close(model->files);
    free(model);
}
