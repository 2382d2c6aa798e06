/* Operators that draw from a distribution. */
#include "onnx/checks.h"
#include "onnx/draws.h"
#include "onnx/formulas.h"
#include "onnx/operators.h"

#include <math.h>

enum { UNIFORM = 0, NORMAL = 1, LIKE = 2 };

/* By Box and Muller's transform. */
static Value *standard_normal(Builder *b, Value *state, const Shape *shape, DType dtype) {
    Value *u = b_uniform(b, state, *shape, dtype);
    Value *radius = b_unary(b, FN_LOG, b_subtract(b, b_like(b, u, 1), u));
    radius = b_unary(b, FN_SQRT, b_with(b, FN_MUL, radius, -2));
    Value *turns = b_uniform(b, b_stirred(b, state, b_index(b, 0)), *shape, dtype);
    return b_multiply(b, radius, b_unary(b, FN_COS, b_with(b, FN_MUL, turns, 2 * M_PI)));
}

static Value *lower_random(Lowering *l) {
    Builder *b = l->b;
    const Value *like = l->variant & LIKE ? input(l, 0) : NULL;
    if (!like)
        required_attribute(l, "shape", ATTRIBUTE_INTS);
    List dims = list_attribute(l, "shape");
    Shape shape = like ? shape_of(like) : shape_from_list(l, &dims);
    DType dtype = dtype_attribute(l, "dtype", like ? dtype_of(like) : DTYPE_F32);
    REQUIRE(l, dtype_is(dtype, FAMILY_FLOAT), "expected a float type to draw, found %s",
            dtype_name(dtype));
    bool is_normal = l->variant & NORMAL;
    double origin = float_attribute(l, is_normal ? "mean" : "low", 0);
    double spread =
        is_normal ? float_attribute(l, "scale", 1) : float_attribute(l, "high", 1) - origin;
    Value *x = is_normal ? standard_normal(b, node_state(l), &shape, working_type(dtype))
                         : b_uniform(b, node_state(l), shape, dtype);
    return b_cast(b, b_with(b, FN_ADD, b_with(b, FN_MUL, x, spread), origin), dtype);
}

static Value *lower_bernoulli(Lowering *l) {
    Builder *b = l->b;
    Value *chances = input(l, 0);
    DType working = working_type(dtype_of(chances));
    REQUIRE(l, dtype_is(working, FAMILY_FLOAT), "expected floats as probabilities, found %s",
            dtype_name(working));
    Value *draws = b_uniform(b, node_state(l), shape_of(chances), working);
    Value *hits = b_binary(b, FN_LESS, draws, b_cast(b, chances, working));
    return b_cast(b, hits, dtype_attribute(l, "dtype", dtype_of(chances)));
}

/* A draw's class is the number of classes that end at or before it. */
static Value *lower_multinomial(Lowering *l) {
    Builder *b = l->b;
    Value *logits = b_cast(b, ranked_input(l, 0, "logits", 2), DTYPE_F64);
    int64_t count = int_attribute(l, "sample_size", 1);
    REQUIRE(l, count > 0, "expected a positive sample_size, found %" PRId64, count);
    REQUIRE_SHAPE(l, dim_of(logits, 1) != 0, "there is no class to draw in %s", SHAPE_OF(logits));
    Value *weights = b_subtract(b, logits, b_reduce(b, COMBINE_MAX, logits, 1U << 1));
    Attrs attrs = {.axis = 1, .combine = COMBINE_SUM};
    Value *ends = b_op(b, OP_SCAN, &attrs, VALUES(b_unary(b, FN_EXP, weights)));
    Dim last = dim_subtract(l->sizes, dim_of(ends, 1), 1);
    Value *draws = b_uniform(b, node_state(l), SHAPE(dim_of(logits, 0), count), DTYPE_F64);
    draws = b_insert_axis(b, b_multiply(b, draws, b_slice_axis(b, ends, 1, last, 1)), 2);
    ends = b_insert_axis(b, b_slice_axis(b, ends, 1, 0, last), 1);
    Value *classes = b_reduce(b, COMBINE_COUNT, b_binary(b, FN_LESS_EQUAL, ends, draws), 1U << 2);
    return b_cast(b, b_remove_axes(b, classes, 1U << 2), dtype_attribute(l, "dtype", DTYPE_I32));
}

const Operator random_operators[] = {
    {"Bernoulli", 15, 1, lower_bernoulli},
    {"Multinomial", 7, 1, lower_multinomial},
    {"RandomNormal", 1, 0, lower_random, NORMAL},
    {"RandomNormalLike", 1, 1, lower_random, NORMAL | LIKE},
    {"RandomUniform", 1, 0, lower_random, UNIFORM},
    {"RandomUniformLike", 1, 1, lower_random, UNIFORM | LIKE},
    {0},
};
