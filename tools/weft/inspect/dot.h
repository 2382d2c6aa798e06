/* A stage as Graphviz text for people. */
#ifndef WEFT_TOOLS_INSPECT_DOT_H
#define WEFT_TOOLS_INSPECT_DOT_H

#include "tools/weft/inspect/description.h"

/* `stage` is the model's description with the keys of one stage. Nodes that only prepare weights
 * are drawn in the graph as loaded alone. */
void write_dot(FILE *stream, const json_t *stage);

#endif
