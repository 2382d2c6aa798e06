/* How long the steps of a traced run took. */
#ifndef WEFT_EXECUTOR_TIMINGS_H
#define WEFT_EXECUTOR_TIMINGS_H

#include "executor/executor.h"

/* One launch, copy, message or collective. */
typedef struct {
    const Node *node;
    const char *kernel; /* the implementation, which the plan owns */
    int device;
    int64_t nanoseconds;
    double flops; /* at the run's real sizes */
} StepTiming;

typedef void TimingVisitor(void *context, const StepTiming *timing);

/* Visits this rank's steps in the latest run, which was traced. False if memory runs out. */
bool plan_visit_timings(const Plan *plan, TimingVisitor *visit, void *context);

/* It deals data out or joins it, and does none of the model's own work. */
bool is_placement_work(const Node *node);

#endif
