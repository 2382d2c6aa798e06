/* Cuts the node order of a graph in pieces into stages, by dynamic programming.
 *
 * The pieces are interleaved node by node, so a cut before a node of the first piece cuts them all
 * at the same place. Work and boundaries are summed over the pieces. Memory is that of the first,
 * which is the largest: the others reuse it.
 *
 * In training only the forward pass is cut, and every other node counts where its anchor stands. */
#include "graph/variable.h"
#include "passes/pieces.h"

#include <math.h>

enum {
    /* Bounds the time, which grows with the square of the places where a cut is considered. */
    MAX_PLACES = 512,
    /* What a byte on a boundary costs each side, in flops. It is several times the cost of a copy
     * within one memory, since a link between devices is slower. */
    BOUNDARY_COST = 16,
    /* Outweighs any imbalance. */
    OVERFLOW_PENALTY = 1000000,
};

/* Sums over the values that are alive just before a node. */
typedef struct {
    double crossing;       /* bytes, of all pieces */
    double first_crossing; /* of the first piece */
    double work_before;
    /* In training: the bytes of the variables, and of what a piece keeps for its backward pass. */
    double state_before, saved_before;
} Moment;

typedef struct {
    const Graph *graph;
    const StepRole *roles;
    const int *anchors;
    Assignment *assignment;
    Arena arena;
    Moment *moments; /* by node, and one for the end */
    int *places;     /* nodes; the first is 0 and the last is the node count */
    int place_count, stage_count;
    int *counted; /* by frozen value: one past the first place of the stage that has it */
    struct Choice {
        double score, bytes;
        int from;
    } * choices; /* by the number of stages and the place where they end */
} Cutter;

/* The anchors of a value's maker and readers. */
typedef struct {
    int first, last;
    bool is_saved;
} Reach;

static bool computes(const Node *node) {
    return node->device != HOST && !is_frozen(node) && !is_move(node) && node->op != OP_VARIABLE;
}

static void note_lifetime(Cutter *cutter, const Value *value, Reach reach) {
    const Node *node = value->node;
    Moment *made = &cutter->moments[cutter->anchors[node->id] + 1];
    /* Beside a weight's state stands the running sum of its gradient over the pieces. */
    if (node->op == OP_VARIABLE && node->device == 0)
        made->state_before += (double)node->attrs.variable->group_bytes + estimated_bytes(value);
    if (!computes(node))
        return;
    Moment *born = &cutter->moments[reach.first + 1], *dead = &cutter->moments[reach.last + 1];
    double bytes = estimated_bytes(value), first_bytes = node->device == 0 ? bytes : 0;
    born->crossing += bytes;
    dead->crossing -= bytes;
    born->first_crossing += first_bytes;
    dead->first_crossing -= first_bytes;
    made->saved_before += reach.is_saved ? first_bytes : 0;
}

static void find_reaches(const Cutter *cutter, Reach *reaches) {
    for (int id = 0; id < cutter->graph->node_count; id++) {
        const Node *node = cutter->graph->nodes[id];
        int anchor = cutter->anchors[id];
        for (int i = 0; i < node->output_count; i++)
            reaches[node->outputs[i].id] = (Reach){anchor, anchor};
        for (int i = 0; node->device != HOST && i < node->input_count; i++) {
            const Value *input = node->inputs[i];
            if (!input)
                continue;
            Reach *reach = &reaches[input->id];
            reach->first = (int)min_int(reach->first, anchor);
            reach->last = (int)max_int(reach->last, anchor);
            reach->is_saved |=
                cutter->roles[id].is_backward && !cutter->roles[input->node->id].is_backward;
        }
    }
}

static bool find_moments(Cutter *cutter) {
    const Graph *graph = cutter->graph;
    Reach *reaches = ARENA_NEW(&cutter->arena, Reach, graph->value_count);
    Moment *moments = cutter->moments = ARENA_NEW(&cutter->arena, Moment, graph->node_count + 1);
    if (!reaches || !moments)
        return false;
    find_reaches(cutter, reaches);
    for (int id = 0; id < graph->node_count; id++) {
        const Node *node = graph->nodes[id];
        for (int i = 0; i < node->output_count; i++)
            note_lifetime(cutter, &node->outputs[i], reaches[node->outputs[i].id]);
        moments[cutter->anchors[id] + 1].work_before += computes(node) ? node_cost(node) : 0;
    }
    for (int id = 0; id < graph->node_count; id++) {
        moments[id + 1].crossing += moments[id].crossing;
        moments[id + 1].first_crossing += moments[id].first_crossing;
        moments[id + 1].work_before += moments[id].work_before;
        moments[id + 1].state_before += moments[id].state_before;
        moments[id + 1].saved_before += moments[id].saved_before;
    }
    return true;
}

/* Every stage must have some work. */
static bool may_cut_before(const Cutter *cutter, const Node *node) {
    return computes(node) && node->device == 0 && node_cost(node) > 0 &&
           cutter->anchors[node->id] == node->id && !cutter->roles[node->id].is_backward &&
           cutter->moments[node->id].work_before > 0;
}

