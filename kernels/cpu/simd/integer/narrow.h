/* Exact products on AVX2's instruction for bytes, which adds in 16 bits and would saturate.
 *
 * Whatever the weights, a sum of products fits in 16 bits if the data's factors add up to at most
 * 256. Most of an activation's levels lie near its least, so with that least as their *base* four
 * factors usually do. The steps (tile.h) that do not fit are *misfits*: they count as zeros on the
 * microkernels, and their products are added from the wide factors.
 *
 * Rows and panels are narrowed in scratch memory, so the packed weight serves either way. */
#ifndef WEFT_KERNELS_CPU_SIMD_INTEGER_NARROW_H
#define WEFT_KERNELS_CPU_SIMD_INTEGER_NARROW_H

#include "kernels/cpu/simd/integer/tile.h"

#ifdef SIMD_AVX2
enum { CAN_NARROW = true };
#else
enum { CAN_NARROW = false };
#endif

typedef struct NarrowRows NarrowRows;

/* The wide rows must adjoin, and stay. The result lies after them, in the same scratch memory. It
 * is null where the wide product with so many columns is faster. */
NarrowRows *narrow_rows(void *scratch, int64_t rows, int64_t words, int64_t columns);

/* What the factors are less than the wide ones. */
uint32_t narrow_base(const NarrowRows *narrow);

/* Comes before the products with a panel. */
void narrow_panel(NarrowRows *narrow, ByteProduct *product);

/* For any number of rows, which must follow those of the last call with this panel. */
void multiply_narrow(NarrowRows *narrow, ByteProduct *product, int first, int rows, SumRow *sums);

#endif
