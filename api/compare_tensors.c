/* The outputs come from the two models as they are, since exposing a tensor can undo a fusion. The
 * inner tensors come from one graph that holds both, and leave the devices only as sums. */
#include "api/comparer.h"
#include "api/difference.h"
#include "api/runner.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* What has been seen of a value of A and its twin. */
typedef struct {
    double signal, noise, largest;
    int64_t elements;
    int64_t batches, unlike_batches;
    const char *unlike_shapes; /* the first such pair */
    int64_t score_rows, agreeing_rows;
    bool is_output;
} Tally;

typedef struct {
    Comparer *comparer;
    Tally *tallies;    /* by value of A */
    Telling *tellings; /* by value of A: those of the graph that `both` runs */
    Difference *scratch;
    Runner a, b, both;
} Tallier;

/* Counts the batch, and tells whether its elements can be compared. */
static bool count_batch(Tallier *tallier, Tally *tally, const Shape *a, const Shape *b) {
    bool alike = shape_equal(a, b);
    tally->batches++;
    if (!alike && tally->unlike_batches++ == 0)
        tally->unlike_shapes = arena_format(&tallier->comparer->arena, "%s and %s",
                                            shape_text(a).text, shape_text(b).text);
    return alike;
}

static bool add_tensors(Tallier *tallier, Tally *tally, const Tensor *a, const Tensor *b) {
    if (!count_batch(tallier, tally, &a->shape, &b->shape))
        return false;
    Difference *difference = memset(tallier->scratch, 0, sizeof *difference);
    difference_add(difference, a, b, 0, shape_elements(&a->shape));
    tally->signal += exact_sum_value(&difference->signal);
    tally->noise += exact_sum_value(&difference->noise);
    tally->largest = fmax(tally->largest, difference->largest);
    tally->elements += shape_elements(&a->shape);
    return true;
}

/* ---- Outputs ---- */

/* As NumPy's argmax, for which NaN is the largest. */
static int64_t top_class(const Tensor *scores, int64_t row) {
    int64_t classes = scores->shape.dim[1], top = 0;
    double best = -INFINITY;
    for (int64_t c = 0; c < classes && !isnan(best); c++) {
        double score = element_real(scores->dtype, scores->data, row * classes + c);
        if (score > best || isnan(score)) {
            best = score;
            top = c;
        }
    }
    return top;
}

/* [samples, classes], perhaps with further axes of length 1. */
static bool holds_scores(const Tensor *tensor) {
    const Shape *shape = &tensor->shape;
    return dtype_is(tensor->dtype, FAMILY_FLOAT) && shape->rank >= 2 && shape->dim[1] > 1 &&
           shape_span(shape, 2, shape->rank) == 1;
}

static bool run_model(Runner *runner, const weft_batch *batch, Error *error) {
    return runner_run(runner, batch, error) ||
           (error->status == STATUS_BAD_INPUT && FAIL_IN(error, "%s", runner->model->model->path));
}

static bool repeats_output(const Graph *graph, int index) {
    for (int earlier = 0; earlier < index; earlier++)
        if (graph->outputs[earlier] == graph->outputs[index])
            return true;
    return false;
}

static bool compare_outputs(void *context, const weft_batch *batch, Error *error) {
    Tallier *tallier = context;
    Comparer *comparer = tallier->comparer;
    const Graph *graph = comparer->a->model->graph;
    if ((!comparer->matches.twins && !survey_models(comparer, batch, error)) ||
        !run_model(&tallier->a, batch, error) || !run_model(&tallier->b, batch, error))
        return false;
    for (int i = 0; i < graph->output_count; i++) {
        int other = comparer->matches.outputs[i], id = graph->outputs[i]->id;
        if (other == NO_OUTPUT || repeats_output(graph, i))
            continue;
        const Tensor *a = &tallier->a.results[i]->tensor, *b = &tallier->b.results[other]->tensor;
        Tally *tally = &tallier->tallies[id];
        tally->is_output = true;
        if (!add_tensors(tallier, tally, a, b) || !holds_scores(a) || comparer->probes.selected[id])
            continue;
        tally->score_rows += a->shape.dim[0];
        for (int64_t row = 0; row < a->shape.dim[0]; row++)
            tally->agreeing_rows += top_class(a, row) == top_class(b, row);
    }
    return true;
}

