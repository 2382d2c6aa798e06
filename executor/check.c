/* Proves a plan free of races, and that every read finds the bytes that were meant for it.
 *
 * It trusts neither the scheduler nor the memory plan. It replays the commands as the devices would
 * see them to find what happens before what, and compares the byte ranges that they touch. */
#include "executor/plan.h"

typedef struct {
    const Step *step;
    const Storage *storage;
    Region region;  /* within the space */
    int lane, time; /* `time` counts the actions of the lane */
    bool writes;
    bool intact; /* a write whose bytes no other has touched since */
} Access;

/* Memory in which storages can overlap, with the accesses that later ones may conflict with. */
typedef struct {
    Access *accesses;
    int count, capacity;
} Space;

typedef struct {
    const Event *event;
    int *clock;
} Record;

typedef struct {
    const Plan *plan;
    const Block *block;
    Error *error;
    Arena arena;
    Space *spaces; /* the arenas, the slots, then one for each storage */
    int lane_count, lanes_per_device;
    int *clocks;     /* by lane and lane: the actions of the second that the first comes after */
    Record *records; /* a hash table */
    size_t record_capacity;
    const Step *latest_members[MAX_DEVICES];
} Checker;

static int *lane_clock(const Checker *checker, int lane) {
    return checker->clocks + (size_t)lane * (size_t)checker->lane_count;
}

static bool fail_at_step(Checker *checker, const Step *step, const char *fault) {
    error_set(checker->error, STATUS_INTERNAL, "step %d %s", step->index, fault);
    return fail_at_node(checker->error, step->node);
}

/* ---- Order ---- */

static Record *record_of(const Checker *checker, const Event *event) {
    size_t at = (size_t)((uintptr_t)event * UINT64_C(0x9E3779B97F4A7C15) >> 32);
    for (;; at++) {
        Record *record = &checker->records[at % checker->record_capacity];
        if (!record->event || record->event == event)
            return record;
    }
}

static void raise_clock(const Checker *checker, int *clock, const int *other) {
    for (int lane = 0; lane < checker->lane_count; lane++)
        clock[lane] = (int)max_int(clock[lane], other[lane]);
}

static bool replay_record(Checker *checker, const Event *event, int lane) {
    Record *record = record_of(checker, event);
    record->event = event;
    record->clock = arena_copy(&checker->arena, lane_clock(checker, lane),
                               (size_t)checker->lane_count * sizeof(int));
    return record->clock || FAIL_MEMORY(checker->error);
}

static bool replay_wait(Checker *checker, const Step *step, const Event *event, int lane) {
    const Record *record = record_of(checker, event);
    if (!record->event)
        return fail_at_step(checker, step, "waits for an event that has not been recorded");
    raise_clock(checker, lane_clock(checker, lane), record->clock);
    return true;
}

/* The host waits for all devices and messages. */
static void replay_finish(Checker *checker) {
    for (int lane = 0; lane < checker->lane_count; lane++)
        lane_clock(checker, lane)[lane]++;
    for (int lane = 0; lane < checker->lane_count; lane++)
        for (int other = 0; other < checker->lane_count; other++)
            lane_clock(checker, lane)[other] = lane_clock(checker, other)[other];
}

/* ---- Bytes ---- */

static Space *space_of(const Checker *checker, const Storage *storage) {
    const Executor *executor = checker->plan->executor;
    if (storage->kind == STORAGE_ARENA)
        return &checker->spaces[storage->device];
    if (storage->kind == STORAGE_SLOT)
        return &checker->spaces[executor->device_count + storage->slot->number];
    return &checker->spaces[executor->device_count + executor->slot_count + storage->id];
}

static bool is_written(const Space *space, const Storage *storage, Region region) {
    size_t bytes = 0;
    for (int i = 0; i < space->count; i++)
        if (space->accesses[i].intact && space->accesses[i].storage == storage)
            bytes += region_overlap(space->accesses[i].region, region);
    return bytes == region_bytes(region);
}

/* Shrinks an old access to the bytes for which the new one, which follows it, cannot stand in.
 * False if there are none. */
