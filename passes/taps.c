#include "passes/taps.h"

#include <string.h>

enum { TAP_OPSET = 13 };

/* One graph under construction: the main one, or a branch. */
typedef struct {
    Editor editor;
    const Taps *taps;
    Value **results; /* by output: what this graph has for it, or null */
    TapKind *kinds;  /* by output */
    int *first;      /* by old value: one past its first tap */
    int *next;       /* by tap: one past the next of the same value */
} Tapper;

bool taps_add(Taps *taps, Tap tap, const char *name, Arena *arena) {
    if (!arena_grow(arena, &taps->taps, taps->tap_count, &taps->tap_capacity, sizeof tap) ||
        !arena_grow(arena, (void *)&taps->names, taps->output_count, &taps->output_capacity,
                    sizeof name))
        return false;
    if (name)
        taps->names[taps->output_count++] = name;
    tap.output = taps->output_count - 1;
    taps->taps[taps->tap_count++] = tap;
    return true;
}

int branch_count(const Node *node) {
    const SourceNode *source = source_is(node, "If") ? node->attrs.source : NULL;
    bool is_sound = source && source->attribute_count == 2 &&
                    source->attributes[0].kind == ATTRIBUTE_GRAPH &&
                    source->attributes[1].kind == ATTRIBUTE_GRAPH;
    return is_sound ? 2 : 0;
}

/* What the value passes on, or for a Loop's state its first value; else null. */
static const Value *same_kind_as(const Value *value) {
    static const char *const carriers[] = {"Identity", "OptionalGetElement", NULL};
    const Node *node = value->node;
    int first = 2 + (int)(value - node->outputs);
    if (source_is(node, "Loop") && first < node->input_count - node->attrs.source->capture_count)
        return node->inputs[first];
    return source_is_among(node, carriers) ? source_input(node, 0) : NULL;
}

static bool may_be_sequence(const Value *value) {
    static const char *const makers[] = {
        "Optional",       "SequenceConstruct", "SequenceEmpty",   "SequenceErase",
        "SequenceInsert", "SequenceMap",       "SplitToSequence", NULL};
    for (const Value *earlier; (earlier = same_kind_as(value));)
        value = earlier;
    const Node *node = value->node;
    int index = (int)(value - node->outputs);
    for (int i = 0; i < branch_count(node); i++) {
        const Graph *branch = branch_of(node, i);
        if (index < branch->output_count && may_be_sequence(branch->outputs[index]))
            return true;
    }
    return source_is_among(node, makers) || value->type.kind != KIND_TENSOR;
}

/* An old batch norm is in training mode if its later results are read. */
bool is_tappable(const Value *value) {
    bool is_spare = value->uses == 0 && value != value->node->outputs;
    return value->name && !may_be_sequence(value) &&
           !(is_spare && source_is(value->node, "BatchNormalization"));
}

static Value *attach(Tapper *tapper, const Tap *tap) {
    Editor *editor = &tapper->editor;
    Value *value = editor->values[tap->value->id];
    const char *name = tapper->taps->names[tap->output];
    if (tap->kind == TAP_TENSOR && strcmp(value->name, name) == 0)
        return value;
    if (tap->kind == TAP_TENSOR)
        return editor_operator(editor, (SourceNode){name, "Identity", "", TAP_OPSET}, name, &value,
                               1);
    /* With a number for each row, samples stay apart, and a large batch can run in rounds. The
     * results of two branches must have one shape. */
    Attribute rows = editor_int_attribute(editor, "keeps_rows", editor->outer == NULL);
    return editor_operator(editor, (SourceNode){name, "Flaws", "weft", 1, 1, &rows}, name, &value,
                           1);
}

static void copy_nodes(Tapper *tapper);

/* ---- Branches ---- */

static void start(Tapper *tapper, const Graph *graph, const Taps *taps, Unit *unit, Error *error) {
    *tapper = (Tapper){.taps = taps};
    Editor *editor = &tapper->editor;
    editor_start(editor, graph, unit, error);
    tapper->results = EDITOR_SCRATCH(editor, Value *, taps->output_count);
    tapper->kinds = EDITOR_SCRATCH(editor, TapKind, taps->output_count);
    tapper->first = EDITOR_SCRATCH(editor, int, graph->value_count);
    tapper->next = EDITOR_SCRATCH(editor, int, taps->tap_count);
    for (int i = taps->tap_count - 1; i >= 0 && !editor->failed; i--) {
        const Tap *tap = &taps->taps[i];
        tapper->kinds[tap->output] = tap->kind;
        if (tap->graph != graph)
            continue;
        tapper->next[i] = tapper->first[tap->value->id];
        tapper->first[tap->value->id] = i + 1;
    }
}

