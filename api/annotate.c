/* Writes weft's placement into the user's model, as ONNX's multi-device annotations. */
#include "api/annotator.h"
#include "api/data_job.h"
#include "api/notes.h"
#include "api/session.h"
#include "api/survey.h"
#include "executor/timings.h"

#include <string.h>

/* ---- Where each node's work is done ---- */

static bool claim_origins(Annotator *annotator, const Node *node, Whereabouts *owner) {
    if (node->op != OP_SOURCE)
        return true;
    bool ok = address_set(&annotator->owners, node->origins.nodes[0], owner);
    const SourceNode *source = node->attrs.source;
    for (int i = 0; i < source->attribute_count; i++) {
        const Attribute *attribute = &source->attributes[i];
        for (int n = 0; attribute->kind == ATTRIBUTE_GRAPH && n < attribute->graph->node_count; n++)
            ok = ok && claim_origins(annotator, attribute->graph->nodes[n], owner);
    }
    return ok;
}

static bool index_nodes(Annotator *annotator) {
    const Graph *graph = annotator->model->model->graph;
    Arena *arena = annotator->owners.arena = &annotator->scratch;
    annotator->nodes = ARENA_NEW(arena, Whereabouts, graph->node_count);
    annotator->batch_axes = ARENA_NEW(arena, int, annotator->compiler->model->input_count);
    bool ok = annotator->nodes && annotator->batch_axes;
    for (int n = 0; ok && n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        Whereabouts *place = &annotator->nodes[n];
        *place = (Whereabouts){
            node, .cuts = ARENA_NEW(arena, Cut, node->input_count + node->output_count)};
        ok = place->cuts && claim_origins(annotator, node, place);
    }
    return ok;
}

static void weigh_node(Whereabouts *place, const Node *node, int stage_count) {
    (void)stage_count;
    if (!place->heaviest || node_cost(node) > node_cost(place->heaviest))
        place->heaviest = node;
}

/* Where a cut between stages runs through a node, it counts as in that of most of its work. */
static void add_device(Whereabouts *place, const Node *node, int stage_count) {
    if (node->device % stage_count == place->heaviest->device % stage_count)
        place->devices |= only_device(node->device);
}

static void visit_work(Annotator *annotator, void (*visit)(Whereabouts *, const Node *, int)) {
    const Graph *placed = annotator->compiled->graph;
    for (int n = 0; n < placed->node_count; n++) {
        const Node *node = placed->nodes[n];
        if (node->device == HOST || is_frozen(node) || is_placement_work(node))
            continue;
        for (int i = 0; i < node->origins.count; i++) {
            Whereabouts *place = owner_of(annotator, node->origins.nodes[i]);
            if (place)
                visit(place, node, annotator->compiled->stage_count);
        }
    }
}

/* A node without work of its own is where its operand is. */
static void find_devices(Annotator *annotator) {
    visit_work(annotator, weigh_node);
    visit_work(annotator, add_device);
    for (int n = 0; n < annotator->model->model->graph->node_count; n++) {
        Whereabouts *place = &annotator->nodes[n];
        for (int i = 0; !place->devices && i < place->source->input_count; i++)
            if (place->source->inputs[i])
                place->devices = annotator->nodes[place->source->inputs[i]->node->id].devices;
    }
}

/* ---- The model ---- */

static const Configuration *describe_devices(const DeviceList *list, Arena *arena) {
    const char **names = ARENA_NEW(arena, const char *, list->count);
    Configuration configuration = {arena_format(arena, "weft-%d", list->count), list->count, names};
    bool ok = names && configuration.name;
    for (int i = 0; ok && i < list->count; i++)
        ok = (names[i] = arena_string(arena, list->devices[i]->name)) != NULL;
    return ok ? arena_copy(arena, &configuration, sizeof configuration) : NULL;
}

/* The new one comes first, so that it is chosen before others for as many devices. */
static bool add_configuration(Model *model, const Configuration *added) {
    const Configuration **all =
        ARENA_NEW(&model->unit->arena, const Configuration *, model->configuration_count + 1);
    if (!all)
        return false;
    int count = 0;
    all[count++] = added;
    for (int i = 0; i < model->configuration_count; i++)
        if (strcmp(model->configurations[i]->name, added->name) != 0)
            all[count++] = model->configurations[i];
    model->configurations = all;
    model->configuration_count = count;
    return true;
}

