/* A source graph as a GraphProto. The messages borrow their strings and data. */
#include "onnx/loader.h"
#include "onnx/narrow.h"
#include "onnx/writer.h"

#include <string.h>

typedef struct {
    Writer *writer;
    const Graph *graph;
    const Onnx__GraphProto *original; /* null within an inlined function */
    Onnx__GraphProto *proto;
    const char **names;           /* by value; a capture has that of the outer value */
    NameTable by_output, by_name; /* the original's nodes */
    NameTable tensors;            /* the original's initializers */
    NameTable values;             /* the graph's */
    NameTable written;            /* the nodes so far */
    int repeats;                  /* how many numbers their names have used up */
} Scope;

static Onnx__GraphProto *write_graph(Writer *writer, const Graph *graph,
                                     const Onnx__GraphProto *original, char *const *captures,
                                     int capture_count, const Port *outputs);

void *writer_allocate(Writer *writer, size_t count, size_t size) {
    void *memory = writer->failed ? NULL : arena_array(&writer->arena, count, size);
    if (!memory && !writer->failed)
        writer->failed = !FAIL_MEMORY(writer->error);
    return memory;
}

void *writer_message(Writer *writer, const ProtobufCMessageDescriptor *type) {
    ProtobufCMessage *message = writer_allocate(writer, 1, type->sizeof_message);
    if (message)
        protobuf_c_message_init(type, message);
    return message;
}

static void require(Writer *writer, bool allocated) {
    if (!allocated && !writer->failed)
        writer->failed = !FAIL_MEMORY(writer->error);
}

/* ---- Tensors and attributes ---- */

static ProtobufCBinaryData bytes_of(String string) {
    return (ProtobufCBinaryData){string.size, (uint8_t *)string.data};
}

static Onnx__TensorProto *write_strings(Writer *writer, const Parameter *parameter,
                                        Onnx__TensorProto *proto) {
    size_t count = (size_t)shape_elements(&parameter->tensor.shape);
    proto->has_raw_data = false;
    proto->string_data = WRITER_NEW(writer, ProtobufCBinaryData, count);
    for (; proto->string_data && proto->n_string_data < count; proto->n_string_data++)
        proto->string_data[proto->n_string_data] =
            bytes_of(parameter->strings[proto->n_string_data]);
    return proto->string_data ? proto : NULL;
}

static Onnx__TensorProto *write_tensor(Writer *writer, const Parameter *parameter) {
    const Tensor *tensor = &parameter->tensor;
    Onnx__TensorProto *proto = writer_message(writer, &onnx__tensor_proto__descriptor);
    if (proto && !tensor->data)
        writer->failed =
            !FAIL(writer->error, STATUS_UNSUPPORTED, "weft cannot write the tensor \"%s\" of %s",
                  parameter->name, onnx_type_name(tensor->dtype));
    if (!proto || writer->failed)
        return NULL;
    proto->n_dims = (size_t)tensor->shape.rank;
    proto->dims = (int64_t *)tensor->shape.dim;
    proto->has_data_type = proto->has_raw_data = true;
    proto->data_type = (int32_t)tensor->dtype;
    if (parameter->strings)
        return write_strings(writer, parameter, proto);
    proto->raw_data = (ProtobufCBinaryData){tensor_bytes(tensor), tensor->data};
    if (is_packed(tensor->dtype)) {
        proto->raw_data.len = bytes_in_file(tensor);
        proto->raw_data.data = writer_allocate(writer, proto->raw_data.len, 1);
        if (!proto->raw_data.data)
            return NULL;
        pack_elements(tensor, proto->raw_data.data);
    }
    return proto;
}

static void write_values(Writer *writer, const Attribute *attribute, Onnx__AttributeProto *proto) {
    size_t count = (size_t)attribute->count;
    switch (attribute->kind) {
    case ATTRIBUTE_INT:
        proto->has_i = true;
        proto->i = attribute->ints[0];
        break;
    case ATTRIBUTE_FLOAT:
        proto->has_f = true;
        proto->f = attribute->floats[0];
        break;
    case ATTRIBUTE_STRING:
        proto->has_s = true;
        proto->s = bytes_of(attribute_string(attribute, 0));
        break;
    case ATTRIBUTE_INTS:
        proto->n_ints = count;
        proto->ints = (int64_t *)attribute->ints;
        break;
    case ATTRIBUTE_FLOATS:
        proto->n_floats = count;
        proto->floats = (float *)attribute->floats;
        break;
    case ATTRIBUTE_STRINGS:
        proto->strings = WRITER_NEW(writer, ProtobufCBinaryData, count);
        for (; proto->strings && proto->n_strings < count; proto->n_strings++)
            proto->strings[proto->n_strings] =
                bytes_of(attribute_string(attribute, (int)proto->n_strings));
        break;
    case ATTRIBUTE_TENSOR:
        proto->t = write_tensor(writer, attribute->tensor);
        break;
    default:
        break;
    }
}

