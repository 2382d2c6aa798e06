/* The boxes of non-maximum suppression. The arithmetic is in float and in ONNX Runtime's order, so
 * that an overlap right at the threshold falls the same way. */
#ifndef WEFT_KERNELS_PORTABLE_BODIES_BOXES_H
#define WEFT_KERNELS_PORTABLE_BODIES_BOXES_H

#include "kernels/portable/bodies/elements.h"

typedef struct {
    float low[2], high[2];
    float area;
} Box;

static inline Box load_box(DType dtype, const void *boxes, int64_t index, bool centered) {
    Box box;
    for (int axis = 0; axis < 2; axis++) {
        float a = (float)load_real(dtype, boxes, 4 * index + axis);
        float b = (float)load_real(dtype, boxes, 4 * index + 2 + axis);
        box.low[axis] = centered ? a - b / 2 : a >= b ? b : a;
        box.high[axis] = centered ? a + b / 2 : a >= b ? a : b;
    }
    box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
    return box;
}

static inline float shared_length(const Box *a, const Box *b, int axis) {
    float low = a->low[axis] > b->low[axis] ? a->low[axis] : b->low[axis];
    float high = a->high[axis] < b->high[axis] ? a->high[axis] : b->high[axis];
    return high - low;
}

/* Whether the intersection over the union exceeds the threshold. It has no branch, since none could
 * be predicted. */
static inline bool boxes_overlap(const Box *a, const Box *b, float threshold) {
    float height = shared_length(a, b, 0), width = shared_length(a, b, 1);
    float shared = height * width, united = a->area + b->area - shared;
    return (height > 0) & (shared > 0) & (a->area > 0) & (b->area > 0) & (united > 0) &
           (shared / united > threshold);
}

#endif
