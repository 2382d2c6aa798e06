/* Run-time sizes, branches, and failures during a run. */
#include "graph/source.h"
#include "tests/unit/executor_rig.h"

#include <stdio.h>

enum { LENGTH = 4096 };

static Dim input_size(Builder *b) {
    return b_read_size(b, placed_input(b, DTYPE_I64, SHAPE(1)), true);
}

/* The first n elements, negated on the last device, and their sum. */
static Plan *plan_prefix(Rig *rig) {
    Builder b;
    rig_start(rig, &b);
    Value *x = placed_input(&b, DTYPE_F32, SHAPE(LENGTH));
    x = b_slice_axis(&b, x, 0, 0, input_size(&b));
    for (int i = 0; i < 10; i++)
        x = b_unary(&b, FN_NEG, x);
    x = transfer(&b, x, rig->device_count - 1);
    placed_output(&b, x);
    placed_output(&b, b_reduce(&b, COMBINE_SUM, x, 1));
    return rig_plan(rig, &b);
}

static void expect_prefix(Rig *rig, Plan *plan, int64_t count) {
    Tensor outputs[2];
    rig_run(rig, plan, (const void *[]){counting_floats(), &count}, outputs);
    expect_floats(&outputs[0], SHAPE(count), counting_floats());
    expect_floats(&outputs[1], SHAPE(1), (float[]){(float)(count * (count - 1)) / 2});
}

static void sizes_grow_shrink_and_vanish(void **state) {
    (void)state;
    const int64_t counts[] = {0, 3, 1000, 0, 1, LENGTH, 7, 7};
    for (int streams = 1; streams <= 3; streams++) {
        Rig rig;
        rig_open(&rig, streams, streams);
        Plan *plan = plan_prefix(&rig);
        for (int i = 0; i < COUNT_OF(counts); i++)
            expect_prefix(&rig, plan, counts[i]);
        plan_free(plan);
        rig_close(&rig);
    }
}

static void a_repeated_run_allocates_and_prepares_nothing(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 2, 2);
    Plan *plan = plan_prefix(&rig);
    expect_prefix(&rig, plan, 3000);
    int allocations = rig.allocations, prepared = rig.kernels_prepared;
    expect_prefix(&rig, plan, 3000);
    assert_int_equal(rig.kernels_prepared, prepared);
    expect_prefix(&rig, plan, 3100);
    expect_prefix(&rig, plan, 5);
    assert_int_equal(rig.allocations, allocations);
    /* Twelve values take turns in a few slots. */
    assert_true(executor_statistics(rig.executor).arena_bytes < 5 * LENGTH * sizeof(float));
    plan_free(plan);
    rig_close(&rig);
}

static void a_bad_size_is_an_error_and_the_plan_stays_usable(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 2, 2);
    Plan *plan = plan_prefix(&rig);
    rig_run_fails(&rig, plan, (const void *[]){counting_floats(), &(int64_t){-2}}, "found -2");
    for (int run = 0; run < 2; run++)
        rig_run_fails(&rig, plan, (const void *[]){counting_floats(), &(int64_t){LENGTH + 1}},
                      "(slice)");
    rig_run_fails(&rig, plan, (const void *[]){counting_floats(), &(int64_t){INT64_MAX}},
                  "(slice)");
    expect_prefix(&rig, plan, 4);
    plan_free(plan);
    rig_close(&rig);
}

static void a_reshape_is_checked_against_the_real_sizes(void **state) {
    (void)state;
    Rig rig;
    Builder b;
    rig_open(&rig, 1, 2);
    rig_start(&rig, &b);
    Value *x = placed_input(&b, DTYPE_F32, SHAPE(8));
    x = b_reshape(&b, b_slice_axis(&b, x, 0, 1, input_size(&b)), SHAPE(2, 2));
    placed_output(&b, b_slice_axis(&b, x, 1, 1, 1));
    Plan *plan = rig_plan(&rig, &b);
    rig_run_fails(&rig, plan, (const void *[]){counting_floats(), &(int64_t){3}}, "(reshape)");
    Tensor output;
    rig_run(&rig, plan, (const void *[]){counting_floats(), &(int64_t){4}}, &output);
    expect_floats(&output, SHAPE(2, 1), (float[]){2, 4});
    plan_free(plan);
    rig_close(&rig);
}

