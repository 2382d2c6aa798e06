/* Sessions on several ranks, which here are threads so that the sanitizers see all of it. */
#include "tests/unit/thread_ranks.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define CASE(name) SOURCE_FOLDER "/tests/cases/" name "/model.onnx"

enum { RANKS = 3, PICTURE = 3 * 32 * 32, MOST_PICTURES = 8, MOST_PORTS = 3, STEPS = 5 };

static float pixels[MOST_PICTURES * PICTURE], floors[MOST_PICTURES];

/* Rows of a picture's index and a box. */
static float proposals[][5] = {
    {4, 1, 2, 20, 30}, {0, 3, 3, 9, 12}, {4, 0, 0, 31, 31}, {2, 8, 5, 17, 22}};

/* Samples [first, first + count) of a case. */
typedef struct {
    weft_model *model;
    weft_session *session;
    int64_t first, count;
    weft_tensor *outputs[MOST_PORTS];
} Job;

/* `settings` are keys and values in turn, up to a null. */
static weft_status job_open(Job *job, const char *path, const weft_communicator *communicator,
                            const char *const *settings) {
    weft_options *options = NULL;
    weft_model_load(path, &job->model);
    weft_options_create(&options);
    weft_options_set(options, "verify", "1");
    for (; settings && *settings; settings += 2)
        weft_options_set(options, settings[0], settings[1]);
    weft_status status =
        weft_session_create_on_ranks(job->model, communicator, options, &job->session);
    weft_options_free(options);
    return status;
}

#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

static weft_tensor *input_named(const Job *job, const char *name) {
    weft_tensor *tensor = NULL;
    if (strcmp(name, "images") == 0) {
        weft_tensor_wrap(WEFT_FLOAT32, 4, (int64_t[]){job->count, 3, 32, 32},
                         pixels + job->first * PICTURE, &tensor);
    } else if (strcmp(name, "floor") == 0) {
        weft_tensor_wrap(WEFT_FLOAT32, 1, &job->count, floors + job->first, &tensor);
    } else if (strcmp(name, "proposals") == 0) {
        weft_tensor_wrap(WEFT_FLOAT32, 2, (int64_t[]){4, 5}, proposals, &tensor);
    } else if (!weft_tensor_create(WEFT_INT64, 2, (int64_t[]){STEPS, job->count}, &tensor)) {
        int64_t *tokens = weft_tensor_data(tensor);
        for (int64_t i = 0; i < STEPS * job->count; i++)
            tokens[i] = (3 * (i / job->count) + job->first + i % job->count) % 7;
    }
    return tensor;
}

static weft_status job_run(Job *job) {
    weft_binding inputs[MOST_PORTS], outputs[MOST_PORTS];
    size_t input_count = weft_model_input_count(job->model);
    size_t output_count = weft_model_output_count(job->model);
    for (size_t i = 0; i < input_count; i++) {
        const char *name = weft_port_name(weft_model_input(job->model, i));
        inputs[i] = (weft_binding){name, input_named(job, name)};
    }
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = (weft_binding){weft_port_name(weft_model_output(job->model, i)), NULL};
    weft_status status =
        weft_session_run(job->session, inputs, input_count, outputs, output_count, NULL);
    for (size_t i = 0; i < input_count; i++)
        weft_tensor_free(inputs[i].tensor);
    for (size_t i = 0; i < output_count; i++) {
        weft_tensor_free(job->outputs[i]);
        job->outputs[i] = outputs[i].tensor;
    }
    return status;
}

static void job_close(Job *job) {
    for (int i = 0; i < MOST_PORTS; i++)
        weft_tensor_free(job->outputs[i]);
    weft_session_free(job->session);
    weft_model_free(job->model);
    *job = (Job){0};
}

static Job run_alone(const char *path, int64_t count, const char *devices) {
    Job job = {.count = count};
    assert_int_equal(job_open(&job, path, NULL, SETTINGS("devices", devices)), WEFT_OK);
    assert_int_equal(job_run(&job), WEFT_OK);
    return job;
}

