/* The primitives of simd.h in the compiler's vector extensions, which become SSE2 or NEON, and in
 * those two sets' own instructions where the compiler finds nothing as good. */
#ifndef WEFT_KERNELS_CPU_SIMD_GENERIC_H
#define WEFT_KERNELS_CPU_SIMD_GENERIC_H

#define SIMD_NAME(name) name##_generic
#define SIMD_TITLE "generic"
#define VEC_LANES 4
#ifdef __aarch64__
#include <arm_neon.h>
#define VEC_REGISTERS 32
#else
#include <emmintrin.h>
#define VEC_REGISTERS 16
#endif

typedef float Vec __attribute__((vector_size(16)));
typedef float VecUnaligned __attribute__((vector_size(16), aligned(sizeof(float))));
typedef int32_t VecInt __attribute__((vector_size(16)));
typedef uint32_t VecBits __attribute__((vector_size(16)));
typedef VecInt VecMask;

SIMD_INLINE Vec vec_load_first(const float *from, int count) {
    Vec v = {0};
    UNROLLED
    for (int lane = 0; lane < VEC_LANES; lane++)
        if (lane < count)
            v[lane] = from[lane];
    return v;
}

SIMD_INLINE void vec_store_first(float *to, Vec v, int count) {
    UNROLLED
    for (int lane = 0; lane < VEC_LANES; lane++)
        if (lane < count)
            to[lane] = v[lane];
}

SIMD_INLINE VecInt vec_load_u8(const void *from) {
    const uint8_t *bytes = from;
    return (VecInt){bytes[0], bytes[1], bytes[2], bytes[3]};
}

SIMD_INLINE VecInt vec_load_i8(const void *from) {
    const int8_t *bytes = from;
    return (VecInt){bytes[0], bytes[1], bytes[2], bytes[3]};
}

SIMD_INLINE void vec_store_bytes(void *to, VecInt v) {
    uint8_t bytes[] = {(uint8_t)v[0], (uint8_t)v[1], (uint8_t)v[2], (uint8_t)v[3]};
    memcpy(to, bytes, sizeof bytes);
}

SIMD_INLINE Vec vec_load_first_bytes(const void *from, int count) {
    Vec v = {0};
    memcpy(&v, from, (size_t)count);
    return v;
}

SIMD_INLINE void vec_store_first_bytes(void *to, Vec v, int count) {
    memcpy(to, &v, (size_t)count);
}

typedef uint8_t VecU8 __attribute__((vector_size(16)));
typedef int8_t VecI8 __attribute__((vector_size(16)));

SIMD_INLINE Vec vec_max_u8(Vec a, Vec b) {
    VecInt larger = (VecInt)((VecU8)a > (VecU8)b);
    return (Vec)((larger & (VecInt)a) | (~larger & (VecInt)b));
}

SIMD_INLINE Vec vec_max_i8(Vec a, Vec b) {
    VecInt larger = (VecInt)((VecI8)a > (VecI8)b);
    return (Vec)((larger & (VecInt)a) | (~larger & (VecInt)b));
}

SIMD_INLINE Vec vec_look_up(const Vec *table, Vec v) {
    const uint8_t *entries = (const uint8_t *)table;
    VecU8 found = {0};
#ifdef __aarch64__
    /* 64 entries at a time. An index beyond them leaves the byte as it is. */
    UNROLLED
    for (int first = 0; first < 256; first += 64)
        found = vqtbx4q_u8(found, vld1q_u8_x4(entries + first), (VecU8)v - (uint8_t)first);
#else
    UNROLLED
    for (int i = 0; i < 16; i++)
        found[i] = entries[((VecU8)v)[i]];
#endif
    return (Vec)found;
}

SIMD_INLINE Vec vec_splat(float x) {
    return (Vec){x, x, x, x};
}

SIMD_INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
#ifdef __aarch64__
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

SIMD_INLINE VecMask vec_less(Vec a, Vec b) {
    return a < b;
}

SIMD_INLINE VecMask vec_less_equal(Vec a, Vec b) {
    return a <= b;
}

SIMD_INLINE VecMask vec_equal(Vec a, Vec b) {
    return a == b;
}

SIMD_INLINE VecMask vec_is_nan(Vec x) {
    return ~vec_equal(x, x);
}

SIMD_INLINE Vec vec_select(VecMask mask, Vec yes, Vec no) {
    return (Vec)((mask & (VecInt)yes) | (~mask & (VecInt)no));
}

SIMD_INLINE Vec vec_accumulate(Vec sum, Vec a, Vec b) {
    sum = vec_fma(a, b, sum);
#ifdef __x86_64__
    __asm__("" : "+x"(sum));
#endif
    return sum;
}

SIMD_INLINE Vec vec_min(Vec a, Vec b) {
    return vec_select(a < b, a, b);
}

SIMD_INLINE Vec vec_max(Vec a, Vec b) {
    return vec_select(a > b, a, b);
}

SIMD_INLINE Vec vec_sqrt(Vec x) {
    return (Vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

/* From 2^23 on a float has no fraction, so adding that much rounds one off. */
SIMD_INLINE Vec vec_round(Vec x) {
    Vec size = (Vec)((VecInt)x & INT32_MAX);
    Vec rounded = vec_select(size < 0x1p23f, (size + 0x1p23f) - 0x1p23f, size);
    return (Vec)((VecInt)rounded | ((VecInt)x & INT32_MIN));
}

SIMD_INLINE VecInt vec_nearest(Vec v) {
#ifdef __aarch64__
    return vcvtnq_s32_f32(v);
#else
    return (VecInt)_mm_cvtps_epi32(v);
#endif
}

SIMD_INLINE Vec vec_saturate(const VecInt *v, int16_t add, bool is_signed) {
#ifdef __aarch64__
    int16x8_t low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(v[0]), v[1]), vdupq_n_s16(add));
    int16x8_t high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(v[2]), v[3]), vdupq_n_s16(add));
    return is_signed ? (Vec)vqmovn_high_s16(vqmovn_s16(low), high)
                     : (Vec)vqmovun_high_s16(vqmovun_s16(low), high);
#else
    __m128i addend = _mm_set1_epi16(add);
    __m128i low = _mm_adds_epi16(_mm_packs_epi32((__m128i)v[0], (__m128i)v[1]), addend);
    __m128i high = _mm_adds_epi16(_mm_packs_epi32((__m128i)v[2], (__m128i)v[3]), addend);
    return (Vec)(is_signed ? _mm_packs_epi16(low, high) : _mm_packus_epi16(low, high));
#endif
}

SIMD_INLINE Vec vec_floor(Vec x) {
    Vec rounded = vec_round(x);
    return vec_select(rounded > x, rounded - 1.0f, rounded);
}

SIMD_INLINE Vec vec_ceil(Vec x) {
    return -vec_floor(-x);
}

/* The sum has the biased exponent in its lowest bits. */
SIMD_INLINE Vec vec_scale(Vec x, Vec n) {
    return x * (Vec)((VecBits)(n + (0x1p23f + 127)) << 23);
}

SIMD_INLINE Vec vec_permute(Vec v, VecInt index) {
    return (Vec){v[index[0]], v[index[1]], v[index[2]], v[index[3]]};
}

SIMD_INLINE float vec_sum(Vec v) {
    return (v[0] + v[2]) + (v[1] + v[3]);
}

SIMD_INLINE void vec_transpose(Vec rows[VEC_LANES]) {
    Vec a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    UNROLLED
    for (int i = 0; i < VEC_LANES; i++)
        rows[i] = (Vec){a[i], b[i], c[i], d[i]};
}

#endif
