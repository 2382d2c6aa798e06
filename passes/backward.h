/* What the gradient rules (passes/gradient_*.c) see of differentiation. docs/gradients.md says what
 * they compute.
 *
 * The forward nodes are in the builder's graph already, so a rule uses a node's inputs and results
 * as they are. The gradient by a value has that value's type and shape. */
#ifndef WEFT_PASSES_BACKWARD_H
#define WEFT_PASSES_BACKWARD_H

#include "graph/shorthand.h"
#include "passes/match.h"
#include "passes/rewrite.h"

/* The gradient by a range of a value's axis. */
typedef struct Strip {
    Value *gradient;
    int64_t start, end;
    struct Strip *next; /* further along */
} Strip;

/* What is known of a forward value. */
typedef struct {
    bool is_active;     /* it changes with a trained variable */
    bool follows_input; /* it is not computed from weights alone */
    /* Its gradient is 0 where a choice has passed it over, and there it may not be finite. */
    bool may_be_untaken;
    Value *gradient; /* the sum so far, without the strips; or null */
    Strip *strips;   /* which do not overlap */
    int strip_axis;
} Adjoint;

typedef struct {
    Rewriter rw;
    Builder *b;
    int node_count;    /* of the forward pass */
    Adjoint *adjoints; /* by forward value */
} Backward;

/* Gives each input that wants it its part of `g`, the gradient by the node's first result. */
typedef void GradientRule(Backward *back, const Node *node, Value *g);

/* Null for an operator or function that has no gradient. */
GradientRule *gradient_rule(Op op);
bool has_derivative(Fn fn);

GradientRule map_gradient, dequantize_gradient;
GradientRule reshape_gradient, transpose_gradient, slice_gradient, broadcast_gradient,
    concat_gradient, pad_gradient;
GradientRule gather_gradient, gather_elements_gradient, scatter_gradient;
GradientRule reduce_gradient, scan_gradient, top_k_gradient;
GradientRule matmul_gradient, conv_gradient, conv_transpose_gradient;
GradientRule pool_gradient, resize_gradient, grid_sample_gradient, roi_align_gradient;
GradientRule softmax_gradient, normalize_gradient, attention_gradient;
GradientRule branch_gradient; /* it ignores `g`, and asks for the gradient by each result */
GradientRule loop_gradient;   /* it fails, and says why */

/* ---- The sweep (differentiate.c) ---- */

/* Copies the graph into a new one. Check back->b->failed, and end with rewriter_finish. */
void backward_start(Backward *back, const Graph *graph, const PassOptions *options, Error *error);

/* Finds what follows from the values that have been marked as active, or as following an input. */
void trace_activity(Backward *back);

/* Carries the gradients that have been given to the sources, and stores those by variables. */
void sweep_backward(Backward *back);

/* The quantization that made these integers, which may have been clipped since; or null. */
const Node *quantizer_behind(const Value *integers);

/* ---- Sums of gradients (gradient_sums.c) ---- */

static inline Adjoint *adjoint_of(const Backward *back, const Value *value) {
    return &back->adjoints[value->id];
}

static inline bool wants_gradient(const Backward *back, const Value *value) {
    return value && adjoint_of(back, value)->is_active && dtype_is(dtype_of(value), FAMILY_FLOAT);
}

/* Adds a term to the gradient by the value, if it wants one. The term may have the shape that the
 * value was broadcast to. Nodes that nothing needs are dropped, so a rule may give without asking.
 */
void give_gradient(Backward *back, const Value *value, Value *term);

/* The same for a term that covers an axis from `start` on. False, and nothing is given, if earlier
 * strips are in the way. */
bool give_strip(Backward *back, const Value *value, int axis, int64_t start, Value *term);

/* The sum of all that has been given; null if nothing has. */
Value *total_gradient(Backward *back, const Value *value);

/* The adjoint of broadcasting `operand` to g's shape. */
Value *sum_to_shape_of(Builder *b, Value *g, const Value *operand);

/* ---- Formulas that several rules share ---- */

static inline Value *zeros_like(Builder *b, const Value *value) {
    return b_filled(b, dtype_of(value), shape_of(value), 0);
}

/* g where the condition holds, else 0; and the reverse. */
static inline Value *only_where(Builder *b, Value *condition, Value *g) {
    return b_where(b, condition, g, b_like(b, g, 0));
}

static inline Value *except_where(Builder *b, Value *condition, Value *g) {
    return b_where(b, condition, b_like(b, g, 0), g);
}

/* y[i] = x[i - offset] along one axis, for i below `length`; 0 where x has no element. */
Value *shift_axis(Builder *b, Value *x, int axis, Dim offset, Dim length);

/* The adjoint of taking the int64 vector `positions` along an axis of this length. */
Value *sum_at_positions(Builder *b, Value *g, Value *positions, int axis, Dim length);

/* A product's derivative without a division by 0. The factors are multiplied with their zeros made
 * ones, and the zeros are counted; product_of_others then leaves the factor x out. */
Value *zeros_made_ones(Builder *b, Value *x);
Value *ones_at_zeros(Builder *b, Value *x);
Value *product_of_others(Builder *b, Value *product, Value *zero_count, Value *x);

/* 1 where they are equal and else 0, in their type. */
Value *ones_where_equal(Builder *b, Value *x, Value *y);

#endif
