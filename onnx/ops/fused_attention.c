/* ONNX Runtime's Attention, QAttention and MultiHeadAttention. */
#include "onnx/checks.h"
#include "onnx/formulas.h"
#include "onnx/heads.h"
#include "onnx/operators.h"

#include <float.h>

enum { QUERY, KEY, VALUE, PARTS };

/* A vector holds for each sample the end of its keys. Their starts may follow, or else offsets that
 * only a GPU kernel reads. */
static Value *keys_in_range(Lowering *l, Value *mask, Dim batch, Dim keys) {
    Builder *b = l->b;
    Dim length = dim_of(mask, 0);
    if (length != batch &&
        (!require_static(l, length, "the mask's length") ||
         !require_static(l, batch, "the batch") ||
         !REQUIRE_SHAPE(l, length == 2 * batch || length == 3 * batch + 2,
                        "a mask of %s does not fit %" PRId64 " samples", SHAPE_OF(mask), batch)))
        return mask;
    mask = b_cast(b, mask, DTYPE_I64);
    Value *positions = b_positions(b, keys, 3, 4);
    Value *ends = b_along(b, b_slice_axis(b, mask, 0, 0, batch), 0, 4);
    Value *allowed = b_binary(b, FN_LESS, positions, ends);
    if (length == batch || length != 2 * batch)
        return allowed;
    Value *starts = b_along(b, b_slice_axis(b, mask, 0, batch, batch), 0, 4);
    return b_binary(b, FN_AND, allowed, b_binary(b, FN_LESS_EQUAL, starts, positions));
}

static Value *allowed_keys(Lowering *l, int index, const Heads *heads) {
    Builder *b = l->b;
    Value *mask = input(l, index);
    Dim batch = dim_of(heads->query, 0), keys = dim_of(heads->key, 2);
    if (rank_of(mask) == 1)
        return keys_in_range(l, mask, batch, keys);
    REQUIRE_SUPPORT(l, rank_of(mask) < 4, "weft does not support a mask of rank 4");
    if (rank_of(mask) == 3) {
        shaped_input(l, index, "the mask", DIMS(batch, dim_of(heads->query, 2), keys));
    } else if (dim_of(mask, 1) == 1 && rank_of(mask) == 2) {
        return NULL; /* it is the same for all keys, and ONNX Runtime ignores it */
    } else {
        shaped_input(l, index, "the mask", DIMS(batch, keys));
        mask = b_insert_axis(b, mask, 1);
    }
    return b_insert_axis(b, b_binary(b, FN_LESS, b_like(b, mask, 0), mask), 1);
}

/* Padding lowers a score by a finite amount, so a sample without any key still attends. `past` is
 * the number of cached keys. */
static Value *attend_masked(Lowering *l, Heads *heads, int mask, Value *bias, Dim past,
                            Scores *scores) {
    Builder *b = l->b;
    DType dtype = working_type(dtype_of(heads->query));
    Dim queries = dim_of(heads->query, 2), keys = dim_of(heads->key, 2);
    Value *allowed = has_input(l, mask) ? allowed_keys(l, mask, heads) : NULL;
    float filter = float_attribute(l, "mask_filter_value", -10000);
    if (allowed)
        heads->bias = forbid(b, NULL, allowed, dtype, filter);
    if (int_attribute(l, "unidirectional", 0) && queries != 1) {
        REQUIRE_SUPPORT(l, dim_may_equal(dim_add(l->sizes, past, queries), keys),
                        "weft supports unidirectional only with one new key for each query");
        heads->bias = forbid(b, heads->bias, is_causal(b, queries, keys, past), dtype, -FLT_MAX);
    }
    if (bias && require_rank(l, bias, 4, 4, "attention_bias")) {
        bias = b_cast(b, bias, dtype);
        heads->bias = heads->bias ? b_add(b, heads->bias, bias) : bias;
    }
    heads->scale = read_scale(l, heads->query);
    return attend(l, heads, scores);
}

