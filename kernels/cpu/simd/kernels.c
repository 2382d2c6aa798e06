/* One instruction set: its kernels, and what the passes may ask of them. */
#include "kernels/cpu/simd/kernels.h"

static const CpuKernelType *const kernels[] = {
#define X(name) &SIMD_NAME(name##_kernel),
    SIMD_KERNELS(X)
#undef X
        NULL,
};

static bool fuses(const Node *node, Fn activation) {
    (void)node;
    (void)activation;
    return false;
}

static bool packs(const Node *node, Packing *packing) {
    (void)node;
    (void)packing;
    return false;
}

/* The portable kernels of these operators honour a pitch too. */
static bool accepts_pitch(const Node *node) {
    static const bool table[OP_END] = {
        [OP_MAP] = true,  [OP_TRANSPOSE] = true, [OP_SLICE] = true, [OP_MATMUL] = true,
        [OP_CONV] = true, [OP_ATTENTION] = true, [OP_POOL] = true,  [OP_RESIZE] = true,
    };
    return table[node->op];
}

const InstructionSet SIMD_NAME(instruction_set) = {
    .name = SIMD_TITLE,
    .kernels = kernels,
    .target = {.reaches_host_memory = true,
               .fuses = fuses,
               .packs = packs,
               .accepts_pitch = accepts_pitch},
};
