/* Turns nodes into steps, and groups the steps into segments.
 *
 * A step goes into the earliest phase that its inputs and its run-time sizes allow. The host learns
 * a size between two phases of steps on streams, and that is also where it exchanges messages with
 * other ranks and runs branches. */
#include "executor/stepper.h"

#include <limits.h>

/* ---- When sizes are known ---- */

/* A size's phase is worked out when it is asked for, and anew until all its leaves are defined. */
enum { SETTLED = INT_MAX };

static int stamp_of(const Stepper *stepper, Dim dim) {
    if (dim_is_static(dim))
        return SETTLED;
    const Planner *planner = stepper->planner;
    int index = size_index(dim);
    if (planner->plan->sizes.items[index].kind != SIZE_LEAF)
        return stepper->stamps[index];
    return planner->size_phases[index] == UNDEFINED_SIZE ? stepper->now : SETTLED;
}

static int noted_phase(const Planner *planner, Dim dim) {
    return dim_is_static(dim) ? 0 : planner->size_phases[size_index(dim)];
}

static int dim_phase(const Stepper *stepper, Dim dim) {
    const Planner *planner = stepper->planner;
    int depth = 0;
    if (stamp_of(stepper, dim) < stepper->now)
        stepper->stack[depth++] = size_index(dim);
    while (depth > 0) {
        int index = stepper->stack[depth - 1];
        const Size *size = &planner->plan->sizes.items[index];
        int a = stamp_of(stepper, size->a), b = stamp_of(stepper, size->b);
        if (min_int(a, b) < stepper->now) {
            stepper->stack[depth++] = size_index(a < b ? size->a : size->b);
            continue;
        }
        planner->size_phases[index] =
            (int)max_int(noted_phase(planner, size->a), noted_phase(planner, size->b));
        stepper->stamps[index] = (int)min_int(a, b);
        depth--;
    }
    return noted_phase(planner, dim);
}

static void raise_phase(void *context, int index) {
    Stepper *stepper = context;
    stepper->phase = (int)max_int(stepper->phase, dim_phase(stepper, size_dim(index)));
}

int sizes_phase(Stepper *stepper, const Node *node) {
    stepper->phase = 0;
    if (stepper->planner->has_sizes[node->id])
        node_visit_sizes(node, raise_phase, stepper);
    return stepper->phase;
}

static bool is_undefined_leaf(const Planner *planner, int index) {
    return planner->plan->sizes.items[index].kind == SIZE_LEAF &&
           planner->size_phases[index] == UNDEFINED_SIZE;
}

static void define_leaf(void *context, int index) {
    Stepper *stepper = context;
    if (is_undefined_leaf(stepper->planner, index)) {
        stepper->planner->size_phases[index] = stepper->phase;
        stepper->now++;
        if (!stepper->planner->block->caller)
            stepper->planner->plan->size_devices[index] = stepper->device;
    }
}

static void define_leaves(Stepper *stepper, const Node *node, int phase) {
    stepper->phase = phase;
    stepper->device = node->device;
    node_visit_sizes(node, define_leaf, stepper);
}

/* ---- Steps ---- */

void delay_until(Step *step, int phase) {
    int turn = step_stands_alone(step) ? PHASE_BRANCHES
               : step_is_message(step) ? PHASE_MESSAGES
                                       : PHASE_STREAMS;
    int earliest = phase + (turn + PHASE_CYCLE - phase % PHASE_CYCLE) % PHASE_CYCLE;
    step->phase = (int)max_int(step->phase, earliest);
}

void hold_back(Stepper *stepper, int device, int phase) {
    stepper->resumes[device] = (int)max_int(stepper->resumes[device], phase);
}

void follow(Step *step, Step *maker) {
    if (!maker || (step->after_count > 0 && step->after[step->after_count - 1] == maker))
        return;
    step->after[step->after_count++] = maker;
    bool host_intervenes =
        step_is_message(maker) || maker->downloads || maker->reaches_host != step->reaches_host;
    delay_until(step, maker->phase + host_intervenes);
}

