#include "graph/graph.h"

#include "graph/source.h"

#include <stdlib.h>
#include <string.h>

size_t type_bytes(const Type *type) {
    if (type->packing.format)
        return (size_t)type->packing.bytes;
    return (size_t)shape_elements(&type->shape) * dtype_size(type->dtype);
}

const char *state_name(StateKind state) {
    static const char *const names[] = {"replicated", "split", "routed", "partial", "local"};
    return names[state];
}

Unit *unit_create(Error *error) {
    Unit *unit = calloc(1, sizeof *unit);
    if (!unit) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    unit->sizes.arena = &unit->arena;
    return unit;
}

void unit_free(Unit *unit) {
    if (!unit)
        return;
    for (Graph *graph = unit->graphs, *next = NULL; graph; graph = next) {
        next = graph->next;
        graph_free(graph);
    }
    arena_release(&unit->arena);
    free(unit);
}

bool unit_goes_on(const Unit *unit, Error *error) {
    const Interrupt *interrupt = unit->interrupt;
    return !interrupt || !interrupt->is_raised(interrupt->context) ||
           FAIL(error, STATUS_CANCELLED, "planning was interrupted");
}

Graph *graph_create(Unit *unit, Error *error) {
    Graph *graph = calloc(1, sizeof *graph);
    if (!graph) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    graph->unit = unit;
    graph->next = unit->graphs;
    graph->link = &unit->graphs;
    if (graph->next)
        graph->next->link = &graph->next;
    unit->graphs = graph;
    return graph;
}

void graph_free(Graph *graph) {
    if (!graph)
        return;
    *graph->link = graph->next;
    if (graph->next)
        graph->next->link = graph->link;
    arena_release(&graph->arena);
    free(graph);
}

Node *graph_append(Graph *graph, Op op, const Attrs *attrs, Value *const *inputs, int input_count,
                   int output_count) {
    Arena *arena = &graph->arena;
    Node *node = ARENA_NEW(arena, Node, 1);
    Value **operands = arena_copy(arena, inputs, (size_t)input_count * sizeof(Value *));
    Value *outputs = ARENA_NEW(arena, Value, output_count);
    if (!node || !operands || !outputs ||
        !arena_grow(arena, &graph->nodes, graph->node_count, &graph->node_capacity, sizeof(Node *)))
        return NULL;
    if (op == OP_INPUT) {
        if (!arena_grow(arena, &graph->inputs, graph->input_count, &graph->input_capacity,
                        sizeof(Value *)))
            return NULL;
        graph->inputs[graph->input_count++] = outputs;
    }
    node->id = graph->node_count;
    node->op = op;
    node->device = HOST;
    node->input_count = input_count;
    node->output_count = output_count;
    node->inputs = operands;
    node->outputs = outputs;
    if (attrs)
        node->attrs = *attrs;
    for (int i = 0; i < input_count; i++)
        if (inputs[i])
            inputs[i]->uses++;
    for (int i = 0; i < output_count; i++) {
        outputs[i].id = graph->value_count++;
        outputs[i].node = node;
    }
    graph->nodes[graph->node_count++] = node;
    return node;
}

bool graph_add_output(Graph *graph, Value *value) {
    if (!arena_grow(&graph->arena, &graph->outputs, graph->output_count, &graph->output_capacity,
                    sizeof(Value *)))
        return false;
    graph->outputs[graph->output_count++] = value;
    value->uses++;
    return true;
}

static bool origins_contain(Origins origins, const SourceNode *node) {
    for (int i = 0; i < origins.count; i++)
        if (origins.nodes[i] == node)
            return true;
    return false;
}

/* More would tell a reader nothing, and would make a long chain of merges quadratic. */
enum { MAX_ORIGINS = 64 };

Origins origins_join(Unit *unit, Origins a, Origins b) {
    if (a.count == 0)
        return b;
    if (b.count == 0 || a.nodes == b.nodes || a.count >= MAX_ORIGINS)
        return a;
    const SourceNode **nodes = ARENA_NEW(&unit->arena, const SourceNode *, a.count + b.count);
    if (!nodes)
        return a;
    memcpy(nodes, a.nodes, (size_t)a.count * sizeof(SourceNode *));
    Origins joined = {a.count, nodes, a.backward || b.backward};
    for (int i = 0; i < b.count; i++)
        if (!origins_contain(a, b.nodes[i]))
            nodes[joined.count++] = b.nodes[i];
    return joined;
}

bool fail_at_node(Error *error, const Node *node) {
    if (node->op != OP_SOURCE && node->origins.count == 0)
        return FAIL_IN(error, "node %d (%s)", node->id, op_name(node->op));
    const SourceNode *source = node->op == OP_SOURCE ? node->attrs.source : node->origins.nodes[0];
    return FAIL_IN(error, "node \"%s\" (%s)", source->name, source->op_type);
}

static void visit_dims(const Dim *dims, int count, void (*visit)(void *, int), void *context) {
    for (int i = 0; i < count; i++)
        if (!dim_is_static(dims[i]))
            visit(context, size_index(dims[i]));
}

static void visit_value(const Value *value, void (*visit)(void *, int), void *context) {
    if (value)
        visit_dims(value->type.shape.dim, value->type.shape.rank, visit, context);
}

void node_visit_sizes(const Node *node, void (*visit)(void *context, int index), void *context) {
    visit_dims(node->attrs.shape.dim, node->attrs.shape.rank, visit, context);
    visit_dims(node->attrs.offset, MAX_RANK, visit, context);
    for (int i = 0; i < node->input_count; i++)
        visit_value(node->inputs[i], visit, context);
    for (int i = 0; i < node->output_count; i++)
        visit_value(&node->outputs[i], visit, context);
    for (int i = 0; i < node_graph_count(node); i++) {
        const Graph *graph = node->attrs.branch[i];
        for (int j = 0; j < graph->node_count; j++)
            node_visit_sizes(graph->nodes[j], visit, context);
    }
}

static void note_size(void *found, int index) {
    (void)index;
    *(bool *)found = true;
}

bool node_has_sizes(const Node *node) {
    bool found = false;
    node_visit_sizes(node, note_size, &found);
    return found;
}
