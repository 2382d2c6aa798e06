/* Sequences, as lists of a length that is known while lowering. None reaches the core graph. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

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
    return sequence ? b_index(l->b, sequence->length) : NULL;
}

static Value *lower_sequence_at(Lowering *l) {
    const Sequence *sequence = sequence_input(l, 0);
    input(l, 1);
    int position = sequence ? position_input(l, 1, sequence, sequence->length - 1) : 0;
    return sequence && !l->b->failed ? sequence->items[position] : NULL;
}

static Value *lower_sequence_insert(Lowering *l) {
    const Sequence *old = sequence_input(l, 0);
    if (!old)
        return NULL;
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
    int position = position_input(l, 1, old, old->length - 1);
    Value **items = sequence_output(l, 0, old->length - 1);
    for (int i = 0; items && i < old->length - 1; i++)
        items[i] = old->items[i < position ? i : i + 1];
    return NULL;
}

static void split_evenly(Lowering *l, Value *x, int axis) {
    bool stated = has_input(l, 1);
    int64_t length = stated ? known_int(l, 1, "the parts' length") : 1;
    Dim total = dim_of(x, axis);
    if (!require_static(l, total, "the length of a sequence") ||
        !REQUIRE_SHAPE(l, length > 0, "expected a positive split, found %" PRId64, length))
        return;
    bool keep_axis = stated || int_attribute(l, "keepdims", 1);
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
    if (!sequence || !REQUIRE_SHAPE(l, sequence->length > 0, "the sequence is empty"))
        return NULL;
    bool stack = int_attribute(l, "new_axis", 0);
    int axis = b_axis(b, required_int(l, "axis"), rank_of(sequence->items[0]) + stack);
    Value **parts = b_allocate(b, (size_t)sequence->length, sizeof *parts);
    if (!parts)
        return NULL;
    for (int i = 0; i < sequence->length; i++)
        parts[i] = stack ? b_insert_axis(b, sequence->items[i], axis) : sequence->items[i];
    return b_concat(b, parts, sequence->length, axis);
}

/* A sequence among SequenceMap's inputs gives the body one item, and a tensor all of itself. */
static Operand mapped_operand(Lowering *l, int index, int item, int length) {
    const Sequence *sequence = has_input(l, index) ? input_operand(l, index)->sequence : NULL;
    if (!sequence)
        return (Operand){.tensor = input(l, index)};
    if (!REQUIRE_SHAPE(l, sequence->length == length, "expected %d items in input %d, found %d",
                       length, index, sequence->length))
        return (Operand){0};
    return (Operand){.tensor = sequence->items[item]};
}

static Value *lower_sequence_map(Lowering *l) {
    const Sequence *first = sequence_input(l, 0);
    const Attribute *body = required_attribute(l, "body", ATTRIBUTE_GRAPH);
    int output_count = l->node->output_count;
    if (!first || !body ||
        !REQUIRE(l,
                 body->graph->input_count == l->node->input_count &&
                     body->graph->output_count == output_count,
                 "the body's inputs and outputs do not match the node's"))
        return NULL;
    Operand *inputs = subgraph_inputs(l, body->graph);
    Operand *outputs = b_allocate(l->b, (size_t)output_count, sizeof *outputs);
    Value ***results = b_allocate(l->b, (size_t)output_count, sizeof *results);
    for (int i = 0; results && i < output_count; i++)
        results[i] = sequence_output(l, i, first->length);
    for (int item = 0; results && item < first->length && !l->b->failed; item++) {
        for (int i = 0; i < l->input_count; i++)
            inputs[i] = mapped_operand(l, i, item, first->length);
        inline_graph(l, body->graph, inputs, outputs);
        for (int i = 0; i < output_count; i++) {
            results[i][item] = operand_tensor(l->b, &outputs[i]);
            REQUIRE(l, results[i][item], "output %d of the body is not a tensor", i);
        }
    }
    return NULL;
}

const Operator sequence_operators[] = {
    {"ConcatFromSequence", 11, 1, lower_concat_from_sequence},
    {"SequenceAt", 11, 2, lower_sequence_at},
    {"SequenceConstruct", 11, VARIADIC, lower_sequence_construct},
    {"SequenceEmpty", 11, 0, lower_sequence_construct},
    {"SequenceErase", 11, 2, lower_sequence_erase},
    {"SequenceInsert", 11, 3, lower_sequence_insert},
    {"SequenceLength", 11, 1, lower_sequence_length},
    {"SequenceMap", 17, VARIADIC, lower_sequence_map},
    {"SplitToSequence", 11, 2, lower_split_to_sequence},
    {0},
};