/* `captures` are the names of the outer values that the node's subgraphs read. */
static Onnx__AttributeProto *write_attribute(Writer *writer, const SourceNode *source,
                                             const Attribute *attribute,
                                             const Onnx__NodeProto *original, char **captures) {
    const Onnx__AttributeProto *earlier =
        original ? find_attribute_proto(original->attribute, original->n_attribute, attribute->name)
                 : NULL;
    if (attribute->kind == ATTRIBUTE_OTHER && earlier && earlier->tp)
        return (Onnx__AttributeProto *)earlier;
    Onnx__AttributeProto *proto = writer_message(writer, &onnx__attribute_proto__descriptor);
    if (proto && attribute->kind == ATTRIBUTE_OTHER)
        writer->failed = !FAIL(writer->error, STATUS_UNSUPPORTED,
                               "weft cannot write the attribute \"%s\" of node \"%s\"",
                               attribute->name, source->name);
    if (!proto || writer->failed)
        return NULL;
    proto->name = (char *)attribute->name;
    proto->has_type = true;
    proto->type = attribute_types[attribute->kind];
    write_values(writer, attribute, proto);
    if (attribute->kind == ATTRIBUTE_GRAPH)
        proto->g = write_graph(writer, attribute->graph, earlier ? earlier->g : NULL, captures,
                               source->capture_count, NULL);
    return proto;
}

/* ---- Nodes ---- */

static void import_domain(Writer *writer, const SourceNode *source) {
    Onnx__ModelProto *model = writer->model;
    if (!*source->domain)
        writer->opset = (int)max_int(writer->opset, source->opset);
    if (imported_version(model->opset_import, model->n_opset_import, source->domain) > 0)
        return;
    Onnx__OperatorSetIdProto **imports =
        WRITER_NEW(writer, Onnx__OperatorSetIdProto *, model->n_opset_import + 1);
    Onnx__OperatorSetIdProto *added =
        writer_message(writer, &onnx__operator_set_id_proto__descriptor);
    if (!imports || !added)
        return;
    added->domain = (char *)source->domain;
    added->has_version = true;
    added->version = max_int(source->opset, 1);
    for (size_t i = 0; i < model->n_opset_import; i++)
        imports[i] = model->opset_import[i];
    imports[model->n_opset_import++] = added;
    model->opset_import = imports;
}

/* A layer that has swallowed its batch norm has that one's output. */
static const Onnx__NodeProto *find_original(const Scope *scope, const Node *node) {
    const SourceNode *source = node->attrs.source;
    const char *output = node->output_count > 0 ? node->outputs->name : NULL;
    const Onnx__NodeProto *found = output ? name_find(&scope->by_output, output) : NULL;
    if (found && strcmp(node_proto_name(found), source->name) == 0)
        return found;
    return name_find(&scope->by_name, source->name);
}

static Onnx__NodeProto *add_node(Scope *scope, const char *op_type, int inputs, int outputs) {
    Writer *writer = scope->writer;
    Onnx__NodeProto *proto = writer_message(writer, &onnx__node_proto__descriptor);
    char **names = WRITER_NEW(writer, char *, inputs + outputs);
    if (!proto || !names)
        return NULL;
    proto->op_type = (char *)op_type;
    proto->n_input = (size_t)inputs;
    proto->n_output = (size_t)outputs;
    proto->input = names;
    proto->output = names + inputs;
    return scope->proto->node[scope->proto->n_node++] = proto;
}

static char *name_of(const Scope *scope, const Value *value) {
    return (char *)or_empty(value ? scope->names[value->id] : NULL);
}

/* ONNX Runtime refuses a graph in which two nodes have one name. */
static char *unique_name(Scope *scope, char *name) {
    if (!*or_empty(name))
        return name;
    char *unique = name;
    while (unique && (name_find(&scope->written, unique) ||
                      (unique != name && name_find(&scope->by_name, unique))))
        unique = arena_format(&scope->writer->arena, "%s_%d", name, 2 + scope->repeats++);
    require(scope->writer, unique && name_set(&scope->written, unique, unique));
    return unique;
}

