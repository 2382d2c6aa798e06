#include "api/pipeline.h"

#include "api/fitting.h"
#include "api/rebatch.h"
#include "passes/differentiate.h"
#include "passes/precision.h"
#include "passes/recompute.h"

typedef struct {
    const char *name;
    Pass *passes[6];
} CompilerStage;

static Graph *make_pieces(const Graph *graph, const PassOptions *options, Error *error) {
    return (options->repeats ? repeat_piece : place)(graph, options, error);
}

enum { STAGE_PLACE = 8, STAGE_ASSIGN = 10 };

/* The first stage lowers the model and the last one plans the result. From placement on, they run
 * once for each layout that is tried. */
static const CompilerStage stages[] = {
    {"lower"},
    {"simplify", {widen_halves, simplify}},
    {"recognize", {recognize_composites}},
    {"differentiate", {differentiate}},
    {"layout", {choose_layout, narrow_constants, simplify}},
    {"integers", {use_integers, split_phases, quantize_early}},
    {"fold", {fold_into_weights, hoist_slices, stack_pools}},
    {"precision", {reduce_precision}},
    [STAGE_PLACE] = {"place", {make_pieces}},
    {"fuse", {emulate_precision, fuse_epilogues, fuse_maps}},
    [STAGE_ASSIGN] = {"assign", {assign_devices}},
    {"buckets", {sum_gradients}},
    /* A stage of a pipeline may now be on another kind of device than its piece began on. */
    {"pack", {hold_variables, emulate_precision, pad_channels, pack_weights, pair_convs}},
    {"recompute", {recompute}},
    {"plan"},
};

int stage_count(void) {
    return COUNT_OF(stages);
}

const char *weft_stage_name(size_t index) {
    return index < (size_t)stage_count() ? stages[index].name : NULL;
}

void free_with_subgraphs(Graph *graph) {
    for (int i = 0; graph && i < graph->node_count; i++)
        for (int j = 0; j < node_graph_count(graph->nodes[i]); j++)
            free_with_subgraphs(graph->nodes[i]->attrs.branch[j]);
    graph_free(graph);
}

static Graph *verified(const Compiler *compiler, int stage, Graph *graph, Error *error) {
    if (!graph || !compiler->verify || graph_verify(graph, error))
        return graph;
    error_prefix(error, "the graph is broken after stage %s", stages[stage].name);
    return NULL;
}

static bool is_called_for(Pass *pass, const PassOptions *options) {
    if (pass == reduce_precision || pass == emulate_precision)
        return may_reduce_precision(options);
    if (pass == differentiate || pass == sum_gradients)
        return options->trained_count > 0;
    if (pass == assign_devices)
        return options->assignment != NULL;
    if (pass == recompute)
        return options->recomputation != NULL;
    return pass != hold_variables || options->has_variables;
}

static Graph *run_stages(const Compiler *compiler, Graph *graph, int first, int last,
                         Error *error) {
    for (int stage = first; graph && stage <= last; stage++) {
        for (Pass *const *pass = stages[stage].passes; graph && *pass; pass++) {
            if (!is_called_for(*pass, &compiler->passes))
                continue;
            Graph *old = graph;
            graph = (*pass)(old, &compiler->passes, error);
            free_with_subgraphs(old);
        }
        graph = verified(compiler, stage, graph, error);
    }
    return graph;
}

Graph *run_passes(const Compiler *compiler, Graph *graph, int last_stage, Error *error) {
    Compiler settled = *compiler;
    if (graph)
        settled.passes.precision = choose_precision(graph, &compiler->passes);
    return run_stages(&settled, graph, 0, last_stage, error);
}

Graph *run_placement(const Compiler *compiler, const Graph *graph, int last_stage, Error *error) {
    Graph *placed =
        verified(compiler, STAGE_PLACE, make_pieces(graph, &compiler->passes, error), error);
    return run_stages(compiler, placed, STAGE_PLACE + 1, (int)min_int(last_stage, STAGE_ASSIGN - 1),
                      error);
}

Graph *run_assignment(const Compiler *compiler, Graph *graph, int last_stage, Error *error) {
    return run_stages(compiler, graph, STAGE_ASSIGN, last_stage, error);
}

Graph *place_along(const Compiler *compiler, const Graph *graph, const int *axes, int pieces,
                   const int64_t *shares, Error *error) {
    size_t bytes = (size_t)graph->input_count * sizeof(InputAxes);
    InputAxes *inputs = arena_copy(&graph->unit->arena, compiler->passes.inputs, bytes);
    if (!inputs) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    for (int i = 0; axes && i < graph->input_count; i++)
        inputs[i].batch_axis = axes[i];
    const Target *targets[MAX_DEVICES];
    for (int piece = 0; piece < pieces; piece++)
        targets[piece] = compiler->passes.targets[0];
    return place(graph, &(PassOptions){pieces, targets, inputs, shares}, error);
}

static bool remember_key(Compiled *compiled, const Feed *feed, const bool *needed, int count) {
    Arena *arena = &compiled->unit->arena;
    Feed key = {arena_copy(arena, feed->types, (size_t)count * sizeof(Type)),
                ARENA_NEW(arena, const void *, count)};
    compiled->key = key;
    bool copied = key.types && key.data;
    for (int i = 0; copied && i < count; i++) {
        key.data[i] =
            needed[i] ? arena_copy(arena, feed->data[i], type_bytes(&key.types[i])) : NULL;
        copied = !needed[i] || key.data[i];
    }
    return copied;
}

