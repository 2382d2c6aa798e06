#include "onnx/tensor_proto.h"

#include "onnx/model.h"
#include "onnx/narrow.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "raw_data is used as it lies");

/* Less than a page cannot be given back, so it may as well be copied and aligned. */
enum { MIN_MAPPED_BYTES = 4096 };

/* A tensor's elements as they are stored. Typed fields may be wider than the elements. */
typedef struct {
    const void *data;
    size_t stride;
    bool in_file;
} Stored;

const char *onnx_type_name(int64_t number) {
    static const char *const foreign[] = {

        [14] = "complex64",
        [15] = "complex128",
    };
    if (onnx_type_is_supported(number))
        return dtype_name((DType)number);
    bool listed = number >= 0 && number < COUNT_OF(foreign) && foreign[number];
    return listed ? foreign[number] : "an unknown element type";
}

static bool read_type(const Onnx__TensorProto *proto, Tensor *tensor, Error *error) {
    if (proto->data_type <= 0)
        return FAIL(error, STATUS_BAD_MODEL, "it has no element type");
    if (proto->n_dims > MAX_RANK)
        return FAIL(error, STATUS_UNSUPPORTED, "its rank is %zu, and weft allows at most %d",
                    proto->n_dims, MAX_RANK);
    if (proto->segment)
        return FAIL(error, STATUS_UNSUPPORTED, "it is stored in segments");
    *tensor = (Tensor){.dtype = (DType)proto->data_type, .shape.rank = (int)proto->n_dims};
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        if (proto->dims[axis] < 0)
            return FAIL(error, STATUS_BAD_MODEL, "axis %d has the negative length %" PRId64, axis,
                        proto->dims[axis]);
        tensor->shape.dim[axis] = proto->dims[axis];
    }
    if (shape_check(&tensor->shape, error))
        return true;
    error->status = STATUS_BAD_MODEL;
    return false;
}

static const char *external_entry(const Onnx__TensorProto *proto, const char *key) {
    for (size_t i = 0; i < proto->n_external_data; i++)
        if (strcmp(or_empty(proto->external_data[i]->key), key) == 0)
            return or_empty(proto->external_data[i]->value);
    return NULL;
}

/* Leaves `number` alone if the entry is absent. */
static bool external_number(const Onnx__TensorProto *proto, const char *key, size_t *number,
                            Error *error) {
    const char *text = external_entry(proto, key);
    if (!text)
        return true;
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno)
        return FAIL(error, STATUS_BAD_MODEL,
                    "expected a number of bytes as the external data's %s, found \"%s\"", key,
                    text);
    return true;
}

static bool find_external(const Onnx__TensorProto *proto, size_t wanted, ModelFiles *files,
                          Bytes *bytes, Error *error) {
    const char *location = external_entry(proto, "location");
    if (!location || !*location)
        return FAIL(error, STATUS_BAD_MODEL, "its external data has no location");
    size_t offset = 0, length = 0;
    Bytes file;
    if (!external_number(proto, "offset", &offset, error) ||
        !external_number(proto, "length", &length, error) ||
        !files_external(files, location, &file, error))
        return false;
    if (length == 0)
        length = wanted;
    if (offset > file.size || length > file.size - offset)
        return FAIL(
            error, STATUS_BAD_MODEL,
            "it needs %zu bytes from offset %zu of external data \"%s\", which has only %zu "
            "bytes and may be cut off",
            length, offset, location, file.size);
    *bytes = (Bytes){file.data + offset, length};
    return true;
}

static Stored find_typed(const Onnx__TensorProto *proto, size_t *count) {
    switch (proto->data_type) {
    case DTYPE_F32:
        *count = proto->n_float_data;
        return (Stored){proto->float_data, sizeof(float)};
    case DTYPE_F64:
        *count = proto->n_double_data;
        return (Stored){proto->double_data, sizeof(double)};
    case DTYPE_I64:
        *count = proto->n_int64_data;
        return (Stored){proto->int64_data, sizeof(int64_t)};
    case DTYPE_U32:
    case DTYPE_U64:
        *count = proto->n_uint64_data;
        return (Stored){proto->uint64_data, sizeof(uint64_t)};
    default:
        *count = proto->n_int32_data;
        return (Stored){proto->int32_data, sizeof(int32_t)};
    }
}

static bool check_amount(const Tensor *tensor, size_t wanted, size_t found, const char *unit,
                         Error *error) {
    return wanted == found ||
           FAIL(error, STATUS_BAD_MODEL, "%s%s needs %zu %s, but its data has %zu",
                dtype_name(tensor->dtype), shape_text(&tensor->shape).text, wanted, unit, found);
}

static bool find_data(const Onnx__TensorProto *proto, const Tensor *tensor, ModelFiles *files,
                      Stored *stored, Error *error) {
    Bytes bytes;
    if (proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
        if (!find_external(proto, bytes_in_file(tensor), files, &bytes, error))
            return false;
    } else if (proto->has_raw_data) {
        bytes = unpacked_raw_data(proto);
    } else {
        size_t count;
        *stored = find_typed(proto, &count);
        if (is_packed(tensor->dtype))
            return check_amount(tensor, bytes_in_file(tensor), count, "packed bytes", error);
        return check_amount(tensor, (size_t)shape_elements(&tensor->shape), count, "elements",
                            error);
    }
    *stored = (Stored){bytes.data, dtype_size(tensor->dtype), .in_file = true};
    return check_amount(tensor, bytes_in_file(tensor), bytes.size, "bytes", error);
}

