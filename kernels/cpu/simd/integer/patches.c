#include "kernels/cpu/simd/integer/patches.h"

static bool is_pointwise(const Call *call) {
    return call->op != OP_INTEGER_CONV || window_is_pointwise(&call->attrs->window);
}

Patches find_patches(const Call *call) {
    const Operand *x = &call->inputs[INPUT_DATA];
    const Shape *y = &call->outputs[0].shape;
    const Window *window = &call->attrs->window;
    Patches patches = {.picture_pitch = x->pitch, .pointwise = is_pointwise(call)};
    for (int a = WIDTH; a >= DEPTH; a--) {
        PatchAxis *axis = &patches.axis[a];
        int own = a - (PATCH_AXES - window->rank);
        *axis = (PatchAxis){1, 1, 1, 1, 1};
        if (patches.pointwise && a == WIDTH)
            axis->inputs = axis->outputs = shape_span(y, 0, y->rank - 1);
        else if (!patches.pointwise && own >= 0)
            *axis =
                (PatchAxis){x->shape.dim[1 + own], y->dim[1 + own],       window->size[own],
                            window->stride[own],   window->dilation[own], window->pad_before[own]};
        axis->pitch = patches.picture_pitch;
        patches.picture_pitch *= axis->inputs;
    }
    const PatchAxis *width = &patches.axis[WIDTH];
    patches.inner = outputs_inside(width, 0, width->size - 1, (Range){0, width->outputs});
    return patches;
}

/* `count` runs of `length` neighbours. */
typedef struct {
    DataFactor *to;
    const uint8_t *from;
    int64_t to_step, from_step, count, length;
    uint8_t shift;
} Runs;

/* In pieces of a constant size, of which the last overlaps the one before. */
#define DEFINE_COPY(size)                                                                     \
    SIMD_INLINE void copy_##size(DataFactor *to, const uint8_t *from, uint8_t shift) {        \
        typedef uint8_t Bytes __attribute__((vector_size(size)));                             \
        typedef DataFactor Factors __attribute__((vector_size((size) * sizeof(DataFactor)))); \
        Bytes bytes;                                                                          \
        memcpy(&bytes, from, sizeof bytes);                                                   \
        Factors factors = __builtin_convertvector(bytes ^ shift, Factors);                    \
        memcpy(to, &factors, sizeof factors);                                                 \
    }                                                                                         \
    SIMD_INLINE void copy_by_##size(Runs runs) {                                              \
        const int64_t last = runs.length - (size);                                            \
        for (int64_t run = 0; run < runs.count; run++) {                                      \
            DataFactor *to = runs.to + run * runs.to_step;                                    \
            const uint8_t *from = runs.from + run * runs.from_step;                           \
            for (int64_t i = 0; i < last; i += (size))                                        \
                copy_##size(to + i, from + i, runs.shift);                                    \
            copy_##size(to + last, from + last, runs.shift);                                  \
        }                                                                                     \
    }
DEFINE_COPY(1)
DEFINE_COPY(4)
DEFINE_COPY(8)
DEFINE_COPY(16)
DEFINE_COPY(32)
DEFINE_COPY(64)

SIMD_INLINE void copy_runs(Runs runs) {
    int64_t size = min_int(runs.length, (int64_t)(sizeof(Vec) / sizeof(DataFactor)));
    if (size >= 64)
        copy_by_64(runs);
    else if (size >= 32)
        copy_by_32(runs);
    else if (size >= 16)
        copy_by_16(runs);
    else if (size >= 8)
        copy_by_8(runs);
    else if (size >= 4)
        copy_by_4(runs);
    else
        copy_by_1(runs);
}

/* One row of the window, for the pixels of a line from `first` on. */
typedef struct {
    const PatchCopy *copy;
    DataFactor *to;
    int64_t first;
    int64_t offset; /* line_offset */
} WindowRow;

static DataFactor *place_of(const WindowRow *row, int64_t pixel, int64_t tap) {
    return row->to + (pixel - row->first) * row->copy->pitch + tap * row->copy->channels;
}

