/* LinearAttention: a recurrence on one matrix for each head, unrolled over the tokens. */
#include "onnx/checks.h"
#include "onnx/formulas.h"
#include "onnx/heads.h"
#include "onnx/operators.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA, INPUTS };
enum { GATED = 1, DELTA = 2 };

/* As [B, H, T, D] in the working type; null if it is absent. */
static Value *heads_input(Lowering *l, int index, int64_t heads) {
    if (index > VALUE && !has_input(l, index))
        return NULL;
    Value *x = input(l, index);
    x = b_cast(l->b, x, working_type(dtype_of(input(l, QUERY))));
    return split_heads(l, x, index == BETA && dim_of(x, 2) == 1 ? 1 : heads);
}

/* The state is [B, H, key width, value width], and `x` has the token's part of each input. */
static Value *update_state(Builder *b, Value *state, Value *const *x) {
    Value *value = x[VALUE];
    if (x[DECAY])
        state = b_multiply(b, state, b_move_axis(b, x[DECAY], 2, 3));
    if (x[BETA])
        value = b_multiply(b, x[BETA], b_subtract(b, value, b_matmul(b, x[KEY], state)));
    return b_add(b, state, b_multiply(b, b_move_axis(b, x[KEY], 2, 3), value));
}

static Value *lower_linear_attention(Lowering *l) {
    static const Choice rules[] = {
        {"gated_delta", GATED | DELTA}, {"linear", 0}, {"gated", GATED}, {"delta", DELTA}, {0}};
    Builder *b = l->b;
    int rule = choice_attribute(l, "update_rule", rules);
    REQUIRE(l, has_input(l, DECAY) == !!(rule & GATED) && has_input(l, BETA) == !!(rule & DELTA),
            "expected decay exactly under a gated update_rule, and beta exactly under a delta one");
    int64_t heads = required_int(l, "kv_num_heads"), queries = required_int(l, "q_num_heads");
    if (!REQUIRE_SHAPE(l, heads > 0 && queries % heads == 0,
                       "%" PRId64 " query heads cannot share %" PRId64 " key heads", queries,
                       heads))
        return NULL;
    Value *all[INPUTS] = {heads_input(l, QUERY, queries)};
    Dim steps = dim_of(all[QUERY], 2);
    for (int i = KEY; i < INPUTS; i++) {
        all[i] = i == PAST_STATE ? NULL : heads_input(l, i, heads);
        REQUIRE_SHAPE(l, !all[i] || dim_may_equal(dim_of(all[i], 2), steps),
                      "expected input %d to have the query's %" PRId64 " tokens", i, steps);
    }
    all[DECAY] = all[DECAY] ? b_unary(b, FN_EXP, all[DECAY]) : NULL;
    Shape shape = SHAPE(dim_of(all[KEY], 0), heads, dim_of(all[KEY], 3), dim_of(all[VALUE], 3));
    Value *past = shaped_input(l, PAST_STATE, "past_state", shape.dim, shape.rank);
    DType working = dtype_of(all[QUERY]), dtype = dtype_of(input(l, QUERY));
    Value *state = past ? b_cast(b, past, working) : b_filled(b, working, shape, 0);
    if (!require_static(l, steps, "the number of tokens") ||
        !REQUIRE_SUPPORT(l, steps > 0 && steps <= MAX_PARTS,
                         "weft allows 1 to %d tokens, found %" PRId64, MAX_PARTS, steps))
        return NULL;

    /* The queries that share a state are the rows of one matrix. */
    Value *grouped = b_split_axis(b, all[QUERY], 1, heads, queries / heads);
    Value **outputs = b_allocate(b, (size_t)steps, sizeof *outputs);
    for (int time = 0; outputs && time < steps && !b->failed; time++) {
        Value *x[INPUTS] = {0};
        for (int i = KEY; i < INPUTS; i++)
            x[i] = all[i] ? b_slice_axis(b, all[i], 2, time, 1) : NULL;
        state = update_state(b, state, x);
        Value *y = b_matmul(b, b_entry(b, grouped, 3, time), state);
        outputs[time] = b_insert_axis(b, b_merge_axes(b, y, 1, 4), 1);
    }
    if (b->failed)
        return NULL;
    set_output(l, 1, b_cast(b, state, past ? dtype_of(past) : dtype));
    Value *y = b_concat(b, outputs, (int)steps, 1);
    return b_cast(b, b_with(b, FN_MUL, y, read_scale(l, all[QUERY])), dtype);
}

const Operator linear_attention_operators[] = {
    {"LinearAttention", 27, 6, lower_linear_attention},
    {0},
};
