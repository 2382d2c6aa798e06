/* The totals of a model: operators, parameters, flops, memory, and how much is quantized. */
#ifndef WEFT_API_CENSUS_H
#define WEFT_API_CENSUS_H

#include "api/json_writer.h"
#include "onnx/estimate.h"

/* Writes them as keys of the open object. */
void describe_census(Json *json, const GraphEstimate *estimates, Arena *arena);

#endif
