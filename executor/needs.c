/* What a plan will take of each device's memory, known before any weight is computed. */
#include "executor/plan.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Arena arena;
    WeightUse *uses; /* of the plan's blocks together */
    int use_count, use_capacity;
    MemoryNeeds *needs;
} Survey;

static size_t bytes_on(int device, const View *views, int count) {
    size_t bytes = 0;
    for (int i = 0; i < count; i++) {
        const Storage *storage = views[i].storage;
        bool counts = storage && storage->device == device &&
                      (storage->kind == STORAGE_ARENA || storage->kind == STORAGE_WEIGHT) &&
                      views[i].region.row_bytes != UNKNOWN_BYTES;
        for (int earlier = 0; counts && earlier < i; earlier++)
            counts = views[earlier].storage != storage ||
                     !region_equal(views[earlier].region, views[i].region);
        bytes += counts ? region_bytes(views[i].region) : 0;
    }
    return bytes;
}

static void note_launch(MemoryNeeds *needs, const Step *step) {
    size_t bytes = bytes_on(step->device, step->reads, step->read_count) +
                   bytes_on(step->device, step->writes, step->write_count);
    if (bytes > needs->largest_node_bytes) {
        needs->largest_node = step->node;
        needs->largest_node_bytes = bytes;
    }
}

static bool survey_block(Survey *survey, const Block *block) {
    for (int i = 0; !block->failure && i < block->use_count; i++) {
        if (!arena_grow(&survey->arena, &survey->uses, survey->use_count, &survey->use_capacity,
                        sizeof(WeightUse)))
            return false;
        survey->uses[survey->use_count++] = block->uses[i];
    }
    for (int i = 0; i < block->step_count; i++) {
        const Step *step = block->steps[i];
        if (step->kind == STEP_LAUNCH)
            note_launch(&survey->needs[step->device], step);
        for (int which = 0; which < 2 && step->branches[which]; which++)
            if (!survey_block(survey, step->branches[which]))
                return false;
    }
    return true;
}

static int compare_uses(const void *left, const void *right) {
    const WeightUse *a = left, *b = right;
    int order = memcmp(&a->key, &b->key, sizeof a->key);
    return order != 0 ? order : a->storage->device - b->storage->device;
}

/* The store keeps one entry for a key and a device, however many values have them. */
static void add_weights(Survey *survey) {
    if (survey->use_count > 0)
        qsort(survey->uses, (size_t)survey->use_count, sizeof(WeightUse), compare_uses);
    for (int i = 0; i < survey->use_count; i++) {
        const WeightUse *use = &survey->uses[i];
        if (i == 0 || compare_uses(use - 1, use) != 0)
            survey->needs[use->storage->device].weights += held_bytes(use->storage->bytes);
    }
}

/* The optimizer's plans share the arena, and compute a weight's new value there. */
static size_t update_bytes(const Variable *leader) {
    enum { SCALARS = 2048 };
    return leader->gradient ? held_bytes(tensor_bytes(&leader->initial.tensor) + SCALARS) : 0;
}

/* With each come those that it leads, such as the optimizer's state. */
static void add_variables(const Block *block, MemoryNeeds *needs) {
    for (const VariableUse *use = block->variables; use < block->variables + block->variable_count;
         use++) {
        const VariableUse *earlier = block->variables;
        while (earlier->variable->leader != use->variable->leader ||
               earlier->storage->device != use->storage->device)
            earlier++;
        if (earlier != use)
            continue;
        const Variable *leader = use->variable->leader;
        MemoryNeeds *own = &needs[use->storage->device];
        own->weights += leader->group_bytes;
        own->arena = own->arena > update_bytes(leader) ? own->arena : update_bytes(leader);
    }
}

bool plan_needs(const Plan *plan, MemoryNeeds *needs, Error *error) {
    for (int device = 0; device < plan->executor->device_count; device++)
        needs[device] = (MemoryNeeds){.arena = held_bytes(plan->root.arena_bytes[device])};
    if (plan->root.variables)
        add_variables(&plan->root, needs);
    Survey survey = {.needs = needs};
    bool complete = survey_block(&survey, &plan->root);
    if (complete)
        add_weights(&survey);
    arena_release(&survey.arena);
    return (complete || FAIL_MEMORY(error)) && share_needs(plan, needs, error);
}
