/* A box of a conv's output pixels, as products for the microkernels.
 *
 * It is divided into regions, whose pixels all use the same taps. A region's pixels are the rows of
 * a product and its taps the segments, so the input is read where it lies. */
#ifndef WEFT_KERNELS_CPU_SIMD_CONV_BOX_H
#define WEFT_KERNELS_CPU_SIMD_CONV_BOX_H

#include "kernels/cpu/simd/conv_plan.h"

enum { MAX_SEGMENTS = 4 * MAX_BLOCK_DEPTH };

typedef struct {
    Stretch along[CONV_AXES];
    int first_row, row_count;
    int first_segment, segment_count; /* for the block in hand */
} Region;

typedef struct {
    Row rows[MAX_BOX_PIXELS];
    Region regions[MAX_BOX_PIXELS];
    Segment segments[MAX_SEGMENTS];
    int64_t begin[CONV_AXES], end[CONV_AXES];
    int row_count, region_count, segment_count;
} Box;

_Static_assert(sizeof(Box) <= SCRATCH_BYTES, "a box is kept in scratch memory");

/* The rows [first, last) of the panels of a band. They are contiguous, since a band of several
 * panels is taken whole. */
typedef struct {
    int64_t band, first, last;
} Block;

/* Lists the regions and rows of one of the plan's boxes. */
#define open_box SIMD_NAME(open_box)
void open_box(const ConvPlan *plan, int64_t index, Box *box);

/* For the regions from `first` on, as many as there is room for, which is nearly always all. Gives
 * the end of those. */
#define list_segments SIMD_NAME(list_segments)
int list_segments(const ConvPlan *plan, const Block *block, int first, Box *box);

/* Gives the product the rows and segments of each region in [first, last), and multiplies. */
#define multiply_regions SIMD_NAME(multiply_regions)
void multiply_regions(const ConvPlan *plan, const Box *box, int first, int last, Product *product);

#endif
