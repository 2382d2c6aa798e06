#include "kernels/cpu/waiting.h"

#include <sched.h>
#include <signal.h>
#include <time.h>

enum {
    SPIN_NANOSECONDS = 100000,
    CROWDED_SPIN_NANOSECONDS = 10000,
    YIELD_NANOSECONDS = 40000,
    POLLS_PER_CLOCK_READING = 64,
};

int64_t monotonic_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* A thread inherits the signal mask. The signals that faults raise stay open, so that the
 * application's handlers still see them. */
int start_quiet_thread(pthread_t *thread, void *(*start)(void *context), void *context) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof faults[0]; i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int failure = pthread_create(thread, NULL, start, context);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return failure;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static bool poll_briefly(Condition condition, void *context) {
    for (int poll = 0; poll < POLLS_PER_CLOCK_READING; poll++) {
        if (condition(context))
            return true;
        relax();
    }
    return false;
}

bool spin_until(Condition condition, void *context, bool crowded) {
    if (poll_briefly(condition, context))
        return true;
    int64_t start = monotonic_time(), yielded = start;
    int64_t patience = crowded ? CROWDED_SPIN_NANOSECONDS : SPIN_NANOSECONDS;
    for (int64_t now = start; now - start < patience; now = monotonic_time()) {
        /* Even with cores to spare, the system may have put the awaited thread on this one. */
        if (crowded || now - yielded >= YIELD_NANOSECONDS) {
            sched_yield();
            yielded = now;
        }
        if (poll_briefly(condition, context))
            return true;
    }
    return false;
}

void bell_destroy(Bell *bell) {
    pthread_cond_destroy(&bell->rung);
    pthread_mutex_destroy(&bell->mutex);
}

void bell_sleep(Bell *bell, Condition condition, void *context) {
    pthread_mutex_lock(&bell->mutex);
    atomic_store(&bell->has_sleepers, true);
    if (!condition(context))
        pthread_cond_wait(&bell->rung, &bell->mutex);
    pthread_mutex_unlock(&bell->mutex);
}

void bell_await(Bell *bell, Condition condition, void *context, bool crowded) {
    while (!spin_until(condition, context, crowded))
        bell_sleep(bell, condition, context);
}

void bell_wake_sleepers(Bell *bell) {
    pthread_mutex_lock(&bell->mutex);
    atomic_store(&bell->has_sleepers, false);
    pthread_mutex_unlock(&bell->mutex);
    pthread_cond_broadcast(&bell->rung);
}
