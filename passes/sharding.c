/* One sweep forward carries the split from the inputs through each operator's axis rule. One sweep
 * back extends it to whatever is only ever read in shards, such as a mask. */
#include "passes/sharding.h"

/* What the readers of a value want of it. */
typedef struct Demand {
    int readers;
    State state; /* replicated unless they all want the same shards */
} Demand;

static const State replicated = {STATE_REPLICATED};

bool state_equal(State a, State b) {
    return a.kind == b.kind && a.partition == b.partition && a.axis == b.axis &&
           a.outer == b.outer && a.inner == b.inner && a.combine == b.combine &&
           a.device == b.device;
}

State sharded(const Partition *partition, int axis, int64_t outer, int64_t inner) {
    return (State){partition->origin ? STATE_ROUTED : STATE_SPLIT, partition, axis, outer, inner};
}

Dim axis_length(const Sharding *sharding, State state, Dim count) {
    return dim_multiply(sharding->sizes, count,
                        dim_multiply(sharding->sizes, state.outer, state.inner));
}

bool sharding_create(Sharding *sharding, const Graph *graph, const PassOptions *options,
                     Arena *arena) {
    *sharding = (Sharding){
        .graph = graph,
        .sizes = &graph->unit->sizes,
        .options = options,
        .states = ARENA_NEW(arena, State, graph->value_count),
        .decisions = ARENA_NEW(arena, Decision, graph->node_count),
        .partitions = ARENA_NEW(arena, const Partition *, graph->node_count + 1),
        .demands = ARENA_NEW(arena, Demand, graph->value_count),
    };
    bool made =
        sharding->states && sharding->decisions && sharding->partitions && sharding->demands;
    for (int i = 0; made && i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        Decision *decision = &sharding->decisions[i];
        bool makes_rows = is_lookup(node) || node->op == OP_NONZERO || node->op == OP_SLICE ||
                          node->op == OP_CONCAT;
        decision->wanted = ARENA_NEW(arena, State, node->input_count);
        decision->made = ARENA_NEW(arena, Partition, makes_rows);
        decision->lookup = ARENA_NEW(arena, Lookup, is_lookup(node));
        made = decision->wanted && decision->made && decision->lookup;
    }
    return made;
}

static bool has_sure_samples(const Sharding *sharding, const Node *node) {
    for (int i = 0; i < node->input_count; i++) {
        State state = state_of(sharding, node->inputs[i]);
        if (state.per_sample || (is_sharded(state) && !state.is_guess &&
                                 is_sharded(sharding->decisions[node->id].wanted[i])))
            return true;
    }
    return false;
}

void decide(Sharding *sharding, const Node *node, WorkKind work, State result) {
    result.is_guess = is_sharded(result) && !has_sure_samples(sharding, node);
    sharding->decisions[node->id].work = work;
    sharding->decisions[node->id].device = result.device;
    for (int i = 0; i < node->output_count; i++)
        sharding->states[node->outputs[i].id] = result;
}

/* ---- Reshape ---- */

/* a / b if that is a whole constant; else 0. */
static int64_t exact_factor(Sizes *sizes, Dim a, Dim b) {
    Dim factor = dim_divide(sizes, a, b);
    return factor > 0 && dim_multiply(sizes, factor, b) == a ? factor : 0;
}

/* The same shards after a reshape: the partition must still be a factor of one axis. */
static State reshaped(const Sharding *sharding, State state, const Shape *from, const Shape *to) {
    Sizes *sizes = sharding->sizes;
    Dim before = dim_multiply(sizes, dim_span(sizes, from, 0, state.axis), state.outer);
    Dim after = dim_multiply(sizes, dim_span(sizes, from, state.axis + 1, from->rank), state.inner);
    for (int axis = 0; axis < to->rank; axis++) {
        State result = sharded(state.partition, axis,
                               exact_factor(sizes, before, dim_span(sizes, to, 0, axis)),
                               exact_factor(sizes, after, dim_span(sizes, to, axis + 1, to->rank)));
        if (result.outer && result.inner &&
            axis_length(sharding, result, state.partition->total) == to->dim[axis])
            return result;
    }
    return replicated;
}

static bool divide_reshape(Sharding *sharding, const Node *node, State input, State output) {
    if (!is_sharded(input) || !is_sharded(output))
        return false;
    sharding->decisions[node->id].wanted[0] = input;
    decide(sharding, node, WORK_SHARDS, output);
    return true;
}

