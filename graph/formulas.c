/* The builder's vocabulary: short ways to write the common nodes. */
#include "graph/builder.h"

#include <string.h>

Value *b_constant(Builder *b, DType dtype, Shape shape, const void *data) {
    if (b->failed || !shape_check(&shape, b->error)) {
        b->failed = true;
        return b->poison;
    }
    size_t count = shape_is_static(&shape) ? (size_t)shape_elements(&shape) : 0;
    void *copy = b_allocate(b, count, dtype_size(dtype));
    if (copy && count > 0)
        memcpy(copy, data, count * dtype_size(dtype));
    return b_op(b, OP_CONSTANT, &(Attrs){.dtype = dtype, .shape = shape, .data = copy}, NULL, 0);
}

/* One element, with `rank` axes. */
static Value *single(Builder *b, DType dtype, int rank, double number) {
    Shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.dim[axis] = 1;
    Number element = {0};
    element_set_real(dtype, &element, 0, number);
    return b_constant(b, dtype, shape, &element);
}

Value *b_scalar(Builder *b, DType dtype, double number) {
    return single(b, dtype, 0, number);
}

Value *b_index(Builder *b, int64_t number) {
    return b_constant(b, DTYPE_I64, (Shape){0}, &number);
}

Value *b_parameter(Builder *b, const Parameter *parameter) {
    return b_op(b, OP_PARAMETER, &(Attrs){.parameter = parameter}, NULL, 0);
}

Value *b_iota(Builder *b, Shape shape, int axis) {
    return b_op(b, OP_IOTA, &(Attrs){.shape = shape, .axis = b_axis(b, axis, shape.rank)}, NULL, 0);
}

static Value *too_many_axes(Builder *b, int rank) {
    return b_fail(b, STATUS_UNSUPPORTED, "a tensor would have %d axes; the limit is %d", rank,
                  MAX_RANK);
}

Value *b_sizes(Builder *b, const Dim *dims, int count) {
    if (count > MAX_RANK)
        return too_many_axes(b, count);
    Attrs attrs = {.shape = SHAPE(count)};
    bool all_static = true;
    for (int i = 0; i < count; i++) {
        attrs.offset[i] = dims[i];
        all_static = all_static && dim_is_static(dims[i]);
    }
    return all_static ? b_constant(b, DTYPE_I64, attrs.shape, dims)
                      : b_op(b, OP_SIZES, &attrs, NULL, 0);
}

static Value *apply(Builder *b, Fn fn, DType wanted, Value *const *operands, int count) {
    Instruction *instruction = b_allocate(b, 1, sizeof *instruction);
    if (!instruction)
        return b->poison;
    if (count != fn_info(fn)->arguments)
        return b_fail(b, STATUS_BAD_MODEL, "%s cannot take %d operands", fn_info(fn)->name, count);
    int rank = 0;
    for (int i = 0; i < count; i++) {
        if (!operands[i])
            return b_fail(b, STATUS_BAD_MODEL, "%s lacks operand %d", fn_info(fn)->name, i + 1);
        rank = (int)max_int(rank, rank_of(operands[i]));
    }
    Value *inputs[MAX_FN_ARGUMENTS];
    DType dtypes[MAX_FN_ARGUMENTS];
    *instruction = (Instruction){.fn = fn, .dtype = wanted};
    for (int i = 0; i < count; i++) {
        inputs[i] = b_raise_rank(b, operands[i], rank);
        dtypes[i] = dtype_of(inputs[i]);
        instruction->argument[i] = i;
    }
    if (!b->failed && !fn_result_type(fn, dtypes, &instruction->dtype, b->error))
        b->failed = true;
    return b_op(b, OP_MAP, &(Attrs){.program = {1, instruction}}, inputs, count);
}

Value *b_unary(Builder *b, Fn fn, Value *x) {
    return apply(b, fn, DTYPE_NONE, VALUES(x));
}

Value *b_binary(Builder *b, Fn fn, Value *x, Value *y) {
    return apply(b, fn, DTYPE_NONE, VALUES(x, y));
}

Value *b_ternary(Builder *b, Fn fn, Value *x, Value *y, Value *z) {
    return apply(b, fn, DTYPE_NONE, VALUES(x, y, z));
}

