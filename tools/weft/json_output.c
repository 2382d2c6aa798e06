#include "tools/weft/json_output.h"

#include "tools/weft/memory.h"
#include "tools/weft/message.h"

#include <stdlib.h>

json_t *json_name(const char *name) {
    json_t *string = json_string(name);
    if (string)
        return string;
    TextBuilder builder;
    write_escaped(builder_start(&builder), name);
    char *escaped = builder_finish(&builder);
    string = json_string(escaped);
    free(escaped);
    return string;
}

/* Python's float() and JavaScript's Number() read these strings. */
void json_put(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0)
        out_of_memory();
}

void json_add(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) != 0)
        out_of_memory();
}

void json_print(json_t *value, int digits) {
    char *text =
        json_dumps(value, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(digits));
    if (!text)
        out_of_memory();
    puts(text);
    free(text);
    json_decref(value);
}
