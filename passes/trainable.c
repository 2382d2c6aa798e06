/* Tells the initializers that were learned from those that were written down, such as anchors,
 * strides, Resize scales and the mean of the pixels, by how the graph uses them. */
#include "passes/training.h"

#include <math.h>

/* An additive mask has at least this magnitude, and no learned bias has. */
#define MASK_MAGNITUDE 1e4

typedef struct Inspector {
    const Graph *graph;
    struct Inspector *outer; /* of a subgraph, with the node that has it */
    const Node *owner;
    Variation *variations;
    bool *follows_layer, *feeds_layer; /* by value */
    int *waves;                        /* by value: the functions of which it is the angle */
    ParameterUse *uses;
} Inspector;

enum { SINE = 1, COSINE = 2 };

/* PyTorch's export of a recurrent layer joins the gates, then two biases, then the directions. */
enum { MAX_JOINS = 3 };

/* Inputs `first` to `last` are learned. */
static const struct {
    const char *op_type;
    int first, last;
} learned_inputs[] = {
    {"BatchNormalization", 1, 2},
    {"GRU", 1, 3},
    {"GroupNormalization", 1, 2},
    {"InstanceNormalization", 1, 2},
    {"LSTM", 1, 3},
    {"LSTM", 7, 7},
    {"LayerNormalization", 1, 2},
    {"PRelu", 1, 1},
    {"RMSNormalization", 1, 1},
    {"RNN", 1, 3},
};

static bool has_weights(const Node *node) {
    static const char *const others[] = {"Einsum", "GRU", "LSTM", "RNN", NULL};
    return is_layer(node) || source_is_among(node, others);
}

/* That of the node's attribute, or null if it is of another kind. */
static const Graph *subgraph_at(const Node *node, int index) {
    const Attribute *attribute = &node->attrs.source->attributes[index];
    return attribute->kind == ATTRIBUTE_GRAPH ? attribute->graph : NULL;
}

static bool encloses_weights(const Node *node) {
    for (int i = 0; node->op == OP_SOURCE && i < node->attrs.source->attribute_count; i++) {
        const Graph *graph = subgraph_at(node, i);
        for (int n = 0; graph && n < graph->node_count; n++)
            if (has_weights(graph->nodes[n]) || encloses_weights(graph->nodes[n]))
                return true;
    }
    return false;
}

/* What an input of a subgraph stands for in the graph around it. Null for any other value. */
static const Value *captured_as(const Inspector *inspector, const Value *value) {
    const Graph *graph = inspector->graph;
    const Node *owner = inspector->owner;
    int count = owner && value->node->op == OP_INPUT ? owner->attrs.source->capture_count : 0;
    for (int back = 1; back <= count; back++)
        if (graph->inputs[graph->input_count - back] == value)
            return owner->inputs[owner->input_count - back];
    return NULL;
}

static bool is_data(const Inspector *inspector, const Value *value) {
    return value && inspector->variations[value->id] == VARIES_WITH_DATA;
}

static bool leads_to_layer(const Inspector *inspector, const Node *node) {
    bool feeds = false;
    for (int i = 0; i < node->output_count; i++)
        feeds |= inspector->feeds_layer[node->outputs[i].id];
    return feeds;
}

static void find_neighbours(Inspector *inspector) {
    const Graph *graph = inspector->graph;
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        bool embeds = source_is(node, "Gather") && !is_data(inspector, source_input(node, 0));
        const Node *owner = node->op == OP_INPUT ? inspector->owner : NULL;
        bool follows = has_weights(node) || encloses_weights(node) || embeds;
        for (int i = 0; owner && i < owner->input_count; i++)
            follows |= owner->inputs[i] && inspector->outer->follows_layer[owner->inputs[i]->id];
        for (int i = 0; i < node->input_count; i++)
            follows |= is_data(inspector, node->inputs[i]) &&
                       inspector->follows_layer[node->inputs[i]->id];
        for (int i = 0; i < node->output_count; i++)
            inspector->follows_layer[node->outputs[i].id] = follows;
    }
    for (int i = 0; inspector->owner && i < graph->output_count; i++)
        inspector->feeds_layer[graph->outputs[i]->id] =
            leads_to_layer(inspector->outer, inspector->owner);
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const Node *node = graph->nodes[n];
        bool feeds = leads_to_layer(inspector, node) || encloses_weights(node);
        feeds = has_weights(node) ? feeds || !has_written_weights(node)
                                  : feeds && !source_is(node, "Shape");
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i])
                inspector->feeds_layer[node->inputs[i]->id] |= feeds;
    }
}

