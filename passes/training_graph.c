/* Copies the user's graph with variables for what is trained, puts its nodes in or out of training
 * mode, and adds the loss. The result is only ever lowered, so its names need not be unique. */
#include "passes/loss_nodes.h"
#include "passes/training.h"

#include <string.h>

enum { NORM_MEAN = 3, NORM_INPUTS = 5 };

typedef struct {
    Editor editor;
    const Training *training;
    bool in_training_mode, stores_statistics;
    bool is_teacher; /* the graph that is being copied */
    Value *random_key;
} Copier;

static Value *read_variable(Editor *editor, Variable *variable) {
    Node *node = editor_append(editor, OP_VARIABLE, &(Attrs){.variable = variable}, NULL, 0, 1);
    return node ? node->outputs : NULL;
}

static Value *add_input(Editor *editor, const char *name) {
    Node *node = editor_append(editor, OP_INPUT, &(Attrs){0}, NULL, 0, 1);
    if (node)
        node->outputs->name = name;
    return node ? node->outputs : NULL;
}

/* ---- The model's nodes ---- */

static const Trainee *trainee_of(const Copier *copier, const Value *value) {
    static const Trainee none;
    return value && !copier->is_teacher ? &copier->training->trainees[value->id] : &none;
}

/* A weight that is stored as integers is trained as a float, and quantized at each step. A bias of
 * 32 bits has no rounding to speak of. */
static void copy_conversion(Copier *copier, const Node *node) {
    Editor *editor = &copier->editor;
    const Value *stored = node->inputs[0];
    const Trainee *trainee = trainee_of(copier, stored);
    Value **inputs = editor_inputs(editor, node);
    if (!inputs)
        return;
    bool is_float = dtype_is(stored->type.dtype, FAMILY_FLOAT);
    if (!is_float && !dtype_is_byte(stored->type.dtype)) {
        editor->values[node->outputs->id] = inputs[0];
        return;
    }
    SourceNode quantize = *node->attrs.source;
    quantize.op_type = "QuantizeLinear";
    if (!is_float && !source_input(node, 2))
        inputs[2] = scalar(editor, stored->type.dtype, 0);
    Value *integers =
        editor_operator(editor, quantize, stored->name, inputs, is_float ? node->input_count : 3);
    if (trainee->highest > 0)
        integers = ADD(editor, "Clip", NULL, integers, scalar(editor, DTYPE_I8, -trainee->highest),
                       scalar(editor, DTYPE_I8, trainee->highest));
    inputs[0] = editor->values[node->outputs->id] = integers;
    if (!is_float)
        editor_copy_onto(editor, node, inputs, node->input_count);
}

bool normalizes_by_batch(const Node *node, NormMode mode) {
    if (!source_is(node, "BatchNormalization") || node->input_count != NORM_INPUTS)
        return false;
    bool as_model = node->attrs.source->opset >= 14 ? source_int(node, "training_mode", 0) != 0
                                                    : node->output_count > 1;
    return mode == NORM_AS_MODEL ? as_model : mode == NORM_BY_BATCH;
}

static void copy_batch_norm(Copier *copier, const Node *node) {
    Editor *editor = &copier->editor;
    bool by_batch =
        copier->in_training_mode && normalizes_by_batch(node, copier->training->norm_mode);
    float *numbers = EDITOR_NEW(editor, float, 2);
    Value **inputs = editor_inputs(editor, node);
    if (!numbers || !inputs)
        return;
    numbers[0] = source_float(node, "epsilon", 1e-5F);
    numbers[1] = source_float(node, "momentum", 0.9F);
    Attribute attributes[] = {{"epsilon", ATTRIBUTE_FLOAT, 1, .floats = numbers},
                              {"momentum", ATTRIBUTE_FLOAT, 1, .floats = numbers + 1},
                              editor_int_attribute(editor, "training_mode", by_batch)};
    SourceNode source = {node->attrs.source->name,
                         "BatchNormalization",
                         "",
                         LOSS_OPSET,
                         COUNT_OF(attributes),
                         attributes};
    Node *made = editor_operator_node(editor, source, inputs, NORM_INPUTS, by_batch ? 3 : 1);
    for (int i = 0; made && i < made->output_count; i++)
        made->outputs[i].name = node->outputs[i < node->output_count ? i : 0].name;
    for (int i = 0; made && i < node->output_count; i++)
        editor->values[node->outputs[i].id] =
            i < made->output_count ? &made->outputs[i] : inputs[NORM_MEAN + (i + 1) % 2];
    for (int i = 1; made && i < made->output_count && copier->stores_statistics; i++) {
        const Value *statistic = node->inputs[NORM_MEAN + i - 1];
        const Trainee *trainee = trainee_of(copier, statistic);
        if (!trainee->next)
            continue;
        /* A layer that is called again goes on from here. */
        Value **value = &editor->values[statistic->id];
        *value = &made->outputs[i];
        if (node == trainee->last_norm)
            editor_append(editor, OP_STORE, &(Attrs){.variable = trainee->next}, value, 1, 0);
    }
}

