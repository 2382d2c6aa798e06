/* The steps of an operator that carries a state through time.
 *
 * They are unrolled, and so placed and differentiated like any nodes. Where the run decides their
 * number, or it is very large, they become a core loop. */
#ifndef WEFT_ONNX_RECURRENCE_H
#define WEFT_ONNX_RECURRENCE_H

#include "onnx/lowering.h"

enum { MAX_SERIES = 6, MAX_STATES = 2 };

typedef struct {
    /* Replaces the states and gives the step's result. `entries` has the step's part of each
     * series, without the axis of time. It may use no other values than these and the node's
     * inputs, because `l` may build a loop's body. */
    Value *(*step)(Lowering *l, const void *context, Value *const *entries, Value **states);
    const void *context;
    int axis; /* of time */
    bool backward;
    Value *series[MAX_SERIES]; /* all but the first may be null */
    Value *states[MAX_STATES]; /* likewise; in the end the last ones */
} Recurrence;

/* The steps' results, stacked along the axis of time. */
Value *run_steps(Lowering *l, Recurrence *r);

#endif
