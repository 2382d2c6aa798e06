/* Winograd's F(4x4, 3x3): a patch of 4 x 4 outputs from 36 products for each pair of channels,
 * where the plain sum takes 144.
 *
 * The 6 x 6 inputs under a patch and the 3 x 3 taps are both evaluated at 6 x 6 points. At each
 * point the channels are contracted as in a pointwise conv, and the outputs are interpolated from
 * the 36 sums. Patches start at each picture's corner, so its bits do not depend on the batch. */
#ifndef WEFT_KERNELS_CPU_SIMD_WINOGRAD_H
#define WEFT_KERNELS_CPU_SIMD_WINOGRAD_H

#include "kernels/cpu/simd/pack.h"

enum {
    WINOGRAD_SIDE = 4,
    WINOGRAD_OUTPUTS = WINOGRAD_SIDE * WINOGRAD_SIDE,
    WINOGRAD_TAPS = 9,
    WINOGRAD_SPAN = WINOGRAD_SIDE + 2,
    WINOGRAD_POINTS = WINOGRAD_SPAN * WINOGRAD_SPAN,
    WINOGRAD_MAX_CHANNELS = 2048,

    MAX_RUN = 9 * TILE_ROWS,
    /* The floats that a task has for its evaluated pixels and its sums. */
    WINOGRAD_ROOM = (DEEP_SCRATCH_BYTES - SCRATCH_BYTES / 4) / sizeof(float),
};

/* For a conv or conv_transpose. The answer does not depend on the batch. */
#define winograd_suits SIMD_NAME(winograd_suits)
bool winograd_suits(const Call *call);

/* A task is a run of patches, which are counted through all the pictures, times a band of panels.
 */
typedef struct {
    WeightLayout weight;
    int64_t input_height, input_width, input_pitch, height, width, pad_top, pad_left;
    int64_t patches_across, picture_patches, patches;
    int64_t patch_pitch; /* between the evaluated pixels of two patches, at one point */
    int64_t runs, bands;
    /* The taps are evaluated before the tasks start. Otherwise each does it, to the same bits. */
    bool shares_taps;
} WinogradPlan;

#define plan_winograd SIMD_NAME(plan_winograd)
WinogradPlan plan_winograd(const Call *call, int threads);

/* A row of numbers for each point, `point_stride` apart. */
typedef struct {
    float *data;
    int64_t point_stride;
} AtPoints;

/* From the 36 pixels under a patch, row by row. It writes whole vectors. */
#define evaluate_pixels SIMD_NAME(evaluate_pixels)
void evaluate_pixels(const float *const *pixels, int64_t channels, AtPoints to);

/* One of the 6 lines of points, from `count` weights of each tap. It reads whole vectors. */
#define evaluate_taps SIMD_NAME(evaluate_taps)
void evaluate_taps(const float *taps, int64_t tap_stride, int64_t count, int line, AtPoints to);

typedef struct {
    int64_t picture, top, left;
    int64_t first, line_stride; /* in rows of the result */
    int height, width;          /* as far as it lies in the picture */
} Patch;

/* Applies the bias, residual and activation too. False, with the patch unfinished, if a sum is not
 * finite. */
#define interpolate_patch SIMD_NAME(interpolate_patch)
bool interpolate_patch(AtPoints sums, const Patch *patch, const Result *result, int columns);

#endif
