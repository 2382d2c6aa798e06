/* The passes. Each builds a new core graph in the same unit, subgraphs included, without dead
 * nodes, and leaves the old one as it is. They return null on failure.
 *
 * What comes after placement sees shards, whose sizes depend on the number of devices, so it must
 * never change a result's bits. */
#ifndef WEFT_PASSES_PASSES_H
#define WEFT_PASSES_PASSES_H

#include "graph/target.h"

enum { NO_AXIS = -1 };

typedef uint64_t DeviceSet;

/* Empty for the host. */
static inline DeviceSet only_device(int device) {
    return device == HOST ? 0 : (DeviceSet)1 << device;
}

/* What is known of an input's axes besides their lengths. */
typedef struct {
    int batch_axis;             /* as the user gave it, or NO_AXIS */
    bool open[MAX_RANK];        /* the model leaves the length open */
    const char *name[MAX_RANK]; /* of an open axis; null or "" if it has none */
} InputAxes;

/* The axis is open, and has "batch" in its name. */
bool is_called_batch(const InputAxes *axes, int axis);

typedef enum {
    PRECISION_MODEL, /* its own type if a device computes in that, else float32 */
    PRECISION_FP32,
    PRECISION_TF32,
    PRECISION_FP16,
    PRECISION_BF16,
} Precision;

typedef struct {
    int device_count;
    const Target *const *targets; /* by device */
    const InputAxes *inputs;      /* by input of the graph; may be null */
    /* The samples of each device, if they are not to be dealt out evenly; else null. They add up to
     * the length of the batch axis, which `inputs` must then give. */
    const int64_t *shares;
    /* See passes/pieces.h. */
    bool repeats;                  /* the graph is that of one piece */
    struct Assignment *assignment; /* null if the pieces are the devices */
    Precision precision;
    const struct GivenStages *given; /* see passes/given_stages.h; may be null */
    /* See passes/differentiate.h. */
    bool has_variables;
    struct Variable *const *trained;
    int trained_count;
    struct Recomputation *recomputation; /* see passes/recompute.h; may be null */
} PassOptions;

typedef Graph *Pass(const Graph *graph, const PassOptions *options, Error *error);

/* Does the arithmetic of float16 and bfloat16 tensors in float32. */
Pass widen_halves;

/* Folds small constants, shares common subexpressions and applies identities. */
Pass simplify;

/* Finds activations, normalization and attention that the exporter spelt out. */
Pass recognize_composites;

/* Keeps tensors in the axis order that their producers and consumers use, so that the transposes
 * around convolutions cancel. */
Pass choose_layout;

/* Computes a constant that repeats itself only once, and drops gathers that take every row in
 * order, so that constants do not grow with the batch. */
Pass narrow_constants;

/* Multiplies the bytes themselves where both operands of a matmul or conv are dequantized. Where a
 * device has no kernels for that, it instead widens the integer products that lowering made. */
Pass use_integers;

/* Makes a transposed conv of dequantized operands an integer conv and an interleaving. */
Pass split_phases;

/* Quantizes before max pools, concats, nearest resizes and movement, rather than after them. */
Pass quantize_early;

bool all_compute_integers(const PassOptions *options);

/* Folds batch norm, other per-channel arithmetic and zero padding into conv and matmul. */
Pass fold_into_weights;

/* Moves a slice before the products whose other rows nothing reads. */
Pass hoist_slices;

/* Takes each max pool of a pyramid from the next smaller one. */
Pass stack_pools;

/* Gives every node a device, cuts the work along the batch axis, and inserts the moves. */
Pass place;

/* Fuses bias, residual, activation and quantization into conv and matmul. */
Pass fuse_epilogues;

/* Joins connected maps into one. */
Pass fuse_maps;

/* Adds up the terms of a gradient that are on one device, and exchanges small gradients between
 * the devices in buckets. */
Pass sum_gradients;

/* Has variables read from, and stored on, the devices that hold them (graph/variable.h). Once a
 * plan has been loaded, confirm_holders makes its graph's choice last. */
Pass hold_variables;
void confirm_holders(const Graph *graph);

/* Rounds up the channels of a convolution that only a map reads, where the device wants that. */
Pass pad_channels;

/* Packs weights as each device's kernels want them. */
Pass pack_weights;

/* Joins a pointwise and a depthwise conv with packed weights, where the device wants that. */
Pass pair_convs;

/* The sum of the devices' work, less what the busiest has beyond `ratio` times the next one's. */
double evenly_spread(const double *work, int device_count, double ratio);

/* Drops, in place, the nodes that no output needs. */
bool remove_dead_code(Graph *graph, Error *error);

#endif
