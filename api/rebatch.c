#include "api/rebatch.h"

#include "api/notes.h"
#include "graph/builder.h"

#include <inttypes.h>

enum { MAX_COLUMNS = 64 };

/* ---- Inputs ---- */

static bool ask_for_axis(const Port *port, const Shape *shape, int axis, Error *error) {
    return FAIL(error, STATUS_BAD_INPUT,
                "rebatch: the model leaves in doubt whether axis %d of input \"%s\", which is %s, "
                "holds the samples; name the axis of each input that does with batch-axis "
                "(--batch-axis %s=%d)",
                axis, port->name, shape_text(shape).text, port->name, axis);
}

/* A longer first axis is not taken for the batch if another could be a batch of one. */
static bool begins_with_batch(const Port *port) {
    bool has_unit_axis = false;
    for (int axis = 1; axis < port->rank; axis++)
        has_unit_axis |= port->dim[axis] == 1;
    return port->rank > 0 && (port->dim[0] == 1 || (port->dim[0] > 1 && !has_unit_axis));
}

static bool find_axis(const Port *port, const Shape *shape, int given, int *axis, Error *error) {
    int differing = other_batch_axis(port, shape);
    *axis = given != NO_AXIS ? given : differing;
    if (given >= shape->rank || (given != NO_AXIS && differing != NO_AXIS && differing != given))
        return FAIL(error, STATUS_BAD_INPUT,
                    "batch-axis names axis %d of input \"%s\", but its shape %s does not fit the "
                    "model with that axis for the samples",
                    given, port->name, shape_text(shape).text);
    bool is_plain = differing == NO_AXIS || (differing == 0 && begins_with_batch(port));
    return given != NO_AXIS || is_plain || ask_for_axis(port, shape, differing, error);
}

static int64_t declared_length(const Port *port, int axis) {
    return axis != NO_AXIS && axis < port->rank ? port->dim[axis] : -1;
}

/* The first input that has samples along an axis of fixed length, or -1. */
static int find_leader(const Model *model, const int *axes) {
    for (int i = 0; i < model->input_count; i++)
        if (declared_length(&model->inputs[i], axes[i]) > 0)
            return i;
    return -1;
}

/* A batch of the model's own size gives outputs of the same form as any other. */
static void assume_first_axes(const Model *model, int *axes) {
    int64_t batch = 0;
    for (int i = 0; i < model->input_count; i++) {
        const Port *port = &model->inputs[i];
        if (i == 0 && begins_with_batch(port))
            batch = port->dim[0];
        if (batch > 0 && declared_length(port, 0) == batch)
            axes[i] = 0;
    }
}

/* A loss adds inputs that the model does not declare, such as the labels. */
static void add_axes_of_loss(const Model *model, const Feed *feed, const Rounds *rounds) {
    for (int i = 0; i < model->input_count; i++) {
        const Shape *shape = &feed->types[i].shape;
        if (model->inputs[i].rank < 0 && rounds->axes[i] == NO_AXIS && shape->rank > 0 &&
            shape->dim[0] == rounds->samples)
            rounds->axes[i] = 0;
    }
}

static bool check_samples(const Model *model, const Feed *feed, const Rounds *rounds, int leader,
                          bool axes_given, Error *error) {
    const char *name = model->inputs[leader].name;
    if (rounds->samples == 0 || rounds->samples % rounds->piece_samples != 0)
        return FAIL(error, STATUS_BAD_INPUT,
                    "rebatch: input \"%s\" has %" PRId64 " samples, but the model is fixed at "
                    "%" PRId64 " and takes only a positive multiple of that",
                    name, rounds->samples, rounds->piece_samples);
    for (int i = 0; i < model->input_count; i++) {
        const Port *port = &model->inputs[i];
        const Shape *shape = &feed->types[i].shape;
        int axis = rounds->axes[i];
        int64_t declared = declared_length(port, axis);
        if (axis != NO_AXIS && (shape->dim[axis] != rounds->samples ||
                                (declared >= 0 && declared != rounds->piece_samples)))
            return FAIL(error, STATUS_BAD_INPUT,
                        "rebatch: input \"%s\" has %" PRId64 " samples in pieces of %" PRId64
                        ", which axis %d of input \"%s\", with the shape %s, does not match",
                        name, rounds->samples, rounds->piece_samples, axis, port->name,
                        shape_text(shape).text);
        if (axis == NO_AXIS && !axes_given && count_pieces(rounds) > 1 && shape->rank > 0 &&
            declared_length(port, 0) < 0)
            return ask_for_axis(port, shape, 0, error);
    }
    return true;
}

