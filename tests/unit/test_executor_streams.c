/* Streams, waits, moves between devices, the checker, the printed plan and the trace. */
#include "graph/source.h"
#include "tests/unit/executor_rig.h"

/* Enough work for a step to be worth a stream. */
enum { LONG = 1 << 16 };

static Value *add_ones(Builder *b, Value *x, int count) {
    for (int i = 0; i < count; i++)
        x = b_with(b, FN_ADD, x, 1);
    return x;
}

typedef struct {
    Plan *plan;
    Value *root, *side, *first, *last, *sum;
} Diamond;

/* With r = -x: (r + r) + (r + 1 + 1 + 1). The side branch comes first in the graph. */
static Diamond plan_diamond(Rig *rig, int64_t length) {
    Builder b;
    Diamond d;
    rig_start(rig, &b);
    d.root = b_unary(&b, FN_NEG, placed_input(&b, DTYPE_F32, SHAPE(length)));
    d.side = b_binary(&b, FN_ADD, d.root, d.root);
    d.first = add_ones(&b, d.root, 1);
    d.last = add_ones(&b, d.first, 2);
    d.sum = b_binary(&b, FN_ADD, d.side, d.last);
    placed_output(&b, d.sum);
    d.plan = rig_plan(rig, &b);
    return d;
}

static void gives_the_same_on_any_number_of_streams(void **state) {
    (void)state;
    static float expected[LONG];
    for (int i = 0; i < LONG; i++)
        expected[i] = 3 - 3 * (float)i;
    for (int streams = 1; streams <= 4; streams++) {
        Rig rig;
        rig_open(&rig, 1, streams);
        Plan *plan = plan_diamond(&rig, LONG).plan;
        Tensor output;
        rig_run(&rig, plan, (const void *[]){counting_floats()}, &output);
        expect_floats(&output, SHAPE(LONG), expected);
        plan_free(plan);
        rig_close(&rig);
    }
}

static void the_critical_path_keeps_its_stream(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 1, 4);
    Diamond d = plan_diamond(&rig, LONG);
    int main_stream = step_of(d.plan, d.root)->stream;
    assert_int_equal(step_of(d.plan, d.first)->stream, main_stream);
    assert_int_equal(step_of(d.plan, d.last)->stream, main_stream);
    assert_int_equal(step_of(d.plan, d.sum)->stream, main_stream);
    assert_int_not_equal(step_of(d.plan, d.side)->stream, main_stream);
    assert_int_equal(count_waits(d.plan), 2);
    plan_free(d.plan);
    rig_close(&rig);
}

static void kernels_that_fill_the_threads_share_a_stream(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 2, 4);
    Diamond d = plan_diamond(&rig, 1 << 22);
    assert_int_equal(count_waits(d.plan), 0);
    plan_free(d.plan);
    rig_close(&rig);
}

static void little_beside_such_kernels_gets_no_stream_on_a_lone_device(void **state) {
    (void)state;
    for (int devices = 1; devices <= 2; devices++) {
        Rig rig;
        Builder b;
        rig_open(&rig, devices, 4);
        rig_start(&rig, &b);
        placed_output(&b, add_ones(&b, placed_input(&b, DTYPE_F32, SHAPE(1 << 22)), 3));
        Value *side = add_ones(&b, placed_input(&b, DTYPE_F32, SHAPE(LONG)), 3);
        placed_output(&b, side);
        Plan *plan = rig_plan(&rig, &b);
        assert_int_equal(step_of(plan, side)->stream != 0, devices > 1);
        plan_free(plan);
        rig_close(&rig);
    }
}

static void a_cheap_branch_takes_no_stream(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 1, 4);
    Diamond d = plan_diamond(&rig, 8);
    assert_int_equal(count_waits(d.plan), 0);
    assert_int_equal(step_of(d.plan, d.side)->index + 1, step_of(d.plan, d.sum)->index);
    plan_free(d.plan);
    rig_close(&rig);
}

static void one_stream_keeps_the_order_of_the_graph(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 1, 1);
    Plan *plan = plan_diamond(&rig, LONG).plan;
    for (int i = 1; i < plan->root.step_count; i++)
        assert_true(plan->root.steps[i - 1]->node->id < plan->root.steps[i]->node->id);
    plan_free(plan);
    rig_close(&rig);
}

