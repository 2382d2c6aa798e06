/* If, and the operators that pass on a value of any kind. */
#include "onnx/forms.h"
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
    static const char problem[] = "the optional is empty";
    Operand *optional = has_input(l, 0) ? input_operand(l, 0) : NULL;
    if (!REQUIRE_SHAPE(l, is_present(optional), problem))
        return NULL;
    if (!optional->present)
        return lower_optional(l);
    Operand element = {optional->tensor, .sequence = optional->sequence};
    Form form = form_of(l, &element, NULL);
    ValueList parts = {0};
    form_split(l, &form, &element, &parts);
    for (int i = 0; i < parts.count; i++)
        parts.at[i] = require_in_run(l, optional->present, parts.at[i], problem);
    set_operand(l, 0, form_assemble(l, &form, &parts, &(int){0}));
    return NULL;
}

static Value *lower_optional_has_element(Lowering *l) {
    const Operand *optional = input_operand(l, 0);
    return optional && optional->present ? optional->present
                                         : b_scalar(l->b, DTYPE_BOOL, is_present(optional));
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

typedef struct {
    Subgraph subgraph;
    Operand *outputs; /* null if it does not fit these shapes */
} Branch;

/* Both branches import the same captures in the same order, and so have the same inputs. */
static void lower_branch(Lowering *l, const Graph *graph, Branch *branch) {
    Subgraph *subgraph = &branch->subgraph;
    subgraph_start(subgraph, l);
    Operand *inputs = subgraph_inputs(&subgraph->l, graph);
    Operand *outputs = b_allocate(&subgraph->b, (size_t)graph->output_count, sizeof *outputs);
    for (int i = 0; inputs && i < graph->input_count; i++)
        inputs[i] = subgraph_import(subgraph, &inputs[i]);
    subgraph_import_key(subgraph);
    if (inputs && outputs)
        inline_graph(&subgraph->l, graph, inputs, outputs);
    for (int i = 0; outputs && i < graph->output_count; i++)
        operand_tensor(&subgraph->b, &outputs[i]);
    branch->outputs = subgraph->b.failed ? NULL : outputs;
    if (subgraph_is_fatal(subgraph))
        subgraph_fail(subgraph, l);
}

/* A branch that cannot run has no say in them. */
static Form *common_forms(Lowering *l, Branch *branches) {
    Form *forms = b_allocate(l->b, (size_t)l->node->output_count, sizeof *forms);
    Branch *first = &branches[!branches[0].outputs], *second = &branches[!!branches[1].outputs];
    for (int i = 0; forms && i < l->node->output_count && !l->b->failed; i++) {
        forms[i] = form_of(l, &first->outputs[i], &first->subgraph);
        Form other = form_of(l, &second->outputs[i], &second->subgraph);
        widen_form(l, &forms[i], &other);
        if (l->b->failed)
            error_prefix(l->b->error, "output %d of the two branches", i);
    }
    return l->b->failed ? NULL : forms;
}

static Graph *finish_branch(Lowering *l, Branch *branch, const Form *forms) {
    Subgraph *subgraph = &branch->subgraph;
    if (!branch->outputs)
        return failing_graph(l, subgraph->error.message);
    ValueList parts = {0};
    for (int i = 0; i < l->node->output_count; i++)
        form_split(&subgraph->l, &forms[i], &branch->outputs[i], &parts);
    for (int i = 0; i < parts.count; i++)
        b_output(&subgraph->b, parts.at[i]);
    if (!builder_finish(&subgraph->b))
        subgraph_fail(subgraph, l);
    return subgraph->b.graph;
}

static void branch_at_run_time(Lowering *l, Value *condition, const Graph *const *graphs) {
    Branch branches[2];
    for (int i = 0; i < 2; i++) {
        lower_branch(l, graphs[i], &branches[i]);
        if (l->b->failed)
            return;
    }
    if (!REQUIRE_SHAPE(l, branches[0].outputs || branches[1].outputs,
                       "neither branch can run: %s; %s", branches[0].subgraph.error.message,
                       branches[1].subgraph.error.message))
        return;
    const Form *forms = common_forms(l, branches);
    if (!forms)
        return;
    Attrs attrs = {0};
    for (int i = 0; i < 2; i++)
        attrs.branch[i] = finish_branch(l, &branches[i], forms);
    const Subgraph *sound = &branches[!branches[0].outputs].subgraph;
    ValueList parts = outputs_of(l, add_control_node(l, OP_IF, &attrs, condition, sound));
    for (int i = 0, next = 0; i < l->node->output_count; i++)
        set_operand(l, i, form_assemble(l, &forms[i], &parts, &next));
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
