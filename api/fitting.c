/* Tries layouts from the fastest to the leanest: for each number of stages, ever smaller pieces.
 * Each is compiled and planned, but no weight is computed until one fits. */
#include "api/fitting.h"

#include <inttypes.h>
#include <math.h>

enum {
    /* A pipeline of s stages and p pieces is busy p / (p + s - 1) of the time. */
    PIECES_PER_DEVICE = 8,
    /* How often a cut is corrected by what its plan really needs. */
    MAX_RECUTS = 2,
    /* Likewise the choice of what to recompute, before all is recomputed that can be. */
    MAX_RECOMPUTATIONS = 4,
};

typedef enum { OUTCOME_FAILED, OUTCOME_FITS, OUTCOME_TOO_BIG } Outcome;

typedef struct {
    const Compiler *compiler;
    const Strategy *strategy;
    Compiled *compiled;
    Error *error;
    const Graph *graph;
    int size_count; /* of the unit, without what an attempt adds */
    int devices;
    int64_t samples;     /* 0 until they have been counted */
    bool graph_repeats;  /* the graph is that of one piece, to be copied */
    bool asks_host;      /* an attempt has had the host read a size or a condition */
    bool waits_for_host; /* see Pace */

    /* For batches of more pieces than a plan can hold. */
    Rounds *rounds;
    Graph *piece;
    bool inseparable;

    Layout layout;
    MemoryNeeds needs[MAX_DEVICES];
    Shortfall latest, first, closest;
    size_t all_weights;
} Search;

/* ---- One attempt ---- */

static const GivenStages *given_stages(const Search *search) {
    return search->strategy->keeps_batch_whole ? NULL : search->strategy->given;
}

static Graph *build_graph(Search *search, int last_stage) {
    Layout *layout = &search->layout;
    Assignment *assignment = &layout->assignment;
    const Target *targets[MAX_DEVICES];
    for (int piece = 0; piece < layout->pieces; piece++)
        targets[piece] =
            search->compiler->passes
                .targets[(ptrdiff_t)(piece % assignment->replica_count) * assignment->stage_count];
    Compiler compiler = *search->compiler;
    compiler.passes.device_count = layout->pieces;
    compiler.passes.targets = targets;
    compiler.passes.repeats = layout->repeats;
    compiler.passes.given = given_stages(search);
    const Graph *source = layout->repeats && search->piece ? search->piece : search->graph;
    Graph *graph = run_placement(&compiler, source, last_stage, search->error);
    if (graph && layout->repeats)
        graph->samples = search->samples;

    compiler.passes = search->compiler->passes;
    compiler.passes.assignment = layout->in_order ? assignment : NULL;
    compiler.passes.given = given_stages(search);
    compiler.passes.recomputation = layout->recomputes ? &layout->recomputation : NULL;
    return run_assignment(&compiler, graph, last_stage, search->error);
}

static void discard(Search *search) {
    Compiled *compiled = search->compiled;
    plan_free(compiled->plan);
    free_with_subgraphs(compiled->graph);
    compiled->plan = NULL;
    compiled->graph = NULL;
    compiled->unit->sizes.count = search->size_count;
}

static void find_shortfall(Search *search) {
    Shortfall *worst = &search->latest;
    worst->excess = 0;
    for (int device = 0; device < search->devices; device++) {
        const MemoryNeeds *needs = &search->needs[device];
        size_t limit = search->strategy->limits[device];
        if (needed_bytes(needs) <= limit || needed_bytes(needs) - limit <= worst->excess)
            continue;
        *worst = (Shortfall){search->layout, device, *needs, .excess = needed_bytes(needs) - limit};
        worst->needs.largest_node = NULL;
        const Node *node = needs->largest_node;
        worst->largest_op = node ? node->op : OP_SOURCE;
        worst->largest_source = node && node->origins.count > 0 ? node->origins.nodes[0] : NULL;
    }
}

static bool asks_host(const Graph *graph) {
    for (int i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->op == OP_READ_SIZE || graph->nodes[i]->op == OP_HOST_CALL ||
            is_control(graph->nodes[i]->op))
            return true;
    return false;
}

