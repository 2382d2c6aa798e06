/* ONNX's Dropout, and weft's own, which stands for it in training. */
#include "onnx/draws.h"
#include "onnx/formulas.h"
#include "onnx/operators.h"

static Value *ratio_input(Lowering *l) {
    Value *ratio = has_input(l, 1) ? scalar_input(l, 1) : b_scalar(l->b, DTYPE_F32, 0.5);
    const void *known = b_known(l->b, ratio);
    double share = known ? element_real(dtype_of(ratio), known, 0) : 0;
    REQUIRE(l, share >= 0 && share <= 1, "expected a ratio from 0 to 1, found %g", share);
    return ratio;
}

static Value *drop(Lowering *l, Value *x, Value *ratio, Value *state) {
    Builder *b = l->b;
    Value *draws = b_uniform(b, state, shape_of(x), DTYPE_F32);
    Value *is_kept = b_binary(b, FN_LESS_EQUAL, b_cast(b, ratio, DTYPE_F32), draws);
    set_output(l, 1, is_kept);
    ratio = b_cast(b, ratio, dtype_of(x));
    Value *gain = b_divide(b, b_like(b, x, 1), b_subtract(b, b_like(b, x, 1), ratio));
    return b_where(b, is_kept, b_multiply(b, x, gain), b_like(b, x, 0));
}

static Value *lower_dropout(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    Value *mode = has_input(l, 2) ? b_cast(b, scalar_input(l, 2), DTYPE_BOOL) : NULL;
    const bool *trains = mode ? b_known(b, mode) : NULL;
    if (mode && (!trains || *trains)) {
        Value *ratio = ratio_input(l);
        ratio = b_where(b, mode, ratio, b_like(b, ratio, 0));
        return drop(l, x, ratio, node_state(l));
    }
    if (wants_output(l, 1))
        set_output(l, 1, b_filled(b, l->opset < 10 ? dtype_of(x) : DTYPE_BOOL, shape_of(x), 1));
    return x;
}

/* x, ratio, and the key: the seed and the step. */
static Value *lower_keyed_dropout(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0), *key = input(l, 2);
    REQUIRE(l, dtype_of(key) == DTYPE_I64 && shape_equal(&key->type.shape, &SHAPE(2)),
            "expected the key to be int64 [2], found %s %s", dtype_name(dtype_of(key)),
            SHAPE_OF(key));
    Value *state = NULL;
    for (int i = 0; i < 2; i++)
        state = b_stirred(b, state, b_entry(b, key, 0, i));
    state = b_stirred(b, state, b_index(b, int_attribute(l, "stream", 0)));
    return drop(l, x, ratio_input(l), state);
}

const Operator dropout_operators[] = {
    {"Dropout", 1, 3, lower_dropout},
    {"weft.Dropout", 1, 3, lower_keyed_dropout},
    {0},
};
