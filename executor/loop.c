/* Runs a loop: its body's block once for each trip, with what passes between trips in slots.
 *
 * Every trip ends a segment, where the run can be stopped, and slots count against the memory
 * limit. So an endless loop is no different from any other long run. */
#include "executor/runner.h"

static size_t result_bytes(const Step *step, int index) {
    return (size_t)shape_elements(&step->loop[index].shape) *
           dtype_size(step->node->outputs[index].type.dtype);
}

static void swap_slots(LoopResult *result) {
    Slot *first = result->slots[0];
    result->slots[0] = result->slots[1];
    result->slots[1] = first;
}

/* The device is idle before and after. */
static bool copy_now(const Plan *plan, const Step *step, void *to, const void *from, size_t bytes,
                     Error *error) {
    Device *device = plan->executor->devices[step->device];
    Command command = {COMMAND_COPY, .copy = {to, from, 1, bytes, bytes, bytes}};
    int failed_tag;
    if (bytes == 0)
        return true;
    bool enqueued = device->backend->enqueue(device, 0, &command, error);
    return device->backend->finish(device, &failed_tag, error) && enqueued;
}

/* Growing by half keeps the copying linear in the trips. */
static bool make_room(Plan *plan, const Step *step, int index, size_t more, Error *error) {
    LoopResult *result = &step->loop[index];
    size_t used = result_bytes(step, index);
    if (result->slots[0]->memory && used + more <= result->slots[0]->capacity)
        return true;
    if (!slot_reserve(plan->executor, result->slots[1], bucket_capacity(used + used / 2 + more),
                      error) ||
        !copy_now(plan, step, result->slots[1]->memory, result->slots[0]->memory, used, error))
        return false;
    slot_empty(plan->executor, result->slots[0]);
    swap_slots(result);
    return true;
}

bool reserve_trip_result(Plan *plan, const Step *step, Storage *output, size_t bytes,
                         Error *error) {
    int index = output->index - 1;
    if (index < 0) {
        output->memory = step->condition->memory;
        return true;
    }
    Slot *const *slots = step->loop[index].slots;
    bool is_carried = index < step->node->attrs.carried;
    if (!(is_carried ? slot_reserve(plan->executor, slots[1], bucket_capacity(bytes), error)
                     : make_room(plan, step, index, bytes, error)))
        return false;
    output->memory = is_carried ? slots[1]->memory : slots[0]->memory + result_bytes(step, index);
    return true;
}

/* Gives the loop's leaves the results' shapes so far. Those of the carried values are the ones in
 * which a result differs from its first value. */
static bool define_shapes(Plan *plan, const Step *step, Error *error) {
    const Node *node = step->node;
    for (int i = 0; i < node->output_count; i++) {
        const Shape *shape = &node->outputs[i].type.shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            Dim dim = shape->dim[axis];
            if (!dim_is_static(dim) &&
                (i >= node->attrs.carried || dim != node->inputs[1 + i]->type.shape.dim[axis]))
                plan->real[size_index(dim)] = step->loop[i].shape.dim[axis];
        }
    }
    sizes_evaluate(&plan->sizes, plan->real);
    for (int i = 0; i < node->output_count; i++) {
        Shape expected = shape_resolve(&node->outputs[i].type.shape, plan->real);
        if (!shape_equal(&expected, &step->loop[i].shape))
            return FAIL(error, STATUS_BAD_INPUT, "expected result %d of shape %s, found %s", i,
                        shape_text(&expected).text, shape_text(&step->loop[i].shape).text);
    }
    return true;
}

static bool begin_loop(Plan *plan, const Block *block, Step *step, Error *error) {
    const Node *node = step->node;
    Block *body = step->branches[0];
    step->taken = NULL;
    for (int i = 0; i < node->output_count; i++)
        step->loop[i].shape = i < node->attrs.carried
                                  ? shape_resolve(&node->inputs[1 + i]->type.shape, plan->real)
                                  : SHAPE(0);
    if (!body->failure) {
        body->arenas[step->device] = view_address(block, step->writes[node->output_count]);
        for (int i = 0; i < body->graph->input_count; i++)
            body->inputs[i]->memory = view_address(block, step->reads[1 + i]);
    }
    return define_shapes(plan, step, error);
}

static bool make_trip(Plan *plan, Step *step, bool traced, Error *error) {
    Block *body = step->taken = step->branches[0];
    if (body->failure)
        return FAIL(error, STATUS_BAD_INPUT, "%s", body->failure);
    if (!run_block(plan, body, traced, error))
        return false;
    for (int i = 0; i < step->node->output_count; i++) {
        LoopResult *result = &step->loop[i];
        Shape made = shape_resolve(&body->graph->outputs[1 + i]->type.shape, plan->real);
        if (i < step->node->attrs.carried) {
            result->shape = made;
            swap_slots(result);
            body->inputs[i]->memory = result->slots[0]->memory;
        } else {
            result->shape.dim[0] += made.dim[0];
        }
    }
    return define_shapes(plan, step, error);
}

static bool deliver_results(Plan *plan, Block *block, const Step *step, Error *error) {
    for (int i = 0; i < step->node->output_count; i++) {
        View to = step->writes[i];
        size_t bytes = result_bytes(step, i);
        if (to.region.row_bytes == UNKNOWN_BYTES &&
            !storage_reserve(plan, block, to.storage, bytes, error))
            return false;
        bool is_untouched = !step->taken && i < step->node->attrs.carried;
        const char *from =
            is_untouched ? view_address(block, step->reads[1 + i]) : step->loop[i].slots[0]->memory;
        if (!copy_now(plan, step, view_address(block, to), from, bytes, error))
            return false;
    }
    return true;
}

/* ---- Times of all trips together ---- */

static void clear_times(const Block *block) {
    for (int i = 0; i < block->step_count; i++) {
        Step *step = block->steps[i];
        step->trips = step->trips_nanoseconds = 0;
        for (int which = 0; which < 2 && step->branches[which]; which++)
            clear_times(step->branches[which]);
    }
}

/* An inner loop has added its own. */
static void add_times(const Block *block) {
    for (int i = 0; i < block->step_count; i++) {
        Step *step = block->steps[i];
        if (step->taken && !step->loop)
            add_times(step->taken);
        step->trips += step->active;
        step->trips_nanoseconds += step->active ? step->span.end - step->span.start : 0;
    }
}

static bool is_in_loop(const Block *block) {
    return block->caller && (block->caller->loop || is_in_loop(block->parent));
}

bool run_loop(Plan *plan, Block *block, Step *step, bool traced, Error *error) {
    if (traced && !is_in_loop(block))
        clear_times(step->branches[0]);
    bool ok = begin_loop(plan, block, step, error);
    while (ok && step->condition->memory[0]) {
        ok = make_trip(plan, step, traced, error);
        if (ok && traced)
            add_times(step->taken);
    }
    if (ok && deliver_results(plan, block, step, error))
        return true;
    /* An endless loop may have filled the device. */
    for (int i = 0; i < 2 * step->node->output_count; i++)
        slot_empty(plan->executor, step->loop[i / 2].slots[i % 2]);
    return false;
}