static bool cut_feed(const Feed *feed, const Rounds *rounds, int count, Arena *arena, Feed *piece) {
    piece->types = arena_copy(arena, feed->types, (size_t)count * sizeof(Type));
    piece->data =
        (const void **)arena_copy(arena, (const void *)feed->data, (size_t)count * sizeof(void *));
    for (int i = 0; piece->types && piece->data && i < count; i++) {
        if (rounds->axes[i] == NO_AXIS || count_pieces(rounds) == 1)
            continue;
        piece->types[i].shape.dim[rounds->axes[i]] = rounds->piece_samples;
        piece->data[i] = NULL; /* one graph serves all pieces, so none may shape it */
    }
    return piece->types && piece->data;
}

bool rebatch_inputs(const Compiler *compiler, const Feed *feed, Compiled *compiled, Feed *piece,
                    Error *error) {
    const Model *model = compiler->model;
    Arena *arena = &compiled->unit->arena;
    Rounds *rounds = ARENA_NEW(arena, Rounds, 1);
    int *axes = ARENA_NEW(arena, int, model->input_count);
    Join *joins = ARENA_NEW(arena, Join, model->output_count);
    if (!rounds || !axes || !joins)
        return FAIL_MEMORY(error);
    bool axes_given = false;
    for (int i = 0; i < model->input_count; i++) {
        int given = compiler->passes.inputs[i].batch_axis;
        axes_given |= given != NO_AXIS;
        if (!find_axis(&model->inputs[i], &feed->types[i].shape, given, &axes[i], error))
            return false;
    }
    if (!axes_given && find_leader(model, axes) < 0)
        assume_first_axes(model, axes);
    int leader = find_leader(model, axes);
    *piece = *feed;
    if (leader < 0)
        return true;
    *rounds = (Rounds){feed->types[leader].shape.dim[axes[leader]],
                       model->inputs[leader].dim[axes[leader]],
                       1,
                       axes,
                       joins,
                       .counts_rows = true};
    compiled->rounds = rounds;
    if (compiler->passes.has_variables && axes[leader] == 0)
        add_axes_of_loss(model, feed, rounds);
    return check_samples(model, feed, rounds, leader, axes_given, error) &&
           (cut_feed(feed, rounds, model->input_count, arena, piece) || FAIL_MEMORY(error));
}

/* ---- Outputs ---- */

/* By value: whether it may differ from piece to piece. */
static bool *find_varying(const Model *model, const Graph *graph, const int *axes, Arena *arena) {
    bool *varies = ARENA_NEW(arena, bool, graph->value_count);
    for (int i = 0; varies && i < graph->input_count; i++)
        varies[graph->inputs[i]->id] = axes[i] != NO_AXIS || i == own_input_count(model);
    for (int id = 0; varies && id < graph->node_count; id++) {
        const Node *node = graph->nodes[id];
        bool any = node_has_sizes(node);
        for (int i = 0; i < node->input_count; i++)
            any |= node->inputs[i] && varies[node->inputs[i]->id];
        for (int i = 0; i < node->output_count; i++)
            varies[node->outputs[i].id] |= any;
    }
    return varies;
}

static void find_index_columns(const Value *output, int64_t samples, Join *join) {
    int64_t positions[MAX_RANK];
    for (int axis = 0; axis < rank_of(output); axis++) {
        positions[axis] = ANY_POSITION;
        if (axis == join->axis || dim_of(output, axis) == 1)
            continue;
        if (join->column_axis != NO_AXIS || !dim_is_static(dim_of(output, axis)))
            return;
        join->column_axis = axis;
    }
    Dim columns = join->column_axis == NO_AXIS ? 1 : dim_of(output, join->column_axis);
    for (int column = 0; columns <= MAX_COLUMNS && column < columns; column++) {
        if (join->column_axis != NO_AXIS)
            positions[join->column_axis] = column;
        join->index_columns |= (uint64_t)holds_sample_index(output, positions, samples) << column;
    }
}

