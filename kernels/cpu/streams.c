#include "kernels/cpu/streams.h"

#include "kernels/cpu/copy.h"

#define NO_FAILURE INT64_MAX

void streams_init(Streams *streams, Board *board) {
    streams->board = board;
    streams->count = board->job_count;
    atomic_init(&streams->failed_tag, NO_FAILURE);
    streams->failure_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (int index = 0; index < streams->count; index++) {
        Stream *stream = &streams->streams[index];
        stream->owner = streams;
        stream->index = index;
        stream->write = stream->read = &stream->entries;
        stream->parked_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    }
}

void streams_destroy(Streams *streams) {
    for (int index = 0; index < streams->count; index++)
        pthread_mutex_destroy(&streams->streams[index].parked_mutex);
    pthread_mutex_destroy(&streams->failure_mutex);
    arena_release(&streams->arena);
}

bool streams_enqueue(Streams *streams, int index, const Command *command, Error *error) {
    if (index < 0 || index >= streams->count)
        return FAIL(error, STATUS_INTERNAL, "no stream %d on a device with %d", index,
                    streams->count);
    Stream *stream = &streams->streams[index];
    if (!*stream->write)
        *stream->write = ARENA_NEW(&streams->arena, Entry, 1);
    Entry *entry = *stream->write;
    if (!entry)
        return FAIL_MEMORY(error);
    entry->command = command;
    if (command->kind == COMMAND_RECORD)
        *command->event = (Event){stream, ++stream->records_enqueued};
    if (command->kind == COMMAND_RECORD || command->kind == COMMAND_WAIT)
        entry->place = *command->event;
    stream->write = &entry->next;
    stream->unpublished++;
    return true;
}

int streams_publish(Streams *streams) {
    unsigned ready = 0;
    int count = 0;
    for (Stream *stream = streams->streams; stream < streams->streams + streams->count; stream++) {
        if (stream->unpublished > 0 &&
            atomic_fetch_add(&stream->pending, stream->unpublished) == 0) {
            ready |= 1U << stream->index;
            count++;
        }
        stream->unpublished = 0;
    }
    if (count > 0) {
        atomic_fetch_add(&streams->busy, count);
        atomic_fetch_or(&streams->ready, ready);
    }
    return count;
}

bool streams_conclude(Streams *streams, int *failed_tag, Error *error) {
    for (Stream *stream = streams->streams; stream < streams->streams + streams->count; stream++)
        stream->write = stream->read = &stream->entries;
    int64_t tag = atomic_load(&streams->failed_tag);
    if (tag == NO_FAILURE)
        return true;
    atomic_store(&streams->failed_tag, NO_FAILURE);
    *failed_tag = (int)tag;
    *error = streams->failure;
    return false;
}

static void launch(Streams *streams, const Command *command, Team *team) {
    const Interrupt *interrupt = command->interrupt;
    if (command->tag > atomic_load(&streams->failed_tag) ||
        (interrupt && interrupt->is_raised(interrupt->context)))
        return;
    const CpuKernel *kernel = (const CpuKernel *)command->kernel;
    Error error;
    error_clear(&error);
    if (kernel->type->run(kernel, &command->buffers, team, &error))
        return;
    pthread_mutex_lock(&streams->failure_mutex);
    if (command->tag < atomic_load(&streams->failed_tag)) {
        streams->failure = error;
        atomic_store(&streams->failed_tag, command->tag);
    }
    pthread_mutex_unlock(&streams->failure_mutex);
}

static void perform(Streams *streams, const Command *command, Team *team) {
    if (command->span)
        command->span->start = monotonic_time();
    if (command->kind == COMMAND_LAUNCH)
        launch(streams, command, team);
    else
        team_copy(team, &command->copy);
    if (command->span)
        command->span->end = monotonic_time();
}

static void pass_record(Stream *stream, uint64_t record) {
    pthread_mutex_lock(&stream->parked_mutex);
    atomic_store_explicit(&stream->records_done, record, memory_order_release);
    for (Stream **link = &stream->parked; *link;) {
        Stream *waiter = *link;
        if (waiter->awaited_record > record) {
            link = &waiter->next_parked;
            continue;
        }
        *link = waiter->next_parked;
        atomic_fetch_or(&waiter->owner->ready, 1U << waiter->index);
        board_announce(waiter->owner->board);
    }
    pthread_mutex_unlock(&stream->parked_mutex);
}

static bool is_passed(Event place) {
    return !place.stream ||
           atomic_load_explicit(&place.stream->records_done, memory_order_acquire) >= place.record;
}

/* False if the stream is now parked, and so no longer this thread's to touch. */
static bool pass_wait(Stream *stream, Event place) {
    if (is_passed(place))
        return true;
    Stream *source = place.stream;
    pthread_mutex_lock(&source->parked_mutex);
    bool passed = is_passed(place);
    if (!passed) {
        stream->awaited_record = place.record;
        stream->next_parked = source->parked;
        source->parked = stream;
    }
    pthread_mutex_unlock(&source->parked_mutex);
    return passed;
}

static void run_stream(Stream *stream, Team *team) {
    Streams *streams = stream->owner;
    team->job = stream->index;
    do {
        Entry *entry = *stream->read;
        CommandKind kind = entry->command->kind;
        if (kind == COMMAND_RECORD)
            pass_record(stream, entry->place.record);
        else if (kind != COMMAND_WAIT)
            perform(streams, entry->command, team);
        else if (!pass_wait(stream, entry->place))
            return;
        stream->read = &entry->next;
    } while (atomic_fetch_sub(&stream->pending, 1) > 1);
    if (atomic_fetch_sub(&streams->busy, 1) == 1)
        bell_ring(&streams->board->first_bell);
}

bool streams_run_one(Streams *streams, Team *team) {
    unsigned ready = atomic_load(&streams->ready);
    while (ready != 0) {
        if (atomic_compare_exchange_weak(&streams->ready, &ready, ready & (ready - 1))) {
            run_stream(&streams->streams[__builtin_ctz(ready)], team);
            return true;
        }
    }
    return false;
}
