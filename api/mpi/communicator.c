/* MPI cannot promise to leave a buffer alone once a transfer has begun, yet weft must be able to
 * give up on a rank. So MPI sees only buffers of this file's own, which an abandoned transfer keeps
 * for good. */
#include "api/mpi/weft_mpi.h"

#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Counting in words lets one message hold 16 GiB. */
typedef uint64_t Word;

enum { TAG = 0 };

typedef struct Transfer {
    MPI_Request request;
    void *destination; /* of a receive */
    size_t bytes;
    struct Transfer *next; /* among the idle ones */
    size_t capacity;       /* in words */
    Word words[];
} Transfer;

typedef struct {
    weft_communicator base;
    MPI_Comm comm;
    Transfer *idle;
    Transfer *abandoned; /* once there is one, the order of the messages is lost */
} Communicator;

static size_t word_count(size_t bytes) {
    return (bytes + sizeof(Word) - 1) / sizeof(Word);
}

/* The smallest idle transfer that fits. If none does, a new one replaces one of them, so that there
 * are never more than have been in flight at once. */
static Transfer *take_transfer(Communicator *self, size_t words) {
    Transfer **best = NULL;
    for (Transfer **link = &self->idle; *link; link = &(*link)->next)
        if ((*link)->capacity >= words && (!best || (*link)->capacity < (*best)->capacity))
            best = link;
    Transfer **link = best ? best : &self->idle, *transfer = *link;
    if (transfer)
        *link = transfer->next;
    if (transfer && best)
        return transfer;
    free(transfer);
    transfer = malloc(sizeof(Transfer) + words * sizeof(Word));
    if (transfer)
        transfer->capacity = words;
    return transfer;
}

static void push(Transfer **list, Transfer *transfer) {
    transfer->next = *list;
    *list = transfer;
}

/* One of `source` and `destination` is null. */
static int post(Communicator *self, int rank, const void *source, void *destination, size_t bytes,
                void **request) {
    size_t words = word_count(bytes);
    if (self->abandoned)
        return MPI_ERR_COMM;
    if (words == 0 || words > INT_MAX)
        return MPI_ERR_COUNT;
    Transfer *transfer = take_transfer(self, words);
    if (!transfer)
        return MPI_ERR_NO_MEM;
    transfer->destination = destination;
    transfer->bytes = bytes;
    if (source) {
        transfer->words[words - 1] = 0;
        memcpy(transfer->words, source, bytes);
    }
    int code = source ? MPI_Isend(transfer->words, (int)words, MPI_UINT64_T, rank, TAG, self->comm,
                                  &transfer->request)
                      : MPI_Irecv(transfer->words, (int)words, MPI_UINT64_T, rank, TAG, self->comm,
                                  &transfer->request);
    if (code == MPI_SUCCESS)
        *request = transfer;
    else
        push(&self->abandoned, transfer);
    return code;
}

static int start_send(void *context, int rank, const void *data, size_t bytes, void **request) {
    return post(context, rank, data, NULL, bytes, request);
}

static int start_receive(void *context, int rank, void *data, size_t bytes, void **request) {
    return post(context, rank, NULL, data, bytes, request);
}

static int test_request(void *context, void *request, int *done) {
    Communicator *self = context;
    Transfer *transfer = request;
    int code = MPI_Test(&transfer->request, done, MPI_STATUS_IGNORE);
    if (code != MPI_SUCCESS || !*done)
        return code;
    if (transfer->destination)
        memcpy(transfer->destination, transfer->words, transfer->bytes);
    push(&self->idle, transfer);
    return MPI_SUCCESS;
}

static void abandon_request(void *context, void *request) {
    Communicator *self = context;
    push(&self->abandoned, request);
}

int weft_mpi_create(MPI_Comm comm, weft_communicator **communicator) {
    if (!communicator)
        return MPI_ERR_ARG;
    *communicator = NULL;
    int started = 0;
    if (MPI_Initialized(&started) != MPI_SUCCESS || !started || comm == MPI_COMM_NULL)
        return MPI_ERR_COMM;
    MPI_Comm duplicate;
    int code = MPI_Comm_dup(comm, &duplicate);
    if (code != MPI_SUCCESS)
        return code;
    Communicator *self = calloc(1, sizeof *self);
    if (!self) {
        MPI_Comm_free(&duplicate);
        return MPI_ERR_NO_MEM;
    }
    self->comm = duplicate;
    self->base = (weft_communicator){
        .size = sizeof(weft_communicator),
        .context = self,
        .send = start_send,
        .receive = start_receive,
        .test = test_request,
        .abandon = abandon_request,
    };
    MPI_Comm_set_errhandler(duplicate, MPI_ERRORS_RETURN);
    MPI_Comm_rank(duplicate, &self->base.rank);
    MPI_Comm_size(duplicate, &self->base.rank_count);
    *communicator = &self->base;
    return MPI_SUCCESS;
}

void weft_mpi_free(weft_communicator *communicator) {
    Communicator *self = (Communicator *)communicator;
    if (!self)
        return;
    for (Transfer *transfer = self->idle, *next; transfer; transfer = next) {
        next = transfer->next;
        free(transfer);
    }
    /* Freeing is collective, and so may wait for a rank that is lost. */
    if (!self->abandoned)
        MPI_Comm_free(&self->comm);
    free(self);
}
