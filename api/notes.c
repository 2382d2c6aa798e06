#include "api/notes.h"

#include <inttypes.h>
#include <string.h>

bool compiled_note(Compiled *compiled, const char *format, ...) {
    Error line;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&line, STATUS_OK, format, arguments);
    va_end(arguments);
    const char *notes = arena_format(&compiled->unit->arena, "%s%s\n",
                                     compiled->notes ? compiled->notes : "", line.message);
    if (notes)
        compiled->notes = notes;
    return notes != NULL;
}

static void write_idle_cause(const Graph *graph, int device_count, Text *text) {
    if (graph->samples == 0)
        text_append(text, "no axis can be split");
    else if (graph->samples < device_count)
        text_format(text, "there %s %" PRId64 " sample%s for %d devices",
                    graph->samples == 1 ? "is" : "are", graph->samples,
                    graph->samples == 1 ? "" : "s", device_count);
    else
        text_append(text, "no work falls to it");
}

void write_notes(const Compiled *compiled, const DeviceList *devices, Text *text) {
    const Graph *graph = compiled->graph;
    text_append(text, compiled->notes ? compiled->notes : "");
    if (compiled->plan)
        plan_note(compiled->plan, text);
    if (compiled->unassigned_pieces > 0)
        return;
    bool busy[MAX_DEVICES] = {0};
    for (int i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->device != HOST)
            busy[graph->nodes[i]->device] = true;
    for (int device = 0; device < devices->count && devices->count > 1; device++) {
        if (busy[device])
            continue;
        text_format(text, "%s idles: ", devices->devices[device]->name);
        write_idle_cause(graph, devices->count, text);
        text_append(text, "\n");
    }
}

void write_device_notes(const DeviceList *devices, Text *text) {
    if (*devices->shortfall.message)
        text_format(text, "running on the CPU: %s\n", devices->shortfall.message);
    const char *previous = "";
    for (int i = 0; i < devices->own_count; i++) {
        const char *note = devices->devices[devices->first_own + i]->note;
        if (note && strcmp(note, previous) != 0)
            text_format(text, "%s\n", note);
        previous = note ? note : previous;
    }
}

static void log_warnings(const Listener *listener, Text *lines) {
    for (const char *line = text_view(lines); *line;) {
        int length = (int)strcspn(line, "\n");
        listener_log(listener, WEFT_LOG_WARNING, "%.*s", length, line);
        line += length + (line[length] == '\n');
    }
    text_release(lines);
}

void log_devices(const Listener *listener, const DeviceList *devices) {
    if (!listener->log)
        return;
    Text text = {0};
    for (int device = 0; device < devices->count; device++)
        text_format(&text, "%s%s", device ? ", " : "", devices->devices[device]->name);
    listener_log(listener, WEFT_LOG_INFO, "opened %s with %d thread%s", text_view(&text),
                 devices->threads, devices->threads == 1 ? "" : "s");
    text_release(&text);
    write_device_notes(devices, &text);
    log_warnings(listener, &text);
}

void log_plan(const Compiler *compiler, const Compiled *compiled, double build_ms,
              const DeviceList *devices) {
    if (!compiler->listener.log)
        return;
    Text text = {0};
    for (int i = 0; i < own_input_count(compiler->model); i++) {
        const Shape *shape = &compiled->key.types[i].shape;
        text_format(&text, "%s\"%s\" [", i ? ", " : " for ", compiler->model->inputs[i].name);
        for (int axis = 0; axis < shape->rank; axis++) {
            text_append(&text, axis ? "," : "");
            if (dim_is_static(shape->dim[axis]))
                text_format(&text, "%" PRId64, shape->dim[axis]);
            else
                text_append(&text, "?");
        }
        text_append(&text, "]");
    }
    listener_log(&compiler->listener, WEFT_LOG_INFO, "planned in %" PRId64 " ms%s",
                 (int64_t)build_ms + 1, text_view(&text));
    text_release(&text);
    write_notes(compiled, devices, &text);
    log_warnings(&compiler->listener, &text);
}
