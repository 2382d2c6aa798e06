/* Softmax and the normalizations. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

static Value *hardmax(Builder *b, Value *x, int axis) {
    if (dim_of(x, axis) == 0)
        return x;
    Value *best = b_op(b, OP_ARG_REDUCE, &(Attrs){.axis = axis, .combine = COMBINE_MAX}, VALUES(x));
    Value *positions = b_positions(b, dim_of(x, axis), axis, rank_of(x));
    return b_cast(b, b_binary(b, FN_EQUAL, positions, best), dtype_of(x));
}

static Value *lower_softmax(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    /* Before opset 13 the axis and all after it count as one. */
    int axis = axis_attribute(l, l->opset < 13 ? min_int(1, rank_of(x) - 1) : -1, rank_of(x));
    Value *y = l->opset < 13 ? b_merge_axes(b, x, axis, rank_of(x)) : x;
    Attrs attrs = {.axis = axis, .log_softmax = l->variant == LOG_SOFTMAX};
    y = l->variant == HARDMAX ? hardmax(b, y, axis) : b_op(b, OP_SOFTMAX, &attrs, VALUES(y));
    return b_reshape(b, y, shape_of(x));
}

static float read_epsilon(Lowering *l) {
    return float_attribute(l, "epsilon", 1e-5F);
}

static Value *variance_about(Builder *b, Value *x, Value *mean, uint32_t axes) {
    Value *deviation = b_subtract(b, x, mean);
    return b_mean(b, b_multiply(b, deviation, deviation), axes);
}

static Value *standard_deviation(Lowering *l, Value *variance) {
    return b_unary(l->b, FN_SQRT, b_with(l->b, FN_ADD, variance, read_epsilon(l)));
}

/* A scale or bias that broadcasts to x, or null. */
static Value *trailing_operand(Lowering *l, int index, const Value *x) {
    if (!has_input(l, index))
        return NULL;
    Value *operand = input(l, index);
    require_rank(l, operand, 0, rank_of(x), "a scale or bias");
    return b_raise_rank(l->b, b_cast(l->b, operand, dtype_of(x)), rank_of(x));
}

void give_statistics(Lowering *l, Value *x, const Attrs *attrs, int mean, int inverse_deviation) {
    Builder *b = l->b;
    if (!wants_output(l, inverse_deviation) && (mean < 0 || !wants_output(l, mean)))
        return;
    x = b_cast(b, x, dtype_attribute(l, "stash_type", DTYPE_F32));
    Value *center = b_mean(b, x, attrs->axes);
    if (attrs->normalize.root_mean_square)
        center = b_filled(b, dtype_of(x), shape_of(center), 0);
    Value *variance = variance_about(b, x, center, attrs->axes);
    Value *deviation = b_unary(b, FN_SQRT, b_with(b, FN_ADD, variance, attrs->normalize.epsilon));
    if (mean >= 0)
        set_output(l, mean, center);
    set_output(l, inverse_deviation, b_divide(b, b_like(b, x, 1), deviation));
}

/* The variant says that it takes no mean, as RMSNormalization. */
static Value *lower_layer_normalization(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    Attrs attrs = {.axes = axis_range(axis_attribute(l, -1, rank_of(x)), rank_of(x)),
                   .normalize = {read_epsilon(l), l->variant}};
    give_statistics(l, x, &attrs, l->variant ? -1 : 1, l->variant ? 1 : 2);
    Value *scale = trailing_operand(l, 1, x);
    Value *bias = trailing_operand(l, 2, x);
    return b_cast(b, b_op(b, OP_NORMALIZE, &attrs, VALUES(x, scale, bias)), dtype_of(input(l, 1)));
}

/* An input with one entry for each channel of x, as a vector of this type. */
static Value *channel_input(Lowering *l, int index, const Value *x, DType dtype) {
    Value *vector = input(l, index);
    REQUIRE_SHAPE(l, rank_of(vector) == 1 && dim_may_equal(dim_of(vector, 0), dim_of(x, 1)),
                  "expected input %d to have one entry for each channel of %s, found %s", index,
                  SHAPE_OF(x), SHAPE_OF(vector));
    return b_cast(l->b, vector, dtype);
}

