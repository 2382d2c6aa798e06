#include "api/data_job.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The members that the first version of the struct had. */
static const size_t smallest_data = offsetof(weft_data, next) + sizeof(void (*)(void));

weft_status weft_fail(weft_status status, const char *message) {
    Error failure; /* the message may be this thread's latest */
    error_set(&failure, (Status)status, "%s", message ? message : "failed");
    *thread_error() = failure;
    return status;
}

void data_job_note(DataJob *job, const char *format, ...) {
    Error line;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&line, STATUS_OK, format, arguments);
    va_end(arguments);
    text_format(&job->report->notes, "%s\n", line.message);
    listener_log(&job->listener, WEFT_LOG_INFO, "%s", line.message);
}

/* ---- Starting and ending ---- */

static bool feeds_shares(const weft_options *options) {
    const char *feed = option_text(options, "feed");
    return feed && strcmp(feed, "share") == 0;
}

static bool rebatch_by_default(weft_options *options) {
    return option_text(options, "rebatch") || feeds_shares(options) ||
           weft_options_set(options, "rebatch", "1") == WEFT_OK;
}

bool data_job_start_plain(DataJob *job, const weft_communicator *communicator,
                          const weft_options *options, const char *const *own_keys, Error *error) {
    *job = (DataJob){.communicator = communicator,
                     .report = calloc(1, sizeof(weft_report)),
                     .listener = options_listener(options),
                     .batch_count = -1};
    if (!job->report)
        return FAIL_MEMORY(error);
    return split_session_options(options, own_keys, &job->session_options, error) &&
           option_flag(options, "trace", &job->traces, error);
}

bool data_job_start(DataJob *job, const char *task, const weft_data *data,
                    const weft_communicator *communicator, const weft_options *options,
                    const char *const *own_keys, Error *error) {
    if (!data_job_start_plain(job, communicator, options, own_keys, error))
        return false;
    job->task = task;
    job->data = data;
    if (!data || data->size < smallest_data || !data->rewind || !data->next)
        return FAIL(
            error, STATUS_BAD_ARGUMENT,
            "the data needs its size, sizeof(weft_data), and the callbacks rewind and next");
    return rebatch_by_default(job->session_options);
}

bool require_whole_feed(const DataJob *job, Error *error) {
    return !feeds_shares(job->session_options) ||
           FAIL(error, STATUS_BAD_ARGUMENT,
                "feed must be whole here: every rank passes the same inputs");
}

static bool together(DataJob *job, weft_status status) {
    job->all_ranks_know = status != WEFT_OK;
    return status == WEFT_OK;
}

static weft_options *timeout_of(const DataJob *job) {
    weft_options *options = NULL;
    if (weft_options_create(&options) == WEFT_OK)
        option_copy(options, job->session_options, "timeout");
    return options;
}

bool data_job_gather(DataJob *job, const weft_tensor *part, int axis, weft_tensor **whole) {
    weft_options *options = timeout_of(job);
    bool gathered =
        together(job, weft_ranks_all_gather(job->communicator, part, (size_t)axis, options, whole));
    weft_options_free(options);
    return gathered;
}

static bool agree(DataJob *job, bool succeeded) {
    if (!job->communicator || job->all_ranks_know)
        return succeeded;
    weft_status status = status_of(succeeded);
    weft_options *options = timeout_of(job);
    bool agreed =
        together(job, weft_ranks_agree(job->communicator, status, weft_last_error(), options));
    weft_options_free(options);
    return agreed;
}

weft_status data_job_end(DataJob *job, bool succeeded, weft_report **report) {
    succeeded = agree(job, succeeded);
    weft_options_free(job->session_options);
    if (report)
        *report = succeeded ? job->report : NULL;
    if (!report || !succeeded)
        weft_report_free(job->report);
    return status_of(succeeded);
}

/* ---- Passes ---- */

static int64_t find_nan(const Tensor *tensor) {
    int64_t count = shape_elements(&tensor->shape), i = 0;
    if (tensor->dtype == DTYPE_F32)
        for (const float *x = tensor->data; i < count && !isnan(x[i]);)
            i++;
    while (i < count && !isnan(element_real(tensor->dtype, tensor->data, i)))
        i++;
    return i < count ? i : -1;
}

