/* Rearranges a weight of bytes for the integer kernels.
 *
 * Each group is a matrix [taps * channels, columns], cut into panels of up to PANEL_VECTORS whole
 * vectors of columns. A panel's heading is a row with each column's sum of factors and, where words
 * cross, one with its own term (tile.h). Each further row has a word of each column (dot.h).
 * What is beyond the matrix is 0.
 *
 * A depthwise weight is its own bytes, as [taps, channels]. One for Winograd's method has a
 * matrix [channels, columns] for each point, in place of the groups. */
#ifndef WEFT_KERNELS_CPU_SIMD_INTEGER_PACK_H
#define WEFT_KERNELS_CPU_SIMD_INTEGER_PACK_H

#include "kernels/cpu/simd/integer/dot.h"
#include "kernels/cpu/simd/pack.h"

enum { MAX_DEPTHWISE_TAPS = 1024, HEADING_ROWS = 1 + WORDS_CROSS };

typedef struct {
    PackFormat format;
    int64_t groups, taps, channels, columns;
    int64_t merged; /* so many of the conv's groups lie along the diagonal of one matrix */
    int64_t words;  /* in a column */
    int64_t tap_stride, channel_stride, column_stride; /* in the original */
    uint8_t shift;                                     /* shift_bit of its type */
} ByteLayout;

/* Whether the fast kernels take an integer matmul or conv with this weight, and how they want each
 * of its matrices. */
#define byte_packing INTEGER_NAME(byte_packing)
bool byte_packing(Op op, const Attrs *attrs, const Operand *weight, bool has_zero, bool winograd,
                  Packing *packing);

#define byte_layout INTEGER_NAME(byte_layout)
ByteLayout byte_layout(const Operand *weight, const Packing *packing);

/* The layout of a call's weight. If that is not packed, the kernel gets a workspace to pack it in.
 */
#define prepare_weight INTEGER_NAME(prepare_weight)
ByteLayout prepare_weight(CpuKernel *kernel);

/* The packed matrix that begins at this offset in the call's weight. */
#define packed_weight INTEGER_NAME(packed_weight)
const void *packed_weight(const CpuKernel *kernel, const ByteLayout *layout, const Buffers *buffers,
                          int64_t offset, Team *team);

/* Its format is 0 where the fast kernels do not take the call. */
#define call_packing INTEGER_NAME(call_packing)
Packing call_packing(const Call *call);

static inline int64_t group_vectors(const ByteLayout *layout) {
    return divide_up(layout->columns, VEC_LANES);
}

/* In vectors from the start, for a column within its group that begins a panel. */
static inline int64_t panel_start(const ByteLayout *layout, int64_t group, int64_t column) {
    return (group * group_vectors(layout) + column / VEC_LANES) * (HEADING_ROWS + layout->words);
}

#endif