/* Its third input says whether it drops anything. */
static void copy_dropout(Copier *copier, const Node *node) {
    Editor *editor = &copier->editor;
    Value **inputs = editor_inputs(editor, node);
    if (!copier->in_training_mode || !inputs) {
        editor_copy_onto(editor, node, inputs, 1);
        return;
    }
    if (!copier->random_key)
        copier->random_key = read_variable(editor, copier->training->random_key);
    Value *ratio = inputs[1] ? cast(editor, inputs[1], DTYPE_F32) : scalar(editor, DTYPE_F32, 0.5);
    inputs[1] = ADD(editor, "Mul", NULL, ratio, cast(editor, inputs[2], DTYPE_F32));
    inputs[2] = copier->random_key;
    Attribute stream = editor_int_attribute(editor, "stream", node->id);
    SourceNode source = {node->attrs.source->name, "Dropout", "weft", 1, 1, &stream};
    Node *made = editor_operator_node(editor, source, inputs, 3, node->output_count);
    for (int i = 0; made && i < node->output_count; i++) {
        made->outputs[i].name = node->outputs[i].name;
        editor->values[node->outputs[i].id] = &made->outputs[i];
    }
}

static void copy_node(Copier *copier, const Node *node) {
    Editor *editor = &copier->editor;
    const Value *first = source_input(node, 0);
    Variable *variable =
        node->op == OP_PARAMETER ? trainee_of(copier, node->outputs)->variable : NULL;
    if (variable) {
        const Node *quantizer = trainee_of(copier, node->outputs)->quantizer;
        const Value *like = quantizer ? quantizer->inputs[1] : node->outputs;
        editor->values[node->outputs->id] =
            cast(editor, read_variable(editor, variable), like->type.dtype);
    } else if (trainee_of(copier, first)->quantizer == node) {
        copy_conversion(copier, node);
    } else if (copier->is_teacher && source_is(node, "DequantizeLinear") && first &&
               source_is(first->node, "QuantizeLinear") && source_input(first->node, 0)) {
        editor->values[node->outputs->id] = editor->values[first->node->inputs[0]->id];
    } else if (source_is(node, "BatchNormalization") && node->input_count == NORM_INPUTS) {
        copy_batch_norm(copier, node);
    } else if (source_is(node, "Dropout") && source_input(node, 2)) {
        copy_dropout(copier, node);
    } else {
        editor_copy(editor, node);
    }
}

/* ---- Distillation ---- */

/* Gives what stands for each of its values. */
static Value **copy_teacher(Copier *copier, const Graph *teacher) {
    Editor *editor = &copier->editor;
    Copier kept = *copier;
    Value **values = editor->values = EDITOR_SCRATCH(editor, Value *, teacher->value_count);
    copier->is_teacher = true;
    copier->in_training_mode = false;
    for (int i = 0; values && i < teacher->input_count; i++)
        values[teacher->inputs[i]->id] = editor->graph->inputs[i];
    for (int n = 0; n < teacher->node_count && !editor->failed; n++)
        if (teacher->nodes[n]->op != OP_INPUT)
            copy_node(copier, teacher->nodes[n]);
    editor->values = kept.editor.values;
    copier->is_teacher = false;
    copier->in_training_mode = kept.in_training_mode;
    return values;
}

static Value *distill(Copier *copier) {
    const Graph *given = copier->training->loss.teacher;
    Value **taught = copy_teacher(copier, given ? given : copier->training->graph);
    return distillation_loss(&copier->editor, given, taught);
}

/* ---- The other losses ---- */

/* The value behind any Identity nodes. */
static const Value *original_of(const Value *value) {
    while (value && source_is(value->node, "Identity"))
        value = source_input(value->node, 0);
    return value;
}

