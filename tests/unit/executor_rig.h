/* CPU devices under an executor, with a back end that counts what it is asked for. */
#ifndef WEFT_TESTS_EXECUTOR_RIG_H
#define WEFT_TESTS_EXECUTOR_RIG_H

#include "executor/plan.h"
#include "graph/builder.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum { RIG_MAX_DEVICES = 3 };

/* One rig is open at a time. */
typedef struct {
    Device *devices[RIG_MAX_DEVICES];
    int device_count;
    Target target; /* of all the devices; a test may change it before it builds a plan */
    Executor *executor;
    Unit *unit;
    Error error;
    int allocations, live_allocations, kernels_prepared, nodes_evaluated, flushes;
    int allocations_left; /* before one fails; negative: no limit */
} Rig;

void rig_open(Rig *rig, int device_count, int streams);

/* Also checks that all device memory was released. */
void rig_close(Rig *rig);

/* Starts a graph whose nodes go to device 0. */
void rig_start(Rig *rig, Builder *b);

/* Finishes and verifies the graph, and builds and checks its plan. */
Plan *rig_plan(Rig *rig, Builder *b);

void rig_run(Rig *rig, Plan *plan, const void *const *inputs, Tensor *outputs);

/* Expects the run to fail with STATUS_BAD_INPUT and a message that contains `words`. */
void rig_run_fails(Rig *rig, Plan *plan, const void *const *inputs, const char *words);

/* An input on the host, and its Transfer to the builder's device. */
Value *placed_input(Builder *b, DType dtype, Shape shape);
void placed_output(Builder *b, Value *value);

/* Moves the builder to the device. */
Value *transfer(Builder *b, Value *value, int device);

int count_steps(const Plan *plan, StepKind kind);
int count_waits(const Plan *plan);

/* The first step of the node that makes the value. */
Step *step_of(const Plan *plan, const Value *value);

void assert_contains(const char *text, const char *words);

/* Compares exactly, and frees the tensor's data. */
void expect_floats(Tensor *tensor, Shape shape, const float *expected);

/* 0, 1, 2... with room for the largest input of a test. */
const float *counting_floats(void);

#endif
