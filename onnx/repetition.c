/* Decides between unrolling and a core loop, and unrolls. */
#include "onnx/repetition.h"

#include "onnx/draws.h"
#include "onnx/formulas.h"

/* Effort counts the nodes that repeated bodies have become, or their own if those are more. */
enum {
    /* Past these a core loop takes less time to plan than unrolling would save. */
    USUAL_TRIPS = 256,
    USUAL_LOOP_EFFORT = 1 << 13,
    USUAL_MODEL_EFFORT = 1 << 15,
    /* A loop that only its condition ends may never end. */
    OPEN_ENDED_TRIPS = 64,
    OPEN_ENDED_LIMIT = INT32_MAX,
    /* Where unrolling is needed, as for a gradient. */
    MAX_TRIPS = 4096,
    MAX_EFFORT = 1 << 18,
};

/* ---- One trip ---- */

Operand *trip_inputs(Lowering *l, const Repetition *r) {
    Operand *inputs = subgraph_inputs(l, r->body);
    for (int i = 0; inputs && i < r->state_count + r->scanned_count; i++)
        inputs[first_state_input(r) + i] =
            i < r->state_count ? r->states[i] : r->scanned[i - r->state_count].whole;
    return inputs;
}

static Value *scanned_part(Lowering *l, const Repetition *r, const Scanned *how, Operand *whole,
                           Value *trip) {
    Builder *b = l->b;
    const int64_t *known = b_known(b, trip);
    const Sequence *sequence = whole->sequence;
    if (sequence)
        return known && *known < sequence->length ? sequence->items[*known]
                                                  : sequence_at(l, sequence, trip);
    Value *tensor = operand_tensor(b, whole);
    if (how->axis == NOT_SCANNED)
        return tensor;
    Dim last = dim_add(l->sizes, r->limit, -1);
    if (known)
        return b_entry(b, tensor, how->axis,
                       how->reverse ? dim_add(l->sizes, last, -*known) : *known);
    return b_take(b, tensor, how->reverse ? b_subtract(b, b_dim_value(b, last), trip) : trip,
                  how->axis);
}

/* A body may declare its trip number and condition as vectors of one element. */
static Operand as_declared(Lowering *l, const Value *input, Value *scalar) {
    return (Operand){.tensor = b_reshape(l->b, scalar, input->node->attrs.shape)};
}

static bool check_outputs(Lowering *l, const Repetition *r, Operand *outputs) {
    int first_result = first_state_output(r) + r->state_count;
    for (int i = 0; i < r->body->output_count; i++)
        if (i < first_state_output(r) || i >= first_result)
            REQUIRE(l, operand_tensor(l->b, &outputs[i]), "output %d of the body is not a tensor",
                    i);
    if (!r->is_loop || l->b->failed)
        return !l->b->failed;
    Value *next = outputs[0].tensor;
    Dim count = dim_span(l->sizes, &next->type.shape, 0, rank_of(next));
    REQUIRE(l, dtype_of(next) == DTYPE_BOOL && dim_may_equal(count, 1),
            "expected one bool as the body's condition, found %s %s", dtype_name(dtype_of(next)),
            SHAPE_OF(next));
    outputs[0] = (Operand){.tensor = b_reshape(l->b, next, (Shape){0})};
    return !l->b->failed;
}

/* Each trip draws other random numbers, the same ones unrolled or not. */
static void inline_trip(const Lowering *l, const Graph *body, Value *trip, const Operand *inputs,
                        Operand *outputs) {
    Frame frame = *l->frame;
    Lowering own = *l;
    own.frame = &frame;
    if (frame.key && graph_draws(body))
        frame.key = b_stirred(l->b, frame.key, trip);
    inline_graph(&own, body, inputs, outputs);
}

Operand *lower_trip(Lowering *l, const Repetition *r, Operand *inputs, Value *trip) {
    Builder *b = l->b;
    int64_t *effort = repetition_effort(l), before = *effort;
    b->failed = b->failed || !unit_goes_on(b->unit, b->error);
    Operand *outputs = b_allocate(b, (size_t)r->body->output_count, sizeof *outputs);
    if (!inputs || !outputs ||
        !REQUIRE_SUPPORT(l, before < MAX_EFFORT,
                         "the bodies of the model's loops come to more than %d nodes", MAX_EFFORT))
        return NULL;
    int nodes = b->graph->node_count;
    if (r->is_loop) {
        inputs[0] = as_declared(l, r->body->inputs[0], trip);
        inputs[1] = as_declared(l, r->body->inputs[1], b_scalar(b, DTYPE_BOOL, 1));
    }
    Operand *scanned = inputs + first_state_input(r) + r->state_count;
    for (int i = 0; i < r->scanned_count; i++)
        scanned[i] = (Operand){.tensor = scanned_part(l, r, &r->scanned[i], &scanned[i], trip)};
    inline_trip(l, r->body, trip, inputs, outputs);
    *effort = max_int(*effort + r->body->node_count, before + b->graph->node_count - nodes) + 1;
    return check_outputs(l, r, outputs) ? outputs : NULL;
}

/* ---- All trips ---- */

typedef struct {
    Lowering *l;
    Repetition *r;
    ValueList *items;     /* by result: what the unrolled trips gave */
    int64_t first_effort; /* of the model, before this loop */
    int64_t trip_effort;  /* of the latest trip, or a guess */
    int refusals;         /* times that no core loop could be made */
} Unroller;

