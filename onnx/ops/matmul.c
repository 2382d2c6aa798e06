/* Matrix products. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

#include <math.h>

static Value *lower_matmul(Lowering *l) {
    Value *x = input(l, 0);
    return b_matmul(l->b, x, input(l, 1));
}

static Value *scaled(Builder *b, Value *x, float factor) {
    return factor == 1 ? x : b_with(b, FN_MUL, x, factor);
}

Value *general_product(Lowering *l) {
    Builder *b = l->b;
    Value *left = input(l, 0);
    Value *right = input(l, 1);
    require_rank(l, left, 2, 2, "A");
    require_rank(l, right, 2, 2, "B");
    Attrs attrs = {
        .matmul = {int_attribute(l, "transA", 0) != 0, int_attribute(l, "transB", 0) != 0}};
    float alpha = float_attribute(l, "alpha", 1), beta = float_attribute(l, "beta", 1);
    DType dtype = dtype_of(left);
    bool has_fractions =
        dtype_is(dtype, FAMILY_INTEGER) && (alpha != truncf(alpha) || beta != truncf(beta));
    DType working = has_fractions ? DTYPE_F64 : dtype;
    Value *y =
        scaled(b, b_cast(b, b_op(b, OP_MATMUL, &attrs, VALUES(left, right)), working), alpha);
    if (!has_input(l, 2) || beta == 0)
        return b_cast(b, y, dtype);
    Value *addend = input(l, 2);
    REQUIRE_SHAPE(l, broadcasts_to(addend, y), "C is %s, which does not broadcast to %s",
                  SHAPE_OF(addend), SHAPE_OF(y));
    addend = has_fractions ? b_cast(b, addend, working) : addend;
    return b_cast(b, b_add(b, y, scaled(b, addend, beta)), dtype);
}

const Operator matmul_operators[] = {
    {"Gemm", 1, 3, general_product},
    {"MatMul", 1, 2, lower_matmul},
    {0},
};