static void write_node(Scope *scope, const Node *node) {
    Writer *writer = scope->writer;
    const SourceNode *source = node->attrs.source;
    const Onnx__NodeProto *original = find_original(scope, node);
    Onnx__NodeProto *proto =
        add_node(scope, source->op_type, node->input_count, node->output_count);
    Onnx__AttributeProto **attributes =
        WRITER_NEW(writer, Onnx__AttributeProto *, source->attribute_count);
    if (!proto || !attributes)
        return;
    for (int i = 0; i < node->input_count; i++)
        proto->input[i] = name_of(scope, node->inputs[i]);
    for (int i = 0; i < node->output_count; i++)
        proto->output[i] = name_of(scope, &node->outputs[i]);
    proto->n_input -= (size_t)source->capture_count;
    proto->name = unique_name(scope, original ? original->name : (char *)source->name);
    proto->domain = *source->domain ? (char *)source->domain : NULL;
    if (original) {
        proto->doc_string = original->doc_string;
        proto->n_metadata_props = original->n_metadata_props;
        proto->metadata_props = original->metadata_props;
    }
    proto->attribute = attributes;
    for (int i = 0; i < source->attribute_count; i++)
        attributes[proto->n_attribute++] = write_attribute(writer, source, &source->attributes[i],
                                                           original, proto->input + proto->n_input);
    write_annotations(writer, source, proto);
    import_domain(writer, source);
}

static void write_initializer(Scope *scope, const Value *value) {
    Writer *writer = scope->writer;
    Onnx__TensorProto *proto = write_tensor(writer, value->node->attrs.parameter);
    require(writer,
            arena_grow(&writer->arena, (void *)&writer->initializers, writer->initializer_count,
                       &writer->initializer_capacity, sizeof(Onnx__TensorProto *)));
    if (!proto || writer->failed)
        return;
    proto->name = name_of(scope, value);
    const Onnx__TensorProto *original = name_find(&scope->tensors, proto->name);
    if (original) {
        proto->doc_string = original->doc_string;
        proto->n_metadata_props = original->n_metadata_props;
        proto->metadata_props = original->metadata_props;
    }
    scope->proto->initializer[scope->proto->n_initializer++] = proto;
    writer->initializers[writer->initializer_count++] = proto;
}

/* ---- Declarations ---- */

static Onnx__ValueInfoProto *find_declaration(Onnx__ValueInfoProto *const *all, size_t count,
                                              const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(or_empty(all[i]->name), name) == 0)
            return all[i];
    return NULL;
}

static Onnx__ValueInfoProto *declare(const Scope *scope, const char *name) {
    const Onnx__GraphProto *original = scope->original;
    Onnx__ValueInfoProto *known =
        original ? find_declaration(original->output, original->n_output, name) : NULL;
    if (original && !known)
        known = find_declaration(original->value_info, original->n_value_info, name);
    if (known)
        return known;
    Onnx__ValueInfoProto *bare = writer_message(scope->writer, &onnx__value_info_proto__descriptor);
    if (bare)
        bare->name = (char *)name;
    return bare;
}

/* From IR version 4 on, an initializer among the inputs is one that a caller may replace. */
static bool stays_replaceable(const Scope *scope, const Value *value) {
    const Onnx__TensorProto *original = name_find(&scope->tensors, value->name);
    return scope->writer->model->ir_version >= 4 && original &&
           original->n_dims == (size_t)value->type.shape.rank;
}

static void write_inputs(Scope *scope, int count) {
    const Onnx__GraphProto *original = scope->original;
    Onnx__GraphProto *proto = scope->proto;
    for (size_t i = 0; original && i < original->n_input; i++) {
        const Value *value = name_find(&scope->values, or_empty(original->input[i]->name));
        if (value && (value->node->op == OP_INPUT || stays_replaceable(scope, value)))
            proto->input[proto->n_input++] = original->input[i];
    }
    for (int i = 0; !original && i < count; i++)
        proto->input[proto->n_input++] = declare(scope, name_of(scope, scope->graph->inputs[i]));
}

/* A function that returns its argument leaves an output whose value has another name. */
static void write_outputs(Scope *scope, const Port *ports) {
    const Onnx__GraphProto *original = scope->original;
    for (int i = 0; i < scope->graph->output_count; i++) {
        char *own = name_of(scope, scope->graph->outputs[i]);
        bool is_declared = original && (size_t)i < original->n_output;
        const char *name = ports ? ports[i].name : is_declared ? original->output[i]->name : own;
        Onnx__NodeProto *alias = strcmp(name, own) != 0 ? add_node(scope, "Identity", 1, 1) : NULL;
        if (alias) {
            alias->input[0] = own;
            alias->output[0] = (char *)name;
        }
        scope->proto->output[scope->proto->n_output++] = declare(scope, name);
    }
}