/* Routed rows that cannot keep their devices go back to where their indices came from. */
static bool follow_reshape(Sharding *sharding, const Node *node) {
    const Shape *from = &node->inputs[0]->type.shape;
    for (State state = state_of(sharding, node->inputs[0]); is_sharded(state);) {
        if (divide_reshape(sharding, node, state,
                           reshaped(sharding, state, from, &node->attrs.shape)))
            return true;
        State home = state.partition->home;
        if (!is_sharded(home))
            break;
        state =
            sharded(home.partition, state.axis, state.outer * home.outer, state.inner * home.inner);
    }
    return false;
}

/* ---- Axis rules ---- */

/* The shards on the axis that has the label, or replicated if none has. */
static State at_label(State state, const int *labels, const Value *value, int label) {
    for (state.axis = 0; value && state.axis < rank_of(value); state.axis++)
        if (labels[state.axis] == label)
            return state;
    return replicated;
}

/* Terms round differently from the whole sum. That is allowed across samples, but a guess may have
 * cut an axis within one. */
static bool rounds_by_guess(const Sharding *sharding, const Node *node, const AxisRule *rule,
                            int label) {
    if (!dtype_is(dtype_of(node->outputs), FAMILY_FLOAT) ||
        (rule->partial != COMBINE_SUM && rule->partial != COMBINE_PRODUCT))
        return false;
    for (int i = 0; i < node->input_count; i++) {
        State state = state_of(sharding, node->inputs[i]);
        if (is_sharded(state) && !state.is_guess && rule_input(rule, i)[state.axis] == label)
            return false;
    }
    return true;
}

static bool divide_by_label(Sharding *sharding, const Node *node, const AxisRule *rule, int label,
                            State state) {
    if (label == AXIS_WHOLE)
        return false;
    State result = at_label(state, rule->output, node->outputs, label);
    if (!is_sharded(result) && rounds_by_guess(sharding, node, rule, label))
        return false;
    /* Lengths that may differ at run time have to meet whole, so that their check sees them. */
    Dim length = axis_length(sharding, state, state.partition->total);
    for (int i = 0; i < node->input_count; i++) {
        State wanted = at_label(state, rule_input(rule, i), node->inputs[i], label);
        if (is_sharded(wanted) && dim_of(node->inputs[i], wanted.axis) != length)
            return false;
    }
    for (int i = 0; i < node->input_count; i++)
        sharding->decisions[node->id].wanted[i] =
            at_label(state, rule_input(rule, i), node->inputs[i], label);
    decide(sharding, node, WORK_SHARDS,
           is_sharded(result) ? result : (State){STATE_PARTIAL, .combine = rule->partial});
    return true;
}

static double elements_of(const Value *value) {
    return estimated_elements(&value->type.shape);
}

/* Where sharded inputs disagree the largest one leads, so that the smaller ones move. */
static bool follow_rule(Sharding *sharding, const Node *node) {
    AxisRule rule;
    node_axis_rule(node, &rule);
    int leader = -1;
    for (int i = 0; i < node->input_count; i++) {
        State state = state_of(sharding, node->inputs[i]);
        if (is_sharded(state) && rule_input(&rule, i)[state.axis] != AXIS_WHOLE &&
            (leader < 0 || elements_of(node->inputs[i]) > elements_of(node->inputs[leader])))
            leader = i;
    }
    if (leader < 0)
        return false;
    State state = state_of(sharding, node->inputs[leader]);
    return divide_by_label(sharding, node, &rule, rule_input(&rule, leader)[state.axis], state);
}

/* Heavy work on a whole batch is split anew: after a gather, or where the model itself stacks
 * pictures that came as separate inputs. */
static bool split_anew(Sharding *sharding, const Node *node) {
    bool is_conv =
        node->op == OP_CONV || node->op == OP_CONV_TRANSPOSE || node->op == OP_INTEGER_CONV;
    if (!takes_weight(node->op) || sharding->busy_count < 2 || node->inputs[0]->frozen)
        return false;
    Dim length = dim_of(node->inputs[0], 0);
    Dim samples = sharding->samples.total;
    if (length < samples || length % samples != 0 || (!is_conv && length != samples) ||
        node->attrs.matmul.transpose_a)
        return false;
    AxisRule rule;
    node_axis_rule(node, &rule);
    return divide_by_label(sharding, node, &rule, rule.input[0][0],
                           sharded(&sharding->samples, 0, 1, length / samples));
}

