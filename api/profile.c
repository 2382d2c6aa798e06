/* Times a model's steps over several runs. */
#include "api/profile.h"

#include "api/runner.h"
#include "api/session.h"
#include "executor/timings.h"
#include "graph/name_table.h"

#include <stdlib.h>

enum { USUAL_RUNS = 20, MOST_RUNS = 10000, WARMUP_RUNS = 2 };

/* A series has a number for each run, and then the flops and the steps of the last. */
enum { FLOPS_AFTER_RUNS, STEPS_AFTER_RUNS, FIGURES_AFTER_RUNS };

typedef struct {
    DataJob job;
    Runner runner;
    weft_batch batch;
    Unit *unit; /* holds what follows */
    Profile profile;
    int row_capacity;
    NameTable row_numbers; /* by key; see row_key */

    int runs, run;
    double rounds;       /* of the plan in one run */
    weft_tensor *series; /* [rank, rows and devices, runs and figures] */
} Profiler;

/* ---- Rows ---- */

static const SourceNode *leader_of(const Node *node) {
    return is_placement_work(node) ? NULL : principal_origin(node->origins);
}

/* Names may repeat in a model, so a node is known by its address. */
static const void *row_key(const Node *node) {
    const void *leader = leader_of(node);
    return leader ? leader : op_descriptor(node->op);
}

static bool add_node(Profiler *profiler, const Node *node) {
    Profile *profile = &profiler->profile;
    Arena *arena = &profiler->unit->arena;
    const int *number = address_find(&profiler->row_numbers, row_key(node));
    if (!number) {
        number = arena_copy(arena, &profile->row_count, sizeof(int));
        if (!number || !address_set(&profiler->row_numbers, row_key(node), number) ||
            !arena_grow(arena, &profile->rows, profile->row_count, &profiler->row_capacity,
                        sizeof(ProfileRow)))
            return false;
        profile->rows[profile->row_count++] = (ProfileRow){leader_of(node), node->op};
    }
    ProfileRow *row = &profile->rows[*number];
    if (is_frozen(node) || node_cost(node) == 0)
        return true;
    if (row->source)
        row->fused = origins_join(profiler->unit, row->fused, node->origins);
    if (node_cost(node) > row->cost) {
        row->op = node->op;
        row->cost = node_cost(node);
    }
    return true;
}

static bool add_graph(Profiler *profiler, const Graph *graph) {
    bool ok = true;
    for (int n = 0; ok && n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        ok = add_node(profiler, node);
        for (int i = 0; ok && i < node_graph_count(node); i++)
            ok = add_graph(profiler, node->attrs.branch[i]);
    }
    return ok;
}

/* ---- Runs ---- */

static int series_count(const Profiler *profiler) {
    return profiler->profile.row_count + profiler->profile.devices->count;
}

static double *series_of(const Profiler *profiler, int rank, int index) {
    int64_t before = (int64_t)rank * series_count(profiler) + index;
    return (double *)profiler->series->tensor.data + before * (profiler->runs + FIGURES_AFTER_RUNS);
}

static void add_to_series(const Profiler *profiler, int index, const StepTiming *timing) {
    double *series = series_of(profiler, 0, index);
    series[profiler->run] += profiler->rounds * (double)timing->nanoseconds * 1e-6;
    if (profiler->run + 1 < profiler->runs)
        return;
    series[profiler->runs + FLOPS_AFTER_RUNS] += profiler->rounds * timing->flops;
    series[profiler->runs + STEPS_AFTER_RUNS] += profiler->rounds;
}

static void add_timing(void *context, const StepTiming *timing) {
    Profiler *profiler = context;
    int number = *(const int *)address_find(&profiler->row_numbers, row_key(timing->node));
    add_to_series(profiler, number, timing);
    add_to_series(profiler, profiler->profile.row_count + timing->device, timing);
    ProfileRow *row = &profiler->profile.rows[number];
    if (!row->kernel || timing->flops > row->kernel_flops) {
        row->kernel = timing->kernel;
        row->kernel_flops = timing->flops;
    }
}

/* The first runs settle on a plan, and on its memory. */
static const Compiled *warm_up(Profiler *profiler, Error *error) {
    for (int run = 0; run < WARMUP_RUNS; run++)
        if (!runner_run(&profiler->runner, &profiler->batch, error))
            return NULL;
    return session_latest_plan(profiler->runner.session);
}

