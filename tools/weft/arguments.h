/* The command line, split into words and options. Every string is borrowed from argv. */
#ifndef WEFT_TOOLS_ARGUMENTS_H
#define WEFT_TOOLS_ARGUMENTS_H

#include "tools/weft/options.h"

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char **items;
    size_t count;
} Words;

typedef struct {
    Words words;                /* the command's name, then its operands */
    Words values[OPTION_COUNT]; /* in the order given; a flag's value is "1" */
} Arguments;

/* Options may stand anywhere, as `--name value`, `--name=value`, `-n value` or `-nvalue`; `--` ends
 * them. Values are checked against their syntax. Call arguments_free even after a failure. */
bool arguments_parse(int argc, char **argv, Arguments *arguments);
void arguments_free(Arguments *arguments);

/* The last value of an option, or null. */
const char *option_text(const Arguments *arguments, OptionId id);
bool option_given(const Arguments *arguments, OptionId id);
int64_t option_number(const Arguments *arguments, OptionId id, int64_t otherwise);

const char *model_path(const Arguments *arguments);

#endif
