/* The callbacks for logs and progress. */
#include "tests/unit/embedding.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* "images" [batch,3,height,width] -> "linear" [batch,5] */
#define CLASSIFIER SOURCE_FOLDER "/tests/exports/classifier-dynamo.onnx"

enum { BATCHES = 3 };

/* A line for each call. The first call whose line has `stop` cancels. */
typedef struct {
    char text[1 << 16];
    const char *stop;
} Diary;

static char *end_of(Diary *diary, size_t *room) {
    *room = sizeof diary->text - strlen(diary->text);
    return diary->text + strlen(diary->text);
}

static void write_log(void *context, weft_log_level level, const char *message) {
    size_t room;
    char *line = end_of(context, &room);
    (void)snprintf(line, room, "%s: %s\n", level == WEFT_LOG_INFO ? "info" : "warning", message);
}

static weft_status write_progress(void *context, const weft_progress *progress) {
    Diary *diary = context;
    size_t room;
    char *line = end_of(diary, &room);
    (void)snprintf(line, room, "%s, %s: %" PRId64 "/%" PRId64 "\n", progress->task, progress->step,
                   progress->done, progress->total);
    if (!diary->stop || !strstr(line, diary->stop))
        return WEFT_OK;
    diary->stop = NULL;
    return WEFT_CANCELLED;
}

static weft_options *heard_by(Diary *diary, weft_options *options) {
    expect_ok(weft_options_set_log(options, write_log, diary));
    expect_ok(weft_options_set_progress(options, write_progress, diary));
    return options;
}

#define expect_in_order(diary, ...) check_order(diary, (const char *const[]){__VA_ARGS__, NULL})

static void check_order(const Diary *diary, const char *const *parts) {
    for (const char *rest = diary->text; rest && *parts; parts++) {
        rest = strstr(rest, *parts);
        if (!rest)
            fail_msg("\"%s\" is missing, or too early, in:\n%s", *parts, diary->text);
    }
}

static void each_session_tells_its_own_listener_of_new_plans(void **state) {
    (void)state;
    Diary diary = {0}, other = {0};
    weft_session *session =
        open_adder(heard_by(&diary, OPTIONS("devices", "cpu:0,cpu:1,cpu:2", "threads", "3")));
    weft_session *quiet = open_adder(heard_by(&other, OPTIONS("devices", "cpu", "threads", "1")));
    expect_adds(session);
    expect_in_order(&diary, "info: opened cpu:0, cpu:1, cpu:2 with 3 threads\n",
                    "planning, lowering: 0/4\n", ": 1/4\n", ": 2/4\n",
                    "planning, preparing weights: 3/4\n", ": 4/4\n", "info: planned in ",
                    " ms for \"x\" [2,4096]\n", "warning: cpu:2 idles: there are 2 samples");
    assert_string_equal(other.text, "info: opened cpu with 1 thread\n");
    diary.text[0] = '\0';
    expect_adds(session);
    assert_string_equal(diary.text, "");
    weft_session_free(session);
    weft_session_free(quiet);
}

static void a_cancellation_ends_planning_at_any_step(void **state) {
    (void)state;
    static const char *const steps[] = {"lowering", "optimizing", "placing", "weights: 3/4"};
    weft_binding x = {"x", filled_rows(2, 0)}, y = {"y"};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        Diary diary = {.stop = steps[i]};
        weft_session *session = open_adder(heard_by(&diary, OPTIONS(NULL)));
        expect_status(weft_session_run(session, &x, 1, &y, 1, NULL), WEFT_CANCELLED,
                      "the run was cancelled");
        assert_null(y.tensor);
        assert_string_equal(strchr(strstr(diary.text, steps[i]), '\n'), "\n");
        expect_adds(session);
        weft_session_free(session);
    }
    weft_tensor_free(x.tensor);
}

typedef struct {
    weft_session *session;
    int refusals, calls;
} Meddler;

static weft_status meddle(void *context, const weft_progress *progress) {
    (void)progress;
    Meddler *meddler = context;
    double value;
    meddler->calls += 2;
    meddler->refusals += weft_session_statistic(meddler->session, "devices", &value) != WEFT_OK;
    meddler->refusals += weft_session_run(meddler->session, NULL, 0, NULL, 0, NULL) != WEFT_OK &&
                         strstr(weft_last_error(), "cannot call its own session");
    return WEFT_OK;
}

static void a_callback_that_calls_its_session_is_refused(void **state) {
    (void)state;
    Meddler meddler = {0};
    weft_options *options = OPTIONS(NULL);
    expect_ok(weft_options_set_progress(options, meddle, &meddler));
    meddler.session = open_adder(options);
    expect_adds(meddler.session);
    assert_true(meddler.calls > 0 && meddler.refusals == meddler.calls);
    weft_session_free(meddler.session);
}

typedef struct {
    weft_model *model;
    weft_binding images;
    int position;
    weft_data data;
} Pictures;

static weft_status rewind_pictures(void *context, const char *purpose) {
    (void)purpose;
    ((Pictures *)context)->position = 0;
    return WEFT_OK;
}

static weft_status next_pictures(void *context, weft_batch *batch) {
    Pictures *pictures = context;
    *batch = (weft_batch){&pictures->images, pictures->position++ < BATCHES};
    return WEFT_OK;
}

static void open_pictures(Pictures *pictures) {
    *pictures = (Pictures){.images.name = "images",
                           .data = {sizeof(weft_data), pictures, rewind_pictures, next_pictures}};
    expect_ok(weft_model_load(CLASSIFIER, &pictures->model));
    expect_ok(weft_tensor_wrap(WEFT_FLOAT32, 4, (int64_t[]){2, 3, 16, 16}, (void *)adder_weights(),
                               &pictures->images.tensor));
}

static void quantizing_and_comparing_count_batches(void **state) {
    (void)state;
    Diary diary = {0};
    Pictures pictures;
    open_pictures(&pictures);
    weft_options *options = heard_by(&diary, OPTIONS("devices", "cpu"));
    weft_model *quantized = NULL, *none = NULL;
    weft_report *report = NULL;
    expect_ok(weft_quantize(pictures.model, &pictures.data, NULL, options, &quantized, NULL));
    expect_in_order(&diary, "quantizing, ranges: 0/-1\n", "planning", "quantizing, ranges: 2/-1\n",
                    "quantizing, ranges: 3/3\n", "quantizing, histograms: 0/3\n",
                    "quantizing, histograms: 3/3\n", "info: quantized ");

    diary = (Diary){0};
    expect_ok(weft_compare(pictures.model, quantized, &pictures.data, NULL, options, &report));
    expect_in_order(&diary, "comparing, ", ": 3/3\n", "comparing, layer 1 of ");

    diary = (Diary){.stop = "histograms: 1/3"};
    expect_status(weft_quantize(pictures.model, &pictures.data, NULL, options, &none, NULL),
                  WEFT_CANCELLED, "quantizing was cancelled");
    assert_true(!none && !strstr(diary.text, "histograms: 2/3"));

    weft_report_free(report);
    weft_options_free(options);
    weft_tensor_free(pictures.images.tensor);
    weft_model_free(pictures.model);
    weft_model_free(quantized);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_session_tells_its_own_listener_of_new_plans),
        cmocka_unit_test(a_cancellation_ends_planning_at_any_step),
        cmocka_unit_test(a_callback_that_calls_its_session_is_refused),
        cmocka_unit_test(quantizing_and_comparing_count_batches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
