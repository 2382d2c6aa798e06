/* RoiAlign along one axis: the samples of a bin, and the two pixels behind each. */
#ifndef WEFT_KERNELS_PORTABLE_BODIES_ROI_ALIGN_H
#define WEFT_KERNELS_PORTABLE_BODIES_ROI_ALIGN_H

#include "kernels/portable/bodies/prelude.h"

typedef struct {
    float start, bin_size;
    int64_t samples; /* in each bin; may be 0 */
    int64_t length;  /* of the picture */
} RoiAxis;

static inline RoiAxis roi_axis(const RoiAlign *roi, float from, float to, int64_t bins,
                               int64_t length) {
    float shift = roi->half_pixel ? 0.5F : 0;
    float start = from * roi->spatial_scale - shift;
    float size = to * roi->spatial_scale - shift - start;
    if (!roi->half_pixel && size < 1)
        size = 1;
    RoiAxis axis = {start, size / (float)bins, roi->sampling_ratio, length};
    if (axis.samples <= 0)
        axis.samples = axis.bin_size > 0 ? (int64_t)ceil(tame_coordinate(axis.bin_size)) : 0;
    return axis;
}

typedef struct {
    int64_t first, end;
} SampleRange;

/* Samples outside this range miss the picture, so a huge box costs no more than the picture. */
static inline SampleRange roi_sample_range(const RoiAxis *axis, int64_t bin) {
    enum { FEW = 8 };
    SampleRange range = {0, axis->samples};
    if (axis->samples <= FEW || !(axis->bin_size > 0))
        return range;
    double start = axis->start + (float)bin * axis->bin_size;
    double step = (double)axis->bin_size / (double)axis->samples;
    double first = tame_coordinate((-1 - start) / step - 2);
    double end = tame_coordinate(((double)axis->length - start) / step + 2);
    range.first = clamp_integer((int64_t)first, 0, axis->samples);
    range.end = clamp_integer((int64_t)end, range.first, axis->samples);
    return range;
}

typedef struct {
    bool inside; /* if not, the sample counts as 0 */
    int64_t position[2];
    float weight[2];
} RoiSample;

static inline RoiSample roi_sample(const RoiAxis *axis, int64_t bin, int64_t index) {
    float x = axis->start + (float)bin * axis->bin_size +
              ((float)index + 0.5F) * axis->bin_size / (float)axis->samples;
    RoiSample sample = {axis->length > 0 && x >= -1 && x <= (float)axis->length, {0, 0}, {1, 0}};
    if (!sample.inside || x <= 0) {
        sample.position[1] = axis->length > 1;
        return sample;
    }
    int64_t low = (int64_t)x, last = axis->length - 1;
    sample.position[0] = low < last ? low : last;
    sample.position[1] = low < last ? low + 1 : last;
    sample.weight[1] = low < last ? x - (float)low : 0;
    sample.weight[0] = 1 - sample.weight[1];
    return sample;
}

#endif