static void a_wait_that_another_implies_is_dropped(void **state) {
    (void)state;
    Rig rig;
    Builder b;
    rig_open(&rig, 3, 1);
    rig_start(&rig, &b);
    Value *first = b_unary(&b, FN_NEG, placed_input(&b, DTYPE_F32, SHAPE(2)));
    Value *second = add_ones(&b, transfer(&b, first, 1), 1);
    b.device = 2;
    Value *sum =
        b_op(&b, OP_DEVICE_ALL_REDUCE, &(Attrs){.combine = COMBINE_SUM}, VALUES(first, second));
    placed_output(&b, sum);
    Plan *plan = rig_plan(&rig, &b);

    assert_int_equal(step_of(plan, sum)->wait_count, 1);
    assert_ptr_equal(step_of(plan, sum)->waits[0], step_of(plan, second));
    Tensor output;
    rig_run(&rig, plan, (const void *[]){counting_floats()}, &output);
    expect_floats(&output, SHAPE(2), (float[]){1, -1});
    plan_free(plan);
    rig_close(&rig);
}

static void only_large_work_is_handed_to_other_threads(void **state) {
    (void)state;
    static float expected[LONG];
    for (int i = 0; i < LONG; i++)
        expected[i] = 2 - (float)i;
    for (int64_t length = 8; length <= LONG; length *= LONG / 8) {
        Rig rig;
        Builder b;
        rig_open(&rig, 2, 2);
        executor_keep_small_work(rig.executor);
        rig_start(&rig, &b);
        Value *first = b_unary(&b, FN_NEG, placed_input(&b, DTYPE_F32, SHAPE(length)));
        Value *second = add_ones(&b, transfer(&b, first, 1), 1);
        placed_output(&b, add_ones(&b, transfer(&b, second, 0), 1));
        Plan *plan = rig_plan(&rig, &b);
        Tensor output;
        rig_run(&rig, plan, (const void *[]){counting_floats()}, &output);
        expect_floats(&output, SHAPE(length), expected);
        assert_int_equal(rig.flushes, length == LONG);
        plan_free(plan);
        rig_close(&rig);
    }
}

/* Negates a [2, 30, 3] tensor whose axis 1 is 2 x 5 samples x 3, in shards of 2, 2 and 1. */
static Plan *plan_sharded(Rig *rig, Op gather, int gather_device) {
    static const SourceNode source = {"say \"no\"", "Neg"};
    static const SourceNode *const origin = &source;
    Builder b;
    rig_start(rig, &b);
    b.device = HOST;
    Value *x = b_input(&b, "x", DTYPE_F32, SHAPE(2, 30, 3)), *shards[3];
    for (int device = 0; device < 3; device++) {
        b.device = device;
        b.origins = (Origins){1, &origin};
        Attrs attrs = {.axis = 1, .shard = {2, 3, 2 * device, device < 2 ? 2 : 1}};
        shards[device] = b_unary(&b, FN_NEG, b_op(&b, OP_DEVICE_SCATTER, &attrs, VALUES(x)));
    }
    b.device = gather_device;
    Value *whole = b_op(&b, gather, &(Attrs){.axis = 1, .shard = {2, 3}}, shards, 3);
    whole->node->note = "it mixes the samples";
    if (gather_device == HOST)
        b_output(&b, whole);
    else
        placed_output(&b, whole);
    return rig_plan(rig, &b);
}

static void shards_return_to_their_places(void **state) {
    (void)state;
    float expected[180];
    for (int i = 0; i < COUNT_OF(expected); i++)
        expected[i] = -(float)i;
    for (int device = HOST; device < 3; device++) {
        Rig rig;
        rig_open(&rig, 3, 2);
        Plan *plan =
            plan_sharded(&rig, device == 2 ? OP_DEVICE_ALL_GATHER : OP_DEVICE_GATHER, device);
        Tensor output;
        rig_run(&rig, plan, (const void *[]){counting_floats()}, &output);
        expect_floats(&output, SHAPE(2, 30, 3), expected);
        if (device == HOST) /* each device writes its own share */
            assert_int_equal(count_waits(plan), 0);
        plan_free(plan);
        rig_close(&rig);
    }
}

static void the_trace_and_the_text_show_each_device(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 3, 2);
    Plan *plan = plan_sharded(&rig, OP_DEVICE_GATHER, 1);
    Tensor output;
    Text trace = {0}, text = {0};
    assert_true(
        plan_run(plan, NULL, (const void *[]){counting_floats()}, &output, &trace, &rig.error));
    buffer_free(output.data);
    assert_contains(text_view(&trace), "{\"name\": \"cpu:2 stream 1\"}");
    assert_contains(text_view(&trace), "{\"name\": \"say \\\"no\\\"\", \"cat\": \"compute\"");
    assert_contains(text_view(&trace), "\"cpu:0\", \"shape\": [2,12,3], \"ops\": [\"Neg\"]");
    assert_contains(text_view(&trace), "\"cpu:2\", \"shape\": [2,6,3], \"ops\": [\"Scatter\"]");
    assert_contains(text_view(&trace), "{\"name\": \"Gather\", \"cat\": \"move\"");

    plan_print(plan, &text);
    assert_contains(text_view(&text), "it mixes the samples");
    assert_contains(text_view(&text), "cpu:1 stream 0, waits for ");
    assert_contains(text_view(&text), "copy 144 bytes: input0+144 (pitch 180) -> arena+0");
    assert_contains(text_view(&text), "cpu:2: launches 1, copies 1");
    text_release(&trace);
    text_release(&text);
    plan_free(plan);
    rig_close(&rig);
}

