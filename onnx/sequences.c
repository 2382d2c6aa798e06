#include "onnx/sequences.h"

#include "onnx/formulas.h"

#include <string.h>

/* With "?" for what varies. */
static ShapeText pattern_text(const Shape *shape) {
    ShapeText result = shape_text(shape);
    for (char *minus; (minus = strchr(result.text, '-'));) {
        *minus = '?';
        memmove(minus + 1, minus + 2, strlen(minus + 1));
    }
    return result;
}

bool widen_type(Lowering *l, Type *type, const Type *other) {
    if (type->dtype == DTYPE_NONE || other->dtype == DTYPE_NONE) {
        *type = type->dtype == DTYPE_NONE ? *other : *type;
        return other->dtype != DTYPE_NONE;
    }
    if (!REQUIRE_AS(type->dtype != other->dtype ? STATUS_BAD_MODEL : STATUS_UNSUPPORTED, l,
                    type->dtype == other->dtype && type->shape.rank == other->shape.rank,
                    "found %s %s and %s %s, which must agree in type and rank",
                    dtype_name(type->dtype), pattern_text(&type->shape).text,
                    dtype_name(other->dtype), pattern_text(&other->shape).text))
        return false;
    bool changed = false;
    for (int axis = 0; axis < type->shape.rank; axis++) {
        Dim *dim = &type->shape.dim[axis];
        if (*dim != VARIES && *dim != other->shape.dim[axis]) {
            *dim = VARIES;
            changed = true;
        }
    }
    return changed;
}

static bool varies(const Shape *item) {
    for (int axis = 0; axis < item->rank; axis++)
        if (item->dim[axis] == VARIES)
            return true;
    return false;
}

/* ---- Making them ---- */

static const Sequence *keep(Lowering *l, Sequence sequence) {
    static const Sequence empty;
    Sequence *kept = b_allocate(l->b, 1, sizeof *kept);
    if (!kept)
        return &empty;
    *kept = sequence;
    return kept;
}

const Sequence *sequence_of(Lowering *l, Value **items, int length) {
    return keep(l, (Sequence){length, items});
}

static Value *shape_row(Builder *b, const Shape *shape) {
    Value *parts[] = {b_sizes(b, (Dim[]){shape->rank}, 1), b_sizes(b, shape->dim, shape->rank)};
    return b_concat(b, parts, shape->rank > 0 ? 2 : 1, 0);
}

const Sequence *sequence_packed(Lowering *l, Value *elements, Value *shapes, Dim length,
                                Shape item) {
    Builder *b = l->b;
    Shape table = SHAPE(length, 1 + item.rank);
    shapes = shapes ? b_reshape(b, shapes, table) : b_broadcast(b, shape_row(b, &item), table);
    return keep(l, (Sequence){.elements = elements, .shapes = shapes, .item = item});
}

Type sequence_item_type(Lowering *l, const Sequence *sequence) {
    if (sequence->shapes)
        return (Type){.dtype = dtype_of(sequence->elements), .shape = sequence->item};
    Type type = {0};
    for (int i = 0; i < sequence->length; i++)
        widen_type(l, &type, &sequence->items[i]->type);
    return type;
}

bool sequence_can_pack(const Sequence *sequence) {
    for (int i = 1; i < sequence->length; i++)
        if (dtype_of(sequence->items[i]) != dtype_of(sequence->items[0]) ||
            rank_of(sequence->items[i]) != rank_of(sequence->items[0]))
            return false;
    return sequence_length(sequence) != 0 || sequence->shapes;
}

static Value *flattened(Builder *b, Value *x) {
    return b_reshape(b, x, SHAPE(dim_span(b->sizes, &x->type.shape, 0, rank_of(x))));
}

static Value *join_vectors(Lowering *l, const ValueList *parts, DType dtype) {
    return parts->count > 0 ? b_concat(l->b, parts->at, parts->count, 0)
                            : b_filled(l->b, dtype, SHAPE(0), 0);
}

Value *list_elements(Lowering *l, const Sequence *list, DType dtype) {
    ValueList parts = {0};
    for (int i = 0; i < list->length; i++)
        value_list_add(l, &parts, flattened(l->b, list->items[i]));
    return join_vectors(l, &parts, dtype);
}

Value *list_shapes(Lowering *l, const Sequence *list) {
    ValueList rows = {0};
    for (int i = 0; i < list->length; i++)
        value_list_add(l, &rows, shape_row(l->b, &list->items[i]->type.shape));
    return join_vectors(l, &rows, DTYPE_I64);
}

const Sequence *sequence_pack(Lowering *l, const Sequence *sequence, Type item) {
    if (sequence->shapes)
        return sequence_packed(l, sequence->elements, sequence->shapes, sequence_length(sequence),
                               item.shape);
    REQUIRE_SHAPE(l, item.dtype != DTYPE_NONE, "the sequence is empty");
    return sequence_packed(l, list_elements(l, sequence, item.dtype),
                           varies(&item.shape) ? list_shapes(l, sequence) : NULL, sequence->length,
                           item.shape);
}

