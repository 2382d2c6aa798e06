/* ONNX files in, and the lowering of their operators to core operators. */
#ifndef WEFT_ONNX_MODEL_H
#define WEFT_ONNX_MODEL_H

#include "graph/annotation.h"
#include "graph/builder.h"
#include "graph/source.h"

/* An input or output as the model declares it. The type and shape of a sequence are its items'. */
typedef struct weft_port {
    const char *name;
    bool is_sequence, is_optional;
    bool is_layout;                 /* of another port (api/compound_ports.h) */
    DType dtype;                    /* DTYPE_NONE if it is unstated or one that weft lacks */
    int rank;                       /* -1 if open */
    int64_t dim[MAX_RANK];          /* -1 if open */
    const char *dim_name[MAX_RANK]; /* "" if there is none */
    const char *unsupported;        /* what weft lacks to hold it, such as "string"; or null */
} Port;

static inline bool port_is_tensor(const Port *port) {
    return !port->is_sequence && !port->is_optional;
}

/* Appends to the builder's graph the gradient of the sum of y by each of the xs. */
typedef void Differentiator(Builder *b, Value *y, Value *const *xs, int count, Value **gradients);

/* Immutable once loaded. It owns everything that it points to. */
typedef struct {
    const char *path;
    Unit *unit;
    const Graph *graph; /* the source graph */
    /* They match the graph's. An input with an initializer is a parameter, and not among them. */
    const Port *inputs, *outputs;
    int input_count, output_count;
    const Port *overridables; /* those parameters, from IR version 4 on */
    int overridable_count;
    Differentiator *differentiator; /* for Gradient nodes; whoever has the passes sets it */
    const Configuration **configurations;
    int configuration_count;
    struct ModelFiles *files;
    const struct AddedOperator *added_operators; /* a list, the latest first */
    bool is_derived; /* it borrows the files, and much else, from another model */
    bool has_key;    /* one more input follows the graph's: see model_with_key */
} Model;

static inline int own_input_count(const Model *model) {
    return model->input_count - model->has_key;
}

Model *model_load(const char *path, Error *error);

struct MemoryFiles;
Model *model_load_memory(const struct MemoryFiles *memory, Error *error);

/* The model with another source graph, whose first inputs are the same, and which lives in `unit`.
 * If it `keeps_outputs`, the base's come first. It takes the unit, also on failure, and borrows
 * from `base`. */
Model *model_derive(const Model *base, Unit *unit, const Graph *graph, bool keeps_outputs,
                    Error *error);

/* Writes it whole or not at all, with its functions inlined. The large initializers go to PATH.data
 * if they are to be `external`, or if the file would pass 2 GB. All nodes of ONNX's domain must
 * mean the same in the highest of their opsets. */
bool model_save(const Model *model, const char *path, bool external, Error *error);

/* The model itself, unless it may draw random numbers. Then it is a view in the arena with a last
 * input of one uint64, from which the numbers follow; without that input they are constants. Null
 * if memory runs out. */
const Model *model_with_key(const Model *model, Arena *arena);

void model_free(Model *model);

/* A missing operator or type. */
typedef struct Lack {
    const char *what;
    const SourceNode *node; /* the first that uses an operator; null for a type */
    const char *user;       /* the first tensor or node that uses a type */
    int count;
    struct Lack *next;
} Lack;

/* Lists them in the arena. False if memory runs out. */
bool model_find_lacks(const Model *model, Arena *arena, const Lack **first);

/* Fails with one message that lists every operator, with its opset, and every type that weft
 * lacks. */
bool model_check_support(const Model *model, Error *error);

/* The most elements of an input whose contents a graph can be specialized on. */
enum { MAX_BOUND_ELEMENTS = 64 };

/* The core graph, in `unit`, for inputs of these types, whose run-time sizes are the unit's. It has
 * the model's inputs, which must be tensors, and those of its outputs that are, in order. It
 * borrows from the model. The unit needs an evaluator.
 *
 * Some operands shape the graph itself, such as the axes of a reduction. Where one follows from
 * small inputs, their `contents` are copied into the graph as constants and `needed` is true for
 * them: the graph then holds only for inputs with those same elements. Both arrays have one entry
 * for each input, and either may be null, as may an entry of `contents`. Missing contents that are
 * needed are STATUS_UNSUPPORTED.
 *
 * A switch is an input of one integer or bool that chooses between large branches of an If. With
 * `binds_switches` it is copied too, if its contents are there. */
Graph *model_lower(const Model *model, Unit *unit, const Type *inputs, const void *const *contents,
                   bool binds_switches, bool *needed, Error *error);

/* What lowering finds out about the values of the source graph. Both have an entry for each. */
typedef struct {
    bool *wanted;   /* its elements too, if it follows from constants */
    Tensor *values; /* DTYPE_NONE for what is no tensor; the sizes and the data are the unit's */
} ValueSurvey;

bool model_survey(const Model *model, Unit *unit, const Type *inputs, const void *const *contents,
                  ValueSurvey survey, Error *error);

/* For any of ONNX's numbers for element types. */
const char *onnx_type_name(int64_t number);

static inline bool onnx_type_is_supported(int64_t number) {
    return number > 0 && number < DTYPE_END && dtype_size((DType)number) > 0;
}

/* Reads a serialized TensorProto; strings come as views. The caller releases tensor->data with
 * buffer_free. */
bool tensor_load(const char *path, Tensor *tensor, Error *error);

/* Appends the supported ONNX operators' names, sorted and joined by ", ". */
void list_onnx_operators(Text *text);

#endif
