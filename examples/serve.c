/* A server loop: four threads share one session, and each has its own buffers for all its requests.
 * A request is a line "X Y". It stands for a picture with a bright square there.
 *
 *     printf '20 20\n70 40\n' | serve examples/detector/detector.onnx */
#include <weft.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORKERS = 4, CHANNELS = 3, SIDE = 128, SQUARE = 30, MOST_BOXES = 300, COLUMNS = 7 };

typedef struct {
    pthread_t thread;
    weft_session *session;
    float pixels[CHANNELS][SIDE][SIDE], boxes[MOST_BOXES][COLUMNS];
    weft_binding input, output;
} Worker;

static weft_status decode(Worker *worker, const char *request) {
    char *middle, *end;
    long left = strtol(request, &middle, 10), top = strtol(middle, &end, 10);
    if (end == middle || left < 0 || top < 0 || left > SIDE - SQUARE || top > SIDE - SQUARE)
        return weft_fail(WEFT_BAD_INPUT, "expected two numbers from 0 to 98");
    memset(worker->pixels, 0, sizeof worker->pixels);
    for (int channel = 0; channel < CHANNELS; channel++)
        for (long y = top; y < top + SQUARE; y++)
            for (long x = left; x < left + SQUARE; x++)
                worker->pixels[channel][y][x] = 0.8F;
    return WEFT_OK;
}

/* A failure concerns one request. Its message is this thread's own, and the session goes on. */
static void answer(Worker *worker, const char *request) {
    if (decode(worker, request) ||
        weft_session_run(worker->session, &worker->input, 1, &worker->output, 1, NULL)) {
        printf("%s: error: %s\n", request, weft_last_error());
        return;
    }
    for (int64_t i = 0; i < weft_tensor_dims(worker->output.tensor)[0]; i++) {
        const float *box = worker->boxes[i];
        printf("%s: class %.0f from (%.0f, %.0f) to (%.0f, %.0f)\n", request, box[5], box[1],
               box[2], box[3], box[4]);
    }
}

static void *work(void *worker) {
    for (char request[256]; fgets(request, sizeof request, stdin); (void)fflush(stdout)) {
        request[strcspn(request, "\n")] = '\0';
        answer(worker, request);
    }
    return NULL;
}

static int start(Worker *worker, weft_session *session) {
    worker->session = session;
    worker->input.name = "images";
    worker->output.name = "detections";
    return weft_tensor_wrap(WEFT_FLOAT32, 4, (int64_t[]){1, CHANNELS, SIDE, SIDE}, worker->pixels,
                            &worker->input.tensor) ||
           weft_tensor_wrap(WEFT_FLOAT32, 2, (int64_t[]){MOST_BOXES, COLUMNS}, worker->boxes,
                            &worker->output.tensor) ||
           (pthread_create(&worker->thread, NULL, work, worker) &&
            weft_fail(WEFT_OUT_OF_MEMORY, "cannot start a thread"));
}

static void log_line(void *stream, weft_log_level level, const char *message) {
    (void)fprintf(stream, "%s: %s\n", level == WEFT_LOG_WARNING ? "warning" : "info", message);
}

int main(int argc, char **argv) {
    static Worker workers[WORKERS];
    weft_model *model = NULL;
    weft_options *options = NULL;
    weft_session *session = NULL;
    int failed = weft_model_load(argc > 1 ? argv[1] : "detector.onnx", &model) ||
                 weft_options_create(&options) || weft_options_set(options, "timeout", "60") ||
                 weft_options_set_log(options, log_line, stderr) ||
                 weft_session_create(model, options, &session);
    weft_options_free(options);
    weft_model_free(model);

    int started = 0;
    for (; !failed && started < WORKERS; started += !failed)
        failed = start(&workers[started], session);
    if (failed)
        (void)fprintf(stderr, "%s\n", weft_last_error());
    for (int i = 0; i < WORKERS; i++) {
        if (i < started)
            pthread_join(workers[i].thread, NULL);
        weft_tensor_free(workers[i].input.tensor);
        weft_tensor_free(workers[i].output.tensor);
    }
    weft_session_free(session);
    return failed;
}
