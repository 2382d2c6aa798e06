/* What the two halves of weft_find_nan share: the search, and the words for what it has found. */
#ifndef WEFT_API_NAN_SEARCH_H
#define WEFT_API_NAN_SEARCH_H

#include "api/data_job.h"
#include "passes/taps.h"

/* The main graph, or a branch. */
typedef struct Scope {
    const Graph *graph;
    const struct Scope *outer;
    const Node *owner; /* the If, in the outer graph */
    Flaw *flaws;       /* by value, once it has been probed */
} Scope;

typedef struct {
    const Scope *scope;
    const Value *value;
} Site;

static inline Flaw flaw_at(Site site) {
    return site.scope->flaws[site.value->id];
}

typedef struct {
    DataJob job;
    const weft_model *model;
    weft_batch batch;
    Arena arena;
    Site *probes; /* in the order in which the nodes run */
    int probe_count, probe_capacity;
} NanSearch;

/* Runs the model as far as the first `count` probes need, and records their flaws. `tensors` gets
 * the values at the further sites, which live as long as the search. */
bool run_probes(NanSearch *search, int count, const Site *sites, int site_count, Tensor *tensors,
                Error *error);

/* Gives the report its NaN, which is at this probe. */
bool explain_nan(NanSearch *search, int probe, Error *error);

#endif
