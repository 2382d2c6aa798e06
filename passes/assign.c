/* Puts a graph in pieces on the real devices.
 *
 * A node that computes goes to the device of its piece and stage, or where it is pinned. Frozen
 * nodes and moves are made on each device that reads them, and the builder shares the equal ones.
 * Transfers between pieces are dropped, and new ones appear wherever a value changes device. */
#include "graph/source.h"
#include "passes/given_stages.h"
#include "passes/rewrite.h"

#include <fnmatch.h>

typedef struct {
    Rewriter rw;
    const Assignment *assignment;
    int *homes;         /* by node */
    DeviceSet *devices; /* by node: the set of those that have a copy of it */
    Node ***copies;     /* by node: one for each of its devices, in order */
} Assigner;

bool pin_matches(const Pin *pin, const SourceNode *source) {
    return fnmatch(pin->pattern, source->name, 0) == 0;
}

static int find_home(const Assigner *a, const Node *node) {
    const Assignment *assignment = a->assignment;
    if (node->device == HOST)
        return HOST;
    for (int pin = assignment->pin_count - 1; pin >= 0; pin--)
        for (int i = 0; i < node->origins.count; i++)
            if (pin_matches(&assignment->pins[pin], node->origins.nodes[i]))
                return assignment->pins[pin].device;
    if (a->rw.options->given)
        return a->homes[node->id];
    int stage = assignment->stage_count - 1;
    while (stage > 0 && node->id < assignment->stages[stage].first_node)
        stage--;
    return node->device % assignment->replica_count * assignment->stage_count + stage;
}

static bool follows_readers(const Node *node) {
    return node->device != HOST && (is_frozen(node) || node->op == OP_VARIABLE || is_move(node));
}

static const Value *before_transfers(const Value *value) {
    while (value && value->node->op == OP_DEVICE_TRANSFER && value->node->device != HOST &&
           value->node->inputs[0]->node->device != HOST)
        value = value->node->inputs[0];
    return value;
}

static void find_devices(Assigner *a) {
    const Graph *graph = a->rw.old;
    for (int id = 0; id < graph->node_count; id++)
        a->homes[id] = find_home(a, graph->nodes[id]);
    for (int id = graph->node_count - 1; id >= 0; id--) {
        const Node *node = graph->nodes[id];
        if (node->device != HOST && !follows_readers(node))
            a->devices[id] = only_device(a->homes[id]);
        for (int i = 0; i < node->input_count && (a->devices[id] || node->device == HOST); i++) {
            const Value *input = before_transfers(node->inputs[i]);
            if (input && follows_readers(input->node))
                a->devices[input->node->id] |=
                    is_move(node) ? only_device(a->homes[input->node->id]) : a->devices[id];
        }
    }
}

static Value *copy_on(const Assigner *a, const Value *value, int device) {
    const Node *node = value->node;
    int index = __builtin_popcountll(a->devices[node->id] & (only_device(device) - 1));
    return &a->copies[node->id][index]->outputs[value - node->outputs];
}

static Value *fetch(Assigner *a, const Value *value, const Node *reader, int device) {
    if (!value)
        return NULL;
    const Node *maker = value->node;
    if (is_move(reader))
        return copy_on(a, value, a->homes[maker->id]);
    if (a->devices[maker->id] & only_device(device))
        return copy_on(a, value, device);
    Builder *b = &a->rw.b;
    b->device = device;
    b->state = maker->state;
    b->origins = (Origins){0};
    return b_op(b, OP_DEVICE_TRANSFER, NULL, VALUES(copy_on(a, value, a->homes[maker->id])));
}

static Node *copy_to(Assigner *a, const Node *node, int device) {
    Rewriter *rw = &a->rw;
    Value **inputs = REWRITER_NEW(rw, Value *, node->input_count);
    for (int i = 0; i < node->input_count && !rw->b.failed; i++)
        inputs[i] = fetch(a, before_transfers(node->inputs[i]), node, device);
    rewriter_enter(rw, node);
    rw->b.device = device;
    Node *copy = rewriter_copy(rw, node, inputs);
    if (!rw->b.failed)
        move_subgraphs(copy);
    return copy;
}

static void copy_node(Assigner *a, const Node *node) {
    DeviceSet devices = a->devices[node->id];
    Node **copies = REWRITER_NEW(&a->rw, Node *, __builtin_popcountll(devices) + 1);
    a->copies[node->id] = copies;
    if (copies && node->device == HOST)
        *copies = copy_to(a, node, HOST);
    for (; copies && devices; devices &= devices - 1)
        *copies++ = copy_to(a, node, __builtin_ctzll(devices));
}

Graph *assign_devices(const Graph *graph, const PassOptions *options, Error *error) {
    if (!options->given && !cut_stages(graph, options->assignment, error))
        return NULL;
    Assigner a = {.assignment = options->assignment};
    Rewriter *rw = &a.rw;
    rewriter_start(rw, graph, options, copy_graph, error);
    a.homes = REWRITER_NEW(rw, int, graph->node_count);
    a.devices = REWRITER_NEW(rw, DeviceSet, graph->node_count);
    a.copies = REWRITER_NEW(rw, Node **, graph->node_count);
    const Node **order = order_by_piece(graph, &rw->scratch);
    if (!order)
        b_fail_memory(&rw->b);
    if (!order || rw->b.failed)
        return rewriter_finish(rw);
    if (options->given)
        follow_given_stages(graph, options->given, options->assignment, a.homes);
    find_devices(&a);
    for (int i = 0; i < graph->node_count && !rw->b.failed; i++)
        copy_node(&a, order[i]);
    for (int i = 0; i < graph->output_count && !rw->b.failed; i++)
        b_output(&rw->b, copy_on(&a, graph->outputs[i], HOST));
    return rewriter_finish(rw);
}
