/* Seeded random graphs, on several devices and streams, against the same graph computed node by
 * node on dense buffers. */
#include "tests/unit/executor_rig.h"

enum {
    SEEDS = 15,
    USUAL_VALUES = 160,
    MAX_VALUES = 1500,
    MAX_OUTPUTS = 24,
    MAX_RANDOM_ELEMENTS = 1 << 15
};

/* Makes the same graph from the same seed, with or without the nodes that only placement adds. */
typedef struct {
    Builder b;
    uint64_t state;
    int device_count; /* 0: not placed */
    Value *values[MAX_VALUES];
    int value_count;
    Value *zero; /* an input that holds 0; null where it is a constant */
} Generator;

static int64_t draw(Generator *g, int64_t count) {
    g->state = g->state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(g->state >> 33) % count;
}

static Value *fetch(Generator *g, Value *value) {
    return value->node->device == g->b.device ? value : transfer(&g->b, value, g->b.device);
}

/* Mostly a recent one, so that chains form. */
static Value *pick(Generator *g) {
    int64_t reach = draw(g, 4) == 0 ? g->value_count : min_int(g->value_count, 4);
    return fetch(g, g->values[g->value_count - 1 - draw(g, reach)]);
}

/* One that has x's shape, except perhaps along `axis`; x itself if there is none. */
static Value *pick_like(Generator *g, Value *x, int axis) {
    for (int64_t i = g->value_count - 1 - draw(g, min_int(g->value_count, 6)); i >= 0; i--) {
        Shape shape = shape_of(g->values[i]);
        if (axis >= 0)
            shape.dim[axis] = dim_of(x, axis);
        if (shape_equal(&shape, &x->type.shape))
            return fetch(g, g->values[i]);
    }
    return x;
}

static Value *random_concat(Generator *g, Value *x, int axis) {
    Value *parts[4] = {x};
    int count = 1;
    if (draw(g, 3) == 0 && dim_of(x, axis) > 1) {
        Dim cut = 1 + draw(g, dim_of(x, axis) - 1);
        parts[0] = b_slice_axis(&g->b, x, axis, 0, cut);
        parts[count++] = b_slice_axis(&g->b, x, axis, cut, dim_of(x, axis) - cut);
        g->values[g->value_count - 1] = parts[1];
    }
    for (int64_t more = 1 + draw(g, 2); more > 0; more--) {
        Value *part = pick_like(g, x, axis);
        parts[count++] = draw(g, 2) ? b_with(&g->b, FN_ADD, part, 1) : part;
    }
    return b_concat(&g->b, parts, count, axis);
}

static Value *negate_in_shards(Generator *g, Value *x, int axis) {
    Builder *b = &g->b;
    int64_t cut = draw(g, dim_of(x, axis) + 1);
    if (g->device_count == 0)
        return b_unary(b, FN_NEG, x);
    int home = b->device;
    Value *shards[2];
    for (int i = 0; i < 2; i++) {
        b->device = (home + i) % g->device_count;
        Attrs attrs = {.axis = axis, .shard = {1, 1, i ? cut : 0, i ? dim_of(x, axis) - cut : cut}};
        shards[i] = b_unary(b, FN_NEG, b_op(b, OP_DEVICE_SCATTER, &attrs, VALUES(x)));
    }
    b->device = home;
    return b_op(b, OP_DEVICE_GATHER, &(Attrs){.axis = axis, .shard = {1, 1}}, shards, 2);
}

/* The size is read late, since it depends on x. */
static Value *negate_with_run_time_size(Generator *g, Value *x) {
    Builder *b = &g->b;
    if (g->device_count == 0)
        return b_unary(b, FN_NEG, x);
    Value *count = b_reshape(b, b_reduce(b, COMBINE_COUNT, x, 7), SHAPE(1));
    Dim zero = b_read_size(b, b_binary(b, FN_MUL, count, fetch(g, g->zero)), true);
    Shape shape = shape_of(x);
    Value *rows = b_reshape(b, x, SHAPE(dim_add(b->sizes, zero, shape_elements(&shape))));
    return b_reshape(b, b_unary(b, FN_NEG, rows), shape);
}

static Value *random_value(Generator *g) {
    Builder *b = &g->b;
    Value *x = pick(g);
    int axis = (int)min_int(draw(g, 4), 2);
    Dim length = dim_of(x, axis);
    switch (draw(g, 12)) {
    case 0:
    case 1:
        return b_binary(b, FN_MAX, x, pick_like(g, x, -1));
    case 2:
    case 3:
    case 4:
        return random_concat(g, x, axis);
    case 5:
    case 6: {
        Dim start = draw(g, length);
        return b_slice_axis(b, x, axis, start, 1 + draw(g, length - start));
    }
    case 7:
        return draw(g, 2) ? b_reshape(b, x, SHAPE(1, dim_of(x, 0) * dim_of(x, 1), dim_of(x, 2)))
                          : b_reshape(b, x, SHAPE(dim_of(x, 0), dim_of(x, 2), dim_of(x, 1)));
    case 8:
        return negate_in_shards(g, x, axis);
    case 9:
        return draw(g, 4) ? b_transpose(b, x, (int[]){1, 0, 2}) : negate_with_run_time_size(g, x);
    case 10:
        return b_binary(b, FN_SUB, x, b_cast(b, b_iota(b, shape_of(x), axis), DTYPE_F32));
    default:
        return b_with(b, FN_ADD, x, 1);
    }
}

