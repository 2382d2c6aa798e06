/* Loop, Scan and SequenceMap. */
#include "onnx/formulas.h"
#include "onnx/operators.h"
#include "onnx/repetition.h"

/* It starts with no states and nothing to scan, but room for them. Its body is null on failure. */
static Repetition start_repetition(Lowering *l, Scanned **scanned) {
    const Attribute *body = required_attribute(l, "body", ATTRIBUTE_GRAPH);
    Repetition r = {.limit = DIM_LIMIT, .condition = b_scalar(l->b, DTYPE_BOOL, 1)};
    r.states = b_allocate(l->b, (size_t)l->input_count, sizeof(Operand));
    r.scanned = *scanned = b_allocate(l->b, (size_t)l->input_count, sizeof(Scanned));
    r.body = body && r.states && r.scanned ? body->graph : NULL;
    return r;
}

static void set_states(Lowering *l, const Repetition *r) {
    for (int i = 0; i < r->state_count; i++)
        set_operand(l, i, r->states[i]);
}

/* As in ONNX Runtime, the body's condition counts even where the node has none. */
static Value *lower_loop(Lowering *l) {
    Scanned *scanned;
    Repetition r = start_repetition(l, &scanned);
    r.is_loop = true;
    if (has_input(l, 0))
        r.limit = dim_input(l, 0);
    if (has_input(l, 1))
        r.condition = scalar_input(l, 1);
    if (!REQUIRE(l, dtype_of(r.condition) == DTYPE_BOOL,
                 "expected a bool as the condition, found %s", dtype_name(dtype_of(r.condition))) ||
        !r.body)
        return NULL;
    for (int i = 2; i < l->input_count; i++)
        r.states[r.state_count++] =
            has_input(l, i) ? *input_operand(l, i) : (Operand){.tensor = input(l, i)};
    if (!repeat_body(l, &r))
        return NULL;
    set_states(l, &r);
    for (int i = 0; i < r.result_count; i++)
        if (r.results[i])
            set_output(l, r.state_count + i, sequence_join(l, r.results[i], 0, true));
    return NULL;
}

/* ---- Scan ---- */

/* One of `count` numbers in an attribute, which are 0 if it is absent. */
static int64_t listed_int(Lowering *l, const char *name, int index, int count) {
    const Attribute *list = find_attribute(l, name, ATTRIBUTE_INTS);
    bool is_listed = list && REQUIRE(l, list->count == count, "expected %d %s, found %d", count,
                                     name, list->count);
    return is_listed ? list->ints[index] : 0;
}

static bool is_reversed(Lowering *l, const char *name, int index, int count) {
    int64_t direction = listed_int(l, name, index, count);
    REQUIRE(l, direction == 0 || direction == 1, "expected %s of 0 or 1, found %" PRId64, name,
            direction);
    return direction == 1;
}

static Value *reversed(Builder *b, Value *x, int axis) {
    Dim start[MAX_RANK] = {0};
    int64_t step[MAX_RANK];
    for (int other = 0; other < MAX_RANK; other++)
        step[other] = other == axis ? -1 : 1;
    start[axis] = dim_add(b->sizes, dim_of(x, axis), -1);
    return dim_of(x, axis) == 0 ? x : b_slice(b, x, start, step, shape_of(x));
}

/* The inputs from `first` on are the states, and then those to scan. */
static Repetition start_scan(Lowering *l, int first, Scanned **scanned) {
    Repetition r = start_repetition(l, scanned);
    int64_t count = required_int(l, "num_scan_inputs");
    if (!REQUIRE(l, count >= 1 && count <= l->input_count - first,
                 "expected num_scan_inputs from 1 to %d, found %" PRId64, l->input_count - first,
                 count))
        return (Repetition){0};
    r.scanned_count = (int)count;
    r.state_count = l->input_count - first - r.scanned_count;
    return r;
}

static void match_length(Lowering *l, Dim *length, const Value *x, int axis, const char *what) {
    REQUIRE_SHAPE(l, *length == DIM_LIMIT || dim_may_equal(*length, dim_of(x, axis)),
                  "expected %s of %" PRId64 " along axis %d, found %s", what, *length, axis,
                  SHAPE_OF(x));
    *length = *length == DIM_LIMIT || dim_is_static(dim_of(x, axis)) ? dim_of(x, axis) : *length;
}

/* Adds one sample's part to each output of opset 8. */
static void scan_sample(Lowering *l, Dim sample, Dim length, Dim longest, ValueList *outputs) {
    Builder *b = l->b;
    Scanned *scanned;
    Repetition r = start_scan(l, 1, &scanned);
    if (!r.body)
        return;
    r.limit = length;
    for (int i = 0; i < r.state_count; i++)
        r.states[i].tensor = b_entry(b, input(l, 1 + i), 0, sample);
    for (int i = 0; i < r.scanned_count; i++) {
        Value *x = b_entry(b, input(l, 1 + r.state_count + i), 0, sample);
        scanned[i] = (Scanned){{.tensor = b_slice_axis(b, x, 0, 0, length)},
                               .reverse = is_reversed(l, "directions", i, r.scanned_count)};
    }
    if (!repeat_body(l, &r))
        return;
    for (int i = 0; i < l->node->output_count; i++) {
        if (!wants_output(l, i))
            continue;
        Value *part = i < r.state_count
                          ? operand_tensor(b, &r.states[i])
                          : b_pad_axis(b, sequence_join(l, r.results[i - r.state_count], 0, true),
                                       0, 0, longest, 0);
        if (REQUIRE(l, part, "output %d of the body is not a tensor", i))
            value_list_add(l, &outputs[i], part);
    }
}

