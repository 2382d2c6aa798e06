/* weft_compare and the accuracy budget as a program sees them, also where ranks feed shares. */
#include "tests/unit/thread_ranks.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* "images" [batch,3,height,width] -> "linear" [batch,5] */
#define MODEL SOURCE_FOLDER "/tests/exports/classifier-dynamo.onnx"

enum { SIDE = 16, PICTURE = 3 * SIDE * SIDE, SAMPLES = 7, BATCH = 4, RANKS = 3 };

static float pixels[SAMPLES * PICTURE];
static weft_model *original, *quantized;

typedef struct {
    int rank, ranks;     /* it gives this rank's share of each batch */
    const char *cancels; /* the pass whose purpose begins so */
    int64_t position;
    weft_binding input;
} Pictures;

static weft_status rewind_pictures(void *context, const char *purpose) {
    Pictures *pictures = context;
    pictures->position = 0;
    bool cancels =
        pictures->cancels && strncmp(purpose, pictures->cancels, strlen(pictures->cancels)) == 0;
    return cancels ? weft_fail(WEFT_CANCELLED, purpose) : WEFT_OK;
}

/* The shares are uneven, and the first rank's is empty. */
static weft_status next_pictures(void *context, weft_batch *batch) {
    Pictures *pictures = context;
    weft_tensor_free(pictures->input.tensor);
    pictures->input = (weft_binding){"images", NULL};
    int64_t left = SAMPLES - pictures->position, count = left < BATCH ? left : BATCH;
    if (count == 0)
        return WEFT_OK;
    int64_t rank = pictures->rank, whole = (int64_t)pictures->ranks * pictures->ranks;
    int64_t first = count * rank * rank / whole, end = count * (rank + 1) * (rank + 1) / whole;
    float *data = pixels + (pictures->position + first) * PICTURE;
    pictures->position += count;
    *batch = (weft_batch){&pictures->input, 1};
    return weft_tensor_wrap(WEFT_FLOAT32, 4, (int64_t[]){end - first, 3, SIDE, SIDE}, data,
                            &pictures->input.tensor);
}

/* With `min_snr` it quantizes, and else it compares. */
static weft_status examine(Pictures pictures, const weft_communicator *communicator,
                           const char *min_snr, weft_report **report) {
    const char *const settings[][2] = {{"devices", "cpu"},
                                       {"threads", "1"},
                                       {"layer-samples", "6"},
                                       {"feed", communicator ? "share" : NULL},
                                       {"batch-axis", communicator ? "images=0" : NULL},
                                       {"min-snr", min_snr}};
    weft_options *options = NULL;
    weft_status status = weft_options_create(&options);
    for (size_t i = 0; status == WEFT_OK && i < sizeof settings / sizeof *settings; i++)
        if (settings[i][1])
            status = weft_options_set(options, settings[i][0], settings[i][1]);
    weft_data data = {sizeof data, &pictures, rewind_pictures, next_pictures};
    weft_model *made = NULL;
    if (status == WEFT_OK)
        status = min_snr ? weft_quantize(original, &data, communicator, options, &made, report)
                         : weft_compare(original, quantized, &data, communicator, options, report);
    weft_model_free(made);
    weft_tensor_free(pictures.input.tensor);
    weft_options_free(options);
    return status;
}

static const char BUDGET[] = "55";

static void the_report_has_typed_rows(void **state) {
    (void)state;
    weft_report *report = NULL;
    assert_int_equal(examine((Pictures){0, 1}, NULL, NULL, &report), WEFT_OK);
    size_t count = weft_report_difference_count(report);
    const weft_difference *last = weft_report_difference(report, count - 1);
    assert_string_equal(last->name, "linear");
    assert_true(last->is_output && last->diverges && last->elements == (int64_t)SAMPLES * 5);
    assert_true(last->snr_db > 20 && last->top_class_agreement > 0.5);
    assert_true(count > 1 && isnan(weft_report_difference(report, 0)->top_class_agreement));
    assert_null(weft_report_difference(report, count));
    assert_true(weft_report_layer_harm(report, 0)->snr_db <
                weft_report_layer_harm(report, 1)->snr_db);
    assert_null(weft_report_layer_harm(report, weft_report_layer_harm_count(report)));
    weft_report_free(report);
    assert_int_equal(weft_report_difference_count(NULL) + weft_report_layer_harm_count(NULL), 0);

    assert_int_equal(examine((Pictures){0, 1}, NULL, BUDGET, &report), WEFT_OK);
    assert_true(weft_report_layer_harm(report, 0)->kept_float);
    assert_false(
        weft_report_layer_harm(report, weft_report_layer_harm_count(report) - 1)->kept_float);
    weft_report_free(report);
}

