#include "onnx/activations.h"

#include "onnx/formulas.h"

#include <math.h>
#include <strings.h>

/* A kind is a scalar function of x and the arguments, or one of these. */
enum { SOFTSIGN = FN_END, THRESHOLDED_RELU, ELU, SELU, AFFINE, SCALED_TANH, PARAMETRIC_SOFTPLUS };

static const Activation activations[] = {
    {"Affine", AFFINE, 2, 1, 0},
    {"Clip", FN_CLIP, 2, -INFINITY, INFINITY},
    {"Elu", ELU, 1, 1},
    {"HardSigmoid", FN_HARD_SIGMOID, 2, 0.2F, 0.5F},
    {"HardSwish", FN_HARD_SWISH},
    {"LeakyRelu", FN_LEAKY_RELU, 1, 0.01F},
    {"ParametricSoftplus", PARAMETRIC_SOFTPLUS, 2, 1, 1},
    {"Relu", FN_RELU},
    {"ScaledTanh", SCALED_TANH, 2, 1, 1},
    {"Selu", SELU, 2, 1.67326319F, 1.05070102F},
    {"Sigmoid", FN_SIGMOID},
    {"Softplus", FN_SOFTPLUS},
    {"Softsign", SOFTSIGN},
    {"Tanh", FN_TANH},
    {"ThresholdedRelu", THRESHOLDED_RELU, 1, 1},
};

Activation find_activation(Lowering *l, const char *name) {
    for (int i = 0; i < COUNT_OF(activations); i++)
        if (strcasecmp(activations[i].name, name) == 0)
            return activations[i];
    b_fail(l->b, STATUS_BAD_MODEL, "there is no activation \"%s\"", name);
    return (Activation){0};
}

Value *activate(Builder *b, const Activation *activation, Value *x) {
    float alpha = activation->alpha, beta = activation->beta;
    switch (activation->kind) {
    case FN_NONE:
        return x;
    case SOFTSIGN:
        return b_softsign(b, x);
    case THRESHOLDED_RELU:
        return b_thresholded_relu(b, x, alpha);
    case ELU:
        return b_elu(b, x, alpha);
    case SELU:
        return b_with(b, FN_MUL, b_elu(b, x, alpha), beta);
    case AFFINE:
        return b_with(b, FN_ADD, b_with(b, FN_MUL, x, alpha), beta);
    case SCALED_TANH:
    case PARAMETRIC_SOFTPLUS:
        x = b_with(b, FN_MUL, x, beta);
        x = b_unary(b, activation->kind == SCALED_TANH ? FN_TANH : FN_SOFTPLUS, x);
        return b_with(b, FN_MUL, x, alpha);
    default:
        break;
    }
    Fn fn = (Fn)activation->kind;
    if (activation->argument_count < 2)
        return activation->argument_count == 0 ? b_unary(b, fn, x) : b_with(b, fn, x, alpha);
    Value *first = b_like(b, x, alpha);
    return b_ternary(b, fn, x, first, b_like(b, x, beta));
}

Value *b_swish(Builder *b, Value *x, float alpha) {
    if (alpha == 1)
        return b_unary(b, FN_SILU, x);
    return b_multiply(b, x, b_unary(b, FN_SIGMOID, b_with(b, FN_MUL, x, alpha)));
}
