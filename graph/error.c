#include "graph/error.h"

#include "graph/text.h"

#include <stdio.h>
#include <string.h>

/* Copies `raw` with escapes. What does not fit gives way to "...". */
static void store_message(Error *error, const char *raw) {
    const size_t limit = sizeof error->message - sizeof "\\xff...";
    size_t length = 0;
    while (*raw && length < limit) {
        int bytes = printable_length(raw);
        if (bytes > 0) {
            memcpy(error->message + length, raw, (size_t)bytes);
            length += (size_t)bytes;
            raw += bytes;
        } else {
            length += (size_t)snprintf(error->message + length, 5, "\\x%02x", (unsigned char)*raw);
            raw++;
        }
    }
    (void)snprintf(error->message + length, sizeof error->message - length, "%s",
                   *raw ? "..." : "");
}

void error_set_list(Error *error, Status status, const char *format, va_list arguments) {
    char raw[ERROR_MESSAGE_SIZE];
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    error->status = status;
    store_message(error, raw);
}

void error_set(Error *error, Status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, status, format, arguments);
    va_end(arguments);
}

void error_prefix(Error *error, const char *format, ...) {
    /* Short, so that an endless name cannot push the cause out of the message. */
    char prefix[ERROR_MESSAGE_SIZE / 8];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    error_set(error, error->status, "%s: %s", prefix, error->message);
}