/* Compares the outputs bit for bit, and closes the ranks' jobs. */
static void expect_outputs(Job *jobs, const Job *expected) {
    for (Job *job = jobs; job < jobs + RANKS; job_close(job++)) {
        for (size_t i = 0; i < weft_model_output_count(expected->model); i++) {
            const weft_tensor *a = job->outputs[i], *b = expected->outputs[i];
            assert_non_null(a);
            assert_int_equal(weft_tensor_rank(a), weft_tensor_rank(b));
            assert_memory_equal(weft_tensor_dims(a), weft_tensor_dims(b),
                                weft_tensor_rank(b) * sizeof(int64_t));
            assert_memory_equal(weft_tensor_data(a), weft_tensor_data(b), weft_tensor_bytes(b));
        }
    }
}

/* What the ranks are to do, and their jobs. */
typedef struct {
    const char *path;
    const char *const *settings;
    int64_t counts[RANKS];
    int axes[MOST_PORTS]; /* along which to gather each output; -1 if it is whole */
    int variant;
    Job jobs[RANKS];
} Scene;

static void close_jobs(Scene *scene) {
    for (int i = 0; i < RANKS; i++)
        job_close(&scene->jobs[i]);
}

static Job *open_on(Rank *rank, Scene *scene) {
    Job *job = &scene->jobs[rank->rank];
    job->count = scene->counts[0];
    return rank_did(rank, job_open(job, scene->path, &rank->communicator, scene->settings)) ? job
                                                                                            : NULL;
}

/* ---- Results ---- */

static void feed_whole(Rank *rank, void *scene) {
    Job *job = open_on(rank, scene);
    for (int run = 0; job && run < 2; run++)
        rank_did(rank, job_run(job));
}

static void ranks_give_the_bits_of_as_many_devices(void **state) {
    (void)state;
    const char *paths[] = {CASE("across_batch"), CASE("scores"), CASE("rois"), CASE("time_major")};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        Rank ranks[RANKS];
        Scene scene = {paths[i], NULL, {7}};
        run_ranks(ranks, RANKS, feed_whole, &scene);
        assert_ranks(ranks, RANKS, WEFT_OK, "");
        Job expected = run_alone(paths[i], 7, "cpu:0,cpu:1,cpu:2");
        expect_outputs(scene.jobs, &expected);
        job_close(&expected);
    }
}

static void gather_outputs(Rank *rank, Job *job, const int *axes) {
    for (size_t i = 0; i < weft_model_output_count(job->model); i++) {
        weft_tensor *own = job->outputs[i];
        if (axes[i] < 0)
            continue;
        rank_did(rank, weft_ranks_all_gather(&rank->communicator, own, (size_t)axes[i], NULL,
                                             &job->outputs[i]));
        weft_tensor_free(own);
    }
}

/* The first run has the shares in reverse, so that a plan for the same total is at hand. */
static void feed_shares(Rank *rank, void *context) {
    Scene *scene = context;
    Job *job = open_on(rank, scene);
    if (!job)
        return;
    job->count = scene->counts[RANKS - 1 - rank->rank];
    rank_did(rank, job_run(job));
    job->count = scene->counts[rank->rank];
    for (int lower = 0; lower < rank->rank; lower++)
        job->first += scene->counts[lower];
    rank->bytes_sent = 0;
    if (rank_did(rank, job_run(job)))
        gather_outputs(rank, job, scene->axes);
}

static void shares_give_the_result_of_the_joined_batch(void **state) {
    (void)state;
    static const int64_t shares[][RANKS] = {{4, 0, 3}, {0, 0, 7}, {1, 5, 1}};
    const Scene scenes[] = {
        {CASE("scores"), SETTINGS("feed", "share"), .axes = {0, 0, -1}},
        {CASE("scores"), SETTINGS("feed", "share", "devices", "cpu:0,cpu:1"), .axes = {0, 0, -1}},
        {CASE("rois"), SETTINGS("feed", "share"), .axes = {-1, -1}},
        {CASE("time_major"), SETTINGS("feed", "share", "batch-axis", "tokens=1"), .axes = {1, 1}},
    };
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++) {
        Job expected = run_alone(scenes[i].path, 7, "cpu");
        for (size_t j = 0; j < sizeof shares / sizeof *shares; j++) {
            Rank ranks[RANKS];
            Scene scene = scenes[i];
            memcpy(scene.counts, shares[j], sizeof scene.counts);
            run_ranks(ranks, RANKS, feed_shares, &scene);
            assert_ranks(ranks, RANKS, WEFT_OK, "");
            expect_outputs(scene.jobs, &expected);
        }
        job_close(&expected);
    }
}

