/* Batches in pieces, and graphs in stages (docs/memory.md).
 *
 * A graph in pieces is a placed graph whose device numbers stand for the pieces of the batch.
 * `place` makes one from a graph for the whole batch, and `repeat_piece` from a graph for one
 * piece. `assign_devices` then puts it on the real devices. */
#ifndef WEFT_PASSES_PIECES_H
#define WEFT_PASSES_PIECES_H

#include "graph/descriptor.h"
#include "passes/step_roles.h"

/* Nodes that do the work of an ONNX node whose name matches the glob run on the device. */
typedef struct {
    const char *pattern;
    int device;
} Pin;

bool pin_matches(const Pin *pin, const struct SourceNode *source);

/* The nodes whose anchors lie in a range. It is empty if the graph has too few. */
typedef struct {
    int first_node;
    const struct SourceNode *begins_with; /* may be null */
    double share;                         /* of the work */
    double bytes;                         /* an estimate of the memory that it takes */
} Stage;

/* Stage s of piece p runs on device (p % replica_count) * stage_count + s. */
typedef struct Assignment {
    int stage_count, replica_count;
    double room[MAX_DEVICES]; /* by stage: the memory that it may take */
    bool leanest;             /* cut for the least memory, not for speed */
    const Pin *pins;          /* a later one overrides an earlier one */
    int pin_count;
    Stage stages[MAX_DEVICES]; /* assign_devices fills these in */
} Assignment;

/* Carries out options->assignment. The pieces on a device share their weights, and follow one
 * another as far as the graph allows. */
Pass assign_devices;

/* Fills in the stages: balanced within their room, with few bytes between them. */
bool cut_stages(const Graph *graph, const StepRole *roles, const int *anchors,
                Assignment *assignment, Error *error);

/* The nodes of a graph in pieces, each piece as early as those before it allow. The array comes
 * from the arena; null if memory runs out. */
const Node **order_by_piece(const Graph *graph, const StepRole *roles, Arena *arena);

/* Rearranges that order so that each stage of a training pipeline alternates between a forward pass
 * and a backward one. `homes` has each node's device. False if memory runs out. */
bool interleave_passes(const Graph *graph, const StepRole *roles, const Assignment *assignment,
                       const int *homes, const Node **order, Arena *arena);

/* Copies a graph that is not placed once for each of options->device_count pieces. The result has
 * the inputs of the first piece, then those of the second and so on, and likewise the outputs. In
 * training, each piece draws its own random numbers, and a variable gets the mean of their values.
 */
Pass repeat_piece;

/* How the pieces' results make up an output. */
typedef struct {
    enum {
        JOIN_ONCE,    /* they are all the same */
        JOIN_SAMPLES, /* along `axis`, which is [outer, samples, inner] */
        JOIN_ROWS,    /* along `axis`, whose length differs from piece to piece */
        JOIN_STACK,   /* along a new first axis */
    } kind;
    int axis;
    int64_t outer;
    /* Of JOIN_ROWS: the positions along `column_axis` that hold a sample's index, as a mask. With
     * NO_AXIS, bit 0 stands for all the elements. */
    int column_axis;
    uint64_t index_columns;
} Join;

/* The first piece of a graph in three pieces, as a graph that is not placed, provided that any
 * other range of as many samples can be computed by that same graph. The first two pieces must be
 * equally long. It fills in a join for each output.
 *
 * Gives null with STATUS_UNSUPPORTED if a sample's results depend on others or on its position. */
Graph *extract_piece(const Graph *graph, Join *joins, Error *error);

/* Whether the elements at these positions are all the index of a sample in a batch of `samples`,
 * as NonZero and NonMaxSuppression give it. */
enum { ANY_POSITION = -1 };
bool holds_sample_index(const Value *value, const int64_t *positions, int64_t samples);

static inline bool is_move(const Node *node) {
    return op_descriptor(node->op)->flags & OP_IS_MOVE;
}

static inline bool is_frozen(const Node *node) {
    return node->output_count > 0 && node->outputs->frozen;
}

#endif
