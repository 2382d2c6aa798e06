/* Plans and runs placed graphs.
 *
 * In a placed graph the inputs are on the host, and each output is made by a Gather or a Transfer
 * on the host. Every other node is on a device, and so are the nodes of its subgraphs. One thread
 * at a time uses an executor and its plans. */
#ifndef WEFT_EXECUTOR_EXECUTOR_H
#define WEFT_EXECUTOR_EXECUTOR_H

#include "kernels/backend.h"

/* What all the plans of a session share: the weight store, and one arena on each device. */
typedef struct Executor Executor;

/* A graph for one set of input shapes: scheduled, laid out in memory and with prepared kernels. */
typedef struct Plan Plan;

/* The devices are borrowed. The evaluator computes what follows from the weights alone. */
Executor *executor_create(Device *const *devices, int device_count, Evaluator evaluator,
                          Error *error);

/* Its plans must have been freed. */
void executor_free(Executor *executor);

typedef struct {
    int64_t weights_prepared; /* entries that the store has computed from parameters so far */
    int64_t weights_packed;   /* entries that it has packed for a kernel so far */
    size_t weight_bytes;
    size_t arena_bytes;
} ExecutorStatistics;

ExecutorStatistics executor_statistics(const Executor *executor);

/* The graph is borrowed until plan_free. Weights that the store lacks are computed now. */
Plan *plan_build(Executor *executor, const Graph *graph, Error *error);
void plan_free(Plan *plan);

/* Proves, from the commands alone, that every read follows its writes and that no two steps that
 * may overlap in time touch the same bytes unless both only read them. */
bool plan_check(const Plan *plan, Error *error);

/* The segments and their steps with device, stream, waits and memory, and each device's totals. */
void plan_print(const Plan *plan, Text *text);

/* Runs the plan on the host buffers of the graph's inputs. `types` has their real shapes, which
 * define the leaves among their dimensions; it may be null if there are none. On success each of
 * `outputs` has its type, its real shape and new data, which the caller releases with buffer_free.
 * If `trace` is not null the run is appended to it as Chrome trace JSON. */
bool plan_run(Plan *plan, const Type *types, const void *const *inputs, Tensor *outputs,
              Text *trace, Error *error);

#endif
