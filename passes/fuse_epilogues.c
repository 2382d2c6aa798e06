/* A map that is the only reader of a conv or matmul becomes part of it, one step at a time. */
#include "passes/given_stages.h"
#include "passes/levels.h"
#include "passes/match.h"
#include "passes/rewrite.h"

typedef struct {
    const Node *node; /* in the new graph */
    Attrs attrs;
    Value *inputs[INTEGER_CONTRACTION_INPUTS];
} Fusion;

static bool is_contraction(const Value *value) {
    return made_by(value, OP_CONV) || made_by(value, OP_MATMUL) ||
           is_integer_contraction(value->node->op);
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

/* Into the input `scale` and the zero point after it. */
static void absorb_levels(Builder *b, Fusion *fusion, int scale, Levels levels) {
    fusion->inputs[scale] = as_scalar(b, levels.scale);
    fusion->inputs[scale + 1] = unless_zero(b, as_scalar(b, levels.zero));
}

static bool absorb_addend(Builder *b, Fusion *fusion, const Value *root, Value *addend) {
    bool activated = fusion->attrs.epilogue.activation != FN_NONE;
    if (fusion->inputs[INPUT_RESIDUAL])
        return false;
    if (!activated && !fusion->inputs[INPUT_BIAS] && is_per_channel(addend, root)) {
        fusion->inputs[INPUT_BIAS] = b_reshape(b, addend, SHAPE(dim_of(root, -1)));
        return true;
    }
    if (!same_shape(addend, root) || dtype_of(root) == DTYPE_I32)
        return false;
    Levels levels = levels_of(addend, FN_DEQUANTIZE);
    if (levels.scale && is_integer_contraction(fusion->node->op)) {
        absorb_levels(b, fusion, INPUT_RESIDUAL_SCALE, levels);
        addend = argument(addend, FN_DEQUANTIZE, 0);
    }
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

static bool absorb_factor(Builder *b, Fusion *fusion, const Value *root, Value *factor) {
    Value **inputs = fusion->inputs;
    if (inputs[INPUT_SCALE] || inputs[INPUT_RESIDUAL] ||
        fusion->attrs.epilogue.activation != FN_NONE ||
        (inputs[INPUT_BIAS] && dtype_of(inputs[INPUT_BIAS]) == DTYPE_F32) ||
        (!is_per_channel(factor, root) && !is_single(factor)))
        return false;
    inputs[INPUT_SCALE] =
        b_broadcast(b, b_reshape(b, factor, SHAPE(dim_of(factor, -1))), SHAPE(dim_of(root, -1)));
    return true;
}

/* An integer product goes from int32 to float32 to bytes. */
static bool absorb_after_integers(Rewriter *rw, Fusion *fusion, const Value *root, Value *other) {
    Fn fn = function_of(root);
    DType before = fusion->attrs.dtype;
    fusion->attrs.dtype = dtype_of(root);
    if (fn == FN_ADD && !dtype_is_byte(before))
        return absorb_addend(&rw->b, fusion, root, other);
    if (before != DTYPE_F32)
        return before == DTYPE_I32 && fn == FN_CAST && dtype_of(root) == DTYPE_F32;
    if (fn == FN_MUL)
        return absorb_factor(&rw->b, fusion, root, other);
    Levels levels = levels_of(root, FN_QUANTIZE);
    if (levels.scale) {
        levels = (Levels){new_value(rw, levels.scale), new_value(rw, levels.zero)};
        absorb_levels(&rw->b, fusion, INPUT_RESULT_SCALE, levels);
        return true;
    }
    return fn_info(fn)->typing == TYPING_SAME &&
           rw->options->targets[rw->b.device]->fuses(fusion->node, fn) &&
           absorb_activation(fusion, root);
}

static bool absorb(Rewriter *rw, Fusion *fusion, const Value *root, int side) {
    Fn fn = function_of(root);
    Value *other =
        fn == FN_ADD || fn == FN_MUL ? new_value(rw, argument(root, fn, 1 - side)) : NULL;
    if (is_integer_contraction(fusion->node->op))
        return absorb_after_integers(rw, fusion, root, other);
    if (fn_info(fn)->typing != TYPING_SAME ||
        !rw->options->targets[rw->b.device]->fuses(fusion->node, fn == FN_ADD ? FN_NONE : fn))
        return false;
    return fn == FN_ADD ? absorb_addend(&rw->b, fusion, root, other)
                        : absorb_activation(fusion, root);
}

static Value *fuse_into(Rewriter *rw, const Value *root, int side) {
    Builder *b = &rw->b;
    const Value *operand = argument(root, function_of(root), side);
    Fusion fusion = {private_contraction(rw, operand)};
    if (!fusion.node || fusion.node->outputs->frozen || !same_shape(operand, root) ||
        stages_part(rw->options->given, fusion.node, root->node))
        return NULL;
    fusion.attrs = fusion.node->attrs;
    for (int i = 0; i < fusion.node->input_count; i++)
        fusion.inputs[i] = fusion.node->inputs[i];
    if (!absorb(rw, &fusion, root, side))
        return NULL;
    credit_first(rw, fusion.node);
    Value *fused = b_op(b, fusion.node->op, &fusion.attrs, fusion.inputs, fusion.node->input_count);
    b->origins = root->node->origins;
    return b_reshape(b, fused, shape_of(root));
}

static Value *fuse_node(Rewriter *rw, const Node *node) {
    const Value *root = node->outputs;
    Fn fn = function_of(root);
    if (fn_info(fn)->arguments == 0)
        return NULL;
    if (fn != FN_ADD && fn != FN_MUL)
        return fuse_into(rw, root, 0);
    /* Of two contractions the later one takes the sum, so that neither has to move. */
    int later = argument(root, fn, 1)->node->id > argument(root, fn, 0)->node->id;
    Value *fused = fuse_into(rw, root, later);
    return fused ? fused : fuse_into(rw, root, 1 - later);
}

Graph *fuse_epilogues(const Graph *graph, const PassOptions *options, Error *error) {
    return rewrite(graph, options, fuse_epilogues, fuse_node, error);
}
