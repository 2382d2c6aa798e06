/* Placement interleaves the pieces node by node. This takes them one after another instead. A piece
 * that has to wait for others, as at a sum over the batch, goes on once they have caught up.
 *
 * In training, a piece that waits keeps all its activations. So it does not wait for the totals of
 * the gradients, and where the others owe it something that needs no trained weight, such as a
 * count of their labels, they do just that ahead of their turn. */
#include "passes/pieces.h"

#include <stdlib.h>

enum {
    NO_NODE = -1,
    /* The line of the closing nodes, before those of the pieces. */
    CLOSING = 0,
    LINE_COUNT = 1 + MAX_DEVICES,
};

typedef struct {
    const Graph *graph;
    const StepRole *roles;
    const Node **order;
    int count;
    bool *done;    /* by node */
    int *next;     /* by node: the next of its line */
    int *definers; /* by leaf: one past the node that defines it */
    bool *known;   /* by size: found to be defined already */
    const Node *node;
    bool ready;

    bool is_training;
    int *owed;     /* room for the nodes that one waits for */
    bool *is_owed; /* by node */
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
    sorter->known[index] = known && !is_control(sorter->node->op);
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

static int compare_ids(const void *left, const void *right) {
    return *(const int *)left - *(const int *)right;
}

/* Appends all that the node waits for, unless some of that is work with trained weights. */
static void collect_debts(Sorter *sorter, const Node *waiting) {
    Node *const *nodes = sorter->graph->nodes;
    int count = 0;
    bool is_light = true;
    for (int visited = -1; visited < count && is_light; visited++) {
        const Node *node = visited < 0 ? waiting : nodes[sorter->owed[visited]];
        for (int i = 0; i < node->input_count; i++) {
            const Node *maker = node->inputs[i] ? node->inputs[i]->node : NULL;
            if (!maker || sorter->done[maker->id] || sorter->is_owed[maker->id])
                continue;
            sorter->is_owed[maker->id] = true;
            sorter->owed[count++] = maker->id;
            is_light = is_light && !sorter->roles[maker->id].follows_variable;
        }
    }
    qsort(sorter->owed, (size_t)count, sizeof(int), compare_ids);
    for (int i = 0; i < count; i++) {
        sorter->is_owed[sorter->owed[i]] = false;
        if (is_light && is_ready(sorter, nodes[sorter->owed[i]]))
            append(sorter, nodes[sorter->owed[i]]);
    }
}

/* Appends the next node of a line, if it can run. */
static bool step(Sorter *sorter, int *cursor) {
    while (*cursor != NO_NODE && sorter->done[*cursor])
        *cursor = sorter->next[*cursor];
    if (*cursor == NO_NODE)
        return false;
    const Node *node = sorter->graph->nodes[*cursor];
    if (sorter->is_training && !sorter->roles[node->id].is_closing && !is_ready(sorter, node))
        collect_debts(sorter, node);
    if (is_ready(sorter, node))
        append(sorter, node);
    return sorter->done[node->id];
}

/* Takes the piece as far as it can go. False if that is nowhere. */
static bool advance(Sorter *sorter, int *cursors, int line) {
    int before = sorter->count;
    while (step(sorter, &cursors[CLOSING]) || step(sorter, &cursors[line]))
        continue;
    return sorter->count > before;
}

static void append_pieces(Sorter *sorter) {
    int cursors[LINE_COUNT];
    for (int line = 0; line < LINE_COUNT; line++)
        cursors[line] = NO_NODE;
    for (int id = sorter->graph->node_count - 1; id >= 0; id--) {
        const Node *node = sorter->graph->nodes[id];
        if (node->device == HOST)
            continue;
        int line = sorter->roles[id].is_closing ? CLOSING : 1 + node->device;
        sorter->next[id] = cursors[line];
        cursors[line] = id;
    }
    for (int line = 1; line < LINE_COUNT;)
        line = advance(sorter, cursors, line) ? 1 : line + 1;
}

const Node **order_by_piece(const Graph *graph, const StepRole *roles, Arena *arena) {
    Sorter sorter = {
        .graph = graph,
        .roles = roles,
        .is_training = serves_training(graph),
        .order = ARENA_NEW(arena, const Node *, graph->node_count),
        .done = ARENA_NEW(arena, bool, graph->node_count),
        .next = ARENA_NEW(arena, int, graph->node_count),
        .definers = ARENA_NEW(arena, int, graph->unit->sizes.count),
        .known = ARENA_NEW(arena, bool, graph->unit->sizes.count),
        .owed = ARENA_NEW(arena, int, graph->node_count),
        .is_owed = ARENA_NEW(arena, bool, graph->node_count),
    };
    if (!sorter.order || !sorter.done || !sorter.next || !sorter.definers || !sorter.known ||
        !sorter.owed || !sorter.is_owed)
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
