/* What a run costs through the C API when the model does next to nothing: one Relu on 8 floats.
 *
 *     overhead [DEVICES [libonnxruntime.so]]
 *
 * The second argument adds ONNX Runtime to the rounds, if WEFT_ONNXRUNTIME_HEADERS was set for the
 * build. */
#include <weft.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ROWS = 2, COLUMNS = 4, ROUNDS = 101, RUNS = 2000 };

/* A ModelProto. */
static const char RELU[] = "\x08\x08"                                  /* IR 8 */
                           "\x42\x02\x10\x11"                          /* opset 17 */
                           "\x3a\x3b\x12\x01g"                         /* a graph */
                           "\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu"    /* y = Relu(x) */
                           "\x5a\x13\x0a\x01x\x12\x0e\x0a\x0c\x08\x01" /* x: float32 */
                           "\x12\x08\x0a\x02\x08\x02\x0a\x02\x08\x04"  /* [2,4] */
                           "\x62\x13\x0a\x01y\x12\x0e\x0a\x0c\x08\x01" /* y: float32 */
                           "\x12\x08\x0a\x02\x08\x02\x0a\x02\x08\x04"; /* [2,4] */

static const int64_t dims[] = {ROWS, COLUMNS};
static float x[ROWS * COLUMNS] = {1, -2, 3, -4, 5, -6, 7, -8}, y[ROWS * COLUMNS];
static const float expected[ROWS * COLUMNS] = {1, 0, 3, 0, 5, 0, 7, 0};

static void die(const char *message) {
    (void)fprintf(stderr, "overhead: %s\n", message);
    exit(1);
}

/* ---- weft ---- */

static weft_session *session;
static weft_binding input = {"x"}, output = {"y"};

static void check(weft_status status) {
    if (status != WEFT_OK)
        die(weft_last_error());
}

static void open_weft(const char *devices) {
    weft_model *model;
    weft_options *options;
    check(weft_model_load_memory(&(weft_file){"Relu", RELU, sizeof RELU - 1}, 1, NULL, &model));
    check(weft_options_create(&options));
    check(weft_options_set(options, "devices", devices));
    check(weft_session_create(model, options, &session));
    check(weft_tensor_wrap(WEFT_FLOAT32, 2, dims, x, &input.tensor));
    check(weft_tensor_wrap(WEFT_FLOAT32, 2, dims, y, &output.tensor));
    weft_options_free(options);
    weft_model_free(model);
}

static void weft_into_buffer(void) {
    check(weft_session_run(session, &input, 1, &output, 1, NULL));
}

static void weft_into_new_tensor(void) {
    weft_binding result = {"y"};
    check(weft_session_run(session, &input, 1, &result, 1, NULL));
    memcpy(y, weft_tensor_data(result.tensor), sizeof y);
    weft_tensor_free(result.tensor);
}

/* ---- ONNX Runtime ---- */

#ifdef HAS_ONNXRUNTIME
#include <onnxruntime_c_api.h>

static const OrtApi *ort;
static OrtSession *peer;
static OrtValue *peer_input, *peer_output;

static void check_peer(OrtStatus *status) {
    if (status)
        die(ort->GetErrorMessage(status));
}

static void open_peer(const char *library) {
    setenv("ORT_DISABLE_TELEMETRY", "1", 1);
    void *module = dlopen(library, RTLD_NOW);
    const OrtApiBase *(*base)(void) = module ? dlsym(module, "OrtGetApiBase") : NULL;
    ort = base ? base()->GetApi(ORT_API_VERSION) : NULL;
    if (!ort)
        die(base ? "that ONNX Runtime is older than its header" : dlerror());
    OrtEnv *environment;
    OrtSessionOptions *options;
    OrtMemoryInfo *host;
    const ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    check_peer(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "overhead", &environment));
    check_peer(ort->CreateSessionOptions(&options));
    check_peer(ort->CreateSessionFromArray(environment, RELU, sizeof RELU - 1, options, &peer));
    check_peer(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &host));
    check_peer(ort->CreateTensorWithDataAsOrtValue(host, x, sizeof x, dims, 2, type, &peer_input));
    check_peer(ort->CreateTensorWithDataAsOrtValue(host, y, sizeof y, dims, 2, type, &peer_output));
}

static void run_peer(OrtValue **result) {
    check_peer(ort->Run(peer, NULL, &input.name, (const OrtValue *const *)&peer_input, 1,
                        &output.name, 1, result));
}

static void peer_into_buffer(void) {
    run_peer(&peer_output);
}

static void peer_into_new_tensor(void) {
    OrtValue *result = NULL;
    void *data;
    run_peer(&result);
    check_peer(ort->GetTensorMutableData(result, &data));
    memcpy(y, data, sizeof y);
    ort->ReleaseValue(result);
}
#else
static void open_peer(const char *library) {
    (void)library;
    die("it was built without onnxruntime_c_api.h; set WEFT_ONNXRUNTIME_HEADERS");
}

#define peer_into_buffer NULL
#define peer_into_new_tensor NULL
#endif

/* ---- Timing ---- */

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static double time_round(void (*run)(void)) {
    memset(y, 0, sizeof y);
    double start = microseconds();
    for (int i = 0; i < RUNS; i++)
        run();
    double each = (microseconds() - start) / RUNS;
    for (int i = 0; i < ROWS * COLUMNS; i++)
        if (y[i] != expected[i])
            die("a result is wrong");
    return each;
}

/* It sorts them. */
static double median(double *values) {
    for (int i = 1; i < ROUNDS; i++) {
        double value = values[i];
        int place = i;
        for (; place > 0 && values[place - 1] > value; place--)
            values[place] = values[place - 1];
        values[place] = value;
    }
    return values[ROUNDS / 2];
}

static void measure(const char *name, void (*own)(void), void (*other)(void)) {
    double own_times[ROUNDS], other_times[ROUNDS], ratios[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        own_times[round] = time_round(own);
        other_times[round] = other ? time_round(other) : 0;
        ratios[round] = other_times[round] / own_times[round];
    }
    printf("%-26s weft %.2f us", name, median(own_times));
    if (other)
        printf(", ONNX Runtime %.2f us, speed ratio %.2f", median(other_times), median(ratios));
    putchar('\n');
}

int main(int argc, char **argv) {
    open_weft(argc > 1 ? argv[1] : "cpu");
    if (argc > 2)
        open_peer(argv[2]);
    measure("into the caller's buffer:", weft_into_buffer, argc > 2 ? peer_into_buffer : NULL);
    measure("into a new tensor:", weft_into_new_tensor, argc > 2 ? peer_into_new_tensor : NULL);
    weft_tensor_free(input.tensor);
    weft_tensor_free(output.tensor);
    weft_session_free(session);
    return 0;
}
