/* Finds all that a model needs and weft lacks, so that the user learns of it at once. */
#include "onnx/model.h"
#include "onnx/operators.h"

#include <string.h>

typedef struct {
    Arena *arena;
    NameTable operators, lacks;
    Lack *first, **end;
    bool failed; /* memory ran out */
    const Model *model;
} Survey;

static void note(Survey *survey, const char *key, Lack lack) {
    Lack *known = key ? (Lack *)name_find(&survey->lacks, key) : NULL;
    if (!known) {
        known = key ? arena_copy(survey->arena, &lack, sizeof lack) : NULL;
        if (!known || !name_set(&survey->lacks, key, known)) {
            survey->failed = true;
            return;
        }
        *survey->end = known;
        survey->end = &known->next;
    }
    known->count++;
}

static void note_type(Survey *survey, const char *what, const char *user) {
    if (what)
        note(survey, what, (Lack){.what = what, .user = user});
}

static void check_type(Survey *survey, int64_t number, const char *user) {
    if (number != DTYPE_NONE && !onnx_type_is_supported(number))
        note_type(survey, onnx_type_name(number), user);
}

static bool names_a_type(const SourceNode *node, const Attribute *attribute) {
    static const char *const names[] = {"to", "dtype", "output_dtype", "output_datatype"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strcmp(attribute->name, names[i]) == 0)
            return attribute->kind == ATTRIBUTE_INT && !*node->domain;
    return false;
}

static void check_graph(Survey *survey, const Graph *graph);

static void check_node(Survey *survey, const SourceNode *node) {
    if (!find_operator(survey->model, &survey->operators, node))
        note(survey,
             arena_format(survey->arena, "%s\n%s\n%d", node->domain, node->op_type, node->opset),
             (Lack){.what = node->op_type, .node = node});
    for (int i = 0; i < node->attribute_count; i++) {
        const Attribute *attribute = &node->attributes[i];
        if (attribute->kind == ATTRIBUTE_GRAPH)
            check_graph(survey, attribute->graph);
        else if (attribute->kind == ATTRIBUTE_TENSOR)
            check_type(survey, attribute->tensor->tensor.dtype, node->name);
        else if (names_a_type(node, attribute))
            check_type(survey, attribute->ints[0], node->name);
    }
}

static void check_graph(Survey *survey, const Graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (node->op == OP_SOURCE)
            check_node(survey, node->attrs.source);
        else if (node->op == OP_PARAMETER && node->outputs->uses > 0)
            check_type(survey, node->attrs.parameter->tensor.dtype, node->attrs.parameter->name);
    }
}

static void describe_operator(const Lack *lack, Text *text) {
    const SourceNode *node = lack->node;
    text_format(text, "%s (", lack->what);
    if (*node->domain)
        text_format(text, "domain %s, ", node->domain);
    if (node->opset > 0)
        text_format(text, "opset %d", node->opset);
    else
        text_append(text, "no opset imported");
    if (lack->count > 1)
        text_format(text, ", %d nodes", lack->count);
    text_append(text, ")");
}

static void describe(const Lack *first, Text *text) {
    bool too_new = false;
    const char *separator = "unsupported operators: ";
    for (const Lack *lack = first; lack; lack = lack->next) {
        if (!lack->node)
            continue;
        text_append(text, separator);
        describe_operator(lack, text);
        too_new |= !*lack->node->domain && lack->node->opset > NEWEST_OPSET;
        separator = ", ";
    }
    if (too_new)
        text_format(text, "; the newest opset that weft knows is %d", NEWEST_OPSET);
    separator = text->length ? "; unsupported types: " : "unsupported types: ";
    for (const Lack *lack = first; lack; lack = lack->next) {
        if (lack->node)
            continue;
        text_format(text, "%s%s (\"%s\"%s)", separator, lack->what, lack->user,
                    lack->count > 1 ? " and others" : "");
        separator = ", ";
    }
}

bool model_find_lacks(const Model *model, Arena *arena, const Lack **first) {
    Survey survey = {arena, {arena}, {arena}, .end = &survey.first, .model = model};
    survey.failed = !index_operators(&survey.operators);
    for (int i = 0; i < model->input_count; i++)
        note_type(&survey, model->inputs[i].unsupported, model->inputs[i].name);
    for (int i = 0; i < model->output_count; i++)
        note_type(&survey, model->outputs[i].unsupported, model->outputs[i].name);
    check_graph(&survey, model->graph);
    *first = survey.first;
    return !survey.failed;
}

bool model_check_support(const Model *model, Error *error) {
    Arena arena = {0};
    const Lack *first;
    bool complete = model_find_lacks(model, &arena, &first);
    Text text = {0};
    describe(first, &text);
    bool supported = true;
    if (!complete || text.failed)
        supported = FAIL_MEMORY(error);
    else if (first)
        supported = FAIL(error, STATUS_UNSUPPORTED, "%s: %s", model->path, text_view(&text));
    text_release(&text);
    arena_release(&arena);
    return supported;
}
