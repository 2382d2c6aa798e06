/* Runs a plan, segment by segment.
 *
 * A failure does not end the run at once. Steps of earlier nodes may lie in later segments, and one
 * of them may fail too; they go on, so that the error is that of the earliest node however the
 * graph was scheduled. They never depend on the steps that are left out. */
#include "executor/plan.h"

#include <limits.h>

enum { NO_FAILURE = INT_MAX, DEVICE_FAILURE = -1 };

/* The run of one block. */
typedef struct {
    Plan *plan;
    Block *block;
    bool traced;
    int failed_tag; /* steps with this tag or a higher one are left out */
    Error *error;   /* about that tag */
    Error *latest;  /* where a failure is first written */
} Run;

static bool run_block(Plan *plan, Block *block, bool traced, Error *error);

static void note_failure(Run *run, int tag) {
    if (tag < run->failed_tag) {
        run->failed_tag = tag;
        *run->error = *run->latest;
    }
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
    int output_count = step->node->output_count;
    for (int i = 0; i < step->read_count; i++)
        step->inputs[i] = view_address(run->block, step->reads[i]);
    for (int i = 0; i < output_count; i++)
        step->outputs[i] = view_address(run->block, step->writes[i]);
    if (step_has_workspace(step))
        action->buffers.workspace = view_address(run->block, step->writes[output_count]);
    action->kernel = step->kernel;
}

/* A step that is left out still waits and records, since others may rely on that order. */
static bool enqueue_step(Run *run, Step *step, bool *busy) {
    Device *device = run->plan->executor->devices[step->device];
    step->active = step->active && step->action && step->tag < run->failed_tag;
    if (step->active)
        bind_addresses(run, step);
    for (int i = 0; i < step->command_count; i++) {
        const Command *command = &step->commands[i];
        if (command == step->action && !step->active)
            continue;
        busy[step->device] = true;
        if (!device->backend->enqueue(device, step->stream, command, run->latest))
            return false;
    }
    return true;
}

/* The first device needs no flush: this thread is about to work for it. */
static void finish_devices(Run *run, const bool *busy) {
    const Executor *executor = run->plan->executor;
    bool first = true;
    for (int i = 0; i < executor->device_count; i++) {
        if (busy[i] && !first)
            executor->devices[i]->backend->flush(executor->devices[i]);
        first = first && !busy[i];
    }
    for (int i = 0; i < executor->device_count; i++) {
        Device *device = executor->devices[i];
        int tag = DEVICE_FAILURE;
        if (!busy[i] || device->backend->finish(device, &tag, run->latest))
            continue;
        if (tag >= 0 && tag < run->block->graph->node_count)
            fail_at_node(run->latest, run->block->graph->nodes[tag]);
        note_failure(run, tag);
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

static void run_streams(Run *run, Segment segment) {
    Step *const *steps = run->block->steps;
    /* Slots may move, so every step is resolved before any address is taken. */
    for (int i = segment.first; i < segment.end; i++) {
        steps[i]->active = steps[i]->tag < run->failed_tag;
        if (steps[i]->active && steps[i]->has_sizes &&
            !step_resolve(run->plan, run->block, steps[i], run->latest))
            note_failure(run, steps[i]->tag);
    }
    bool busy[MAX_DEVICES] = {false};
    for (int i = segment.first; i < segment.end && run->failed_tag != DEVICE_FAILURE; i++)
        if (!enqueue_step(run, steps[i], busy))
            note_failure(run, DEVICE_FAILURE);
    finish_devices(run, busy);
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

static bool run_block(Plan *plan, Block *block, bool traced, Error *error) {
    for (int i = 0; i < block->graph->output_count; i++) {
        Storage *output = block->outputs[i];
        if (output->bytes != UNKNOWN_BYTES &&
            !storage_reserve(plan, block, output, output->bytes, error))
            return false;
    }
    Error latest;
    error_clear(&latest);
    Run run = {plan, block, traced, NO_FAILURE, error, &latest};
    for (int i = 0; i < block->segment_count && run.failed_tag != DEVICE_FAILURE; i++) {
        Step *step = block->steps[block->segments[i].first];
        if (step->kind != STEP_BRANCH)
            run_streams(&run, block->segments[i]);
        else if (step->tag < run.failed_tag && !run_branch(&run, step, &latest))
            note_failure(&run, step->tag);
    }
    return run.failed_tag == NO_FAILURE;
}

static bool reserve_arenas(Plan *plan, Error *error) {
    Executor *executor = plan->executor;
    for (int device = 0; device < executor->device_count; device++) {
        Slot *arena = &executor->arenas[device];
        if (!slot_reserve(executor, arena, plan->root.arena_bytes[device], error))
            return false;
        plan->root.arenas[device] = arena->memory;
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

bool plan_run(Plan *plan, const Type *types, const void *const *inputs, Tensor *outputs,
              Text *trace, Error *error) {
    Block *root = &plan->root;
    const Graph *graph = root->graph;
    if ((types && !take_input_shapes(plan, types, error)) || !reserve_arenas(plan, error))
        return false;
    /* An empty input may come without an address, but kernels get one. */
    for (int i = 0; i < graph->input_count; i++) {
        bool is_empty = type_bytes(types ? &types[i] : &graph->inputs[i]->type) == 0;
        root->inputs[i]->memory = is_empty ? root->arenas[0] : (char *)inputs[i];
    }

    bool ok = run_block(plan, root, trace != NULL, error);
    for (int i = 0; i < graph->output_count; i++) {
        const Type *type = &graph->outputs[i]->type;
        char *memory = root->outputs[i]->memory;
        root->outputs[i]->memory = NULL;
        if (ok)
            outputs[i] = (Tensor){type->dtype, shape_resolve(&type->shape, plan->real), memory};
        else
            buffer_free(memory);
    }
    if (ok && trace)
        plan_trace(plan, trace);
    return ok;
}
