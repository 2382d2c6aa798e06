#include "tools/weft/inspect/description.h"

#include "tools/weft/memory.h"
#include "tools/weft/message.h"

#include <stdlib.h>
#include <string.h>

json_t *description_parse(char *text) {
    json_error_t error;
    json_t *description = json_loads(text, 0, &error);
    weft_text_free(text);
    if (!description)
        report(STATUS_FAILED, "cannot read the model's description: %s", error.text);
    return description;
}

json_t *member(const json_t *object, const char *key) {
    return json_object_get(object, key);
}

const char *member_text(const json_t *object, const char *key) {
    const char *text = json_string_value(member(object, key));
    return text ? text : "";
}

double member_number(const json_t *object, const char *key) {
    return json_number_value(member(object, key));
}

bool member_flag(const json_t *object, const char *key) {
    return json_is_true(member(object, key));
}

/* ---- Writing ---- */

/* Both characters occur only in strings. */
static int write_chunk(const char *chunk, size_t length, void *stream) {
    for (size_t i = 0; i < length; i++) {
        if (chunk[i] == '<' || chunk[i] == '\x7f')
            fprintf(stream, "\\u%04x", chunk[i]);
        else
            fputc(chunk[i], stream);
    }
    return 0;
}

void write_json(FILE *stream, const json_t *value) {
    size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15);
    if (json_dump_callback(value, write_chunk, stream, flags) != 0)
        out_of_memory();
}

static void write_member_value(FILE *stream, const json_t *value) {
    if (!json_is_object(json_array_get(value, 0))) {
        write_json(stream, value);
        return;
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        fputs(i > 0 ? ",\n    " : "[\n    ", stream);
        write_json(stream, json_array_get(value, i));
    }
    fputs("\n  ]", stream);
}

void write_json_lines(FILE *stream, const json_t *object) {
    const char *key, *separator = "{\n";
    json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        fprintf(stream, "%s  \"%s\": ", separator, key);
        write_member_value(stream, value);
        separator = ",\n";
    }
    fputs("\n}\n", stream);
}

/* ---- For people ---- */

char *type_text(const json_t *tensor) {
    TextBuilder builder;
    FILE *stream = builder_start(&builder);
    const char *type = member_text(tensor, "type");
    const json_t *shape = member(tensor, "shape");
    if (*type)
        fprintf(stream, "%s[%s", type, json_is_array(shape) ? "" : "...");
    for (size_t axis = 0; *type && axis < json_array_size(shape); axis++) {
        const json_t *dim = json_array_get(shape, axis);
        fputs(axis > 0 ? "," : "", stream);
        if (json_is_integer(dim))
            fprintf(stream, "%" JSON_INTEGER_FORMAT, json_integer_value(dim));
        else
            fputs(json_is_string(dim) ? json_string_value(dim) : "?", stream);
    }
    fputs(*type ? "]" : "", stream);
    return builder_finish(&builder);
}

static Figure in_units(double number, double step, const char *const *units) {
    int unit = 0;
    for (; number >= step && units[unit + 1]; unit++)
        number /= step;
    Figure figure;
    snprintf(figure.text, sizeof figure.text, "%.*f%s", unit > 0, number, units[unit]);
    return figure;
}

Figure size_text(double bytes) {
    const char *smallest = bytes == 1 ? " byte" : " bytes";
    return in_units(bytes, 1024,
                    (const char *const[]){smallest, " KiB", " MiB", " GiB", " TiB", NULL});
}

Figure scaled_text(double count) {
    return in_units(count, 1000, (const char *const[]){"", " k", " M", " G", " T", " P", NULL});
}

Figure grouped_text(double count) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.0f", count);
    Figure figure = {0};
    char *next = figure.text;
    for (size_t i = 0, length = strlen(digits); i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *next++ = ',';
        *next++ = digits[i];
    }
    return figure;
}
