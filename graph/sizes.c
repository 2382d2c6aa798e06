/* Formulas are kept in a normal form just strong enough for shape arithmetic: a constant operand
 * stands second, like terms and constant factors are merged, and division cancels factors. */
#include "graph/sizes.h"

#include <string.h>

const char *size_kind_name(SizeKind kind) {
    static const char *const names[] = {"leaf", "add", "multiply", "divide",
                                        "min",  "max", "broadcast"};
    return names[kind];
}

static Dim apply(SizeKind kind, int64_t a, int64_t b) {
    int64_t product = 0;
    switch (kind) {
    case SIZE_ADD:
        return dim_clamp(a + b);
    case SIZE_MULTIPLY:
        if (checked_multiply(a, b, &product))
            return dim_clamp(product);
        return (a < 0) != (b < 0) ? -DIM_LIMIT : DIM_LIMIT;
    case SIZE_DIVIDE:
        return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
    case SIZE_SMALLER:
        return min_int(a, b);
    case SIZE_LARGER:
        return max_int(a, b);
    case SIZE_BROADCAST:
        return a == 1 ? b : a;
    case SIZE_LEAF:
        break;
    }
    return 0;
}

bool dim_is_natural(const Sizes *sizes, Dim dim) {
    return dim_is_static(dim) ? dim >= 0 : sizes->items[size_index(dim)].natural;
}

static Dim append(Sizes *sizes, Size size) {
    if (!arena_grow(sizes->arena, &sizes->items, sizes->count, &sizes->capacity, sizeof size)) {
        sizes->failed = true;
        return 0;
    }
    sizes->items[sizes->count] = size;
    return size_dim(sizes->count++);
}

Dim dim_leaf(Sizes *sizes, bool natural) {
    return append(sizes, (Size){SIZE_LEAF, 0, 0, natural});
}

static Dim formula(Sizes *sizes, SizeKind kind, Dim a, Dim b) {
    /* A formula stands after its operands. */
    int newest =
        (int)max_int(dim_is_static(a) ? -1 : size_index(a), dim_is_static(b) ? -1 : size_index(b));
    for (int index = sizes->count - 1; index > newest; index--) {
        const Size *size = &sizes->items[index];
        if (size->kind == kind && size->a == a && size->b == b)
            return size_dim(index);
    }
    bool a_natural = dim_is_natural(sizes, a);
    bool b_natural = dim_is_natural(sizes, b);
    bool natural = kind == SIZE_LARGER ? a_natural || b_natural : a_natural && b_natural;
    return append(sizes, (Size){kind, a, b, natural});
}

/* Every run-time size is a lower Dim than any constant. */
static void order(Dim *a, Dim *b) {
    Dim lower = min_int(*a, *b);
    *b = max_int(*a, *b);
    *a = lower;
}

/* A dimension as `rest` plus, or times, `constant`. */
typedef struct {
    Dim rest;
    int64_t constant;
} Parts;

static Parts take_constant(const Sizes *sizes, SizeKind kind, Dim dim) {
    int64_t identity = kind == SIZE_MULTIPLY;
    if (dim_is_static(dim))
        return (Parts){identity, dim};
    const Size *size = &sizes->items[size_index(dim)];
    if (size->kind == kind && dim_is_static(size->b))
        return (Parts){size->a, size->b};
    return (Parts){dim, identity};
}

/* The sum or product of two dimensions as they are. */
static Dim join(Sizes *sizes, SizeKind kind, Dim a, Dim b) {
    order(&a, &b);
    if (dim_is_static(a))
        return apply(kind, a, b);
    if (b == 0)
        return kind == SIZE_ADD ? a : 0;
    return kind == SIZE_MULTIPLY && b == 1 ? a : formula(sizes, kind, a, b);
}

Dim dim_multiply(Sizes *sizes, Dim a, Dim b) {
    Parts x = take_constant(sizes, SIZE_MULTIPLY, a);
    Parts y = take_constant(sizes, SIZE_MULTIPLY, b);
    return join(sizes, SIZE_MULTIPLY, join(sizes, SIZE_MULTIPLY, x.rest, y.rest),
                apply(SIZE_MULTIPLY, x.constant, y.constant));
}

