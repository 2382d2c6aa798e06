/* Views, the arena and the weight store. */
#include "tests/unit/executor_rig.h"

#include <stdio.h>
#include <sys/mman.h>

static bool refuse_pitch(const Node *node) {
    (void)node;
    return false;
}

/* Runs a plan with one input of counting floats, checks its one output, and frees it. */
static void expect_result(Rig *rig, Plan *plan, Shape shape, const float *expected) {
    Tensor output;
    rig_run(rig, plan, (const void *[]){counting_floats()}, &output);
    expect_floats(&output, shape, expected);
    plan_free(plan);
}

/* [[-x, x + 1], x + 2] for x of shape [2, 2]. */
static Plan *plan_nested_concat(Rig *rig, int axis) {
    Builder b;
    rig_start(rig, &b);
    Value *x = placed_input(&b, DTYPE_F32, SHAPE(2, 2));
    Value *negative = b_unary(&b, FN_NEG, x), *plus_one = b_with(&b, FN_ADD, x, 1);
    Value *inner = b_concat(&b, VALUES(negative, plus_one), axis);
    placed_output(&b, b_concat(&b, VALUES(inner, b_with(&b, FN_ADD, plus_one, 1)), axis));
    return rig_plan(rig, &b);
}

static void concat_needs_no_copy(void **state) {
    (void)state;
    const float stacked[] = {0, -1, -2, -3, 1, 2, 3, 4, 2, 3, 4, 5};
    const float side_by_side[] = {0, -1, 1, 2, 2, 3, -2, -3, 3, 4, 4, 5};
    Rig rig;
    rig_open(&rig, 1, 2);
    for (int axis = 0; axis < 2; axis++) {
        Plan *plan = plan_nested_concat(&rig, axis);
        assert_int_equal(count_steps(plan, STEP_COPY), 0);
        assert_int_equal(plan->root.arena_bytes[0], 0);
        expect_result(&rig, plan, axis ? SHAPE(2, 6) : SHAPE(6, 2), axis ? side_by_side : stacked);
    }

    rig.target.accepts_pitch = refuse_pitch;
    Plan *plan = plan_nested_concat(&rig, 1);
    assert_int_equal(count_steps(plan, STEP_COPY), 3);
    expect_result(&rig, plan, SHAPE(2, 6), side_by_side);

    rig.target.reaches_host_memory = false;
    plan = plan_nested_concat(&rig, 0);
    assert_int_equal(count_steps(plan, STEP_COPY), 2);
    expect_result(&rig, plan, SHAPE(6, 2), stacked);
    rig_close(&rig);
}

static void inputs_weights_and_repeats_are_copied_into_a_concat(void **state) {
    (void)state;
    Rig rig;
    Builder b;
    rig_open(&rig, 1, 2);
    rig_start(&rig, &b);
    Value *x = placed_input(&b, DTYPE_F32, SHAPE(2, 1));
    Value *negative = b_unary(&b, FN_NEG, x);
    Value *weight = b_constant(&b, DTYPE_F32, SHAPE(2, 1), (float[]){7, 8});
    placed_output(&b, b_concat(&b, VALUES(negative, x, weight, negative), 1));
    Plan *plan = rig_plan(&rig, &b);
    assert_int_equal(count_steps(plan, STEP_COPY), 3);
    expect_result(&rig, plan, SHAPE(2, 4), (float[]){0, 0, 7, 0, -1, 1, 8, -1});
    rig_close(&rig);
}

static void slices_and_reshapes_are_views(void **state) {
    (void)state;
    Rig rig;
    Builder b;
    rig_open(&rig, 1, 1);
    rig_start(&rig, &b);
    Value *x = b_reshape(&b, placed_input(&b, DTYPE_F32, SHAPE(16)), SHAPE(4, 4));
    Value *columns = b_slice_axis(&b, x, 1, 1, 2);
    Value *corner = b_reshape(&b, b_slice_axis(&b, columns, 0, 2, 2), SHAPE(1, 2, 2));
    placed_output(&b, b_unary(&b, FN_NEG, corner));
    Plan *plan = rig_plan(&rig, &b);
    assert_int_equal(plan->root.step_count, 1);
    expect_result(&rig, plan, SHAPE(1, 2, 2), (float[]){-9, -10, -13, -14});
    rig_close(&rig);
}

static void a_value_that_is_split_and_joined_again_stays_in_place(void **state) {
    (void)state;
    Rig rig;
    Builder b;
    rig_open(&rig, 1, 1);
    rig_start(&rig, &b);
    Value *x = b_with(&b, FN_ADD, placed_input(&b, DTYPE_F32, SHAPE(2, 2)), 1);
    Value *left = b_slice_axis(&b, x, 1, 0, 1), *right = b_slice_axis(&b, x, 1, 1, 1);
    placed_output(&b, b_concat(&b, VALUES(b_unary(&b, FN_NEG, right), left, right), 1));
    Plan *plan = rig_plan(&rig, &b);
    assert_int_equal(count_steps(plan, STEP_COPY), 0);
    expect_result(&rig, plan, SHAPE(2, 3), (float[]){-2, 1, 2, -4, 3, 4});
    rig_close(&rig);
}