static Outcome attempt(Search *search) {
    const Layout *layout = &search->layout;
    Compiled *compiled = search->compiled;
    int turns = (int)divide_up(layout->pieces, layout->assignment.replica_count);
    /* Left to itself, a node that is computed again would run as early as its operands allow. */
    bool waits = search->waits_for_host || layout->recomputes;
    Pace pace = layout->in_order ? (Pace){turns, waits} : (Pace){0};
    compiled->graph = build_graph(search, stage_count() - 1);
    if (!compiled->graph)
        return OUTCOME_FAILED;
    search->asks_host |= asks_host(compiled->graph);
    compiled->plan = plan_draft(search->compiler->executor, compiled->graph, pace, search->error);
    if (!compiled->plan || !plan_needs(compiled->plan, search->needs, search->error))
        return OUTCOME_FAILED;
    for (int device = 0; device < search->devices; device++)
        search->needs[device].arena += search->strategy->reserve;
    find_shortfall(search);
    if (search->latest.excess == 0)
        return OUTCOME_FITS;
    if (search->first.excess == 0) {
        search->first = search->latest;
        search->all_weights =
            layout->assignment.stage_count == 1 ? search->latest.needs.weights : 0;
    }
    discard(search);
    return OUTCOME_TOO_BIG;
}

/* ---- The size of the pieces ---- */

static bool count_samples(Search *search) {
    if (search->samples > 0)
        return true;
    Rounds *rounds = search->rounds;
    Graph *placed = place_along(search->compiler, search->graph, NULL, 2, NULL, search->error);
    if (!placed)
        return false;
    search->samples = rounds->samples = max_int(placed->samples, 1);
    for (int i = 0; i < placed->input_count; i++)
        rounds->axes[i] = NO_AXIS;
    for (int id = 0; id < placed->node_count; id++) {
        const Node *node = placed->nodes[id];
        for (int i = 0; node->op == OP_DEVICE_SCATTER && i < placed->input_count; i++)
            if (node->inputs[0] == placed->inputs[i])
                rounds->axes[i] = node->attrs.axis;
    }
    discard(search);
    free_with_subgraphs(placed);
    return true;
}

/* Leaves search->piece null if the samples cannot be computed apart. */
static bool separate_piece(Search *search, int64_t size) {
    if (search->inseparable)
        return true;
    int64_t shares[] = {size, size, search->samples - 2 * size};
    Graph *placed = place_along(search->compiler, search->graph, search->rounds->axes,
                                COUNT_OF(shares), shares, search->error);
    if (!placed)
        return false;
    graph_free(search->piece);
    search->piece = extract_piece(placed, search->rounds->joins, search->error);
    search->inseparable = !search->piece;
    free_with_subgraphs(placed);
    discard(search);
    return search->piece || search->error->status == STATUS_UNSUPPORTED;
}

static bool stores_gradients(const Search *search) {
    return search->compiler->passes.trained_count > 0;
}

/* Rounds of nearly equal length, since a short one takes as long as a full one. But a second round
 * would overwrite the gradients of the first. */
static int pieces_in_a_round(const Search *search, int64_t most) {
    int64_t count = divide_up(search->samples, search->layout.piece_samples);
    if (stores_gradients(search) && search->graph_repeats)
        return (int)count;
    int replicas = search->layout.assignment.replica_count;
    return (int)divide_up(count, divide_up(count, max_int(most / replicas, 1) * replicas));
}

static bool set_piece_size(Search *search, int64_t size) {
    Layout *layout = &search->layout;
    int64_t count = divide_up(search->samples, size);
    if (count > MAX_DEVICES && !separate_piece(search, size))
        return false;
    layout->repeats = count > MAX_DEVICES && search->piece;
    if (layout->repeats) {
        layout->piece_samples = size;
        layout->pieces = pieces_in_a_round(search, MAX_DEVICES);
        return true;
    }
    if (count > MAX_DEVICES && search->strategy->micro_batch > 0)
        return FAIL(search->error, STATUS_UNSUPPORTED,
                    "micro-batch %" PRId64 " would cut %" PRId64 " samples into %" PRId64
                    " pieces, but a model whose samples cannot be computed apart takes at most %d",
                    size, search->samples, count, MAX_DEVICES);
    count = round_up(count, layout->assignment.replica_count);
    layout->pieces = (int)min_int(min_int(count, search->samples), MAX_DEVICES);
    layout->piece_samples = divide_up(search->samples, layout->pieces);
    return true;
}

