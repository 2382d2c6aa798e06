/* The public interface, used as a program would. */
#include <weft.h>

#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* "images" [batch,3,32,32] -> "features" [batch,8,16,16], each picture on its own. */
#define MODEL SOURCE_FOLDER "/tests/cases/quantized/model.onnx"

enum {
    PICTURE = 3 * 32 * 32,
    FEATURES = 8 * 16 * 16,
    MOST_PICTURES = 40,
    CALLERS = 4,
    LONGEST_TEXT = 16
};

static float pixels[MOST_PICTURES * PICTURE];

#define assert_ok(call) assert_status(call, WEFT_OK, "")

static void assert_status(weft_status found, weft_status wanted, const char *words) {
    if (found != wanted || (found != WEFT_OK && !strstr(weft_last_error(), words)))
        fail_msg("status %d, \"%s\"", found, weft_last_error());
}

static weft_status create_session(const char *key, const char *value, weft_session **session) {
    weft_model *model = NULL;
    weft_options *options = NULL;
    assert_ok(weft_model_load(MODEL, &model));
    assert_ok(weft_options_create(&options));
    assert_ok(weft_options_set(options, key, "replaced below"));
    assert_ok(weft_options_set(options, key, value));
    weft_status status = weft_session_create(model, options, session);
    weft_options_free(options);
    weft_model_free(model);
    return status;
}

static weft_session *open_session(const char *devices) {
    weft_session *session = NULL;
    assert_ok(create_session("devices", devices, &session));
    return session;
}

/* Null on failure. It asserts nothing, so that other threads may call it. */
static weft_tensor *features_of(weft_session *session, int64_t count) {
    weft_binding input = {"images", NULL};
    weft_binding output = {"features", NULL};
    if (!weft_tensor_wrap(WEFT_FLOAT32, 4, (int64_t[]){count, 3, 32, 32}, pixels, &input.tensor))
        weft_session_run(session, &input, 1, &output, 1, NULL);
    weft_tensor_free(input.tensor);
    return output.tensor;
}

static double statistic(weft_session *session, const char *name) {
    double value = -1;
    assert_ok(weft_session_statistic(session, name, &value));
    return value;
}

static void ports_describe_the_model(void **state) {
    (void)state;
    weft_model *model = NULL;
    assert_ok(weft_model_load(MODEL, &model));
    const weft_port *port = weft_model_input(model, 0);
    assert_int_equal(weft_model_input_count(model), 1);
    assert_null(weft_model_input(model, 1));
    assert_string_equal(weft_port_name(port), "images");
    assert_string_equal(weft_type_name(weft_port_type(port)), "float32");
    assert_int_equal(weft_port_rank(port), 4);
    assert_int_equal(weft_port_dim(port, 0), -1);
    assert_string_equal(weft_port_dim_name(port, 0), "batch");
    assert_int_equal(weft_port_dim(port, 1), 3);
    assert_string_equal(weft_port_name(weft_model_output(model, 0)), "features");
    weft_model_free(model);
}

static void results_outlive_their_session(void **state) {
    (void)state;
    weft_session *session = open_session("cpu");
    weft_tensor *first = features_of(session, 2);
    weft_tensor *empty = features_of(session, 0);
    weft_session_free(session);
    session = open_session("cpu:0,cpu:1,cpu:2");
    weft_tensor *second = features_of(session, 2);
    weft_session_free(session);
    assert_int_equal(weft_tensor_bytes(first), sizeof(float) * 2 * FEATURES);
    assert_memory_equal(weft_tensor_data(first), weft_tensor_data(second),
                        weft_tensor_bytes(first));
    assert_memory_equal(weft_tensor_dims(empty), ((int64_t[]){0, 8, 16, 16}), 4 * sizeof(int64_t));
    weft_tensor_free(first);
    weft_tensor_free(second);
    weft_tensor_free(empty);
}

static void new_shapes_prepare_no_weight(void **state) {
    (void)state;
    weft_session *session = open_session("cpu");
    weft_tensor_free(features_of(session, 1));
    double prepared = statistic(session, "weights_prepared");
    double bytes = statistic(session, "weight_bytes");
    assert_true(prepared > 0);
    for (int count = 1; count <= MOST_PICTURES; count++)
        weft_tensor_free(features_of(session, count));
    weft_tensor_free(features_of(session, MOST_PICTURES - 1));
    assert_true(statistic(session, "plans_built") == MOST_PICTURES);
    /* By now the first plan has left the cache. */
    weft_tensor_free(features_of(session, 1));
    assert_true(statistic(session, "plans_built") == MOST_PICTURES + 1);
    assert_true(statistic(session, "weights_prepared") == prepared);
    assert_true(statistic(session, "weight_bytes") == bytes);
    weft_session_free(session);
}

