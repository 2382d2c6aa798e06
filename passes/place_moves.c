/* Brings a value into the state, and to the device, where it is wanted. */
#include "graph/source.h"
#include "passes/placer.h"

void serve_on(Placer *p, int device, StateKind state) {
    Builder *b = &p->rw.b;
    b->device = device == HOST ? HOST : p->sharding.devices[device];
    b->state = state;
    b->origins = (Origins){0};
}

static Value *transfer(Placer *p, Value *value, int device) {
    serve_on(p, device, STATE_REPLICATED);
    if (value->node->device == p->rw.b.device)
        return value;
    return b_op(&p->rw.b, OP_DEVICE_TRANSFER, NULL, VALUES(value));
}

/* ---- The order of routed rows ---- */

/* For each position in the whole, where its row stands when the devices' rows are simply joined. */
static Value *joined_order(Placer *p, const Partition *partition, int device) {
    Builder *b = &p->rw.b;
    Value *keys[MAX_DEVICES];
    for (int other = 0; other < p->sharding.busy_count; other++)
        keys[other] = share_of(p, partition, other)->keys;
    serve_on(p, device, STATE_REPLICATED);
    Attrs join = {.shard = {1, 1}};
    Value *all = b_op(b, OP_DEVICE_ALL_GATHER, &join, keys, p->sharding.busy_count);
    /* A lookup's keys are the positions themselves, so inverting them needs no sort. */
    if (is_sharded(partition->target)) {
        Value *count = b_iota(b, shape_of(all), 0);
        return b_op(b, OP_SCATTER_ELEMENTS, NULL, VALUES(count, all, count));
    }
    Attrs sort = {.shape = shape_of(all), .combine = COMBINE_MIN};
    return &b_node(b, OP_TOP_K, &sort, VALUES(all))->outputs[1];
}

Value *positions_of(Placer *p, const Partition *partition, int device) {
    Share *share = share_of(p, partition, device);
    if (share->positions || partition->contiguous)
        return share->positions;
    Builder *b = &p->rw.b;
    Value *order = joined_order(p, partition, device);
    Value *count = b_iota(b, shape_of(order), 0);
    Value *positions = b_op(b, OP_SCATTER_ELEMENTS, NULL, VALUES(count, order, count));
    b->state = STATE_ROUTED;
    share->positions = b_slice_axis(b, positions, 0, share->first, share->count);
    return share->positions;
}

/* [before, things, after], in which the middle axis is the partition's. */
static Value *as_things(Builder *b, Value *value, State state, Dim things) {
    const Shape *shape = &value->type.shape;
    Dim before = dim_span(b->sizes, shape, 0, state.axis);
    Dim after = dim_span(b->sizes, shape, state.axis + 1, shape->rank);
    return b_reshape(b, value,
                     SHAPE(dim_multiply(b->sizes, before, state.outer), things,
                           dim_multiply(b->sizes, after, state.inner)));
}

/* ---- Gathering ---- */

static const char *gather_reason(Placer *p, State state) {
    const Node *reader = p->reader;
    if (!reader)
        return "gathered to give the rows their order back";
    const Decision *decision = &p->sharding.decisions[reader->id];
    Text text = {0};
    text_format(&text, "gathered because %s", op_name(reader->op));
    if (reader->origins.count) {
        text_append(&text, " ");
        text_quote(&text, reader->origins.nodes[0]->name);
    }
    if (decision->work == WORK_ALONE)
        text_append(&text, " runs on one device");
    else if (decision->work == WORK_LOOKUP)
        text_append(&text, " sends its rows to their samples");
    else if (decision->work != WORK_WHOLE)
        text_append(&text, " needs rows that other devices have");
    else
        text_format(&text, " needs all of axis %d", state.axis);
    const char *reason = arena_string(&p->rw.b.unit->arena, text_view(&text));
    text_release(&text);
    return reason;
}

static Value *join_shards(Placer *p, const Value *value, Op op, int device) {
    State state = state_of(&p->sharding, value);
    Attrs attrs = {.axis = state.axis, .shard = {state.outer, state.inner}};
    serve_on(p, device, STATE_REPLICATED);
    return b_op(&p->rw.b, op, &attrs, slot(p, value, 0), p->sharding.busy_count);
}

