/* The loss distill: where a model is compared with its teacher, and how.
 *
 * Most of a detector's maps is background, whose errors nobody sees, and a box must be far more
 * exact than a class's logit. So the rows that it selects in the end get a term of their own. The
 * two models would select other rows; for that term, the model follows the teacher's choices. */
#include "passes/loss_nodes.h"
#include "passes/training.h"

#include <string.h>

/* What lies before a value, or in it. */
enum {
    FOLLOWS_LAYER = 1,
    FOLLOWS_SELECTION = 2, /* by what a layer has computed */
    FOLLOWS_TEACHER = 4,   /* it has been made again, after the teacher's choices */
    GOES_OWN_WAY = 8,      /* it cannot be, so its sizes may differ from the teacher's */
};

typedef struct {
    Editor *editor;
    const Graph *graph, *teacher;
    Value *const *taught;
    int *past;                  /* by value */
    bool *feeds_layer, *is_end; /* by value */
} Distiller;

static bool is_selection(const Node *node) {
    static const char *const selections[] = {"ArgMax",  "ArgMin", "Compress", "NonMaxSuppression",
                                             "NonZero", "TopK",   NULL};
    return source_is_among(node, selections);
}

static int past_of_inputs(const Distiller *distiller, const Node *node) {
    int past = 0;
    for (int i = 0; i < node->input_count; i++)
        past |= node->inputs[i] ? distiller->past[node->inputs[i]->id] : 0;
    return past;
}

static void add_to_past(Distiller *distiller, const Node *node, int past) {
    for (int i = 0; i < node->output_count; i++)
        distiller->past[node->outputs[i].id] |= past;
}

static bool feeds_layer(const Distiller *distiller, const Node *node) {
    bool feeds = false;
    for (int i = 0; i < node->output_count; i++)
        feeds |= distiller->feeds_layer[node->outputs[i].id];
    return feeds;
}

/* Null if the teacher has no tensor of that name. */
static Value *taught_for(const Distiller *distiller, const Value *own) {
    const Value *other = !distiller->teacher ? own
                         : own->name         ? source_value(distiller->teacher, own->name)
                                             : NULL;
    return other ? distiller->taught[other->id] : NULL;
}

/* ---- The blocks ---- */

/* The tensor as it was before any rounding. */
static const Value *before_quantizer(const Value *value) {
    const Value *integers =
        source_is(value->node, "DequantizeLinear") ? source_input(value->node, 0) : NULL;
    const Value *real = integers && source_is(integers->node, "QuantizeLinear")
                            ? source_input(integers->node, 0)
                            : NULL;
    return real ? real : value;
}

static void trace_pasts(Distiller *distiller) {
    for (int n = 0; n < distiller->graph->node_count; n++) {
        const Node *node = distiller->graph->nodes[n];
        int past = past_of_inputs(distiller, node);
        bool selects = is_selection(node) && past & FOLLOWS_LAYER;
        add_to_past(distiller, node,
                    past | is_layer(node) * FOLLOWS_LAYER | selects * FOLLOWS_SELECTION);
    }
}

/* What a layer reads of another's work, and what the last layers give. Nothing after a selection
 * counts. */
static void find_block_ends(Distiller *distiller) {
    const int *past = distiller->past;
    for (int n = distiller->graph->node_count - 1; n >= 0; n--) {
        const Node *node = distiller->graph->nodes[n];
        bool feeds = feeds_layer(distiller, node);
        if (is_layer(node) && source_input(node, 0) && past[node->outputs->id] == FOLLOWS_LAYER &&
            (feeds || !has_written_weights(node))) {
            const Value *read = before_quantizer(node->inputs[0]);
            distiller->is_end[read->id] |= past[read->id] == FOLLOWS_LAYER;
            distiller->is_end[node->outputs->id] |= !feeds;
            feeds = true;
        }
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i])
                distiller->feeds_layer[node->inputs[i]->id] |= feeds;
    }
}

static Value *add_block_terms(const Distiller *distiller) {
    Editor *editor = distiller->editor;
    Value *sum = NULL;
    for (int n = 0; n < distiller->graph->node_count && !editor->failed; n++) {
        const Node *node = distiller->graph->nodes[n];
        for (const Value *own = node->outputs; own < node->outputs + node->output_count; own++) {
            Value *taught = distiller->is_end[own->id] ? taught_for(distiller, own) : NULL;
            if (!taught)
                continue;
            Value *error =
                ADD(editor, "Sub", NULL, cast(editor, editor->values[own->id], DTYPE_F32),
                    cast(editor, taught, DTYPE_F32));
            Value *squares = ADD(editor, "Mul", NULL, error, error);
            sum = add_term(editor, sum, reduce_all(editor, "ReduceMean", squares));
        }
    }
    return sum;
}

/* ---- The selected rows ---- */

/* Whether it turns numbers into indices or truth values. Every size that depends on the data has
 * come through such a node. */
