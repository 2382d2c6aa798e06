#include "passes/source_editor.h"

#include "passes/passes.h"

#include <string.h>

static void *checked(Editor *editor, void *result) {
    if (!result && !editor->failed)
        editor->failed = !FAIL_MEMORY(editor->error);
    return editor->failed ? NULL : result;
}

void *editor_allocate(Editor *editor, size_t count, size_t size) {
    if (editor->failed)
        return NULL;
    return checked(editor, arena_array(&editor->graph->unit->arena, count, size));
}

void *editor_scratch(Editor *editor, size_t count, size_t size) {
    return checked(editor, arena_array(&editor->scratch, count, size));
}

/* ---- Names ---- */

static bool take_name(Editor *editor, const char *name) {
    return !name || name_set(&editor->names, name, name) || checked(editor, NULL);
}

static void take_names(Editor *editor, const Graph *graph) {
    for (int n = 0; n < graph->node_count && !editor->failed; n++) {
        const Node *node = graph->nodes[n];
        for (int i = 0; i < node->output_count; i++)
            take_name(editor, node->outputs[i].name);
        if (node->op != OP_SOURCE)
            continue;
        const SourceNode *source = node->attrs.source;
        take_name(editor, source->name);
        for (int i = 0; i < source->attribute_count; i++)
            if (source->attributes[i].kind == ATTRIBUTE_GRAPH)
                take_names(editor, source->attributes[i].graph);
    }
}

static bool is_taken(const Editor *editor, const char *name) {
    return editor && (name_find(&editor->names, name) || is_taken(editor->outer, name));
}

const char *editor_name(Editor *editor, const char *base, const char *suffix) {
    if (editor->failed)
        return NULL;
    Arena *arena = &editor->graph->unit->arena;
    char *name = arena_format(arena, "%s%s", base, suffix);
    for (int number = 2; name && is_taken(editor, name); number++)
        name = arena_format(arena, "%s%s_%d", base, suffix, number);
    return checked(editor, name) && take_name(editor, name) ? name : NULL;
}

/* ---- Graphs and nodes ---- */

void editor_start(Editor *editor, const Graph *old, Unit *unit, Error *error) {
    *editor = (Editor){old, graph_create(unit, error), .error = error};
    editor->failed = !editor->graph;
    editor->names.arena = &editor->scratch;
    editor->values = EDITOR_SCRATCH(editor, Value *, old->value_count);
    take_names(editor, old);
}

Graph *editor_finish(Editor *editor, Value *const *outputs, int count) {
    const Graph *old = editor->old;
    for (int i = 0; !editor->failed && i < (outputs ? count : old->output_count); i++)
        if (!graph_add_output(editor->graph,
                              outputs ? outputs[i] : editor->values[old->outputs[i]->id]))
            checked(editor, NULL);
    arena_release(&editor->scratch);
    bool done = !editor->failed &&
                (editor->keeps_dead_code || remove_dead_code(editor->graph, editor->error));
    return done ? editor->graph : NULL;
}

Node *editor_append(Editor *editor, Op op, const Attrs *attrs, Value *const *inputs,
                    int input_count, int output_count) {
    if (editor->failed)
        return NULL;
    return checked(editor,
                   graph_append(editor->graph, op, attrs, inputs, input_count, output_count));
}

Value **editor_inputs(Editor *editor, const Node *node) {
    Value **inputs = EDITOR_SCRATCH(editor, Value *, node->input_count + 1);
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? editor->values[node->inputs[i]->id] : NULL;
    return inputs;
}

Node *editor_copy_onto(Editor *editor, const Node *node, Value *const *inputs, int input_count) {
    Node *copy =
        editor_append(editor, node->op, &node->attrs, inputs, input_count, node->output_count);
    if (!copy)
        return NULL;
    copy->origins = node->origins;
    for (int i = 0; i < node->output_count; i++) {
        const Value *old = &node->outputs[i];
        copy->outputs[i].name = old->name;
        copy->outputs[i].type = old->type;
        editor->values[old->id] = &copy->outputs[i];
    }
    return copy;
}

Node *editor_copy(Editor *editor, const Node *node) {
    return editor_copy_onto(editor, node, editor_inputs(editor, node), node->input_count);
}

Value *editor_parameter(Editor *editor, const char *name, Tensor tensor) {
    Parameter *parameter = EDITOR_NEW(editor, Parameter, 1);
    Node *node = editor_append(editor, OP_PARAMETER, &(Attrs){.parameter = parameter}, NULL, 0, 1);
    if (!node)
        return NULL;
    *parameter = (Parameter){name, tensor};
    node->outputs->name = name;
    node->outputs->type = (Type){.dtype = tensor.dtype, .shape = tensor.shape};
    return node->outputs;
}