static bool prepare_series(Profiler *profiler, const Compiled *compiled, Error *error) {
    const Rounds *rounds = compiled->rounds;
    profiler->rounds = rounds ? (double)divide_up(count_pieces(rounds), rounds->pieces) : 1;
    if (profiler->rounds > 1)
        data_job_note(&profiler->job, "the profile counts the first of %d rounds for each of them",
                      (int)profiler->rounds);
    profiler->profile.devices = session_compiler(profiler->runner.session)->strategy.devices;
    profiler->unit = unit_create(error);
    if (!profiler->unit)
        return false;
    profiler->row_numbers.arena = &profiler->unit->arena;
    if (!add_graph(profiler, compiled->graph))
        return FAIL_MEMORY(error);
    int64_t dims[] = {1, series_count(profiler), profiler->runs + FIGURES_AFTER_RUNS};
    return weft_tensor_create(WEFT_FLOAT64, COUNT_OF(dims), dims, &profiler->series) == WEFT_OK;
}

static bool measure(Profiler *profiler, Error *error) {
    const Compiled *compiled = warm_up(profiler, error);
    if (!compiled || !prepare_series(profiler, compiled, error))
        return false;
    for (profiler->run = 0; profiler->run < profiler->runs; profiler->run++) {
        if (!runner_run(&profiler->runner, &profiler->batch, error))
            return false;
        if (session_latest_plan(profiler->runner.session) != compiled)
            return FAIL(error, STATUS_INTERNAL, "the plan has changed between two equal runs");
        if (!plan_visit_timings(compiled->plan, add_timing, profiler))
            return FAIL_MEMORY(error);
    }
    return true;
}

/* ---- Medians ---- */

/* Each rank has timed its own devices. */
static bool add_up_ranks(Profiler *profiler) {
    weft_tensor *all = NULL;
    if (!profiler->job.communicator)
        return true;
    if (!data_job_gather(&profiler->job, profiler->series, 0, &all))
        return false;
    weft_tensor_free(profiler->series);
    profiler->series = all;
    double *sums = series_of(profiler, 0, 0);
    int64_t count = shape_span(&all->tensor.shape, 1, all->tensor.shape.rank);
    for (int rank = 1; rank < all->tensor.shape.dim[0]; rank++)
        for (int64_t i = 0; i < count; i++)
            sums[i] += series_of(profiler, rank, 0)[i];
    return true;
}

static int compare_times(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static bool conclude(Profiler *profiler, Error *error) {
    int runs = profiler->runs;
    Figures *figures = ARENA_NEW(&profiler->unit->arena, Figures, series_count(profiler));
    for (int i = 0; figures && i < series_count(profiler); i++) {
        double *series = series_of(profiler, 0, i);
        qsort(series, (size_t)runs, sizeof *series, compare_times);
        figures[i] = (Figures){(series[(runs - 1) / 2] + series[runs / 2]) / 2,
                               series[runs + FLOPS_AFTER_RUNS], series[runs + STEPS_AFTER_RUNS]};
    }
    profiler->profile.figures = figures;
    return (figures && report_profile(profiler->job.report, &profiler->profile)) ||
           FAIL_MEMORY(error);
}

weft_status weft_profile(const weft_model *model, const weft_binding *inputs, size_t input_count,
                         const weft_communicator *communicator, const weft_options *options,
                         weft_report **report) {
    Error *error = thread_error();
    Profiler profiler = {.batch = {inputs, input_count}, .runs = USUAL_RUNS};
    DataJob *job = &profiler.job;
    bool ok = data_job_start_plain(job, communicator, options, (const char *const[]){"runs", NULL},
                                   error) &&
              GIVEN(model) && GIVEN(report) &&
              option_integer(options, "runs", 1, MOST_RUNS, &profiler.runs, error) &&
              weft_options_set(job->session_options, "trace", "1") == WEFT_OK;
    if (ok)
        runner_start(&profiler.runner, job, model);
    ok = ok && measure(&profiler, error) && add_up_ranks(&profiler) && conclude(&profiler, error);
    runner_close(&profiler.runner);
    weft_tensor_free(profiler.series);
    if (profiler.unit)
        unit_free(profiler.unit);
    return data_job_end(job, ok, report);
}
