/* A binary heap in an array, with the highest entry first. */
#ifndef WEFT_KERNELS_PORTABLE_HEAP_H
#define WEFT_KERNELS_PORTABLE_HEAP_H

#include <stdbool.h>
#include <stdint.h>

/* Ordered by key, then by tie. */
typedef struct {
    int64_t key, tie;
} Ranked;

/* Without a branch, since the outcome cannot be predicted. */
static inline bool ranks_higher(Ranked a, Ranked b) {
    return (a.key > b.key) | ((a.key == b.key) & (a.tie > b.tie));
}

/* Puts `entry` in the place of heap[top], or below it. Most entries belong near the leaves, so the
 * gap sinks all the way first and the entry rises from there. */
static inline void heap_replace(Ranked *heap, int64_t count, int64_t top, Ranked entry) {
    int64_t gap = top;
    for (int64_t child = 2 * gap + 1; child < count; child = 2 * gap + 1) {
        if (child + 1 < count)
            child += ranks_higher(heap[child + 1], heap[child]);
        heap[gap] = heap[child];
        gap = child;
    }
    for (; gap > top && ranks_higher(entry, heap[(gap - 1) / 2]); gap = (gap - 1) / 2)
        heap[gap] = heap[(gap - 1) / 2];
    heap[gap] = entry;
}

static inline void heap_build(Ranked *heap, int64_t count) {
    for (int64_t top = count / 2 - 1; top >= 0; top--)
        heap_replace(heap, count, top, heap[top]);
}

/* Leaves a heap of count - 1 entries. */
static inline Ranked heap_pop(Ranked *heap, int64_t count) {
    Ranked highest = heap[0];
    heap_replace(heap, count - 1, 0, heap[count - 1]);
    return highest;
}

#endif
