/* The streams of a CPU device: queues of commands that any of its threads may take up.
 *
 * A stream is idle, ready, taken by a thread, or parked at a wait. The record that satisfies the
 * wait makes it ready again, from whichever device. So devices that share events are closed only
 * when all of them have finished. */
#ifndef WEFT_KERNELS_CPU_STREAMS_H
#define WEFT_KERNELS_CPU_STREAMS_H

#include "kernels/cpu/team.h"

/* A place in a stream: the latest record that was enqueued. Zeroed, it is passed already. */
struct Event {
    struct Stream *stream;
    uint64_t record; /* counted from 1 over the stream's life */
};

/* The entries of a stream form a list that is kept from run to run. */
typedef struct Entry {
    const Command *command;
    Event place; /* of a record, or of the record that a wait is bound to */
    struct Entry *next;
} Entry;

typedef struct Stream {
    struct Streams *owner;
    int index;
    Entry *entries;

    /* The caller's side. */
    Entry **write;
    int64_t unpublished;
    uint64_t records_enqueued;

    /* The side of the thread that has taken the stream. */
    alignas(CACHE_LINE) _Atomic int64_t pending;
    Entry **read;
    _Atomic uint64_t records_done;

    pthread_mutex_t parked_mutex;
    struct Stream *parked; /* those that wait for a record of this one */
    struct Stream *next_parked;
    uint64_t awaited_record;
} Stream;

typedef struct Streams {
    Board *board;
    int count;
    Arena arena;
    Stream streams[MAX_STREAMS];

    alignas(CACHE_LINE) atomic_uint ready; /* a bit for each stream */
    atomic_int busy;                       /* the number that are not idle */

    alignas(CACHE_LINE) _Atomic int64_t failed_tag;
    pthread_mutex_t failure_mutex;
    Error failure;
} Streams;

/* `streams` comes in zeroed. Each stream uses the job of the board that has its number. */
void streams_init(Streams *streams, Board *board);
void streams_destroy(Streams *streams);

/* These three are for the device's caller. */
bool streams_enqueue(Streams *streams, int index, const Command *command, Error *error);

/* Shows the threads what has been enqueued, and returns how many streams became ready. It wakes
 * nobody. */
int streams_publish(Streams *streams);

/* Once no stream is busy: empties the queues, and reports and forgets the failure, if any. */
bool streams_conclude(Streams *streams, int *failed_tag, Error *error);

/* Takes a ready stream and runs it until it is idle or parked. False if none was ready. */
bool streams_run_one(Streams *streams, Team *team);

#endif
