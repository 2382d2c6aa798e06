/* One instruction set: its kernels, and what the passes may ask of them. */
#include "kernels/cpu/simd/kernels.h"

#include "kernels/cpu/simd/conv_pair.h"
#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/integer/pack.h"

#define INTEGER_KERNEL(name) &INTEGER_NAME(name##_kernel),
#define SIMD_KERNEL(name) &SIMD_NAME(name##_kernel),

static const CpuKernelType *const kernels[] = {
    INTEGER_KERNELS(INTEGER_KERNEL) SIMD_KERNELS(SIMD_KERNEL) NULL,
};

static bool fuses(const Node *node, Fn activation) {
    return node->outputs[0].type.dtype == DTYPE_F32 &&
           (activation == FN_NONE || is_activation(activation));
}

static bool find_packing(const Node *node, bool winograd, Packing *packing) {
    const Type *weight = &node->inputs[INPUT_WEIGHT]->type;
    if (is_integer_contraction(node->op)) {
        Operand operand = dense_operand(weight);
        return (node->op == OP_INTEGER_CONV || weight->shape.rank == 2) &&
               byte_packing(node->op, &node->attrs, &operand,
                            node->inputs[INPUT_WEIGHT_ZERO] != NULL, winograd, packing);
    }
    if (weight->dtype != DTYPE_F32 || shape_elements(&weight->shape) == 0)
        return false;
    if (node->op == OP_MATMUL && (weight->shape.rank != 2 || node->attrs.matmul.transpose_a))
        return false;
    *packing = weight_packing(node->op, &node->attrs, &weight->shape);
    return true;
}

static bool packs(const Node *node, Packing *packing) {
    return find_packing(node, true, packing);
}

static bool packs_plainly(const Node *node, Packing *packing) {
    return find_packing(node, false, packing);
}

/* The portable kernels of these operators honour a pitch too. */
static bool accepts_pitch(const Node *node) {
    static const bool table[OP_END] = {
        [OP_MAP] = true,          [OP_TRANSPOSE] = true,
        [OP_SLICE] = true,        [OP_MATMUL] = true,
        [OP_CONV] = true,         [OP_ATTENTION] = true,
        [OP_POOL] = true,         [OP_RESIZE] = true,
        [OP_POOL_ADJOINT] = true, [OP_CONV_WEIGHT_GRADIENT] = true,
        [OP_CONV_PAIR] = true,
    };
    return table[node->op] || is_integer_contraction(node->op);
}

#define TARGET(packer)                                                                         \
    {                                                                                          \
        .reaches_host_memory = true, .streams_share_threads = true, .computes_integers = true, \
        .fuses = fuses, .packs = (packer), .pairs = pair_pays, .accepts_pitch = accepts_pitch  \
    }

const InstructionSet INTEGER_NAME(instruction_set) = {
    .name = INTEGER_TITLE,
    .kernels = kernels,
    .target = TARGET(packs),
    .target_without_winograd = TARGET(packs_plainly),
};