/* What a branch gives for an output that only the other one has. */
static Value *stand_in(Tapper *branch, int output) {
    static const float flawless = 0;
    Editor *editor = &branch->editor;
    const char *name = branch->taps->names[output];
    if (branch->kinds[output] == TAP_TENSOR && !editor->failed) {
        editor->graph->failure =
            arena_format(&editor->graph->unit->arena,
                         "the tensor \"%s\" exists only in the branch that is not taken", name);
        editor->failed = !editor->graph->failure && !FAIL_MEMORY(editor->error);
    }
    return editor_parameter(editor, name, (Tensor){DTYPE_F32, .data = (void *)&flawless});
}

static const Graph *finish_branch(Tapper *branch, const int *lifted, int count) {
    Editor *editor = &branch->editor;
    int own = editor->old->output_count;
    Value **outputs = EDITOR_SCRATCH(editor, Value *, own + count);
    for (int i = 0; outputs && i < own; i++)
        outputs[i] = editor->values[editor->old->outputs[i]->id];
    for (int i = 0; outputs && i < count; i++) {
        Value *result = branch->results[lifted[i]];
        outputs[own + i] = result ? result : stand_in(branch, lifted[i]);
    }
    return editor_finish(editor, outputs, own + count);
}

/* The branches' taps become further results of the If. */
static void copy_if(Tapper *tapper, const Node *node) {
    Editor *editor = &tapper->editor;
    const Taps *taps = tapper->taps;
    SourceNode source = *node->attrs.source;
    Attribute attributes[] = {source.attributes[0], source.attributes[1]};
    int *lifted = EDITOR_SCRATCH(editor, int, taps->output_count), count = 0;
    Tapper branches[2];
    for (int i = 0; i < 2; i++) {
        start(&branches[i], attributes[i].graph, taps, editor->graph->unit, editor->error);
        branches[i].editor.outer = editor;
        copy_nodes(&branches[i]);
        editor->failed |= branches[i].editor.failed;
    }
    for (int output = 0; output < taps->output_count && !editor->failed; output++)
        if (branches[0].results[output] || branches[1].results[output])
            lifted[count++] = output;
    for (int i = 0; i < 2; i++) {
        attributes[i].graph = finish_branch(&branches[i], lifted, count);
        editor->failed |= !attributes[i].graph;
    }
    source.attributes = attributes;
    Node *made = editor_operator_node(editor, source, editor_inputs(editor, node),
                                      node->input_count, node->output_count + count);
    for (int i = 0; made && i < node->output_count; i++) {
        made->outputs[i].name = node->outputs[i].name;
        editor->values[node->outputs[i].id] = &made->outputs[i];
    }
    for (int i = 0; made && i < count; i++) {
        tapper->results[lifted[i]] = &made->outputs[node->output_count + i];
        tapper->results[lifted[i]]->name = taps->names[lifted[i]];
    }
}

/* ---- Graphs ---- */

static void copy_nodes(Tapper *tapper) {
    Editor *editor = &tapper->editor;
    for (int n = 0; n < editor->old->node_count && !editor->failed; n++) {
        const Node *node = editor->old->nodes[n];
        if (branch_count(node) > 0)
            copy_if(tapper, node);
        else
            editor_copy(editor, node);
        for (int i = 0; i < node->output_count && !editor->failed; i++)
            for (int after = tapper->first[node->outputs[i].id]; after > 0 && !editor->failed;
                 after = tapper->next[after - 1]) {
                const Tap *tap = &tapper->taps->taps[after - 1];
                tapper->results[tap->output] = attach(tapper, tap);
            }
    }
}

Graph *tap_graph(const Graph *graph, const Taps *taps, Unit *unit, Error *error) {
    Tapper tapper;
    start(&tapper, graph, taps, unit, error);
    copy_nodes(&tapper);
    return editor_finish(&tapper.editor, tapper.results, taps->output_count);
}
