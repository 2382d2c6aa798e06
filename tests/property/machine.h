/* CPU devices whose streams can be disturbed, and a problem's way through the real pipeline. */
#ifndef WEFT_TESTS_PROPERTY_MACHINE_H
#define WEFT_TESTS_PROPERTY_MACHINE_H

#include "api/pipeline.h"
#include "tests/property/generator.h"

enum { MOST_DEVICES = 5, MOST_STREAMS = 3, MOST_PIECES = 8 };

void machine_open(void);
void machine_close(void);
Evaluator machine_evaluator(void);
const Target *machine_target(void);

typedef struct {
    int devices, streams;
    bool names_batch_axes;
    const int64_t *shares; /* may be null */
    int pieces, stages;    /* 0, unless the batch runs in pieces */
    bool waits_for_host;   /* see Pace */
} Setup;

typedef struct {
    const Problem *problem;
    Executor *executor;
    Graph *graph; /* placed */
    Plan *plan;
} Trial;

/* Verifies every stage and checks the plan. End the trial also after a failure. Fresh device memory
 * holds NaNs and -1. */
bool trial_start(Trial *trial, const Problem *problem, Setup setup, Error *error);
void trial_end(Trial *trial);

enum { NO_WAIT = -1 };

typedef struct {
    Random *delays; /* if set, it holds up the streams at random */
    /* The place of an event wait among those of the run before, which had the same plan. The wait
     * is left out, and the other streams are held up. */
    int dropped_wait;
} Disturbance;

/* The outputs live as long as the problem's unit. Null on failure. */
Tensor *trial_run(Trial *trial, Disturbance disturbance, Error *error);

/* The event waits of the latest run, counted up to a limit. */
int machine_waits(void);

#endif