/* Where there are too many, each run of neighbours is represented by its narrowest. */
static bool find_places(Cutter *cutter) {
    const Graph *graph = cutter->graph;
    int *places = cutter->places = ARENA_NEW(&cutter->arena, int, MAX_PLACES + 2);
    if (!places)
        return false;
    int candidates = 0, seen = 0, count = 1;
    for (int id = 0; id < graph->node_count; id++)
        candidates += may_cut_before(cutter, graph->nodes[id]);
    int run = (int)max_int(divide_up(candidates, MAX_PLACES), 1);
    for (int id = 0; id < graph->node_count; id++) {
        if (!may_cut_before(cutter, graph->nodes[id]))
            continue;
        if (seen++ % run == 0)
            places[count++] = id;
        else if (cutter->moments[id].crossing < cutter->moments[places[count - 1]].crossing)
            places[count - 1] = id;
    }
    places[count] = graph->node_count;
    cutter->place_count = count + 1;
    cutter->stage_count = (int)min_int(cutter->assignment->stage_count, count);
    return true;
}

static struct Choice *choice_of(const Cutter *cutter, int stages, int place) {
    return &cutter->choices[(size_t)stages * (size_t)cutter->place_count + (size_t)place];
}

/* A sum of these is ruled by its largest term, yet still rewards an improvement of the others. */
static double steep(double x) {
    for (int i = 0; i < 4; i++)
        x *= x;
    return x;
}

static void consider_stage(Cutter *cutter, int from, int to, double common_bytes) {
    const Moment *start = &cutter->moments[cutter->places[from]];
    const Moment *end = &cutter->moments[cutter->places[to]];
    double time =
        end->work_before - start->work_before + BOUNDARY_COST * (start->crossing + end->crossing);
    double all_work = fmax(cutter->moments[cutter->graph->node_count].work_before, 1);
    /* Its results for one piece wait for the next stage while it works on another. */
    common_bytes += end->first_crossing + end->state_before - start->state_before;
    for (int stage = 0; stage < cutter->stage_count; stage++) {
        /* It begins a piece for each later stage before the first one's gradients come back. */
        double bytes = common_bytes +
                       (cutter->stage_count - stage) * (end->saved_before - start->saved_before);
        double fill = fmin(bytes / fmax(cutter->assignment->room[stage], 1), OVERFLOW_PENALTY);
        double score = steep(fmin(time / all_work, 1)) + (fill > 1 ? OVERFLOW_PENALTY * fill : 0);
        score = choice_of(cutter, stage, from)->score +
                (cutter->assignment->leanest ? steep(fill) : score);
        struct Choice *best = choice_of(cutter, stage + 1, to);
        if (score < best->score)
            *best = (struct Choice){score, bytes, from};
    }
}

static double new_weight_bytes(Cutter *cutter, const Node *node, int from) {
    double bytes = 0;
    for (int i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        if (!input || !input->frozen || cutter->counted[input->id] == from + 1)
            continue;
        cutter->counted[input->id] = from + 1;
        bytes += estimated_bytes(input);
    }
    return bytes;
}

static void consider_stages_from(Cutter *cutter, int from) {
    double weights = 0, activations = 0;
    for (int to = from + 1; to < cutter->place_count; to++) {
        for (int id = cutter->places[to - 1]; id < cutter->places[to]; id++) {
            const Node *node = cutter->graph->nodes[id];
            if (node->device != 0 || !computes(node) || cutter->roles[id].is_backward)
                continue;
            weights += new_weight_bytes(cutter, node, from);
            double made = node->output_count > 0 ? estimated_bytes(node->outputs) : 0;
            activations = fmax(activations, cutter->moments[id].first_crossing + made);
        }
        consider_stage(cutter, from, to, weights + activations);
    }
}

static const struct SourceNode *first_origin(const Graph *graph, int from) {
    for (int id = from; id < graph->node_count; id++)
        if (computes(graph->nodes[id]) && graph->nodes[id]->origins.count > 0)
            return graph->nodes[id]->origins.nodes[0];
    return NULL;
}

static void write_stages(const Cutter *cutter) {
    const Graph *graph = cutter->graph;
    Stage *stages = cutter->assignment->stages;
    double all_work = fmax(cutter->moments[graph->node_count].work_before, 1);
    for (int stage = cutter->stage_count; stage < cutter->assignment->stage_count; stage++)
        stages[stage] = (Stage){graph->node_count};
    for (int stage = cutter->stage_count - 1, to = cutter->place_count - 1; stage >= 0; stage--) {
        const struct Choice *choice = choice_of(cutter, stage + 1, to);
        int first = cutter->places[choice->from];
        double work =
            cutter->moments[cutter->places[to]].work_before - cutter->moments[first].work_before;
        stages[stage] = (Stage){first, first_origin(graph, first), work / all_work, choice->bytes};
        to = choice->from;
    }
}

static bool choose_stages(Cutter *cutter) {
    int count = (cutter->stage_count + 1) * cutter->place_count;
    cutter->choices = ARENA_NEW(&cutter->arena, struct Choice, count);
    cutter->counted = ARENA_NEW(&cutter->arena, int, cutter->graph->value_count);
    if (!cutter->choices || !cutter->counted)
        return false;
    for (int i = 1; i < count; i++)
        cutter->choices[i].score = INFINITY;
    for (int from = 0; from + 1 < cutter->place_count; from++)
        consider_stages_from(cutter, from);
    write_stages(cutter);
    return true;
}

bool cut_stages(const Graph *graph, const StepRole *roles, const int *anchors,
                Assignment *assignment, Error *error) {
    if (assignment->stage_count == 1) {
        assignment->stages[0] = (Stage){.share = 1};
        return true;
    }
    Cutter cutter = {graph, roles, anchors, assignment};
    bool done = find_moments(&cutter) && find_places(&cutter) && choose_stages(&cutter);
    arena_release(&cutter.arena);
    return done || FAIL_MEMORY(error);
}
