/* A growing string. A zeroed Text is empty and ready; running out of memory is remembered, so a
 * writer checks once, in text_finish. */
#ifndef WEFT_GRAPH_TEXT_H
#define WEFT_GRAPH_TEXT_H

#include "graph/error.h"

#include <stddef.h>

typedef struct {
    char *data;
    size_t length, capacity;
    bool failed;
} Text;

void text_append(Text *text, const char *string);
void text_format(Text *text, const char *format, ...) PRINTF_LIKE(2);

/* Appends a JSON string literal that is also safe for a terminal. */
void text_quote(Text *text, const char *string);

/* The text so far, borrowed; never null. */
const char *text_view(const Text *text);

/* Hands over the string, which the caller frees, and empties `text`. Null if memory ran out. */
char *text_finish(Text *text, Error *error);
void text_release(Text *text);

/* The length of the UTF-8 character at `string`, or 0 for a control character or a bad byte. */
int printable_length(const char *string);

#endif
