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

/* Whether there is one label for each row of scores along this axis. */
static bool labels_fit(const Value *scores, const Value *labels, int class_axis) {
    bool keeps_axis = rank_of(labels) == rank_of(scores);
    bool fits = keeps_axis || rank_of(labels) == rank_of(scores) - 1;
    for (int axis = 0; fits && axis < rank_of(labels); axis++) {
        Dim found = dim_of(labels, axis);
        Dim wanted = keeps_axis && axis == class_axis
                         ? 1
                         : dim_of(scores, axis + (!keeps_axis && axis >= class_axis));
        fits = found == wanted || !dim_is_static(found) || !dim_is_static(wanted);
    }
    return fits;
}

/* weft's own, for training: the mean over the labels that are not negative. Unless `is_sure`, the
 * labels' shape may overrule `axis`, which is then 1 or the last. */
static Value *lower_cross_entropy(Lowering *l) {
    Builder *b = l->b;
    Value *scores = input(l, 0), *labels = input(l, 1);
    if (!require_rank(l, scores, 2, MAX_RANK, "scores"))
        return NULL;
    int axis = axis_attribute(l, 1, rank_of(scores));
    int other = axis == 1 ? rank_of(scores) - 1 : 1;
    if (!int_attribute(l, "is_sure", 0) && !labels_fit(scores, labels, axis) &&
        labels_fit(scores, labels, other))
        axis = other;
    if (!REQUIRE_SHAPE(l, labels_fit(scores, labels, axis),
                       "expected a class index for each row of the scores %s along axis %d, found "
                       "labels %s",
                       SHAPE_OF(scores), axis, SHAPE_OF(labels)))
        return NULL;
    labels = b_cast(b, labels, DTYPE_I64);
    labels = rank_of(labels) < rank_of(scores) ? b_insert_axis(b, labels, axis) : labels;
    Value *counts = b_binary(b, FN_LESS_EQUAL, b_index(b, 0), labels);
    Value *logarithms =
        b_op(b, OP_SOFTMAX, &(Attrs){.axis = axis, .log_softmax = true}, VALUES(scores));
    Value *picked = b_op(b, OP_GATHER_ELEMENTS, &(Attrs){.axis = axis},
                         VALUES(logarithms, b_with(b, FN_MAX, labels, 0)));
    /* The sum of many terms would overflow 16 bits. */
    DType dtype = dtype_of(scores) == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    Value *losses = b_unary(b, FN_NEG, b_cast(b, picked, dtype));
    Value *count = b_with(b, FN_MAX, total(b, b_cast(b, counts, dtype)), 1);
    return b_divide(b, total(b, b_where(b, counts, losses, b_like(b, losses, 0))), count);
}

const Operator loss_operators[] = {
    {"NegativeLogLikelihoodLoss", 12, 3, lower_negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", 12, 3, lower_softmax_cross_entropy},
    {"weft.CrossEntropy", 1, 2, lower_cross_entropy},
    {0},
};
