/* A program that keeps its tensors on a GPU, and works on a stream of its own. */
#include "kernels/cuda/driver.h"

#include <weft.h>

#include <dlpack/dlpack.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define MODEL SOURCE_FOLDER "/tests/exports/classifier-dynamo.onnx"

enum { SAMPLES = 3, PICTURE = 3 * 32 * 32, ROOM = 4096 };

#define assert_ok(call) assert_status(call, WEFT_OK, "")
#define assert_driver(function, ...) assert_int_equal(driver.function(__VA_ARGS__), CUDA_SUCCESS)

static void assert_status(weft_status found, weft_status wanted, const char *words) {
    if (found != wanted || (found != WEFT_OK && !strstr(weft_last_error(), words)))
        fail_msg("status %d, \"%s\"", found, weft_last_error());
}

typedef struct {
    weft_model *model;
    CUdevice device;
    CUcontext context;
    CUstream stream;
    float *pixels, *scores; /* pinned */
    CUdeviceptr gpu_pixels, gpu_scores;
} Program;

static Program program;
static const int64_t dims[] = {SAMPLES, 3, 32, 32};

static void *address(CUdeviceptr pointer) {
    void *result;
    memcpy((void *)&result, &pointer, sizeof result);
    return result;
}

static int start_program(void **state) {
    (void)state;
    Error error;
    assert_true(driver_load(&error));
    assert_ok(weft_model_load(MODEL, &program.model));
    assert_driver(cuDeviceGet, &program.device, 0);
    assert_driver(cuDevicePrimaryCtxRetain, &program.context, program.device);
    assert_driver(cuCtxSetCurrent, program.context);
    assert_driver(cuStreamCreateWithPriority, &program.stream, CU_STREAM_NON_BLOCKING, 0);
    assert_driver(cuMemHostAlloc, (void **)&program.pixels, sizeof(float[SAMPLES][PICTURE]), 0);
    assert_driver(cuMemHostAlloc, (void **)&program.scores, sizeof(float[ROOM]), 0);
    assert_driver(cuMemAlloc, &program.gpu_pixels, sizeof(float[SAMPLES][PICTURE]));
    assert_driver(cuMemAlloc, &program.gpu_scores, sizeof(float[ROOM]));
    return 0;
}

static int end_program(void **state) {
    (void)state;
    assert_driver(cuMemFree, program.gpu_pixels);
    assert_driver(cuMemFree, program.gpu_scores);
    assert_driver(cuMemFreeHost, program.pixels);
    assert_driver(cuMemFreeHost, program.scores);
    assert_driver(cuStreamDestroy, program.stream);
    assert_driver(cuCtxSetCurrent, NULL);
    assert_driver(cuDevicePrimaryCtxRelease, program.device);
    weft_model_free(program.model);
    return 0;
}

static weft_session *open_session(const char *devices) {
    weft_options *options = NULL;
    weft_session *session = NULL;
    assert_ok(weft_options_create(&options));
    assert_ok(weft_options_set(options, "devices", devices));
    assert_ok(weft_session_create(program.model, options, &session));
    weft_options_free(options);
    return session;
}

static weft_status run(weft_session *session, weft_tensor *pixels, weft_tensor **scores) {
    weft_binding input = {weft_port_name(weft_model_input(program.model, 0)), pixels};
    weft_binding output = {weft_port_name(weft_model_output(program.model, 0)), *scores};
    weft_status status = weft_session_run(session, &input, 1, &output, 1, NULL);
    *scores = output.tensor;
    return status;
}

static weft_tensor *on_gpu(size_t rank, const int64_t *shape, CUdeviceptr memory) {
    weft_tensor *tensor = NULL;
    assert_ok(weft_tensor_wrap_device(WEFT_FLOAT32, rank, shape, address(memory), "cuda",
                                      program.stream, &tensor));
    assert_string_equal(weft_tensor_device(tensor), "cuda:0");
    return tensor;
}

