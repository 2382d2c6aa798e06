/* One NodeProto as a SourceNode: its name, opset and attributes. */
#include "onnx/loader.h"
#include "onnx/tensor_proto.h"

#include <string.h>

const char *node_proto_name(const Onnx__NodeProto *proto) {
    if (*or_empty(proto->name))
        return proto->name;
    for (size_t i = 0; i < proto->n_output; i++)
        if (*proto->output[i])
            return proto->output[i];
    return *or_empty(proto->op_type) ? proto->op_type : "unnamed";
}

bool fail_in_node_proto(Error *error, const Onnx__NodeProto *proto) {
    return FAIL_IN(error, "node \"%s\" (%s)", node_proto_name(proto), or_empty(proto->op_type));
}

static void *checked(Loader *loader, void *allocated) {
    if (!allocated)
        (void)FAIL_MEMORY(loader->error);
    return allocated;
}

const char *keep_name(Loader *loader, const Call *call, const char *name) {
    Arena *arena = &loader->unit->arena;
    if (!check_memory(loader))
        return NULL;
    return checked(loader, call ? arena_format(arena, "%s/%s", call->name, name)
                                : arena_string(arena, name));
}

/* ---- Domains and functions ---- */

static const char *plain_domain(const char *domain) {
    return !domain || strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

int imported_version(Onnx__OperatorSetIdProto *const *imports, size_t count, const char *domain) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(plain_domain(imports[i]->domain), domain) == 0)
            return (int)max_int(0, min_int(imports[i]->version, INT32_MAX));
    return 0;
}

static int find_opset(const Loader *loader, const Call *call, const char *domain) {
    int version = 0;
    if (call)
        version =
            imported_version(call->function->opset_import, call->function->n_opset_import, domain);
    if (!version)
        version =
            imported_version(loader->model->opset_import, loader->model->n_opset_import, domain);
    return version;
}

static const char *function_key(Loader *loader, const char *domain, const char *name,
                                const char *overload) {
    return checked(loader, arena_format(&loader->scratch, "%s\n%s\n%s", plain_domain(domain),
                                        or_empty(name), or_empty(overload)));
}

bool index_functions(Loader *loader) {
    loader->functions.arena = &loader->scratch;
    for (size_t i = 0; i < loader->model->n_functions; i++) {
        const Onnx__FunctionProto *function = loader->model->functions[i];
        const char *key =
            function_key(loader, function->domain, function->name, function->overload);
        if (key && name_find(&loader->functions, key))
            return FAIL(loader->error, STATUS_BAD_MODEL, "the function \"%s\" is defined twice",
                        or_empty(function->name));
        if (!key || !name_set(&loader->functions, key, function))
            return FAIL_MEMORY(loader->error);
    }
    return true;
}

bool find_function(Loader *loader, const Onnx__NodeProto *proto,
                   const Onnx__FunctionProto **function) {
    *function = NULL;
    if (loader->functions.count == 0)
        return true;
    const char *key = function_key(loader, proto->domain, proto->op_type, proto->overload);
    if (key)
        *function = name_find(&loader->functions, key);
    return key != NULL;
}

/* ---- Attributes ---- */

const Onnx__AttributeProto *find_attribute_proto(Onnx__AttributeProto *const *attributes,
                                                 size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(or_empty(attributes[i]->name), name) == 0)
            return attributes[i];
    return NULL;
}

/* In a function's body an attribute may stand for one of the call's. Null if the call has neither
 * that nor a default. */
static const Onnx__AttributeProto *resolve(const Onnx__AttributeProto *proto, const Call *call) {
    if (!call || !*or_empty(proto->ref_attr_name))
        return proto;
    const char *name = proto->ref_attr_name;
    const Onnx__AttributeProto *given =
        find_attribute_proto(call->node->attribute, call->node->n_attribute, name);
    if (given)
        given = resolve(given, call->caller);
    if (given)
        return given;
    return find_attribute_proto(call->function->attribute_proto, call->function->n_attribute_proto,
                                name);
}

const Onnx__AttributeProto__AttributeType attribute_types[ATTRIBUTE_OTHER] = {
    [ATTRIBUTE_INT] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT,
    [ATTRIBUTE_FLOAT] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT,
    [ATTRIBUTE_STRING] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING,
    [ATTRIBUTE_INTS] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS,
    [ATTRIBUTE_FLOATS] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS,
    [ATTRIBUTE_STRINGS] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS,
    [ATTRIBUTE_TENSOR] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR,
    [ATTRIBUTE_GRAPH] = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH,
};

