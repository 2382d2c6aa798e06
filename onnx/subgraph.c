#include "onnx/subgraph.h"

#include "onnx/model.h"
#include "onnx/sequences.h"

void value_list_add(Lowering *l, ValueList *list, Value *value) {
    if (arena_grow(&l->b->unit->arena, (void *)&list->at, list->count, &list->capacity,
                   sizeof *list->at))
        list->at[list->count++] = value;
    else
        b_fail_memory(l->b);
}

void subgraph_start(Subgraph *subgraph, const Lowering *outer) {
    error_clear(&subgraph->error);
    builder_start(&subgraph->b, outer->b->unit, &subgraph->error);
    subgraph->b.share = true;
    subgraph->b.origins = outer->b->origins;
    subgraph->frame = (Frame){outer->frame->job, &subgraph->b, outer->frame};
    subgraph->first_size = outer->sizes->count;
    subgraph->l = *outer;
    subgraph->l.b = &subgraph->b;
    subgraph->l.frame = &subgraph->frame;
}

/* ---- Inputs ---- */

static Value *add_input(Subgraph *subgraph, const char *name, Value *outer, Shape shape) {
    Builder *b = &subgraph->b;
    Origins origins = b->origins;
    value_list_add(&subgraph->l, &subgraph->frame.captured, outer);
    b->origins = (Origins){0};
    Value *input = b_input(b, name, dtype_of(outer), shape);
    b->origins = origins;
    return input;
}

Value *subgraph_carry(Subgraph *subgraph, Value *first, Shape shape) {
    subgraph->frame.carried++;
    return add_input(subgraph, NULL, first, shape);
}

static bool is_copied(const Value *value) {
    return value->frozen && (value->node->op == OP_PARAMETER || value->node->op == OP_CONSTANT ||
                             shape_elements(&value->type.shape) <= MAX_BOUND_ELEMENTS);
}

static Value *import_value(Subgraph *subgraph, Value *outer) {
    Builder *b = &subgraph->b;
    const Frame *frame = &subgraph->frame;
    if (!outer || b->failed)
        return outer;
    if (!is_copied(outer)) {
        for (int i = frame->carried; i < frame->captured.count; i++)
            if (frame->captured.at[i] == outer)
                return b->graph->inputs[i];
        return add_input(subgraph, outer->name, outer, shape_of(outer));
    }
    if (outer->node->op == OP_PARAMETER)
        return b_parameter(b, outer->node->attrs.parameter);
    const void *data = b_known(frame->outer->b, outer);
    if (!data)
        return b_fail(b, STATUS_INTERNAL, "a captured constant cannot be computed");
    return b_constant(b, dtype_of(outer), shape_of(outer), data);
}

static const Sequence *import_sequence(Subgraph *subgraph, const Sequence *outer) {
    Lowering *l = &subgraph->l;
    if (outer->shapes) {
        Value *elements = import_value(subgraph, outer->elements);
        return sequence_packed(l, elements, import_value(subgraph, outer->shapes),
                               sequence_length(outer), outer->item);
    }
    ValueList items = {0};
    for (int i = 0; i < outer->length; i++)
        value_list_add(l, &items, import_value(subgraph, outer->items[i]));
    return sequence_of(l, items.at, items.count);
}

Operand subgraph_import(Subgraph *subgraph, const Operand *outer) {
    if (!outer || outer->parameter)
        return (Operand){.parameter = outer ? outer->parameter : NULL};
    Operand inner = {.tensor = import_value(subgraph, outer->tensor)};
    inner.sequence = outer->sequence ? import_sequence(subgraph, outer->sequence) : NULL;
    inner.present = import_value(subgraph, outer->present);
    return inner;
}

void subgraph_import_key(Subgraph *subgraph) {
    subgraph->frame.key = import_value(subgraph, subgraph->frame.outer->key);
}

/* A deeper formula counts as the subgraph's own, which only costs a new leaf. */
enum { MAX_INHERITED_DEPTH = 6 };

static bool is_inherited(const Subgraph *subgraph, Dim dim, int depth) {
    if (dim_is_static(dim) || size_index(dim) < subgraph->first_size)
        return true;
    const Size *size = &subgraph->b.sizes->items[size_index(dim)];
    return size->kind != SIZE_LEAF && depth < MAX_INHERITED_DEPTH &&
           is_inherited(subgraph, size->a, depth + 1) && is_inherited(subgraph, size->b, depth + 1);
}

bool subgraph_inherits(const Subgraph *subgraph, Dim dim) {
    return is_inherited(subgraph, dim, 0);
}

/* ---- The node ---- */

bool subgraph_is_fatal(const Subgraph *subgraph) {
    Status status = subgraph->error.status;
    bool is_of_model =
        status == STATUS_BAD_MODEL || status == STATUS_BAD_INPUT || status == STATUS_UNSUPPORTED;
    return subgraph->b.failed && (!is_of_model || lowering_restarts(&subgraph->l));
}

void subgraph_fail(const Subgraph *subgraph, Lowering *outer) {
    b_fail(outer->b, subgraph->error.status, "%s", subgraph->error.message);
}

Node *add_control_node(Lowering *l, Op op, const Attrs *attrs, Value *condition,
                       const Subgraph *subgraph) {
    ValueList inputs = {0};
    value_list_add(l, &inputs, condition);
    for (int i = 0; i < subgraph->frame.captured.count; i++)
        value_list_add(l, &inputs, subgraph->frame.captured.at[i]);
    return b_node(l->b, op, attrs, inputs.at, inputs.count);
}

Graph *failing_graph(Lowering *l, const char *message) {
    Unit *unit = l->b->unit;
    Graph *graph = l->b->failed ? NULL : graph_create(unit, l->b->error);
    if (graph)
        graph->failure = arena_string(&unit->arena, message);
    if (graph && graph->failure)
        return graph;
    b_fail_memory(l->b);
    return NULL;
}

Value *require_in_run(Lowering *l, Value *holds, Value *value, const char *problem) {
    Dim known = 0;
    if (l->b->failed || (b_traces(l->b, holds, &known, 1) && dim_is_static(known))) {
        REQUIRE_SHAPE(l, known, "%s", problem);
        return value;
    }
    Subgraph passes;
    subgraph_start(&passes, l);
    b_output(&passes.b, import_value(&passes, value));
    Attrs attrs = {.branch = {builder_finish(&passes.b), failing_graph(l, problem)}};
    if (!attrs.branch[0])
        subgraph_fail(&passes, l);
    return add_control_node(l, OP_IF, &attrs, holds, &passes)->outputs;
}
