/* Winograd's F(2x2, 3x3) in integers, for the instruction sets whose factors have 16 bits: a patch
 * of 2 x 2 outputs from 16 products for each pair of channels, where the plain sum takes 36.
 *
 * The points along each axis are 0, 1, -1 and infinity. The taps are evaluated with a factor of 2
 * for each axis, so that all stays whole: the sums are exactly 4 times those of the plain method.
 */
#ifndef WEFT_KERNELS_CPU_SIMD_INTEGER_WINOGRAD_H
#define WEFT_KERNELS_CPU_SIMD_INTEGER_WINOGRAD_H

#include "kernels/cpu/simd/integer/pack.h"

enum { BYTE_PATCH_SIDE = 2, BYTE_PATCH_SPAN = 4, BYTE_POINTS = BYTE_PATCH_SPAN * BYTE_PATCH_SPAN };

/* For an integer conv. The answer depends on no size of the picture. */
#define byte_winograd_suits INTEGER_NAME(byte_winograd_suits)
bool byte_winograd_suits(const Attrs *attrs, const Operand *weight, bool has_zero);

/* One filter's 16-bit factors at a point, and zeros to the end of the last vector. */
#define evaluate_filter INTEGER_NAME(evaluate_filter)
void evaluate_filter(const ByteLayout *layout, const uint8_t *filter, int64_t point, void *factors);

#endif
