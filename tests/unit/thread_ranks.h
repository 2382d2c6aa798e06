/* Ranks that are threads of one process, with a communicator between them. */
#ifndef WEFT_TESTS_THREAD_RANKS_H
#define WEFT_TESTS_THREAD_RANKS_H

#include <weft.h>

#include <stdbool.h>

enum { MOST_THREAD_RANKS = 5 };

typedef struct {
    weft_communicator communicator;
    int rank;
    /* A rank's body may set these. After so many more sends it calls `trip`, or if that is null it
     * falls silent: nothing that it sends arrives. Negative for never. */
    int sends_left;
    void (*trip)(void *context);
    void *trip_context;
    size_t bytes_sent;

    /* What the body leaves for the test, since only the main thread may assert. */
    weft_status status;
    char message[512];
    struct Network *network;
} Rank;

/* Runs `body` once for each of the ranks, all at once, and waits for them. */
void run_ranks(Rank *ranks, int count, void (*body)(Rank *rank, void *context), void *context);

/* Keeps the rank's first failure with its message, and says whether this call succeeded. */
bool rank_did(Rank *rank, weft_status status);

/* Each rank has this status, and a message that contains `words`. */
void assert_ranks(const Rank *ranks, int count, weft_status status, const char *words);

#endif
