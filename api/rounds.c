#include "api/rounds.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    const Rounds *rounds;
    const Model *model;
    Plan *plan;
    const Feed *feed;
    Arena arena;
    Feed round;     /* the plan's inputs */
    void **copies;  /* by input of the plan: room for samples that are not contiguous, or null */
    uint64_t *keys; /* likewise: room for the random key */
    Tensor *latest; /* the plan's outputs */
    Tensor *parts;  /* by piece of the batch, and output */
} Runner;

static void release_tensors(Tensor *tensors, int64_t count) {
    for (int64_t i = 0; tensors && i < count; i++) {
        buffer_free(tensors[i].data);
        tensors[i].data = NULL;
    }
}

static bool cut_input(Runner *runner, int input, int64_t piece, int port) {
    const Rounds *rounds = runner->rounds;
    Type *type = &runner->round.types[port];
    const char *whole = runner->feed->data[input];
    int axis = rounds->axes[input];
    *type = runner->feed->types[input];
    runner->round.data[port] = whole;
    if (input == own_input_count(runner->model) && rounds->counts_rows) {
        /* Each part of a rebatched model draws random numbers of its own. */
        runner->keys[port] = *(const uint64_t *)whole + (uint64_t)piece * 0x9E3779B97F4A7C15U;
        runner->round.data[port] = &runner->keys[port];
    }
    if (axis == NO_AXIS)
        return true;
    type->shape.dim[axis] = rounds->piece_samples;
    if (type_bytes(type) == 0)
        return true;
    size_t rows = (size_t)shape_span(&type->shape, 0, axis), row_bytes = type_bytes(type) / rows;
    size_t sample_bytes = row_bytes / (size_t)rounds->piece_samples;
    int64_t first = min_int(piece * rounds->piece_samples, rounds->samples - rounds->piece_samples);
    const char *from = whole + (size_t)first * sample_bytes;
    runner->round.data[port] = from;
    if (rows == 1)
        return true;
    if (!runner->copies[port])
        runner->copies[port] = buffer_allocate(type_bytes(type));
    char *to = runner->copies[port];
    for (size_t row = 0; to && row < rows; row++)
        memcpy(to + row * row_bytes, from + row * (size_t)rounds->samples * sample_bytes,
               row_bytes);
    runner->round.data[port] = to;
    return to != NULL;
}

/* Runs the pieces from `first` to `last`. The last also fills the places that are left over. */
static bool run_round(Runner *runner, int64_t first, int64_t last, Text *trace, Error *error) {
    int inputs = runner->model->input_count, outputs = runner->model->output_count;
    for (int place = 0; place < runner->rounds->pieces; place++)
        for (int input = 0; input < inputs; input++)
            if (!cut_input(runner, input, min_int(first + place, last), place * inputs + input))
                return FAIL_MEMORY(error);
    if (!plan_run(runner->plan, runner->round.types, runner->round.data, runner->latest, trace,
                  error))
        return false;
    int64_t wanted = (last + 1 - first) * outputs;
    release_tensors(runner->parts + first * outputs, wanted);
    memcpy(runner->parts + first * outputs, runner->latest, (size_t)wanted * sizeof(Tensor));
    release_tensors(runner->latest + wanted, (int64_t)runner->rounds->pieces * outputs - wanted);
    return true;
}

/* Finds the first piece of a failed round that fails alone, so that the error is the same however
 * many pieces a round has, and can name the samples. */
static bool blame_piece(Runner *runner, int64_t first, int64_t last, Error *error) {
    if (error->status != STATUS_BAD_INPUT || count_pieces(runner->rounds) == 1)
        return false;
    while (first < last) {
        int64_t middle = first + (last - first) / 2;
        plan_try_again(runner->plan);
        if (run_round(runner, first, middle, NULL, error))
            first = middle + 1;
        else if (error->status == STATUS_BAD_INPUT)
            last = middle;
        else
            return false;
    }
    plan_try_again(runner->plan);
    (void)run_round(runner, first, first, NULL, error);
    int64_t count = runner->rounds->piece_samples;
    int64_t sample = min_int(first * count, runner->rounds->samples - count);
    if (count == 1)
        return FAIL_IN(error, "sample %" PRId64, sample);
    return FAIL_IN(error, "samples %" PRId64 " to %" PRId64, sample, sample + count - 1);
}

static bool run_pieces(Runner *runner, Text *trace, Error *error) {
    int64_t count = count_pieces(runner->rounds);
    for (int64_t first = 0; first < count; first += runner->rounds->pieces) {
        int64_t last = min_int(first + runner->rounds->pieces, count) - 1;
        if (!run_round(runner, first, last, first == 0 ? trace : NULL, error))
            return blame_piece(runner, first, last, error);
    }
    return true;
}

static bool join_outputs(const Runner *runner, Tensor *outputs, Error *error) {
    const Rounds *rounds = runner->rounds;
    int count = runner->model->output_count;
    for (int i = 0; i < (rounds->counts_rows ? 2 * count : count); i++) {
        int output = i % count;
        if ((i < count ? join_pieces : count_rows)(
                rounds, &rounds->joins[output], runner->parts + output, count, &outputs[i], error))
            continue;
        release_tensors(outputs, i);
        return FAIL_IN(error, "output \"%s\"", runner->model->outputs[output].name);
    }
    return true;
}

bool rounds_run(const Rounds *rounds, const Model *model, Plan *plan, const Feed *feed,
                Tensor *outputs, Text *trace, Error *error) {
    Runner runner = {rounds, model, plan, feed};
    int64_t ports = (int64_t)rounds->pieces * model->input_count;
    int64_t part_count = count_pieces(rounds) * model->output_count;
    runner.round.types = ARENA_NEW(&runner.arena, Type, ports);
    runner.round.data = ARENA_NEW(&runner.arena, const void *, ports);
    runner.copies = ARENA_NEW(&runner.arena, void *, ports);
    runner.keys = ARENA_NEW(&runner.arena, uint64_t, ports);
    runner.latest = ARENA_NEW(&runner.arena, Tensor, (int64_t)rounds->pieces * model->output_count);
    runner.parts = ARENA_NEW(&runner.arena, Tensor, part_count);
    bool ok = (runner.round.types && runner.round.data && runner.copies && runner.keys &&
               runner.latest && runner.parts) ||
              FAIL_MEMORY(error);
    ok = ok && run_pieces(&runner, trace, error) && join_outputs(&runner, outputs, error);
    release_tensors(runner.parts, part_count);
    for (int64_t i = 0; runner.copies && i < ports; i++)
        buffer_free(runner.copies[i]);
    arena_release(&runner.arena);
    return ok;
}
