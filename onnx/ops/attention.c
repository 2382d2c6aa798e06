/* Attention, FlexAttention and RotaryEmbedding. */
#include "onnx/checks.h"
#include "onnx/formulas.h"
#include "onnx/heads.h"
#include "onnx/operators.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

/* An input as [B, H, S, D]. One of rank 3 is [B, S, H*D], with H in an attribute. */
static Value *heads_input(Lowering *l, int index, const char *heads_name) {
    Value *x = input(l, index);
    if (!require_rank(l, x, 3, 4, "an input") || rank_of(x) == 4)
        return x;
    return split_heads(l, x, required_int(l, heads_name));
}

/* The keys or the values, after the cached ones. */
static Value *memory_input(Lowering *l, int index, int past_index) {
    Value *x = heads_input(l, index, "kv_num_heads");
    if (has_input(l, past_index))
        x = b_concat(l->b, VALUES(input(l, past_index), x), 2);
    set_output(l, index, x);
    return x;
}

/* What is added to the scores, or null. */
static Value *attention_bias(Lowering *l, const Value *query, Dim keys) {
    Builder *b = l->b;
    DType dtype = dtype_of(query);
    Value *bias = optional_input(l, MASK);
    if (bias) {
        bias = dtype_of(bias) == DTYPE_BOOL ? forbid(b, NULL, bias, dtype, -INFINITY)
                                            : b_cast(b, bias, dtype);
        if (l->opset >= 24 && rank_of(bias) > 0)
            bias = b_pad_axis(b, bias, -1, 0, dim_max(l->sizes, keys, dim_of(bias, -1)), -INFINITY);
    }
    if (int_attribute(l, "is_causal", 0)) {
        Dim past = has_input(l, PAST_KEY) ? dim_of(input(l, PAST_KEY), 2) : 0;
        bias = forbid(b, bias, is_causal(b, dim_of(query, 2), keys, past), dtype, -INFINITY);
    }
    if (has_input(l, KEY_COUNTS)) {
        Value *counts = b_along(b, input(l, KEY_COUNTS), 0, 4);
        Value *counted = b_binary(b, FN_LESS, b_positions(b, keys, 3, 4), counts);
        bias = forbid(b, bias, counted, dtype, -INFINITY);
    }
    return bias;
}

/* A query that may see no key gives zeros, as in PyTorch and ONNX Runtime. */
static Value *lower_attention(Lowering *l) {
    enum { SCORES_OUTPUT = 3, BIASED = 2, WEIGHTS = 3 };
    Heads heads = {.query = heads_input(l, QUERY, "q_num_heads")};
    heads.key = memory_input(l, KEY, PAST_KEY);
    heads.value = memory_input(l, VALUE, PAST_VALUE);
    heads.bias = attention_bias(l, heads.query, dim_of(heads.key, 2));
    heads.zero_masked_rows = heads.bias != NULL;
    heads.scale = read_scale(l, heads.query);
    heads.softcap = float_attribute(l, "softcap", 0);
    Scores scores = {0};
    Value *y = attend(l, &heads, wants_output(l, SCORES_OUTPUT) ? &scores : NULL);
    int64_t mode = int_attribute(l, "qk_matmul_output_mode", 0);
    Value *shown = mode == WEIGHTS  ? scores.weights
                   : mode == BIASED ? scores.biased
                                    : scores.capped;
    if (shown)
        set_output(l, SCORES_OUTPUT, b_cast(l->b, shown, dtype_of(y)));
    return rank_of(input(l, QUERY)) == 3 ? y : split_heads(l, y, dim_of(heads.query, 1));
}

/* x after the subgraph in this attribute, if there is one. */
static Value *modified(Lowering *l, const char *name, Value *x) {
    const Attribute *attribute = find_attribute(l, name, ATTRIBUTE_GRAPH);
    if (!attribute)
        return x;
    const Graph *graph = attribute->graph;
    int own_inputs = graph->input_count - l->node->attrs.source->capture_count;
    Operand *inputs = REQUIRE(l, own_inputs == 1 && graph->output_count == 1,
                              "expected %s to have one input and one output", name)
                          ? subgraph_inputs(l, graph)
                          : NULL;
    if (!inputs)
        return x;
    Operand result = {0};
    inputs[0].tensor = x;
    inline_graph(l, graph, inputs, &result);
    Value *y = operand_tensor(l->b, &result);
    bool fits = y && rank_of(y) == rank_of(x) && dtype_of(y) == dtype_of(x) && broadcasts_to(y, x);
    return REQUIRE_SHAPE(l, fits, "expected %s to give %s %s", name, dtype_name(dtype_of(x)),
                         SHAPE_OF(x))
               ? y
               : x;
}

static Value *lower_flex_attention(Lowering *l) {
    Builder *b = l->b;
    Heads heads = {.query = ranked_input(l, QUERY, "Q", 4)};
    heads.key = ranked_input(l, KEY, "K", 4);
    heads.value = ranked_input(l, VALUE, "V", 4);
    heads.scale = read_scale(l, heads.query);
    Dim count = dim_of(heads.query, 1);
    if (!has_attribute(l, "score_mod") && !has_attribute(l, "prob_mod"))
        return split_heads(l, attend(l, &heads, NULL), count);
    Scores scores;
    attend(l, &heads, &scores);
    DType precision = dtype_attribute(l, "softmax_precision", dtype_of(scores.capped));
    Value *x = modified(l, "score_mod", b_cast(b, scores.capped, precision));
    x = modified(l, "prob_mod", b_op(b, OP_SOFTMAX, &(Attrs){.axis = 3}, VALUES(x)));
    Value *value = b_cast(b, share_heads(l, heads.value, count), precision);
    return b_cast(b, b_matmul(b, x, value), dtype_of(heads.query));
}

static Value *angle_input(Lowering *l, int index) {
    Value *table = input(l, index);
    return has_input(l, 3) ? b_take(l->b, table, input(l, 3), 0) : table;
}

static Value *lower_rotary_embedding(Lowering *l) {
    Value *x = heads_input(l, 0, "num_heads");
    Value *cosines = angle_input(l, 1);
    Value *sines = angle_input(l, 2);
    int64_t stated = int_attribute(l, "rotary_embedding_dim", 0);
    Dim width = stated ? stated : dim_of(x, 3);
    REQUIRE_SHAPE(l, !dim_is_static(width) || width % 2 == 0,
                  "cannot turn %" PRId64 " features in pairs", width);
    x = rotate(l, x, cosines, sines, dim_divide(l->sizes, width, 2),
               int_attribute(l, "interleaved", 0));
    return rank_of(input(l, 0)) == 3 ? join_heads(l->b, x) : x;
}

const Operator attention_operators[] = {
    {"Attention", 23, 7, lower_attention},
    {"RotaryEmbedding", 23, 4, lower_rotary_embedding},
    {"ai.onnx.preview.FlexAttention", 1, 3, lower_flex_attention},
    {0},
};
