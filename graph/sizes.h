/* Run-time sizes, and arithmetic on dimensions.
 *
 * A run-time size is a leaf, or a formula over other dimensions. A leaf is defined by the first
 * node that mentions it: an input of the outermost graph, a read_size, which takes it from a
 * tensor, an `if` whose branches give different shapes, or a `loop`, anew for each trip.
 * Formulas are simplified and shared, so two dimensions that are equal as Dims
 * are equal at run time. Unequal ones may still turn out equal: shape inference lets them pass,
 * and the executor repeats it with the real sizes. */
#ifndef WEFT_GRAPH_SIZES_H
#define WEFT_GRAPH_SIZES_H

#include "graph/memory.h"
#include "graph/tensor.h"

typedef enum {
    SIZE_LEAF,
    SIZE_ADD,
    SIZE_MULTIPLY,
    SIZE_DIVIDE, /* rounds down; by zero it gives zero */
    SIZE_SMALLER,
    SIZE_LARGER,
    SIZE_BROADCAST, /* b if a is 1, else a */
} SizeKind;

const char *size_kind_name(SizeKind kind);

typedef struct {
    SizeKind kind;
    Dim a, b;     /* constants, or sizes with lower indices */
    bool natural; /* known not to be negative */
} Size;

typedef struct {
    Arena *arena;
    Size *items;
    int count, capacity;
    bool failed; /* memory ran out; the builder reports it */
} Sizes;

static inline int size_index(Dim dim) {
    return (int)(dim - INT64_MIN);
}

static inline Dim size_dim(int index) {
    return INT64_MIN + index;
}

/* A number from a model as a constant Dim. */
static inline Dim dim_clamp(int64_t number) {
    return max_int(-DIM_LIMIT, min_int(number, DIM_LIMIT));
}

Dim dim_leaf(Sizes *sizes, bool natural);

/* Constants saturate at +-DIM_LIMIT. With constant operands `sizes` is not touched. */
Dim dim_add(Sizes *sizes, Dim a, Dim b);
Dim dim_subtract(Sizes *sizes, Dim a, Dim b);
Dim dim_multiply(Sizes *sizes, Dim a, Dim b);
Dim dim_divide(Sizes *sizes, Dim a, Dim b);
Dim dim_min(Sizes *sizes, Dim a, Dim b);
Dim dim_max(Sizes *sizes, Dim a, Dim b);
Dim dim_broadcast(Sizes *sizes, Dim a, Dim b);

/* The product of axes [from, to). */
Dim dim_span(Sizes *sizes, const Shape *shape, int from, int to);

bool dim_is_natural(const Sizes *sizes, Dim dim);

/* False only if they are different constants. */
static inline bool dim_may_equal(Dim a, Dim b) {
    return a == b || !dim_is_static(a) || !dim_is_static(b);
}

/* `real` has one entry for each size. Computes every formula from the leaves that stand in it. */
void sizes_evaluate(const Sizes *sizes, int64_t *real);

static inline int64_t dim_resolve(Dim dim, const int64_t *real) {
    return dim_is_static(dim) ? dim : real[size_index(dim)];
}

Shape shape_resolve(const Shape *shape, const int64_t *real);

#endif