static AttributeKind attribute_kind(const Onnx__AttributeProto *proto) {
    AttributeKind kind = ATTRIBUTE_INT;
    while (kind < ATTRIBUTE_OTHER && attribute_types[kind] != proto->type)
        kind++;
    return kind;
}

/* Writers may leave out a zero, and so only a value in another type's field shows a wrong type. */
static bool is_of_another_type(const Onnx__AttributeProto *proto, AttributeKind kind) {
    const bool holds[ATTRIBUTE_OTHER] = {
        [ATTRIBUTE_INT] = proto->i != 0,          [ATTRIBUTE_FLOAT] = proto->f != 0,
        [ATTRIBUTE_STRING] = proto->s.len > 0,    [ATTRIBUTE_INTS] = proto->n_ints > 0,
        [ATTRIBUTE_FLOATS] = proto->n_floats > 0, [ATTRIBUTE_STRINGS] = proto->n_strings > 0,
        [ATTRIBUTE_TENSOR] = proto->t != NULL,    [ATTRIBUTE_GRAPH] = proto->g != NULL,
    };
    bool holds_any = false;
    for (int i = 0; i < COUNT_OF(holds); i++)
        holds_any |= holds[i];
    return kind != ATTRIBUTE_OTHER && holds_any && !holds[kind];
}

/* The copy has `spare` zero bytes at its end. */
static void *keep_bytes(Loader *loader, const void *data, size_t size, size_t spare) {
    void *copy = checked(loader, arena_array(&loader->unit->arena, 1, size + spare));
    if (copy && size > 0)
        memcpy(copy, data, size);
    return copy;
}

static bool keep_ints(Loader *loader, const int64_t *ints, size_t count, Attribute *attribute) {
    attribute->count = (int)count;
    attribute->ints = keep_bytes(loader, ints, count * sizeof *ints, 0);
    return attribute->ints != NULL;
}

static bool keep_floats(Loader *loader, const float *floats, size_t count, Attribute *attribute) {
    attribute->count = (int)count;
    attribute->floats = keep_bytes(loader, floats, count * sizeof *floats, 0);
    return attribute->floats != NULL;
}

static bool keep_strings(Loader *loader, const ProtobufCBinaryData *strings, size_t count,
                         Attribute *attribute) {
    const char **copies = ARENA_NEW(&loader->unit->arena, const char *, count);
    String *views = ARENA_NEW(&loader->unit->arena, String, count);
    if (!copies || !views)
        return FAIL_MEMORY(loader->error);
    for (size_t i = 0; i < count; i++) {
        copies[i] = keep_bytes(loader, strings[i].data, strings[i].len, 1);
        if (!copies[i])
            return false;
        views[i] = (String){copies[i], strings[i].len};
    }
    attribute->count = (int)count;
    attribute->strings = copies;
    attribute->views = views;
    return true;
}

/* The node whose attributes are being read. */
typedef struct {
    const Call *call;
    const Captures *captures;
    const char *tensor_name; /* for its tensors, which become parameters when they are large */
} Owner;

/* Only Constant has one. It becomes the dense `value`. */
static bool read_sparse_value(Loader *loader, const Onnx__SparseTensorProto *proto,
                              const Owner *owner, Attribute *attribute) {
    const char *name = keep_name(loader, owner->call, owner->tensor_name);
    *attribute = (Attribute){"value", ATTRIBUTE_TENSOR, 1};
    attribute->tensor = name ? read_sparse_parameter(loader, proto, name) : NULL;
    return attribute->tensor != NULL;
}