/* What else may be wrong with a binding, a run will say. */
static bool check_input(const weft_binding *input, Error *error) {
    const Tensor *tensor =
        input->tensor && !input->tensor->is_on_gpu ? &input->tensor->tensor : NULL;
    if (!tensor || !tensor->data || !input->name || !dtype_is(tensor->dtype, FAMILY_FLOAT))
        return true;
    int64_t index = find_nan(tensor);
    if (index < 0)
        return true;
    Shape place = shape_position(&tensor->shape, index);
    return FAIL(error, STATUS_BAD_INPUT, "expected numbers in input \"%s\", found NaN at %s",
                input->name, shape_text(&place).text);
}

/* The callback may have left a message with weft_fail, or with a call of its own that failed. */
static bool callback_succeeded(weft_status status, const char *name, Error *error) {
    if (status != WEFT_OK && !*error->message)
        error_set(error, STATUS_BAD_INPUT, "the data's callback %s failed", name);
    error->status = (Status)status;
    return status == WEFT_OK;
}

static bool visit_batch(const weft_batch *batch, BatchVisitor visit, void *context, Error *error) {
    if (!batch->inputs)
        return FAIL(error, STATUS_BAD_ARGUMENT, "its inputs are null");
    for (size_t i = 0; i < batch->input_count; i++)
        if (!check_input(&batch->inputs[i], error))
            return false;
    return visit(context, batch, error);
}

static bool tell_progress(const DataJob *job, const char *purpose, int64_t done, int64_t total,
                          Error *error) {
    return listener_progress(&job->listener, &(weft_progress){job->task, purpose, done, total}) ||
           FAIL(error, STATUS_CANCELLED, "%s was cancelled", job->task);
}

static bool end_pass(DataJob *job, const char *purpose, int64_t batch_count, Error *error) {
    if (batch_count == 0)
        return FAIL(error, STATUS_BAD_INPUT, "expected samples for %s, found none", purpose);
    if (!job->has_enough)
        job->batch_count = batch_count;
    return tell_progress(job, purpose, batch_count, batch_count, error) && agree(job, true);
}

bool data_job_pass(DataJob *job, const char *purpose, BatchVisitor visit, void *context,
                   Error *error) {
    const weft_data *data = job->data;
    job->has_enough = false;
    error_clear(error);
    if (!callback_succeeded(data->rewind(data->context, purpose), "rewind", error))
        return false;
    for (int64_t index = 0;; index++) {
        weft_batch batch = {0};
        error_clear(error);
        if (!job->has_enough &&
            !callback_succeeded(data->next(data->context, &batch), "next", error))
            return false;
        if (batch.input_count == 0)
            return end_pass(job, purpose, index, error);
        int64_t total = index < job->batch_count ? job->batch_count : -1;
        if (!tell_progress(job, purpose, index, total, error))
            return false;
        if (visit_batch(&batch, visit, context, error))
            continue;
        if (error->status != STATUS_BAD_INPUT && batch.inputs)
            return false;
        return batch.origin ? FAIL_IN(error, "%s", batch.origin)
                            : FAIL_IN(error, "batch %" PRId64, index);
    }
}

/* ---- Sessions ---- */

weft_session *data_job_open(DataJob *job, const weft_model *model) {
    weft_session *session = NULL;
    together(job, weft_session_create_on_ranks(model, job->communicator, job->session_options,
                                               &session));
    return session;
}

bool data_job_run(DataJob *job, weft_session *session, const weft_batch *batch,
                  weft_binding *outputs, size_t count) {
    if (!together(job, weft_session_run(session, batch->inputs, batch->input_count, outputs, count,
                                        NULL)))
        return false;
    char *json = NULL;
    if (job->traces) {
        text_release(&job->report->trace);
        job->report->trace.failed = weft_session_trace(session, &json) != WEFT_OK;
        text_append(&job->report->trace, json ? json : "");
    }
    weft_text_free(json);
    return true;
}