static void pad_taps(const WindowRow *row, Range pixels, int64_t tap, int64_t taps) {
    const DataFactor padding = row->copy->padding;
    const int64_t length = taps * row->copy->channels;
    for (int64_t pixel = pixels.begin; length > 0 && pixel < pixels.end; pixel++) {
        DataFactor *to = place_of(row, pixel, tap);
        for (int64_t i = 0; i < length; i++)
            to[i] = padding;
    }
}

/* Several taps must adjoin in memory. */
static void copy_taps(const WindowRow *row, Range pixels, int64_t tap, int64_t taps) {
    const PatchCopy *copy = row->copy;
    const PatchAxis *width = &copy->patches->axis[WIDTH];
    int64_t count = pixels.end - pixels.begin;
    if (count > 0 && taps > 0)
        copy_runs(
            (Runs){place_of(row, pixels.begin, tap),
                   copy->data + row->offset + tap_position(width, pixels.begin, tap) * width->pitch,
                   copy->pitch, count > 1 ? width->stride * width->pitch : 0, count,
                   taps * copy->channels, copy->shift});
}

static void copy_tap_by_tap(const WindowRow *row, Range pixels) {
    const PatchAxis *width = &row->copy->patches->axis[WIDTH];
    for (int64_t tap = 0; tap < width->size; tap++) {
        Range inside = outputs_inside(width, tap, tap, pixels);
        pad_taps(row, (Range){pixels.begin, inside.begin}, tap, 1);
        copy_taps(row, inside, tap, 1);
        pad_taps(row, (Range){inside.end, pixels.end}, tap, 1);
    }
}

/* For taps that adjoin. */
static void copy_pixel_by_pixel(const WindowRow *row, Range pixels) {
    const PatchAxis *width = &row->copy->patches->axis[WIDTH];
    for (Range pixel = {pixels.begin, pixels.begin + 1}; pixel.begin < pixels.end;
         pixel.begin++, pixel.end++) {
        int64_t start = tap_position(width, pixel.begin, 0);
        Range inside = part_within((Range){-start, width->inputs - start}, (Range){0, width->size});
        pad_taps(row, pixel, 0, inside.begin);
        copy_taps(row, pixel, inside.begin, inside.end - inside.begin);
        pad_taps(row, pixel, inside.end, width->size - inside.end);
    }
}

static void copy_window_row(const WindowRow *row, Range pixels) {
    const PatchAxis *width = &row->copy->patches->axis[WIDTH];
    if (row->offset < 0) {
        pad_taps(row, pixels, 0, width->size);
    } else if (width->dilation == 1 && width->pitch == row->copy->channels) {
        Range inside = part_within(row->copy->patches->inner, pixels);
        copy_pixel_by_pixel(row, (Range){pixels.begin, inside.begin});
        copy_taps(row, inside, 0, width->size);
        copy_pixel_by_pixel(row, (Range){inside.end, pixels.end});
    } else {
        copy_tap_by_tap(row, pixels);
    }
}

void copy_patches(const PatchCopy *copy, Range rows) {
    const Patches *patches = copy->patches;
    const PatchAxis *width = &patches->axis[WIDTH];
    for (int64_t next = rows.begin; next < rows.end;) {
        Line line = find_line(patches, next / width->outputs);
        WindowRow row = {copy, copy->factors + (next - rows.begin) * copy->pitch,
                         next % width->outputs};
        Range pixels = {row.first, min_int(row.first + rows.end - next, width->outputs)};
        int64_t taps[WIDTH];
        for (taps[DEPTH] = 0; taps[DEPTH] < patches->axis[DEPTH].size; taps[DEPTH]++) {
            for (taps[HEIGHT] = 0; taps[HEIGHT] < patches->axis[HEIGHT].size; taps[HEIGHT]++) {
                row.offset = line_offset(patches, &line, taps);
                copy_window_row(&row, pixels);
                row.to += width->size * copy->channels;
            }
        }
        next += pixels.end - pixels.begin;
    }
}
