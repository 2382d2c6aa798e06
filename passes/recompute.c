/* The forward pass of each device is cut into stretches, at places where little is alive. What
 * crosses a cut is kept, so making a value again never reaches back beyond its stretch. Of the
 * other values that the backward pass reads, those that cost least for their bytes are dropped
 * until the peak fits. Several lengths of stretch are tried. */
#include "passes/recompute.h"

#include "passes/pieces.h"
#include "passes/rewrite.h"
#include "passes/step_roles.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

enum {
    NEVER = INT_MAX,
    /* A result so many times smaller than its operand, such as a mean, is not worth dropping. */
    SHRINKAGE = 32,
};

/* Stretches for each peak's worth of activations. */
static const int stretch_counts[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64};

/* A node's results. Times are the numbers of the nodes. */
typedef struct {
    double bytes, cost;
    bool can_repeat;
    int last_forward_use, first_backward_use;
    double saved_before; /* the bytes on the present device that the backward pass is to read */
    double alive_before; /* those that the forward pass is to read */

    /* Under the choice at hand. */
    bool begins_stretch;
    double chain_cost; /* with the operands that nothing keeps */
    bool repeats;      /* whatever comes after the forward pass reads a copy */
    int last_use, copy_made, copy_last_use;
} Life;

typedef struct {
    double price;
    int node;
} Candidate;

typedef struct {
    double stretch_bytes;
    int dropped; /* the first so many candidates */
    double peak, cost;
} Choice;

typedef struct {
    Rewriter rw;
    const Graph *graph;
    const StepRole *roles;
    Life *lives;     /* by node */
    double *changes; /* of the bytes in use, by time */
    Candidate *candidates;
    int candidate_count;
    int device;
} Recomputer;

static bool is_alias(const Node *node) {
    return node->op == OP_RESHAPE;
}

static bool is_saved(const Life *life) {
    return life->first_backward_use != NEVER;
}

/* ---- The graph as it is ---- */

static void measure_node(const Node *node, bool is_backward, Life *life) {
    bool takes_memory = node->device != HOST && !is_frozen(node) && node->op != OP_VARIABLE;
    double largest_input = 0;
    for (int i = 0; i < node->input_count; i++)
        largest_input = fmax(largest_input, estimated_bytes(node->inputs[i]));
    for (int i = 0; takes_memory && !is_alias(node) && i < node->output_count; i++)
        if (shape_is_static(&node->outputs[i].type.shape))
            life->bytes += estimated_bytes(&node->outputs[i]);
    life->cost = takes_memory && !is_alias(node) ? node_cost(node) : 0;
    life->can_repeat = takes_memory && !is_backward && !is_move(node) && !is_control(node->op) &&
                       node->op != OP_HOST_CALL && !node_has_sizes(node) &&
                       (is_alias(node) || life->bytes * SHRINKAGE > largest_input);
    life->last_forward_use = node->id;
    life->first_backward_use = NEVER;
}

static void find_uses(Recomputer *r) {
    for (int n = 0; n < r->graph->node_count; n++)
        measure_node(r->graph->nodes[n], r->roles[n].is_backward, &r->lives[n]);
    for (int n = r->graph->node_count - 1; n >= 0; n--) {
        const Node *node = r->graph->nodes[n];
        const Life *own = &r->lives[n];
        bool is_backward = r->roles[n].is_backward;
        int forward = is_alias(node) ? own->last_forward_use : n;
        int backward = is_alias(node) ? own->first_backward_use : NEVER;
        for (int i = 0; i < node->input_count; i++) {
            if (!node->inputs[i] || r->roles[node->inputs[i]->node->id].is_backward)
                continue;
            Life *input = &r->lives[node->inputs[i]->node->id];
            if (!is_backward)
                input->last_forward_use = (int)max_int(input->last_forward_use, forward);
            input->first_backward_use =
                (int)min_int(input->first_backward_use, is_backward ? n : backward);
        }
    }
}

static double bytes_here(const Recomputer *r, int n) {
    return r->graph->nodes[n]->device == r->device ? r->lives[n].bytes : 0;
}

static void clear_changes(Recomputer *r) {
    for (int n = 0; n <= r->graph->node_count; n++)
        r->changes[n] = 0;
}

static void occupy(Recomputer *r, double bytes, int first, int last) {
    r->changes[first] += bytes;
    r->changes[last + 1] -= bytes;
}

static void enter_device(Recomputer *r, int device) {
    r->device = device;
    clear_changes(r);
    double saved = 0, alive = 0;
    for (int n = 0; n < r->graph->node_count; n++) {
        Life *life = &r->lives[n];
        life->saved_before = saved;
        life->alive_before = alive += r->changes[n];
        saved += is_saved(life) ? bytes_here(r, n) : 0;
        if (r->roles[n].follows_input)
            occupy(r, bytes_here(r, n), n + 1, life->last_forward_use);
    }
}

