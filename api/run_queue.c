#include "api/run_queue.h"

#include "api/session.h"
#include "kernels/cpu/waiting.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A run goes through these in order. */
typedef enum { RUN_QUEUED, RUN_BEGUN, RUN_IN_CALLBACK, RUN_OVER } RunState;

struct weft_run {
    RunQueue *queue;
    atomic_int holders; /* the caller, and the queue until the run is over */
    atomic_bool withdrawn;

    Arena arena;
    weft_binding *inputs, *outputs; /* it holds their tensors; the inputs' only until it ends */
    size_t input_count, output_count;
    weft_options *options;
    weft_run_callback on_end;
    void *context;

    /* Once it has ended. */
    weft_status status;
    const char *message;

    /* Under the queue's mutex. */
    RunState state;
    pthread_t thread; /* that has taken it out of the queue */
    pthread_cond_t advanced;
    weft_run *previous, *next;
};

struct RunQueue {
    weft_session *session;
    atomic_int holders; /* the session, and each run */

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    weft_run *first, *last;
    pthread_t thread;
    bool has_thread, is_closing, destroys_session;
};

static void queue_release(RunQueue *queue) {
    if (atomic_fetch_sub(&queue->holders, 1) > 1)
        return;
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->mutex);
    free(queue);
}

/* ---- A run's own data ---- */

static void release_tensors(weft_binding *bindings, size_t *count) {
    for (size_t i = 0; i < *count; i++)
        weft_tensor_free(bindings[i].tensor);
    *count = 0;
}

static void run_destroy(weft_run *run) {
    release_tensors(run->inputs, &run->input_count);
    release_tensors(run->outputs, &run->output_count);
    weft_options_free(run->options);
    arena_release(&run->arena);
    pthread_cond_destroy(&run->advanced);
    queue_release(run->queue);
    free(run);
}

static void run_release(weft_run *run) {
    if (atomic_fetch_sub(&run->holders, 1) == 1)
        run_destroy(run);
}

static bool copy_bindings(Arena *arena, const weft_binding *given, size_t count,
                          weft_binding **copies, size_t *copied) {
    *copies = ARENA_NEW(arena, weft_binding, count);
    for (*copied = 0; *copies && *copied < count; ++*copied) {
        const weft_binding *binding = &given[*copied];
        const char *name = binding->name ? arena_string(arena, binding->name) : NULL;
        if (binding->name && !name)
            return false;
        (*copies)[*copied] = (weft_binding){name, tensor_retain(binding->tensor)};
    }
    return *copies != NULL;
}

static weft_run *run_create(RunQueue *queue, const RunRequest *request, Error *error) {
    weft_run *run = calloc(1, sizeof *run);
    if (!run) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    run->queue = queue;
    atomic_fetch_add(&queue->holders, 1);
    run->advanced = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    bool copied = copy_bindings(&run->arena, request->inputs, request->input_count, &run->inputs,
                                &run->input_count) &&
                  copy_bindings(&run->arena, request->outputs, request->output_count, &run->outputs,
                                &run->output_count);
    if ((copied || FAIL_MEMORY(error)) && options_clone(request->options, &run->options))
        return run;
    run_destroy(run);
    return NULL;
}

/* ---- Doing runs ---- */

/* Under the mutex. */
static void take_out(weft_run *run) {
    RunQueue *queue = run->queue;
    *(run->previous ? &run->previous->next : &queue->first) = run->next;
    *(run->next ? &run->next->previous : &queue->last) = run->previous;
    run->state = RUN_BEGUN;
    run->thread = pthread_self();
}

static void advance(weft_run *run, RunState state) {
    pthread_mutex_lock(&run->queue->mutex);
    run->state = state;
    pthread_cond_broadcast(&run->advanced);
    pthread_mutex_unlock(&run->queue->mutex);
}

static void end_run(weft_run *run, weft_status status, const char *message) {
    run->status = status;
    run->message = status == WEFT_OK ? NULL : arena_string(&run->arena, message);
    release_tensors(run->inputs, &run->input_count);
    if (run->on_end) {
        advance(run, RUN_IN_CALLBACK);
        run->on_end(run->context, run);
    }
    advance(run, RUN_OVER);
    run_release(run);
}

/* Null once the queue is closing and empty. */
static weft_run *await_run(RunQueue *queue) {
    pthread_mutex_lock(&queue->mutex);
    while (!queue->first && !queue->is_closing)
        pthread_cond_wait(&queue->changed, &queue->mutex);
    weft_run *run = queue->first;
    if (run)
        take_out(run);
    pthread_mutex_unlock(&queue->mutex);
    return run;
}

static void *serve(void *context) {
    RunQueue *queue = context;
    pthread_setname_np(pthread_self(), "weft-runs");
    for (weft_run *run; (run = await_run(queue));) {
        RunRequest request = {run->inputs,       run->input_count, run->outputs,
                              run->output_count, run->options,     &run->withdrawn};
        weft_status status = status_of(session_run(queue->session, &request));
        end_run(run, status, weft_last_error());
    }
    if (queue->destroys_session) {
        pthread_detach(pthread_self());
        session_destroy(queue->session);
        queue_release(queue);
    }
    return NULL;
}

/* ---- The queue ---- */

