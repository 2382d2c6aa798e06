/* Unpacks a protobuf file with protobuf-c, which alone would recurse without limit and copy every
 * weight. One scan first bounds the depth and replaces each tensor's raw_data by a reference. */
#ifndef WEFT_ONNX_UNPACK_H
#define WEFT_ONNX_UNPACK_H

#include "onnx/files.h"

#include <onnx-ml.pb-c.h>

/* A message of the given type, allocated in `arena`. `what` names it in errors: "an ONNX model". */
void *unpack_message(Bytes file, const ProtobufCMessageDescriptor *type, const char *what,
                     Arena *arena, Error *error);

/* Where the raw_data of an unpacked tensor lies in the file. The tensor must have some. */
Bytes unpacked_raw_data(const Onnx__TensorProto *tensor);

/* A string field, which is null where the file leaves it out. */
static inline const char *or_empty(const char *string) {
    return string ? string : "";
}

#endif
