#include "api/census.h"

#include "api/describe.h"
#include "api/quantizers.h"
#include "passes/source_editor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Of the nodes of one operator, or the elements of one type. */
typedef struct {
    const char *name;
    double count;
} Tally;

typedef struct {
    NameTable by_name;
    Tally **items;
    int count, capacity;
} Tallies;

typedef struct {
    double tensors, count, bytes;
} Stored;

typedef struct {
    const GraphEstimate *estimates;
    Arena *arena;
    bool failed;
    Tallies operators, types;
    Stored parameters, constants;
    int layers[LAYER_QUANTIZED + 1];
    double quantized_flops;
} Census;

static void tally(Census *census, Tallies *tallies, const char *name, double count) {
    Tally *item = name ? (Tally *)name_find(&tallies->by_name, name) : NULL;
    if (!item) {
        item = name ? arena_copy(census->arena, &(Tally){name}, sizeof *item) : NULL;
        if (!item || !name_set(&tallies->by_name, name, item) ||
            !arena_grow(census->arena, (void *)&tallies->items, tallies->count, &tallies->capacity,
                        sizeof(Tally *))) {
            census->failed = true;
            return;
        }
        tallies->items[tallies->count++] = item;
    }
    item->count += count;
}

static void add_stored(Stored *stored, const Tensor *tensor) {
    double elements = (double)shape_elements(&tensor->shape);
    stored->tensors++;
    stored->count += elements;
    stored->bytes += ceil(stored_bytes(tensor->dtype, elements));
}

static void count_operator(Census *census, const Graph *graph, const Node *node) {
    const SourceNode *source = node->attrs.source;
    tally(census, &census->operators,
          *source->domain ? arena_format(census->arena, "%s::%s", source->domain, source->op_type)
                          : source->op_type,
          1);
    for (int i = 0; source_is(node, "Constant") && i < source->attribute_count; i++)
        if (source->attributes[i].kind == ATTRIBUTE_TENSOR)
            add_stored(&census->constants, &source->attributes[i].tensor->tensor);
    LayerKind kind = layer_kind(node);
    census->layers[kind]++;
    if (kind == LAYER_QUANTIZED && graph == census->estimates->graph)
        census->quantized_flops += census->estimates->nodes[node->id].flops;
}

static void count_node(void *context, const Graph *graph, const Node *node) {
    Census *census = context;
    if (node->op == OP_SOURCE)
        count_operator(census, graph, node);
    if (node->op != OP_PARAMETER)
        return;
    const Tensor *tensor = &node->attrs.parameter->tensor;
    add_stored(&census->parameters, tensor);
    tally(census, &census->types, onnx_type_name(tensor->dtype),
          (double)shape_elements(&tensor->shape));
}

static int most_first(const void *left, const void *right) {
    const Tally *a = *(Tally *const *)left, *b = *(Tally *const *)right;
    return a->count != b->count ? (a->count < b->count) - (a->count > b->count)
                                : strcmp(a->name, b->name);
}

static void describe_tallies(Json *json, const char *key, const Tallies *tallies) {
    if (tallies->count > 0)
        qsort((void *)tallies->items, (size_t)tallies->count, sizeof(Tally *), most_first);
    json_begin_object(json, key);
    for (int i = 0; i < tallies->count; i++)
        json_put_count(json, tallies->items[i]->name, tallies->items[i]->count);
    json_end_object(json);
}

static void describe_stored(Json *json, const char *key, Stored stored, const Tallies *types) {
    json_begin_object(json, key);
    json_put_count(json, "count", stored.count);
    json_put_count(json, "bytes", stored.bytes);
    json_put_count(json, "tensors", stored.tensors);
    if (types)
        describe_tallies(json, "types", types);
    json_end_object(json);
}

static void describe_flops(Json *json, const GraphEstimate *estimate) {
    double flops = 0;
    bool vary = false;
    int unknown = 0;
    for (int n = 0; n < estimate->graph->node_count; n++) {
        flops += estimate->nodes[n].flops;
        vary |= estimate->nodes[n].flops_vary;
        unknown += estimate->graph->nodes[n]->op == OP_SOURCE && !estimate->nodes[n].is_lowered;
    }
    json_put_count(json, "flops", flops);
    json_put_bool(json, "flops_estimated", vary);
    json_put_integer(json, "unknown_nodes", unknown);
}

static double activation_bytes(const GraphEstimate *estimate, const Value *value) {
    const ValueEstimate *own = &estimate->values[value->id];
    bool counts = own->is_known && !own->is_frozen && own->type.dtype != DTYPE_NONE;
    return counts ? stored_bytes(own->type.dtype, estimated_elements(&own->type.shape)) : 0;
}

/* The most that is live at once if the nodes run in their order, each into new memory. */
static double peak_activation_bytes(Census *census) {
    const GraphEstimate *estimate = census->estimates;
    const Graph *graph = estimate->graph;
    int *reads = ARENA_NEW(census->arena, int, graph->value_count);
    census->failed |= !reads;
    double live = 0, peak = 0;
    for (int n = 0; reads && n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        for (int i = 0; i < node->output_count; i++)
            live += node->outputs[i].uses > 0 ? activation_bytes(estimate, &node->outputs[i]) : 0;
        peak = fmax(peak, live);
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && ++reads[node->inputs[i]->id] == node->inputs[i]->uses)
                live -= activation_bytes(estimate, node->inputs[i]);
    }
    return peak;
}

static void describe_quantization(Json *json, const Census *census) {
    const int *layers = census->layers;
    json_begin_object(json, "quantization");
    json_put_integer(json, "layers",
                     layers[LAYER_FLOAT] + layers[LAYER_WEIGHT_ONLY] + layers[LAYER_QUANTIZED]);
    json_put_integer(json, "quantized_layers", layers[LAYER_QUANTIZED]);
    json_put_integer(json, "weight_only_layers", layers[LAYER_WEIGHT_ONLY]);
    json_put_count(json, "quantized_flops", census->quantized_flops);
    json_end_object(json);
}

void describe_census(Json *json, const GraphEstimate *estimates, Arena *arena) {
    Census census = {estimates, arena, .operators = {{arena}}, .types = {{arena}}};
    visit_source_nodes(estimates->graph, count_node, &census);
    describe_tallies(json, "operators", &census.operators);
    describe_stored(json, "parameters", census.parameters, &census.types);
    describe_stored(json, "constants", census.constants, NULL);
    describe_flops(json, estimates);
    json_put_count(json, "activation_bytes", peak_activation_bytes(&census));
    describe_quantization(json, &census);
    json->text->failed |= census.failed;
}
