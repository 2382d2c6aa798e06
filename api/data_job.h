/* What quantizing and comparing share: passes over the caller's data, and sessions on the devices
 * and ranks that the options name. Failures are in this thread's error. */
#ifndef WEFT_API_DATA_JOB_H
#define WEFT_API_DATA_JOB_H

#include "api/findings.h"

typedef struct {
    const char *task; /* for the progress callback, such as "quantizing" */
    const weft_data *data;
    const weft_communicator *communicator; /* may be null */
    weft_options *session_options;
    weft_report *report;
    Listener listener;
    int64_t batch_count; /* of a whole pass; -1 before the first has ended */
    bool traces;
    bool has_enough;     /* a visitor sets it to end the pass early */
    bool all_ranks_know; /* of the failure */
} DataJob;

/* The options may have a session's keys and `own_keys`, which ends in null. End the job also after
 * a failure. */
bool data_job_start(DataJob *job, const char *task, const weft_data *data,
                    const weft_communicator *communicator, const weft_options *options,
                    const char *const *own_keys, Error *error);

/* The same for a job that is given its one batch, and so makes no passes. */
bool data_job_start_plain(DataJob *job, const weft_communicator *communicator,
                          const weft_options *options, const char *const *own_keys, Error *error);

/* Fails if the options have each rank feed its share. */
bool require_whole_feed(const DataJob *job, Error *error);

/* Tells the other ranks how it went, and on success gives the report, if that is wanted. */
weft_status data_job_end(DataJob *job, bool succeeded, weft_report **report);

/* Adds a line to the report, given without its end. Names from a model are safe to pass. */
void data_job_note(DataJob *job, const char *format, ...) PRINTF_LIKE(2);

typedef bool (*BatchVisitor)(void *context, const weft_batch *batch, Error *error);

/* Shows `visit` every batch. It fails if there is none, or on NaN, and names the batch's origin. */
bool data_job_pass(DataJob *job, const char *purpose, BatchVisitor visit, void *context,
                   Error *error);

/* A model with a fixed batch takes any multiple of it in such a session. Null on failure. */
weft_session *data_job_open(DataJob *job, const weft_model *model);

/* The outputs are as for weft_session_run. A traced job keeps the trace of its latest run. */
bool data_job_run(DataJob *job, weft_session *session, const weft_batch *batch,
                  weft_binding *outputs, size_t count);

/* weft_ranks_all_gather among the job's ranks. */
bool data_job_gather(DataJob *job, const weft_tensor *part, int axis, weft_tensor **whole);

#endif
