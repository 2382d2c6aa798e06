/* What an executor and a plan consist of. Private to this folder and its tests. */
#ifndef WEFT_EXECUTOR_PLAN_H
#define WEFT_EXECUTOR_PLAN_H

#include "executor/executor.h"
#include "executor/region.h"
#include "executor/weights.h"
#include "graph/variable.h"

/* Device memory that only grows, and loses its contents when it does. */
typedef struct Slot {
    char *memory;
    size_t capacity;
    int device;
    int number;        /* for people */
    struct Slot *next; /* on its device */
} Slot;

enum { OBSTACLE_BYTES = 512 };

struct Executor {
    Device *devices[MAX_DEVICES];
    int device_count;
    Allocator allocators[MAX_DEVICES];
    Evaluator evaluator;
    Peers *peers;            /* may be null */
    Watch *watch;            /* may be null */
    struct Strings *strings; /* may be null */
    bool keeps_small_work;
    WeightStore weights, variables;
    Plan *plans; /* a list */
    Slot arenas[MAX_DEVICES];
    Slot *slots[MAX_DEVICES]; /* lists, for the values with run-time sizes */
    int slot_count;
    size_t slot_bytes; /* the capacities of all arenas and slots */

    const Teams *teams;                 /* null if the devices cannot form one */
    Team *team;                         /* from the first run that needs it */
    char team_obstacle[OBSTACLE_BYTES]; /* what they lack for it, or empty */

    char *staging; /* on the host, for the messages of GPUs */
    size_t staging_bytes;
};

/* The device must be idle. */
bool slot_reserve(Executor *executor, Slot *slot, size_t bytes, Error *error);
void slot_empty(Executor *executor, Slot *slot);

/* The capacity that a slot gets for so many bytes. */
size_t bucket_capacity(size_t bytes);

typedef enum {
    STORAGE_ARENA,  /* at a planned offset */
    STORAGE_SLOT,   /* of a size that is known only at run time */
    STORAGE_WEIGHT, /* read-only */
    STORAGE_VARIABLE,
    STORAGE_INPUT,  /* read-only: the caller's buffer, or a capture in a branch */
    STORAGE_OUTPUT, /* the caller's buffer, or a result of the `if` in a branch */
    STORAGE_CELL,   /* on the host, for a size, a condition or an operand of a host call */
} StorageKind;

/* A buffer, which several values may view. */
typedef struct {
    StorageKind kind;
    int id;    /* below the block's storage_count */
    int index; /* of the input or output */
    int device;
    size_t bytes;  /* or UNKNOWN_BYTES */
    size_t offset; /* in the arena */
    Slot *slot;
    char *memory;    /* of the kinds that are neither in the arena nor in a slot */
    size_t capacity; /* of a host call's cell, which owns its memory */
} Storage;

typedef struct {
    Storage *storage; /* null where an operand is absent */
    Region region;
} View;

/* A frozen value that the block's steps read. */
typedef struct {
    const Value *value;
    Hash key;
    Storage *storage; /* it has memory while the plan is loaded */
} WeightUse;

/* A variable on one device. */
typedef struct {
    const Variable *variable;
    Storage *storage; /* it has memory once the plan has been loaded */
    bool is_read;
} VariableUse;

static inline bool view_equal(View a, View b) {
    return a.storage == b.storage && region_equal(a.region, b.region);
}

typedef enum {
    STEP_LAUNCH,
    STEP_COPY,
    /* Launches nothing. It stands for a value that is complete once several steps have run, or that
     * is valid once the host has checked its run-time sizes. */
    STEP_JOIN,
    STEP_BRANCH, /* an `if` or a loop, which the host runs */
    STEP_HOST_CALL,
    /* The two ends of a message between ranks. The host does all those of a segment at once. */
    STEP_SEND,
    STEP_RECEIVE,
    /* One device's member of a collective. Those of one rank are neighbours in the block. */
    STEP_COLLECTIVE,
} StepKind;

/* What the phases hold, in turn. */
enum { PHASE_STREAMS, PHASE_MESSAGES, PHASE_BRANCHES, PHASE_CYCLE };

typedef struct Block Block;

/* What a loop keeps of one of its results between trips. */
typedef struct {
    /* A trip reads a carried value from the first and writes the second. A collected result lies in
     * the first, and moves to the second to grow. Then they change places. */
    Slot *slots[2];
    Shape shape; /* the real one, so far */
} LoopResult;

