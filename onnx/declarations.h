/* What a model's file says that running it does not need. It is read again on demand. */
#ifndef WEFT_ONNX_DECLARATIONS_H
#define WEFT_ONNX_DECLARATIONS_H

#include "graph/name_table.h"
#include "onnx/model.h"

typedef struct {
    const char *domain; /* "" for ONNX's own */
    int64_t version;
} Opset;

typedef struct {
    const char *key, *value;
} Property;

typedef struct {
    int64_t ir_version;
    const char *producer, *producer_version;
    const char *name, *graph_description; /* of the main graph */
    const char *domain, *description;
    int64_t version;
    Opset *opsets;
    Property *metadata;
    int opset_count, metadata_count;
    NameTable values; /* private */
} Declarations;

/* All that it holds lives in the arena. */
bool read_declarations(const Model *model, Arena *arena, Declarations *declarations, Error *error);

/* The type that the file states for a tensor of the main graph, also one that weft lacks; else
 * DTYPE_NONE. */
DType declared_dtype(const Declarations *declarations, const char *name);

/* False unless the file states the whole shape. `named_sizes` has the Dim for each dimension's name
 * that is known. */
bool declared_shape(const Declarations *declarations, const char *name,
                    const NameTable *named_sizes, Shape *shape);

#endif
