/* A pointwise conv that only a depthwise one reads becomes part of it, where the device wants that.
 * What lies between them is the widest tensor of such a network, and then never leaves the cache.
 */
#include "passes/match.h"
#include "passes/rewrite.h"

static bool has_packed_weight(const Node *conv) {
    return conv->attrs.window.rank == 2 && conv->inputs[INPUT_WEIGHT]->type.packing.format != 0;
}

static bool is_pointwise(const Node *conv) {
    return has_packed_weight(conv) && conv->attrs.groups == 1 && !conv->inputs[INPUT_RESIDUAL] &&
           window_is_pointwise(&conv->attrs.window);
}

static bool is_depthwise(const Node *conv) {
    const Value *x = conv->inputs[INPUT_DATA];
    bool is_static = dim_is_static(dim_of(x, 1)) && dim_is_static(dim_of(x, 2));
    return has_packed_weight(conv) && !window_is_pointwise(&conv->attrs.window) && is_static &&
           dim_of(x, 1) > 0 && dim_of(x, 2) > 0 && dim_of(x, -1) == conv->attrs.groups &&
           dim_of(conv->outputs, -1) == conv->attrs.groups;
}

static Value *pair_node(Rewriter *rw, const Node *node) {
    if (node->op != OP_CONV || !is_depthwise(node) || node->inputs[INPUT_DATA]->frozen)
        return NULL;
    const Node *first = made_by(node->inputs[INPUT_DATA], OP_CONV);
    const Target *target = rw->options->targets[node->device];
    if (!first || first->outputs->uses != 1 || first->device != node->device ||
        !is_pointwise(first) || !target->pairs || !target->pairs(first, node))
        return NULL;
    Attrs attrs = node->attrs;
    attrs.pointwise_epilogue = first->attrs.epilogue;
    credit_first(rw, first);
    return b_op(&rw->b, OP_CONV_PAIR, &attrs,
                VALUES(new_input(rw, first, INPUT_DATA), new_input(rw, node, INPUT_WEIGHT),
                       new_input(rw, node, INPUT_BIAS), new_input(rw, node, INPUT_RESIDUAL),
                       new_input(rw, first, INPUT_WEIGHT), new_input(rw, first, INPUT_BIAS)));
}

Graph *pair_convs(const Graph *graph, const PassOptions *options, Error *error) {
    return rewrite(graph, options, pair_convs, pair_node, error);
}
