/* Windows, mel filters and Fourier transforms, which are products with a matrix in float64. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

#include <math.h>

enum { HANN, HAMMING, BLACKMAN };

static Value *real_positions(Builder *b, Dim length, int axis, int rank) {
    return b_cast(b, b_positions(b, length, axis, rank), DTYPE_F64);
}

static Value *real_dim(Builder *b, Dim dim) {
    return b_cast(b, b_dim_value(b, dim), DTYPE_F64);
}

static Value *lower_cosine_window(Lowering *l) {
    static const double coefficients[][3] = {
        [HANN] = {0.5, -0.5, 0},
        [HAMMING] = {25.0 / 46, -21.0 / 46, 0},
        [BLACKMAN] = {0.42, -0.5, 0.08},
    };
    Builder *b = l->b;
    Dim length = dim_input(l, 0);
    Value *period = real_dim(b, dim_subtract(l->sizes, length, !int_attribute(l, "periodic", 1)));
    Value *angles =
        b_divide(b, b_with(b, FN_MUL, real_positions(b, length, 0, 1), 2 * M_PI), period);
    Value *window = b_scalar(b, DTYPE_F64, coefficients[l->variant][0]);
    for (int harmonic = 1; harmonic < 3; harmonic++) {
        Value *wave = b_unary(b, FN_COS, b_with(b, FN_MUL, angles, harmonic));
        window = b_add(b, window, b_with(b, FN_MUL, wave, coefficients[l->variant][harmonic]));
    }
    return b_cast(b, window, dtype_attribute(l, "output_datatype", DTYPE_F32));
}

typedef struct {
    Dim length; /* the period */
    Dim bins;   /* how many results */
    bool inverse;
    bool real_result;
} Transform;

/* [samples * parts, bins * 2 or 1], where the parts are real and perhaps imaginary. */
static Value *fourier_matrix(Builder *b, const Transform *transform, Dim samples, Dim parts) {
    Value *turns = b_positions(b, samples, 0, 4);
    turns = b_multiply(b, turns, b_positions(b, transform->bins, 2, 4));
    turns = b_cast(b, b_binary(b, FN_MOD, turns, b_dim_value(b, transform->length)), DTYPE_F64);
    turns = b_divide(b, turns, real_dim(b, transform->length));
    /* Going from an imaginary part is a quarter turn forward, and going to one a quarter back. */
    Value *quarters = real_positions(b, parts, 1, 4);
    quarters = b_subtract(b, quarters, real_positions(b, transform->real_result ? 1 : 2, 3, 4));
    Value *angles = b_with(b, FN_MUL, turns, transform->inverse ? 2 * M_PI : -2 * M_PI);
    Value *matrix = b_unary(b, FN_COS, b_add(b, angles, b_with(b, FN_MUL, quarters, M_PI / 2)));
    return b_merge_axes(b, b_merge_axes(b, matrix, 2, 4), 0, 2);
}

/* Transforms [..., samples, parts] along its samples. */
static Value *fourier(Lowering *l, Value *x, const Transform *transform) {
    Builder *b = l->b;
    int rank = rank_of(x);
    if (!REQUIRE_SHAPE(l, dim_of(x, -1) == 1 || dim_of(x, -1) == 2,
                       "expected a last axis of 1 or 2 parts, found %s", SHAPE_OF(x)))
        return x;
    Value *matrix = fourier_matrix(b, transform, dim_of(x, -2), dim_of(x, -1));
    Value *y = b_matmul(b, b_merge_axes(b, b_cast(b, x, DTYPE_F64), rank - 2, rank), matrix);
    if (transform->inverse)
        y = b_divide(b, y, real_dim(b, transform->length));
    return b_split_axis(b, b_cast(b, y, dtype_of(x)), -1, transform->bins,
                        transform->real_result ? 1 : 2);
}

static Dim half_spectrum(Sizes *sizes, Dim length) {
    return dim_add(sizes, dim_divide(sizes, length, 2), 1);
}

/* In one half of a real signal's spectrum, all bins but 0 and length / 2 stand for two. */
static Value *count_mirrored_bins(Builder *b, Value *x, Dim length) {
    Value *doubled = b_with(b, FN_MUL, b_positions(b, dim_of(x, -2), 0, 2), 2);
    Value *alone = b_with(b, FN_EQUAL, b_binary(b, FN_MOD, doubled, b_dim_value(b, length)), 0);
    return b_where(b, alone, x, b_add(b, x, x));
}

