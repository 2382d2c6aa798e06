#include "kernels/cpu/copy.h"

static inline __attribute__((always_inline)) void copy_items(char *to, int64_t to_step,
                                                             const char *from, int64_t from_step,
                                                             int64_t count, size_t size) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * from_step, size);
}

/* Copying from what is already filled doubles it at each step, at memcpy's speed. */
static void repeat_item(char *to, const void *item, int64_t count, size_t size) {
    enum { FIRST_ITEMS = 16, CACHED_BYTES = 8 << 10 };
    int64_t first = min_int(count, FIRST_ITEMS);
    for (int64_t i = 0; i < first; i++)
        copy_bytes(to + (size_t)i * size, item, size);
    size_t total = (size_t)count * size, block = (size_t)first * size;
    for (size_t filled = block; filled < total;) {
        size_t bytes = block < total - filled ? block : total - filled;
        memcpy(to + filled, to, bytes);
        filled += bytes;
        if (block < CACHED_BYTES)
            block = filled;
    }
}

void copy_strided(void *to, int64_t to_step, const void *from, int64_t from_step, int64_t count,
                  size_t size) {
    enum { LONG_FILL = 64 };
    bool dense_target = to_step == (int64_t)size;
    if (dense_target && from_step == to_step)
        copy_bytes(to, from, (size_t)count * size);
    else if (dense_target && from_step == 0 && count >= LONG_FILL)
        repeat_item(to, from, count, size);
    else if (size == 4)
        copy_items(to, to_step, from, from_step, count, 4);
    else if (size == 8)
        copy_items(to, to_step, from, from_step, count, 8);
    else if (size == 2)
        copy_items(to, to_step, from, from_step, count, 2);
    else if (size == 1)
        copy_items(to, to_step, from, from_step, count, 1);
    else
        for (int64_t i = 0; i < count; i++)
            copy_bytes((char *)to + i * to_step, (const char *)from + i * from_step, size);
}

static void copy_some_rows(void *context, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const Copy *copy = context;
    copy_strided((char *)copy->to + (size_t)begin * copy->to_pitch, (int64_t)copy->to_pitch,
                 (const char *)copy->from + (size_t)begin * copy->from_pitch,
                 (int64_t)copy->from_pitch, end - begin, copy->row_bytes);
}

static void copy_some_columns(void *context, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const Copy *copy = context;
    copy_strided((char *)copy->to + begin, (int64_t)copy->to_pitch,
                 (const char *)copy->from + begin, (int64_t)copy->from_pitch, (int64_t)copy->rows,
                 (size_t)(end - begin));
}

void team_copy(Team *team, const Copy *copy) {
    if (copy->rows == 0 || copy->row_bytes == 0)
        return;
    Copy whole = *copy;
    if (whole.to_pitch == whole.row_bytes && whole.from_pitch == whole.row_bytes) {
        whole.row_bytes *= whole.rows;
        whole.rows = 1;
    }
    int64_t row_bytes = (int64_t)whole.row_bytes;
    if (row_bytes / TASK_BYTES > (int64_t)whole.rows)
        team_run_ranges(team, row_bytes, TASK_BYTES, copy_some_columns, &whole);
    else
        team_run_ranges(team, (int64_t)whole.rows, TASK_BYTES / row_bytes, copy_some_rows, &whole);
}

void team_copy_bytes(Team *team, void *to, const void *from, size_t bytes) {
    team_copy(team, &(Copy){to, from, 1, bytes, bytes, bytes});
}
