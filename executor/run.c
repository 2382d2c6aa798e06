/* Runs a plan, segment by segment.
 *
 * A failure does not end the run at once. Steps of earlier nodes may lie in later segments, and one
 * of them may fail too; they go on, so that the error is that of the earliest node however the
 * graph was scheduled. They never depend on the steps that are left out. */
#include "executor/runner.h"

#include "kernels/cpu/waiting.h"

void note_failure(Run *run, int tag) {
    if (tag < run->failed_tag) {
        run->failed_tag = run->own_tag = tag;
        *run->error = *run->latest;
    }
}

/* A device may have given up only because another rank has failed. */
static void note_device_failure(Run *run, int tag) {
    if (watch_explain(run->plan->executor->watch, run->latest) || run->block->caller)
        note_failure(run, tag);
    else
        run->failed_tag = STOPPED;
}

static void note_interrupt(Run *run) {
    Watch *watch = run->plan->executor->watch;
    if (!watch || watch_check(watch, run->latest))
        return;
    /* The rank that failed will tell why at the next meeting. */
    if (watch_cause(watch) == STOP_ELSEWHERE && !run->block->caller)
        run->failed_tag = STOPPED;
    else
        note_failure(run, STOPPED);
}

/* ---- Other ranks ---- */

static bool has_meetings(const Run *run) {
    return run->plan->peers && !run->block->caller && !run->parted;
}

void part_from_ranks(Run *run) {
    run->parted = true;
    run->failed_tag = STOPPED;
}

void meet_until(Run *run, int moment) {
    Plan *plan = run->plan;
    for (; has_meetings(run) && run->moment <= moment; run->moment++)
        if (plan->meets[run->moment] &&
            !hold_meeting(plan, run->moment, run->own_tag != STOPPED, &run->failed_tag, run->error))
            part_from_ranks(run);
}

/* After the last meeting all know which node failed first, and its rank tells the others why. */
static void conclude_with_ranks(Run *run) {
    meet_until(run, run->plan->moment_count - 1);
    if (has_meetings(run) && run->failed_tag != NO_FAILURE)
        peers_agree(run->plan->peers, TOPIC_STEPS, run->own_tag != run->failed_tag, run->error);
}

/* ---- Segments on streams ---- */

static void bind_addresses(const Run *run, Step *step) {
    Command *action = step->action;
    action->span = run->traced ? &step->span : NULL;
    if (step->kind == STEP_COPY) {
        action->copy.from =
            view_address(run->block, step->copies_shard ? step->from : step->reads[0]);
        action->copy.to = view_address(run->block, step->copies_shard ? step->to : step->writes[0]);
        return;
    }
    if (step->kind == STEP_COLLECTIVE) {
        action->collective.team = run->plan->executor->team;
        action->collective.from = view_address(run->block, step->reads[0]);
        for (int i = 0; i < step->write_count; i++)
            step->outputs[i] = view_address(run->block, step->writes[i]);
        return;
    }
    int output_count = step->node->output_count;
    for (int i = 0; i < step->read_count; i++)
        step->inputs[i] = view_address(run->block, step->reads[i]);
    for (int i = 0; i < output_count; i++)
        step->outputs[i] = view_address(run->block, step->writes[i]);
    if (step_has_workspace(step))
        action->buffers.workspace = view_address(run->block, step->writes[output_count]);
    const Watch *watch = run->plan->executor->watch;
    action->kernel = step->kernel;
    action->interrupt = watch ? &watch->interrupt : NULL;
}

typedef enum { WAITS, ACTION, RECORD, ROUND_END } Round;

static Round round_of(const Command *command) {
    return command->kind == COMMAND_WAIT     ? WAITS
           : command->kind == COMMAND_RECORD ? RECORD
                                             : ACTION;
}

/* A step that is left out still waits and records, since others may rely on that order. */
static bool enqueue_round(Run *run, const Step *step, Round round, bool *busy) {
    Device *device = run->plan->executor->devices[step->device];
    for (int i = 0; i < step->command_count; i++) {
        const Command *command = &step->commands[i];
        if (round_of(command) != round || (round == ACTION && !step->active))
            continue;
        busy[step->device] = true;
        if (!device->backend->enqueue(device, step->stream, command, run->latest))
            return false;
    }
    return true;
}

