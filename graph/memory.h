/* Arenas, aligned blocks and checked size arithmetic. */
#ifndef WEFT_GRAPH_MEMORY_H
#define WEFT_GRAPH_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Of every tensor buffer that weft allocates: a cache line, and the widest vector. */
enum { BUFFER_ALIGNMENT = 64 };

/* Memory that is released all at once. A zeroed Arena is empty and ready. */
typedef struct {
    struct ArenaBlock *blocks;
    char *next, *end;
    size_t block_size;
    size_t size; /* of all the blocks */
} Arena;

/* Zeroed and 16-byte aligned. Null only when memory runs out or the size overflows. */
void *arena_array(Arena *arena, size_t count, size_t size);
#define ARENA_NEW(arena, type, count) ((type *)arena_array(arena, (size_t)(count), sizeof(type)))
void *arena_copy(Arena *arena, const void *data, size_t bytes);
char *arena_string(Arena *arena, const char *string);
char *arena_format(Arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));
void arena_release(Arena *arena);

/* Makes room for one more item in an array that holds `count`, moving it if need be. `items` is
 * the address of the array's pointer. */
bool arena_grow(Arena *arena, void *items, int count, int *capacity, size_t size);

/* An uninitialized block aligned to BUFFER_ALIGNMENT, or null. Large ones come straight from the
 * system, on huge pages where it offers them, and go back to it when freed. */
void *buffer_allocate(size_t bytes);

/* The same for a block that is soon freed and asked for again, such as a run's output. The last few
 * large ones that were freed are kept as spares, whose pages the system may reclaim. */
void *buffer_allocate_recurring(size_t bytes);
void buffer_release_spares(void);

void buffer_free(void *buffer);

/* False on overflow. */
static inline bool checked_multiply(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

static inline int64_t min_int(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max_int(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t round_up(int64_t a, int64_t b) {
    return divide_up(a, b) * b;
}

#endif
