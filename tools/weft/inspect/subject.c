#include "tools/weft/inspect/subject.h"

#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/ranks.h"

#include <stdlib.h>
#include <string.h>

/* The first prepares the weights, and the second still finds cold caches. */
enum { PROFILE_RUNS = 3 };

bool subject_take_inputs(Subject *subject, const Arguments *arguments, Generation generation) {
    Job *job = &subject->job;
    return job_read_inputs(job, arguments, NULL) &&
           generate_inputs(arguments, job->model, generation, &job->inputs, &subject->assumed);
}

/* From "batch=1, height=224", in which a name may itself have commas and equals signs. */
static json_t *parse_assumed(const char *list) {
    json_t *sizes = json_object();
    for (const char *equals = strchr(list, '='); equals; equals = strchr(equals + 1, '=')) {
        char *end;
        json_int_t size = strtoll(equals + 1, &end, 10);
        if (end == equals + 1 || (*end && strncmp(end, ", ", 2) != 0))
            continue;
        char *name = format_text("%.*s", (int)(equals - list), list);
        json_put(sizes, name, json_integer(size));
        free(name);
        list = *end ? end + 2 : end;
    }
    return sizes;
}

json_t *subject_describe(const Subject *subject) {
    const Job *job = &subject->job;
    char *text;
    if (!succeeded(
            weft_model_describe(job->model, job->inputs.items, job->inputs.count, NULL, &text)))
        return NULL;
    json_t *model = description_parse(text);
    if (model)
        json_put(model, "assumed", parse_assumed(subject->assumed));
    return model;
}

/* ---- Compiling ---- */

static bool keep_failure(Subject *subject, weft_status status) {
    subject->status = status;
    if (status != WEFT_OK)
        subject->problem = format_text("%s", weft_last_error());
    return status == WEFT_OK;
}

void subject_open_session(Subject *subject, const Arguments *arguments) {
    Job *job = &subject->job;
    weft_options *options;
    weft_status status = library_options(arguments, &options);
    if (status == WEFT_OK && option_given(arguments, OPTION_PROFILE))
        status = weft_options_set(options, "trace", "1");
    if (status == WEFT_OK)
        status =
            weft_session_create_on_ranks(job->model, ranks_communicator(), options, &job->session);
    keep_failure(subject, status);
    weft_options_free(options);
}

typedef weft_status StageReader(weft_session *session, const weft_binding *inputs,
                                size_t input_count, const weft_options *options, char **text);

static char *read_stage(Subject *subject, const char *stage, StageReader *read) {
    if (subject->status != WEFT_OK)
        return NULL;
    const Job *job = &subject->job;
    char *text = NULL;
    weft_options *options;
    weft_status status = weft_options_create(&options);
    if (status == WEFT_OK)
        status = weft_options_set(options, "after", stage);
    if (status == WEFT_OK)
        status = read(job->session, job->inputs.items, job->inputs.count, options, &text);
    keep_failure(subject, status);
    weft_options_free(options);
    return text;
}

json_t *subject_describe_stage(Subject *subject, const char *stage) {
    char *text = read_stage(subject, stage, weft_session_describe);
    return text ? description_parse(text) : NULL;
}

char *subject_list_stage(Subject *subject, const char *stage) {
    return read_stage(subject, stage, weft_session_inspect);
}

/* ---- Failures ---- */

static bool has_made_up_sizes(const Subject *subject) {
    return subject->assumed && *subject->assumed;
}

static bool lacks_inputs(const Subject *subject) {
    return subject->job.inputs.count < weft_model_input_count(subject->job.model);
}

bool subject_has_no_error(const Subject *subject) {
    if (subject->status == WEFT_BAD_INPUT)
        return has_made_up_sizes(subject) || lacks_inputs(subject);
    return subject->status == WEFT_OK || subject->status == WEFT_UNSUPPORTED;
}

bool subject_can_be_shown(const Subject *subject) {
    weft_status status = subject->status;
    return subject_has_no_error(subject) || status == WEFT_BAD_MODEL || status == WEFT_BAD_INPUT ||
           status == WEFT_OUT_OF_MEMORY;
}

bool subject_report(const Subject *subject) {
    if (subject->status == WEFT_OK)
        return true;
    if (subject->job.session && has_made_up_sizes(subject))
        note("assuming %s; --shape sets other sizes", subject->assumed);
    return succeeded(ranks_together(weft_fail(subject->status, subject->problem)));
}

/* ---- Running ---- */

json_t *subject_profile(Subject *subject) {
    Job *job = &subject->job;
    for (int run = 0; run < PROFILE_RUNS; run++) {
        bindings_drop_tensors(&job->outputs);
        if (!job_run(job))
            return NULL;
    }
    char *trace;
    return succeeded(weft_session_trace(job->session, &trace)) ? description_parse(trace) : NULL;
}

void subject_free(Subject *subject) {
    job_free(&subject->job);
    free(subject->assumed);
    free(subject->problem);
}
