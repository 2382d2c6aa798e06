/* Vectors of float32 for the instruction set that this file is being compiled for.
 *
 * Each instruction set's header gives the following. No pointer needs more than its element's
 * alignment, and `count` is in [0, VEC_LANES].
 *
 *   Vec, VecInt, VecMask        float lanes, int32 lanes, and one truth value for each lane
 *   VEC_LANES, VEC_REGISTERS
 *   SIMD_NAME(x)                x with the instruction set's suffix, for what has external linkage
 *   SIMD_TITLE                  the instruction set's name, as a string
 *   vec_splat(x)
 *   vec_load_first(p, count)    reads only `count` floats; the other lanes are 0
 *   vec_store_first(p, v, count)
 *   vec_load_u8(p), vec_load_i8(p), vec_store_bytes(p, v)    widen, or keep each lane's low byte
 *   vec_load_first_bytes(p, count), vec_store_first_bytes(p, v, count)    for count < sizeof(Vec)
 *   vec_max_u8(a, b), vec_max_i8(a, b)    of each of a vector's bytes
 *   vec_nearest(v)              int32, halves to even, for lanes below 2^15; very low ones stay low
 *   vec_saturate(v, add, signed)    v[0] to v[3] plus a byte's worth, as one vector of bytes
 *   vec_look_up(table, v)       each byte's entry in 256 bytes of vectors
 *   vec_fma(a, b, c)            a * b + c; rounded once, except with SSE2
 *   vec_accumulate(sum, a, b)   vec_fma(a, b, sum) that leaves the sum in its register. Without it
 *                               GCC moves the sums of an unrolled loop about, and loses a sixth
 *   vec_min(a, b), vec_max(a, b)    b if either is NaN or they are equal
 *   vec_sqrt, vec_floor, vec_ceil, vec_round (halves to even)
 *   vec_scale(x, n)             x * 2^n for a whole n in [-126, 127]
 *   vec_less, vec_less_equal, vec_equal, vec_is_nan    masks, which combine with & and |
 *   vec_select(mask, yes, no)
 *   vec_permute(v, index)       lane i is v[index[i]], for indices in [0, VEC_LANES)
 *   vec_sum(v)                  of the lanes, in a fixed order
 *   vec_transpose(rows)         of VEC_LANES vectors, in place
 */
#ifndef WEFT_KERNELS_CPU_SIMD_SIMD_H
#define WEFT_KERNELS_CPU_SIMD_SIMD_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define SIMD_INLINE static inline __attribute__((always_inline))

/* Before a loop with a constant count whose arrays should live in registers. */
#ifdef __clang__
/* Given a count, Clang would unroll before it inlines. */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

#if defined(SIMD_AVX512) || defined(SIMD_AVX512VNNI)
#include "kernels/cpu/simd/avx512.h"
#elif defined(SIMD_AVX2)
#include "kernels/cpu/simd/avx2.h"
#else
#include "kernels/cpu/simd/generic.h"
#endif

/* The files of integer/ are compiled once more than the others, for the instructions that multiply
 * bytes. */
#ifdef SIMD_AVX512VNNI
#define INTEGER_NAME(name) name##_avx512vnni
#define INTEGER_TITLE "avx512vnni"
#elif defined(SIMD_NEONDOT)
#define INTEGER_NAME(name) name##_neondot
#define INTEGER_TITLE "neondot"
#else
#define INTEGER_NAME(name) SIMD_NAME(name)
#define INTEGER_TITLE SIMD_TITLE
#endif

SIMD_INLINE Vec vec_zero(void) {
    return (Vec){0};
}

SIMD_INLINE Vec vec_load(const float *from) {
    return *(const VecUnaligned *)from;
}

SIMD_INLINE void vec_store(float *to, Vec v) {
    *(VecUnaligned *)to = v;
}

/* A whole vector, or as much of it as the `left` elements before the row's end allow. */
SIMD_INLINE Vec vec_load_upto(const float *from, int64_t left) {
    return left >= VEC_LANES ? vec_load(from) : vec_load_first(from, (int)left);
}

SIMD_INLINE void vec_store_upto(float *to, Vec v, int64_t left) {
    if (left >= VEC_LANES)
        vec_store(to, v);
    else
        vec_store_first(to, v, (int)left);
}

SIMD_INLINE Vec vec_add(Vec a, Vec b) {
    return a + b;
}

SIMD_INLINE Vec vec_sub(Vec a, Vec b) {
    return a - b;
}

SIMD_INLINE Vec vec_mul(Vec a, Vec b) {
    return a * b;
}

SIMD_INLINE Vec vec_div(Vec a, Vec b) {
    return a / b;
}

SIMD_INLINE Vec vec_abs(Vec x) {
    return (Vec)((VecInt)x & INT32_MAX);
}

SIMD_INLINE Vec vec_copy_sign(Vec magnitude, Vec sign) {
    return (Vec)((VecInt)vec_abs(magnitude) | ((VecInt)sign & INT32_MIN));
}

/* NaN if either is. */
SIMD_INLINE Vec vec_min_nan(Vec a, Vec b) {
    return vec_select(vec_is_nan(a), a, vec_min(a, b));
}

SIMD_INLINE Vec vec_max_nan(Vec a, Vec b) {
    return vec_select(vec_is_nan(a), a, vec_max(a, b));
}

SIMD_INLINE Vec vec_from_int(VecInt v) {
    return __builtin_convertvector(v, Vec);
}

/* Truncates. The lanes must be within the range of int32. */
SIMD_INLINE VecInt vec_to_int(Vec v) {
    return __builtin_convertvector(v, VecInt);
}

/* 0, 1, 2... */
SIMD_INLINE VecInt vec_lane_numbers(void) {
    VecInt numbers = {0};
    UNROLLED
    for (int lane = 0; lane < VEC_LANES; lane++)
        numbers[lane] = lane;
    return numbers;
}

/* True in the first `count` lanes. */
SIMD_INLINE VecMask vec_first_lanes(int count) {
    return vec_less(vec_from_int(vec_lane_numbers()), vec_splat((float)count));
}

/* The first `count` lanes from memory, the others from `padding`. */
SIMD_INLINE Vec vec_load_padded(const float *from, int count, Vec padding) {
    return vec_select(vec_first_lanes(count), vec_load_first(from, count), padding);
}

/* The largest lane; NaN if any is. */
SIMD_INLINE float vec_largest(Vec v) {
    UNROLLED
    for (int distance = VEC_LANES / 2; distance > 0; distance /= 2)
        v = vec_max_nan(v, vec_permute(v, vec_lane_numbers() ^ distance));
    return v[0];
}

#endif