Value *b_cast(Builder *b, Value *x, DType dtype) {
    if (dtype_of(x) == dtype)
        return x;
    if (dtype_is(dtype_of(x), FAMILY_NARROW))
        x = apply(b, FN_RECODE, dtype_carrier(dtype_of(x)), VALUES(x));
    if (dtype_of(x) != dtype_carrier(dtype))
        x = apply(b, FN_CAST, dtype_carrier(dtype), VALUES(x));
    return dtype_is(dtype, FAMILY_NARROW) ? apply(b, FN_RECODE, dtype, VALUES(x)) : x;
}

Value *b_bitcast(Builder *b, Value *x, DType dtype) {
    return dtype_of(x) == dtype ? x : apply(b, FN_BITCAST, dtype, VALUES(x));
}

Value *b_with(Builder *b, Fn fn, Value *x, double number) {
    return b_binary(b, fn, x, single(b, dtype_of(x), rank_of(x), number));
}

Value *b_reshape(Builder *b, Value *x, Shape shape) {
    if (shape_equal(&x->type.shape, &shape))
        return x;
    Attrs attrs = {.shape = shape};
    const Node *source = x->node;
    if (source->op == OP_CONSTANT && shape_is_static(&shape) &&
        dim_span(b->sizes, &shape, 0, shape.rank) == shape_elements(&x->type.shape)) {
        attrs.dtype = dtype_of(x);
        attrs.data = x->data;
        return b_op(b, OP_CONSTANT, &attrs, NULL, 0);
    }
    return b_op(b, OP_RESHAPE, &attrs, VALUES(x));
}

Value *b_transpose(Builder *b, Value *x, const int *perm) {
    Attrs attrs = {0};
    bool moves = false;
    for (int axis = 0; axis < rank_of(x) && !b->failed; axis++) {
        attrs.perm[axis] = perm[axis];
        moves = moves || perm[axis] != axis;
    }
    return moves ? b_op(b, OP_TRANSPOSE, &attrs, VALUES(x)) : x;
}

Value *b_move_axis(Builder *b, Value *x, int from, int to) {
    from = b_axis(b, from, rank_of(x));
    to = b_axis(b, to, rank_of(x));
    int perm[MAX_RANK];
    for (int axis = 0, other = 0; axis < rank_of(x); axis++) {
        other += other == from;
        perm[axis] = axis == to ? from : other++;
    }
    return b_transpose(b, x, perm);
}

Value *b_insert_axis(Builder *b, Value *x, int axis) {
    Shape shape = {.rank = rank_of(x) + 1};
    if (shape.rank > MAX_RANK)
        return too_many_axes(b, shape.rank);
    axis = b_axis(b, axis, shape.rank);
    for (int i = 0; i < shape.rank; i++)
        shape.dim[i] = i == axis ? 1 : dim_of(x, i - (i > axis));
    return b_reshape(b, x, shape);
}

Value *b_remove_axes(Builder *b, Value *x, uint32_t axes) {
    Shape shape = {0};
    for (int axis = 0; axis < rank_of(x); axis++) {
        if (!(axes >> axis & 1))
            shape.dim[shape.rank++] = dim_of(x, axis);
        else if (!dim_may_equal(dim_of(x, axis), 1))
            return b_fail(b, STATUS_BAD_INPUT, "axis %d of %s must have length 1 to be removed",
                          axis, shape_text(&x->type.shape).text);
    }
    return b_reshape(b, x, shape);
}

Value *b_raise_rank(Builder *b, Value *x, int rank) {
    if (rank > MAX_RANK)
        return too_many_axes(b, rank);
    if (rank <= rank_of(x))
        return x;
    Shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.dim[axis] = dim_of(x, axis - rank);
    return b_reshape(b, x, shape);
}

Value *b_broadcast(Builder *b, Value *x, Shape shape) {
    x = b_raise_rank(b, x, shape.rank);
    if (shape_equal(&x->type.shape, &shape))
        return x;
    return b_op(b, OP_BROADCAST, &(Attrs){.shape = shape}, VALUES(x));
}

