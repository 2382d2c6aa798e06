/* Builds the source graph: resolves names, orders the nodes and inlines model-local functions. */
#include "onnx/loader.h"
#include "onnx/tensor_proto.h"

typedef enum { NODE_WAITING, NODE_VISITING, NODE_ADDED } Progress;

/* A node that may not be in the graph yet. */
typedef struct Pending {
    const Onnx__NodeProto *proto;
    NameList captures;
    Progress progress;
    int next_read;          /* the first whose producer has not been seen to */
    struct Pending *reader; /* that waits for this one */
} Pending;

typedef struct {
    Value *value;      /* null until the producer is added, and for an absent argument */
    Pending *producer; /* null for inputs and initializers */
} Definition;

/* A graph, or the body of a function that is being inlined into one. */
typedef struct {
    Loader *loader;
    Graph *graph;
    const Call *call;
    NameTable names; /* Definitions */
} Scope;

static Definition *find(const Scope *scope, const char *name) {
    return (Definition *)name_find(&scope->names, name);
}

static bool define(Scope *scope, const char *name, Definition definition) {
    Loader *loader = scope->loader;
    if (!check_memory(loader))
        return false;
    if (find(scope, name))
        return FAIL(loader->error, STATUS_BAD_MODEL, "the name \"%s\" is defined twice", name);
    const Definition *copy = arena_copy(&loader->scratch, &definition, sizeof definition);
    return (copy && name_set(&scope->names, name, copy)) || FAIL_MEMORY(loader->error);
}

static bool fail_in_node(const Scope *scope, const Onnx__NodeProto *proto) {
    return fail_in_node_proto(scope->loader->error, proto);
}

/* ---- Nodes ---- */

/* A node reads its inputs, then its captures. */
static int read_count(const Pending *node) {
    return (int)node->proto->n_input + node->captures.count;
}

static const char *read_name(const Pending *node, int index) {
    int input_count = (int)node->proto->n_input;
    return index < input_count ? node->proto->input[index]
                               : node->captures.names[index - input_count];
}

static bool declare_nodes(Scope *scope, Onnx__NodeProto *const *protos, size_t count,
                          Pending **nodes) {
    *nodes = ARENA_NEW(&scope->loader->scratch, Pending, count);
    if (!*nodes)
        return FAIL_MEMORY(scope->loader->error);
    for (size_t i = 0; i < count; i++) {
        Pending *node = &(*nodes)[i];
        node->proto = protos[i];
        if (!find_captures(scope->loader, node->proto, &node->captures))
            return false;
        for (size_t j = 0; j < node->proto->n_output; j++) {
            const char *name = node->proto->output[j];
            if (*name && !define(scope, name, (Definition){.producer = node}))
                return fail_in_node(scope, node->proto);
        }
    }
    return true;
}

static bool bind_output(Scope *scope, const char *name, Value *value) {
    if (!*name)
        return true;
    find(scope, name)->value = value;
    value->name = keep_name(scope->loader, scope->call, name);
    return value->name != NULL;
}

static bool add_operator(Scope *scope, const Pending *pending, Value *const *reads) {
    const Onnx__NodeProto *proto = pending->proto;
    Captures captures = {pending->captures, reads + proto->n_input};
    Attrs attrs = {.source = load_source_node(scope->loader, proto, scope->call, &captures)};
    if (!attrs.source)
        return false;
    Node *node = graph_append(scope->graph, OP_SOURCE, &attrs, reads, read_count(pending),
                              (int)proto->n_output);
    const void *origins =
        arena_copy(&scope->loader->unit->arena, (const void *)&attrs.source, sizeof(SourceNode *));
    if (!node || !origins)
        return FAIL_MEMORY(scope->loader->error);
    node->origins = (Origins){1, (const SourceNode *const *)origins};
    for (size_t i = 0; i < proto->n_output; i++)
        if (!bind_output(scope, proto->output[i], &node->outputs[i]))
            return false;
    return true;
}

static bool check_call(Loader *loader, const Call *call) {
    const Onnx__FunctionProto *function = call->function;
    if (call->node->n_input > function->n_input || call->node->n_output > function->n_output)
        return FAIL(loader->error, STATUS_BAD_MODEL,
                    "the function has %zu inputs and %zu outputs, but the call has %zu and %zu",
                    function->n_input, function->n_output, call->node->n_input,
                    call->node->n_output);
    return true;
}