/* One step, or the members of a collective, which reaches the streams only with the last of them.
 */
static bool enqueue_together(Run *run, Step *const *steps, int count, bool *busy) {
    for (int i = 0; i < count; i++) {
        steps[i]->active = steps[i]->active && steps[i]->action && steps[i]->tag < run->failed_tag;
        if (steps[i]->active)
            bind_addresses(run, steps[i]);
    }
    for (Round round = WAITS; round < ROUND_END; round++)
        for (int i = 0; i < count; i++)
            if (!enqueue_round(run, steps[i], round, busy))
                return false;
    return true;
}

/* The first device needs no flush: this thread is about to work for it. */
void finish_devices(Run *run, const bool *busy) {
    const Executor *executor = run->plan->executor;
    bool first = true;
    for (int i = 0; i < executor->device_count; i++) {
        if (busy[i] && !first)
            executor->devices[i]->backend->flush(executor->devices[i]);
        first = first && !busy[i];
    }
    for (int i = 0; i < executor->device_count; i++) {
        Device *device = executor->devices[i];
        int tag = STOPPED;
        if (!busy[i] || device->backend->finish(device, &tag, run->latest))
            continue;
        if (tag >= 0 && tag < run->block->graph->node_count)
            fail_at_node(run->latest, run->block->graph->nodes[tag]);
        note_device_failure(run, tag);
    }
}

static bool read_size(Plan *plan, const Step *step, Error *error) {
    int leaf = size_index(step->node->attrs.offset[0]);
    int64_t size = element_get(DTYPE_I64, step->writes[0].storage->memory, 0).integer;
    if (size < 0 && plan->sizes.items[leaf].natural) {
        error_set(error, STATUS_BAD_INPUT, "expected a size of 0 or more, found %lld",
                  (long long)size);
        return fail_at_node(error, step->node);
    }
    plan->real[leaf] = dim_clamp(size);
    return true;
}

static void read_sizes(Run *run, Segment segment) {
    if (run->plan->sizes.count == 0)
        return;
    for (int i = segment.first; i < segment.end; i++) {
        const Step *step = run->block->steps[i];
        if (step->node->op == OP_READ_SIZE && step->tag < run->failed_tag &&
            !read_size(run->plan, step, run->latest))
            note_failure(run, step->tag);
    }
    sizes_evaluate(&run->plan->sizes, run->plan->real);
}

/* Slots may move, so every step is resolved before any address is taken. */
void resolve_steps(Run *run, Segment segment) {
    for (int i = segment.first; i < segment.end; i++) {
        Step *step = run->block->steps[i];
        step->active = step->tag < run->failed_tag;
        if (!step->active || !step->has_sizes ||
            step_resolve(run->plan, run->block, step, run->latest))
            continue;
        /* A slot that could not grow is gone, also for the earlier steps that share it. */
        note_failure(run, run->latest->status == STATUS_NO_MEMORY ? 0 : step->tag);
    }
}

/* Once the ranks have met, all leave out the same collectives and none has more to allocate. */
static void agree_on_collectives(Run *run, Segment segment) {
    Step *const *steps = run->block->steps;
    for (int i = segment.first; has_collectives(run->plan) && i < segment.end; i++) {
        if (steps[i]->kind == STEP_COLLECTIVE) {
            meet_until(run, moment_of_messages(steps[i]->phase));
            run->used_team = run->used_team || run->failed_tag != STOPPED;
            return;
        }
    }
}

/* Handing such work to other threads takes longer than doing it. Run-time sizes may be large. */
static bool is_too_small_to_share(const Run *run, Segment segment) {
    const double smallest_shared_cost = 100000;
    bool is_small = run->plan->executor->keeps_small_work;
    double cost = 0;
    for (int i = segment.first; is_small && i < segment.end; i++) {
        const Step *step = run->block->steps[i];
        cost += step->cost;
        is_small = step->reaches_host && !step->has_sizes && cost < smallest_shared_cost;
    }
    return is_small;
}

