/* Ranges of samples along one axis of a tensor. */
#ifndef WEFT_TOOLS_SAMPLES_H
#define WEFT_TOOLS_SAMPLES_H

#include "tools/weft/values.h"

#include <weft.h>

enum { NO_AXIS = -1 };

typedef struct {
    int axis; /* with NO_AXIS it stands for the whole tensor */
    int64_t first, count;
} SampleRange;

/* The product of the sizes of the axes from `first` to just before `end`. */
size_t count_elements(const Shape *shape, size_t first, size_t end);

/* A new tensor. Where the range runs past the end, the last sample is repeated. */
bool take_samples(const weft_tensor *tensor, SampleRange range, weft_tensor **taken);

/* Copies a tensor of one sample to its position in one of several. */
bool put_sample(weft_tensor *tensor, int axis, int64_t position, const weft_tensor *sample);

/* Replaces the tensor by one that has `count` samples, or frees it and fails. */
bool fill_samples(weft_tensor **tensor, int axis, int64_t count);

int64_t round_up(int64_t count, int64_t multiple);
int64_t smaller(int64_t a, int64_t b);

#endif
