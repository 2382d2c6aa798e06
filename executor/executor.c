/* The executor itself: the device memory that all its plans share. */
#include "executor/plan.h"

#include <stdlib.h>

Executor *executor_create(Device *const *devices, int device_count, Evaluator evaluator,
                          Error *error) {
    if (device_count < 1 || device_count > MAX_DEVICES) {
        error_set(error, STATUS_BAD_ARGUMENT, "expected 1 to %d devices, found %d", MAX_DEVICES,
                  device_count);
        return NULL;
    }
    Executor *executor = calloc(1, sizeof *executor);
    if (!executor) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    for (int device = 0; device < device_count; device++) {
        executor->devices[device] = devices[device];
        executor->arenas[device].device = device;
    }
    executor->device_count = device_count;
    executor->evaluator = evaluator;
    executor->weights.devices = executor->devices;
    return executor;
}

static void slot_empty(Executor *executor, Slot *slot) {
    Device *device = executor->devices[slot->device];
    if (slot->memory)
        device->backend->release(device, slot->memory);
    executor->slot_bytes -= slot->capacity;
    slot->memory = NULL;
    slot->capacity = 0;
}

bool slot_reserve(Executor *executor, Slot *slot, size_t bytes, Error *error) {
    if (slot->memory && bytes <= slot->capacity)
        return true;
    slot_empty(executor, slot);
    Device *device = executor->devices[slot->device];
    size_t capacity = bytes > BUFFER_ALIGNMENT ? bytes : BUFFER_ALIGNMENT;
    slot->memory = device->backend->allocate(device, capacity, error);
    if (!slot->memory)
        return false;
    slot->capacity = capacity;
    executor->slot_bytes += capacity;
    return true;
}

void executor_free(Executor *executor) {
    if (!executor)
        return;
    for (int device = 0; device < executor->device_count; device++) {
        slot_empty(executor, &executor->arenas[device]);
        for (Slot *slot = executor->slots[device], *next; slot; slot = next) {
            next = slot->next;
            slot_empty(executor, slot);
            free(slot);
        }
    }
    weight_store_release(&executor->weights);
    free(executor);
}

ExecutorStatistics executor_statistics(const Executor *executor) {
    return (ExecutorStatistics){
        .weights_prepared = executor->weights.prepared,
        .weights_packed = executor->weights.packed,
        .weight_bytes = executor->weights.bytes,
        .arena_bytes = executor->slot_bytes,
    };
}
