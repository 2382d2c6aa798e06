#include "kernels/portable/kernels.h"

const CpuKernelType *portable_kernel(Op op) {
#define X(identifier, name) [OP_##identifier] = &portable_##name,
    static const CpuKernelType *const kernels[OP_END] = {PORTABLE_KERNELS(X)};
#undef X
    return op < OP_END ? kernels[op] : NULL;
}
