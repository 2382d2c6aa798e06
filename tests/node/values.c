/* SequenceProto and OptionalProto are not in the schema of models, and little of them is needed:
 * the tensors in them are cut out and read by the library. */
#include "tests/node/values.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* Both messages have their tensors in one field, and an optional has its sequence in another. */
enum { TENSOR_FIELD = 3, SEQUENCE_FIELD = 5, LENGTH_PREFIXED = 2 };
enum { MAX_ITEMS = 64, MAX_FILE_BYTES = 1 << 16 };

typedef struct {
    const unsigned char *at, *end;
} Cursor;

static size_t read_varint(Cursor *cursor) {
    size_t number = 0;
    for (int shift = 0; cursor->at < cursor->end && shift < 64; shift += 7) {
        number |= (size_t)(*cursor->at & 0x7f) << shift;
        if (*cursor->at++ < 0x80)
            break;
    }
    return number;
}

/* The next field with that number. All others are strings, messages or varints. */
static bool find_field(Cursor *cursor, size_t number, Cursor *payload) {
    while (cursor->at < cursor->end) {
        size_t tag = read_varint(cursor), size = read_varint(cursor);
        if ((tag & 7) != LENGTH_PREFIXED)
            continue;
        if (size > (size_t)(cursor->end - cursor->at))
            return false;
        *payload = (Cursor){cursor->at, cursor->at + size};
        cursor->at += size;
        if (tag >> 3 == number)
            return true;
    }
    return false;
}

static bool succeeded(weft_status status, Verdict *verdict) {
    return status == WEFT_OK || reject(verdict, "%s", weft_last_error());
}

static bool parse_tensor(Cursor bytes, weft_tensor **tensor, Verdict *verdict) {
    int file = memfd_create("tensor", 0);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    bool ok = (write(file, bytes.at, (size_t)(bytes.end - bytes.at)) == bytes.end - bytes.at ||
               reject(verdict, "cannot write a file in memory")) &&
              succeeded(weft_tensor_load(path, tensor), verdict);
    close(file);
    return ok;
}

static bool parse_sequence(Cursor bytes, weft_tensor **sequence, Verdict *verdict) {
    weft_tensor *items[MAX_ITEMS] = {NULL};
    size_t count = 0;
    bool ok = true;
    for (Cursor item; ok && find_field(&bytes, TENSOR_FIELD, &item);)
        ok = count < MAX_ITEMS ? parse_tensor(item, &items[count++], verdict)
                               : reject(verdict, "a sequence has more than %d items", MAX_ITEMS);
    ok = ok && succeeded(weft_sequence_create(items, count, sequence), verdict);
    while (count > 0)
        weft_tensor_free(items[--count]);
    return ok;
}

bool load_value(const char *path, const weft_port *port, weft_tensor **value, Verdict *verdict) {
    bool is_sequence = weft_port_is_sequence(port), is_optional = weft_port_is_optional(port);
    if (!is_sequence && !is_optional)
        return succeeded(weft_tensor_load(path, value), verdict);
    static unsigned char contents[MAX_FILE_BYTES];
    FILE *file = fopen(path, "rb");
    if (!file)
        return reject(verdict, "cannot open %s", path);
    Cursor whole = {contents, contents + fread(contents, 1, sizeof contents, file)}, bytes = whole;
    fclose(file);
    if (whole.end == contents + sizeof contents)
        return reject(verdict, "%s has more than %d bytes", path, MAX_FILE_BYTES);
    if (is_optional && !find_field(&whole, is_sequence ? SEQUENCE_FIELD : TENSOR_FIELD, &bytes))
        return true;
    return (is_sequence ? parse_sequence : parse_tensor)(bytes, value, verdict);
}

bool compare_values(const char *name, const weft_tensor *found, const weft_tensor *expected,
                    Verdict *verdict) {
    if (!found || !expected)
        return found == expected ||
               reject(verdict, "%s is %san empty optional", name, found ? "not " : "");
    int64_t length = weft_sequence_length(expected);
    if (weft_sequence_length(found) != length)
        return reject(verdict, "%s has the length %d instead of %d", name,
                      (int)weft_sequence_length(found), (int)length);
    bool ok = length >= 0 || compare_tensors(name, found, expected, verdict);
    for (int64_t i = 0; ok && i < length; i++) {
        weft_tensor *a = NULL, *b = NULL;
        ok = succeeded(weft_sequence_item(found, (size_t)i, &a), verdict) &&
             succeeded(weft_sequence_item(expected, (size_t)i, &b), verdict) &&
             compare_tensors(name, a, b, verdict);
        weft_tensor_free(a);
        weft_tensor_free(b);
    }
    return ok;
}
