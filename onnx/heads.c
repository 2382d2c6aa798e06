#include "onnx/heads.h"

#include "onnx/formulas.h"

#include <math.h>

Value *split_heads(Lowering *l, Value *x, int64_t heads) {
    if (!require_rank(l, x, 3, 3, "an input") ||
        !require_static(l, dim_of(x, 2), "the width of the heads") ||
        !REQUIRE_SHAPE(l, heads > 0 && dim_of(x, 2) % heads == 0,
                       "cannot divide %s into %" PRId64 " heads", SHAPE_OF(x), heads))
        return x;
    return b_move_axis(l->b, b_split_axis(l->b, x, 2, heads, dim_of(x, 2) / heads), 2, 1);
}

Value *join_heads(Builder *b, Value *x) {
    return b_merge_axes(b, b_move_axis(b, x, 1, 2), 2, 4);
}

/* How many query heads share one of x's; 1 after a failure. */
static Dim count_sharers(Lowering *l, const Value *x, Dim query_heads) {
    Dim own = dim_of(x, 1);
    bool divides = require_static(l, own, "the number of heads") &&
                   require_static(l, query_heads, "the number of heads") &&
                   REQUIRE_SHAPE(l, own > 0 && query_heads % own == 0,
                                 "%" PRId64 " query heads cannot share %" PRId64 " key heads",
                                 query_heads, own);
    return divides ? query_heads / own : 1;
}

Value *share_heads(Lowering *l, Value *x, Dim query_heads) {
    return b_repeat_each(l->b, x, 1, count_sharers(l, x, query_heads));
}

Value *forbid(Builder *b, Value *bias, Value *allowed, DType dtype, double fill) {
    Value *open = bias ? bias : b_scalar(b, dtype, 0);
    return b_where(b, allowed, open, b_scalar(b, dtype, fill));
}

Value *is_causal(Builder *b, Dim queries, Dim keys, Dim past) {
    Value *newest = b_positions(b, queries, 2, 4);
    if (past != 0)
        newest = b_add(b, newest, b_dim_value(b, past));
    return b_binary(b, FN_LESS_EQUAL, b_positions(b, keys, 3, 4), newest);
}

float read_scale(Lowering *l, const Value *query) {
    float scale = float_attribute(l, "scale", 0);
    if (scale != 0 || !require_static(l, dim_of(query, -1), "the width of the heads"))
        return scale;
    return 1 / sqrtf((float)dim_of(query, -1));
}

/* For what the core operator lacks: a cap on the scores, and the scores as an output. */
static Value *attend_stepwise(Builder *b, const Heads *heads, Scores *scores) {
    DType dtype = dtype_of(heads->query), working = working_type(dtype);
    Value *query = b_cast(b, heads->query, working);
    Value *key = b_cast(b, heads->key, working);
    Value *x = b_op(b, OP_MATMUL, &(Attrs){.matmul.transpose_b = true}, VALUES(query, key));
    x = b_with(b, FN_MUL, x, heads->scale);
    if (heads->softcap > 0) {
        x = b_unary(b, FN_TANH, b_with(b, FN_DIV, x, heads->softcap));
        x = b_with(b, FN_MUL, x, heads->softcap);
    }
    Value *biased = heads->bias ? b_add(b, x, b_cast(b, heads->bias, working)) : x;
    Value *weights = b_op(b, OP_SOFTMAX, &(Attrs){.axis = 3}, VALUES(biased));
    if (heads->zero_masked_rows) {
        Value *masked = b_unary(b, FN_IS_NAN, weights);
        weights = b_where(b, masked, b_like(b, weights, 0), weights);
    }
    if (scores)
        *scores = (Scores){x, biased, weights};
    return b_cast(b, b_matmul(b, weights, b_cast(b, heads->value, working)), dtype);
}

