/* Builds the placed graph from a sharding: a divided node once for each device that has samples, a
 * replicated one on each device that needs it, and a move wherever a value is not in the state or
 * on the device where it is wanted. */
#include "graph/source.h"
#include "passes/rewrite.h"
#include "passes/sharding.h"

#include <inttypes.h>

typedef uint64_t DeviceSet;

typedef struct {
    Rewriter rw;
    Sharding sharding;
    int busy_count;     /* the first so many devices have samples */
    DeviceSet *needs;   /* by value: the devices that need all of it */
    Value **placed;     /* by value and busy device: its shard, term or replica there */
    const Node *reader; /* the old node whose operands are being fetched */
} Placer;

static const DeviceSet first_device = 1;

static Value **slot(const Placer *p, const Value *value, int device) {
    return &p->placed[(size_t)value->id * (size_t)p->busy_count + (size_t)device];
}

/* The first devices take one sample more than the last. */
static int64_t first_sample(const Placer *p, int device) {
    int64_t samples = p->sharding.samples;
    return samples / p->busy_count * device + min_int(device, samples % p->busy_count);
}

static int64_t sample_count(const Placer *p, int device) {
    return first_sample(p, device + 1) - first_sample(p, device);
}

/* Whether a replicated value exists in one place only, from which the devices fetch it. */
static bool has_one_home(const Value *value) {
    return value->node->op == OP_INPUT || is_pinned(value->node);
}

static DeviceSet devices_of(const Placer *p, const Node *node) {
    if (is_divided(&p->sharding, node))
        return ~(DeviceSet)0 >> (MAX_DEVICES - p->busy_count);
    if (is_pinned(node))
        return first_device;
    DeviceSet devices = 0;
    for (int i = 0; i < node->output_count; i++)
        devices |= p->needs[node->outputs[i].id];
    return devices;
}

static void find_needs(Placer *p) {
    const Graph *graph = p->rw.old;
    const State *states = p->sharding.states;
    for (int i = 0; i < graph->output_count; i++)
        if (states[graph->outputs[i]->id].kind != STATE_SPLIT)
            p->needs[graph->outputs[i]->id] |= first_device;
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const Node *node = graph->nodes[i];
        DeviceSet devices = devices_of(p, node);
        for (int j = 0; j < node->input_count; j++) {
            State wanted = p->sharding.wanted[i][j];
            const Value *input = node->inputs[j];
            if (input && !(wanted.kind == STATE_SPLIT && state_equal(wanted, states[input->id])))
                p->needs[input->id] |= devices;
        }
    }
}

static Value *add_move(Placer *p, Op op, const Attrs *attrs, Value *const *inputs, int count,
                       int device) {
    Builder *b = &p->rw.b;
    b->device = device;
    b->origins = (Origins){0};
    return b_op(b, op, attrs, inputs, count);
}

static const char *gather_reason(Placer *p, State state) {
    const Node *reader = p->reader;
    const SourceNode *source = reader->origins.count ? reader->origins.nodes[0] : NULL;
    Text text = {0};
    text_format(&text, "gathered because %s", op_name(reader->op));
    if (source) {
        text_append(&text, " ");
        text_quote(&text, source->name);
    }
    if (reader->op == OP_IF)
        text_append(&text, " runs on one device");
    else if (is_pinned(reader))
        text_append(&text, " has a size that depends on data");
    else if (is_divided(&p->sharding, reader))
        text_append(&text, " pairs each sample with others");
    else
        text_format(&text, " needs all of axis %d", state.axis);
    const char *reason = arena_string(&p->rw.b.unit->arena, text_view(&text));
    text_release(&text);
    return reason;
}

static Value *gather(Placer *p, const Value *value, Op op, int device) {
    State state = p->sharding.states[value->id];
    Attrs attrs = {.axis = state.axis, .shard = {state.outer, state.inner}};
    Value *whole = add_move(p, op, &attrs, slot(p, value, 0), p->busy_count, device);
    if (device != HOST && !whole->node->note)
        whole->node->note = gather_reason(p, state);
    return whole;
}

