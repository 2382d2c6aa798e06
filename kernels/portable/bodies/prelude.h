/* What the headers of this folder stand on.
 *
 * They hold the formulas and per-element bodies that every back end shares, as inline functions of
 * plain values. They keep to what C and C++ have in common and to the mathematical functions of
 * both, so that NVRTC can compile them, given empty files for the C library's headers. */
#ifndef WEFT_KERNELS_PORTABLE_BODIES_PRELUDE_H
#define WEFT_KERNELS_PORTABLE_BODIES_PRELUDE_H

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#define INFINITY __int_as_float(0x7f800000)
#else
#include <math.h>
#endif

#include "graph/half.h"
#include "graph/ops.h"

/* For a function whose choices fold away where the caller passes a constant, such as a type. */
#define SPECIALIZED static inline __attribute__((always_inline))

/* `high` wins if the two cross. */
static inline int64_t clamp_integer(int64_t x, int64_t low, int64_t high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

/* Brings a coordinate that is far outside any tensor, or NaN, to where it fits an integer. */
static inline double tame_coordinate(double x) {
    const double far = (double)(2 * MAX_ELEMENTS);
    return x > far ? far : x > -far ? x : -far;
}

#endif
