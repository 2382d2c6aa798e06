#include "kernels/cpu/team.h"

#include <stdlib.h>

enum { HALF_BITS = 32, RANGES_PER_THREAD = 4 };

bool board_init(Board *board, int threads, int job_count, bool crowded) {
    board->threads = threads;
    board->job_count = job_count;
    board->crowded = crowded;
    board->first_bell = BELL_INITIALIZER;
    board->others_bell = BELL_INITIALIZER;
    bool complete = true;
    for (Job *job = board->jobs; job < board->jobs + job_count; job++) {
        job->finished = BELL_INITIALIZER;
        job->shares = aligned_alloc(alignof(Share), (size_t)threads * sizeof(Share));
        for (int thread = 0; job->shares && thread < threads; thread++)
            atomic_init(&job->shares[thread].unclaimed, 0);
        complete = complete && job->shares;
    }
    return complete;
}

void board_destroy(Board *board) {
    for (Job *job = board->jobs; job < board->jobs + board->job_count; job++) {
        bell_destroy(&job->finished);
        free(job->shares);
    }
    bell_destroy(&board->first_bell);
    bell_destroy(&board->others_bell);
}

/* The position of a task that now belongs to the caller, or -1 if none is left. */
static int64_t claim(Share *share, bool from_front) {
    uint64_t range = atomic_load_explicit(&share->unclaimed, memory_order_relaxed);
    for (;;) {
        uint32_t begin = (uint32_t)range, end = (uint32_t)(range >> HALF_BITS);
        if (begin == end)
            return -1;
        uint64_t rest = from_front ? range + 1 : range - ((uint64_t)1 << HALF_BITS);
        if (atomic_compare_exchange_weak_explicit(&share->unclaimed, &range, rest,
                                                  memory_order_acquire, memory_order_relaxed))
            return from_front ? begin : end - 1;
    }
}

/* True if this thread ended the job's last task. */
static bool work_on(const Team *team, Job *job) {
    int threads = team->board->threads;
    int64_t done = 0;
    for (int step = 0, thread = team->thread; step < threads; step++) {
        Share *share = &job->shares[thread];
        for (int64_t task = claim(share, step == 0); task >= 0; task = claim(share, step == 0)) {
            share->task(share->context, share->first + task, team->scratch);
            done++;
        }
        thread = thread + 1 < threads ? thread + 1 : 0;
    }
    return done > 0 && atomic_fetch_sub(&job->unfinished, done) == done;
}

bool team_is_wanted(const Team *team) {
    for (int job = 0; job < team->board->job_count; job++)
        if (atomic_load(&team->board->postings[job]) != team->seen[job])
            return true;
    return false;
}

bool team_help(Team *team) {
    Board *board = team->board;
    bool found = false;
    for (int job = 0; job < board->job_count; job++) {
        unsigned posting = atomic_load(&board->postings[job]);
        if (posting == team->seen[job])
            continue;
        team->seen[job] = posting;
        found = true;
        if (work_on(team, &board->jobs[job]))
            bell_ring(&board->jobs[job].finished);
    }
    return found;
}

static bool job_is_finished(void *context) {
    Job *job = context;
    return atomic_load(&job->unfinished) == 0;
}

static void run_job(Team *team, int64_t first, int64_t count, Task task, void *context) {
    Board *board = team->board;
    Job *job = &board->jobs[team->job];
    atomic_store_explicit(&job->unfinished, count, memory_order_relaxed);
    uint64_t begin = 0;
    for (int thread = 0; thread < board->threads; thread++) {
        uint64_t end = (uint64_t)divide_up(count * (thread + 1), board->threads);
        Share *share = &job->shares[thread];
        share->task = task;
        share->context = context;
        share->first = first;
        atomic_store_explicit(&share->unclaimed, begin | end << HALF_BITS, memory_order_release);
        begin = end;
    }
    team->seen[team->job] = atomic_fetch_add(&board->postings[team->job], 1) + 1;
    board_announce(board);
    if (!work_on(team, job))
        bell_await(&job->finished, job_is_finished, job, board->crowded);
}

void team_run(Team *team, int64_t count, Task task, void *context) {
    if (count == 1 || team->board->threads == 1) {
        for (int64_t index = 0; index < count; index++)
            task(context, index, team->scratch);
        return;
    }
    for (int64_t first = 0; first < count; first += INT32_MAX)
        run_job(team, first, min_int(count - first, INT32_MAX), task, context);
}

typedef struct {
    int64_t count, grain, grains, ranges;
    RangeTask task;
    void *context;
} Ranges;

static void run_range(void *context, int64_t index, void *scratch) {
    const Ranges *cut = context;
    int64_t begin = cut->grains * index / cut->ranges * cut->grain;
    int64_t end = cut->grains * (index + 1) / cut->ranges * cut->grain;
    cut->task(cut->context, begin, index + 1 == cut->ranges ? cut->count : end, scratch);
}

void team_run_ranges(Team *team, int64_t count, int64_t grain, RangeTask task, void *context) {
    int64_t threads = team->board->threads;
    grain = max_int(grain, 1);
    if (threads == 1 || count / 2 < grain) {
        if (count > 0)
            task(context, 0, count, team->scratch);
        return;
    }
    Ranges cut = {count, grain, count / grain, 0, task, context};
    cut.ranges = min_int(cut.grains, threads * RANGES_PER_THREAD);
    if (cut.ranges > threads)
        cut.ranges -= cut.ranges % threads;
    team_run(team, cut.ranges, run_range, &cut);
}
