/* Builds the placed graph from a sharding: a divided node once for each device that has samples, a
 * replicated one on each device that needs it, and a move wherever a value is not in the state or
 * on the device where it is wanted. */
#include "passes/placer.h"

#include <inttypes.h>

static DeviceSet devices_of(const Placer *p, const Node *node) {
    const Decision *decision = &p->sharding.decisions[node->id];
    DeviceSet busy = ~(DeviceSet)0 >> (MAX_DEVICES - p->sharding.busy_count);
    if (node->op == OP_STORE)
        return busy;
    if (decision->work == WORK_ALONE || state_of(&p->sharding, node->outputs).kind == STATE_LOCAL)
        return only_device(decision->device);
    if (decision->work != WORK_WHOLE)
        return busy;
    DeviceSet devices = 0;
    for (int i = 0; i < node->output_count; i++)
        devices |= p->needs[node->outputs[i].id];
    return devices;
}

static void add_needs(Placer *p, const Node *node) {
    const Decision *decision = &p->sharding.decisions[node->id];
    DeviceSet devices = devices_of(p, node);
    if (decision->work == WORK_LOOKUP && claims_rows(&p->sharding, node))
        p->needs[decision->lookup->narrow.value->id] |= devices;
    for (int i = 0, joiner = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        State wanted = decision->wanted[i];
        if (decision->work == WORK_JOIN) {
            joiner = joining_device(&p->sharding, input, joiner);
            devices = only_device(joiner);
        }
        if (input && !(is_sharded(wanted) && state_equal(wanted, state_of(&p->sharding, input))))
            p->needs[input->id] |= devices;
    }
}

static void find_needs(Placer *p) {
    const Graph *graph = p->rw.old;
    for (int i = 0; i < graph->output_count; i++) {
        State state = state_of(&p->sharding, graph->outputs[i]);
        if (!is_sharded(state) || !state.partition->contiguous)
            p->needs[graph->outputs[i]->id] |= only_device(state.device);
    }
    for (int i = graph->node_count - 1; i >= 0; i--)
        add_needs(p, graph->nodes[i]);
}

void work_on(Placer *p, const Node *node, int device) {
    bool is_spread = node->output_count > 0 && p->sharding.samples.total > 0;
    serve_on(p, device, is_spread ? state_of(&p->sharding, node->outputs).kind : STATE_REPLICATED);
    p->rw.b.origins = node->origins;
}

Value **fetch_operands(Placer *p, const Node *node, int device) {
    Value **inputs = REWRITER_NEW(&p->rw, Value *, node->input_count);
    for (int i = 0; i < node->input_count && !p->rw.b.failed; i++) {
        State wanted = p->sharding.decisions[node->id].wanted[i];
        if (node->inputs[i])
            inputs[i] = is_sharded(wanted) ? fetch_shard(p, node->inputs[i], wanted, device)
                                           : fetch_whole(p, node->inputs[i], device);
    }
    work_on(p, node, device);
    return inputs;
}

static Value *place_whole(Placer *p, const Node *node, int device) {
    Node *copy = rewriter_copy(&p->rw, node, fetch_operands(p, node, device));
    if (!p->rw.b.failed)
        move_subgraphs(copy);
    return copy->outputs;
}

static Value *place_shard(Placer *p, const Node *node, int device) {
    State state = state_of(&p->sharding, node->outputs);
    Attrs attrs = node->attrs;
    if (is_sharded(state) && (op_descriptor(node->op)->flags & OP_IS_SHAPED))
        attrs.shape.dim[state.axis] =
            axis_length(&p->sharding, state, share_of(p, state.partition, device)->count);
    Value **inputs = fetch_operands(p, node, device);
    return b_node(&p->rw.b, node->op, &attrs, inputs, node->input_count)->outputs;
}

static void place_node(Placer *p, const Node *node) {
    /* Each gives the new node's outputs. */
    static Value *(*const builders[])(Placer *, const Node *, int) = {
        [WORK_WHOLE] = place_whole,   [WORK_ALONE] = place_whole,     [WORK_SHARDS] = place_shard,
        [WORK_LOOKUP] = place_lookup, [WORK_NONZERO] = place_nonzero, [WORK_CUT_BLOCKS] = place_cut,
        [WORK_CUT_RANGE] = place_cut, [WORK_CUT_PART] = place_part,   [WORK_JOIN] = place_join,
    };
    p->reader = node;
    if (node->op == OP_INPUT) {
        rewrite_node(&p->rw, node, NULL);
        return;
    }
    DeviceSet devices = devices_of(p, node);
    for (int device = 0; device < p->sharding.busy_count && !p->rw.b.failed; device++) {
        if (!(devices & only_device(device)))
            continue;
        Value *outputs = builders[p->sharding.decisions[node->id].work](p, node, device);
        for (int i = 0; i < node->output_count && !p->rw.b.failed; i++)
            *slot(p, &node->outputs[i], device) = &outputs[i];
    }
}

/* The node that makes the partition of this node's result, if that comes later; else null. */
static const Node *awaited_lookup(const Placer *p, const Node *node) {
    const Partition *partition = state_of(&p->sharding, node->outputs).partition;
    const Node *origin = partition ? partition->origin : NULL;
    return origin && origin->id > node->id ? origin : NULL;
}

