/* The three transforms of winograd.h. Along each axis the points are 0, NEAR, -NEAR, FAR, -FAR and
 * infinity. These two, nearly each other's reciprocals, round far less than the usual 1 and 2, and
 * their powers are exact. */
#include "kernels/cpu/simd/winograd.h"

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR_SQUARED (NEAR * NEAR)
#define FAR_SQUARED (FAR * FAR)

/* Lagrange's denominators. They go with the outputs, since the taps are evaluated many times. */
#define ZERO_FACTOR (1 / (NEAR_SQUARED * FAR_SQUARED))
#define NEAR_FACTOR (1 / (2 * NEAR_SQUARED * (NEAR_SQUARED - FAR_SQUARED)))
#define FAR_FACTOR (1 / (2 * FAR_SQUARED * (FAR_SQUARED - NEAR_SQUARED)))

SIMD_INLINE Vec add_times(Vec sum, float factor, Vec x) {
    return vec_fma(vec_splat(factor), x, sum);
}

SIMD_INLINE void evaluate_six(const Vec *d, Vec *v) {
    Vec near_even = add_times(d[4], -FAR_SQUARED, d[2]);
    Vec near_odd = add_times(d[3], -FAR_SQUARED, d[1]);
    Vec far_even = add_times(d[4], -NEAR_SQUARED, d[2]);
    Vec far_odd = add_times(d[3], -NEAR_SQUARED, d[1]);
    v[0] = add_times(far_even, -FAR_SQUARED, add_times(d[2], -NEAR_SQUARED, d[0]));
    v[1] = add_times(near_even, NEAR, near_odd);
    v[2] = add_times(near_even, -NEAR, near_odd);
    v[3] = add_times(far_even, FAR, far_odd);
    v[4] = add_times(far_even, -FAR, far_odd);
    v[5] = add_times(add_times(d[5], -NEAR_SQUARED, d[3]), -FAR_SQUARED, far_odd);
}

SIMD_INLINE void evaluate_vector(const float *const *pixels, int64_t channel, int64_t left,
                                 AtPoints to) {
    Vec columns[WINOGRAD_SPAN][WINOGRAD_SPAN], line[WINOGRAD_SPAN], v[WINOGRAD_SPAN];
    for (int x = 0; x < WINOGRAD_SPAN; x++) {
        UNROLLED
        for (int y = 0; y < WINOGRAD_SPAN; y++)
            line[y] = vec_load_upto(pixels[y * WINOGRAD_SPAN + x] + channel, left);
        evaluate_six(line, v);
        UNROLLED
        for (int y = 0; y < WINOGRAD_SPAN; y++)
            columns[y][x] = v[y];
    }
    float *point = to.data + channel;
    for (int y = 0; y < WINOGRAD_SPAN; y++) {
        evaluate_six(columns[y], v);
        UNROLLED
        for (int x = 0; x < WINOGRAD_SPAN; x++, point += to.point_stride)
            vec_store(point, v[x]);
    }
}

void evaluate_pixels(const float *const *pixels, int64_t channels, AtPoints to) {
    int64_t channel = 0;
    for (; channel + VEC_LANES <= channels; channel += VEC_LANES)
        evaluate_vector(pixels, channel, VEC_LANES, to);
    if (channel < channels)
        evaluate_vector(pixels, channel, channels - channel, to);
}

SIMD_INLINE void store_three_evaluated(const Vec *g, float *to, int64_t stride, int64_t left) {
    Vec near_even = add_times(g[0], NEAR_SQUARED, g[2]);
    Vec far_even = add_times(g[0], FAR_SQUARED, g[2]);
    vec_store_upto(to, g[0], left);
    vec_store_upto(to + stride, add_times(near_even, NEAR, g[1]), left);
    vec_store_upto(to + 2 * stride, add_times(near_even, -NEAR, g[1]), left);
    vec_store_upto(to + 3 * stride, add_times(far_even, FAR, g[1]), left);
    vec_store_upto(to + 4 * stride, add_times(far_even, -FAR, g[1]), left);
    vec_store_upto(to + 5 * stride, g[2], left);
}

