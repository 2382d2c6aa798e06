/* What Loop, Scan and SequenceMap have in common: a body that is repeated.
 *
 * Trips are unrolled while it is known that they happen and they are few, so that they are placed
 * and differentiated like any other nodes. The rest become one core loop. */
#ifndef WEFT_ONNX_REPETITION_H
#define WEFT_ONNX_REPETITION_H

#include "onnx/forms.h"

enum { NOT_SCANNED = -1 };

/* Each trip gets one item of a sequence, one entry along a tensor's axis, or all of it. */
typedef struct {
    Operand whole;
    int axis; /* or NOT_SCANNED */
    bool reverse;
} Scanned;

/* The body takes [trip, condition,] states..., scanned..., captures... and gives [condition,]
 * states..., results... The node's outputs are the states and then the results. */
typedef struct {
    const Graph *body;
    bool is_loop;     /* it has the operands in brackets */
    bool maps;        /* the results stay sequences, and are best left lists */
    Dim limit;        /* the most trips; DIM_LIMIT for any number */
    Value *condition; /* for the next trip; a bool scalar */
    Operand *states;  /* the first ones, and in the end the last */
    const Scanned *scanned;
    int state_count, scanned_count, result_count;

    /* Set by repeat_body: what each trip gave, or null if nothing reads that output. */
    const Sequence **results;
    int64_t trips_unrolled;
} Repetition;

/* False after a failure. */
bool repeat_body(Lowering *l, Repetition *r);

/* ---- Shared by repetition.c and loop_body.c ---- */

static inline int first_state_input(const Repetition *r) {
    return r->is_loop ? 2 : 0;
}

static inline int first_state_output(const Repetition *r) {
    return r->is_loop ? 1 : 0;
}

/* The body's inputs, with the states, what is scanned as a whole, and the captures. */
Operand *trip_inputs(Lowering *l, const Repetition *r);

/* Lowers the body in place, for the trip with this int64 number. It changes `inputs`. Gives the
 * body's outputs, in which the condition and the results are tensors; null after a failure. */
Operand *lower_trip(Lowering *l, const Repetition *r, Operand *inputs, Value *trip);

/* Makes a core loop of the trips after the unrolled ones, of which the first happens if `enters`.
 * Appends to r->results. If the body cannot be lowered for all trips at once, it changes nothing
 * and gives false, with the reason in `body`. */
bool lower_remaining_trips(Lowering *l, Repetition *r, Value *enters, Subgraph *body);

/* Gives r->results no items, but the type that the first trip would. */
void lower_no_trips(Lowering *l, Repetition *r);

#endif