typedef struct Step {
    StepKind kind;
    const Node *node;
    int tag;   /* the node's id; for the copy of a branch's result, one past the last */
    int index; /* in the block */
    int phase; /* orders the segments */
    int device, stream;
    bool has_sizes;
    bool reaches_host; /* its device does, and so is of another kind than those that do not */
    bool downloads; /* it fills the memory of such a device, which takes until its segment ends */
    double cost;

    /* The inputs; and the outputs, then the workspace if there is one. */
    View *reads, *writes;
    int read_count, write_count;

    struct Step **after; /* the steps that make what it reads */
    int after_count;
    struct Step **waits; /* those of other streams that it has to wait for */
    int wait_count;
    Event *event; /* if another step waits for it */

    Command *commands; /* the waits, the action, the record */
    int command_count;
    Command *action; /* the launch, copy or collective */

    /* Of a launch. */
    Kernel *kernel;
    const void **inputs;
    void **outputs; /* also of a collective */

    /* Of a copy, a message or a collective: the value that it reads. */
    const Value *source;
    /* Of a copy of one shard with run-time sizes, whose views only stand for its bytes. */
    bool copies_shard;
    int part;            /* which input of the node it reads */
    size_t whole_offset; /* of the node's output in its storage */
    View from, to;       /* of the latest run */

    /* Of a message. */
    int peer;     /* the rank at the other end */
    size_t bytes; /* of the latest run */

    /* Of a collective. It writes the total, or else each device's part. */
    CollectiveKind collective;
    size_t *part_bytes; /* by device, of the latest run */

    /* Of a branch. A loop has only the first block, and an entry in `loop` for each result. */
    Block *branches[2];
    LoopResult *loop;
    const Storage *condition;
    uint32_t *defined_axes; /* for each result, the axes whose leaves this node defines */

    /* Of the latest run. */
    struct Resolved *resolved;
    Block *taken; /* null if a loop made no trip */
    bool active;
    Span span;
    int64_t trips,
        trips_nanoseconds; /* in loops, of a traced run: how often it ran, and how long */
} Step;

/* Steps that run without the host, messages, or one branch. All of a segment ends before the next
 * begins. */
typedef struct {
    int first, end;
} Segment;

/* The plan of one graph: the whole, or a branch. */
struct Block {
    const Graph *graph;
    const char *failure; /* why the branch cannot be taken, or null */
    Block *parent;
    const Step *caller; /* the parent's branch step */

    Step **steps; /* a step comes after all that it waits for */
    int step_count, step_capacity;
    Segment *segments;
    int segment_count;

    Storage **inputs, **outputs;
    int storage_count;
    WeightUse *uses;
    int use_count, use_capacity;
    Weight **weights; /* by use, once it is loaded; it holds a reference to each */
    int weight_count;
    VariableUse *variables;
    int variable_count, variable_capacity;

    /* For each device. A branch's arena is the workspace of its branch step. */
    size_t *arena_bytes;
    char **arenas; /* set when a run enters the block */
};

struct Plan {
    Executor *executor;
    Arena arena; /* owns the blocks and all that they point to */
    Block root;
    Pace pace;
    bool loaded;
    bool wants_team; /* it has collectives, or would have if the devices could run them */
    Plan *next;      /* of the executor's */
    Sizes sizes;
    int64_t *real;                 /* the values of the run-time sizes */
    Slot **next_slot[MAX_DEVICES]; /* where the executor's list holds the first that is not used */
    int *size_devices; /* by size: the device of the outermost node that defines it, else HOST */
    int64_t start;     /* of the latest traced run */
    const Destination *destinations; /* of the next run; may be null */
    size_t output_bytes;             /* that the run in progress has allocated for the caller */
    size_t host_room;                /* what was available when those first grew large */

    /* Across ranks; see meetings.c. The root block keeps only this rank's steps. */
    Peers *peers; /* null in one process */
    Step **all_steps;
    int all_step_count;
    bool *meets; /* by moment */
    int moment_count;
    Hash fingerprint;
    int64_t *progress; /* room for what this rank brings to a meeting */
    Message *messages; /* room for those of a segment */
    Command *stagings; /* and for their copies to and from the host */
};

static inline int plan_rank_count(const Plan *plan) {
    return plan->peers ? peers_count(plan->peers) : 1;
}

static inline int first_device_of_rank(const Plan *plan, int rank) {
    return rank * (plan->executor->device_count / plan_rank_count(plan));
}

static inline int rank_of_device(const Plan *plan, int device) {
    return device / first_device_of_rank(plan, 1);
}

static inline bool is_local(const Plan *plan, int device) {
    return plan->executor->devices[device]->backend != NULL;
}

/* Only devices of one kind wait for each other's events, or read each other's memory in kernels. */
static inline bool are_of_one_kind(const Executor *executor, int a, int b) {
    return executor->devices[a]->target->reaches_host_memory ==
           executor->devices[b]->target->reaches_host_memory;
}

static inline Destination plan_destination(const Plan *plan, int output) {
    return plan->destinations ? plan->destinations[output] : (Destination){0};
}