static void empty_tensors_launch_nothing(void **state) {
    (void)state;
    Rig rig;
    Builder b;
    rig_open(&rig, 2, 1);
    rig_start(&rig, &b);
    Value *x = b_unary(&b, FN_NEG, placed_input(&b, DTYPE_F32, SHAPE(0, 2)));
    x = transfer(&b, x, 1);
    placed_output(&b, x);
    placed_output(&b, b_reduce(&b, COMBINE_SUM, x, 1));
    Plan *plan = rig_plan(&rig, &b);
    assert_int_equal(plan->root.step_count, 1);
    Tensor outputs[2];
    rig_run(&rig, plan, (const void *[]){NULL}, outputs);
    expect_floats(&outputs[0], SHAPE(0, 2), counting_floats());
    expect_floats(&outputs[1], SHAPE(1, 2), (float[]){0, 0});
    plan_free(plan);
    rig_close(&rig);
}

static Plan *plan_chain(Rig *rig, int64_t length, int steps) {
    Builder b;
    rig_start(rig, &b);
    Value *x = placed_input(&b, DTYPE_F32, SHAPE(length));
    for (int i = 0; i < steps; i++)
        x = b_unary(&b, FN_NEG, x);
    placed_output(&b, x);
    return rig_plan(rig, &b);
}

static void plans_share_an_arena_that_holds_only_what_is_live(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 1, 2);
    Plan *plans[] = {plan_chain(&rig, 16, 1000), plan_chain(&rig, 4096, 10)};
    for (int run = 0; run < 6; run++) {
        Tensor output;
        rig_run(&rig, plans[run % 2], (const void *[]){counting_floats()}, &output);
        expect_floats(&output, SHAPE(run % 2 ? 4096 : 16), counting_floats());
        assert_int_equal(executor_statistics(rig.executor).arena_bytes,
                         2 * sizeof(float) * (run == 0 ? 16 : 4096));
    }
    assert_int_equal(rig.allocations, 2);
    plan_free(plans[0]);
    plan_free(plans[1]);
    rig_close(&rig);
}

/* Placed in their order, these sizes would leave a gap that nothing fits. */
static void the_arena_is_as_small_as_the_peak(void **state) {
    (void)state;
    const int64_t rows[] = {1, 3, 2, 2, 1};
    Rig rig;
    Builder b;
    rig_open(&rig, 1, 1);
    rig_start(&rig, &b);
    Value *x = placed_input(&b, DTYPE_F32, SHAPE(4, 16));
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Attrs attrs = {.shape = SHAPE(rows[i], 16), .pad = PAD_EDGE};
        x = b_op(&b, OP_PAD, &attrs, VALUES(x));
    }
    placed_output(&b, x);
    Plan *plan = rig_plan(&rig, &b);
    assert_int_equal(plan->root.arena_bytes[0], (3 + 2) * 16 * sizeof(float));
    expect_result(&rig, plan, SHAPE(1, 16), counting_floats());
    rig_close(&rig);
}

/* More values are live at once than the memory plan keeps holes for. */
static void a_wide_graph_is_planned_soundly(void **state) {
    (void)state;
    enum { WIDTH = 1100 };
    static Value *terms[WIDTH];
    Rig rig;
    Builder b;
    rig_open(&rig, 1, 1);
    rig_start(&rig, &b);
    Value *sum = placed_input(&b, DTYPE_F32, SHAPE(2));
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < WIDTH; i++)
            terms[i] = b_unary(&b, FN_SIGN, sum);
        for (int i = 0; i < WIDTH; i++)
            sum = b_binary(&b, FN_ADD, sum, terms[(2 * i + (i >= WIDTH / 2)) % WIDTH]);
    }
    placed_output(&b, sum);
    expect_result(&rig, rig_plan(&rig, &b), SHAPE(2), (float[]){0, 1 + 2 * WIDTH});
    rig_close(&rig);
}

/* On each device, x + 2 * -w for x of shape [rows, 2]. */
static Graph *weighted_graph(Rig *rig, Builder *b, const Parameter *w, int64_t rows) {
    rig_start(rig, b);
    Value *x = placed_input(b, DTYPE_F32, SHAPE(rows, 2));
    for (int device = 0; device < rig->device_count; device++) {
        x = device > 0 ? transfer(b, x, device) : x;
        Value *weight = b_with(b, FN_MUL, b_unary(b, FN_NEG, b_parameter(b, w)), 2);
        x = b_binary(b, FN_ADD, x, weight);
    }
    placed_output(b, x);
    return b->graph;
}

static const Parameter small_weight = {"w", {DTYPE_F32, {1, {2}}, (float[]){1, 10}}};