/* `usual_axis` is where the inputs have their samples. */
static Join join_by_shape(const Value *output, int64_t samples, int usual_axis) {
    for (int axis = 0; axis < rank_of(output); axis++) {
        if (dim_is_static(dim_of(output, axis)))
            continue;
        Join join = {JOIN_ROWS, axis, .column_axis = NO_AXIS};
        find_index_columns(output, samples, &join);
        return join;
    }
    if (usual_axis < rank_of(output) && dim_of(output, usual_axis) == samples)
        return (Join){JOIN_SAMPLES, usual_axis};
    for (int axis = 0; axis < rank_of(output); axis++)
        if (dim_of(output, axis) == samples)
            return (Join){JOIN_SAMPLES, axis};
    return (Join){JOIN_STACK};
}

/* With several samples in a piece, placement knows where they are in each output. */
static bool follow_samples(const Compiler *compiler, const Graph *graph, const Rounds *rounds,
                           Error *error) {
    Graph *placed = place_along(compiler, graph, rounds->axes, 2, NULL, error);
    for (int i = 0; placed && i < placed->output_count; i++) {
        const Node *move = placed->outputs[i]->node;
        Join *join = &rounds->joins[i];
        if (move->op == OP_DEVICE_GATHER && move->inputs[0]->node->state == STATE_SPLIT &&
            join->kind != JOIN_ROWS)
            *join = (Join){JOIN_SAMPLES, move->attrs.axis, move->attrs.shard.outer};
    }
    bool followed = placed != NULL;
    free_with_subgraphs(placed);
    return followed;
}

static void describe_join(const Join *join, Text *text) {
    static const char *const phrases[] = {
        [JOIN_ONCE] = "does not depend on the samples, and is given once",
        [JOIN_SAMPLES] = "is joined along axis",
        [JOIN_ROWS] = "has rows of varying number, which are joined along axis",
        [JOIN_STACK] = "has no batch axis, and gets a new first one",
    };
    text_append(text, phrases[join->kind]);
    if (join->kind == JOIN_SAMPLES || join->kind == JOIN_ROWS)
        text_format(text, " %d", join->axis);
    for (int column = 0; column < MAX_COLUMNS; column++)
        if (join->index_columns >> column & 1)
            text_format(text, "; column %d holds the sample's index in the whole batch", column);
}

static bool note_ports(const Model *model, bool with_outputs, Compiled *compiled) {
    const Rounds *rounds = compiled->rounds;
    bool noted = true;
    for (int i = 0; noted && i < own_input_count(model); i++) {
        const char *name = model->inputs[i].name;
        noted =
            rounds->axes[i] == NO_AXIS
                ? compiled_note(compiled, "rebatch: every sample gets all of input \"%s\"", name)
                : compiled_note(compiled,
                                "rebatch: input \"%s\" has %" PRId64 " sample%s on axis %d", name,
                                rounds->samples, rounds->samples == 1 ? "" : "s", rounds->axes[i]);
    }
    for (int i = 0; noted && with_outputs && i < model->output_count; i++) {
        Text text = {0};
        describe_join(&rounds->joins[i], &text);
        noted = !text.failed && compiled_note(compiled, "rebatch: output \"%s\" %s",
                                              model->outputs[i].name, text_view(&text));
        text_release(&text);
    }
    return noted;
}

bool rebatch_outputs(const Compiler *compiler, const Graph *graph, Compiled *compiled,
                     Error *error) {
    const Model *model = compiler->model;
    const Rounds *rounds = compiled->rounds;
    const bool *varies = find_varying(model, graph, rounds->axes, &compiled->unit->arena);
    if (!varies)
        return FAIL_MEMORY(error);
    int usual_axis = rounds->axes[find_leader(model, rounds->axes)];
    for (int i = 0; i < graph->output_count; i++) {
        const Value *output = graph->outputs[i];
        Join *join = &rounds->joins[i];
        *join = varies[output->id] ? join_by_shape(output, rounds->piece_samples, usual_axis)
                                   : (Join){JOIN_ONCE};
        if (join->kind == JOIN_STACK && rank_of(output) == MAX_RANK)
            return FAIL(error, STATUS_UNSUPPORTED,
                        "rebatch: output \"%s\" has no batch axis, and %d others already",
                        model->outputs[i].name, MAX_RANK);
    }
    if (rounds->piece_samples > 1 && !follow_samples(compiler, graph, rounds, error))
        return false;
    return note_ports(model, compiler->passes.trained_count == 0, compiled) || FAIL_MEMORY(error);
}