static bool is_choice(const Node *node) {
    static const char *const choices[] = {
        "ArgMax",         "ArgMin", "Equal",       "Greater",
        "GreaterOrEqual", "Less",   "LessOrEqual", "NonMaxSuppression",
        "NonZero",        "TopK",   NULL};
    if (!source_is(node, "Cast"))
        return source_is_among(node, choices);
    int64_t to = source_int(node, "to", DTYPE_F32);
    return to != DTYPE_F16 && to != DTYPE_BF16 && to != DTYPE_F32 && to != DTYPE_F64;
}

/* It may make choices within itself, give something other than tensors, have a training mode, or
 * hold weights. */
static bool is_opaque(const Node *node) {
    static const char *const opaque[] = {"BatchNormalization", "Dropout", "If",     "Loop",
                                         "Optional",           "Scan",    "Unique", NULL};
    if (node->op != OP_SOURCE)
        return false;
    return source_is_among(node, opaque) || node->attrs.source->domain[0] ||
           strstr(node->attrs.source->op_type, "Sequence") ||
           (is_layer(node) && !has_written_weights(node));
}

/* The choice is the node's last output. TopK's values are then the model's own at those places. */
static bool take_choice(const Distiller *distiller, const Node *node) {
    Editor *editor = distiller->editor;
    const Value *own = &node->outputs[node->output_count - 1];
    Value *choice = taught_for(distiller, own);
    if (!choice || (source_is(node, "TopK") && (node->output_count != 2 || !source_input(node, 0))))
        return false;
    editor->values[own->id] = choice;
    if (source_is(node, "TopK")) {
        Attribute axis = editor_int_attribute(editor, "axis", source_int(node, "axis", -1));
        editor->values[node->outputs->id] =
            ADD(editor, "GatherElements", &axis, editor->values[node->inputs[0]->id], choice);
    }
    return true;
}

/* Makes the nodes after the last layers again, as far as they depend on a choice. */
static void follow_teacher(Distiller *distiller) {
    for (int n = 0; n < distiller->graph->node_count && !distiller->editor->failed; n++) {
        const Node *node = distiller->graph->nodes[n];
        int past = past_of_inputs(distiller, node);
        if (!(past & FOLLOWS_LAYER) || node->output_count == 0 || feeds_layer(distiller, node) ||
            distiller->is_end[node->outputs->id])
            continue;
        if (past & GOES_OWN_WAY || is_opaque(node))
            past |= GOES_OWN_WAY;
        else if (is_choice(node))
            past |= take_choice(distiller, node) ? FOLLOWS_TEACHER : GOES_OWN_WAY;
        else if (past & FOLLOWS_TEACHER)
            editor_copy(distiller->editor, node);
        add_to_past(distiller, node, past);
    }
}

/* Squares would let the few rows that are far off drown the rest. There may be no rows at all, and
 * they may be padded with infinities. */
static Value *mean_absolute_error(Editor *editor, Value *own, Value *taught) {
    own = cast(editor, own, DTYPE_F32);
    taught = cast(editor, taught, DTYPE_F32);
    Value *errors = ADD(editor, "Where", NULL, ADD(editor, "Equal", NULL, own, taught),
                        scalar(editor, DTYPE_F32, 0),
                        ADD(editor, "Abs", NULL, ADD(editor, "Sub", NULL, own, taught)));
    Value *count = cast(editor, ADD(editor, "Size", NULL, errors), DTYPE_F32);
    return ADD(editor, "Div", NULL, reduce_all(editor, "ReduceSum", errors),
               ADD(editor, "Max", NULL, count, scalar(editor, DTYPE_F32, 1)));
}

static Value *add_output_terms(const Distiller *distiller, Value *sum) {
    enum { COMPARABLE = FOLLOWS_LAYER | FOLLOWS_SELECTION | FOLLOWS_TEACHER };
    Editor *editor = distiller->editor;
    for (int i = 0; i < distiller->graph->output_count && !editor->failed; i++) {
        const Value *own = distiller->graph->outputs[i];
        Value *taught = distiller->past[own->id] == COMPARABLE ? taught_for(distiller, own) : NULL;
        if (taught)
            sum =
                add_term(editor, sum, mean_absolute_error(editor, editor->values[own->id], taught));
    }
    return sum;
}

Value *distillation_loss(Editor *editor, const Graph *teacher, Value *const *taught) {
    const Graph *graph = editor->old;
    Distiller distiller = {editor,
                           graph,
                           teacher,
                           taught,
                           EDITOR_SCRATCH(editor, int, graph->value_count),
                           EDITOR_SCRATCH(editor, bool, graph->value_count),
                           EDITOR_SCRATCH(editor, bool, graph->value_count)};
    if (editor->failed)
        return NULL;
    trace_pasts(&distiller);
    find_block_ends(&distiller);
    Value *sum = add_block_terms(&distiller);
    if (!sum && !editor->failed)
        editor->failed =
            !FAIL(editor->error, STATUS_BAD_MODEL,
                  "distill: the model and its teacher have no layer's result under one name");
    follow_teacher(&distiller);
    return add_output_terms(&distiller, sum);
}
