/* Runs in which each rank feeds its own share of the batch.
 *
 * The plan is that of the joined batch, with each rank's samples on its own devices. A rank's
 * inputs stand in their place in a buffer for the whole, whose other pages stay untouched unless
 * the plan reads them. */
#ifndef WEFT_API_RANKS_SHARES_H
#define WEFT_API_RANKS_SHARES_H

#include "api/pipeline.h"
#include "api/ranks.h"

typedef struct {
    Ranges ranges; /* of the latest run */
    const void *own;
    void *whole;
    size_t capacity;
    bool complete; /* `whole` has the other ranks' samples too */
} SharedInput;

typedef struct {
    const Model *model;
    const InputAxes *axes;
    Peers *peers;
    int devices_per_rank;
    SharedInput *inputs; /* by input; unused where it has no batch axis */
    int64_t by_device[MAX_DEVICES];
} Shares;

/* Unless the user has given batch axes, takes those that the model leaves in no doubt. */
bool find_share_axes(const Model *model, InputAxes *axes, Error *error);

/* The array comes from the arena. */
bool shares_create(Shares *shares, const Compiler *compiler, Peers *peers, Arena *arena,
                   Error *error);
void shares_release(Shares *shares);

/* Turns this rank's feed, whose other axes the ranks have agreed on, into that of the whole batch,
 * and fills `by_device`. Without `with_data` it joins only the shapes. */
bool shares_join(Shares *shares, Feed *feed, bool with_data, Error *error);

/* Gathers the inputs of which the placed graph reads more than a rank's own; with null, all. */
bool shares_complete(Shares *shares, const Graph *graph, Error *error);

/* Cuts each result that is split by samples down to this rank's rows. */
void shares_keep_own(const Shares *shares, const Compiled *compiled, Tensor *results);

/* Says which axes hold the samples. */
void shares_note(const Shares *shares, Text *text);

#endif
