/* A model whose outputs are any of its tensors. Since they are outputs before any pass runs, they
 * keep the layout and type that the model gives them. */
#include "api/handles.h"
#include "api/near_names.h"
#include "passes/taps.h"

#include <string.h>

/* A tensor of the main graph or of a branch. */
typedef struct Place {
    const Graph *graph;
    const Value *value;
    const struct Place *twin; /* of the same name, in another branch */
} Place;

typedef struct {
    const Model *model;
    Arena scratch;
    Arena *lasting;
    NameTable places, chosen;
    NearNames *near; /* while it is set, indexing only feeds it */
    Taps taps;
} Selection;

static bool add_place(Selection *selection, const char *name, Place place) {
    if (selection->near) {
        near_names_consider(selection->near, name);
        return true;
    }
    place.twin = name_find(&selection->places, name);
    if (place.twin && place.twin->graph == selection->model->graph)
        return true;
    if (place.graph == selection->model->graph)
        place.twin = NULL;
    const Place *kept = arena_copy(&selection->scratch, &place, sizeof place);
    return kept && name_set(&selection->places, name, kept);
}

static bool index_graph(Selection *selection, const Graph *graph) {
    bool ok = true;
    for (int n = 0; ok && n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        bool is_capture = node->op == OP_INPUT && graph != selection->model->graph;
        for (int i = 0; ok && !is_capture && i < node->output_count; i++)
            ok = !node->outputs[i].name ||
                 add_place(selection, node->outputs[i].name, (Place){graph, &node->outputs[i]});
        for (int i = 0; ok && i < branch_count(node); i++)
            ok = index_graph(selection, branch_of(node, i));
    }
    return ok;
}

/* A function that returns its argument leaves an output whose value has another name. */
static bool index_model(Selection *selection) {
    const Model *model = selection->model;
    bool ok = index_graph(selection, model->graph);
    for (int i = 0; ok && i < model->output_count; i++)
        ok = add_place(selection, model->outputs[i].name,
                       (Place){model->graph, model->graph->outputs[i]});
    return ok;
}

static bool choose(Selection *selection, const char *name, const Place *place) {
    if (name_find(&selection->chosen, name))
        return true;
    const char *kept = arena_string(selection->lasting, name);
    bool ok = kept && name_set(&selection->chosen, kept, kept);
    for (; ok && place; place = place->twin, kept = NULL)
        ok = taps_add(&selection->taps, (Tap){place->graph, place->value, TAP_TENSOR}, kept,
                      &selection->scratch);
    return ok;
}

/* Counts in `*matches` the results of the main graph's nodes that match. */
static bool choose_by_pattern(Selection *selection, const char *pattern, int *matches) {
    const Graph *graph = selection->model->graph;
    bool ok = true;
    for (int n = 0; ok && n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        for (int i = 0; ok && node->op == OP_SOURCE && i < node->output_count; i++) {
            const Value *value = &node->outputs[i];
            bool is_made = i == 0 || value->uses > 0;
            if (!is_made || !is_tappable(value) || fnmatch(pattern, value->name, 0) != 0)
                continue;
            ++*matches;
            ok = choose(selection, value->name, &(Place){graph, value});
        }
    }
    return ok;
}

static const Value *result_of_node(const Graph *graph, const char *name) {
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (node->op == OP_SOURCE && strcmp(node->attrs.source->name, name) == 0 &&
            node->output_count > 0 && node->outputs->name)
            return node->outputs;
    }
    return NULL;
}

static bool fail_with_hint(Selection *selection, const char *name, Error *error) {
    const Model *model = selection->model;
    const Value *result = result_of_node(model->graph, name);
    if (result)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: \"%s\" is a node, not a tensor; its result is \"%s\"", model->path, name,
                    result->name);
    NearNames near = {name};
    selection->near = &near;
    index_graph(selection, model->graph);
    selection->near = NULL;
    Text hint = {0};
    text_append(&hint, near.count > 0 ? "did you mean " : "the pattern * gives them all");
    near_names_write(&near, &hint);
    error_set(error, STATUS_BAD_INPUT, "%s: there is no tensor \"%s\"; %s%s", model->path, name,
              text_view(&hint), near.count > 0 ? "?" : "");
    text_release(&hint);
    return false;
}

static bool is_output(const Model *model, const char *name) {
    for (int i = 0; i < model->output_count; i++)
        if (strcmp(model->outputs[i].name, name) == 0)
            return true;
    return false;
}

static bool select_name(Selection *selection, const char *name, Error *error) {
    if (!name)
        return FAIL(error, STATUS_BAD_ARGUMENT, "the name of an output is null");
    const Place *place = name_find(&selection->places, name);
    if (place && !is_tappable(place->value) && !is_output(selection->model, name))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: \"%s\" is no tensor that a run computes, but a sequence, an optional or a "
                    "result of training",
                    selection->model->path, name);
    int matches = 0;
    if (!(place ? choose(selection, name, place) : choose_by_pattern(selection, name, &matches)))
        return FAIL_MEMORY(error);
    return place || matches > 0 || fail_with_hint(selection, name, error);
}

static Graph *select_tensors(const Model *model, const char *const *names, size_t count, Unit *unit,
                             Error *error) {
    Selection selection = {model, .lasting = &unit->arena};
    selection.places.arena = selection.chosen.arena = &selection.scratch;
    bool ok = index_model(&selection) || FAIL_MEMORY(error);
    for (size_t i = 0; ok && i < count; i++)
        ok = select_name(&selection, names[i], error);
    Graph *graph = ok ? tap_graph(model->graph, &selection.taps, unit, error) : NULL;
    arena_release(&selection.scratch);
    return graph;
}

/* The ports are the new model's own, and nobody has seen them yet. */
static void keep_declarations(const Model *base, const Model *derived) {
    for (int i = 0; i < derived->output_count; i++)
        for (int j = 0; j < base->output_count; j++)
            if (strcmp(derived->outputs[i].name, base->outputs[j].name) == 0)
                *(Port *)&derived->outputs[i] = base->outputs[j];
}

weft_status weft_model_with_outputs(const weft_model *model, const char *const *names, size_t count,
                                    weft_model **derived) {
    if (!GIVEN(derived))
        return WEFT_BAD_ARGUMENT;
    *derived = NULL;
    Error *error = thread_error();
    if (!GIVEN(model) || !GIVEN(names))
        return WEFT_BAD_ARGUMENT;
    if (count == 0)
        return status_of(FAIL(error, STATUS_BAD_ARGUMENT, "a model needs at least one output"));
    Unit *unit = unit_create(error);
    const Graph *graph = unit ? select_tensors(model->model, names, count, unit, error) : NULL;
    *derived = model_with_graph(model, unit, graph, false, error);
    if (*derived)
        keep_declarations(model->model, (*derived)->model);
    return status_of(*derived != NULL);
}