Step *new_step(Stepper *stepper, StepKind kind, const Node *node, int device, int inputs,
               int outputs) {
    Planner *planner = stepper->planner;
    Block *block = planner->block;
    Step *step = PLAN_NEW(planner, Step, 1);
    View *views = PLAN_NEW(planner, View, inputs + outputs);
    Step **after = PLAN_NEW(planner, Step *, inputs);
    if (!step || !views || !after)
        return NULL;
    if (!arena_grow(&planner->plan->arena, (void *)&block->steps, block->step_count,
                    &block->step_capacity, sizeof(Step *))) {
        (void)FAIL_MEMORY(planner->error);
        return NULL;
    }
    block->steps[block->step_count++] = step;
    step->kind = kind;
    step->node = node;
    step->tag = node->id;
    step->device = device;
    step->reaches_host = planner->executor->devices[device]->target->reaches_host_memory;
    step->reads = views;
    step->writes = views + inputs;
    step->after = after;
    /* Delivering what earlier pieces have made is never put off. */
    delay_until(step, node->device == device ? stepper->resumes[device] : 0);
    return step;
}

/* A step that follows the makers of all the node's inputs, and makes all its outputs. */
static Step *add_node_step(Stepper *stepper, StepKind kind, const Node *node) {
    Planner *planner = stepper->planner;
    int device = (int)max_int(device_of(planner, node), 0); /* an empty result on the host */
    Held *inputs = SCRATCH_NEW(planner, Held, node->input_count);
    if (!inputs)
        return NULL;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        inputs[i] = held_input(stepper, node, i);
        /* An AllReduce reads the terms of other devices. */
        if (kind == STEP_LAUNCH && !bring_to_kernel(stepper, node, &inputs[i], device))
            return NULL;
    }
    Step *step = new_step(stepper, kind, node, device, node->input_count, node->output_count + 1);
    if (!step)
        return NULL;
    step->has_sizes = planner->has_sizes[node->id];
    delay_until(step, sizes_phase(stepper, node));
    for (int i = 0; i < node->input_count; i++) {
        follow(step, inputs[i].maker);
        if (kind != STEP_JOIN)
            step->reads[step->read_count++] = inputs[i].view;
    }
    for (int i = 0; i < node->output_count; i++) {
        stepper->makers[node->outputs[i].id] = step;
        if (kind != STEP_JOIN)
            step->writes[step->write_count++] = planner->views[node->outputs[i].id];
    }
    return step;
}

static bool add_workspace(Planner *planner, Step *step, size_t bytes) {
    StorageKind kind = bytes == UNKNOWN_BYTES ? STORAGE_SLOT : STORAGE_ARENA;
    View workspace = new_storage(planner, kind, step->device, bytes);
    step->writes[step->write_count++] = workspace;
    return workspace.storage != NULL;
}

static bool add_launch(Stepper *stepper, const Node *node) {
    Planner *planner = stepper->planner;
    Step *step = add_node_step(stepper, STEP_LAUNCH, node);
    if (!step)
        return false;
    if (!is_local(planner->plan, step->device))
        return true;
    step->cost = node_cost(node);
    step->inputs = PLAN_NEW(planner, const void *, node->input_count);
    step->outputs = PLAN_NEW(planner, void *, node->output_count);
    if (!step->inputs || !step->outputs)
        return false;
    if (step->has_sizes)
        return add_workspace(planner, step, UNKNOWN_BYTES);
    if (!step_prepare(planner->plan, planner->block, step, planner->error))
        return fail_at_node(planner->error, node);
    size_t bytes = step->kernel->workspace_bytes;
    return bytes == 0 || add_workspace(planner, step, bytes);
}

/* Copies the node's first input, one element, to where the host can read it. */
static Step *add_readback(Stepper *stepper, const Node *node) {
    Planner *planner = stepper->planner;
    const Value *source = node->inputs[0];
    View cell = new_storage(planner, STORAGE_CELL, HOST, dtype_size(source->type.dtype));
    int64_t *memory = PLAN_NEW(planner, int64_t, 1);
    if (!cell.storage || !memory)
        return NULL;
    cell.storage->memory = (char *)memory;
    return add_copy(stepper, node, held_value(stepper, source), cell, device_of(planner, node));
}

