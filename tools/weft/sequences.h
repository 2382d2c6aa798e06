/* Sequences among named arrays. The items of NAME are NAME[0], NAME[1] and so on, and an array
 * NAME[] without elements stands for a sequence that has none. An empty optional has no array. */
#ifndef WEFT_TOOLS_SEQUENCES_H
#define WEFT_TOOLS_SEQUENCES_H

#include "tools/weft/bindings.h"

/* The model's sequence input to which an array of this name belongs, or null. */
const weft_port *sequence_of_item(const weft_model *model, const char *name);

/* Puts each sequence in the place of its items. */
bool gather_sequences(const weft_model *model, Bindings *inputs);

/* The reverse, for the results of a run. */
bool spread_sequences(Bindings *outputs);

#endif
