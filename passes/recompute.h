/* Trades time for memory in a training step (docs/training.md#memory). */
#ifndef WEFT_PASSES_RECOMPUTE_H
#define WEFT_PASSES_RECOMPUTE_H

#include "passes/passes.h"

/* Memory is counted as the bytes of the values that are alive at once when the nodes run in their
 * order, which is close to what a plan needs but not the same. */
typedef struct Recomputation {
    double room[MAX_DEVICES]; /* by device: what the activations may take */

    /* The pass fills these in. */
    double peak[MAX_DEVICES]; /* above the room only if it is the least that the pass can reach */
    double added_work;        /* as a share of the step's */
} Recomputation;

/* Has the backward pass compute activations again where it needs them, each at most once, and with
 * the least work that it finds to stay within options->recomputation. The copies are the very same
 * nodes, so no bit changes. Nothing may share equal nodes afterwards. */
Pass recompute;

#endif