Value *b_slice(Builder *b, Value *x, const Dim *start, const int64_t *step, Shape shape) {
    Attrs attrs = {.shape = shape};
    bool cuts = !shape_equal(&x->type.shape, &shape);
    for (int axis = 0; axis < shape.rank; axis++) {
        attrs.offset[axis] = start[axis];
        attrs.step[axis] = shape.dim[axis] == 1 && step[axis] != 0 ? 1 : step[axis];
        cuts = cuts || start[axis] != 0 || attrs.step[axis] != 1;
    }
    return cuts ? b_op(b, OP_SLICE, &attrs, VALUES(x)) : x;
}

Value *b_slice_axis(Builder *b, Value *x, int axis, Dim start, Dim count) {
    Dim starts[MAX_RANK] = {0};
    int64_t steps[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++)
        steps[i] = 1;
    Shape shape = shape_of(x);
    axis = b_axis(b, axis, shape.rank);
    starts[axis] = start;
    shape.dim[axis] = count;
    return b_slice(b, x, starts, steps, shape);
}

Value *b_concat(Builder *b, Value *const *parts, int count, int axis) {
    if (count < 1 || !parts[0])
        return b_fail(b, STATUS_BAD_MODEL, "there is nothing to join");
    axis = b_axis(b, axis, rank_of(parts[0]));
    return count == 1 ? parts[0] : b_op(b, OP_CONCAT, &(Attrs){.axis = axis}, parts, count);
}

Value *b_take(Builder *b, Value *data, Value *indices, int axis) {
    if (!dtype_is(dtype_of(indices), FAMILY_INTEGER))
        return b_fail(b, STATUS_BAD_MODEL, "the indices must be integers, but are %s",
                      dtype_name(dtype_of(indices)));
    Attrs attrs = {.axis = b_axis(b, axis, rank_of(data))};
    Value *coordinates = b_insert_axis(b, b_cast(b, indices, DTYPE_I64), -1);
    return b_op(b, OP_GATHER, &attrs, VALUES(data, coordinates));
}

Value *b_nonzero(Builder *b, Value *x) {
    Value *count = b_reduce(b, COMBINE_COUNT, x, (1U << rank_of(x)) - 1);
    const int64_t *known = b_known(b, count);
    Dim rows = known ? *known : b_read_size(b, count, true);
    return b_op(b, OP_NONZERO, &(Attrs){.shape = SHAPE(rows, rank_of(x))}, VALUES(x));
}

Value *b_reduce(Builder *b, Combine combine, Value *x, uint32_t axes) {
    if (axes == 0 && combine != COMBINE_COUNT)
        return x;
    return b_op(b, OP_REDUCE, &(Attrs){.combine = combine, .axes = axes}, VALUES(x));
}

Value *b_mean(Builder *b, Value *x, uint32_t axes) {
    /* A 16-bit sum would overflow long before the mean does. */
    DType dtype = dtype_of(x);
    if (dtype == DTYPE_F16 || dtype == DTYPE_BF16)
        return b_cast(b, b_mean(b, b_cast(b, x, DTYPE_F32), axes), dtype);
    Dim count = 1;
    for (int axis = 0; axis < rank_of(x); axis++)
        if (axes >> axis & 1)
            count = dim_multiply(b->sizes, count, dim_of(x, axis));
    Value *sum = b_reduce(b, COMBINE_SUM, x, axes);
    if (dim_is_static(count))
        return b_with(b, FN_DIV, sum, (double)count);
    Value *divisor = b_reshape(b, b_sizes(b, &count, 1), (Shape){0});
    return b_binary(b, FN_DIV, sum, b_cast(b, divisor, dtype));
}

Value *b_matmul(Builder *b, Value *x, Value *y) {
    if (rank_of(x) == 0 || rank_of(y) == 0)
        return b_fail(b, STATUS_BAD_INPUT, "cannot multiply %s by %s: a scalar is no matrix",
                      shape_text(&x->type.shape).text, shape_text(&y->type.shape).text);
    int rank = (int)max_int(2, max_int(rank_of(x), rank_of(y)));
    Value *left = b_raise_rank(b, x, rank);
    Value *right = rank_of(y) == 1 ? b_insert_axis(b, y, 1) : y;
    if (rank_of(right) > 2)
        right = b_raise_rank(b, right, rank);
    uint32_t added = (rank_of(x) == 1 ? 1U : 0) | (rank_of(y) == 1 ? 2U : 0);
    return b_remove_axes(b, b_op(b, OP_MATMUL, NULL, VALUES(left, right)), added << (rank - 2));
}
