#include "api/report.h"

#include "api/notes.h"
#include "graph/descriptor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Only a concat or an `if` has more operands. Its run-time sizes then count as typical. */
enum { MOST_RESOLVED_OPERANDS = MAX_MAP_INPUTS + 2 };

static double measure(double (*formula)(const Node *), const Node *node, const int64_t *real) {
    if (node->input_count + node->output_count > MOST_RESOLVED_OPERANDS)
        return formula(node);
    Value values[MOST_RESOLVED_OPERANDS];
    Value *inputs[MOST_RESOLVED_OPERANDS];
    Node copy = *node;
    copy.inputs = inputs;
    copy.outputs = values + node->input_count;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const Value *value =
            i < node->input_count ? node->inputs[i] : &node->outputs[i - node->input_count];
        inputs[i] = value ? &values[i] : NULL;
        if (value) {
            values[i] = *value;
            values[i].type.shape = shape_resolve(&value->type.shape, real);
        }
    }
    return formula(&copy);
}

static bool runs_each_time(const Node *node) {
    return node->output_count > 0 && !node->outputs->frozen;
}

/* It moves data, deals rows out or restores their order: none of it is the model's own work. */
static bool serves_placement(const Node *node) {
    return is_move(node) || node->op == OP_ROUTE || node->origins.count == 0;
}

static const Node *source_of_most_data(const Node *node) {
    const Value *largest = NULL;
    for (int i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        if (input && !input->frozen &&
            (!largest ||
             estimated_elements(&input->type.shape) > estimated_elements(&largest->type.shape)))
            largest = input;
    }
    return largest ? largest->node : NULL;
}

/* Local work is one device's share if its data was taken from a shard, and not gathered. */
static bool is_divided(const Node *node) {
    while (node && (node->state == STATE_LOCAL || node->op == OP_DEVICE_TRANSFER))
        node = source_of_most_data(node);
    return node && node->state != STATE_REPLICATED;
}

static double own_cost(const Node *node, const int64_t *real) {
    return runs_each_time(node) && !serves_placement(node) ? measure(node_cost, node, real) : 0;
}

/* Work on single samples is divided as far as other devices have the like. */
static double divided_part_of_local_work(const Graph *graph, const int64_t *real) {
    double work[MAX_DEVICES] = {0};
    double total = 0;
    for (int i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (node->state == STATE_LOCAL && node->device != HOST && is_divided(node)) {
            work[node->device] += own_cost(node, real);
            total += own_cost(node, real);
        }
    }
    return total > 0 ? evenly_spread(work, MAX_DEVICES, (double)graph->samples) / total : 0;
}

void visit_work(const Graph *graph, const int64_t *real, WorkVisitor *visit, void *context) {
    double local = divided_part_of_local_work(graph, real);
    for (int i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        double cost = own_cost(node, real);
        double part = node->state == STATE_LOCAL ? local : 1;
        if (cost > 0)
            visit(context, node, (Work){cost, is_divided(node) ? part * cost : 0});
    }
}

static void add_to_total(void *total, const Node *node, Work work) {
    (void)node;
    add_work(total, work);
}

double divided_share(const Graph *graph, const int64_t *real) {
    Work total = {0};
    visit_work(graph, real, add_to_total, &total);
    return share_divided(total);
}

/* ---- Run-time sizes before a run ---- */

/* From the count of the rows that a device claims back to the Route that marked them. */
enum { STEPS_TO_ROUTE = 4 };

/* A device gets rows in proportion to its samples. Other counts are taken as typical. */
static int64_t estimate_count(const Node *read, const int64_t *real) {
    const int64_t typical = (int64_t)estimated_elements(&SHAPE(size_dim(0)));
    const Node *count = read->inputs[0]->node;
    if (count->op != OP_REDUCE || count->attrs.combine != COMBINE_COUNT)
        return typical;
    Shape counted = shape_resolve(&count->inputs[0]->type.shape, real);
    int64_t most = dim_span(NULL, &counted, 0, counted.rank);
    const Node *node = count;
    for (int step = 0; node && step < STEPS_TO_ROUTE && node->op != OP_ROUTE; step++)
        node = source_of_most_data(node);
    if (!node || node->op != OP_ROUTE)
        return min_int(most, typical);
    Dim own = dim_multiply(NULL, most, dim_resolve(node->attrs.offset[1], real));
    return dim_divide(NULL, own, dim_resolve(node->attrs.offset[2], real));
}

int64_t *estimate_sizes(const Graph *graph) {
    const Sizes *sizes = &graph->unit->sizes;
    int64_t *real = calloc((size_t)sizes->count + 1, sizeof *real);
    if (!real)
        return NULL;
    for (int i = 0; i < sizes->count; i++)
        real[i] = (int64_t)estimated_elements(&SHAPE(size_dim(i)));
    sizes_evaluate(sizes, real);
    for (int i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->op == OP_READ_SIZE) {
            real[size_index(graph->nodes[i]->attrs.offset[0])] =
                estimate_count(graph->nodes[i], real);
            sizes_evaluate(sizes, real);
        }
    return real;
}

/* ---- Devices ---- */

double flops_of_run(const Node *node, const int64_t *real) {
    return runs_each_time(node) ? measure(node_flops, node, real) : 0;
}

bool is_placed(const Graph *graph) {
    for (int i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->device != HOST)
            return true;
    return false;
}

