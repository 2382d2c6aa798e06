/* How the threads of a CPU device wait: they spin for a while, and then sleep on a bell.
 *
 * A condition reads only sequentially consistent atomics, and whoever makes it true rings the bell
 * afterwards. Then no wake-up is lost, and a ring that nobody waits for costs one load. */
#ifndef WEFT_KERNELS_CPU_WAITING_H
#define WEFT_KERNELS_CPU_WAITING_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Nanoseconds of CLOCK_MONOTONIC. */
int64_t monotonic_time(void);

/* pthread_create for a thread that leaves signals to the application's own. */
int start_quiet_thread(pthread_t *thread, void *(*start)(void *context), void *context);

typedef bool (*Condition)(void *context);

/* Spins for a few times the cost of sleeping and waking, and says whether the condition came true.
 * When `crowded`, there are more threads than cores, so it gives the core away and ends sooner. */
bool spin_until(Condition condition, void *context, bool crowded);

typedef struct {
    atomic_bool has_sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t rung;
} Bell;

#define BELL_INITIALIZER ((Bell){false, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER})
void bell_destroy(Bell *bell);

/* Sleeps until the next ring, unless the condition holds. It may be false on return. */
void bell_sleep(Bell *bell, Condition condition, void *context);

/* Spins and sleeps until the condition holds. */
void bell_await(Bell *bell, Condition condition, void *context, bool crowded);

void bell_wake_sleepers(Bell *bell);

static inline void bell_ring(Bell *bell) {
    if (atomic_load(&bell->has_sleepers))
        bell_wake_sleepers(bell);
}

#endif
