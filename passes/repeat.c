/* Copies a graph for each piece of a batch. Each copy gets run-time sizes of its own: the unit's
 * table is repeated, so a size of one copy lies a fixed distance from that of the next. */
#include "graph/builder.h"
#include "graph/variable.h"
#include "passes/pieces.h"

typedef struct {
    Builder b;
    Arena scratch;
    int piece;
    int shift; /* from a size's index to that of this piece's copy */
} Repeater;

static Dim shifted(Dim dim, int shift) {
    return dim_is_static(dim) ? dim : size_dim(size_index(dim) + shift);
}

static void shift_dims(Dim *dims, int count, int shift) {
    for (int i = 0; i < count; i++)
        dims[i] = shifted(dims[i], shift);
}

static void repeat_sizes(Builder *b, int pieces) {
    Sizes *sizes = b->sizes;
    int count = sizes->count;
    Size *items = b_allocate(b, (size_t)count * (size_t)pieces, sizeof *items);
    if (!items)
        return;
    for (int i = 0; i < count * pieces; i++) {
        int shift = i / count * count;
        Size size = sizes->items[i - shift];
        items[i] = (Size){size.kind, shifted(size.a, shift), shifted(size.b, shift), size.natural};
    }
    sizes->items = items;
    sizes->count = sizes->capacity = count * pieces;
}

static void *scratch_array(Repeater *r, int count, size_t size) {
    void *memory = r->b.failed ? NULL : arena_array(&r->scratch, (size_t)count, size);
    if (!memory)
        b_fail_memory(&r->b);
    return memory;
}

static Graph *copy_branch(Repeater *outer, const Graph *graph);

static void copy_branches(Repeater *r, Node *copy) {
    Shape *results = b_allocate(&r->b, (size_t)copy->output_count, sizeof *results);
    for (int i = 0; results && i < copy->output_count; i++)
        results[i] = copy->outputs[i].type.shape;
    copy->attrs.results = results;
    for (int i = 0; i < node_graph_count(copy) && !r->b.failed; i++) {
        copy->attrs.branch[i] = copy_branch(r, copy->attrs.branch[i]);
        r->b.failed = !copy->attrs.branch[i];
    }
}

/* `values` has the copy of each value of the node's graph. */
static void copy_node(Repeater *r, const Node *node, Value **values) {
    Value **inputs = (Value **)scratch_array(r, node->input_count, sizeof(Value *));
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? values[node->inputs[i]->id] : NULL;
    r->b.origins = node->origins;
    r->b.state = is_frozen(node) ? STATE_REPLICATED : STATE_SPLIT;
    Node *copy = b_copy(&r->b, node, inputs);
    if (r->b.failed)
        return;
    shift_dims(copy->attrs.shape.dim, copy->attrs.shape.rank, r->shift);
    shift_dims(copy->attrs.offset, MAX_RANK, r->shift);
    for (int i = 0; i < node->output_count; i++) {
        Shape *shape = &copy->outputs[i].type.shape;
        shift_dims(shape->dim, shape->rank, r->shift);
        values[node->outputs[i].id] = &copy->outputs[i];
    }
    if (node_graph_count(node) > 0)
        copy_branches(r, copy);
}

static Graph *copy_branch(Repeater *outer, const Graph *graph) {
    Repeater r = {.piece = outer->piece, .shift = outer->shift};
    builder_start(&r.b, graph->unit, outer->b.error);
    r.b.device = r.piece;
    Value **values = (Value **)scratch_array(&r, graph->value_count, sizeof(Value *));
    for (int id = 0; id < graph->node_count && !r.b.failed; id++)
        copy_node(&r, graph->nodes[id], values);
    for (int i = 0; i < graph->output_count && !r.b.failed; i++)
        b_output(&r.b, values[graph->outputs[i]->id]);
    if (!r.b.failed)
        r.b.graph->failure = graph->failure;
    arena_release(&r.scratch);
    return builder_finish(&r.b);
}

static Value *transfer(Builder *b, Value *value, int device) {
    b->device = device;
    b->origins = (Origins){0};
    return b_op(b, OP_DEVICE_TRANSFER, NULL, VALUES(value));
}

static void copy_inputs(Repeater *r, const Graph *graph, Value **values) {
    for (int i = 0; i < graph->input_count && !r->b.failed; i++) {
        const Value *input = graph->inputs[i];
        r->b.device = HOST;
        copy_node(r, input->node, values);
        values[input->id] = transfer(&r->b, values[input->id], r->piece);
    }
}

/* The key holds the seed and a count of batches, which stay below this distance. */
static Value *vary_key(Builder *b, Value *key, int piece) {
    return b_with(b, FN_ADD, key, piece * 0x1p32);
}

/* All pieces store one value: of a gradient, or of a statistic after this batch. */
static void store_together(Builder *b, const Node *store, Value **const *values, int pieces) {
    Value *terms[MAX_DEVICES];
    for (int piece = 0; piece < pieces; piece++)
        terms[piece] = values[piece][store->inputs[0]->id];
    b->state = STATE_REPLICATED;
    for (b->device = 0; b->device < pieces; b->device++) {
        b->origins = (Origins){0};
        Value *sum = b_op(b, OP_DEVICE_ALL_REDUCE, &(Attrs){.combine = COMBINE_SUM}, terms, pieces);
        b->origins = store->origins;
        Value *value = store->attrs.variable->adds_parts ? sum : b_with(b, FN_DIV, sum, pieces);
        b_node(b, OP_STORE, &store->attrs, VALUES(value));
    }
}

static void copy_to_pieces(Repeater *r, const Node *node, Value **const *values, int pieces,
                           int size_count) {
    if (node->op == OP_STORE && pieces > 1) {
        store_together(&r->b, node, values, pieces);
        return;
    }
    for (r->piece = 0; r->piece < pieces && !r->b.failed; r->piece++) {
        r->b.device = r->piece;
        r->shift = r->piece * size_count;
        copy_node(r, node, values[r->piece]);
        if (node->op == OP_VARIABLE && node->attrs.variable->is_random_key && !r->b.failed) {
            Value **key = &values[r->piece][node->outputs->id];
            *key = vary_key(&r->b, *key, r->piece);
        }
    }
}

Graph *repeat_piece(const Graph *graph, const PassOptions *options, Error *error) {
    int pieces = options->device_count, size_count = graph->unit->sizes.count;
    Repeater r = {0};
    builder_start(&r.b, graph->unit, error);
    repeat_sizes(&r.b, pieces);
    Value **values[MAX_DEVICES] = {0};
    for (r.piece = 0; r.piece < pieces && !r.b.failed; r.piece++) {
        values[r.piece] = (Value **)scratch_array(&r, graph->value_count, sizeof(Value *));
        r.shift = r.piece * size_count;
        copy_inputs(&r, graph, values[r.piece]);
    }
    for (int id = 0; id < graph->node_count && !r.b.failed; id++)
        if (graph->nodes[id]->op != OP_INPUT)
            copy_to_pieces(&r, graph->nodes[id], values, pieces, size_count);
    for (int piece = 0; piece < pieces; piece++)
        for (int i = 0; i < graph->output_count && !r.b.failed; i++)
            b_output(&r.b, transfer(&r.b, values[piece][graph->outputs[i]->id], HOST));
    arena_release(&r.scratch);
    Graph *repeated = builder_finish(&r.b);
    return repeated && remove_dead_code(repeated, error) ? repeated : NULL;
}