void list_places(const Compiled *compiled, const DeviceList *devices, Places *places) {
    int pieces = compiled->unassigned_pieces;
    places->count = pieces > 0 ? pieces : devices->count;
    for (int i = 0; i < places->count; i++) {
        (void)snprintf(places->piece_names[i], sizeof places->piece_names[i], "piece %d", i);
        places->names[i] = pieces > 0 ? places->piece_names[i] : devices->devices[i]->name;
    }
}

static bool write_devices(const Compiled *compiled, const int64_t *real, const Places *places,
                          Text *text, Error *error) {
    MemoryNeeds needs[MAX_DEVICES];
    if (compiled->plan && !plan_needs(compiled->plan, needs, error))
        return false;
    double flops[MAX_DEVICES] = {0};
    double total = 0;
    for (int i = 0; i < compiled->graph->node_count; i++) {
        const Node *node = compiled->graph->nodes[i];
        if (node->device != HOST) {
            double own = flops_of_run(node, real);
            flops[node->device] += own;
            total += own;
        }
    }
    for (int device = 0; device < places->count; device++) {
        text_format(text, "# %s: %.1f%% of the work (%.3g flops)", places->names[device],
                    total > 0 ? 100 * flops[device] / total : 0, flops[device]);
        if (compiled->plan)
            text_format(text, ", weights %s, activations %s", byte_text(needs[device].weights).text,
                        byte_text(needs[device].arena).text);
        text_append(text, "\n");
    }
    if (places->count > 1)
        text_format(text, "# divided: %.1f%% of the work\n",
                    100 * divided_share(compiled->graph, real));
    return true;
}

/* ---- Moves ---- */

static void add_value(Traffic *traffic, const Value *value, const int64_t *real) {
    Shape shape = shape_resolve(&value->type.shape, real);
    traffic->bytes += estimated_elements(&shape) * (double)dtype_size(value->type.dtype);
    traffic->is_estimate |= !shape_is_static(&value->type.shape);
}

void add_move(Traffic *by_way, const Node *node, const int64_t *real) {
    for (int i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        if (!input || input->node->device == node->device)
            continue;
        Way way = input->node->device == HOST ? FROM_HOST
                  : node->device == HOST      ? TO_HOST
                                              : BETWEEN_DEVICES;
        add_value(&by_way[way], node->op == OP_DEVICE_SCATTER ? node->outputs : input, real);
    }
}

static void write_traffic(Traffic traffic, Text *text) {
    double bytes = traffic.bytes < (double)DIM_LIMIT ? traffic.bytes : (double)DIM_LIMIT;
    text_format(text, "%s%s", traffic.is_estimate ? "about " : "", byte_text((size_t)bytes).text);
}

void add_moves(Traffic (*by_op)[WAY_END], const Graph *graph, const int64_t *real) {
    for (int i = 0; i < graph->node_count; i++)
        if (is_move(graph->nodes[i]) && runs_each_time(graph->nodes[i]))
            add_move(by_op[graph->nodes[i]->op], graph->nodes[i], real);
}

bool is_explained_gather(const Node *node) {
    return is_move(node) && node->note && node->device != HOST;
}

static void write_moves(const Graph *graph, const int64_t *real, Text *text) {
    static const char *const ways[] = {"from the host", "between devices", "to the host"};
    Traffic traffic[OP_END][WAY_END] = {0};
    add_moves(traffic, graph, real);
    for (Way way = 0; way < WAY_END; way++) {
        text_format(text, "# moved %s:", ways[way]);
        const char *separator = " ";
        for (Op op = 0; op < OP_END; op++) {
            if (traffic[op][way].bytes == 0)
                continue;
            text_append(text, separator);
            write_traffic(traffic[op][way], text);
            text_format(text, " by %s", op_name(op));
            separator = ", ";
        }
        text_append(text, *separator == ' ' ? " nothing\n" : "\n");
    }
}

static void write_gathers(const Graph *graph, const int64_t *real, const Places *places,
                          Text *text) {
    for (int i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (!is_explained_gather(node))
            continue;
        Traffic traffic[WAY_END] = {0};
        add_move(traffic, node, real);
        text_format(text, "# %s of %s to %s moves ", op_name(node->op),
                    shape_text(&node->outputs->type.shape).text, places->names[node->device]);
        write_traffic(traffic[BETWEEN_DEVICES], text);
        text_format(text, ": %s\n", node->note);
    }
}

static void write_as_comments(const char *lines, Text *text) {
    for (const char *end = NULL; (end = strchr(lines, '\n')) != NULL; lines = end + 1)
        text_format(text, "# %.*s\n", (int)(end - lines), lines);
}

bool write_report(const Compiled *compiled, const DeviceList *devices, Text *text, Error *error) {
    const Graph *graph = compiled->graph;
    if (!is_placed(graph))
        return true;
    text_append(text, "\n");
    int64_t *real = estimate_sizes(graph);
    if (!real)
        return FAIL_MEMORY(error);
    Places places;
    list_places(compiled, devices, &places);
    bool written = write_devices(compiled, real, &places, text, error);
    write_moves(graph, real, text);
    write_gathers(graph, real, &places, text);
    free(real);
    Text notes = {0};
    write_notes(compiled, devices, &notes);
    write_as_comments(text_view(&notes), text);
    text->failed |= notes.failed;
    text_release(&notes);
    return written;
}
