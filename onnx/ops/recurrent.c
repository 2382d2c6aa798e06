/* RNN, GRU and LSTM. */
#include "onnx/activations.h"
#include "onnx/formulas.h"
#include "onnx/operators.h"
#include "onnx/recurrence.h"

enum { DATA, INPUT_WEIGHTS, STATE_WEIGHTS, BIASES, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };

/* DynamicQuantizeLSTM has transposed weights of bytes, and a scale and a zero point for each. */
enum { INPUT_WEIGHT_SCALE = PEEPHOLES + 1, STATE_WEIGHT_SCALE = INPUT_WEIGHT_SCALE + 2 };

enum { CELL_RNN, CELL_GRU, CELL_LSTM, CELL_QUANTIZED_LSTM };

/* The activations that take an alpha or a beta use up those lists in order. */
static void take_argument(Lowering *l, const char *name, int *used, float *argument) {
    const Attribute *list = find_attribute(l, name, ATTRIBUTE_FLOATS);
    if (list && *used < list->count)
        *argument = list->floats[(*used)++];
}

/* ---- Cells ---- */

enum { MAX_ACTIVATIONS = 3, MAX_DIRECTIONS = 2 };

/* One direction of a layer. */
typedef struct {
    Lowering *l;
    Dim width;
    int direction;
    Activation activation[MAX_ACTIVATIONS];
    Value *weights;          /* [gates * width, width] */
    Value *bias, *peepholes; /* of the state; may be null */
} Layer;

typedef struct {
    Value *hidden, *cell;
} State;

typedef struct {
    int gates, activation_count;
    const char *default_activations[MAX_ACTIVATIONS];
    /* `drive` is what the step's input gives to all the gates. */
    State (*step)(const Layer *layer, Value *drive, State state);
} Cell;

static Value *project(Lowering *l, Value *x, Value *weights, Value *bias) {
    Builder *b = l->b;
    x = l->variant == CELL_QUANTIZED_LSTM ? b_round_by_range(b, x) : x;
    Value *y = b_op(b, OP_MATMUL, &(Attrs){.matmul.transpose_b = true}, VALUES(x, weights));
    return bias ? b_add(b, y, bias) : y;
}

static Value *gates_of(const Layer *layer, Value *x, int axis, int first, int count) {
    Sizes *sizes = layer->l->sizes;
    return b_slice_axis(layer->l->b, x, axis, dim_multiply(sizes, first, layer->width),
                        dim_multiply(sizes, count, layer->width));
}

static Value *gate_of(const Layer *layer, Value *x, int gate) {
    return gates_of(layer, x, -1, gate, 1);
}

/* What the state gives to some of the gates. */
static Value *recur(const Layer *layer, Value *hidden, int first, int count) {
    Value *weights = gates_of(layer, layer->weights, 0, first, count);
    Value *bias = layer->bias ? gates_of(layer, layer->bias, 0, first, count) : NULL;
    return project(layer->l, hidden, weights, bias);
}

static Value *fire(const Layer *layer, int activation, Value *x) {
    Builder *b = layer->l->b;
    if (has_attribute(layer->l, "clip")) {
        float limit = float_attribute(layer->l, "clip", 0);
        Value *low = b_like(b, x, -limit);
        x = b_ternary(b, FN_CLIP, x, low, b_like(b, x, limit));
    }
    return activate(b, &layer->activation[activation], x);
}

static Value *complement(Builder *b, Value *gate) {
    return b_subtract(b, b_like(b, gate, 1), gate);
}

static State rnn_step(const Layer *layer, Value *drive, State state) {
    return (State){fire(layer, 0, b_add(layer->l->b, drive, recur(layer, state.hidden, 0, 1)))};
}

static State gru_step(const Layer *layer, Value *drive, State state) {
    enum { UPDATE, RESET, CANDIDATE };
    Builder *b = layer->l->b;
    Value *gates = recur(layer, state.hidden, UPDATE, 2);
    gates = fire(layer, 0, b_add(b, gates, gates_of(layer, drive, -1, UPDATE, 2)));
    Value *update = gate_of(layer, gates, UPDATE);
    Value *reset = gate_of(layer, gates, RESET);
    Value *memory = int_attribute(layer->l, "linear_before_reset", 0)
                        ? b_multiply(b, reset, recur(layer, state.hidden, CANDIDATE, 1))
                        : recur(layer, b_multiply(b, reset, state.hidden), CANDIDATE, 1);
    Value *candidate = fire(layer, 1, b_add(b, gate_of(layer, drive, CANDIDATE), memory));
    Value *fresh = b_multiply(b, complement(b, update), candidate);
    return (State){b_add(b, fresh, b_multiply(b, update, state.hidden))};
}

static Value *lstm_gate(const Layer *layer, Value *sums, int gate, Value *cell) {
    Builder *b = layer->l->b;
    Value *sum = gate_of(layer, sums, gate);
    if (layer->peepholes)
        sum = b_add(b, sum, b_multiply(b, gate_of(layer, layer->peepholes, gate), cell));
    return fire(layer, 0, sum);
}

