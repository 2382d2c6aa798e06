/* What trainers and started runs need of sessions besides weft.h. */
#ifndef WEFT_API_SESSION_H
#define WEFT_API_SESSION_H

#include "api/handles.h"
#include "api/pipeline.h"
#include "executor/executor.h"

/* A session that shares the devices of `first`, unless that is null, and with them its variables.
 * It must be freed before that one, and never run at the same time. Null on failure. */
weft_session *session_create_beside(weft_session *first, const weft_model *model,
                                    const weft_communicator *communicator,
                                    const weft_options *options);

/* Begins a call in which the caller runs plans of its own, on this session's ranks and under its
 * time-out. */
Executor *session_lend_executor(weft_session *session, int *device_count);

/* In such a call: a loaded plan for a graph that is placed, or null on every rank. A null graph is
 * this rank's failure. */
Plan *session_plan(weft_session *session, const Graph *graph, Error *error);

/* These are for a session that no other thread has. The plan is null before a run. */
const Compiler *session_compiler(const weft_session *session);
const Compiled *session_latest_plan(const weft_session *session);
void session_count_runs_from(weft_session *session, uint64_t runs); /* for its random numbers */

/* The arguments of weft_session_run. */
typedef struct {
    const weft_binding *inputs;
    size_t input_count;
    weft_binding *outputs;
    size_t output_count;
    const weft_options *options;
    const atomic_bool *withdrawn; /* cancels the run once it is set; may be null */
    bool only_plans;              /* it ends once the plan is there, and gives no outputs */
} RunRequest;

/* A failure is in this thread's error. */
bool session_run(weft_session *session, const RunRequest *request);

/* Null for a session on ranks. */
struct RunQueue *session_queue(const weft_session *session);

/* What weft_session_free does once the started runs have ended. */
void session_destroy(weft_session *session);

#endif
