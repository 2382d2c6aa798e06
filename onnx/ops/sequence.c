/* The operators on sequences. A list stays one for as long as the positions in it are known. */
#include "onnx/formulas.h"
#include "onnx/operators.h"
#include "onnx/sequences.h"

static const Sequence *sequence_input(Lowering *l, int index) {
    const Operand *operand = has_input(l, index) ? input_operand(l, index) : NULL;
    if (REQUIRE(l, operand && operand->sequence, "expected a sequence as input %d", index))
        return operand->sequence;
    return NULL;
}

/* Makes an output a sequence, and gives its items to be filled in. Null after a failure. */
static Value **sequence_output(Lowering *l, int index, int64_t length) {
    if (!REQUIRE_SUPPORT(l, length <= MAX_PARTS, "weft allows at most %d items in a sequence",
                         MAX_PARTS))
        return NULL;
    Sequence *sequence = b_allocate(l->b, 1, sizeof *sequence);
    Value **items = b_allocate(l->b, (size_t)length, sizeof *items);
    if (!sequence || !items)
        return NULL;
    *sequence = (Sequence){(int)length, items};
    set_operand(l, index, (Operand){.sequence = sequence});
    return items;
}

/* Whether only the run tells the sequence's length, or the position in an input. */
static bool needs_packing(Lowering *l, const Sequence *sequence, int index) {
    if (sequence->shapes || !has_input(l, index))
        return sequence->shapes;
    Dim position = 0;
    bool is_known = b_traces(l->b, scalar_input(l, index), &position, 1) && dim_is_static(position);
    return !is_known && sequence_can_pack(sequence);
}

static Value *give_sequence(Lowering *l, const Sequence *sequence) {
    set_operand(l, 0, (Operand){.sequence = sequence});
    return NULL;
}

/* The position in an input, from 0 to `last`, which is also the default. */
static int position_input(Lowering *l, int index, const Sequence *sequence, int last) {
    int64_t asked = has_input(l, index) ? known_int(l, index, "the position") : last;
    int64_t position = asked < 0 ? asked + sequence->length : asked;
    REQUIRE_SHAPE(l, position >= 0 && position <= last,
                  "position %" PRId64 " is outside a sequence of %d", asked, sequence->length);
    return l->b->failed ? 0 : (int)position;
}

static Value *lower_sequence_construct(Lowering *l) {
    Value **items = sequence_output(l, 0, l->input_count);
    for (int i = 0; items && i < l->input_count; i++)
        items[i] = input(l, i);
    return NULL;
}

static Value *lower_sequence_length(Lowering *l) {
    const Sequence *sequence = sequence_input(l, 0);
    return sequence ? b_dim_value(l->b, sequence_length(sequence)) : NULL;
}

static Value *lower_sequence_at(Lowering *l) {
    const Sequence *sequence = sequence_input(l, 0);
    Value *asked = scalar_input(l, 1);
    if (sequence && needs_packing(l, sequence, 1))
        return sequence_at(l, sequence, asked);
    int position = sequence ? position_input(l, 1, sequence, sequence->length - 1) : 0;
    return sequence && !l->b->failed ? sequence->items[position] : NULL;
}

static Value *lower_sequence_insert(Lowering *l) {
    const Sequence *old = sequence_input(l, 0);
    if (!old)
        return NULL;
    if (needs_packing(l, old, 2))
        return give_sequence(
            l, sequence_insert(l, old, has_input(l, 2) ? scalar_input(l, 2) : NULL, input(l, 1)));
    int position = position_input(l, 2, old, old->length);
    Value **items = sequence_output(l, 0, old->length + 1);
    for (int i = 0; items && i <= old->length; i++)
        items[i] = i == position ? input(l, 1) : old->items[i < position ? i : i - 1];
    return NULL;
}