static void find_angles(Inspector *inspector) {
    static const char *const moves[] = {"Cast",      "Concat",    "Reshape",
                                        "Transpose", "Unsqueeze", NULL};
    const Graph *graph = inspector->graph;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const Node *node = graph->nodes[n];
        int waves = source_is(node, "Sin") * SINE | source_is(node, "Cos") * COSINE;
        if (source_is_among(node, moves))
            waves = inspector->waves[node->outputs->id];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i])
                inspector->waves[node->inputs[i]->id] |= waves;
    }
}

/* ---- What the elements tell ---- */

static bool are_zeros_and_ones(const Tensor *tensor, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        double x = element_real(tensor->dtype, tensor->data, i);
        if (x != 0 && x != 1)
            return false;
    }
    return true;
}

/* Sines and cosines of positions, as in sinusoidal and rotary encodings: the angles of position 0
 * are 0, and the first of position 1 is 1. */
static bool is_wave_table(const Tensor *tensor) {
    const double half_precision = 1e-3;
    int64_t count = shape_elements(&tensor->shape), width = 1;
    for (int axis = tensor->shape.rank - 1; axis >= 0 && width == 1; axis--)
        width = tensor->shape.dim[axis];
    if (count <= width || !are_zeros_and_ones(tensor, width))
        return false;
    double first = element_real(tensor->dtype, tensor->data, width);
    return fabs(first - sin(1)) < half_precision || fabs(first - cos(1)) < half_precision;
}

static bool is_filled_with(const Tensor *tensor, double number) {
    for (int64_t i = 0; tensor && i < shape_elements(&tensor->shape); i++)
        if (element_real(tensor->dtype, tensor->data, i) != number)
            return false;
    return tensor != NULL;
}

/* Such as prunes a weight. */
static bool is_selector(const Tensor *tensor) {
    return tensor && are_zeros_and_ones(tensor, shape_elements(&tensor->shape)) &&
           !is_filled_with(tensor, 0);
}

static bool is_mask(const Tensor *tensor) {
    for (int64_t i = 0, count = shape_elements(&tensor->shape); i < count; i++)
        if (!(fabs(element_real(tensor->dtype, tensor->data, i)) < MASK_MAGNITUDE))
            return true;
    return false;
}

/* ---- What the uses tell ---- */

static const Value *before_moves(const Value *value, bool *is_quantized) {
    static const char *const moves[] = {
        "Cast",           "DequantizeLinear", "Expand", "Flatten", "Gather",  "Identity",
        "QuantizeLinear", "Reshape",          "Slice",  "Split",   "Squeeze", "Tile",
        "Transpose",      "Unsqueeze",        NULL};
    for (; value && source_is_among(value->node, moves); value = source_input(value->node, 0))
        *is_quantized = source_is(value->node, "DequantizeLinear");
    return value;
}

/* Marks the parameters behind a constant. Where the operator says nothing of its role, a single
 * number, a mask or a table of positions is taken for a constant. */
static void mark_within(Inspector *inspector, const Value *value, ParameterUse use, bool is_sure,
                        int joins) {
    bool is_quantized = false;
    value = before_moves(value, &is_quantized);
    if (!value)
        return;
    const Value *captured = captured_as(inspector, value);
    if (captured)
        mark_within(inspector->outer, captured, use, is_sure, joins);
    const Tensor *tensor = source_constant(value);
    /* A join is marked too, so that it is followed only once. */
    if (joins > 0 && source_is(value->node, "Concat") && inspector->uses[value->id] == USE_OTHER) {
        inspector->uses[value->id] = use;
        for (int i = 0; i < value->node->input_count; i++)
            mark_within(inspector, value->node->inputs[i], use, is_sure, joins - 1);
    }
    if (!tensor || inspector->uses[value->id] != USE_OTHER)
        return;
    bool is_real = dtype_is(tensor->dtype, FAMILY_FLOAT) ||
                   (is_quantized && find_weight_quantizer(inspector->graph, value));
    if (is_real && (is_sure || (shape_elements(&tensor->shape) > 1 && !is_mask(tensor) &&
                                !is_wave_table(tensor))))
        inspector->uses[value->id] = use;
}

