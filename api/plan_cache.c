#include "api/plan_cache.h"

#include "kernels/cpu/waiting.h"

#include <string.h>

/* For one set of shapes. */
enum { MOST_SWITCH_SETTINGS = 4 };

static Compiled *move_to_front(PlanCache *cache, int index) {
    Compiled *compiled = cache->plans[index];
    memmove(cache->plans + 1, cache->plans, (size_t)index * sizeof(Compiled *));
    cache->plans[0] = compiled;
    return compiled;
}

/* The oldest plan goes only once the new one holds the weights that they share. */
static Compiled *keep(PlanCache *cache, Compiled *compiled, int64_t start) {
    if (!compiled)
        return NULL;
    if (cache->count == MAX_PLANS)
        compiled_free(cache->plans[--cache->count]);
    cache->plans[cache->count++] = compiled;
    cache->built++;
    cache->build_ms = (double)(monotonic_time() - start) * 1e-6;
    return move_to_front(cache, cache->count - 1);
}

bool plan_is_exact(const Compiled *compiled) {
    for (int i = 0; i < compiled->input_count; i++)
        if (!shape_is_static(&compiled->key.types[i].shape))
            return false;
    return true;
}

static bool has_shares(const Compiled *compiled, const PassOptions *passes) {
    size_t bytes = (size_t)passes->device_count * sizeof(int64_t);
    return !passes->shares || memcmp(compiled->shares, passes->shares, bytes) == 0;
}

/* A plan for these very shapes is faster, and may be there because the other one failed on them. */
static int best_fit(const PlanCache *cache, const Compiler *compiler, const Feed *feed) {
    int best = -1;
    for (int i = 0; i < cache->count; i++) {
        if (!compiled_fits(cache->plans[i], feed) ||
            !has_shares(cache->plans[i], &compiler->passes))
            continue;
        if (plan_is_exact(cache->plans[i]))
            return i;
        best = best < 0 ? i : best;
    }
    return best;
}

static Compiled *build(PlanCache *cache, const Compiler *compiler, const Feed *feed, Error *error) {
    int last = stage_count() - 1;
    while (!compiler->strategy.rebatch && row_counts_open(&cache->rows, feed)) {
        Feed open = *feed;
        open.types = cache->rows.types;
        Compiled *compiled = compile(compiler, &open, last, error);
        if (!compiled) {
            /* The leaves are to blame only if the real lengths do better. */
            compiled = compile(compiler, feed, last, error);
            row_counts_refuse(&cache->rows, compiled ? UINT32_MAX : 0);
            return compiled;
        }
        uint32_t costly = costly_leaves(compiled->graph);
        if (!costly)
            return compiled;
        row_counts_refuse(&cache->rows, costly);
        compiled_free(compiled);
    }
    return compile(compiler, feed, last, error);
}

/* An input that keeps taking new values, such as a step counter, is no switch. */
static bool contents_keep_changing(const PlanCache *cache, const Feed *feed) {
    int alike = 0;
    for (int p = 0; p < cache->count; p++) {
        const Compiled *plan = cache->plans[p];
        bool same_shapes = true;
        for (int i = 0; same_shapes && i < plan->input_count; i++)
            same_shapes = !shape_is_static(&plan->key.types[i].shape) ||
                          shape_equal(&plan->key.types[i].shape, &feed->types[i].shape);
        alike += same_shapes;
    }
    return alike >= MOST_SWITCH_SETTINGS;
}

Compiled *plan_cache_find(PlanCache *cache, const Compiler *compiler, const Feed *feed,
                          Error *error) {
    int index = best_fit(cache, compiler, feed);
    if (index >= 0)
        return move_to_front(cache, index);
    if (!row_counts_observe(&cache->rows, compiler, feed, cache->plans, cache->count, error))
        return NULL;
    int64_t start = monotonic_time();
    Compiler adapted = *compiler;
    adapted.leaves_switches_open = contents_keep_changing(cache, feed);
    return keep(cache, build(cache, &adapted, feed, error), start);
}

Compiled *plan_cache_rebuild(PlanCache *cache, const Compiler *compiler, const Feed *feed,
                             Error *error) {
    int64_t start = monotonic_time();
    return keep(cache, compile(compiler, feed, stage_count() - 1, error), start);
}

const Compiled *plan_cache_latest(const PlanCache *cache) {
    return cache->count > 0 ? cache->plans[0] : NULL;
}

void plan_cache_release(PlanCache *cache) {
    while (cache->count > 0)
        compiled_free(cache->plans[--cache->count]);
    row_counts_release(&cache->rows);
}
