/* The portable kernel of each operator. */
#include "kernels/cpu/kernel.h"

static const CpuKernelType *const kernels[OP_END] = {0};

const CpuKernelType *portable_kernel(Op op) {
    return op < OP_END ? kernels[op] : NULL;
}
