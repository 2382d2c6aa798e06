/* SIMDe under the names of the AVX-512 intrinsics, and those few that its release 0.7.4 lacks or
 * has wrong. */
#ifndef WEFT_TESTS_EMULATED_SIMDE_AVX512_H
#define WEFT_TESTS_EMULATED_SIMDE_AVX512_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <string.h>

typedef int32_t EmulatedInts __attribute__((vector_size(64)));
typedef int8_t EmulatedSigned __attribute__((vector_size(16)));
typedef uint8_t EmulatedUnsigned __attribute__((vector_size(16)));

/* Touches only the elements in the mask, as the instructions do. */
static inline void *copy_masked(void *to, const void *from, uint64_t mask, size_t size) {
    for (size_t at = 0; mask != 0; mask >>= 1, at += size)
        if (mask & 1)
            memcpy((char *)to + at, (const char *)from + at, size);
    return to;
}

static inline __m512 joined(__m256 low, __m256 high) {
    const __m256 halves[] = {low, high};
    return _mm512_loadu_ps(halves);
}

#define _mm512_maskz_loadu_ps(mask, from) (*(__m512 *)copy_masked(&(__m512){0}, from, mask, 4))
#define _mm512_maskz_loadu_epi8(mask, from) (*(__m512i *)copy_masked(&(__m512i){0}, from, mask, 1))
#define _mm512_mask_storeu_ps(to, mask, v) copy_masked(to, (__m512[]){v}, mask, 4)
#define _mm512_mask_storeu_epi8(to, mask, v) copy_masked(to, (__m512i[]){v}, mask, 1)
#define _mm512_cvtepi8_epi32(v) __builtin_convertvector((EmulatedSigned)(v), EmulatedInts)
#define _mm512_cvtepu8_epi32(v) __builtin_convertvector((EmulatedUnsigned)(v), EmulatedInts)
#define _mm512_cvtepi32_epi8(v) (__m128i) __builtin_convertvector((EmulatedInts)(v), EmulatedSigned)
#undef _mm512_madd_epi16 /* which it gives the arguments of the masked form */
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_shuffle_f32x4 simde_mm512_shuffle_f32x4
#define _mm512_extractf32x8_ps(v, half) _mm256_loadu_ps((const float *)(__m512[]){v} + 8 * (half))
#define _mm512_cvtps_epi32(v)                                                  \
    (__m512i) joined((__m256)_mm256_cvtps_epi32(_mm512_extractf32x8_ps(v, 0)), \
                     (__m256)_mm256_cvtps_epi32(_mm512_extractf32x8_ps(v, 1)))
#undef _mm512_roundscale_ps /* which it gets wrong beside _MM_FROUND_NO_EXC */
#define _mm512_roundscale_ps(v, mode)                           \
    joined(_mm256_round_ps(_mm512_extractf32x8_ps(v, 0), mode), \
           _mm256_round_ps(_mm512_extractf32x8_ps(v, 1), mode))

#endif
