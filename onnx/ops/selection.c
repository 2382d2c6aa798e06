/* Operators that pick elements by their values. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

static Value *lower_nonzero(Lowering *l) {
    /* ONNX Runtime treats a scalar as a vector of one element. */
    Value *x = input(l, 0);
    if (rank_of(x) == 0)
        x = b_raise_rank(l->b, x, 1);
    return b_transpose(l->b, b_nonzero(l->b, x), (int[]){1, 0});
}

static Value *lower_compress(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    Value *condition = input(l, 1);
    require_rank(l, condition, 1, 1, "a condition");
    if (!has_attribute(l, "axis"))
        x = b_merge_axes(b, x, 0, rank_of(x));
    Attrs attrs = {.axis = axis_attribute(l, 0, rank_of(x))};
    Dim length = dim_min(l->sizes, dim_of(condition, 0), dim_of(x, attrs.axis));
    Value *kept = b_nonzero(b, b_slice_axis(b, condition, 0, 0, length));
    return b_op(b, OP_GATHER, &attrs, VALUES(x, kept));
}

static Value *lower_top_k(Lowering *l) {
    Value *x = input(l, 0);
    Attrs attrs = {.shape = shape_of(x),
                   .axis = axis_attribute(l, -1, rank_of(x)),
                   .combine = int_attribute(l, "largest", 1) ? COMBINE_MAX : COMBINE_MIN};
    attrs.shape.dim[attrs.axis] = l->opset < 10 ? required_int(l, "k") : dim_input(l, 1);
    Node *node = b_node(l->b, OP_TOP_K, &attrs, VALUES(x));
    if (l->b->failed)
        return NULL;
    set_output(l, 1, &node->outputs[1]);
    return &node->outputs[0];
}

static Value *lower_non_max_suppression(Lowering *l) {
    Builder *b = l->b;
    Value *boxes = input(l, 0);
    Value *scores = input(l, 1);
    require_rank(l, scores, 3, 3, "scores");
    Dim limit = has_input(l, 2) ? dim_max(l->sizes, dim_input(l, 2), 0) : 0;
    limit = dim_min(l->sizes, limit, dim_of(scores, 2));
    Value *overlap = has_input(l, 3) ? scalar_input(l, 3) : b_scalar(b, DTYPE_F32, 0);
    Value *least_score = has_input(l, 4) ? scalar_input(l, 4) : NULL;
    Attrs attrs = {.shape = SHAPE(dim_of(scores, 0), dim_of(scores, 1), limit),
                   .center_boxes = int_attribute(l, "center_point_box", 0) != 0};
    Value *kept = b_op(b, OP_NMS, &attrs, VALUES(boxes, scores, overlap, least_score));

    /* A row of `places` is (picture, class, rank among the kept); the box replaces the rank. */
    Value *places = b_nonzero(b, b_binary(b, FN_LESS_EQUAL, b_like(b, kept, 0), kept));
    Value *chosen = b_cast(b, b_op(b, OP_GATHER, &(Attrs){0}, VALUES(kept, places)), DTYPE_I64);
    Value *groups = b_slice_axis(b, places, 1, 0, 2);
    return b_concat(b, VALUES(groups, b_insert_axis(b, chosen, 1)), 1);
}

/* ---- Unique ---- */

/* The positions of a vector's elements in rising order. Equal ones keep their order. */
static Value *rising_order(Builder *b, Value *vector) {
    Attrs attrs = {.shape = shape_of(vector), .combine = COMBINE_MIN};
    Node *node = b_node(b, OP_TOP_K, &attrs, VALUES(vector));
    return b->failed ? vector : &node->outputs[1];
}

/* Sorts by each column in turn, from the last. */
static Value *lexical_order(Builder *b, Value *rows) {
    Value *order = b_iota(b, SHAPE(dim_of(rows, 0)), 0);
    for (Dim column = dim_of(rows, 1) - 1; column >= 0 && !b->failed; column--) {
        Value *keys = b_take(b, b_entry(b, rows, 1, column), order, 0);
        order = b_take(b, order, rising_order(b, keys), 0);
    }
    return order;
}

/* 1 for each row that differs from the one before it, and for the first. */
static Value *run_starts(Builder *b, Value *rows) {
    Value *positions = b_iota(b, SHAPE(dim_of(rows, 0)), 0);
    Value *previous = b_take(b, rows, b_with(b, FN_SUB, positions, 1), 0);
    Value *same = b_reduce(b, COMBINE_MIN, b_binary(b, FN_EQUAL, rows, previous), 1U << 1);
    Value *differs = b_unary(b, FN_NOT, b_remove_axes(b, same, 1U << 1));
    return b_cast(b, b_binary(b, FN_OR, differs, b_with(b, FN_EQUAL, positions, 0)), DTYPE_I64);
}

/* A vector of `length` sums: each number is added at its place. */
static Value *add_at(Builder *b, Dim length, Value *places, Value *numbers) {
    Value *zeros = b_filled(b, DTYPE_I64, SHAPE(length), 0);
    return b_op(b, OP_SCATTER_ELEMENTS, &(Attrs){.combine = COMBINE_SUM},
                VALUES(zeros, places, numbers));
}

static Value *lower_unique(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    if (!has_attribute(l, "axis"))
        x = b_merge_axes(b, x, 0, rank_of(x));
    int axis = axis_attribute(l, 0, rank_of(x));
    Value *rows = b_merge_axes(b, b_move_axis(b, x, axis, 0), 1, rank_of(x));
    if (!require_static(l, dim_of(rows, 1), "the size of a slice") ||
        !REQUIRE_SUPPORT(l, dim_of(rows, 1) <= MAX_PARTS,
                         "weft allows slices of at most %d elements", MAX_PARTS))
        return NULL;
    if (dtype_of(rows) == DTYPE_BOOL)
        rows = b_cast(b, rows, DTYPE_U8);
    Value *order = lexical_order(b, rows);
    Value *starts = run_starts(b, b_take(b, rows, order, 0));
    Value *firsts = b_op(b, OP_GATHER, &(Attrs){0}, VALUES(order, b_nonzero(b, starts)));
    Dim count = dim_of(firsts, 0);
    Value *runs = b_op(b, OP_SCAN, &(Attrs){.combine = COMBINE_SUM}, VALUES(starts));
    Value *inverse = add_at(b, dim_of(rows, 0), order, b_with(b, FN_SUB, runs, 1));
    if (!int_attribute(l, "sorted", 1)) {
        Value *appearance = rising_order(b, firsts);
        firsts = b_take(b, firsts, appearance, 0);
        inverse = b_take(b, rising_order(b, appearance), inverse, 0);
    }
    set_output(l, 1, firsts);
    set_output(l, 2, inverse);
    set_output(l, 3, add_at(b, count, inverse, b_filled(b, DTYPE_I64, shape_of(inverse), 1)));
    return b_take(b, x, firsts, axis);
}

const Operator selection_operators[] = {
    {"Compress", 9, 2, lower_compress}, {"NonMaxSuppression", 10, 5, lower_non_max_suppression},
    {"NonZero", 9, 1, lower_nonzero},   {"TopK", 1, 2, lower_top_k},
    {"Unique", 11, 1, lower_unique},    {0},
};
