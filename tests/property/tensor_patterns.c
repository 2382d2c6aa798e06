/* Patterns that compute elementwise, move elements, or work along an axis. */
#include "tests/property/generator.h"

static Item activate(Generator *g, Item x) {
    Builder *b = g->b;
    if (random_chance(g->random, 15))
        return with_value(x, b_binary(b, FN_MUL, x.value, b_unary(b, FN_SIGMOID, x.value)));
    if (random_chance(g->random, 15))
        return with_value(x, b_with(b, FN_LEAKY_RELU, x.value, 0.125));
    Fn fn = RANDOM_OF(g->random, FN_RELU, FN_TANH, FN_SIGMOID, FN_ABS, FN_NEG, FN_SIN, FN_ERF,
                      FN_GELU, FN_SOFTPLUS, FN_HARD_SWISH, FN_ATAN);
    return with_value(x, b_unary(b, fn, x.value));
}

static Value *blend(Generator *g, Value *x, Value *y) {
    Fn fn = RANDOM_OF(g->random, FN_ADD, FN_ADD, FN_SUB, FN_MUL, FN_MIN, FN_MAX);
    return random_chance(g->random, 70) ? b_binary(g->b, fn, x, y) : b_binary(g->b, fn, y, x);
}

/* A static shape that broadcasts to x's. Now and then it has an entry for each sample. */
static Shape thinner_shape(Generator *g, Item x) {
    Shape shape = shape_of(x.value);
    for (int axis = 0; axis < shape.rank; axis++)
        if (!dim_is_static(shape.dim[axis]) || random_chance(g->random, axis == x.axis ? 80 : 50))
            shape.dim[axis] = 1;
    return shape;
}

static Item with_weight(Generator *g, Item x) {
    return with_value(x, blend(g, x.value, random_weight(g, thinner_shape(g, x), 1)));
}

/* Along the special axis these are the global numbers of the samples or rows. */
static Item with_positions(Generator *g, Item x) {
    int axis = random_between(g->random, 0, rank_of(x.value) - 1);
    Shape shape = random_chance(g->random, 50) ? shape_of(x.value) : thinner_shape(g, x);
    shape.dim[axis] = dim_of(x.value, axis);
    Value *positions = b_cast(g->b, b_iota(g->b, shape, axis), DTYPE_F32);
    return with_value(x, blend(g, x.value, b_unary(g->b, FN_SIN, positions)));
}

static Item with_count(Generator *g, Item x) {
    Value *count = b_cast(g->b, b_sizes(g->b, &x.count, 1), DTYPE_F32);
    return with_value(x, blend(g, x.value, b_unary(g->b, FN_COS, count)));
}

static bool pairs_with(Item y, Item x) {
    return y.count == x.count && y.has_samples == x.has_samples && y.owners == x.owners;
}

static Item with_other(Generator *g, Item x) {
    Item y = pick_item(g, pairs_with, x);
    if (y.axis == x.axis && y.inner == x.inner &&
        shape_equal(&y.value->type.shape, &x.value->type.shape))
        return with_value(x, blend(g, x.value, y.value));
    x = unmerged(g, x);
    Shape shape = shape_of(b_move_axis(g->b, x.value, x.axis, 0));
    y = projected(g, unmerged(g, y), shape_span(&shape, 1, shape.rank));
    Value *alike = b_move_axis(g->b, b_reshape(g->b, y.value, shape), 0, x.axis);
    return with_value(x, blend(g, x.value, alike));
}

static Item choose(Generator *g, Item x) {
    Builder *b = g->b;
    Value *test = b_with(b, RANDOM_OF(g->random, FN_LESS, FN_EQUAL), snap(g, x.value), 0);
    Value *other = random_weight(g, thinner_shape(g, x), 1);
    return with_value(x, b_ternary(b, FN_WHERE, test, other, x.value));
}

static Item in_other_type(Generator *g, Item x) {
    Builder *b = g->b;
    DType dtype = RANDOM_OF(g->random, DTYPE_I8, DTYPE_I32, DTYPE_I64, DTYPE_F16, DTYPE_F64);
    Value *y = b_cast(b, b_with(b, FN_MUL, snap(g, x.value), 4), dtype);
    y = b_with(b, RANDOM_OF(g->random, FN_MOD, FN_FMOD, FN_MIN), y, 3);
    int axis = pick_axis(g, x);
    if (axis != NO_AXIS)
        y = b_reduce(b, RANDOM_OF(g->random, COMBINE_SUM, COMBINE_MAX), y, 1U << axis);
    return along(g, x, axis, b_cast(b, y, DTYPE_F32));
}

static Item transpose(Generator *g, Item x) {
    int perm[MAX_RANK] = {0};
    for (int axis = 0; axis < rank_of(x.value); axis++) {
        int other = random_between(g->random, 0, axis);
        perm[axis] = perm[other];
        perm[other] = axis;
    }
    Item result = with_value(x, b_transpose(g->b, x.value, perm));
    for (int axis = 0; axis < rank_of(x.value); axis++)
        result.axis = perm[axis] == x.axis ? axis : result.axis;
    return result;
}