static void keep_value_infos(Scope *scope) {
    const Onnx__GraphProto *original = scope->original;
    for (size_t i = 0; original && i < original->n_value_info; i++) {
        const Value *value = name_find(&scope->values, or_empty(original->value_info[i]->name));
        if (value && value->node->op != OP_PARAMETER)
            scope->proto->value_info[scope->proto->n_value_info++] = original->value_info[i];
    }
}

/* ---- Graphs ---- */

static bool index_names(Scope *scope) {
    const Onnx__GraphProto *original = scope->original;
    Arena *arena = &scope->writer->arena;
    scope->by_output.arena = scope->by_name.arena = scope->tensors.arena = scope->values.arena =
        scope->written.arena = arena;
    bool ok = true;
    for (size_t i = 0; ok && original && i < original->n_node; i++) {
        const Onnx__NodeProto *node = original->node[i];
        ok = name_set(&scope->by_name, node_proto_name(node), node) &&
             (node->n_output == 0 || name_set(&scope->by_output, node->output[0], node));
    }
    for (size_t i = 0; ok && original && i < original->n_initializer; i++)
        ok = name_set(&scope->tensors, original->initializer[i]->name, original->initializer[i]);
    for (int n = 0; ok && n < scope->graph->node_count; n++) {
        const Node *node = scope->graph->nodes[n];
        for (const Value *value = node->outputs; value < node->outputs + node->output_count;
             value++) {
            scope->names[value->id] = value->name;
            ok = ok && (!value->name || name_set(&scope->values, value->name, value));
        }
    }
    return ok;
}

static void start_graph(Scope *scope) {
    Writer *writer = scope->writer;
    const Graph *graph = scope->graph;
    const Onnx__GraphProto *original = scope->original;
    scope->names = WRITER_NEW(writer, const char *, graph->value_count);
    Onnx__GraphProto *proto = scope->proto = writer_message(writer, &onnx__graph_proto__descriptor);
    if (!proto)
        return;
    if (original)
        *proto = *original;
    else
        proto->name = "body";
    proto->node = WRITER_NEW(writer, Onnx__NodeProto *, graph->node_count + graph->output_count);
    proto->initializer = WRITER_NEW(writer, Onnx__TensorProto *, graph->node_count);
    proto->input =
        WRITER_NEW(writer, Onnx__ValueInfoProto *, proto->n_input + (size_t)graph->input_count);
    proto->output = WRITER_NEW(writer, Onnx__ValueInfoProto *, graph->output_count);
    proto->value_info = WRITER_NEW(writer, Onnx__ValueInfoProto *, proto->n_value_info);
    proto->n_node = proto->n_initializer = proto->n_input = proto->n_output = proto->n_value_info =
        0;
    proto->n_sparse_initializer = 0; /* they are written dense */
    require(writer, writer->failed || index_names(scope));
}

static Onnx__GraphProto *write_graph(Writer *writer, const Graph *graph,
                                     const Onnx__GraphProto *original, char *const *captures,
                                     int capture_count, const Port *outputs) {
    Scope scope = {writer, graph, original};
    if (graph->failure && !writer->failed)
        writer->failed = !FAIL(writer->error, STATUS_UNSUPPORTED,
                               "ONNX cannot express an output that only one branch of an If has");
    start_graph(&scope);
    if (writer->failed)
        return NULL;
    int own_inputs = graph->input_count - capture_count;
    for (int i = 0; i < capture_count; i++)
        scope.names[graph->inputs[own_inputs + i]->id] = captures[i];
    for (int n = 0; n < graph->node_count && !writer->failed; n++) {
        if (graph->nodes[n]->op == OP_SOURCE)
            write_node(&scope, graph->nodes[n]);
        else if (graph->nodes[n]->op == OP_PARAMETER)
            write_initializer(&scope, graph->nodes[n]->outputs);
    }
    write_inputs(&scope, own_inputs);
    write_outputs(&scope, outputs);
    keep_value_infos(&scope);
    return writer->failed ? NULL : scope.proto;
}

Onnx__GraphProto *write_main_graph(Writer *writer, const Model *model,
                                   const Onnx__GraphProto *original) {
    return write_graph(writer, model->graph, original, NULL, 0, model->outputs);
}
