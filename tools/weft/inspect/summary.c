#include "tools/weft/inspect/summary.h"

#include "tools/weft/memory.h"
#include "tools/weft/message.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

enum { LABEL_WIDTH = 13, NARROWEST_LINE = 60, WIDEST_LINE = 100 };
enum { MOST_PORTS = 4, MOST_OPERATORS = 40, MOST_LACKS = 12, MOST_DEVICES = 8, MOST_GATHERS = 3 };

/* Exporters leave many small Constant nodes, which are not worth a line. */
enum { FEWEST_CONSTANTS_SHOWN = 10000 };

typedef struct {
    FILE *stream;
    const json_t *model, *placement; /* the latter is null if the model was not compiled */
    bool all;
    int width, column;
} Summary;

/* ---- Lines ---- */

static void end_line(Summary *summary) {
    if (summary->column > 0)
        fputc('\n', summary->stream);
    summary->column = 0;
}

static void begin_line(Summary *summary, const char *label) {
    end_line(summary);
    summary->column = fprintf(summary->stream, "%-*s", LABEL_WIDTH, label);
}

/* Adds a phrase behind a separator and a space, on a new line if need be. */
__attribute__((format(printf, 3, 4))) static void add(Summary *summary, const char *separator,
                                                      const char *format, ...) {
    char *phrase;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&phrase, format, values);
    va_end(values);
    if (length < 0)
        out_of_memory();
    if (summary->column > LABEL_WIDTH) {
        summary->column += fprintf(summary->stream, "%s", separator);
        if (summary->column + 1 + length >= summary->width)
            begin_line(summary, "");
        else
            summary->column += fprintf(summary->stream, " ");
    }
    write_escaped(summary->stream, phrase);
    summary->column += length;
    free(phrase);
}

#define LINE(summary, label, ...) (begin_line(summary, label), add(summary, "", __VA_ARGS__))

/* How many of a list's items to show. A line that counts one more might as well show it. */
static size_t shown_of(const Summary *summary, size_t count, size_t most) {
    return summary->all || count <= most + 1 ? count : most;
}

static void count_the_rest(Summary *summary, size_t rest) {
    if (rest > 0)
        LINE(summary, "", "and %zu more (--all lists them)", rest);
}

static const char *plural(double count) {
    return count == 1 ? "" : "s";
}

static double percent(double part, double whole) {
    return whole > 0 ? 100 * part / whole : 0;
}

/* ---- The file ---- */

static void write_file(Summary *summary) {
    const json_t *model = summary->model;
    const char *version = member_text(model, "producer_version");
    LINE(summary, "model", "%s", member_text(model, "path"));
    add(summary, ",", "IR %.0f", member_number(model, "ir_version"));
    if (*member_text(model, "producer"))
        add(summary, ",", "from %s%s%s", member_text(model, "producer"), *version ? " " : "",
            version);
    begin_line(summary, "opsets");
    const char *domain;
    json_t *opset;
    json_object_foreach(member(model, "opsets"), domain, opset)
        add(summary, ",", "%s %.0f", domain, json_number_value(opset));
}

static void write_ports(Summary *summary, const char *key) {
    const json_t *ports = member(summary->model, key);
    size_t shown = shown_of(summary, json_array_size(ports), MOST_PORTS);
    for (size_t i = 0; i < shown; i++) {
        const json_t *port = json_array_get(ports, i);
        char *type = type_text(port);
        LINE(summary, i == 0 ? key : "", "%s: %s", member_text(port, "name"),
             *type ? type : "no stated type");
        free(type);
    }
    count_the_rest(summary, json_array_size(ports) - shown);
}

static void write_assumed(Summary *summary) {
    json_t *assumed = member(summary->model, "assumed"), *size;
    if (json_object_size(assumed) == 0)
        return;
    begin_line(summary, "assumed");
    const char *name;
    json_object_foreach(assumed, name, size)
        add(summary, ",", "%s=%.0f", name, json_number_value(size));
    add(summary, "", "(--shape sets other sizes)");
}

static void write_operators(Summary *summary) {
    json_t *operators = member(summary->model, "operators"), *count;
    const char *name;
    double nodes = 0;
    json_object_foreach(operators, name, count) nodes += json_number_value(count);
    LINE(summary, "operators", "%s node%s", grouped_text(nodes).text, plural(nodes));
    size_t shown = shown_of(summary, json_object_size(operators), MOST_OPERATORS), index = 0;
    json_object_foreach(operators, name, count) {
        if (index < shown)
            add(summary, index == 0 ? ":" : ",", "%s %.0f", name, json_number_value(count));
        index++;
    }
    count_the_rest(summary, json_object_size(operators) - shown);
}

/* ---- Figures ---- */

