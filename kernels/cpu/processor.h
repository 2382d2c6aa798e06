/* What depends on the processor: its instruction sets and its floating-point mode. */
#ifndef WEFT_KERNELS_CPU_PROCESSOR_H
#define WEFT_KERNELS_CPU_PROCESSOR_H

#include "kernels/cpu/kernel.h"

/* The set of this name, or for null the best one. Fails if the processor lacks it. */
const InstructionSet *choose_instruction_set(const char *name, Error *error);

/* Appends the names of the sets that the processor has, the best first, separated by commas. */
void list_instruction_sets(Text *text);

/* Makes this thread round to nearest, keep subnormal numbers and trap on nothing. Returns the mode
 * that it had. */
typedef uint64_t FloatMode;
FloatMode float_mode_reset(void);
void float_mode_restore(FloatMode mode);

#endif