static bool may_cut_batch(const Search *search) {
    return !search->strategy->keeps_batch_whole && !search->compiler->passes.shares;
}

static bool start_layout(Search *search, int stages) {
    const Strategy *strategy = search->strategy;
    Layout *layout = &search->layout;
    *layout = (Layout){search->devices, .in_order = stages > 1 || strategy->pin_count > 0};
    layout->assignment = (Assignment){stages, search->devices / stages, .pins = strategy->pins,
                                      .pin_count = strategy->pin_count};
    if (search->graph_repeats) {
        layout->repeats = true;
        layout->piece_samples = search->compiled->rounds->piece_samples;
        layout->pieces = pieces_in_a_round(search, MAX_DEVICES);
    } else if (may_cut_batch(search) &&
               (stages > 1 || strategy->micro_batch > 0 || strategy->kind == STRATEGY_PIECES)) {
        int64_t pieces = (int64_t)search->devices * (stages > 1 ? PIECES_PER_DEVICE : 2);
        if (!count_samples(search))
            return false;
        int64_t size = divide_up(search->samples, min_int(pieces, MAX_DEVICES));
        if (!set_piece_size(search, strategy->micro_batch > 0 ? strategy->micro_batch : size))
            return false;
    }
    layout->in_order |= layout->pieces > search->devices;
    return true;
}

/* Makes the pieces as much smaller as the latest shortfall asks, if they can be. */
static bool refine(Search *search, bool *refined) {
    Layout *layout = &search->layout;
    Layout before = *layout;
    if (search->graph_repeats) {
        /* Values with run-time sizes keep the pieces of a round from sharing all their memory. */
        layout->pieces = pieces_in_a_round(search, layout->pieces / 4);
    } else if (may_cut_batch(search) && search->strategy->kind != STRATEGY_SPLIT &&
               search->strategy->micro_batch == 0) {
        if (!count_samples(search))
            return false;
        before.piece_samples = layout->piece_samples =
            layout->repeats ? layout->piece_samples : divide_up(search->samples, layout->pieces);
        double share = 1 - (double)search->latest.excess / (double)search->latest.needs.arena;
        double size = (double)layout->piece_samples * fmin(share, 0.75);
        if (layout->piece_samples > 1 && !set_piece_size(search, (int64_t)fmax(size, 1)))
            return false;
    }
    *refined = layout->piece_samples < before.piece_samples ||
               (search->graph_repeats && layout->pieces < before.pieces);
    if (!*refined)
        *layout = before;
    return true;
}

/* ---- Recomputation ---- */

static double room_for_activations(const Search *search, int device) {
    return (double)search->strategy->limits[device] - (double)search->needs[device].weights -
           (double)search->strategy->reserve;
}

/* The pass knows nothing of workspace, views and gaps, so its room shrinks by what it missed. Gives
 * false if a device that is too full has nothing left to drop. */
static bool tighten_recomputation(Search *search) {
    Recomputation *job = &search->layout.recomputation;
    const double margin = 0.99;
    for (int device = 0; device < search->devices; device++) {
        double excess =
            (double)needed_bytes(&search->needs[device]) - (double)search->strategy->limits[device];
        if (excess > 0 && job->peak[device] > job->room[device])
            return false;
        if (excess > 0)
            job->room[device] = (job->peak[device] - excess) * margin;
    }
    return true;
}

/* Follows an attempt that was too big. The last try is the same under any limit. */
static Outcome try_recomputing(Search *search) {
    Layout *layout = &search->layout;
    if (!stores_gradients(search))
        return OUTCOME_TOO_BIG;
    layout->recomputes = true;
    for (int device = 0; device < search->devices; device++)
        layout->recomputation.room[device] = room_for_activations(search, device);
    Outcome outcome = attempt(search);
    for (int tries = 1;
         outcome == OUTCOME_TOO_BIG && tries < MAX_RECOMPUTATIONS && tighten_recomputation(search);
         tries++)
        outcome = attempt(search);
    if (outcome == OUTCOME_TOO_BIG) {
        layout->recomputation = (Recomputation){0};
        outcome = attempt(search);
    }
    layout->recomputes = outcome == OUTCOME_FITS;
    return outcome;
}

