/* ONNX Runtime's layer normalizations, which first add a residual or look up embeddings. */
#include "onnx/checks.h"
#include "onnx/formulas.h"
#include "onnx/operators.h"

static Attrs over_last_axis(Lowering *l, const Value *x, bool root_mean_square) {
    return (Attrs){.axes = 1U << b_axis(l->b, -1, rank_of(x)),
                   .normalize = {float_attribute(l, "epsilon", 1e-12F), root_mean_square}};
}

/* The input as a vector along x's last axis, or null. */
static Value *feature_input(Lowering *l, int index, const char *name, const Value *x) {
    Value *vector = shaped_input(l, index, name, DIMS(dim_of(x, -1)));
    return vector ? b_raise_rank(l->b, vector, rank_of(x)) : NULL;
}

static Value *normalize(Lowering *l, const Attrs *attrs, Value *x, Value *gamma, Value *beta) {
    Builder *b = l->b;
    if (!REQUIRE(l, gamma, "the required input gamma is missing"))
        return x;
    gamma = b_cast(b, gamma, dtype_of(x));
    return b_op(b, OP_NORMALIZE, attrs,
                VALUES(x, gamma, beta ? b_cast(b, beta, dtype_of(x)) : NULL));
}

/* The variant says that it is the simplified one, which has no mean and no beta. */
static Value *lower_skip_layer_normalization(Lowering *l) {
    enum { DATA, SKIP, GAMMA, BETA, MEAN_OUTPUT = 1, SUM_OUTPUT = 3 };
    Builder *b = l->b;
    Value *x = input(l, DATA), *skip = input(l, SKIP);
    REQUIRE_SHAPE(l, broadcasts_to(skip, x), "skip is %s, which does not broadcast to %s",
                  SHAPE_OF(skip), SHAPE_OF(x));
    /* In this order both sums fit into the product that made x. */
    Value *bias = feature_input(l, l->variant ? BETA : BETA + 1, "bias", x);
    x = b_add(b, bias ? b_add(b, x, bias) : x, skip);
    set_output(l, SUM_OUTPUT, x);
    Attrs attrs = over_last_axis(l, x, l->variant);
    give_statistics(l, x, &attrs, MEAN_OUTPUT, MEAN_OUTPUT + 1);
    Value *gamma = feature_input(l, GAMMA, "gamma", x);
    return normalize(l, &attrs, x, gamma, l->variant ? NULL : feature_input(l, BETA, "beta", x));
}

enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };

/* The quantized form has the scales of the inputs from WORDS to BETA, and then their zero points.
 */
enum { PLAIN, QUANTIZED, FIRST_SCALE = MASK + 1, FIRST_ZERO = FIRST_SCALE + MASK - WORDS };

/* x is made of the elements of this input. */
static Value *as_real(Lowering *l, Value *x, int index) {
    if (l->variant == PLAIN || !x)
        return x;
    Value *scale = scalar_input(l, FIRST_SCALE + index - WORDS);
    return b_ternary(l->b, FN_DEQUANTIZE, x, scale, scalar_input(l, FIRST_ZERO + index - WORDS));
}

static Value *look_up(Lowering *l, int table, Value *ids) {
    require_rank(l, ids, 2, 2, "ids");
    return as_real(l, b_take(l->b, ranked_input(l, table, "an embedding", 2), ids, 0), table);
}

static Value *position_embeddings(Lowering *l, Dim length) {
    if (l->variant == PLAIN && has_input(l, POSITION_IDS))
        return look_up(l, POSITIONS, input(l, POSITION_IDS));
    Value *table = ranked_input(l, POSITIONS, "an embedding", 2);
    REQUIRE_SHAPE(l, !dim_is_static(dim_of(table, 0)) || length <= dim_of(table, 0),
                  "the input has %" PRId64 " tokens, and the model embeds %" PRId64 " positions",
                  length, dim_of(table, 0));
    return as_real(l, b_slice_axis(l->b, table, 0, 0, length), POSITIONS);
}

/* Of each sample: what Attention takes as its mask. */
static Value *count_tokens(Lowering *l, Dim batch, Dim length) {
    Builder *b = l->b;
    Value *mask = shaped_input(l, MASK, "the mask", DIMS(batch, length));
    if (!mask)
        return b_filled(b, DTYPE_I32, SHAPE(batch), 0);
    Value *counts = b_reduce(b, COMBINE_COUNT, b_with(b, FN_EQUAL, mask, 1), 1U << 1);
    return b_cast(b, b_remove_axes(b, counts, 1U << 1), DTYPE_I32);
}

static Value *lower_embed_layer_normalization(Lowering *l) {
    Builder *b = l->b;
    Value *x = look_up(l, WORDS, input(l, WORD_IDS));
    Dim batch = dim_of(x, 0), length = dim_of(x, 1);
    x = b_add(b, x, position_embeddings(l, length));
    if (has_input(l, SEGMENTS))
        x = b_add(b, x, look_up(l, SEGMENTS, input(l, SEGMENT_IDS)));
    set_output(l, 1, count_tokens(l, batch, length));
    set_output(l, 2, x);
    Attrs attrs = over_last_axis(l, x, false);
    Value *gamma = as_real(l, feature_input(l, GAMMA, "gamma", x), GAMMA);
    return normalize(l, &attrs, x, gamma, as_real(l, feature_input(l, BETA, "beta", x), BETA));
}

const Operator fused_normalization_operators[] = {
    {"com.microsoft.EmbedLayerNormalization", 1, 9, lower_embed_layer_normalization, PLAIN},
    {"com.microsoft.QEmbedLayerNormalization", 1, 18, lower_embed_layer_normalization, QUANTIZED},
    {"com.microsoft.SkipLayerNormalization", 1, 5, lower_skip_layer_normalization, false},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 1, 4, lower_skip_layer_normalization, true},
    {0},
};
