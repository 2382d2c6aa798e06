/* The primitives of simd.h in AVX2 with FMA. */
#ifndef WEFT_KERNELS_CPU_SIMD_AVX2_H
#define WEFT_KERNELS_CPU_SIMD_AVX2_H

#include <immintrin.h>

#define SIMD_NAME(name) name##_avx2
#define SIMD_TITLE "avx2"
#define VEC_LANES 8
#define VEC_REGISTERS 16

typedef float Vec __attribute__((vector_size(32)));
typedef float VecUnaligned __attribute__((vector_size(32), aligned(sizeof(float))));
typedef int32_t VecInt __attribute__((vector_size(32)));
typedef VecInt VecMask;

SIMD_INLINE Vec vec_load_first(const float *from, int count) {
    return _mm256_maskload_ps(from, (__m256i)((VecInt){0, 1, 2, 3, 4, 5, 6, 7} < count));
}

SIMD_INLINE void vec_store_first(float *to, Vec v, int count) {
    _mm256_maskstore_ps(to, (__m256i)((VecInt){0, 1, 2, 3, 4, 5, 6, 7} < count), v);
}

SIMD_INLINE VecInt vec_load_u8(const void *from) {
    return (VecInt)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}

SIMD_INLINE VecInt vec_load_i8(const void *from) {
    return (VecInt)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
}

SIMD_INLINE void vec_store_bytes(void *to, VecInt v) {
    __m256i low = (__m256i)(v & 0xff);
    __m128i words = _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
    _mm_storel_epi64(to, _mm_packus_epi16(words, words));
}

SIMD_INLINE Vec vec_load_first_bytes(const void *from, int count) {
    Vec v = {0};
    if (count % 4 == 0)
        return vec_load_first(from, count / 4);
    memcpy(&v, from, (size_t)count);
    return v;
}

SIMD_INLINE void vec_store_first_bytes(void *to, Vec v, int count) {
    if (count % 4 == 0)
        vec_store_first(to, v, count / 4);
    else
        memcpy(to, &v, (size_t)count);
}

SIMD_INLINE Vec vec_max_u8(Vec a, Vec b) {
    return (Vec)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

SIMD_INLINE Vec vec_max_i8(Vec a, Vec b) {
    return (Vec)_mm256_max_epi8((__m256i)a, (__m256i)b);
}

SIMD_INLINE VecInt vec_nearest(Vec v) {
    return (VecInt)_mm256_cvtps_epi32(v);
}

/* Packing works within each 16 bytes, so the words end up interleaved. */
SIMD_INLINE Vec vec_saturate(const VecInt *v, int16_t add, bool is_signed) {
    __m256i addend = _mm256_set1_epi16(add);
    __m256i low = _mm256_adds_epi16(_mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]), addend);
    __m256i high = _mm256_adds_epi16(_mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]), addend);
    return (Vec)_mm256_permutevar8x32_epi32(is_signed ? _mm256_packs_epi16(low, high)
                                                      : _mm256_packus_epi16(low, high),
                                            (__m256i)(VecInt){0, 4, 1, 5, 2, 6, 3, 7});
}

/* 16 entries at a time. A shuffle gives 0 for an index with its top bit set, which the saturating
 * addition does to every byte outside those 16. */
SIMD_INLINE Vec vec_look_up(const Vec *table, Vec v) {
    __m256i found = {0}, index = (__m256i)v;
    UNROLLED
    for (int i = 0; i < 16; i++) {
        __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + i));
        found |= _mm256_shuffle_epi8(entries, _mm256_adds_epu8(index, _mm256_set1_epi8(0x70)));
        index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
    }
    return (Vec)found;
}

SIMD_INLINE Vec vec_splat(float x) {
    return _mm256_set1_ps(x);
}

SIMD_INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

SIMD_INLINE Vec vec_accumulate(Vec sum, Vec a, Vec b) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

SIMD_INLINE Vec vec_min(Vec a, Vec b) {
    return _mm256_min_ps(a, b);
}

SIMD_INLINE Vec vec_max(Vec a, Vec b) {
    return _mm256_max_ps(a, b);
}

SIMD_INLINE Vec vec_sqrt(Vec x) {
    return _mm256_sqrt_ps(x);
}

SIMD_INLINE Vec vec_floor(Vec x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

SIMD_INLINE Vec vec_ceil(Vec x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
}

SIMD_INLINE Vec vec_round(Vec x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

SIMD_INLINE Vec vec_scale(Vec x, Vec n) {
    VecInt biased = (VecInt)_mm256_cvttps_epi32(n) + 127;
    return x * (Vec)_mm256_slli_epi32((__m256i)biased, 23);
}

SIMD_INLINE VecMask vec_less(Vec a, Vec b) {
    return (VecMask)_mm256_cmp_ps(a, b, _CMP_LT_OQ);
}

SIMD_INLINE VecMask vec_less_equal(Vec a, Vec b) {
    return (VecMask)_mm256_cmp_ps(a, b, _CMP_LE_OQ);
}

SIMD_INLINE VecMask vec_equal(Vec a, Vec b) {
    return (VecMask)_mm256_cmp_ps(a, b, _CMP_EQ_OQ);
}

SIMD_INLINE VecMask vec_is_nan(Vec x) {
    return (VecMask)_mm256_cmp_ps(x, x, _CMP_UNORD_Q);
}

SIMD_INLINE Vec vec_select(VecMask mask, Vec yes, Vec no) {
    return _mm256_blendv_ps(no, yes, (Vec)mask);
}

SIMD_INLINE Vec vec_permute(Vec v, VecInt index) {
    return _mm256_permutevar8x32_ps(v, (__m256i)index);
}

SIMD_INLINE float vec_sum(Vec v) {
    __m128 half = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    return (half[0] + half[2]) + (half[1] + half[3]);
}

SIMD_INLINE void vec_transpose(Vec rows[VEC_LANES]) {
    Vec t[VEC_LANES];
    /* First each 4 x 4 block within itself, then the blocks among each other. */
    UNROLLED
    for (int i = 0; i < VEC_LANES; i += 4) {
        Vec low01 = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        Vec high01 = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
        Vec low23 = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
        Vec high23 = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
        t[i] = _mm256_shuffle_ps(low01, low23, 0x44);
        t[i + 1] = _mm256_shuffle_ps(low01, low23, 0xee);
        t[i + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
        t[i + 3] = _mm256_shuffle_ps(high01, high23, 0xee);
    }
    UNROLLED
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
    }
}

#endif