static void run_streams(Run *run, Segment segment) {
    resolve_steps(run, segment);
    agree_on_collectives(run, segment);
    Step *const *steps = run->block->steps;
    bool busy[MAX_DEVICES] = {false}, works_alone = is_too_small_to_share(run, segment);
    for (int i = segment.first, count; i < segment.end && run->failed_tag != STOPPED; i += count) {
        /* A step comes after all that it waits for, so one device at a time gets through. */
        if (works_alone && i > segment.first && steps[i - 1]->device != steps[i]->device) {
            finish_devices(run, busy);
            busy[steps[i - 1]->device] = false;
        }
        for (count = 1; has_member_beside(run->plan, steps[i + count - 1], 1);)
            count++;
        if (!enqueue_together(run, steps + i, count, busy))
            note_device_failure(run, STOPPED);
    }
    finish_devices(run, busy);
    note_interrupt(run);
    read_sizes(run, segment);
}

/* ---- Branches ---- */

static bool take_result_shapes(Plan *plan, const Step *step, Error *error) {
    const Node *node = step->node;
    Value *const *results = step->taken->graph->outputs;
    for (int i = 0; i < node->output_count; i++) {
        const Shape *shape = &node->outputs[i].type.shape;
        for (int axis = 0; axis < shape->rank; axis++)
            if (step->defined_axes[i] & (1U << axis))
                plan->real[size_index(shape->dim[axis])] =
                    dim_resolve(results[i]->type.shape.dim[axis], plan->real);
    }
    sizes_evaluate(&plan->sizes, plan->real);
    for (int i = 0; i < node->output_count; i++) {
        Shape expected = shape_resolve(&node->outputs[i].type.shape, plan->real);
        Shape found = shape_resolve(&results[i]->type.shape, plan->real);
        if (!shape_equal(&expected, &found))
            return FAIL(error, STATUS_BAD_INPUT, "expected result %d of shape %s, found %s", i,
                        shape_text(&expected).text, shape_text(&found).text);
    }
    return true;
}

static bool run_branch(const Run *run, Step *step, Error *error) {
    if (step->loop)
        return run_loop(run->plan, run->block, step, run->traced, error) ||
               fail_at_node(error, step->node);
    Block *branch = step->taken = step->branches[step->condition->memory[0] ? 0 : 1];
    if (branch->failure) {
        error_set(error, STATUS_BAD_INPUT, "%s", branch->failure);
        return fail_at_node(error, step->node);
    }
    branch->arenas[step->device] = view_address(run->block, step->writes[step->node->output_count]);
    for (int i = 0; i < branch->graph->input_count; i++)
        branch->inputs[i]->memory = view_address(run->block, step->reads[1 + i]);
    if (!run_block(run->plan, branch, run->traced, error))
        return false;
    return take_result_shapes(run->plan, step, error) || fail_at_node(error, step->node);
}

/* ---- Blocks ---- */

static void run_segment(Run *run, Segment segment) {
    Step *step = run->block->steps[segment.first];
    meet_until(run, moment_of_sizes(step->phase));
    if (run->failed_tag == STOPPED)
        return;
    if (step_is_message(step)) {
        run_messages(run, segment);
    } else if (step->kind == STEP_HOST_CALL) {
        run_host_call(run, segment);
        note_interrupt(run);
    } else if (step->kind != STEP_BRANCH) {
        run_streams(run, segment);
    } else if (step->tag < run->failed_tag && !run_branch(run, step, run->latest)) {
        note_failure(run, step->tag);
        note_interrupt(run);
    }
}

static bool reserve_outputs(Plan *plan, Block *block, Error *error) {
    for (int i = 0; i < block->graph->output_count; i++) {
        Storage *output = block->outputs[i];
        if (output->bytes != UNKNOWN_BYTES &&
            !storage_reserve(plan, block, output, output->bytes, error))
            return false;
    }
    return true;
}

bool run_block(Plan *plan, Block *block, bool traced, Error *error) {
    Error latest;
    error_clear(&latest);
    Run run = {plan, block, traced, NO_FAILURE, NO_FAILURE, error, &latest};
    if (!reserve_outputs(plan, block, &latest))
        note_failure(&run, STOPPED);
    for (int i = 0; i < block->segment_count && run.failed_tag != STOPPED; i++)
        run_segment(&run, block->segments[i]);
    conclude_with_ranks(&run);
    /* The devices may have got unequally far. All ranks come here alike, and later make a new team.
     */
    if (run.used_team && run.failed_tag == STOPPED)
        team_disband(plan->executor, true);
    return run.failed_tag == NO_FAILURE;
}

