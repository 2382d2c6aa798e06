/* A node's inputs and outputs, as its lowering sees them. */
#include "onnx/lowering.h"
#include "onnx/model.h"

bool require_rank(Lowering *l, const Value *value, int least, int most, const char *what) {
    int rank = rank_of(value);
    if (least == most)
        return REQUIRE_SHAPE(l, rank == least, "expected %s of rank %d, found %s", what, least,
                             SHAPE_OF(value));
    return REQUIRE_SHAPE(l, rank >= least && rank <= most, "expected %s of rank %d to %d, found %s",
                         what, least, most, SHAPE_OF(value));
}

Operand *input_operand(const Lowering *l, int index) {
    const Value *source = index < l->node->input_count ? l->node->inputs[index] : NULL;
    return source ? &l->operands[source->id] : NULL;
}

Value *operand_tensor(Builder *b, Operand *operand) {
    if (operand->tensor || !operand->parameter)
        return operand->tensor;
    DType dtype = operand->parameter->tensor.dtype;
    if (!onnx_type_is_supported(dtype))
        return b_fail(b, STATUS_UNSUPPORTED, "weft does not support tensors of %s",
                      onnx_type_name(dtype));
    operand->tensor = b_parameter(b, operand->parameter);
    if (!b->failed && !operand->tensor->name)
        operand->tensor->name = operand->parameter->name;
    return operand->tensor;
}

bool has_input(const Lowering *l, int index) {
    return index < l->input_count && l->node->inputs[index];
}

Value *input(Lowering *l, int index) {
    if (!has_input(l, index))
        return b_fail(l->b, STATUS_BAD_MODEL, "the required input %d is missing", index);
    Operand *operand = input_operand(l, index);
    Value *tensor = operand_tensor(l->b, operand);
    if (tensor)
        return tensor;
    return b_fail(l->b, STATUS_BAD_MODEL, "expected a tensor as the input \"%s\", found %s",
                  l->node->inputs[index]->name,
                  operand->sequence ? "a sequence" : "that its node gives no such output");
}

Value *optional_input(Lowering *l, int index) {
    return has_input(l, index) ? input(l, index) : NULL;
}

Value *scalar_input(Lowering *l, int index) {
    Value *value = input(l, index);
    REQUIRE_SHAPE(l, dim_may_equal(dim_span(l->sizes, &value->type.shape, 0, rank_of(value)), 1),
                  "expected one element in input %d, found %s", index, SHAPE_OF(value));
    return b_reshape(l->b, value, (Shape){0});
}

Value **all_inputs(Lowering *l) {
    int count = (int)max_int(l->input_count, 1);
    Value **values = b_allocate(l->b, (size_t)count, sizeof *values);
    for (int i = 0; values && i < count; i++)
        values[i] = input(l, i);
    return l->b->failed ? NULL : values;
}

bool wants_output(const Lowering *l, int index) {
    return index < l->node->output_count && l->node->outputs[index].uses > 0;
}

void set_operand(Lowering *l, int index, Operand operand) {
    if (index < l->node->output_count)
        l->operands[l->node->outputs[index].id] = operand;
}

void set_output(Lowering *l, int index, Value *value) {
    set_operand(l, index, (Operand){.tensor = value});
}

/* ---- Inputs as numbers ---- */

List dims_input(Lowering *l, int index) {
    List list = {0};
    if (has_input(l, index))
        list.count = b_dims(l->b, input(l, index), list.at, MAX_LIST);
    return l->b->failed ? (List){0} : list;
}

Dim dim_input(Lowering *l, int index) {
    Value *value = scalar_input(l, index);
    Dim dim = 0;
    b_dims(l->b, dtype_is(dtype_of(value), FAMILY_FLOAT) ? b_cast(l->b, value, DTYPE_I64) : value,
           &dim, 1);
    return l->b->failed ? 0 : dim;
}

List known_list(Lowering *l, int index, const char *what) {
    Value *value = optional_input(l, index);
    if (!value)
        return (List){0};
    bool known = shape_is_static(&value->type.shape);
    List list = known ? dims_input(l, index) : (List){0};
    for (int i = 0; i < list.count; i++)
        known = known && dim_is_static(list.at[i]);
    if (known)
        return list;
    fail_unknown(l, value, what);
    return (List){0};
}

int64_t known_int(Lowering *l, int index, const char *what) {
    Dim dim = dim_input(l, index);
    if (dim_is_static(dim))
        return dim;
    fail_unknown(l, input(l, index), what);
    return 0;
}

int known_reals(Lowering *l, int index, const char *what, double *reals, int capacity) {
    Value *value = optional_input(l, index);
    Dim count = value ? dim_span(l->sizes, &value->type.shape, 0, rank_of(value)) : 0;
    if (count == 0 || !REQUIRE_SHAPE(l, count <= capacity, "expected at most %d %s, found %s",
                                     capacity, what, SHAPE_OF(value)))
        return 0;
    const void *data = b_known(l->b, value);
    if (!data) {
        fail_unknown(l, value, what);
        return 0;
    }
    for (int i = 0; i < count; i++)
        reals[i] = element_real(dtype_of(value), data, i);
    return (int)count;
}

List dims_operand(Lowering *l, const char *name, int index) {
    return has_attribute(l, name) ? list_attribute(l, name) : dims_input(l, index);
}

List known_operand(Lowering *l, const char *name, int index) {
    return has_attribute(l, name) ? list_attribute(l, name) : known_list(l, index, name);
}

uint32_t normalize_axes(Lowering *l, List *axes, int rank) {
    uint32_t mask = 0;
    for (int i = 0; i < axes->count; i++) {
        int axis = b_axis(l->b, axes->at[i], rank);
        REQUIRE(l, !(mask >> axis & 1), "axis %d is named twice", axis);
        axes->at[i] = axis;
        mask |= 1U << axis;
    }
    return mask;
}

bool select_axes(Lowering *l, List *axes, int count, int rank) {
    if (axes->count == 0)
        for (; axes->count < count; axes->count++)
            axes->at[axes->count] = axes->count;
    REQUIRE_SHAPE(l, axes->count == count, "expected %d axes, found %d", count, axes->count);
    normalize_axes(l, axes, rank);
    return !l->b->failed;
}

bool require_static(Lowering *l, Dim dim, const char *what) {
    if (!dim_is_static(dim))
        fail_unknown(l, NULL, what);
    return !l->b->failed;
}