/* A linear layer leaves its classes on the last axis, where a convolution has them on axis 1. */
static bool comes_from_linear_layer(const Value *scores) {
    static const char *const passes[] = {"Cast", "DequantizeLinear", "Div",  "Identity",
                                         "Mul",  "QuantizeLinear",   "Tanh", NULL};
    while (scores && (source_is_among(scores->node, passes) || source_is(scores->node, "Add"))) {
        const Value *second = source_input(scores->node, 1);
        bool follows_bias =
            source_is(scores->node, "Add") && second && source_is(second->node, "MatMul");
        scores = follows_bias ? second : source_input(scores->node, 0);
    }
    return scores && source_is(scores->node, "MatMul");
}

static Value *cross_entropy(Copier *copier) {
    Editor *editor = &copier->editor;
    const Loss *loss = &copier->training->loss;
    const Value *scores = loss->value, *original = original_of(scores);
    const Node *last = original ? original->node : scores->node;
    bool is_normalized =
        (source_is(last, "Softmax") || source_is(last, "LogSoftmax")) && source_input(last, 0);
    int64_t axis = comes_from_linear_layer(scores) ? -1 : 1;
    if (is_normalized) {
        axis = source_int(last, "axis", last->attrs.source->opset >= 13 ? -1 : 1);
        scores = last->inputs[0];
    }
    Attribute attributes[] = {editor_int_attribute(editor, "axis", axis),
                              editor_int_attribute(editor, "is_sure", is_normalized)};
    SourceNode source = {"loss", "CrossEntropy", "weft", 1, COUNT_OF(attributes), attributes};
    Value *inputs[] = {editor->values[scores->id], add_input(editor, loss->labels)};
    return editor_operator(editor, source, "loss", inputs, COUNT_OF(inputs));
}

/* A number whose gradient by each output is the one that the caller gives. */
static Value *external_loss(Copier *copier, const char *const *names) {
    Editor *editor = &copier->editor;
    const Graph *graph = copier->training->graph;
    Value *sum = NULL;
    for (int i = 0; i < graph->output_count; i++) {
        if (!names[i])
            continue;
        Value *products = ADD(editor, "Mul", NULL, editor->values[graph->outputs[i]->id],
                              add_input(editor, names[i]));
        sum = add_term(editor, sum,
                       cast(editor, reduce_all(editor, "ReduceSum", products), DTYPE_F32));
    }
    return sum;
}

static Value *add_loss(Copier *copier) {
    Editor *editor = &copier->editor;
    const Loss *loss = &copier->training->loss;
    if (loss->kind == LOSS_OUTPUT)
        return reduce_all(editor, "ReduceMean", editor->values[loss->value->id]);
    if (loss->kind == LOSS_CROSS_ENTROPY)
        return cross_entropy(copier);
    return loss->kind == LOSS_DISTILL ? distill(copier) : external_loss(copier, loss->gradients);
}

/* They stand right after the node, so that they keep no tensor alive. */
static int add_probes(Editor *editor, const Node *node, Value **outputs) {
    int count = 0;
    for (const Value *value = node->outputs; value < node->outputs + node->output_count; value++) {
        if (!is_suspect(value))
            continue;
        const char *name = editor_name(editor, value->name, ":finite");
        outputs[count++] = editor_operator(editor, (SourceNode){name, "IsFinite", "weft", 1}, name,
                                           &editor->values[value->id], 1);
    }
    return count;
}

Graph *build_training_graph(const Training *training, TrainingTask task, Unit *unit, Error *error) {
    const Graph *graph = training->graph;
    Copier copier = {.training = training,
                     .in_training_mode = task != TASK_EVALUATE,
                     .stores_statistics = task == TASK_BACKWARD};
    Editor *editor = &copier.editor;
    editor_start(editor, graph, unit, error);
    Value **outputs = EDITOR_SCRATCH(editor, Value *, 1 + graph->value_count);
    int probes = 0;
    for (int n = 0; n < graph->node_count && !editor->failed; n++) {
        copy_node(&copier, graph->nodes[n]);
        if (task == TASK_DIAGNOSE && !editor->failed)
            probes += add_probes(editor, graph->nodes[n], outputs + 1 + probes);
    }
    if (task == TASK_FORWARD || !outputs)
        return editor_finish(editor, NULL, 0);
    outputs[0] = add_loss(&copier);
    return editor_finish(editor, outputs, 1 + probes);
}