static const Sequence *packed_as_it_is(Lowering *l, const Sequence *sequence) {
    return sequence_pack(l, sequence, sequence_item_type(l, sequence));
}

const Sequence *sequence_append(Lowering *l, const Sequence *first, const Sequence *second) {
    if (!first->shapes && first->length == 0)
        return second;
    Builder *b = l->b;
    Type item = sequence_item_type(l, first), other = sequence_item_type(l, second);
    widen_type(l, &item, &other);
    first = sequence_pack(l, first, item);
    second = sequence_pack(l, second, item);
    if (b->failed)
        return first;
    Value *shapes = b_concat(b, VALUES(first->shapes, second->shapes), 0);
    return sequence_packed(l, b_concat(b, VALUES(first->elements, second->elements), 0), shapes,
                           dim_of(shapes, 0), item.shape);
}

/* ---- Positions in packed ones ---- */

static Dim read_length(Builder *b, Value *scalar) {
    const int64_t *known = b_known(b, scalar);
    return known ? dim_clamp(*known) : b_read_size(b, scalar, true);
}

/* The elements of the first `count` items, which may be an int64 scalar or a dimension's value. */
static Dim elements_before(Lowering *l, const Sequence *packed, Value *count) {
    Builder *b = l->b;
    Value *shapes = b_slice_axis(b, packed->shapes, 1, 1, packed->item.rank);
    Value *is_before = b_binary(b, FN_LESS, b_positions(b, dim_of(shapes, 0), 0, 2), count);
    Value *each = packed->item.rank > 0 ? b_reduce(b, COMBINE_PRODUCT, shapes, 2) : b_index(b, 1);
    return read_length(b, b_reduce(b, COMBINE_SUM, b_where(b, is_before, each, b_index(b, 0)), 3));
}

/* From 0 to below the length plus `beyond`. */
static Value *checked_position(Lowering *l, const Sequence *packed, Value *asked, int beyond) {
    Builder *b = l->b;
    REQUIRE(l, dtype_is(dtype_of(asked), FAMILY_INTEGER),
            "expected an integer as the position, found %s", dtype_name(dtype_of(asked)));
    asked = b_cast(b, asked, DTYPE_I64);
    Value *length = b_dim_value(b, sequence_length(packed)), *zero = b_index(b, 0);
    Value *position = b_where(b, b_binary(b, FN_LESS, asked, zero), b_add(b, asked, length), asked);
    Value *fits = b_binary(b, FN_AND, b_binary(b, FN_LESS_EQUAL, zero, position),
                           b_binary(b, FN_LESS, position, b_with(b, FN_ADD, length, beyond)));
    return require_in_run(l, fits, position, "the position is outside the sequence");
}

Value *sequence_at(Lowering *l, const Sequence *sequence, Value *position) {
    Builder *b = l->b;
    const Sequence *packed = packed_as_it_is(l, sequence);
    if (b->failed)
        return position;
    Shape shape = packed->item;
    if (!varies(&shape)) {
        Shape rows = SHAPE(sequence_length(packed), dim_span(l->sizes, &shape, 0, shape.rank));
        return b_reshape(b, b_take(b, b_reshape(b, packed->elements, rows), position, 0), shape);
    }
    position = checked_position(l, packed, position, 0);
    Value *row = b_take(b, packed->shapes, position, 0);
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dim[axis] == VARIES)
            shape.dim[axis] = read_length(b, b_entry(b, row, 0, 1 + axis));
    Value *part = b_slice_axis(b, packed->elements, 0, elements_before(l, packed, position),
                               dim_span(l->sizes, &shape, 0, shape.rank));
    return b_reshape(b, part, shape);
}

/* The items before a position, or those from it on. */
static const Sequence *cut_at(Lowering *l, const Sequence *packed, Value *position, bool from) {
    Builder *b = l->b;
    Dim items = read_length(b, position), elements = elements_before(l, packed, position);
    Dim length = from ? dim_subtract(l->sizes, sequence_length(packed), items) : items;
    Dim count = from ? dim_subtract(l->sizes, dim_of(packed->elements, 0), elements) : elements;
    return sequence_packed(l, b_slice_axis(b, packed->elements, 0, from ? elements : 0, count),
                           b_slice_axis(b, packed->shapes, 0, from ? items : 0, length), length,
                           packed->item);
}

const Sequence *sequence_insert(Lowering *l, const Sequence *sequence, Value *position,
                                Value *item) {
    Sequence single = {1, &item};
    const Sequence *inserted = packed_as_it_is(l, &single);
    if (!position || l->b->failed)
        return sequence_append(l, sequence, inserted);
    Type type = sequence_item_type(l, sequence);
    widen_type(l, &type, &item->type);
    const Sequence *packed = sequence_pack(l, sequence, type);
    if (l->b->failed)
        return packed;
    position = checked_position(l, packed, position, 1);
    const Sequence *head = sequence_append(l, cut_at(l, packed, position, false), inserted);
    return sequence_append(l, head, cut_at(l, packed, position, true));
}

