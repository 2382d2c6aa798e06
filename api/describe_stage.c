/* A core graph as one stage leaves it, and what it does with its devices. */
#include "api/describe.h"
#include "api/notes.h"
#include "api/report.h"
#include "executor/outline.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Json *json;
    const DeviceList *devices;
    const int64_t *real; /* the likely run-time sizes */
    Places places;
} Describer;

static void describe_device(const Describer *describer, int device) {
    if (device != HOST)
        json_put_string(describer->json, "device", describer->places.names[device]);
}

/* ---- Nodes ---- */

static bool multiplies(const Node *node) {
    return takes_weight(node->op) || node->op == OP_ATTENTION;
}

static void describe_precision(Json *json, const Node *node) {
    if (multiplies(node))
        json_put_string(json, "precision",
                        node->attrs.tf32 ? "tf32" : dtype_name(node->inputs[0]->type.dtype));
    else if (node->output_count > 0)
        json_put_string(json, "precision", dtype_name(node->outputs->type.dtype));
}

/* The first origin of a quantized layer is only the DequantizeLinear before it. */
static const char *telling_name(Origins origins) {
    for (int i = 0; i < origins.count; i++)
        if (strcmp(origins.nodes[i]->op_type, "DequantizeLinear") != 0)
            return origins.nodes[i]->name;
    return origins.count > 0 ? origins.nodes[0]->name : NULL;
}

static void describe_origins(Json *json, Origins origins) {
    json_put_any_string(json, "name", telling_name(origins));
    json_begin_array(json, "origins");
    for (int i = 0; i < origins.count; i++)
        json_put_string(json, NULL, origins.nodes[i]->name);
    json_end_array(json);
    json_begin_array(json, "ops");
    for (int i = 0; i < origins.count; i++)
        json_put_string(json, NULL, origins.nodes[i]->op_type);
    json_end_array(json);
}

static void describe_fields(Json *json, const Node *node) {
    json_begin_object(json, "attributes");
    for (const Field *field = op_descriptor(node->op)->fields; field && field->name; field++) {
        if (!field_is_shown(node, field))
            continue;
        Text value = {0};
        field_print(node, field, &value);
        json_put_string(json, field->name, text_view(&value));
        json->text->failed |= value.failed;
        text_release(&value);
    }
    json_end_object(json);
}

static void describe_traffic(Json *json, Traffic traffic) {
    json_put_count(json, "bytes", traffic.bytes);
    json_put_flag(json, "estimated", traffic.is_estimate);
}

/* A Route moves no data itself; its bytes are those of the indices that it deals out. */
static Traffic traffic_of(const Node *node, const int64_t *real) {
    if (node->op == OP_ROUTE) {
        Value indices = *node->outputs;
        indices.type.shape = shape_resolve(&indices.type.shape, real);
        return (Traffic){estimated_bytes(&indices), !shape_is_static(&node->outputs->type.shape)};
    }
    Traffic by_way[WAY_END] = {0}, total = {0};
    add_move(by_way, node, real);
    for (Way way = 0; way < WAY_END; way++) {
        total.bytes += by_way[way].bytes;
        total.is_estimate |= by_way[way].is_estimate;
    }
    return total;
}

static void describe_graph(const Describer *describer, const Graph *graph,
                           const NodeOutline *outlines);

static void describe_subgraphs(const Describer *describer, const Node *node,
                               const NodeOutline *outline) {
    Json *json = describer->json;
    json_put_integer(json, "captures", node->input_count - 1);
    json_begin_array(json, "subgraphs");
    for (int i = 0; i < node_graph_count(node); i++) {
        json_begin_object(json, NULL);
        json_put_string(json, "name", op_descriptor(node->op)->fields[i].name);
        json_put_any_string(json, "problem", node->attrs.branch[i]->failure);
        describe_graph(describer, node->attrs.branch[i],
                       outline && outline->branches ? outline->branches[i] : NULL);
        json_end_object(json);
    }
    json_end_array(json);
}

