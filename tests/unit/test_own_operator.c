/* A user's operator through the C API. It takes the place of the adder's Add. */
#include "tests/unit/embedding.h"
#include "tests/unit/thread_ranks.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 5, RANKS = 3 };

typedef enum {
    SOUND,
    LEAVES_ROWS_OPEN,
    FAILS_TO_INFER,
    FAILS_TO_COMPUTE,
    FAILS_SILENTLY,
    DECLARES_NOTHING,
    COMPUTES_NOTHING,
    GIVES_ANOTHER_SHAPE,
    GIVES_NO_SHAPE,
    DECLARES_TOO_LATE,
    DECLARES_TOO_MANY,
} Conduct;

typedef struct {
    Conduct conduct;
    atomic_int computed, released;
} Doubler;

static weft_status infer(void *context, weft_call *call) {
    Conduct conduct = ((Doubler *)context)->conduct;
    const weft_tensor *x = weft_call_input(call, 0);
    if (conduct == FAILS_TO_INFER || weft_tensor_data(x) || weft_call_input(call, 2) ||
        weft_call_attribute(call, "alpha") || weft_call_opset(call) != 17 ||
        strcmp(weft_call_node_name(call), "y") != 0)
        return weft_fail(WEFT_UNSUPPORTED, "not with these inputs");
    bool is_open = conduct == LEAVES_ROWS_OPEN || conduct == GIVES_NO_SHAPE;
    int64_t dims[] = {is_open ? -1 : weft_tensor_dims(x)[0], WIDTH};
    return conduct == DECLARES_NOTHING
               ? WEFT_OK
               : weft_call_declare_output(call, conduct == DECLARES_TOO_MANY, WEFT_FLOAT32, 2,
                                          dims);
}

/* x + 2 * w */
static weft_status compute(void *context, weft_call *call) {
    Doubler *doubler = context;
    Conduct conduct = doubler->conduct;
    doubler->computed++;
    const weft_tensor *x = weft_call_input(call, 0);
    int64_t dims[] = {weft_tensor_dims(x)[0], WIDTH + (conduct == GIVES_ANOTHER_SHAPE)};
    if (conduct == FAILS_TO_COMPUTE)
        return weft_fail(WEFT_BAD_INPUT, "a value is too large");
    if (conduct == FAILS_SILENTLY || conduct == COMPUTES_NOTHING)
        return conduct == FAILS_SILENTLY ? WEFT_RANK_LOST : WEFT_OK;
    if (conduct == DECLARES_TOO_LATE)
        return weft_call_declare_output(call, 0, WEFT_FLOAT32, 2, dims);
    weft_tensor *y;
    weft_status status = weft_call_output(call, 0, conduct == GIVES_NO_SHAPE ? NULL : dims, &y);
    const float *given = weft_tensor_data(x), *w = weft_tensor_data(weft_call_input(call, 1));
    for (int64_t i = 0; status == WEFT_OK && i < dims[0] * WIDTH; i++)
        ((float *)weft_tensor_data(y))[i] += given[i] + 2 * w[i % WIDTH];
    return status;
}

static void release(void *context) {
    ((Doubler *)context)->released++;
}

static weft_model *load_adder(void) {
    weft_file file = adder_file(NULL);
    weft_model *model;
    expect_ok(weft_model_load_memory(&file, 1, NULL, &model));
    free((void *)file.data);
    return model;
}

static weft_model *model_with(Doubler *doubler) {
    weft_operator definition = {sizeof definition, NULL, "Add", doubler, infer, compute, release};
    weft_model *adder = load_adder(), *model;
    expect_ok(weft_model_with_operator(adder, &definition, &model));
    weft_model_free(adder);
    return model;
}

static weft_session *session_with(Doubler *doubler, const char *devices) {
    weft_model *model = model_with(doubler);
    weft_options *options = OPTIONS("devices", devices, "verify", "1");
    weft_session *session;
    expect_ok(weft_session_create(model, options, &session));
    weft_options_free(options);
    weft_model_free(model);
    return session;
}

static weft_status run_rows(weft_session *session, int64_t rows) {
    weft_binding x = {"x", filled_rows(rows, 3)}, y = {"y"};
    weft_status status = weft_session_run(session, &x, 1, &y, 1, NULL);
    if (status == WEFT_OK && !is_sum(y.tensor, rows, 3, 2))
        status = weft_fail(WEFT_INTERNAL_ERROR, "the result is wrong");
    weft_tensor_free(x.tensor);
    weft_tensor_free(y.tensor);
    return status;
}

