/* After a selection a small error can change the number and the order of rows, so that a difference
 * of elements says nothing. The tensors before it are measured instead. */
#include "passes/compare.h"
#include "passes/quantize.h"
#include "passes/taps.h"

typedef struct {
    bool follows_layer;
    bool is_result;   /* of a layer, and fit to be measured */
    bool awaits_twin; /* it is or follows a layer's output, and nothing since could be measured */
    bool needs_stand_in;
    bool is_probe;
} Facts;

typedef struct {
    Side side;
    const Matches *matches;
    Probes *probes;
    Facts *facts; /* by value */
} Search;

static bool is_selection(const Node *node) {
    static const char *const selections[] = {"ArgMax",  "ArgMin", "Compress",          "Hardmax",
                                             "NonZero", "TopK",   "NonMaxSuppression", "Unique",
                                             NULL};
    return source_is_among(node, selections);
}

static bool carries_data(const Search *search, const Value *value) {
    return value && search->side.variations[value->id] == VARIES_WITH_DATA;
}

static bool is_measurable(const Search *search, const Value *value) {
    return dtype_is(search->side.types[value->id].dtype, FAMILY_FLOAT) &&
           !search->probes->selected[value->id];
}

static void follow_node(Search *search, const Node *node) {
    bool follows_layer = is_layer(node), is_fresh = is_layer(node), selected = false;
    for (int i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        if (!carries_data(search, input))
            continue;
        follows_layer |= search->facts[input->id].follows_layer;
        is_fresh |= search->facts[input->id].awaits_twin;
        selected |= search->probes->selected[input->id];
    }
    for (int i = 0; i < node->output_count; i++) {
        const Value *value = &node->outputs[i];
        if (!carries_data(search, value))
            continue;
        search->probes->selected[value->id] = selected || (follows_layer && is_selection(node));
        bool fits =
            is_measurable(search, value) && (!search->matches || twin_fits(search->matches, value));
        search->facts[value->id] = (Facts){follows_layer, is_fresh && fits, is_fresh && !fits};
    }
}

static void trace_back(Search *search, const Node *node) {
    bool needs_stand_in = false, feeds = false;
    for (int i = 0; i < node->output_count; i++) {
        int id = node->outputs[i].id;
        Facts *facts = &search->facts[id];
        facts->is_probe |= facts->needs_stand_in && facts->is_result;
        needs_stand_in |= facts->needs_stand_in && !facts->is_probe;
        search->probes->feeds[id] |= facts->is_probe;
        feeds |= search->probes->feeds[id];
    }
    for (int i = 0; i < node->input_count; i++)
        if (carries_data(search, node->inputs[i])) {
            search->facts[node->inputs[i]->id].needs_stand_in |= needs_stand_in;
            search->probes->feeds[node->inputs[i]->id] |= feeds;
        }
}

bool find_probes(Side side, const Matches *matches, Arena *arena, Probes *probes, Error *error) {
    const Graph *graph = side.graph;
    *probes = (Probes){ARENA_NEW(arena, const Value *, graph->value_count),
                       .feeds = ARENA_NEW(arena, bool, graph->value_count),
                       .selected = ARENA_NEW(arena, bool, graph->value_count)};
    Search search = {side, matches, probes, ARENA_NEW(arena, Facts, graph->value_count)};
    if (!probes->values || !probes->feeds || !probes->selected || !search.facts)
        return FAIL_MEMORY(error);
    for (int n = 0; n < graph->node_count; n++)
        follow_node(&search, graph->nodes[n]);
    for (int i = graph->output_count - 1; i >= 0; i--) {
        const Value *output = graph->outputs[i];
        Facts *facts = &search.facts[output->id];
        facts->is_probe = carries_data(&search, output) && is_measurable(&search, output);
        facts->needs_stand_in = facts->follows_layer && !facts->is_probe;
        probes->replaced = facts->needs_stand_in ? output : probes->replaced;
    }
    for (int n = graph->node_count - 1; n >= 0; n--)
        trace_back(&search, graph->nodes[n]);
    for (int n = 0; n < graph->node_count; n++)
        for (int i = 0; i < graph->nodes[n]->output_count; i++)
            if (search.facts[graph->nodes[n]->outputs[i].id].is_probe)
                probes->values[probes->count++] = &graph->nodes[n]->outputs[i];
    return true;
}

Graph *expose_probes(const Graph *graph, const Probes *probes, Unit *unit, Error *error) {
    Taps taps = {0};
    bool listed = true;
    for (int i = 0; listed && i < probes->count; i++) {
        const char *name = probes->values[i]->name;
        Tap tap = {graph, source_value(graph, name), TAP_TENSOR};
        listed = tap.value ? taps_add(&taps, tap, name, &unit->arena) || FAIL_MEMORY(error)
                           : FAIL(error, STATUS_INTERNAL, "the tensor \"%s\" is lost", name);
    }
    return listed ? tap_graph(graph, &taps, unit, error) : NULL;
}
