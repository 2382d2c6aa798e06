/* A model's inputs, from the files that -i names or generated. Both functions add to `inputs`,
 * which the caller frees even after a failure. The library checks them against the model. */
#ifndef WEFT_TOOLS_INPUTS_H
#define WEFT_TOOLS_INPUTS_H

#include "tools/weft/arguments.h"
#include "tools/weft/bindings.h"

bool read_inputs(const Arguments *arguments, const weft_model *model, Bindings *inputs);

/* The last gives shapes too, but leaves out an input whose type or rank is not known. */
typedef enum { WITH_VALUES, SHAPES_ONLY, KNOWN_SHAPES } Generation;

/* Adds the inputs that are still missing, shaped by --shape or else by the model. `*assumed` lists
 * the open sizes that were chosen ("batch=1, height=224") or is empty; the caller always frees it.
 */
bool generate_inputs(const Arguments *arguments, const weft_model *model, Generation generation,
                     Bindings *inputs, char **assumed);

#endif
