/* What each node of a placed graph is to a training step. */
#ifndef WEFT_PASSES_STEP_ROLES_H
#define WEFT_PASSES_STEP_ROLES_H

#include "passes/passes.h"

typedef struct {
    bool is_backward; /* it is part of the backward pass, follows from it, or serves it alone */
    bool follows_input, follows_variable;
    /* It is a sum over the pieces, or follows one, and no work on samples waits for it. Such are
     * the total of a weight's gradient and the way from there to its store. */
    bool is_closing;
} StepRole;

/* By node, from the arena. Null if memory runs out. */
StepRole *find_step_roles(const Graph *graph, Arena *arena);

bool has_backward_pass(const Graph *graph);

/* Also without one, as in validation. In any other graph, no node has a role. */
bool serves_training(const Graph *graph);

/* By node: the node of the forward pass whose stage of a pipeline it shares. A gradient stays with
 * its layer, and work on weights with its first reader. Outside training, each node stands
 * for itself. Null if memory runs out. */
int *find_anchors(const Graph *graph, const StepRole *roles, Arena *arena);

#endif