static bool add_read_size(Stepper *stepper, const Node *node) {
    const Step *step = add_readback(stepper, node);
    if (step)
        define_leaves(stepper, node, step->phase + 1);
    return step != NULL;
}

static bool find_defined_axes(Planner *planner, Step *step) {
    step->defined_axes = PLAN_NEW(planner, uint32_t, step->node->output_count);
    for (int i = 0; step->defined_axes && i < step->node->output_count; i++) {
        const Shape *shape = &step->node->outputs[i].type.shape;
        for (int axis = 0; axis < shape->rank; axis++)
            if (!dim_is_static(shape->dim[axis]) &&
                is_undefined_leaf(planner, size_index(shape->dim[axis])))
                step->defined_axes[i] |= 1U << axis;
    }
    return step->defined_axes != NULL;
}

static bool add_loop_results(Planner *planner, Step *step) {
    step->loop = PLAN_NEW(planner, LoopResult, step->node->output_count);
    if (!step->loop || !is_local(planner->plan, step->device))
        return step->loop != NULL;
    for (int i = 0; i < 2 * step->node->output_count; i++) {
        Slot *slot = step->loop[i / 2].slots[i % 2] = unused_slot(planner, step->device);
        if (!slot)
            return false;
    }
    return true;
}

static bool add_branch(Stepper *stepper, const Node *node) {
    Planner *planner = stepper->planner;
    const Step *readback = add_readback(stepper, node);
    Step *step = readback ? add_node_step(stepper, STEP_BRANCH, node) : NULL;
    if (!step || !(node->op == OP_LOOP ? add_loop_results : find_defined_axes)(planner, step))
        return false;
    step->reads[0] = readback->writes[0];
    step->condition = readback->writes[0].storage;
    delay_until(step, readback->phase);

    size_t bytes = 0;
    for (int which = 0; which < node_graph_count(node) && is_local(planner->plan, step->device);
         which++) {
        if (!plan_branch(planner, step, which))
            return false;
        const Block *branch = step->branches[which];
        if (!branch->failure && branch->arena_bytes[step->device] > bytes)
            bytes = branch->arena_bytes[step->device];
    }
    define_leaves(stepper, node, step->phase + 1);
    return add_workspace(planner, step, bytes);
}

static bool add_store(Stepper *stepper, const Node *node) {
    Held value = held_value(stepper, node->inputs[0]);
    View variable = variable_view(stepper->planner, node, NULL);
    return variable.storage && (variable.storage->bytes == 0 || view_equal(value.view, variable) ||
                                add_copy(stepper, node, value, variable, node->device));
}

static bool add_node(Stepper *stepper, const Node *node) {
    Role role = stepper->planner->roles[node->id];
    const Step *caller = stepper->planner->block->caller;
    if (role == ROLE_INPUT && (!caller || caller->loop))
        define_leaves(stepper, node, 0);
    if (role == ROLE_STORED || role == ROLE_INPUT || role == ROLE_VARIABLE)
        return true;
    if (role == ROLE_STORE)
        return add_store(stepper, node);
    if (role == ROLE_READ_SIZE)
        return add_read_size(stepper, node);
    if (role == ROLE_BRANCH)
        return add_branch(stepper, node);
    if (role == ROLE_HOST_CALL)
        return add_host_call(stepper, node);

    bool is_empty = value_bytes(&node->outputs[0]) == 0;
    if (role == ROLE_ALIAS || is_empty) {
        if (stepper->planner->has_sizes[node->id])
            return add_node_step(stepper, STEP_JOIN, node) != NULL;
        if (!is_empty)
            stepper->makers[node->outputs[0].id] = stepper->makers[node->inputs[0]->id];
        return true;
    }
    if (!collect_inputs(stepper, node))
        return false;
    const Held *total = collected_total(stepper, node);
    if (total)
        return add_output(stepper, node, *total);
    if (role == ROLE_KERNEL)
        return add_launch(stepper, node);
    return role == ROLE_EXTRACT ? add_extract(stepper, node) : add_assemble(stepper, node);
}

/* No later node overtakes the steps from `first` on, neither on their device nor on the stage that
 * feeds it. */