const Sequence *sequence_erase(Lowering *l, const Sequence *sequence, Value *position) {
    const Sequence *packed = packed_as_it_is(l, sequence);
    if (l->b->failed)
        return packed;
    position = checked_position(l, packed, position, 0);
    const Sequence *head = cut_at(l, packed, position, false);
    return sequence_append(l, head, cut_at(l, packed, b_with(l->b, FN_ADD, position, 1), true));
}

/* ---- Joining ---- */

static Value *lengths_along(Builder *b, const Sequence *packed, int axis) {
    return b_entry(b, packed->shapes, 1, 1 + axis);
}

static Dim common_length(Lowering *l, const Sequence *packed, int axis) {
    Builder *b = l->b;
    Value *lengths = lengths_along(b, packed, axis);
    Value *longest = b_with(b, FN_MAX, b_reduce(b, COMBINE_MAX, lengths, 1), 0);
    Value *agree = b_binary(b, FN_LESS_EQUAL, longest, b_reduce(b, COMBINE_MIN, lengths, 1));
    const char *problem =
        arena_format(&b->unit->arena, "cannot join tensors that differ along axis %d", axis);
    return read_length(b, problem ? require_in_run(l, agree, longest, problem) : b_fail_memory(b));
}

/* Item i lies as [outer, lengths[i], inner]. Gives [outer, total]: where each run of `inner`
 * elements of the result comes from. */
static Value *interleaving(Builder *b, Value *lengths, Dim outer, Dim total) {
    Value *ends = b_op(b, OP_SCAN, &(Attrs){.combine = COMBINE_SUM}, VALUES(lengths));
    Value *zeros = b_filled(b, DTYPE_I64, SHAPE(dim_add(b->sizes, total, 1)), 0);
    Value *marks = b_op(b, OP_SCATTER_ELEMENTS, &(Attrs){.combine = COMBINE_SUM},
                        VALUES(zeros, ends, b_filled(b, DTYPE_I64, shape_of(ends), 1)));
    Value *owners = b_op(b, OP_SCAN, &(Attrs){.combine = COMBINE_SUM},
                         VALUES(b_slice_axis(b, marks, 0, 0, total)));
    Value *starts = b_take(b, b_subtract(b, ends, lengths), owners, 0);
    Value *within = b_subtract(b, b_positions(b, total, 0, 1), starts);
    Value *first_row = b_add(b, b_multiply(b, starts, b_dim_value(b, outer)), within);
    return b_add(b, first_row,
                 b_multiply(b, b_positions(b, outer, 0, 2), b_take(b, lengths, owners, 0)));
}

static Value *join_uneven(Lowering *l, const Sequence *packed, Shape shape, int axis) {
    Builder *b = l->b;
    Value *lengths = lengths_along(b, packed, axis);
    Dim total = shape.dim[axis] = read_length(b, b_reduce(b, COMBINE_SUM, lengths, 1));
    Dim outer = dim_span(l->sizes, &shape, 0, axis);
    if (outer == 1)
        return b_reshape(b, packed->elements, shape);
    Shape runs = SHAPE(dim_multiply(l->sizes, outer, total),
                       dim_span(l->sizes, &shape, axis + 1, shape.rank));
    Value *order = interleaving(b, lengths, outer, total);
    return b_reshape(b, b_take(b, b_reshape(b, packed->elements, runs), order, 0), shape);
}

static Value *join_packed(Lowering *l, const Sequence *packed, int axis, bool new_axis) {
    Builder *b = l->b;
    Shape item = packed->item, stack = SHAPE(sequence_length(packed));
    for (int other = 0; other < item.rank; other++)
        if (item.dim[other] == VARIES && (new_axis || other != axis))
            item.dim[other] = common_length(l, packed, other);
    if (varies(&item))
        return join_uneven(l, packed, item, axis);
    if (!REQUIRE_SUPPORT(l, item.rank < MAX_RANK, "the items would take more than %d axes",
                         MAX_RANK))
        return NULL;
    for (; stack.rank <= item.rank; stack.rank++)
        stack.dim[stack.rank] = item.dim[stack.rank - 1];
    Value *stacked = b_move_axis(b, b_reshape(b, packed->elements, stack), 0, axis);
    return new_axis || b->failed ? stacked : b_merge_axes(b, stacked, axis, axis + 2);
}

Value *sequence_join(Lowering *l, const Sequence *sequence, int64_t axis, bool new_axis) {
    Builder *b = l->b;
    if (!REQUIRE_SHAPE(l, sequence->shapes || sequence->length > 0, "the sequence is empty"))
        return b->poison;
    int rank = sequence->shapes ? sequence->item.rank : rank_of(sequence->items[0]);
    int along = b_axis(b, axis, rank + new_axis);
    if (sequence->shapes) {
        Value *joined = b->failed ? NULL : join_packed(l, sequence, along, new_axis);
        return joined ? joined : b->poison;
    }
    ValueList parts = {0};
    for (int i = 0; i < sequence->length; i++)
        value_list_add(l, &parts,
                       new_axis ? b_insert_axis(b, sequence->items[i], along) : sequence->items[i]);
    return b_concat(b, parts.at, parts.count, along);
}
