/* A model's description on one screen. */
#ifndef WEFT_TOOLS_INSPECT_SUMMARY_H
#define WEFT_TOOLS_INSPECT_SUMMARY_H

#include "tools/weft/inspect/description.h"

/* Long lists are cut short, unless `all` is set. */
void write_summary(FILE *stream, const json_t *model, bool all);

#endif
