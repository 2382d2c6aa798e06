/* Eight threads share one session on two devices: the results are right, and memory stays flat.
 * With WEFT_SWEEP=1 each model is run 100,000 times; under a sanitizer, only the small one. */
#include "tests/unit/embedding.h"

#include "api/turn.h"

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* "images" [batch,3,height,width] -> "detections" [rows,7], whose rows depend on the pixels. */
#define DETECTOR SOURCE_FOLDER "/examples/detector/detector.onnx"

enum { THREADS = 8, VARIANTS = 5, SWEEP_RUNS = 100000, SIDE = 64, SQUARE = 24 };

/* Each thread goes through these in turn. */
typedef enum { NEW_TENSOR, OWN_BUFFER, STARTED, AFTER_A_FAILURE, WAY_END } Way;

typedef struct {
    weft_session *session;
    const char *input_name, *output_name;
    weft_tensor *inputs[VARIANTS], *expected[VARIANTS];
} Service;

typedef struct {
    const Service *service;
    pthread_t thread;
    int number, runs, mistakes;
} Client;

static weft_status start_and_wait(weft_session *session, const weft_binding *input,
                                  weft_binding *output) {
    weft_run *run = NULL;
    weft_status status = weft_run_start(session, input, 1, output, 1, NULL, NULL, NULL, &run);
    if (status == WEFT_OK)
        status = weft_run_output(run, 0, &output->tensor);
    weft_run_free(run);
    return status;
}

/* The message must be this thread's own. */
static bool fails_by_name(const Client *client) {
    char name[] = {'?', (char)('0' + client->number), '\0'};
    weft_binding unknown = {name};
    return weft_session_run(client->service->session, &unknown, 1, NULL, 0, NULL) != WEFT_OK &&
           strstr(weft_last_error(), name);
}

static bool is_answered(const Client *client, int variant, Way way, weft_tensor *own) {
    const Service *service = client->service;
    const weft_tensor *expected = service->expected[variant];
    weft_binding input = {service->input_name, service->inputs[variant]};
    weft_binding output = {service->output_name, way == OWN_BUFFER ? own : NULL};
    bool is_right =
        (way != AFTER_A_FAILURE || fails_by_name(client)) &&
        (way == STARTED ? start_and_wait(service->session, &input, &output)
                        : weft_session_run(service->session, &input, 1, &output, 1, NULL)) == 0 &&
        weft_tensor_bytes(output.tensor) == weft_tensor_bytes(expected) &&
        !memcmp(weft_tensor_data(output.tensor), weft_tensor_data(expected),
                weft_tensor_bytes(expected));
    if (output.tensor != own)
        weft_tensor_free(output.tensor);
    return is_right;
}

static void *call_repeatedly(void *context) {
    Client *client = context;
    weft_tensor *own = filled_rows(VARIANTS, 0);
    for (int run = client->number; run < client->number + client->runs; run++)
        client->mistakes += !is_answered(client, run % VARIANTS, (Way)(run % WAY_END), own);
    weft_tensor_free(own);
    return NULL;
}

static void call_from_threads(const Service *service, int runs) {
    Client clients[THREADS];
    for (int i = 0; i < THREADS; i++) {
        clients[i] = (Client){service, .number = i, .runs = runs / THREADS};
        assert_int_equal(pthread_create(&clients[i].thread, NULL, call_repeatedly, &clients[i]), 0);
    }
    int mistakes = 0;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(clients[i].thread, NULL);
        mistakes += clients[i].mistakes;
    }
    assert_int_equal(mistakes, 0);
}

static long allocated_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return (long)(heap.uordblks + heap.hblkhd);
}

static long resident_bytes(void) {
    char line[256] = "", *second;
    FILE *file = fopen("/proc/self/statm", "r");
    assert_true(file && fgets(line, sizeof line, file) && fclose(file) == 0);
    (void)strtol(line, &second, 10);
    return strtol(second, NULL, 10) * sysconf(_SC_PAGESIZE);
}

/* The slack is for the arenas and caches that malloc gives the threads. It hides less than two
 * bytes a run of the sweep. The resident size also has the buffers that weft maps. */
