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

/* Whether a plan for the real shapes may fare better than the latest, whose run has just failed
 * with this status: if that one serves many row counts. */
bool plan_cache_can_fall_back(const PlanCache *cache, Status status);

/* Builds that plan. */
Compiled *plan_cache_fall_back(PlanCache *cache, const Compiler *compiler, const Feed *feed,
                               Error *error);

/* The plan that was found last, or null. */
const Compiled *plan_cache_latest(const PlanCache *cache);

void plan_cache_release(PlanCache *cache);

#endif
