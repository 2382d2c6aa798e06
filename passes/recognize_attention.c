/* softmax(q k' * scale + mask) v, with the heads on an axis of their own or merged with the batch,
 * or going from one to the other. The transposes that this adds cancel against the exporter's. */
#include "passes/recognize.h"

enum { MAX_MASKS = 3, MAX_SCORE_STEPS = 8 };

/* Adding a number this low gives the same bits as overwriting the score with it. */
#define SWAMPING_SCORE (-1e30)

typedef struct {
    const Node *step; /* the add or where that applies it */
    int scores_side;  /* the step's argument that carries the scores */
} Mask;

typedef struct {
    const Node *product;
    const Value *by_head; /* scores or weights [B, H, S, T] next to a reshape to [B * H, S, T] */
    double scale;
    bool scaled; /* a scale has been met, so a mask below it would be scaled too */
    Mask masks[MAX_MASKS];
    int mask_count;
    const Node *steps[MAX_SCORE_STEPS];
    int step_count;
} Scores;

static bool is_plain_matmul(const Node *node) {
    return node && !node->attrs.matmul.transpose_a && !node->inputs[INPUT_BIAS] &&
           !node->inputs[INPUT_RESIDUAL] && node->attrs.epilogue.activation == FN_NONE;
}

/* The operand, if the value is a reshape between [B, H, S, T] and [B * H, S, T]. */
static const Value *before_regrouping(const Value *value, Scores *scores) {
    const Value *operand = made_by(value, OP_RESHAPE) ? value->node->inputs[0] : NULL;
    if (!operand || node_has_sizes(value->node) || value->uses != 1)
        return NULL;
    const Value *by_head = rank_of(value) == 4 ? value : operand;
    const Value *merged = rank_of(value) == 4 ? operand : value;
    if (rank_of(by_head) != 4 || rank_of(merged) != 3 || shape_elements(&merged->type.shape) == 0 ||
        dim_of(merged, 1) != dim_of(by_head, 2) || dim_of(merged, 2) != dim_of(by_head, 3) ||
        (scores->by_head && !same_shape(scores->by_head, by_head)))
        return NULL;
    scores->by_head = by_head;
    return operand;
}

/* An operand that has the heads merged with the batch, with them apart as the scores have. */
static Value *regroup(Builder *b, Value *x, const Scores *scores) {
    if (!scores->by_head || rank_of(x) != 3)
        return x;
    if (dim_of(x, 0) == 1)
        return b_insert_axis(b, x, 0);
    Dim batch = dim_of(scores->by_head, 0), heads = dim_of(scores->by_head, 1);
    return b_reshape(b, x, SHAPE(batch, heads, dim_of(x, 1), dim_of(x, 2)));
}

static bool match_scores(const Value *value, Scores *scores);

static bool match_below_mask(const Value *value, int side, Scores *scores) {
    Scores attempt = *scores;
    const Value *below = argument(value, function_of(value), side);
    if (scores->scaled || scores->mask_count == MAX_MASKS || !same_shape(below, value))
        return false;
    attempt.masks[attempt.mask_count++] = (Mask){value->node, side};
    if (!match_scores(below, &attempt))
        return false;
    *scores = attempt;
    return true;
}

/* Walks down from the softmax's input to the product of query and key. */
static bool match_scores(const Value *value, Scores *scores) {
    if (value->uses != 1 || scores->step_count == MAX_SCORE_STEPS)
        return false;
    scores->steps[scores->step_count++] = value->node;
    if (is_plain_matmul(made_by(value, OP_MATMUL))) {
        scores->product = value->node;
        return true;
    }
    const Value *regrouped = before_regrouping(value, scores);
    if (regrouped)
        return match_scores(regrouped, scores);
    double factor = 1;
    const Value *scaled = scaled_operand(value, &factor);
    if (scaled) {
        scores->scale *= factor;
        scores->scaled = true;
        return match_scores(scaled, scores);
    }
    if (function_of(value) == FN_ADD)
        return match_below_mask(value, 0, scores) || match_below_mask(value, 1, scores);
    for (int side = 1; side <= 2; side++)
        if (constant_of(argument(value, FN_WHERE, 3 - side)) <= SWAMPING_SCORE)
            return match_below_mask(value, side, scores);
    return false;
}

static Value *mask_operand(Rewriter *rw, const Value *old, const Scores *scores) {
    Value *value = new_value(rw, old);
    return regroup(&rw->b, made_by(value, OP_BROADCAST) ? value->node->inputs[0] : value, scores);
}

/* The mask's step on `below`, the masks under it, in place of the scores. A where overwrites those
 * masks too: added to them, it would change which scores tie in a row that is masked throughout. */
static Value *apply_mask(Rewriter *rw, const Scores *scores, Mask mask, Value *below) {
    const Value *step = mask.step->outputs;
    if (function_of(step) == FN_ADD) {
        Value *addend = mask_operand(rw, argument(step, FN_ADD, 1 - mask.scores_side), scores);
        return below ? b_binary(&rw->b, FN_ADD, below, addend) : addend;
    }
    Value *arguments[MAX_FN_ARGUMENTS];
    for (int i = 0; i < COUNT_OF(arguments); i++)
        arguments[i] = mask_operand(rw, argument(step, FN_WHERE, i), scores);
    arguments[mask.scores_side] = below ? below : b_scalar(&rw->b, dtype_of(step), 0);
    return b_ternary(&rw->b, FN_WHERE, arguments[0], arguments[1], arguments[2]);
}

static Value *total_mask(Rewriter *rw, const Scores *scores) {
    Value *total = NULL;
    for (int i = scores->mask_count - 1; i >= 0; i--) {
        rw->b.origins = scores->masks[i].step->origins;
        total = apply_mask(rw, scores, scores->masks[i], total);
    }
    return total && rank_of(total) == 3 ? b_insert_axis(&rw->b, total, 1) : total;
}