static void generate(Generator *g, Rig *rig, int seed, int values, int device_count) {
    *g = (Generator){.state = (uint64_t)seed, .device_count = device_count};
    Builder *b = &g->b;
    rig_start(rig, b);
    Shape shape = seed % 2 ? SHAPE(2, 3, 4) : SHAPE(4, 32, 48);
    g->values[g->value_count++] =
        device_count ? placed_input(b, DTYPE_F32, shape) : b_input(b, NULL, DTYPE_F32, shape);
    g->zero = device_count ? placed_input(b, DTYPE_I64, SHAPE(1)) : NULL;
    while (g->value_count < values) {
        int64_t move = draw(g, 24);
        b->device = move < device_count ? (int)move : b->device;
        Value *value = random_value(g);
        if (shape_elements(&value->type.shape) <= MAX_RANDOM_ELEMENTS)
            g->values[g->value_count++] = value;
    }
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        Value *value = g->values[values - 1 - (i < 4 ? i : draw(g, values))];
        if (device_count)
            placed_output(b, value);
        else
            b_output(b, value);
    }
}

/* The elements of each value, by its id. */
static void **interpret(Rig *rig, const Graph *graph, Arena *arena) {
    void **data = ARENA_NEW(arena, void *, graph->value_count);
    Evaluator evaluator = cpu_evaluator(rig->devices[0]);
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        size_t bytes = type_bytes(&node->outputs[0].type);
        void **output = &data[node->outputs[0].id];
        if (node->input_count == 0 && node->op != OP_IOTA) {
            const void *given = node->op == OP_INPUT ? counting_floats() : node->attrs.data;
            *output = arena_copy(arena, given, bytes);
            continue;
        }
        const void **inputs = ARENA_NEW(arena, const void *, node->input_count);
        for (int i = 0; i < node->input_count; i++)
            inputs[i] = data[node->inputs[i]->id];
        *output = arena_array(arena, bytes, 1);
        assert_true(evaluator.run(evaluator.context, node, inputs, output, &rig->error));
    }
    return data;
}

static bool accept_pitch_in_some_maps(const Node *node) {
    return node->op == OP_MAP && node->id % 3 != 0;
}

static void check_seed(Rig *rig, int seed, int values) {
    Generator plain, placed;
    Arena arena = {0};
    generate(&plain, rig, seed, values, 0);
    const Graph *graph = builder_finish(&plain.b);
    assert_non_null(graph);
    void **expected = interpret(rig, graph, &arena);

    generate(&placed, rig, seed, values, rig->device_count);
    Plan *plan = rig_plan(rig, &placed.b);
    for (int run = 0; run < 2; run++) {
        Tensor outputs[MAX_OUTPUTS];
        rig_run(rig, plan, (const void *[]){counting_floats(), &(int64_t){0}}, outputs);
        for (int i = 0; i < MAX_OUTPUTS; i++)
            expect_floats(&outputs[i], shape_of(graph->outputs[i]),
                          expected[graph->outputs[i]->id]);
    }
    plan_free(plan);
    arena_release(&arena);
}

static void random_graphs_match_a_plain_evaluation(void **state) {
    (void)state;
    static const struct {
        int devices, streams;
    } setups[] = {{1, 1}, {1, 2}, {1, 4}, {2, 1}, {2, 3}, {3, 2}};
    for (int i = 0; i < COUNT_OF(setups); i++) {
        Rig rig;
        rig_open(&rig, setups[i].devices, setups[i].streams);
        Target real = rig.target;
        for (int seed = 0; seed < SEEDS; seed++) {
            rig.target.reaches_host_memory = seed % 3 != 0;
            rig.target.accepts_pitch = seed % 5 ? real.accepts_pitch : accept_pitch_in_some_maps;
            check_seed(&rig, SEEDS * i + seed, USUAL_VALUES);
        }
        rig_close(&rig);
    }
}

/* It has too many buffers for them to be placed largest first. */
static void a_long_random_graph_matches_too(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 1, 4);
    check_seed(&rig, 2, MAX_VALUES);
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_match_a_plain_evaluation),
        cmocka_unit_test(a_long_random_graph_matches_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
