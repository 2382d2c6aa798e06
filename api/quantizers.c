#include "api/quantizers.h"

#include "passes/quantize.h"

#include <math.h>
#include <string.h>

enum { QUANTIZER_SCALE = 1, QUANTIZER_ZERO = 2 };

/* In any domain, since ONNX Runtime has its own of several. */
static bool has_type_among(const Node *node, const char *const *op_types) {
    for (; node->op == OP_SOURCE && *op_types; op_types++)
        if (strcmp(node->attrs.source->op_type, *op_types) == 0)
            return true;
    return false;
}

static bool quantizes(const Node *node) {
    return has_type_among(node, (const char *const[]){"QuantizeLinear", NULL});
}

static bool dequantizes(const Node *node) {
    return has_type_among(node, (const char *const[]){"DequantizeLinear", NULL});
}

bool is_quantizer(const Node *node) {
    return quantizes(node) || dequantizes(node);
}

/* Its results' elements are among those of its first input. */
static bool moves_elements(const Node *node) {
    static const char *const op_types[] = {"DepthToSpace", "Expand",  "Flatten",   "Gather",
                                           "Identity",     "MaxPool", "Reshape",   "Resize",
                                           "Slice",        "Split",   "Squeeze",   "SpaceToDepth",
                                           "Transpose",    "Tile",    "Unsqueeze", NULL};
    return source_is_among(node, op_types);
}

const Node *find_dequantizer(const Value *value) {
    while (value && moves_elements(value->node))
        value = source_input(value->node, 0);
    return value && dequantizes(value->node) ? value->node : NULL;
}

LayerKind layer_kind(const Node *node) {
    static const char *const on_integers[] = {
        "ConvInteger", "MatMulInteger",        "QLinearConv",           "QLinearMatMul",
        "QGemm",       "MatMulIntegerToFloat", "DynamicQuantizeMatMul", NULL};
    if (has_type_among(node, on_integers))
        return LAYER_QUANTIZED;
    if (has_type_among(node, (const char *const[]){"MatMulNBits", NULL}))
        return LAYER_WEIGHT_ONLY;
    if (!is_layer(node))
        return LAYER_NONE;
    int factors = (find_dequantizer(source_input(node, 0)) != NULL) +
                  (find_dequantizer(source_input(node, 1)) != NULL);
    return factors == 2 ? LAYER_QUANTIZED : factors == 1 ? LAYER_WEIGHT_ONLY : LAYER_FLOAT;
}

/* ---- Scales ---- */

/* The elements of an initializer or of a Constant node; null if there are none to read. */
static const Tensor *stated_tensor(const Value *value) {
    while (value && source_is(value->node, "Identity"))
        value = source_input(value->node, 0);
    const Tensor *tensor = value ? source_constant(value) : NULL;
    if (value && source_is(value->node, "Constant")) {
        const SourceNode *constant = value->node->attrs.source;
        for (int i = 0; i < constant->attribute_count; i++)
            if (constant->attributes[i].kind == ATTRIBUTE_TENSOR)
                tensor = &constant->attributes[i].tensor->tensor;
    }
    bool readable = tensor && tensor->data && dtype_size(tensor->dtype) > 0;
    return readable && shape_elements(&tensor->shape) > 0 ? tensor : NULL;
}

/* A number, or the range of several. */
static void describe_numbers(Json *json, const char *key, const Tensor *tensor) {
    if (!tensor) {
        json_put_null(json, key);
        return;
    }
    int64_t count = shape_elements(&tensor->shape);
    double low = element_real(tensor->dtype, tensor->data, 0), high = low;
    for (int64_t i = 1; i < count; i++) {
        low = fmin(low, element_real(tensor->dtype, tensor->data, i));
        high = fmax(high, element_real(tensor->dtype, tensor->data, i));
    }
    if (count == 1) {
        json_put_float(json, key, (float)low);
        return;
    }
    json_begin_object(json, key);
    json_put_integer(json, "count", count);
    json_put_float(json, "min", (float)low);
    json_put_float(json, "max", (float)high);
    json_end_object(json);
}

void describe_quantizer(Json *json, const Node *node, int tie) {
    const Tensor *scale = stated_tensor(source_input(node, QUANTIZER_SCALE));
    const Value *zero = source_input(node, QUANTIZER_ZERO);
    json_begin_object(json, "quantizer");
    describe_numbers(json, "scale", scale);
    if (zero)
        describe_numbers(json, "zero_point", stated_tensor(zero));
    else
        json_put_integer(json, "zero_point", 0);
    if (scale && shape_elements(&scale->shape) > 1)
        json_put_integer(json, "axis", source_int(node, "axis", 1));
    if (tie > 0)
        json_put_integer(json, "tie", tie);
    json_end_object(json);
}

/* ---- Ties ---- */

/* The Q/DQ nodes of one region that have the same scale and zero point. */
typedef struct {
    int quantizing; /* how many are QuantizeLinear */
    int tie;
} Group;

static int find_region(int *regions, int id) {
    while (regions[id] != id)
        id = regions[id] = regions[regions[id]];
    return id;
}

/* A region is a set of values among which elements only move. */
static void join_regions(const Graph *graph, int *regions) {
    for (int id = 0; id < graph->value_count; id++)
        regions[id] = id;
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        int joined = source_is(node, "Concat") ? node->input_count
                                               : moves_elements(node) || is_quantizer(node);
        for (int i = 0; i < joined; i++)
            for (int j = 0; source_input(node, i) && j < node->output_count; j++) {
                int region = find_region(regions, node->inputs[i]->id);
                regions[find_region(regions, node->outputs[j].id)] = region;
            }
    }
}

static bool read_single(const Value *value, double *number) {
    const Tensor *tensor = stated_tensor(value);
    if (!tensor || shape_elements(&tensor->shape) != 1)
        return false;
    *number = element_real(tensor->dtype, tensor->data, 0);
    return true;
}

/* Leaves `*group` null unless the node is a Q/DQ with one known scale. */
static bool find_group(const Node *node, int *regions, NameTable *groups, Group **group) {
    const Value *zero_point = source_input(node, QUANTIZER_ZERO);
    double scale, zero = 0;
    if (!is_quantizer(node) || node->output_count == 0 ||
        !read_single(source_input(node, QUANTIZER_SCALE), &scale) ||
        (zero_point && !read_single(zero_point, &zero)))
        return true;
    const char *key = arena_format(groups->arena, "%d %a %a",
                                   find_region(regions, node->outputs->id), scale, zero);
    *group = key ? (Group *)name_find(groups, key) : NULL;
    if (key && !*group)
        *group = ARENA_NEW(groups->arena, Group, 1);
    return *group && name_set(groups, key, *group);
}

const int *find_ties(const Graph *graph, Arena *arena) {
    int *regions = ARENA_NEW(arena, int, graph->value_count);
    int *ties = ARENA_NEW(arena, int, graph->node_count);
    Group **group_of = ARENA_NEW(arena, Group *, graph->node_count);
    if (!regions || !ties || !group_of)
        return NULL;
    join_regions(graph, regions);
    NameTable groups = {arena};
    for (int n = 0; n < graph->node_count; n++) {
        if (!find_group(graph->nodes[n], regions, &groups, &group_of[n]))
            return NULL;
        if (group_of[n])
            group_of[n]->quantizing += quantizes(graph->nodes[n]);
    }
    int count = 0;
    for (int n = 0; n < graph->node_count; n++) {
        Group *group = group_of[n];
        if (group && group->quantizing > 1 && group->tie == 0)
            group->tie = ++count;
        ties[n] = group ? group->tie : 0;
    }
    return ties;
}
