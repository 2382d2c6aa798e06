/* Sparse tensors, which become dense ones as they are loaded. */
#include "onnx/loader.h"
#include "onnx/tensor_proto.h"

#include <inttypes.h>
#include <string.h>

const char *sparse_name(const Onnx__SparseTensorProto *proto) {
    return proto->values ? or_empty(proto->values->name) : "";
}

static bool read_dense_type(const Onnx__SparseTensorProto *proto, const Tensor *values,
                            Tensor *dense, Error *error) {
    if (!dtype_is(values->dtype, FAMILY_STORED))
        return FAIL(error, STATUS_UNSUPPORTED, "weft does not support sparse tensors of %s",
                    onnx_type_name(values->dtype));
    *dense = (Tensor){values->dtype, {(int)min_int((int64_t)proto->n_dims, INT32_MAX)}};
    for (int axis = 0; axis < dense->shape.rank && axis < MAX_RANK; axis++)
        dense->shape.dim[axis] = dim_clamp(proto->dims[axis]);
    if (shape_check(&dense->shape, error))
        return true;
    error->status = error->status == STATUS_BAD_INPUT ? STATUS_BAD_MODEL : error->status;
    return false;
}

static bool check_parts(const Tensor *values, const Tensor *indices, const Shape *shape,
                        Error *error) {
    Dim count = values->shape.dim[0];
    bool fits = values->shape.rank == 1 && dtype_is(indices->dtype, FAMILY_SIGNED) &&
                (shape_equal(&indices->shape, &SHAPE(count)) ||
                 shape_equal(&indices->shape, &SHAPE(count, shape->rank)));
    return fits || FAIL(error, STATUS_BAD_MODEL,
                        "expected values of [N] and integer indices of [N] or [N,%d], found %s and "
                        "%s %s",
                        shape->rank, shape_text(&values->shape).text,
                        onnx_type_name(indices->dtype), shape_text(&indices->shape).text);
}

/* An index is one row-major position, or a coordinate for each axis. */
static bool scatter_values(const Tensor *values, const Tensor *indices, Tensor *dense,
                           Error *error) {
    Shape space = indices->shape.rank == 1 ? SHAPE(shape_elements(&dense->shape)) : dense->shape;
    size_t size = dtype_size(dense->dtype);
    for (int64_t i = 0; i < values->shape.dim[0]; i++) {
        int64_t place = 0;
        for (int axis = 0; axis < space.rank; axis++) {
            int64_t at = element_get(indices->dtype, indices->data, i * space.rank + axis).integer;
            if (at < 0 || at >= space.dim[axis])
                return FAIL(error, STATUS_BAD_MODEL,
                            "value %" PRId64 " has the index %" PRId64 ", which lies outside %s", i,
                            at, shape_text(&dense->shape).text);
            place = place * space.dim[axis] + at;
        }
        memcpy((char *)dense->data + (size_t)place * size,
               (const char *)values->data + (size_t)i * size, size);
    }
    return true;
}

static bool fill_dense(Loader *loader, const Onnx__SparseTensorProto *proto, Tensor *dense) {
    Error *error = loader->error;
    if (!proto->values)
        return FAIL(error, STATUS_BAD_MODEL, "it has no values");
    const Parameter *values =
        read_parameter(proto->values, "values", loader->files, &loader->scratch, error);
    if (!values || !read_dense_type(proto, &values->tensor, dense, error) ||
        !check_memory_with(loader, tensor_bytes(dense)))
        return false;
    dense->data = arena_array(&loader->unit->arena, 1, tensor_bytes(dense));
    if (!dense->data)
        return FAIL_MEMORY(error);
    if (shape_elements(&values->tensor.shape) == 0)
        return true;
    if (!proto->indices)
        return FAIL(error, STATUS_BAD_MODEL, "it has values, but no indices");
    const Parameter *indices =
        read_parameter(proto->indices, "indices", loader->files, &loader->scratch, error);
    return indices && check_parts(&values->tensor, &indices->tensor, &dense->shape, error) &&
           scatter_values(&values->tensor, &indices->tensor, dense, error);
}

const Parameter *read_sparse_parameter(Loader *loader, const Onnx__SparseTensorProto *proto,
                                       const char *name) {
    Parameter *parameter = ARENA_NEW(&loader->unit->arena, Parameter, 1);
    if (parameter ? fill_dense(loader, proto, &parameter->tensor) : FAIL_MEMORY(loader->error)) {
        parameter->name = name;
        return parameter;
    }
    error_prefix(loader->error, "sparse tensor \"%s\"", name);
    return NULL;
}