static void copy_elements(const Stored *stored, Tensor *tensor) {
    size_t size = dtype_size(tensor->dtype), count = (size_t)shape_elements(&tensor->shape);
    const uint8_t *from = stored->data;
    uint8_t *to = tensor->data;
    if (is_packed(tensor->dtype))
        unpack_elements(from, stored->stride, tensor);
    else if (count > 0 && stored->stride == size)
        memcpy(to, from, count * size);
    else
        for (size_t i = 0; i < count; i++)
            memcpy(to + i * size, from + i * stored->stride, size);
    if (tensor->dtype == DTYPE_BOOL)
        for (size_t i = 0; i < count; i++)
            to[i] = to[i] != 0;
}

/* Views of the message's own bytes. */
static String *find_strings(const Onnx__TensorProto *proto, const Tensor *tensor, Arena *arena,
                            Error *error) {
    if (!check_amount(tensor, (size_t)shape_elements(&tensor->shape), proto->n_string_data,
                      "strings", error))
        return NULL;
    String *views = ARENA_NEW(arena, String, proto->n_string_data);
    for (size_t i = 0; views && i < proto->n_string_data; i++)
        views[i] = (String){(const char *)proto->string_data[i].data, proto->string_data[i].len};
    if (!views)
        (void)FAIL_MEMORY(error);
    return views;
}

static bool fill_strings(const Onnx__TensorProto *proto, Arena *arena, Parameter *parameter,
                         Error *error) {
    String *views = find_strings(proto, &parameter->tensor, arena, error);
    if (!views)
        return false;
    StringId *ids = ARENA_NEW(arena, StringId, proto->n_string_data);
    for (size_t i = 0; ids && i < proto->n_string_data; i++) {
        char *copy = arena_array(arena, 1, views[i].size + 1);
        if (!copy)
            return FAIL_MEMORY(error);
        views[i].data = views[i].size > 0 ? memcpy(copy, views[i].data, views[i].size) : copy;
        ids[i] = string_id(views[i]);
    }
    parameter->tensor.data = ids;
    parameter->strings = views;
    return ids || FAIL_MEMORY(error);
}

static bool fill_parameter(const Onnx__TensorProto *proto, ModelFiles *files, Arena *arena,
                           Parameter *parameter, Error *error) {
    Tensor *tensor = &parameter->tensor;
    Stored stored;
    if (!read_type(proto, tensor, error))
        return false;
    if (!onnx_type_is_supported(proto->data_type))
        return true;
    if (tensor->dtype == DTYPE_STRING)
        return fill_strings(proto, arena, parameter, error);
    if (!find_data(proto, tensor, files, &stored, error))
        return false;

    /* Bools are copied because kernels count on their being 0 or 1. */
    parameter->mapped = stored.in_file && tensor_bytes(tensor) >= MIN_MAPPED_BYTES &&
                        tensor->dtype != DTYPE_BOOL && !is_packed(tensor->dtype);
    if (parameter->mapped) {
        tensor->data = (void *)stored.data;
        parameter->on_disk = files_have_on_disk(files, stored.data);
        return true;
    }
    tensor->data = arena_array(arena, 1, tensor_bytes(tensor));
    if (!tensor->data)
        return FAIL_MEMORY(error);
    copy_elements(&stored, tensor);
    return true;
}

const Parameter *read_parameter(const Onnx__TensorProto *proto, const char *name, ModelFiles *files,
                                Arena *arena, Error *error) {
    Parameter *parameter = ARENA_NEW(arena, Parameter, 1);
    if (parameter ? fill_parameter(proto, files, arena, parameter, error) : FAIL_MEMORY(error)) {
        parameter->name = name;
        return parameter;
    }
    error_prefix(error, "tensor \"%s\"", name);
    return NULL;
}

static bool read_tensor_file(ModelFiles *files, Tensor *tensor, Error *error) {
    const Onnx__TensorProto *proto = unpack_message(files->main, &onnx__tensor_proto__descriptor,
                                                    "an ONNX tensor", &files->arena, error);
    Stored stored;
    if (!proto || !read_type(proto, tensor, error))
        return false;
    if (!onnx_type_is_supported(proto->data_type))
        return FAIL(error, STATUS_UNSUPPORTED, "weft does not support tensors of %s",
                    onnx_type_name(proto->data_type));
    if (tensor->dtype == DTYPE_STRING) {
        const String *views = find_strings(proto, tensor, &files->arena, error);
        return views && strings_pack(views, tensor, error);
    }
    if (!find_data(proto, tensor, files, &stored, error))
        return false;
    tensor->data = buffer_allocate(tensor_bytes(tensor));
    if (!tensor->data)
        return FAIL_MEMORY(error);
    copy_elements(&stored, tensor);
    return true;
}

bool tensor_load(const char *path, Tensor *tensor, Error *error) {
    ModelFiles *files = files_open(path, error);
    bool loaded = files && read_tensor_file(files, tensor, error);
    files_close(files);
    if (loaded)
        return true;
    if (error->status == STATUS_BAD_MODEL)
        error->status = STATUS_BAD_INPUT;
    return FAIL_IN(error, "%s", path);
}
