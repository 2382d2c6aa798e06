#include "executor/weights.h"

#include <stdlib.h>

enum { SMALL_WEIGHT_BYTES = 64 << 10, FIRST_BUCKET_COUNT = 256 };

typedef struct WeightMemory {
    char *memory;
    size_t bytes;
    int users;
} WeightMemory;

static Weight **bucket_of(const WeightStore *store, Hash key) {
    return &store->buckets[key.low & (store->bucket_count - 1)];
}

Weight *weight_find(const WeightStore *store, Hash key, int device) {
    if (store->count == 0)
        return NULL;
    for (Weight *weight = *bucket_of(store, key); weight; weight = weight->next)
        if (hash_equal(weight->key, key) && (device == ANY_DEVICE || weight->device == device))
            return weight;
    return NULL;
}

static void append(WeightStore *store, Weight *weight) {
    Weight **link = bucket_of(store, weight->key);
    while (*link)
        link = &(*link)->next;
    weight->next = NULL;
    *link = weight;
}

static bool add_buckets(WeightStore *store) {
    Weight **old = store->buckets;
    size_t old_count = store->bucket_count;
    size_t count = old_count ? 2 * old_count : FIRST_BUCKET_COUNT;
    Weight **buckets = (Weight **)calloc(count, sizeof(Weight *));
    if (!buckets)
        return false;
    store->buckets = buckets;
    store->bucket_count = count;
    for (size_t i = 0; i < old_count; i++) {
        for (Weight *weight = old[i], *next; weight; weight = next) {
            next = weight->next;
            append(store, weight);
        }
    }
    free((void *)old);
    return true;
}

Weight *weight_add(WeightStore *store, Hash key, int device, size_t bytes, Error *error) {
    bool has_room = store->count < store->bucket_count || add_buckets(store);
    Weight *weight = has_room ? malloc(sizeof *weight) : NULL;
    if (!weight) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    *weight = (Weight){.key = key, .device = device, .references = 1, .bytes = bytes};
    append(store, weight);
    store->count++;
    return weight;
}

static WeightMemory *allocate(WeightStore *store, int index, size_t bytes, Error *error) {
    WeightMemory *allocation = malloc(sizeof *allocation);
    if (!allocation) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    *allocation = (WeightMemory){allocator_take(&store->allocators[index], bytes, error), bytes, 0};
    if (!allocation->memory) {
        free(allocation);
        return NULL;
    }
    store->bytes += bytes;
    return allocation;
}

static void settle(Weight *weight, WeightMemory *allocation, size_t offset) {
    weight->allocation = allocation;
    weight->memory = allocation->memory + offset;
    allocation->users++;
}

static bool lacks_memory(const Weight *weight, int device) {
    return weight->device == device && !weight->allocation;
}

bool weights_allocate(WeightStore *store, int device, Weight *const *weights, int count,
                      Error *error) {
    size_t small_bytes = 0;
    for (int i = 0; i < count; i++) {
        if (!lacks_memory(weights[i], device))
            continue;
        if (weights[i]->bytes <= SMALL_WEIGHT_BYTES) {
            small_bytes += held_bytes(weights[i]->bytes);
            continue;
        }
        WeightMemory *own = allocate(store, device, held_bytes(weights[i]->bytes), error);
        if (!own)
            return false;
        settle(weights[i], own, 0);
    }

    WeightMemory *shared = NULL;
    size_t offset = 0;
    for (int i = 0; i < count; i++) {
        if (!lacks_memory(weights[i], device))
            continue;
        shared = shared ? shared : allocate(store, device, small_bytes, error);
        if (!shared)
            return false;
        settle(weights[i], shared, offset);
        offset += held_bytes(weights[i]->bytes);
    }
    return true;
}

void weight_release(WeightStore *store, Weight *weight) {
    if (--weight->references > 0)
        return;
    Weight **link = bucket_of(store, weight->key);
    while (*link != weight)
        link = &(*link)->next;
    *link = weight->next;
    store->count--;

    WeightMemory *allocation = weight->allocation;
    if (allocation && --allocation->users == 0) {
        allocator_return(&store->allocators[weight->device], allocation->memory, allocation->bytes);
        store->bytes -= allocation->bytes;
        free(allocation);
    }
    free(weight);
}

void weight_store_release(WeightStore *store) {
    free((void *)store->buckets);
}
