#include "tests/property/generator.h"

#include "graph/source.h"

#include <math.h>

/* `snap` needs room between the elements, and rounding errors must stay far below it. */
enum { MOST_ELEMENTS = 1500, LARGEST_ELEMENT = 8, SNAP_BINS = 512, SNAP_STEPS = 4 };

const Tensor *real_tensor(Generator *g, const Value *value) {
    require(!g->b->failed && reference_advance(&g->reference, g->b->error), g->b->error->message);
    return &g->reference.tensors[value->id];
}

int64_t real_length(Generator *g, const Value *value, int axis) {
    return real_tensor(g, value)->shape.dim[axis];
}

Value *add_input(Generator *g, Shape declared, Shape real, const float *data, int batch_axis) {
    int index = g->b->graph->input_count;
    Value *input = b_input(g->b, NULL, DTYPE_F32, declared);
    g->problem.types[index] = (Type){.dtype = DTYPE_F32, .shape = real};
    g->problem.data[index] = data;
    g->problem.batch_axes[index] = batch_axis;
    reference_feed(&g->reference, input, (Tensor){DTYPE_F32, real, (void *)data});
    return input;
}

float *random_floats(Generator *g, const Shape *shape, float scale) {
    float *data = take_memory(&g->b->unit->arena, shape_elements(shape), sizeof *data);
    for (int64_t i = 0; i < shape_elements(shape); i++)
        data[i] = scale * random_float(g->random);
    return data;
}

Value *random_weight(Generator *g, Shape shape, float scale) {
    float *data = random_floats(g, &shape, scale);
    if (random_chance(g->random, 30))
        return b_constant(g->b, DTYPE_F32, shape, data);
    Parameter *parameter = take_memory(&g->b->unit->arena, 1, sizeof *parameter);
    *parameter = (Parameter){"weight", {DTYPE_F32, shape, data}};
    return b_parameter(g->b, parameter);
}

Value *random_indices(Generator *g, Shape shape, int64_t length) {
    int64_t *data = take_memory(&g->b->unit->arena, shape_elements(&shape), sizeof *data);
    for (int64_t i = 0; i < shape_elements(&shape); i++)
        data[i] = random_between(g->random, -length, length - 1);
    return b_constant(g->b, DTYPE_I64, shape, data);
}

void random_factors(Generator *g, int64_t number, Dim *dims, int count) {
    for (int i = 0; i < count; i++)
        dims[i] = 1;
    int next = random_between(g->random, 0, count - 1);
    for (int64_t prime = 2; number > 1; prime++)
        for (; number % prime == 0; number /= prime) {
            dims[next % count] *= prime;
            next += random_chance(g->random, 80);
        }
}

Value *snap(Generator *g, Value *x) {
    const Tensor *tensor = real_tensor(g, x);
    bool taken[SNAP_BINS] = {0};
    for (int64_t i = 0; i < shape_elements(&tensor->shape); i++) {
        double steps = SNAP_STEPS * element_real(tensor->dtype, tensor->data, i);
        taken[(int)((steps - floor(steps)) * SNAP_BINS) % SNAP_BINS] = true;
    }
    int bin = 0;
    while (bin < SNAP_BINS && taken[bin])
        bin++;
    g->is_fragile |= bin == SNAP_BINS;
    Builder *b = g->b;
    Value *steps = b_with(b, FN_SUB, b_with(b, FN_MUL, x, SNAP_STEPS), (bin + 0.5) / SNAP_BINS);
    return b_with(b, FN_DIV, b_unary(b, FN_FLOOR, steps), SNAP_STEPS);
}

Value *indices_from(Generator *g, Value *x, int64_t length) {
    Value *numbers = b_cast(g->b, b_with(g->b, FN_MUL, snap(g, x), SNAP_STEPS), DTYPE_I64);
    return b_with(g->b, random_chance(g->random, 50) ? FN_MOD : FN_FMOD, numbers, (double)length);
}

int pick_axis(Generator *g, Item x) {
    if (g->may_mix && random_chance(g->random, 40))
        return real_length(g, x.value, x.axis) > 0 ? x.axis : NO_AXIS;
    if (rank_of(x.value) == 1)
        return NO_AXIS;
    int axis = random_between(g->random, 0, rank_of(x.value) - 2);
    return axis + (axis >= x.axis);
}

Item along(Generator *g, Item x, int axis, Value *result) {
    if (axis != x.axis)
        return with_value(x, result);
    g->problem.mixes_samples = true;
    if (dim_of(result, axis) == dim_of(x.value, axis))
        return with_value(x, result);
    return (Item){result, axis, dim_of(result, axis), 1, 1};
}

Item pick_item(Generator *g, bool (*suits)(Item candidate, Item x), Item x) {
    int skipped = random_between(g->random, 0, 3);
    for (int i = 0; i < g->item_count; i++) {
        Item *item = &g->items[g->item_count - 1 - (skipped + i) % g->item_count];
        if (suits(*item, x))
            return *item;
    }
    return no_item;
}

Item with_rank(Generator *g, Item x, int rank) {
    Value *moved = b_move_axis(g->b, x.value, x.axis, 0);
    Shape shape = shape_of(moved);
    if (shape.rank != rank)
        random_factors(g, shape_span(&moved->type.shape, 1, shape.rank), shape.dim + 1, rank - 1);
    shape.rank = rank;
    x.axis = 0;
    return with_value(x, b_reshape(g->b, moved, shape));
}