static bool runs_alone(const Node *node) {
    return is_control(node->op) || node->op == OP_HOST_CALL;
}

/* An `if` or a loop runs on one device. A result that has the shape of a tensor that was gathered
 * for it is likely to have its samples too. */
static State state_before_branch(const Sharding *sharding, const Value *result) {
    const Node *branch = result ? result->node : NULL;
    for (int i = 0; branch && runs_alone(branch) && i < branch->input_count; i++)
        if (is_sharded(state_of(sharding, branch->inputs[i])) &&
            shape_equal(&branch->inputs[i]->type.shape, &result->type.shape))
            return state_of(sharding, branch->inputs[i]);
    return replicated;
}

static bool split_after_branch(Sharding *sharding, const Node *node) {
    for (int i = 0; i < node->input_count; i++) {
        State state = state_before_branch(sharding, node->inputs[i]);
        if (!is_sharded(state))
            continue;
        const Shape *from = &node->inputs[i]->type.shape;
        if (node->op == OP_RESHAPE)
            return divide_reshape(sharding, node, state,
                                  reshaped(sharding, state, from, &node->attrs.shape));
        AxisRule rule;
        node_axis_rule(node, &rule);
        return divide_by_label(sharding, node, &rule, rule_input(&rule, i)[state.axis], state);
    }
    return false;
}

/* What is computed from a local value stays with it. */
static bool stay_local(Sharding *sharding, const Node *node) {
    const Value *largest = NULL;
    for (int i = 0; i < node->input_count; i++)
        if (state_of(sharding, node->inputs[i]).kind == STATE_LOCAL &&
            (!largest || elements_of(node->inputs[i]) > elements_of(largest)))
            largest = node->inputs[i];
    /* These define run-time sizes or call the host, which must happen once. */
    if (!largest && !runs_alone(node) && node->op != OP_READ_SIZE)
        return false;
    State result = largest ? state_of(sharding, largest) : (State){STATE_LOCAL};
    for (int i = 0; i < node->input_count; i++) {
        State input = state_of(sharding, node->inputs[i]);
        result.waits |= input.waits || (input.per_sample && input.device != result.device);
    }
    decide(sharding, node, WORK_ALONE, result);
    return true;
}

static bool has_sharded_input(const Sharding *sharding, const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (is_sharded(state_of(sharding, node->inputs[i])))
            return true;
    return false;
}

static bool follow_shards(Sharding *sharding, const Node *node) {
    if (node->op == OP_RESHAPE)
        return follow_reshape(sharding, node);
    if (node->op == OP_NONZERO)
        return divide_nonzero(sharding, node);
    return divide_lookup(sharding, node, state_of(sharding, node->inputs[0])) ||
           follow_rule(sharding, node) || divide_slice(sharding, node);
}

static void follow_inputs(Sharding *sharding, const Node *node) {
    (void)((has_sharded_input(sharding, node) && follow_shards(sharding, node)) ||
           divide_concat(sharding, node) || divide_fresh_scatter(sharding, node) ||
           split_after_branch(sharding, node) || split_anew(sharding, node) ||
           stay_local(sharding, node));
}

static void follow_readers(Sharding *sharding, const Node *node, State state) {
    /* What is frozen stays whole, so that the weight store keeps one copy for every batch size. */
    bool is_weight = node->outputs->frozen && node->op != OP_BROADCAST;
    if (!is_sharded(state) || is_weight || node->op == OP_INPUT)
        return;
    /* A lookup deals its rows out by one column, so the work on the others can wait for that. */
    bool comes_later = state.partition->origin && state.partition->origin->id >= node->id;
    if (comes_later && !is_sharded(state.partition->target))
        return;
    if (node->op == OP_RESHAPE) {
        const Shape *input = &node->inputs[0]->type.shape;
        divide_reshape(sharding, node, reshaped(sharding, state, &node->attrs.shape, input), state);
        return;
    }
    AxisRule rule;
    node_axis_rule(node, &rule);
    if (!divide_by_label(sharding, node, &rule, rule.output[state.axis], state) &&
        writes_rows(node) && !comes_later)
        divide_lookup(sharding, node, state);
}

/* ---- The sweeps ---- */

