#include "executor/allocator.h"

#include "executor/executor.h"

#include <stdio.h>

/* Tenths are worked out as integers, since "%f" follows the embedding program's locale. */
ByteText byte_text(size_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    ByteText result;
    size_t unit = 1024;
    int index = 0;
    for (; index + 1 < COUNT_OF(units) && bytes / unit >= 1024; index++)
        unit *= 1024;
    size_t tenths = bytes / unit * 10 + (bytes % unit * 10 + unit / 2) / unit;
    if (bytes < unit)
        (void)snprintf(result.text, sizeof result.text, "%zu bytes", bytes);
    else if (bytes % unit == 0)
        (void)snprintf(result.text, sizeof result.text, "%zu %s", bytes / unit, units[index]);
    else
        (void)snprintf(result.text, sizeof result.text, "%zu.%zu %s", tenths / 10, tenths % 10,
                       units[index]);
    return result;
}

void *allocator_take(Allocator *allocator, size_t bytes, Error *error) {
    Device *device = allocator->device;
    if (bytes > allocator->limit - allocator->used) {
        error_set(error, STATUS_NO_MEMORY,
                  "%s needs %s more, but %s of its memory limit of %s are in use", device->name,
                  byte_text(bytes).text, byte_text(allocator->used).text,
                  byte_text(allocator->limit).text);
        return NULL;
    }
    void *memory = device->backend->allocate(device, bytes, error);
    allocator->used += memory ? bytes : 0;
    if (allocator->used > allocator->peak)
        allocator->peak = allocator->used;
    return memory;
}

void allocator_return(Allocator *allocator, void *memory, size_t bytes) {
    allocator->device->backend->release(allocator->device, memory);
    allocator->used -= bytes;
}
