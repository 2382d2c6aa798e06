/* One sweep forward carries the split from the inputs through each operator's axis rule. One sweep
 * back extends it to whatever is only ever read in shards, such as a mask. */
#include "passes/sharding.h"

/* What the readers of a value want of it. */
typedef struct Demand {
    int readers;
    State state; /* replicated unless they all want the same split */
} Demand;

static const State replicated = {STATE_REPLICATED};

bool state_equal(State a, State b) {
    return a.kind == b.kind && a.axis == b.axis && a.outer == b.outer && a.inner == b.inner &&
           a.combine == b.combine;
}

bool is_pinned(const Node *node) {
    return node->op == OP_IF || node_has_sizes(node);
}

bool sharding_create(Sharding *sharding, const Graph *graph, Arena *arena) {
    *sharding = (Sharding){graph, 0, ARENA_NEW(arena, State, graph->value_count),
                           ARENA_NEW(arena, State *, graph->node_count),
                           ARENA_NEW(arena, Demand, graph->value_count)};
    bool made = sharding->states && sharding->wanted && sharding->demands;
    for (int i = 0; made && i < graph->node_count; i++) {
        sharding->wanted[i] = ARENA_NEW(arena, State, graph->nodes[i]->input_count);
        made = sharding->wanted[i] != NULL;
    }
    return made;
}

/* The same samples after a reshape: they must still be a factor of one axis. */
static State reshaped(State split, const Shape *from, const Shape *to) {
    int64_t before = shape_span(from, 0, split.axis) * split.outer;
    int64_t after = split.inner * shape_span(from, split.axis + 1, from->rank);
    for (int axis = 0; axis < to->rank && shape_elements(to) > 0; axis++) {
        int64_t leading = shape_span(to, 0, axis);
        int64_t trailing = shape_span(to, axis + 1, to->rank);
        if (before % leading == 0 && after % trailing == 0)
            return (State){STATE_SPLIT, axis, before / leading, after / trailing};
    }
    return replicated;
}

/* The split on the axis that has the label, or replicated if none has. */
static State split_at_label(State split, const int *labels, const Value *value, int label) {
    for (split.axis = 0; value && split.axis < value->type.shape.rank; split.axis++)
        if (labels[split.axis] == label)
            return split;
    return replicated;
}

static void divide_by_label(Sharding *sharding, const Node *node, const AxisRule *rule, int label,
                            State split) {
    for (int i = 0; i < node->input_count; i++)
        sharding->wanted[node->id][i] =
            split_at_label(split, rule_input(rule, i), node->inputs[i], label);
    State result = split_at_label(split, rule->output, node->outputs, label);
    if (result.kind != STATE_SPLIT)
        result = (State){STATE_PARTIAL, .combine = rule->partial};
    for (int i = 0; i < node->output_count; i++)
        sharding->states[node->outputs[i].id] = result;
}

static void divide_reshape(Sharding *sharding, const Node *node, State input, State output) {
    if (input.kind == STATE_SPLIT && output.kind == STATE_SPLIT) {
        sharding->wanted[node->id][0] = input;
        sharding->states[node->outputs->id] = output;
    }
}

static bool has_split_input(const Sharding *sharding, const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && sharding->states[node->inputs[i]->id].kind == STATE_SPLIT)
            return true;
    return false;
}

/* Where split inputs disagree the largest one leads, so that the smaller ones are gathered. */
static void follow_inputs(Sharding *sharding, const Node *node) {
    if (node->op == OP_RESHAPE) {
        State input = sharding->states[node->inputs[0]->id];
        divide_reshape(sharding, node, input,
                       reshaped(input, &node->inputs[0]->type.shape, &node->attrs.shape));
        return;
    }
    AxisRule rule;
    node_axis_rule(node, &rule);
    int leader = -1;
    int64_t largest = -1;
    for (int i = 0; i < node->input_count; i++) {
        State state = node->inputs[i] ? sharding->states[node->inputs[i]->id] : replicated;
        if (state.kind == STATE_SPLIT && rule_input(&rule, i)[state.axis] != AXIS_WHOLE &&
            shape_elements(&node->inputs[i]->type.shape) > largest) {
            leader = i;
            largest = shape_elements(&node->inputs[i]->type.shape);
        }
    }
    if (leader >= 0) {
        State split = sharding->states[node->inputs[leader]->id];
        divide_by_label(sharding, node, &rule, rule_input(&rule, leader)[split.axis], split);
    }
}

static void follow_readers(Sharding *sharding, const Node *node) {
    State split = sharding->demands[node->outputs->id].state;
    /* What is frozen stays whole, so that the weight store keeps one copy for every batch size. */
    bool is_weight = node->outputs->frozen && node->op != OP_BROADCAST;
    if (split.kind != STATE_SPLIT || is_weight || is_pinned(node))
        return;
    if (node->op == OP_RESHAPE) {
        divide_reshape(sharding, node,
                       reshaped(split, &node->attrs.shape, &node->inputs[0]->type.shape), split);
        return;
    }
    AxisRule rule;
    node_axis_rule(node, &rule);
    if (rule.output[split.axis] != AXIS_WHOLE)
        divide_by_label(sharding, node, &rule, rule.output[split.axis], split);
}

static void add_demand(Sharding *sharding, const Value *value, State state) {
    Demand *demand = &sharding->demands[value->id];
    demand->state =
        demand->readers++ == 0 || state_equal(demand->state, state) ? state : replicated;
}

static void sweep_forward(Sharding *sharding, const int *axes) {
    const Graph *graph = sharding->graph;
    for (int i = 0; i < graph->value_count; i++) {
        sharding->states[i] = replicated;
        sharding->demands[i] = (Demand){0};
    }
    for (int i = 0; i < graph->input_count; i++)
        if (axes[i] != NO_AXIS)
            sharding->states[graph->inputs[i]->id] = (State){STATE_SPLIT, axes[i], 1, 1};
    for (int i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        for (int j = 0; j < node->input_count; j++)
            sharding->wanted[i][j] = replicated;
        if (has_split_input(sharding, node) && !is_pinned(node))
            follow_inputs(sharding, node);
    }
}

static void sweep_back(Sharding *sharding) {
    const Graph *graph = sharding->graph;
    for (int i = 0; i < graph->output_count; i++)
        add_demand(sharding, graph->outputs[i], replicated);
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const Node *node = graph->nodes[i];
        if (node->output_count == 1 && !is_divided(sharding, node))
            follow_readers(sharding, node);
        for (int j = 0; j < node->input_count; j++)
            if (node->inputs[j])
                add_demand(sharding, node->inputs[j], sharding->wanted[i][j]);
    }
}

void sharding_propagate(Sharding *sharding, const int *axes, int64_t samples) {
    sharding->samples = samples;
    sweep_forward(sharding, axes);
    sweep_back(sharding);
}
