/* Tensors of strings in the command: NumPy's fixed-width arrays, copies, and text for people. */
#ifndef WEFT_TOOLS_STRINGS_H
#define WEFT_TOOLS_STRINGS_H

#include <stdbool.h>
#include <stdio.h>
#include <weft.h>

/* How NumPy stores each string: in so many units, the last of which may be zeros. */
typedef struct {
    size_t units;
    size_t unit_size; /* 4 for '<U', whose units are code points, and 1 for 'S' */
    bool swapped;
} FixedWidth;

/* Reads such as "U12" or "S3". */
bool fixed_width_parse(const char *code, FixedWidth *width);

/* Sets an element from its stored form. */
bool fixed_width_decode(const char *path, FixedWidth width, const unsigned char *stored,
                        weft_tensor *tensor, size_t index);

/* All elements as code points, or as bytes if one of them is not UTF-8. The caller frees them. */
void *fixed_width_encode(const weft_tensor *tensor, FixedWidth *width);

/* After elements were copied from another tensor, gives this one their characters too. A tensor of
 * numbers stays as it is. */
bool own_strings(weft_tensor *tensor, size_t first, size_t count);

/* In quotes, escaped, and cut short after so many bytes. */
void write_string(FILE *stream, weft_string string, size_t most_bytes);

#endif