static inline bool step_is_message(const Step *step) {
    return step->kind == STEP_SEND || step->kind == STEP_RECEIVE;
}

/* The host runs it, as a segment of its own. */
static inline bool step_stands_alone(const Step *step) {
    return step->kind == STEP_BRANCH || step->kind == STEP_HOST_CALL;
}

static inline bool has_collectives(const Plan *plan) {
    return plan->wants_team && plan->executor->teams;
}

/* Whether the step before it, with -1, or after it, with 1, is a member of the same collective. */
static inline bool has_member_beside(const Plan *plan, const Step *step, int side) {
    int device = step->device + side;
    return step->kind == STEP_COLLECTIVE && device >= 0 && device < plan->executor->device_count &&
           is_local(plan, device);
}

/* Releases the plan's weights, so that it is a draft again. */
void plan_unload(Plan *plan);

static inline char *view_address(const Block *block, View view) {
    const Storage *storage = view.storage;
    if (!storage)
        return NULL;
    if (storage->kind == STORAGE_ARENA)
        return block->arenas[storage->device] + storage->offset + view.region.offset;
    char *memory = storage->kind == STORAGE_SLOT ? storage->slot->memory : storage->memory;
    return memory + view.region.offset;
}

static inline bool step_has_workspace(const Step *step) {
    bool computes = step->kind == STEP_LAUNCH || step->kind == STEP_BRANCH;
    return computes && step->write_count > step->node->output_count;
}

/* ---- variables.c ---- */

bool load_variables(Plan *plan, Error *error);
void release_variables(Executor *executor);

/* ---- views.c ---- */

/* Where a shard that is not empty lies in the whole tensor of a Scatter, Gather or AllGather.
 * `types` are the real ones of the node's inputs, then of its output. */
Cut shard_cut(const Node *node, const Type *types, int part);

/* ---- prepare.c: kernels, and the work of the host on steps that have run-time sizes ---- */

/* Prepares the kernel of a launch with static shapes. */
bool step_prepare(Plan *plan, const Block *block, Step *step, Error *error);

/* Checks the real shapes, prepares the kernel again if they changed, and reserves memory. It clears
 * step->active if there is nothing to launch. The devices must be idle. */
bool step_resolve(Plan *plan, Block *block, Step *step, Error *error);

/* Makes a slot or an output hold `bytes`. */
bool storage_reserve(Plan *plan, Block *block, Storage *storage, size_t bytes, Error *error);

/* ---- loop.c ---- */

/* Runs a loop's step, which belongs to `block`. */
bool run_loop(Plan *plan, Block *block, Step *step, bool traced, Error *error);

/* Gives an output of the loop's body its memory for the trip in progress. */
bool reserve_trip_result(Plan *plan, const Step *step, Storage *output, size_t bytes, Error *error);

/* ---- host_calls.c ---- */

bool cell_reserve(Storage *cell, size_t bytes, Error *error);
void release_cells(const Step *step); /* those that it writes */

/* ---- shared_strings.c ---- */

/* Appends the strings that the other ranks lack. The caller frees the result, which is null if
 * memory runs out. */
char *statement_with_strings(const struct Strings *strings, Statement *statement);

/* Adds those that a statement has from `start` on. */
void learn_strings(struct Strings *strings, Statement statement, size_t start);

/* ---- collectives.c, team.c ---- */

const char *collective_name(CollectiveKind kind);

/* Makes the team if the plan needs it and there is none. Across ranks, all call it together. */
bool team_assemble(const Plan *plan, Error *error);
void team_disband(Executor *executor, bool aborts);

/* ---- meetings.c ---- */

/* The ranks may meet at two moments of each phase: for its sizes, and then for its messages or
 * collectives. */
static inline int moment_of_sizes(int phase) {
    return 2 * phase;
}

static inline int moment_of_messages(int phase) {
    return 2 * phase + 1;
}

static inline int phase_of_moment(int moment) {
    return moment / 2;
}

/* Fills in the entries of the other ranks' devices, if there are any. */
bool share_needs(const Plan *plan, MemoryNeeds *needs, Error *error);

/* Shares the sizes, and lowers `*failed_tag` to the lowest of all ranks. Unless `ok`, the error
 * ends the run on all of them instead. */
bool hold_meeting(Plan *plan, int moment, bool ok, int *failed_tag, Error *error);

/* If a rank was lost, names the last node that it had to run by this phase. Returns false. */
bool fail_at_silent_rank(const Plan *plan, int phase, Error *error);

/* ---- trace.c ---- */

/* Appends the latest run, whose commands had spans, with the events of all ranks. */
bool plan_trace(const Plan *plan, Text *text, Error *error);

#endif
