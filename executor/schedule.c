/* List scheduling: the order of each segment's steps, their streams, and the waits between them.
 *
 * A step's rank is the cost of the longest path from it to the end of the segment, and its heir is
 * the next step of that path on its device. The ready step of the highest rank goes first, and its
 * heirs follow it on its stream for as long as they are ready. So a step off the critical path is
 * placed only when that path is held up by it.
 *
 * The members of a collective are placed together, once all of them are ready. Where a device has
 * several streams, they get a further one to themselves. Without collectives, the sums of gradients
 * over the devices take the last stream, so that the backward pass never waits behind one.
 *
 * A plan in pieces keeps the graph's order instead, so that each piece reuses the memory of the one
 * before. */
#include "executor/planner.h"

#include <string.h>

enum {
    /* Less work than this, in flops, takes no longer than waking another stream. */
    WORTH_A_STREAM = 100000,
    /* With so much for each thread, a kernel keeps all of them busy. */
    WORTH_A_THREAD = 4000000,
    /* With more of a lone device's work in such kernels, it keeps to one stream. */
    FILLING_PERCENT = 80,
    /* How far that work is looked for along a chain. */
    LOOKAHEAD_STEPS = 32,
    /* How many steps on each device the order may run ahead of the graph's. The graph's order keeps
     * lifetimes short, so this bounds what overlap costs in memory. */
    WINDOW_STEPS = 64,
};

typedef struct Task {
    Step *step;
    struct Task **successors;
    int successor_count;
    struct Task *heir;
    const struct Task *latest_input; /* of those placed so far, the one that ends last */
    double rank, end;                /* `end` is in simulated time */
    int unplaced_inputs;
    int position; /* in the schedule, once placed */
    bool placed;
} Task;

/* The tasks of one device that read the memory of another, in the order of the schedule. */
typedef struct {
    const Task **tasks;
    int count, awaited;
    int most_pending;
} Readers;

typedef struct {
    Planner *planner;
    Task *tasks;  /* in the graph's order, which step->index follows until the end */
    Task **order; /* the schedule */
    int placed_count;
    Segment segment;
    Task **ready; /* a heap; it may still hold tasks that were placed out of turn */
    int ready_count;
    const Task **tails; /* by lane: the last task of the segment there */
    int *needed;        /* by lane: one past the last position that a step must follow */
    int window;
    bool sums_gradients; /* over the devices, by kernels */
    Readers *readers;    /* by pair of devices; null unless the plan is in pieces */
} Scheduler;

/* Null for an input from an earlier segment. */
static Task *input_of(const Scheduler *scheduler, const Task *task, int i) {
    const Step *input = task->step->after[i];
    bool same_segment = input->phase == task->step->phase && !step_stands_alone(input);
    return same_segment ? &scheduler->tasks[input->index] : NULL;
}

static int *task_clock(const Scheduler *scheduler, const Task *task) {
    const Planner *planner = scheduler->planner;
    return planner->clocks + (size_t)task->position * (size_t)planner->lane_count;
}

/* ---- Ranks ---- */

static bool link_tasks(Scheduler *scheduler) {
    int count = scheduler->planner->block->step_count;
    for (Task *task = scheduler->tasks; task < scheduler->tasks + count; task++) {
        task->step = scheduler->planner->block->steps[task - scheduler->tasks];
        for (int i = 0; i < task->step->after_count; i++) {
            Task *input = input_of(scheduler, task, i);
            if (input) {
                input->successor_count++;
                task->unplaced_inputs++;
            }
        }
    }
    for (Task *task = scheduler->tasks; task < scheduler->tasks + count; task++) {
        task->successors = SCRATCH_NEW(scheduler->planner, Task *, task->successor_count);
        if (!task->successors)
            return false;
        task->successor_count = 0;
        for (int i = 0; i < task->step->after_count; i++) {
            Task *input = input_of(scheduler, task, i);
            if (input)
                input->successors[input->successor_count++] = task;
        }
    }
    return true;
}