/* ---- Stages ---- */

static void reset_rooms(Search *search) {
    Assignment *assignment = &search->layout.assignment;
    for (int stage = 0; stage < assignment->stage_count; stage++) {
        assignment->room[stage] = INFINITY;
        for (int device = stage; device < search->devices; device += assignment->stage_count)
            assignment->room[stage] =
                fmin(assignment->room[stage], (double)search->strategy->limits[device]);
    }
}

/* The cut knows nothing of packing and workspace, so a stage's room shrinks by what it missed. */
static void tighten_rooms(Search *search) {
    Assignment *assignment = &search->layout.assignment;
    for (int device = 0; device < search->devices; device++) {
        int stage = device % assignment->stage_count;
        double missed =
            (double)needed_bytes(&search->needs[device]) - assignment->stages[stage].bytes;
        assignment->room[stage] =
            fmin(assignment->room[stage], (double)search->strategy->limits[device] - missed);
    }
}

static Outcome try_cuts(Search *search) {
    reset_rooms(search);
    Outcome outcome = attempt(search);
    int recuts =
        search->layout.assignment.stage_count > 1 && !given_stages(search) ? MAX_RECUTS : 0;
    for (; outcome == OUTCOME_TOO_BIG && recuts > 0; recuts--) {
        tighten_rooms(search);
        outcome = attempt(search);
    }
    return outcome == OUTCOME_TOO_BIG ? try_recomputing(search) : outcome;
}

/* Only for layouts that are tried under any limit, so that the one which a refusal suggests works.
 */
static void keep_if_closest(Search *search) {
    if (search->closest.excess == 0 || search->latest.excess <= search->closest.excess)
        search->closest = search->latest;
}

static Outcome try_piece_sizes(Search *search, int stages) {
    if (!start_layout(search, stages))
        return OUTCOME_FAILED;
    Layout *layout = &search->layout;
    Outcome outcome = layout->in_order ? OUTCOME_TOO_BIG : attempt(search);
    if (outcome != OUTCOME_TOO_BIG)
        return outcome;
    layout->in_order = true;
    outcome = try_cuts(search);
    if (outcome == OUTCOME_TOO_BIG && stages == 1)
        keep_if_closest(search);
    for (bool refined = true; outcome == OUTCOME_TOO_BIG && refined;) {
        if (!refine(search, &refined))
            return OUTCOME_FAILED;
        outcome = refined ? try_cuts(search) : outcome;
    }
    if (outcome == OUTCOME_TOO_BIG && stages > 1) {
        layout->assignment.leanest = true;
        reset_rooms(search);
        outcome = attempt(search);
        outcome = outcome == OUTCOME_TOO_BIG ? try_recomputing(search) : outcome;
    }
    if (outcome == OUTCOME_TOO_BIG)
        keep_if_closest(search);
    return outcome;
}

/* Waiting for the host can leave devices idle, so it comes second. */
static Outcome try_stages(Search *search, int stages) {
    search->waits_for_host = false;
    Outcome outcome = try_piece_sizes(search, stages);
    if (outcome != OUTCOME_TOO_BIG || !search->asks_host || search->graph_repeats)
        return outcome;
    search->waits_for_host = true;
    return try_piece_sizes(search, stages);
}

/* Fewer stages idle less, and the devices that are left over take pieces of their own. */
static bool is_worth_trying(const Search *search, int stages) {
    StrategyKind kind = search->strategy->kind;
    if (given_stages(search))
        return stages == given_stages(search)->stage_count;
    if (!may_cut_batch(search) || kind == STRATEGY_SPLIT || kind == STRATEGY_PIECES)
        return stages == 1;
    if (kind == STRATEGY_PIPELINE || stages == search->devices)
        return stages == search->devices;
    return search->devices % stages == 0 &&
           (stages == 1 || search->all_weights / (size_t)stages < search->strategy->limits[0]);
}