typedef struct {
    weft_session *session;
    const weft_tensor *expected;
    int first_count, mistakes;
} Caller;

static void *call_repeatedly(void *context) {
    Caller *caller = context;
    for (int run = 0; run < 25; run++) {
        weft_tensor *found = features_of(caller->session, 1 + (caller->first_count + run) % 5);
        caller->mistakes +=
            !found || memcmp(weft_tensor_data(found), weft_tensor_data(caller->expected),
                             weft_tensor_bytes(found)) != 0;
        weft_tensor_free(found);
    }
    return NULL;
}

static void threads_share_a_session(void **state) {
    (void)state;
    weft_session *session = open_session("cpu:0,cpu:1");
    weft_tensor *expected = features_of(session, 5);
    pthread_t threads[CALLERS];
    Caller callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = (Caller){session, expected, i, 0};
        assert_int_equal(pthread_create(&threads[i], NULL, call_repeatedly, &callers[i]), 0);
    }
    for (int i = 0; i < CALLERS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(callers[i].mistakes, 0);
    }
    weft_tensor_free(expected);
    weft_session_free(session);
}

static void a_limit_holds_while_shapes_change(void **state) {
    (void)state;
    weft_session *unlimited = open_session("cpu"), *session = NULL;
    weft_tensor_free(features_of(unlimited, 2));
    char limit[32];
    snprintf(limit, sizeof limit, "%.0f", statistic(unlimited, "peak_bytes:cpu"));
    assert_ok(create_session("memory-limit", limit, &session));
    static const int64_t counts[] = {2, MOST_PICTURES, 1, 7, 2};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        weft_tensor *found = features_of(session, counts[i]);
        weft_tensor *expected = features_of(unlimited, counts[i]);
        assert_non_null(found);
        assert_memory_equal(weft_tensor_data(found), weft_tensor_data(expected),
                            weft_tensor_bytes(expected));
        weft_tensor_free(found);
        weft_tensor_free(expected);
    }
    assert_true(statistic(session, "peak_bytes") == statistic(session, "memory_limit"));
    assert_true(statistic(unlimited, "peak_bytes") > statistic(session, "memory_limit"));
    weft_session_free(session);
    weft_session_free(unlimited);
}

/* Token 0 throughout, and a mask of the same. */
static bool encodes(weft_session *session, const weft_model *model, int64_t length) {
    static int64_t tokens[LONGEST_TEXT];
    weft_binding inputs[2], output = {weft_port_name(weft_model_output(model, 0)), NULL};
    size_t count = weft_model_input_count(model);
    assert_in_range(count, 1, 2);
    for (size_t i = 0; i < count; i++) {
        inputs[i].name = weft_port_name(weft_model_input(model, i));
        assert_ok(
            weft_tensor_wrap(WEFT_INT64, 2, (int64_t[]){1, length}, tokens, &inputs[i].tensor));
    }
    weft_status status = weft_session_run(session, inputs, count, &output, 1, NULL);
    for (size_t i = 0; i < count; i++)
        weft_tensor_free(inputs[i].tensor);
    weft_tensor_free(output.tensor);
    return status == WEFT_OK;
}

/* Each length has position embeddings of its own among its weights. */
static void other_plans_give_way(void **state) {
    (void)state;
    weft_model *model = NULL;
    weft_options *options = NULL;
    weft_session *session = NULL;
    assert_ok(weft_model_load(SOURCE_FOLDER "/tests/exports/encoder-torchscript.onnx", &model));
    assert_ok(weft_session_create(model, NULL, &session));
    assert_true(encodes(session, model, LONGEST_TEXT));
    double prepared = statistic(session, "weights_prepared");
    char limit[32];
    snprintf(limit, sizeof limit, "%.0f", statistic(session, "peak_bytes"));
    weft_session_free(session);

    assert_ok(weft_options_create(&options));
    assert_ok(weft_options_set(options, "memory-limit", limit));
    assert_ok(weft_session_create(model, options, &session));
    for (int run = 0; run < 4; run++)
        assert_true(encodes(session, model, run % 2 ? LONGEST_TEXT : LONGEST_TEXT - 1));
    assert_true(statistic(session, "plans_built") == 2);
    assert_true(statistic(session, "weights_prepared") >= 2 * prepared);
    weft_session_free(session);
    weft_options_free(options);
    weft_model_free(model);
}

