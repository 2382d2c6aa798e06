/* Builds the nodes that work on the sharded axis itself. An index keeps its global value
 * everywhere, since a graph may compute with it: a device makes it local only to look a row up, and
 * makes it global as soon as it has found one. */
#include "passes/placer.h"

/* Records a device's count, if the node makes the partition of its result. */
static Share *record_count(Placer *p, const Partition *partition, int device, Dim count) {
    Share *share = share_of(p, partition, device);
    share->count = count;
    share->first = device == 0 ? 0 : dim_add(p->rw.b.sizes, share[-1].first, share[-1].count);
    return share;
}

/* ---- Lookups ---- */

/* The indices, with one column made to count within the device's shard of the data. */
static Value *route(Placer *p, const Node *node, Value *indices, int column, int device) {
    State data = p->sharding.decisions[node->id].wanted[0];
    const Share *share = share_of(p, data.partition, device);
    Value *positions = positions_of(p, data.partition, device);
    Attrs attrs = {.offset = {share->first, share->count, data.partition->total},
                   .axis = column,
                   .shard = {data.outer, data.inner}};
    serve_on(p, device, STATE_ROUTED);
    p->rw.b.origins = node->origins;
    return b_op(&p->rw.b, OP_ROUTE, &attrs, VALUES(indices, positions));
}

void claim_rows(Placer *p, const Node *node, int device) {
    Builder *b = &p->rw.b;
    const Decision *decision = &p->sharding.decisions[node->id];
    const Line *line = &decision->lookup->narrow;
    Value *column = fetch_whole(p, line->value, device);
    serve_on(p, device, STATE_REPLICATED);
    for (int axis = 0; axis < rank_of(column); axis++)
        if (axis != line->axis)
            column = b_slice_axis(b, column, axis, line->coordinate[axis], 1);
    Dim rows = decision->made->total;
    Value *local = route(p, node, b_reshape(b, column, SHAPE(rows, 1)), 0, device);
    serve_on(p, device, STATE_ROUTED);
    Value *is_own = b_binary(b, FN_LESS, b_index(b, -1), b_reshape(b, local, SHAPE(rows)));
    Value *positions = b_remove_axes(b, b_nonzero(b, is_own), 2);
    Share *share = record_count(p, decision->made, device, dim_of(positions, 0));
    share->keys = share->positions = positions;
}

Value *place_lookup(Placer *p, const Node *node, int device) {
    Builder *b = &p->rw.b;
    const Decision *decision = &p->sharding.decisions[node->id];
    const Lookup *lookup = decision->lookup;
    Value **inputs = fetch_operands(p, node, device);
    if (b->failed)
        return b->poison;
    Value *indices = inputs[lookup->indices];
    Value *list = indices;
    if (lookup->column == NO_AXIS)
        list = b_reshape(b, indices,
                         SHAPE(dim_span(b->sizes, &indices->type.shape, 0, rank_of(indices)), 1));
    list = route(p, node, list, (int)max_int(lookup->column, 0), device);
    inputs[lookup->indices] = b_reshape(b, list, shape_of(indices));
    work_on(p, node, device);
    return b_op(b, node->op, &node->attrs, inputs, node->input_count);
}

/* ---- Positions ---- */

/* The positions with their coordinate along the sharded axis counted in the whole. */
static Value *make_global(Placer *p, Value *found, const Value *whole, State state, int device) {
    Builder *b = &p->rw.b;
    int rank = rank_of(whole);
    serve_on(p, device, STATE_ROUTED);
    if (state.partition->contiguous && state.outer == 1) {
        Dim offsets[MAX_RANK] = {0};
        offsets[state.axis] =
            axis_length(&p->sharding, state, share_of(p, state.partition, device)->first);
        return offsets[state.axis] == 0 ? found
                                        : b_binary(b, FN_ADD, found, b_sizes(b, offsets, rank));
    }
    Value *all = b_iota(b, SHAPE(dim_of(whole, state.axis)), 0);
    Value *own = cut_shard(p, all, sharded(state.partition, 0, state.outer, state.inner), device);
    b->state = STATE_ROUTED;
    Value *columns[MAX_RANK] = {NULL};
    for (int axis = 0; axis < rank; axis++)
        columns[axis] = b_slice_axis(b, found, 1, axis, 1);
    columns[state.axis] = b_take(b, own, columns[state.axis], 0);
    return b_concat(b, columns, rank, 1);
}

