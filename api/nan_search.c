/* Finds the first node that makes a NaN. One run has a probe on every tensor, and keeps none of
 * them; a second fetches the few that explain it. */
#include "api/nan_search.h"

#include "api/runner.h"

/* ---- Probes ---- */

static bool is_nan_test_of(const Value *test, const Value *value) {
    return test && source_is(test->node, "IsNaN") && source_input(test->node, 0) == value;
}

/* By value: how many of its uses only look for NaNs or replace them, as exporters do after the
 * softmax of a row that is masked throughout. */
static int *count_guards(const Graph *graph, Arena *arena) {
    int *guards = ARENA_NEW(arena, int, graph->value_count);
    for (int n = 0; guards && n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        const Value *tested = source_is(node, "IsNaN") ? source_input(node, 0) : NULL;
        const Value *kept = source_is(node, "Where") ? source_input(node, 2) : NULL;
        if (tested)
            guards[tested->id]++;
        if (kept && is_nan_test_of(node->inputs[0], kept))
            guards[kept->id]++;
    }
    return guards;
}

/* Weights and constants are not probed: a NaN among them shows in the node that passes it on. */
static bool is_worth_probing(const Scope *scope, const Value *value, const int *guards) {
    const Node *node = value->node;
    if (node->op == OP_INPUT)
        return !scope->outer;
    bool is_handled = value->uses > 0 && guards[value->id] == value->uses;
    return node->op == OP_SOURCE && !source_is(node, "Constant") && is_tappable(value) &&
           (value == node->outputs || value->uses > 0) && !is_handled;
}

static bool add_probe(NanSearch *search, Site site) {
    if (!arena_grow(&search->arena, &search->probes, search->probe_count, &search->probe_capacity,
                    sizeof site))
        return false;
    search->probes[search->probe_count++] = site;
    return true;
}

static bool list_probes(NanSearch *search, Scope place) {
    const Graph *graph = place.graph;
    place.flaws = ARENA_NEW(&search->arena, Flaw, graph->value_count);
    const Scope *scope = arena_copy(&search->arena, &place, sizeof place);
    const int *guards = count_guards(graph, &search->arena);
    bool ok = place.flaws && scope && guards;
    for (int n = 0; ok && n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        for (int i = 0; ok && i < branch_count(node); i++)
            ok = list_probes(search, (Scope){branch_of(node, i), scope, node});
        for (int i = 0; ok && i < node->output_count; i++)
            ok = !is_worth_probing(scope, &node->outputs[i], guards) ||
                 add_probe(search, (Site){scope, &node->outputs[i]});
    }
    return ok;
}

/* ---- Running ---- */

static bool add_tap(Taps *taps, Site site, TapKind kind, Arena *arena) {
    const char *name = arena_format(arena, "%d %s", taps->output_count, site.value->name);
    return name && taps_add(taps, (Tap){site.scope->graph, site.value, kind}, name, arena);
}

static weft_model *build_model(NanSearch *search, int count, const Site *sites, int site_count,
                               Error *error) {
    Unit *unit = unit_create(error);
    if (!unit)
        return NULL;
    Taps taps = {0};
    bool listed = true;
    for (int i = 0; listed && i < count; i++)
        listed = add_tap(&taps, search->probes[i], TAP_FLAWS, &unit->arena);
    for (int i = 0; listed && i < site_count; i++)
        listed = add_tap(&taps, sites[i], TAP_TENSOR, &unit->arena);
    const Graph *graph = listed || FAIL_MEMORY(error)
                             ? tap_graph(search->model->model->graph, &taps, unit, error)
                             : NULL;
    return model_with_graph(search->model, unit, graph, false, error);
}

static Flaw worst_of(const Tensor *flaws) {
    const float *levels = flaws->data;
    Flaw worst = FLAW_NONE;
    for (int64_t i = 0, count = shape_elements(&flaws->shape); i < count; i++)
        worst = levels[i] > (float)worst ? (Flaw)levels[i] : worst;
    return worst;
}

