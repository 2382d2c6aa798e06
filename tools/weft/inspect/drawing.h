/* A stage's description as boxes and edges, with its subgraphs spread out. It borrows from the
 * description. */
#ifndef WEFT_TOOLS_INSPECT_DRAWING_H
#define WEFT_TOOLS_INSPECT_DRAWING_H

#include "tools/weft/inspect/description.h"

enum { NO_BOX = -1 };

typedef enum { BOX_NODE = 'n', BOX_INPUT = 'i', BOX_OUTPUT = 'o' } BoxKind;

typedef struct {
    BoxKind kind;
    const json_t *item; /* the node, or the tensor */
    size_t number;      /* the id of the node or input, or the output's position */
    /* The kind's letter and the number. Before them stands the way to its subgraph, such as
     * "n12.0/" for the first of node 12. */
    char *key;
} Box;

typedef struct {
    int from, to; /* the first is the lower box */
    const json_t *tensor;
} Edge;

/* A graph or subgraph. Its boxes, with those of the groups within it, are [first, end). */
typedef struct {
    const char *name;
    int first, end;
} Group;

typedef struct {
    Box *boxes;
    Edge *edges;   /* in the order of the boxes that they lead to; at most one joins two boxes */
    Group *groups; /* the main graph first, and each before those within it */
    int box_count, edge_count, group_count;
} Drawing;

/* Visits the boxes in order, and each subgraph before its first box and after its last. */
typedef struct {
    void (*enter)(void *context, const Group *group);
    void (*visit)(void *context, int box);
    void (*leave)(void *context, const Group *group);
    void *context;
} BoxVisitor;

void visit_boxes(const Drawing *drawing, const BoxVisitor *visitor);

/* Parameters never get a box. Nodes that only prepare them get one if `with_weights` is set. */
Drawing draw_stage(const json_t *stage, bool with_weights);
void drawing_free(Drawing *drawing);

#endif
