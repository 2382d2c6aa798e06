/* What the calls that all ranks make together have in common. */
#ifndef WEFT_API_RANKS_H
#define WEFT_API_RANKS_H

#include "api/bindings.h"
#include "executor/peers.h"

/* Checks the communicator and gives the watch its peers, which ranks_close releases. With a null
 * communicator there are none. */
bool ranks_open(Watch *watch, const weft_communicator *communicator, Error *error);
void ranks_close(Watch *watch);

/* Reads the option timeout into the watch. */
bool read_timeout(const weft_options *options, Watch *watch, Error *error);

/* `ok` where there are no peers; else whether it is true on all ranks. */
static inline bool ranks_agree(Peers *peers, Topic topic, bool ok, Error *error) {
    return peers ? peers_agree(peers, topic, ok, error) : ok;
}

/* Meets with a struct of `bytes`, and copies each rank's into the array `all`. */
bool ranks_collect(Peers *peers, Topic topic, bool ok, const void *mine, size_t bytes, void *all,
                   Error *error);

/* ---- ranks_facts.c ---- */

/* Facts are lines "SUBJECT\tVALUE" on which the ranks must agree. These append some. */
void state_model(const Model *model, Text *facts);
void state_options(const weft_options *options, const char *const *keys, Text *facts);
void state_contents(const char *subject, const void *data, size_t bytes, Text *facts);

/* The length of `open_axis`, which may be NO_AXIS, is left out. */
void state_type(const char *subject, const Type *type, int open_axis, Text *facts);

/* Meets, and fails with the first fact on which a rank differs from rank 0. It releases `facts`. */
bool compare_facts(Peers *peers, Topic topic, bool ok, Text *facts, Error *error);

/* ---- ranks_gather.c ---- */

/* A tensor to which each rank gives a range of one axis. */
typedef struct {
    Type type;
    int axis;
    int64_t starts[MAX_RANKS + 1]; /* by rank, then the length */
} Ranges;

/* `own` is this rank's part, and `lengths` has the length of each rank's along the axis. */
bool ranges_join(Ranges *ranges, const Type *own, int axis, const int64_t *lengths, int rank_count,
                 Error *error);

/* Copies one rank's dense part into the whole. */
void ranges_insert(const Ranges *ranges, int rank, const void *part, void *whole);

/* Fills in the other ranks' parts of the whole, and sends them this one's. Unless `ok`, it only
 * tells them of the failure. */
bool ranges_complete(const Ranges *ranges, Peers *peers, Topic topic, bool ok, const void *own,
                     void *whole, Error *error);

#endif
