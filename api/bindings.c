#include "api/bindings.h"

#include <inttypes.h>
#include <string.h>

/* The rest of a longer list is only counted. */
enum { MAX_LISTED_PORTS = 12 };

static void append_declaration(Text *text, const Port *port) {
    text_append(text, port->is_optional ? "optional " : "");
    text_append(text, port->is_sequence ? "sequence of " : "");
    text_append(text, dtype_name(port->dtype));
    for (int axis = 0; axis < port->rank; axis++) {
        text_append(text, axis ? "," : " [");
        if (port->dim[axis] >= 0)
            text_format(text, "%" PRId64, port->dim[axis]);
        else
            text_append(text, *port->dim_name[axis] ? port->dim_name[axis] : "?");
    }
    text_append(text, port->rank > 0 ? "]" : port->rank == 0 ? " []" : " of any shape");
}

static bool fail_listing(const char *problem, const char *name, const char *role, const Port *ports,
                         int count, Error *error) {
    Text list = {0};
    for (int i = 0; i < count && i < MAX_LISTED_PORTS; i++) {
        text_format(&list, "%s\"%s\" ", i ? ", " : "", ports[i].name);
        append_declaration(&list, &ports[i]);
    }
    if (count > MAX_LISTED_PORTS)
        text_format(&list, " and %d more", count - MAX_LISTED_PORTS);
    error_set(error, STATUS_BAD_INPUT, "%s %s \"%s\"; the model's %ss are: %s", problem, role, name,
              role, count ? text_view(&list) : "none");
    text_release(&list);
    return false;
}

static int find_port(const Port *ports, int count, const char *name, size_t length) {
    for (int i = 0; i < count; i++)
        if (strncmp(ports[i].name, name, length) == 0 && ports[i].name[length] == '\0')
            return i;
    return -1;
}

static int find_binding(const Port *ports, int count, const char *role, const weft_binding *binding,
                        Error *error) {
    if (!binding->name) {
        error_set(error, STATUS_BAD_ARGUMENT, "the name of an %s is null", role);
        return -1;
    }
    int index = find_port(ports, count, binding->name, strlen(binding->name));
    if (index < 0)
        fail_listing("there is no", binding->name, role, ports, count, error);
    return index;
}

/* ONNX lets an initializer be listed among the inputs, as a default that a caller may replace. */
static bool names_initializer(const Model *model, const char *name) {
    for (int n = 0; name && n < model->graph->node_count; n++) {
        const Node *node = model->graph->nodes[n];
        if (node->op == OP_PARAMETER && strcmp(node->attrs.parameter->name, name) == 0)
            return true;
    }
    return false;
}

static bool shape_fits(const Port *port, const Shape *shape) {
    bool fits = port->rank < 0 || port->rank == shape->rank;
    for (int axis = 0; fits && axis < port->rank; axis++)
        fits = port->dim[axis] < 0 || port->dim[axis] == shape->dim[axis];
    return fits;
}

int other_batch_axis(const Port *port, const Shape *shape) {
    for (int axis = 0; port->rank == shape->rank && axis < port->rank; axis++) {
        Shape fixed = *shape;
        fixed.dim[axis] = port->dim[axis];
        if (port->dim[axis] > 0 && port->dim[axis] != shape->dim[axis])
            return shape_fits(port, &fixed) ? axis : NO_AXIS;
    }
    return NO_AXIS;
}

/* Where the model wants the channels of these pictures, if moving them is all it takes; or null. */
static const char *channel_hint(const Port *port, const Shape *shape) {
    int first = shape->rank - 3, last = shape->rank - 1;
    if (first != 0 && first != 1)
        return NULL;
    Shape to_front = *shape, to_back = *shape;
    for (int axis = first; axis <= last; axis++) {
        to_front.dim[axis] = shape->dim[axis == first ? last : axis - 1];
        to_back.dim[axis] = shape->dim[axis == last ? first : axis + 1];
    }
    if (shape_fits(port, &to_front))
        return first ? "first (NCHW)" : "first (CHW)";
    if (shape_fits(port, &to_back))
        return first ? "last (NHWC)" : "last (HWC)";
    return NULL;
}

