/* Differentiation of a core graph. */
#ifndef WEFT_PASSES_DIFFERENTIATE_H
#define WEFT_PASSES_DIFFERENTIATE_H

#include "graph/builder.h"
#include "graph/variable.h"
#include "passes/passes.h"

/* The graph's first output is the loss, one float. For each of options->trained, the result also
 * stores the loss's gradient by that variable in its `gradient`: zeros if the loss does not depend
 * on it. The nodes that it adds have the origins of the node that they differentiate, marked as
 * backward. It runs only where there is something to train. */
Pass differentiate;

/* Appends to the builder's own graph the gradient of the sum of y by each of the xs, which are
 * inputs or parameters. */
void differentiate_value(Builder *b, Value *y, Value *const *xs, int count, Value **gradients);

#endif