void evaluate_taps(const float *taps, int64_t tap_stride, int64_t count, int line, AtPoints to) {
    static const float points[WINOGRAD_SPAN] = {0, NEAR, -NEAR, FAR, -FAR, INFINITY};
    const float point = points[line];
    const bool is_outer = line == 0 || line == WINOGRAD_SPAN - 1;
    const int64_t down = 3 * tap_stride;
    if (line == WINOGRAD_SPAN - 1)
        taps += 2 * down;
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        Vec g[3];
        UNROLLED
        for (int x = 0; x < 3; x++) {
            const float *top = taps + x * tap_stride + i;
            g[x] = vec_load(top);
            if (!is_outer)
                g[x] = add_times(add_times(g[x], point * point, vec_load(top + 2 * down)), point,
                                 vec_load(top + down));
        }
        store_three_evaluated(g, to.data + i, to.point_stride, count - i);
    }
}

SIMD_INLINE void interpolate_four(const Vec *m, Vec *y) {
    Vec near_sum = (m[1] + m[2]) * NEAR_FACTOR, far_sum = (m[3] + m[4]) * FAR_FACTOR;
    Vec near_difference = (m[1] - m[2]) * (NEAR_FACTOR * NEAR);
    Vec far_difference = (m[3] - m[4]) * (FAR_FACTOR * FAR);
    y[0] = add_times(near_sum + far_sum, ZERO_FACTOR, m[0]);
    y[1] = near_difference + far_difference;
    y[2] = add_times(near_sum * NEAR_SQUARED, FAR_SQUARED, far_sum);
    y[3] = add_times(add_times(m[5], NEAR_SQUARED, near_difference), FAR_SQUARED, far_difference);
}

/* Gives NaN in the lanes where a sum is not finite, and zero in the others. */
SIMD_INLINE Vec interpolate_vector(AtPoints sums, const Patch *patch, const Result *result,
                                   int64_t column, int64_t left) {
    Vec lines[WINOGRAD_SIDE][WINOGRAD_SPAN], m[WINOGRAD_SPAN], y[WINOGRAD_SIDE];
    for (int x = 0; x < WINOGRAD_SPAN; x++) {
        UNROLLED
        for (int64_t i = 0; i < WINOGRAD_SPAN; i++)
            m[i] = vec_load(sums.data + (i * WINOGRAD_SPAN + x) * sums.point_stride + column);
        interpolate_four(m, y);
        UNROLLED
        for (int i = 0; i < WINOGRAD_SIDE; i++)
            lines[i][x] = y[i];
    }
    const Vec bias = result->bias ? vec_load_upto(result->bias + column, left) : vec_splat(-0.F);
    const bool adds = result->residual && !residual_comes_last(result);
    Vec flaws = vec_zero();
    for (int i = 0; i < patch->height; i++) {
        interpolate_four(lines[i], y);
        flaws = add_times(flaws, 0, y[0] + y[WINOGRAD_SIDE - 1]); /* which hold all six */
        int64_t row = patch->first + i * patch->line_stride;
        UNROLLED
        for (int x = 0; x < WINOGRAD_SIDE; x++, row++) {
            if (x >= patch->width)
                continue;
            Vec value = y[x] + bias;
            if (adds)
                value +=
                    vec_load_upto(result->residual + row * result->residual_pitch + column, left);
            vec_store_upto(result->y + row * result->y_pitch + column, value, left);
        }
    }
    return left < VEC_LANES ? vec_select(vec_first_lanes((int)left), flaws, vec_zero()) : flaws;
}

bool interpolate_patch(AtPoints sums, const Patch *patch, const Result *result, int columns) {
    const Result local = *result; /* which no store can change */
    Vec flaws = vec_zero();
    int column = 0;
    for (; column + VEC_LANES <= columns; column += VEC_LANES)
        flaws += interpolate_vector(sums, patch, &local, column, VEC_LANES);
    if (column < columns)
        flaws += interpolate_vector(sums, patch, &local, column, columns - column);
    if (isnan(vec_sum(flaws)))
        return false;
    if (local.epilogue.activation == FN_NONE)
        return true;
    Row rows[WINOGRAD_OUTPUTS];
    int count = 0;
    for (int i = 0; i < patch->height; i++) {
        for (int x = 0; x < patch->width; x++)
            rows[count++].result = patch->first + i * patch->line_stride + x;
    }
    activate_rows(result, columns, rows, count);
    return true;
}
