/* Times the planning for new sequence lengths, in a model whose inputs are all int64 [batch,
 * length].
 *
 *     replan MODEL DEVICES BATCH */
#include <weft.h>

#include <stdio.h>
#include <stdlib.h>

enum { MAX_INPUTS = 8, FIRST_LENGTH = 8, LENGTH_STEP = 12, LENGTHS = 31 };

static weft_status run_once(const weft_model *model, weft_session *session, int64_t batch,
                            int64_t length) {
    weft_binding inputs[MAX_INPUTS] = {{NULL, NULL}};
    size_t count = 0;
    weft_status status = WEFT_OK;
    for (; !status && count < MAX_INPUTS && count < weft_model_input_count(model); count++) {
        inputs[count].name = weft_port_name(weft_model_input(model, count));
        status =
            weft_tensor_create(WEFT_INT64, 2, (int64_t[]){batch, length}, &inputs[count].tensor);
    }
    status = status ? status : weft_session_run(session, inputs, count, NULL, 0, NULL);
    for (size_t i = 0; i < count; i++)
        weft_tensor_free(inputs[i].tensor);
    return status;
}

static int compare(const void *a, const void *b) {
    double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

static weft_status measure(const weft_model *model, weft_session *session, int64_t batch) {
    double times[LENGTHS];
    double packed_before = 0;
    double packed_after = 0;
    weft_status status = run_once(model, session, batch, FIRST_LENGTH);
    weft_session_statistic(session, "weights_packed", &packed_before);
    for (int i = 0; i < LENGTHS && !status; i++) {
        status = run_once(model, session, batch, FIRST_LENGTH + (i + 1) * LENGTH_STEP);
        weft_session_statistic(session, "plan_ms", &times[i]);
    }
    if (status)
        return status;
    weft_session_statistic(session, "weights_packed", &packed_after);
    qsort(times, LENGTHS, sizeof *times, compare);
    printf("%d new lengths: median %.2f ms, longest %.2f ms, %.0f weights packed again\n", LENGTHS,
           times[LENGTHS / 2], times[LENGTHS - 1], packed_after - packed_before);
    return WEFT_OK;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        (void)fputs("Usage: replan MODEL DEVICES BATCH\n", stderr);
        return 2;
    }
    weft_model *model = NULL;
    weft_options *options = NULL;
    weft_session *session = NULL;
    int failed = weft_model_load(argv[1], &model) || weft_options_create(&options) ||
                 weft_options_set(options, "devices", argv[2]) ||
                 weft_session_create(model, options, &session) ||
                 measure(model, session, strtoll(argv[3], NULL, 10));
    if (failed)
        (void)fprintf(stderr, "replan: %s\n", weft_last_error());
    weft_session_free(session);
    weft_options_free(options);
    weft_model_free(model);
    return failed;
}
