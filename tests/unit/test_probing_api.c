/* Inner tensors, NaNs, profiles and annotations as a program sees them, also on ranks. */
#include "tests/unit/thread_ranks.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

/* "images" [batch,3,height,width] -> "linear" [batch,5] */
#define MODEL SOURCE_FOLDER "/tests/exports/classifier-dynamo.onnx"

enum { SIDE = 16, PICTURE = 3 * SIDE * SIDE, SAMPLES = 5, BAD_SAMPLE = 3, RANKS = 3 };

static float pixels[SAMPLES * PICTURE];
static weft_model *model;
static weft_binding input = {"images"};

static int set_up(void **state) {
    (void)state;
    return weft_model_load(MODEL, &model) ||
           weft_tensor_wrap(WEFT_FLOAT32, 4, (int64_t[]){SAMPLES, 3, SIDE, SIDE}, pixels,
                            &input.tensor);
}

static int tear_down(void **state) {
    (void)state;
    weft_tensor_free(input.tensor);
    weft_model_free(model);
    return 0;
}

static weft_options *option(const char *key, const char *value) {
    weft_options *options = NULL;
    if (weft_options_create(&options) == WEFT_OK)
        weft_options_set(options, key, value);
    return options;
}

static void test_a_model_with_other_outputs_outlives_its_base_and_its_names(void **state) {
    (void)state;
    weft_model *base, *derived;
    char name[] = "images";
    assert_int_equal(weft_model_load(MODEL, &base), WEFT_OK);
    assert_int_equal(
        weft_model_with_outputs(base, (const char *[]){name, "linear", name}, 3, &derived),
        WEFT_OK);
    weft_model_free(base);
    memset(name, 0, sizeof name);
    assert_int_equal(weft_model_output_count(derived), 2);
    assert_string_equal(weft_port_name(weft_model_output(derived, 0)), "images");
    assert_int_equal(weft_port_dim(weft_model_output(derived, 1), 1), 5);

    weft_session *session;
    weft_binding output = {"images"};
    pixels[1] = 7;
    assert_int_equal(weft_session_create(derived, NULL, &session), WEFT_OK);
    assert_int_equal(weft_session_run(session, &input, 1, &output, 1, NULL), WEFT_OK);
    assert_memory_equal(weft_tensor_data(output.tensor), pixels, sizeof pixels);
    weft_tensor_free(output.tensor);
    weft_session_free(session);
    weft_model_free(derived);
}

static void test_a_model_with_other_outputs_can_be_saved(void **state) {
    (void)state;
    char path[] = "/tmp/weft-outputs-XXXXXX";
    close(mkstemp(path));
    weft_model *derived, *loaded;
    assert_int_equal(weft_model_with_outputs(model, (const char *[]){"*"}, 1, &derived), WEFT_OK);
    assert_int_equal(weft_model_save(derived, path, NULL), WEFT_OK);
    assert_int_equal(weft_model_load(path, &loaded), WEFT_OK);
    unlink(path);
    size_t count = weft_model_output_count(derived);
    assert_true(count > 2);
    assert_int_equal(weft_model_output_count(loaded), count);
    for (size_t i = 0; i < count; i++)
        assert_string_equal(weft_port_name(weft_model_output(loaded, i)),
                            weft_port_name(weft_model_output(derived, i)));
    /* The exporter has declared it. */
    assert_int_equal(weft_port_type(weft_model_output(loaded, 0)), WEFT_FLOAT32);
    weft_model_free(loaded);
    weft_model_free(derived);
}

static void search_on_rank(Rank *rank, void *reports) {
    rank_did(rank, weft_find_nan(model, &input, 1, &rank->communicator, NULL,
                                 (weft_report **)reports + rank->rank));
}

static void test_every_rank_gets_the_nan(void **state) {
    (void)state;
    weft_report *reports[RANKS] = {NULL};
    assert_int_equal(weft_find_nan(model, &input, 1, NULL, NULL, reports), WEFT_OK);
    assert_null(weft_report_nan(reports[0]));
    weft_report_free(reports[0]);

    Rank ranks[RANKS];
    pixels[(size_t)BAD_SAMPLE * PICTURE] = NAN;
    run_ranks(ranks, RANKS, search_on_rank, (void *)reports);
    pixels[(size_t)BAD_SAMPLE * PICTURE] = 0;
    assert_ranks(ranks, RANKS, WEFT_OK, "");
    for (int rank = 0; rank < RANKS; rank++) {
        const weft_nan *nan = weft_report_nan(reports[rank]);
        const int64_t position[] = {BAD_SAMPLE, 0, 0, 0};
        assert_non_null(nan);
        assert_string_equal(nan->op_type, "Conv");
        assert_int_equal(nan->rank, 4);
        assert_memory_equal(nan->position, position, sizeof position);
        assert_true(nan->count > 0 && nan->inputs_have_nan && !nan->inputs_have_infinity);
        assert_non_null(strstr(nan->message, nan->tensor));
        weft_report_free(reports[rank]);
    }
}

