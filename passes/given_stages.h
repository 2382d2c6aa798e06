/* The stages of a pipeline as a model's annotations give them (docs/placement.md#annotations). */
#ifndef WEFT_PASSES_GIVEN_STAGES_H
#define WEFT_PASSES_GIVEN_STAGES_H

#include "graph/annotation.h"
#include "passes/pieces.h"

typedef struct GivenStages {
    const Configuration *configuration;
    int *numbers; /* that the model gives its stages, ascending */
    int number_count;
    int stage_count;  /* that weft runs: neighbours are merged if the devices are too few */
    int device_count; /* stage s has the devices s, s + stage_count and so on */
} GivenStages;

/* Fills in the numbers and the stage count for a source graph. False if memory runs out. */
bool find_given_stages(const Graph *graph, GivenStages *given, Arena *arena);

/* Whether two core nodes are annotated for different devices, so that they must not be fused.
 * `given` may be null. */
bool stages_part(const GivenStages *given, const Node *a, const Node *b);

/* Stands in for cut_stages. It also gives each node of the graph in pieces its real device. */
void follow_given_stages(const Graph *graph, const GivenStages *given, Assignment *assignment,
                         int *homes);

/* Completes `stages`, which is by node of a source or core graph. A node with NO_STAGE gets the
 * last stage among its operands or, where those have none, the first among its readers. */
void infer_stages(const Graph *graph, int *stages);

#endif
