#include "tools/weft/bindings.h"

#include "tools/weft/memory.h"
#include "tools/weft/message.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool bindings_add(Bindings *bindings, const char *name, weft_tensor *tensor) {
    if (bindings_find(bindings, name)) {
        weft_tensor_free(tensor);
        return fail("input '%s' is given twice; only pictures can share a name", name);
    }
    bindings->items = reallocate(bindings->items, bindings->count + 1, sizeof *bindings->items);
    bindings->items[bindings->count++] = (weft_binding){format_text("%s", name), tensor};
    return true;
}

weft_binding *bindings_find(const Bindings *bindings, const char *name) {
    for (size_t i = 0; i < bindings->count; i++)
        if (!strcmp(bindings->items[i].name, name))
            return &bindings->items[i];
    return NULL;
}

void bindings_drop_tensors(Bindings *bindings) {
    for (size_t i = 0; i < bindings->count; i++) {
        weft_tensor_free(bindings->items[i].tensor);
        bindings->items[i].tensor = NULL;
    }
}

void bindings_free(Bindings *bindings) {
    bindings_drop_tensors(bindings);
    for (size_t i = 0; i < bindings->count; i++)
        free((char *)bindings->items[i].name);
    free(bindings->items);
    *bindings = (Bindings){0};
}

Bindings bindings_for_outputs(const weft_model *model) {
    Bindings outputs = {0};
    for (size_t i = 0; i < weft_model_output_count(model); i++) {
        const char *name = weft_port_name(weft_model_output(model, i));
        if (!bindings_find(&outputs, name)) /* ONNX lets a graph list a value twice */
            bindings_add(&outputs, name, NULL);
    }
    return outputs;
}

const weft_port *find_input(const weft_model *model, const char *name) {
    for (size_t i = 0; i < weft_model_input_count(model); i++)
        if (!strcmp(weft_port_name(weft_model_input(model, i)), name))
            return weft_model_input(model, i);
    return NULL;
}

const weft_port *find_overridable(const weft_model *model, const char *name) {
    for (size_t i = 0; i < weft_model_overridable_count(model); i++)
        if (!strcmp(weft_port_name(weft_model_overridable(model, i)), name))
            return weft_model_overridable(model, i);
    return NULL;
}

bool fail_with_inputs(const weft_model *model, const char *subject, const char *problem) {
    TextBuilder builder;
    FILE *stream = builder_start(&builder);
    for (size_t i = 0; i < weft_model_input_count(model); i++) {
        char *port = describe_port(weft_model_input(model, i));
        fprintf(stream, "%s%s", i ? ", " : "", port);
        free(port);
    }
    char *inputs = builder_finish(&builder);
    report(STATUS_FAILED, "%s: %s; the model takes %s", subject, problem,
           *inputs ? inputs : "no inputs");
    free(inputs);
    return false;
}

static void write_port_shape(FILE *stream, const weft_port *port) {
    fputs(weft_port_rank(port) < 0 ? "[..." : "[", stream);
    for (int64_t axis = 0; axis < weft_port_rank(port); axis++) {
        const char *name = weft_port_dim_name(port, axis);
        fputs(axis ? "," : "", stream);
        if (weft_port_dim(port, axis) >= 0)
            fprintf(stream, "%" PRId64, weft_port_dim(port, axis));
        else
            write_escaped(stream, *name ? name : "?");
    }
    fputc(']', stream);
}

char *describe_port(const weft_port *port) {
    TextBuilder builder;
    FILE *stream = builder_start(&builder);
    write_escaped(stream, weft_port_name(port));
    if (weft_port_type(port) == WEFT_UNDEFINED) {
        fputs(": (no type that weft knows)", stream);
    } else {
        fprintf(stream, ": %s%s%s", weft_port_is_optional(port) ? "optional " : "",
                weft_port_is_sequence(port) ? "sequence of " : "",
                weft_type_name(weft_port_type(port)));
        write_port_shape(stream, port);
    }
    return builder_finish(&builder);
}