Origins editor_origins(Editor *editor, const SourceNode *source) {
    const SourceNode **nodes = EDITOR_NEW(editor, const SourceNode *, 1);
    if (nodes)
        *nodes = source;
    return (Origins){nodes != NULL, nodes};
}

Node *editor_operator_node(Editor *editor, SourceNode source, Value *const *inputs, int input_count,
                           int output_count) {
    SourceNode *copy = EDITOR_NEW(editor, SourceNode, 1);
    Attribute *attributes = EDITOR_NEW(editor, Attribute, source.attribute_count);
    Node *node = editor_append(editor, OP_SOURCE, &(Attrs){.source = copy}, inputs, input_count,
                               output_count);
    if (!node)
        return NULL;
    for (int i = 0; i < source.attribute_count; i++)
        attributes[i] = source.attributes[i];
    *copy = source;
    copy->attributes = attributes;
    node->origins = editor_origins(editor, copy);
    return editor->failed ? NULL : node;
}

Value *editor_operator(Editor *editor, SourceNode source, const char *output, Value *const *inputs,
                       int input_count) {
    Node *node = editor_operator_node(editor, source, inputs, input_count, 1);
    if (node)
        node->outputs->name = output;
    return node ? node->outputs : NULL;
}

Attribute editor_int_attribute(Editor *editor, const char *name, int64_t number) {
    int64_t *kept = EDITOR_NEW(editor, int64_t, 1);
    if (kept)
        *kept = number;
    return (Attribute){name, ATTRIBUTE_INT, 1, .ints = kept};
}

/* ---- Reading ---- */

bool source_is(const Node *node, const char *op_type) {
    return node->op == OP_SOURCE && !*node->attrs.source->domain &&
           strcmp(node->attrs.source->op_type, op_type) == 0;
}

bool source_is_among(const Node *node, const char *const *op_types) {
    for (; *op_types; op_types++)
        if (source_is(node, *op_types))
            return true;
    return false;
}

static const Attribute *find(const Node *node, const char *name, AttributeKind kind) {
    const SourceNode *source = node->attrs.source;
    for (int i = 0; i < source->attribute_count; i++)
        if (source->attributes[i].kind == kind && strcmp(source->attributes[i].name, name) == 0)
            return &source->attributes[i];
    return NULL;
}

int64_t source_int(const Node *node, const char *name, int64_t fallback) {
    const Attribute *attribute = find(node, name, ATTRIBUTE_INT);
    return attribute ? attribute->ints[0] : fallback;
}

float source_float(const Node *node, const char *name, float fallback) {
    const Attribute *attribute = find(node, name, ATTRIBUTE_FLOAT);
    return attribute ? attribute->floats[0] : fallback;
}

const char *source_string(const Node *node, const char *name, const char *fallback) {
    const Attribute *attribute = find(node, name, ATTRIBUTE_STRING);
    return attribute ? attribute->strings[0] : fallback;
}

const Value *source_value(const Graph *graph, const char *name) {
    for (int n = 0; name && n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        for (const Value *value = node->outputs; value < node->outputs + node->output_count;
             value++)
            if (value->name && strcmp(value->name, name) == 0)
                return value;
    }
    return NULL;
}

const Tensor *source_constant(const Value *value) {
    if (!value || value->node->op != OP_PARAMETER)
        return NULL;
    const Tensor *tensor = &value->node->attrs.parameter->tensor;
    return tensor->data ? tensor : NULL;
}

static Variation variation_of(const Node *node, const Variation *variations) {
    static const char *const random[] = {
        "Bernoulli",         "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform",
        "RandomUniformLike", NULL};
    if (node->op == OP_INPUT)
        return variations[node->outputs->id];
    if (source_is_among(node, random))
        return VARIES_WITH_DATA;
    Variation most = source_is(node, "DequantizeLinear") ? VARIES_WITH_SHAPES : VARIES_NEVER;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && variations[node->inputs[i]->id] > most)
            most = variations[node->inputs[i]->id];
    bool reads_shape = source_is(node, "Shape") || source_is(node, "Size");
    return reads_shape && most == VARIES_WITH_DATA ? VARIES_WITH_SHAPES : most;
}

void find_variations(const Graph *graph, Variation *variations) {
    for (int i = 0; i < graph->input_count; i++)
        variations[graph->inputs[i]->id] = VARIES_WITH_DATA;
    spread_variations(graph, variations);
}

void spread_variations(const Graph *graph, Variation *variations) {
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        Variation variation = variation_of(node, variations);
        for (int i = 0; i < node->output_count; i++)
            variations[node->outputs[i].id] = variation;
    }
}
