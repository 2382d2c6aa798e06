/* One instruction of a map, applied to a row of elements on the CPU. */
#ifndef WEFT_KERNELS_PORTABLE_INSTRUCTION_H
#define WEFT_KERNELS_PORTABLE_INSTRUCTION_H

#include "graph/scalar.h"

/* result[i] = fn(arguments[0][i], ...) for i in [0, count). `types` and `arguments` have an entry
 * for each argument of the function, in its order; they are not indexed by register. Each row is
 * contiguous and aligned to its element size. The result overlaps no argument, unless it is that
 * very row and its elements have the same size. */
void instruction_apply(const Instruction *instruction, const DType *types,
                       const void *const *arguments, void *result, int64_t count);

/* What FN_CAST does. */
void convert_row(DType from_type, const void *from, DType to_type, void *to, int64_t count);

/* What FN_RECODE does. */
void recode_row(DType from_type, const void *from, DType to_type, void *to, int64_t count);

#endif
