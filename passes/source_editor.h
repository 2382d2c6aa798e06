/* Builds a source graph (graph/source.h) from another, node by node.
 *
 * The new graph lives in a unit of its own and borrows names, attributes and parameters from the
 * old one. The error is sticky: after a failure the functions do nothing and give null, which they
 * also accept, so a pass checks only before it looks into a result. */
#ifndef WEFT_PASSES_SOURCE_EDITOR_H
#define WEFT_PASSES_SOURCE_EDITOR_H

#include "graph/name_table.h"
#include "graph/source.h"

typedef struct Editor {
    const Graph *old;
    Graph *graph;
    Value **values; /* by old value: what stands for it */
    Error *error;
    bool failed;
    bool keeps_dead_code; /* editor_finish then drops nothing */
    Arena scratch;
    NameTable names;            /* of all nodes and values, those of subgraphs included */
    const struct Editor *outer; /* for a subgraph: that of the graph around it */
} Editor;

/* The editor must not be moved afterwards. */
void editor_start(Editor *editor, const Graph *old, Unit *unit, Error *error);

/* Gives the graph these new values as outputs, or with null the old outputs, and drops what they do
 * not need. Null after a failure. */
Graph *editor_finish(Editor *editor, Value *const *outputs, int count);

/* Zeroed memory that lives as long as the unit, or as the editor. */
void *editor_allocate(Editor *editor, size_t count, size_t size);
void *editor_scratch(Editor *editor, size_t count, size_t size);
#define EDITOR_NEW(editor, type, count) \
    ((type *)editor_allocate(editor, (size_t)(count), sizeof(type)))
#define EDITOR_SCRATCH(editor, type, count) \
    ((type *)editor_scratch(editor, (size_t)(count), sizeof(type)))

/* The two joined, with a number after them if that name is taken. */
const char *editor_name(Editor *editor, const char *base, const char *suffix);

/* What stands for the node's inputs, in scratch memory with room for one more. */
Value **editor_inputs(Editor *editor, const Node *node);

/* A node like the old one, whose outputs stand for its outputs from now on. */
Node *editor_copy(Editor *editor, const Node *node);
Node *editor_copy_onto(Editor *editor, const Node *node, Value *const *inputs, int input_count);

/* It borrows the name and the data. */
Value *editor_parameter(Editor *editor, const char *name, Tensor tensor);

/* A node with one output. It copies `source` and its attributes, but not what they point to. */
Value *editor_operator(Editor *editor, SourceNode source, const char *output, Value *const *inputs,
                       int input_count);

/* The same with outputs that have no names yet. */
Node *editor_operator_node(Editor *editor, SourceNode source, Value *const *inputs, int input_count,
                           int output_count);

/* Those of a node that stands for itself. */
Origins editor_origins(Editor *editor, const SourceNode *source);

/* graph_append. */
Node *editor_append(Editor *editor, Op op, const Attrs *attrs, Value *const *inputs,
                    int input_count, int output_count);

Attribute editor_int_attribute(Editor *editor, const char *name, int64_t number);

/* ---- Reading source nodes ---- */

/* Whether it is this operator of ONNX's own domain, or one of these, whose list ends in null. */
bool source_is(const Node *node, const char *op_type);
bool source_is_among(const Node *node, const char *const *op_types);

/* The fallback stands for an attribute that is absent or of another kind. */
int64_t source_int(const Node *node, const char *name, int64_t fallback);
float source_float(const Node *node, const char *name, float fallback);
const char *source_string(const Node *node, const char *name, const char *fallback);

/* Null if the input is absent. */
static inline Value *source_input(const Node *node, int index) {
    return index < node->input_count ? node->inputs[index] : NULL;
}

/* Null if the graph has no value of this name. It looks at every node. */
const Value *source_value(const Graph *graph, const char *name);

/* Null unless the value is a parameter whose elements weft can read. */
const Tensor *source_constant(const Value *value);

/* What a value changes with. */
typedef enum {
    VARIES_NEVER,
    VARIES_WITH_SHAPES, /* also a weight that is quantized already, which must stay as it is */
    VARIES_WITH_DATA,
} Variation;

/* Fills an entry for each value. */
void find_variations(const Graph *graph, Variation *variations);

/* The same, given the entries of the graph's inputs. */
void spread_variations(const Graph *graph, Variation *variations);

#endif