/* ---- Attention and QAttention, which project their input ---- */

/* Where the inputs stand. Those that an operator lacks are past its last. */
typedef struct {
    int mask, past, score_bias, data_scale, weight_scale, data_zero, weight_zero;
} Places;

enum { DATA, WEIGHTS, BIAS, NONE = 9 };
enum { PLAIN, QUANTIZED };

static const Places places_of[] = {
    [PLAIN] = {3, 4, 5, NONE, NONE, NONE, NONE},
    [QUANTIZED] = {5, 8, NONE, 3, 4, 6, 7},
};

/* Some of the last axis; one number stands for all columns. */
static Value *columns_of(Builder *b, Value *x, Dim first, Dim count) {
    return dim_of(x, -1) == 1 ? x : b_slice_axis(b, x, -1, first, count);
}

static Value *zero_point(Lowering *l, int index, const Value *bytes) {
    return has_input(l, index) ? input(l, index) : b_like(l->b, bytes, 0);
}

/* The weights are cut rather than the product, which costs nothing in a run. */
static Value *project(Lowering *l, Value *x, Dim first, Dim count) {
    Builder *b = l->b;
    const Places *places = &places_of[l->variant];
    Value *weights = columns_of(b, input(l, WEIGHTS), first, count);
    if (l->variant == QUANTIZED) {
        Value *scale = columns_of(b, input(l, places->weight_scale), first, count);
        Value *zero = columns_of(b, zero_point(l, places->weight_zero, weights), first, count);
        weights = b_ternary(b, FN_DEQUANTIZE, weights, scale, zero);
    }
    Value *y = b_matmul(b, x, weights);
    if (has_input(l, BIAS))
        y = b_add(b, y, columns_of(b, input(l, BIAS), first, count));
    return split_heads(l, y, required_int(l, "num_heads"));
}

static void project_all(Lowering *l, Value **parts) {
    const Places *places = &places_of[l->variant];
    Value *x = ranked_input(l, DATA, "an input", 3);
    Dim total = dim_of(ranked_input(l, WEIGHTS, "weights", 2), 1);
    if (l->variant == QUANTIZED) {
        Value *scale = scalar_input(l, places->data_scale);
        Value *zero = has_input(l, places->data_zero) ? scalar_input(l, places->data_zero)
                                                      : b_like(l->b, x, 0);
        x = b_ternary(l->b, FN_DEQUANTIZE, x, scale, zero);
    }
    require_static(l, total, "the width of the weights");
    shaped_input(l, BIAS, "the bias", DIMS(total));
    List widths = list_attribute(l, "qkv_hidden_sizes");
    if (widths.count == 0)
        widths = (List){PARTS, {total / PARTS, total / PARTS, total / PARTS}};
    REQUIRE_SHAPE(l, widths.count == PARTS && widths.at[0] + widths.at[1] + widths.at[2] == total,
                  "cannot divide the %" PRId64 " columns of the weights among Q, K and V", total);
    Dim first = 0;
    for (int part = 0; part < PARTS; first += widths.at[part++])
        parts[part] = project(l, x, first, widths.at[part]);
}

static Value *lower_attention(Lowering *l) {
    Builder *b = l->b;
    const Places *places = &places_of[l->variant];
    refuse_other_attributes(l, "num_heads unidirectional scale mask_filter_value qkv_hidden_sizes "
                               "do_rotary rotary_embedding_dim past_present_share_buffer");
    refuse_flags(l, "do_rotary past_present_share_buffer");
    Value *parts[PARTS];
    project_all(l, parts);
    Dim cached = has_input(l, places->past) ? dim_of(input(l, places->past), 3) : 0;
    const Value *key = parts[KEY];
    Value *past = shaped_input(l, places->past, "past",
                               DIMS(2, dim_of(key, 0), dim_of(key, 1), cached, dim_of(key, 3)));
    for (int part = KEY; past && part <= VALUE; part++)
        parts[part] = b_concat(b, VALUES(b_entry(b, past, 0, part - KEY), parts[part]), 2);
    if (wants_output(l, 1)) {
        Value *keys = b_insert_axis(b, parts[KEY], 0);
        set_output(l, 1, b_concat(b, VALUES(keys, b_insert_axis(b, parts[VALUE], 0)), 0));
    }
    Heads heads = {parts[QUERY], parts[KEY], parts[VALUE]};
    return attend_masked(l, &heads, places->mask, optional_input(l, places->score_bias), cached,
                         NULL);
}

