#include "kernels/cpu/workers.h"

#include "kernels/cpu/processor.h"
#include "kernels/cpu/streams.h"

#include <stdlib.h>
#include <string.h>

/* While the device has work in flight, more is likely to come soon. */
enum { SPINS_WHILE_BUSY = 10, PAGE_BYTES = 4096 };

typedef struct {
    Team team;
    Workers *workers;
    pthread_t thread;
} Worker;

struct Workers {
    Board board;
    Streams streams;
    int started;
    atomic_bool stopping;

    alignas(CACHE_LINE) atomic_bool flushed; /* asks thread 0 to take the first place */
    Bell flush_bell;
    alignas(CACHE_LINE) atomic_bool first_place_taken;
    Bell first_place_bell;

    Worker all[];
};

static bool is_busy(Workers *workers) {
    return atomic_load(&workers->streams.busy) > 0;
}

/* Worker 0 serves until the device runs dry, the others until it closes. */
static bool is_relieved(const Worker *worker) {
    Workers *workers = worker->workers;
    return worker->team.thread == 0 ? !is_busy(workers) : atomic_load(&workers->stopping);
}

static bool has_news(void *context) {
    const Worker *worker = context;
    return team_is_wanted(&worker->team) || atomic_load(&worker->workers->streams.ready) != 0 ||
           is_relieved(worker);
}

static void await_news(Worker *worker) {
    Board *board = &worker->workers->board;
    for (int spin = 0; spin < SPINS_WHILE_BUSY; spin++) {
        bool expects_work = is_busy(worker->workers) && !board->crowded;
        if (spin_until(has_news, worker, board->crowded))
            return;
        if (!expects_work)
            break;
    }
    Bell *bell = worker->team.thread == 0 ? &board->first_bell : &board->others_bell;
    bell_sleep(bell, has_news, worker);
}

static void serve(Worker *worker) {
    /* Results must not depend on which thread computes them, or on its history. */
    FloatMode mode = float_mode_reset();
    while (!is_relieved(worker))
        if (!team_help(&worker->team) && !streams_run_one(&worker->workers->streams, &worker->team))
            await_news(worker);
    float_mode_restore(mode);
}

static void serve_in_first_place_if_free(Workers *workers) {
    if (atomic_exchange(&workers->first_place_taken, true))
        return;
    serve(&workers->all[0]);
    atomic_store(&workers->first_place_taken, false);
    bell_ring(&workers->first_place_bell);
}

static bool is_flushed_or_stopping(void *context) {
    Workers *workers = context;
    return atomic_load(&workers->flushed) || atomic_load(&workers->stopping);
}

static void serve_flushes(Workers *workers) {
    while (!atomic_load(&workers->stopping)) {
        bell_await(&workers->flush_bell, is_flushed_or_stopping, workers, workers->board.crowded);
        atomic_store(&workers->flushed, false);
        serve_in_first_place_if_free(workers);
    }
}

static void *worker_main(void *context) {
    Worker *worker = context;
    pthread_setname_np(pthread_self(), "weft-worker");
    if (worker->team.thread == 0)
        serve_flushes(worker->workers);
    else
        serve(worker);
    return NULL;
}

bool workers_enqueue(Workers *workers, int stream, const Command *command, Error *error) {
    return streams_enqueue(&workers->streams, stream, command, error);
}

/* Other threads are woken only for the streams that worker 0 cannot take at once. */
static bool publish(Workers *workers) {
    int ready = streams_publish(&workers->streams);
    if (ready == 0)
        return false;
    bell_ring(&workers->board.first_bell);
    if (atomic_load(&workers->streams.busy) > 1)
        bell_ring(&workers->board.others_bell);
    return true;
}

void workers_flush(Workers *workers) {
    if (!publish(workers))
        return;
    atomic_store(&workers->flushed, true);
    bell_ring(&workers->flush_bell);
}

static bool is_first_place_free(void *context) {
    Workers *workers = context;
    return !atomic_load(&workers->first_place_taken);
}

bool workers_finish(Workers *workers, int *failed_tag, Error *error) {
    publish(workers);
    while (is_busy(workers)) {
        /* The caller is a thread beyond the device's share, so it waits as in a crowd. */
        bell_await(&workers->first_place_bell, is_first_place_free, workers, true);
        serve_in_first_place_if_free(workers);
    }
    return streams_conclude(&workers->streams, failed_tag, error);
}

static bool start_threads(Workers *workers, Error *error) {
    int failure = 0;
    while (failure == 0 && workers->started < workers->board.threads) {
        Worker *worker = &workers->all[workers->started];
        failure = start_quiet_thread(&worker->thread, worker_main, worker);
        workers->started += failure == 0;
    }
    if (failure != 0)
        return FAIL(error, STATUS_DEVICE, "cannot start thread %d of %d: %s", workers->started + 1,
                    workers->board.threads, strerror(failure));
    return true;
}

static bool equip(Workers *workers, int threads, int streams, bool crowded, Error *error) {
    workers->flush_bell = BELL_INITIALIZER;
    workers->first_place_bell = BELL_INITIALIZER;
    bool complete = board_init(&workers->board, threads, streams, crowded);
    streams_init(&workers->streams, &workers->board);
    for (int thread = 0; complete && thread < threads; thread++) {
        /* Not on huge pages: a page of scratch costs memory only once a kernel has used it. */
        void *scratch = aligned_alloc(PAGE_BYTES, DEEP_SCRATCH_BYTES);
        Team team = {.board = &workers->board, .thread = thread, .scratch = scratch};
        workers->all[thread] = (Worker){.team = team, .workers = workers};
        complete = scratch != NULL;
    }
    return complete || FAIL_MEMORY(error);
}

Workers *workers_start(int threads, int streams, bool crowded, Error *error) {
    size_t bytes = sizeof(Workers) + (size_t)threads * sizeof(Worker);
    Workers *workers = aligned_alloc(alignof(Workers), bytes);
    if (!workers) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    memset(workers, 0, bytes);
    if (equip(workers, threads, streams, crowded, error) && start_threads(workers, error))
        return workers;
    workers_stop(workers);
    return NULL;
}

void workers_stop(Workers *workers) {
    if (!workers)
        return;
    atomic_store(&workers->stopping, true);
    bell_ring(&workers->flush_bell);
    bell_ring(&workers->board.others_bell);
    for (int thread = 0; thread < workers->started; thread++)
        pthread_join(workers->all[thread].thread, NULL);
    for (int thread = 0; thread < workers->board.threads; thread++)
        free(workers->all[thread].team.scratch);
    streams_destroy(&workers->streams);
    board_destroy(&workers->board);
    bell_destroy(&workers->flush_bell);
    bell_destroy(&workers->first_place_bell);
    free(workers);
}
