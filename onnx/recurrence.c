#include "onnx/recurrence.h"

#include "onnx/formulas.h"
#include "onnx/subgraph.h"

/* Planning takes about a second for 4,000 unrolled steps. */
enum { USUAL_STEPS = 8192 };

static Value *unroll(Lowering *l, Recurrence *r, int steps) {
    Builder *b = l->b;
    Value **results = b_allocate(b, (size_t)steps, sizeof *results);
    for (int i = 0; results && i < steps && !b->failed; i++) {
        int time = r->backward ? steps - 1 - i : i;
        Value *entries[MAX_SERIES];
        for (int j = 0; j < MAX_SERIES; j++)
            entries[j] = r->series[j] ? b_entry(b, r->series[j], r->axis, time) : NULL;
        results[time] = b_insert_axis(b, r->step(l, r->context, entries, r->states), r->axis);
    }
    return b->failed ? r->series[0] : b_concat(b, results, steps, r->axis);
}

/* The body reads the weights itself, so that they stay frozen. */
static void import_inputs(Lowering *l, Subgraph *body) {
    int count = 1;
    for (int i = 0; i < l->input_count; i++)
        count = has_input(l, i) ? (int)max_int(count, l->node->inputs[i]->id + 1) : count;
    Operand *operands = b_allocate(&body->b, (size_t)count, sizeof *operands);
    for (int i = 0; operands && i < l->input_count; i++)
        if (has_input(l, i))
            operands[l->node->inputs[i]->id] = subgraph_import(body, input_operand(l, i));
    body->l.operands = operands ? operands : l->operands;
}

static Value *time_of(Builder *b, const Recurrence *r, Value *trips) {
    Dim last = dim_subtract(b->sizes, dim_of(r->series[0], r->axis), 1);
    return r->backward ? b_subtract(b, b_dim_value(b, last), trips) : trips;
}

/* Gives the shape of a step's result. */
static Shape build_body(Lowering *l, const Recurrence *r, Subgraph *body) {
    Builder *b = &body->b;
    Value *trip = subgraph_carry(body, b_index(l->b, 0), (Shape){0});
    Value *states[MAX_STATES], *entries[MAX_SERIES];
    for (int i = 0; i < MAX_STATES; i++)
        states[i] =
            r->states[i] ? subgraph_carry(body, r->states[i], shape_of(r->states[i])) : NULL;
    import_inputs(l, body);
    for (int i = 0; i < MAX_SERIES; i++) {
        Value *whole = subgraph_import(body, &(Operand){r->series[i]}).tensor;
        entries[i] = whole ? b_take(b, whole, time_of(b, r, trip), r->axis) : NULL;
    }
    Value *result = r->step(&body->l, r->context, entries, states);
    Value *next = b_with(b, FN_ADD, trip, 1);
    b_output(b, b_binary(b, FN_LESS, next, b_dim_value(b, dim_of(r->series[0], r->axis))));
    b_output(b, next);
    for (int i = 0; i < MAX_STATES && r->states[i]; i++)
        b_output(b, b_reshape(b, states[i], shape_of(r->states[i])));
    b_output(b, b_merge_axes(b, result, 0, rank_of(result)));
    return shape_of(result);
}

static Value *loop_over(Lowering *l, Recurrence *r, Dim steps) {
    Builder *b = l->b;
    Subgraph body;
    subgraph_start(&body, l);
    Shape item = build_body(l, r, &body), shape = {.rank = item.rank + 1, .dim = {steps}};
    Attrs attrs = {.branch = {builder_finish(&body.b)}, .carried = body.frame.carried};
    if (!attrs.branch[0])
        subgraph_fail(&body, l);
    Value *zero = b_index(b, 0), *enters = b_binary(b, FN_LESS, zero, b_dim_value(b, steps));
    Node *node = add_control_node(l, OP_LOOP, &attrs, enters, &body);
    if (b->failed)
        return r->series[0];
    for (int i = 1; i < attrs.carried; i++)
        r->states[i - 1] = &node->outputs[i];
    for (int axis = 0; axis < item.rank; axis++)
        shape.dim[1 + axis] = item.dim[axis];
    Value *y = b_reshape(b, &node->outputs[attrs.carried], shape);
    if (r->backward)
        y = b_take(b, y, time_of(b, r, b_positions(b, steps, 0, 1)), 0);
    return b_move_axis(b, y, 0, r->axis);
}

Value *run_steps(Lowering *l, Recurrence *r) {
    Dim steps = dim_of(r->series[0], r->axis);
    if (lowering_trains(l) && require_static(l, steps, "in training the number of steps"))
        REQUIRE_SUPPORT(l, steps <= MAX_PARTS,
                        "weft trains through at most %d steps, found %" PRId64, MAX_PARTS, steps);
    if (l->b->failed)
        return r->series[0];
    bool unrolls = steps > 0 && (steps <= USUAL_STEPS || lowering_trains(l));
    return unrolls ? unroll(l, r, (int)steps) : loop_over(l, r, steps);
}