Item unmerged(Generator *g, Item x) {
    if (x.outer == 1 && x.inner == 1)
        return x;
    const Shape *shape = &x.value->type.shape;
    Dim before = shape_span(shape, 0, x.axis) * x.outer;
    Dim after = x.inner * shape_span(shape, x.axis + 1, shape->rank);
    x.axis = 1;
    x.outer = x.inner = 1;
    return with_value(x, b_reshape(g->b, x.value, SHAPE(before, x.count, after)));
}

Item projected(Generator *g, Item x, Dim width) {
    x = with_rank(g, x, 2);
    Dim depth = dim_of(x.value, 1);
    Value *weight = random_weight(g, SHAPE(depth, width), 2 / sqrtf((float)depth));
    return with_value(x, b_matmul(g->b, x.value, weight));
}

static void name_new_nodes(Generator *g, const char *name) {
    Arena *arena = &g->b->unit->arena;
    SourceNode *source = take_memory(arena, 1, sizeof *source);
    const SourceNode **list = take_memory(arena, 1, sizeof *list);
    *source = (SourceNode){name, name, ""};
    list[0] = source;
    g->b->origins = (Origins){1, list};
}

static void add_batch_input(Generator *g) {
    Shape shape = {.rank = random_between(g->random, 2, 4)};
    random_factors(g, RANDOM_OF(g->random, 4, 6, 12, 16, 24, 30, 36, 48, 64), shape.dim + 1,
                   shape.rank - 1);
    int axis = random_chance(g->random, 50) ? 0 : random_between(g->random, 0, shape.rank - 1);
    shape.dim[0] = shape.dim[axis];
    shape.dim[axis] = g->problem.samples;
    Value *input = add_input(g, shape, shape, random_floats(g, &shape, 2), axis);
    g->items[g->item_count++] = (Item){input, axis, g->problem.samples, 1, 1, true};
}

static const PatternRow *pick_pattern(Generator *g) {
    const PatternRow *tables[] = {tensor_patterns, layer_patterns, row_patterns};
    const PatternRow *chosen = NULL;
    int total = 0;
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const PatternRow *row = tables[i]; row->name; row++) {
            total += row->weight;
            chosen = random_between(g->random, 1, total) <= row->weight ? row : chosen;
        }
    return chosen;
}

static bool is_small(Generator *g, Item x) {
    Shape shape = real_tensor(g, x.value)->shape;
    shape.dim[x.axis] = max_int(shape.dim[x.axis], x.outer * x.inner);
    return shape_elements(&shape) <= MOST_ELEMENTS && shape.rank <= 6;
}

static Value *scaled_down(Generator *g, Value *x) {
    const Tensor *tensor = real_tensor(g, x);
    double largest = 0;
    for (int64_t i = 0; i < shape_elements(&tensor->shape); i++) {
        require(isfinite(((const float *)tensor->data)[i]), "an element is not finite");
        largest = fmax(largest, fabsf(((const float *)tensor->data)[i]));
    }
    return largest > LARGEST_ELEMENT ? b_with(g->b, FN_DIV, x, exp2(floor(log2(largest)))) : x;
}

static void try_pattern(Generator *g) {
    const PatternRow *pattern = pick_pattern(g);
    int last = g->item_count - 1;
    Item *x = &g->items[random_chance(g->random, 70) ? last : random_between(g->random, 0, last)];
    bool mixed = g->problem.mixes_samples;
    name_new_nodes(g, pattern->name);
    g->is_fragile = false;
    Item result = pattern->make(g, *x);
    if (!result.value || result.value == x->value || g->is_fragile || !is_small(g, result)) {
        g->problem.mixes_samples = mixed;
        return;
    }
    x->is_read = true;
    result.is_read = false;
    g->items[g->item_count++] = with_value(result, scaled_down(g, result.value));
}

static void add_outputs(Generator *g) {
    Builder *b = g->b;
    for (int i = 0; i < g->item_count; i++) {
        const Item *item = &g->items[i];
        if (item->is_read && !random_chance(g->random, 5))
            continue;
        b_output(b, item->value);
        if (item->owners && random_chance(g->random, 50))
            b_output(b, item->owners);
    }
    g->problem.expected = take_memory(&b->unit->arena, b->graph->output_count, sizeof(Tensor));
    for (int i = 0; i < b->graph->output_count; i++)
        g->problem.expected[i] = *real_tensor(g, b->graph->outputs[i]);
}

Problem generate(uint64_t seed, Unit *unit) {
    Error error;
    error_clear(&error);
    Builder b;
    builder_start(&b, unit, &error);
    Random random = {seed};
    Generator g = {&b, &random, reference_start(b.graph, &unit->arena)};
    g.problem.samples =
        random_chance(&random, 6) ? random_between(&random, 0, 1) : random_between(&random, 2, 7);
    g.may_mix = random_chance(&random, 40);
    for (int i = random_between(&random, 1, 2); i > 0; i--)
        add_batch_input(&g);
    for (int wanted = g.item_count + random_between(&random, 3, 14); g.item_count < wanted;)
        try_pattern(&g);
    add_outputs(&g);
    require(builder_finish(&b) && graph_verify(b.graph, &error), error.message);
    g.problem.graph = b.graph;
    return g.problem;
}
