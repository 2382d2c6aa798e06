#include "tests/unit/thread_ranks.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* A send waits for its receive, as a large one does in MPI, so a protocol that counts on buffering
 * hangs here. */
typedef struct Request {
    struct Request **queue; /* null once it is done */
    struct Request *next;
    void *data;
    size_t bytes;
    bool mismatched;
} Request;

typedef struct Network {
    pthread_mutex_t mutex;
    /* By sender and receiver. At most one of the two holds anything. */
    Request *sends[MOST_THREAD_RANKS][MOST_THREAD_RANKS];
    Request *receives[MOST_THREAD_RANKS][MOST_THREAD_RANKS];
    Request *void_queue; /* of sends that never arrive */
    int open_requests;
    void (*body)(Rank *rank, void *context);
    void *context;
} Network;

static void unlink_request(Request *request) {
    Request **link = request->queue;
    while (*link != request)
        link = &(*link)->next;
    *link = request->next;
    request->queue = NULL;
}

static void match(Request *send, Request *receive) {
    if (!send || !receive)
        return;
    send->mismatched = receive->mismatched = send->bytes != receive->bytes;
    if (!send->mismatched)
        memcpy(receive->data, send->data, send->bytes);
    unlink_request(send);
    unlink_request(receive);
}

static int post(Network *network, int from, int to, Request model, void **handle) {
    Request *request = model.bytes > 0 && from != to ? malloc(sizeof *request) : NULL;
    if (!request)
        return 1;
    *request = model;
    *handle = request;
    pthread_mutex_lock(&network->mutex);
    Request **link = request->queue;
    while (*link)
        link = &(*link)->next;
    *link = request;
    network->open_requests++;
    match(network->sends[from][to], network->receives[from][to]);
    pthread_mutex_unlock(&network->mutex);
    return 0;
}

static int start_send(void *context, int to, const void *data, size_t bytes, void **request) {
    Rank *rank = context;
    Network *network = rank->network;
    bool trips = rank->sends_left == 0, silent = trips && !rank->trip;
    if (rank->sends_left >= 0 && !silent)
        rank->sends_left--;
    if (trips && rank->trip)
        rank->trip(rank->trip_context);
    rank->bytes_sent += bytes;
    Request **queue = silent ? &network->void_queue : &network->sends[rank->rank][to];
    return post(network, rank->rank, to, (Request){queue, NULL, (void *)data, bytes}, request);
}

static int start_receive(void *context, int from, void *data, size_t bytes, void **request) {
    Rank *rank = context;
    Request **queue = &rank->network->receives[from][rank->rank];
    return post(rank->network, from, rank->rank, (Request){queue, NULL, data, bytes}, request);
}

static void end_request(void *context, void *handle) {
    Network *network = ((Rank *)context)->network;
    Request *request = handle;
    pthread_mutex_lock(&network->mutex);
    if (request->queue)
        unlink_request(request);
    network->open_requests--;
    pthread_mutex_unlock(&network->mutex);
    free(request);
}

static int test_request(void *context, void *handle, int *done) {
    Network *network = ((Rank *)context)->network;
    const Request *request = handle;
    pthread_mutex_lock(&network->mutex);
    bool mismatched = request->mismatched;
    *done = !request->queue && !mismatched;
    pthread_mutex_unlock(&network->mutex);
    if (*done)
        end_request(context, handle);
    return mismatched;
}

static void *rank_main(void *context) {
    Rank *rank = context;
    rank->network->body(rank, rank->network->context);
    return NULL;
}

void run_ranks(Rank *ranks, int count, void (*body)(Rank *rank, void *context), void *context) {
    Network network = {.mutex = PTHREAD_MUTEX_INITIALIZER, .body = body, .context = context};
    pthread_t threads[MOST_THREAD_RANKS];
    for (int i = 0; i < count; i++) {
        weft_communicator communicator = {
            sizeof communicator, i,           count, &ranks[i], start_send, start_receive,
            test_request,        end_request,
        };
        ranks[i] = (Rank){communicator, i, .sends_left = -1, .network = &network};
        assert_int_equal(pthread_create(&threads[i], NULL, rank_main, &ranks[i]), 0);
    }
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        ranks[i].network = NULL;
    }
    assert_int_equal(network.open_requests, 0);
}

bool rank_did(Rank *rank, weft_status status) {
    if (status != WEFT_OK && rank->status == WEFT_OK) {
        rank->status = status;
        snprintf(rank->message, sizeof rank->message, "%s", weft_last_error());
    }
    return status == WEFT_OK;
}

void assert_ranks(const Rank *ranks, int count, weft_status status, const char *words) {
    for (const Rank *rank = ranks; rank < ranks + count; rank++)
        if (rank->status != status || !strstr(rank->message, words))
            fail_msg("rank %d: expected status %d with \"%s\", found %d with \"%s\"", rank->rank,
                     status, words, rank->status, rank->message);
}
