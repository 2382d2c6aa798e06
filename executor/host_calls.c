/* Plans and runs the nodes that the host computes (graph/host_call.h).
 *
 * The host works on the memory of a CPU device where it lies. For any other device each operand has
 * a cell on the host, and a copy of its own in the segment before or after the call. */
#include "executor/runner.h"
#include "executor/stepper.h"
#include "graph/host_call.h"
#include "kernels/cpu/waiting.h"

#include <string.h>

/* ---- Planning ---- */

/* Its cell gets its memory in the run, as for a run-time size, so that a draft takes none. */
static bool download(Stepper *stepper, const Node *node, Held *held, int device) {
    View cell = new_storage(stepper->planner, STORAGE_CELL, HOST, UNKNOWN_BYTES);
    Step *copy = cell.storage ? add_copy(stepper, node, *held, cell, device) : NULL;
    if (copy)
        copy->has_sizes = true;
    *held = (Held){held->value, cell, HOST, copy};
    return copy != NULL;
}

static bool add_result(Stepper *stepper, Step *step, const Value *value) {
    Planner *planner = stepper->planner;
    View view = planner->views[value->id];
    Step **maker = &stepper->makers[value->id];
    *maker = step;
    if (step->reaches_host || value_bytes(value) == 0) {
        step->writes[step->write_count++] = view;
        return true;
    }
    View cell = new_storage(planner, STORAGE_CELL, HOST, value_bytes(value));
    if (!cell.storage)
        return false;
    step->writes[step->write_count++] = cell;
    *maker = add_copy(stepper, step->node, (Held){value, cell, HOST, step}, view, step->device);
    return *maker != NULL;
}

bool add_host_call(Stepper *stepper, const Node *node) {
    Planner *planner = stepper->planner;
    int device = device_of(planner, node);
    bool reaches_host = planner->executor->devices[device]->target->reaches_host_memory;
    Held *inputs = SCRATCH_NEW(planner, Held, node->input_count);
    if (!inputs)
        return false;
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = held_value(stepper, node->inputs[i]);
        if (!reaches_host && value_bytes(node->inputs[i]) > 0 &&
            !download(stepper, node, &inputs[i], device))
            return false;
    }
    Step *step =
        new_step(stepper, STEP_HOST_CALL, node, device, node->input_count, node->output_count);
    if (!step)
        return false;
    step->has_sizes = planner->has_sizes[node->id];
    delay_until(step, sizes_phase(stepper, node));
    for (int i = 0; i < node->input_count; i++) {
        follow(step, inputs[i].maker);
        step->reads[step->read_count++] = inputs[i].view;
    }
    for (int i = 0; i < node->output_count; i++)
        if (!add_result(stepper, step, &node->outputs[i]))
            return false;
    return true;
}

/* ---- Cells ---- */

bool cell_reserve(Storage *cell, size_t bytes, Error *error) {
    if (cell->memory && bytes <= cell->capacity)
        return true;
    buffer_free(cell->memory);
    cell->memory = buffer_allocate(bytes + 1);
    cell->capacity = cell->memory ? bytes + 1 : 0;
    return cell->memory || FAIL_MEMORY(error);
}

void release_cells(const Step *step) {
    for (int i = 0; i < step->write_count; i++) {
        Storage *storage = step->writes[i].storage;
        if (storage && storage->capacity > 0) {
            buffer_free(storage->memory);
            storage->memory = NULL;
            storage->capacity = 0;
        }
    }
}

/* ---- Running ---- */

static Tensor real_tensor(const Run *run, const Value *value, View view) {
    static _Alignas(BUFFER_ALIGNMENT) char nowhere;
    Tensor tensor = {value->type.dtype, shape_resolve(&value->type.shape, run->plan->real)};
    tensor.data = tensor_bytes(&tensor) > 0 ? view_address(run->block, view) : &nowhere;
    return tensor;
}

static bool call_function(const Run *run, const Step *step, Arena *scratch, Error *error) {
    const Node *node = step->node;
    Tensor *inputs = ARENA_NEW(scratch, Tensor, node->input_count + node->output_count);
    if (!inputs)
        return FAIL_MEMORY(error);
    HostFrame frame = {inputs,
                       inputs + node->input_count,
                       node->input_count,
                       node->output_count,
                       run->plan->executor->strings,
                       scratch,
                       error};
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = real_tensor(run, node->inputs[i], step->reads[i]);
    for (int i = 0; i < node->output_count; i++) {
        Storage *storage = step->writes[i].storage;
        if (storage->kind == STORAGE_CELL && storage->bytes != UNKNOWN_BYTES &&
            !cell_reserve(storage, storage->bytes, error))
            return false;
        Tensor *output = &frame.outputs[i];
        *output = real_tensor(run, &node->outputs[i], step->writes[i]);
        if (output->data)
            memset(output->data, 0, tensor_bytes(output));
    }
    return node->attrs.host->kernel(node->attrs.host->context, &frame);
}

void run_host_call(Run *run, Segment segment) {
    Step *step = run->block->steps[segment.first];
    resolve_steps(run, segment);
    step->active = step->tag < run->failed_tag;
    if (!step->active)
        return;
    Arena scratch = {0};
    step->span.start = monotonic_time();
    if (!call_function(run, step, &scratch, run->latest)) {
        fail_at_node(run->latest, step->node);
        note_failure(run, step->tag);
    }
    step->span.end = monotonic_time();
    arena_release(&scratch);
}