static Value *flat_positions(Builder *b, Value *coordinates, const Shape *shape) {
    Dim strides[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        strides[axis] = dim_span(b->sizes, shape, axis + 1, shape->rank);
    Value *terms = b_binary(b, FN_MUL, coordinates, b_sizes(b, strides, shape->rank));
    return b_remove_axes(b, b_reduce(b, COMBINE_SUM, terms, 2), 2);
}

Value *place_nonzero(Placer *p, const Node *node, int device) {
    Builder *b = &p->rw.b;
    const Decision *decision = &p->sharding.decisions[node->id];
    const Value *mask = node->inputs[0];
    Value *shard = fetch_shard(p, mask, decision->wanted[0], device);
    work_on(p, node, device);
    Value *found = make_global(p, b_nonzero(b, shard), mask, decision->wanted[0], device);
    Share *share = record_count(p, decision->made, device, dim_of(found, 0));
    if (!decision->made->contiguous)
        share->keys = flat_positions(b, found, &mask->type.shape);
    return found;
}

/* ---- Taking the batch apart, and joining it ---- */

Value *place_cut(Placer *p, const Node *node, int device) {
    const Decision *decision = &p->sharding.decisions[node->id];
    State input = decision->wanted[0];
    const Share *share = share_of(p, input.partition, device);
    int64_t block = input.partition->total * input.inner;
    int64_t own_block = share->count * input.inner;
    int64_t start = node->attrs.offset[input.axis];
    int64_t count = node->attrs.shape.dim[input.axis];
    Attrs attrs = node->attrs;
    attrs.offset[input.axis] = start / block * own_block;
    attrs.shape.dim[input.axis] = count / block * own_block;
    if (decision->work == WORK_CUT_RANGE) {
        int64_t begin = start % block - share->first * input.inner;
        int64_t end = max_int(0, min_int(begin + count, own_block));
        begin = max_int(0, min_int(begin, own_block));
        attrs.offset[input.axis] += begin;
        attrs.shape.dim[input.axis] = end - begin;
        if (state_of(&p->sharding, node->outputs).kind == STATE_ROUTED)
            record_count(p, decision->made, device, end - begin);
    }
    Value *shard = fetch_shard(p, node->inputs[0], input, device);
    work_on(p, node, device);
    return b_slice(&p->rw.b, shard, attrs.offset, attrs.step, attrs.shape);
}

Value *place_part(Placer *p, const Node *node, int device) {
    State input = p->sharding.decisions[node->id].wanted[0];
    Attrs attrs = node->attrs;
    attrs.offset[input.axis] = dim_subtract(p->rw.b.sizes, attrs.offset[input.axis],
                                            share_of(p, input.partition, device)->first);
    return b_op(&p->rw.b, OP_SLICE, &attrs, fetch_operands(p, node, device), 1);
}

Value *place_join(Placer *p, const Node *node, int device) {
    Builder *b = &p->rw.b;
    Value **parts = REWRITER_NEW(&p->rw, Value *, node->input_count);
    int count = 0;
    for (int i = 0, joiner = 0; parts && i < node->input_count; i++) {
        joiner = joining_device(&p->sharding, node->inputs[i], joiner);
        if (joiner == device)
            parts[count++] = fetch_whole(p, node->inputs[i], device);
    }
    int axis = node->attrs.axis;
    Shape empty = shape_of(node->outputs);
    empty.dim[axis] = 0;
    work_on(p, node, device);
    Value *joined = count > 0 ? b_concat(b, parts, count, axis)
                              : b_broadcast(b, b_scalar(b, dtype_of(node->outputs), 0), empty);
    if (state_of(&p->sharding, node->outputs).kind == STATE_ROUTED)
        record_count(p, p->sharding.decisions[node->id].made, device, dim_of(joined, axis));
    return joined;
}