static void keep_order(Stepper *stepper, int first) {
    const Block *block = stepper->planner->block;
    for (int i = first; i < block->step_count; i++) {
        const Step *step = block->steps[i];
        const Node *node = step->node;
        if (node->device != step->device)
            continue;
        hold_back(stepper, step->device, step->phase);
        if (node->op == OP_DEVICE_TRANSFER && node->inputs[0]->node->device != HOST)
            hold_back(stepper, node->inputs[0]->node->device, step->phase);
    }
}

static int shape_phase(const Stepper *stepper, const Shape *shape) {
    int phase = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        phase = (int)max_int(phase, dim_phase(stepper, shape->dim[axis]));
    return phase;
}

/* A branch copies the results that it could not make in place. */
static bool add_results(Stepper *stepper) {
    Planner *planner = stepper->planner;
    const Block *block = planner->block;
    for (int i = 0; block->caller && i < planner->graph->output_count; i++) {
        const Value *result = planner->graph->outputs[i];
        Held from = held_value(stepper, result);
        View to = {block->outputs[i], region_dense(0, block->outputs[i]->bytes)};
        if (to.storage->bytes == 0 || view_equal(from.view, to))
            continue;
        Step *step = add_copy(stepper, block->caller->node, from, to, block->caller->device);
        if (!step)
            return false;
        step->tag = planner->graph->node_count;
        delay_until(step, shape_phase(stepper, &result->type.shape));
    }
    return true;
}

/* ---- Segments ---- */

/* Steps of one phase keep the graph's order. */
static bool sort_by_phase(Planner *planner) {
    Block *block = planner->block;
    int phases = 0;
    for (int i = 0; i < block->step_count; i++)
        phases = (int)max_int(phases, block->steps[i]->phase + 1);
    int *starts = SCRATCH_NEW(planner, int, phases + 1);
    Step **unsorted = SCRATCH_NEW(planner, Step *, block->step_count);
    if (!starts || !unsorted)
        return false;
    for (int i = 0; i < block->step_count; i++) {
        unsorted[i] = block->steps[i];
        starts[unsorted[i]->phase + 1]++;
    }
    for (int phase = 1; phase < phases; phase++)
        starts[phase] += starts[phase - 1];
    for (int i = 0; i < block->step_count; i++) {
        unsorted[i]->index = starts[unsorted[i]->phase]++;
        block->steps[unsorted[i]->index] = unsorted[i];
    }
    return true;
}

static bool begins_segment(const Block *block, int index) {
    const Step *step = block->steps[index];
    return index == 0 || step_stands_alone(step) || step->phase != block->steps[index - 1]->phase;
}

static bool make_segments(Planner *planner) {
    Block *block = planner->block;
    int count = 0;
    for (int i = 0; i < block->step_count; i++)
        count += begins_segment(block, i);
    block->segments = PLAN_NEW(planner, Segment, count);
    for (int i = 0; block->segments && i < block->step_count; i++) {
        if (begins_segment(block, i))
            block->segments[block->segment_count++].first = i;
        block->segments[block->segment_count - 1].end = i + 1;
    }
    return block->segments != NULL;
}

bool make_steps(Planner *planner) {
    Stepper stepper = {planner, SCRATCH_NEW(planner, Step *, planner->graph->value_count)};
    stepper.collected = SCRATCH_NEW(planner, const Held *, planner->graph->node_count);
    stepper.stamps = SCRATCH_NEW(planner, int, planner->plan->sizes.count);
    stepper.stack = SCRATCH_NEW(planner, int, planner->plan->sizes.count);
    if (!stepper.makers || !stepper.collected || !stepper.stamps || !stepper.stack)
        return false;
    stepper.now = 1;
    for (int n = 0; n < planner->graph->node_count; n++) {
        int first = planner->block->step_count;
        if (!add_node(&stepper, planner->graph->nodes[n]))
            return false;
        if (planner->plan->pace.waits_for_host)
            keep_order(&stepper, first);
    }
    return add_results(&stepper) && divide_among_ranks(planner) && sort_by_phase(planner) &&
           make_segments(planner);
}