static bool still_matters(Access *old, const Access *access) {
    if (!access->writes)
        return old->writes || !region_equal(old->region, access->region);
    if (!region_is_dense(access->region))
        return !region_equal(old->region, access->region);
    size_t start = old->region.offset, end = region_end(old->region);
    bool covers_start = access->region.offset <= start;
    bool covers_end = region_end(access->region) >= end;
    if (covers_start && covers_end)
        return false;
    if (region_is_dense(old->region) && (covers_start || covers_end)) {
        start = covers_start ? region_end(access->region) : start;
        end = covers_end ? access->region.offset : end;
        old->region = region_dense(start, end - start);
    }
    return true;
}

static bool fail_for_race(Checker *checker, const Access *old, const Access *access) {
    error_set(checker->error, STATUS_INTERNAL, "step %d %s bytes that step %d may still be %s",
              access->step->index, access->writes ? "writes" : "reads", old->step->index,
              old->writes ? "writing" : "reading");
    return fail_at_node(checker->error, access->step->node);
}

static bool add_access(Checker *checker, Space *space, const Access *access) {
    const int *clock = lane_clock(checker, access->lane);
    int kept = 0;
    for (int i = 0; i < space->count; i++) {
        Access old = space->accesses[i];
        bool overlaps = region_overlap(old.region, access->region) > 0;
        bool ordered = old.time <= clock[old.lane];
        if (overlaps && !ordered && (old.writes || access->writes))
            return fail_for_race(checker, &old, access);
        old.intact = old.intact && !(overlaps && access->writes);
        if (!overlaps || !ordered || still_matters(&old, access))
            space->accesses[kept++] = old;
    }
    if (!arena_grow(&checker->arena, (void *)&space->accesses, kept, &space->capacity,
                    sizeof(Access)))
        return FAIL_MEMORY(checker->error);
    space->accesses[kept] = *access;
    space->count = kept + 1;
    return true;
}

static bool is_in_bounds(const Checker *checker, View view) {
    const Storage *storage = view.storage;
    if (region_end(view.region) > storage->bytes)
        return false;
    return storage->kind != STORAGE_ARENA ||
           storage->offset + storage->bytes <= checker->block->arena_bytes[storage->device];
}

/* Only copies and the operators that move data may touch the memory of another device, and only
 * on their own rank. */
static bool is_in_reach(const Checker *checker, const Step *step, const Storage *storage) {
    if (storage->device != HOST && !is_local(checker->plan, storage->device))
        return false;
    if (step->kind == STEP_COLLECTIVE)
        return storage->device == step->device;
    if (step->kind != STEP_LAUNCH || (op_descriptor(step->node->op)->flags & OP_IS_MOVE))
        return true;
    const Target *target = checker->plan->executor->devices[step->device]->target;
    return storage->device == HOST ? target->reaches_host_memory : storage->device == step->device;
}

static bool check_view(Checker *checker, Access access, View view) {
    const Storage *storage = view.storage;
    if (!storage || region_bytes(view.region) == 0 || storage->bytes == 0)
        return true;
    if (!is_in_bounds(checker, view))
        return fail_at_step(checker, access.step, "reaches outside its buffer");
    if (!is_in_reach(checker, access.step, storage))
        return fail_at_step(checker, access.step, "touches the memory of another device");
    if (storage->kind == STORAGE_WEIGHT || storage->kind == STORAGE_INPUT)
        return !access.writes || fail_at_step(checker, access.step, "writes an input or a weight");

    Space *space = space_of(checker, storage);
    access.storage = storage;
    access.region = view.region;
    access.region.offset += storage->offset;
    access.intact = access.writes;
    if (!add_access(checker, space, &access))
        return false;
    return access.writes || storage->kind == STORAGE_VARIABLE ||
           is_written(space, storage, access.region) ||
           fail_at_step(checker, access.step, "reads bytes that are unwritten or overwritten");
}

static bool replay_action(Checker *checker, const Step *step, int lane) {
    Access access = {.step = step, .lane = lane, .time = lane_clock(checker, lane)[lane] + 1};
    for (int i = 0; i < step->read_count; i++)
        if (!check_view(checker, access, step->reads[i]))
            return false;
    access.writes = true;
    for (int i = 0; i < step->write_count; i++)
        if (!check_view(checker, access, step->writes[i]))
            return false;
    /* The messages of a segment are in no order. */
    lane_clock(checker, lane)[lane] += !step_is_message(step);
    return true;
}

/* ---- Collectives ---- */

