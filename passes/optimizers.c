/* The graphs that work on variables alone. Every holder of a weight does the same arithmetic on the
 * same bits, so the copies stay equal without a move. */
#include "passes/rewrite.h"
#include "passes/training.h"

/* A learned scale must not reach 0, by which Q would divide. */
#define SMALLEST_SCALE 1e-8

static void start(Builder *b, Unit *unit, Error *error) {
    builder_start(b, unit, error);
    b->share = true;
}

static Graph *finish(Builder *b) {
    Graph *graph = builder_finish(b);
    return graph ? fuse_maps(graph, &(PassOptions){0}, b->error) : NULL;
}

static Value *load(Builder *b, Variable *variable) {
    return b_op(b, OP_VARIABLE, &(Attrs){.variable = variable}, NULL, 0);
}

static void store(Builder *b, Variable *variable, Value *value) {
    b_node(b, OP_STORE, &(Attrs){.variable = variable}, VALUES(value));
}

/* Moves the builder to the first device of the set, and takes that out. False if there is none. */
static bool visit_next(Builder *b, DeviceSet *devices) {
    if (!*devices)
        return false;
    b->device = __builtin_ctzll(*devices);
    *devices &= *devices - 1;
    return true;
}

static Value *fetch(Builder *b, Value *input) {
    return b_op(b, OP_DEVICE_TRANSFER, NULL, VALUES(input));
}

static void deliver_to_host(Builder *b, Value *value) {
    b->device = HOST;
    b_output(b, fetch(b, value));
}

static Value *load_from_first_holder(Builder *b, Variable *variable) {
    DeviceSet holders = variable->leader->holders;
    visit_next(b, &holders);
    return load(b, variable);
}

Graph *build_readout(Variable *const *variables, int count, Unit *unit, Error *error) {
    Builder b;
    start(&b, unit, error);
    for (int i = 0; i < count; i++)
        deliver_to_host(&b, load_from_first_holder(&b, variables[i]));
    return builder_finish(&b);
}

Graph *build_gradient_norms(const TrainedWeight *weights, int count, Unit *unit, Error *error) {
    Builder b;
    start(&b, unit, error);
    for (int i = 0; i < count; i++) {
        Value *gradient = load_from_first_holder(&b, weights[i].sum);
        Value *row = b_reshape(&b, gradient, SHAPE(shape_elements(&gradient->type.shape)));
        deliver_to_host(&b, b_reduce(&b, COMBINE_SUM, b_binary(&b, FN_MUL, row, row), 1));
    }
    return finish(&b);
}

Graph *build_collection(const TrainedWeight *weights, int count, const Training *training,
                        Unit *unit, Error *error) {
    Builder b;
    start(&b, unit, error);
    Value *continues = b_input(&b, "continues", DTYPE_BOOL, (Shape){0});
    for (const TrainedWeight *w = weights; w < weights + count; w++) {
        DeviceSet holders = w->sum != w->weight->gradient ? w->weight->holders : 0;
        while (visit_next(&b, &holders)) {
            Value *latest = load(&b, w->weight->gradient);
            Value *sum = b_binary(&b, FN_ADD, load(&b, w->sum), latest);
            store(&b, w->sum, b_ternary(&b, FN_WHERE, fetch(&b, continues), sum, latest));
        }
    }
    for (int id = 0; id < training->graph->value_count; id++) {
        const Trainee *trainee = &training->trainees[id];
        DeviceSet holders = trainee->next ? trainee->variable->holders : 0;
        while (visit_next(&b, &holders))
            store(&b, trainee->variable, load(&b, trainee->next));
    }
    return finish(&b);
}

/* ---- Updates ---- */

typedef struct {
    Builder *b;
    const Optimizer *optimizer;
    const TrainedWeight *trained;
    Value *dials;
} Update;

static Value *times_dial(const Update *update, Value *x, int dial) {
    Builder *b = update->b;
    Value *dials = b_cast(b, fetch(b, update->dials), dtype_of(x));
    return b_binary(b, FN_MUL, x, b_reshape(b, b_slice_axis(b, dials, 0, dial, 1), (Shape){0}));
}

/* Stores kept * variable + added * x. */
static void blend(Builder *b, Variable *variable, double kept, Value *x, double added) {
    Value *old = b_with(b, FN_MUL, load(b, variable), kept);
    store(b, variable, b_binary(b, FN_ADD, old, added == 1 ? x : b_with(b, FN_MUL, x, added)));
}

static Value *with_decay(const Update *update, Value *direction) {
    Builder *b = update->b;
    double decay = update->optimizer->weight_decay;
    if (decay == 0 || update->trained->is_scale)
        return direction;
    return b_binary(b, FN_ADD, direction,
                    b_with(b, FN_MUL, load(b, update->trained->weight), decay));
}

static Value *load_gradient(const Update *update) {
    Value *gradient =
        times_dial(update, load(update->b, update->trained->sum), DIAL_GRADIENT_FACTOR);
    return update->optimizer->kind == OPTIMIZER_ADAMW ? gradient : with_decay(update, gradient);
}

static void update_momentum(const Update *update) {
    const Optimizer *o = update->optimizer;
    blend(update->b, update->trained->momentum, o->momentum, load_gradient(update),
          o->kind == OPTIMIZER_SGD ? 1 : 1 - o->momentum);
}

static void update_variance(const Update *update) {
    Builder *b = update->b;
    double beta2 = update->optimizer->beta2;
    Value *gradient = load_gradient(update);
    blend(b, update->trained->variance, beta2, b_binary(b, FN_MUL, gradient, gradient), 1 - beta2);
}

static Value *adam_direction(const Update *update) {
    Builder *b = update->b;
    Value *mean = times_dial(update, load(b, update->trained->momentum), DIAL_MOMENTUM_FACTOR);
    Value *root = b_unary(b, FN_SQRT, load(b, update->trained->variance));
    Value *deviation = times_dial(update, root, DIAL_VARIANCE_FACTOR);
    return b_binary(b, FN_DIV, mean, b_with(b, FN_ADD, deviation, update->optimizer->epsilon));
}

static void update_weight(const Update *update) {
    Builder *b = update->b;
    const TrainedWeight *trained = update->trained;
    Value *direction = trained->variance   ? adam_direction(update)
                       : trained->momentum ? load(b, trained->momentum)
                                           : load_gradient(update);
    if (update->optimizer->kind == OPTIMIZER_ADAMW)
        direction = with_decay(update, direction);
    Value *weight =
        b_binary(b, FN_SUB, load(b, trained->weight), times_dial(update, direction, DIAL_RATE));
    store(b, trained->weight,
          trained->is_scale ? b_with(b, FN_MAX, weight, SMALLEST_SCALE) : weight);
}

Graph *build_update(const TrainedWeight *weights, int count, const Optimizer *optimizer,
                    UpdatePhase phase, Unit *unit, Error *error) {
    static void (*const rules[PHASE_END])(const Update *) = {update_momentum, update_variance,
                                                             update_weight};
    Builder b;
    start(&b, unit, error);
    Value *dials = b_input(&b, "dials", DTYPE_F64, SHAPE(DIAL_COUNT));
    for (int i = 0; i < count; i++)
        for (DeviceSet holders = weights[i].weight->holders; visit_next(&b, &holders);)
            rules[phase](&(Update){&b, optimizer, &weights[i], dials});
    return finish(&b);
}
