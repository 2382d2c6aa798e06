/* The nodes and tensors of a source graph. */
#include "api/describe.h"
#include "api/quantizers.h"
#include "passes/source_editor.h"

enum { MOST_ITEMS_SHOWN = 64 };

/* One graph of the model. */
typedef struct {
    Json *json;
    const Graph *graph;
    const GraphEstimate *estimates, *own; /* the latter may be null */
    Arena *arena;
    const int *ties;
} Describer;

void visit_source_nodes(const Graph *graph, SourceVisitor *visit, void *context) {
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        visit(context, graph, node);
        const SourceNode *source = node->op == OP_SOURCE ? node->attrs.source : NULL;
        for (int i = 0; source && i < source->attribute_count; i++)
            if (source->attributes[i].kind == ATTRIBUTE_GRAPH)
                visit_source_nodes(source->attributes[i].graph, visit, context);
    }
}

/* ---- Tensors ---- */

static ValueEstimate estimate_value(const Describer *describer, const Value *value) {
    if (value->node->op == OP_PARAMETER)
        return (ValueEstimate){true, true, value->type};
    return describer->own ? describer->own->values[value->id] : (ValueEstimate){0};
}

/* Where lowering has not come, the graph still tells what follows from constants alone. */
static bool has_constant_results(const Describer *describer, const Node *node,
                                 const bool *constant) {
    if (node->op != OP_SOURCE)
        return node->op == OP_PARAMETER;
    if (describer->own && describer->own->nodes[node->id].is_lowered)
        return node->output_count > 0 && estimate_value(describer, node->outputs).is_frozen;
    bool all = node->input_count > 0 ? is_quantizer(node) : source_is(node, "Constant");
    for (int i = 0; i < node->input_count; i++)
        all &= !node->inputs[i] || constant[node->inputs[i]->node->id];
    return all;
}

static void describe_tensors(const Describer *describer, bool *constant) {
    Json *json = describer->json;
    json_begin_array(json, "tensors");
    for (int n = 0; n < describer->graph->node_count; n++) {
        const Node *node = describer->graph->nodes[n];
        constant[n] = has_constant_results(describer, node, constant);
        for (int i = 0; i < node->output_count; i++) {
            ValueEstimate estimate = estimate_value(describer, &node->outputs[i]);
            json_begin_object(json, NULL);
            describe_value(json, &node->outputs[i]);
            if (estimate.is_known && estimate.type.dtype != DTYPE_NONE)
                describe_type(json, estimate.type.dtype, &estimate.type.shape);
            json_put_flag(json, "frozen", constant[n]);
            json_end_object(json);
        }
    }
    json_end_array(json);
}

/* ---- Nodes ---- */

static void describe_item(Json *json, const char *key, const Attribute *attribute, int index) {
    if (attribute->kind == ATTRIBUTE_INT || attribute->kind == ATTRIBUTE_INTS)
        json_put_integer(json, key, attribute->ints[index]);
    else if (attribute->kind == ATTRIBUTE_FLOAT || attribute->kind == ATTRIBUTE_FLOATS)
        json_put_float(json, key, attribute->floats[index]);
    else
        json_put_string(json, key, attribute->strings[index]);
}

static void describe_list(Json *json, const Attribute *attribute) {
    bool is_cut = attribute->count > MOST_ITEMS_SHOWN;
    if (is_cut) {
        json_begin_object(json, attribute->name);
        json_put_integer(json, "count", attribute->count);
    }
    json_begin_array(json, is_cut ? "values" : attribute->name);
    for (int i = 0; i < min_int(attribute->count, MOST_ITEMS_SHOWN); i++)
        describe_item(json, NULL, attribute, i);
    json_end_array(json);
    if (is_cut)
        json_end_object(json);
}

