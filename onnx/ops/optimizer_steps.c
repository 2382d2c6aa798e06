/* The optimizers of ai.onnx.preview.training. After the rate and the count of steps, the inputs are
 * all the weights, then all their gradients, then each kind of state; the outputs lack the
 * gradients. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

enum { MOMENTUM, ADAGRAD, ADAM };
enum { WEIGHT, GRADIENT, FIRST_STATE, SECOND_STATE, MAX_KINDS };

/* Each of these updates the state and gives the direction in which the rate is applied. */
static Value *momentum_step(Lowering *l, Value **x, Value *steps) {
    static const Choice modes[] = {{"standard", false}, {"nesterov", true}, {0}};
    Builder *b = l->b;
    float alpha = float_attribute(l, "alpha", 0);
    Value *damped = b_with(b, FN_MUL, x[GRADIENT], float_attribute(l, "beta", 1));
    damped = b_where(b, b_with(b, FN_LESS_EQUAL, steps, 0), x[GRADIENT], damped);
    Value *velocity = x[FIRST_STATE] = b_add(b, b_with(b, FN_MUL, x[FIRST_STATE], alpha), damped);
    if (!choice_attribute(l, "mode", modes))
        return velocity;
    return b_add(b, x[GRADIENT], b_with(b, FN_MUL, velocity, alpha));
}

static Value *over_root(Lowering *l, Value *x, Value *squares) {
    Value *root = b_unary(l->b, FN_SQRT, squares);
    return b_divide(l->b, x, b_with(l->b, FN_ADD, root, float_attribute(l, "epsilon", 1e-6F)));
}

static Value *adagrad_step(Lowering *l, Value **x, Value *steps) {
    Builder *b = l->b;
    x[FIRST_STATE] = b_add(b, x[FIRST_STATE], b_multiply(b, x[GRADIENT], x[GRADIENT]));
    Value *decay = b_with(b, FN_MUL, steps, float_attribute(l, "decay_factor", 0));
    decay = b_with(b, FN_ADD, decay, 1);
    return b_divide(b, over_root(l, x[GRADIENT], x[FIRST_STATE]), decay);
}

/* Gives 1 - keep^steps, the weight that the average has gathered. */
static Value *average_into(Builder *b, Value **average, Value *x, float keep, Value *steps) {
    Value *kept = b_with(b, FN_MUL, *average, keep);
    *average = b_add(b, kept, b_with(b, FN_MUL, x, 1 - (double)keep));
    Value *missing = b_binary(b, FN_POW, b_like(b, steps, keep), steps);
    return b_subtract(b, b_like(b, steps, 1), missing);
}

static Value *adam_step(Lowering *l, Value **x, Value *steps) {
    Builder *b = l->b;
    Value *first =
        average_into(b, &x[FIRST_STATE], x[GRADIENT], float_attribute(l, "alpha", 0.9F), steps);
    Value *second = average_into(b, &x[SECOND_STATE], b_multiply(b, x[GRADIENT], x[GRADIENT]),
                                 float_attribute(l, "beta", 0.999F), steps);
    Value *direction = over_root(l, x[FIRST_STATE], x[SECOND_STATE]);
    Value *corrected = b_multiply(b, direction, b_divide(b, b_unary(b, FN_SQRT, second), first));
    return b_where(b, b_with(b, FN_LESS_EQUAL, steps, 0), direction, corrected);
}

static Value *lower_optimizer(Lowering *l) {
    static Value *(*const step_of[])(Lowering *, Value **, Value *) = {
        [MOMENTUM] = momentum_step, [ADAGRAD] = adagrad_step, [ADAM] = adam_step};
    Builder *b = l->b;
    int kinds = l->variant == ADAM ? MAX_KINDS : MAX_KINDS - 1,
        count = (l->input_count - 2) / kinds;
    REQUIRE(l, count > 0 && l->input_count == 2 + count * kinds,
            "expected two inputs and %d for each weight, found %d", kinds, l->input_count);
    for (int i = 0; i < count && !b->failed; i++) {
        Value *x[MAX_KINDS];
        for (int kind = 0; kind < MAX_KINDS; kind++)
            x[kind] = kind < kinds ? input(l, 2 + kind * count + i) : NULL;
        Value *rate = b_cast(b, scalar_input(l, 0), dtype_of(x[WEIGHT]));
        Value *steps = b_cast(b, scalar_input(l, 1), dtype_of(x[WEIGHT]));
        Value *decay = b_with(b, FN_MUL, x[WEIGHT], float_attribute(l, "norm_coefficient", 0));
        x[GRADIENT] = b_add(b, decay, x[GRADIENT]);
        Value *y = b_subtract(b, x[WEIGHT], b_multiply(b, rate, step_of[l->variant](l, x, steps)));
        set_output(l, i, b_with(b, FN_MUL, y, 1 - float_attribute(l, "norm_coefficient_post", 0)));
        for (int kind = FIRST_STATE; kind < kinds; kind++)
            set_output(l, (kind - 1) * count + i, x[kind]);
    }
    return NULL;
}

const Operator optimizer_steps_operators[] = {
    {"ai.onnx.preview.training.Adagrad", 1, VARIADIC, lower_optimizer, ADAGRAD},
    {"ai.onnx.preview.training.Adam", 1, VARIADIC, lower_optimizer, ADAM},
    {"ai.onnx.preview.training.Momentum", 1, VARIADIC, lower_optimizer, MOMENTUM},
    {0},
};
