#include "api/caller_memory.h"

#include <string.h>

bool caller_memory_create(CallerMemory *memory, const Model *model, const DeviceList *devices,
                          bool is_cut_on_host, Arena *arena, Error *error) {
    *memory =
        (CallerMemory){model, devices, is_cut_on_host, ARENA_NEW(arena, void *, model->input_count),
                       ARENA_NEW(arena, Destination, model->output_count)};
    return (memory->host_copies && memory->destinations) || FAIL_MEMORY(error);
}

/* The session's device on the tensor's GPU, or null. */
static Device *device_under(const DeviceList *list, const weft_tensor *tensor) {
    for (int i = 0; i < list->own_count; i++)
        if (list->own_names[i].backend != &cpu_backend && list->own_names[i].index == tensor->gpu)
            return list->devices[list->first_own + i];
    return NULL;
}

static bool copy_now(const DeviceList *list, const weft_tensor *tensor, void *to, const void *from,
                     size_t bytes, Error *error) {
    if (bytes == 0 || to == from)
        return true;
    if (!tensor->is_on_gpu) {
        memcpy(to, from, bytes);
        return true;
    }
    Device *device = device_under(list, tensor);
    Command command = {COMMAND_COPY, .copy = {to, from, 1, bytes, bytes, bytes}};
    int failed_tag;
    bool enqueued = device->backend->enqueue(device, 0, &command, error);
    return device->backend->finish(device, &failed_tag, error) && enqueued;
}

static bool is_used_in_place(const CallerMemory *memory, const weft_tensor *tensor) {
    return !memory->is_cut_on_host && (!tensor->is_on_gpu || memory->devices->host_is_extra);
}

static bool is_followed(const weft_tensor *tensor, const weft_tensor *latest) {
    return latest && latest->gpu == tensor->gpu && latest->stream == tensor->stream;
}

/* Most callers have one stream for all their tensors, which is followed once. */
static bool follow_stream(const DeviceList *list, const weft_binding *binding, const char *role,
                          const weft_tensor **latest, Error *error) {
    const weft_tensor *tensor = binding->tensor;
    if (!tensor || !tensor->is_on_gpu || is_followed(tensor, *latest))
        return true;
    *latest = tensor;
    Device *owner = device_under(list, tensor);
    if (!owner)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s \"%s\" lies on %s, which is not among the session's devices", role,
                    binding->name, tensor->device);
    /* Every GPU copies its own share from or to the tensor. */
    for (int i = 0; i < list->own_count; i++) {
        Device *device = list->devices[list->first_own + i];
        if (device->backend == owner->backend &&
            !device->backend->follow(device, owner, tensor->stream, error))
            return FAIL_IN(error, "the stream of %s \"%s\"", role, binding->name);
    }
    return true;
}

/* The elements of a small input may shape the graph. */
static bool take_input(CallerMemory *memory, const weft_tensor *tensor, Feed *feed, Error *error) {
    size_t bytes = tensor_bytes(&tensor->tensor);
    bool is_small = shape_elements(&tensor->tensor.shape) <= MAX_BOUND_ELEMENTS;
    if (!tensor->is_on_gpu || bytes == 0 || (is_used_in_place(memory, tensor) && !is_small))
        return true;
    for (int i = 0; i < memory->model->input_count; i++) {
        if (feed->data[i] != tensor->tensor.data || type_bytes(&feed->types[i]) != bytes)
            continue;
        feed->data[i] = memory->host_copies[i] = buffer_allocate(bytes);
        if (!feed->data[i])
            return FAIL_MEMORY(error);
        if (!copy_now(memory->devices, tensor, memory->host_copies[i], tensor->tensor.data, bytes,
                      error))
            return false;
    }
    return true;
}

static bool overlap(const weft_tensor *a, const weft_tensor *b) {
    if (!a || !b)
        return false;
    uintptr_t x = (uintptr_t)a->tensor.data, y = (uintptr_t)b->tensor.data;
    return x < y + b->capacity && y < x + a->capacity;
}

