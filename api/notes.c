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

/* The samples that are dealt out of the inputs, or 0 if none is cut. */
static int64_t count_samples(const Graph *graph) {
    int64_t samples = 0;
    for (int i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (node->op == OP_DEVICE_SCATTER && node->inputs[0]->node->op == OP_INPUT)
            samples = max_int(samples, node->attrs.shard.first + node->attrs.shard.count);
    }
    return samples;
}

/* Placement ends an input's note with "idle: " and the cause. */
static const char *stated_cause(const Graph *graph) {
    static const char marker[] = "idle: ";
    for (int i = 0; i < graph->input_count; i++) {
        const char *note = graph->inputs[i]->node->note;
        const char *cause = note ? strstr(note, marker) : NULL;
        if (cause)
            return cause + strlen(marker);
    }
    return "no work falls to it";
}

static void write_idle_cause(const Graph *graph, int device_count, Text *text) {
    int64_t samples = count_samples(graph);
    if (samples > 1 && samples < device_count)
        text_format(text, "there are %" PRId64 " samples for %d devices", samples, device_count);
    else
        text_append(text, stated_cause(graph));
}

void write_notes(const Compiled *compiled, const DeviceList *devices, Text *text) {
    const Graph *graph = compiled->graph;
    text_append(text, compiled->notes ? compiled->notes : "");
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
