#include "tools/weft/message.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

static ExitStatus first_failure = STATUS_DONE;
static bool holds_failure, drops_notes;
static atomic_bool has_passing_line;
static _Thread_local bool diverts;
static _Thread_local weft_status diverted;
static char *held;

/* The length of the printable UTF-8 character at `text`, or 0. */
static size_t printable_length(const unsigned char *text) {
    /* Below these, a sequence of 2, 3 or 4 bytes is overlong or a C1 control character. */
    static const uint32_t lowest[] = {[2] = 0xA0, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7F;
    if (text[0] < 0xC0 || text[0] >= 0xF8)
        return 0;
    size_t length = text[0] < 0xE0 ? 2 : text[0] < 0xF0 ? 3 : 4;
    uint32_t code = text[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3FU);
    }
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    bool breaks_or_turns_line =
        (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    return code >= lowest[length] && code <= 0x10FFFF && !surrogate && !breaks_or_turns_line
               ? length
               : 0;
}

void write_escaped(FILE *stream, const char *text) {
    const unsigned char *next = (const unsigned char *)text;
    while (*next) {
        size_t length = printable_length(next);
        if (length)
            fwrite(next, 1, length, stream);
        else
            fprintf(stream, "\\x%02x", *next);
        next += length ? length : 1;
    }
}

static void print_line(const char *text) {
    fflush(stdout); /* keeps the order where both streams go to one place */
    char *line = NULL;
    size_t length = 0;
    /* One write keeps the lines of several ranks apart. */
    FILE *buffer = open_memstream(&line, &length), *stream = buffer ? buffer : stderr;
    fputs(has_passing_line ? ERASE_LINE "weft: " : "weft: ", stream);
    has_passing_line = false;
    write_escaped(stream, text);
    fputc('\n', stream);
    if (buffer && fclose(buffer) == 0 && line)
        fputs(line, stderr);
    free(line);
}

bool shows_passing_lines(void) {
    const char *terminal = getenv("TERM");
    return !drops_notes && isatty(STDERR_FILENO) && !(terminal && !strcmp(terminal, "dumb"));
}

void show_passing_line(const char *text) {
    fprintf(stderr, ERASE_LINE "%s", text);
    has_passing_line = true;
}

void erase_passing_line(void) {
    if (has_passing_line)
        fputs(ERASE_LINE, stderr);
    has_passing_line = false;
}

void divert_failures(void) {
    diverts = true;
    diverted = WEFT_OK;
}

weft_status end_diversion(void) {
    diverts = false;
    return diverted;
}

void hold_messages(bool prints_notes) {
    holds_failure = true;
    drops_notes = !prints_notes;
}

const char *held_failure(void) {
    return held;
}

void release_failure(bool prints) {
    if (held && prints)
        print_line(held);
    free(held);
    held = NULL;
}

void report(ExitStatus status, const char *format, ...) {
    if (status != STATUS_DONE && !diverts && first_failure == STATUS_DONE)
        first_failure = status;
    char *text;
    va_list values;
    va_start(values, format);
    if (vasprintf(&text, format, values) < 0)
        text = NULL;
    va_end(values);
    if (status != STATUS_DONE && diverts) {
        diverted = weft_fail(status == STATUS_BAD_USAGE ? WEFT_BAD_ARGUMENT : WEFT_BAD_INPUT,
                             text ? text : "out of memory");
        free(text);
        return;
    }
    if (text && status != STATUS_DONE && holds_failure && !held) {
        held = text;
        return;
    }
    if (status != STATUS_DONE || !drops_notes)
        print_line(text ? text : "out of memory");
    free(text);
}

void note_lines(char *text) {
    for (const char *line = text; *line; line = strchr(line, '\n') + 1)
        note("%.*s", (int)strcspn(line, "\n"), line);
    weft_text_free(text);
}

ExitStatus exit_status(void) {
    return first_failure;
}

bool succeeded(weft_status status) {
    if (status == WEFT_OK)
        return true;
    report(status == WEFT_BAD_ARGUMENT ? STATUS_BAD_USAGE : STATUS_FAILED, "%s", weft_last_error());
    return false;
}