static bool bind_result(Scope *scope, const char *name, const Scope *body, const char *result) {
    const Definition *definition = find(body, result);
    if (!*name)
        return true;
    if (!definition || !definition->value)
        return FAIL(scope->loader->error, STATUS_BAD_MODEL,
                    "nothing defines the function's output \"%s\"", result);
    if (definition->producer)
        return bind_output(scope, name, definition->value);
    find(scope, name)->value = definition->value; /* an argument keeps its name */
    return true;
}

static bool add_nodes(Scope *scope, Pending *nodes, size_t count);

static bool add_body(Scope *body) {
    Loader *loader = body->loader;
    const Onnx__FunctionProto *function = body->call->function;
    SourceNode caller = {0};
    if (!load_annotations(loader, body->call->node, &caller))
        return false;
    const SourceNode *around = loader->around;
    loader->around = &caller;
    Pending *nodes;
    bool added = declare_nodes(body, function->node, function->n_node, &nodes) &&
                 add_nodes(body, nodes, function->n_node);
    loader->around = around;
    return added;
}

static bool inline_call(Scope *scope, const Onnx__NodeProto *proto,
                        const Onnx__FunctionProto *function, Value *const *arguments) {
    Loader *loader = scope->loader;
    Call call = {.node = proto,
                 .function = function,
                 .name = keep_name(loader, scope->call, node_proto_name(proto)),
                 .caller = scope->call};
    if (!call.name || !check_call(loader, &call))
        return false;

    Scope body = {loader, scope->graph, &call, {.arena = &loader->scratch}};
    for (size_t i = 0; i < function->n_input; i++) {
        Definition argument = {.value = i < proto->n_input ? arguments[i] : NULL};
        if (!define(&body, function->input[i], argument))
            return false;
    }
    if (!add_body(&body))
        return false;
    for (size_t i = 0; i < proto->n_output; i++)
        if (!bind_result(scope, proto->output[i], &body, function->output[i]))
            return false;
    return true;
}

static bool add_node(Scope *scope, const Pending *node) {
    Value **reads = ARENA_NEW(&scope->loader->scratch, Value *, read_count(node));
    if (!reads)
        return FAIL_MEMORY(scope->loader->error);
    for (int i = 0; i < read_count(node); i++)
        if (*read_name(node, i))
            reads[i] = find(scope, read_name(node, i))->value;
    const Onnx__FunctionProto *function;
    if (!check_memory(scope->loader) || !find_function(scope->loader, node->proto, &function))
        return false;
    return function ? inline_call(scope, node->proto, function, reads)
                    : add_operator(scope, node, reads);
}

/* The next node that must come before this one, or null once there is none. */
static bool find_blocker(const Scope *scope, Pending *node, Pending **blocker) {
    *blocker = NULL;
    while (!*blocker && node->next_read < read_count(node)) {
        const char *name = read_name(node, node->next_read++);
        if (!*name)
            continue;
        const Definition *definition = find(scope, name);
        if (!definition)
            return FAIL(scope->loader->error, STATUS_BAD_MODEL,
                        "it reads \"%s\", which no node, input or initializer defines", name);
        Progress progress = definition->producer ? definition->producer->progress : NODE_ADDED;
        if (progress == NODE_VISITING)
            return FAIL(scope->loader->error, STATUS_BAD_MODEL,
                        "the graph has a cycle through \"%s\"", name);
        if (progress == NODE_WAITING)
            *blocker = definition->producer;
    }
    return true;
}

/* Keeps the file's order where it is valid. Graph editors often leave it invalid, so a producer
 * that stands too late is moved up, by a depth-first search that needs no stack. */
static bool add_nodes(Scope *scope, Pending *nodes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        Pending *node = &nodes[i];
        while (node && node->progress != NODE_ADDED) {
            node->progress = NODE_VISITING;
            Pending *blocker;
            if (!find_blocker(scope, node, &blocker) || (!blocker && !add_node(scope, node)))
                return fail_in_node(scope, node->proto);
            if (blocker)
                blocker->reader = node;
            else
                node->progress = NODE_ADDED;
            node = blocker ? blocker : node->reader;
        }
    }
    return true;
}

/* ---- Graphs ---- */

