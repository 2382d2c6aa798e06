/* Softmax, and attention, which is built around one. */
#include "kernels/portable/bodies/elements.h"
#include "kernels/portable/instruction.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/rows.h"
#include "kernels/portable/walk.h"

/* In place. If one result is NaN, all are. */
static void softmax_of(double *x, int64_t count, bool logarithm) {
    double highest = -INFINITY, total = 0;
    for (int64_t i = 0; i < count; i++)
        highest = x[i] > highest ? x[i] : highest;
    for (int64_t i = 0; i < count; i++) {
        double power = exp(x[i] - highest);
        x[i] = logarithm ? x[i] - highest : power;
        total += power;
    }
    double log_total = log(total);
    for (int64_t i = 0; i < count; i++)
        x[i] = logarithm ? x[i] - log_total : x[i] / total;
}

static void softmax_lines(const Work *work, int64_t begin, int64_t end) {
    const Lines *lines = work->state;
    DType dtype = work->inputs[0].dtype;
    double *values = work->memory;
    for (int64_t line = begin; line < end; line++) {
        int64_t start = line_start(lines, line);
        for (int64_t i = 0; i < lines->length; i++)
            values[i] = load_real(dtype, work->in[0], start + i * lines->inner);
        softmax_of(values, lines->length, work->attrs->log_softmax);
        for (int64_t i = 0; i < lines->length; i++)
            store_real(dtype, work->out[0], start + i * lines->inner, values[i]);
    }
}

static bool prepare_softmax(CpuKernel *kernel, Error *error) {
    Lines lines = lines_along(&kernel->call.inputs[0].shape, kernel->call.attrs->axis);
    Division division = {softmax_lines, lines.count, 8 * (double)lines.length, WITH_STATE(lines),
                         .memory_bytes = (size_t)lines.length * sizeof(double)};
    return divide_work(kernel, &division, error);
}

enum { QUERIES, KEYS, VALUES, MASK };
enum { BATCH_AXIS, HEAD_AXIS, QUERY_AXIS, KEY_AXIS };

typedef struct {
    Walk queries; /* over [B, H, S]; its operand, if any, is the mask */
    int64_t keys, mask_step;
    int64_t key_width, value_width; /* of a head */
} AttentionPlan;

/* Where a head's part of a token starts. */
static int64_t head_offset(const Operand *operand, const Cursor *query, int64_t token,
                           int64_t width) {
    int64_t row = query->position[BATCH_AXIS] * operand->shape.dim[1] + token;
    return row * operand->pitch + query->position[HEAD_AXIS] * width;
}

static void score_keys(const Work *work, const Cursor *query, double *scores) {
    const AttentionPlan *plan = work->state;
    const Operand *inputs = work->inputs;
    int64_t width = plan->key_width;
    int64_t start = head_offset(&inputs[QUERIES], query, query->position[QUERY_AXIS], width);
    for (int64_t key = 0; key < plan->keys; key++) {
        const void *k = input_at(work, KEYS, head_offset(&inputs[KEYS], query, key, width));
        Number product = add_products((Number){0}, inputs[KEYS].dtype,
                                      input_at(work, QUERIES, start), 1, k, width);
        scores[key] = product.real * work->attrs->attention.scale;
        if (has_input(work, MASK))
            scores[key] += load_real(inputs[MASK].dtype, work->in[MASK],
                                     query->offset[0] + key * plan->mask_step);
    }
}

static void attend(const Work *work, const Cursor *query) {
    const AttentionPlan *plan = work->state;
    const Operand *v = &work->inputs[VALUES], *y = &work->outputs[0];
    int64_t width = plan->value_width;
    double *sums = zeroed_sums(work, width), *weights = sums + width;
    score_keys(work, query, weights);
    softmax_of(weights, plan->keys, false);
    for (int64_t key = 0; key < plan->keys; key++) {
        bool masked = work->attrs->attention.zero_masked_rows && isnan(weights[key]);
        const void *value = input_at(work, VALUES, head_offset(v, query, key, width));
        add_weighted(sums, masked ? 0 : weights[key], v->dtype, value, width);
    }
    int64_t start = head_offset(y, query, query->position[QUERY_AXIS], width);
    convert_row(DTYPE_F64, sums, y->dtype, output_at(work, 0, start), width);
}

static void attend_queries(const Work *work, int64_t begin, int64_t end) {
    const AttentionPlan *plan = work->state;
    Cursor query = cursor_at(&plan->queries, begin);
    for (int64_t i = begin; i < end; i++, cursor_advance(&query, 1))
        attend(work, &query);
}

static bool prepare_attention(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    const Operand *q = &call->inputs[QUERIES], *v = &call->inputs[VALUES];
    int64_t heads = call->attrs->attention.heads;
    AttentionPlan plan = {.keys = v->shape.dim[1],
                          .key_width = operand_row(q) / heads,
                          .value_width = operand_row(v) / heads};
    walk_start(&plan.queries, &SHAPE(q->shape.dim[0], heads, q->shape.dim[1], plan.keys));
    if (call->input_count > MASK && call->inputs[MASK].dtype != DTYPE_NONE)
        plan.mask_step = walk_add(&plan.queries, &call->inputs[MASK])[KEY_AXIS];
    plan.queries.shape.rank = KEY_AXIS;
    double cost = (double)plan.keys * (double)(20 + plan.key_width + plan.value_width);
    Division division = {attend_queries, shape_elements(&plan.queries.shape), cost,
                         WITH_STATE(plan),
                         .memory_bytes = (size_t)(plan.value_width + plan.keys) * sizeof(double)};
    return divide_work(kernel, &division, error);
}

PORTABLE_KERNEL(SOFTMAX, softmax, run_work);
PORTABLE_KERNEL(ATTENTION, attention, run_work);
