#include "tools/weft/job.h"

#include "tools/weft/inputs.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/ranks.h"

#include <stdlib.h>

static void ask_for_row_counts(Bindings *outputs) {
    for (size_t i = 0, count = outputs->count; i < count; i++) {
        char *name = format_text("%s:rows", outputs->items[i].name);
        if (!bindings_find(outputs, name))
            bindings_add(outputs, name, NULL);
        free(name);
    }
}

void job_replace_model(Job *job, const Arguments *arguments, weft_model *model) {
    weft_model_free(job->model);
    bindings_free(&job->outputs);
    job->model = model;
    job->outputs = bindings_for_outputs(job->model);
    if (option_given(arguments, OPTION_ROW_COUNTS))
        ask_for_row_counts(&job->outputs);
}

bool job_load(Job *job, const Arguments *arguments) {
    weft_model *model;
    if (!succeeded(weft_model_load(model_path(arguments), &model)))
        return false;
    job_replace_model(job, arguments, model);
    return true;
}

/* The library takes the values of a repeated option joined by commas. */
char *joined_values(const Arguments *arguments, OptionId id) {
    const Words *values = &arguments->values[id];
    TextBuilder builder;
    FILE *stream = builder_start(&builder);
    size_t first = OPTIONS[id].repeats || values->count == 0 ? 0 : values->count - 1;
    for (size_t i = first; i < values->count; i++)
        fprintf(stream, "%s%s", i > first ? "," : "", values->items[i]);
    return builder_finish(&builder);
}

weft_status options_of_groups(const Arguments *arguments, unsigned groups, weft_options **options) {
    weft_status status = weft_options_create(options);
    for (int id = 0; status == WEFT_OK && id < OPTION_COUNT; id++) {
        if (!(groups & 1U << OPTIONS[id].group) || !option_given(arguments, (OptionId)id))
            continue;
        char *value = joined_values(arguments, (OptionId)id);
        status = weft_options_set(*options, OPTIONS[id].name, value);
        free(value);
    }
    if (status == WEFT_OK && option_given(arguments, OPTION_TRACE))
        status = weft_options_set(*options, "trace", "1");
    return status;
}

weft_status library_options(const Arguments *arguments, weft_options **options) {
    return options_of_groups(
        arguments, 1U << GROUP_SESSION | 1U << GROUP_QUANTIZATION | 1U << GROUP_ACCURACY, options);
}

weft_status job_create_session(Job *job, const Arguments *arguments) {
    weft_options *options;
    weft_status status = library_options(arguments, &options);
    if (status == WEFT_OK)
        status = ranks_together(
            weft_session_create_on_ranks(job->model, ranks_communicator(), options, &job->session));
    weft_options_free(options);
    return status;
}

/* `*derived` is null if the inputs override nothing. */
static bool override(const weft_model *model, const Bindings *inputs, weft_model **derived) {
    const char **names = allocate(inputs->count, sizeof *names);
    size_t count = 0;
    for (size_t i = 0; i < inputs->count; i++)
        if (find_overridable(model, inputs->items[i].name))
            names[count++] = inputs->items[i].name;
    *derived = NULL;
    bool ok = count == 0 || succeeded(weft_model_with_inputs(model, names, count, derived));
    free((void *)names);
    return ok;
}

bool job_read_inputs(Job *job, const Arguments *arguments, weft_model **other) {
    weft_model *derived;
    if (!read_inputs(arguments, job->model, &job->inputs) ||
        !override(other ? *other : NULL, &job->inputs, &derived))
        return false;
    if (other && derived) {
        weft_model_free(*other);
        *other = derived;
    }
    if (!override(job->model, &job->inputs, &derived))
        return false;
    if (!derived)
        return true;
    job_replace_model(job, arguments, derived);
    if (!job->session)
        return true;
    weft_session_free(job->session);
    job->session = NULL;
    return succeeded(job_create_session(job, arguments));
}

bool job_run(Job *job) {
    return succeeded(
        ranks_together(weft_session_run(job->session, job->inputs.items, job->inputs.count,
                                        job->outputs.items, job->outputs.count, NULL)));
}

bool job_print_notes(const Job *job) {
    char *text;
    if (!succeeded(weft_session_notes(job->session, &text)))
        return false;
    note_lines(text);
    return true;
}

bool print_report_notes(const weft_report *report) {
    char *text;
    if (!succeeded(weft_report_notes(report, &text)))
        return false;
    note_lines(text);
    return true;
}

void job_free(Job *job) {
    bindings_free(&job->inputs);
    bindings_free(&job->outputs);
    weft_session_free(job->session);
    weft_model_free(job->model);
}