/* ---- What a choice comes to ---- */

static void use_late(Life *life, int first, int last) {
    if (life->repeats) {
        life->copy_made = (int)min_int(life->copy_made, first);
        life->copy_last_use = (int)max_int(life->copy_last_use, last);
    } else {
        life->last_use = (int)max_int(life->last_use, last);
    }
}

/* A reshape keeps its operand alive for as long as it is read itself. */
static void use_operands(Recomputer *r, const Node *node) {
    const Life *own = &r->lives[node->id];
    int last = is_alias(node) ? own->last_use : node->id;
    int copy_last = is_alias(node) ? own->copy_last_use : own->copy_made;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        Life *input = &r->lives[node->inputs[i]->node->id];
        if (r->roles[node->id].is_backward)
            use_late(input, node->id, last);
        else
            input->last_use = (int)max_int(input->last_use, last);
        if (own->copy_made != NEVER)
            use_late(input, own->copy_made, copy_last);
    }
}

static void trace_lives(Recomputer *r) {
    for (int n = 0; n < r->graph->node_count; n++) {
        r->lives[n].last_use = r->lives[n].copy_last_use = n;
        r->lives[n].copy_made = NEVER;
    }
    for (int n = r->graph->node_count - 1; n >= 0; n--)
        use_operands(r, r->graph->nodes[n]);
}

static Choice drop_first(Recomputer *r, double stretch_bytes, int count) {
    for (int i = 0; i < r->candidate_count; i++)
        r->lives[r->candidates[i].node].repeats = i < count;
    trace_lives(r);
    clear_changes(r);
    Choice choice = {stretch_bytes, count};
    double in_use = 0;
    for (int n = 0; n < r->graph->node_count; n++) {
        const Life *life = &r->lives[n];
        occupy(r, bytes_here(r, n), n, life->last_use);
        if (life->copy_made != NEVER && r->graph->nodes[n]->device == r->device) {
            occupy(r, life->bytes, life->copy_made, life->copy_last_use);
            choice.cost += life->cost;
        }
        in_use += r->changes[n];
        choice.peak = fmax(choice.peak, in_use);
    }
    return choice;
}

/* ---- Choosing ---- */

/* Near each multiple of the length, the place where the least is alive. */
static void cut_stretches(Recomputer *r, double stretch_bytes) {
    Life *cut = NULL;
    double cut_number = 0;
    for (int n = 0; n < r->graph->node_count; n++) {
        Life *life = &r->lives[n];
        double place = life->saved_before / stretch_bytes, number = round(place);
        life->begins_stretch = false;
        if (number == 0 || fabs(place - number) > 1.0 / 3 || r->roles[n].is_backward ||
            bytes_here(r, n) == 0)
            continue;
        if (cut && number == cut_number && life->alive_before >= cut->alive_before)
            continue;
        if (cut && number == cut_number)
            cut->begins_stretch = false;
        cut = life;
        cut_number = number;
        cut->begins_stretch = true;
    }
}

static int compare_prices(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    return a->price != b->price ? (a->price < b->price ? -1 : 1) : a->node - b->node;
}

/* Dropping what is read again within a stretch's length frees its bytes only in part. */
static double price_of(const Recomputer *r, const Life *life, double stretch_bytes) {
    double passed = r->lives[life->first_backward_use].saved_before - life->saved_before;
    return life->chain_cost / (life->bytes * fmin(passed / stretch_bytes, 1));
}

static void list_candidates(Recomputer *r, double stretch_bytes) {
    cut_stretches(r, stretch_bytes);
    r->candidate_count = 0;
    for (int n = r->graph->node_count - 1, next_cut = NEVER; n >= 0; n--) {
        const Node *node = r->graph->nodes[n];
        Life *life = &r->lives[n];
        bool crosses = life->last_forward_use >= next_cut && r->roles[n].follows_input;
        next_cut = life->begins_stretch ? n : next_cut;
        if (node->device != r->device)
            continue;
        bool may_go = life->can_repeat && (!crosses || is_alias(node));
        life->repeats = may_go && (!is_saved(life) || is_alias(node));
        if (may_go && !life->repeats)
            r->candidates[r->candidate_count++].node = n;
    }
    for (int n = 0; n < r->graph->node_count; n++) {
        const Node *node = r->graph->nodes[n];
        r->lives[n].chain_cost = r->lives[n].cost;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && r->lives[node->inputs[i]->node->id].repeats)
                r->lives[n].chain_cost += r->lives[node->inputs[i]->node->id].chain_cost;
    }
    for (int i = 0; i < r->candidate_count; i++)
        r->candidates[i].price = price_of(r, &r->lives[r->candidates[i].node], stretch_bytes);
    qsort(r->candidates, (size_t)r->candidate_count, sizeof(Candidate), compare_prices);
}

