/* weft_model_describe: what the file declares, and what follows for some inputs. */
#include "api/census.h"
#include "api/describe.h"
#include "kernels/backend.h"

#include <string.h>

/* ---- Inputs ---- */

static bool is_given(const Port *port, const weft_binding *inputs, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (inputs[i].name && strcmp(inputs[i].name, port->name) == 0)
            return true;
    return false;
}

/* A tensor that fits the port. False if the port leaves some of its type open. */
static bool imagine_tensor(const Port *port, Tensor *tensor) {
    bool fixed = port_is_tensor(port) && port->dtype != DTYPE_NONE && port->rank >= 0;
    *tensor = (Tensor){port->dtype != DTYPE_NONE ? port->dtype : DTYPE_F32,
                       {(int)max_int(port->rank, 0)}};
    for (int axis = 0; axis < port->rank; axis++) {
        fixed &= port->dim[axis] >= 0;
        tensor->shape.dim[axis] = port->dim[axis] >= 0 ? port->dim[axis] : 1;
    }
    return fixed;
}

/* Of a batch for a model that is fixed at another size, one part counts. */
static void keep_one_part(const Port *port, Type *type, const void **data) {
    int axis = other_batch_axis(port, &type->shape);
    if (axis == NO_AXIS)
        return;
    type->shape.dim[axis] = port->dim[axis];
    *data = NULL;
}

/* The type of an input that neither the caller nor the model fixes is left DTYPE_NONE. */
static bool bind_some_inputs(const Model *model, const weft_binding *inputs, size_t count,
                             Arena *arena, Feed *feed, Error *error) {
    *feed = (Feed){ARENA_NEW(arena, Type, model->input_count),
                   ARENA_NEW(arena, const void *, model->input_count), .any_batch = true};
    weft_binding *all = ARENA_NEW(arena, weft_binding, count + (size_t)model->input_count);
    weft_tensor *imagined = ARENA_NEW(arena, weft_tensor, model->input_count);
    bool *open = ARENA_NEW(arena, bool, model->input_count);
    if (!feed->types || !feed->data || !all || !imagined || !open)
        return FAIL_MEMORY(error);
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        int index = find_bound_input(model, &inputs[i], error);
        if (index < 0)
            return false;
        if (inputs[i].tensor && inputs[i].tensor->is_on_gpu)
            return FAIL(error, STATUS_BAD_ARGUMENT,
                        "weft_model_describe takes tensors on the host, or shapes without data");
        if (port_is_tensor(&model->inputs[index]))
            all[total++] = inputs[i];
    }
    for (int i = 0; i < model->input_count; i++) {
        if (is_given(&model->inputs[i], all, total))
            continue;
        open[i] = !imagine_tensor(&model->inputs[i], &imagined[i].tensor);
        if (!shape_check(&imagined[i].tensor.shape, error))
            return FAIL_IN(error, "input \"%s\"", model->inputs[i].name);
        all[total++] = (weft_binding){model->inputs[i].name, &imagined[i]};
    }
    if (!bind_inputs(model, all, total, false, feed, error))
        return false;
    for (int i = 0; i < model->input_count; i++) {
        keep_one_part(&model->inputs[i], &feed->types[i], &feed->data[i]);
        if (open[i])
            feed->types[i] = (Type){0};
    }
    return true;
}

static const GraphEstimate *estimate_on_cpu(const Model *model, const Declarations *declarations,
                                            const Feed *feed, Unit *unit, Error *error) {
    DeviceOptions options = {.index = -1, .threads = 1, .all_threads = 1, .streams = 1};
    Device *cpu = cpu_backend.open(&options, error);
    if (!cpu)
        return NULL;
    unit->evaluator = cpu_evaluator(cpu);
    const GraphEstimate *estimates =
        model_estimate(model, declarations, feed->types, feed->data, unit, error);
    unit->evaluator = (Evaluator){0};
    cpu_backend.close(cpu);
    return estimates;
}

/* ---- Declarations ---- */

static void describe_file(Json *json, const Model *model, const Declarations *declarations) {
    json_put_string(json, "path", model->path);
    json_put_integer(json, "ir_version", declarations->ir_version);
    json_put_string(json, "producer", declarations->producer);
    json_put_string(json, "producer_version", declarations->producer_version);
    json_put_string(json, "graph_name", declarations->name);
    json_put_string(json, "graph_description", declarations->graph_description);
    json_put_string(json, "domain", declarations->domain);
    json_put_string(json, "description", declarations->description);
    json_put_integer(json, "model_version", declarations->version);
    json_begin_object(json, "metadata");
    for (int i = 0; i < declarations->metadata_count; i++)
        json_put_string(json, declarations->metadata[i].key, declarations->metadata[i].value);
    json_end_object(json);
}