static void mark(Inspector *inspector, const Value *value, ParameterUse use, bool is_sure) {
    mark_within(inspector, value, use, is_sure, MAX_JOINS);
}

/* A layer's weight may be a formula: a direction times a length, or a sum with a product of low
 * rank. A divisor is a norm or a statistic. */
static void mark_terms(Inspector *inspector, const Value *weight, int depth) {
    static const char *const formulas[] = {"Add", "Div", "Gemm", "MatMul", "Mul", NULL};
    bool is_quantized = false;
    const Value *value = before_moves(weight, &is_quantized);
    if (!value || depth == 0 || !source_is_among(value->node, formulas))
        return;
    const Node *node = value->node;
    for (int i = 0; i < (source_is(node, "Div") ? 1 : node->input_count); i++) {
        const Tensor *term = source_constant(before_moves(source_input(node, i), &is_quantized));
        if (!source_is(node, "Mul") || !is_selector(term))
            mark(inspector, source_input(node, i), USE_WEIGHT, false);
        mark_terms(inspector, source_input(node, i), depth - 1);
    }
}

static void inspect_product(Inspector *inspector, const Node *node) {
    enum { MAX_DEPTH = 4 };
    bool holds_frequencies = inspector->waves[node->outputs->id] == (SINE | COSINE);
    if (holds_frequencies ||
        (!inspector->feeds_layer[node->outputs->id] && has_written_weights(node)))
        return;
    for (int i = 0; i < node->input_count; i++) {
        if (is_data(inspector, node->inputs[i]))
            continue;
        mark(inspector, node->inputs[i], USE_WEIGHT, is_layer(node));
        if (i != INPUT_BIAS)
            mark_terms(inspector, node->inputs[i], MAX_DEPTH);
    }
}

/* Exporters write group norm as an instance norm of the groups, which has no gain of its own. */
static bool normalizes_groups(const Node *node) {
    return source_is(node, "InstanceNormalization") && source_input(node, 0) &&
           source_is(node->inputs[0]->node, "Reshape") &&
           is_filled_with(source_constant(source_input(node, 1)), 1) &&
           is_filled_with(source_constant(source_input(node, 2)), 0);
}

/* x / sqrt(variance + epsilon), as exporters spell normalization out. */
static bool is_normalized(const Value *value) {
    const Value *divisor = source_is(value->node, "Div") ? source_input(value->node, 1) : NULL;
    return divisor && source_is(divisor->node, "Sqrt");
}

static bool takes_bias(const Value *value) {
    const Node *node = value->node;
    if (source_is(node, "Mul") && node->input_count == 2 && node->inputs[0] && node->inputs[1])
        return is_normalized(node->inputs[0]) || is_normalized(node->inputs[1]);
    return is_layer(node) && !has_written_weights(node);
}

/* Between layers, what is added to the data or scales it was learned: biases, gains, positions. */
static void inspect_arithmetic(Inspector *inspector, const Node *node) {
    const Value *data = NULL;
    for (int i = 0; i < node->input_count; i++)
        data = is_data(inspector, node->inputs[i]) ? node->inputs[i] : data;
    if (!data)
        return;
    bool is_inner = inspector->follows_layer[data->id] && inspector->feeds_layer[node->outputs->id];
    bool is_sure =
        source_is(node, "Add") ? takes_bias(data) : source_is(node, "Mul") && is_normalized(data);
    for (int i = 0; i < node->input_count && (is_inner || is_sure); i++)
        if (!is_data(inspector, node->inputs[i]))
            mark(inspector, node->inputs[i], USE_WEIGHT, false);
}

static void inspect_node(Inspector *inspector, const Node *node) {
    static const char *const arithmetic[] = {"Add", "Concat", "Mul", NULL};
    bool feeds_layer = inspector->feeds_layer[node->outputs->id];
    if (is_layer(node) || source_is(node, "Einsum"))
        inspect_product(inspector, node);
    for (int row = 0; row < COUNT_OF(learned_inputs) && !normalizes_groups(node); row++)
        for (int i = learned_inputs[row].first; i <= learned_inputs[row].last; i++)
            if (source_is(node, learned_inputs[row].op_type))
                mark(inspector, source_input(node, i), USE_WEIGHT, true);
    if (source_is(node, "Gather") && feeds_layer && !is_data(inspector, source_input(node, 0)))
        mark(inspector, source_input(node, 0), USE_WEIGHT, false);
    if (source_is_among(node, arithmetic))
        inspect_arithmetic(inspector, node);
}

