/* What an ONNX operator's lowering works with (docs/adding-an-operator.md).
 *
 * Failures are sticky, as in the builder: these functions then give harmless values, and a lowering
 * need only check before it indexes an array with, loops over, or divides by what it has read. */
#ifndef WEFT_ONNX_LOWERING_H
#define WEFT_ONNX_LOWERING_H

#include "graph/builder.h"
#include "graph/source.h"
#include "onnx/model.h"

#include <inttypes.h>

/* A list of items, or with `shapes` a packed one (onnx/sequences.h). */
typedef struct {
    int length;
    Value **items;
    Value *elements; /* a vector: those of all the items, one after the other */
    Value *shapes;   /* int64 [items, 1 + rank]: the rank and the dimensions of each */
    Shape item;      /* what is known of every item's shape */
} Sequence;

/* What a source value has become. All is null for an empty optional. */
typedef struct {
    Value *tensor;
    const Parameter *parameter; /* it enters the graph at its first use */
    const Sequence *sequence;
    Value *present; /* a bool scalar, if only the run tells whether this optional is empty */
} Operand;

/* One source node on its way into the core graph. */
typedef struct {
    Builder *b;
    Sizes *sizes;
    const Node *node;
    int opset;
    int variant;       /* from the operator's row */
    int input_count;   /* without the captures */
    Operand *operands; /* by the source values' ids */
    const struct Frame *frame;
    const struct Operator *row;
} Lowering;

typedef struct Operator {
    const char *name; /* in a domain other than ONNX's own, after that and a dot */
    int since;        /* the first opset that the lowering follows */
    int max_inputs;   /* or VARIADIC */
    /* Gives the first output, or null if it has failed or has set that output itself. */
    Value *(*lower)(Lowering *l);
    int variant; /* tells apart the operators that share a function */
} Operator;

enum { VARIADIC = INT32_MAX };

/* ---- Failing ---- */

/* False after any failure. A condition that does not hold is one of the model... */
#define REQUIRE(l, condition, ...) REQUIRE_AS(STATUS_BAD_MODEL, l, condition, __VA_ARGS__)
/* ...or of shapes, which follow from the inputs... */
#define REQUIRE_SHAPE(l, condition, ...) REQUIRE_AS(STATUS_BAD_INPUT, l, condition, __VA_ARGS__)
/* ...or of weft. */
#define REQUIRE_SUPPORT(l, condition, ...) REQUIRE_AS(STATUS_UNSUPPORTED, l, condition, __VA_ARGS__)
#define REQUIRE_AS(status, l, condition, ...) \
    may_go_unread(!(l)->b->failed && ((condition) || (b_fail((l)->b, status, __VA_ARGS__), false)))

static inline bool may_go_unread(bool result) {
    return result;
}

#define SHAPE_OF(value) shape_text(&(value)->type.shape).text

bool require_rank(Lowering *l, const Value *value, int least, int most, const char *what);

/* ---- Inputs and outputs ---- */

bool has_input(const Lowering *l, int index);
Value *input(Lowering *l, int index);
Value *optional_input(Lowering *l, int index); /* null if it is absent */
Value *scalar_input(Lowering *l, int index);   /* one element of any rank, as rank 0 */
Value **all_inputs(Lowering *l);               /* at least one; null after a failure */

/* Captures count as further inputs here. Null for an absent one. */
Operand *input_operand(const Lowering *l, int index);
Value *operand_tensor(Builder *b, Operand *operand); /* null if it is not a tensor */

/* Outputs that the node does not have are ignored. */
bool wants_output(const Lowering *l, int index);
void set_output(Lowering *l, int index, Value *value);
void set_operand(Lowering *l, int index, Operand operand);

/* ---- Attributes and operands that are numbers ---- */

enum { MAX_LIST = 2 * MAX_RANK };

/* Constants are clamped to be valid Dims. */
typedef struct {
    int count;
    Dim at[MAX_LIST];
} List;

bool has_attribute(const Lowering *l, const char *name);

/* Null if it is absent. Another kind is a failure. */
const Attribute *find_attribute(Lowering *l, const char *name, AttributeKind kind);
const Attribute *required_attribute(Lowering *l, const char *name, AttributeKind kind);

int64_t int_attribute(Lowering *l, const char *name, int64_t fallback);
int64_t required_int(Lowering *l, const char *name);
float float_attribute(Lowering *l, const char *name, float fallback);
List list_attribute(Lowering *l, const char *name); /* empty if it is absent */
DType dtype_attribute(Lowering *l, const char *name, DType fallback);
int axis_attribute(Lowering *l, int64_t fallback, int rank); /* "axis", made non-negative */

/* A string attribute's meaning. The first choice is the default, and a null word ends them. */
typedef struct {
    const char *word;
    int meaning;
} Choice;
int choice_attribute(Lowering *l, const char *name, const Choice *choices);

/* An integer input as dimensions, which may be run-time sizes. Empty if it is absent. */
List dims_input(Lowering *l, int index);
Dim dim_input(Lowering *l, int index); /* required, and of one element */

/* An input that must be known while lowering, because it shapes the graph. `what` names it. */
List known_list(Lowering *l, int index, const char *what); /* empty if it is absent */
int64_t known_int(Lowering *l, int index, const char *what);
int known_reals(Lowering *l, int index, const char *what, double *reals, int capacity);

/* What old opsets state as an attribute and later ones as an input. */
List dims_operand(Lowering *l, const char *name, int index);
List known_operand(Lowering *l, const char *name, int index);

/* Makes the axes non-negative and gives them as a mask. A repeated one is a failure. */
uint32_t normalize_axes(Lowering *l, List *axes, int rank);

/* The same, where an empty list stands for the first `count` axes. Its length must be `count`. */
bool select_axes(Lowering *l, List *axes, int count, int rank);

/* False, after a failure, if the dimension is a run-time size. */
bool require_static(Lowering *l, Dim dim, const char *what);

/* The mask of axes [from, to). */
static inline uint32_t axis_range(int from, int to) {
    return from < to ? (1U << to) - (1U << from) : 0;
}

/* ---- lower.c ---- */

/* Goes with a failure: has the lowering start again with the contents of the small inputs that the
 * value, or with null any run-time size, depends on. Gives the name of one whose contents the
 * caller has not supplied, or null. */
const char *request_contents(Lowering *l, const Value *value);

/* Fails, and has the lowering start again with their contents, if the condition follows from
 * switches (see model_lower). */
bool request_switches(Lowering *l, const Value *condition);

/* Fails because such a value is not known, and requests those contents. */
void fail_unknown(Lowering *l, const Value *value, const char *what);

/* The model's, or null. */
Differentiator *find_differentiator(const Lowering *l);

/* Operands for a subgraph's inputs, with the captures filled in. Null after a failure. */
Operand *subgraph_inputs(Lowering *l, const Graph *graph);

/* Lowers a subgraph in place. `inputs` and `outputs` match its own. */
void inline_graph(Lowering *l, const Graph *graph, const Operand *inputs, Operand *outputs);

/* Whether the lowering will start again, so that this attempt should just fail. */
bool lowering_restarts(const Lowering *l);

/* Whether the model is being trained. */
bool lowering_trains(const Lowering *l);

/* What the model's loops have cost so far (onnx/repetition.c). */
int64_t *repetition_effort(const Lowering *l);

#endif
