/* What lowerings share for tensors of strings (graph/strings.h). */
#ifndef WEFT_ONNX_STRINGS_H
#define WEFT_ONNX_STRINGS_H

#include "graph/host_call.h"
#include "onnx/lowering.h"

/* An input that must be strings. */
Value *string_input(Lowering *l, int index);

/* The ids of a string attribute, or of a list of them. Null after a failure. */
const StringId *attribute_ids(Lowering *l, const Attribute *attribute);

/* Integers that are equal where the strings are. Any other value stays as it is. */
Value *b_comparable(Builder *b, Value *x);

/* ONNX's Cast to strings or from them. */
Value *cast_strings(Lowering *l, Value *x, DType dtype);

/* Runs a kernel in one of the C library's locales, whatever the program has chosen. */
bool run_in_locale(const char *name, HostKernel *kernel, const void *context, HostFrame *frame);

#endif
