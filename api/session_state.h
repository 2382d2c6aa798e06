/* The inside of a session, for session.c and session_reports.c. */
#ifndef WEFT_API_SESSION_STATE_H
#define WEFT_API_SESSION_STATE_H

#include "api/caller_memory.h"
#include "api/plan_cache.h"
#include "api/ranks_session.h"
#include "api/run_queue.h"
#include "api/session.h"
#include "api/string_tensors.h"
#include "api/turn.h"

struct weft_session {
    RunQueue *queue;       /* of the started runs */
    Turn turn;             /* guards everything below */
    weft_model *model;     /* whose ports are all tensors */
    const Model *declared; /* the caller's, which that one is or holds */
    SessionRanks ranks;    /* cancelling through its watch needs no turn */
    DeviceList own_devices;
    DeviceList *devices; /* its own, or with the executor another session's */
    Compiler compiler;
    Arena arena;

    PlanCache plans;
    int64_t plans_logged;

    Strings constants; /* the model's strings */

    int seed;
    uint64_t runs; /* that have been asked for */
    uint64_t key;  /* of the random numbers of the run in progress */

    bool traces;
    Text trace;

    /* Of the run in progress. */
    Feed feed;
    Strings strings;
    CallerMemory memory;
    Tensor *results;       /* the outputs, then the row counts of each */
    weft_tensor **handles; /* room for one for each of those */
};

#endif
