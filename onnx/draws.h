/* Random numbers by counting. An element's number is a hash of a state and of its position in the
 * whole tensor, so it does not depend on the devices. */
#ifndef WEFT_ONNX_DRAWS_H
#define WEFT_ONNX_DRAWS_H

#include "onnx/lowering.h"

/* A new state, a uint64 scalar, from an integer scalar and an earlier state, which may be null. */
Value *b_stirred(Builder *b, Value *state, Value *number);

/* The state of this node in this run. */
Value *node_state(Lowering *l);

/* Numbers in [0, 1) with as many bits as the float type holds, in its working type. */
Value *b_uniform(Builder *b, Value *state, Shape shape, DType dtype);

/* Whether a source graph may draw, and so needs a key for each run. */
bool graph_draws(const Graph *graph);

#endif