/* All of the value on a device. The builder shares a move that is asked for twice. */
static Value *fetch_whole(Placer *p, const Value *value, int device) {
    State state = p->sharding.states[value->id];
    if (value->node->op == OP_INPUT)
        return add_move(p, OP_DEVICE_TRANSFER, NULL, VALUES(new_value(&p->rw, value)), device);
    if (state.kind == STATE_SPLIT) {
        bool alone = p->needs[value->id] == first_device << device;
        return gather(p, value, alone ? OP_DEVICE_GATHER : OP_DEVICE_ALL_GATHER, device);
    }
    if (state.kind == STATE_PARTIAL)
        return add_move(p, OP_DEVICE_ALL_REDUCE, &(Attrs){.combine = state.combine},
                        slot(p, value, 0), p->busy_count, device);
    if (device > 0 && is_pinned(value->node))
        return add_move(p, OP_DEVICE_TRANSFER, NULL, slot(p, value, 0), 1, device);
    return *slot(p, value, device);
}

/* A device cuts its own copy of a frozen value with ordinary nodes, which stay frozen. */
static Value *cut_frozen(Builder *b, Value *whole, const Attrs *cut) {
    Shape shape = shape_of(whole);
    int64_t before = shape_span(&shape, 0, cut->axis) * cut->shard.outer;
    int64_t after = cut->shard.inner * shape_span(&shape, cut->axis + 1, shape.rank);
    int64_t per_sample = cut->shard.outer * cut->shard.inner;
    Value *samples = b_reshape(b, whole, SHAPE(before, shape.dim[cut->axis] / per_sample, after));
    shape.dim[cut->axis] = per_sample * cut->shard.count;
    return b_reshape(b, b_slice_axis(b, samples, 1, cut->shard.first, cut->shard.count), shape);
}

static Value *fetch_shard(Placer *p, const Value *value, State split, int device) {
    bool is_input = value->node->op == OP_INPUT;
    if (!is_input && state_equal(p->sharding.states[value->id], split))
        return *slot(p, value, device);
    Attrs cut = {
        .axis = split.axis,
        .shard = {split.outer, split.inner, first_sample(p, device), sample_count(p, device)}};
    Value *whole = is_input ? new_value(&p->rw, value)
                            : fetch_whole(p, value, has_one_home(value) ? 0 : device);
    p->rw.b.device = device;
    return whole->frozen ? cut_frozen(&p->rw.b, whole, &cut)
                         : add_move(p, OP_DEVICE_SCATTER, &cut, &whole, 1, device);
}

/* A subgraph lies wholly on the device of its node, which is the first. */
static Graph *place_subgraph(const Graph *graph, const PassOptions *options, Error *error) {
    Rewriter rw;
    rewriter_start(&rw, graph, options, place_subgraph, error);
    for (int i = 0; i < graph->node_count && !rw.b.failed; i++)
        rewrite_node(&rw, graph->nodes[i], NULL);
    rewriter_add_outputs(&rw);
    Graph *placed = rewriter_finish(&rw);
    for (int i = 0; placed && i < placed->node_count; i++)
        placed->nodes[i]->device = 0;
    return placed;
}

static Node *add_shard_node(Placer *p, const Node *node, Value *const *inputs, int device) {
    State state = p->sharding.states[node->outputs->id];
    Attrs attrs = node->attrs;
    if (state.kind == STATE_SPLIT && (op_descriptor(node->op)->flags & OP_IS_SHAPED))
        attrs.shape.dim[state.axis] = state.outer * sample_count(p, device) * state.inner;
    return b_node(&p->rw.b, node->op, &attrs, inputs, node->input_count);
}

