/* One descriptor for each core operator: its attributes, shape inference, axis rule and cost. */
#ifndef WEFT_GRAPH_DESCRIPTOR_H
#define WEFT_GRAPH_DESCRIPTOR_H

#include "graph/graph.h"

typedef enum {
    FIELD_BOOL,
    FIELD_INT,
    FIELD_INT64,
    FIELD_FLOAT,
    FIELD_DIM,
    FIELD_ENUM,
    FIELD_AXES,
    FIELD_FN,
    FIELD_DATA,
    FIELD_PARAMETER,
    FIELD_PROGRAM,
    FIELD_GRAPH,
    FIELD_HOST_FUNCTION,
} FieldKind;

/* How many entries of an array count. */
typedef enum {
    LENGTH_SINGLE,
    LENGTH_PAIR,
    LENGTH_RANK,     /* of the first output */
    LENGTH_WINDOW,   /* attrs.window.rank */
    LENGTH_ELEMENTS, /* attrs.shape.dim[0] */
} FieldLength;

/* An attribute. Printing, parsing and hashing all read these tables, which end in a null name.
 * attrs.shape and attrs.dtype are not listed: they repeat the first output's type. */
typedef struct {
    const char *name;
    FieldKind kind;
    size_t offset; /* in Attrs */
    FieldLength length;
    const char *const *choices; /* of FIELD_ENUM, ending in null */
} Field;

int field_length(const Field *field, const Attrs *attrs, int output_rank);
size_t field_entry_size(const Field *field);

/* Whether the text form shows this attribute of the node, and its value as it does. */
bool field_is_shown(const Node *node, const Field *field);
void field_print(const Node *node, const Field *field, Text *text);

/* What shape inference sees of a node. With static shapes and attributes, `sizes` is not touched.
 */
typedef struct {
    const Attrs *attrs;
    const Type *inputs; /* DTYPE_NONE where absent */
    Type *outputs;      /* zeroed */
    int input_count, output_count;
    Sizes *sizes;
    Error *error;
} Inference;

/* An axis rule gives each axis of each operand a label. Axes with the same label are cut together:
 * given the same range of each, the operator makes that range of its result. An operand without the
 * label is needed whole. A label that no output has is contracted, and the results for the ranges
 * then combine by `partial`. */
enum { AXIS_WHOLE = -1, MAX_RULE_INPUTS = MAX_MAP_INPUTS };

typedef struct {
    int input[MAX_RULE_INPUTS][MAX_RANK]; /* further inputs are like the last row */
    int output[MAX_RANK];                 /* the same for all outputs */
    Combine partial;
} AxisRule;

static inline const int *rule_input(const AxisRule *rule, int input) {
    return rule->input[input < MAX_RULE_INPUTS ? input : MAX_RULE_INPUTS - 1];
}

enum {
    OP_IS_SHAPED = 1,     /* attrs.shape is the first output's shape */
    OP_IS_MOVE = 2,       /* it moves data between devices */
    OP_IS_NOT_FROZEN = 4, /* it is never computed ahead of a run */
};

enum { ANY_COUNT = -1 };

typedef struct {
    const char *name;
    const char *summary;
    int required_inputs;
    int input_count;  /* with the optional ones, which a node always lists; or ANY_COUNT */
    int output_count; /* or ANY_COUNT */
    unsigned flags;
    const Field *fields;
    bool (*infer)(const Inference *inference);
    void (*axes)(const Node *node, AxisRule *rule); /* null: no axis can be cut */
    double (*flops)(const Node *node);              /* null: it only moves its bytes */
} Descriptor;

const Descriptor *op_descriptor(Op op);

/* Checks the counts and attributes, infers the outputs' types, and checks their sizes. */
bool op_infer(Op op, const Inference *inference);

void node_axis_rule(const Node *node, AxisRule *rule);

/* Estimates, in which a run-time size counts as a typical constant. The cost is in flops, with
 * memory traffic counted at the flops that it takes the time of. */
double node_flops(const Node *node);
double node_cost(const Node *node);
double estimated_elements(const Shape *shape);
double estimated_bytes(const Value *value); /* 0 for null */

/* A copy of the attributes with each run-time size replaced by its value in `real`. */
Attrs attrs_resolve(const Attrs *attrs, const int64_t *real);

/* 128 bits that stand for a computation. */
typedef struct {
    uint64_t low, high;
} Hash;

void hash_bytes(Hash *hash, const void *bytes, size_t count);

static inline bool hash_equal(Hash a, Hash b) {
    return a.low == b.low && a.high == b.high;
}

/* Mixes in the operator and its attributes: constants by content, parameters and subgraphs by
 * address. The inputs are the caller's to add. */
void hash_operator(Hash *hash, Op op, const Attrs *attrs, int output_rank);

#endif