static void write_stored(Summary *summary, const char *key) {
    const json_t *stored = member(summary->model, key);
    double count = member_number(stored, "count"), tensors = member_number(stored, "tensors");
    if (tensors == 0) {
        LINE(summary, key, "none");
        return;
    }
    LINE(summary, key, "%s in %s tensor%s, %s", grouped_text(count).text,
         grouped_text(tensors).text, plural(tensors),
         size_text(member_number(stored, "bytes")).text);
    const char *type, *separator = ":";
    json_t *part;
    json_object_foreach(member(stored, "types"), type, part) {
        double share = percent(json_number_value(part), count);
        if (share >= 0.05)
            add(summary, separator, "%.1f%% %s", share, type);
        separator = ",";
    }
}

static void write_flops(Summary *summary) {
    double unknown = member_number(summary->model, "unknown_nodes");
    const char *hedge = member_flag(summary->model, "flops_estimated") ? "about " : "";
    LINE(summary, "FLOPs", "%s%s in a run", unknown > 0 ? "at least " : hedge,
         scaled_text(member_number(summary->model, "flops")).text);
    if (unknown > 0)
        add(summary, ";", "%s node%s not counted", grouped_text(unknown).text,
            unknown == 1 ? " is" : "s are");
}

static void add_memory(Summary *summary, double weights, double activations) {
    add(summary, ":", "weights %s", size_text(weights).text);
    add(summary, ",", "activations %s", size_text(activations).text);
}

static double device_bytes(const json_t *device) {
    return member_number(device, "weight_bytes") + member_number(device, "arena_bytes");
}

static void write_memory(Summary *summary) {
    const json_t *devices = member(summary->placement, "devices"), *fullest = NULL;
    for (size_t i = 0; i < json_array_size(devices); i++)
        if (!fullest || device_bytes(json_array_get(devices, i)) > device_bytes(fullest))
            fullest = json_array_get(devices, i);
    if (fullest) {
        LINE(summary, "peak memory", "%s on %s", size_text(device_bytes(fullest)).text,
             member_text(fullest, "name"));
        add_memory(summary, member_number(fullest, "weight_bytes"),
                   member_number(fullest, "arena_bytes"));
        if (member_flag(fullest, "run_time_sizes"))
            add(summary, ";", "without tensors sized by the data");
        return;
    }
    const json_t *model = summary->model;
    double activations = member_number(model, "activation_bytes");
    double weights = member_number(member(model, "parameters"), "bytes") +
                     member_number(member(model, "constants"), "bytes");
    LINE(summary, "peak memory", "about %s by the known shapes",
         size_text(weights + activations).text);
    add_memory(summary, weights, activations);
}

static double sum_of(const json_t *array, const char *key) {
    double sum = 0;
    for (size_t i = 0; i < json_array_size(array); i++)
        sum += member_number(json_array_get(array, i), key);
    return sum;
}

static void write_quantization(Summary *summary) {
    const json_t *facts = member(summary->model, "quantization");
    double layers = member_number(facts, "layers");
    double quantized = member_number(facts, "quantized_layers");
    double weight_only = member_number(facts, "weight_only_layers");
    double flops = member_number(facts, "quantized_flops");
    LINE(summary, "quantized", "%.0f of %.0f layer%s", quantized, layers, plural(layers));
    if (flops > 0)
        add(summary, ",", "%.1f%% of the FLOPs",
            percent(flops, member_number(summary->model, "flops")));
    if (weight_only > 0)
        add(summary, ";", "%.0f with quantized weights alone", weight_only);
    const json_t *devices = member(summary->placement, "devices");
    if (quantized > 0 && devices)
        add(summary, ";", "%.1f%% of the work runs in integers",
            percent(sum_of(devices, "integer_flops"), sum_of(devices, "flops")));
}

static void write_lack(Summary *summary, const json_t *lack) {
    const char *domain = member_text(lack, "domain");
    double count = member_number(lack, "count");
    if (member(lack, "op"))
        add(summary, ",", "%s%s%s (opset %.0f, %.0f node%s)", domain, *domain ? "::" : "",
            member_text(lack, "op"), member_number(lack, "opset"), count, plural(count));
    else
        add(summary, ",", "%s (\"%s\"%s)", member_text(lack, "type"), member_text(lack, "first"),
            count > 1 ? " and others" : "");
}

/* The failure to compile says nothing new if the list has the cause. */
static void write_unsupported(Summary *summary) {
    const json_t *lacks = member(summary->model, "unsupported");
    const char *problem = member_text(summary->model, "problem");
    begin_line(summary, "unsupported");
    size_t shown = shown_of(summary, json_array_size(lacks), MOST_LACKS);
    for (size_t i = 0; i < shown; i++)
        write_lack(summary, json_array_get(lacks, i));
    count_the_rest(summary, json_array_size(lacks) - shown);
    if (json_array_size(lacks) > 0)
        return;
    add(summary, "", *problem ? "no operator or type" : "nothing");
    if (*problem)
        LINE(summary, "cannot run", "%s", problem);
}

