/* Checks that a node has a form which its lowering follows. They serve operators with many
 * operands, and those whose owners add to them without a new opset. */
#ifndef WEFT_ONNX_CHECKS_H
#define WEFT_ONNX_CHECKS_H

#include "onnx/lowering.h"

/* The input, which must have the shape: shaped_input(l, 2, "bias", DIMS(width)). Null if it is
 * absent. */
Value *shaped_input(Lowering *l, int index, const char *name, const Dim *dims, int rank);
#define DIMS(...) (Dim[]){__VA_ARGS__}, COUNT_OF(((Dim[]){__VA_ARGS__}))

/* A required input of this rank. */
Value *ranked_input(Lowering *l, int index, const char *name, int rank);

/* These fail, by name, if the node has such an input or has set such an attribute to other than 0.
 * The names are joined by spaces; those of inputs count from `first`. */
void refuse_inputs(Lowering *l, int first, const char *names);
void refuse_flags(Lowering *l, const char *names);

/* Fails on an attribute that is not among the names. */
void refuse_other_attributes(Lowering *l, const char *names);

#endif