/* The commonest mistakes. */
static void append_shape_hint(Text *text, const Port *port, const Shape *shape) {
    int axis = other_batch_axis(port, shape);
    if (axis != NO_AXIS && (axis == 0 || port->dim[axis] == 1) && shape->dim[axis] > 0 &&
        shape->dim[axis] % port->dim[axis] == 0) {
        text_append(
            text, "; if that axis holds the samples, the option rebatch (--rebatch) runs them all");
        return;
    }
    Shape batched = *shape;
    bool lacks_axis = shape->rank + 1 == port->rank;
    if (lacks_axis) {
        batched = (Shape){port->rank, {port->dim[0]}};
        memcpy(batched.dim + 1, shape->dim, (size_t)shape->rank * sizeof(Dim));
    }
    const char *channels = shape_fits(port, &batched) ? NULL : channel_hint(port, &batched);
    if (lacks_axis && (channels || shape_fits(port, &batched)))
        text_append(text, "; the batch axis is missing");
    if (channels)
        text_format(text, "; the model wants the channels %s", channels);
}

int find_bound_input(const Model *model, const weft_binding *binding, Error *error) {
    int index = find_binding(model->inputs, own_input_count(model), "input", binding, error);
    if (index < 0 && binding->name &&
        find_port(model->overridables, model->overridable_count, binding->name,
                  strlen(binding->name)) >= 0)
        error_set(error, STATUS_BAD_INPUT,
                  "\"%s\" has an initializer, and is a weight here; weft_model_with_inputs gives a "
                  "model that takes it as an input",
                  binding->name);
    else if (index < 0 && names_initializer(model, binding->name))
        error_set(error, STATUS_BAD_INPUT,
                  "\"%s\" is an initializer, which weft takes as fixed; to feed it, also declare "
                  "it as an input, in IR version 4 or later",
                  binding->name);
    return index;
}

bool fail_missing_input(const Model *model, const Port *port, Error *error) {
    return fail_listing("missing", port->name, "input", model->inputs, own_input_count(model),
                        error);
}

bool check_input(const Port *port, const weft_tensor *given, bool any_batch, Error *error) {
    const Tensor *tensor = &given->tensor;
    if (given->is_sequence)
        return FAIL(error, STATUS_BAD_INPUT,
                    "input \"%s\" is a sequence, but the model expects a tensor", port->name);
    bool fits = shape_fits(port, &tensor->shape) ||
                (any_batch && other_batch_axis(port, &tensor->shape) != NO_AXIS);
    if (fits && (port->dtype == DTYPE_NONE || port->dtype == dtype_in_graph(tensor->dtype)))
        return true;
    Text declaration = {0};
    append_declaration(&declaration, port);
    if (!fits)
        append_shape_hint(&declaration, port, &tensor->shape);
    error_set(error, STATUS_BAD_INPUT, "input \"%s\" is %s %s, but the model expects %s",
              port->name, dtype_name(tensor->dtype), shape_text(&tensor->shape).text,
              text_view(&declaration));
    text_release(&declaration);
    return false;
}

static bool bind_input(const Model *model, const weft_binding *binding, bool needs_data, Feed *feed,
                       Error *error) {
    int index = find_bound_input(model, binding, error);
    if (index < 0)
        return false;
    if (model->inputs[index].is_sequence &&
        (needs_data || weft_sequence_length(binding->tensor) >= 0))
        return FAIL(
            error, STATUS_UNSUPPORTED,
            "input \"%s\" is a sequence; such a model can be run and inspected, but no more",
            binding->name);
    if (feed->types[index].dtype != DTYPE_NONE)
        return FAIL(error, STATUS_BAD_INPUT, "input \"%s\" is given twice", binding->name);
    const Tensor *tensor = binding->tensor ? &binding->tensor->tensor : NULL;
    if (!tensor || (needs_data && !tensor->data && tensor_bytes(tensor) > 0))
        return FAIL(error, STATUS_BAD_ARGUMENT, "input \"%s\" has no data", binding->name);
    feed->types[index] = (Type){.dtype = dtype_in_graph(tensor->dtype), .shape = tensor->shape};
    /* An empty tensor has all of its elements, wherever it points. */
    feed->data[index] = tensor->data || tensor_bytes(tensor) > 0 ? tensor->data : tensor;
    /* A session puts the ids there. */
    if (tensor->dtype == DTYPE_STRING_VIEW && tensor_bytes(tensor) > 0)
        feed->data[index] = NULL;
    return check_input(&model->inputs[index], binding->tensor, feed->any_batch, error);
}

bool bind_inputs(const Model *model, const weft_binding *bindings, size_t count, bool needs_data,
                 Feed *feed, Error *error) {
    for (int i = 0; i < own_input_count(model); i++)
        feed->types[i].dtype = DTYPE_NONE;
    for (size_t i = 0; i < count; i++)
        if (!bind_input(model, &bindings[i], needs_data, feed, error))
            return false;
    for (int i = 0; i < own_input_count(model); i++)
        if (feed->types[i].dtype == DTYPE_NONE)
            return fail_missing_input(model, &model->inputs[i], error);
    return true;
}