/* The graph for the feed, or for one piece of it where the model is rebatched. */
static Graph *lower(const Compiler *compiler, const Feed *feed, Compiled *compiled, Error *error) {
    const Model *model = compiler->model;
    bool *needed = ARENA_NEW(&compiled->unit->arena, bool, model->input_count);
    Feed piece = *feed;
    compiled->input_count = model->input_count;
    if (!needed || !declare_leaves(feed, model->input_count, &compiled->unit->sizes)) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    if (compiler->strategy.rebatch && !rebatch_inputs(compiler, feed, compiled, &piece, error))
        return NULL;
    Graph *graph = model_lower(model, compiled->unit, piece.types, piece.data,
                               !compiler->leaves_switches_open, needed, error);
    if (!graph)
        explain_inputs(model, &piece, error);
    bool keyed =
        graph && (remember_key(compiled, feed, needed, model->input_count) || FAIL_MEMORY(error));
    return keyed ? graph : NULL;
}

/* The plan fits by itself, so what is in its way belongs to plans for other shapes. */
static bool load(const Compiler *compiler, Plan *plan, Error *error) {
    if (plan_load(plan, error))
        return true;
    if (error->status != STATUS_NO_MEMORY)
        return false;
    executor_clear(compiler->executor);
    return plan_load(plan, error);
}

typedef enum { PART_LOWER, PART_OPTIMIZE, PART_FIT, PART_WEIGHTS, PART_END } PlanningPart;

static void announce(const Compiler *compiler, PlanningPart part) {
    static const char *const steps[] = {"lowering", "optimizing", "placing and scheduling",
                                        "preparing weights", "preparing weights"};
    weft_progress progress = {"planning", steps[part], part, PART_END};
    if (!listener_progress(&compiler->listener, &progress) && compiler->watch)
        watch_cancel(compiler->watch);
}

static bool translate(const Compiler *compiler, const Feed *feed, int last_stage,
                      Compiled *compiled, Error *error) {
    announce(compiler, PART_LOWER);
    Graph *graph = lower(compiler, feed, compiled, error);
    if (graph)
        announce(compiler, PART_OPTIMIZE);
    graph = run_passes(compiler, graph, (int)min_int(last_stage, STAGE_PLACE - 1), error);
    if (!graph || last_stage < STAGE_PLACE) {
        compiled->graph = graph;
        return graph != NULL;
    }
    announce(compiler, PART_FIT);
    bool fitted = (!compiled->rounds || rebatch_outputs(compiler, graph, compiled, error)) &&
                  fit_graph(compiler, graph, last_stage, compiled, error);
    free_with_subgraphs(graph);
    if (last_stage >= STAGE_ASSIGN)
        compiled->unassigned_pieces = 0;
    if (!fitted || !compiled->plan || (compiler->only_drafts && !compiler->verify))
        return fitted;
    announce(compiler, PART_WEIGHTS);
    if (!load(compiler, compiled->plan, error))
        return false;
    confirm_holders(compiled->graph);
    return !compiler->verify || plan_check(compiled->plan, error);
}

static bool remember_shares(Compiled *compiled, const PassOptions *passes, Error *error) {
    if (!passes->shares)
        return true;
    compiled->shares = arena_copy(&compiled->unit->arena, passes->shares,
                                  (size_t)passes->device_count * sizeof(int64_t));
    return compiled->shares || FAIL_MEMORY(error);
}

/* Ranks plan together, so none may leave early: there a cancellation stops the run that follows. */
static const Interrupt *planning_interrupt(const Watch *watch) {
    return watch && !watch->peers && watch->interrupt.is_raised ? &watch->interrupt : NULL;
}

Compiled *compile(const Compiler *compiler, const Feed *feed, int last_stage, Error *error) {
    Unit *unit = unit_create(error);
    Compiled *compiled = unit ? ARENA_NEW(&unit->arena, Compiled, 1) : NULL;
    if (!compiled) {
        unit_free(unit);
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    unit->evaluator = compiler->evaluator;
    unit->interrupt = planning_interrupt(compiler->watch);
    compiled->unit = unit;
    compiled->notes = compiler->strategy.notes;
    if (remember_shares(compiled, &compiler->passes, error) &&
        translate(compiler, feed, last_stage, compiled, error)) {
        unit->interrupt = NULL;
        announce(compiler, PART_END);
        return compiled;
    }
    if (unit->interrupt && error->status == STATUS_CANCELLED)
        (void)watch_check(compiler->watch, error);
    compiled_free(compiled);
    return NULL;
}

void compiled_free(Compiled *compiled) {
    if (!compiled)
        return;
    plan_free(compiled->plan);
    unit_free(compiled->unit);
}

bool compiled_fits(const Compiled *compiled, const Feed *feed) {
    return feed_fits(&compiled->key, feed, compiled->input_count);
}

bool compiled_run(const Compiler *compiler, const Compiled *compiled, const Feed *feed,
                  Tensor *outputs, Text *trace, Error *error) {
    if (compiled->rounds)
        return rounds_run(compiled->rounds, compiler->model, compiled->plan, feed, outputs, trace,
                          error);
    return plan_run(compiled->plan, feed->types, feed->data, outputs, trace, error);
}
