/* The plans of a session, for the input shapes that it has seen most recently. */
#ifndef WEFT_API_PLAN_CACHE_H
#define WEFT_API_PLAN_CACHE_H

#include "api/row_counts.h"

/* Plans share their weights and arenas, so one costs little more than its graph and tables. */
enum { MAX_PLANS = 32 };

/* A zeroed PlanCache is empty and ready. */
typedef struct {
    Compiled *plans[MAX_PLANS]; /* the most recently used first */
    int count;
    RowCounts rows;
    int64_t built;
    double build_ms; /* of the latest that was built */
} PlanCache;

/* A plan that can run the feed, built now if need be. The cache owns it, and it is valid until the
 * next call. */
Compiled *plan_cache_find(PlanCache *cache, const Compiler *compiler, const Feed *feed,
                          Error *error);

/* The plan is for one shape of each input, and not for many row counts. */
bool plan_is_exact(const Compiled *compiled);

/* Builds a plan for the feed's types even if there is one, and prefers it from now on. */
Compiled *plan_cache_rebuild(PlanCache *cache, const Compiler *compiler, const Feed *feed,
                             Error *error);

/* The plan that was found last, or null. */
const Compiled *plan_cache_latest(const PlanCache *cache);

void plan_cache_release(PlanCache *cache);

#endif