static void a_refusal_comes_before_any_weight(void **state) {
    (void)state;
    weft_session *session = NULL;
    assert_ok(create_session("memory-limit", "1K", &session));
    assert_null(features_of(session, 4));
    assert_non_null(strstr(weft_last_error(), "does not fit"));
    assert_true(statistic(session, "peak_bytes") == 0 &&
                statistic(session, "weights_prepared") == 0);
    double value = 0;
    assert_status(weft_session_statistic(session, "peak_bytes:cpu:3", &value), WEFT_BAD_ARGUMENT,
                  "no statistic");
    weft_session_free(session);
}

static void bad_options_are_named(void **state) {
    (void)state;
    static const struct {
        const char *key, *value;
        weft_status status;
        const char *words;
    } cases[] = {
        {"device", "cpu", WEFT_BAD_ARGUMENT, "the options are: devices, threads"},
        {"devices", "cpu:0,cpu:0", WEFT_BAD_ARGUMENT, "\"cpu:0\" is named twice"},
        {"devices", "cpu,", WEFT_BAD_ARGUMENT, "such as cpu, cpu:1 or cuda:0"},
        {"devices", "cpu:x", WEFT_BAD_ARGUMENT, "found \"cpu:x\""},
        {"devices", "cpu,tpu:0", WEFT_DEVICE_ERROR, "\"tpu:0\" is missing"},
        {"threads", "0", WEFT_BAD_ARGUMENT, "threads must be a number from 1"},
        {"streams", "99999999999999999999", WEFT_BAD_ARGUMENT, "streams must be"},
        {"batch-axis", "images", WEFT_BAD_ARGUMENT, "NAME=AXIS"},
        {"batch-axis", "image=0", WEFT_BAD_INPUT, "\"images\" float32 [batch,3,32,32]"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        weft_session *session = (weft_session *)&session;
        assert_status(create_session(cases[i].key, cases[i].value, &session), cases[i].status,
                      cases[i].words);
        assert_null(session);
    }
}

static void bad_bindings_leave_the_session_usable(void **state) {
    (void)state;
    weft_session *session = open_session("cpu");
    weft_tensor *good = NULL;
    weft_tensor *hollow = NULL;
    weft_tensor *unbatched = NULL;
    assert_ok(weft_tensor_create(WEFT_FLOAT32, 4, (int64_t[]){1, 3, 32, 32}, &good));
    assert_ok(weft_tensor_wrap(WEFT_FLOAT32, 4, (int64_t[]){1, 3, 32, 32}, NULL, &hollow));
    assert_ok(weft_tensor_create(WEFT_FLOAT32, 3, (int64_t[]){3, 32, 32}, &unbatched));
    weft_binding twice[] = {{"images", good}, {"images", good}};
    weft_binding outputs[] = {{"features", NULL}, {"features", NULL}, {"feature", NULL}};
    assert_status(weft_session_run(session, NULL, 0, outputs, 1, NULL), WEFT_BAD_INPUT,
                  "missing input \"images\"");
    assert_status(weft_session_run(session, twice, 2, outputs, 1, NULL), WEFT_BAD_INPUT, "twice");
    assert_status(weft_session_run(session, &(weft_binding){"images", hollow}, 1, outputs, 1, NULL),
                  WEFT_BAD_ARGUMENT, "no data");
    assert_status(
        weft_session_run(session, &(weft_binding){"images", unbatched}, 1, outputs, 1, NULL),
        WEFT_BAD_INPUT, "the batch axis is missing");
    assert_status(weft_session_run(session, twice, 1, outputs + 2, 1, NULL), WEFT_BAD_INPUT,
                  "the model's outputs are: \"features\"");
    outputs[1].tensor = unbatched;
    assert_status(weft_session_run(session, twice, 1, outputs, 2, NULL), WEFT_BAD_ARGUMENT,
                  "twice");
    outputs[1].tensor = NULL;
    assert_status(weft_session_run(NULL, twice, 1, outputs, 1, NULL), WEFT_BAD_ARGUMENT,
                  "session is null");
    assert_null(outputs[0].tensor);
    assert_ok(weft_session_run(session, twice, 1, outputs, 2, NULL));
    weft_tensor_free(outputs[0].tensor);
    assert_int_equal(weft_tensor_bytes(outputs[1].tensor), sizeof(float) * FEATURES);
    weft_tensor_free(outputs[1].tensor);
    weft_tensor_free(good);
    weft_tensor_free(hollow);
    weft_tensor_free(unbatched);
    weft_session_free(session);
}

static weft_status run_into(weft_session *session, int64_t count, weft_tensor *result) {
    weft_binding input = {"images", NULL}, output = {"features", result};
    assert_ok(
        weft_tensor_wrap(WEFT_FLOAT32, 4, (int64_t[]){count, 3, 32, 32}, pixels, &input.tensor));
    weft_status status = weft_session_run(session, &input, 1, &output, 1, NULL);
    assert_ptr_equal(output.tensor, result);
    weft_tensor_free(input.tensor);
    return status;
}

static void outputs_go_to_the_callers_tensor(void **state) {
    (void)state;
    static float room[1 + 3 * FEATURES];
    weft_tensor *result = NULL, *integers = NULL;
    assert_ok(weft_tensor_wrap(WEFT_FLOAT32, 1, (int64_t[]){3L * FEATURES}, room + 1, &result));
    assert_ok(weft_tensor_create(WEFT_INT32, 1, (int64_t[]){3L * FEATURES}, &integers));
    const char *const lists[] = {"cpu", "cpu:0,cpu:1"};
    for (int i = 0; i < 2; i++) {
        weft_session *session = open_session(lists[i]);
        for (int64_t count = 2; count <= 3; count++) {
            weft_tensor *expected = features_of(session, count);
            memset(room, 0xff, sizeof room);
            assert_ok(run_into(session, count, result));
            assert_int_equal(weft_tensor_dims(result)[0], count);
            assert_memory_equal(room + 1, weft_tensor_data(expected), weft_tensor_bytes(expected));
            weft_tensor_free(expected);
        }
        assert_status(run_into(session, 4, result), WEFT_BAD_ARGUMENT,
                      "is float32 [4,8,16,16], but its tensor has room for 6144 elements");
        assert_status(run_into(session, 1, integers), WEFT_BAD_ARGUMENT, "elements of int32");
        weft_session_free(session);
    }
    weft_tensor_free(result);
    weft_tensor_free(integers);
}

static void bad_tensors_are_refused(void **state) {
    (void)state;
    weft_tensor *tensor = NULL;
    assert_status(weft_tensor_create(WEFT_FLOAT32, 1, (int64_t[]){-1}, &tensor), WEFT_BAD_ARGUMENT,
                  "the length -1");
    assert_status(weft_tensor_create(WEFT_INT8, 2, (int64_t[]){INT64_MAX, 4}, &tensor),
                  WEFT_BAD_INPUT, "past the limit");
    assert_status(weft_tensor_create(WEFT_UNDEFINED, 0, NULL, &tensor), WEFT_BAD_ARGUMENT, "type");
    assert_status(weft_tensor_wrap(WEFT_FLOAT32, 0, NULL, (char *)pixels + 1, &tensor),
                  WEFT_BAD_ARGUMENT, "aligned to 4 bytes");
    assert_null(tensor);
}

/* As a server does that gives each request its own timeout. */
static void replacing_an_option_takes_no_more_memory(void **state) {
    (void)state;
    weft_options *options = NULL;
    assert_ok(weft_options_create(&options));
    size_t before = mallinfo2().uordblks;
    for (int i = 0; i < 10000; i++)
        assert_ok(weft_options_set(options, "timeout", i % 2 ? "1" : "12.5"));
    assert_in_range(mallinfo2().uordblks - before, 0, 8192);
    weft_options_free(options);
}

int main(void) {
    for (size_t i = 0; i < sizeof pixels / sizeof *pixels; i++)
        pixels[i] = (float)(i * 7919 % 251) / 125 - 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ports_describe_the_model),
        cmocka_unit_test(results_outlive_their_session),
        cmocka_unit_test(new_shapes_prepare_no_weight),
        cmocka_unit_test(threads_share_a_session),
        cmocka_unit_test(a_limit_holds_while_shapes_change),
        cmocka_unit_test(other_plans_give_way),
        cmocka_unit_test(a_refusal_comes_before_any_weight),
        cmocka_unit_test(bad_options_are_named),
        cmocka_unit_test(replacing_an_option_takes_no_more_memory),
        cmocka_unit_test(bad_bindings_leave_the_session_usable),
        cmocka_unit_test(outputs_go_to_the_callers_tensor),
        cmocka_unit_test(bad_tensors_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