/* ---- Inner tensors ---- */

static bool is_inner(const Tallier *tallier, int id) {
    return tallier->comparer->matches.twins[id] && !tallier->tallies[id].is_output;
}

static const Tensor *twin_type(const Matches *matches, int id) {
    return &matches->b.types[matches->twins[id]->id];
}

static bool is_wide_integer(DType dtype) {
    return dtype == DTYPE_I64 || dtype == DTYPE_U64;
}

static Telling telling_for(const Tensor *a, const Tensor *b) {
    if (!shape_is_static(&a->shape) || !shape_is_static(&b->shape))
        return TELL_TENSORS;
    if (!shape_equal(&a->shape, &b->shape))
        return TELL_NOTHING;
    return is_wide_integer(a->dtype) || a->dtype == DTYPE_STRING ? TELL_TENSORS : TELL_SUMS;
}

/* Other shapes of the inputs can change which tensors have like shapes. */
static bool prepare_graph(Tallier *tallier, Error *error) {
    const Matches *matches = &tallier->comparer->matches;
    bool changed = false, tells = false;
    for (int id = 0; id < matches->a.graph->value_count; id++) {
        Telling telling = is_inner(tallier, id)
                              ? telling_for(&matches->a.types[id], twin_type(matches, id))
                              : TELL_NOTHING;
        changed |= telling != tallier->tellings[id];
        tells |= telling != TELL_NOTHING;
        tallier->tellings[id] = telling;
    }
    if (changed)
        runner_close(&tallier->both);
    if (!changed || !tells)
        return true;
    Unit *unit = unit_create(error);
    const Graph *graph = unit ? interleave_graphs(matches, tallier->tellings, unit, error) : NULL;
    weft_model *model = model_with_graph(tallier->comparer->a, unit, graph, false, error);
    if (model)
        runner_start(&tallier->both, &tallier->comparer->job, model);
    weft_model_free(model);
    return model != NULL;
}

/* Where a fixed batch was multiplied, each result has a number for every part. */
static void add_sums(Tally *tally, weft_tensor *const *results, int64_t elements) {
    const Tensor *signal = &results[0]->tensor, *noise = &results[1]->tensor;
    const Tensor *largest = &results[2]->tensor;
    for (int64_t i = 0; i < shape_elements(&signal->shape); i++)
        tally->signal += element_real(signal->dtype, signal->data, i);
    for (int64_t i = 0; i < shape_elements(&noise->shape); i++) {
        tally->noise += element_real(noise->dtype, noise->data, i);
        tally->largest = fmax(tally->largest, element_real(largest->dtype, largest->data, i));
        tally->elements += elements;
    }
}

static bool compare_inner(void *context, const weft_batch *batch, Error *error) {
    Tallier *tallier = context;
    const Matches *matches = &tallier->comparer->matches;
    if (!survey_models(tallier->comparer, batch, error) || !prepare_graph(tallier, error) ||
        (tallier->both.model && !runner_run(&tallier->both, batch, error)))
        return false;
    weft_tensor *const *results = tallier->both.results;
    for (int id = 0; id < matches->a.graph->value_count; id++) {
        Tally *tally = &tallier->tallies[id];
        const Shape *shape = &matches->a.types[id].shape;
        if (tallier->tellings[id] == TELL_TENSORS) {
            add_tensors(tallier, tally, &results[0]->tensor, &results[1]->tensor);
            results += 2;
        } else if (is_inner(tallier, id) &&
                   count_batch(tallier, tally, shape, &twin_type(matches, id)->shape)) {
            add_sums(tally, results, shape_elements(shape));
            results += 3;
        }
    }
    return true;
}

/* ---- The report ---- */

