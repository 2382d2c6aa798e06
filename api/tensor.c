#include "api/devices.h"
#include "api/handles.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *weft_type_name(weft_type type) {
    return dtype_name((DType)type);
}

static DType dtype_in_handle(weft_type type) {
    if (type == WEFT_STRING)
        return DTYPE_STRING_VIEW;
    return onnx_type_is_supported(type) ? (DType)type : DTYPE_NONE;
}

size_t weft_type_size(weft_type type) {
    return dtype_size(dtype_in_handle(type));
}

static bool describe(weft_type type, size_t rank, const int64_t *dims, Tensor *tensor,
                     Error *error) {
    if (weft_type_size(type) == 0)
        return FAIL(error, STATUS_BAD_ARGUMENT, "%d is not a weft_type of a tensor", (int)type);
    if (rank > MAX_RANK)
        return FAIL(error, STATUS_UNSUPPORTED, "a tensor has %zu axes; the limit is %d", rank,
                    MAX_RANK);
    if (rank > 0 && !dims)
        return FAIL(error, STATUS_BAD_ARGUMENT, "a tensor has %zu axes but dims is null", rank);
    *tensor = (Tensor){.dtype = dtype_in_handle(type), .shape.rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++) {
        if (dims[axis] < 0)
            return FAIL(error, STATUS_BAD_ARGUMENT, "axis %zu of a tensor has the length %" PRId64,
                        axis, dims[axis]);
        tensor->shape.dim[axis] = dims[axis];
    }
    return shape_check(&tensor->shape, error);
}

weft_tensor *tensor_handle(const Tensor *tensor, bool owns_data) {
    weft_tensor *handle = malloc(sizeof *handle);
    if (handle)
        *handle = (weft_tensor){*tensor, owns_data, tensor_bytes(tensor), .device = "cpu"};
    return handle;
}

/* If that fails, data that the handle would have owned is released. */
static weft_status give_tensor(const Tensor *tensor, bool owns_data, weft_tensor **handle) {
    *handle = tensor_handle(tensor, owns_data);
    if (*handle)
        return WEFT_OK;
    if (owns_data)
        buffer_free(tensor->data);
    return status_of(FAIL_MEMORY(thread_error()));
}

weft_status weft_tensor_create(weft_type type, size_t rank, const int64_t *dims,
                               weft_tensor **tensor) {
    if (!GIVEN(tensor))
        return WEFT_BAD_ARGUMENT;
    *tensor = NULL;
    Tensor made;
    if (!describe(type, rank, dims, &made, thread_error()))
        return status_of(false);
    made.data = buffer_allocate(tensor_bytes(&made));
    if (!made.data)
        return status_of(FAIL(thread_error(), STATUS_NO_MEMORY,
                              "out of memory for a tensor of %zu bytes", tensor_bytes(&made)));
    memset(made.data, 0, tensor_bytes(&made));
    return give_tensor(&made, true, tensor);
}

weft_status weft_tensor_wrap(weft_type type, size_t rank, const int64_t *dims, void *data,
                             weft_tensor **tensor) {
    if (!GIVEN(tensor))
        return WEFT_BAD_ARGUMENT;
    *tensor = NULL;
    Tensor made;
    if (!describe(type, rank, dims, &made, thread_error()))
        return status_of(false);
    size_t alignment = type == WEFT_STRING ? _Alignof(weft_string) : weft_type_size(type);
    if ((uintptr_t)data % alignment != 0)
        return status_of(FAIL(thread_error(), STATUS_BAD_ARGUMENT,
                              "%s data must be aligned to %zu bytes, but lies at %p",
                              weft_type_name(type), alignment, data));
    made.data = data;
    return give_tensor(&made, false, tensor);
}

static bool find_on_gpu(weft_tensor *tensor, const char *device, void *stream, Error *error) {
    DeviceName name;
    if (!parse_device_name(device, device + strlen(device), &name, error))
        return false;
    if (name.backend == &cpu_backend)
        return !stream || FAIL(error, STATUS_BAD_ARGUMENT, "a tensor on %s has no stream", device);
    if (tensor->tensor.dtype == DTYPE_STRING_VIEW)
        return FAIL(error, STATUS_BAD_ARGUMENT, "strings must lie on the host, not on %s", device);
    /* Without bytes it lies nowhere, and is as good as a tensor on the host. */
    if (!tensor->tensor.data || tensor->capacity == 0)
        return true;
    if (name.backend->count(error) == 0 ||
        !name.backend->locate(tensor->tensor.data, tensor->capacity, &tensor->gpu, error))
        return FAIL_IN(error, "a tensor on %s", device);
    (void)snprintf(tensor->device, sizeof tensor->device, "%s:%d", name.backend->name, tensor->gpu);
    tensor->is_on_gpu = true;
    tensor->stream = stream;
    return name.index < 0 || name.index == tensor->gpu ||
           FAIL(error, STATUS_BAD_ARGUMENT, "a tensor should be on %s, but its memory is on %s",
                device, tensor->device);
}

weft_status weft_tensor_wrap_device(weft_type type, size_t rank, const int64_t *dims, void *data,
                                    const char *device, void *stream, weft_tensor **tensor) {
    weft_status status = weft_tensor_wrap(type, rank, dims, data, tensor);
    if (status != WEFT_OK ||
        (GIVEN(device) && find_on_gpu(*tensor, device, stream, thread_error())))
        return status;
    weft_tensor_free(*tensor);
    *tensor = NULL;
    return status_of(false);
}

weft_status weft_tensor_load(const char *path, weft_tensor **tensor) {
    if (!GIVEN(tensor))
        return WEFT_BAD_ARGUMENT;
    *tensor = NULL;
    Tensor loaded;
    if (!GIVEN(path) || !tensor_load(path, &loaded, thread_error()))
        return status_of(false);
    return give_tensor(&loaded, true, tensor);
}

weft_tensor *tensor_retain(const weft_tensor *tensor) {
    weft_tensor *shared = (weft_tensor *)tensor;
    if (shared)
        atomic_fetch_add(&shared->other_holders, 1);
    return shared;
}

void weft_tensor_free(weft_tensor *tensor) {
    if (!tensor || atomic_fetch_sub(&tensor->other_holders, 1) > 0)
        return;
    if (tensor->owns_data)
        buffer_free(tensor->tensor.data);
    if (tensor->release)
        tensor->release(tensor->owner);
    arena_release(&tensor->characters);
    free(tensor);
}

weft_type weft_tensor_type(const weft_tensor *tensor) {
    return tensor ? (weft_type)dtype_in_graph(tensor->tensor.dtype) : WEFT_UNDEFINED;
}

size_t weft_tensor_rank(const weft_tensor *tensor) {
    return tensor ? (size_t)tensor->tensor.shape.rank : 0;
}

const int64_t *weft_tensor_dims(const weft_tensor *tensor) {
    return tensor ? tensor->tensor.shape.dim : NULL;
}

size_t weft_tensor_bytes(const weft_tensor *tensor) {
    return tensor ? tensor_bytes(&tensor->tensor) : 0;
}

void *weft_tensor_data(const weft_tensor *tensor) {
    return tensor ? tensor->tensor.data : NULL;
}

const char *weft_tensor_device(const weft_tensor *tensor) {
    return tensor ? tensor->device : "";
}