/* These come first, since an exporter may share one tensor of zeros between a bias and a mean. */
static void inspect_fixed_roles(Inspector *inspector, const Node *node) {
    enum { MEAN = 3, VARIANCE = 4 };
    if (source_is(node, "QuantizeLinear") || source_is(node, "DequantizeLinear"))
        mark(inspector, source_input(node, 1), USE_SCALE, true);
    for (int i = MEAN; i <= VARIANCE && source_is(node, "BatchNormalization"); i++)
        mark(inspector, source_input(node, i), USE_STATISTIC, true);
}

static bool inspect_graph(Inspector *inspector, Arena *arena);

static bool inspect_subgraphs(Inspector *inspector, const Node *node, Arena *arena) {
    bool ok = true;
    for (int i = 0; ok && i < node->attrs.source->attribute_count; i++) {
        const Graph *graph = subgraph_at(node, i);
        if (!graph)
            continue;
        Inspector inner = {graph, inspector, node,
                           .uses = ARENA_NEW(arena, ParameterUse, graph->value_count)};
        ok = inner.uses && inspect_graph(&inner, arena);
    }
    return ok;
}

/* False if memory runs out. */
static bool inspect_graph(Inspector *inspector, Arena *arena) {
    const Graph *graph = inspector->graph;
    inspector->variations = ARENA_NEW(arena, Variation, graph->value_count);
    inspector->follows_layer = ARENA_NEW(arena, bool, graph->value_count);
    inspector->feeds_layer = ARENA_NEW(arena, bool, graph->value_count);
    inspector->waves = ARENA_NEW(arena, int, graph->value_count);
    if (!inspector->variations || !inspector->follows_layer || !inspector->feeds_layer ||
        !inspector->waves)
        return false;
    for (int i = 0; i < graph->input_count; i++) {
        const Value *captured = captured_as(inspector, graph->inputs[i]);
        inspector->variations[graph->inputs[i]->id] =
            captured ? inspector->outer->variations[captured->id] : VARIES_WITH_DATA;
    }
    spread_variations(graph, inspector->variations);
    find_neighbours(inspector);
    find_angles(inspector);
    for (int n = 0; n < graph->node_count; n++)
        inspect_fixed_roles(inspector, graph->nodes[n]);
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (node->op != OP_SOURCE || node->output_count == 0 || !is_data(inspector, node->outputs))
            continue;
        inspect_node(inspector, node);
        if (!inspect_subgraphs(inspector, node, arena))
            return false;
    }
    return true;
}

bool find_parameter_uses(const Graph *graph, ParameterUse *uses, Error *error) {
    Arena arena = {0};
    bool ok = inspect_graph(&(Inspector){graph, .uses = uses}, &arena) || FAIL_MEMORY(error);
    arena_release(&arena);
    return ok;
}

static bool is_plain_grid(const Node *node, const Tensor *weight) {
    const Tensor *scale = source_constant(source_input(node, 1));
    const Value *zero = source_input(node, 2);
    int64_t axis = source_int(node, "axis", 1), count = scale ? shape_elements(&scale->shape) : 0;
    axis += axis < 0 ? weight->shape.rank : 0;
    bool is_along = axis >= 0 && axis < weight->shape.rank && count == weight->shape.dim[axis];
    return scale && (count == 1 || (scale->shape.rank == 1 && is_along)) &&
           (!zero ||
            (source_constant(zero) && shape_elements(&source_constant(zero)->shape) == count));
}

const Node *find_weight_quantizer(const Graph *graph, const Value *parameter) {
    const Tensor *weight = source_constant(parameter);
    bool is_float = dtype_is(weight->dtype, FAMILY_FLOAT);
    for (int n = parameter->node->id; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (source_is(node, is_float ? "QuantizeLinear" : "DequantizeLinear") &&
            source_input(node, 0) == parameter)
            return parameter->uses == 1 && is_plain_grid(node, weight) ? node : NULL;
    }
    return NULL;
}