static void a_share_stays_on_its_rank(void **state) {
    (void)state;
    Rank ranks[RANKS];
    Scene scene = {CASE("rois"), SETTINGS("feed", "share"), {5, 0, 2}, {-1, -1}};
    run_ranks(ranks, RANKS, feed_shares, &scene);
    assert_ranks(ranks, RANKS, WEFT_OK, "");
    assert_in_range(ranks[0].bytes_sent, 1, PICTURE * sizeof(float));

    double weight_bytes[2];
    char *notes = NULL;
    for (int i = 0; i < 2; i++)
        weft_session_statistic(scene.jobs[i].session, "weight_bytes", &weight_bytes[i]);
    assert_true(weight_bytes[0] > 0 && weight_bytes[1] == 0);
    assert_int_equal(weft_session_notes(scene.jobs[2].session, &notes), WEFT_OK);
    assert_non_null(strstr(notes, "axis 0 of input \"images\""));
    weft_text_free(notes);
    close_jobs(&scene);
}

/* ---- Errors ---- */

static void an_axis_in_doubt_is_asked_for(void **state) {
    (void)state;
    Rank ranks[RANKS];
    Scene scene = {CASE("time_major"), SETTINGS("feed", "share")};
    run_ranks(ranks, RANKS, feed_shares, &scene);
    assert_ranks(ranks, RANKS, WEFT_BAD_ARGUMENT, "set batch-axis");
    close_jobs(&scene);
}

/* A proposal names picture 4 of 4. Then all go on with enough of them. */
static void feed_too_few_pictures(Rank *rank, void *context) {
    Job *job = open_on(rank, context);
    job->count = rank->rank == 1 ? 0 : 2;
    rank_did(rank, job_run(job));
    job->first = 2 * (int64_t)rank->rank;
    job->count = 2;
    job_run(job);
}

static void a_bad_index_has_the_message_of_one_device(void **state) {
    (void)state;
    Rank ranks[RANKS];
    Scene scene = {CASE("rois"), SETTINGS("feed", "share")};
    run_ranks(ranks, RANKS, feed_too_few_pictures, &scene);
    Job alone = run_alone(scene.path, 6, "cpu");
    expect_outputs(scene.jobs, &alone);
    alone.count = 4;
    assert_int_equal(job_run(&alone), WEFT_BAD_INPUT);
    for (int i = 0; i < RANKS; i++)
        assert_string_equal(ranks[i].message, weft_last_error());
    job_close(&alone);
}

typedef enum {
    OTHER_MODEL,
    OTHER_OPTION,
    NO_MODEL,
    OWN_FAILURE,
    OTHER_SHAPE, /* from here on the ranks have a session */
    OTHER_CONTENTS,
    OTHER_CALL,
    NO_INPUTS,
} Deviation;

static void deviate_in_creating(Rank *rank, Scene *scene) {
    Job *job = &scene->jobs[rank->rank];
    const weft_communicator *communicator = &rank->communicator;
    const char *paths[] = {CASE("scores"), scene->path, CASE("missing")};
    if (scene->variant == OWN_FAILURE)
        rank_did(rank, weft_ranks_agree(communicator, WEFT_FILE_ERROR, "no such file", NULL));
    else
        rank_did(rank, job_open(job, paths[scene->variant], communicator,
                                scene->variant == OTHER_OPTION ? SETTINGS("streams", "3") : NULL));
}

