/* Finds the outer values that subgraphs read, which ONNX leaves implicit. */
#include "onnx/loader.h"

#include <string.h>

typedef struct {
    Arena *arena;
    NameTable seen;
    NameList *found;
} Search;

/* The names that one graph defines, inside those of the subgraphs around it. */
typedef struct Locals {
    NameTable names;
    const struct Locals *outer;
} Locals;

static bool note_read(Search *search, const Locals *locals, const char *name) {
    if (!name || !*name || name_find(&search->seen, name))
        return true;
    for (; locals; locals = locals->outer)
        if (name_find(&locals->names, name))
            return true;
    NameList *found = search->found;
    if (!arena_grow(search->arena, (void *)&found->names, found->count, &found->capacity,
                    sizeof *found->names))
        return false;
    found->names[found->count++] = name;
    return name_set(&search->seen, name, name);
}

static bool note_local(Locals *locals, const char *name) {
    return !name || name_set(&locals->names, name, name);
}

static bool note_locals(Locals *locals, const Onnx__GraphProto *graph) {
    bool ok = true;
    for (size_t i = 0; i < graph->n_input; i++)
        ok = ok && note_local(locals, graph->input[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++)
        ok = ok && note_local(locals, graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_sparse_initializer; i++)
        ok = ok && note_local(locals, sparse_name(graph->sparse_initializer[i]));
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; j < graph->node[i]->n_output; j++)
            ok = ok && note_local(locals, graph->node[i]->output[j]);
    return ok;
}

static bool search_subgraphs(Search *search, const Onnx__NodeProto *node, const Locals *outer);

static bool search_graph(Search *search, const Onnx__GraphProto *graph, const Locals *outer) {
    Locals locals = {.names.arena = search->arena, .outer = outer};
    bool ok = note_locals(&locals, graph);
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__NodeProto *node = graph->node[i];
        for (size_t j = 0; j < node->n_input; j++)
            ok = ok && note_read(search, &locals, node->input[j]);
        ok = ok && search_subgraphs(search, node, &locals);
    }
    for (size_t i = 0; i < graph->n_output; i++)
        ok = ok && note_read(search, &locals, graph->output[i]->name);
    return ok;
}

/* A Gradient node names the value that it differentiates in an attribute. */
static bool note_differentiated(Search *search, const Onnx__NodeProto *node, const Locals *locals) {
    if (strcmp(or_empty(node->domain), "ai.onnx.preview.training") != 0 ||
        strcmp(or_empty(node->op_type), "Gradient") != 0)
        return true;
    const Onnx__AttributeProto *y = find_attribute_proto(node->attribute, node->n_attribute, "y");
    if (!y || y->s.len == 0)
        return true;
    const char *name = arena_format(search->arena, "%.*s", (int)y->s.len, (const char *)y->s.data);
    return name && note_read(search, locals, name);
}

static bool search_subgraphs(Search *search, const Onnx__NodeProto *node, const Locals *outer) {
    for (size_t i = 0; i < node->n_attribute; i++)
        if (node->attribute[i]->g && !search_graph(search, node->attribute[i]->g, outer))
            return false;
    return note_differentiated(search, node, outer);
}

bool find_captures(Loader *loader, const Onnx__NodeProto *proto, NameList *captures) {
    Search search = {.arena = &loader->scratch, .seen.arena = &loader->scratch, .found = captures};
    return search_subgraphs(&search, proto, NULL) || FAIL_MEMORY(loader->error);
}
