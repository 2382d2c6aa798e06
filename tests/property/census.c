#include "tests/property/census.h"

#include "graph/descriptor.h"
#include "graph/source.h"

#include <stdio.h>
#include <string.h>

static const double least_divided_share = 0.95;

void census_add_operators(Census *census, const Graph *graph) {
    for (int i = 0; i < graph->node_count; i++)
        census->seen[graph->nodes[i]->op] = true;
}

static void add_to_pattern(void *context, const Node *node, Work work) {
    const char *name = node->origins.nodes[0]->name;
    PatternWork *pattern = ((Census *)context)->patterns;
    while (pattern->name && strcmp(pattern->name, name) != 0)
        pattern++;
    pattern->name = name;
    add_work(&pattern->work, work);
    add_work(&((Census *)context)->work[false], work);
}

static void add_to_mixing(void *context, const Node *node, Work work) {
    (void)node;
    add_work(&((Census *)context)->work[true], work);
}

void census_add_work(Census *census, const Graph *placed, const int64_t *real, bool mixes_samples) {
    census->graphs[mixes_samples]++;
    visit_work(placed, real, mixes_samples ? add_to_mixing : add_to_pattern, census);
}

/* Passes make the others. */
static bool can_be_lowered_to(Op op) {
    return op != OP_SOURCE && op != OP_PACK && op != OP_CONV_PAIR && op != OP_ROUTE &&
           op != OP_HISTOGRAM && op != OP_HOST_CALL && op != OP_VARIABLE && op != OP_STORE &&
           op != OP_CONV_WEIGHT_GRADIENT && !(op_descriptor(op)->flags & OP_IS_MOVE);
}

bool census_conclude(const Census *census) {
    for (int mixes = 0; mixes < 2; mixes++)
        printf("divided: %.2f%% of the work of %d graphs that %s samples\n",
               100 * share_divided(census->work[mixes]), census->graphs[mixes],
               mixes ? "mix" : "do not mix");
    for (const PatternWork *pattern = census->patterns; pattern->name; pattern++)
        if (pattern->work.all > 0 && share_divided(pattern->work) < least_divided_share)
            printf("    %-26s %5.1f%% divided; the rest is %.2f%% of all work\n", pattern->name,
                   100 * share_divided(pattern->work),
                   100 * (pattern->work.all - pattern->work.divided) / census->work[0].all);
    bool passed = share_divided(census->work[0]) > least_divided_share;
    if (!passed)
        printf("FAILED: over %.0f%% must be divided\n", 100 * least_divided_share);
    for (Op op = 0; op < OP_END; op++)
        if (can_be_lowered_to(op) && !census->seen[op]) {
            printf("FAILED: no graph has the operator %s\n", op_name(op));
            passed = false;
        }
    return passed;
}
