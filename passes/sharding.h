/* The analysis behind placement: the state of each value, given the axes that hold the samples.
 * docs/placement.md explains the states and the rules. */
#ifndef WEFT_PASSES_SHARDING_H
#define WEFT_PASSES_SHARDING_H

#include "graph/descriptor.h"
#include "passes/lookups.h"

typedef struct Partition Partition;

/* Devices are counted here among those that have samples, which are called busy. */
typedef struct {
    StateKind kind;
    /* Of a value that is split or routed. The axis is [outer, partition->total, inner]. */
    const Partition *partition;
    int axis;
    int64_t outer, inner;
    Combine combine; /* of a partial one */
    int device;      /* of a local one */
    bool per_sample; /* of a local one: it was taken from a shard */
    bool waits; /* of a local one: it follows from another device's, as a recurrence's steps do */
    /* Of a sharded one: only its length says that the axis holds samples, since it follows from no
     * batch input's. */
    bool is_guess;
} State;

static inline bool is_sharded(State state) {
    return state.partition != NULL;
}

bool state_equal(State a, State b);

/* A way to deal `total` things out to the devices: the samples, or some rows. Each device keeps its
 * own in their order. */
struct Partition {
    int index;          /* below the sharding's partition_count */
    const Node *origin; /* that makes it; null for the samples */
    Dim total;
    bool contiguous; /* each device has a range, and the ranges are in the devices' order */
    /* Of rows that go to their samples: the axis that they index, and how the rows were cut
     * before, if they were. */
    State target, home;
    Line source;
};

typedef enum {
    WORK_WHOLE,      /* on each device that needs the result */
    WORK_ALONE,      /* on one device */
    WORK_SHARDS,     /* on each device's shards, by the axis rule */
    WORK_LOOKUP,     /* each device looks up the rows of its own samples */
    WORK_NONZERO,    /* each device finds its own positions */
    WORK_CUT_BLOCKS, /* a slice of the factor outside the samples */
    WORK_CUT_RANGE,  /* a slice of the samples: each device keeps what it has of them */
    WORK_CUT_PART,   /* a slice that undoes a WORK_JOIN for one part */
    WORK_JOIN,       /* a concat of local values: each device joins its own */
} WorkKind;

typedef struct {
    WorkKind work;
    State *wanted;        /* by input: replicated, or sharded */
    int device;           /* of WORK_ALONE */
    Lookup *lookup;       /* of WORK_LOOKUP */
    Partition *made;      /* room for the partition that the node may make */
    bool needs_flat_rows; /* it would be a WORK_LOOKUP after flatten_lookup */
} Decision;

typedef struct {
    const Graph *graph;
    Sizes *sizes;
    const PassOptions *options;

    Partition samples; /* its total is 0 if nothing is split */
    int busy_count;
    int devices[MAX_DEVICES];              /* by busy device: its number in the session */
    int64_t first_sample[MAX_DEVICES + 1]; /* by busy device */

    /* The inputs without a batch axis whose first axis has this length are a second batch, and are
     * dealt out evenly. 0 if there is none. */
    Dim second_length;
    Partition second;

    State *states;       /* by value */
    Decision *decisions; /* by node */
    const Partition **partitions;
    int partition_count;
    struct Demand *demands;
} Sharding;

/* The arrays come from the arena. */
bool sharding_create(Sharding *sharding, const Graph *graph, const PassOptions *options,
                     Arena *arena);

/* Decides everything. `axes` gives each input's batch axis, of length `samples`, or NO_AXIS. */
void sharding_propagate(Sharding *sharding, const int *axes, int64_t samples);

/* Fills `axes`, one for each input, and leaves the sharding propagated for them. They are the
 * user's, or else those whose split divides the most work. It counts the samples even where
 * there are too few to split. */
bool choose_batch_axes(Sharding *sharding, int *axes, int64_t *samples, Error *error);

static inline State state_of(const Sharding *sharding, const Value *value) {
    return value ? sharding->states[value->id] : (State){STATE_REPLICATED};
}

/* Whether a WORK_LOOKUP makes the partition of its rows itself. */
static inline bool claims_rows(const Sharding *sharding, const Node *node) {
    const Decision *decision = &sharding->decisions[node->id];
    return decision->wanted[decision->lookup->indices].partition->origin == node;
}

/* The length of the sharded axis for `count` of the partition's things. */
Dim axis_length(const Sharding *sharding, State state, Dim count);

/* ---- Between sharding.c and sharding_rows.c ---- */

State sharded(const Partition *partition, int axis, int64_t outer, int64_t inner);
void decide(Sharding *sharding, const Node *node, WorkKind work, State result);

/* Each gives false, and changes nothing, unless it applies. */
bool divide_lookup(Sharding *sharding, const Node *node, State data);
bool divide_fresh_scatter(Sharding *sharding, const Node *node);
bool divide_nonzero(Sharding *sharding, const Node *node);
bool divide_slice(Sharding *sharding, const Node *node);
bool divide_concat(Sharding *sharding, const Node *node);

/* The busy device that joins each part of a WORK_JOIN, given the one for the part before. */
int joining_device(const Sharding *sharding, const Value *part, int previous);

#endif
