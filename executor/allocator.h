/* The one way to a device's memory: it counts every byte, and keeps the sum within a limit. */
#ifndef WEFT_EXECUTOR_ALLOCATOR_H
#define WEFT_EXECUTOR_ALLOCATOR_H

#include "kernels/backend.h"

typedef struct {
    Device *device;
    size_t limit, used, peak;
} Allocator;

/* What a weight or an arena of so many bytes takes. */
static inline size_t held_bytes(size_t bytes) {
    return (size_t)round_up(max_int((int64_t)bytes, 1), BUFFER_ALIGNMENT);
}

/* Null, with STATUS_NO_MEMORY, if the bytes would exceed the limit. */
void *allocator_take(Allocator *allocator, size_t bytes, Error *error);

/* `bytes` is what was asked for. */
void allocator_return(Allocator *allocator, void *memory, size_t bytes);

#endif
