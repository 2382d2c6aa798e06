/* The ONNX operators that weft runs. Each file in ops/ holds one family and its table. */
#ifndef WEFT_ONNX_OPERATORS_H
#define WEFT_ONNX_OPERATORS_H

#include "graph/name_table.h"
#include "onnx/lowering.h"
#include "onnx/model.h"

enum { NEWEST_OPSET = 27 };

#define OPERATOR_FAMILIES(X) \
    X(attention)             \
    X(blocked_weights)       \
    X(control)               \
    X(convolution)           \
    X(determinant)           \
    X(dropout)               \
    X(efficient_nms)         \
    X(einsum)                \
    X(elementwise)           \
    X(features)              \
    X(fused_attention)       \
    X(fused_layers)          \
    X(fused_normalization)   \
    X(generator)             \
    X(gradient)              \
    X(group_query)           \
    X(indexing)              \
    X(linear_attention)      \
    X(loop)                  \
    X(loss)                  \
    X(matmul)                \
    X(movement)              \
    X(normalization)         \
    X(optimizer_steps)       \
    X(pooling)               \
    X(ports)                 \
    X(qlinear)               \
    X(quantization)          \
    X(random)                \
    X(recurrent)             \
    X(reduction)             \
    X(reshaping)             \
    X(roi_pool)              \
    X(sampling)              \
    X(selection)             \
    X(sequence)              \
    X(signal)                \
    X(text)

/* Each ends in a null name. */
#define X(family) extern const Operator family##_operators[];
OPERATOR_FAMILIES(X)
#undef X

/* One that a model has been given. It serves all opsets, and goes before weft's own. */
typedef struct AddedOperator {
    Operator row; /* whose name is without the domain */
    const char *domain;
    const struct AddedOperator *next;
} AddedOperator;

/* Fills a table with the rows by name. False if memory runs out. */
bool index_operators(NameTable *operators);

/* Null if weft lacks the node's operator in its domain and opset. */
const Operator *find_operator(const Model *model, const NameTable *operators,
                              const SourceNode *node);

#endif