/* A sum as multiples of sizes that are no sums, in rising order, and a constant. */
enum { MAX_TERMS = 64 };
typedef struct {
    Parts terms[MAX_TERMS];
    int count;
    int64_t constant;
} Sum;

/* Adds factor * dim. False if that takes too many terms. */
static bool add_terms(const Sizes *sizes, Sum *sum, Dim dim, int64_t factor, int *budget) {
    Parts multiple = take_constant(sizes, SIZE_MULTIPLY, dim);
    factor = apply(SIZE_MULTIPLY, factor, multiple.constant);
    if (dim_is_static(dim)) {
        sum->constant = apply(SIZE_ADD, sum->constant, factor);
        return true;
    }
    const Size *size = &sizes->items[size_index(multiple.rest)];
    if (size->kind == SIZE_ADD)
        return --*budget > 0 && add_terms(sizes, sum, size->a, factor, budget) &&
               add_terms(sizes, sum, size->b, factor, budget);
    int index = 0;
    while (index < sum->count && sum->terms[index].rest < multiple.rest)
        index++;
    Parts *term = &sum->terms[index];
    if (index == sum->count || term->rest != multiple.rest) {
        memmove(term + 1, term, (size_t)(sum->count++ - index) * sizeof *term);
        *term = (Parts){multiple.rest, 0};
    }
    term->constant = apply(SIZE_ADD, term->constant, factor);
    return true;
}

/* a + sign * b. */
static bool expand(const Sizes *sizes, Dim a, int64_t sign, Dim b, Sum *sum) {
    int budget = MAX_TERMS - 1;
    sum->count = 0;
    sum->constant = 0;
    return add_terms(sizes, sum, a, 1, &budget) && add_terms(sizes, sum, b, sign, &budget);
}

static Dim add_sizes(Sizes *sizes, Dim a, Dim b) {
    Parts left = take_constant(sizes, SIZE_MULTIPLY, a);
    Parts right = take_constant(sizes, SIZE_MULTIPLY, b);
    if (left.rest == right.rest)
        return dim_multiply(sizes, left.rest, apply(SIZE_ADD, left.constant, right.constant));
    Sum sum;
    if (dim_is_static(a) || dim_is_static(b) || !expand(sizes, a, 1, b, &sum))
        return join(sizes, SIZE_ADD, a, b);
    Dim total = 0;
    for (int i = 0; i < sum.count; i++)
        total = join(sizes, SIZE_ADD, total,
                     dim_multiply(sizes, sum.terms[i].rest, sum.terms[i].constant));
    return join(sizes, SIZE_ADD, total, sum.constant);
}

Dim dim_add(Sizes *sizes, Dim a, Dim b) {
    Parts x = take_constant(sizes, SIZE_ADD, a);
    Parts y = take_constant(sizes, SIZE_ADD, b);
    Parts sum = take_constant(sizes, SIZE_ADD, add_sizes(sizes, x.rest, y.rest));
    int64_t constant = apply(SIZE_ADD, sum.constant, apply(SIZE_ADD, x.constant, y.constant));
    return join(sizes, SIZE_ADD, sum.rest, constant);
}

/* Whether a <= b for all values of the leaves. */
static bool is_at_most(const Sizes *sizes, Dim a, Dim b) {
    Sum difference;
    bool holds = expand(sizes, b, -1, a, &difference) && difference.constant >= 0;
    for (int i = 0; holds && i < difference.count; i++) {
        Parts term = difference.terms[i];
        holds = term.constant == 0 || (term.constant > 0 && dim_is_natural(sizes, term.rest));
    }
    return holds;
}

Dim dim_subtract(Sizes *sizes, Dim a, Dim b) {
    Parts y = take_constant(sizes, SIZE_ADD, b);
    return dim_add(sizes, dim_add(sizes, a, dim_multiply(sizes, y.rest, -1)), -y.constant);
}

