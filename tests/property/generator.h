/* Builds a random graph, its inputs, and the outputs that it must give.
 *
 * The graph grows by patterns, each of which makes a new item from earlier ones. It is evaluated as
 * it grows, so that a pattern knows the real sizes and elements. */
#ifndef WEFT_TESTS_PROPERTY_GENERATOR_H
#define WEFT_TESTS_PROPERTY_GENERATOR_H

#include "graph/builder.h"
#include "passes/passes.h"
#include "tests/property/random.h"
#include "tests/property/reference.h"

enum { MOST_INPUTS = 6, MOST_ITEMS = 32 };

/* It lives as long as its unit. */
typedef struct {
    const Graph *graph;
    int samples;
    bool mixes_samples; /* some result depends on more than one of them */
    Type types[MOST_INPUTS];
    const void *data[MOST_INPUTS];
    int batch_axes[MOST_INPUTS]; /* or NO_AXIS */
    Tensor *expected;            /* by output */
} Problem;

/* The unit needs an evaluator. Each node's origin is named after the pattern that made it. */
Problem generate(uint64_t seed, Unit *unit);

/* ---- For the patterns ---- */

/* A float32 tensor with one special axis, the only one that may have a run-time size. Its length is
 * outer * count * inner, where `count` counts samples, rows that belong to samples, or, once they
 * have been mixed, neither. */
typedef struct {
    Value *value;
    int axis;
    Dim count;
    int64_t outer, inner;
    bool has_samples;
    Value *owners; /* of rows: int64 [count], each row's sample, perhaps counted from the end */
    bool is_read;
} Item;

typedef struct {
    Builder *b;
    Random *random;
    Reference reference;
    Problem problem;
    bool may_mix;
    bool is_fragile; /* `snap` found no room, so the pattern's result is dropped */
    Item items[MOST_ITEMS];
    int item_count;
} Generator;

/* Gives an item without a value if it does not apply. */
typedef Item Pattern(Generator *g, Item x);

typedef struct {
    const char *name;
    Pattern *make;
    int weight;
} PatternRow;

/* Each ends in a null name. */
extern const PatternRow tensor_patterns[], layer_patterns[], row_patterns[];

static const Item no_item;

const Tensor *real_tensor(Generator *g, const Value *value);
int64_t real_length(Generator *g, const Value *value, int axis);

/* `data` is borrowed, and has the real shape. */
Value *add_input(Generator *g, Shape declared, Shape real, const float *data, int batch_axis);

float *random_floats(Generator *g, const Shape *shape, float scale);

/* A parameter or a constant, with elements in [-scale, scale). */
Value *random_weight(Generator *g, Shape shape, float scale);

/* A constant of indices into an axis of this length, some counted from its end. */
Value *random_indices(Generator *g, Shape shape, int64_t length);

/* Fills dims[0..count) with factors of a number. */
void random_factors(Generator *g, int64_t number, Dim *dims, int count);

/* Rounds down to a multiple of a quarter, with the steps placed where no element is near one. The
 * result has the same bits however x was rounded, so a discontinuous operator may follow. */
Value *snap(Generator *g, Value *x);

/* Indices that depend on x, into an axis of this length. */
Value *indices_from(Generator *g, Value *x, int64_t length);

/* An axis to work along, or NO_AXIS. It is the special one only in a graph that may mix samples. */
int pick_axis(Generator *g, Item x);

/* The item for a result of work along an axis. */
Item along(Generator *g, Item x, int axis, Value *result);

/* An earlier item that passes the test, or none. */
Item pick_item(Generator *g, bool (*suits)(Item candidate, Item x), Item x);

static inline Item with_value(Item x, Value *value) {
    x.value = value;
    return x;
}

/* The same elements, with the special axis first and `rank` axes in all. */
Item with_rank(Generator *g, Item x, int rank);

/* The same elements, with the special axis free of other factors. */
Item unmerged(Generator *g, Item x);

/* A matrix whose rows are those of x, projected to this width. */
Item projected(Generator *g, Item x, Dim width);

#endif