static void describe_node(const Describer *describer, const Node *node,
                          const NodeOutline *outline) {
    Json *json = describer->json;
    json_begin_object(json, NULL);
    json_put_integer(json, "id", node->id);
    json_put_string(json, "op", op_name(node->op));
    describe_origins(json, node->origins);
    describe_operands(json, node);
    describe_precision(json, node);
    json_put_count(json, "flops", flops_of_run(node, describer->real));
    describe_device(describer, node->device);
    if (node->state != STATE_REPLICATED)
        json_put_string(json, "state", state_name(node->state));
    if (outline && outline->has_step) {
        json_put_integer(json, "stream", outline->stream);
        json_put_any_string(json, "kernel", outline->kernel);
    }
    if (is_move(node) || node->op == OP_ROUTE)
        describe_traffic(json, traffic_of(node, describer->real));
    json_put_any_string(json, "note", node->note);
    describe_fields(json, node);
    if (node_graph_count(node) > 0)
        describe_subgraphs(describer, node, outline);
    json_end_object(json);
}

static void describe_tensor(const Describer *describer, const Value *value) {
    Json *json = describer->json;
    json_begin_object(json, NULL);
    describe_value(json, value);
    describe_type(json, value->type.dtype, &value->type.shape);
    json_put_flag(json, "frozen", value->frozen);
    if (is_only_a_tensor(value->node)) {
        describe_device(describer, value->node->device);
        json_put_any_string(json, "note", value->node->note);
    }
    json_end_object(json);
}

static void describe_graph(const Describer *describer, const Graph *graph,
                           const NodeOutline *outlines) {
    Json *json = describer->json;
    describe_ends(json, graph);
    json_begin_array(json, "nodes");
    for (int n = 0; n < graph->node_count; n++)
        if (!is_only_a_tensor(graph->nodes[n]))
            describe_node(describer, graph->nodes[n], outlines ? &outlines[n] : NULL);
    json_end_array(json);
    json_begin_array(json, "tensors");
    for (int n = 0; n < graph->node_count; n++)
        for (int i = 0; i < graph->nodes[n]->output_count; i++)
            describe_tensor(describer, &graph->nodes[n]->outputs[i]);
    json_end_array(json);
}

/* ---- Placement ---- */

/* `needs` is null before the last stage. */
static void describe_devices(const Describer *describer, const Graph *graph,
                             const MemoryNeeds *needs) {
    double flops[MAX_DEVICES] = {0}, integer_flops[MAX_DEVICES] = {0};
    bool has_sizes[MAX_DEVICES] = {0};
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (node->device == HOST)
            continue;
        has_sizes[node->device] |= node_has_sizes(node);
        double own = flops_of_run(node, describer->real);
        flops[node->device] += own;
        integer_flops[node->device] += is_integer_contraction(node->op) ? own : 0;
    }
    Json *json = describer->json;
    json_begin_array(json, "devices");
    for (int device = 0; device < describer->places.count; device++) {
        json_begin_object(json, NULL);
        json_put_string(json, "name", describer->places.names[device]);
        json_put_count(json, "flops", flops[device]);
        json_put_count(json, "integer_flops", integer_flops[device]);
        json_put_flag(json, "run_time_sizes", has_sizes[device]);
        if (needs) {
            json_put_count(json, "weight_bytes", (double)needs[device].weights);
            json_put_count(json, "arena_bytes", (double)needs[device].arena);
        }
        json_end_object(json);
    }
    json_end_array(json);
}

static void describe_moves(const Describer *describer, const Graph *graph) {
    static const char *const ways[] = {"from_host", "between_devices", "to_host"};
    Traffic traffic[OP_END][WAY_END] = {0};
    add_moves(traffic, graph, describer->real);
    Json *json = describer->json;
    json_begin_array(json, "moves");
    for (Way way = 0; way < WAY_END; way++)
        for (Op op = 0; op < OP_END; op++) {
            if (traffic[op][way].bytes == 0)
                continue;
            json_begin_object(json, NULL);
            json_put_string(json, "way", ways[way]);
            json_put_string(json, "op", op_name(op));
            describe_traffic(json, traffic[op][way]);
            json_end_object(json);
        }
    json_end_array(json);
}

