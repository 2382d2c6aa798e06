#include "tools/weft/strings.h"

#include "tools/weft/elements.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { CODE_POINT_SIZE = 4, LAST_CODE_POINT = 0x10FFFF };

/* ---- UTF-8 ---- */

static bool is_character(uint32_t code) {
    return code <= LAST_CODE_POINT && (code < 0xD800 || code > 0xDFFF);
}

static size_t utf8_length(uint32_t code) {
    return code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
}

static size_t put_utf8(uint32_t code, unsigned char *text) {
    size_t length = utf8_length(code);
    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        text[i] = 0x80 | (code & 0x3F);
    text[0] = (unsigned char)(length > 1 ? code | 0xFF00U >> length : code);
    return length;
}

/* The bytes of the character at `at`, or 0 if there is none. */
static size_t take_utf8(weft_string string, size_t at, uint32_t *code) {
    const unsigned char *text = (const unsigned char *)string.data + at;
    size_t length = text[0] < 0xC0 ? 1 : text[0] < 0xE0 ? 2 : text[0] < 0xF0 ? 3 : 4;
    *code = length > 1 ? text[0] & 0xFFU >> length : text[0];
    if (length > string.size - at)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        *code = *code << 6 | (text[i] & 0x3FU);
    }
    return is_character(*code) && utf8_length(*code) == length ? length : 0;
}

/* Gives their number, or SIZE_MAX unless the string is UTF-8. `codes` may be null. */
static size_t to_code_points(weft_string string, uint32_t *codes) {
    size_t count = 0;
    for (size_t at = 0, length; at < string.size; at += length, count++) {
        uint32_t code;
        length = take_utf8(string, at, &code);
        if (length == 0)
            return SIZE_MAX;
        if (codes)
            codes[count] = code;
    }
    return count;
}

/* ---- NumPy's arrays ---- */

bool fixed_width_parse(const char *code, FixedWidth *width) {
    int64_t units;
    if ((code[0] != 'U' && code[0] != 'S') || !parse_whole_number(code + 1, &units) || units < 1 ||
        units > INT32_MAX)
        return false;
    width->units = (size_t)units;
    width->unit_size = code[0] == 'U' ? CODE_POINT_SIZE : 1;
    return true;
}

bool fixed_width_decode(const char *path, FixedWidth width, const unsigned char *stored,
                        weft_tensor *tensor, size_t index) {
    static const char zero[CODE_POINT_SIZE];
    size_t units = width.units;
    while (units > 0 && memcmp(stored + (units - 1) * width.unit_size, zero, width.unit_size) == 0)
        units--;
    if (width.unit_size == 1)
        return succeeded(weft_tensor_set_string(tensor, index, (const char *)stored, units));
    unsigned char *text = allocate(units + 1, CODE_POINT_SIZE);
    size_t size = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < units; i++) {
        uint32_t code;
        memcpy(&code, stored + i * sizeof code, sizeof code);
        code = width.swapped ? __builtin_bswap32(code) : code;
        ok = is_character(code) ||
             fail("%s: expected Unicode characters in string %zu; found U+%04" PRIX32, path, index,
                  code);
        size += ok ? put_utf8(code, text + size) : 0;
    }
    ok = ok && succeeded(weft_tensor_set_string(tensor, index, (const char *)text, size));
    free(text);
    return ok;
}

void *fixed_width_encode(const weft_tensor *tensor, FixedWidth *width) {
    Elements elements = elements_of(tensor);
    const weft_string *strings = elements.data;
    size_t most_codes = 1, most_bytes = 1;
    for (size_t i = 0; i < elements.count; i++) {
        size_t codes = to_code_points(strings[i], NULL);
        most_codes = codes > most_codes ? codes : most_codes;
        most_bytes = strings[i].size > most_bytes ? strings[i].size : most_bytes;
    }
    *width = most_codes == SIZE_MAX ? (FixedWidth){most_bytes, 1}
                                    : (FixedWidth){most_codes, CODE_POINT_SIZE};
    void *stored = allocate(elements.count, width->units * width->unit_size);
    for (size_t i = 0; i < elements.count; i++) {
        if (width->unit_size == CODE_POINT_SIZE)
            to_code_points(strings[i], (uint32_t *)stored + i * width->units);
        else if (strings[i].size > 0)
            memcpy((char *)stored + i * width->units, strings[i].data, strings[i].size);
    }
    return stored;
}

/* ---- Copies and text ---- */

bool own_strings(weft_tensor *tensor, size_t first, size_t count) {
    const weft_string *strings = weft_tensor_data(tensor);
    for (size_t i = first; weft_tensor_type(tensor) == WEFT_STRING && i < first + count; i++)
        if (!succeeded(weft_tensor_set_string(tensor, i, strings[i].data, strings[i].size)))
            return false;
    return true;
}

void write_string(FILE *stream, weft_string string, size_t most_bytes) {
    size_t at = 0;
    fputc('"', stream);
    for (size_t length; at < string.size && at < most_bytes; at += length ? length : 1) {
        uint32_t code;
        length = take_utf8(string, at, &code);
        char character[CODE_POINT_SIZE + 1] = {0};
        memcpy(character, string.data + at, length ? length : 1);
        fputs(*character == '"' || *character == '\\' ? "\\" : *character ? "" : "\\x00", stream);
        write_escaped(stream, character);
    }
    fputs(at < string.size ? "\"..." : "\"", stream);
}
