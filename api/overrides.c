/* Initializers that a model also declares as inputs. They are weights like any other, folded and
 * packed, until a derived model makes inputs of them. */
#include "api/handles.h"
#include "passes/source_editor.h"

size_t weft_model_overridable_count(const weft_model *model) {
    return model ? (size_t)model->model->overridable_count : 0;
}

const weft_port *weft_model_overridable(const weft_model *model, size_t index) {
    return index < weft_model_overridable_count(model) ? &model->model->overridables[index] : NULL;
}

/* Fills `chosen` with their ports by name. */
static bool choose(const Model *model, const char *const *names, size_t count, NameTable *chosen,
                   Error *error) {
    NameTable offered = {chosen->arena};
    for (int i = 0; i < model->overridable_count; i++)
        if (!name_set(&offered, model->overridables[i].name, &model->overridables[i]))
            return FAIL_MEMORY(error);
    for (size_t i = 0; i < count; i++) {
        if (!names[i])
            return FAIL(error, STATUS_BAD_ARGUMENT, "the name of an input is null");
        const Port *port = name_find(&offered, names[i]);
        if (!port)
            return FAIL(error, STATUS_BAD_INPUT,
                        "%s: \"%s\" is not among the %d initializers that the model lets a caller "
                        "override",
                        model->path, names[i], model->overridable_count);
        if (!name_set(chosen, port->name, port))
            return FAIL_MEMORY(error);
    }
    return true;
}

static Graph *make_inputs(const Graph *old, const NameTable *chosen, Unit *unit, Error *error) {
    Editor editor;
    editor_start(&editor, old, unit, error);
    editor.keeps_dead_code = true;
    for (int i = 0; i < old->input_count; i++)
        editor_copy(&editor, old->inputs[i]->node);
    for (int n = 0; n < old->node_count && !editor.failed; n++) {
        const Node *node = old->nodes[n];
        if (node->op == OP_PARAMETER && name_find(chosen, node->outputs->name)) {
            Node *input = editor_append(&editor, OP_INPUT, &(Attrs){0}, NULL, 0, 1);
            if (!input)
                break;
            input->outputs->name = node->outputs->name;
            editor.values[node->outputs->id] = input->outputs;
        } else if (node->op != OP_INPUT) {
            editor_copy(&editor, node);
        }
    }
    return editor_finish(&editor, NULL, 0);
}

weft_status weft_model_with_inputs(const weft_model *model, const char *const *names, size_t count,
                                   weft_model **derived) {
    if (!GIVEN(derived))
        return WEFT_BAD_ARGUMENT;
    *derived = NULL;
    if (!GIVEN(model) || !GIVEN(names))
        return WEFT_BAD_ARGUMENT;
    Error *error = thread_error();
    const Model *base = model->model;
    Arena scratch = {0};
    NameTable chosen = {&scratch};
    Unit *unit = choose(base, names, count, &chosen, error) ? unit_create(error) : NULL;
    const Graph *graph = unit ? make_inputs(base->graph, &chosen, unit, error) : NULL;
    *derived = model_with_graph(model, unit, graph, true, error);
    /* The ports are the new model's own, and nobody has seen them yet. */
    for (int i = base->input_count; *derived && i < (*derived)->model->input_count; i++) {
        Port *port = (Port *)&(*derived)->model->inputs[i];
        *port = *(const Port *)name_find(&chosen, port->name);
    }
    arena_release(&scratch);
    return status_of(*derived != NULL);
}