/* Rank 2 deviates once. Where there is a session, all then run it alike. */
static void deviate(Rank *rank, void *context) {
    Scene *scene = context;
    bool deviates = rank->rank == 2;
    if (deviates && scene->variant < OTHER_SHAPE) {
        deviate_in_creating(rank, scene);
        return;
    }
    Job *job = open_on(rank, scene);
    if (!job)
        return;
    job->count += deviates && scene->variant == OTHER_SHAPE;
    job->first += deviates && scene->variant == OTHER_CONTENTS;
    if (deviates && scene->variant == OTHER_CALL)
        rank_did(rank, weft_ranks_agree(&rank->communicator, WEFT_OK, NULL, NULL));
    else if (deviates && scene->variant == NO_INPUTS)
        rank_did(rank, weft_session_run(job->session, NULL, 0, NULL, 0, NULL));
    else
        rank_did(rank, job_run(job));
    job->first = 0;
    job->count = scene->counts[0];
    job_run(job);
}

static void ranks_that_differ_are_told_how(void **state) {
    (void)state;
    static const struct {
        weft_status status;
        const char *words;
    } outcomes[] = {
        [OTHER_MODEL] = {WEFT_RANKS_DISAGREE, "disagree on the model: rank 0 has a file of"},
        [OTHER_OPTION] = {WEFT_RANKS_DISAGREE,
                          "option streams: rank 0 has the default, but rank 2 has \"3\""},
        [NO_MODEL] = {WEFT_BAD_ARGUMENT, "rank 2: weft_session_create: model is null"},
        [OWN_FAILURE] = {WEFT_FILE_ERROR, "rank 2: no such file"},
        [OTHER_SHAPE] = {WEFT_RANKS_DISAGREE, "input \"images\": rank 0 has float32 [4,3,32,32], "
                                              "but rank 2 has float32 [5,3,32,32]"},
        [OTHER_CONTENTS] = {WEFT_RANKS_DISAGREE, "input \"images\": rank 0 has elements"},
        [OTHER_CALL] = {WEFT_RANKS_DISAGREE, "rank 0 is starting a run, but rank 2 is waiting"},
        [NO_INPUTS] = {WEFT_BAD_INPUT, "rank 2: missing input \"images\""},
    };
    Job expected = run_alone(CASE("quantized"), 4, "cpu");
    for (Deviation deviation = OTHER_MODEL; deviation <= NO_INPUTS; deviation++) {
        Rank ranks[RANKS];
        Scene scene = {CASE("quantized"), NULL, {4}, .variant = (int)deviation};
        run_ranks(ranks, RANKS, deviate, &scene);
        assert_ranks(ranks, RANKS, outcomes[deviation].status, outcomes[deviation].words);
        if (deviation >= OTHER_SHAPE)
            expect_outputs(scene.jobs, &expected);
        close_jobs(&scene);
    }
    job_close(&expected);
}

static void gather_other_widths(Rank *rank, void *context) {
    (void)context;
    weft_tensor *part = NULL, *whole = NULL;
    weft_tensor_create(WEFT_INT32, 2, (int64_t[]){rank->rank, rank->rank == 1 ? 3 : 2}, &part);
    rank_did(rank, weft_ranks_all_gather(&rank->communicator, part, 0, NULL, &whole));
    weft_tensor_free(part);
}

static void an_all_gather_checks_the_other_axes(void **state) {
    (void)state;
    Rank ranks[RANKS];
    run_ranks(ranks, RANKS, gather_other_widths, NULL);
    assert_ranks(ranks, RANKS, WEFT_RANKS_DISAGREE,
                 "rank 0 has int32 [*,2], but rank 1 has int32 [*,3]");
}

/* ---- Stopping ---- */

/* In a run whose plan exists, the ranks meet on the inputs, in two rounds, and on the plan. A round
 * is one send to each of the two others. */
enum { SENDS_BEFORE_STEPS = 2 * (2 + 1) };

static void fall_silent(Rank *rank, void *context) {
    Job *job = open_on(rank, context);
    if (!job)
        return;
    job_run(job);
    rank->sends_left = rank->rank == 2 ? SENDS_BEFORE_STEPS : -1;
    for (int run = 0; run < 2; run++)
        rank_did(rank, job_run(job));
}

