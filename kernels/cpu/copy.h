/* Copies of rows of bytes. The two sides never overlap. */
#ifndef WEFT_KERNELS_CPU_COPY_H
#define WEFT_KERNELS_CPU_COPY_H

#include "kernels/cpu/kernel.h"

#include <string.h>

/* Memory traffic that is worth a task of its own. */
enum { TASK_BYTES = 32 << 10 };

/* Between `piece` and twice as many bytes, as two moves that may overlap each other. */
static inline void copy_both_ends(char *to, const char *from, size_t bytes, size_t piece) {
    memcpy(to, from, piece);
    memcpy(to + bytes - piece, from + bytes - piece, piece);
}

/* memcpy without the call, where the call would cost more than the copy. With no bytes, the
 * pointers may be null. */
static inline void copy_bytes(void *to, const void *from, size_t bytes) {
    if (bytes > 32)
        memcpy(to, from, bytes);
    else if (bytes >= 16)
        copy_both_ends(to, from, bytes, 16);
    else if (bytes >= 8)
        copy_both_ends(to, from, bytes, 8);
    else if (bytes >= 4)
        copy_both_ends(to, from, bytes, 4);
    else if (bytes >= 2)
        copy_both_ends(to, from, bytes, 2);
    else if (bytes == 1)
        memcpy(to, from, 1);
}

/* Moves `count` items of `size` bytes. The steps are in bytes, and may be zero or negative. */
void copy_strided(void *to, int64_t to_step, const void *from, int64_t from_step, int64_t count,
                  size_t size);

/* Shares the work among the team if there is enough of it. */
void team_copy(Team *team, const Copy *copy);
void team_copy_bytes(Team *team, void *to, const void *from, size_t bytes);

#endif