static void weights_are_computed_once_and_freed_with_the_last_plan(void **state) {
    (void)state;
    for (int reaches_host = 0; reaches_host < 2; reaches_host++) {
        Rig rig;
        Builder b;
        rig_open(&rig, 2, 1);
        rig.target.reaches_host_memory = reaches_host;
        weighted_graph(&rig, &b, &small_weight, 1);
        Plan *first = rig_plan(&rig, &b);
        ExecutorStatistics loaded = executor_statistics(rig.executor);
        assert_int_equal(rig.nodes_evaluated, 2);
        assert_int_equal(loaded.weights_prepared, 2);
        assert_int_equal(loaded.weight_bytes, 2 * BUFFER_ALIGNMENT);

        weighted_graph(&rig, &b, &small_weight, 2);
        Plan *second = rig_plan(&rig, &b);
        expect_result(&rig, first, SHAPE(1, 2), (float[]){-4, -39});
        assert_int_equal(rig.nodes_evaluated, 2);
        assert_int_equal(executor_statistics(rig.executor).weights_prepared, 2);
        assert_int_equal(executor_statistics(rig.executor).weight_bytes, loaded.weight_bytes);
        expect_result(&rig, second, SHAPE(2, 2), (float[]){-4, -39, -2, -37});
        rig_close(&rig);
    }
}

static void small_constants_share_one_allocation(void **state) {
    (void)state;
    Rig rig;
    Builder b;
    rig_open(&rig, 1, 1);
    rig_start(&rig, &b);
    Value *x = placed_input(&b, DTYPE_F32, SHAPE(2));
    for (int i = 1; i <= 600; i++)
        x = b_binary(&b, FN_ADD, x, b_constant(&b, DTYPE_F32, SHAPE(2), (float[]){1, (float)i}));
    placed_output(&b, x);
    Plan *plan = rig_plan(&rig, &b);
    assert_int_equal(rig.allocations, 1);
    expect_result(&rig, plan, SHAPE(2), (float[]){600, 1 + 600 * 601 / 2.0F});
    rig_close(&rig);
}

static void a_mapped_parameter_may_be_misaligned(void **state) {
    (void)state;
    const size_t bytes = 1 + tensor_bytes(&small_weight.tensor);
    FILE *file = tmpfile();
    assert_non_null(file);
    fputc(0, file);
    fwrite(small_weight.tensor.data, 1, bytes - 1, file);
    assert_int_equal(fflush(file), 0);
    char *mapping = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, fileno(file), 0);
    assert_true(mapping != MAP_FAILED);

    Rig rig;
    Builder b;
    rig_open(&rig, 1, 1);
    Parameter mapped = {"w", {DTYPE_F32, SHAPE(2), mapping + 1}, true};
    weighted_graph(&rig, &b, &mapped, 1);
    expect_result(&rig, rig_plan(&rig, &b), SHAPE(1, 2), (float[]){-2, -19});
    rig_close(&rig);
    munmap(mapping, bytes);
    fclose(file);
}

static void a_large_broadcast_is_not_stored(void **state) {
    (void)state;
    Rig rig;
    Builder b;
    rig_open(&rig, 1, 1);
    rig_start(&rig, &b);
    Value *x = placed_input(&b, DTYPE_F32, SHAPE(1, 2));
    Value *wide = b_broadcast(&b, b_parameter(&b, &small_weight), SHAPE(1 << 20, 2));
    placed_output(&b, b_binary(&b, FN_ADD, x, b_reduce(&b, COMBINE_MAX, wide, 1)));
    Plan *plan = rig_plan(&rig, &b);
    assert_int_equal(executor_statistics(rig.executor).weight_bytes, BUFFER_ALIGNMENT);
    expect_result(&rig, plan, SHAPE(1, 2), (float[]){1, 11});
    rig_close(&rig);
}

static void a_failed_allocation_leaves_the_executor_usable(void **state) {
    (void)state;
    Rig rig;
    Builder b;
    rig_open(&rig, 2, 2);
    const Graph *graph = weighted_graph(&rig, &b, &small_weight, 1);
    Tensor output;
    int failures = 0;
    for (bool done = false; !done; failures += !done) {
        rig.allocations_left = failures;
        Plan *plan = plan_build(rig.executor, graph, &rig.error);
        done = plan &&
               plan_run(plan, NULL, (const void *[]){counting_floats()}, &output, NULL, &rig.error);
        assert_true(done || rig.error.status == STATUS_NO_MEMORY);
        plan_free(plan);
    }
    assert_true(failures >= 3);
    expect_floats(&output, SHAPE(1, 2), (float[]){-4, -39});
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(concat_needs_no_copy),
        cmocka_unit_test(inputs_weights_and_repeats_are_copied_into_a_concat),
        cmocka_unit_test(slices_and_reshapes_are_views),
        cmocka_unit_test(a_value_that_is_split_and_joined_again_stays_in_place),
        cmocka_unit_test(empty_tensors_launch_nothing),
        cmocka_unit_test(plans_share_an_arena_that_holds_only_what_is_live),
        cmocka_unit_test(the_arena_is_as_small_as_the_peak),
        cmocka_unit_test(a_wide_graph_is_planned_soundly),
        cmocka_unit_test(weights_are_computed_once_and_freed_with_the_last_plan),
        cmocka_unit_test(small_constants_share_one_allocation),
        cmocka_unit_test(a_mapped_parameter_may_be_misaligned),
        cmocka_unit_test(a_large_broadcast_is_not_stored),
        cmocka_unit_test(a_failed_allocation_leaves_the_executor_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