static Value *add_source(Scope *scope, Op op, const Attrs *attrs, const char *name) {
    Node *node = graph_append(scope->graph, op, attrs, NULL, 0, 1);
    if (!node) {
        (void)FAIL_MEMORY(scope->loader->error);
        return NULL;
    }
    node->outputs->name = name;
    return node->outputs;
}

/* One of the two is null. */
static bool add_initializer(Scope *scope, const Onnx__TensorProto *proto,
                            const Onnx__SparseTensorProto *sparse) {
    Loader *loader = scope->loader;
    const char *stated = proto ? or_empty(proto->name) : sparse_name(sparse);
    if (!*stated)
        return FAIL(loader->error, STATUS_BAD_MODEL, "an initializer has no name");
    const char *name = keep_name(loader, scope->call, stated);
    if (!name)
        return false;
    const Parameter *parameter =
        proto ? read_parameter(proto, name, loader->files, &loader->unit->arena, loader->error)
              : read_sparse_parameter(loader, sparse, name);
    Value *value =
        parameter ? add_source(scope, OP_PARAMETER, &(Attrs){.parameter = parameter}, name) : NULL;
    if (!value)
        return false;
    value->type = (Type){.dtype = parameter->tensor.dtype, .shape = parameter->tensor.shape};
    return define(scope, stated, (Definition){.value = value});
}

static Value *add_input(Scope *scope, const char *name) {
    const char *kept = keep_name(scope->loader, scope->call, name);
    return kept ? add_source(scope, OP_INPUT, &(Attrs){0}, kept) : NULL;
}

static bool is_declared_vector(const Onnx__TypeProto *type) {
    return type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE &&
           type->tensor_type->shape && type->tensor_type->shape->n_dim == 1;
}

static bool add_declared_input(Scope *scope, const Onnx__ValueInfoProto *proto) {
    const char *name = or_empty(proto->name);
    if (!*name)
        return FAIL(scope->loader->error, STATUS_BAD_MODEL, "an input has no name");
    const Definition *earlier = find(scope, name);
    if (earlier && earlier->value->node->op == OP_PARAMETER)
        return true;
    Value *value = add_input(scope, name);
    /* It is the shape in which a Loop's body gets the trip and the condition. */
    if (value && is_declared_vector(proto->type))
        value->node->attrs.shape = SHAPE(1);
    return value && define(scope, name, (Definition){.value = value});
}

static bool add_captures(Scope *scope, const Captures *captures) {
    for (int i = 0; captures && i < captures->names.count; i++) {
        const char *name = captures->names.names[i];
        Value *value = add_input(scope, name);
        if (!value)
            return false;
        /* What only a sibling subgraph captures may be a local name here. */
        if (!find(scope, name) &&
            !define(scope, name, (Definition){.value = captures->values[i] ? value : NULL}))
            return false;
    }
    return true;
}

static bool add_output(Scope *scope, const char *name) {
    const Definition *definition = find(scope, name);
    if (!definition || !definition->value)
        return FAIL(scope->loader->error, STATUS_BAD_MODEL,
                    "no node, input or initializer defines the output \"%s\"", name);
    return graph_add_output(scope->graph, definition->value) || FAIL_MEMORY(scope->loader->error);
}

static bool fill_graph(Scope *scope, const Onnx__GraphProto *proto, const Captures *captures) {
    bool ok = true;
    for (size_t i = 0; i < proto->n_initializer; i++)
        ok = ok && add_initializer(scope, proto->initializer[i], NULL);
    for (size_t i = 0; i < proto->n_sparse_initializer; i++)
        ok = ok && add_initializer(scope, NULL, proto->sparse_initializer[i]);
    for (size_t i = 0; i < proto->n_input; i++)
        ok = ok && add_declared_input(scope, proto->input[i]);
    Pending *nodes;
    ok = ok && declare_nodes(scope, proto->node, proto->n_node, &nodes) &&
         add_captures(scope, captures) && add_nodes(scope, nodes, proto->n_node);
    for (size_t i = 0; i < proto->n_output; i++)
        ok = ok && add_output(scope, or_empty(proto->output[i]->name));
    return ok;
}

Graph *load_graph(Loader *loader, const Onnx__GraphProto *proto, const Call *call,
                  const Captures *captures) {
    Scope scope = {loader, graph_create(loader->unit, loader->error), call, {&loader->scratch}};
    return scope.graph && fill_graph(&scope, proto, captures) ? scope.graph : NULL;
}