static void expect_unsound(Rig *rig, const Plan *plan, const char *words) {
    assert_false(plan_check(plan, &rig->error));
    assert_contains(rig->error.message, words);
}

static void the_checker_catches_a_missing_wait(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 1, 2);
    Diamond d = plan_diamond(&rig, LONG);
    Step *waiters[] = {step_of(d.plan, d.side), step_of(d.plan, d.sum)};
    for (int i = 0; i < COUNT_OF(waiters); i++) {
        Step sound = *waiters[i];
        assert_int_equal(sound.commands[0].kind, COMMAND_WAIT);
        waiters[i]->commands++;
        waiters[i]->command_count--;
        expect_unsound(&rig, d.plan, "may still be writing");
        *waiters[i] = sound;
    }
    plan_free(d.plan);
    rig_close(&rig);
}

static void the_checker_catches_overlapping_buffers(void **state) {
    (void)state;
    for (int streams = 1; streams <= 2; streams++) {
        Rig rig;
        rig_open(&rig, 1, streams);
        Diamond d = plan_diamond(&rig, LONG);
        Storage *first = step_of(d.plan, d.first)->writes[0].storage;
        Storage *side = step_of(d.plan, d.side)->writes[0].storage;
        first->offset = d.plan->root.arena_bytes[0];
        expect_unsound(&rig, d.plan, "outside its buffer");

        /* Only the first element of one lies on the last of the other. */
        side->offset = d.plan->root.arena_bytes[0];
        first->offset = side->offset + side->bytes - sizeof(float);
        d.plan->root.arena_bytes[0] = first->offset + first->bytes;
        expect_unsound(&rig, d.plan, streams == 1 ? "overwritten" : "may still be");
        first->offset += sizeof(float);
        d.plan->root.arena_bytes[0] += sizeof(float);
        assert_true(plan_check(d.plan, &rig.error));
        plan_free(d.plan);
        rig_close(&rig);
    }
}

static void the_checker_sees_between_the_rows_of_a_view(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 3, 1);
    Plan *plan = plan_sharded(&rig, OP_DEVICE_GATHER, HOST);
    Region *last = &plan->root.steps[plan->root.step_count - 1]->writes[0].region;
    assert_true(last->rows > 1);
    last->offset -= sizeof(float);
    expect_unsound(&rig, plan, "may still be writing");
    last->offset += sizeof(float);
    last->rows--;
    expect_unsound(&rig, plan, "output 0 is not wholly written");
    plan_free(plan);
    rig_close(&rig);
}

static void an_unplaced_graph_is_refused(void **state) {
    (void)state;
    Rig rig;
    Builder b;
    rig_open(&rig, 1, 1);
    rig_start(&rig, &b);
    b.device = 1;
    placed_output(&b, placed_input(&b, DTYPE_F32, SHAPE(2)));
    assert_null(plan_build(rig.executor, builder_finish(&b), &rig.error));
    assert_contains(rig.error.message, "cannot run on device 1");
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gives_the_same_on_any_number_of_streams),
        cmocka_unit_test(the_critical_path_keeps_its_stream),
        cmocka_unit_test(kernels_that_fill_the_threads_share_a_stream),
        cmocka_unit_test(little_beside_such_kernels_gets_no_stream_on_a_lone_device),
        cmocka_unit_test(a_cheap_branch_takes_no_stream),
        cmocka_unit_test(one_stream_keeps_the_order_of_the_graph),
        cmocka_unit_test(a_wait_that_another_implies_is_dropped),
        cmocka_unit_test(only_large_work_is_handed_to_other_threads),
        cmocka_unit_test(shards_return_to_their_places),
        cmocka_unit_test(the_trace_and_the_text_show_each_device),
        cmocka_unit_test(the_checker_catches_a_missing_wait),
        cmocka_unit_test(the_checker_catches_overlapping_buffers),
        cmocka_unit_test(the_checker_sees_between_the_rows_of_a_view),
        cmocka_unit_test(an_unplaced_graph_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
