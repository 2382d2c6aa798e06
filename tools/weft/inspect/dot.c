#include "tools/weft/inspect/dot.h"

#include "tools/weft/inspect/drawing.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"

#include <stdlib.h>
#include <string.h>

/* Graphviz refuses a string of more than 16,384 bytes, and a label has a few lines. */
enum { LONGEST_LINE = 600 };

static const char *const DEVICE_COLOURS[] = {"#cfe2fb", "#fde0c2", "#cdeed6", "#e6d9fa",
                                             "#fbd5dd", "#c9eeee", "#f3ecb9", "#dfe3e8"};

typedef struct {
    FILE *stream;
    const json_t *stage;
    Drawing drawing;
    int clusters;
} Writer;

/* Inside a quoted label, where Graphviz would expand both \N and &lt;. */
static void write_label_text(FILE *stream, const char *text) {
    TextBuilder builder;
    write_escaped(builder_start(&builder), text);
    char *printable = builder_finish(&builder);
    for (size_t i = 0; printable[i]; i++) {
        bool begins_character = (printable[i] & 0xC0) != 0x80;
        if (i >= LONGEST_LINE && begins_character) {
            fputs("...", stream);
            break;
        }
        if (printable[i] == '"' || printable[i] == '\\')
            fputc('\\', stream);
        fputc(printable[i], stream);
        if (printable[i] == '&')
            fputs("amp;", stream);
    }
    free(printable);
}

static void write_label_line(FILE *stream, const char *text) {
    if (!*text)
        return;
    fputs("\\n", stream);
    write_label_text(stream, text);
}

/* Nothing for an empty list. */
static void write_joined(FILE *stream, const char *start, const json_t *texts, const char *joint) {
    TextBuilder builder;
    FILE *joined = builder_start(&builder);
    for (size_t i = 0; i < json_array_size(texts); i++)
        fprintf(joined, "%s%s", i > 0 ? joint : "", json_string_value(json_array_get(texts, i)));
    char *text = builder_finish(&builder);
    fputs(*text ? start : "", stream);
    write_label_text(stream, text);
    free(text);
}

static const char *device_colour(const Writer *writer, const char *name) {
    const json_t *devices = member(member(writer->stage, "placement"), "devices");
    for (size_t i = 0; i < json_array_size(devices); i++)
        if (strcmp(member_text(json_array_get(devices, i), "name"), name) == 0)
            return DEVICE_COLOURS[i % COUNT_OF(DEVICE_COLOURS)];
    return "white";
}

static void write_place(const Writer *writer, const json_t *node) {
    FILE *stream = writer->stream;
    if (!member(writer->stage, "placement"))
        return;
    write_label_line(stream, member(node, "device") ? member_text(node, "device") : "host");
    if (member(node, "stream"))
        fprintf(stream, ", stream %.0f", member_number(node, "stream"));
    if (member(node, "state"))
        fprintf(stream, ", %s", member_text(node, "state"));
}

static void write_node(const Writer *writer, const json_t *node) {
    FILE *stream = writer->stream;
    write_label_text(stream, member_text(node, "op"));
    write_label_line(stream, member_text(node, "name"));
    write_joined(stream, "\\n", member(node, "ops"), "+");
    write_place(writer, node);
    if (member(node, "bytes"))
        fprintf(stream, "\\n%s%s", member_flag(node, "estimated") ? "about " : "",
                size_text(member_number(node, "bytes")).text);
    const json_t *scale = member(member(node, "quantizer"), "scale");
    if (json_is_number(scale))
        fprintf(stream, "\\nscale %g", json_number_value(scale));
    write_label_line(stream, member_text(node, "note"));
    write_joined(stream, "\", tooltip=\"", member(node, "origins"), ", ");
    fprintf(stream, "\", fillcolor=\"%s\"%s", device_colour(writer, member_text(node, "device")),
            member(node, "bytes") ? ", penwidth=2.5" : "");
}

/* A pass need not keep the name of an output's tensor. A plan in rounds repeats the outputs. */
static const char *port_name(const Writer *writer, const Box *box) {
    const json_t *ports = member(writer->stage, "outputs");
    if (box->kind == BOX_INPUT)
        return member_text(box->item, "name");
    return member_text(json_array_get(ports, box->number % json_array_size(ports)), "name");
}

static void write_box(void *context, int index) {
    const Writer *writer = context;
    const Box *box = &writer->drawing.boxes[index];
    fprintf(writer->stream, "  \"%s\" [label=\"", box->key);
    if (box->kind == BOX_NODE) {
        write_node(writer, box->item);
    } else {
        fputs(box->kind == BOX_INPUT ? "input" : "output", writer->stream);
        write_label_line(writer->stream, port_name(writer, box));
        fputs("\", shape=ellipse, fillcolor=white", writer->stream);
    }
    fputs("];\n", writer->stream);
}

static void enter_subgraph(void *context, const Group *group) {
    Writer *writer = context;
    fprintf(writer->stream, "  subgraph cluster_%d {\n  style=dashed; label=\"",
            writer->clusters++);
    write_label_text(writer->stream, group->name);
    fputs("\";\n", writer->stream);
}

static void leave_subgraph(void *context, const Group *group) {
    (void)group;
    fputs("  }\n", ((const Writer *)context)->stream);
}

static void write_edge(const Writer *writer, const Edge *edge) {
    const Box *boxes = writer->drawing.boxes;
    char *type = type_text(edge->tensor);
    fprintf(writer->stream, "  \"%s\" -> \"%s\" [label=\" ", boxes[edge->from].key,
            boxes[edge->to].key);
    write_label_text(writer->stream, type);
    fputs("\"];\n", writer->stream);
    free(type);
}

void write_dot(FILE *stream, const json_t *stage) {
    Writer writer = {stream, stage,
                     draw_stage(stage, strcmp(member_text(stage, "stage"), "load") == 0)};
    fputs("digraph model {\n  label=\"", stream);
    write_label_text(stream, member_text(stage, "path"));
    fprintf(stream,
            " after %s\";\n"
            "  graph [labelloc=t, fontname=Helvetica, ranksep=0.25];\n"
            "  node [shape=box, style=\"filled,rounded\", fontname=Helvetica, fontsize=10];\n"
            "  edge [color=gray40, fontcolor=gray40, fontname=Helvetica, fontsize=8];\n",
            member_text(stage, "stage"));
    visit_boxes(&writer.drawing, &(BoxVisitor){enter_subgraph, write_box, leave_subgraph, &writer});
    for (int i = 0; i < writer.drawing.edge_count; i++)
        write_edge(&writer, &writer.drawing.edges[i]);
    fputs("}\n", stream);
    drawing_free(&writer.drawing);
}
