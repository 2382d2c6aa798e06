/* weft_compare from top to bottom. */
#include "api/comparer.h"
#include "api/meter.h"
#include "api/survey.h"

#include <inttypes.h>
#include <string.h>

/* ---- One set of inputs for both ---- */

static const Port *find_input(const Model *model, const char *name) {
    for (int i = 0; i < model->input_count; i++)
        if (strcmp(model->inputs[i].name, name) == 0)
            return &model->inputs[i];
    return NULL;
}

static bool narrow_port(Port *port, const Port *other, Error *error) {
    const char *name = port->name;
    if (port->dtype != DTYPE_NONE && other->dtype != DTYPE_NONE && port->dtype != other->dtype)
        return FAIL(error, STATUS_BAD_MODEL,
                    "input \"%s\" is %s in the first, and %s in the second", name,
                    dtype_name(port->dtype), dtype_name(other->dtype));
    if (port->rank >= 0 && other->rank >= 0 && port->rank != other->rank)
        return FAIL(error, STATUS_BAD_MODEL,
                    "input \"%s\" has %d axes in the first, and %d in the second", name, port->rank,
                    other->rank);
    if (port->rank < 0 && other->rank >= 0)
        *port = *other;
    for (int axis = 0; axis < other->rank; axis++) {
        int64_t own = port->dim[axis], its = other->dim[axis];
        if (own >= 0 && its >= 0 && own != its)
            return FAIL(error, STATUS_BAD_MODEL,
                        "axis %d of input \"%s\" is fixed at %" PRId64 " in the first, and at "
                        "%" PRId64 " in the second",
                        axis, name, own, its);
        if (its >= 0) {
            port->dim[axis] = its;
            port->dim_name[axis] = "";
        }
    }
    return true;
}

/* So that a model with an open batch is fed just as one with a fixed batch. */
static weft_model *with_inputs_of_both(const weft_model *base, const Model *other, Arena *arena,
                                       Error *error) {
    const Model *model = base->model;
    Port *ports = ARENA_NEW(arena, Port, model->input_count);
    bool ok = ports || FAIL_MEMORY(error);
    for (int i = 0; ok && i < model->input_count; i++) {
        ports[i] = model->inputs[i];
        const Port *its = find_input(other, ports[i].name);
        ok = its ? narrow_port(&ports[i], its, error)
                 : FAIL(error, STATUS_BAD_MODEL, "only the first has an input \"%s\"",
                        ports[i].name);
    }
    if (!ok && error->status == STATUS_BAD_MODEL)
        error_prefix(error, "expected the same inputs in %s and %s", model->path, other->path);
    Unit *unit = ok ? unit_create(error) : NULL;
    weft_model *made = model_with_graph(base, unit, unit ? model->graph : NULL, true, error);
    if (made)
        made->model->inputs = ports;
    return made;
}

static bool take_models(Comparer *comparer, const weft_model *a, const weft_model *b,
                        Error *error) {
    if (!model_check_support(a->model, error) || !model_check_support(b->model, error))
        return false;
    comparer->a = with_inputs_of_both(a, b->model, &comparer->arena, error);
    comparer->b = comparer->a ? with_inputs_of_both(b, a->model, &comparer->arena, error) : NULL;
    return comparer->b && samples_start(&comparer->samples, &comparer->job, comparer->a->model,
                                        &comparer->arena, error);
}

/* ---- Types ---- */

static bool start_side(Side *side, const Graph *graph, Arena *arena, Error *error) {
    Variation *variations = ARENA_NEW(arena, Variation, graph->value_count);
    *side = (Side){graph, ARENA_NEW(arena, Tensor, graph->value_count), variations};
    if (!variations || !side->types)
        return FAIL_MEMORY(error);
    find_variations(graph, variations);
    return true;
}

static bool survey_side(const Side *side, const Model *model, const weft_batch *batch,
                        Error *error) {
    Unit *unit = unit_create(error);
    if (!unit)
        return false;
    ValueSurvey survey = {ARENA_NEW(&unit->arena, bool, side->graph->value_count), side->types};
    bool surveyed =
        survey.wanted ? survey_batch(model, batch, unit, survey, error) : FAIL_MEMORY(error);
    unit_free(unit);
    return surveyed || FAIL_IN(error, "%s", model->path);
}

bool survey_models(Comparer *comparer, const weft_batch *batch, Error *error) {
    Arena *arena = &comparer->arena;
    Matches *matches = &comparer->matches;
    const Model *a = comparer->a->model, *b = comparer->b->model;
    bool is_first = !matches->twins;
    if (is_first && (!start_side(&matches->a, a->graph, arena, error) ||
                     !start_side(&matches->b, b->graph, arena, error)))
        return false;
    if (!survey_side(&matches->a, a, batch, error) || !survey_side(&matches->b, b, batch, error))
        return false;
    return !is_first || (match_tensors(matches->a, matches->b, arena, matches, error) &&
                         find_probes(matches->a, matches, arena, &comparer->probes, error));
}

weft_status weft_compare(const weft_model *a, const weft_model *b, const weft_data *data,
                         const weft_communicator *communicator, const weft_options *options,
                         weft_report **report) {
    static const char *const keys[] = {"threshold", "layer-samples", NULL};
    /* A relative error of 1e-4, which the rounding of float32 stays below. */
    const double usual_threshold = 80;
    Error *error = thread_error();
    Comparer comparer = {.threshold = usual_threshold};
    bool ok =
        data_job_start(&comparer.job, "comparing", data, communicator, options, keys, error) &&
        GIVEN(a) && GIVEN(b) && GIVEN(report) &&
        option_decibels(options, "threshold", &comparer.threshold, error) &&
        read_layer_samples(options, 0, &comparer.layer_samples, error) &&
        take_models(&comparer, a, b, error) && compare_tensors(&comparer, error) &&
        (comparer.layer_samples == 0 || rank_layers(&comparer, error));
    weft_status status = data_job_end(&comparer.job, ok, report);
    weft_model_free(comparer.a);
    weft_model_free(comparer.b);
    arena_release(&comparer.arena);
    return status;
}