static State lstm_step(const Layer *layer, Value *drive, State state) {
    enum { ADMIT, EMIT, KEEP, CANDIDATE };
    Builder *b = layer->l->b;
    Value *sums = b_add(b, drive, recur(layer, state.hidden, 0, 4));
    Value *admit = lstm_gate(layer, sums, ADMIT, state.cell);
    Value *keep = int_attribute(layer->l, "input_forget", 0)
                      ? complement(b, admit)
                      : lstm_gate(layer, sums, KEEP, state.cell);
    Value *fresh = b_multiply(b, admit, fire(layer, 1, gate_of(layer, sums, CANDIDATE)));
    Value *cell = b_add(b, b_multiply(b, keep, state.cell), fresh);
    Value *emit = lstm_gate(layer, sums, EMIT, cell);
    return (State){b_multiply(b, emit, activate(b, &layer->activation[2], cell)), cell};
}

static const Cell cells[] = {
    [CELL_RNN] = {1, 1, {"Tanh"}, rnn_step},
    [CELL_GRU] = {3, 2, {"Sigmoid", "Tanh"}, gru_step},
    [CELL_LSTM] = {4, 3, {"Sigmoid", "Tanh", "Tanh"}, lstm_step},
    [CELL_QUANTIZED_LSTM] = {4, 3, {"Sigmoid", "Tanh", "Tanh"}, lstm_step},
};

/* ---- Layers ---- */

static void read_activations(Lowering *l, Layer *layers, int directions) {
    const Cell *cell = &cells[l->variant];
    int count = directions * cell->activation_count, alphas = 0, betas = 0;
    const Attribute *names = find_attribute(l, "activations", ATTRIBUTE_STRINGS);
    if (names && !REQUIRE(l, names->count >= count, "expected %d activations, found %d", count,
                          names->count))
        return;
    for (int i = 0; i < count; i++) {
        int slot = i % cell->activation_count;
        Activation *activation = &layers[i / cell->activation_count].activation[slot];
        *activation =
            find_activation(l, names ? names->strings[i] : cell->default_activations[slot]);
        if (activation->argument_count > 0)
            take_argument(l, "activation_alpha", &alphas, &activation->alpha);
        if (activation->argument_count > 1)
            take_argument(l, "activation_beta", &betas, &activation->beta);
    }
}

/* Under layout 1 the batch comes before time and before the directions. */
static int time_axis(Lowering *l) {
    return int_attribute(l, "layout", 0) != 0;
}

static void check_shape(Lowering *l, int index, const char *what, Shape shape) {
    if (!has_input(l, index))
        return;
    const Value *value = input(l, index);
    bool fits = rank_of(value) == shape.rank;
    for (int axis = 0; axis < shape.rank; axis++)
        fits = fits && dim_may_equal(dim_of(value, axis), shape.dim[axis]);
    REQUIRE_SHAPE(l, fits, "expected %s to be %s, found %s", what, shape_text(&shape).text,
                  SHAPE_OF(value));
}

static void check_weights(Lowering *l, int index, int scale, const char *what, Shape shape) {
    if (l->variant != CELL_QUANTIZED_LSTM) {
        check_shape(l, index, what, shape);
        return;
    }
    check_shape(l, index, what, SHAPE(shape.dim[0], shape.dim[2], shape.dim[1]));
    for (int i = scale; i <= scale + 1; i++) {
        shape.rank = rank_of(input(l, i)) == 1 ? 1 : 2;
        check_shape(l, i, "a scale or zero point", shape);
    }
}

static void check_shapes(Lowering *l, const Value *x, int directions, Dim width) {
    Dim batch = dim_of(x, 1 - time_axis(l));
    Dim gates = dim_multiply(l->sizes, cells[l->variant].gates, width);
    Shape state = time_axis(l) ? SHAPE(batch, directions, width) : SHAPE(directions, batch, width);
    check_weights(l, INPUT_WEIGHTS, INPUT_WEIGHT_SCALE, "W",
                  SHAPE(directions, gates, dim_of(x, 2)));
    check_weights(l, STATE_WEIGHTS, STATE_WEIGHT_SCALE, "R", SHAPE(directions, gates, width));
    check_shape(l, BIASES, "B", SHAPE(directions, dim_multiply(l->sizes, 2, gates)));
    check_shape(l, LENGTHS, "sequence_lens", SHAPE(batch));
    check_shape(l, FIRST_HIDDEN, "initial_h", state);
    check_shape(l, FIRST_CELL, "initial_c", state);
    check_shape(l, PEEPHOLES, "P", SHAPE(directions, dim_multiply(l->sizes, 3, width)));
}

static Value *first_state(const Layer *layer, int index, int direction) {
    Lowering *l = layer->l;
    if (has_input(l, index))
        return b_entry(l->b, input(l, index), time_axis(l), direction);
    const Value *x = input(l, DATA);
    return b_filled(l->b, dtype_of(x), SHAPE(dim_of(x, 1 - time_axis(l)), layer->width), 0);
}

