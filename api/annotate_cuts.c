/* Finds along which of their own axes the model's tensors are divided. */
#include "api/annotator.h"

#include "passes/taps.h"

typedef struct {
    Annotator *annotator;
    Sharding sharding;
    const Value **lowered; /* by source value; null if it is not known */
    NameTable *reads;      /* by source node: how it wants each lowered value cut */
} Analysis;

/* An input has the batch where the placed graph cuts it. */
static void find_batch_axes(Annotator *annotator) {
    const Compiled *compiled = annotator->compiled;
    const Graph *placed = compiled->graph;
    for (int i = 0; i < compiled->input_count; i++)
        annotator->batch_axes[i] = compiled->rounds ? compiled->rounds->axes[i] : NO_AXIS;
    for (int n = 0; !compiled->rounds && n < placed->node_count; n++) {
        const Node *node = placed->nodes[n];
        for (int i = 0; node->op == OP_DEVICE_SCATTER && i < placed->input_count; i++)
            if (node->inputs[0] == placed->inputs[i] &&
                placed->inputs[i]->type.shape.dim[node->attrs.axis] == placed->samples)
                annotator->batch_axes[i] = node->attrs.axis;
    }
}

static Cut cut_of(const Analysis *analysis, State state) {
    if (!is_sharded(state))
        return (Cut){CUT_WHOLE};
    bool of_batch = state.partition == &analysis->sharding.samples;
    if (!of_batch && state.partition != &analysis->sharding.second)
        return (Cut){CUT_IRREGULAR};
    return (Cut){CUT_RANGES, state.axis, state.outer, state.inner, of_batch};
}

static bool cuts_agree(Cut a, Cut b) {
    return a.kind == b.kind && a.axis == b.axis && a.outer == b.outer && a.inner == b.inner;
}

/* An operand is cut as the lowered nodes want it, which may be otherwise than it was made. */
static bool note_reads(const Analysis *analysis, const Node *node) {
    const Decision *decision = &analysis->sharding.decisions[node->id];
    const Whereabouts *owner =
        node->origins.count > 0 ? owner_of(analysis->annotator, node->origins.nodes[0]) : NULL;
    for (int i = 0; owner && i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        NameTable *reads = &analysis->reads[owner->source->id];
        reads->arena = &analysis->annotator->scratch;
        const Cut *known = address_find(reads, node->inputs[i]);
        Cut cut = cut_of(analysis, decision->wanted[i]);
        if (known && cuts_agree(*known, cut))
            continue;
        const Cut *noted =
            arena_copy(reads->arena, known ? &(Cut){CUT_IRREGULAR} : &cut, sizeof cut);
        if (!noted || !address_set(reads, node->inputs[i], noted))
            return false;
    }
    return true;
}

static void complete_cuts(const Analysis *analysis, Whereabouts *owner) {
    const Node *source = owner->source;
    for (int i = 0; i < source->input_count + source->output_count; i++) {
        const Value *value =
            i < source->input_count ? source->inputs[i] : &source->outputs[i - source->input_count];
        if (!value)
            continue;
        const Value *lowered = analysis->lowered[value->id];
        const Cut *read = lowered && i < source->input_count
                              ? address_find(&analysis->reads[source->id], lowered)
                              : NULL;
        if (read)
            owner->cuts[i] = *read;
        else if (lowered || value->node->op == OP_PARAMETER)
            owner->cuts[i] = cut_of(analysis, state_of(&analysis->sharding, lowered));
    }
}

/* `graph` is lowered, and has an output for each tap. */
static bool analyse(Annotator *annotator, const Graph *graph, const Taps *taps, Error *error) {
    const Graph *source = annotator->model->model->graph;
    const PassOptions *passes = &annotator->compiler->passes;
    Arena *arena = &annotator->scratch;
    Analysis analysis = {annotator, .lowered = ARENA_NEW(arena, const Value *, source->value_count),
                         .reads = ARENA_NEW(arena, NameTable, source->node_count)};
    InputAxes *inputs =
        arena_copy(arena, passes->inputs, (size_t)graph->input_count * sizeof(InputAxes));
    int *axes = ARENA_NEW(arena, int, graph->input_count);
    const Target *targets[] = {passes->targets[0], passes->targets[0]};
    PassOptions options = {COUNT_OF(targets), targets, inputs};
    if (!analysis.lowered || !analysis.reads || !inputs || !axes ||
        !sharding_create(&analysis.sharding, graph, &options, arena))
        return FAIL_MEMORY(error);
    for (int i = 0; i < graph->input_count; i++)
        inputs[i].batch_axis = annotator->batch_axes[i];
    int64_t samples = 0;
    if (!choose_batch_axes(&analysis.sharding, axes, &samples, error))
        return false;
    for (int i = 0; i < taps->tap_count; i++)
        analysis.lowered[taps->taps[i].value->id] = graph->outputs[i];
    for (int n = 0; n < graph->node_count; n++)
        if (!note_reads(&analysis, graph->nodes[n]))
            return FAIL_MEMORY(error);
    for (int n = 0; n < source->node_count; n++)
        complete_cuts(&analysis, &annotator->nodes[n]);
    return true;
}

static bool tap_all(const Graph *graph, Taps *taps, Arena *arena) {
    bool ok = true;
    for (int n = 0; ok && n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        for (int i = 0; ok && node->op != OP_PARAMETER && i < node->output_count; i++) {
            const Value *value = &node->outputs[i];
            if (value->uses > 0 && is_tappable(value))
                ok = taps_add(taps, (Tap){graph, value, TAP_TENSOR}, value->name, arena);
        }
    }
    return ok;
}

bool find_cuts(Annotator *annotator, Error *error) {
    find_batch_axes(annotator);
    const Rounds *rounds = annotator->compiled->rounds;
    /* The parts of a rebatched model are no tensors of it. */
    if (rounds && rounds->counts_rows)
        return true;
    const Graph *source = annotator->model->model->graph;
    Taps taps = {0};
    if (!tap_all(source, &taps, &annotator->scratch))
        return FAIL_MEMORY(error);
    Unit *unit = unit_create(error);
    if (!unit)
        return false;
    weft_model *tapped = model_with_graph(annotator->model, unit,
                                          tap_graph(source, &taps, unit, error), false, error);
    if (!tapped)
        return false;
    unit->evaluator = annotator->compiler->evaluator;
    const Feed *feed = annotator->feed;
    const Graph *graph =
        model_lower(tapped->model, unit, feed->types, feed->data, true, NULL, error);
    bool found = graph && analyse(annotator, graph, &taps, error);
    weft_model_free(tapped);
    return found;
}
