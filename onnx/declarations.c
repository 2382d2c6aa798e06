#include "onnx/declarations.h"

#include "onnx/unpack.h"

#include <string.h>

static bool index_values(NameTable *table, Onnx__ValueInfoProto *const *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const Onnx__TypeProto *type = values[i]->type;
        bool is_tensor = type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
        if (is_tensor && !name_set(table, or_empty(values[i]->name), type->tensor_type))
            return false;
    }
    return true;
}

bool read_declarations(const Model *model, Arena *arena, Declarations *declarations, Error *error) {
    const Onnx__ModelProto *proto = unpack_message(
        model->files->main, &onnx__model_proto__descriptor, "an ONNX model", arena, error);
    if (!proto)
        return false;
    *declarations = (Declarations){
        .ir_version = proto->ir_version,
        .producer = or_empty(proto->producer_name),
        .producer_version = or_empty(proto->producer_version),
        .name = or_empty(proto->graph->name),
        .graph_description = or_empty(proto->graph->doc_string),
        .domain = or_empty(proto->domain),
        .description = or_empty(proto->doc_string),
        .version = proto->model_version,
        .opsets = ARENA_NEW(arena, Opset, proto->n_opset_import),
        .metadata = ARENA_NEW(arena, Property, proto->n_metadata_props),
        .opset_count = (int)proto->n_opset_import,
        .metadata_count = (int)proto->n_metadata_props,
        .values = {arena},
    };
    const Onnx__GraphProto *graph = proto->graph;
    if (!declarations->opsets || !declarations->metadata ||
        !index_values(&declarations->values, graph->value_info, graph->n_value_info) ||
        !index_values(&declarations->values, graph->input, graph->n_input) ||
        !index_values(&declarations->values, graph->output, graph->n_output))
        return FAIL_MEMORY(error);
    for (int i = 0; i < declarations->opset_count; i++) {
        const char *domain = or_empty(proto->opset_import[i]->domain);
        declarations->opsets[i] =
            (Opset){strcmp(domain, "ai.onnx") == 0 ? "" : domain, proto->opset_import[i]->version};
    }
    for (int i = 0; i < declarations->metadata_count; i++)
        declarations->metadata[i] = (Property){or_empty(proto->metadata_props[i]->key),
                                               or_empty(proto->metadata_props[i]->value)};
    return true;
}

DType declared_dtype(const Declarations *declarations, const char *name) {
    const Onnx__TypeProto__Tensor *type = name_find(&declarations->values, name);
    return type && type->elem_type > 0 ? (DType)type->elem_type : DTYPE_NONE;
}

/* Negative if it is open. */
static Dim declared_dim(const Onnx__TensorShapeProto__Dimension *dim,
                        const NameTable *named_sizes) {
    if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE)
        return dim_clamp(dim->dim_value);
    bool is_named = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
    const Dim *size = is_named ? name_find(named_sizes, or_empty(dim->dim_param)) : NULL;
    return size ? *size : -1;
}

bool declared_shape(const Declarations *declarations, const char *name,
                    const NameTable *named_sizes, Shape *shape) {
    const Onnx__TypeProto__Tensor *type = name_find(&declarations->values, name);
    if (!type || !type->shape || type->shape->n_dim > MAX_RANK)
        return false;
    *shape = (Shape){.rank = (int)type->shape->n_dim};
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dim[axis] = declared_dim(type->shape->dim[axis], named_sizes);
    Error ignored;
    return shape_check(shape, &ignored);
}
