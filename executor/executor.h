/* Plans and runs placed graphs.
 *
 * In a placed graph the inputs are on the host, and each output is made by a Gather or a Transfer
 * on the host. Every other node is on a device, and so are the nodes of its subgraphs. One thread
 * at a time uses an executor and its plans. */
#ifndef WEFT_EXECUTOR_EXECUTOR_H
#define WEFT_EXECUTOR_EXECUTOR_H

#include "executor/peers.h"
#include "graph/descriptor.h"

/* What all the plans of a session share: the weight store, and one arena on each device. */
typedef struct Executor Executor;

/* A graph for one set of input shapes: scheduled, laid out in memory and with prepared kernels. */
typedef struct Plan Plan;

/* The devices are borrowed. The evaluator computes what follows from the weights alone. */
Executor *executor_create(Device *const *devices, int device_count, Evaluator evaluator,
                          Error *error);

/* Makes the plans that are drafted from now on span the ranks, or with null this one alone. The
 * devices are then those of all ranks, in order and equally many for each; another rank's have a
 * name, a target and streams, but no back end. Every rank has all of the inputs and gets all of the
 * outputs, and runs the same plans in the same order. The peers are borrowed. */
void executor_join(Executor *executor, Peers *peers);

/* Lets the watch, which is borrowed, stop runs. The caller starts it before each. */
void executor_watch(Executor *executor, Watch *watch);

/* Gives the runs that follow their table of strings, which is borrowed. Across ranks they keep it
 * complete. Plans with host calls need one. */
struct Strings;
void executor_use_strings(Executor *executor, struct Strings *strings);

/* Lets the plans that are drafted from now on use collectives, if the devices can form a team.
 * Across ranks, all call it together once they have joined. */
bool executor_enlist(Executor *executor, Error *error);

/* Lets the calling thread do a tiny segment for all its CPU devices, one after the other. */
void executor_keep_small_work(Executor *executor);

/* Its plans must have been freed. */
void executor_free(Executor *executor);

typedef struct {
    int64_t weights_prepared; /* entries that the store has computed from parameters so far */
    int64_t weights_packed;   /* entries that it has packed for a kernel so far */
    size_t weight_bytes;
    size_t arena_bytes;
} ExecutorStatistics;

ExecutorStatistics executor_statistics(const Executor *executor);

/* Bounds what weights, arenas and slots take of a device, before any is allocated. */
void executor_limit_memory(Executor *executor, int device, size_t bytes);

/* The most that they have taken at once. */
size_t executor_peak_bytes(const Executor *executor, int device);

/* Gives back all device memory but the variables': the arenas and slots, which otherwise only grow,
 * and the weights. A plan loads its weights again when it is next run. */
void executor_clear(Executor *executor);

/* Replaces the elements of the copies that this process has of the variable so far; null stands
 * for zeros. Later copies start from its initial value. */
bool executor_overwrite(Executor *executor, const struct Variable *variable, const void *data,
                        Error *error);

/* A count of bytes for people, such as "97.4 MiB". */
typedef struct {
    char text[32];
} ByteText;

ByteText byte_text(size_t bytes);

/* How a plan trades speed for memory. All zero schedules it for speed. */
typedef struct {
    /* Each device runs so many pieces of the batch one after another: it keeps the graph's order on
     * one stream, and gets no further ahead of the devices that it feeds than a pipeline needs. */
    int pieces;
    /* It also waits wherever the host must read a size or a condition, instead of going on with
     * later pieces, which would all keep their tensors until then. */
    bool waits_for_host;
} Pace;

/* A plan that takes no device memory yet. The graph is borrowed until plan_free. */
Plan *plan_draft(Executor *executor, const Graph *graph, Pace pace, Error *error);

/* What a plan takes of one device, apart from the values with run-time sizes. */
typedef struct {
    size_t weights;
    size_t arena;             /* activations and workspace */
    const Node *largest_node; /* by its operands and workspace; may be null */
    size_t largest_node_bytes;
} MemoryNeeds;

/* Fills one entry for each device. Across ranks, all call it together and get the same entries. */
bool plan_needs(const Plan *plan, MemoryNeeds *needs, Error *error);

/* Gives a draft its weights: those that the store lacks are computed now. After a failure it is a
 * draft again. */
bool plan_load(Plan *plan, Error *error);

/* Loads the plan and takes its arenas, if need be at the cost of what other plans have left on the
 * devices. It is for a plan that cannot be run again after a failure. */
bool plan_make_room(Plan *plan, Error *error);

/* Drafts a plan for speed, and loads it. */
Plan *plan_build(Executor *executor, const Graph *graph, Error *error);
void plan_free(Plan *plan);

/* The run-time sizes as the latest run left them. */
const int64_t *plan_sizes(const Plan *plan);

/* Lets the plan run again in the same call, after a failure that all its ranks have. */
void plan_try_again(Plan *plan);

/* Equal on ranks whose plans can run together. */
Hash plan_fingerprint(const Plan *plan);

/* Proves, from the commands alone, that every read follows its writes and that no two steps that
 * may overlap in time touch the same bytes unless both only read them. */
bool plan_check(const Plan *plan, Error *error);

/* Appends a line if the plan does without collectives only because a library is missing. */
void plan_note(const Plan *plan, Text *text);

/* The segments and their steps with device, stream, waits and memory, and each device's totals. */
void plan_print(const Plan *plan, Text *text);

/* Memory of the caller's for an output. All the plan's devices must be able to copy to it. */
typedef struct {
    void *memory; /* null: there is none */
    size_t bytes;
} Destination;

/* Has the next run write each output that fits its destination there, and not to new memory. The
 * array is borrowed until that run returns. */
void plan_deliver_to(Plan *plan, const Destination *destinations);

/* Runs the plan on the host buffers of the graph's inputs, or on device memory that all its devices
 * can copy from. `types` has their real shapes, which
 * define the leaves among their dimensions; it may be null if there are none. On success each of
 * `outputs` has its type, its real shape and new data, which the caller releases with buffer_free.
 * If `trace` is not null the run is appended to it as Chrome trace JSON. */
bool plan_run(Plan *plan, const Type *types, const void *const *inputs, Tensor *outputs,
              Text *trace, Error *error);

#endif