static Value *attend_at_once(Builder *b, const Heads *heads) {
    Value *query = join_heads(b, heads->query);
    Value *key = join_heads(b, heads->key);
    Value *value = join_heads(b, b_cast(b, heads->value, dtype_of(query)));
    Attrs attrs = {.attention = {dim_of(heads->query, 1), heads->scale, heads->zero_masked_rows}};
    return b_op(b, OP_ATTENTION, &attrs, VALUES(query, key, value, heads->bias));
}

/* For one new token and a cache. Each of the cache's heads poses as a sample, and the heads that
 * share it as its queries, so that the cache is neither transposed nor repeated. */
static Value *attend_to_cache(Builder *b, const Heads *heads, Dim sharers) {
    Dim batch = dim_of(heads->query, 0), count = dim_of(heads->query, 1);
    Value *key = b_merge_axes(b, heads->key, 0, 2), *bias = heads->bias;
    Value *value = b_merge_axes(b, b_cast(b, heads->value, dtype_of(heads->query)), 0, 2);
    Value *query =
        b_reshape(b, heads->query, SHAPE(dim_of(key, 0), sharers, dim_of(heads->query, 3)));
    if (bias) {
        bias = b_broadcast(b, bias, SHAPE(batch, count, 1, dim_of(key, 1)));
        bias = b_reshape(b, bias, SHAPE(dim_of(key, 0), 1, sharers, dim_of(key, 1)));
    }
    Attrs attrs = {.attention = {1, heads->scale, heads->zero_masked_rows}};
    Value *y = b_op(b, OP_ATTENTION, &attrs, VALUES(query, key, value, bias));
    return b_reshape(b, y, SHAPE(batch, 1, dim_multiply(b->sizes, count, dim_of(y, 2))));
}

Value *attend(Lowering *l, const Heads *given, Scores *scores) {
    Builder *b = l->b;
    Heads heads = *given;
    Dim count = dim_of(heads.query, 1), sharers = count_sharers(l, heads.key, count);
    bool stepwise = scores || heads.softcap > 0;
    heads.bias = heads.bias ? b_raise_rank(b, heads.bias, 4) : NULL;
    bool is_cached = heads.key->node->op != OP_TRANSPOSE;
    if (!stepwise && is_cached && dim_of(heads.query, 2) == 1 &&
        dim_of(heads.value, 1) == dim_of(heads.key, 1))
        return attend_to_cache(b, &heads, sharers);
    heads.key = share_heads(l, heads.key, count);
    heads.value = share_heads(l, heads.value, count);
    return stepwise ? join_heads(b, attend_stepwise(b, &heads, scores)) : attend_at_once(b, &heads);
}

Value *rotate(Lowering *l, Value *x, Value *cosines, Value *sines, Dim pairs, bool interleaved) {
    Builder *b = l->b;
    require_rank(l, cosines, 3, 3, "a table for each position");
    require_rank(l, sines, 3, 3, "a table for each position");
    cosines = b_insert_axis(b, cosines, 1);
    sines = b_insert_axis(b, sines, 1);
    Dim width = dim_multiply(l->sizes, pairs, 2);
    int pair_axis = interleaved ? 4 : 3;
    Value *paired = b_split_axis(b, b_slice_axis(b, x, 3, 0, width), 3, interleaved ? pairs : 2,
                                 interleaved ? 2 : pairs);
    Value *real = b_entry(b, paired, pair_axis, 0);
    Value *imaginary = b_entry(b, paired, pair_axis, 1);
    Value *first = b_multiply(b, real, cosines);
    first = b_insert_axis(b, b_subtract(b, first, b_multiply(b, imaginary, sines)), pair_axis);
    Value *second = b_multiply(b, real, sines);
    second = b_insert_axis(b, b_add(b, second, b_multiply(b, imaginary, cosines)), pair_axis);
    Value *y = b_merge_axes(b, b_concat(b, VALUES(first, second), pair_axis), 3, 5);
    if (width == dim_of(x, 3))
        return y;
    Value *rest = b_slice_axis(b, x, 3, width, dim_subtract(l->sizes, dim_of(x, 3), width));
    return b_concat(b, VALUES(y, rest), 3);
}
