/* If, and the operators that pass on a value of any kind. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

static bool is_present(const Operand *operand) {
    return operand && (operand->tensor || operand->parameter || operand->sequence);
}

/* An optional that holds a value is that value. */
static Value *lower_optional(Lowering *l) {
    if (has_input(l, 0))
        set_operand(l, 0, *input_operand(l, 0));
    return NULL;
}

static Value *lower_identity(Lowering *l) {
    return has_input(l, 0) ? lower_optional(l) : input(l, 0);
}

static Value *lower_optional_get_element(Lowering *l) {
    REQUIRE_SHAPE(l, is_present(input_operand(l, 0)), "the optional is empty");
    return lower_optional(l);
}

static Value *lower_optional_has_element(Lowering *l) {
    return b_scalar(l->b, DTYPE_BOOL, is_present(input_operand(l, 0)));
}

/* ---- If ---- */

static const Graph *read_branch(Lowering *l, const char *name) {
    const Attribute *attribute = required_attribute(l, name, ATTRIBUTE_GRAPH);
    if (!attribute)
        return NULL;
    const Graph *graph = attribute->graph;
    REQUIRE(l, graph->input_count == l->node->attrs.source->capture_count,
            "%s has inputs, which a branch may not", name);
    REQUIRE(l, graph->output_count == l->node->output_count,
            "%s has %d outputs, but the node has %d", name, graph->output_count,
            l->node->output_count);
    return graph;
}

static void inline_branch(Lowering *l, const Graph *graph) {
    Operand *inputs = subgraph_inputs(l, graph);
    Operand *outputs = b_allocate(l->b, (size_t)graph->output_count, sizeof *outputs);
    if (!inputs || !outputs)
        return;
    inline_graph(l, graph, inputs, outputs);
    for (int i = 0; i < graph->output_count; i++)
        set_operand(l, i, outputs[i]);
}

/* The core node's inputs. */
typedef struct {
    Value **values;
    int count, capacity;
} Inputs;

static void add_input(Lowering *l, Inputs *inputs, Value *value) {
    if (arena_grow(&l->b->graph->arena, (void *)&inputs->values, inputs->count, &inputs->capacity,
                   sizeof *inputs->values))
        inputs->values[inputs->count++] = value;
    else
        b_fail_memory(l->b);
}

static void add_capture(Lowering *l, Inputs *inputs, Value *value) {
    for (int i = 1; i < inputs->count; i++)
        if (inputs->values[i] == value)
            return;
    if (!branch_copies(value))
        add_input(l, inputs, value);
}

static void branch_at_run_time(Lowering *l, Value *condition, const Graph *const *graphs) {
    Inputs inputs = {0};
    add_input(l, &inputs, condition);
    for (int i = l->input_count; i < l->node->input_count; i++) {
        const Operand *operand = input_operand(l, i);
        if (operand && operand->tensor)
            add_capture(l, &inputs, operand->tensor);
        for (int j = 0; operand && operand->sequence && j < operand->sequence->length; j++)
            add_capture(l, &inputs, operand->sequence->items[j]);
    }
    Attrs attrs = {0};
    for (int i = 0; i < 2; i++) {
        attrs.branch[i] = lower_branch(l, graphs[i], inputs.values + 1, inputs.count - 1);
        if (!attrs.branch[i])
            return;
    }
    REQUIRE_SHAPE(l, !attrs.branch[0]->failure || !attrs.branch[1]->failure,
                  "neither branch can run: %s; %s", attrs.branch[0]->failure,
                  attrs.branch[1]->failure);
    Node *node = b_node(l->b, OP_IF, &attrs, inputs.values, inputs.count);
    for (int i = 0; !l->b->failed && i < node->output_count; i++)
        set_output(l, i, &node->outputs[i]);
}

/* A branch that is chosen in the run stays on one device, and apart from the passes' work on the
 * nodes around it. Above this many nodes that costs more than a plan for each choice. */
enum { SMALL_BRANCH_NODES = 8 };

static bool is_large(const Graph *branch) {
    int count = 0;
    for (int i = 0; i < branch->node_count; i++)
        count += branch->nodes[i]->op == OP_SOURCE;
    return count > SMALL_BRANCH_NODES;
}

static Value *lower_if(Lowering *l) {
    const Graph *graphs[2];
    graphs[0] = read_branch(l, "then_branch");
    graphs[1] = read_branch(l, "else_branch");
    Value *condition = scalar_input(l, 0);
    REQUIRE(l, dtype_of(condition) == DTYPE_BOOL, "expected a bool as the condition, found %s",
            dtype_name(dtype_of(condition)));
    Dim holds = 0;
    bool inlined = b_traces(l->b, condition, &holds, 1) && dim_is_static(holds);
    if (l->b->failed || !graphs[0] || !graphs[1])
        return NULL;
    if (!inlined && (is_large(graphs[0]) || is_large(graphs[1])) && request_switches(l, condition))
        return NULL;
    if (inlined)
        inline_branch(l, graphs[holds ? 0 : 1]);
    else
        branch_at_run_time(l, condition, graphs);
    /* Branches that cannot stand side by side, say with results of two ranks, can one at a time. */
    if (l->b->failed && l->b->error->status == STATUS_UNSUPPORTED && !inlined)
        request_contents(l, condition);
    return NULL;
}

const Operator control_operators[] = {
    {"Identity", 1, 1, lower_identity},
    {"If", 1, 1, lower_if},
    {"Optional", 15, 1, lower_optional},
    {"OptionalGetElement", 15, 1, lower_optional_get_element},
    {"OptionalHasElement", 15, 1, lower_optional_has_element},
    {0},
};