static void every_pass_can_be_cancelled(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"outputs"},         {"tensors"},
                                           {"reference"},       {"layer 2 of "},
                                           {"layer 2", BUDGET}, {"budget, trial 2", BUDGET}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        weft_report *report = NULL;
        assert_int_equal(examine((Pictures){0, 1, cases[i][0]}, NULL, cases[i][1], &report),
                         WEFT_CANCELLED);
        assert_non_null(strstr(weft_last_error(), cases[i][0]));
        assert_null(report);
    }
    assert_int_equal(examine((Pictures){0, 1}, NULL, NULL, NULL), WEFT_BAD_ARGUMENT);
}

typedef struct {
    const char *min_snr;
    const char *cancels; /* on the last rank alone */
    weft_report *reports[RANKS];
} Team;

static void examine_share(Rank *rank, void *context) {
    Team *team = context;
    Pictures pictures = {rank->rank, RANKS, rank->rank == RANKS - 1 ? team->cancels : NULL};
    rank_did(rank,
             examine(pictures, &rank->communicator, team->min_snr, &team->reports[rank->rank]));
}

static void assert_same_rows(const weft_report *found, const weft_report *expected) {
    assert_int_equal(weft_report_layer_harm_count(found), weft_report_layer_harm_count(expected));
    for (size_t i = 0; i < weft_report_layer_harm_count(expected); i++) {
        const weft_layer_harm *a = weft_report_layer_harm(found, i),
                              *b = weft_report_layer_harm(expected, i);
        assert_string_equal(a->name, b->name);
        assert_true(a->snr_db == b->snr_db && a->kept_float == b->kept_float);
    }
    assert_int_equal(weft_report_difference_count(found), weft_report_difference_count(expected));
    for (size_t i = 0; i < weft_report_difference_count(expected); i++) {
        const weft_difference *a = weft_report_difference(found, i),
                              *b = weft_report_difference(expected, i);
        assert_true(a->elements == b->elements && a->largest_error == b->largest_error);
        assert_float_equal(a->snr_db, b->snr_db, 1e-3);
    }
}

static void shares_find_what_one_process_finds(void **state) {
    (void)state;
    Rank ranks[RANKS];
    for (int quantizes = 0; quantizes < 2; quantizes++) {
        Team team = {quantizes ? BUDGET : NULL};
        weft_report *alone = NULL;
        assert_int_equal(examine((Pictures){0, 1}, NULL, team.min_snr, &alone), WEFT_OK);
        run_ranks(ranks, RANKS, examine_share, &team);
        assert_ranks(ranks, RANKS, WEFT_OK, "");
        for (int rank = 0; rank < RANKS; rank++) {
            assert_same_rows(team.reports[rank], alone);
            weft_report_free(team.reports[rank]);
        }
        weft_report_free(alone);
    }
    run_ranks(ranks, RANKS, examine_share, &(Team){.cancels = "layer 2"});
    assert_ranks(ranks, RANKS, WEFT_CANCELLED, "layer 2");
}

int main(void) {
    for (int i = 0; i < SAMPLES * PICTURE; i++)
        pixels[i] = sinf((float)i * (float)i / 1000);
    Pictures pictures = {0, 1};
    weft_data data = {sizeof data, &pictures, rewind_pictures, next_pictures};
    if (weft_model_load(MODEL, &original) != WEFT_OK ||
        weft_quantize(original, &data, NULL, NULL, &quantized, NULL) != WEFT_OK)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_report_has_typed_rows),
        cmocka_unit_test(every_pass_can_be_cancelled),
        cmocka_unit_test(shares_find_what_one_process_finds),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    weft_model_free(original);
    weft_model_free(quantized);
    return failures;
}
