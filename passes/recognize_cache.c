/* Attention of a few queries to a decoder's cache, which is laid out [B, H, T, D]. With the heads
 * taken as samples it is read where it lies, not transposed there and back for each token. */
#include "passes/recognize.h"

enum { QUERY, KEY, VALUE, MASK };

/* Between the input and attention lie a slice, a cast, the new keys and shared heads. */
enum { MAX_CACHE_STEPS = 8 };

static bool comes_from_input(const Value *value) {
    for (int step = 0; step < MAX_CACHE_STEPS; step++) {
        Op op = value->node->op;
        if (op != OP_CONCAT && op != OP_RESHAPE && op != OP_BROADCAST && op != OP_SLICE &&
            function_of(value) != FN_CAST)
            break;
        value = value->node->inputs[0];
    }
    return value->node->op == OP_INPUT;
}

/* [B, H, T, D], if the operand is a cache whose heads were joined to [B, T, H * D]. */
static Value *cache_behind(const Value *operand, Dim heads) {
    const Node *reshape = made_by(operand, OP_RESHAPE);
    Value *cache = reshape ? reshape->inputs[0] : NULL;
    if (!cache || node_has_sizes(reshape) || rank_of(cache) != 4)
        return NULL;
    int perm[] = {0, 1, 2, 3};
    for (; made_by(cache, OP_TRANSPOSE); cache = cache->node->inputs[0])
        for (int axis = 0; axis < COUNT_OF(perm); axis++)
            perm[axis] = cache->node->attrs.perm[perm[axis]];
    bool fits = perm[0] == 0 && perm[1] == 2 && perm[2] == 1 && dim_of(cache, 1) == heads &&
                dim_of(cache, 0) == dim_of(operand, 0) && dim_of(cache, 2) == dim_of(operand, 1);
    return fits && comes_from_input(cache) ? cache : NULL;
}

static Value *heads_as_samples(Builder *b, Value *x) {
    return b_reshape(b, x, SHAPE(dim_of(x, 0) * dim_of(x, 1), dim_of(x, 2), dim_of(x, 3)));
}

/* Where nothing moves, layout is left no transpose to pass on to the next product. */
static Value *swap_heads_and_queries(Builder *b, Value *x) {
    if (dim_of(x, 1) != 1 && dim_of(x, 2) != 1)
        return b_move_axis(b, x, 1, 2);
    return b_reshape(b, x, SHAPE(dim_of(x, 0), dim_of(x, 2), dim_of(x, 1), dim_of(x, 3)));
}

static Value *mask_for_each_head(Builder *b, Value *mask, Dim batch, Dim heads) {
    if (!mask || (dim_of(mask, 0) == 1 && dim_of(mask, 1) == 1))
        return mask;
    Dim queries = dim_of(mask, 2), keys = dim_of(mask, 3);
    mask = b_broadcast(b, mask, SHAPE(batch, heads, queries, keys));
    return b_reshape(b, mask, SHAPE(batch * heads, 1, queries, keys));
}

Value *attend_to_cache(Builder *b, const Attrs *attrs, Value *const *inputs) {
    if (b->failed)
        return NULL;
    Dim heads = attrs->attention.heads;
    Value *query = inputs[QUERY], *mask = inputs[MASK];
    Value *key = cache_behind(inputs[KEY], heads), *value = cache_behind(inputs[VALUE], heads);
    if (!key || !value || !shape_is_static(&query->type.shape) ||
        (mask && !shape_is_static(&mask->type.shape)))
        return NULL;
    Dim batch = dim_of(query, 0), queries = dim_of(query, 1), depth = dim_of(key, 3);
    /* Else the queries, or the mask for each head, would be more to move than the cache. */
    if (queries >= dim_of(key, 2) || queries > depth || batch == 0)
        return NULL;
    query = swap_heads_and_queries(b, b_reshape(b, query, SHAPE(batch, queries, heads, depth)));
    Value *operands[MASK + 1];
    operands[QUERY] = heads_as_samples(b, query);
    operands[KEY] = heads_as_samples(b, key);
    operands[VALUE] = heads_as_samples(b, value);
    operands[MASK] = mask_for_each_head(b, mask, batch, heads);
    Attrs single = *attrs;
    single.attention.heads = 1;
    Value *result = b_op(b, OP_ATTENTION, &single, operands, COUNT_OF(operands));
    result = b_reshape(b, result, SHAPE(batch, heads, queries, dim_of(value, 3)));
    return b_reshape(b, swap_heads_and_queries(b, result),
                     SHAPE(batch, queries, heads * dim_of(value, 3)));
}

Value *recognize_cache(Rewriter *rw, const Node *node) {
    Value *inputs[MASK + 1];
    for (int i = 0; i < COUNT_OF(inputs); i++)
        inputs[i] = new_input(rw, node, i);
    return attend_to_cache(&rw->b, &node->attrs, inputs);
}