/* Work on rows that only a later lookup needs waits until that has given them their devices. */
static void place_in_turn(Placer *p, const Node *node) {
    const Sharding *sharding = &p->sharding;
    if (node->output_count > 0 && awaited_lookup(p, node))
        return;
    if (sharding->decisions[node->id].work == WORK_LOOKUP && claims_rows(sharding, node)) {
        p->reader = node;
        for (int device = 0; device < sharding->busy_count && !p->rw.b.failed; device++)
            claim_rows(p, node, device);
        for (int i = 0; i < node->id && !p->rw.b.failed; i++) {
            const Node *earlier = sharding->graph->nodes[i];
            if (earlier->output_count > 0 && awaited_lookup(p, earlier) == node)
                place_node(p, earlier);
        }
    }
    place_node(p, node);
}

static void note_batch_axes(Graph *graph, const int *axes, int64_t samples) {
    graph->samples = samples;
    for (int i = 0; i < graph->input_count; i++)
        if (axes[i] != NO_AXIS)
            graph->inputs[i]->node->note = arena_format(
                &graph->unit->arena, "%" PRId64 " samples on axis %d", samples, axes[i]);
}

static void share_second_batch(Placer *p) {
    const Partition *second = &p->sharding.second;
    Sizes *sizes = p->rw.b.sizes;
    int count = p->sharding.busy_count;
    Dim first = 0;
    for (int device = 0; device < count && second->origin; device++) {
        Dim end = dim_divide(sizes, dim_multiply(sizes, second->total, device + 1), count);
        *share_of(p, second, device) = (Share){first, dim_subtract(sizes, end, first)};
        first = end;
    }
}

static void build(Placer *p, const int *axes, int64_t samples) {
    Rewriter *rw = &p->rw;
    const Sharding *sharding = &p->sharding;
    size_t busy_count = (size_t)sharding->busy_count;
    p->needs = REWRITER_NEW(rw, DeviceSet, rw->old->value_count);
    p->placed = rewriter_allocate(rw, rw->old->value_count, busy_count * sizeof(Value *));
    p->shares = rewriter_allocate(rw, sharding->partition_count, busy_count * sizeof(Share));
    if (rw->b.failed)
        return;
    for (int device = 0; device < sharding->busy_count; device++) {
        const int64_t *first = &sharding->first_sample[device];
        *share_of(p, &sharding->samples, device) = (Share){first[0], first[1] - first[0]};
    }
    share_second_batch(p);
    find_needs(p);
    for (int i = 0; i < rw->old->node_count && !rw->b.failed; i++)
        place_in_turn(p, rw->old->nodes[i]);
    for (int i = 0; i < rw->old->output_count && !rw->b.failed; i++)
        deliver(p, rw->old->outputs[i]);
    if (!rw->b.failed)
        note_batch_axes(rw->b.graph, axes, samples);
}

static bool needs_flat_rows(const Sharding *sharding, int node) {
    const Decision *decision = &sharding->decisions[node];
    return decision->needs_flat_rows && decision->work != WORK_LOOKUP && sharding->busy_count > 1;
}

/* The graph with the lookups that the sharding could not route made routable; null if there are
 * none, or on failure. */
static Graph *flatten_lookups(Placer *p) {
    const Graph *graph = p->rw.old;
    bool any = false;
    for (int i = 0; i < graph->node_count; i++)
        any = any || needs_flat_rows(&p->sharding, i);
    for (int i = 0; any && i < graph->node_count && !p->rw.b.failed; i++)
        rewrite_node(&p->rw, graph->nodes[i],
                     needs_flat_rows(&p->sharding, i) ? flatten_lookup : NULL);
    if (!any)
        return NULL;
    rewriter_add_outputs(&p->rw);
    return p->rw.b.graph;
}

/* Routing one lookup can reveal the next, but seldom more often than this. */
enum { MAX_FLATTENINGS = 4 };

static Graph *place_flattening(const Graph *graph, const PassOptions *options, int flattenings,
                               Error *error) {
    Placer p = {0};
    Rewriter *rw = &p.rw;
    rewriter_start(rw, graph, options, copy_graph, error);
    int *axes = REWRITER_NEW(rw, int, graph->input_count);
    int64_t samples = 0;
    if (axes && !sharding_create(&p.sharding, graph, options, &rw->scratch))
        b_fail_memory(&rw->b);
    rw->b.failed = rw->b.failed || !choose_batch_axes(&p.sharding, axes, &samples, error);
    bool flattened = !rw->b.failed && flattenings < MAX_FLATTENINGS && flatten_lookups(&p);
    if (!flattened && !rw->b.failed)
        build(&p, axes, samples);
    Graph *result = rewriter_finish(rw);
    if (!flattened || !result)
        return result;
    Graph *placed = place_flattening(result, options, flattenings + 1, error);
    graph_free(result);
    return placed;
}

Graph *place(const Graph *graph, const PassOptions *options, Error *error) {
    return place_flattening(graph, options, 0, error);
}
