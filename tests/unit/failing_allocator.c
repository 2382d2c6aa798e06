#include "tests/unit/failing_allocator.h"

#include "graph/descriptor.h"

#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

static atomic_long made, doomed = NO_ALLOCATION, blocks, mapped_bytes, threads;
static atomic_bool is_lasting, has_failed;

enum { PLACES = 1 << 20, MOST_ALLOCATIONS = 1 << 18, OWN_FRAMES = 2, PLACE_FRAMES = 2 };
static atomic_bool is_surveyed, known_places[PLACES], firsts[MOST_ALLOCATIONS];

void fail_allocation(long number, bool lasts) {
    made = 0;
    has_failed = false;
    is_lasting = lasts;
    is_surveyed = number == NO_ALLOCATION;
    doomed = number;
}

bool stop_failing(void) {
    doomed = NO_ALLOCATION;
    return atomic_exchange(&has_failed, false);
}

long allocations_made(void) {
    return made;
}

long allocations_held(void) {
    return blocks + (mapped_bytes != 0) + threads;
}

bool is_first_of_its_place(long number) {
    return number < MOST_ALLOCATIONS && firsts[number];
}

__attribute__((noinline)) static bool fails(void) {
    long number = made++, first = doomed;
    if (is_surveyed && number < MOST_ALLOCATIONS) {
        void *frames[OWN_FRAMES + PLACE_FRAMES] = {0};
        backtrace(frames, COUNT_OF(frames));
        Hash place = {0};
        hash_bytes(&place, frames, sizeof frames);
        firsts[number] = !atomic_exchange(&known_places[place.low % PLACES], true);
    }
    if (first == NO_ALLOCATION || number < first || (number > first && !is_lasting))
        return false;
    has_failed = true;
    errno = ENOMEM;
    return true;
}

#define STAND_IN(type, name, ...)    \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

static void *held(void *block);
static void *released(void *block);

/* ---- The C library ---- */

STAND_IN(void *, malloc, size_t size) {
    return fails() ? NULL : held(__real_malloc(size));
}

STAND_IN(void, free, void *block) {
    __real_free(released(block));
}

STAND_IN(void *, calloc, size_t count, size_t size) {
    return fails() ? NULL : held(__real_calloc(count, size));
}

STAND_IN(void *, realloc, void *block, size_t size) {
    return fails() ? NULL : held(__real_realloc(released(block), size));
}

STAND_IN(void *, aligned_alloc, size_t alignment, size_t size) {
    return fails() ? NULL : held(__real_aligned_alloc(alignment, size));
}

STAND_IN(int, posix_memalign, void **block, size_t alignment, size_t size) {
    int failure = fails() ? ENOMEM : __real_posix_memalign(block, alignment, size);
    held(failure ? NULL : *block);
    return failure;
}

STAND_IN(char *, strdup, const char *text) {
    return fails() ? NULL : held(__real_strdup(text));
}

STAND_IN(char *, realpath, const char *path, char *resolved) {
    if (resolved)
        return __real_realpath(path, resolved);
    return fails() ? NULL : held(__real_realpath(path, NULL));
}

STAND_IN(int, asprintf, char **text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = fails() ? -1 : vasprintf(text, format, arguments);
    va_end(arguments);
    held(length < 0 ? NULL : *text);
    return length;
}

STAND_IN(void *, mmap, void *address, size_t size, int access, int flags, int file, off_t offset) {
    void *start = fails() ? MAP_FAILED : __real_mmap(address, size, access, flags, file, offset);
    mapped_bytes += start == MAP_FAILED ? 0 : (long)size;
    return start;
}

STAND_IN(int, munmap, void *start, size_t size) {
    mapped_bytes -= (long)size;
    return __real_munmap(start, size);
}

STAND_IN(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
         void *(*start)(void *), void *context) {
    int failure = fails() ? EAGAIN : __real_pthread_create(thread, attributes, start, context);
    threads += failure == 0;
    return failure;
}

STAND_IN(int, pthread_join, pthread_t thread, void **result) {
    threads--;
    return __real_pthread_join(thread, result);
}

/* ---- Arenas, where any request may be the one that needs a new block ---- */

STAND_IN(void *, arena_array, Arena *arena, size_t count, size_t size) {
    return fails() ? NULL : __real_arena_array(arena, count, size);
}

STAND_IN(void *, arena_copy, Arena *arena, const void *data, size_t bytes) {
    return fails() ? NULL : __real_arena_copy(arena, data, bytes);
}

STAND_IN(char *, arena_string, Arena *arena, const char *string) {
    return fails() ? NULL : __real_arena_string(arena, string);
}

STAND_IN(bool, arena_grow, Arena *arena, void *items, int count, int *capacity, size_t size) {
    return (count < *capacity || !fails()) &&
           __real_arena_grow(arena, items, count, capacity, size);
}

STAND_IN(char *, arena_format, Arena *arena, const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    char *copy = length < 0 ? NULL : __wrap_arena_string(arena, text);
    __real_free(length < 0 ? NULL : text);
    return copy;
}

/* ---- The blocks that are held. Those that the C library makes for itself are not among them. ----
 */

typedef struct Entry {
    const void *block;
    struct Entry *next;
} Entry;

enum { BUCKETS = 4099 };
static Entry *buckets[BUCKETS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *held(void *block) {
    Entry *entry = block ? __real_malloc(sizeof *entry) : NULL;
    if (!entry)
        return block;
    pthread_mutex_lock(&lock);
    *entry = (Entry){block, buckets[(uintptr_t)block % BUCKETS]};
    buckets[(uintptr_t)block % BUCKETS] = entry;
    blocks++;
    pthread_mutex_unlock(&lock);
    return block;
}

static void *released(void *block) {
    pthread_mutex_lock(&lock);
    Entry **link = &buckets[(uintptr_t)block % BUCKETS];
    while (*link && (*link)->block != block)
        link = &(*link)->next;
    Entry *entry = *link;
    if (entry) {
        *link = entry->next;
        blocks--;
    }
    pthread_mutex_unlock(&lock);
    __real_free(entry);
    return block;
}