/* A model that weft has derived may have a later opset than its file. */
static int64_t opset_in_use(const Graph *graph, Opset opset) {
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (node->op == OP_SOURCE && strcmp(node->attrs.source->domain, opset.domain) == 0)
            return max_int(opset.version, node->attrs.source->opset);
    }
    return opset.version;
}

static void describe_opsets(Json *json, const Model *model, const Declarations *declarations) {
    json_begin_object(json, "opsets");
    for (int i = 0; i < declarations->opset_count; i++) {
        Opset opset = declarations->opsets[i];
        json_put_integer(json, *opset.domain ? opset.domain : "ai.onnx",
                         model->is_derived ? opset_in_use(model->graph, opset) : opset.version);
    }
    json_end_object(json);
}

static const char *port_type_name(const Port *port, const Declarations *declarations) {
    if (!port_is_tensor(port))
        return port->is_optional ? "optional" : "sequence";
    DType dtype = declared_dtype(declarations, port->name);
    return dtype != DTYPE_NONE ? onnx_type_name(dtype) : NULL;
}

static void describe_port_shape(Json *json, const Port *port) {
    if (port->rank < 0) {
        json_put_null(json, "shape");
        return;
    }
    json_begin_array(json, "shape");
    for (int axis = 0; axis < port->rank; axis++) {
        if (port->dim[axis] >= 0)
            json_put_integer(json, NULL, port->dim[axis]);
        else
            json_put_string(json, NULL, *port->dim_name[axis] ? port->dim_name[axis] : NULL);
    }
    json_end_array(json);
}

static void describe_ports(Json *json, const char *key, const Port *ports, int count,
                           const Declarations *declarations) {
    json_begin_array(json, key);
    for (const Port *port = ports; port < ports + count; port++) {
        json_begin_object(json, NULL);
        json_put_string(json, "name", port->name);
        json_put_string(json, "type", port_type_name(port, declarations));
        describe_port_shape(json, port);
        json_end_object(json);
    }
    json_end_array(json);
}

static void describe_lacks(Json *json, const Model *model, Arena *arena) {
    const Lack *first;
    json->text->failed |= !model_find_lacks(model, arena, &first);
    json_begin_array(json, "unsupported");
    for (const Lack *lack = first; lack; lack = lack->next) {
        json_begin_object(json, NULL);
        json_put_string(json, lack->node ? "op" : "type", lack->what);
        if (lack->node) {
            json_put_any_string(json, "domain", lack->node->domain);
            json_put_integer(json, "opset", lack->node->opset);
        }
        json_put_integer(json, "count", lack->count);
        json_put_string(json, "first", lack->node ? lack->node->name : lack->user);
        json_end_object(json);
    }
    json_end_array(json);
}

static bool describe_model(const Model *model, const weft_binding *inputs, size_t count, Unit *unit,
                           Text *text, Error *error) {
    Arena *arena = &unit->arena;
    Declarations declarations;
    Feed feed;
    if (!bind_some_inputs(model, inputs, count, arena, &feed, error) ||
        !read_declarations(model, arena, &declarations, error))
        return false;
    const GraphEstimate *estimates = estimate_on_cpu(model, &declarations, &feed, unit, error);
    if (!estimates)
        return false;
    Json json = {text};
    json_begin_object(&json, NULL);
    json_put_integer(&json, "version", DESCRIPTION_VERSION);
    describe_file(&json, model, &declarations);
    describe_opsets(&json, model, &declarations);
    describe_ports(&json, "inputs", model->inputs, model->input_count, &declarations);
    describe_ports(&json, "outputs", model->outputs, model->output_count, &declarations);
    describe_census(&json, estimates, arena);
    describe_lacks(&json, model, arena);
    json_put_string(&json, "stage", "load");
    describe_source_graph(&json, model->graph, estimates, arena);
    json_end_object(&json);
    return true;
}

weft_status weft_model_describe(const weft_model *model, const weft_binding *inputs,
                                size_t input_count, const weft_options *options, char **json) {
    if (!GIVEN(json))
        return WEFT_BAD_ARGUMENT;
    Error *error = thread_error();
    bool given = GIVEN(model) && (input_count == 0 || GIVEN(inputs)) &&
                 options_check(options, (const char *const[]){NULL}, error);
    Unit *unit = given ? unit_create(error) : NULL;
    Text text = {0};
    bool described = unit && describe_model(model->model, inputs, input_count, unit, &text, error);
    unit_free(unit);
    return give_text(&text, described, json);
}
