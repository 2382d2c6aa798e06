/* The rules of recognize_composites. Each matches backwards from a node of the old graph. */
#ifndef WEFT_PASSES_RECOGNIZE_H
#define WEFT_PASSES_RECOGNIZE_H

#include "passes/match.h"
#include "passes/rewrite.h"

Rule recognize_activation, recognize_normalization, recognize_attention, recognize_cache;

/* The result of attention with these four inputs, or null unless it is a step of a decoder. */
Value *attend_to_cache(Builder *b, const Attrs *attrs, Value *const *inputs);

/* Credits the nodes that compute `value` from `boundary`, back to frozen values. */
void credit_pattern(Rewriter *rw, const Value *value, const Value *boundary);

/* x, if the value is the mean of x over some axes, which go to `*axes`. */
const Value *mean_operand(const Value *value, uint32_t *axes);

#endif
