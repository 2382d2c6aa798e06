/* Operators that read or write at positions that a tensor gives. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

static Value *index_input(Lowering *l, int index) {
    Value *indices = input(l, index);
    REQUIRE(l, dtype_is(dtype_of(indices), FAMILY_INTEGER), "expected integer indices, found %s",
            dtype_name(dtype_of(indices)));
    return b_cast(l->b, indices, DTYPE_I64);
}

static Value *lower_gather(Lowering *l) {
    Value *data = input(l, 0);
    return b_take(l->b, data, input(l, 1), axis_attribute(l, 0, rank_of(data)));
}

static Value *lower_gather_elements(Lowering *l) {
    Value *data = input(l, 0);
    Value *indices = index_input(l, 1);
    Attrs attrs = {.axis = axis_attribute(l, 0, rank_of(data))};
    return b_op(l->b, OP_GATHER_ELEMENTS, &attrs, VALUES(data, indices));
}

static Value *lower_gather_nd(Lowering *l) {
    Value *data = input(l, 0);
    Value *indices = index_input(l, 1);
    int64_t batch_axes = int_attribute(l, "batch_dims", 0);
    if (!REQUIRE_SHAPE(l, batch_axes >= 0 && batch_axes < min_int(rank_of(data), rank_of(indices)),
                       "batch_dims is %" PRId64 ", which does not fit data %s and indices %s",
                       batch_axes, SHAPE_OF(data), SHAPE_OF(indices)) ||
        !require_static(l, dim_of(indices, -1), "the length of an index"))
        return NULL;
    Attrs attrs = {.axis = (int)batch_axes, .batch_axes = (int)batch_axes};
    return b_op(l->b, OP_GATHER, &attrs, VALUES(data, indices));
}

/* The variant is the core operator. */
static Value *lower_scatter(Lowering *l) {
    static const Choice reductions[] = {{"none", COMBINE_REPLACE}, {"add", COMBINE_SUM},
                                        {"mul", COMBINE_PRODUCT},  {"max", COMBINE_MAX},
                                        {"min", COMBINE_MIN},      {0}};
    Value *data = input(l, 0);
    Value *indices = index_input(l, 1);
    Value *updates = input(l, 2);
    Attrs attrs = {.combine = (Combine)choice_attribute(l, "reduction", reductions)};
    if (l->variant == OP_SCATTER_ELEMENTS)
        attrs.axis = axis_attribute(l, 0, rank_of(data));
    else
        require_static(l, dim_of(indices, -1), "the length of an index");
    return b_op(l->b, (Op)l->variant, &attrs, VALUES(data, indices, updates));
}

static Value *lower_tensor_scatter(Lowering *l) {
    static const Choice modes[] = {{"linear", false}, {"circular", true}, {0}};
    Builder *b = l->b;
    Value *cache = input(l, 0);
    Value *update = input(l, 1);
    Attrs attrs = {.axis = axis_attribute(l, -2, rank_of(cache)), .combine = COMBINE_REPLACE};
    Value *places = b_positions(b, dim_of(update, attrs.axis), attrs.axis, rank_of(cache));
    if (has_input(l, 2))
        places = b_add(b, places, b_along(b, index_input(l, 2), 0, rank_of(cache)));
    if (choice_attribute(l, "mode", modes))
        places = b_binary(b, FN_MOD, places, b_dim_value(b, dim_of(cache, attrs.axis)));
    places = b_broadcast(b, places, shape_of(update));
    return b_op(b, OP_SCATTER_ELEMENTS, &attrs, VALUES(cache, places, update));
}

static Value *lower_one_hot(Lowering *l) {
    Builder *b = l->b;
    Value *indices = b_cast(b, input(l, 0), DTYPE_I64);
    Dim depth = dim_input(l, 1);
    Value *values = input(l, 2);
    int axis = axis_attribute(l, -1, rank_of(indices) + 1);
    REQUIRE_SHAPE(l, rank_of(values) == 1 && dim_may_equal(dim_of(values, 0), 2),
                  "expected the two values off and on, found %s", SHAPE_OF(values));
    Value *from_end = b_add(b, indices, b_dim_value(b, depth));
    indices = b_insert_axis(b, b_where(b, b_with(b, FN_LESS, indices, 0), from_end, indices), axis);
    Value *hot = b_binary(b, FN_EQUAL, indices, b_positions(b, depth, axis, rank_of(indices)));
    Value *off = b_entry(b, values, 0, 0);
    return b_where(b, hot, b_entry(b, values, 0, 1), off);
}

static Value *lower_reverse_sequence(Lowering *l) {
    Value *x = input(l, 0);
    int batch_axis = b_axis(l->b, int_attribute(l, "batch_axis", 1), rank_of(x));
    int time_axis = b_axis(l->b, int_attribute(l, "time_axis", 0), rank_of(x));
    REQUIRE(l, batch_axis != time_axis, "batch_axis and time_axis are both %d", time_axis);
    Builder *b = l->b;
    Value *lengths = b_along(b, index_input(l, 1), batch_axis, rank_of(x));
    Value *times = b_positions(b, dim_of(x, time_axis), time_axis, rank_of(x));
    Value *mirrored = b_subtract(b, b_with(b, FN_SUB, lengths, 1), times);
    Value *sources = b_where(b, b_binary(b, FN_LESS, times, lengths), mirrored, times);
    sources = b_broadcast(b, sources, shape_of(x));
    return b_op(b, OP_GATHER_ELEMENTS, &(Attrs){.axis = time_axis}, VALUES(x, sources));
}

const Operator indexing_operators[] = {
    {"Gather", 1, 2, lower_gather},
    {"GatherElements", 11, 2, lower_gather_elements},
    {"GatherND", 11, 2, lower_gather_nd},
    {"OneHot", 9, 3, lower_one_hot},
    {"ReverseSequence", 10, 2, lower_reverse_sequence},
    {"Scatter", 9, 3, lower_scatter, OP_SCATTER_ELEMENTS},
    {"ScatterElements", 11, 3, lower_scatter, OP_SCATTER_ELEMENTS},
    {"ScatterND", 11, 3, lower_scatter, OP_SCATTER},
    {"TensorScatter", 24, 3, lower_tensor_scatter},
    {0},
};
