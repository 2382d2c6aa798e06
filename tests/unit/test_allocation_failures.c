/* Fails the allocations of a job one at a time, and then all from that one on. The call that meets
 * the failure must say that memory ran out, or do without. Repeated on the same handles, it must
 * succeed; the job must end with its usual results, and hold nothing afterwards.
 *
 * WEFT_SWEEP=1 takes every allocation. Otherwise they are taken at a stride, with the first one
 * from each place in the code. */
#include "graph/descriptor.h"
#include "tests/unit/embedding.h"
#include "tests/unit/failing_allocator.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IN_TESTS(file) SOURCE_FOLDER "/tests/" file
#define CLASSIFIER IN_TESTS("exports/classifier-dynamo.onnx")

enum { MOST_PORTS = 8, BATCH = 2, OPEN_LENGTH = 8, STRIDES = IS_SANITIZED ? 4 : 8 };

typedef struct Job {
    const char *name;
    void (*work)(struct Job *job);
    const char *path, *devices;

    long doomed;
    weft_model *model;
    weft_binding inputs[MOST_PORTS];
    size_t input_count;
    bool is_read; /* the one batch of a pass */
    Hash results;
} Job;

static bool has_failed(const Job *job, weft_status status, const char *call) {
    bool says_why = status == WEFT_OUT_OF_MEMORY ||
                    (status == WEFT_DEVICE_ERROR && strstr(weft_last_error(), "cannot start"));
    if (status != WEFT_OK && (!stop_failing() || !says_why))
        fail_msg("allocation %ld: %s gives status %d, \"%s\"", job->doomed, call, status,
                 weft_last_error());
    return status != WEFT_OK;
}