static void it_is_computed_once_for_each_run_and_released_last(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        Doubler doubler = {variant % 2 ? SOUND : LEAVES_ROWS_OPEN};
        weft_session *session = session_with(&doubler, variant / 2 ? "cpu" : "cpu:0,cpu:1");
        for (int rows = ROWS; rows >= 0; rows--)
            expect_ok(run_rows(session, rows));
        assert_int_equal(doubler.computed, ROWS + 1);
        assert_int_equal(doubler.released, 0);
        weft_session_free(session);
        assert_int_equal(doubler.released, 1);
    }
}

static void a_fault_names_the_node_and_leaves_the_session_usable(void **state) {
    (void)state;
    static const struct {
        Conduct conduct;
        weft_status status;
        const char *words;
    } faults[] = {
        {FAILS_TO_INFER, WEFT_UNSUPPORTED, "its infer failed: not with these inputs"},
        {FAILS_TO_COMPUTE, WEFT_BAD_INPUT, "its compute failed: a value is too large"},
        {FAILS_SILENTLY, WEFT_BAD_ARGUMENT, "its compute failed"},
        {DECLARES_NOTHING, WEFT_BAD_ARGUMENT, "has not declared output 0"},
        {COMPUTES_NOTHING, WEFT_BAD_ARGUMENT, "has not asked for output 0"},
        {GIVES_ANOTHER_SHAPE, WEFT_BAD_INPUT, "output 0 of shape [5,4096], found [5,4097]"},
        {GIVES_NO_SHAPE, WEFT_BAD_ARGUMENT, "output 0 needs dims"},
        {DECLARES_TOO_LATE, WEFT_BAD_ARGUMENT, "is for the callback infer"},
        {DECLARES_TOO_MANY, WEFT_BAD_ARGUMENT, "no output 1"},
    };
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        Doubler doubler = {faults[i].conduct};
        weft_session *session = session_with(&doubler, "cpu:0,cpu:1");
        expect_status(run_rows(session, ROWS), faults[i].status, faults[i].words);
        assert_non_null(strstr(weft_last_error(), "node \"y\" (Add): "));
        doubler.conduct = SOUND;
        expect_ok(run_rows(session, ROWS));
        weft_session_free(session);
    }
}

static void a_bad_definition_is_refused_and_not_released(void **state) {
    (void)state;
    Doubler doubler = {SOUND};
    const weft_operator definitions[] = {
        {0, "", "Add", &doubler, infer, compute, release},
        {sizeof(weft_operator), "", NULL, &doubler, infer, compute, release},
        {sizeof(weft_operator), "", "Add", &doubler, NULL, compute, release},
        {sizeof(weft_operator), "weft", "Add", &doubler, infer, compute, release},
    };
    weft_model *adder = load_adder(), *model = adder;
    for (size_t i = 0; i < sizeof definitions / sizeof *definitions; i++) {
        expect_status(weft_model_with_operator(adder, &definitions[i], &model), WEFT_BAD_ARGUMENT,
                      i < 3 ? "an operator needs" : "is weft's own");
        assert_null(model);
    }
    weft_model_free(adder);
    assert_int_equal(doubler.released, 0);
}

static void run_on_rank(Rank *rank, void *model) {
    weft_session *session;
    if (rank_did(rank, weft_session_create_on_ranks(model, &rank->communicator, NULL, &session)))
        rank_did(rank, run_rows(session, ROWS));
    weft_session_free(session);
}

static void one_rank_computes_and_all_learn_the_outcome(void **state) {
    (void)state;
    for (Conduct conduct = SOUND; conduct <= FAILS_TO_COMPUTE; conduct++) {
        Doubler doubler = {conduct};
        weft_model *model = model_with(&doubler);
        Rank ranks[RANKS];
        run_ranks(ranks, RANKS, run_on_rank, model);
        if (conduct >= FAILS_TO_INFER) {
            assert_ranks(ranks, RANKS,
                         conduct == FAILS_TO_INFER ? WEFT_UNSUPPORTED : WEFT_BAD_INPUT,
                         "node \"y\" (Add): its ");
        } else {
            assert_ranks(ranks, RANKS, WEFT_OK, "");
            assert_int_equal(doubler.computed, 1);
        }
        weft_model_free(model);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_computed_once_for_each_run_and_released_last),
        cmocka_unit_test(a_fault_names_the_node_and_leaves_the_session_usable),
        cmocka_unit_test(a_bad_definition_is_refused_and_not_released),
        cmocka_unit_test(one_rank_computes_and_all_learn_the_outcome),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