static void serve(Service *service, int usual_runs, int sweep_runs) {
    enum { HEAP_SLACK = 128 << 10, RESIDENT_SLACK = 4 << 20 };
    const char *sweep = getenv("WEFT_SWEEP");
    int runs = sweep && !strcmp(sweep, "1") ? sweep_runs : usual_runs / (IS_SANITIZED ? 10 : 1);
    call_from_threads(service, THREADS * VARIANTS * (IS_SANITIZED ? 1 : WAY_END));
    long allocated = allocated_bytes(), resident = resident_bytes();
    call_from_threads(service, runs);
    allocated = allocated_bytes() - allocated;
    resident = resident_bytes() - resident;
    if (IS_SANITIZED) {
        print_message("%d runs; memory is not checked, since it is the sanitizer's\n", runs);
    } else {
        print_message("%d runs added %ld bytes to the heap, and %ld to the resident size\n", runs,
                      allocated, resident);
        assert_true(allocated < HEAP_SLACK && resident < RESIDENT_SLACK);
    }
    for (int i = 0; i < VARIANTS; i++) {
        weft_tensor_free(service->inputs[i]);
        weft_tensor_free(service->expected[i]);
    }
    weft_session_free(service->session);
}

static void threads_share_an_adder(void **state) {
    (void)state;
    Service service = {open_adder(OPTIONS("devices", "cpu:0,cpu:1")), "x", "y"};
    for (int rows = 0; rows < VARIANTS; rows++) {
        service.inputs[rows] = filled_rows(rows, (float)rows);
        service.expected[rows] = filled_rows(rows, (float)rows);
        float *sums = weft_tensor_data(service.expected[rows]);
        for (int i = 0; i < rows * WIDTH; i++)
            sums[i] += (float)(i % WIDTH);
    }
    serve(&service, 40000, SWEEP_RUNS);
}

static weft_session *open_detector(weft_options *options) {
    weft_model *model = NULL;
    weft_session *session = NULL;
    expect_ok(weft_model_load(DETECTOR, &model));
    expect_ok(weft_session_create(model, options, &session));
    weft_model_free(model);
    weft_options_free(options);
    return session;
}

static weft_tensor *draw_squares(int64_t pictures, int corner) {
    weft_tensor *tensor = NULL;
    expect_ok(weft_tensor_create(WEFT_FLOAT32, 4, (int64_t[]){pictures, 3, SIDE, SIDE}, &tensor));
    float(*planes)[SIDE][SIDE] = weft_tensor_data(tensor);
    for (int plane = 0; plane < 3 * pictures; plane++)
        for (int y = corner; y < corner + SQUARE; y++)
            for (int x = corner; x < corner + SQUARE; x++)
                planes[plane][y][x] = 0.8F;
    return tensor;
}

/* test_detector.py holds the model's results against ONNX Runtime's. */
static void threads_share_a_detector(void **state) {
    (void)state;
    Service service = {open_detector(OPTIONS("devices", "cpu:0,cpu:1")), "images", "detections"};
    weft_session *alone = open_detector(OPTIONS("devices", "cpu", "threads", "1"));
    for (int i = 0; i < VARIANTS; i++) {
        weft_binding input = {"images", draw_squares(1 + i % 3, 4 + 7 * i)},
                     output = {"detections"};
        expect_ok(weft_session_run(alone, &input, 1, &output, 1, NULL));
        assert_true(weft_tensor_bytes(output.tensor) > 0);
        service.inputs[i] = input.tensor;
        service.expected[i] = output.tensor;
    }
    weft_session_free(alone);
    serve(&service, 800, IS_SANITIZED ? SWEEP_RUNS / 100 : SWEEP_RUNS);
}

typedef struct {
    Turn turn;
    bool was_served;
} Counter;

static void *be_served(void *context) {
    Counter *counter = context;
    Error error;
    counter->was_served = turn_take(&counter->turn, &error);
    turn_give(&counter->turn);
    return NULL;
}

static void whoever_has_waited_long_goes_first(void **state) {
    (void)state;
    Counter counter = {TURN_INITIALIZER};
    pthread_t other;
    Error error;
    assert_true(turn_take(&counter.turn, &error));
    assert_int_equal(pthread_create(&other, NULL, be_served, &counter), 0);
    for (bool waits = false; !waits; usleep(2000)) {
        pthread_mutex_lock(&counter.turn.mutex);
        waits = counter.turn.first != NULL;
        pthread_mutex_unlock(&counter.turn.mutex);
    }
    turn_give(&counter.turn);
    assert_true(turn_take(&counter.turn, &error) && counter.was_served);
    turn_give(&counter.turn);
    pthread_join(other, NULL);
    turn_destroy(&counter.turn);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_an_adder),
        cmocka_unit_test(threads_share_a_detector),
        cmocka_unit_test(whoever_has_waited_long_goes_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
