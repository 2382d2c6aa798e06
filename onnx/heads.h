/* What the attention operators share. A tensor of heads is [B, H, S, D]. */
#ifndef WEFT_ONNX_HEADS_H
#define WEFT_ONNX_HEADS_H

#include "onnx/lowering.h"

/* From and to [B, S, H*D]. */
Value *split_heads(Lowering *l, Value *x, int64_t heads);
Value *join_heads(Builder *b, Value *x);

/* Keys or values, repeated for the query heads that share them. */
Value *share_heads(Lowering *l, Value *x, Dim query_heads);

/* The bias, which may be null for zeros of this type, with `fill` where `allowed` is false. */
Value *forbid(Builder *b, Value *bias, Value *allowed, DType dtype, double fill);

/* Whether a key is not after the query, of which the first follows `past` keys. */
Value *is_causal(Builder *b, Dim queries, Dim keys, Dim past);

/* The attribute "scale", or where it is absent or 0, the usual one for these queries. */
float read_scale(Lowering *l, const Value *query);

typedef struct {
    Value *query, *key, *value; /* the last two may have fewer heads */
    Value *bias;                /* added to the scores; may be null */
    float scale, softcap;
    bool zero_masked_rows; /* a query that may see no key gives zeros */
} Heads;

/* Each is [B, H, S, T], in the working type. */
typedef struct {
    Value *capped, *biased, *weights;
} Scores;

/* The result as [B, S, H*E]. Asking for the scores takes slower steps. */
Value *attend(Lowering *l, const Heads *given, Scores *scores);

/* Turns the first 2 * pairs features of each head. The tables are [B or 1, S, pairs]. */
Value *rotate(Lowering *l, Value *x, Value *cosines, Value *sines, Dim pairs, bool interleaved);

#endif
