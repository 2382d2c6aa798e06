/* Mutations of elements, shapes and types that keep each tensor's data as long as its shape. */
#include "graph/tensor.h"
#include "tests/fuzz/mutate.h"

#include <string.h>

enum { LARGEST_TENSOR = 1 << 14, LAST_ONNX_TYPE = ONNX__TENSOR_PROTO__DATA_TYPE__INT2 };

static int bits_of(int32_t type) {
    static const int bits[LAST_ONNX_TYPE + 1] = {0, 32, 8,  8,  16, 16, 32,  64, 0,
                                                 8, 16, 64, 32, 64, 64, 128, 16, 8,
                                                 8, 8,  8,  4,  4,  4,  8,   2,  2};
    return type >= 0 && type <= LAST_ONNX_TYPE ? bits[type] : 0;
}

static bool is_plain(int32_t type) {
    return bits_of(type) >= 8 && dtype_size((DType)type) > 0;
}

static void refill_strings(Mutator *m, Onnx__TensorProto *tensor, size_t count) {
    static char *const words[] = {"", "a", "1", "-2.5", "a b"};
    tensor->n_string_data = count;
    tensor->string_data = ARENA_NEW(&m->arena, ProtobufCBinaryData, count);
    for (size_t i = 0; i < count; i++) {
        char *word = DRAW_FROM(m, words);
        tensor->string_data[i] = (ProtobufCBinaryData){strlen(word), (uint8_t *)word};
    }
}

static void refill_from(Mutator *m, Onnx__TensorProto *tensor, int32_t old_type) {
    double elements = 1;
    for (size_t axis = 0; axis < tensor->n_dims; axis++)
        elements *= (double)tensor->dims[axis];
    if (!(elements >= 0 && elements <= LARGEST_TENSOR))
        return;
    ProtobufCBinaryData old = tensor->raw_data;
    size_t bytes = ((size_t)elements * (size_t)bits_of(tensor->data_type) + 7) / 8;
    uint8_t *data = arena_array(&m->arena, bytes, 1);
    int64_t old_count = is_plain(old_type) ? (int64_t)old.len * 8 / bits_of(old_type) : 0;
    for (int64_t i = 0; is_plain(tensor->data_type) && i < (int64_t)elements; i++)
        element_set_real((DType)tensor->data_type, data, i,
                         old_count ? element_real((DType)old_type, old.data, i % old_count)
                                   : (double)draw(m, 3));
    for (size_t i = 0; !is_plain(tensor->data_type) && i < bytes; i++)
        data[i] = (uint8_t)draw(m, 256);
    tensor->has_raw_data = true;
    tensor->raw_data = (ProtobufCBinaryData){bytes, data};
    tensor->n_float_data = tensor->n_int32_data = tensor->n_int64_data = 0;
    refill_strings(m, tensor, tensor->data_type == DTYPE_STRING ? (size_t)elements : 0);
}

void refill_tensor(Mutator *m, Onnx__TensorProto *tensor) {
    refill_from(m, tensor, tensor->data_type);
}

void change_element(Mutator *m) {
    Onnx__TensorProto *tensor = DRAW_MESSAGE(m, &m->own, tensor_proto);
    /* The small ones are shapes, axes and scales. */
    Onnx__TensorProto *other = DRAW_MESSAGE(m, &m->own, tensor_proto);
    tensor = other && other->raw_data.len < tensor->raw_data.len ? other : tensor;
    if (!tensor || !is_plain(tensor->data_type))
        return;
    DType dtype = (DType)tensor->data_type;
    size_t count = tensor->raw_data.len / dtype_size(dtype);
    if (count == 0)
        return;
    int64_t index = (int64_t)draw(m, count);
    Number number = element_get(dtype, tensor->raw_data.data, index);
    if (dtype_is(dtype, FAMILY_FLOAT))
        number.real = draw_real(m, number.real);
    else
        number.integer = draw_integer(m, number.integer);
    element_set(dtype, tensor->raw_data.data, index, number);
}