static Value *lower_sequence_erase(Lowering *l) {
    const Sequence *old = sequence_input(l, 0);
    if (!old)
        return NULL;
    if (needs_packing(l, old, 1))
        return give_sequence(
            l, sequence_erase(l, old, has_input(l, 1) ? scalar_input(l, 1) : b_index(l->b, -1)));
    int position = position_input(l, 1, old, old->length - 1);
    Value **items = sequence_output(l, 0, old->length - 1);
    for (int i = 0; items && i < old->length - 1; i++)
        items[i] = old->items[i < position ? i : i + 1];
    return NULL;
}

/* The axis has a run-time size. */
static void split_into_entries(Lowering *l, Value *x, int axis, bool keep_axis) {
    Builder *b = l->b;
    Shape item = {0};
    for (int other = 0; other < rank_of(x); other++)
        if (other != axis || keep_axis)
            item.dim[item.rank++] = other == axis ? 1 : dim_of(x, other);
    Value *elements = b_merge_axes(b, b_move_axis(b, x, axis, 0), 0, rank_of(x));
    give_sequence(l, sequence_packed(l, elements, NULL, dim_of(x, axis), item));
}

static void split_evenly(Lowering *l, Value *x, int axis) {
    bool stated = has_input(l, 1);
    int64_t length = stated ? known_int(l, 1, "the parts' length") : 1;
    Dim total = dim_of(x, axis);
    bool keep_axis = stated || int_attribute(l, "keepdims", 1);
    if (length == 1 && !dim_is_static(total)) {
        split_into_entries(l, x, axis, keep_axis);
        return;
    }
    if (!require_static(l, total, "the length of a sequence") ||
        !REQUIRE_SHAPE(l, length > 0, "expected a positive split, found %" PRId64, length))
        return;
    int64_t count = divide_up(total, length);
    Value **items = sequence_output(l, 0, count);
    for (int64_t i = 0; items && i < count; i++)
        items[i] =
            keep_axis ? b_slice_axis(l->b, x, axis, i * length, min_int(length, total - i * length))
                      : b_entry(l->b, x, axis, i);
}

static Value *lower_split_to_sequence(Lowering *l) {
    Value *x = input(l, 0);
    int axis = axis_attribute(l, 0, rank_of(x));
    if (!has_input(l, 1) || rank_of(input(l, 1)) == 0) {
        split_evenly(l, x, axis);
        return NULL;
    }
    int count = 0;
    const Dim *lengths = long_dims_input(l, 1, &count);
    Value **items = sequence_output(l, 0, count);
    if (lengths && items)
        split_into(l, x, axis, lengths, count, items);
    return NULL;
}

static Value *lower_concat_from_sequence(Lowering *l) {
    Builder *b = l->b;
    const Sequence *sequence = sequence_input(l, 0);
    if (!sequence)
        return NULL;
    Value *length = b_dim_value(b, sequence_length(sequence));
    Value *checked = require_in_run(l, b_binary(b, FN_LESS, b_index(b, 0), length), length,
                                    "the sequence is empty");
    if (checked != length && !b->failed)
        sequence = sequence_packed(l, sequence->elements, sequence->shapes,
                                   b_read_size(b, checked, true), sequence->item);
    return sequence_join(l, sequence, required_int(l, "axis"), int_attribute(l, "new_axis", 0));
}

const Operator sequence_operators[] = {
    {"ConcatFromSequence", 11, 1, lower_concat_from_sequence},
    {"SequenceAt", 11, 2, lower_sequence_at},
    {"SequenceConstruct", 11, VARIADIC, lower_sequence_construct},
    {"SequenceEmpty", 11, 0, lower_sequence_construct},
    {"SequenceErase", 11, 2, lower_sequence_erase},
    {"SequenceInsert", 11, 3, lower_sequence_insert},
    {"SequenceLength", 11, 1, lower_sequence_length},
    {"SplitToSequence", 11, 2, lower_split_to_sequence},
    {0},
};
