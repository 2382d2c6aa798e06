/* From a call to a prepared CPU kernel. */
#ifndef WEFT_KERNELS_CPU_SELECTION_H
#define WEFT_KERNELS_CPU_SELECTION_H

#include "kernels/cpu/kernel.h"

/* The kernel that takes this call, by the rule in kernels/cpu/kernel.h. */
const CpuKernelType *select_cpu_kernel(const InstructionSet *set, const Call *call,
                                       bool no_winograd, Error *error);

/* Prepares a kernel of a type that accepts the call. cpu_backend.kernel_free frees it. */
Kernel *cpu_kernel_create(const CpuKernelType *type, const Call *call, int threads, Error *error);
void cpu_kernel_free(Kernel *kernel);

#endif
