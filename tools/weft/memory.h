/* Allocation for the command, which ends with a message when memory runs out.
 * The caller releases every result with free. */
#ifndef WEFT_TOOLS_MEMORY_H
#define WEFT_TOOLS_MEMORY_H

#include <stddef.h>
#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

_Noreturn void out_of_memory(void);

/* `count` elements of zeros. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
void *reallocate(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));

char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* A string that is built by writing to `stream`. It must not move between start and finish. */
typedef struct {
    FILE *stream;
    char *text;
    size_t length;
} TextBuilder;

FILE *builder_start(TextBuilder *builder);
char *builder_finish(TextBuilder *builder);

#endif
