/* A plan across ranks: what this rank keeps of it, and when the ranks meet.
 *
 * Every rank makes the steps of all devices, so all give each step the same phase. They meet before
 * a phase that needs sizes which one of them has read, and again before its messages or
 * collectives, once their buffers are reserved. So all know the same sizes and failures, and leave
 * out the same ones. */
#include "executor/planner.h"

#include "graph/strings.h"

#include <stdlib.h>
#include <string.h>

void executor_join(Executor *executor, Peers *peers) {
    executor->peers = peers;
}

void executor_watch(Executor *executor, Watch *watch) {
    executor->watch = watch;
    for (int device = 0; device < executor->device_count; device++)
        executor->devices[device]->interrupt = watch ? &watch->interrupt : NULL;
}

void plan_try_again(Plan *plan) {
    if (plan->peers)
        peers_start(plan->peers);
}

Hash plan_fingerprint(const Plan *plan) {
    return plan->fingerprint;
}

static int64_t number_in(Statement statement, int index) {
    int64_t number;
    memcpy(&number, statement.data + (size_t)index * sizeof number, sizeof number);
    return number;
}

/* ---- Planning ---- */

static bool spans_ranks(const Step *step) {
    return step_is_message(step) || step->kind == STEP_COLLECTIVE;
}

static int count_phases(const Planner *planner) {
    int last = 0;
    for (int i = 0; i < planner->block->step_count; i++)
        last = (int)max_int(last, planner->block->steps[i]->phase);
    /* A size is known one phase after the step that defines it. */
    return last + 2;
}

static bool find_meetings(Planner *planner) {
    Plan *plan = planner->plan;
    const Block *block = planner->block;
    plan->moment_count = moment_of_sizes(count_phases(planner));
    plan->meets = PLAN_NEW(planner, bool, plan->moment_count);
    plan->progress = PLAN_NEW(planner, int64_t, 1 + plan->sizes.count);
    plan->messages = PLAN_NEW(planner, Message, block->step_count);
    plan->stagings = PLAN_NEW(planner, Command, block->step_count);
    if (!plan->meets || !plan->progress || !plan->messages || !plan->stagings)
        return false;
    for (int i = 0; i < plan->sizes.count; i++)
        if (plan->size_devices[i] != HOST)
            plan->meets[moment_of_sizes(planner->size_phases[i])] = true;
    for (int i = 0; i < block->step_count; i++)
        if (spans_ranks(block->steps[i]))
            plan->meets[moment_of_messages(block->steps[i]->phase)] = true;
    /* A rank may have been fed strings that the others lack. */
    for (int i = 0; i < block->graph->input_count; i++)
        plan->meets[0] |= block->graph->inputs[i]->type.dtype == DTYPE_STRING;
    plan->meets[plan->moment_count - 1] = true;
    return true;
}

static void take_fingerprint(Plan *plan) {
    Hash *hash = &plan->fingerprint;
    hash_bytes(hash, plan->meets, (size_t)plan->moment_count);
    hash_bytes(hash, plan->size_devices, (size_t)plan->sizes.count * sizeof(int));
    for (int i = 0; i < plan->root.step_count; i++) {
        const Step *step = plan->root.steps[i];
        int64_t facts[] = {step->tag, step->phase, step->device, (int64_t)step->bytes};
        if (spans_ranks(step))
            hash_bytes(hash, facts, sizeof facts);
        if (step->kind == STEP_COLLECTIVE)
            hash_bytes(hash, &step->part_bytes[step->device], sizeof(size_t));
    }
}

static void keep_local_steps(const Plan *plan, Step **steps, int *count) {
    int kept = 0;
    for (int i = 0; i < *count; i++)
        if (is_local(plan, steps[i]->device))
            steps[kept++] = steps[i];
    *count = kept;
}

static void keep_local_weights(const Plan *plan, Block *block) {
    int kept = 0;
    for (int i = 0; i < block->use_count; i++)
        if (is_local(plan, block->uses[i].storage->device))
            block->uses[kept++] = block->uses[i];
    block->use_count = kept;
}