static int64_t draw_length(Mutator *m) {
    static const int64_t lengths[] = {0, 0, 1, 1, 1, 2, 2, 3, 4, 5, 7, 8, 16, 17, 33, 64};
    return draw(m, 16) ? DRAW_FROM(m, lengths) : draw_integer(m, 0);
}

void reshape_tensor(Mutator *m) {
    Onnx__TensorProto *tensor = DRAW_MESSAGE(m, &m->own, tensor_proto);
    if (!tensor)
        return;
    int64_t length = draw_length(m);
    size_t axis = draw(m, tensor->n_dims + 1), way = draw(m, 3);
    if (way != 0)
        list_remove(m, &tensor->dims, &tensor->n_dims, sizeof length, axis);
    if (way != 1)
        list_insert(m, &tensor->dims, &tensor->n_dims, sizeof length, axis, &length);
    refill_tensor(m, tensor);
}

/* With a negative length it is left open. */
static void set_dimension(Onnx__TensorShapeProto__Dimension *dim, int64_t length) {
    dim->value_case = length < 0 ? ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE__NOT_SET
                                 : ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
    dim->dim_value = length;
}

void reshape_input(Mutator *m) {
    Onnx__TensorShapeProto *shape = DRAW_MESSAGE(m, &m->own, tensor_shape_proto);
    if (!shape)
        return;
    Onnx__TensorShapeProto__Dimension *dim = NEW_MESSAGE(m, tensor_shape_proto__dimension);
    set_dimension(dim, draw(m, 4) ? draw_length(m) : -1);
    size_t axis = draw(m, shape->n_dim + 1), way = draw(m, 4);
    if (way != 0)
        list_remove(m, &shape->dim, &shape->n_dim, sizeof dim, axis);
    if (way != 1)
        list_insert(m, &shape->dim, &shape->n_dim, sizeof dim, axis, &dim);
}

static void *own_message(const Mutator *m, int index, const ProtobufCMessageDescriptor *type) {
    return m->own.messages[index]->descriptor == type ? m->own.messages[index] : NULL;
}

/* All axes of one length get another, so that they still agree. */
void change_length(Mutator *m) {
    const Onnx__TensorShapeProto__Dimension *chosen =
        DRAW_MESSAGE(m, &m->own, tensor_shape_proto__dimension);
    if (!chosen || chosen->value_case != ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE)
        return;
    int64_t old = chosen->dim_value, length = draw(m, 4) ? draw_length(m) : -1;
    for (int i = 0; i < m->own.count; i++) {
        Onnx__TensorShapeProto__Dimension *dim = own_message(m, i, chosen->base.descriptor);
        if (dim && dim->dim_value == old)
            set_dimension(dim, length);
        Onnx__TensorProto *tensor = own_message(m, i, &onnx__tensor_proto__descriptor);
        bool is_list = tensor && tensor->data_type == DTYPE_I64 && tensor->n_dims == 1;
        for (size_t axis = 0; tensor && !is_list && length >= 0 && axis < tensor->n_dims; axis++) {
            if (tensor->dims[axis] == old) {
                tensor->dims[axis] = length;
                refill_tensor(m, tensor);
            }
        }
    }
}

/* Of all tensors of one type, or of some of them. */
void change_type(Mutator *m) {
    const Onnx__TypeProto__Tensor *chosen = DRAW_MESSAGE(m, &m->own, type_proto__tensor);
    int32_t old = chosen ? chosen->elem_type : DTYPE_F32;
    int32_t type = 1 + (int32_t)draw(m, draw(m, 4) ? DTYPE_BF16 : LAST_ONNX_TYPE);
    size_t one_in = draw(m, 4) ? 1 : 2;
    for (int i = 0; i < m->own.count; i++) {
        Onnx__TypeProto__Tensor *declared =
            own_message(m, i, &onnx__type_proto__tensor__descriptor);
        if (declared && declared->elem_type == old && draw(m, one_in) == 0)
            declared->elem_type = type;
        Onnx__TensorProto *tensor = own_message(m, i, &onnx__tensor_proto__descriptor);
        if (tensor && tensor->data_type == old && draw(m, one_in) == 0) {
            tensor->data_type = type;
            refill_from(m, tensor, old);
        }
    }
}
