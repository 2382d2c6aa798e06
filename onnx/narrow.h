/* ONNX's rules for the narrow types (graph/tensor.h): how files pack them, and how values enter. */
#ifndef WEFT_ONNX_NARROW_H
#define WEFT_ONNX_NARROW_H

#include "onnx/lowering.h"

/* Whether a file has several elements in a byte, the first in the lowest bits. */
static inline bool is_packed(DType dtype) {
    return dtype_bits(dtype) < 8;
}

static inline size_t bytes_in_file(const Tensor *tensor) {
    return ((size_t)shape_elements(&tensor->shape) * (size_t)dtype_bits(tensor->dtype) + 7) / 8;
}

/* The packed bytes lie `stride` apart. */
void unpack_elements(const uint8_t *packed, size_t stride, Tensor *tensor);

/* Into zeros. */
void pack_elements(const Tensor *tensor, uint8_t *packed);

/* x in the type that holds its values and that kernels compute with. */
static inline Value *b_widened(Builder *b, Value *x) {
    return b_cast(b, x, dtype_carrier(dtype_of(x)));
}

/* Limits x, which has the carrier's type, to the finite numbers of a narrow type. NaN stays. */
Value *b_saturated(Builder *b, Value *x, DType dtype);

/* ONNX's Cast between any numeric types, under the node's `saturate` and `round_mode`. */
Value *cast_as_told(Lowering *l, Value *x, DType dtype);

#endif
