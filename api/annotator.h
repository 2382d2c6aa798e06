/* What the files that turn a placement into ONNX's annotations share.
 *
 * The placed graph says on which devices a node's work is done, and how. But its tensors are
 * transposed and fused, so the axes come from the same analysis of the graph as it is lowered. */
#ifndef WEFT_API_ANNOTATOR_H
#define WEFT_API_ANNOTATOR_H

#include "api/pipeline.h"
#include "graph/name_table.h"
#include "passes/sharding.h"

/* How a node reads an operand, or gives a result. */
typedef struct {
    enum { CUT_UNKNOWN, CUT_WHOLE, CUT_RANGES, CUT_IRREGULAR } kind;
    /* Of ranges: the axis is [outer, samples, inner]. */
    int axis;
    int64_t outer, inner;
    bool of_batch; /* rather than of a second one */
} Cut;

/* Of a node of the main source graph. */
typedef struct {
    const Node *source;
    const Node *heaviest; /* of the placed nodes that do its work; null if none does */
    DeviceSet devices;
    Cut *cuts; /* by input, then by output */
} Whereabouts;

typedef struct {
    const weft_model *model;
    const Compiler *compiler;
    const Compiled *compiled;
    const Feed *feed;
    Arena scratch;
    Whereabouts *nodes; /* by node of the source graph */
    NameTable owners;   /* those, by the address of an origin; a branch's nodes belong to its If */
    int *batch_axes;    /* by input */
} Annotator;

/* Null if the origin is unknown. */
static inline Whereabouts *owner_of(const Annotator *annotator, const SourceNode *origin) {
    return (Whereabouts *)address_find(&annotator->owners, origin);
}

/* ---- annotate_cuts.c ---- */

/* Fills in the batch axes and the nodes' cuts. */
bool find_cuts(Annotator *annotator, Error *error);

/* ---- annotate_nodes.c ---- */

/* What has been expressed, and what could not be. */
typedef struct {
    int nodes, with_specs, without_work, stages;
    int irregular;
    const SourceNode *first_irregular;
    bool has_uneven_shards;
} Coverage;

/* The source graph, whole, with an annotation for the configuration on each node. */
Graph *annotate_nodes(const Annotator *annotator, const Configuration *configuration,
                      Coverage *coverage, Unit *unit, Error *error);

#endif
