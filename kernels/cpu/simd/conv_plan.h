/* How a contraction with a packed weight is cut into tasks: conv, conv_transpose, and matmul, which
 * counts as a pointwise conv. A task is a box of output pixels times a band of panels. */
#ifndef WEFT_KERNELS_CPU_SIMD_CONV_PLAN_H
#define WEFT_KERNELS_CPU_SIMD_CONV_PLAN_H

#include "kernels/cpu/simd/pack.h"
#include "kernels/cpu/simd/taps.h"

enum {
    CONV_AXES = 1 + MAX_SPATIAL_RANK, /* the samples are an axis with a window of one tap */
    MAX_BOX_PIXELS = 2048,
    MAX_BLOCK_DEPTH = 2048,
};

typedef struct {
    Taps taps;
    int64_t input_stride;  /* in elements */
    int64_t output_stride; /* in pixels */
    int64_t depth_stride;  /* between taps, in rows of a panel */
    int64_t cuts;          /* into this many boxes, of nearly one length */
} ConvAxis;

typedef struct {
    WeightLayout weight;
    ConvAxis axes[CONV_AXES];
    int64_t boxes, bands;
    int64_t band_panels;
    int64_t tile_panels; /* a tile takes up to so many in turn, before the next tile starts */
    int64_t block_depth; /* a task takes this many rows of its panels at a time */
    bool bands_outside;  /* neighbouring tasks share their band, rather than their box */
} ConvPlan;

/* The plan lives in the arena. Null if memory runs out. */
#define plan_conv SIMD_NAME(plan_conv)
ConvPlan *plan_conv(const Call *call, int threads, Arena *arena);

#endif