/* The upload is still waiting on the program's stream when the run is called. */
static void check_round(weft_session *session, weft_session *reference, int round) {
    for (int i = 0; i < SAMPLES * PICTURE; i++)
        program.pixels[i] = sinf((float)(i * (round + 1)));
    weft_tensor *host = NULL, *expected = NULL;
    assert_ok(weft_tensor_wrap(WEFT_FLOAT32, 4, dims, program.pixels, &host));
    assert_ok(run(reference, host, &expected));

    weft_tensor *pixels = on_gpu(4, dims, program.gpu_pixels);
    weft_tensor *scores = on_gpu(1, (int64_t[]){ROOM}, program.gpu_scores);
    assert_driver(cuMemcpyHtoDAsync, program.gpu_pixels, program.pixels, weft_tensor_bytes(pixels),
                  program.stream);
    assert_ok(run(session, pixels, &scores));
    CUcontext current = NULL;
    assert_driver(cuCtxGetCurrent, &current);
    assert_ptr_equal(current, program.context);

    size_t bytes = weft_tensor_bytes(expected);
    assert_int_equal(weft_tensor_bytes(scores), bytes);
    assert_driver(cuMemcpyDtoHAsync, program.scores, program.gpu_scores, bytes, program.stream);
    assert_driver(cuStreamSynchronize, program.stream);
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        assert_float_equal(program.scores[i], ((float *)weft_tensor_data(expected))[i], 1e-4);
    weft_tensor *tensors[] = {host, expected, pixels, scores};
    for (int i = 0; i < 4; i++)
        weft_tensor_free(tensors[i]);
}

static void tensors_stay_on_the_gpu(void **state) {
    (void)state;
    int gpus = 0;
    assert_driver(cuDeviceGetCount, &gpus);
    const char *const lists[] = {"cuda:0", "cuda:0,cpu", "cuda:0.0,cuda:0.1", "cuda:1,cuda:0"};
    weft_session *reference = open_session("cpu");
    for (int i = 0; i < (gpus > 1 ? 4 : 3); i++) {
        weft_session *session = open_session(lists[i]);
        for (int round = 0; round < 4; round++)
            check_round(session, reference, round);
        weft_session_free(session);
    }
    weft_session_free(reference);
}

static void a_started_run_takes_dlpack_tensors_behind_their_stream(void **state) {
    (void)state;
    weft_session *session = open_session("cuda:0");
    weft_tensor *host = NULL, *expected = NULL, *found = NULL;
    for (int i = 0; i < SAMPLES * PICTURE; i++)
        program.pixels[i] = cosf((float)i);
    assert_ok(weft_tensor_wrap(WEFT_FLOAT32, 4, dims, program.pixels, &host));
    assert_ok(run(session, host, &expected));

    weft_tensor *pixels = on_gpu(4, dims, program.gpu_pixels);
    struct DLManagedTensorVersioned *managed = NULL;
    assert_ok(weft_tensor_to_dlpack(pixels, &managed));
    DLTensor *view = &managed->dl_tensor;
    assert_true(view->device.device_type == kDLCUDA && view->device.device_id == 0);
    assert_ptr_equal(view->data, address(program.gpu_pixels));

    weft_binding input = {weft_port_name(weft_model_input(program.model, 0))};
    weft_binding output = {weft_port_name(weft_model_output(program.model, 0))};
    view->device.device_id = 1;
    assert_status(weft_tensor_from_dlpack(managed, program.stream, &input.tensor),
                  WEFT_BAD_ARGUMENT, "should be on cuda:1, but its memory is on cuda:0");
    view->device.device_id = 0;
    assert_ok(weft_tensor_from_dlpack(managed, program.stream, &input.tensor));
    assert_driver(cuMemcpyHtoDAsync, program.gpu_pixels, program.pixels, weft_tensor_bytes(pixels),
                  program.stream);
    weft_run *started = NULL;
    assert_ok(weft_run_start(session, &input, 1, &output, 1, NULL, NULL, NULL, &started));
    assert_ok(weft_run_output(started, 0, &found));
    assert_memory_equal(weft_tensor_data(found), weft_tensor_data(expected),
                        weft_tensor_bytes(expected));
    weft_run_free(started);
    weft_tensor *tensors[] = {host, expected, found, pixels, input.tensor};
    for (int i = 0; i < COUNT_OF(tensors); i++)
        weft_tensor_free(tensors[i]);
    weft_session_free(session);
}

