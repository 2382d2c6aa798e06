/* The ONNX nodes from which the losses of training are written. */
#ifndef WEFT_PASSES_LOSS_NODES_H
#define WEFT_PASSES_LOSS_NODES_H

#include "passes/source_editor.h"

enum { LOSS_OPSET = 17 };

static inline Value *add_loss_node(Editor *editor, const char *op_type, const Attribute *attribute,
                                   Value *const *inputs, int count) {
    SourceNode source = {"loss", op_type, "", LOSS_OPSET, attribute != NULL, attribute};
    return editor_operator(editor, source, "loss", inputs, count);
}

#define ADD(editor, op_type, attribute, ...)                            \
    add_loss_node(editor, op_type, attribute, (Value *[]){__VA_ARGS__}, \
                  COUNT_OF(((Value *[]){__VA_ARGS__})))

static inline Value *cast(Editor *editor, Value *x, DType dtype) {
    Attribute to = editor_int_attribute(editor, "to", dtype);
    return ADD(editor, "Cast", &to, x);
}

static inline Value *reduce_all(Editor *editor, const char *op_type, Value *x) {
    Attribute drop_axes = editor_int_attribute(editor, "keepdims", 0);
    return ADD(editor, op_type, &drop_axes, x);
}

static inline Value *scalar(Editor *editor, DType dtype, double number) {
    Tensor tensor = {dtype, .data = EDITOR_NEW(editor, double, 1)};
    if (tensor.data)
        element_set_real(dtype, tensor.data, 0, number);
    return editor_parameter(editor, "", tensor);
}

/* `sum` is null before the first term. */
static inline Value *add_term(Editor *editor, Value *sum, Value *term) {
    return sum ? ADD(editor, "Add", NULL, sum, term) : term;
}

#endif