/* ---- MultiHeadAttention ---- */

/* As [B, S, H*D], or keys and values from a cache as [B, H, T, D]. The query may hold all three, or
 * the key the last two, as [B, S, H, parts, D]. */
static Value *part_input(Lowering *l, int part) {
    int holder = part;
    while (holder > QUERY && !has_input(l, holder))
        holder--;
    Value *x = input(l, holder);
    if (holder == part && rank_of(x) != 5)
        return x;
    REQUIRE_SHAPE(
        l, rank_of(x) == 5 && dim_of(x, 3) == PARTS - holder,
        "expected a key and a value, or input %d to hold %d parts on axis 3 of 5; found %s", holder,
        PARTS - holder, SHAPE_OF(x));
    return b_merge_axes(l->b, b_entry(l->b, x, 3, part - holder), 2, 4);
}

static Value *lower_multi_head_attention(Lowering *l) {
    enum { INPUT_BIASES = 3, MASK, SCORE_BIAS, PAST_KEY, SCORES_OUTPUT = 3 };
    Builder *b = l->b;
    refuse_other_attributes(l, "num_heads unidirectional scale mask_filter_value");
    refuse_inputs(l, PAST_KEY + 2, "past_sequence_length cache_indirection");
    REQUIRE(l, has_input(l, PAST_KEY) == has_input(l, PAST_KEY + 1),
            "expected both past_key and past_value, or neither");
    Value *parts[PARTS], *biases = optional_input(l, INPUT_BIASES);
    Dim first = 0;
    for (int part = 0; part < PARTS; part++) {
        Value *x = part_input(l, part);
        bool is_cached = part != QUERY && rank_of(x) == 4; /* it has had its bias */
        Dim width = dim_multiply(l->sizes, dim_of(x, -1), is_cached ? dim_of(x, 1) : 1);
        if (biases && !is_cached)
            x = b_add(b, x, b_slice_axis(b, biases, 0, first, width));
        first = dim_add(l->sizes, first, width);
        parts[part] = is_cached ? x : split_heads(l, x, required_int(l, "num_heads"));
        if (part == QUERY)
            continue;
        if (has_input(l, PAST_KEY))
            parts[part] = b_concat(b, VALUES(input(l, PAST_KEY + part - KEY), parts[part]), 2);
        set_output(l, part, parts[part]);
    }
    shaped_input(l, INPUT_BIASES, "the bias", DIMS(first));
    Heads heads = {parts[QUERY], parts[KEY], parts[VALUE]};
    Dim cached = has_input(l, PAST_KEY) ? dim_of(input(l, PAST_KEY), 2) : 0;
    Scores scores = {0};
    Value *y = attend_masked(l, &heads, MASK, optional_input(l, SCORE_BIAS), cached,
                             wants_output(l, SCORES_OUTPUT) ? &scores : NULL);
    if (scores.biased)
        set_output(l, SCORES_OUTPUT, b_cast(b, scores.biased, dtype_of(y)));
    return y;
}

const Operator fused_attention_operators[] = {
    {"com.microsoft.Attention", 1, 7, lower_attention, PLAIN},
    {"com.microsoft.MultiHeadAttention", 1, 10, lower_multi_head_attention},
    {"com.microsoft.QAttention", 1, 9, lower_attention, QUANTIZED},
    {0},
};
