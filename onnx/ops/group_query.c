/* ONNX Runtime's GroupQueryAttention, in which each sample has a cache of its own length, and its
 * RotaryEmbedding. */
#include "onnx/checks.h"
#include "onnx/formulas.h"
#include "onnx/heads.h"
#include "onnx/operators.h"

#include <math.h>

/* The tables are the inputs from `cosines` on, and `positions` is [B or 1, S]. */
static Value *rotate_at(Lowering *l, Value *x, Value *positions, int cosines, Dim pairs,
                        bool interleaved) {
    Value *angles[2];
    for (int i = 0; i < 2; i++) {
        Value *table = ranked_input(l, cosines + i, "a table of angles", 2);
        angles[i] = b_slice_axis(l->b, b_take(l->b, table, positions, 0), 2, 0, pairs);
    }
    return rotate(l, x, angles[0], angles[1], pairs, interleaved);
}

static Value *lower_rotary_embedding(Lowering *l) {
    enum { DATA, POSITIONS, COSINES };
    Builder *b = l->b;
    refuse_other_attributes(l,
                            "interleaved num_heads rotary_embedding_dim scale is_packed_batching");
    refuse_flags(l, "is_packed_batching");
    Value *x = input(l, DATA), *positions = b_cast(b, input(l, POSITIONS), DTYPE_I64);
    require_rank(l, x, 3, 4, "an input");
    int64_t width = int_attribute(l, "rotary_embedding_dim", 0);
    Dim pairs = width ? width / 2 : dim_of(input(l, COSINES), 1);
    if (rank_of(x) == 3) {
        Dim heads = int_attribute(l, "num_heads", 0);
        if (heads == 0)
            heads = dim_divide(l->sizes, dim_of(x, 2), dim_multiply(l->sizes, pairs, 2));
        require_static(l, heads, "the number of heads");
        x = split_heads(l, x, heads);
    }
    if (rank_of(positions) < 2)
        positions = b_add(b, b_cast(b, scalar_input(l, POSITIONS), DTYPE_I64),
                          b_positions(b, dim_of(x, 2), 1, 2));
    else
        shaped_input(l, POSITIONS, "position_ids", DIMS(dim_of(x, 0), dim_of(x, 2)));
    x = rotate_at(l, x, positions, COSINES, pairs, int_attribute(l, "interleaved", 0));
    return rank_of(input(l, DATA)) == 3 ? join_heads(b, x) : x;
}

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_KEYS, /* the position of each sample's last key */
    MOST_KEYS,
    COSINES,
    POSITIONS = COSINES + 2,
    SCORE_BIAS,
    SINKS,
    FIRST_REFUSED
};

/* Without a key, the query holds the heads of all three. */
static void read_parts(Lowering *l, Value **parts) {
    int64_t heads = required_int(l, "num_heads"), shared = required_int(l, "kv_num_heads");
    bool is_packed = !has_input(l, KEY);
    for (int part = QUERY; part <= VALUE; part++) {
        int64_t count = part == QUERY ? heads : shared;
        Value *x = split_heads(l, input(l, is_packed ? QUERY : part),
                               is_packed ? heads + 2 * shared : count);
        Dim first = part == QUERY ? 0 : dim_clamp(heads + (part - KEY) * shared);
        parts[part] = is_packed ? b_slice_axis(l->b, x, 1, first, count) : x;
    }
    REQUIRE_SUPPORT(l, dim_may_equal(dim_of(parts[QUERY], 2), dim_of(parts[KEY], 2)),
                    "weft supports only one new key for each query");
}

/* As [B, S]; `own` has the tokens' places in the cache. A first prompt, which is all the keys,
 * counts on from the very first of position_ids. */
static Value *token_positions(Lowering *l, Value *own, Dim most_keys) {
    Builder *b = l->b;
    Dim queries = dim_of(own, 2);
    if (!has_input(l, POSITIONS))
        return b_remove_axes(b, own, 1U << 1 | 1U << 3);
    Value *given = b_cast(b, ranked_input(l, POSITIONS, "position_ids", 2), DTYPE_I64);
    Value *first = b_slice_axis(b, b_slice_axis(b, given, 0, 0, 1), 1, 0, 1);
    Value *counted = b_add(b, first, b_positions(b, queries, 1, 2));
    if (most_keys == queries)
        return counted;
    Value *length = b_dim_value(b, queries);
    return b_where(b, b_binary(b, FN_EQUAL, length, b_dim_value(b, most_keys)), counted, given);
}

/* The cache of `length` places: `cached` old entries for each sample, the new ones, and zeros. */
static Value *extend_cache(Lowering *l, int part, Value *fresh, Value *cached, Dim length) {
    Builder *b = l->b;
    int index = PAST_KEY + part - KEY;
    if (!has_input(l, index))
        return b_pad_axis(b, fresh, 2, 0, length, 0);
    Dim held = dim_of(input(l, index), 2);
    Value *past = shaped_input(l, index, part == KEY ? "past_key" : "past_value",
                               DIMS(dim_of(fresh, 0), dim_of(fresh, 1), held, dim_of(fresh, 3)));
    Value *is_old = b_binary(b, FN_LESS, b_positions(b, length, 2, 4), cached);
    past = b_where(b, is_old, b_pad_axis(b, past, 2, 0, length, 0), b_like(b, past, 0));
    Value *places = b_add(b, cached, b_positions(b, dim_of(fresh, 2), 2, 4));
    Attrs attrs = {.axis = 2, .combine = COMBINE_REPLACE};
    return b_op(b, OP_SCATTER_ELEMENTS, &attrs,
                VALUES(past, b_broadcast(b, places, shape_of(fresh)), fresh));
}

