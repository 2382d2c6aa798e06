/* How the calls of a session take turns: a lock under which no thread starves.
 *
 * A plain mutex goes back to the thread that has just released it, so one that runs in a loop would
 * shut the others out. Strict order would cost every tiny run a switch of threads. So a newcomer
 * may take a free turn only until the first in line has been there for a millisecond. */
#ifndef WEFT_API_TURN_H
#define WEFT_API_TURN_H

#include "graph/error.h"

#include <pthread.h>
#include <stdint.h>

typedef struct {
    pthread_mutex_t mutex; /* guards the rest, and is never held for long */
    bool is_taken;
    pthread_t holder;
    struct Waiter *first, *last;
    int64_t first_since; /* when that one came to the front */
} Turn;

#define TURN_INITIALIZER ((Turn){PTHREAD_MUTEX_INITIALIZER})
void turn_destroy(Turn *turn);

/* Fails only if this thread has the turn already, as it does in a callback. */
bool turn_take(Turn *turn, Error *error);
void turn_give(Turn *turn);

#endif