/* Appends axes that multiply to `number`, but for a factor that it returns. */
static int64_t append_factors(Generator *g, Shape *shape, int64_t number, bool merges) {
    Dim factors[3] = {1};
    int count = random_between(g->random, number > 1 && !merges, 2);
    if (count + merges > 0)
        random_factors(g, number, factors + !merges, count + merges);
    for (int i = 1; i <= count; i++)
        shape->dim[shape->rank++] = factors[i];
    return factors[0];
}

/* The samples may become an outer, inner or middle factor of an axis. */
static Item reshape(Generator *g, Item x) {
    const Shape *from = &x.value->type.shape;
    int64_t before = shape_span(from, 0, x.axis) * x.outer;
    int64_t after = x.inner * shape_span(from, x.axis + 1, from->rank);
    Shape shape = {0};
    x.outer = append_factors(g, &shape, before, random_chance(g->random, 40));
    x.axis = shape.rank++;
    x.inner = append_factors(g, &shape, after, random_chance(g->random, 40));
    shape.dim[x.axis] = dim_multiply(g->b->sizes, x.count, x.outer * x.inner);
    return with_value(x, b_reshape(g->b, x.value, shape));
}

/* Cuts across the samples: [B, C] is read as [C, B]. */
static Item scramble(Generator *g, Item x) {
    if (!g->may_mix || !dim_is_static(x.count) || x.count == 0)
        return no_item;
    Shape shape = {.rank = 3};
    random_factors(g, shape_elements(&x.value->type.shape), shape.dim, shape.rank);
    g->problem.mixes_samples = true;
    return (Item){b_reshape(g->b, x.value, shape), 1, shape.dim[1], 1, 1};
}

static Item broadcast(Generator *g, Item x) {
    int axis = random_between(g->random, 0, rank_of(x.value));
    Value *thin = b_insert_axis(g->b, x.value, axis);
    Shape shape = shape_of(thin);
    shape.dim[axis] = random_between(g->random, 2, 3);
    x.axis += axis <= x.axis;
    return with_value(x, b_broadcast(g->b, thin, shape));
}

