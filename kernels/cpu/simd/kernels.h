/* The fast kernels. Each exists once for every instruction set, as SIMD_NAME(name_kernel). */
#ifndef WEFT_KERNELS_CPU_SIMD_KERNELS_H
#define WEFT_KERNELS_CPU_SIMD_KERNELS_H

#include "kernels/cpu/kernel.h"
#include "kernels/cpu/simd/simd.h"

/* X(name). Of those for one operator, the first that accepts a call gets it. */
#define SIMD_KERNELS(X) CONV_KERNELS(X) MATMUL_KERNELS(X) STREAMING_KERNELS(X)

/* Bound by arithmetic. */
#define CONV_KERNELS(X) WINOGRAD_KERNELS(X) X(conv) X(conv_pair) X(conv_transpose)
#define WINOGRAD_KERNELS(X) X(winograd) X(winograd_transpose)
#define MATMUL_KERNELS(X) X(pack) X(conv_weight_gradient) X(packed_matmul) X(matmul) X(attention)

/* Bound by memory. */
#define STREAMING_KERNELS(X) \
    X(lookup)                \
    X(byte_sum)              \
    X(map) X(transpose) X(pool) X(pool_adjoint) X(resize) X(reduce) X(softmax) X(normalize)

#define X(name) extern const CpuKernelType SIMD_NAME(name##_kernel);
SIMD_KERNELS(X)
#undef X

/* These come before the others, and are named by INTEGER_NAME. */
#define INTEGER_KERNELS(X) \
    X(integer_pack) X(integer_winograd) X(integer_conv) X(integer_depthwise) X(integer_matmul)

#define X(name) extern const CpuKernelType INTEGER_NAME(name##_kernel);
INTEGER_KERNELS(X)
#undef X

#endif
