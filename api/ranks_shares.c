#include "api/ranks_shares.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- Which axes hold the samples ---- */

/* The input's only axis that is called a batch, or with `any` its only open one. */
static int only_axis(const InputAxes *axes, bool any, bool *in_doubt) {
    int found = NO_AXIS;
    for (int axis = 0; axis < MAX_RANK; axis++) {
        if (!(any ? axes->open[axis] : is_called_batch(axes, axis)))
            continue;
        *in_doubt = *in_doubt || found != NO_AXIS;
        found = axis;
    }
    return found;
}

/* Gives the number of inputs that got an axis. */
static int take_axes(const Model *model, InputAxes *axes, bool any, bool *in_doubt) {
    const char *name = NULL;
    int count = 0;
    for (int i = 0; i < model->input_count; i++) {
        int axis = axes[i].batch_axis = only_axis(&axes[i], any, in_doubt);
        if (axis == NO_AXIS)
            continue;
        *in_doubt = *in_doubt || (name && (!*name || strcmp(name, axes[i].name[axis]) != 0));
        name = axes[i].name[axis];
        count++;
    }
    return count;
}

bool find_share_axes(const Model *model, InputAxes *axes, Error *error) {
    for (int i = 0; i < model->input_count; i++)
        if (axes[i].batch_axis != NO_AXIS)
            return true;
    bool in_doubt = false;
    bool found =
        take_axes(model, axes, false, &in_doubt) || take_axes(model, axes, true, &in_doubt);
    return (found && !in_doubt) ||
           FAIL(error, STATUS_BAD_ARGUMENT,
                "each rank feeds its share, but %s; set batch-axis to NAME=AXIS for each input "
                "that holds samples",
                found ? "several open axes could hold the samples" : "no input has an open axis");
}

void shares_note(const Shares *shares, Text *text) {
    for (int i = 0; i < shares->model->input_count; i++) {
        if (shares->axes[i].batch_axis == NO_AXIS)
            continue;
        text_format(text, "the ranks' shares are joined along axis %d of input ",
                    shares->axes[i].batch_axis);
        text_quote(text, shares->model->inputs[i].name);
        text_append(text, "\n");
    }
}

/* ---- Inputs ---- */

bool shares_create(Shares *shares, const Compiler *compiler, Peers *peers, Arena *arena,
                   Error *error) {
    *shares = (Shares){
        .model = compiler->model,
        .axes = compiler->passes.inputs,
        .peers = peers,
        .devices_per_rank = compiler->passes.device_count / peers_count(peers),
        .inputs = ARENA_NEW(arena, SharedInput, compiler->model->input_count),
    };
    return shares->inputs || FAIL_MEMORY(error);
}

void shares_release(Shares *shares) {
    for (int i = 0; shares->inputs && i < shares->model->input_count; i++)
        buffer_free(shares->inputs[i].whole);
}

static bool count_samples(const Shares *shares, const Feed *feed, int64_t *count, Error *error) {
    const Port *ports = shares->model->inputs;
    int first = -1;
    for (int i = 0; i < shares->model->input_count; i++) {
        int axis = shares->axes[i].batch_axis;
        const Shape *shape = &feed->types[i].shape;
        if (axis == NO_AXIS)
            continue;
        if (axis >= shape->rank)
            return FAIL(error, STATUS_BAD_INPUT,
                        "batch-axis names axis %d of input \"%s\", which has the shape %s", axis,
                        ports[i].name, shape_text(shape).text);
        if (first >= 0 && shape->dim[axis] != *count)
            return FAIL(error, STATUS_BAD_INPUT,
                        "input \"%s\" has %" PRId64 " samples but input \"%s\" has %" PRId64,
                        ports[first].name, *count, ports[i].name, shape->dim[axis]);
        first = i;
        *count = shape->dim[axis];
    }
    return true;
}

static bool place_own(const Shares *shares, SharedInput *input, Error *error) {
    size_t bytes = type_bytes(&input->ranges.type) + 1;
    if (bytes > input->capacity) {
        buffer_free(input->whole);
        input->whole = buffer_allocate(bytes);
        input->capacity = input->whole ? bytes : 0;
    }
    if (!input->whole)
        return FAIL_MEMORY(error);
    input->complete = false;
    ranges_insert(&input->ranges, peers_rank(shares->peers), input->own, input->whole);
    return true;
}

