/* Vector code for the instructions of a map. */
#ifndef WEFT_KERNELS_CPU_SIMD_ROW_FUNCTIONS_H
#define WEFT_KERNELS_CPU_SIMD_ROW_FUNCTIONS_H

#include "graph/scalar.h"
#include "kernels/cpu/simd/simd.h"

/* result[i] = fn(arguments[0][i], ...) for i in [0, count), touching nothing beyond. There are
 * always MAX_FN_ARGUMENTS arguments: those that the function lacks repeat the first. */
typedef void (*RowFunction)(void *result, const void *const *arguments, int64_t count);

/* `types` has an entry for each argument. Null where only the portable code applies. */
RowFunction SIMD_NAME(row_function)(const Instruction *instruction, const DType *types);

#endif
