/* Exact products of small integers, for the instruction set that this file is being compiled for.
 *
 * A 32-bit word holds WORD_DEPTH neighbouring factors: bytes with VNNI or NEON's dot product, and
 * else 16-bit integers, since the other instructions for bytes saturate (but see narrow.h). The
 * weight's factors are signed bytes. So are the data's with NEON's dot product, and else those are
 * unsigned. A tensor of the other type is shifted by 128, with its zero point. */
#ifndef WEFT_KERNELS_CPU_SIMD_INTEGER_DOT_H
#define WEFT_KERNELS_CPU_SIMD_INTEGER_DOT_H

#include "kernels/cpu/simd/bytes.h"

/* Unsigned, so that sums wrap. */
typedef uint32_t Words __attribute__((vector_size(sizeof(Vec))));

typedef int16_t Halves __attribute__((vector_size(sizeof(Vec))));

/* In a tensor, which is aligned only to its elements. */
typedef uint32_t StoredWords __attribute__((vector_size(sizeof(Vec)), aligned(1), may_alias));

#ifdef SIMD_AVX512VNNI
typedef uint8_t DataFactor;
typedef int8_t WeightFactor;
#elif defined(SIMD_NEONDOT)
typedef int8_t DataFactor;
typedef int8_t WeightFactor;
#else
typedef uint16_t DataFactor;
typedef int16_t WeightFactor;
#endif

enum {
    WORD_DEPTH = sizeof(uint32_t) / sizeof(DataFactor),
    WORD_OF_ONES = WORD_DEPTH == 4 ? 0x01010101 : 0x00010001,
    SIGN_BIT = 0x80,
    DATA_IS_SIGNED = (DataFactor)-1 < 1,

    /* Factors of 16 bits have room for a sum, so two words take one multiplication (tile.h). */
    WORDS_CROSS = WORD_DEPTH == 2,
    STEP_WORDS = WORDS_CROSS ? 2 : 1,
};

/* What a byte is XORed with to become unsigned: 128 more than a factor of the weight. */
static inline uint8_t shift_bit(DType dtype) {
    return dtype == DTYPE_I8 ? SIGN_BIT : 0;
}

/* What it is XORed with to become a factor of the data. */
static inline uint8_t data_shift(DType dtype) {
    return shift_bit(dtype) ^ (DATA_IS_SIGNED ? SIGN_BIT : 0);
}

/* sums + the products of the signed 16-bit halves of a and b, lane by lane. */
SIMD_INLINE Words dot_halves(Words sums, Words a, Words b) {
#if defined(SIMD_AVX512VNNI)
    return (Words)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
#elif defined(SIMD_AVX512)
    return sums + (Words)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(SIMD_AVX2)
    return sums + (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__)
    return sums + (Words)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    return sums + (Words)vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b));
#endif
}

SIMD_INLINE Words add_halves(Words a, Words b) {
    return (Words)((Halves)a + (Halves)b);
}

static inline uint32_t sum_of_words(Words words) {
    uint32_t sum = 0;
    for (int lane = 0; lane < VEC_LANES; lane++)
        sum += words[lane];
    return sum;
}

/* sums + the products of the factors in each lane. */
SIMD_INLINE Words dot_words(Words sums, Words data, Words weights) {
#ifdef SIMD_AVX512VNNI
    return (Words)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)data, (__m512i)weights);
#elif defined(SIMD_NEONDOT)
    return (Words)vdotq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)data);
#else
    return dot_halves(sums, data, weights);
#endif
}

#endif