static void describe_gathers(const Describer *describer, const Graph *graph) {
    Json *json = describer->json;
    json_begin_array(json, "gathers");
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (!is_explained_gather(node))
            continue;
        json_begin_object(json, NULL);
        json_put_string(json, "op", op_name(node->op));
        describe_type(json, node->outputs->type.dtype, &node->outputs->type.shape);
        describe_device(describer, node->device);
        describe_traffic(json, traffic_of(node, describer->real));
        json_put_string(json, "reason", node->note);
        json_end_object(json);
    }
    json_end_array(json);
}

static void describe_notes(const Describer *describer, const Compiled *compiled) {
    Text notes = {0};
    write_device_notes(describer->devices, &notes);
    write_notes(compiled, describer->devices, &notes);
    describer->json->text->failed |= notes.failed;
    json_begin_array(describer->json, "notes");
    for (char *rest = notes.data; rest && *rest;)
        json_put_string(describer->json, NULL, strsep(&rest, "\n"));
    json_end_array(describer->json);
    text_release(&notes);
}

static void describe_placement(const Describer *describer, const Compiled *compiled,
                               const MemoryNeeds *needs) {
    const Graph *graph = compiled->graph;
    json_begin_object(describer->json, "placement");
    describe_devices(describer, graph, needs);
    if (describer->places.count > 1)
        json_put_float(describer->json, "divided", (float)divided_share(graph, describer->real));
    describe_moves(describer, graph);
    describe_gathers(describer, graph);
    describe_notes(describer, compiled);
    json_end_object(describer->json);
}

static void describe_buffers(const Describer *describer, const PlanOutline *outline) {
    Json *json = describer->json;
    json_begin_array(json, "buffers");
    for (int i = 0; i < outline->buffer_count; i++) {
        const BufferOutline *buffer = &outline->buffers[i];
        if (buffer->node_count == 0)
            continue;
        json_begin_object(json, NULL);
        describe_device(describer, buffer->device);
        if (!buffer->has_sizes) {
            json_put_count(json, "offset", (double)buffer->offset);
            json_put_count(json, "bytes", (double)buffer->bytes);
        }
        json_begin_array(json, "nodes");
        for (int j = 0; j < buffer->node_count; j++)
            json_put_integer(json, NULL, buffer->nodes[j]);
        json_end_array(json);
        json_end_object(json);
    }
    json_end_array(json);
}

bool describe_stage(const Compiled *compiled, int stage, const DeviceList *devices, Text *text,
                    Error *error) {
    MemoryNeeds needs[MAX_DEVICES];
    if (compiled->plan && !plan_needs(compiled->plan, needs, error))
        return false;
    Arena arena = {0};
    PlanOutline outline = {0};
    int64_t *real = estimate_sizes(compiled->graph);
    bool ready = real && (!compiled->plan || plan_outline(compiled->plan, &arena, &outline));
    if (ready) {
        Json json = {text};
        Describer describer = {&json, devices, real};
        list_places(compiled, devices, &describer.places);
        json_begin_object(&json, NULL);
        json_put_integer(&json, "version", DESCRIPTION_VERSION);
        if (is_placed(compiled->graph))
            describe_placement(&describer, compiled, compiled->plan ? needs : NULL);
        json_put_string(&json, "stage", weft_stage_name((size_t)stage));
        describe_graph(&describer, compiled->graph, outline.nodes);
        if (compiled->plan)
            describe_buffers(&describer, &outline);
        json_end_object(&json);
    }
    free(real);
    arena_release(&arena);
    return ready || FAIL_MEMORY(error);
}