static bool read_attribute(Loader *loader, const Onnx__AttributeProto *proto, const Owner *owner,
                           Attribute *attribute) {
    if (proto->sparse_tensor && strcmp(attribute->name, "sparse_value") == 0)
        return read_sparse_value(loader, proto->sparse_tensor, owner, attribute);
    attribute->kind = attribute_kind(proto);
    attribute->count = 1;
    if (is_of_another_type(proto, attribute->kind))
        return FAIL(loader->error, STATUS_BAD_MODEL, "its value is not of the type that it states");
    switch (attribute->kind) {
    case ATTRIBUTE_INT:
        return keep_ints(loader, &proto->i, 1, attribute);
    case ATTRIBUTE_INTS:
        return keep_ints(loader, proto->ints, proto->n_ints, attribute);
    case ATTRIBUTE_FLOAT:
        return keep_floats(loader, &proto->f, 1, attribute);
    case ATTRIBUTE_FLOATS:
        return keep_floats(loader, proto->floats, proto->n_floats, attribute);
    case ATTRIBUTE_STRING:
        return keep_strings(loader, &proto->s, 1, attribute);
    case ATTRIBUTE_STRINGS:
        return keep_strings(loader, proto->strings, proto->n_strings, attribute);
    case ATTRIBUTE_TENSOR: {
        if (!proto->t)
            return FAIL(loader->error, STATUS_BAD_MODEL, "expected a tensor, found none");
        const char *name = keep_name(loader, owner->call, owner->tensor_name);
        if (name)
            attribute->tensor =
                read_parameter(proto->t, name, loader->files, &loader->unit->arena, loader->error);
        return attribute->tensor != NULL;
    }
    case ATTRIBUTE_GRAPH:
        if (!proto->g)
            return FAIL(loader->error, STATUS_BAD_MODEL, "expected a graph, found none");
        attribute->graph = load_graph(loader, proto->g, owner->call, owner->captures);
        return attribute->graph != NULL;
    default:
        return proto->type != ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__UNDEFINED ||
               FAIL(loader->error, STATUS_BAD_MODEL, "it has no type");
    }
}

static bool read_attributes(Loader *loader, const Onnx__NodeProto *proto, const Owner *owner,
                            SourceNode *node) {
    Attribute *attributes = ARENA_NEW(&loader->unit->arena, Attribute, proto->n_attribute);
    if (!attributes)
        return FAIL_MEMORY(loader->error);
    node->attributes = attributes;
    for (size_t i = 0; i < proto->n_attribute; i++) {
        const Onnx__AttributeProto *written = proto->attribute[i];
        const Onnx__AttributeProto *meant = resolve(written, owner->call);
        if (!meant)
            continue;
        if (meant != written && meant->g)
            return FAIL(loader->error, STATUS_UNSUPPORTED,
                        "weft cannot pass a graph to a function as an attribute");
        Attribute *attribute = &attributes[node->attribute_count++];
        attribute->name = keep_name(loader, NULL, or_empty(written->name));
        if (!attribute->name || !read_attribute(loader, meant, owner, attribute))
            return FAIL_IN(loader->error, "attribute \"%s\"", or_empty(written->name));
    }
    return true;
}

static bool read_operator(Loader *loader, const Onnx__NodeProto *proto, const Call *call,
                          SourceNode *node) {
    if (!*or_empty(proto->op_type))
        return FAIL(loader->error, STATUS_BAD_MODEL, "it names no operator");
    node->name = keep_name(loader, call, node_proto_name(proto));
    node->op_type = keep_name(loader, NULL, proto->op_type);
    node->domain = keep_name(loader, NULL, plain_domain(proto->domain));
    if (!node->name || !node->op_type || !node->domain)
        return false;
    node->opset = find_opset(loader, call, node->domain);
    /* A foreign operator is reported with the other missing ones, whatever its opset. */
    if (node->opset == 0 && !*node->domain)
        return FAIL(loader->error, STATUS_BAD_MODEL,
                    "the model imports no opset for ONNX's operators; the file may be cut off");
    return true;
}

const SourceNode *load_source_node(Loader *loader, const Onnx__NodeProto *proto, const Call *call,
                                   const Captures *captures) {
    SourceNode *node = checked(loader, ARENA_NEW(&loader->unit->arena, SourceNode, 1));
    Owner owner = {call, captures, proto->n_output ? proto->output[0] : node_proto_name(proto)};
    if (!node || !read_operator(loader, proto, call, node) ||
        !load_annotations(loader, proto, node))
        return NULL;
    const SourceNode *around = loader->around;
    loader->around = node;
    bool read = read_attributes(loader, proto, &owner, node);
    loader->around = around;
    node->capture_count = captures->names.count;
    return read ? node : NULL;
}
