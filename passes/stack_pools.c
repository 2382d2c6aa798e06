/* Of several max pools that are centred on one picture, as in a spatial pyramid, each is taken from
 * the next smaller: a window of 13 pixels is one of 5 over one of 9. */
#include "passes/match.h"
#include "passes/rewrite.h"

/* The pools of one picture. */
typedef struct Level {
    const Node *pool;
    struct Level *next;
} Level;

static bool is_centred_max(const Node *node) {
    if (node->op != OP_POOL || node->attrs.pool.kind != POOL_MAX)
        return false;
    const Window *window = &node->attrs.window;
    for (int axis = 0; axis < window->rank; axis++)
        if (window->stride[axis] != 1 || window->dilation[axis] != 1 ||
            node->attrs.pool.overhang[axis] != 0 ||
            window->pad_before[axis] != window->pad_after[axis] ||
            window->size[axis] != 2 * window->pad_before[axis] + 1)
            return false;
    return true;
}

static bool lies_within(const Node *inner, const Node *outer) {
    bool differs = false;
    for (int axis = 0; axis < outer->attrs.window.rank; axis++) {
        if (inner->attrs.window.size[axis] > outer->attrs.window.size[axis])
            return false;
        differs |= inner->attrs.window.size[axis] < outer->attrs.window.size[axis];
    }
    return differs;
}

/* The smaller pool may come later in the graph, and is then made early. */
static void make_pool(Rewriter *rw, const Node *pool, const Level *pyramid) {
    const Node *below = NULL;
    if (rw->values[pool->outputs->id])
        return;
    for (const Level *level = pyramid; level; level = level->next)
        if (lies_within(level->pool, pool) && (!below || lies_within(below, level->pool)))
            below = level->pool;
    if (!below) {
        rewrite_node(rw, pool, NULL);
        return;
    }
    make_pool(rw, below, pyramid);
    Attrs attrs = pool->attrs;
    for (int axis = 0; axis < attrs.window.rank; axis++) {
        attrs.window.size[axis] -= below->attrs.window.size[axis] - 1;
        attrs.window.pad_before[axis] = attrs.window.pad_after[axis] = attrs.window.size[axis] / 2;
    }
    rewriter_enter(rw, pool);
    Value *result = b_op(&rw->b, OP_POOL, &attrs, VALUES(new_value(rw, below->outputs)));
    result->name = result->name ? result->name : pool->outputs->name;
    rw->values[pool->outputs->id] = result;
}

/* A bound on the search and on the recursion. */
static bool may_be_stacked(const Node *node) {
    enum { MOST_READERS = 16 };
    return is_centred_max(node) && node->inputs[0]->uses <= MOST_READERS;
}

Graph *stack_pools(const Graph *graph, const PassOptions *options, Error *error) {
    Rewriter rw;
    rewriter_start(&rw, graph, options, stack_pools, error);
    Level **pyramids = REWRITER_NEW(&rw, Level *, graph->value_count);
    for (int i = 0; pyramids && i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        Level *level = may_be_stacked(node) ? REWRITER_NEW(&rw, Level, 1) : NULL;
        if (level) {
            *level = (Level){node, pyramids[node->inputs[0]->id]};
            pyramids[node->inputs[0]->id] = level;
        }
    }
    for (int i = 0; pyramids && i < graph->node_count && !rw.b.failed; i++) {
        const Node *node = graph->nodes[i];
        if (may_be_stacked(node))
            make_pool(&rw, node, pyramids[node->inputs[0]->id]);
        else
            rewrite_node(&rw, node, NULL);
    }
    rewriter_add_outputs(&rw);
    return rewriter_finish(&rw);
}
