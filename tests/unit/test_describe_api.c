/* What weft_model_describe and weft_session_describe do that the command cannot show. */
#include <weft.h>

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* "images" [batch,3,32,32] -> "features" [batch,8,16,16] */
#define MODEL SOURCE_FOLDER "/tests/cases/quantized/model.onnx"

typedef struct {
    weft_model *model;
    weft_session *session;
    weft_binding input;
} Fixture;

static int set_up(void **state) {
    static Fixture fixture = {.input.name = "images"};
    *state = &fixture;
    return weft_model_load(MODEL, &fixture.model) ||
           weft_session_create(fixture.model, NULL, &fixture.session) ||
           weft_tensor_wrap(WEFT_FLOAT32, 4, (int64_t[]){5, 3, 32, 32}, NULL,
                            &fixture.input.tensor);
}

static int tear_down(void **state) {
    Fixture *fixture = *state;
    weft_tensor_free(fixture->input.tensor);
    weft_session_free(fixture->session);
    weft_model_free(fixture->model);
    return 0;
}

static void shapes_follow_from_the_inputs_that_are_given(void **state) {
    const Fixture *fixture = *state;
    char *json;
    assert_int_equal(weft_model_describe(fixture->model, &fixture->input, 1, NULL, &json), WEFT_OK);
    assert_non_null(strstr(json, "\"shape\":[5,8,16,16]"));
    assert_non_null(strstr(json, "\"unknown_nodes\":0"));
    weft_text_free(json);

    assert_int_equal(weft_model_describe(fixture->model, NULL, 0, NULL, &json), WEFT_OK);
    assert_non_null(strstr(json, "\"shape\":[\"batch\",8,16,16]"));
    assert_non_null(strstr(json, "\"flops\":0,"));
    assert_null(strstr(json, "\"unknown_nodes\":0"));
    weft_text_free(json);
}

static void a_plan_is_described_without_its_weights(void **state) {
    const Fixture *fixture = *state;
    char *json;
    assert_int_equal(weft_session_describe(fixture->session, &fixture->input, 1, NULL, &json),
                     WEFT_OK);
    assert_non_null(strstr(json, "\"stage\":\"plan\""));
    assert_null(strstr(json, "\"weight_bytes\":0"));
    weft_text_free(json);
    double prepared = -1;
    weft_session_statistic(fixture->session, "weights_prepared", &prepared);
    assert_true(prepared == 0);
}

static void assert_refused(weft_status status, char *const *json, const char *words) {
    assert_int_not_equal(status, WEFT_OK);
    assert_null(*json);
    assert_non_null(strstr(weft_last_error(), words));
}

static void bad_arguments_are_named(void **state) {
    const Fixture *fixture = *state;
    weft_binding stranger = {"pictures", fixture->input.tensor}, empty = {"images"};
    char *json = "";
    assert_refused(weft_model_describe(NULL, NULL, 0, NULL, &json), &json, "model is null");
    assert_refused(weft_model_describe(fixture->model, NULL, 1, NULL, &json), &json, "inputs");
    assert_refused(weft_model_describe(fixture->model, &stranger, 1, NULL, &json), &json,
                   "no input \"pictures\"");
    assert_refused(weft_model_describe(fixture->model, &empty, 1, NULL, &json), &json, "no data");
    assert_refused(weft_session_describe(NULL, NULL, 0, NULL, &json), &json,
                   "weft_session_describe: session is null");
    assert_refused(weft_session_describe(fixture->session, NULL, 0, NULL, &json), &json, "missing");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_follow_from_the_inputs_that_are_given),
        cmocka_unit_test(a_plan_is_described_without_its_weights),
        cmocka_unit_test(bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
