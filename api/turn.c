#include "api/turn.h"

#include "kernels/cpu/waiting.h"

enum { PATIENCE_NANOSECONDS = 1000000 };

typedef struct Waiter {
    pthread_cond_t called;
    struct Waiter *next;
} Waiter;

void turn_destroy(Turn *turn) {
    pthread_mutex_destroy(&turn->mutex);
}

static void wait_in_line(Turn *turn) {
    Waiter self = {PTHREAD_COND_INITIALIZER};
    if (!turn->first)
        turn->first_since = monotonic_time();
    *(turn->first ? &turn->last->next : &turn->first) = &self;
    turn->last = &self;
    while (turn->is_taken || turn->first != &self)
        pthread_cond_wait(&self.called, &turn->mutex);
    turn->first = self.next;
    turn->last = self.next ? turn->last : NULL;
    turn->first_since = monotonic_time();
    pthread_cond_destroy(&self.called);
}

bool turn_take(Turn *turn, Error *error) {
    pthread_mutex_lock(&turn->mutex);
    bool has_it = turn->is_taken && pthread_equal(turn->holder, pthread_self());
    bool is_promised = turn->first && monotonic_time() - turn->first_since > PATIENCE_NANOSECONDS;
    if (!has_it && (turn->is_taken || is_promised))
        wait_in_line(turn);
    turn->is_taken = true;
    turn->holder = pthread_self();
    pthread_mutex_unlock(&turn->mutex);
    return !has_it || FAIL(error, STATUS_BAD_ARGUMENT,
                           "a callback for logs or progress cannot call its own session");
}

void turn_give(Turn *turn) {
    pthread_mutex_lock(&turn->mutex);
    turn->is_taken = false;
    if (turn->first)
        pthread_cond_signal(&turn->first->called);
    pthread_mutex_unlock(&turn->mutex);
}