/* A small value is carried into the segment where a large one is made after its last use. */
static void a_growing_slot_loses_no_value(void **state) {
    (void)state;
    Rig rig;
    Builder b;
    rig_open(&rig, 1, 1);
    rig_start(&rig, &b);
    Value *x = placed_input(&b, DTYPE_F32, SHAPE(LENGTH));
    Value *small = b_slice_axis(&b, x, 0, 1500, input_size(&b));
    Value *total = b_reduce(&b, COMBINE_SUM, small, 1);
    Dim count = b_read_size(&b, total, true);
    Value *first = b_slice_axis(&b, small, 0, 0, dim_min(b.sizes, count, 1));
    Value *large = b_slice_axis(&b, x, 0, 0, count);
    Value *sum = b_binary(&b, FN_ADD, large, b_reduce(&b, COMBINE_SUM, first, 1));
    placed_output(&b, b_reduce(&b, COMBINE_MAX, sum, 1));
    Plan *plan = rig_plan(&rig, &b);
    assert_int_equal(plan->root.segment_count, 3);
    Tensor output;
    rig_run(&rig, plan, (const void *[]){counting_floats(), &(int64_t){2}}, &output);
    expect_floats(&output, SHAPE(1), (float[]){3000 + 1500});
    plan_free(plan);
    rig_close(&rig);
}

/* Device d takes the first counts[d] columns of its row of samples, and all are joined. */
static Plan *plan_ragged_shards(Rig *rig, Op op, int device) {
    Builder b;
    rig_start(rig, &b);
    Value *shards[RIG_MAX_DEVICES];
    for (int d = 0; d < RIG_MAX_DEVICES; d++) {
        b.device = d;
        Value *x = b_with(&b, FN_ADD, placed_input(&b, DTYPE_F32, SHAPE(2, 4)), 10 * d);
        shards[d] = b_slice_axis(&b, x, 1, 0, input_size(&b));
    }
    b.device = device;
    Attrs attrs = {.axis = 1, .shard = {.outer = 1, .inner = 1}};
    Value *whole = b_op(&b, op, &attrs, shards, RIG_MAX_DEVICES);
    if (device == HOST)
        b_output(&b, whole);
    else
        placed_output(&b, b_with(&b, FN_MUL, whole, 1));
    return rig_plan(rig, &b);
}

static void shards_of_different_lengths_are_joined(void **state) {
    (void)state;
    static const struct {
        int64_t counts[RIG_MAX_DEVICES];
        float expected[12];
    } cases[] = {
        {{1, 0, 2}, {0, 20, 21, 4, 24, 25}},
        {{0, 0, 0}, {0}},
        {{0, 4, 2}, {10, 11, 12, 13, 20, 21, 14, 15, 16, 17, 24, 25}},
    };
    for (int device = HOST; device < RIG_MAX_DEVICES; device++) {
        Rig rig;
        rig_open(&rig, RIG_MAX_DEVICES, 2);
        Plan *plan =
            plan_ragged_shards(&rig, device == 1 ? OP_DEVICE_ALL_GATHER : OP_DEVICE_GATHER, device);
        for (int i = 0; i < COUNT_OF(cases); i++) {
            const int64_t *n = cases[i].counts;
            const float *x = counting_floats();
            Tensor output;
            rig_run(&rig, plan, (const void *[]){x, &n[0], x, &n[1], x, &n[2]}, &output);
            expect_floats(&output, SHAPE(2, n[0] + n[1] + n[2]), cases[i].expected);
        }
        plan_free(plan);
        rig_close(&rig);
    }
}

static void an_input_defines_sizes_and_is_scattered(void **state) {
    (void)state;
    Rig rig;
    Builder b;
    rig_open(&rig, 2, 2);
    rig_start(&rig, &b);
    b.device = HOST;
    Value *x = b_input(&b, NULL, DTYPE_F32, SHAPE(dim_leaf(b.sizes, true), 2));
    Value *columns[2];
    for (int d = 0; d < 2; d++) {
        b.device = d;
        Attrs attrs = {.axis = 1, .shard = {.outer = 1, .inner = 1, .first = d, .count = 1}};
        columns[d] = b_op(&b, OP_DEVICE_SCATTER, &attrs, VALUES(x));
    }
    placed_output(&b, b_op(&b, OP_DEVICE_ALL_REDUCE, &(Attrs){.combine = COMBINE_SUM}, columns, 2));
    Plan *plan = rig_plan(&rig, &b);
    for (int64_t rows = 3; rows >= 0; rows--) {
        Type type = {.dtype = DTYPE_F32, .shape = SHAPE(rows, 2)};
        Tensor output;
        assert_true(
            plan_run(plan, &type, (const void *[]){counting_floats()}, &output, NULL, &rig.error));
        expect_floats(&output, SHAPE(rows, 1), (float[]){1, 5, 9});
    }
    plan_free(plan);
    rig_close(&rig);
}

