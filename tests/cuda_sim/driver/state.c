#include "tests/cuda_sim/driver/state.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Handle *newest_handle;

int lock_scope(void) {
    return pthread_mutex_lock(&lock);
}

void unlock_scope(const int *scope) {
    (void)scope;
    pthread_mutex_unlock(&lock);
}

void pause_unlocked(void) {
    pthread_mutex_unlock(&lock);
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    pthread_mutex_lock(&lock);
}

void sim_violation(const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fflush(stdout);
    dprintf(STDERR_FILENO, "cuda_sim: %s\n", message);
    _exit(SIM_VIOLATION_STATUS);
}

static void *obtained(void *memory) {
    if (!memory)
        sim_violation("the simulator itself is out of memory");
    return memory;
}

void *allocate(size_t bytes) {
    return obtained(calloc(1, bytes));
}

void *grow(void *array, size_t count, size_t item_bytes) {
    bool is_full = (count & (count - 1)) == 0;
    return is_full ? obtained(realloc(array, (count ? 2 * count : 1) * item_bytes)) : array;
}

uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    if (!text || !*text)
        return otherwise;
    char *end = NULL;
    uint64_t value = strtoull(text, &end, 10);
    if (*end || *text == '-')
        sim_violation("%s is '%s', but must be a number", name, text);
    return value;
}

bool computes_nothing(void) {
    return setting("CUDA_SIM_DRY_RUN", 0) != 0;
}

uint64_t random_bits(void) {
    static uint64_t state;
    if (!state)
        state = setting("CUDA_SIM_SEED", 1) << 1 | 1;
    uint64_t bits = state += 0x9e3779b97f4a7c16ULL;
    for (int round = 0; round < 2; round++)
        bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93ULL;
    return bits ^ bits >> 32;
}

uint32_t random_below(uint32_t limit) {
    return (uint32_t)((random_bits() >> 32) * limit >> 32);
}

void poison(void *memory, size_t bytes) {
    const uint64_t word = POISON;
    char *at = memory;
    for (; bytes >= sizeof word; bytes -= sizeof word, at += sizeof word)
        memcpy(at, &word, sizeof word);
    if (bytes)
        memcpy(at, &word, bytes);
}

void *handle_create(size_t bytes, const char *kind, int gpu) {
    Handle *handle = allocate(bytes);
    *handle = (Handle){.kind = kind, .gpu = gpu, .older = newest_handle};
    newest_handle = handle;
    sim_track(kind, 1);
    return handle;
}

void handle_check(const void *handle, const char *kind, const char *function) {
    const Handle *given = handle;
    if (!given || given->kind != kind)
        sim_violation("%s was given %p, which is no %s", function, handle, kind);
    if (given->is_destroyed)
        sim_violation("%s uses a destroyed %s", function, kind);
}

void handle_destroy(Handle *handle) {
    handle->is_destroyed = true;
    sim_track(handle->kind, -1);
}