/* `last` is the position of the last key that each query sees. */
static Value *window_bias(Lowering *l, Value *last, Dim length, DType dtype) {
    Builder *b = l->b;
    Value *positions = b_positions(b, length, 3, 4);
    Value *allowed = b_binary(b, FN_LESS_EQUAL, positions, last);
    int64_t window = int_attribute(l, "local_window_size", -1);
    if (window >= 0) {
        Value *before = b_subtract(b, last, b_index(b, window));
        allowed = b_binary(b, FN_AND, allowed, b_binary(b, FN_LESS, before, positions));
    }
    Value *bias = NULL;
    if (has_input(l, SCORE_BIAS)) {
        bias = b_cast(b, ranked_input(l, SCORE_BIAS, "attention_bias", 4), dtype);
        bias = b_pad_axis(b, bias, 3, 0, length, 0);
    }
    return forbid(b, bias, allowed, dtype, -INFINITY);
}

/* A sink takes a share of the softmax and gives nothing: a last key and value of zeros. */
static void add_sink(Lowering *l, Heads *heads) {
    Builder *b = l->b;
    Dim keys = dim_of(heads->key, 2), longer = dim_add(l->sizes, keys, 1);
    heads->key = b_pad_axis(b, heads->key, 2, 0, longer, 0);
    heads->value = b_pad_axis(b, heads->value, 2, 0, longer, 0);
    heads->bias = b_pad_axis(b, heads->bias, 3, 0, longer, 0);
    Value *sinks = shaped_input(l, SINKS, "head_sink", DIMS(dim_of(heads->query, 1)));
    if (!sinks)
        return;
    sinks = b_along(b, b_cast(b, sinks, dtype_of(heads->bias)), 1, 4);
    Value *is_key = b_binary(b, FN_LESS, b_positions(b, longer, 3, 4), b_dim_value(b, keys));
    heads->bias = b_where(b, is_key, heads->bias, sinks);
}

static void check_form(Lowering *l) {
    static const Choice plain[] = {{"NONE", true}, {"PER_TENSOR"}, {"PER_CHANNEL"}, {0}};
    refuse_other_attributes(
        l, "num_heads kv_num_heads scale softcap causal local_window_size do_rotary "
           "rotary_interleaved smooth_softmax qk_output sliding_window_cache kv_cache_bit_width "
           "k_quant_type v_quant_type qk_norm_epsilon");
    refuse_flags(l, "qk_output sliding_window_cache kv_cache_bit_width");
    refuse_inputs(l, FIRST_REFUSED, "k_scale v_scale q_norm_weight k_norm_weight query_seqlens");
    REQUIRE_SUPPORT(
        l, choice_attribute(l, "k_quant_type", plain) && choice_attribute(l, "v_quant_type", plain),
        "weft does not support a quantized cache");
}

static Value *lower_group_query_attention(Lowering *l) {
    Builder *b = l->b;
    Value *parts[VALUE + 1];
    check_form(l);
    read_parts(l, parts);
    Dim batch = dim_of(parts[QUERY], 0), queries = dim_of(parts[QUERY], 2);
    Dim most = dim_input(l, MOST_KEYS), length = dim_max(l->sizes, most, queries);
    if (has_input(l, PAST_KEY))
        length = dim_max(l->sizes, length, dim_of(input(l, PAST_KEY), 2));
    Value *last = b_along(b, b_cast(b, input(l, LAST_KEYS), DTYPE_I64), 0, 4);
    REQUIRE_SHAPE(l, dim_may_equal(dim_of(last, 0), batch),
                  "expected seqlens_k to have %" PRId64 " entries, found %s", batch,
                  SHAPE_OF(input(l, LAST_KEYS)));
    /* A prompt that is padded on the right has fewer keys than queries. */
    Value *cached = b_subtract(b, last, b_dim_value(b, dim_subtract(l->sizes, queries, 1)));
    cached = b_with(b, FN_MAX, cached, 0);
    Value *own = b_add(b, cached, b_positions(b, queries, 2, 4));
    for (int part = QUERY; part <= KEY && int_attribute(l, "do_rotary", 0); part++)
        parts[part] =
            rotate_at(l, parts[part], token_positions(l, own, most), COSINES,
                      dim_of(input(l, COSINES), 1), int_attribute(l, "rotary_interleaved", 0));
    for (int part = KEY; part <= VALUE; part++) {
        parts[part] = extend_cache(l, part, parts[part], cached, length);
        set_output(l, part, parts[part]);
    }
    if (int_attribute(l, "causal", 1))
        last = b_binary(b, FN_MIN, last, own);
    Heads heads = {parts[QUERY], parts[KEY], parts[VALUE], .zero_masked_rows = true};
    heads.bias = window_bias(l, last, length, working_type(dtype_of(heads.query)));
    heads.scale = read_scale(l, heads.query);
    heads.softcap = float_attribute(l, "softcap", 0);
    if (has_input(l, SINKS) || int_attribute(l, "smooth_softmax", 0) == 1)
        add_sink(l, &heads);
    return attend(l, &heads, NULL);
}

const Operator group_query_operators[] = {
    {"com.microsoft.GroupQueryAttention", 1, 17, lower_group_query_attention},
    {"com.microsoft.RotaryEmbedding", 1, 4, lower_rotary_embedding},
    {0},
};
