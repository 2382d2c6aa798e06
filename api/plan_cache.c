#include "api/plan_cache.h"

#include <string.h>
#include <time.h>

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec * 1e-6;
}

static Compiled *move_to_front(PlanCache *cache, int index) {
    Compiled *compiled = cache->plans[index];
    memmove(cache->plans + 1, cache->plans, (size_t)index * sizeof(Compiled *));
    cache->plans[0] = compiled;
    return compiled;
}

/* The oldest plan goes only once the new one holds the weights that they share. */
static Compiled *add_plan(PlanCache *cache, const Compiler *compiler, const Feed *feed,
                          Error *error) {
    double start = now_ms();
    Compiled *compiled = compile(compiler, feed, stage_count() - 1, error);
    if (!compiled)
        return NULL;
    if (cache->count == MAX_PLANS)
        compiled_free(cache->plans[--cache->count]);
    cache->plans[cache->count++] = compiled;
    cache->built++;
    cache->build_ms = now_ms() - start;
    return move_to_front(cache, cache->count - 1);
}

Compiled *plan_cache_find(PlanCache *cache, const Compiler *compiler, const Feed *feed,
                          Error *error) {
    for (int i = 0; i < cache->count; i++)
        if (compiled_fits(cache->plans[i], feed))
            return move_to_front(cache, i);
    return add_plan(cache, compiler, feed, error);
}

const Compiled *plan_cache_latest(const PlanCache *cache) {
    return cache->count > 0 ? cache->plans[0] : NULL;
}

void plan_cache_release(PlanCache *cache) {
    while (cache->count > 0)
        compiled_free(cache->plans[--cache->count]);
}