static bool are_fellow_members(const Step *step, const Step *next) {
    return next->kind == STEP_COLLECTIVE && step->kind == STEP_COLLECTIVE &&
           next->device == step->device + 1 && next->tag == step->tag &&
           next->phase == step->phase && next->collective == step->collective;
}

/* Every rank has the same graph, so those that keep to its order have the same order. */
static bool check_member(Checker *checker, const Step *step) {
    const Block *block = checker->block;
    const Step *latest = checker->latest_members[step->device];
    checker->latest_members[step->device] = step;
    if (block->caller)
        return fail_at_step(checker, step, "is a collective in a branch, which one device runs");
    if (latest && (latest->tag >= step->tag || latest->stream != step->stream))
        return fail_at_step(checker, step, "is a collective out of order or on another stream");
    int before = step->index - 1, after = step->index + 1;
    if ((has_member_beside(checker->plan, step, -1) &&
         (before < 0 || !are_fellow_members(block->steps[before], step))) ||
        (has_member_beside(checker->plan, step, 1) &&
         (after == block->step_count || !are_fellow_members(step, block->steps[after]))))
        return fail_at_step(checker, step, "is a collective that another device lacks");
    return true;
}

/* ---- Blocks ---- */

static bool check_block(const Plan *plan, const Block *block, Error *error);

static bool replay_command(Checker *checker, const Step *step, const Command *command, int lane) {
    if (command->kind == COMMAND_WAIT)
        return replay_wait(checker, step, command->event, lane);
    if (command->kind == COMMAND_RECORD)
        return replay_record(checker, command->event, lane);
    return replay_action(checker, step, lane);
}

static bool replay_step(Checker *checker, const Step *step) {
    int lane = step->device * checker->lanes_per_device + step->stream;
    if (step->kind == STEP_COLLECTIVE && !check_member(checker, step))
        return false;
    for (int i = 0; i < step->command_count; i++)
        if (!replay_command(checker, step, &step->commands[i], lane))
            return false;
    if (step->kind != STEP_BRANCH)
        return !(step_is_message(step) || step_stands_alone(step)) ||
               replay_action(checker, step, lane);
    for (int which = 0; which < node_graph_count(step->node); which++) {
        const Block *branch = step->branches[which];
        if (branch->failure)
            continue;
        if (branch->arena_bytes[step->device] > step->writes[step->write_count - 1].storage->bytes)
            return fail_at_step(checker, step, "has too little workspace for its branch");
        if (!check_block(checker->plan, branch, checker->error))
            return fail_at_node(checker->error, step->node);
    }
    return replay_action(checker, step, lane);
}

static bool replay_block(Checker *checker) {
    const Block *block = checker->block;
    for (int s = 0; s < block->segment_count; s++) {
        for (int i = block->segments[s].first; i < block->segments[s].end; i++)
            if (!replay_step(checker, block->steps[i]))
                return false;
        replay_finish(checker);
    }
    for (int i = 0; i < block->graph->output_count; i++) {
        const Storage *output = block->outputs[i];
        if (!is_written(space_of(checker, output), output, region_dense(0, output->bytes)))
            return FAIL(checker->error, STATUS_INTERNAL, "output %d is not wholly written", i);
    }
    return true;
}

static bool check_block(const Plan *plan, const Block *block, Error *error) {
    const Executor *executor = plan->executor;
    Checker checker = {plan, block, error};
    for (int i = 0; i < block->step_count; i++) {
        const Step *step = block->steps[i];
        checker.lanes_per_device = (int)max_int(checker.lanes_per_device, step->stream + 1);
        checker.record_capacity += 2 * (size_t)step->command_count + 1;
    }
    checker.lane_count = checker.lanes_per_device * executor->device_count;
    int space_count = executor->device_count + executor->slot_count + block->storage_count;
    checker.spaces = ARENA_NEW(&checker.arena, Space, space_count);
    checker.clocks = ARENA_NEW(&checker.arena, int, (checker.lane_count * checker.lane_count));
    checker.records = ARENA_NEW(&checker.arena, Record, checker.record_capacity);
    bool allocated = checker.spaces && checker.clocks && checker.records;
    bool ok = allocated ? replay_block(&checker) : FAIL_MEMORY(error);
    arena_release(&checker.arena);
    return ok;
}

bool plan_check(const Plan *plan, Error *error) {
    return check_block(plan, &plan->root, error) || FAIL_IN(error, "the plan is not sound");
}
