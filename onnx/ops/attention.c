/* Attention and RotaryEmbedding. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

/* An input as [B, H, S, D]. One of rank 3 is [B, S, H*D], with H in an attribute. */
static Value *heads_input(Lowering *l, int index, const char *heads_name) {
    Value *x = input(l, index);
    if (!require_rank(l, x, 3, 4, "an input") || rank_of(x) == 4)
        return x;
    int64_t heads = required_int(l, heads_name);
    if (!require_static(l, dim_of(x, 2), "the width of the heads") ||
        !REQUIRE_SHAPE(l, heads > 0 && dim_of(x, 2) % heads == 0,
                       "cannot divide %s into %" PRId64 " heads", SHAPE_OF(x), heads))
        return x;
    return b_move_axis(l->b, b_split_axis(l->b, x, 2, heads, dim_of(x, 2) / heads), 2, 1);
}

static Value *join_heads(Builder *b, Value *x) {
    return b_merge_axes(b, b_move_axis(b, x, 1, 2), 2, 4);
}

/* The keys or the values: after the cached ones, and repeated for the heads that share them. */
static Value *memory_input(Lowering *l, int index, int past_index, Dim heads) {
    Value *x = heads_input(l, index, "kv_num_heads");
    if (has_input(l, past_index))
        x = b_concat(l->b, VALUES(input(l, past_index), x), 2);
    set_output(l, index, x);
    Dim own = dim_of(x, 1);
    if (!require_static(l, own, "the number of heads") ||
        !REQUIRE_SHAPE(l, own > 0 && heads % own == 0,
                       "%" PRId64 " query heads cannot share %" PRId64 " key heads", heads, own))
        return x;
    return b_repeat_each(l->b, x, 1, heads / own);
}

/* Adds -infinity to the bias, which may be null, where `allowed` is false. */
static Value *forbid(Builder *b, Value *bias, Value *allowed, DType dtype) {
    Value *open = bias ? bias : b_scalar(b, dtype, 0);
    return b_where(b, allowed, open, b_scalar(b, dtype, -INFINITY));
}

/* What is added to the scores, of rank 4; or null. A query that may see no key gives zeros, as in
 * PyTorch and ONNX Runtime. */
static Value *attention_bias(Lowering *l, const Value *query, Dim keys) {
    Builder *b = l->b;
    DType dtype = dtype_of(query);
    Value *bias = optional_input(l, MASK);
    if (bias) {
        bias = dtype_of(bias) == DTYPE_BOOL ? forbid(b, NULL, bias, dtype) : b_cast(b, bias, dtype);
        if (l->opset >= 24 && rank_of(bias) > 0)
            bias = b_pad_axis(b, bias, -1, 0, dim_max(l->sizes, keys, dim_of(bias, -1)), -INFINITY);
    }
    if (int_attribute(l, "is_causal", 0)) {
        Value *newest = b_positions(b, dim_of(query, 2), 2, 4);
        if (has_input(l, PAST_KEY))
            newest = b_add(b, newest, b_dim_value(b, dim_of(input(l, PAST_KEY), 2)));
        bias =
            forbid(b, bias, b_binary(b, FN_LESS_EQUAL, b_positions(b, keys, 3, 4), newest), dtype);
    }
    if (has_input(l, KEY_COUNTS)) {
        Value *counts = b_along(b, input(l, KEY_COUNTS), 0, 4);
        bias = forbid(b, bias, b_binary(b, FN_LESS, b_positions(b, keys, 3, 4), counts), dtype);
    }
    return bias ? b_raise_rank(b, bias, 4) : NULL;
}

typedef struct {
    Value *query, *key, *value, *bias;
    float scale, softcap;
} Heads;

