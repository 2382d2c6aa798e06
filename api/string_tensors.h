/* Strings on their way between the caller's views and a graph's ids (graph/strings.h). */
#ifndef WEFT_API_STRING_TENSORS_H
#define WEFT_API_STRING_TENSORS_H

#include "api/bindings.h"
#include "graph/strings.h"

/* Adds every string that the graph's initializers and attributes hold. */
bool learn_constants(Strings *strings, const Graph *graph, Error *error);

/* Gives the feed the ids of the strings among its bindings, which last until the table is cleared.
 */
bool learn_inputs(Strings *strings, const Model *model, const weft_binding *bindings, size_t count,
                  Feed *feed, Error *error);

/* A tensor of views in the arena, over the characters in the table. */
bool view_strings(const Strings *strings, const Tensor *ids, Arena *arena, Tensor *views,
                  Error *error);

/* Turns a result of ids into one of views with characters of its own. Any other stays. */
bool spell_result(const Strings *strings, Tensor *result, Error *error);

#endif
