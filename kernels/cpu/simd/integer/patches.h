/* The patch of the data that each row of an integer product multiplies: a pixel's window, tap after
 * tap. A matmul, or a pointwise conv, is one line of pixels with a window of one tap. */
#ifndef WEFT_KERNELS_CPU_SIMD_INTEGER_PATCHES_H
#define WEFT_KERNELS_CPU_SIMD_INTEGER_PATCHES_H

#include "kernels/backend.h"
#include "kernels/cpu/simd/integer/dot.h"

/* Every picture is taken to have these three axes. */
enum { DEPTH, HEIGHT, WIDTH, PATCH_AXES };

typedef struct {
    int64_t inputs, outputs, size, stride, dilation, pad_before;
    int64_t pitch; /* of the input, in bytes */
} PatchAxis;

/* [begin, end) */
typedef struct {
    int64_t begin, end;
} Range;

/* One of `parts` nearly equal parts of `count` items. */
static inline Range share_of(int64_t count, int64_t parts, int64_t part) {
    int64_t size = count / parts, rest = count % parts, begin = part * size + min_int(part, rest);
    return (Range){begin, begin + size + (part < rest)};
}

typedef struct {
    PatchAxis axis[PATCH_AXES];
    Range inner; /* the pixels of a line whose windows reach beyond neither of its ends */
    int64_t picture_pitch;
    bool pointwise;
} Patches;

#define find_patches INTEGER_NAME(find_patches)
Patches find_patches(const Call *call);

static inline int64_t tap_position(const PatchAxis *axis, int64_t output, int64_t tap) {
    return output * axis->stride - axis->pad_before + tap * axis->dilation;
}

/* The part of a range that lies in another. If there is none, it still divides the other. */
static inline Range part_within(Range range, Range other) {
    int64_t begin = min_int(max_int(range.begin, other.begin), other.end);
    return (Range){begin, max_int(min_int(range.end, other.end), begin)};
}

/* The part of `outputs` for which the taps from `first` to `last` lie inside the input. */
static inline Range outputs_inside(const PatchAxis *axis, int64_t first, int64_t last,
                                   Range outputs) {
    int64_t before = max_int(-tap_position(axis, 0, first), 0);
    int64_t room = max_int(axis->inputs - tap_position(axis, 0, last), 0);
    return part_within((Range){divide_up(before, axis->stride), divide_up(room, axis->stride)},
                       outputs);
}

/* A line of output pixels. */
typedef struct {
    int64_t picture, position[WIDTH];
} Line;

static inline Line find_line(const Patches *patches, int64_t index) {
    int64_t height = patches->axis[HEIGHT].outputs, depth = patches->axis[DEPTH].outputs;
    return (Line){index / height / depth, {index / height % depth, index % height}};
}

/* Where the input line under these taps of the depth and the height begins; -1 in the padding. */
static inline int64_t line_offset(const Patches *patches, const Line *line, const int64_t *taps) {
    int64_t offset = line->picture * patches->picture_pitch;
    for (int a = DEPTH; a < WIDTH; a++) {
        int64_t position = tap_position(&patches->axis[a], line->position[a], taps[a]);
        if (position < 0 || position >= patches->axis[a].inputs)
            return -1;
        offset += position * patches->axis[a].pitch;
    }
    return offset;
}

static inline int32_t data_zero_point(const Call *call, const Buffers *buffers) {
    DType dtype = call->inputs[INPUT_DATA_ZERO].dtype;
    if (dtype == DTYPE_NONE)
        return 0;
    return (*(const uint8_t *)buffers->inputs[INPUT_DATA_ZERO] ^ shift_bit(dtype)) -
           shift_bit(dtype);
}

/* The same as a factor (dot.h). */
static inline uint32_t data_zero_factor(const Call *call, const Buffers *buffers) {
    int shift = shift_bit(call->inputs[INPUT_DATA].dtype) - (DATA_IS_SIGNED ? SIGN_BIT : 0);
    return (uint32_t)(data_zero_point(call, buffers) + shift);
}

/* A copy of patches as factors (dot.h). */
typedef struct {
    const Patches *patches;
    const uint8_t *data; /* at the first channel that is wanted */
    int64_t channels;
    uint8_t shift;
    DataFactor padding;
    DataFactor *factors;
    int64_t pitch; /* between the patches there */
} PatchCopy;

#define copy_patches INTEGER_NAME(copy_patches)
void copy_patches(const PatchCopy *copy, Range rows);

#endif