static void deal_second_batch(Sharding *sharding, const int *axes) {
    const Graph *graph = sharding->graph;
    sharding->second = (Partition){0};
    for (int i = 0; i < graph->input_count && sharding->second_length != 0; i++) {
        const Value *input = graph->inputs[i];
        if (axes[i] != NO_AXIS || dim_of(input, 0) != sharding->second_length)
            continue;
        if (!sharding->second.origin) {
            sharding->second =
                (Partition){sharding->partition_count, input->node, sharding->second_length, true};
            sharding->partitions[sharding->partition_count++] = &sharding->second;
        }
        sharding->states[input->id] = sharded(&sharding->second, 0, 1, 1);
        sharding->states[input->id].is_guess = true;
    }
}

/* An axis that merely divides the most work may be a sample's width or its sequence. */
static State input_state(const Sharding *sharding, int input, int axis) {
    const InputAxes *known = sharding->options->inputs ? &sharding->options->inputs[input] : NULL;
    State state = sharded(&sharding->samples, axis, 1, 1);
    state.is_guess =
        axis > 0 && !(known && (known->batch_axis == axis || is_called_batch(known, axis)));
    return state;
}

static void sweep_forward(Sharding *sharding, const int *axes) {
    const Graph *graph = sharding->graph;
    for (int i = 0; i < graph->value_count; i++) {
        sharding->states[i] = replicated;
        sharding->demands[i] = (Demand){0};
    }
    for (int i = 0; i < graph->input_count; i++)
        if (axes[i] != NO_AXIS)
            sharding->states[graph->inputs[i]->id] = input_state(sharding, i, axes[i]);
    deal_second_batch(sharding, axes);
    for (int i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        Decision *decision = &sharding->decisions[i];
        *decision = (Decision){
            .wanted = decision->wanted, .lookup = decision->lookup, .made = decision->made};
        for (int j = 0; j < node->input_count; j++)
            decision->wanted[j] = replicated;
        if ((node->input_count > 0 || runs_alone(node)) && node->op != OP_STORE &&
            !(node->output_count > 0 && node->outputs->frozen))
            follow_inputs(sharding, node);
    }
}

static void add_demand(Demand *demand, State state) {
    bool agrees = demand->readers++ == 0 || state_equal(demand->state, state);
    demand->state = agrees ? state : replicated;
}

static State demanded_state(const Sharding *sharding, const Node *node) {
    Demand all = {0};
    for (int i = 0; i < node->output_count; i++)
        if (sharding->demands[node->outputs[i].id].readers > 0)
            add_demand(&all, sharding->demands[node->outputs[i].id].state);
    return all.state;
}

/* The graph's outputs ask for nothing: the host takes them whole or in shards. */
static void sweep_back(Sharding *sharding) {
    const Graph *graph = sharding->graph;
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const Node *node = graph->nodes[i];
        const Decision *decision = &sharding->decisions[i];
        if (node->output_count > 0 && decision->work == WORK_WHOLE)
            follow_readers(sharding, node, demanded_state(sharding, node));
        if (decision->work == WORK_LOOKUP && claims_rows(sharding, node))
            add_demand(&sharding->demands[decision->lookup->narrow.value->id], replicated);
        for (int j = 0; j < node->input_count; j++)
            if (node->inputs[j])
                add_demand(&sharding->demands[node->inputs[j]->id], decision->wanted[j]);
    }
}

/* Unless the shares are given, the first devices take one sample more than the last. */
static void deal_samples(Sharding *sharding, int64_t samples) {
    int count = sharding->options->device_count;
    const int64_t *shares = sharding->options->shares;
    int busy = 0;
    sharding->devices[0] = 0;
    sharding->first_sample[1] = 0;
    for (int device = 0; device < count && samples > 0; device++) {
        int64_t share = shares ? shares[device] : samples / count + (device < samples % count);
        if (share == 0)
            continue;
        sharding->devices[busy] = device;
        sharding->first_sample[busy + 1] = sharding->first_sample[busy] + share;
        busy++;
    }
    sharding->busy_count = busy > 0 ? busy : 1;
    sharding->samples = (Partition){.total = samples, .contiguous = true};
    sharding->partitions[0] = &sharding->samples;
    sharding->partition_count = 1;
}

void sharding_propagate(Sharding *sharding, const int *axes, int64_t samples) {
    deal_samples(sharding, samples);
    sweep_forward(sharding, axes);
    if (samples > 0)
        sweep_back(sharding);
}
