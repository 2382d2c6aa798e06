/* What run.c and messages.c share while a block runs. */
#ifndef WEFT_EXECUTOR_RUNNER_H
#define WEFT_EXECUTOR_RUNNER_H

#include "executor/plan.h"

#include <limits.h>

/* A failure of a device, or an interrupt, counts as earlier than any node and stops all steps. */
enum { NO_FAILURE = INT_MAX, STOPPED = -1 };

/* The run of one block. */
typedef struct {
    Plan *plan;
    Block *block;
    bool traced;
    int failed_tag; /* steps with this tag or a higher one are left out */
    int own_tag;    /* of this rank's earliest failure */
    Error *error;   /* about that one */
    Error *latest;  /* where a failure is first written */
    int moment;     /* the first at which the ranks have yet to meet */
    bool parted;    /* a meeting has failed, and there will be no other */
    bool used_team; /* it has come to a segment with collectives */
} Run;

/* ---- run.c ---- */

bool run_block(Plan *plan, Block *block, bool traced, Error *error);

/* Keeps run->latest if no earlier node has failed. */
void note_failure(Run *run, int tag);

/* Holds the meetings up to and including the moment. */
void meet_until(Run *run, int moment);
void part_from_ranks(Run *run);

void resolve_steps(Run *run, Segment segment);

/* `busy` says by device whether it has commands. */
void finish_devices(Run *run, const bool *busy);

/* ---- host_calls.c ---- */

void run_host_call(Run *run, Segment segment);

/* ---- messages.c ---- */

void run_messages(Run *run, Segment segment);

#endif