#define PERSIST(job, call) \
    do {                   \
    } while (has_failed(job, call, #call))

static void set_option(const Job *job, weft_options *options, const char *key, const char *value) {
    PERSIST(job, weft_options_set(options, key, value));
}

static weft_options *make_options(const Job *job) {
    weft_options *options = NULL;
    PERSIST(job, weft_options_create(&options));
    set_option(job, options, "devices", job->devices);
    set_option(job, options, "threads", "2");
    return options;
}

/* Integers are 0, which is a valid index. */
static void add_input(Job *job, const weft_port *port) {
    int64_t dims[MAX_RANK] = {BATCH};
    bool is_labels = weft_port_type(port) == WEFT_UNDEFINED;
    weft_type type = is_labels ? WEFT_INT64 : weft_port_type(port);
    size_t rank = is_labels ? 1 : (size_t)weft_port_rank(port);
    for (int64_t axis = 0; axis < weft_port_rank(port); axis++) {
        int64_t declared = weft_port_dim(port, (size_t)axis);
        dims[axis] = declared >= 0 ? declared : axis == 0 ? BATCH : OPEN_LENGTH;
    }
    weft_tensor *tensor = NULL;
    PERSIST(job, weft_tensor_create(type, rank, dims, &tensor));
    float *elements = type == WEFT_FLOAT32 ? weft_tensor_data(tensor) : NULL;
    for (size_t i = 0; elements && i < weft_tensor_bytes(tensor) / sizeof *elements; i++)
        elements[i] = (float)(i * 7 % 16) / 16;
    job->inputs[job->input_count++] = (weft_binding){weft_port_name(port), tensor};
}

static void add_inputs(Job *job, const weft_model *signature) {
    for (size_t i = 0; i < weft_model_input_count(signature); i++)
        add_input(job, weft_model_input(signature, i));
}

static void keep_result(Job *job, weft_tensor *tensor) {
    hash_bytes(&job->results, weft_tensor_data(tensor), weft_tensor_bytes(tensor));
    weft_tensor_free(tensor);
}

static void keep_file(Job *job, const weft_model *model) {
    char path[] = "/tmp/weft-XXXXXX", block[4096];
    close(mkstemp(path));
    PERSIST(job, weft_model_save(model, path, NULL));
    FILE *file = fopen(path, "rb");
    unlink(path);
    assert_non_null(file);
    for (size_t size = 1; size > 0; hash_bytes(&job->results, block, size))
        size = fread(block, 1, sizeof block, file);
    fclose(file);
}

/* ---- Jobs ---- */

static void run(Job *job) {
    add_inputs(job, job->model);
    weft_options *options = make_options(job);
    weft_session *session = NULL;
    PERSIST(job, weft_session_create(job->model, options, &session));
    weft_binding outputs[MOST_PORTS];
    size_t count = weft_model_output_count(job->model);
    for (size_t i = 0; i < count; i++)
        outputs[i] = (weft_binding){weft_port_name(weft_model_output(job->model, i))};
    PERSIST(job, weft_session_run(session, job->inputs, job->input_count, outputs, count, NULL));
    for (size_t i = 0; i < count; i++)
        keep_result(job, outputs[i].tensor);
    weft_session_free(session);
    weft_options_free(options);
}

static weft_status rewind_data(void *context, const char *purpose) {
    (void)purpose;
    ((Job *)context)->is_read = false;
    return WEFT_OK;
}

static weft_status next_batch(void *context, weft_batch *batch) {
    Job *job = context;
    *batch = (weft_batch){job->inputs, job->is_read ? 0 : job->input_count};
    job->is_read = true;
    return WEFT_OK;
}

static void quantize(Job *job) {
    add_inputs(job, job->model);
    weft_options *options = make_options(job);
    set_option(job, options, "method", "percentile");
    weft_data data = {sizeof data, job, rewind_data, next_batch};
    weft_model *quantized = NULL;
    weft_report *report = NULL;
    PERSIST(job, weft_quantize(job->model, &data, NULL, options, &quantized, &report));
    keep_file(job, quantized);
    weft_report_free(report);
    weft_model_free(quantized);
    weft_options_free(options);
}

static void train(Job *job) {
    weft_options *options = make_options(job);
    set_option(job, options, "loss", "cross-entropy:labels");
    set_option(job, options, "lr", "0.1");
    weft_trainer *trainer = NULL;
    PERSIST(job, weft_trainer_create(job->model, NULL, NULL, options, &trainer));
    add_inputs(job, weft_trainer_signature(trainer));
    PERSIST(job, weft_trainer_backward(trainer, job->inputs, job->input_count, NULL));
    PERSIST(job, weft_trainer_update(trainer));
    weft_model *trained = NULL;
    PERSIST(job, weft_trainer_export(trainer, &trained));
    keep_file(job, trained);
    weft_model_free(trained);
    weft_trainer_free(trainer);
    weft_options_free(options);
}

/* ---- The sweep ---- */

static Hash try_job(Job job, long doomed, bool lasts) {
    job.doomed = doomed;
    long held_before = allocations_held();
    fail_allocation(doomed, lasts);
    PERSIST(&job, weft_model_load(job.path, &job.model));
    job.work(&job);
    for (size_t i = 0; i < job.input_count; i++)
        weft_tensor_free(job.inputs[i].tensor);
    weft_model_free(job.model);
    stop_failing();
    if (allocations_held() != held_before)
        fail_msg("allocation %ld: %ld are not freed", doomed, allocations_held() - held_before);
    return job.results;
}

static void survives_each_failure(void **state) {
    const Job *job = *state;
    Hash usual = try_job(*job, NO_ALLOCATION, false);
    long count = allocations_made();
    assert_true(count > STRIDES);
    long stride = getenv("WEFT_SWEEP") ? 1 : count / STRIDES, tried = 0;
    for (long doomed = 0; doomed < count; doomed++) {
        bool is_on_stride = doomed % stride == stride / 2;
        if (!is_on_stride && (IS_SANITIZED || !is_first_of_its_place(doomed)))
            continue;
        tried++;
        for (int lasts = 0; lasts <= is_on_stride; lasts++)
            if (!hash_equal(try_job(*job, doomed, lasts), usual))
                fail_msg("allocation %ld: the results are not the usual ones", doomed);
    }
    print_message("%ld of %ld allocations have failed\n", tried, count);
}

/* The argument is a glob for the jobs' names. */
int main(int argc, char **argv) {
    static Job jobs[] = {
        {"run on one device", run, CLASSIFIER, "cpu"},
        {"run integers on two devices", run, IN_TESTS("cases/quantized/model.onnx"), "cpu:0,cpu:1"},
        {"run routed rows on two devices", run, IN_TESTS("cases/rois/model.onnx"), "cpu:0,cpu:1"},
        {"quantize on one device", quantize, CLASSIFIER, "cpu"},
        {"quantize on two devices", quantize, CLASSIFIER, "cpu:0,cpu:1"},
        {"train on one device", train, CLASSIFIER, "cpu"},
        {"train on two devices", train, CLASSIFIER, "cpu:0,cpu:1"},
    };
    struct CMUnitTest tests[COUNT_OF(jobs)];
    for (int i = 0; i < COUNT_OF(jobs); i++)
        tests[i] = (struct CMUnitTest){jobs[i].name, survives_each_failure, NULL, NULL, &jobs[i]};
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
