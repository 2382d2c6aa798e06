/* Has Graphviz's program `dot` lay graphs out, several at a time. As a program it costs the other
 * commands nothing, and weft builds and runs without it. */
#ifndef WEFT_TOOLS_INSPECT_GRAPHVIZ_H
#define WEFT_TOOLS_INSPECT_GRAPHVIZ_H

#include <stdbool.h>
#include <stddef.h>

/* Starts as {0}. */
typedef struct {
    char **graphs;  /* in the DOT language */
    char **layouts; /* in Graphviz's format "plain" */
    size_t count;
} Layouts;

/* Finds out, before any long work, whether `dot` can be run. */
bool graphviz_check(void);

/* Takes the graph, and gives its index. Equal graphs get the same. */
size_t layouts_add(Layouts *layouts, char *graph);
bool layouts_compute(Layouts *layouts);
void layouts_free(Layouts *layouts);

#endif
