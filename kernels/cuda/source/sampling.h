#ifndef WEFT_KERNELS_CUDA_SOURCE_SAMPLING_H
#define WEFT_KERNELS_CUDA_SOURCE_SAMPLING_H

#include "kernels/cuda/source/steps.h"

/* For the adjoints; see spread.cuh. Each element of the result has 64-bit words in the workspace,
 * and a 32-bit bound: in its own place if that has the size, else after all the words. */
typedef struct {
    int64_t elements;
    int item_bits; /* at most 2^item_bits items add to one element */
    bool adds;     /* this is the second run */
} Spreading;

#define SPREAD_WORDS(element_bytes) ((element_bytes) == sizeof(double) ? 2 : 1)
#define BOUNDS_FIT_OUTPUT(element_bytes) ((element_bytes) == sizeof(uint32_t))

typedef struct {
    Addresses at;
    int64_t count;
    Axis packs, points; /* of a pixel, and of one sample's grid */
    int64_t length[MAX_SPATIAL_RANK], pixels;
    Spreading spreading;
} GridSampleArguments;

typedef struct {
    Addresses at;
    int64_t count;
    Axis packs, columns, rows;
    RoiAlign roi;
    int64_t pictures, height, width;
    Spreading spreading;
} RoiAlignArguments;

typedef struct {
    Addresses at;
    Spreading spreading;
} SpreadArguments;

#endif