static void place_on(Placer *p, const Node *node, int device) {
    Builder *b = &p->rw.b;
    Value **inputs = REWRITER_NEW(&p->rw, Value *, node->input_count);
    for (int i = 0; i < node->input_count && !b->failed; i++) {
        State wanted = p->sharding.wanted[node->id][i];
        if (node->inputs[i])
            inputs[i] = wanted.kind == STATE_SPLIT ? fetch_shard(p, node->inputs[i], wanted, device)
                                                   : fetch_whole(p, node->inputs[i], device);
    }
    b->device = device;
    b->origins = node->origins;
    b->state = node->output_count ? p->sharding.states[node->outputs->id].kind : STATE_REPLICATED;
    Node *copy = is_divided(&p->sharding, node) ? add_shard_node(p, node, inputs, device)
                                                : rewriter_copy(&p->rw, node, inputs);
    for (int i = 0; i < node->output_count && !b->failed; i++)
        *slot(p, &node->outputs[i], device) = &copy->outputs[i];
}

static void place_node(Placer *p, const Node *node) {
    p->reader = node;
    if (node->op == OP_INPUT) {
        rewrite_node(&p->rw, node, NULL);
        return;
    }
    DeviceSet devices = devices_of(p, node);
    for (int device = 0; device < p->busy_count && !p->rw.b.failed; device++)
        if (devices >> device & 1)
            place_on(p, node, device);
}

static void deliver(Placer *p, const Value *output) {
    Builder *b = &p->rw.b;
    bool in_shards =
        p->sharding.states[output->id].kind == STATE_SPLIT && output->node->op != OP_INPUT;
    Value *whole = in_shards ? NULL : fetch_whole(p, output, 0);
    /* An output that is listed twice is delivered twice. */
    b->share = false;
    Value *result = in_shards ? gather(p, output, OP_DEVICE_GATHER, HOST)
                              : add_move(p, OP_DEVICE_TRANSFER, NULL, &whole, 1, HOST);
    b->share = true;
    b_output(b, result);
}

/* Tells, on the inputs, which axis was taken and why a device idles. */
static void explain_split(Placer *p, const int *axes) {
    Arena *arena = &p->rw.b.unit->arena;
    const Graph *graph = p->rw.b.graph;
    int64_t samples = p->sharding.samples;
    int idle = p->rw.options->device_count - p->busy_count;
    const char *cause = samples > 0 ? "too few samples" : "no axis can be split";
    const char *idling =
        idle ? arena_format(arena, "devices from %d on idle: %s", p->busy_count, cause) : "";
    for (int i = 0; idling && i < graph->input_count; i++) {
        Node *input = graph->inputs[i]->node;
        if (axes[i] != NO_AXIS)
            input->note = arena_format(arena, "%" PRId64 " samples on axis %d%s%s", samples,
                                       axes[i], idle ? "; " : "", idling);
        else if (i == 0 && idle && p->busy_count == 1)
            input->note = idling;
    }
}

Graph *place(const Graph *graph, const PassOptions *options, Error *error) {
    Placer p = {0};
    Rewriter *rw = &p.rw;
    rewriter_start(rw, graph, options, place_subgraph, error);
    int *axes = REWRITER_NEW(rw, int, graph->input_count);
    if (axes && !sharding_create(&p.sharding, graph, &rw->scratch))
        b_fail_memory(&rw->b);
    if (rw->b.failed ||
        !choose_batch_axes(&p.sharding, options->inputs, options->device_count, axes, error)) {
        rw->b.failed = true;
        return rewriter_finish(rw);
    }
    p.busy_count = (int)max_int(1, min_int(options->device_count, p.sharding.samples));
    p.needs = REWRITER_NEW(rw, DeviceSet, graph->value_count);
    p.placed = rewriter_allocate(rw, graph->value_count, (size_t)p.busy_count * sizeof(Value *));
    if (!rw->b.failed)
        find_needs(&p);
    for (int i = 0; i < graph->node_count && !rw->b.failed; i++)
        place_node(&p, graph->nodes[i]);
    for (int i = 0; i < graph->output_count && !rw->b.failed; i++)
        deliver(&p, graph->outputs[i]);
    if (!rw->b.failed)
        explain_split(&p, axes);
    return rewriter_finish(rw);
}