/* ---- Placement ---- */

static void write_devices(Summary *summary, const json_t *devices) {
    size_t shown = shown_of(summary, json_array_size(devices), MOST_DEVICES);
    for (size_t i = 0; i < shown; i++) {
        const json_t *device = json_array_get(devices, i);
        LINE(summary, i == 0 ? "devices" : "", "%s: %.1f%% of the work, %s",
             member_text(device, "name"),
             percent(member_number(device, "flops"), sum_of(devices, "flops")),
             size_text(device_bytes(device)).text);
    }
    count_the_rest(summary, json_array_size(devices) - shown);
    LINE(summary, "divided", "%.1f%% of the work",
         100 * member_number(summary->placement, "divided"));
}

static const char *about(const json_t *traffic) {
    return member_flag(traffic, "estimated") ? "about " : "";
}

static void write_moves(Summary *summary) {
    static const struct {
        const char *key, *words;
    } ways[] = {{"from_host", "from the host"},
                {"between_devices", "between devices"},
                {"to_host", "to the host"}};
    const json_t *moves = member(summary->placement, "moves");
    for (size_t way = 0; way < COUNT_OF(ways); way++) {
        LINE(summary, way == 0 ? "moved" : "", "%s", ways[way].words);
        bool is_first = true;
        for (size_t i = 0; i < json_array_size(moves); i++) {
            const json_t *move = json_array_get(moves, i);
            if (strcmp(member_text(move, "way"), ways[way].key) != 0)
                continue;
            add(summary, is_first ? ":" : ",", "%s%s by %s", about(move),
                size_text(member_number(move, "bytes")).text, member_text(move, "op"));
            is_first = false;
        }
        if (is_first)
            add(summary, ":", "nothing");
    }
}

/* The gathers with one reason, as the members of an AllGather, make one line. */
static json_t *group_gathers(const json_t *gathers) {
    json_t *groups = json_object();
    for (size_t i = 0; i < json_array_size(gathers); i++) {
        json_t *gather = json_array_get(gathers, i);
        const char *reason = member_text(gather, "reason");
        if (!member(groups, reason))
            json_put(groups, reason, json_array());
        json_add(member(groups, reason), json_incref(gather));
    }
    return groups;
}

static const char *costliest_reason(json_t *groups) {
    const char *reason, *costliest = NULL;
    json_t *group;
    json_object_foreach(groups, reason, group) {
        if (!costliest || sum_of(group, "bytes") > sum_of(member(groups, costliest), "bytes"))
            costliest = reason;
    }
    return costliest;
}

static void write_gathers(Summary *summary) {
    json_t *groups = group_gathers(member(summary->placement, "gathers"));
    size_t shown = shown_of(summary, json_object_size(groups), MOST_GATHERS);
    for (size_t i = 0; i < shown; i++) {
        const char *reason = costliest_reason(groups);
        const json_t *group = member(groups, reason);
        LINE(summary, i == 0 ? "gathers" : "", "%s%s %s", about(json_array_get(group, 0)),
             size_text(sum_of(group, "bytes")).text, reason);
        json_object_del(groups, reason);
    }
    count_the_rest(summary, json_object_size(groups));
    json_decref(groups);
}

static void write_placement(Summary *summary) {
    const json_t *devices = member(summary->placement, "devices");
    const json_t *notes = member(summary->placement, "notes");
    if (json_array_size(devices) > 1) {
        write_devices(summary, devices);
        write_moves(summary);
        write_gathers(summary);
    }
    for (size_t i = 0; i < json_array_size(notes); i++)
        LINE(summary, i == 0 ? "notes" : "", "%s", json_string_value(json_array_get(notes, i)));
}

static int line_width(FILE *stream) {
    struct winsize terminal;
    bool is_narrow = ioctl(fileno(stream), TIOCGWINSZ, &terminal) == 0 &&
                     terminal.ws_col >= NARROWEST_LINE && terminal.ws_col < WIDEST_LINE;
    return is_narrow ? terminal.ws_col : WIDEST_LINE;
}

void write_summary(FILE *stream, const json_t *model, bool all) {
    Summary summary = {stream, model, member(model, "placement"), all, line_width(stream)};
    write_file(&summary);
    write_ports(&summary, "inputs");
    write_ports(&summary, "outputs");
    write_assumed(&summary);
    write_operators(&summary);
    write_stored(&summary, "parameters");
    if (member_number(member(model, "constants"), "count") >= FEWEST_CONSTANTS_SHOWN)
        write_stored(&summary, "constants");
    write_flops(&summary);
    write_memory(&summary);
    write_quantization(&summary);
    write_unsupported(&summary);
    write_placement(&summary);
    end_line(&summary);
}
