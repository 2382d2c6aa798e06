/* Activations that an attribute names, as those of recurrent and fused layers. */
#ifndef WEFT_ONNX_ACTIVATIONS_H
#define WEFT_ONNX_ACTIVATIONS_H

#include "onnx/lowering.h"

/* All zero is the identity. */
typedef struct {
    const char *name;
    int kind;
    int argument_count;
    float alpha, beta;
} Activation;

/* With its default arguments. The name's case does not matter. */
Activation find_activation(Lowering *l, const char *name);

Value *activate(Builder *b, const Activation *activation, Value *x);

/* x * sigmoid(alpha * x) */
Value *b_swish(Builder *b, Value *x, float alpha);

#endif
