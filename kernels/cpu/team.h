/* How the threads of a device share the tasks of a kernel (team_run, in kernels/cpu/kernel.h).
 *
 * Each stream has a job on the device's board. The thread that runs the stream posts tasks there,
 * and whichever threads are free join in. Nothing here takes a lock unless a thread sleeps. */
#ifndef WEFT_KERNELS_CPU_TEAM_H
#define WEFT_KERNELS_CPU_TEAM_H

#include "kernels/cpu/kernel.h"
#include "kernels/cpu/waiting.h"

#include <stdalign.h>

/* Data that different threads write is kept this far apart. */
enum { CACHE_LINE = BUFFER_ALIGNMENT };

/* One thread's run of neighbouring tasks. Only a thread that has claimed a task reads the fields
 * after `unclaimed`, and the job cannot end before it reports back, so they need no other guard. */
typedef struct {
    alignas(CACHE_LINE) _Atomic uint64_t unclaimed; /* begin in the low half, end in the high */
    Task task;
    void *context;
    int64_t first; /* the index that `unclaimed` counts from */
} Share;

typedef struct {
    alignas(CACHE_LINE) _Atomic int64_t unfinished;
    alignas(CACHE_LINE) Share *shares; /* one for each thread */
    Bell finished;
} Job;

typedef struct {
    int threads, job_count;
    bool crowded; /* there are more threads than cores */

    /* Where threads without work sleep. Thread 0 has its own bell, as it alone must also hear
     * that the device has run dry. */
    Bell first_bell, others_bell;

    alignas(CACHE_LINE) atomic_uint postings[MAX_STREAMS]; /* how often each job was posted */
    Job jobs[MAX_STREAMS];
} Board;

/* One thread's view of the board. */
struct Team {
    alignas(CACHE_LINE) Board *board;
    int thread;
    int job; /* of the stream that it is running */
    void *scratch;
    unsigned seen[MAX_STREAMS]; /* the postings in which it found no task left */
};

/* `board` comes in zeroed, and needs board_destroy even after a failure for lack of memory. */
bool board_init(Board *board, int threads, int job_count, bool crowded);
void board_destroy(Board *board);

/* Wakes the threads that sleep for lack of work. */
static inline void board_announce(Board *board) {
    bell_ring(&board->first_bell);
    bell_ring(&board->others_bell);
}

/* Whether team_help may find a task. */
bool team_is_wanted(const Team *team);

/* Runs tasks of the open jobs until none is left to claim. False if nothing new was posted. */
bool team_help(Team *team);

#endif
