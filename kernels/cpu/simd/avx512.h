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

SIMD_INLINE Vec vec_load_first_bytes(const void *from, int count) {
    return (Vec)_mm512_maskz_loadu_epi8((1ULL << count) - 1, from);
}

SIMD_INLINE void vec_store_first_bytes(void *to, Vec v, int count) {
    _mm512_mask_storeu_epi8(to, (1ULL << count) - 1, (__m512i)v);
}

SIMD_INLINE Vec vec_max_u8(Vec a, Vec b) {
    return (Vec)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

SIMD_INLINE Vec vec_max_i8(Vec a, Vec b) {
    return (Vec)_mm512_max_epi8((__m512i)a, (__m512i)b);
}

SIMD_INLINE VecInt vec_nearest(Vec v) {
    return (VecInt)_mm512_cvtps_epi32(v);
}

/* Packing works within each 16 bytes, so the words end up interleaved. */
SIMD_INLINE Vec vec_saturate(const VecInt *v, int16_t add, bool is_signed) {
    __m512i addend = _mm512_set1_epi16(add);
    __m512i low = _mm512_adds_epi16(_mm512_packs_epi32((__m512i)v[0], (__m512i)v[1]), addend);
    __m512i high = _mm512_adds_epi16(_mm512_packs_epi32((__m512i)v[2], (__m512i)v[3]), addend);
    VecInt order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (Vec)_mm512_permutexvar_epi32(
        (__m512i)order, is_signed ? _mm512_packs_epi16(low, high) : _mm512_packus_epi16(low, high));
}

/* The pair of entries that holds the one for the high byte of each 16-bit lane. */
SIMD_INLINE __m512i look_up_pairs(const Vec *table, __m512i lanes) {
    __m512i pair = _mm512_srli_epi16(lanes, 9);
    return _mm512_mask_blend_epi16(
        _mm512_movepi16_mask(lanes),
        _mm512_permutex2var_epi16((__m512i)table[0], pair, (__m512i)table[1]),
        _mm512_permutex2var_epi16((__m512i)table[2], pair, (__m512i)table[3]));
}

/* Bytes can be permuted only within 16, so it fetches pairs and then picks from each. */
SIMD_INLINE Vec vec_look_up(const Vec *table, Vec v) {
    __m512i high = look_up_pairs(table, (__m512i)v);
    __m512i low = look_up_pairs(table, _mm512_slli_epi16((__m512i)v, 8));
    __m512i pairs = _mm512_set4_epi32(0x0e0e0c0c, 0x0a0a0808, 0x06060404, 0x02020000);
    __m512i picks = pairs | ((__m512i)v & _mm512_set1_epi8(1));
    return (Vec)_mm512_mask_shuffle_epi8(_mm512_shuffle_epi8(low, picks), 0xaaaaaaaaaaaaaaaaULL,
                                         high, picks);
}

SIMD_INLINE Vec vec_splat(float x) {
    return _mm512_set1_ps(x);
}

SIMD_INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

SIMD_INLINE Vec vec_accumulate(Vec sum, Vec a, Vec b) {
    sum = vec_fma(a, b, sum);
#ifdef __AVX512F__ /* and not an emulation of it */
    __asm__("" : "+v"(sum));
#endif
    return sum;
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
