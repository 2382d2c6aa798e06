/* The primitives of simd.h in AVX-512 (F, DQ, BW and VL). */
#ifndef WEFT_KERNELS_CPU_SIMD_AVX512_H
#define WEFT_KERNELS_CPU_SIMD_AVX512_H

#include <immintrin.h>

#define SIMD_NAME(name) name##_avx512
#define SIMD_TITLE "avx512"
#define VEC_LANES 16
#define VEC_REGISTERS 32

typedef float Vec __attribute__((vector_size(64)));
typedef float VecUnaligned __attribute__((vector_size(64), aligned(sizeof(float))));
typedef int32_t VecInt __attribute__((vector_size(64)));
typedef __mmask16 VecMask;

SIMD_INLINE Vec vec_load_first(const float *from, int count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

SIMD_INLINE void vec_store_first(float *to, Vec v, int count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), v);
}

SIMD_INLINE VecInt vec_load_u8(const void *from) {
    return (VecInt)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

SIMD_INLINE VecInt vec_load_i8(const void *from) {
    return (VecInt)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

SIMD_INLINE void vec_store_bytes(void *to, VecInt v) {
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)v));
}

SIMD_INLINE Vec vec_splat(float x) {
    return _mm512_set1_ps(x);
}

SIMD_INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

SIMD_INLINE Vec vec_min(Vec a, Vec b) {
    return _mm512_min_ps(a, b);
}

SIMD_INLINE Vec vec_max(Vec a, Vec b) {
    return _mm512_max_ps(a, b);
}

SIMD_INLINE Vec vec_sqrt(Vec x) {
    return _mm512_sqrt_ps(x);
}

SIMD_INLINE Vec vec_floor(Vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

SIMD_INLINE Vec vec_ceil(Vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
}

SIMD_INLINE Vec vec_round(Vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

SIMD_INLINE Vec vec_scale(Vec x, Vec n) {
    return _mm512_scalef_ps(x, n);
}

SIMD_INLINE VecMask vec_less(Vec a, Vec b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
}

SIMD_INLINE VecMask vec_less_equal(Vec a, Vec b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
}

SIMD_INLINE VecMask vec_equal(Vec a, Vec b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ);
}

SIMD_INLINE VecMask vec_is_nan(Vec x) {
    return _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q);
}

SIMD_INLINE Vec vec_select(VecMask mask, Vec yes, Vec no) {
    return _mm512_mask_blend_ps(mask, no, yes);
}

SIMD_INLINE Vec vec_permute(Vec v, VecInt index) {
    return _mm512_permutexvar_ps((__m512i)index, v);
}

SIMD_INLINE float vec_sum(Vec v) {
    __m256 half = _mm512_castps512_ps256(v) + _mm512_extractf32x8_ps(v, 1);
    __m128 quarter = _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
    return (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
}

SIMD_INLINE void vec_transpose(Vec rows[VEC_LANES]) {
    Vec t[VEC_LANES];
    /* First each 4 x 4 block within itself, then the blocks among each other. */
    UNROLLED
    for (int i = 0; i < VEC_LANES; i += 4) {
        Vec low01 = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
        Vec high01 = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
        Vec low23 = _mm512_unpacklo_ps(rows[i + 2], rows[i + 3]);
        Vec high23 = _mm512_unpackhi_ps(rows[i + 2], rows[i + 3]);
        t[i] = _mm512_shuffle_ps(low01, low23, 0x44);
        t[i + 1] = _mm512_shuffle_ps(low01, low23, 0xee);
        t[i + 2] = _mm512_shuffle_ps(high01, high23, 0x44);
        t[i + 3] = _mm512_shuffle_ps(high01, high23, 0xee);
    }
    UNROLLED
    for (int i = 0; i < 4; i++) {
        Vec even01 = _mm512_shuffle_f32x4(t[i], t[i + 4], 0x88);
        Vec odd01 = _mm512_shuffle_f32x4(t[i], t[i + 4], 0xdd);
        Vec even23 = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0x88);
        Vec odd23 = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0xdd);
        rows[i] = _mm512_shuffle_f32x4(even01, even23, 0x88);
        rows[i + 4] = _mm512_shuffle_f32x4(odd01, odd23, 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(even01, even23, 0xdd);
        rows[i + 12] = _mm512_shuffle_f32x4(odd01, odd23, 0xdd);
    }
}

#endif
