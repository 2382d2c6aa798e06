/* Classification losses. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

static Value *total(Builder *b, Value *x) {
    return b_reshape(b, b_reduce(b, COMBINE_SUM, x, axis_range(0, rank_of(x))), (Shape){0});
}

/* For log-probabilities [N, C, rest...], with the labels and the classes' weights as inputs. */
static Value *negative_log_likelihood(Lowering *l, Value *logarithms) {
    enum { MEAN, SUM, NONE };
    static const Choice reductions[] = {{"mean", MEAN}, {"sum", SUM}, {"none", NONE}, {0}};
    Builder *b = l->b;
    Value *labels = b_cast(b, input(l, 1), DTYPE_I64);
    require_rank(l, labels, rank_of(logarithms) - 1, rank_of(logarithms) - 1, "labels");
    Value *ignored = NULL;
    if (has_attribute(l, "ignore_index")) {
        ignored = b_binary(b, FN_EQUAL, labels, b_index(b, int_attribute(l, "ignore_index", 0)));
        labels = b_where(b, ignored, b_index(b, 0), labels);
    }
    Value *places = b_insert_axis(b, labels, 1);
    Value *picked = b_op(b, OP_GATHER_ELEMENTS, &(Attrs){.axis = 1}, VALUES(logarithms, places));
    Value *losses = b_unary(b, FN_NEG, b_remove_axes(b, picked, 1U << 1));
    Value *weights = has_input(l, 2) ? b_take(b, input(l, 2), labels, 0)
                                     : b_filled(b, dtype_of(losses), shape_of(losses), 1);
    if (has_input(l, 2))
        losses = b_multiply(b, losses, weights);
    if (ignored) {
        losses = b_where(b, ignored, b_like(b, losses, 0), losses);
        weights = b_where(b, ignored, b_like(b, losses, 0), weights);
    }
    int reduction = choice_attribute(l, "reduction", reductions);
    if (reduction == NONE)
        return losses;
    Value *sum = total(b, losses);
    return reduction == SUM ? sum : b_divide(b, sum, total(b, weights));
}

static Value *lower_negative_log_likelihood(Lowering *l) {
    require_rank(l, input(l, 0), 2, MAX_RANK, "an input");
    return negative_log_likelihood(l, input(l, 0));
}

static Value *lower_softmax_cross_entropy(Lowering *l) {
    Value *scores = input(l, 0);
    require_rank(l, scores, 2, MAX_RANK, "scores");
    Value *logarithms =
        b_op(l->b, OP_SOFTMAX, &(Attrs){.axis = 1, .log_softmax = true}, VALUES(scores));
    set_output(l, 1, logarithms);
    return negative_log_likelihood(l, logarithms);
}

const Operator loss_operators[] = {
    {"NegativeLogLikelihoodLoss", 12, 3, lower_negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", 12, 3, lower_softmax_cross_entropy},
    {0},
};
