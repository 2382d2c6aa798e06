#include "api/pipeline.h"

typedef struct {
    const char *name;
    Pass *passes[3];
} Stage;

/* The first stage lowers the model and the last one plans the result. */
static const Stage stages[] = {
    {"lower"},
    {"simplify", {widen_halves, simplify}},
    {"recognize", {recognize_composites}},
    {"layout", {choose_layout, simplify}},
    {"fold", {fold_into_weights}},
    {"place", {place}},
    {"fuse", {fuse_epilogues, fuse_maps}},
    {"pack", {pack_weights}},
    {"plan"},
};

int stage_count(void) {
    return COUNT_OF(stages);
}

const char *weft_stage_name(size_t index) {
    return index < (size_t)stage_count() ? stages[index].name : NULL;
}

static void free_with_subgraphs(Graph *graph) {
    for (int i = 0; i < graph->node_count; i++)
        for (int j = 0; j < node_graph_count(graph->nodes[i]); j++)
            free_with_subgraphs(graph->nodes[i]->attrs.branch[j]);
    graph_free(graph);
}

static Graph *run_stage(const Compiler *compiler, const Stage *stage, Graph *graph, Error *error) {
    for (Pass *const *pass = stage->passes; graph && *pass; pass++) {
        Graph *old = graph;
        graph = (*pass)(old, &compiler->passes, error);
        free_with_subgraphs(old);
    }
    if (graph && compiler->verify && !graph_verify(graph, error)) {
        error_prefix(error, "the graph is broken after stage %s", stage->name);
        return NULL;
    }
    return graph;
}

Graph *run_passes(const Compiler *compiler, Graph *graph, int last_stage, Error *error) {
    for (int stage = 0; graph && stage <= last_stage; stage++)
        graph = run_stage(compiler, &stages[stage], graph, error);
    return graph;
}

static bool remember_key(Compiled *compiled, const Feed *feed, const bool *needed, int count) {
    Arena *arena = &compiled->unit->arena;
    Feed key = {arena_copy(arena, feed->types, (size_t)count * sizeof(Type)),
                ARENA_NEW(arena, const void *, count)};
    compiled->key = key;
    bool copied = key.types && key.data;
    for (int i = 0; copied && i < count; i++) {
        key.data[i] =
            needed[i] ? arena_copy(arena, feed->data[i], type_bytes(&key.types[i])) : NULL;
        copied = !needed[i] || key.data[i];
    }
    return copied;
}

static bool run_stages(const Compiler *compiler, const Feed *feed, int last_stage,
                       Compiled *compiled, Error *error) {
    const Model *model = compiler->model;
    bool *needed = ARENA_NEW(&compiled->unit->arena, bool, model->input_count);
    if (!needed || !declare_leaves(feed, model->input_count, &compiled->unit->sizes))
        return FAIL_MEMORY(error);
    Graph *graph = model_lower(model, compiled->unit, feed->types, feed->data, needed, error);
    if (!graph) {
        explain_inputs(model, feed, error);
        return false;
    }
    if (!remember_key(compiled, feed, needed, model->input_count))
        return FAIL_MEMORY(error);
    compiled->graph = graph = run_passes(compiler, graph, last_stage, error);
    if (!graph || last_stage < stage_count() - 1)
        return graph != NULL;
    compiled->plan = plan_build(compiler->executor, graph, error);
    return compiled->plan && (!compiler->verify || plan_check(compiled->plan, error));
}

static bool remember_shares(Compiled *compiled, const PassOptions *passes, Error *error) {
    if (!passes->shares)
        return true;
    compiled->shares = arena_copy(&compiled->unit->arena, passes->shares,
                                  (size_t)passes->device_count * sizeof(int64_t));
    return compiled->shares || FAIL_MEMORY(error);
}

Compiled *compile(const Compiler *compiler, const Feed *feed, int last_stage, Error *error) {
    Unit *unit = unit_create(error);
    Compiled *compiled = unit ? ARENA_NEW(&unit->arena, Compiled, 1) : NULL;
    if (!compiled) {
        unit_free(unit);
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    unit->evaluator = compiler->evaluator;
    compiled->unit = unit;
    if (remember_shares(compiled, &compiler->passes, error) &&
        run_stages(compiler, feed, last_stage, compiled, error))
        return compiled;
    compiled_free(compiled);
    return NULL;
}

void compiled_free(Compiled *compiled) {
    if (!compiled)
        return;
    plan_free(compiled->plan);
    unit_free(compiled->unit);
}

bool compiled_fits(const Compiled *compiled, const Feed *feed) {
    return feed_fits(&compiled->key, feed, compiled->graph->input_count);
}
