#include "passes/step_roles.h"

#include "graph/source.h"
#include "passes/pieces.h"

#include <stdlib.h>

bool has_backward_pass(const Graph *graph) {
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->origins.backward)
            return true;
    return false;
}

bool serves_training(const Graph *graph) {
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->op == OP_VARIABLE)
            return true;
    return has_backward_pass(graph);
}

/* Work on samples may depend on a size or a condition without reading the node that gives it. */
static bool concerns_samples(const Node *node) {
    return node->state != STATE_REPLICATED || node->op == OP_READ_SIZE || is_control(node->op);
}

static void mark_operands(const Node *node, bool *marks) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            marks[node->inputs[i]->node->id] = true;
}

static void inherit_roles(const Graph *graph, const bool *is_awaited, StepRole *roles) {
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        StepRole *role = &roles[n];
        role->is_backward = node->origins.backward && !is_frozen(node);
        role->follows_input = node->op == OP_INPUT;
        role->follows_variable = node->op == OP_VARIABLE;
        role->is_closing = node->op == OP_DEVICE_ALL_REDUCE && !is_awaited[n];
        for (int i = 0; i < node->input_count; i++) {
            const StepRole *input = node->inputs[i] ? &roles[node->inputs[i]->node->id] : role;
            role->is_backward |= input->is_backward;
            role->follows_input |= input->follows_input;
            role->follows_variable |= input->follows_variable;
            role->is_closing |= input->is_closing;
        }
    }
}

/* Passes give the backward pass nodes under forward origins, such as an activation's transpose. */
static void claim_for_backward(const Graph *graph, bool *serves_forward, StepRole *roles) {
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const Node *node = graph->nodes[n];
        bool is_end = node->output_count == 0 || node->device == HOST || is_control(node->op);
        if (!serves_forward[n] && !is_end && node->input_count > 0 && !is_frozen(node))
            roles[n].is_backward = true;
        if (!roles[n].is_backward)
            mark_operands(node, serves_forward);
    }
}

StepRole *find_step_roles(const Graph *graph, Arena *arena) {
    StepRole *roles = ARENA_NEW(arena, StepRole, graph->node_count);
    bool *is_awaited = ARENA_NEW(arena, bool, graph->node_count);
    bool *serves_forward = ARENA_NEW(arena, bool, graph->node_count);
    if (!roles || !is_awaited || !serves_forward)
        return NULL;
    if (!serves_training(graph))
        return roles;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        is_awaited[n] |= concerns_samples(graph->nodes[n]);
        if (is_awaited[n])
            mark_operands(graph->nodes[n], is_awaited);
    }
    inherit_roles(graph, is_awaited, roles);
    claim_for_backward(graph, serves_forward, roles);
    return roles;
}

/* ---- Anchors ---- */

typedef struct {
    const SourceNode *source;
    int anchor;
} Layer;

typedef struct {
    const Graph *graph;
    const StepRole *roles;
    int *anchors;
    Layer *layers; /* each ONNX node once, by address, with the earliest anchor of its work */
    int layer_count;
} Anchoring;

static int compare_sources(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const Layer *)left)->source;
    uintptr_t b = (uintptr_t)((const Layer *)right)->source;
    return (a > b) - (a < b);
}

static int compare_layers(const void *left, const void *right) {
    int order = compare_sources(left, right);
    return order != 0 ? order : ((const Layer *)left)->anchor - ((const Layer *)right)->anchor;
}

static void anchor_weights_at_readers(Anchoring *a) {
    const Graph *graph = a->graph;
    for (int n = 0; n < graph->node_count; n++)
        a->anchors[n] = a->roles[n].follows_input ? n : graph->node_count;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const Node *node = graph->nodes[n];
        if (a->anchors[n] == graph->node_count)
            a->anchors[n] = n;
        for (int i = 0; !a->roles[n].is_backward && i < node->input_count; i++) {
            int maker = node->inputs[i] ? node->inputs[i]->node->id : n;
            if (!a->roles[maker].follows_input)
                a->anchors[maker] = (int)min_int(a->anchors[maker], a->anchors[n]);
        }
    }
}

static bool list_layers(Anchoring *a, Arena *arena) {
    const Graph *graph = a->graph;
    size_t capacity = 0, count = 0;
    for (int n = 0; n < graph->node_count; n++)
        capacity += (size_t)graph->nodes[n]->origins.count;
    Layer *layers = a->layers = ARENA_NEW(arena, Layer, capacity);
    if (!layers)
        return false;
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        for (int i = 0; !a->roles[n].is_backward && !is_frozen(node) && i < node->origins.count;
             i++)
            layers[count++] = (Layer){node->origins.nodes[i], a->anchors[n]};
    }
    qsort(layers, count, sizeof *layers, compare_layers);
    for (size_t i = 0; i < count; i++)
        if (a->layer_count == 0 || layers[i].source != layers[a->layer_count - 1].source)
            layers[a->layer_count++] = layers[i];
    return true;
}

static const Layer *layer_of(const Anchoring *a, const Node *node) {
    Layer key = {principal_origin(node->origins)};
    return bsearch(&key, a->layers, (size_t)a->layer_count, sizeof key, compare_sources);
}

/* The forward pass never returns to an earlier stage. A node of the backward pass that belongs to
 * no layer goes where its gradients have got to. */
static int anchor_of(const Anchoring *a, const Node *node) {
    const Layer *layer = layer_of(a, node);
    int latest = 0, earliest_gradient = node->id;
    for (int i = 0; i < node->input_count; i++) {
        int maker = node->inputs[i] ? node->inputs[i]->node->id : node->id;
        if (maker == node->id || !a->roles[maker].follows_input)
            continue;
        latest = (int)max_int(latest, a->anchors[maker]);
        if (a->roles[maker].is_backward)
            earliest_gradient = (int)min_int(earliest_gradient, a->anchors[maker]);
    }
    if (!a->roles[node->id].is_backward)
        return (int)max_int(latest, layer ? layer->anchor : node->id);
    if (layer)
        return layer->anchor;
    return earliest_gradient < node->id ? earliest_gradient : latest;
}

int *find_anchors(const Graph *graph, const StepRole *roles, Arena *arena) {
    Anchoring a = {graph, roles, ARENA_NEW(arena, int, graph->node_count)};
    for (int n = 0; a.anchors && n < graph->node_count; n++)
        a.anchors[n] = n;
    if (!a.anchors || !serves_training(graph))
        return a.anchors;
    anchor_weights_at_readers(&a);
    if (!list_layers(&a, arena))
        return NULL;
    for (int n = 0; n < graph->node_count; n++)
        if (roles[n].follows_input || roles[n].is_backward)
            a.anchors[n] = anchor_of(&a, graph->nodes[n]);
    return a.anchors;
}