static Value *gather(Placer *p, const Value *value, int device) {
    Builder *b = &p->rw.b;
    State state = state_of(&p->sharding, value);
    bool alone = p->needs[value->id] == (DeviceSet)1 << device;
    Value *joined = join_shards(p, value, alone ? OP_DEVICE_GATHER : OP_DEVICE_ALL_GATHER, device);
    if (!joined->node->note)
        joined->node->note = gather_reason(p, state);
    if (!state.partition->contiguous) {
        Value *order = joined_order(p, state.partition, device);
        joined = b_take(b, as_things(b, joined, state, dim_of(order, 0)), order, 1);
    }
    /* The sum of the devices' counts is the whole's length, though not by the same formula. */
    return b_reshape(b, joined, shape_of(value));
}

Value *fetch_whole(Placer *p, const Value *value, int device) {
    State state = state_of(&p->sharding, value);
    if (value->node->op == OP_INPUT)
        return transfer(p, new_value(&p->rw, value), device);
    if (state.kind == STATE_LOCAL)
        return transfer(p, *slot(p, value, state.device), device);
    if (is_sharded(state))
        return gather(p, value, device);
    if (state.kind == STATE_REPLICATED)
        return *slot(p, value, device);
    serve_on(p, device, STATE_REPLICATED);
    return b_op(&p->rw.b, OP_DEVICE_ALL_REDUCE, &(Attrs){.combine = state.combine},
                slot(p, value, 0), p->sharding.busy_count);
}

void deliver(Placer *p, const Value *output) {
    Builder *b = &p->rw.b;
    State state = state_of(&p->sharding, output);
    bool in_ranges =
        is_sharded(state) && state.partition->contiguous && output->node->op != OP_INPUT;
    p->reader = NULL;
    Value *whole = in_ranges ? NULL : fetch_whole(p, output, state.device);
    /* An output that is listed twice is delivered twice. */
    b->share = false;
    Value *result =
        in_ranges ? join_shards(p, output, OP_DEVICE_GATHER, HOST) : transfer(p, whole, HOST);
    b->share = true;
    b_output(b, result);
}

/* ---- Cutting ---- */

Value *cut_shard(Placer *p, Value *whole, State state, int device) {
    Builder *b = &p->rw.b;
    const Share *share = share_of(p, state.partition, device);
    Value *positions = positions_of(p, state.partition, device);
    serve_on(p, device, STATE_REPLICATED);
    Value *things = as_things(b, whole, state, state.partition->total);
    b->state = state.kind;
    Value *own = positions ? b_take(b, things, positions, 1)
                           : b_slice_axis(b, things, 1, share->first, share->count);
    Shape shape = shape_of(whole);
    shape.dim[state.axis] = axis_length(&p->sharding, state, share->count);
    return b_reshape(b, own, shape);
}

/* A broadcast is repeated on the new shards, so that only its operand has to move. */
static Value *repeat_broadcast(Placer *p, const Node *node, State state, int device) {
    Value *operand = fetch_shard(p, node->inputs[0], state, device);
    Shape shape = node->attrs.shape;
    shape.dim[state.axis] = dim_of(operand, state.axis);
    serve_on(p, device, state.kind);
    p->rw.b.origins = node->origins;
    return b_broadcast(&p->rw.b, operand, shape);
}

Value *fetch_shard(Placer *p, const Value *value, State state, int device) {
    State present = state_of(&p->sharding, value);
    bool is_input = value->node->op == OP_INPUT;
    if (!is_input && state_equal(present, state))
        return *slot(p, value, device);
    if (value->node->op == OP_BROADCAST && is_sharded(present) &&
        dim_of(value->node->inputs[0], state.axis) == dim_of(value, state.axis))
        return repeat_broadcast(p, value->node, state, device);
    /* A device cuts a frozen value with ordinary nodes, which stay frozen. */
    if (state.kind == STATE_ROUTED || value->frozen)
        return cut_shard(p, fetch_whole(p, value, device), state, device);
    int source = present.kind == STATE_LOCAL ? present.device : device;
    Value *whole = is_input ? new_value(&p->rw, value) : fetch_whole(p, value, source);
    const Share *share = share_of(p, state.partition, device);
    Attrs cut = {.axis = state.axis,
                 .shard = {state.outer, state.inner, share->first, share->count}};
    serve_on(p, device, STATE_SPLIT);
    return b_op(&p->rw.b, OP_DEVICE_SCATTER, &cut, VALUES(whole));
}
