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
        executor->allocators[device] = (Allocator){devices[device], SIZE_MAX};
        executor->arenas[device].device = device;
    }
    executor->device_count = device_count;
    executor->evaluator = evaluator;
    executor->weights.allocators = executor->variables.allocators = executor->allocators;
    return executor;
}

void slot_empty(Executor *executor, Slot *slot) {
    if (slot->memory)
        allocator_return(&executor->allocators[slot->device], slot->memory, slot->capacity);
    executor->slot_bytes -= slot->capacity;
    slot->memory = NULL;
    slot->capacity = 0;
}

bool slot_reserve(Executor *executor, Slot *slot, size_t bytes, Error *error) {
    if (slot->memory && bytes <= slot->capacity)
        return true;
    slot_empty(executor, slot);
    size_t capacity = held_bytes(bytes);
    slot->memory = allocator_take(&executor->allocators[slot->device], capacity, error);
    if (!slot->memory)
        return false;
    slot->capacity = capacity;
    executor->slot_bytes += capacity;
    return true;
}

void executor_limit_memory(Executor *executor, int device, size_t bytes) {
    executor->allocators[device].limit = bytes;
}

size_t executor_peak_bytes(const Executor *executor, int device) {
    return executor->allocators[device].peak;
}

void executor_clear(Executor *executor) {
    for (Plan *plan = executor->plans; plan; plan = plan->next)
        plan_unload(plan);
    for (int device = 0; device < executor->device_count; device++) {
        slot_empty(executor, &executor->arenas[device]);
        for (Slot *slot = executor->slots[device]; slot; slot = slot->next)
            slot_empty(executor, slot);
    }
}

void executor_free(Executor *executor) {
    if (!executor)
        return;
    team_disband(executor, false);
    executor_clear(executor);
    for (int device = 0; device < executor->device_count; device++) {
        for (Slot *slot = executor->slots[device], *next; slot; slot = next) {
            next = slot->next;
            free(slot);
        }
    }
    weight_store_release(&executor->weights);
    release_variables(executor);
    free(executor->staging);
    free(executor);
}

ExecutorStatistics executor_statistics(const Executor *executor) {
    return (ExecutorStatistics){
        .weights_prepared = executor->weights.prepared,
        .weights_packed = executor->weights.packed,
        .weight_bytes = executor->weights.bytes + executor->variables.bytes,
        .arena_bytes = executor->slot_bytes,
    };
}
