/* Finds the batch axis by trying the likely ones. A poor choice costs speed, never correctness. */
#include "passes/sharding.h"

#include <inttypes.h>
#include <string.h>

/* Models with many inputs, such as a decoder's caches, name their batch axis or put it first. */
enum { INPUTS_TRIED_ALONE = 4 };

/* What a byte that has to be gathered costs, in flops. */
enum { GATHER_COST = 8 };

/* Which other inputs are split along with the one that is tried. */
typedef enum { WITH_SAME_NAME, WITH_SAME_AXIS, ALONE, COMPANY_END } Company;

typedef struct {
    int input, axis;
    Company company;
} Candidate;

static const char *axis_name(const InputAxes *inputs, int input, int axis) {
    return inputs && inputs[input].name[axis] ? inputs[input].name[axis] : "";
}

static Dim input_length(const Graph *graph, int input, int axis) {
    const Shape *shape = &graph->inputs[input]->type.shape;
    return axis < shape->rank ? shape->dim[axis] : -1;
}

static int companion_axis(const Graph *graph, const InputAxes *inputs, Candidate candidate,
                          int input) {
    Dim samples = input_length(graph, candidate.input, candidate.axis);
    const char *name = axis_name(inputs, candidate.input, candidate.axis);
    if (input == candidate.input)
        return candidate.axis;
    if (candidate.company == WITH_SAME_AXIS)
        return input_length(graph, input, candidate.axis) == samples ? candidate.axis : NO_AXIS;
    for (int axis = 0; candidate.company == WITH_SAME_NAME && *name && axis < MAX_RANK; axis++)
        if (input_length(graph, input, axis) == samples &&
            strcmp(axis_name(inputs, input, axis), name) == 0)
            return axis;
    return NO_AXIS;
}

/* Fills `axes`. False if an earlier candidate covers this one. */
static bool spell_out(const Graph *graph, const InputAxes *inputs, Candidate candidate, int *axes) {
    int members = 0;
    for (int input = 0; input < graph->input_count; input++) {
        axes[input] = companion_axis(graph, inputs, candidate, input);
        if (axes[input] != NO_AXIS && input < candidate.input)
            return false;
        members += axes[input] != NO_AXIS;
    }
    return candidate.company == ALONE ? candidate.input < INPUTS_TRIED_ALONE : members > 1;
}

/* An axis of length 1 passes through every operator, so it is tried only where it may well be a
 * batch of one. It matters then: it keeps the rest of that one sample from being cut up. */
static bool may_hold_samples(const Graph *graph, const InputAxes *inputs, int input, int axis) {
    Dim length = input_length(graph, input, axis);
    bool is_open = inputs && inputs[input].open[axis];
    return length > 1 || (length == 1 && (is_open || (input == 0 && axis == 0)));
}

static double divided_work(const Sharding *sharding) {
    double work = 0;
    double gathered = 0;
    for (int i = 0; i < sharding->graph->node_count; i++) {
        const Node *node = sharding->graph->nodes[i];
        /* A partial sum rounds differently on each number of devices, so it is a second choice. */
        if (is_divided(sharding, node) && !node->outputs->frozen)
            work += node_cost(node) /
                    (sharding->states[node->outputs->id].kind == STATE_PARTIAL ? 2 : 1);
        for (int j = 0; j < node->input_count; j++) {
            const Value *input = node->inputs[j];
            if (input && input->node->op != OP_INPUT &&
                sharding->states[input->id].kind == STATE_SPLIT &&
                !state_equal(sharding->states[input->id], sharding->wanted[i][j]))
                gathered += (double)type_bytes(&input->type);
        }
    }
    /* Gathers rank the candidates, but some division is always better than idle devices. */
    return work > 0 ? work * work / (work + GATHER_COST * gathered) : 0;
}

static void search(Sharding *sharding, const InputAxes *inputs, int *axes) {
    const Graph *graph = sharding->graph;
    Candidate best = {0};
    int64_t best_samples = 0;
    double most = 0;
    for (int input = 0; input < graph->input_count; input++)
        for (int axis = 0; axis < graph->inputs[input]->type.shape.rank; axis++)
            for (Company company = 0; company < COMPANY_END; company++) {
                Candidate candidate = {input, axis, company};
                if (!may_hold_samples(graph, inputs, input, axis) ||
                    !spell_out(graph, inputs, candidate, axes))
                    continue;
                sharding_propagate(sharding, axes, input_length(graph, input, axis));
                double work = divided_work(sharding);
                if (work > most || (work == most && best_samples == 1 && sharding->samples > 1)) {
                    best = candidate;
                    best_samples = sharding->samples;
                    most = work;
                }
            }
    for (int input = 0; input < graph->input_count; input++)
        axes[input] = best_samples ? companion_axis(graph, inputs, best, input) : NO_AXIS;
    sharding->samples = best_samples;
}

static const char *input_name(const Graph *graph, int input) {
    return graph->inputs[input]->name ? graph->inputs[input]->name : "";
}

/* Sets `*first` to the first input that has one, or leaves it. */
static bool take_given_axes(Sharding *sharding, const InputAxes *inputs, int *axes, int *first,
                            Error *error) {
    const Graph *graph = sharding->graph;
    for (int input = 0; inputs && input < graph->input_count; input++) {
        axes[input] = inputs[input].batch_axis;
        if (axes[input] == NO_AXIS)
            continue;
        Dim length = input_length(graph, input, axes[input]);
        if (length < 0)
            return FAIL(error, STATUS_BAD_INPUT,
                        "batch-axis names axis %d of input \"%s\", which has the shape %s",
                        axes[input], input_name(graph, input),
                        shape_text(&graph->inputs[input]->type.shape).text);
        if (*first >= 0 && length != sharding->samples)
            return FAIL(
                error, STATUS_BAD_INPUT,
                "by batch-axis, input \"%s\" has %" PRId64 " samples but input \"%s\" has %" PRId64,
                input_name(graph, *first), sharding->samples, input_name(graph, input), length);
        *first = *first < 0 ? input : *first;
        sharding->samples = length;
    }
    return true;
}

bool choose_batch_axes(Sharding *sharding, const InputAxes *inputs, int device_count, int *axes,
                       Error *error) {
    int first = -1;
    sharding->samples = 0;
    if (!take_given_axes(sharding, inputs, axes, &first, error))
        return false;
    if (first < 0 && device_count > 1)
        search(sharding, inputs, axes);
    if (sharding->samples < 2 || device_count < 2)
        for (int input = 0; input < sharding->graph->input_count; input++)
            axes[input] = NO_AXIS;
    sharding_propagate(sharding, axes, sharding->samples);
    return true;
}