RunQueue *run_queue_create(weft_session *session, Error *error) {
    RunQueue *queue = malloc(sizeof *queue);
    if (queue)
        *queue = (RunQueue){session, 1, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    else
        (void)FAIL_MEMORY(error);
    return queue;
}

/* Under the mutex. */
static bool is_own_thread(const RunQueue *queue) {
    return queue->has_thread && pthread_equal(pthread_self(), queue->thread);
}

bool run_queue_close(RunQueue *queue) {
    pthread_mutex_lock(&queue->mutex);
    bool has_thread = queue->has_thread, is_inside = is_own_thread(queue);
    queue->is_closing = true;
    queue->destroys_session = is_inside;
    pthread_cond_signal(&queue->changed);
    pthread_mutex_unlock(&queue->mutex);
    if (is_inside)
        return false;
    if (has_thread)
        pthread_join(queue->thread, NULL);
    queue_release(queue);
    return true;
}

/* The caller has its handle before the callback can look for it. */
static bool enqueue(weft_run *run, weft_run **handle, Error *error) {
    RunQueue *queue = run->queue;
    pthread_mutex_lock(&queue->mutex);
    int failure = queue->has_thread ? 0 : start_quiet_thread(&queue->thread, serve, queue);
    if (failure == 0) {
        queue->has_thread = true;
        atomic_store(&run->holders, handle ? 2 : 1);
        if (handle)
            *handle = run;
        run->previous = queue->last;
        *(queue->last ? &queue->last->next : &queue->first) = run;
        queue->last = run;
        pthread_cond_signal(&queue->changed);
    }
    pthread_mutex_unlock(&queue->mutex);
    return failure == 0 ||
           FAIL(error, STATUS_DEVICE, "cannot start the session's thread: %s", strerror(failure));
}

weft_status weft_run_start(weft_session *session, const weft_binding *inputs, size_t input_count,
                           const weft_binding *outputs, size_t output_count,
                           const weft_options *options, weft_run_callback on_end, void *context,
                           weft_run **run) {
    Error *error = thread_error();
    if (run)
        *run = NULL;
    if (!GIVEN(session) || (!on_end && !GIVEN(run)) || (input_count > 0 && !GIVEN(inputs)) ||
        (output_count > 0 && !GIVEN(outputs)))
        return WEFT_BAD_ARGUMENT;
    if (!session_queue(session))
        return status_of(FAIL(error, STATUS_UNSUPPORTED,
                              "a session on ranks cannot start runs; use weft_session_run"));
    RunRequest request = {inputs, input_count, (weft_binding *)outputs, output_count, options};
    weft_run *made = run_create(session_queue(session), &request, error);
    if (!made)
        return status_of(false);
    made->on_end = on_end;
    made->context = context;
    if (enqueue(made, run, error))
        return WEFT_OK;
    run_destroy(made);
    return status_of(false);
}

/* ---- Waiting and cancelling ---- */

int weft_run_poll(weft_run *run, double seconds) {
    const double longest = 1e9; /* seconds whose nanoseconds fit into 64 bits */
    if (!run)
        return 1;
    int64_t end = monotonic_time() + (int64_t)(fmin(fmax(seconds, 0), longest) * (double)SECOND);
    const struct timespec deadline = {end / SECOND, end % SECOND};
    pthread_mutex_t *mutex = &run->queue->mutex;
    pthread_mutex_lock(mutex);
    for (bool waits = seconds > 0; waits && run->state < RUN_IN_CALLBACK;)
        waits = pthread_cond_clockwait(&run->advanced, mutex, CLOCK_MONOTONIC, &deadline) == 0;
    bool has_ended = run->state >= RUN_IN_CALLBACK;
    pthread_mutex_unlock(mutex);
    return has_ended;
}

/* False if the run cannot end before this call returns. */
static bool await_end(weft_run *run) {
    RunQueue *queue = run->queue;
    pthread_mutex_lock(&queue->mutex);
    while (run->state != RUN_OVER &&
           !(run->state == RUN_QUEUED ? is_own_thread(queue)
                                      : pthread_equal(pthread_self(), run->thread)))
        pthread_cond_wait(&run->advanced, &queue->mutex);
    bool has_ended = run->state >= RUN_IN_CALLBACK;
    pthread_mutex_unlock(&queue->mutex);
    return has_ended;
}

weft_status weft_run_wait(weft_run *run) {
    if (!GIVEN(run))
        return WEFT_BAD_ARGUMENT;
    if (!await_end(run))
        return weft_fail(WEFT_BAD_ARGUMENT, "a callback cannot wait for a run of its session that "
                                            "has not ended, since that run waits for the callback");
    return run->status == WEFT_OK ? WEFT_OK : weft_fail(run->status, run->message);
}

weft_status weft_run_output(weft_run *run, size_t index, weft_tensor **tensor) {
    if (!GIVEN(tensor))
        return WEFT_BAD_ARGUMENT;
    *tensor = NULL;
    weft_status status = GIVEN(run) ? weft_run_wait(run) : WEFT_BAD_ARGUMENT;
    if (status != WEFT_OK)
        return status;
    if (index >= run->output_count)
        return status_of(FAIL(thread_error(), STATUS_BAD_ARGUMENT,
                              "expected the index of one of the run's %zu outputs, found %zu",
                              run->output_count, index));
    *tensor = tensor_retain(run->outputs[index].tensor);
    return WEFT_OK;
}

void weft_run_cancel(weft_run *run) {
    if (!run)
        return;
    atomic_store(&run->withdrawn, true);
    pthread_mutex_lock(&run->queue->mutex);
    bool is_queued = run->state == RUN_QUEUED;
    if (is_queued)
        take_out(run);
    pthread_mutex_unlock(&run->queue->mutex);
    if (is_queued)
        end_run(run, WEFT_CANCELLED, "the run was cancelled before it began");
}

void weft_run_free(weft_run *run) {
    if (!run)
        return;
    weft_run_cancel(run);
    await_end(run); /* NOLINT(clang-analyzer-unix.Malloc): the caller still holds it */
    run_release(run);
}