static void describe_attribute(Json *json, const Attribute *attribute) {
    switch (attribute->kind) {
    case ATTRIBUTE_INT:
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_STRING:
        describe_item(json, attribute->name, attribute, 0);
        break;
    case ATTRIBUTE_INTS:
    case ATTRIBUTE_FLOATS:
    case ATTRIBUTE_STRINGS:
        describe_list(json, attribute);
        break;
    case ATTRIBUTE_TENSOR: {
        const Tensor *tensor = &attribute->tensor->tensor;
        json_begin_object(json, attribute->name);
        describe_type(json, tensor->dtype, &tensor->shape);
        describe_elements(json, tensor);
        json_end_object(json);
        break;
    }
    case ATTRIBUTE_GRAPH:
        break;
    default:
        json_put_null(json, attribute->name);
    }
}

static void describe_attributes(const Describer *describer, const SourceNode *source) {
    Json *json = describer->json;
    const Attribute *end = source->attributes + source->attribute_count;
    bool has_graphs = false;
    json_begin_object(json, "attributes");
    for (const Attribute *attribute = source->attributes; attribute < end; attribute++) {
        describe_attribute(json, attribute);
        has_graphs |= attribute->kind == ATTRIBUTE_GRAPH;
    }
    json_end_object(json);
    if (!has_graphs)
        return;
    json_put_integer(json, "captures", source->capture_count);
    json_begin_array(json, "subgraphs");
    for (const Attribute *attribute = source->attributes; attribute < end; attribute++) {
        if (attribute->kind != ATTRIBUTE_GRAPH)
            continue;
        json_begin_object(json, NULL);
        json_put_string(json, "name", attribute->name);
        describe_source_graph(json, attribute->graph, describer->estimates, describer->arena);
        json_end_object(json);
    }
    json_end_array(json);
}

/* The value whose type is the node's precision: what a layer multiplies, the narrow side of a Q/DQ,
 * and else the result. */
static const Value *telling_value(const Node *node) {
    const Value *data = source_input(node, 0);
    if (layer_kind(node) == LAYER_QUANTIZED) {
        const Node *dequantizer = find_dequantizer(data);
        return dequantizer ? source_input(dequantizer, 0) : data;
    }
    if (source_is(node, "DequantizeLinear"))
        return data;
    return node->output_count > 0 ? node->outputs : NULL;
}

static void describe_estimate(const Describer *describer, const Node *node) {
    Json *json = describer->json;
    const Value *telling = telling_value(node);
    DType precision = telling ? estimate_value(describer, telling).type.dtype : DTYPE_NONE;
    if (precision != DTYPE_NONE)
        json_put_string(json, "precision", onnx_type_name(precision));
    NodeEstimate estimate = describer->own ? describer->own->nodes[node->id] : (NodeEstimate){0};
    if (estimate.is_lowered)
        json_put_count(json, "flops", estimate.flops);
    json_put_any_string(json, "problem", estimate.problem);
}

static void describe_node(const Describer *describer, const Node *node) {
    Json *json = describer->json;
    const SourceNode *source = node->attrs.source;
    json_begin_object(json, NULL);
    json_put_integer(json, "id", node->id);
    json_put_string(json, "op", source->op_type);
    json_put_any_string(json, "domain", source->domain);
    json_put_string(json, "name", source->name);
    describe_operands(json, node);
    describe_estimate(describer, node);
    if (is_quantizer(node))
        describe_quantizer(json, node, describer->ties[node->id]);
    describe_attributes(describer, source);
    json_end_object(json);
}

void describe_source_graph(Json *json, const Graph *graph, const GraphEstimate *estimates,
                           Arena *arena) {
    Describer describer = {json,      graph,
                           estimates, estimate_of_graph(estimates, graph),
                           arena,     find_ties(graph, arena)};
    bool *constant = ARENA_NEW(arena, bool, graph->node_count);
    if (!describer.ties || !constant) {
        json->text->failed = true;
        return;
    }
    describe_ends(json, graph);
    json_begin_array(json, "nodes");
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->op == OP_SOURCE)
            describe_node(&describer, graph->nodes[n]);
    json_end_array(json);
    describe_tensors(&describer, constant);
}