static void a_silent_rank_is_named_with_its_node(void **state) {
    (void)state;
    Rank ranks[RANKS];
    Scene scene = {CASE("scores"), SETTINGS("timeout", "1.5"), {6}};
    run_ranks(ranks, RANKS, fall_silent, &scene);
    assert_ranks(ranks, 2, WEFT_RANK_LOST, "rank 2 did not answer within the timeout of 1.5 s");
    assert_ranks(ranks, 2, WEFT_RANK_LOST, "node \"");
    close_jobs(&scene);
}

static void cancel(void *session) {
    weft_session_cancel(session);
}

static void cancel_then_run(Rank *rank, void *context) {
    Scene *scene = context;
    Job *job = open_on(rank, scene);
    if (!job)
        return;
    job_run(job);
    rank->sends_left = rank->rank == 1 ? scene->variant : -1;
    rank->trip = cancel;
    rank->trip_context = job->session;
    rank_did(rank, job_run(job));
    job_run(job);
}

static void one_rank_cancels_the_run_of_all(void **state) {
    (void)state;
    Job expected = run_alone(CASE("scores"), 6, "cpu");
    for (int sends = 0; sends <= SENDS_BEFORE_STEPS; sends += SENDS_BEFORE_STEPS) {
        Rank ranks[RANKS];
        Scene scene = {CASE("scores"), NULL, {6}, .variant = sends};
        run_ranks(ranks, RANKS, cancel_then_run, &scene);
        assert_ranks(ranks, RANKS, WEFT_CANCELLED, "rank 1: the run was cancelled");
        expect_outputs(scene.jobs, &expected);
    }
    job_close(&expected);
}

static atomic_bool cancelling;

static void *keep_cancelling(void *session) {
    while (atomic_load(&cancelling))
        weft_session_cancel(session);
    return NULL;
}

static void a_cancelled_session_stays_usable(void **state) {
    (void)state;
    Job expected = run_alone(CASE("scores"), 6, "cpu");
    Job jobs[RANKS] = {run_alone(CASE("scores"), 6, "cpu"), run_alone(CASE("scores"), 6, "cpu:0"),
                       run_alone(CASE("scores"), 6, "cpu:0,cpu:1")};
    for (Job *job = jobs; job < jobs + RANKS; job++) {
        pthread_t thread;
        atomic_store(&cancelling, true);
        assert_int_equal(pthread_create(&thread, NULL, keep_cancelling, job->session), 0);
        weft_status status = WEFT_OK;
        for (int run = 0; status == WEFT_OK && run < 100000; run++)
            status = job_run(job);
        atomic_store(&cancelling, false);
        pthread_join(thread, NULL);
        assert_int_equal(status, WEFT_CANCELLED);
        assert_null(job->outputs[0]);
        assert_int_equal(job_run(job), WEFT_OK);
    }
    expect_outputs(jobs, &expected);
    job_close(&expected);
}

int main(void) {
    uint32_t seed = 1;
    for (int i = 0; i < MOST_PICTURES * PICTURE; i++) {
        seed = seed * 1664525 + 1013904223;
        pixels[i] = (float)(seed >> 8) / (1 << 22) - 2;
    }
    for (int i = 0; i < MOST_PICTURES; i++)
        floors[i] = i == 1 ? 2 : 0.5F + 0.04F * (float)i;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_give_the_bits_of_as_many_devices),
        cmocka_unit_test(shares_give_the_result_of_the_joined_batch),
        cmocka_unit_test(a_share_stays_on_its_rank),
        cmocka_unit_test(an_axis_in_doubt_is_asked_for),
        cmocka_unit_test(a_bad_index_has_the_message_of_one_device),
        cmocka_unit_test(ranks_that_differ_are_told_how),
        cmocka_unit_test(an_all_gather_checks_the_other_axes),
        cmocka_unit_test(a_silent_rank_is_named_with_its_node),
        cmocka_unit_test(one_rank_cancels_the_run_of_all),
        cmocka_unit_test(a_cancelled_session_stays_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
