/* Operators that make a tensor from attributes and shapes. */
#include "onnx/formulas.h"
#include "onnx/model.h"
#include "onnx/operators.h"
#include "onnx/strings.h"

/* A larger constant is a weight: it stays where it lies, and is prepared once for each session. */
enum { MAX_CONSTANT_ELEMENTS = 64 };

static Value *lower_constant_tensor(Lowering *l) {
    const Attribute *value = required_attribute(l, "value", ATTRIBUTE_TENSOR);
    if (!value)
        return NULL;
    const Tensor *tensor = &value->tensor->tensor;
    if (tensor->data && shape_elements(&tensor->shape) <= MAX_CONSTANT_ELEMENTS)
        return b_constant(l->b, tensor->dtype, tensor->shape, tensor->data);
    set_operand(l, 0, (Operand){.parameter = value->tensor});
    return NULL;
}

static Value *lower_constant(Lowering *l) {
    static const struct {
        const char *name;
        AttributeKind kind;
        DType dtype;
        int rank;
    } forms[] = {
        {"value_int", ATTRIBUTE_INT, DTYPE_I64, 0},
        {"value_ints", ATTRIBUTE_INTS, DTYPE_I64, 1},
        {"value_float", ATTRIBUTE_FLOAT, DTYPE_F32, 0},
        {"value_floats", ATTRIBUTE_FLOATS, DTYPE_F32, 1},
        {"value_string", ATTRIBUTE_STRING, DTYPE_STRING, 0},
        {"value_strings", ATTRIBUTE_STRINGS, DTYPE_STRING, 1},
    };
    if (has_attribute(l, "value"))
        return lower_constant_tensor(l);
    for (int i = 0; i < COUNT_OF(forms); i++) {
        const Attribute *value = find_attribute(l, forms[i].name, forms[i].kind);
        if (!value)
            continue;
        Shape shape = forms[i].rank ? SHAPE(value->count) : (Shape){0};
        if (forms[i].dtype == DTYPE_STRING)
            return b_constant(l->b, DTYPE_STRING, shape, attribute_ids(l, value));
        return forms[i].dtype == DTYPE_I64 ? b_constant(l->b, DTYPE_I64, shape, value->ints)
                                           : b_constant(l->b, DTYPE_F32, shape, value->floats);
    }
    if (l->node->attrs.source->attribute_count == 0)
        return lower_constant_tensor(l);
    return b_fail(l->b, STATUS_UNSUPPORTED, "weft does not support a constant given as \"%s\"",
                  l->node->attrs.source->attributes->name);
}

static Value *lower_constant_of_shape(Lowering *l) {
    input(l, 0);
    List dims = dims_input(l, 0);
    Shape shape = shape_from_list(l, &dims);
    const Attribute *value = find_attribute(l, "value", ATTRIBUTE_TENSOR);
    if (!value)
        return b_filled(l->b, DTYPE_F32, shape, 0);
    const Tensor *fill = &value->tensor->tensor;
    if (!REQUIRE_SUPPORT(l, fill->data, "weft does not support tensors of %s",
                         onnx_type_name(fill->dtype)) ||
        !REQUIRE(l, shape_elements(&fill->shape) == 1, "expected a value of one element, found %s",
                 shape_text(&fill->shape).text))
        return NULL;
    return b_broadcast(l->b, b_constant(l->b, fill->dtype, (Shape){0}, fill->data), shape);
}

static Value *lower_shape(Lowering *l) {
    Shape shape = shape_of(input(l, 0));
    int64_t start = int_attribute(l, "start", 0), end = int_attribute(l, "end", shape.rank);
    start = min_int(max_int(start < 0 ? start + shape.rank : start, 0), shape.rank);
    end = min_int(max_int(end < 0 ? end + shape.rank : end, start), shape.rank);
    return b_sizes(l->b, shape.dim + start, (int)(end - start));
}

static Value *lower_size(Lowering *l) {
    Shape shape = shape_of(input(l, 0));
    return b_dim_value(l->b, dim_span(l->sizes, &shape, 0, shape.rank));
}

/* Counting with dimensions keeps the link between a range and the size that it runs up to. */
static Dim count_integers(Lowering *l) {
    Dim start = dim_input(l, 0);
    Dim distance = dim_subtract(l->sizes, dim_input(l, 1), start);
    Dim step = dim_input(l, 2);
    REQUIRE_SHAPE(l, step != 0, "the range's delta is 0");
    Dim sign = dim_select(l->sizes, dim_is_negative(l->sizes, step), -1, 1);
    Dim count = dim_divide_up(l->sizes, dim_multiply(l->sizes, distance, sign),
                              dim_multiply(l->sizes, step, sign));
    return dim_max(l->sizes, count, 0);
}

static Dim count_reals(Lowering *l, Value *start, Value *limit, Value *delta) {
    Builder *b = l->b;
    Value *distance = b_cast(b, b_subtract(b, limit, start), DTYPE_F64);
    Value *steps = b_unary(b, FN_CEIL, b_divide(b, distance, b_cast(b, delta, DTYPE_F64)));
    Dim count = 0;
    b_dims(b, b_cast(b, steps, DTYPE_I64), &count, 1);
    return b->failed ? 0 : dim_max(l->sizes, count, 0);
}

static bool is_known_as(Builder *b, Value *scalar, double number) {
    const void *data = b_known(b, scalar);
    return data && element_real(dtype_of(scalar), data, 0) == number;
}

static Value *lower_range(Lowering *l) {
    Builder *b = l->b;
    DType dtype = dtype_of(input(l, 0)), working = working_type(dtype);
    Value *start = b_cast(b, scalar_input(l, 0), working);
    Value *limit = b_cast(b, scalar_input(l, 1), working);
    Value *delta = b_cast(b, scalar_input(l, 2), working);
    Dim count =
        dtype_is(dtype, FAMILY_FLOAT) ? count_reals(l, start, limit, delta) : count_integers(l);
    Value *range = b_cast(b, b_iota(b, SHAPE(count), 0), working);
    if (!is_known_as(b, delta, 1))
        range = b_multiply(b, range, delta);
    if (!is_known_as(b, start, 0))
        range = b_add(b, range, start);
    return b_cast(b, range, dtype);
}

static Value *lower_eye_like(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    require_rank(l, x, 2, 2, "an input");
    Value *rows = b_positions(b, dim_of(x, 0), 0, 2);
    Value *diagonal = b_add(b, rows, b_index(b, int_attribute(l, "k", 0)));
    Value *eye = b_binary(b, FN_EQUAL, diagonal, b_positions(b, dim_of(x, 1), 1, 2));
    return b_cast(b, eye, dtype_attribute(l, "dtype", dtype_of(x)));
}

const Operator generator_operators[] = {
    {"Constant", 1, 0, lower_constant},
    {"ConstantOfShape", 9, 1, lower_constant_of_shape},
    {"EyeLike", 9, 1, lower_eye_like},
    {"Range", 11, 3, lower_range},
    {"Shape", 1, 1, lower_shape},
    {"Size", 1, 1, lower_size},
    {0},
};