static void unroll_trip(Unroller *u) {
    Lowering *l = u->l;
    Repetition *r = u->r;
    int64_t before = *repetition_effort(l);
    Operand *outputs = lower_trip(l, r, trip_inputs(l, r), b_index(l->b, r->trips_unrolled));
    if (!outputs)
        return;
    u->trip_effort = *repetition_effort(l) - before;
    r->trips_unrolled++;
    if (r->is_loop)
        r->condition = outputs++->tensor;
    for (int i = 0; i < r->state_count; i++)
        r->states[i] = outputs[i];
    for (int i = 0; i < r->result_count; i++) {
        value_list_add(l, &u->items[i], outputs[r->state_count + i].tensor);
        if (r->results[i])
            r->results[i] = sequence_of(l, u->items[i].at, u->items[i].count);
    }
}

static bool is_worth_unrolling(const Unroller *u) {
    const Repetition *r = u->r;
    bool is_needed = r->maps || lowering_trains(u->l), is_open = r->limit >= OPEN_ENDED_LIMIT;
    int64_t trips = is_open ? r->trips_unrolled + 1 : r->limit;
    int64_t effort = *repetition_effort(u->l) + (trips - r->trips_unrolled) * u->trip_effort;
    if (is_needed)
        return trips <= MAX_TRIPS && effort <= MAX_EFFORT / 2;
    return trips <= (is_open ? OPEN_ENDED_TRIPS : USUAL_TRIPS) && effort <= USUAL_MODEL_EFFORT &&
           effort - u->first_effort <= USUAL_LOOP_EFFORT;
}

typedef enum { TRIP_NEVER, TRIP_SURELY, TRIP_PERHAPS } Prospect;

static Prospect next_trip(Lowering *l, const Repetition *r) {
    Dim holds = 0;
    bool is_known = b_traces(l->b, r->condition, &holds, 1) && dim_is_static(holds);
    if ((is_known && !holds) || (dim_is_static(r->limit) && r->limit <= r->trips_unrolled))
        return TRIP_NEVER;
    return is_known && dim_is_static(r->limit) ? TRIP_SURELY : TRIP_PERHAPS;
}

/* The contents of small inputs may tell the trips. Failing that, a first trip that gives the states
 * other ranks can be taken for granted, and checked in the run. */
static void settle_open_trip(Unroller *u, Value *enters, const Subgraph *body) {
    Lowering *l = u->l;
    Repetition *r = u->r;
    const char *missing = request_contents(l, enters);
    if (missing || lowering_restarts(l) || r->trips_unrolled > 0 ||
        body->error.status != STATUS_UNSUPPORTED) {
        subgraph_fail(body, l);
        return;
    }
    unroll_trip(u);
    r->condition = require_in_run(l, enters, r->condition,
                                  "the loop makes no trip, and weft can run it only with one");
}

/* True once the trips are all lowered. A first trip is often unlike the others, so a second try
 * follows it. */
static bool try_core_loop(Unroller *u, Prospect prospect) {
    Lowering *l = u->l;
    Repetition *r = u->r;
    bool may_unroll = prospect == TRIP_SURELY && r->trips_unrolled < MAX_TRIPS;
    if (may_unroll && (u->refusals >= 2 || is_worth_unrolling(u))) {
        unroll_trip(u);
        return false;
    }
    Builder *b = l->b;
    Value *has_room = b_binary(b, FN_LESS, b_index(b, r->trips_unrolled), b_dim_value(b, r->limit));
    Value *enters = b_binary(b, FN_AND, r->condition, has_room);
    Subgraph body;
    if (lower_remaining_trips(l, r, enters, &body) || b->failed)
        return true;
    u->refusals++;
    if (subgraph_is_fatal(&body) || (prospect == TRIP_SURELY && !may_unroll))
        subgraph_fail(&body, l);
    else if (may_unroll)
        unroll_trip(u);
    else
        settle_open_trip(u, enters, &body);
    return false;
}

bool repeat_body(Lowering *l, Repetition *r) {
    int own_inputs = r->body->input_count - l->node->attrs.source->capture_count;
    int inputs = first_state_input(r) + r->state_count + r->scanned_count;
    r->result_count = r->body->output_count - first_state_output(r) - r->state_count;
    if (!REQUIRE(l, own_inputs == inputs, "expected a body with %d inputs, found %d", inputs,
                 own_inputs) ||
        !REQUIRE(l,
                 r->result_count >= 0 && r->state_count + r->result_count >= l->node->output_count,
                 "the body's %d outputs are too few for the node's %d and its %d states",
                 r->body->output_count, l->node->output_count, r->state_count))
        return false;
    Unroller u = {l, r, b_allocate(l->b, (size_t)r->result_count, sizeof(ValueList)),
                  *repetition_effort(l), r->body->node_count};
    r->results = b_allocate(l->b, (size_t)r->result_count, sizeof(Sequence *));
    if (!u.items || !r->results)
        return false;
    bool has_results = false;
    for (int i = 0; i < r->result_count; i++) {
        r->results[i] = wants_output(l, r->state_count + i) ? sequence_of(l, NULL, 0) : NULL;
        has_results |= r->results[i] != NULL;
    }
    for (bool done = false; !done && !l->b->failed;) {
        Prospect prospect = next_trip(l, r);
        if (prospect == TRIP_NEVER && r->trips_unrolled == 0 && has_results && !r->maps)
            lower_no_trips(l, r);
        done = prospect == TRIP_NEVER || try_core_loop(&u, prospect);
    }
    return !l->b->failed;
}