static void write_remark(const Tally *tally, DType a, DType b, Text *text) {
    if (tally->unlike_batches > 0) {
        text_append(text, "the shapes differ");
        if (tally->unlike_batches < tally->batches)
            text_format(text, " in %" PRId64 " of %" PRId64 " batches", tally->unlike_batches,
                        tally->batches);
        text_format(text, ": %s", tally->unlike_shapes ? tally->unlike_shapes : "");
        text->failed |= !tally->unlike_shapes;
    } else if (isinf(tally->largest)) {
        text_append(text, "NaN or infinity on one side");
    } else if (tally->elements == 0) {
        text_append(text, "empty");
    } else if (a != b) {
        text_format(text, "%s and %s", dtype_name(a), dtype_name(b));
    }
}

static bool add_row(const Tallier *tallier, const Value *value, Error *error) {
    const Matches *matches = &tallier->comparer->matches;
    const Tally *tally = &tallier->tallies[value->id];
    bool compared = tally->unlike_batches == 0 || tally->elements > 0;
    double snr = compared ? signal_to_noise(tally->signal, tally->noise) : NAN;
    Text remark = {0};
    write_remark(tally, matches->a.types[value->id].dtype, twin_type(matches, value->id)->dtype,
                 &remark);
    weft_difference row = {
        .name = value->name,
        .name_in_b = matches->twins[value->id]->name,
        .remark = text_view(&remark),
        .elements = tally->elements,
        .snr_db = snr,
        .largest_error = compared ? tally->largest : NAN,
        .top_class_agreement =
            tally->score_rows > 0 ? (double)tally->agreeing_rows / (double)tally->score_rows : NAN,
        .is_output = tally->is_output,
        .diverges = tally->unlike_batches > 0 || snr < tallier->comparer->threshold,
    };
    bool added = remark.failed ? FAIL_MEMORY(error)
                               : report_add_tensor(tallier->comparer->job.report, row, error);
    text_release(&remark);
    return added;
}

static void note_lone_outputs(Comparer *comparer) {
    const Matches *matches = &comparer->matches;
    const Model *a = comparer->a->model, *b = comparer->b->model;
    for (int i = 0; i < a->output_count; i++)
        if (!matches->twins[a->graph->outputs[i]->id])
            data_job_note(&comparer->job, "output \"%s\" of %s has no match in %s",
                          a->outputs[i].name, a->path, b->path);
    for (int i = 0; i < b->output_count; i++) {
        bool is_matched = false;
        for (int id = 0; id < a->graph->value_count; id++)
            is_matched |= matches->twins[id] == b->graph->outputs[i];
        if (!is_matched)
            data_job_note(&comparer->job, "output \"%s\" of %s has no match in %s",
                          b->outputs[i].name, b->path, a->path);
    }
}

static bool tally_inner(Tallier *tallier, Error *error) {
    Comparer *comparer = tallier->comparer;
    for (int id = 0; id < comparer->matches.a.graph->value_count; id++)
        if (is_inner(tallier, id))
            return samples_pass(&comparer->samples, ALL_SAMPLES, "tensors", compare_inner, tallier,
                                error);
    data_job_note(&comparer->job, "no inner tensor has the same name in both models, so only the "
                                  "outputs are compared");
    return true;
}

bool compare_tensors(Comparer *comparer, Error *error) {
    const Graph *graph = comparer->a->model->graph;
    Arena *arena = &comparer->arena;
    Tallier tallier = {comparer, ARENA_NEW(arena, Tally, graph->value_count),
                       ARENA_NEW(arena, Telling, graph->value_count),
                       ARENA_NEW(arena, Difference, 1)};
    if (!tallier.tallies || !tallier.tellings || !tallier.scratch)
        return FAIL_MEMORY(error);
    runner_start(&tallier.a, &comparer->job, comparer->a);
    runner_start(&tallier.b, &comparer->job, comparer->b);
    bool ok =
        samples_pass(&comparer->samples, ALL_SAMPLES, "outputs", compare_outputs, &tallier, error);
    runner_close(&tallier.a);
    runner_close(&tallier.b);
    ok = ok && tally_inner(&tallier, error);
    runner_close(&tallier.both);
    if (ok)
        note_lone_outputs(comparer);
    for (int n = 0; ok && n < graph->node_count; n++)
        for (int i = 0; ok && i < graph->nodes[n]->output_count; i++) {
            const Value *value = &graph->nodes[n]->outputs[i];
            ok = !comparer->matches.twins[value->id] || add_row(&tallier, value, error);
        }
    return ok;
}
