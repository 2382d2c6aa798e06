/* A plan that is specialized on the contents of an input serves only those contents. */
#include "api/weft.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

/* y = ReduceSum(x, axes) in opset 13, for a float32 x and int64 axes of open shapes. */
static const char model_bytes[] = "\x08\x08"         /* IR 8 */
                                  "\x42\x02\x10\x0d" /* opset */
                                  "\x3a\x37"         /* graph */
                                  "\x0a\x17\x0a\x01x\x0a\x04\x61xes\x12\x01y\x22\x09ReduceSum"
                                  "\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01"       /* x */
                                  "\x5a\x0c\x0a\x04\x61xes\x12\x04\x0a\x02\x08\x07" /* axes */
                                  "\x62\x03\x0a\x01y";                              /* y */

static int open_session(void **state) {
    char path[] = "reduce_sum_XXXXXX";
    int file = mkstemp(path);
    assert_int_equal(write(file, model_bytes, sizeof model_bytes - 1), sizeof model_bytes - 1);
    close(file);
    weft_model *model = NULL;
    weft_status status = weft_model_load(path, &model);
    unlink(path);
    assert_int_equal(status, WEFT_OK);
    assert_int_equal(weft_session_create(model, NULL, (weft_session **)state), WEFT_OK);
    weft_model_free(model);
    return 0;
}

static int close_session(void **state) {
    weft_session_free(*state);
    return 0;
}

/* Sums [[first, 2], [3, 4]] along the axis. */
static weft_status sum(weft_session *session, float first, int64_t axis, float sums[2]) {
    float x[] = {first, 2, 3, 4};
    weft_binding inputs[] = {{"x"}, {"axes"}}, output = {"y"};
    assert_false(weft_tensor_wrap(WEFT_FLOAT32, 2, (int64_t[]){2, 2}, x, &inputs[0].tensor));
    assert_false(weft_tensor_wrap(WEFT_INT64, 1, (int64_t[]){1}, &axis, &inputs[1].tensor));
    weft_status status = weft_session_run(session, inputs, 2, &output, 1, NULL);
    if (status == WEFT_OK) {
        assert_int_equal(weft_tensor_bytes(output.tensor), 2 * sizeof *sums);
        memcpy(sums, weft_tensor_data(output.tensor), 2 * sizeof *sums);
    }
    weft_tensor_free(inputs[0].tensor);
    weft_tensor_free(inputs[1].tensor);
    weft_tensor_free(output.tensor);
    return status;
}

static void assert_sums(weft_session *session, float first, int64_t axis, const float wanted[2]) {
    float sums[2];
    assert_int_equal(sum(session, first, axis, sums), WEFT_OK);
    assert_memory_equal(sums, wanted, sizeof sums);
}

static void only_the_axes_are_bound(void **state) {
    assert_sums(*state, 1, 0, (float[]){4, 6});
    assert_sums(*state, 1, 1, (float[]){3, 7});
    assert_sums(*state, 10, 0, (float[]){13, 6});
    double plans = 0;
    assert_int_equal(weft_session_statistic(*state, "plans_built", &plans), WEFT_OK);
    assert_true(plans == 2);
}

static void bad_contents_leave_the_session_usable(void **state) {
    assert_int_not_equal(sum(*state, 1, 2, (float[2]){0}), WEFT_OK);
    assert_non_null(strstr(weft_last_error(), "node \"y\" (ReduceSum): axis 2 is out of range"));
    assert_sums(*state, 1, -1, (float[]){3, 7});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(only_the_axes_are_bound, open_session, close_session),
        cmocka_unit_test_setup_teardown(bad_contents_leave_the_session_usable, open_session,
                                        close_session),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