bool declare_leaves(const Feed *feed, int count, Sizes *sizes) {
    for (int i = 0; i < count; i++)
        for (int axis = 0; axis < feed->types[i].shape.rank; axis++) {
            Dim dim = feed->types[i].shape.dim[axis];
            while (!dim_is_static(dim) && sizes->count <= size_index(dim) && !sizes->failed)
                dim_leaf(sizes, true);
        }
    return !sizes->failed;
}

/* `lengths` has what each leaf has stood for so far, or -1. */
static bool shape_binds(const Shape *key, const Shape *real, int64_t *lengths) {
    bool fits = key->rank == real->rank;
    for (int axis = 0; fits && axis < key->rank; axis++) {
        Dim dim = key->dim[axis];
        if (!dim_is_static(dim) && lengths[size_index(dim)] < 0)
            lengths[size_index(dim)] = real->dim[axis];
        fits = dim_resolve(dim, lengths) == real->dim[axis];
    }
    return fits;
}

bool feed_fits(const Feed *key, const Feed *feed, int count) {
    int64_t lengths[MAX_INPUT_LEAVES];
    memset(lengths, 0xff, sizeof lengths);
    for (int i = 0; i < count; i++) {
        if (key->types[i].dtype != feed->types[i].dtype ||
            !shape_binds(&key->types[i].shape, &feed->types[i].shape, lengths))
            return false;
        if (key->data[i] && memcmp(key->data[i], feed->data[i], type_bytes(&key->types[i])) != 0)
            return false;
    }
    return true;
}

int find_output(const Model *model, const weft_binding *binding, Error *error) {
    const Port *ports = model->outputs;
    const char *name = binding->name, *suffix = name ? strrchr(name, ':') : NULL;
    int count = model->output_count, counted = -1;
    if (suffix && strcmp(suffix, ":rows") == 0 && find_port(ports, count, name, strlen(name)) < 0)
        counted = find_port(ports, count, name, (size_t)(suffix - name));
    return counted >= 0 ? count + counted : find_binding(ports, count, "output", binding, error);
}

void explain_inputs(const Model *model, const Feed *feed, Error *error) {
    if (error->status != STATUS_BAD_INPUT || own_input_count(model) == 0)
        return;
    Text list = {0};
    for (int i = 0; i < own_input_count(model) && i < MAX_LISTED_PORTS; i++) {
        text_format(&list, "%s\"%s\" is %s for ", i ? ", " : "", model->inputs[i].name,
                    shape_text(&feed->types[i].shape).text);
        append_declaration(&list, &model->inputs[i]);
    }
    error_set(error, error->status, "%s (input %s)", error->message, text_view(&list));
    text_release(&list);
}

/* "NAME=AXIS" in [text, end). */
static bool parse_batch_axis(const Model *model, const char *text, const char *end, InputAxes *axes,
                             Error *error) {
    const char *equals = memrchr(text, '=', (size_t)(end - text));
    int axis = 0;
    if (!equals || !parse_integer(equals + 1, end, 0, MAX_RANK - 1, &axis))
        return FAIL(error, STATUS_BAD_ARGUMENT,
                    "batch-axis must be NAME=AXIS with an axis from 0 to %d, but is \"%.*s\"",
                    MAX_RANK - 1, (int)(end - text), text);
    int input = find_port(model->inputs, own_input_count(model), text, (size_t)(equals - text));
    if (input < 0) {
        Text name = {0};
        text_format(&name, "%.*s", (int)(equals - text), text);
        fail_listing("batch-axis: there is no", text_view(&name), "input", model->inputs,
                     own_input_count(model), error);
        text_release(&name);
        return false;
    }
    axes[input].batch_axis = axis;
    return true;
}

bool describe_input_axes(const Model *model, const char *batch_axes, InputAxes *axes,
                         Error *error) {
    for (int i = 0; i < model->input_count; i++) {
        const Port *port = &model->inputs[i];
        axes[i] = (InputAxes){.batch_axis = NO_AXIS};
        for (int axis = 0; axis < port->rank; axis++) {
            axes[i].open[axis] = port->dim[axis] < 0;
            axes[i].name[axis] = port->dim_name[axis];
        }
    }
    for (const char *text = batch_axes; text;) {
        const char *end = text + strcspn(text, ",");
        if (!parse_batch_axis(model, text, end, axes, error))
            return false;
        text = *end ? end + 1 : NULL;
    }
    return true;
}