/* The peak falls, though not strictly, as more is dropped. */
static Choice drop_enough(Recomputer *r, double stretch_bytes, double room) {
    list_candidates(r, stretch_bytes);
    Choice best = drop_first(r, stretch_bytes, r->candidate_count);
    room = fmax(room, best.peak);
    for (int too_few = 0; best.dropped - too_few > 1;) {
        Choice choice = drop_first(r, stretch_bytes, (too_few + best.dropped) / 2);
        if (choice.peak <= room)
            best = choice;
        else
            too_few = choice.dropped;
    }
    return best;
}

static bool is_better(const Choice *a, const Choice *b, double room) {
    if (fmax(a->peak, room) != fmax(b->peak, room))
        return a->peak < b->peak;
    return a->cost < b->cost;
}

/* Leaves the choice in the lives of the device's nodes. */
static Choice choose_for_device(Recomputer *r, int device, double room) {
    enter_device(r, device);
    r->candidate_count = 0;
    const Choice keep_all = drop_first(r, INFINITY, 0);
    Choice best = keep_all;
    for (int i = 0; keep_all.peak > fmax(room, 0) && i < COUNT_OF(stretch_counts); i++) {
        Choice choice = drop_enough(r, keep_all.peak / stretch_counts[i], room);
        best = is_better(&choice, &best, room) ? choice : best;
    }
    list_candidates(r, best.stretch_bytes);
    return drop_first(r, best.stretch_bytes, best.dropped);
}

/* ---- The new graph ---- */

/* `copies` is by node, and null where there is none. */
static Node *copy_late(Recomputer *r, const Node *node, Node *const *copies) {
    Rewriter *rw = &r->rw;
    Value **inputs = REWRITER_NEW(rw, Value *, node->input_count);
    for (int i = 0; inputs && i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        Node *copy = input ? copies[input->node->id] : NULL;
        inputs[i] = copy ? &copy->outputs[input - input->node->outputs] : new_value(rw, input);
    }
    rewriter_enter(rw, node);
    return rewriter_copy(rw, node, inputs);
}

static void build(Recomputer *r) {
    Rewriter *rw = &r->rw;
    int count = r->graph->node_count;
    Node **copies = REWRITER_NEW(rw, Node *, count);
    /* Lists of the nodes to be repeated before each node. */
    const Node **first = REWRITER_NEW(rw, const Node *, count);
    const Node **next = REWRITER_NEW(rw, const Node *, count);
    for (int n = count - 1; n >= 0 && !rw->b.failed; n--) {
        int made = r->lives[n].copy_made;
        if (made != NEVER) {
            next[n] = first[made];
            first[made] = r->graph->nodes[n];
        }
    }
    rw->b.share = false;
    for (int n = 0; n < count && !rw->b.failed; n++) {
        const Node *node = r->graph->nodes[n];
        for (const Node *again = first[n]; again && !rw->b.failed; again = next[again->id]) {
            copies[again->id] = copy_late(r, again, copies);
            copies[again->id]->note = "computed again";
        }
        if (!r->roles[n].is_backward) {
            rewrite_node(rw, node, NULL);
            continue;
        }
        Node *copy = copy_late(r, node, copies);
        for (int i = 0; i < node->output_count && !rw->b.failed; i++)
            rw->values[node->outputs[i].id] = &copy->outputs[i];
    }
    rewriter_add_outputs(rw);
}

Graph *recompute(const Graph *graph, const PassOptions *options, Error *error) {
    Recomputation *job = options->recomputation;
    Recomputer r = {.graph = graph};
    Rewriter *rw = &r.rw;
    rewriter_start(rw, graph, options, copy_graph, error);
    r.lives = REWRITER_NEW(rw, Life, graph->node_count);
    r.changes = REWRITER_NEW(rw, double, graph->node_count + 1);
    r.candidates = REWRITER_NEW(rw, Candidate, graph->node_count);
    r.roles = find_step_roles(graph, &rw->scratch);
    if (!r.roles)
        b_fail_memory(&rw->b);
    if (!r.roles || rw->b.failed)
        return rewriter_finish(rw);

    find_uses(&r);
    double work = 0, added = 0;
    for (int n = 0; n < graph->node_count; n++)
        work += r.lives[n].cost;
    for (int device = 0; device < options->device_count; device++) {
        Choice choice = choose_for_device(&r, device, job->room[device]);
        job->peak[device] = choice.peak;
        added += choice.cost;
    }
    job->added_work = added / fmax(work, 1);
    build(&r);
    return rewriter_finish(rw);
}
