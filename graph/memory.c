#include "graph/memory.h"

#include "graph/error.h"

#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The address sanitizer sees an overrun only past the end of a block from malloc. */
#if defined(__SANITIZE_ADDRESS__)
enum { SEPARATE_BLOCKS = 1 };
#elif defined(__has_feature)
enum { SEPARATE_BLOCKS = __has_feature(address_sanitizer) };
#else
enum { SEPARATE_BLOCKS = 0 };
#endif

enum { ARENA_ALIGNMENT = 16, FIRST_BLOCK = 1024, LARGEST_BLOCK = 64 * 1024 };
#define LARGEST_REQUEST ((size_t)1 << 46)

typedef struct ArenaBlock {
    struct ArenaBlock *next;
    _Alignas(ARENA_ALIGNMENT) char bytes[];
} ArenaBlock;

static char *add_block(Arena *arena, size_t bytes) {
    ArenaBlock *block = malloc(sizeof *block + bytes);
    if (!block)
        return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    arena->size += bytes;
    return block->bytes;
}

static char *arena_take(Arena *arena, size_t bytes) {
    if (SEPARATE_BLOCKS || bytes > LARGEST_BLOCK / 4)
        return add_block(arena, bytes);
    bytes = (size_t)round_up(max_int((int64_t)bytes, 1), ARENA_ALIGNMENT);
    if (!arena->next || bytes > (size_t)(arena->end - arena->next)) {
        size_t size = arena->block_size ? 2 * arena->block_size : FIRST_BLOCK;
        size = (size_t)min_int(max_int((int64_t)size, (int64_t)bytes), LARGEST_BLOCK);
        char *block = add_block(arena, size);
        if (!block)
            return NULL;
        arena->block_size = size;
        arena->next = block;
        arena->end = block + size;
    }
    char *memory = arena->next;
    arena->next += bytes;
    return memory;
}

void *arena_array(Arena *arena, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > LARGEST_REQUEST)
        return NULL;
    char *memory = arena_take(arena, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void *arena_copy(Arena *arena, const void *data, size_t bytes) {
    char *memory = bytes > LARGEST_REQUEST ? NULL : arena_take(arena, bytes);
    return memory && bytes > 0 ? memcpy(memory, data, bytes) : memory;
}

char *arena_string(Arena *arena, const char *string) {
    return arena_copy(arena, string, strlen(string) + 1);
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *string = length < 0 ? NULL : arena_take(arena, (size_t)length + 1);
    if (string) {
        va_start(arguments, format);
        (void)vsnprintf(string, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return string;
}

void arena_release(Arena *arena) {
    ArenaBlock *block = arena->blocks;
    *arena = (Arena){0};
    while (block) {
        ArenaBlock *next = block->next;
        free(block);
        block = next;
    }
}

bool arena_grow(Arena *arena, void *items, int count, int *capacity, size_t size) {
    if (count < *capacity)
        return true;
    if (count >= INT_MAX / 2)
        return false;
    int larger = count < 4 ? 8 : 2 * count;
    void *old = NULL;
    void *moved = arena_array(arena, (size_t)larger, size);
    if (!moved)
        return false;
    memcpy(&old, items, sizeof old);
    if (count > 0)
        memcpy(moved, old, (size_t)count * size);
    memcpy(items, &moved, sizeof moved);
    *capacity = larger;
    return true;
}

/* It stands in the BUFFER_ALIGNMENT bytes before a buffer. */
typedef struct {
    size_t mapped; /* the length of the mapping; 0 if the block came from malloc */
    bool recurs;
} BufferHeader;

/* malloc reuses blocks of up to 32 MB by itself. */
enum { SMALLEST_MAPPING = 1 << 20, SMALLEST_RECURRING_MAPPING = 30 << 20, HUGE_PAGE = 2 << 20 };

/* Freed recurring mappings. New pages can cost a tenth of the run that fills them. */
static _Atomic(BufferHeader *) spares[4];

static char *map_pages(size_t length) {
    size_t slack = length >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *start =
        mmap(NULL, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    if (slack == 0)
        return start;
    size_t before = (HUGE_PAGE - (uintptr_t)start % HUGE_PAGE) % HUGE_PAGE;
    if (before > 0)
        munmap(start, before);
    munmap(start + before + length, slack - before);
#ifdef MADV_HUGEPAGE
    madvise(start + before, length, MADV_HUGEPAGE);
#endif
    return start + before;
}

static void unmap(BufferHeader *header) {
    if (header)
        munmap(header, header->mapped);
}

/* Gives back a spare that finds no room, or null. */
static BufferHeader *keep_spare(BufferHeader *header) {
    for (int i = 0; header && i < COUNT_OF(spares); i++)
        header = atomic_exchange(&spares[i], header);
    return header;
}

static BufferHeader *take_spare(size_t mapped) {
    for (int i = 0; i < COUNT_OF(spares); i++) {
        BufferHeader *header = atomic_exchange(&spares[i], NULL);
        if (header && header->mapped == mapped)
            return header;
        unmap(atomic_exchange(&spares[i], header));
    }
    return NULL;
}

void buffer_release_spares(void) {
    for (int i = 0; i < COUNT_OF(spares); i++)
        unmap(atomic_exchange(&spares[i], NULL));
}

static void *allocate_buffer(size_t bytes, bool recurs) {
    if (bytes > LARGEST_REQUEST)
        return NULL;
    size_t total = bytes + BUFFER_ALIGNMENT;
    size_t mapped = 0;
    void *block = NULL;
    if (!SEPARATE_BLOCKS && total >= (recurs ? SMALLEST_RECURRING_MAPPING : SMALLEST_MAPPING)) {
        mapped = (size_t)round_up((int64_t)total, sysconf(_SC_PAGESIZE));
        block = recurs ? take_spare(mapped) : NULL;
        block = block ? block : map_pages(mapped);
    } else if (posix_memalign(&block, BUFFER_ALIGNMENT, total) != 0) {
        return NULL;
    }
    if (!block)
        return NULL;
    *(BufferHeader *)block = (BufferHeader){mapped, recurs};
    return (char *)block + BUFFER_ALIGNMENT;
}

void *buffer_allocate(size_t bytes) {
    return allocate_buffer(bytes, false);
}

void *buffer_allocate_recurring(size_t bytes) {
    return allocate_buffer(bytes, true);
}

void buffer_free(void *buffer) {
    if (!buffer)
        return;
    BufferHeader *header = (BufferHeader *)((char *)buffer - BUFFER_ALIGNMENT);
    if (!header->mapped) {
        free(header);
        return;
    }
#ifdef MADV_FREE
    /* The system may take a spare's pages when it needs them, except those around the header. */
    if (header->recurs)
        madvise((char *)header + HUGE_PAGE, header->mapped - HUGE_PAGE, MADV_FREE);
#endif
    unmap(header->recurs ? keep_spare(header) : header);
}
