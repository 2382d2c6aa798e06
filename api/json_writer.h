/* Writes JSON into a Text, and sees to the commas. The result does not depend on the locale, and is
 * safe for a terminal. Every function takes the key of its value, which is null in an array. */
#ifndef WEFT_API_JSON_WRITER_H
#define WEFT_API_JSON_WRITER_H

#include "graph/text.h"

#include <stdint.h>

typedef struct {
    Text *text;
    bool needs_comma;
} Json;

void json_begin_object(Json *json, const char *key);
void json_end_object(Json *json);
void json_begin_array(Json *json, const char *key);
void json_end_array(Json *json);

/* A byte that is not UTF-8 becomes the four characters \xNN. A null string is JSON's null. */
void json_put_string(Json *json, const char *key, const char *string);
void json_put_null(Json *json, const char *key);
void json_put_bool(Json *json, const char *key, bool value);
void json_put_integer(Json *json, const char *key, int64_t value);

/* With the fewest digits that read back as the same number. NaN and the infinities, which JSON
 * lacks, are the strings "nan", "inf" and "-inf". */
void json_put_double(Json *json, const char *key, double value);
void json_put_float(Json *json, const char *key, float value);

/* A count that may pass 63 bits: an integer where it does not. */
void json_put_count(Json *json, const char *key, double value);

/* These write nothing for false, null or the empty string. */
void json_put_flag(Json *json, const char *key, bool value);
void json_put_any_string(Json *json, const char *key, const char *string);

#endif