static Value *take_as(Builder *b, const SourceNode *const *origin, Value *data, Value *indices) {
    b->origins = (Origins){1, origin};
    Value *result = b_take(b, data, indices, 0);
    b->origins = (Origins){0};
    return result;
}

/* The earlier node has to wait for a size, so it runs a segment after the later one. */
static void the_earliest_failure_is_reported(void **state) {
    (void)state;
    static const SourceNode early = {"early", "Gather"}, late = {"late", "Gather"};
    static const SourceNode *const origins[] = {&early, &late};
    Rig rig;
    Builder b;
    rig_open(&rig, 2, 2);
    rig_start(&rig, &b);
    Value *x = placed_input(&b, DTYPE_F32, SHAPE(8));
    Value *index = placed_input(&b, DTYPE_I64, SHAPE(1));
    placed_output(&b, take_as(&b, &origins[0], b_slice_axis(&b, x, 0, 0, input_size(&b)), index));
    x = b_slice_axis(&b, transfer(&b, x, 1), 0, 0, 4);
    placed_output(&b, take_as(&b, &origins[1], x, transfer(&b, index, 1)));
    Plan *plan = rig_plan(&rig, &b);

    int64_t position = 5, size = 2;
    const void *inputs[] = {counting_floats(), &position, &size};
    rig_run_fails(&rig, plan, inputs, "node \"early\" (Gather)");
    size = 8;
    rig_run_fails(&rig, plan, inputs, "node \"late\" (Gather)");
    position = 3;
    Tensor outputs[2];
    rig_run(&rig, plan, inputs, outputs);
    expect_floats(&outputs[0], SHAPE(1), (float[]){3});
    expect_floats(&outputs[1], SHAPE(1), (float[]){3});
    plan_free(plan);
    rig_close(&rig);
}

/* ---- Branches. Each captures x of shape [4], a flag and a count, and gives two results. ---- */

typedef struct {
    Value *x, *flag, *count;
} Captures;

typedef void (*Body)(Rig *rig, Builder *b, Captures in);

static Graph *branch_of(Rig *rig, Body body) {
    Builder b;
    rig_start(rig, &b);
    if (!body) {
        b.graph->failure = "these shapes do not fit";
        return b.graph;
    }
    Captures in;
    in.x = b_input(&b, NULL, DTYPE_F32, SHAPE(4));
    in.flag = b_input(&b, NULL, DTYPE_BOOL, SHAPE(1));
    in.count = b_input(&b, NULL, DTYPE_I64, SHAPE(1));
    body(rig, &b, in);
    return builder_finish(&b);
}

static Value *choose(Rig *rig, Builder *b, Value *condition, Captures in, Body yes, Body no) {
    Attrs attrs = {.branch = {branch_of(rig, yes), branch_of(rig, no)}};
    return b_node(b, OP_IF, &attrs, VALUES(condition, in.x, in.flag, in.count))->outputs;
}

static void give_capture_and_constant(Rig *rig, Builder *b, Captures in) {
    (void)rig;
    b_output(b, in.x);
    b_output(b, b_constant(b, DTYPE_F32, SHAPE(1), (float[]){42}));
}

static void give_prefix_and_sum(Rig *rig, Builder *b, Captures in) {
    (void)rig;
    Value *prefix = b_slice_axis(b, in.x, 0, 0, b_read_size(b, in.count, true));
    b_output(b, prefix);
    b_output(b, b_reduce(b, COMBINE_SUM, prefix, 1));
}

static void give_one_value_twice(Rig *rig, Builder *b, Captures in) {
    (void)rig;
    Value *largest = b_reduce(b, COMBINE_MAX, b_with(b, FN_MUL, in.x, 2), 1);
    b_output(b, largest);
    b_output(b, largest);
}

static void give_a_bad_constant(Rig *rig, Builder *b, Captures in) {
    (void)rig;
    Value *table = b_constant(b, DTYPE_F32, SHAPE(2), (float[]){1, 2});
    b_output(b, in.x);
    b_output(b, b_take(b, table, b_constant(b, DTYPE_I64, SHAPE(1), (int64_t[]){9}), 0));
}

