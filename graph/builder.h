/* Builds a core graph, inferring types as it goes.
 *
 * The error is sticky. After the first failure every function does nothing and gives a harmless
 * float scalar, so a lowering reads like a formula with one check at the end. An axis given to
 * these functions may be negative. */
#ifndef WEFT_GRAPH_BUILDER_H
#define WEFT_GRAPH_BUILDER_H

#include "graph/graph.h"

typedef struct {
    Unit *unit;
    Graph *graph;
    Sizes *sizes;
    Error *error;
    bool failed;

    /* Stamped on new nodes. */
    int device;
    StateKind state;
    Origins origins;

    /* When set, a node like an earlier one is not added again: the earlier one is given back. */
    bool share;

    /* Private. */
    struct SharedNode *shared;
    int shared_count, shared_capacity;
    Node poison_node;
    Value poison[2];
} Builder;

/* Starts a new graph in the unit. The builder must not be moved afterwards. */
void builder_start(Builder *b, Unit *unit, Error *error);

/* The graph, or null after a failure. */
Graph *builder_finish(Builder *b);

/* Records a failure unless there is one already. */
Value *b_fail(Builder *b, Status status, const char *format, ...) PRINTF_LIKE(3);
Value *b_fail_memory(Builder *b);

/* Zeroed memory that lives as long as the unit. Null after a failure. */
void *b_allocate(Builder *b, size_t count, size_t size);

/* Any core operator. Optional inputs at the end may be left out, and `attrs` may be null. */
Node *b_node(Builder *b, Op op, const Attrs *attrs, Value *const *inputs, int input_count);

/* A node like one of another graph in the unit, on inputs of the same types. */
Node *b_copy(Builder *b, const Node *original, Value *const *inputs);

/* The first output of such a node: b_op(b, OP_SOFTMAX, &(Attrs){.axis = 1}, VALUES(x)). */
Value *b_op(Builder *b, Op op, const Attrs *attrs, Value *const *inputs, int input_count);
#define VALUES(...) (Value *[]){__VA_ARGS__}, COUNT_OF(((Value *[]){__VA_ARGS__}))

/* ---- Looking at values ---- */

static inline int rank_of(const Value *value) {
    return value->type.shape.rank;
}

static inline DType dtype_of(const Value *value) {
    return value->type.dtype;
}

static inline Shape shape_of(const Value *value) {
    return value->type.shape;
}

/* A negative axis counts from the end. One out of range gives 1. */
static inline Dim dim_of(const Value *value, int axis) {
    int index = axis < 0 ? axis + rank_of(value) : axis;
    return index >= 0 && index < rank_of(value) ? value->type.shape.dim[index] : 1;
}

/* An axis in [-rank, rank) as one in [0, rank). Any other is a failure and gives 0. */
int b_axis(Builder *b, int64_t axis, int rank);

/* The elements of a frozen value, computed now if need be. Null if it is not frozen. */
const void *b_known(Builder *b, Value *value);

/* The elements of an integer or bool tensor of static shape as dimensions, and their count. Shape
 * arithmetic is followed back to constants and to sizes that the graph has already; what depends
 * on data becomes a new run-time size. More than `capacity` elements are a failure. */
int b_dims(Builder *b, Value *value, Dim *dims, int capacity);

/* The same without new run-time sizes or failures: false if an element depends on data. */
bool b_traces(Builder *b, Value *value, Dim *dims, int capacity);

/* A new run-time size, read from a tensor of one integer. */
Dim b_read_size(Builder *b, Value *value, bool natural);

/* ---- Sources and results ---- */

Value *b_input(Builder *b, const char *name, DType dtype, Shape shape);
void b_output(Builder *b, Value *value);

Value *b_constant(Builder *b, DType dtype, Shape shape, const void *data); /* copies the data */
Value *b_scalar(Builder *b, DType dtype, double number);
Value *b_index(Builder *b, int64_t number); /* an int64 scalar */
Value *b_parameter(Builder *b, const Parameter *parameter);
Value *b_iota(Builder *b, Shape shape, int axis);

/* An int64 vector of up to MAX_RANK dimensions: a constant if all are static. */
Value *b_sizes(Builder *b, const Dim *dims, int count);

/* ---- Elementwise, with NumPy's broadcasting ---- */

Value *b_unary(Builder *b, Fn fn, Value *x);
Value *b_binary(Builder *b, Fn fn, Value *x, Value *y);
Value *b_ternary(Builder *b, Fn fn, Value *x, Value *y, Value *z);
Value *b_cast(Builder *b, Value *x, DType dtype); /* a narrow type by way of its carrier */
Value *b_bitcast(Builder *b, Value *x, DType dtype);

/* fn(x, number), with the number in x's type. */
Value *b_with(Builder *b, Fn fn, Value *x, double number);

/* ---- Movement. These give x itself where nothing would change. ---- */

Value *b_reshape(Builder *b, Value *x, Shape shape);
Value *b_transpose(Builder *b, Value *x, const int *perm);
Value *b_move_axis(Builder *b, Value *x, int from, int to);
Value *b_insert_axis(Builder *b, Value *x, int axis);      /* of length 1; `axis` is the result's */
Value *b_remove_axes(Builder *b, Value *x, uint32_t axes); /* a mask; each has length 1 */
Value *b_raise_rank(Builder *b, Value *x, int rank);       /* by leading axes of length 1 */
Value *b_broadcast(Builder *b, Value *x, Shape shape);     /* raises x's rank if need be */
Value *b_slice(Builder *b, Value *x, const Dim *start, const int64_t *step, Shape shape);
Value *b_slice_axis(Builder *b, Value *x, int axis, Dim start, Dim count);
Value *b_concat(Builder *b, Value *const *parts, int count, int axis);

/* ---- Others ---- */

/* ONNX's Gather, for indices of any integer type and rank. */
Value *b_take(Builder *b, Value *data, Value *indices, int axis);

/* [count, rank of x], where the count is a run-time size unless x is frozen. */
Value *b_nonzero(Builder *b, Value *x);

/* Over a mask of axes, which stay with length 1. */
Value *b_reduce(Builder *b, Combine combine, Value *x, uint32_t axes);
Value *b_mean(Builder *b, Value *x, uint32_t axes);

/* NumPy's matmul, for operands of any rank from 1. */
Value *b_matmul(Builder *b, Value *x, Value *y);

#endif
