/* Asynchronous runs. Callbacks only record what they find, since cmocka asserts in one thread. */
#include "tests/unit/embedding.h"

#include "tests/unit/thread_ranks.h"

#include <dirent.h>
#include <math.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

/* A session whose first run stands still, in its planning, until the gate opens. */
typedef struct {
    weft_session *session;
    sem_t reached, opened;
    bool was_passed;
} Gate;

static weft_status stop_at_gate(void *context, const weft_progress *progress) {
    (void)progress;
    Gate *gate = context;
    if (!gate->was_passed) {
        gate->was_passed = true;
        sem_post(&gate->reached);
        sem_wait(&gate->opened);
    }
    return WEFT_OK;
}

static void open_gated(Gate *gate) {
    *gate = (Gate){0};
    sem_init(&gate->reached, 0, 0);
    sem_init(&gate->opened, 0, 0);
    weft_options *options = OPTIONS("devices", "cpu:0,cpu:1");
    expect_ok(weft_options_set_progress(options, stop_at_gate, gate));
    gate->session = open_adder(options);
}

/* Nothing that it passes outlives the call. */
static void start(weft_session *session, float value, weft_run_callback on_end, void *context,
                  weft_run **run) {
    char input_name[] = "x", output_name[] = "y";
    weft_binding x = {input_name, filled_rows(2, value)}, y = {output_name};
    weft_options *options = OPTIONS(NULL);
    expect_ok(weft_run_start(session, &x, 1, &y, 1, options, on_end, context, run));
    weft_options_free(options);
    weft_tensor_free(x.tensor);
    explicit_bzero(input_name, sizeof input_name);
    explicit_bzero(output_name, sizeof output_name);
}

static bool gives_sum(weft_run *run, float value) {
    weft_tensor *y = NULL;
    bool is_right = weft_run_output(run, 0, &y) == WEFT_OK && is_sum(y, 2, value, 1);
    weft_tensor_free(y);
    return is_right;
}

typedef struct {
    atomic_int ended, cancelled;
} Tally;

static void count_end(void *context, weft_run *run) {
    Tally *tally = context;
    tally->cancelled += weft_run_wait(run) == WEFT_CANCELLED;
    tally->ended++;
}

static void a_run_goes_on_while_its_caller_polls(void **state) {
    (void)state;
    Gate gate;
    Tally tally = {0};
    weft_run *run = NULL;
    open_gated(&gate);
    start(gate.session, 5, count_end, &tally, &run);
    sem_wait(&gate.reached);
    assert_false(weft_run_poll(run, 0) || weft_run_poll(run, 0.01) || weft_run_poll(run, NAN));
    sem_post(&gate.opened);
    assert_true(weft_run_poll(run, INFINITY));
    expect_ok(weft_run_wait(run));
    assert_int_equal(tally.ended, 1);

    weft_session_free(gate.session);
    weft_tensor *y = NULL;
    assert_true(gives_sum(run, 5));
    expect_status(weft_run_output(run, 1, &y), WEFT_BAD_ARGUMENT, "found 1");
    expect_ok(weft_run_output(run, 0, &y));
    weft_run_cancel(run);
    weft_run_free(run);
    assert_true(is_sum(y, 2, 5, 1) && tally.ended == 1);
    weft_tensor_free(y);
}

static void runs_keep_their_order_and_so_can_be_chained(void **state) {
    (void)state;
    enum { LINKS = 20 };
    Tally tally = {0};
    weft_session *session = open_adder(NULL);
    weft_tensor *tensors[] = {filled_rows(3, 1), filled_rows(3, 0)};
    for (int link = 0; link < LINKS; link++) {
        weft_binding x = {"x", tensors[link % 2]}, y = {"y", tensors[(link + 1) % 2]};
        expect_ok(weft_run_start(session, &x, 1, &y, 1, NULL, count_end, &tally, NULL));
    }
    weft_tensor_free(tensors[1]);
    weft_session_free(session);
    assert_true(tally.ended == LINKS && is_sum(tensors[0], 3, 1, LINKS));
    weft_tensor_free(tensors[0]);
}

static void cancelling_hits_only_that_run(void **state) {
    (void)state;
    Gate gate;
    Tally tally = {0};
    weft_run *runs[5];
    open_gated(&gate);
    for (int i = 0; i < 5; i++)
        start(gate.session, (float)i, count_end, &tally, &runs[i]);
    sem_wait(&gate.reached);
    weft_run_cancel(runs[2]);
    weft_run_free(runs[4]);
    assert_int_equal(tally.cancelled, 2);
    expect_status(weft_run_wait(runs[2]), WEFT_CANCELLED, "before it began");
    weft_run_cancel(runs[0]);
    sem_post(&gate.opened);
    expect_status(weft_run_wait(runs[0]), WEFT_CANCELLED, "the run was cancelled");
    assert_true(gives_sum(runs[1], 1) && gives_sum(runs[3], 3));
    assert_true(tally.ended == 5 && tally.cancelled == 3);
    for (int i = 0; i < 4; i++)
        weft_run_free(runs[i]);
    expect_adds(gate.session);
    weft_session_free(gate.session);
}