/* a / b where b is one of a's factors; else 0. Should b be 0 at run time the quotient is open, and
 * this choice lets an empty [K, 6] be reshaped to [K, -1]. */
static Dim cancel(const Sizes *sizes, Dim a, Dim b) {
    if (a == b)
        return 1;
    if (b == 1 || dim_is_static(a))
        return b == 1 ? a : 0;
    const Size *size = &sizes->items[size_index(a)];
    if (size->kind != SIZE_MULTIPLY)
        return 0;
    return size->a == b ? size->b : size->b == b ? size->a : 0;
}

Dim dim_divide(Sizes *sizes, Dim a, Dim b) {
    if (a == 0 || b == 0 || (dim_is_static(a) && dim_is_static(b)))
        return a == 0 || b == 0 ? 0 : apply(SIZE_DIVIDE, a, b);
    Parts x = take_constant(sizes, SIZE_MULTIPLY, a);
    Parts y = take_constant(sizes, SIZE_MULTIPLY, b);
    Dim rest = cancel(sizes, x.rest, y.rest);
    if (rest == 0)
        return formula(sizes, SIZE_DIVIDE, a, b);
    if (dim_is_static(rest) || x.constant % y.constant == 0)
        return dim_multiply(sizes, rest, apply(SIZE_DIVIDE, x.constant, y.constant));
    return formula(sizes, SIZE_DIVIDE, dim_multiply(sizes, rest, x.constant), y.constant);
}

static Dim extreme(Sizes *sizes, SizeKind kind, Dim a, Dim b) {
    order(&a, &b);
    if (dim_is_static(a))
        return apply(kind, a, b);
    if (is_at_most(sizes, a, b))
        return kind == SIZE_LARGER ? b : a;
    if (is_at_most(sizes, b, a))
        return kind == SIZE_LARGER ? a : b;
    if (dim_is_static(b)) {
        /* Exporters write "to the end" as a number that no tensor's length can reach. */
        bool b_is_larger = b >= MAX_ELEMENTS;
        bool b_is_smaller = b <= (dim_is_natural(sizes, a) ? 0 : -MAX_ELEMENTS);
        if (b_is_larger || b_is_smaller)
            return b_is_larger == (kind == SIZE_LARGER) ? b : a;
    }
    return formula(sizes, kind, a, b);
}

Dim dim_min(Sizes *sizes, Dim a, Dim b) {
    return extreme(sizes, SIZE_SMALLER, a, b);
}

Dim dim_max(Sizes *sizes, Dim a, Dim b) {
    return extreme(sizes, SIZE_LARGER, a, b);
}

Dim dim_broadcast(Sizes *sizes, Dim a, Dim b) {
    order(&a, &b);
    if (dim_is_static(a))
        return apply(SIZE_BROADCAST, a, b);
    if (a == b || dim_is_static(b))
        return b == 1 ? a : b;
    const Size *later = &sizes->items[size_index(b)];
    if (later->kind == SIZE_BROADCAST && (later->a == a || later->b == a))
        return b;
    return formula(sizes, SIZE_BROADCAST, a, b);
}

Dim dim_span(Sizes *sizes, const Shape *shape, int from, int to) {
    Dim product = 1;
    for (int axis = from; axis < to; axis++)
        product = dim_multiply(sizes, product, shape->dim[axis]);
    return product;
}

void sizes_evaluate(const Sizes *sizes, int64_t *real) {
    for (int index = 0; index < sizes->count; index++) {
        const Size *size = &sizes->items[index];
        if (size->kind == SIZE_LEAF)
            real[index] = dim_clamp(real[index]);
        else
            real[index] = apply(size->kind, dim_resolve(size->a, real), dim_resolve(size->b, real));
    }
}

Shape shape_resolve(const Shape *shape, const int64_t *real) {
    Shape resolved = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        resolved.dim[axis] = dim_resolve(shape->dim[axis], real);
    return resolved;
}
