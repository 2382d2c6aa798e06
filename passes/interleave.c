/* If each piece went forward and back before the next began, one stage would work at a time. So the
 * order is made of rounds: in round r, every stage takes the r-th piece backward, after taking
 * forward the piece that is as far ahead as there are stages behind it. */
#include "passes/pieces.h"

#include <stdlib.h>

typedef struct {
    int round, place;
    const Node *node;
} Turn;

static int compare_turns(const void *left, const void *right) {
    const Turn *a = left, *b = right;
    return a->round != b->round ? a->round - b->round : a->place - b->place;
}

/* Counted in halves, the forward one first, from the round in which the first stage begins. */
static int due_round(const Node *node, StepRole role, const Assignment *assignment, int home) {
    int stages = assignment->stage_count;
    if (node->input_count == 0 || is_frozen(node) || role.is_closing)
        return 0;
    if (node->device == HOST)
        return 2 * (MAX_DEVICES + stages);
    int turn = node->device / assignment->replica_count;
    return role.is_backward ? 2 * (turn + stages - 1) + 1 : 2 * (turn + home % stages);
}

bool interleave_passes(const Graph *graph, const StepRole *roles, const Assignment *assignment,
                       const int *homes, const Node **order, Arena *arena) {
    if (assignment->stage_count == 1 || !has_backward_pass(graph))
        return true;
    Turn *turns = ARENA_NEW(arena, Turn, graph->node_count);
    int *rounds = ARENA_NEW(arena, int, graph->node_count);
    if (!turns || !rounds)
        return false;
    int sizes_known = 0; /* the round by which all the run-time sizes so far are */
    for (int place = 0; place < graph->node_count; place++) {
        const Node *node = order[place];
        int round = due_round(node, roles[node->id], assignment, homes[node->id]);
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i])
                round = (int)max_int(round, rounds[node->inputs[i]->node->id]);
        if (node_has_sizes(node))
            round = (int)max_int(round, sizes_known);
        if (node->op == OP_READ_SIZE || is_control(node->op))
            sizes_known = (int)max_int(sizes_known, round);
        rounds[node->id] = round;
        turns[place] = (Turn){round, place, node};
    }
    qsort(turns, (size_t)graph->node_count, sizeof *turns, compare_turns);
    for (int place = 0; place < graph->node_count; place++)
        order[place] = turns[place].node;
    return true;
}