static Value *weights_of(Lowering *l, int index, int scale, int direction) {
    Builder *b = l->b;
    Value *weights = b_entry(b, input(l, index), 0, direction);
    if (l->variant != CELL_QUANTIZED_LSTM)
        return weights;
    Value *step = b_entry(b, input(l, scale), 0, direction);
    Value *zero = b_entry(b, input(l, scale + 1), 0, direction);
    return b_move_axis(b, b_ternary(b, FN_DEQUANTIZE, weights, step, zero), 0, 1);
}

/* One half of the direction's biases, or null. */
static Value *biases_of(const Layer *layer, int half) {
    Lowering *l = layer->l;
    int gates = cells[l->variant].gates;
    if (!has_input(l, BIASES))
        return NULL;
    return gates_of(layer, b_entry(l->b, input(l, BIASES), 0, layer->direction), 0, half * gates,
                    gates);
}

enum { DRIVE, HAS_ENDED };

/* Past the end of its sequence a sample keeps its state and gives zeros. */
static Value *advance(Lowering *l, const void *context, Value *const *entries, Value **states) {
    Builder *b = l->b;
    Layer layer = *(const Layer *)context;
    layer.l = l;
    layer.weights = weights_of(l, STATE_WEIGHTS, STATE_WEIGHT_SCALE, layer.direction);
    layer.bias = biases_of(&layer, 1);
    if (has_input(l, PEEPHOLES))
        layer.peepholes = b_entry(b, input(l, PEEPHOLES), 0, layer.direction);
    State next = cells[l->variant].step(&layer, entries[DRIVE], (State){states[0], states[1]});
    Value *ended = entries[HAS_ENDED];
    states[0] = ended ? b_where(b, ended, states[0], next.hidden) : next.hidden;
    states[1] = ended && next.cell ? b_where(b, ended, states[1], next.cell) : next.cell;
    return ended ? b_where(b, ended, b_like(b, next.hidden, 0), next.hidden) : next.hidden;
}

enum { ALL_HIDDEN, LAST_HIDDEN, LAST_CELL, OUTPUTS };

/* Gives one direction's part of each output. The drive of all the steps is computed at once. */
static void run_direction(const Layer *layer, bool backward,
                          Value *parts[OUTPUTS][MAX_DIRECTIONS]) {
    Lowering *l = layer->l;
    Builder *b = l->b;
    int axis = time_axis(l), direction = layer->direction;
    Recurrence r = {advance, layer, axis, backward};
    Value *x = input(l, DATA),
          *weights = weights_of(l, INPUT_WEIGHTS, INPUT_WEIGHT_SCALE, direction);
    r.series[DRIVE] = project(l, x, weights, biases_of(layer, 0));
    if (has_input(l, LENGTHS)) {
        Value *lengths = b_along(b, b_cast(b, input(l, LENGTHS), DTYPE_I64), 1 - axis, 3);
        r.series[HAS_ENDED] =
            b_binary(b, FN_LESS_EQUAL, lengths, b_positions(b, dim_of(x, axis), axis, 3));
    }
    r.states[0] = first_state(layer, FIRST_HIDDEN, direction);
    if (cells[l->variant].step == lstm_step)
        r.states[1] = first_state(layer, FIRST_CELL, direction);
    parts[ALL_HIDDEN][direction] = b_insert_axis(b, run_steps(l, &r), axis + 1);
    parts[LAST_HIDDEN][direction] = b_insert_axis(b, r.states[0], axis);
    parts[LAST_CELL][direction] = r.states[1] ? b_insert_axis(b, r.states[1], axis) : NULL;
}

static Value *lower_recurrent(Lowering *l) {
    enum { FORWARD, REVERSE, BOTH };
    static const Choice ways[] = {
        {"forward", FORWARD}, {"reverse", REVERSE}, {"bidirectional", BOTH}, {0}};
    int way = choice_attribute(l, "direction", ways), directions = way == BOTH ? 2 : 1;
    Value *x = input(l, DATA);
    int width_axis = l->variant == CELL_QUANTIZED_LSTM ? 1 : 2;
    Dim width = int_attribute(l, "hidden_size", dim_of(input(l, STATE_WEIGHTS), width_axis));
    require_rank(l, x, 3, 3, "an input");
    check_shapes(l, x, directions, width);

    Layer layers[MAX_DIRECTIONS] = {{l, width, 0}, {l, width, 1}};
    Value *parts[OUTPUTS][MAX_DIRECTIONS] = {0};
    read_activations(l, layers, directions);
    for (int i = 0; i < directions && !l->b->failed; i++)
        run_direction(&layers[i], way == REVERSE || i == 1, parts);
    for (int i = 0; i < OUTPUTS && parts[i][0] && !l->b->failed; i++)
        set_output(l, i, b_concat(l->b, parts[i], directions, time_axis(l) + (i == ALL_HIDDEN)));
    return NULL;
}

const Operator recurrent_operators[] = {
    {"GRU", 3, 6, lower_recurrent, CELL_GRU},
    {"LSTM", 1, 8, lower_recurrent, CELL_LSTM},
    {"RNN", 1, 6, lower_recurrent, CELL_RNN},
    {"com.microsoft.DynamicQuantizeLSTM", 1, 12, lower_recurrent, CELL_QUANTIZED_LSTM},
    {0},
};
