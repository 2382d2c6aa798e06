/* Builds and frees plans. */
#include "executor/planner.h"

#include <stdlib.h>

void *planner_allocate(Planner *planner, Arena *arena, size_t count, size_t size) {
    void *memory = arena_array(arena, count, size);
    if (!memory)
        (void)FAIL_MEMORY(planner->error);
    return memory;
}

View new_storage(Planner *planner, StorageKind kind, int device, size_t bytes) {
    Storage *storage = PLAN_NEW(planner, Storage, 1);
    if (storage) {
        int id = planner->block->storage_count++;
        *storage = (Storage){.kind = kind, .id = id, .device = device, .bytes = bytes};
    }
    return (View){storage, region_dense(0, bytes)};
}

static bool is_placed(const Planner *planner, const Node *node) {
    const Step *caller = planner->block->caller;
    if (caller)
        return node->device == caller->device || node->op == OP_INPUT;
    if (node->op == OP_INPUT)
        return node->device == HOST;
    if (node->device == HOST)
        return node->op == OP_DEVICE_GATHER || node->op == OP_DEVICE_TRANSFER;
    return node->device >= 0 && node->device < planner->executor->device_count;
}

static bool check_placement(Planner *planner) {
    const Graph *graph = planner->graph;
    int host_results = 0;
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (!is_placed(planner, node)) {
            error_set(planner->error, STATUS_INTERNAL, "it cannot run on device %d", node->device);
            return fail_at_node(planner->error, node);
        }
        host_results += node->device == HOST && node->op != OP_INPUT;
    }
    if (planner->block->caller)
        return true;
    for (int i = 0; i < graph->output_count; i++) {
        const Value *output = graph->outputs[i];
        if (output->node->device != HOST || output->node->op == OP_INPUT || output->uses != 1)
            return FAIL(planner->error, STATUS_INTERNAL,
                        "output %d needs its own Gather or Transfer on the host", i);
    }
    return host_results == graph->output_count ||
           FAIL(planner->error, STATUS_INTERNAL, "a value on the host is not an output");
}

static bool create_events(Planner *planner) {
    for (int index = 0; index < planner->block->step_count; index++) {
        const Step *step = planner->block->steps[index];
        for (int i = 0; i < step->wait_count; i++) {
            Step *awaited = step->waits[i];
            Device *device = planner->executor->devices[awaited->device];
            if (!awaited->event)
                awaited->event = device->backend->event_create(device, planner->error);
            if (!awaited->event)
                return false;
        }
    }
    return true;
}

/* Each run fills in the addresses, since arenas move and the caller's buffers change. */
static Command action_of(const Step *step) {
    if (step->kind == STEP_LAUNCH)
        return (Command){COMMAND_LAUNCH, step->tag, .buffers = {step->inputs, step->outputs}};
    if (step->kind == STEP_COLLECTIVE)
        return (Command){COMMAND_COLLECTIVE, step->tag,
                         .collective = {step->collective, step->source->type.dtype,
                                        step->node->attrs.combine, .to = step->outputs,
                                        .bytes = step->part_bytes}};
    return (Command){COMMAND_COPY, step->tag,
                     .copy = region_copy(step->writes[0].region, step->reads[0].region)};
}

static bool write_commands(Planner *planner) {
    for (int index = 0; index < planner->block->step_count; index++) {
        Step *step = planner->block->steps[index];
        bool acts =
            step->kind == STEP_LAUNCH || step->kind == STEP_COPY || step->kind == STEP_COLLECTIVE;
        step->command_count = step->wait_count + acts + (step->event != NULL);
        Command *command = step->commands = PLAN_NEW(planner, Command, step->command_count);
        if (!command)
            return false;
        for (int i = 0; i < step->wait_count; i++)
            *command++ = (Command){COMMAND_WAIT, step->tag, .event = step->waits[i]->event};
        if (acts) {
            step->action = command++;
            *step->action = action_of(step);
        }
        if (step->event)
            *command = (Command){COMMAND_RECORD, step->tag, .event = step->event};
    }
    return true;
}

/* What an enclosing graph has defined is known from the start. */
static bool start_planner(Planner *planner, const int *outer_size_phases) {
    const Graph *graph = planner->graph;
    Block *block = planner->block;
    int size_count = planner->plan->sizes.count;
    planner->roles = SCRATCH_NEW(planner, Role, graph->node_count);
    planner->has_sizes = SCRATCH_NEW(planner, bool, graph->node_count);
    planner->views = SCRATCH_NEW(planner, View, graph->value_count);
    planner->size_phases = SCRATCH_NEW(planner, int, size_count);
    block->arena_bytes = PLAN_NEW(planner, size_t, planner->executor->device_count);
    block->arenas = PLAN_NEW(planner, char *, planner->executor->device_count);
    if (!planner->roles || !planner->has_sizes || !planner->views || !planner->size_phases ||
        !block->arena_bytes || !block->arenas)
        return false;
    for (int i = 0; i < size_count; i++) {
        bool known = outer_size_phases && outer_size_phases[i] != UNDEFINED_SIZE;
        planner->size_phases[i] = known ? 0 : UNDEFINED_SIZE;
    }
    return true;
}

