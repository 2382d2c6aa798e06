#include "graph/text.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(Text *text, size_t more) {
    if (text->failed)
        return false;
    size_t needed = text->length + more + 1;
    if (needed <= text->capacity)
        return true;
    size_t capacity = 2 * needed + 256;
    char *data = realloc(text->data, capacity);
    if (!data) {
        text->failed = true;
        return false;
    }
    text->data = data;
    text->capacity = capacity;
    return true;
}

static void append_bytes(Text *text, const char *bytes, size_t count) {
    if (!reserve(text, count))
        return;
    memcpy(text->data + text->length, bytes, count);
    text->length += count;
    text->data[text->length] = '\0';
}

void text_append(Text *text, const char *string) {
    append_bytes(text, string, strlen(string));
}

void text_format(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0 || !reserve(text, (size_t)length))
        return;
    va_start(arguments, format);
    (void)vsnprintf(text->data + text->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

/* These break the line, or turn the direction of the rest of it. */
static bool is_layout_control(uint32_t code) {
    return (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

int printable_length(const char *string) {
    const unsigned char *bytes = (const unsigned char *)string;
    if (bytes[0] < 0x80)
        return bytes[0] >= 0x20 && bytes[0] != 0x7f;
    if (bytes[0] < 0xc2 || bytes[0] > 0xf4)
        return 0;
    int length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    /* Below these a sequence is overlong or, for two bytes, a C1 control. */
    static const uint32_t lowest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < lowest[length] || code > 0x10ffff || surrogate || is_layout_control(code)
               ? 0
               : length;
}

void text_quote(Text *text, const char *string) {
    text_append(text, "\"");
    while (*string) {
        int length = printable_length(string);
        if (length == 0) {
            text_format(text, "\\u%04x", (unsigned char)*string++);
            continue;
        }
        if (*string == '"' || *string == '\\')
            text_append(text, "\\");
        append_bytes(text, string, (size_t)length);
        string += length;
    }
    text_append(text, "\"");
}

const char *text_view(const Text *text) {
    return text->length > 0 ? text->data : "";
}

char *text_finish(Text *text, Error *error) {
    text_append(text, "");
    if (text->failed) {
        text_release(text);
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    char *data = text->data;
    *text = (Text){0};
    return data;
}

void text_release(Text *text) {
    free(text->data);
    *text = (Text){0};
}
