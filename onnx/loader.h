/* What the files that turn an unpacked model into a source graph share. */
#ifndef WEFT_ONNX_LOADER_H
#define WEFT_ONNX_LOADER_H

#include "onnx/model.h"
#include "onnx/unpack.h"

typedef struct {
    Unit *unit; /* owns all that outlasts the loading */
    ModelFiles *files;
    const Onnx__ModelProto *model;
    Arena scratch;         /* the unpacked model and the tables */
    NameTable functions;   /* Onnx__FunctionProto by domain, name and overload */
    size_t unpacked_bytes; /* what the arenas held before any graph was built */
    Model *result;
    NameTable configurations;
    int configuration_capacity;
    const SourceNode *around; /* the call or the If whose stages new nodes inherit, or null */
    Error *error;
} Loader;

/* A call of a model-local function, whose body is being inlined. */
typedef struct Call {
    const Onnx__NodeProto *node;
    const Onnx__FunctionProto *function;
    const char *name; /* goes before the names in the body */
    const struct Call *caller;
} Call;

typedef struct {
    const char **names;
    int count, capacity;
} NameList;

/* ---- source_graph.c ---- */

/* The outer values that a subgraph takes as its last inputs. */
typedef struct {
    NameList names;
    Value *const *values;
} Captures;

/* `call` is null outside functions, and `captures` for the main graph. */
Graph *load_graph(Loader *loader, const Onnx__GraphProto *proto, const Call *call,
                  const Captures *captures);

/* ---- source_node.c ---- */

/* The node's own name, or else its first output's, or else its operator's. */
const char *node_proto_name(const Onnx__NodeProto *proto);

/* Puts the node before the message, and returns false. */
bool fail_in_node_proto(Error *error, const Onnx__NodeProto *proto);

/* 0 if the domain is not imported. */
int imported_version(Onnx__OperatorSetIdProto *const *imports, size_t count, const char *domain);

/* Null if there is none of this name. */
const Onnx__AttributeProto *find_attribute_proto(Onnx__AttributeProto *const *attributes,
                                                 size_t count, const char *name);

extern const Onnx__AttributeProto__AttributeType attribute_types[ATTRIBUTE_OTHER];

/* A lasting copy of a name, behind that of the call. Null after a failure. */
const char *keep_name(Loader *loader, const Call *call, const char *name);

const SourceNode *load_source_node(Loader *loader, const Onnx__NodeProto *proto, const Call *call,
                                   const Captures *captures);

bool index_functions(Loader *loader);

/* The model-local function that the node calls, or null. */
bool find_function(Loader *loader, const Onnx__NodeProto *proto,
                   const Onnx__FunctionProto **function);

/* ---- load_limits.c ---- */

/* Refuses a model that is too large or too deep, has a function that calls itself or repeats an
 * attribute. The functions must be indexed. The loader's recursion relies on this. */
bool check_limits(Loader *loader);

/* Fails once what has been built is out of all proportion to the file. */
bool check_memory_with(const Loader *loader, size_t more_bytes);

static inline bool check_memory(const Loader *loader) {
    return check_memory_with(loader, 0);
}

/* ---- sparse.c ---- */

const char *sparse_name(const Onnx__SparseTensorProto *proto);

/* The dense tensor. It borrows the name. */
const Parameter *read_sparse_parameter(Loader *loader, const Onnx__SparseTensorProto *proto,
                                       const char *name);

/* ---- annotations.c ---- */

/* These fail only if memory runs out. */
bool load_configurations(Loader *loader);
bool load_annotations(Loader *loader, const Onnx__NodeProto *proto, SourceNode *node);

/* ---- captures.c ---- */

/* The names that the node's subgraphs read but do not define, each once. */
bool find_captures(Loader *loader, const Onnx__NodeProto *proto, NameList *captures);

#endif