/* An output that shares memory with an input is written only after the run. */
static bool take_output(CallerMemory *memory, const weft_binding *output,
                        const weft_binding *outputs, const weft_binding *inputs, size_t input_count,
                        Error *error) {
    const weft_tensor *tensor = output->tensor;
    if (!tensor)
        return true;
    if (!tensor->tensor.data && tensor->capacity > 0)
        return FAIL(error, STATUS_BAD_ARGUMENT, "output \"%s\" has no data", output->name);
    if (tensor->is_sequence)
        return FAIL(error, STATUS_BAD_ARGUMENT, "output \"%s\" cannot be written to a sequence",
                    output->name);
    if (tensor->tensor.dtype == DTYPE_STRING_VIEW)
        return FAIL(error, STATUS_BAD_ARGUMENT,
                    "output \"%s\" cannot be written to a tensor of strings; leave it null",
                    output->name);
    if (tensor->is_read_only)
        return FAIL(error, STATUS_BAD_ARGUMENT, "the tensor for output \"%s\" is read-only",
                    output->name);
    for (const weft_binding *earlier = outputs; earlier < output; earlier++)
        if (earlier->tensor == tensor || overlap(earlier->tensor, tensor))
            return FAIL(error, STATUS_BAD_ARGUMENT, "outputs \"%s\" and \"%s\" share memory",
                        earlier->name, output->name);
    int index = find_output(memory->model, output, error);
    bool in_place = index < memory->model->output_count && is_used_in_place(memory, tensor);
    for (size_t i = 0; i < input_count; i++)
        in_place = in_place && !overlap(inputs[i].tensor, tensor);
    if (in_place && tensor->tensor.dtype == memory->model->outputs[index].dtype)
        memory->destinations[index] = (Destination){tensor->tensor.data, tensor->capacity};
    return true;
}

bool caller_memory_begin(CallerMemory *memory, const weft_binding *inputs, size_t input_count,
                         const weft_binding *outputs, size_t output_count, Feed *feed,
                         Error *error) {
    const weft_tensor *followed = NULL;
    for (size_t i = 0; i < input_count; i++)
        if (!follow_stream(memory->devices, &inputs[i], "input", &followed, error))
            return false;
    for (size_t i = 0; i < input_count; i++)
        if (!take_input(memory, inputs[i].tensor, feed, error))
            return false;
    for (size_t i = 0; i < output_count; i++)
        if (!follow_stream(memory->devices, &outputs[i], "output", &followed, error) ||
            !take_output(memory, &outputs[i], outputs, inputs, input_count, error))
            return false;
    return true;
}

bool caller_memory_holds(const CallerMemory *memory, int output, const Tensor *result) {
    return output < memory->model->output_count &&
           result->data == memory->destinations[output].memory;
}

bool caller_memory_deliver(const CallerMemory *memory, const weft_binding *output,
                           const Tensor *result, Error *error) {
    weft_tensor *tensor = output->tensor;
    size_t bytes = tensor_bytes(result);
    if (result->dtype != tensor->tensor.dtype || bytes > tensor->capacity)
        return FAIL(error, STATUS_BAD_ARGUMENT,
                    "output \"%s\" is %s %s, but its tensor has room for %zu elements of %s",
                    output->name, dtype_name(result->dtype), shape_text(&result->shape).text,
                    tensor->capacity / dtype_size(tensor->tensor.dtype),
                    dtype_name(tensor->tensor.dtype));
    tensor->tensor.shape = result->shape;
    return copy_now(memory->devices, tensor, tensor->tensor.data, result->data, bytes, error);
}

void caller_memory_end(CallerMemory *memory) {
    for (int i = 0; i < memory->model->input_count; i++) {
        buffer_free(memory->host_copies[i]);
        memory->host_copies[i] = NULL;
    }
    for (int i = 0; i < memory->model->output_count; i++)
        memory->destinations[i] = (Destination){0};
}