static Outcome try_layouts(Search *search) {
    Outcome outcome = OUTCOME_TOO_BIG;
    for (int stages = 1; outcome == OUTCOME_TOO_BIG && stages <= search->devices; stages++)
        if (is_worth_trying(search, stages))
            outcome = try_stages(search, stages);
    return outcome;
}

/* A rebatched model's pieces are dealt out whole. If it is fixed at several samples they can also
 * be cut, one at a time, where that is needed to fill the devices or to fit. */
static Outcome try_rebatched(Search *search) {
    const Rounds *rounds = search->compiled->rounds;
    int micro_batch = search->strategy->micro_batch;
    if (stores_gradients(search) && count_pieces(rounds) > MAX_DEVICES) {
        (void)FAIL(
            search->error, STATUS_UNSUPPORTED,
            "rebatch: a training batch can be at most %d times the model's own, found %" PRId64
            " times; accumulate averages several batches",
            MAX_DEVICES, count_pieces(rounds));
        return OUTCOME_FAILED;
    }
    bool divisible =
        rounds->piece_samples > 1 && !(stores_gradients(search) && count_pieces(rounds) > 1);
    search->graph_repeats =
        !divisible || (count_pieces(rounds) >= search->devices &&
                       (micro_batch == 0 || micro_batch >= rounds->piece_samples));
    search->inseparable = true;
    search->samples = rounds->samples;
    Outcome outcome = search->graph_repeats ? try_layouts(search) : OUTCOME_TOO_BIG;
    if (outcome != OUTCOME_TOO_BIG || !divisible)
        return outcome;
    search->graph_repeats = false;
    search->samples = 0;
    return try_layouts(search);
}

static bool conclude(Search *search, int last_stage) {
    Compiled *compiled = search->compiled;
    const Layout *layout = &search->layout;
    if (layout->repeats && !search->graph_repeats) {
        compiled->rounds = search->rounds;
        compiled->rounds->piece_samples = layout->piece_samples;
    }
    if (layout->repeats)
        compiled->rounds->pieces = layout->pieces;
    compiled->cuts_batch = !search->graph_repeats && layout->pieces > 1;
    compiled->pieces = layout->pieces;
    compiled->stage_count = layout->assignment.stage_count;
    compiled->unassigned_pieces = layout->in_order ? layout->pieces : 0;
    compiled->spare_bytes = SIZE_MAX;
    for (int device = 0; device < search->devices; device++) {
        size_t spare = search->strategy->limits[device] - needed_bytes(&search->needs[device]) +
                       search->strategy->reserve;
        compiled->spare_bytes = spare < compiled->spare_bytes ? spare : compiled->spare_bytes;
    }
    if (!note_layout(search->strategy, layout, search->needs, &search->first, compiled))
        return FAIL_MEMORY(search->error);
    if (last_stage < stage_count() - 1) {
        discard(search);
        compiled->graph = build_graph(search, last_stage);
    }
    return compiled->graph != NULL;
}

bool fit_graph(const Compiler *compiler, const Graph *graph, int last_stage, Compiled *compiled,
               Error *error) {
    Arena *arena = &compiled->unit->arena;
    Rounds *rounds = ARENA_NEW(arena, Rounds, 1);
    int *axes = ARENA_NEW(arena, int, graph->input_count);
    Join *joins = ARENA_NEW(arena, Join, graph->output_count);
    if (!rounds || !axes || !joins)
        return FAIL_MEMORY(error);
    *rounds = (Rounds){.axes = axes, .joins = joins};
    Search search = {
        .compiler = compiler,
        .strategy = &compiler->strategy,
        .compiled = compiled,
        .error = error,
        .graph = graph,
        .size_count = graph->unit->sizes.count,
        .devices = compiler->passes.device_count,
        .rounds = rounds,
    };
    Outcome outcome = compiled->rounds ? try_rebatched(&search) : try_layouts(&search);
    if (outcome == OUTCOME_TOO_BIG)
        refuse_layouts(search.strategy, &search.closest, search.all_weights,
                       search.size_count > 0 || search.asks_host, error);
    bool fitted = outcome == OUTCOME_FITS && conclude(&search, last_stage);
    graph_free(search.piece);
    return fitted;
}