static bool build_block(Plan *plan, Block *block, const int *outer_size_phases, Error *error) {
    Planner planner = {plan, plan->executor, block, block->graph, error};
    bool ok = start_planner(&planner, outer_size_phases) && check_placement(&planner) &&
              find_weights(&planner) && assign_views(&planner) && make_steps(&planner) &&
              schedule(&planner) && plan_memory(&planner) && create_events(&planner) &&
              write_commands(&planner);
    arena_release(&planner.scratch);
    return ok;
}

static void release_weights(Executor *executor, Block *block) {
    while (block->weight_count > 0)
        weight_release(&executor->weights, block->weights[--block->weight_count]);
}

static void release_block(Executor *executor, Block *block) {
    for (int i = 0; i < block->step_count; i++) {
        const Step *step = block->steps[i];
        for (int which = 0; which < 2; which++)
            if (step->branches[which])
                release_block(executor, step->branches[which]);
        release_cells(step);
        if (step->kernel)
            executor->devices[step->device]->backend->kernel_free(step->kernel);
        if (step->event)
            executor->devices[step->device]->backend->event_free(step->event);
    }
    release_weights(executor, block);
    block->step_count = block->segment_count = 0;
}

/* A node that fails, such as a frozen one on a bad index, matters only if its branch is taken. */
static bool defer_failure(Plan *plan, Block *branch, Error *error) {
    if (error->status != STATUS_BAD_INPUT && error->status != STATUS_BAD_MODEL)
        return false;
    release_block(plan->executor, branch);
    branch->failure = arena_string(&plan->arena, error->message);
    error_clear(error);
    return branch->failure || FAIL_MEMORY(error);
}

bool plan_branch(Planner *parent, Step *step, int which) {
    Block *block = step->branches[which] = PLAN_NEW(parent, Block, 1);
    if (!block)
        return false;
    const Graph *graph = step->node->attrs.branch[which];
    *block = (Block){graph, graph->failure, parent->block, step};
    return block->failure || build_block(parent->plan, block, parent->size_phases, parent->error) ||
           defer_failure(parent->plan, block, parent->error);
}

Plan *plan_draft(Executor *executor, const Graph *graph, Pace pace, Error *error) {
    Plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    plan->executor = executor;
    plan->root.graph = graph;
    plan->pace = pace;
    plan->next = executor->plans;
    executor->plans = plan;
    plan->peers = executor->peers;
    plan->sizes = graph->unit->sizes;
    for (int device = 0; device < executor->device_count; device++)
        plan->next_slot[device] = &executor->slots[device];
    plan->real = ARENA_NEW(&plan->arena, int64_t, plan->sizes.count);
    plan->size_devices = ARENA_NEW(&plan->arena, int, plan->sizes.count);
    for (int i = 0; plan->size_devices && i < plan->sizes.count; i++)
        plan->size_devices[i] = HOST;
    bool allocated = (plan->real && plan->size_devices) || FAIL_MEMORY(error);
    if (allocated && build_block(plan, &plan->root, NULL, error))
        return plan;
    plan_free(plan);
    return NULL;
}

static bool load_block(Plan *plan, Block *block, Error *error) {
    Planner planner = {plan, plan->executor, block, block->graph, error};
    bool ok = load_weights(&planner);
    arena_release(&planner.scratch);
    for (int i = 0; ok && i < block->step_count; i++) {
        for (int which = 0; ok && which < 2; which++) {
            Block *branch = block->steps[i]->branches[which];
            ok = !branch || branch->failure || load_block(plan, branch, error) ||
                 defer_failure(plan, branch, error);
        }
    }
    return ok;
}

static void unload_block(Executor *executor, Block *block) {
    release_weights(executor, block);
    for (int i = 0; i < block->step_count; i++)
        for (int which = 0; which < 2; which++)
            if (block->steps[i]->branches[which])
                unload_block(executor, block->steps[i]->branches[which]);
}

void plan_unload(Plan *plan) {
    unload_block(plan->executor, &plan->root);
    plan->loaded = false;
}

bool plan_load(Plan *plan, Error *error) {
    plan->loaded =
        plan->loaded || (load_variables(plan, error) && load_block(plan, &plan->root, error));
    if (!plan->loaded)
        plan_unload(plan);
    return plan->loaded;
}

Plan *plan_build(Executor *executor, const Graph *graph, Error *error) {
    Plan *plan = plan_draft(executor, graph, (Pace){0}, error);
    if (plan && plan_load(plan, error))
        return plan;
    plan_free(plan);
    return NULL;
}

const int64_t *plan_sizes(const Plan *plan) {
    return plan->real;
}

void plan_free(Plan *plan) {
    if (!plan)
        return;
    Plan **link = &plan->executor->plans;
    while (*link != plan)
        link = &(*link)->next;
    *link = plan->next;
    release_block(plan->executor, &plan->root);
    arena_release(&plan->arena);
    free(plan);
}