static void note_coverage(DataJob *job, const Compiled *compiled,
                          const Configuration *configuration, const Coverage *coverage) {
    data_job_note(job, "configuration \"%s\": sharding specs for %d of %d nodes, and %d need none",
                  configuration->name, coverage->with_specs, coverage->nodes,
                  coverage->without_work);
    if (coverage->stages > 0)
        data_job_note(job, "configuration \"%s\": a pipeline of %d stages", configuration->name,
                      coverage->stages);
    if (compiled->rounds && compiled->rounds->counts_rows)
        data_job_note(job, "not expressed: how the parts of a rebatched model are dealt out");
    else if (coverage->irregular > 0)
        data_job_note(job,
                      "not expressed: %d node%s, from \"%s\" (%s) on, whose rows are not divided "
                      "in fixed ranges but follow their samples",
                      coverage->irregular, coverage->irregular == 1 ? "" : "s",
                      coverage->first_irregular->name, coverage->first_irregular->op_type);
    if (compiled->pieces > divide_up(configuration->device_count, compiled->stage_count))
        data_job_note(job, "not expressed: that each device takes its samples a piece at a time");
    if (coverage->has_uneven_shards)
        data_job_note(job, "not expressed: the lengths of the shards, which are uneven");
}

static weft_model *annotate(Annotator *annotator, DataJob *job, Error *error) {
    if (!index_nodes(annotator)) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    find_devices(annotator);
    Unit *unit = find_cuts(annotator, error) ? unit_create(error) : NULL;
    if (!unit)
        return NULL;
    const DeviceList *devices = annotator->compiler->strategy.devices;
    const Configuration *configuration = describe_devices(devices, &unit->arena);
    if (!configuration) {
        unit_free(unit);
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    Coverage coverage = {0};
    const Graph *graph = annotate_nodes(annotator, configuration, &coverage, unit, error);
    weft_model *annotated = model_with_graph(annotator->model, unit, graph, true, error);
    if (!annotated || !(add_configuration(annotated->model, configuration) || FAIL_MEMORY(error))) {
        weft_model_free(annotated);
        return NULL;
    }
    write_notes(annotator->compiled, devices, &job->report->notes);
    note_coverage(job, annotator->compiled, configuration, &coverage);
    return annotated;
}

/* Compiles up to the stage before the plan, so no weight is prepared. */
static weft_model *place_and_annotate(DataJob *job, const weft_model *model,
                                      const weft_batch *batch, Error *error) {
    weft_session *session = data_job_open(job, model);
    if (!session)
        return NULL;
    Feed feed;
    Annotator annotator = {model, session_compiler(session), .feed = &feed};
    bool fed = feed_from_batch(model->model, batch, annotator.compiler->strategy.rebatch,
                               &annotator.scratch, &feed, error);
    Compiled *compiled = fed ? compile(annotator.compiler, &feed, stage_count() - 2, error) : NULL;
    annotator.compiled = compiled;
    weft_model *annotated = compiled ? annotate(&annotator, job, error) : NULL;
    compiled_free(compiled);
    arena_release(&annotator.scratch);
    weft_session_free(session);
    return annotated;
}

weft_status weft_annotate(const weft_model *model, const weft_binding *inputs, size_t input_count,
                          const weft_communicator *communicator, const weft_options *options,
                          weft_model **annotated, weft_report **report) {
    Error *error = thread_error();
    DataJob job;
    bool ok =
        data_job_start_plain(&job, communicator, options, (const char *const[]){NULL}, error) &&
        GIVEN(model) && (input_count == 0 || GIVEN(inputs)) && GIVEN(annotated) &&
        require_whole_feed(&job, error);
    weft_model *made =
        ok ? place_and_annotate(&job, model, &(weft_batch){inputs, input_count}, error) : NULL;
    weft_status status = data_job_end(&job, made != NULL, report);
    if (annotated)
        *annotated = status == WEFT_OK ? made : NULL;
    if (status != WEFT_OK)
        weft_model_free(made);
    return status;
}