static void profile_on_rank(Rank *rank, void *reports) {
    weft_options *options = option("runs", "2");
    rank_did(rank, weft_profile(model, &input, 1, &rank->communicator, options,
                                (weft_report **)reports + rank->rank));
    weft_options_free(options);
}

static void test_every_rank_gets_the_same_profile(void **state) {
    (void)state;
    Rank ranks[RANKS];
    weft_report *reports[RANKS] = {NULL};
    run_ranks(ranks, RANKS, profile_on_rank, (void *)reports);
    assert_ranks(ranks, RANKS, WEFT_OK, "");
    assert_int_equal(weft_report_timing_count(reports[0], WEFT_BY_DEVICE), RANKS);
    assert_null(weft_report_timing(reports[0], WEFT_BY_DEVICE, RANKS));
    assert_int_equal(weft_report_timing_count(reports[0], (weft_grouping)7), 0);
    size_t count = weft_report_timing_count(reports[0], WEFT_BY_NODE);
    assert_true(count > 2);
    for (size_t i = 0; i < count; i++) {
        const weft_timing *first = weft_report_timing(reports[0], WEFT_BY_NODE, i);
        const weft_timing *last = weft_report_timing(reports[RANKS - 1], WEFT_BY_NODE, i);
        assert_string_equal(first->name, last->name);
        assert_true(first->ms == last->ms && first->flops == last->flops);
    }
    for (int rank = 0; rank < RANKS; rank++)
        weft_report_free(reports[rank]);
}

static void test_an_annotated_model_has_its_stages_at_once(void **state) {
    (void)state;
    weft_options *options = option("devices", "cpu:0,cpu:1"),
                 *pipeline = option("devices", "cpu:0,cpu:1");
    weft_options_set(pipeline, "strategy", "pipeline");
    weft_model *annotated;
    assert_int_equal(weft_annotate(model, &input, 1, NULL, pipeline, &annotated, NULL), WEFT_OK);
    weft_session *session;
    weft_binding output = {"linear"};
    char *notes;
    assert_int_equal(weft_session_create(annotated, options, &session), WEFT_OK);
    assert_int_equal(weft_session_run(session, &input, 1, &output, 1, NULL), WEFT_OK);
    assert_int_equal(weft_session_notes(session, &notes), WEFT_OK);
    assert_non_null(strstr(notes, "\"weft-2\": its 2 stages are followed"));
    assert_non_null(strstr(notes, "stage 2 on cpu:1"));
    weft_text_free(notes);
    weft_tensor_free(output.tensor);
    weft_session_free(session);
    weft_model_free(annotated);
    weft_options_free(pipeline);
    weft_options_free(options);
}

static void test_failures_leave_nothing_to_free(void **state) {
    (void)state;
    weft_model *made = model;
    weft_report *report = (weft_report *)model;
    weft_options *share = option("feed", "share"), *none = option("runs", "0");
    assert_int_equal(weft_model_with_outputs(model, (const char *[]){"lineal"}, 1, &made),
                     WEFT_BAD_INPUT);
    assert_null(made);
    assert_int_equal(weft_model_with_outputs(model, (const char *[]){NULL}, 1, &made),
                     WEFT_BAD_ARGUMENT);
    assert_int_equal(weft_model_with_outputs(model, (const char *[]){"*"}, 0, &made),
                     WEFT_BAD_ARGUMENT);
    assert_int_equal(weft_find_nan(model, &input, 1, NULL, share, &report), WEFT_BAD_ARGUMENT);
    assert_null(report);
    assert_int_equal(weft_find_nan(model, NULL, 0, NULL, NULL, &report), WEFT_BAD_INPUT);
    assert_non_null(strstr(weft_last_error(), "missing input \"images\""));
    assert_int_equal(weft_find_nan(model, NULL, 1, NULL, NULL, &report), WEFT_BAD_ARGUMENT);
    assert_int_equal(weft_find_nan(NULL, &input, 1, NULL, NULL, &report), WEFT_BAD_ARGUMENT);
    assert_int_equal(weft_profile(model, &input, 1, NULL, none, &report), WEFT_BAD_ARGUMENT);
    assert_int_equal(weft_profile(model, NULL, 0, NULL, NULL, &report), WEFT_BAD_INPUT);
    assert_int_equal(weft_profile(model, &input, 1, NULL, NULL, NULL), WEFT_BAD_ARGUMENT);
    assert_int_equal(weft_annotate(model, NULL, 0, NULL, NULL, &made, &report), WEFT_BAD_INPUT);
    assert_int_equal(weft_annotate(model, &input, 1, NULL, NULL, NULL, NULL), WEFT_BAD_ARGUMENT);
    assert_true(!made && !report);
    weft_options_free(share);
    weft_options_free(none);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_model_with_other_outputs_outlives_its_base_and_its_names),
        cmocka_unit_test(test_a_model_with_other_outputs_can_be_saved),
        cmocka_unit_test(test_every_rank_gets_the_nan),
        cmocka_unit_test(test_every_rank_gets_the_same_profile),
        cmocka_unit_test(test_an_annotated_model_has_its_stages_at_once),
        cmocka_unit_test(test_failures_leave_nothing_to_free),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