bool run_probes(NanSearch *search, int count, const Site *sites, int site_count, Tensor *tensors,
                Error *error) {
    weft_model *model = build_model(search, count, sites, site_count, error);
    if (!model)
        return false;
    Runner runner;
    runner_start(&runner, &search->job, model);
    weft_model_free(model);
    bool ok = runner_run(&runner, &search->batch, error);
    for (int i = 0; ok && i < count; i++) {
        Site site = search->probes[i];
        site.scope->flaws[site.value->id] = worst_of(&runner.results[i]->tensor);
    }
    for (int i = 0; ok && i < site_count; i++) {
        tensors[i] = runner.results[count + i]->tensor;
        tensors[i].data = arena_copy(&search->arena, tensors[i].data, tensor_bytes(&tensors[i]));
        ok = tensors[i].data || FAIL_MEMORY(error);
    }
    runner_close(&runner);
    return ok;
}

/* ---- The search ---- */

/* The probe, or -1. An input is nothing that a node has made. */
static int first_nan(const NanSearch *search) {
    for (int i = 0; i < search->probe_count; i++)
        if (flaw_at(search->probes[i]) == FLAW_NAN && search->probes[i].value->node->op != OP_INPUT)
            return i;
    return -1;
}

/* A NaN can make a later node fail, as when it becomes an index. So the part of the model that does
 * run is searched by halves. Without a NaN there, the failure stands. */
static bool search_before_failure(NanSearch *search, Error *error) {
    Error failure = *error;
    int runs = 0, fails = search->probe_count;
    while (runs + 1 < fails && first_nan(search) < 0) {
        int middle = runs + (fails - runs) / 2;
        if (run_probes(search, middle, NULL, 0, NULL, error))
            runs = middle;
        else if (error->status == STATUS_BAD_INPUT)
            fails = middle;
        else
            return false;
    }
    *error = failure;
    return first_nan(search) >= 0;
}

static void note_inputs(NanSearch *search) {
    for (int i = 0; i < search->probe_count; i++)
        if (flaw_at(search->probes[i]) == FLAW_NAN)
            data_job_note(&search->job, "input \"%s\" has a NaN, but no node passes it on",
                          search->probes[i].value->name);
}

static bool find_nan(NanSearch *search, Error *error) {
    if (!list_probes(search, (Scope){search->model->model->graph}))
        return FAIL_MEMORY(error);
    if (search->probe_count == 0)
        return true;
    if (!run_probes(search, search->probe_count, NULL, 0, NULL, error) &&
        (error->status != STATUS_BAD_INPUT || !search_before_failure(search, error)))
        return false;
    int probe = first_nan(search);
    if (probe < 0)
        note_inputs(search);
    return probe < 0 || explain_nan(search, probe, error);
}

/* These options decide only where nodes run, and some would refuse a model without its end. On one
 * stream the nodes keep their order, and each probe lets go of its tensor at once. */
static bool adapt_options(DataJob *job, Error *error) {
    static const char *const dropped[] = {"pin", "micro-batch", "strategy", "trace"};
    for (int i = 0; i < COUNT_OF(dropped); i++)
        option_remove(job->session_options, dropped[i]);
    job->traces = false;
    return require_whole_feed(job, error) &&
           weft_options_set(job->session_options, "streams", "1") == WEFT_OK &&
           weft_options_set(job->session_options, "configuration", "none") == WEFT_OK;
}

weft_status weft_find_nan(const weft_model *model, const weft_binding *inputs, size_t input_count,
                          const weft_communicator *communicator, const weft_options *options,
                          weft_report **report) {
    Error *error = thread_error();
    NanSearch search = {.model = model, .batch = {inputs, input_count}};
    bool ok = data_job_start_plain(&search.job, communicator, options, (const char *const[]){NULL},
                                   error) &&
              GIVEN(model) && GIVEN(report) && adapt_options(&search.job, error) &&
              find_nan(&search, error);
    arena_release(&search.arena);
    return data_job_end(&search.job, ok, report);
}

const weft_nan *weft_report_nan(const weft_report *report) {
    return report ? report->nan : NULL;
}
