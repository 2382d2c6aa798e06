/* What stops a run early: a cancellation, its deadline, or word that another rank has failed. */
#ifndef WEFT_EXECUTOR_WATCH_H
#define WEFT_EXECUTOR_WATCH_H

#include "kernels/backend.h"

#include <pthread.h>
#include <stdatomic.h>

#define SECOND INT64_C(1000000000)

/* How long a wait for other ranks or for a collective may last where the user has set no timeout.
 */
#define DEFAULT_PATIENCE (300 * SECOND)

typedef enum { STOP_NONE, STOP_CANCELLED, STOP_LATE, STOP_ELSEWHERE } StopCause;

/* A zeroed Watch has no time limit, and is ready for watch_start. */
typedef struct Watch {
    int64_t timeout;      /* in nanoseconds; 0 for none */
    bool is_for_one_call; /* the timeout; later calls may have none */
    struct Peers *peers;  /* may be null */

    /* Of the call in progress. */
    Interrupt interrupt;
    atomic_int cause;
    const atomic_bool *withdrawn; /* cancels this call alone, even before it begins; may be null */
    int64_t deadline;             /* of CLOCK_MONOTONIC; 0 for none */
    pthread_t caller;             /* the only thread that may touch the peers */
    int64_t next_poll;
} Watch;

/* Begins a call on this thread, and forgets an earlier cancellation. */
void watch_start(Watch *watch);

/* Lets the call go on after a failure that all ranks know of. */
void watch_resume(Watch *watch);

/* Safe in any thread and in a signal handler. */
void watch_cancel(Watch *watch);

/* Once there is a cause, it stays for the rest of the call. Any thread may ask. */
StopCause watch_cause(Watch *watch);

/* Fails if there is a cause. */
bool watch_check(Watch *watch, Error *error);

/* Adds the cause to the error of a device that gave up at the interrupt, and leaves any other as it
 * is. False if the cause is the failure of another rank, which that rank will report. The watch may
 * be null. */
bool watch_explain(Watch *watch, Error *error);

/* A duration for people, such as "2.5 s". */
typedef struct {
    char text[32];
} SecondsText;

SecondsText seconds_text(int64_t nanoseconds);

#endif
