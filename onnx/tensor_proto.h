/* ONNX's TensorProto, in all its encodings, as a weft tensor. */
#ifndef WEFT_ONNX_TENSOR_PROTO_H
#define WEFT_ONNX_TENSOR_PROTO_H

#include "graph/ops.h"
#include "onnx/unpack.h"

/* A parameter in `arena`, which keeps `name`. Large data stays in the mapped files. A tensor of a
 * type that weft lacks keeps ONNX's number for the type, and has no data. */
const Parameter *read_parameter(const Onnx__TensorProto *proto, const char *name, ModelFiles *files,
                                Arena *arena, Error *error);

#endif
