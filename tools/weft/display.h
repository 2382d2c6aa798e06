/* Tensors as text for a person to read. */
#ifndef WEFT_TOOLS_DISPLAY_H
#define WEFT_TOOLS_DISPLAY_H

#include <stdbool.h>
#include <stdio.h>
#include <weft.h>

/* One line: the name, type and shape, the range and the mean, and where the largest value is. */
void display_summary(FILE *stream, const weft_binding *binding);

/* The values as a table: the last axis runs across, and each row starts with its index. Unless
 * `all` is set, a large table loses its middle rows and columns. */
void display_values(FILE *stream, const weft_tensor *tensor, bool all);

#endif