bool divide_among_ranks(Planner *planner) {
    Plan *plan = planner->plan;
    Block *block = planner->block;
    if (!plan->peers || block->caller)
        return true;
    plan->all_steps = PLAN_NEW(planner, Step *, block->step_count);
    if (!plan->all_steps || !find_meetings(planner))
        return false;
    take_fingerprint(plan);
    for (; plan->all_step_count < block->step_count; plan->all_step_count++)
        plan->all_steps[plan->all_step_count] = block->steps[plan->all_step_count];
    keep_local_steps(plan, block->steps, &block->step_count);
    for (int i = 0; i < block->step_count; i++)
        keep_local_steps(plan, block->steps[i]->after, &block->steps[i]->after_count);
    keep_local_weights(plan, block);
    return true;
}

/* How a device's needs travel. A node of a branch travels as none. */
enum { NEED_WEIGHTS, NEED_ARENA, NEED_NODE, NEED_NODE_BYTES, NEED_END };

bool share_needs(const Plan *plan, MemoryNeeds *needs, Error *error) {
    if (!plan->peers)
        return true;
    const Graph *graph = plan->root.graph;
    int device_count = plan->executor->device_count;
    int64_t numbers[MAX_DEVICES][NEED_END];
    for (int device = 0; device < device_count; device++) {
        const Node *node = needs[device].largest_node;
        bool is_outermost = node && node->id < graph->node_count && graph->nodes[node->id] == node;
        numbers[device][NEED_WEIGHTS] = (int64_t)needs[device].weights;
        numbers[device][NEED_ARENA] = (int64_t)needs[device].arena;
        numbers[device][NEED_NODE] = is_outermost ? node->id : -1;
        numbers[device][NEED_NODE_BYTES] = (int64_t)needs[device].largest_node_bytes;
    }
    Statement mine = {(const char *)numbers, (size_t)device_count * sizeof numbers[0]};
    const Statement *all = peers_meet(plan->peers, TOPIC_NEEDS, true, mine, error);
    for (int device = 0; all && device < device_count; device++) {
        Statement owner = all[rank_of_device(plan, device)];
        int64_t node = number_in(owner, device * NEED_END + NEED_NODE);
        needs[device] = (MemoryNeeds){
            .weights = (size_t)number_in(owner, device * NEED_END + NEED_WEIGHTS),
            .arena = (size_t)number_in(owner, device * NEED_END + NEED_ARENA),
            .largest_node = node >= 0 && node < graph->node_count ? graph->nodes[node] : NULL,
            .largest_node_bytes = (size_t)number_in(owner, device * NEED_END + NEED_NODE_BYTES),
        };
    }
    return all != NULL;
}

/* ---- Running ---- */

bool fail_at_silent_rank(const Plan *plan, int phase, Error *error) {
    int rank = peers_silent_rank(plan->peers);
    const Node *awaited = NULL;
    for (int i = 0; rank >= 0 && i < plan->all_step_count; i++) {
        const Step *step = plan->all_steps[i];
        if (step->phase <= phase && step->node->origins.count > 0 &&
            rank_of_device(plan, step->device) == rank)
            awaited = step->node;
    }
    return awaited ? fail_at_node(error, awaited) : false;
}

bool hold_meeting(Plan *plan, int moment, bool ok, int *failed_tag, Error *error) {
    size_t size_bytes = (size_t)plan->sizes.count * sizeof(int64_t);
    plan->progress[0] = *failed_tag;
    memcpy(plan->progress + 1, plan->real, size_bytes);
    Statement mine = {(const char *)plan->progress, sizeof(int64_t) + size_bytes};
    Strings *strings = plan->executor->strings;
    bool has_news = ok && strings && strings->shared_count < strings->count;
    char *longer = has_news ? statement_with_strings(strings, &mine) : NULL;
    ok = ok && (!has_news || longer || FAIL_MEMORY(error));
    const Statement *all = peers_meet(plan->peers, TOPIC_STEPS, ok, mine, error);
    for (int rank = 0; all && strings && rank < plan_rank_count(plan); rank++)
        learn_strings(strings, all[rank], sizeof(int64_t) + size_bytes);
    free(longer);
    if (!all)
        return fail_at_silent_rank(plan, phase_of_moment(moment), error);
    for (int rank = 0; rank < plan_rank_count(plan); rank++)
        *failed_tag = (int)min_int(*failed_tag, number_in(all[rank], 0));
    for (int i = 0; i < plan->sizes.count; i++)
        if (plan->size_devices[i] != HOST)
            plan->real[i] = number_in(all[rank_of_device(plan, plan->size_devices[i])], 1 + i);
    sizes_evaluate(&plan->sizes, plan->real);
    return true;
}
