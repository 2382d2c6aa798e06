/* Lets a model with a fixed batch take any multiple of it: which axes hold the samples, and how the
 * outputs are joined. A wrong guess would change the result, so doubt is an error. */
#ifndef WEFT_API_REBATCH_H
#define WEFT_API_REBATCH_H

#include "api/pipeline.h"

/* The feed has static shapes. Sets compiled->rounds, without its joins and its number of pieces,
 * and `piece` to the inputs of one piece. If the model has no fixed batch it leaves the one null
 * and the other equal to `feed`.
 */
bool rebatch_inputs(const Compiler *compiler, const Feed *feed, Compiled *compiled, Feed *piece,
                    Error *error);

/* Decides the joins from the graph of a piece, and notes all that was decided. */
bool rebatch_outputs(const Compiler *compiler, const Graph *graph, Compiled *compiled,
                     Error *error);

#endif