static Value *slice(Generator *g, Item x, int axis) {
    int64_t length = real_length(g, x.value, axis);
    Dim start[MAX_RANK] = {0};
    int64_t step[MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    Shape shape = shape_of(x.value);
    start[axis] = random_between(g->random, 0, length - 1);
    step[axis] = RANDOM_OF(g->random, 1, 1, 1, 2, -1);
    int64_t most = step[axis] < 0 ? start[axis] + 1 : divide_up(length - start[axis], step[axis]);
    shape.dim[axis] = random_between(g->random, divide_up(most, 2), most);
    return b_slice(g->b, x.value, start, step, shape);
}

static Value *pad(Generator *g, Item x, int axis) {
    Attrs attrs = {.shape = shape_of(x.value)};
    attrs.pad = random_between(g->random, PAD_CONSTANT, PAD_WRAP);
    attrs.offset[axis] = random_between(g->random, 0, 2);
    Dim added = attrs.offset[axis] + random_between(g->random, 0, 2);
    attrs.shape.dim[axis] = dim_add(g->b->sizes, attrs.shape.dim[axis], added);
    return b_op(g->b, OP_PAD, &attrs, VALUES(x.value, random_weight(g, (Shape){0}, 1)));
}

static Value *concat(Generator *g, Item x, int axis) {
    Value *parts[] = {activate(g, x).value, x.value, slice(g, x, axis)};
    return b_concat(g->b, parts, random_between(g->random, 2, 3), axis);
}

static Value *reduce(Generator *g, Item x, int axis) {
    Builder *b = g->b;
    uint32_t axes = 1U << axis;
    if (random_chance(g->random, 30))
        axes |=
            (uint32_t)random_between(g->random, 0, (1 << rank_of(x.value)) - 1) & ~(1U << x.axis);
    Combine combine = random_between(g->random, COMBINE_REPLACE, COMBINE_COUNT);
    if (combine == COMBINE_COUNT)
        return b_cast(b, b_reduce(b, combine, snap(g, x.value), axes), DTYPE_F32);
    if (combine == COMBINE_PRODUCT)
        return b_reduce(b, combine, b_unary(b, FN_COS, x.value), axes);
    return combine == COMBINE_REPLACE ? b_mean(b, x.value, axes)
                                      : b_reduce(b, combine, x.value, axes);
}

static Value *centre(Generator *g, Item x, int axis) {
    return b_binary(g->b, FN_SUB, x.value, reduce(g, x, axis));
}

static Value *arg_reduce(Generator *g, Item x, int axis) {
    Attrs attrs = {.axis = axis, .combine = RANDOM_OF(g->random, COMBINE_MIN, COMBINE_MAX)};
    attrs.arg_last = random_chance(g->random, 50);
    return b_cast(g->b, b_op(g->b, OP_ARG_REDUCE, &attrs, VALUES(snap(g, x.value))), DTYPE_F32);
}

static Value *scan(Generator *g, Item x, int axis) {
    Attrs attrs = {.axis = axis, .combine = RANDOM_OF(g->random, COMBINE_SUM, COMBINE_PRODUCT)};
    attrs.scan.exclusive = random_chance(g->random, 30);
    attrs.scan.reverse = random_chance(g->random, 30);
    return b_op(g->b, OP_SCAN, &attrs, VALUES(b_unary(g->b, FN_SIN, x.value)));
}

static Value *top_k(Generator *g, Item x, int axis) {
    Attrs attrs = {.shape = shape_of(x.value), .axis = axis};
    attrs.combine = RANDOM_OF(g->random, COMBINE_MIN, COMBINE_MAX);
    attrs.shape.dim[axis] = random_between(g->random, 1, real_length(g, x.value, axis));
    Node *best = b_node(g->b, OP_TOP_K, &attrs, VALUES(snap(g, x.value)));
    Value *picked =
        b_op(g->b, OP_GATHER_ELEMENTS, &(Attrs){.axis = axis}, VALUES(x.value, &best->outputs[1]));
    return b_binary(g->b, FN_ADD, best->outputs, picked);
}

static Value *softmax(Generator *g, Item x, int axis) {
    Attrs attrs = {.axis = axis, .log_softmax = random_chance(g->random, 30)};
    return b_op(g->b, OP_SOFTMAX, &attrs, VALUES(x.value));
}

/* The large epsilon keeps a small variance from magnifying rounding errors. */
static Value *normalize(Generator *g, Item x, int axis) {
    Attrs attrs = {.axes = 1U << axis, .normalize = {0.25F, random_chance(g->random, 30)}};
    Value *scale = random_chance(g->random, 70) ? random_weight(g, thinner_shape(g, x), 1) : NULL;
    Value *bias = random_chance(g->random, 70) ? random_weight(g, thinner_shape(g, x), 1) : NULL;
    return b_op(g->b, OP_NORMALIZE, &attrs, VALUES(x.value, scale, bias));
}

static Value *take(Generator *g, Item x, int axis) {
    Shape shape = SHAPE(0);
    shape.dim[0] = random_between(g->random, 1, 5);
    return b_take(g->b, x.value, random_indices(g, shape, real_length(g, x.value, axis)), axis);
}

static Value *gather_elements(Generator *g, Item x, int axis) {
    Value *indices = indices_from(g, x.value, real_length(g, x.value, axis));
    return b_op(g->b, OP_GATHER_ELEMENTS, &(Attrs){.axis = axis}, VALUES(x.value, indices));
}

static Value *scatter_elements(Generator *g, Item x, int axis) {
    Attrs attrs = {.axis = axis};
    attrs.combine = random_between(g->random, COMBINE_REPLACE, COMBINE_MAX);
    Value *indices = indices_from(g, x.value, real_length(g, x.value, axis));
    Value *updates = b_unary(g->b, FN_COS, x.value);
    return b_op(g->b, OP_SCATTER_ELEMENTS, &attrs, VALUES(x.value, indices, updates));
}

static Value *scatter(Generator *g, Item x, int axis) {
    Builder *b = g->b;
    Value *data = b_move_axis(b, x.value, axis, 0);
    int64_t length = real_length(g, data, 0);
    Dim count = random_between(g->random, 1, length);
    Value *updates = b_unary(b, FN_COS, b_slice_axis(b, data, 0, 0, count));
    Attrs attrs = {.combine = random_between(g->random, COMBINE_REPLACE, COMBINE_MAX)};
    Value *indices = random_indices(g, SHAPE(count, 1), length);
    return b_move_axis(b, b_op(b, OP_SCATTER, &attrs, VALUES(data, indices, updates)), 0, axis);
}

#define AXIS_PATTERNS(X)   \
    X(slice, 3)            \
    X(pad, 2)              \
    X(concat, 3)           \
    X(reduce, 3)           \
    X(centre, 3)           \
    X(arg_reduce, 1)       \
    X(scan, 2)             \
    X(top_k, 2)            \
    X(softmax, 2)          \
    X(normalize, 2)        \
    X(take, 2)             \
    X(gather_elements, 2)  \
    X(scatter_elements, 2) \
    X(scatter, 2)

#define X(name, weight)                                                         \
    static Item name##_along(Generator *g, Item x) {                            \
        int axis = pick_axis(g, x);                                             \
        return axis == NO_AXIS ? no_item : along(g, x, axis, name(g, x, axis)); \
    }
AXIS_PATTERNS(X)
#undef X

const PatternRow tensor_patterns[] = {
    {"activate", activate, 4},
    {"with_weight", with_weight, 4},
    {"with_positions", with_positions, 2},
    {"with_count", with_count, 1},
    {"with_other", with_other, 5},
    {"choose", choose, 1},
    {"in_other_type", in_other_type, 2},
    {"transpose", transpose, 5},
    {"reshape", reshape, 7},
    {"scramble", scramble, 1},
    {"broadcast", broadcast, 2},
#define X(name, weight) {#name, name##_along, weight},
    AXIS_PATTERNS(X)
#undef X
        {0},
};