static Value *lower_dft(Lowering *l) {
    Builder *b = l->b;
    Sizes *sizes = l->sizes;
    Value *x = input(l, 0);
    require_rank(l, x, 2, MAX_RANK, "an input");
    int64_t asked = has_input(l, 2) ? known_int(l, 2, "the axis")
                                    : int_attribute(l, "axis", l->opset < 20 ? 1 : -2);
    int axis = b_axis(b, asked, rank_of(x));
    REQUIRE(l, axis < rank_of(x) - 1, "the last axis holds the real and imaginary parts");
    bool one_sided = int_attribute(l, "onesided", 0);
    Transform transform = {.length = dim_of(x, axis),
                           .inverse = int_attribute(l, "inverse", 0) != 0};
    transform.real_result = one_sided && transform.inverse;
    if (has_input(l, 1))
        transform.length = dim_input(l, 1);
    else if (transform.real_result)
        transform.length = dim_multiply(sizes, dim_subtract(sizes, transform.length, 1), 2);
    Dim half = half_spectrum(sizes, transform.length);
    transform.bins = one_sided && !transform.inverse ? half : transform.length;

    Dim samples = dim_min(sizes, dim_of(x, axis), transform.real_result ? half : transform.length);
    x = b_move_axis(b, b_slice_axis(b, x, axis, 0, samples), axis, -2);
    if (transform.real_result)
        x = count_mirrored_bins(b, x, transform.length);
    return b_move_axis(b, fourier(l, x, &transform), -2, axis);
}

static Value *lower_stft(Lowering *l) {
    Builder *b = l->b;
    Value *signal = input(l, 0);
    if (rank_of(signal) == 2)
        signal = b_insert_axis(b, signal, 2);
    require_rank(l, signal, 3, 3, "a signal");
    Dim step = dim_input(l, 1);
    Value *window = optional_input(l, 2);
    Dim length = has_input(l, 3) ? dim_input(l, 3) : window ? dim_of(window, 0) : dim_of(signal, 1);
    Dim slack = dim_subtract(l->sizes, dim_of(signal, 1), length);
    Dim count = dim_add(l->sizes, dim_divide(l->sizes, slack, step), 1);
    Value *starts = b_positions(b, count, 0, 2);
    starts = b_multiply(b, starts, b_dim_value(b, step));
    Value *frames = b_take(b, signal, b_add(b, starts, b_positions(b, length, 1, 2)), 1);
    if (window)
        frames = b_multiply(b, frames, b_along(b, window, 0, 2));
    Dim bins = int_attribute(l, "onesided", 1) ? half_spectrum(l->sizes, length) : length;
    return fourier(l, frames, &(Transform){length, bins});
}

/* The mel scale is a multiple of this. */
static Value *pitch_input(Lowering *l, int index) {
    Builder *b = l->b;
    Value *hertz = b_cast(b, scalar_input(l, index), DTYPE_F64);
    return b_unary(b, FN_LOG, b_with(b, FN_ADD, b_with(b, FN_DIV, hertz, 700), 1));
}

/* Triangles over the spectrum's bins. As in ONNX's reference, their corners are whole bins, and the
 * last falls one step short of the upper edge. */
static Value *lower_mel_weight_matrix(Lowering *l) {
    enum { BANDS, LENGTH, RATE, LOWER_EDGE, UPPER_EDGE };
    Builder *b = l->b;
    Dim bands = dim_input(l, BANDS), length = dim_input(l, LENGTH);
    Dim points = dim_add(l->sizes, bands, 2);
    Value *lowest = pitch_input(l, LOWER_EDGE);
    Value *step = b_subtract(b, pitch_input(l, UPPER_EDGE), lowest);
    step = b_divide(b, step, real_dim(b, points));
    Value *x = b_add(b, b_multiply(b, real_positions(b, points, 0, 1), step), lowest);
    x = b_with(b, FN_MUL, b_with(b, FN_SUB, b_unary(b, FN_EXP, x), 1), 700);
    x = b_multiply(b, x, real_dim(b, dim_add(l->sizes, length, 1)));
    x = b_unary(b, FN_FLOOR, b_divide(b, x, b_cast(b, scalar_input(l, RATE), DTYPE_F64)));

    Value *peaks = b_slice_axis(b, x, 0, 1, bands), *left = b_slice_axis(b, x, 0, 0, bands);
    Value *right = b_slice_axis(b, x, 0, 2, bands);
    Value *offsets = b_subtract(b, real_positions(b, half_spectrum(l->sizes, length), 0, 2), peaks);
    Value *feet = b_where(b, b_with(b, FN_LESS, offsets, 0), left, right);
    Value *widths = b_with(b, FN_MAX, b_unary(b, FN_ABS, b_subtract(b, feet, peaks)), 1);
    Value *y = b_divide(b, b_subtract(b, widths, b_unary(b, FN_ABS, offsets)), widths);
    return b_cast(b, b_unary(b, FN_RELU, y), dtype_attribute(l, "output_datatype", DTYPE_F32));
}

const Operator signal_operators[] = {
    {"BlackmanWindow", 17, 1, lower_cosine_window, BLACKMAN},
    {"DFT", 17, 3, lower_dft},
    {"HammingWindow", 17, 1, lower_cosine_window, HAMMING},
    {"HannWindow", 17, 1, lower_cosine_window, HANN},
    {"MelWeightMatrix", 17, 5, lower_mel_weight_matrix},
    {"STFT", 17, 4, lower_stft},
    {0},
};
