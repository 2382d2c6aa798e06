/* Computes only the rows of a product that a slice keeps, such as a transformer's class token.
 *
 * The slice moves up through each node whose axis rule allows it and whose readers all want the
 * same rows. A row does not depend on the others there, so no bit changes. */
#include "graph/descriptor.h"
#include "passes/match.h"
#include "passes/rewrite.h"

typedef enum { WANTS_NOTHING, WANTS_PART, WANTS_ALL } Wants;

/* Of a value. */
typedef struct {
    Wants wants;
    int axis;
    int64_t start, count;
    const Node *slice; /* that asks for it */
    bool pays;         /* a product gets smaller if only the part is made */
} Demand;

static const Demand whole = {WANTS_ALL};

static bool is_product(Op op) {
    return op == OP_MATMUL || op == OP_INTEGER_MATMUL || op == OP_ATTENTION;
}

/* A slice of the first axis stays, since placement and batches want the samples together. */
static Demand demand_of_slice(const Node *slice, const Value *data) {
    Demand part = {WANTS_NOTHING};
    for (int axis = 0; axis < rank_of(slice->outputs); axis++) {
        Dim length = dim_of(data, axis), count = dim_of(slice->outputs, axis);
        Dim start = slice->attrs.offset[axis];
        if (start == 0 && count == length)
            continue;
        if (part.wants == WANTS_PART || axis == 0 || !dim_is_static(length) ||
            !dim_is_static(start) || !dim_is_static(count) || count == 0 || count > length / 2 ||
            slice->attrs.step[axis] != 1)
            return whole;
        part = (Demand){WANTS_PART, axis, start, count, slice};
    }
    return part.wants == WANTS_PART ? part : whole;
}

static bool can_make_part(const Node *node, int axis) {
    bool is_rowwise = node->op == OP_MAP || node->op == OP_NORMALIZE || node->op == OP_SOFTMAX ||
                      node->op == OP_TRANSPOSE;
    /* Columns would take a copy of the weight. */
    if (node->outputs->frozen ||
        !(is_rowwise || (is_product(node->op) && axis < rank_of(node->outputs) - 1)))
        return false;
    AxisRule rule;
    node_axis_rule(node, &rule);
    return rule.output[axis] != AXIS_WHOLE;
}

/* What a node that makes this part of its result needs of an input. */
static Demand demand_on_input(const Node *node, Demand part, int input) {
    if (part.wants != WANTS_PART)
        return node->op == OP_SLICE ? demand_of_slice(node, node->inputs[input]) : whole;
    AxisRule rule;
    node_axis_rule(node, &rule);
    for (int axis = 0; axis < rank_of(node->inputs[input]); axis++)
        if (rule_input(&rule, input)[axis] == rule.output[part.axis])
            return (Demand){WANTS_PART, axis, part.start, part.count, part.slice};
    return whole;
}

static void add_demand(Demand *known, Demand more) {
    bool agrees = known->wants == more.wants && known->axis == more.axis &&
                  known->start == more.start && known->count == more.count;
    *known = known->wants == WANTS_NOTHING || agrees ? more : whole;
}

static void find_demands(const Graph *graph, Demand *demands) {
    for (int i = 0; i < graph->output_count; i++)
        demands[graph->outputs[i]->id] = whole;
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const Node *node = graph->nodes[i];
        for (int j = 0; j < node->output_count; j++) {
            Demand *own = &demands[node->outputs[j].id];
            if (own->wants != WANTS_PART || !can_make_part(node, own->axis))
                *own = whole;
        }
        Demand own = node->output_count == 1 ? demands[node->outputs->id] : whole;
        for (int j = 0; j < node->input_count; j++)
            if (node->inputs[j])
                add_demand(&demands[node->inputs[j]->id], demand_on_input(node, own, j));
    }
}

/* False if the node is to be copied as it is. */
static bool make_part(Rewriter *rw, const Node *node, Demand *demands) {
    if (node->op == OP_SLICE && demands[node->inputs[0]->id].pays) {
        Value *part = rw->values[node->outputs->id] = new_input(rw, node, 0);
        part->name = part->name ? part->name : node->outputs->name;
        return true;
    }
    if (node->output_count != 1 || demands[node->outputs->id].wants != WANTS_PART)
        return false;
    Demand *own = &demands[node->outputs->id];
    own->pays = is_product(node->op);
    for (int i = 0; i < node->input_count; i++)
        own->pays |= node->inputs[i] && demands[node->inputs[i]->id].pays;
    Value **inputs = own->pays ? REWRITER_NEW(rw, Value *, node->input_count) : NULL;
    if (!inputs)
        return false;
    rewriter_enter(rw, own->slice);
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = new_input(rw, node, i);
        if (!inputs[i] || demands[node->inputs[i]->id].pays)
            continue;
        Demand part = demand_on_input(node, *own, i);
        if (part.wants == WANTS_PART)
            inputs[i] = b_slice_axis(&rw->b, inputs[i], part.axis, part.start, part.count);
    }
    rewriter_enter(rw, node);
    rw->values[node->outputs->id] = b_op(&rw->b, node->op, &node->attrs, inputs, node->input_count);
    return true;
}

Graph *hoist_slices(const Graph *graph, const PassOptions *options, Error *error) {
    Rewriter rw;
    rewriter_start(&rw, graph, options, hoist_slices, error);
    Demand *demands = REWRITER_NEW(&rw, Demand, graph->value_count);
    if (demands)
        find_demands(graph, demands);
    for (int i = 0; demands && i < graph->node_count && !rw.b.failed; i++)
        if (!make_part(&rw, graph->nodes[i], demands))
            rewrite_node(&rw, graph->nodes[i], NULL);
    rewriter_add_outputs(&rw);
    return rewriter_finish(&rw);
}
