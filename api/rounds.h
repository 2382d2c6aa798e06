/* Runs a batch on a plan that takes only a few pieces of it at a time, and joins the results. */
#ifndef WEFT_API_ROUNDS_H
#define WEFT_API_ROUNDS_H

#include "api/bindings.h"
#include "executor/executor.h"
#include "passes/pieces.h"

/* The plan has the model's inputs and outputs once for each piece of a round. The last piece
 * overlaps the one before it if the samples do not come out even. */
typedef struct {
    int64_t samples, piece_samples;
    int pieces;  /* in a round */
    int *axes;   /* by input: the axis of the samples, or NO_AXIS if each piece gets all of it */
    Join *joins; /* by output */
    bool counts_rows; /* the outputs are followed by what each piece gave of each */
} Rounds;

static inline int64_t count_pieces(const Rounds *rounds) {
    return divide_up(rounds->samples, rounds->piece_samples);
}

/* Like plan_run, for the model's own inputs and outputs. The trace is of the first round. */
bool rounds_run(const Rounds *rounds, const Model *model, Plan *plan, const Feed *feed,
                Tensor *outputs, Text *trace, Error *error);

/* Makes one output of the results of all the pieces, which stand `stride` apart. */
bool join_pieces(const Rounds *rounds, const Join *join, const Tensor *parts, int stride,
                 Tensor *whole, Error *error);

/* How much of the axis along which they are joined each piece gave, as an int64 vector. */
bool count_rows(const Rounds *rounds, const Join *join, const Tensor *parts, int stride,
                Tensor *counts, Error *error);

#endif
