/* Finds out whether one piece's graph serves for all, and extracts it.
 *
 * It does if nothing moves between the pieces, and two equally long ones compute their results by
 * the same nodes: whatever depends on a sample's position shows as an attribute that differs.
 * Lowering the model for a smaller batch would not do, since it may compute with the batch size. */
#include "passes/pieces.h"
#include "passes/rewrite.h"

typedef struct {
    Rewriter rw;
    Hash *hashes;          /* by value; equal for the same computation on another piece */
    const Node **arrivals; /* by input node: a move that brings it to the first piece */
} Extractor;

static bool reads_host(const Node *node) {
    return is_move(node) && node->inputs[0]->node->device == HOST;
}

static void hash_node(Extractor *e, const Node *node) {
    Hash hash = {0};
    if (node->op == OP_INPUT)
        hash_bytes(&hash, &node->id, sizeof node->id);
    else if (!reads_host(node))
        hash_operator(&hash, node->op, &node->attrs, rank_of(node->outputs));
    for (int i = 0; i < node->input_count; i++)
        hash_bytes(&hash, node->inputs[i] ? &e->hashes[node->inputs[i]->id] : &(Hash){0},
                   sizeof hash);
    for (int i = 0; i < node->output_count; i++) {
        hash_bytes(&hash, &i, sizeof i);
        e->hashes[node->outputs[i].id] = hash;
    }
}

/* An input must reach the pieces in one way only: whole, or cut by samples. */
static bool note_arrival(Extractor *e, const Node *move) {
    const Node **earlier = &e->arrivals[move->inputs[0]->node->id];
    const Shard *shard = &move->attrs.shard;
    if (move->op != OP_DEVICE_TRANSFER &&
        (move->op != OP_DEVICE_SCATTER || shard->outer != 1 || shard->inner != 1))
        return false;
    if (*earlier && ((*earlier)->op != move->op || (*earlier)->attrs.axis != move->attrs.axis))
        return false;
    if (move->device == 0 || !*earlier)
        *earlier = move;
    return true;
}

static bool is_separable(Extractor *e, const Node *node) {
    if (is_control(node->op) || node->output_count == 0 || node_has_sizes(node) ||
        (node->state != STATE_SPLIT && node->state != STATE_REPLICATED && !is_move(node)))
        return false;
    hash_node(e, node);
    if (!is_move(node))
        return true;
    if (node->device != HOST)
        return reads_host(node) && note_arrival(e, node);
    if (node->inputs[0]->node->device != 0)
        return false;
    return node->op == OP_DEVICE_TRANSFER ||
           (node->input_count == 3 &&
            hash_equal(e->hashes[node->inputs[0]->id], e->hashes[node->inputs[1]->id]));
}

static void copy_node(Extractor *e, const Node *node) {
    Rewriter *rw = &e->rw;
    if (node->op == OP_INPUT) {
        const Node *arrival = e->arrivals[node->id];
        const Value *piece = arrival ? arrival->outputs : node->outputs;
        rw->values[node->outputs->id] =
            b_input(&rw->b, node->outputs->name, dtype_of(piece), shape_of(piece));
    } else if (node->device == 0 && is_move(node)) {
        rw->values[node->outputs->id] = new_input(rw, node, 0);
    } else if (node->device == 0) {
        Node unplaced = *node;
        unplaced.device = HOST;
        rewrite_node(rw, &unplaced, NULL);
    }
}

Graph *extract_piece(const Graph *graph, Join *joins, Error *error) {
    Extractor e;
    Rewriter *rw = &e.rw;
    rewriter_start(rw, graph, NULL, NULL, error);
    e.hashes = REWRITER_NEW(rw, Hash, graph->value_count);
    e.arrivals = REWRITER_NEW(rw, const Node *, graph->node_count);
    for (int id = 0; id < graph->node_count && !rw->b.failed; id++)
        if (!is_separable(&e, graph->nodes[id]))
            b_fail(&rw->b, STATUS_UNSUPPORTED, "the samples cannot be computed apart");
    for (int id = 0; id < graph->node_count && !rw->b.failed; id++)
        copy_node(&e, graph->nodes[id]);
    for (int i = 0; i < graph->output_count && !rw->b.failed; i++) {
        const Node *move = graph->outputs[i]->node;
        joins[i] = move->op == OP_DEVICE_TRANSFER
                       ? (Join){JOIN_ONCE}
                       : (Join){JOIN_SAMPLES, move->attrs.axis, move->attrs.shard.outer};
        b_output(&rw->b, new_input(rw, move, 0));
    }
    return rewriter_finish(rw);
}