/* Each input has the batch first, and each sample a length of its own. Zeros follow its results. */
static Value *lower_batched_scan(Lowering *l) {
    Builder *b = l->b;
    Scanned *scanned;
    Repetition r = start_scan(l, 1, &scanned);
    Dim batch = DIM_LIMIT, longest = DIM_LIMIT;
    for (int i = 1; r.body && i < l->input_count; i++) {
        Value *x = input(l, i);
        require_rank(l, x, i > r.state_count ? 2 : 1, MAX_RANK, "an input");
        match_length(l, &batch, x, 0, "a batch");
        if (i > r.state_count)
            match_length(l, &longest, x, 1, "a length");
    }
    int count = 0;
    const Dim *lengths = has_input(l, 0) ? long_dims_input(l, 0, &count) : NULL;
    ValueList *outputs = b_allocate(b, (size_t)l->node->output_count, sizeof *outputs);
    if (!outputs || !require_static(l, batch, "the batch size") ||
        !REQUIRE_SHAPE(l, batch > 0, "the batch is empty") ||
        !REQUIRE_SUPPORT(l, batch <= MAX_PARTS, "weft allows at most %d samples", MAX_PARTS) ||
        !REQUIRE_SHAPE(l, !lengths || count == batch,
                       "expected %" PRId64 " sequence_lens, found %d", batch, count))
        return NULL;
    for (Dim sample = 0; sample < batch && !b->failed; sample++)
        scan_sample(l, sample, lengths ? lengths[sample] : longest, longest, outputs);
    for (int i = 0; i < l->node->output_count; i++)
        if (outputs[i].count > 0)
            set_output(l, i,
                       sequence_join(l, sequence_of(l, outputs[i].at, outputs[i].count), 0, true));
    return NULL;
}

static Value *lower_scan(Lowering *l) {
    if (l->opset < 9)
        return lower_batched_scan(l);
    Scanned *scanned;
    Repetition r = start_scan(l, 0, &scanned);
    if (!r.body)
        return NULL;
    for (int i = 0; i < r.state_count; i++)
        r.states[i].tensor = input(l, i);
    for (int i = 0; i < r.scanned_count; i++) {
        Value *x = input(l, r.state_count + i);
        int axis = b_axis(l->b, listed_int(l, "scan_input_axes", i, r.scanned_count), rank_of(x));
        match_length(l, &r.limit, x, axis, "a length");
        scanned[i] = (Scanned){
            {.tensor = x}, axis, is_reversed(l, "scan_input_directions", i, r.scanned_count)};
    }
    if (!repeat_body(l, &r))
        return NULL;
    set_states(l, &r);
    for (int i = 0; i < r.result_count; i++) {
        if (!r.results[i])
            continue;
        int64_t axis = listed_int(l, "scan_output_axes", i, r.result_count);
        Value *y = sequence_join(l, r.results[i], axis, true);
        if (is_reversed(l, "scan_output_directions", i, r.result_count))
            y = reversed(l->b, y, b_axis(l->b, axis, rank_of(y)));
        set_output(l, r.state_count + i, y);
    }
    return NULL;
}

/* ---- SequenceMap ---- */

/* A sequence among the inputs gives the body one item, and a tensor all of itself. */
static Value *lower_sequence_map(Lowering *l) {
    Scanned *scanned;
    Repetition r = start_repetition(l, &scanned);
    if (!REQUIRE(l, has_input(l, 0) && input_operand(l, 0)->sequence,
                 "expected a sequence as input 0") ||
        !r.body)
        return NULL;
    r.maps = true;
    r.limit = sequence_length(input_operand(l, 0)->sequence);
    for (; r.scanned_count < l->input_count; r.scanned_count++) {
        int i = r.scanned_count;
        const Sequence *sequence = has_input(l, i) ? input_operand(l, i)->sequence : NULL;
        scanned[i] = (Scanned){{sequence ? NULL : input(l, i), .sequence = sequence}, NOT_SCANNED};
        REQUIRE_SHAPE(l, !sequence || dim_may_equal(sequence_length(sequence), r.limit),
                      "expected %" PRId64 " items in input %d, found %" PRId64, r.limit, i,
                      sequence_length(sequence));
    }
    if (repeat_body(l, &r))
        for (int i = 0; i < r.result_count; i++)
            set_operand(l, i, (Operand){.sequence = r.results[i]});
    return NULL;
}

const Operator loop_operators[] = {
    {"Loop", 1, VARIADIC, lower_loop},
    {"Scan", 8, VARIADIC, lower_scan},
    {"SequenceMap", 17, VARIADIC, lower_sequence_map},
    {0},
};
