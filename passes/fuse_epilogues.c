/* A map that is the only reader of a conv or matmul becomes part of it, one step at a time. */
#include "passes/match.h"
#include "passes/rewrite.h"

typedef struct {
    const Node *node; /* in the new graph */
    Attrs attrs;
    Value *inputs[CONTRACTION_INPUTS];
} Fusion;

static bool is_contraction(const Value *value) {
    return made_by(value, OP_CONV) || made_by(value, OP_MATMUL);
}

/* The new contraction that stands for an old operand, if nothing else reads it. */
static const Node *private_contraction(const Rewriter *rw, const Value *operand) {
    const Value *fused = new_value(rw, operand);
    if (operand->uses != 1)
        return NULL;
    /* An exporter may flatten the rows for a matmul and restore them before the bias. */
    if (made_by(fused, OP_RESHAPE) && dim_of(fused->node->inputs[0], -1) == dim_of(fused, -1)) {
        if (made_by(operand, OP_RESHAPE) && operand->node->inputs[0]->uses != 1)
            return NULL;
        fused = fused->node->inputs[0];
    }
    return is_contraction(fused) ? fused->node : NULL;
}

static bool absorb_addend(Builder *b, Fusion *fusion, const Value *root, Value *addend) {
    bool activated = fusion->attrs.epilogue.activation != FN_NONE;
    if (fusion->inputs[INPUT_RESIDUAL])
        return false;
    if (!activated && !fusion->inputs[INPUT_BIAS] && is_per_channel(addend, root)) {
        fusion->inputs[INPUT_BIAS] = b_reshape(b, addend, SHAPE(dim_of(root, -1)));
        return true;
    }
    if (!same_shape(addend, root))
        return false;
    fusion->inputs[INPUT_RESIDUAL] = b_reshape(b, addend, shape_of(fusion->node->outputs));
    fusion->attrs.epilogue.residual_last = activated;
    return true;
}

static bool absorb_activation(Fusion *fusion, const Value *root) {
    Epilogue *epilogue = &fusion->attrs.epilogue;
    Fn fn = function_of(root);
    if (epilogue->activation != FN_NONE)
        return false;
    epilogue->activation = fn;
    for (int i = 1; i < fn_info(fn)->arguments; i++) {
        if (!is_single_constant(argument(root, fn, i)))
            return false;
        epilogue->argument[i - 1] = (float)constant_of(argument(root, fn, i));
    }
    return true;
}

static Value *fuse_into(Rewriter *rw, const Value *root, int side) {
    Builder *b = &rw->b;
    Fn fn = function_of(root);
    const Value *operand = argument(root, fn, side);
    Fusion fusion = {private_contraction(rw, operand)};
    if (!fusion.node || fusion.node->outputs->frozen || !same_shape(operand, root) ||
        !rw->options->targets[b->device]->fuses(fusion.node, fn == FN_ADD ? FN_NONE : fn))
        return NULL;
    fusion.attrs = fusion.node->attrs;
    for (int i = 0; i < CONTRACTION_INPUTS; i++)
        fusion.inputs[i] = fusion.node->inputs[i];
    if (fn == FN_ADD ? !absorb_addend(b, &fusion, root, new_value(rw, argument(root, fn, 1 - side)))
                     : !absorb_activation(&fusion, root))
        return NULL;
    credit_first(rw, fusion.node);
    Value *fused = b_op(b, fusion.node->op, &fusion.attrs, fusion.inputs, CONTRACTION_INPUTS);
    b->origins = root->node->origins;
    return b_reshape(b, fused, shape_of(root));
}

static Value *fuse_node(Rewriter *rw, const Node *node) {
    const Value *root = node->outputs;
    Fn fn = function_of(root);
    if (fn_info(fn)->arguments == 0 || fn_info(fn)->typing != TYPING_SAME)
        return NULL;
    if (fn != FN_ADD)
        return fuse_into(rw, root, 0);
    /* Of two contractions the later one takes the sum, so that neither has to move. */
    int later = argument(root, fn, 1)->node->id > argument(root, fn, 0)->node->id;
    Value *fused = fuse_into(rw, root, later);
    return fused ? fused : fuse_into(rw, root, 1 - later);
}

Graph *fuse_epilogues(const Graph *graph, const PassOptions *options, Error *error) {
    return rewrite(graph, options, fuse_epilogues, fuse_node, error);
}
