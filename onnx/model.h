/* ONNX files in, and the lowering of their operators to core operators. */
#ifndef WEFT_ONNX_MODEL_H
#define WEFT_ONNX_MODEL_H

#include "graph/source.h"

/* An input or output as the model declares it. */
typedef struct weft_port {
    const char *name;
    ValueKind kind;
    DType dtype;                    /* DTYPE_NONE if it is unstated or one that weft lacks */
    int rank;                       /* -1 if open */
    int64_t dim[MAX_RANK];          /* -1 if open */
    const char *dim_name[MAX_RANK]; /* "" if there is none */
} Port;

/* Immutable once loaded. It owns everything that it points to. */
typedef struct {
    const char *path;
    Unit *unit;
    const Graph *graph; /* the source graph */
    /* They match the graph's. An input that has an initializer is a parameter and not among them.
     */
    const Port *inputs, *outputs;
    int input_count, output_count;
    struct ModelFiles *files;
} Model;

Model *model_load(const char *path, Error *error);
void model_free(Model *model);

/* Fails with one message that lists every operator, with its opset, and every type that weft
 * lacks. */
bool model_check_support(const Model *model, Error *error);

/* The core graph, in `unit`, for inputs of these types, which have static shapes. It has the
 * model's inputs and outputs in order, and borrows from the model. The unit needs an evaluator. */
Graph *model_lower(const Model *model, Unit *unit, const Type *inputs, Error *error);

/* Reads a serialized TensorProto. The caller releases tensor->data with buffer_free. */
bool tensor_load(const char *path, Tensor *tensor, Error *error);

/* Appends the supported ONNX operators' names, sorted and joined by ", ". */
void list_onnx_operators(Text *text);

#endif