static bool complete(Shares *shares, SharedInput *input, Error *error) {
    input->complete = input->complete || ranges_complete(&input->ranges, shares->peers, TOPIC_RUN,
                                                         true, input->own, input->whole, error);
    return input->complete;
}

/* The elements of a small input may shape the graph, so those are gathered at once. */
static bool take_data(Shares *shares, SharedInput *input, Error *error) {
    bool is_small = shape_elements(&input->ranges.type.shape) <= MAX_BOUND_ELEMENTS;
    return place_own(shares, input, error) && (!is_small || complete(shares, input, error));
}

bool shares_join(Shares *shares, Feed *feed, bool with_data, Error *error) {
    int64_t own = 0, counts[MAX_RANKS];
    bool counted = count_samples(shares, feed, &own, error);
    if (!ranks_collect(shares->peers, TOPIC_RUN, counted, &own, sizeof own, counts, error))
        return false;
    int each = shares->devices_per_rank;
    for (int device = 0; device < each * peers_count(shares->peers); device++) {
        int64_t count = counts[device / each];
        shares->by_device[device] = count / each + (device % each < count % each);
    }
    for (int i = 0; i < shares->model->input_count; i++) {
        SharedInput *input = &shares->inputs[i];
        int axis = shares->axes[i].batch_axis;
        if (axis == NO_AXIS)
            continue;
        input->own = feed->data[i];
        if (!ranges_join(&input->ranges, &feed->types[i], axis, counts, peers_count(shares->peers),
                         error) ||
            (with_data && !take_data(shares, input, error)))
            return false;
        feed->types[i] = input->ranges.type;
        feed->data[i] = with_data ? input->whole : NULL;
    }
    return true;
}

static bool takes_own_samples(const Shares *shares, const Node *node, const Ranges *ranges) {
    const Shard *shard = &node->attrs.shard;
    if (node->op != OP_DEVICE_SCATTER || node->attrs.axis != ranges->axis || shard->outer != 1 ||
        shard->inner != 1)
        return false;
    const int64_t *start = &ranges->starts[node->device / shares->devices_per_rank];
    return shard->first >= start[0] && shard->first + shard->count <= start[1];
}

static bool reads_others(const Shares *shares, const Graph *graph, int index) {
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] == graph->inputs[index] &&
                !takes_own_samples(shares, node, &shares->inputs[index].ranges))
                return true;
    }
    return false;
}

bool shares_complete(Shares *shares, const Graph *graph, Error *error) {
    for (int i = 0; i < shares->model->input_count; i++)
        if (shares->axes[i].batch_axis != NO_AXIS && (!graph || reads_others(shares, graph, i)) &&
            !complete(shares, &shares->inputs[i], error))
            return false;
    return true;
}

/* ---- Outputs ---- */

static void keep_own_shards(const Shares *shares, const Plan *plan, const Node *gather,
                            Tensor *result) {
    int axis = gather->attrs.axis, rank = peers_rank(shares->peers);
    int64_t before = 0, own = 0, runs = gather->attrs.shard.outer;
    for (int i = 0; i < gather->input_count; i++) {
        const Value *shard = gather->inputs[i];
        int64_t length = dim_resolve(shard->type.shape.dim[axis], plan_sizes(plan)) / runs;
        int owner = shard->node->device / shares->devices_per_rank;
        before += owner < rank ? length : 0;
        own += owner == rank ? length : 0;
    }
    Shape *shape = &result->shape;
    int64_t step = shape_span(shape, axis + 1, shape->rank) * (int64_t)dtype_size(result->dtype);
    int64_t pitch = shape->dim[axis] / runs * step, rows = shape_span(shape, 0, axis) * runs;
    char *data = result->data;
    for (int64_t row = 0; own * step > 0 && row < rows; row++)
        memmove(data + row * own * step, data + row * pitch + before * step, (size_t)(own * step));
    shape->dim[axis] = runs * own;
}

void shares_keep_own(const Shares *shares, const Compiled *compiled, Tensor *results) {
    for (int i = 0; i < compiled->graph->output_count; i++) {
        const Node *delivery = compiled->graph->outputs[i]->node;
        if (delivery->op == OP_DEVICE_GATHER)
            keep_own_shards(shares, compiled->plan, delivery, &results[i]);
    }
}
