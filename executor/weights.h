/* The weight store: frozen values in device memory, found by what they are computed from. */
#ifndef WEFT_EXECUTOR_WEIGHTS_H
#define WEFT_EXECUTOR_WEIGHTS_H

#include "executor/allocator.h"
#include "graph/descriptor.h"

typedef struct Weight {
    Hash key;
    int device;
    int references;
    bool filled;
    size_t bytes;
    char *memory;
    struct WeightMemory *allocation;
    struct Weight *next; /* in its bucket */
} Weight;

/* Empty and ready once `allocators` is set. */
typedef struct {
    Allocator *allocators; /* by device */
    Weight **buckets;
    size_t bucket_count, count;
    size_t bytes;     /* of device memory */
    int64_t prepared; /* entries filled from parameters so far */
    int64_t packed;   /* entries filled with packed values so far */
} WeightStore;

enum { ANY_DEVICE = -2 };

/* With ANY_DEVICE, the oldest entry that has the key. Null if there is none. */
Weight *weight_find(const WeightStore *store, Hash key, int device);

/* A new entry with one reference and no memory yet. */
Weight *weight_add(WeightStore *store, Hash key, int device, size_t bytes, Error *error);

/* Gives memory to those of the entries that are on the device and have none. The small ones share
 * one allocation, which lasts as long as any of them. */
bool weights_allocate(WeightStore *store, int device, Weight *const *weights, int count,
                      Error *error);

/* Drops one reference, and the entry with the last. */
void weight_release(WeightStore *store, Weight *weight);

/* All entries must have been released. */
void weight_store_release(WeightStore *store);

#endif
