#include "passes/recognize.h"

/* No pattern is deeper than this. */
enum { MAX_PATTERN_DEPTH = 10 };

static void credit_from(Rewriter *rw, const Value *value, const Value *boundary, int depth) {
    if (!value || value == boundary || value->frozen || depth > MAX_PATTERN_DEPTH)
        return;
    for (int i = 0; i < value->node->input_count; i++)
        credit_from(rw, value->node->inputs[i], boundary, depth + 1);
    credit_last(rw, value->node);
}

void credit_pattern(Rewriter *rw, const Value *value, const Value *boundary) {
    rw->b.origins = (Origins){0};
    credit_from(rw, value, boundary, 0);
}

static Value *recognize_node(Rewriter *rw, const Node *node) {
    if (node->outputs->frozen || !dtype_is(dtype_of(node->outputs), FAMILY_FLOAT))
        return NULL;
    if (node->op == OP_MATMUL)
        return recognize_attention(rw, node);
    if (node->op == OP_ATTENTION)
        return recognize_cache(rw, node);
    Value *activation = node->op == OP_MAP ? recognize_activation(rw, node) : NULL;
    return activation || node->op != OP_MAP ? activation : recognize_normalization(rw, node);
}

Graph *recognize_composites(const Graph *graph, const PassOptions *options, Error *error) {
    return rewrite(graph, options, recognize_composites, recognize_node, error);
}