static void rank_tasks(Scheduler *scheduler) {
    for (int index = scheduler->planner->block->step_count - 1; index >= 0; index--) {
        Task *task = &scheduler->tasks[index];
        for (int i = 0; i < task->successor_count; i++) {
            Task *next = task->successors[i];
            if (next->rank > task->rank)
                task->rank = next->rank;
            if (next->step->device == task->step->device &&
                (!task->heir || next->rank > task->heir->rank))
                task->heir = next;
        }
        task->rank += task->step->cost;
    }
}

/* ---- The heap of ready tasks ---- */

static bool goes_before(const Task *a, const Task *b) {
    return a->rank != b->rank ? a->rank > b->rank : a < b;
}

static void push_ready(Scheduler *scheduler, Task *task) {
    Task **heap = scheduler->ready;
    int at = scheduler->ready_count++;
    for (; at > 0 && goes_before(task, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = task;
}

static void drop_first_ready(Scheduler *scheduler) {
    Task **heap = scheduler->ready;
    int count = --scheduler->ready_count, at = 0;
    for (int child = 1; child < count; at = child, child = 2 * at + 1) {
        if (child + 1 < count && goes_before(heap[child + 1], heap[child]))
            child++;
        if (!goes_before(heap[child], heap[count]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
}

/* The task if it is ready, or the first member of its collective if all are; else null. */
static Task *ready_to_place(const Scheduler *scheduler, Task *task) {
    const Plan *plan = scheduler->planner->plan;
    while (has_member_beside(plan, task->step, -1))
        task--;
    for (const Task *member = task; member->unplaced_inputs == 0; member++)
        if (!has_member_beside(plan, member->step, 1))
            return task;
    return NULL;
}

static Task *most_critical(Scheduler *scheduler) {
    while (scheduler->ready[0]->placed)
        drop_first_ready(scheduler);
    return scheduler->ready[0];
}

/* ---- Streams ---- */

static double start_on(const Scheduler *scheduler, const Task *task, int stream) {
    int lane = task->step->device * scheduler->planner->lanes_per_device + stream;
    double free_at = scheduler->tails[lane] ? scheduler->tails[lane]->end : 0;
    double ready_at = task->latest_input ? task->latest_input->end : 0;
    return free_at > ready_at ? free_at : ready_at;
}

/* The input whose chain the task continues, if that still ends its stream. */
static const Task *chain_input(const Scheduler *scheduler, const Task *task) {
    const Task *best = NULL;
    for (int i = 0; i < task->step->after_count; i++) {
        const Task *input = input_of(scheduler, task, i);
        if (input && input->heir == task && input->step->kind != STEP_COLLECTIVE &&
            scheduler->tails[lane_of(scheduler->planner, input->step)] == input &&
            (!best || input->end > best->end))
            best = input;
    }
    return best;
}

/* Whether the chain that the task begins has enough work before it joins a placed one. If it has
 * not, `*neighbour` becomes the task beside which it should run. */
static bool is_worth_a_stream(const Task *task, const Task **neighbour) {
    double work = task->step->cost;
    const Task *next = task->heir;
    for (int i = 0; i < LOOKAHEAD_STEPS && next && !next->latest_input; i++, next = next->heir)
        work += next->step->cost;
    if (work >= WORTH_A_STREAM)
        return true;
    if (next && next->latest_input && next->latest_input->step->device == task->step->device)
        *neighbour = next->latest_input;
    return false;
}

static bool is_gradient_sum(const Step *step) {
    return step->kind == STEP_LAUNCH && step->node->op == OP_DEVICE_ALL_REDUCE &&
           step->node->origins.backward;
}

static bool follows_on(const Scheduler *scheduler, const Task *task, int stream) {
    for (int i = 0; i < task->step->after_count; i++) {
        const Task *input = input_of(scheduler, task, i);
        if (input && input->step->device == task->step->device && input->step->stream == stream)
            return true;
    }
    return false;
}

/* Two such kernels side by side would only take each other's threads and caches. */
static bool fills_its_device(const Planner *planner, const Step *step) {
    const Device *device = planner->executor->devices[step->device];
    return step->kind == STEP_LAUNCH && device->target->streams_share_threads &&
           step->cost >= (double)device->threads * WORTH_A_THREAD;
}

/* With little beside such kernels, the hand-overs between streams cost more than overlap gains. */
static bool wants_one_stream(const Planner *planner) {
    if (planner->executor->device_count > 1 || has_collectives(planner->plan))
        return false;
    double all = 0, filling = 0;
    for (int i = 0; i < planner->block->step_count; i++) {
        const Step *step = planner->block->steps[i];
        all += step->cost;
        filling += fills_its_device(planner, step) ? step->cost : 0;
    }
    return 100 * filling > FILLING_PERCENT * all;
}

static int choose_stream(const Scheduler *scheduler, const Task *task) {
    int device = task->step->device;
    int streams = scheduler->planner->executor->devices[device]->streams;
    if (streams == 1 || scheduler->planner->lanes_per_device == 1)
        return 0;
    if (task->step->kind == STEP_COLLECTIVE)
        return streams;
    streams -= scheduler->sums_gradients;
    if (scheduler->sums_gradients &&
        (is_gradient_sum(task->step) || follows_on(scheduler, task, streams)))
        return streams;
    if (fills_its_device(scheduler->planner, task->step))
        return 0;
    const Task *chain = chain_input(scheduler, task);
    if (chain)
        return chain->step->stream;

    const Task *neighbour = task->latest_input;
    bool may_move = is_worth_a_stream(task, &neighbour);
    bool is_beside =
        neighbour && neighbour->step->device == device && neighbour->step->stream < streams;
    int best = is_beside ? neighbour->step->stream : 0;
    for (int stream = 0; may_move && stream < streams; stream++)
        if (start_on(scheduler, task, stream) < start_on(scheduler, task, best))
            best = stream;
    return best;
}

/* ---- Waits ---- */

/* Raises `clock` to what is known once the task has ended. */
static void learn_from(const Scheduler *scheduler, int *clock, const Task *task) {
    const int *known = task_clock(scheduler, task);
    for (int lane = 0; lane < scheduler->planner->lane_count; lane++)
        clock[lane] = (int)max_int(clock[lane], known[lane]);
    int lane = lane_of(scheduler->planner, task->step);
    clock[lane] = (int)max_int(clock[lane], task->position + 1);
}

static void require(Scheduler *scheduler, const Task *task) {
    int *needed = &scheduler->needed[lane_of(scheduler->planner, task->step)];
    *needed = (int)max_int(*needed, task->position + 1);
}

/* Also waiting for a step that should have ended long ago costs no time. It lets the memory plan
 * reuse that step's bytes, and keeps an idle stream from running far ahead. */
static void require_old_step(Scheduler *scheduler, const Task *task, double start) {
    int position = task->position - scheduler->window;
    if (position < scheduler->segment.first)
        return;
    const Task *old = scheduler->order[position];
    if (old->step->device == task->step->device && old->end + old->step->cost <= start)
        require(scheduler, old);
}

/* The device whose memory the step copies from, if that is another of its kind; else HOST. */
static int device_read_by(const Scheduler *scheduler, const Step *step) {
    const Storage *source = step->kind == STEP_COPY ? step->reads[0].storage : NULL;
    bool reusable = source && (source->kind == STORAGE_ARENA || source->kind == STORAGE_SLOT);
    bool is_peer = reusable && source->device != step->device &&
                   are_of_one_kind(scheduler->planner->executor, source->device, step->device);
    return is_peer ? source->device : HOST;
}

static Readers *readers_of(const Scheduler *scheduler, int source, int reader) {
    return &scheduler->readers[source * scheduler->planner->executor->device_count + reader];
}

/* A stage that ran ahead unchecked would have to keep its results for all the pieces. */
static void require_readers(Scheduler *scheduler, const Task *task) {
    int device = task->step->device, source = device_read_by(scheduler, task->step);
    for (int reader = 0; reader < scheduler->planner->executor->device_count; reader++) {
        Readers *readers = readers_of(scheduler, device, reader);
        while (readers->awaited < readers->count - readers->most_pending)
            require(scheduler, readers->tasks[readers->awaited++]);
    }
    if (source != HOST) {
        Readers *readers = readers_of(scheduler, source, device);
        readers->tasks[readers->count++] = task;
    }
}

/* The latest requirement goes first, since only a later step can imply an earlier one. */
static bool add_waits(Scheduler *scheduler, const Task *task) {
    Planner *planner = scheduler->planner;
    Step *step = task->step;
    int *clock = task_clock(scheduler, task);
    for (;;) {
        int latest = 0;
        for (int lane = 0; lane < planner->lane_count; lane++)
            if (scheduler->needed[lane] > clock[lane])
                latest = (int)max_int(latest, scheduler->needed[lane]);
        if (latest == 0)
            return true;
        if (!step->waits)
            step->waits = PLAN_NEW(
                planner, Step *, scheduler->readers ? planner->lane_count : step->after_count + 1);
        if (!step->waits)
            return false;
        step->waits[step->wait_count++] = scheduler->order[latest - 1]->step;
        learn_from(scheduler, clock, scheduler->order[latest - 1]);
    }
}

static bool synchronize(Scheduler *scheduler, const Task *task, double start) {
    const Planner *planner = scheduler->planner;
    int *clock = task_clock(scheduler, task);
    for (int lane = 0; lane < planner->lane_count; lane++) {
        clock[lane] = scheduler->segment.first;
        scheduler->needed[lane] = 0;
    }
    if (step_is_message(task->step)) /* it runs beside all the others of its segment */
        return true;
    const Task *tail = scheduler->tails[lane_of(planner, task->step)];
    if (tail)
        learn_from(scheduler, clock, tail);
    for (int i = 0; i < task->step->after_count; i++) {
        const Task *input = input_of(scheduler, task, i);
        if (input)
            require(scheduler, input);
    }
    if (scheduler->readers)
        require_readers(scheduler, task);
    else
        require_old_step(scheduler, task, start);
    return add_waits(scheduler, task);
}

/* ---- The list ---- */

static bool place(Scheduler *scheduler, Task *task) {
    task->step->stream = choose_stream(scheduler, task);
    double start = start_on(scheduler, task, task->step->stream);
    task->end = start + task->step->cost;
    task->placed = true;
    task->position = scheduler->placed_count++;
    scheduler->order[task->position] = task;
    if (!synchronize(scheduler, task, start))
        return false;
    scheduler->tails[lane_of(scheduler->planner, task->step)] = task;
    for (int i = 0; i < task->successor_count; i++) {
        Task *next = task->successors[i];
        if (!next->latest_input || task->end > next->latest_input->end)
            next->latest_input = task;
        next->unplaced_inputs--;
        Task *ready = ready_to_place(scheduler, next);
        if (ready)
            push_ready(scheduler, ready);
    }
    return true;
}

/* The graph gathers an output after the last piece, but no piece should keep its part so long. */
static bool place_deliveries(Scheduler *scheduler, const Task *task) {
    for (int i = 0; scheduler->readers && i < task->successor_count; i++) {
        Task *next = task->successors[i];
        if (next->step->node->device == HOST && !next->placed && next->unplaced_inputs == 0 &&
            !place(scheduler, next))
            return false;
    }
    return true;
}

static bool place_with_members(Scheduler *scheduler, Task *first) {
    Task *end = first;
    do {
        if (!place(scheduler, end))
            return false;
    } while (has_member_beside(scheduler->planner->plan, (end++)->step, 1));
    for (const Task *task = first; task < end; task++)
        if (!place_deliveries(scheduler, task))
            return false;
    return true;
}

static bool schedule_segment(Scheduler *scheduler, Segment segment) {
    const Planner *planner = scheduler->planner;
    scheduler->segment = segment;
    scheduler->ready_count = 0;
    memset((void *)scheduler->tails, 0, (size_t)planner->lane_count * sizeof(Task *));
    for (int i = segment.first; i < segment.end; i++)
        if (ready_to_place(scheduler, &scheduler->tasks[i]) == &scheduler->tasks[i])
            push_ready(scheduler, &scheduler->tasks[i]);

    Task *oldest = &scheduler->tasks[segment.first], *heir = NULL;
    while (scheduler->placed_count < segment.end) {
        while (oldest->placed)
            oldest++;
        Task *task = heir ? ready_to_place(scheduler, heir) : NULL;
        task = task ? task : most_critical(scheduler);
        /* Messages are matched by their order. */
        if (planner->lanes_per_device == 1 || task - oldest > scheduler->window ||
            step_is_message(task->step))
            task = oldest;
        if (!place_with_members(scheduler, task))
            return false;
        /* What waits for a collective would hold up its stream, so more urgent work goes first. */
        heir = task->step->kind == STEP_COLLECTIVE ? NULL : task->heir;
    }
    return true;
}

/* Stages lie on neighbouring devices, and each works one piece behind the stage before it. */
static bool make_readers(Scheduler *scheduler) {
    Planner *planner = scheduler->planner;
    int devices = planner->executor->device_count;
    scheduler->readers = SCRATCH_NEW(planner, Readers, devices * devices);
    if (!scheduler->readers)
        return false;
    for (int i = 0; i < planner->block->step_count; i++) {
        const Step *step = planner->block->steps[i];
        if (device_read_by(scheduler, step) != HOST)
            readers_of(scheduler, device_read_by(scheduler, step), step->device)->count++;
    }
    for (int pair = 0; pair < devices * devices; pair++) {
        Readers *readers = &scheduler->readers[pair];
        int64_t lag = max_int(pair % devices - pair / devices, 1);
        *readers = (Readers){
            .tasks = SCRATCH_NEW(planner, const Task *, readers->count),
            .most_pending = (int)(lag * divide_up(readers->count, planner->plan->pace.pieces)),
        };
        if (!readers->tasks)
            return false;
    }
    return true;
}

bool schedule(Planner *planner) {
    const Executor *executor = planner->executor;
    Block *block = planner->block;
    bool in_pieces = planner->plan->pace.pieces > 0;
    bool overlaps = !in_pieces && !wants_one_stream(planner);
    planner->lanes_per_device = 1;
    for (int device = 0; overlaps && device < executor->device_count; device++)
        planner->lanes_per_device =
            (int)max_int(planner->lanes_per_device, executor->devices[device]->streams);
    planner->lanes_per_device += planner->lanes_per_device > 1 && has_collectives(planner->plan);
    planner->lane_count = planner->lanes_per_device * executor->device_count;
    planner->clocks = SCRATCH_NEW(planner, int, (int64_t)block->step_count * planner->lane_count);
    Scheduler scheduler = {
        .planner = planner,
        .tasks = SCRATCH_NEW(planner, Task, block->step_count),
        .order = SCRATCH_NEW(planner, Task *, block->step_count),
        .ready = SCRATCH_NEW(planner, Task *, block->step_count),
        .tails = SCRATCH_NEW(planner, const Task *, planner->lane_count),
        .needed = SCRATCH_NEW(planner, int, planner->lane_count),
        .window = WINDOW_STEPS * executor->device_count,
    };
    if (!planner->clocks || !scheduler.tasks || !scheduler.order || !scheduler.ready ||
        !scheduler.tails || !scheduler.needed || !link_tasks(&scheduler))
        return false;
    if (in_pieces && !make_readers(&scheduler))
        return false;
    for (int i = 0; i < block->step_count; i++)
        scheduler.sums_gradients |= is_gradient_sum(block->steps[i]);
    rank_tasks(&scheduler);
    for (int i = 0; i < block->segment_count; i++)
        if (!schedule_segment(&scheduler, block->segments[i]))
            return false;
    for (int i = 0; i < block->step_count; i++) {
        block->steps[i] = scheduler.order[i]->step;
        block->steps[i]->index = i;
    }
    return true;
}
