/* Reading and writing the library's descriptions of models and stages (docs/inspect.md). */
#ifndef WEFT_TOOLS_INSPECT_DESCRIPTION_H
#define WEFT_TOOLS_INSPECT_DESCRIPTION_H

#include "tools/weft/json_output.h"

#include <stdbool.h>
#include <stdio.h>

/* Parses a text of the library's, and frees it. Null, after a message, if that fails. */
json_t *description_parse(char *text);

/* A member of an object. One that is absent, or of a null object, is null, "", 0 or false. */
json_t *member(const json_t *object, const char *key);
const char *member_text(const json_t *object, const char *key);
double member_number(const json_t *object, const char *key);
bool member_flag(const json_t *object, const char *key);

/* On one line and in printable ASCII without '<', so that it is safe both at a terminal and inside
 * a page. */
void write_json(FILE *stream, const json_t *value);

/* The same for an object, with a line for each member and for each node or tensor. */
void write_json_lines(FILE *stream, const json_t *object);

/* "float32[batch,3,?]" for a port or tensor, or "" if it has no type. The caller frees it. */
char *type_text(const json_t *tensor);

/* For people, by value so that it can stand in an argument list: size_text(bytes).text. */
typedef struct {
    char text[64];
} Figure;

Figure size_text(double bytes);    /* "97.4 MiB" */
Figure scaled_text(double count);  /* "8.2 G" */
Figure grouped_text(double count); /* "25,557,032" */

#endif