static void choose_again(Rig *rig, Builder *b, Captures in) {
    Value *outer = b_with(b, FN_ADD, in.x, 10);
    in.x = outer;
    Value *results = choose(rig, b, in.flag, in, give_prefix_and_sum, give_one_value_twice);
    b_output(b, &results[0]);
    b_output(b, b_binary(b, FN_ADD, &results[1], b_reduce(b, COMBINE_MIN, outer, 1)));
}

/* With x = [1, 2, 3, 4] and the results r and s: the concat of r, s and x's first element. */
static Plan *plan_choice(Rig *rig, Body yes, Body no) {
    Builder b;
    rig_start(rig, &b);
    Captures in;
    in.x = b_with(&b, FN_ADD, placed_input(&b, DTYPE_F32, SHAPE(4)), 1);
    Value *condition = placed_input(&b, DTYPE_BOOL, SHAPE(1));
    in.flag = placed_input(&b, DTYPE_BOOL, SHAPE(1));
    in.count = placed_input(&b, DTYPE_I64, SHAPE(1));
    Value *results = choose(rig, &b, condition, in, yes, no);
    Value *first = b_slice_axis(&b, in.x, 0, 0, 1);
    placed_output(&b, b_concat(&b, VALUES(&results[0], &results[1], first), 0));
    return rig_plan(rig, &b);
}

static void nested_branches_hand_over_their_results(void **state) {
    (void)state;
    static const struct {
        bool outer, inner;
        int64_t count, length;
        float expected[6];
    } cases[] = {
        {true, true, 3, 5, {11, 12, 13, 47, 1}},     {false, true, 3, 6, {1, 2, 3, 4, 42, 1}},
        {true, false, -1, 3, {28, 39, 1}},           {true, true, 0, 2, {11, 1}},
        {true, true, 4, 6, {11, 12, 13, 14, 61, 1}},
    };
    for (int streams = 1; streams <= 2; streams++) {
        Rig rig;
        rig_open(&rig, 1, streams);
        Plan *plan = plan_choice(&rig, choose_again, give_capture_and_constant);
        for (int i = 0; i < COUNT_OF(cases); i++) {
            const void *inputs[] = {counting_floats(), &cases[i].outer, &cases[i].inner,
                                    &cases[i].count};
            Tensor output;
            Text trace = {0};
            assert_true(plan_run(plan, NULL, inputs, &output, &trace, &rig.error));
            expect_floats(&output, SHAPE(cases[i].length), cases[i].expected);
            char shape[32];
            snprintf(shape, sizeof shape, "\"shape\": [%d]", (int)cases[i].length);
            assert_contains(text_view(&trace), shape);
            text_release(&trace);
        }
        const void *too_long[] = {counting_floats(), &(bool){true}, &(bool){true}, &(int64_t){5}};
        rig_run_fails(&rig, plan, too_long, "(slice)");
        plan_free(plan);
        rig_close(&rig);
    }
}

static void a_broken_branch_fails_only_when_taken(void **state) {
    (void)state;
    const Body bodies[] = {NULL, give_a_bad_constant};
    const char *const messages[] = {"these shapes do not fit", "(gather)"};
    for (int i = 0; i < COUNT_OF(bodies); i++) {
        Rig rig;
        rig_open(&rig, 1, 2);
        Plan *plan = plan_choice(&rig, bodies[i], give_capture_and_constant);
        bool condition = true;
        const void *inputs[] = {counting_floats(), &condition, &condition, &(int64_t){0}};
        rig_run_fails(&rig, plan, inputs, messages[i]);
        condition = false;
        Tensor output;
        rig_run(&rig, plan, inputs, &output);
        expect_floats(&output, SHAPE(6), (float[]){1, 2, 3, 4, 42, 1});
        Text text = {0};
        plan_print(plan, &text);
        assert_contains(text_view(&text), messages[i]);
        text_release(&text);
        plan_free(plan);
        rig_close(&rig);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_grow_shrink_and_vanish),
        cmocka_unit_test(a_repeated_run_allocates_and_prepares_nothing),
        cmocka_unit_test(a_bad_size_is_an_error_and_the_plan_stays_usable),
        cmocka_unit_test(a_reshape_is_checked_against_the_real_sizes),
        cmocka_unit_test(a_growing_slot_loses_no_value),
        cmocka_unit_test(shards_of_different_lengths_are_joined),
        cmocka_unit_test(an_input_defines_sizes_and_is_scattered),
        cmocka_unit_test(the_earliest_failure_is_reported),
        cmocka_unit_test(nested_branches_hand_over_their_results),
        cmocka_unit_test(a_broken_branch_fails_only_when_taken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
