/* The block interpreter behind the map kernel, which other kernels may use for a step of theirs. */
#ifndef WEFT_KERNELS_CPU_SIMD_MAP_H
#define WEFT_KERNELS_CPU_SIMD_MAP_H

#include "kernels/cpu/simd/kernels.h"

typedef struct MapPlan MapPlan;

/* The operands are as for OP_MAP. The plan lives in the arena and borrows nothing. Null if memory
 * runs out. */
MapPlan *SIMD_NAME(map_plan)(Arena *arena, const Program *program, const Operand *inputs,
                             int input_count, const Operand *output);

void SIMD_NAME(map_run)(const MapPlan *plan, const void *const *inputs, void *output, Team *team);

#endif
