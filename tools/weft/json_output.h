/* JSON for standard output. These take the values that they are given, and end the command if one
 * is null for want of memory. */
#ifndef WEFT_TOOLS_JSON_OUTPUT_H
#define WEFT_TOOLS_JSON_OUTPUT_H

#include <jansson.h>

/* A name from a model. One that is not UTF-8 is escaped as it is in messages. */
json_t *json_name(const char *name);

void json_put(json_t *object, const char *key, json_t *value);
void json_add(json_t *array, json_t *item);

/* In ASCII, with so many digits for a real number. */
void json_print(json_t *value, int digits);

#endif