static Value *lower_instance_normalization(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    require_rank(l, x, 3, MAX_RANK, "an input");
    Value *scale = b_along(b, channel_input(l, 1, x, dtype_of(x)), 1, rank_of(x));
    Value *bias = b_along(b, channel_input(l, 2, x, dtype_of(x)), 1, rank_of(x));
    Attrs attrs = {.axes = axis_range(2, rank_of(x)), .normalize.epsilon = read_epsilon(l)};
    return b_op(b, OP_NORMALIZE, &attrs, VALUES(x, scale, bias));
}

/* Opset 18 has a scale and a bias for each group, and opset 21 for each channel. */
static Value *group_operand(Lowering *l, int index, const Value *grouped) {
    Value *vector = input(l, index);
    Dim groups = dim_of(grouped, 1);
    Dim each = dim_of(vector, 0) == groups ? 1 : dim_of(grouped, 2);
    Value *spread = b_along(l->b, vector, 1, rank_of(grouped) - 1);
    return b_split_axis(l->b, spread, 1, groups, each);
}

static Value *lower_group_normalization(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    int64_t groups = required_int(l, "num_groups");
    if (!require_rank(l, x, 2, MAX_RANK, "an input") ||
        !require_static(l, dim_of(x, 1), "the number of channels") ||
        !REQUIRE_SHAPE(l, groups > 0 && dim_of(x, 1) % groups == 0,
                       "cannot divide the channels of %s into %" PRId64 " groups", SHAPE_OF(x),
                       groups))
        return NULL;
    Value *grouped = b_split_axis(b, x, 1, groups, dim_of(x, 1) / groups);
    if (b->failed)
        return NULL;
    Value *scale = group_operand(l, 1, grouped);
    Value *bias = group_operand(l, 2, grouped);
    Attrs attrs = {.axes = axis_range(2, rank_of(grouped)), .normalize.epsilon = read_epsilon(l)};
    return b_reshape(b, b_op(b, OP_NORMALIZE, &attrs, VALUES(grouped, scale, bias)), shape_of(x));
}

/* Replaces a running statistic by the batch's, and gives their blend as an output. Old opsets
 * also give the batch's. */
static void track_statistic(Lowering *l, int output, Value **statistic, Value *of_batch) {
    Builder *b = l->b;
    float momentum = float_attribute(l, "momentum", 0.9F);
    Value *past = b_with(b, FN_MUL, *statistic, momentum);
    *statistic = b_reshape(b, of_batch, shape_of(*statistic));
    Value *blend = b_add(b, past, b_with(b, FN_MUL, *statistic, 1 - (double)momentum));
    const Value *stated = input(l, 2 + output);
    set_output(l, output, b_reshape(b, b_cast(b, blend, dtype_of(stated)), shape_of(stated)));
    if (l->opset < 14 && wants_output(l, 2 + output))
        set_output(l, 2 + output,
                   b_reshape(b, b_cast(b, *statistic, dtype_of(stated)), shape_of(stated)));
}

/* Before opset 14 the outputs tell, unless opset 6 says `is_test`. */
static bool is_in_training(Lowering *l) {
    if (l->opset >= 14)
        return int_attribute(l, "training_mode", 0);
    bool has_statistics = false;
    for (int i = 1; i < l->node->output_count; i++)
        has_statistics |= wants_output(l, i);
    return has_statistics && !int_attribute(l, "is_test", 0);
}

/* With its channels on axis 1. A vector has one, and without `spatial` every place is one. */
static Value *as_channels(Lowering *l, Value *x) {
    if (rank_of(x) == 1)
        return b_insert_axis(l->b, x, 1);
    bool spatial = l->opset >= 9 || int_attribute(l, "spatial", 1) || rank_of(input(l, 1)) == 1;
    return spatial || !require_rank(l, x, 2, MAX_RANK, "an input")
               ? x
               : b_merge_axes(l->b, x, 1, rank_of(x));
}

static Value *statistic_input(Lowering *l, int index, const Value *x) {
    Value *operand = input(l, index);
    const Value *stated = input(l, 0);
    if (rank_of(x) >= rank_of(stated))
        return channel_input(l, index, x, dtype_of(x));
    return b_reshape(l->b, b_cast(l->b, operand, dtype_of(x)), SHAPE(dim_of(x, 1)));
}