static void a_run_may_have_a_timeout_of_its_own(void **state) {
    (void)state;
    Gate gate;
    open_gated(&gate);
    weft_binding x = {"x", filled_rows(2, 0)}, y = {"y"};
    weft_options *options = OPTIONS("timeout", "0.001");
    weft_run *run = NULL;
    expect_ok(weft_run_start(gate.session, &x, 1, &y, 1, options, NULL, NULL, &run));
    expect_ok(weft_options_set(options, "timeout", "soon"));
    sem_wait(&gate.reached);
    usleep(2000);
    sem_post(&gate.opened);
    expect_status(weft_run_wait(run), WEFT_TIMED_OUT, "0.001 s");
    expect_status(weft_session_run(gate.session, &x, 1, &y, 1, options), WEFT_BAD_ARGUMENT, "soon");
    weft_run_free(run);

    /* The next run has none. Its new shape brings it to the gate. */
    gate.was_passed = false;
    weft_tensor_free(x.tensor);
    x.tensor = filled_rows(3, 0);
    expect_ok(weft_run_start(gate.session, &x, 1, &y, 1, NULL, NULL, NULL, &run));
    sem_wait(&gate.reached);
    usleep(2000);
    sem_post(&gate.opened);
    expect_ok(weft_run_wait(run));
    weft_run_free(run);
    weft_options_free(options);
    weft_tensor_free(x.tensor);
    weft_session_free(gate.session);
}

static void freeing_at_any_moment_ends_each_run_once(void **state) {
    (void)state;
    Tally tally = {0};
    weft_session *session = open_adder(OPTIONS("devices", "cpu:0,cpu:1"));
    for (int round = 1; round <= 300; round++) {
        weft_run *run = NULL;
        start(session, 1, count_end, &tally, &run);
        weft_run_poll(run, round % 30 * 2e-6);
        weft_run_free(run);
        assert_int_equal(tally.ended, round);
    }
    expect_adds(session);
    weft_session_free(session);
}

typedef struct {
    Gate gate;
    weft_run *later;
    weft_status of_later;
    bool is_right;
} Closer;

static void free_everything(void *context, weft_run *run) {
    Closer *closer = context;
    closer->is_right = gives_sum(run, 1);
    closer->of_later = weft_run_wait(closer->later);
    weft_run_free(run);
    weft_session_free(closer->gate.session);
}

static int count_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;
    while (tasks && readdir(tasks))
        count++;
    if (tasks)
        closedir(tasks);
    return count;
}

static void a_callback_may_free_its_run_and_its_session(void **state) {
    (void)state;
    int threads = count_threads();
    Closer closer = {0};
    weft_run *first = NULL;
    open_gated(&closer.gate);
    start(closer.gate.session, 1, free_everything, &closer, &first);
    start(closer.gate.session, 2, NULL, NULL, &closer.later);
    sem_post(&closer.gate.opened);
    assert_true(gives_sum(closer.later, 2));
    assert_true(closer.is_right && closer.of_later == WEFT_BAD_ARGUMENT);
    weft_run_free(closer.later);
    for (int tries = 0; tries < 30000 && count_threads() > threads; tries++)
        usleep(1000);
    assert_true(count_threads() <= threads);
}

static void failures_reach_whoever_waits(void **state) {
    (void)state;
    weft_session *session = open_adder(NULL);
    weft_binding x = {"x", filled_rows(1, 0)}, z = {"z"};
    weft_run *run = NULL;
    expect_ok(weft_run_start(session, &x, 1, &z, 1, NULL, NULL, NULL, &run));
    expect_status(weft_run_wait(run), WEFT_BAD_INPUT, "there is no output \"z\"");
    expect_status(weft_run_output(run, 0, &z.tensor), WEFT_BAD_INPUT, "there is no output \"z\"");
    weft_run_free(run);
    expect_status(weft_run_start(session, &x, 1, &z, 1, NULL, NULL, NULL, NULL), WEFT_BAD_ARGUMENT,
                  "run is null");
    expect_status(weft_run_start(session, NULL, 1, &z, 1, NULL, NULL, NULL, &run),
                  WEFT_BAD_ARGUMENT, "inputs is null");
    assert_null(run);
    weft_run_free(NULL);
    weft_run_cancel(NULL);
    weft_tensor_free(x.tensor);
    weft_session_free(session);
}

static void start_on_rank(Rank *rank, void *model) {
    weft_session *session = NULL;
    weft_run *run = NULL;
    if (rank_did(rank, weft_session_create_on_ranks(model, &rank->communicator, NULL, &session)))
        rank_did(rank, weft_run_start(session, NULL, 0, NULL, 0, NULL, NULL, NULL, &run));
    weft_session_free(session);
}

static void ranks_cannot_start_runs(void **state) {
    (void)state;
    Rank ranks[2];
    weft_model *model = NULL;
    expect_ok(weft_model_load(SOURCE_FOLDER "/tests/unit/squeezed.onnx", &model));
    run_ranks(ranks, 2, start_on_rank, model);
    assert_ranks(ranks, 2, WEFT_UNSUPPORTED, "use weft_session_run");
    weft_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_goes_on_while_its_caller_polls),
        cmocka_unit_test(runs_keep_their_order_and_so_can_be_chained),
        cmocka_unit_test(cancelling_hits_only_that_run),
        cmocka_unit_test(a_run_may_have_a_timeout_of_its_own),
        cmocka_unit_test(freeing_at_any_moment_ends_each_run_once),
        cmocka_unit_test(a_callback_may_free_its_run_and_its_session),
        cmocka_unit_test(failures_reach_whoever_waits),
        cmocka_unit_test(ranks_cannot_start_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