/* For what the core operator lacks: a cap on the scores, and the scores as an output. */
static Value *attend_stepwise(Lowering *l, const Heads *heads) {
    enum { SCORES_OUTPUT = 3, BIASED = 2, PROBABILITIES = 3 };
    Builder *b = l->b;
    DType dtype = dtype_of(heads->query), working = working_type(dtype);
    Value *query = b_cast(b, heads->query, working);
    Value *key = b_cast(b, heads->key, working);
    Value *scores = b_op(b, OP_MATMUL, &(Attrs){.matmul.transpose_b = true}, VALUES(query, key));
    scores = b_with(b, FN_MUL, scores, heads->scale);
    if (heads->softcap > 0) {
        scores = b_unary(b, FN_TANH, b_with(b, FN_DIV, scores, heads->softcap));
        scores = b_with(b, FN_MUL, scores, heads->softcap);
    }
    Value *biased = heads->bias ? b_add(b, scores, b_cast(b, heads->bias, working)) : scores;
    Value *weights = b_op(b, OP_SOFTMAX, &(Attrs){.axis = 3}, VALUES(biased));
    if (heads->bias) {
        Value *masked = b_unary(b, FN_IS_NAN, weights);
        weights = b_where(b, masked, b_like(b, weights, 0), weights);
    }
    int64_t mode = int_attribute(l, "qk_matmul_output_mode", 0);
    Value *shown = mode == PROBABILITIES ? weights : mode == BIASED ? biased : scores;
    set_output(l, SCORES_OUTPUT, b_cast(b, shown, dtype));
    return b_cast(b, b_matmul(b, weights, b_cast(b, heads->value, working)), dtype);
}

static Value *lower_attention(Lowering *l) {
    Builder *b = l->b;
    Heads heads = {.query = heads_input(l, QUERY, "q_num_heads")};
    Dim count = dim_of(heads.query, 1), width = dim_of(heads.query, 3);
    require_static(l, count, "the number of heads");
    require_static(l, width, "the width of the heads");
    heads.key = memory_input(l, KEY, PAST_KEY, count);
    heads.value = memory_input(l, VALUE, PAST_VALUE, count);
    heads.bias = attention_bias(l, heads.query, dim_of(heads.key, 2));
    if (b->failed)
        return NULL;
    heads.scale = float_attribute(l, "scale", 1 / sqrtf((float)width));
    heads.softcap = float_attribute(l, "softcap", 0);
    bool joined = rank_of(input(l, QUERY)) == 3;
    if (heads.softcap > 0 || wants_output(l, 3)) {
        Value *y = attend_stepwise(l, &heads);
        return joined ? join_heads(b, y) : y;
    }
    Value *query = join_heads(b, heads.query);
    Value *key = join_heads(b, heads.key);
    Value *value = join_heads(b, b_cast(b, heads.value, dtype_of(query)));
    Attrs attrs = {.attention = {.heads = count,
                                 .scale = heads.scale,
                                 .zero_masked_rows = heads.bias != NULL}};
    Value *y = b_op(b, OP_ATTENTION, &attrs, VALUES(query, key, value, heads.bias));
    return joined ? y : b_move_axis(b, b_split_axis(b, y, 2, count, dim_of(heads.value, 3)), 2, 1);
}

/* The cosines or the sines, as [B, 1, S, pairs]. */
static Value *angle_input(Lowering *l, int index) {
    Value *table = input(l, index);
    if (has_input(l, 3))
        table = b_take(l->b, table, input(l, 3), 0);
    require_rank(l, table, 3, 3, "a table for each position");
    return b_insert_axis(l->b, table, 1);
}

static Value *lower_rotary_embedding(Lowering *l) {
    Builder *b = l->b;
    Value *x = heads_input(l, 0, "num_heads");
    Value *cosines = angle_input(l, 1);
    Value *sines = angle_input(l, 2);
    int64_t stated = int_attribute(l, "rotary_embedding_dim", 0);
    Dim width = stated ? stated : dim_of(x, 3), pairs = dim_divide(l->sizes, width, 2);
    bool interleaved = int_attribute(l, "interleaved", 0);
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
    if (width != dim_of(x, 3)) {
        Value *rest = b_slice_axis(b, x, 3, width, dim_subtract(l->sizes, dim_of(x, 3), width));
        y = b_concat(b, VALUES(y, rest), 3);
    }
    return rank_of(input(l, 0)) == 3 ? join_heads(b, y) : y;
}

const Operator attention_operators[] = {
    {"Attention", 23, 7, lower_attention},
    {"RotaryEmbedding", 23, 4, lower_rotary_embedding},
    {0},
};
