/* Placement interleaves the pieces node by node. This takes them one after another instead. A piece
 * that has to wait for others, as at a sum over the batch, goes on once they have caught up. */
#include "passes/pieces.h"

enum { NO_NODE = -1 };

typedef struct {
    const Graph *graph;
    const Node **order;
    int count;
    bool *done;    /* by node */
    int *next;     /* by node: the next of its piece */
    int *definers; /* by leaf: one past the node that defines it */
    bool *known;   /* by size: found to be defined already */
    const Node *node;
    bool ready;
} Sorter;

static void note_definer(void *context, int index) {
    Sorter *sorter = context;
    if (sorter->definers[index] == 0)
        sorter->definers[index] = sorter->node->id + 1;
}

/* An `if` may also compute with the leaves that it defines itself. */
static bool is_known(Sorter *sorter, Dim dim) {
    if (dim_is_static(dim) || sorter->known[size_index(dim)])
        return true;
    int index = size_index(dim), definer = sorter->definers[index] - 1;
    const Size *size = &sorter->graph->unit->sizes.items[index];
    if (size->kind == SIZE_LEAF)
        return definer == NO_NODE || definer == sorter->node->id || sorter->done[definer];
    bool known = is_known(sorter, size->a) && is_known(sorter, size->b);
    sorter->known[index] = known && sorter->node->op != OP_IF;
    return known;
}

static void require_size(void *context, int index) {
    Sorter *sorter = context;
    sorter->ready = sorter->ready && is_known(sorter, size_dim(index));
}

static bool is_ready(Sorter *sorter, const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !sorter->done[node->inputs[i]->node->id])
            return false;
    sorter->node = node;
    sorter->ready = true;
    node_visit_sizes(node, require_size, sorter);
    return sorter->ready;
}

static void append(Sorter *sorter, const Node *node) {
    sorter->order[sorter->count++] = node;
    sorter->done[node->id] = true;
}

/* Takes the piece as far as it can go. False if that is nowhere. */
static bool advance(Sorter *sorter, int *cursor) {
    int before = sorter->count;
    Node *const *nodes = sorter->graph->nodes;
    for (; *cursor != NO_NODE && is_ready(sorter, nodes[*cursor]); *cursor = sorter->next[*cursor])
        append(sorter, nodes[*cursor]);
    return sorter->count > before;
}

static void append_pieces(Sorter *sorter) {
    int cursors[MAX_DEVICES];
    for (int piece = 0; piece < MAX_DEVICES; piece++)
        cursors[piece] = NO_NODE;
    for (int id = sorter->graph->node_count - 1; id >= 0; id--) {
        int piece = sorter->graph->nodes[id]->device;
        if (piece == HOST)
            continue;
        sorter->next[id] = cursors[piece];
        cursors[piece] = id;
    }
    for (int piece = 0; piece < MAX_DEVICES;)
        piece = advance(sorter, &cursors[piece]) ? 0 : piece + 1;
}

const Node **order_by_piece(const Graph *graph, Arena *arena) {
    Sorter sorter = {
        .graph = graph,
        .order = ARENA_NEW(arena, const Node *, graph->node_count),
        .done = ARENA_NEW(arena, bool, graph->node_count),
        .next = ARENA_NEW(arena, int, graph->node_count),
        .definers = ARENA_NEW(arena, int, graph->unit->sizes.count),
        .known = ARENA_NEW(arena, bool, graph->unit->sizes.count),
    };
    if (!sorter.order || !sorter.done || !sorter.next || !sorter.definers || !sorter.known)
        return NULL;
    for (int id = 0; id < graph->node_count; id++) {
        sorter.node = graph->nodes[id];
        node_visit_sizes(sorter.node, note_definer, &sorter);
        if (sorter.node->op == OP_INPUT)
            append(&sorter, sorter.node);
    }
    append_pieces(&sorter);
    for (int id = 0; id < graph->node_count; id++)
        if (!sorter.done[id])
            append(&sorter, graph->nodes[id]);
    return sorter.order;
}