static void misplaced_memory_is_named(void **state) {
    (void)state;
    weft_tensor *tensor = NULL, *scores = NULL;
    void *memory = address(program.gpu_pixels);
    assert_status(weft_tensor_wrap_device(WEFT_FLOAT32, 4, dims, memory, "cuda:1", NULL, &tensor),
                  WEFT_BAD_ARGUMENT, "should be on cuda:1, but its memory is on cuda:0");
    assert_int_not_equal(weft_tensor_wrap_device(WEFT_FLOAT32, 1, (int64_t[]){1 << 28}, memory,
                                                 "cuda:0", NULL, &tensor),
                         WEFT_OK);
    float pageable[4];
    assert_int_not_equal(
        weft_tensor_wrap_device(WEFT_FLOAT32, 1, (int64_t[]){4}, pageable, "cuda", NULL, &tensor),
        WEFT_OK);
    assert_null(tensor);

    weft_session *session = open_session("cpu");
    tensor = on_gpu(4, dims, program.gpu_pixels);
    assert_status(run(session, tensor, &scores), WEFT_BAD_INPUT,
                  "lies on cuda:0, which is not among the session's devices");
    weft_tensor_free(tensor);
    weft_session_free(session);
}

static void begin_capture(void) {
    assert_driver(cuStreamBeginCapture, program.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static void end_capture(void) {
    CUgraph graph = NULL;
    assert_driver(cuStreamEndCapture, program.stream, &graph);
    assert_driver(cuGraphDestroy, graph);
}

static void a_stream_that_captures_is_refused(void **state) {
    (void)state;
    weft_session *session = open_session("cuda:0"), *reference = open_session("cpu");
    weft_tensor *pixels = on_gpu(4, dims, program.gpu_pixels), *scores = NULL;
    begin_capture();
    assert_status(run(session, pixels, &scores), WEFT_BAD_ARGUMENT, "is capturing a CUDA graph");
    end_capture();
    check_round(session, reference, 0);
    weft_tensor_free(pixels);
    weft_session_free(reference);
    weft_session_free(session);
}

/* The third run replays a graph. */
static void *use_a_session(void *status) {
    static float zeros[SAMPLES * PICTURE];
    weft_session *session = open_session("cuda:0");
    weft_tensor *pixels = NULL;
    *(weft_status *)status = weft_tensor_wrap(WEFT_FLOAT32, 4, dims, zeros, &pixels);
    for (int round = 0; round < 3 && *(weft_status *)status == WEFT_OK; round++) {
        weft_tensor *scores = NULL;
        *(weft_status *)status = run(session, pixels, &scores);
        weft_tensor_free(scores);
    }
    weft_tensor_free(pixels);
    weft_session_free(session);
    return NULL;
}

static void another_thread_may_capture_meanwhile(void **state) {
    (void)state;
    pthread_t thread;
    weft_status status = WEFT_BAD_ARGUMENT;
    begin_capture();
    assert_int_equal(pthread_create(&thread, NULL, use_a_session, &status), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    end_capture();
    assert_int_equal(status, WEFT_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_stay_on_the_gpu),
        cmocka_unit_test(a_started_run_takes_dlpack_tensors_behind_their_stream),
        cmocka_unit_test(misplaced_memory_is_named),
        cmocka_unit_test(a_stream_that_captures_is_refused),
        cmocka_unit_test(another_thread_may_capture_meanwhile),
    };
    return cmocka_run_group_tests(tests, start_program, end_program);
}
