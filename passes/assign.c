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
    const StepRole *roles; /* by node */
    const int *anchors;    /* by node */
    int *homes;            /* by node */
    DeviceSet *devices;    /* by node: the set of those that have a copy of it */
    Node ***copies;        /* by node: one for each of its devices, in order */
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
    while (stage > 0 && a->anchors[node->id] < assignment->stages[stage].first_node)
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

/* What the pieces shared of the work on trained weights would stay alive until the last one. */
static bool is_repeated_by_each_piece(const Assigner *a, const Node *node) {
    return a->rw.options->recomputation && !a->roles[node->id].follows_input &&
           !follows_readers(node) && node->op != OP_STORE;
}

static Node *copy_to(Assigner *a, const Node *node, int device) {
    Rewriter *rw = &a->rw;
    Value **inputs = REWRITER_NEW(rw, Value *, node->input_count);
    for (int i = 0; i < node->input_count && !rw->b.failed; i++)
        inputs[i] = fetch(a, before_transfers(node->inputs[i]), node, device);
    rewriter_enter(rw, node);
    rw->b.device = device;
    rw->b.share = !is_repeated_by_each_piece(a, node);
    Node *copy = rewriter_copy(rw, node, inputs);
    rw->b.share = true;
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

/* Gives every node its devices, and the order in which they are copied; or null. */
static const Node **arrange(Assigner *a, Assignment *assignment) {
    const Graph *graph = a->rw.old;
    const GivenStages *given = a->rw.options->given;
    Arena *scratch = &a->rw.scratch;
    const StepRole *roles = a->roles = find_step_roles(graph, scratch);
    a->anchors = roles ? find_anchors(graph, roles, scratch) : NULL;
    const Node **order = a->anchors ? order_by_piece(graph, roles, scratch) : NULL;
    if (!order || !(given || cut_stages(graph, roles, a->anchors, assignment, a->rw.b.error)))
        return NULL;
    if (given)
        follow_given_stages(graph, given, assignment, a->homes);
    find_devices(a);
    return interleave_passes(graph, roles, assignment, a->homes, order, scratch) ? order : NULL;
}

Graph *assign_devices(const Graph *graph, const PassOptions *options, Error *error) {
    Assigner a = {.assignment = options->assignment};
    Rewriter *rw = &a.rw;
    rewriter_start(rw, graph, options, copy_graph, error);
    a.homes = REWRITER_NEW(rw, int, graph->node_count);
    a.devices = REWRITER_NEW(rw, DeviceSet, graph->node_count);
    a.copies = REWRITER_NEW(rw, Node **, graph->node_count);
    const Node **order = rw->b.failed ? NULL : arrange(&a, options->assignment);
    if (!order) {
        b_fail_memory(&rw->b);
        return rewriter_finish(rw);
    }
    for (int i = 0; i < graph->node_count && !rw->b.failed; i++)
        copy_node(&a, order[i]);
    for (int i = 0; i < graph->output_count && !rw->b.failed; i++)
        b_output(&rw->b, copy_on(&a, graph->outputs[i], HOST));
    return rewriter_finish(rw);
}
