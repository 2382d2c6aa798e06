/* The source vocabulary: an ONNX node as the user wrote it, held by an OP_SOURCE node.
 *
 * Besides OP_SOURCE, a source graph has OP_INPUT and OP_PARAMETER nodes, and in training
 * OP_VARIABLE and OP_STORE. Its values carry their
 * ONNX names, and only those of parameters need a type. Where another has one, it is what some
 * inputs gave it: its element type and rank hold for all. Everything here is owned by the model. */
#ifndef WEFT_GRAPH_SOURCE_H
#define WEFT_GRAPH_SOURCE_H

#include "graph/graph.h"
#include "graph/strings.h"

typedef enum {
    ATTRIBUTE_INT,
    ATTRIBUTE_FLOAT,
    ATTRIBUTE_STRING,
    ATTRIBUTE_INTS,
    ATTRIBUTE_FLOATS,
    ATTRIBUTE_STRINGS,
    ATTRIBUTE_TENSOR,
    ATTRIBUTE_GRAPH,
    ATTRIBUTE_OTHER, /* of a kind that weft does not read */
} AttributeKind;

typedef struct {
    const char *name;
    AttributeKind kind;
    int count; /* 1 for the kinds that are not lists */
    union {
        const int64_t *ints;
        const float *floats;
        const char *const *strings;
        const Parameter *tensor;
        const Graph *graph;
    };
    const String *views; /* of strings from a file, which may have zero bytes within */
} Attribute;

String attribute_string(const Attribute *attribute, int index);

/* What ai.onnx.ml's operators give for a missing key, where no attribute says. */
#define UNUSED_LABEL ((const String){"_Unused", 7})

typedef struct SourceNode {
    const char *name; /* never empty: an unnamed node is called after its first output */
    const char *op_type;
    const char *domain; /* "" for the default one */
    int opset;
    int attribute_count;
    const Attribute *attributes;
    /* The node's last inputs are the outer values that its subgraphs read. Every subgraph takes all
     * of them, in the same order, after its own inputs. */
    int capture_count;
    const struct Annotation *annotations; /* at most one for each configuration */
    int annotation_count;
} SourceNode;

/* The worst element of a tensor, as weft's own operator Flaws gives it. */
typedef enum { FLAW_NONE, FLAW_INFINITE, FLAW_NAN } Flaw;

/* The one that a core node is best known by, such as the Conv among what was fused with it. Null if
 * there is none. */
const SourceNode *principal_origin(Origins origins);

#endif
