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
    const char *unsupported;        /* what weft lacks to hold it, such as "string"; or null */
} Port;

/* Immutable once loaded. It owns everything that it points to. */
typedef struct {
    const char *path;
    Unit *unit;
    const Graph *graph; /* the source graph */
    /* They match the graph's. An input with an initializer is a parameter, and not among them. */
    const Port *inputs, *outputs;
    int input_count, output_count;
    struct ModelFiles *files;
} Model;

Model *model_load(const char *path, Error *error);
void model_free(Model *model);

/* Fails with one message that lists every operator, with its opset, and every type that weft
 * lacks. */
bool model_check_support(const Model *model, Error *error);

/* The most elements of an input whose contents a graph can be specialized on. */
enum { MAX_BOUND_ELEMENTS = 64 };

/* The core graph, in `unit`, for inputs of these types, whose run-time sizes are the unit's. It has
 * the model's inputs and outputs in order, and borrows from the model. The unit needs an evaluator.
 *
 * Some operands shape the graph itself, such as the axes of a reduction. Where one follows from
 * small inputs, their `contents` are copied into the graph as constants and `needed` is true for
 * them: the graph then holds only for inputs with those same elements. Both arrays have one entry
 * for each input, and either may be null, as may an entry of `contents`. Missing contents that are
 * needed are STATUS_UNSUPPORTED. */
Graph *model_lower(const Model *model, Unit *unit, const Type *inputs, const void *const *contents,
                   bool *needed, Error *error);

/* For any of ONNX's numbers for element types. */
const char *onnx_type_name(int64_t number);

static inline bool onnx_type_is_supported(int64_t number) {
    return number > 0 && number < DTYPE_END && dtype_size((DType)number) > 0;
}

/* Reads a serialized TensorProto. The caller releases tensor->data with buffer_free. */
bool tensor_load(const char *path, Tensor *tensor, Error *error);

/* Appends the supported ONNX operators' names, sorted and joined by ", ". */
void list_onnx_operators(Text *text);

#endif