/* ---- Plans ---- */

/* Sets `*somewhere` to an address on this rank. */
static bool reserve_arenas(Plan *plan, char **somewhere, Error *error) {
    Executor *executor = plan->executor;
    for (int device = executor->device_count - 1; device >= 0; device--) {
        Slot *arena = &executor->arenas[device];
        if (!is_local(plan, device))
            continue;
        if (!slot_reserve(executor, arena, plan->root.arena_bytes[device], error))
            return false;
        *somewhere = plan->root.arenas[device] = arena->memory;
    }
    return true;
}

static bool take_input_shapes(Plan *plan, const Type *types, Error *error) {
    const Graph *graph = plan->root.graph;
    for (int i = 0; i < graph->input_count; i++) {
        const Shape *shape = &graph->inputs[i]->type.shape;
        for (int axis = 0; axis < shape->rank && axis < types[i].shape.rank; axis++)
            if (!dim_is_static(shape->dim[axis]))
                plan->real[size_index(shape->dim[axis])] = types[i].shape.dim[axis];
    }
    sizes_evaluate(&plan->sizes, plan->real);
    for (int i = 0; i < graph->input_count; i++) {
        Shape expected = shape_resolve(&graph->inputs[i]->type.shape, plan->real);
        if (!shape_equal(&expected, &types[i].shape))
            return FAIL(error, STATUS_BAD_INPUT, "expected input %d of shape %s, found %s", i,
                        shape_text(&expected).text, shape_text(&types[i].shape).text);
    }
    return true;
}

bool plan_make_room(Plan *plan, Error *error) {
    char *somewhere = NULL;
    if (plan_load(plan, error) && reserve_arenas(plan, &somewhere, error))
        return true;
    if (error->status != STATUS_NO_MEMORY)
        return false;
    executor_clear(plan->executor);
    return plan_load(plan, error) && reserve_arenas(plan, &somewhere, error);
}

static bool take_inputs(Plan *plan, const Type *types, const void *const *inputs, Error *error) {
    Block *root = &plan->root;
    char *somewhere = NULL;
    if ((types && !take_input_shapes(plan, types, error)) || !team_assemble(plan, error) ||
        !plan_load(plan, error) || !reserve_arenas(plan, &somewhere, error))
        return false;
    /* An empty input may come without an address, but kernels get one. */
    for (int i = 0; i < root->graph->input_count; i++) {
        bool is_empty = type_bytes(types ? &types[i] : &root->graph->inputs[i]->type) == 0;
        root->inputs[i]->memory = is_empty ? somewhere : (char *)inputs[i];
    }
    return true;
}

static bool run_root(Plan *plan, const Type *types, const void *const *inputs, Tensor *outputs,
                     Text *trace, Error *error) {
    Block *root = &plan->root;
    if (plan->peers && plan->executor->watch)
        watch_resume(plan->executor->watch);
    if (trace)
        plan->start = monotonic_time();
    plan->output_bytes = 0;
    if (!take_inputs(plan, types, inputs, error))
        return plan->peers && peers_agree(plan->peers, TOPIC_STEPS, false, error);
    bool ok =
        run_block(plan, root, trace != NULL, error) && (!trace || plan_trace(plan, trace, error));
    for (int i = 0; i < root->graph->output_count; i++) {
        const Type *type = &root->graph->outputs[i]->type;
        char *memory = root->outputs[i]->memory;
        root->outputs[i]->memory = NULL;
        if (ok)
            outputs[i] = (Tensor){type->dtype, shape_resolve(&type->shape, plan->real), memory};
        else if (memory != plan_destination(plan, i).memory)
            buffer_free(memory);
    }
    return ok;
}

void executor_keep_small_work(Executor *executor) {
    executor->keeps_small_work = true;
}

void plan_deliver_to(Plan *plan, const Destination *destinations) {
    plan->destinations = destinations;
}

bool plan_run(Plan *plan, const Type *types, const void *const *inputs, Tensor *outputs,
              Text *trace, Error *error) {
    bool ok = run_root(plan, types, inputs, outputs, trace, error);
    plan->destinations = NULL;
    return ok;
}
