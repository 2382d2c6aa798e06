/* What the files that build the placed graph share. Devices are the sharding's busy ones. */
#ifndef WEFT_PASSES_PLACER_H
#define WEFT_PASSES_PLACER_H

#include "passes/sharding.h"

/* One device's part of a partition, in the placed graph. */
typedef struct {
    Dim first, count; /* `first` adds up the counts of the devices before */
    /* Unless the partition is contiguous: a rising int64 for each of the device's things, by which
     * all of them sort; and their positions in that order, once something has asked for those. */
    Value *keys, *positions;
} Share;

typedef struct {
    Rewriter rw;
    Sharding sharding;
    DeviceSet *needs;   /* by value: the devices that need all of it */
    Value **placed;     /* by value and device: its shard, term or replica there */
    Share *shares;      /* by partition and device */
    const Node *reader; /* the old node whose operands are being fetched; null for an output */
} Placer;

static inline Value **slot(const Placer *p, const Value *value, int device) {
    return &p->placed[(size_t)value->id * (size_t)p->sharding.busy_count + (size_t)device];
}

static inline Share *share_of(const Placer *p, const Partition *partition, int device) {
    return &p->shares[(size_t)partition->index * (size_t)p->sharding.busy_count + (size_t)device];
}

/* The nodes built from now on serve the placement, and do no ONNX node's work. `device` may be
 * HOST. */
void serve_on(Placer *p, int device, StateKind state);

/* ---- place_moves.c. The builder shares a move that is asked for twice. ---- */

Value *fetch_whole(Placer *p, const Value *value, int device);
Value *fetch_shard(Placer *p, const Value *value, State state, int device);

/* A device's shard of a new value that the device has whole. */
Value *cut_shard(Placer *p, Value *whole, State state, int device);

/* Null if the partition is contiguous. */
Value *positions_of(Placer *p, const Partition *partition, int device);

/* Adds the value to the graph's outputs. */
void deliver(Placer *p, const Value *output);

/* ---- place_rows.c. Each builds one device's part of a node, the devices in order. ---- */

/* The device reads a lookup's whole column, and keeps the rows whose samples it has. */
void claim_rows(Placer *p, const Node *node, int device);

Value *place_lookup(Placer *p, const Node *node, int device);
Value *place_nonzero(Placer *p, const Node *node, int device);
Value *place_cut(Placer *p, const Node *node, int device);
Value *place_part(Placer *p, const Node *node, int device);
Value *place_join(Placer *p, const Node *node, int device);

/* ---- place.c ---- */

/* The operands as the node's decision wants them, with the builder set to build the node. */
Value **fetch_operands(Placer *p, const Node *node, int device);
void work_on(Placer *p, const Node *node, int device);

#endif