static Value *without_scale(Value *value, double *scale) {
    double factor = 1;
    Value *operand = scaled_operand(value, &factor);
    *scale *= operand ? factor : 1;
    return operand ? operand : value;
}

static Value *swap_last_axes(Builder *b, Value *x) {
    /* One exporter merges the leading axes, transposes, and splits them again. */
    const Node *reshape = made_by(x, OP_RESHAPE);
    const Value *merged = reshape ? reshape->inputs[0] : NULL;
    const Node *transpose = made_by(merged, OP_TRANSPOSE);
    if (!transpose || !swaps_last_axes(transpose->attrs.perm, rank_of(merged)) ||
        dim_of(merged, -1) != dim_of(x, -1) || dim_of(merged, -2) != dim_of(x, -2))
        return b_move_axis(b, x, -1, -2);
    Shape shape = shape_of(x);
    shape.dim[shape.rank - 2] = dim_of(x, -1);
    shape.dim[shape.rank - 1] = dim_of(x, -2);
    return b_reshape(b, transpose->inputs[0], shape);
}

/* [B, H, S, D] as [B, S, H * D]. */
static Value *join_heads(Builder *b, Value *x) {
    if (rank_of(x) == 3)
        return x;
    Dim width = dim_multiply(b->sizes, dim_of(x, 1), dim_of(x, 3));
    return b_reshape(b, b_move_axis(b, x, 1, 2), SHAPE(dim_of(x, 0), dim_of(x, 2), width));
}

static Value *split_heads(Builder *b, Value *x, Shape shape) {
    if (shape.rank == 3)
        return x;
    x = b_reshape(b, x, SHAPE(shape.dim[0], shape.dim[2], shape.dim[1], shape.dim[3]));
    return b_move_axis(b, x, 2, 1);
}

/* The softmax behind the weights, which may have its NaNs replaced by zeros. */
static const Node *match_softmax(const Value *weights, bool *zero_masked_rows) {
    const Value *tested = argument(argument(weights, FN_WHERE, 0), FN_IS_NAN, 0);
    *zero_masked_rows = tested && tested == argument(weights, FN_WHERE, 2) &&
                        constant_of(argument(weights, FN_WHERE, 1)) == 0;
    const Value *result = *zero_masked_rows ? tested : weights;
    const Node *softmax = made_by(result, OP_SOFTMAX);
    bool fits = softmax && weights->uses == 1 && result->uses == 1 + *zero_masked_rows &&
                softmax->attrs.axis == rank_of(result) - 1 && !softmax->attrs.log_softmax;
    return fits ? softmax : NULL;
}

static bool has_leading_axes(const Value *operand, const Value *of) {
    bool same = rank_of(operand) == rank_of(of);
    for (int axis = 0; same && axis < rank_of(of) - 2; axis++)
        same = dim_of(operand, axis) == dim_of(of, axis);
    return same;
}

/* The softmax, if the node is the last product of attention. */
static const Node *match_attention(const Node *node, Scores *scores, bool *zero_masked_rows) {
    const Value *root = node->outputs;
    if (dtype_of(root) != DTYPE_F32 || rank_of(root) < 3 || rank_of(root) > 4 ||
        !is_plain_matmul(node) || node->attrs.matmul.transpose_b)
        return NULL;
    const Value *regrouped = before_regrouping(node->inputs[0], scores);
    const Node *softmax = match_softmax(regrouped ? regrouped : node->inputs[0], zero_masked_rows);
    if (!softmax || !match_scores(softmax->inputs[0], scores))
        return NULL;
    const Node *product = scores->product;
    bool broadcasts = !has_leading_axes(node->inputs[0], node->inputs[1]) ||
                      !has_leading_axes(product->inputs[0], product->inputs[1]);
    return broadcasts ? NULL : softmax;
}

Value *recognize_attention(Rewriter *rw, const Node *node) {
    Builder *b = &rw->b;
    const Value *root = node->outputs;
    Attrs attrs = {0};
    Scores scores = {.scale = 1};
    const Node *softmax = match_attention(node, &scores, &attrs.attention.zero_masked_rows);
    if (!softmax)
        return NULL;
    Value *q = without_scale(new_input(rw, scores.product, 0), &scores.scale);
    Value *k = without_scale(new_input(rw, scores.product, 1), &scores.scale);
    k = scores.product->attrs.matmul.transpose_b ? k : swap_last_axes(b, k);
    q = regroup(b, q, &scores);
    k = regroup(b, k, &scores);
    Value *v = regroup(b, new_input(rw, node, 1), &scores);
    attrs.attention.heads = rank_of(q) == 4 ? dim_of(q, 1) : 1;
    attrs.attention.scale = (float)scores.scale;
    if (attrs.attention.heads < 1)
        return NULL;
    Value *inputs[] = {join_heads(b, q), join_heads(b, k), join_heads(b, v), NULL};
    inputs[3] = total_mask(rw, &scores);

    b->origins = (Origins){0};
    for (int i = scores.step_count - 1; i >= 0; i--)
        credit_last(rw, scores.steps[i]);
    credit_last(rw, softmax);
    credit_last(rw, node);
    Value *result = attend_to_cache(b, &attrs, inputs);
    result = result ? result : b_op(b, OP_ATTENTION, &attrs, inputs, COUNT_OF(inputs));
    b->origins = node->origins;
    Shape by_head = shape_of(q);
    by_head.dim[by_head.rank - 1] = dim_of(v, -1);
    return b_reshape(b, split_heads(b, result, by_head), shape_of(root));
}
