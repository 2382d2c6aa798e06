/* LinearAttention: a recurrence on one matrix for each head. */
#include "onnx/checks.h"
#include "onnx/formulas.h"
#include "onnx/heads.h"
#include "onnx/operators.h"
#include "onnx/recurrence.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA, INPUTS };
enum { GATED = 1, DELTA = 2 };

/* As [B, T, H, rows, D] in the working type, or null. Queries that share a head are its rows. */
static Value *series_input(Lowering *l, int index, int64_t heads, int64_t rows) {
    if (index == PAST_STATE || (index > VALUE && !has_input(l, index)))
        return NULL;
    const Value *query = input(l, QUERY);
    Value *x = b_cast(l->b, input(l, index), working_type(dtype_of(query)));
    shaped_input(l, index, "an input", DIMS(dim_of(query, 0), dim_of(query, 1), dim_of(x, 2)));
    heads = index == BETA && dim_of(x, 2) == 1 ? 1 : heads;
    x = b_move_axis(l->b, split_heads(l, x, heads * rows), 1, 2);
    return b_split_axis(l->b, index == DECAY ? b_unary(l->b, FN_EXP, x) : x, 2, heads, rows);
}

/* The state is [B, H, key width, value width]. */
static Value *take_token(Lowering *l, const void *context, Value *const *x, Value **state) {
    (void)context;
    Builder *b = l->b;
    Value *value = x[VALUE];
    if (x[DECAY])
        *state = b_multiply(b, *state, b_move_axis(b, x[DECAY], 2, 3));
    if (x[BETA])
        value = b_multiply(b, x[BETA], b_subtract(b, value, b_matmul(b, x[KEY], *state)));
    *state = b_add(b, *state, b_multiply(b, b_move_axis(b, x[KEY], 2, 3), value));
    return b_merge_axes(b, b_matmul(b, x[QUERY], *state), 1, 4);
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
    Recurrence r = {take_token, .axis = 1};
    for (int i = 0; i < INPUTS; i++)
        r.series[i] = series_input(l, i, heads, i == QUERY ? queries / heads : 1);
    const Value *key = r.series[KEY];
    Shape shape = SHAPE(dim_of(key, 0), heads, dim_of(key, 4), dim_of(r.series[VALUE], 4));
    Value *past = shaped_input(l, PAST_STATE, "past_state", shape.dim, shape.rank);
    DType dtype = dtype_of(input(l, QUERY));
    r.states[0] = past ? b_cast(b, past, dtype_of(key)) : b_filled(b, dtype_of(key), shape, 0);
    Value *y = run_steps(l, &r);
    set_output(l, 1, b_cast(b, r.states[0], past ? dtype_of(past) : dtype));
    return b_cast(b, b_with(b, FN_MUL, y, read_scale(l, key)), dtype);
}

const Operator linear_attention_operators[] = {
    {"LinearAttention", 27, 6, lower_linear_attention},
    {0},
};