static Value *lower_batch_normalization(Lowering *l) {
    Builder *b = l->b;
    DType dtype = dtype_of(input(l, 0)), working = working_type(dtype);
    Value *x = as_channels(l, b_cast(b, input(l, 0), working));
    Value *scale = statistic_input(l, 1, x);
    Value *bias = statistic_input(l, 2, x);
    Value *mean = statistic_input(l, 3, x);
    Value *variance = statistic_input(l, 4, x);
    if (is_in_training(l)) {
        uint32_t axes = axis_range(0, rank_of(x)) & ~(1U << 1);
        Value *batch_mean = b_mean(b, x, axes);
        track_statistic(l, 1, &mean, batch_mean);
        track_statistic(l, 2, &variance, variance_about(b, x, batch_mean, axes));
    }
    Value *factor = b_divide(b, scale, standard_deviation(l, variance));
    Value *shift = b_subtract(b, bias, b_multiply(b, mean, factor));
    Value *scaled = b_multiply(b, x, b_along(b, factor, 1, rank_of(x)));
    Value *y = b_add(b, scaled, b_along(b, shift, 1, rank_of(x)));
    return b_reshape(b, b_cast(b, y, dtype), shape_of(input(l, 0)));
}

static Value *lower_mean_variance_normalization(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    List listed = has_attribute(l, "axes") ? list_attribute(l, "axes") : (List){3, {0, 2, 3}};
    uint32_t axes = normalize_axes(l, &listed, rank_of(x));
    Value *mean = b_mean(b, x, axes);
    Value *deviation = b_unary(b, FN_SQRT, variance_about(b, x, mean, axes));
    Value *centered = b_subtract(b, x, mean);
    return b_divide(b, centered, b_with(b, FN_ADD, deviation, 1e-9));
}

static Value *lower_lp_normalization(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    uint32_t axes = 1U << axis_attribute(l, -1, rank_of(x));
    int64_t p = int_attribute(l, "p", 2);
    REQUIRE(l, p == 1 || p == 2, "expected p to be 1 or 2, found %" PRId64, p);
    Value *norm = p == 1 ? b_reduce(b, COMBINE_SUM, b_unary(b, FN_ABS, x), axes)
                         : b_unary(b, FN_SQRT, b_reduce(b, COMBINE_SUM, b_multiply(b, x, x), axes));
    Value *quotient = b_divide(b, x, norm);
    Value *vanishes = b_with(b, FN_EQUAL, norm, 0);
    return b_where(b, vanishes, b_like(b, x, 0), quotient);
}

static Value *lower_lrn(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    int64_t size = required_int(l, "size");
    if (!require_rank(l, x, 2, MAX_RANK, "an input") ||
        !REQUIRE(l, size > 0 && size <= INT16_MAX, "expected a size from 1 to %d, found %" PRId64,
                 INT16_MAX, size))
        return NULL;
    /* As [N, C, rest] it is a channels-last picture whose one spatial axis is C. */
    Value *squares = b_merge_axes(b, b_multiply(b, x, x), 2, rank_of(x));
    Attrs attrs = {.window = {.rank = 1,
                              .size = {size},
                              .stride = {1},
                              .dilation = {1},
                              .pad_before = {(size - 1) / 2},
                              .pad_after = {size / 2}},
                   .pool.kind = POOL_AVERAGE_PADDED};
    Value *energy = b_reshape(b, b_op(b, OP_POOL, &attrs, VALUES(squares)), shape_of(x));
    energy = b_with(b, FN_MUL, energy, float_attribute(l, "alpha", 1e-4F));
    energy = b_with(b, FN_ADD, energy, float_attribute(l, "bias", 1));
    return b_divide(b, x, b_with(b, FN_POW, energy, float_attribute(l, "beta", 0.75F)));
}

const Operator normalization_operators[] = {
    {"BatchNormalization", 1, 5, lower_batch_normalization},
    {"GroupNormalization", 18, 3, lower_group_normalization},
    {"Hardmax", 1, 1, lower_softmax, HARDMAX},
    {"InstanceNormalization", 1, 3, lower_instance_normalization},
    {"LRN", 1, 1, lower_lrn},
    /* ONNX Runtime's optimizer writes it into models of earlier opsets too. */
    {"LayerNormalization", 1, 3, lower_layer_normalization, false},
    {"LogSoftmax", 1, 1, lower_softmax, LOG_SOFTMAX},
    {"LpNormalization", 1, 1, lower_lp_normalization},
    {"MeanVarianceNormalization", 9, 1, lower_mean_variance_normalization},
    {"RMSNormalization", 23, 2, lower_layer_normalization, true},
    {"SimplifiedLayerNormalization", 1, 2, lower_layer_normalization, true},
    {"Softmax", 1, 1, lower_softmax, SOFTMAX},
    {0},
};
