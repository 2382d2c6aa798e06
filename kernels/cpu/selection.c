#include "kernels/cpu/selection.h"

#include <stdlib.h>

/* A kernel with its copy of the call. */
typedef struct {
    CpuKernel kernel;
    Attrs attrs;
    Operand operands[];
} KernelBlock;

static bool is_plain(const Call *call) {
    for (int i = 0; i < call->input_count; i++)
        if (call->inputs[i].packing.format != 0)
            return false;
    bool is_contraction = call->op == OP_MATMUL || call->op == OP_CONV;
    return !is_contraction || call->attrs->epilogue.activation == FN_NONE;
}

const CpuKernelType *select_cpu_kernel(const InstructionSet *set, const Call *call,
                                       bool no_winograd, Error *error) {
    for (const CpuKernelType *const *type = set->kernels; *type; type++)
        if ((*type)->op == call->op && !(no_winograd && (*type)->is_winograd) &&
            (!(*type)->accepts || (*type)->accepts(call)))
            return *type;
    const CpuKernelType *portable = is_plain(call) ? portable_kernel(call->op) : NULL;
    if (!portable)
        error_set(error, STATUS_INTERNAL, "no %s kernel accepts this node", set->name);
    return portable;
}

static const Operand *copy_operands(Operand *to, const Operand *from, int count) {
    for (int i = 0; i < count; i++)
        to[i] = from[i];
    return to;
}

Kernel *cpu_kernel_create(const CpuKernelType *type, const Call *call, int threads, Error *error) {
    size_t operands = (size_t)call->input_count + (size_t)call->output_count;
    KernelBlock *block = malloc(sizeof(KernelBlock) + operands * sizeof(Operand));
    if (!block) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    CpuKernel *kernel = &block->kernel;
    *kernel = (CpuKernel){.base.name = type->name, .type = type, .call = *call, .threads = threads};
    block->attrs = *call->attrs;
    kernel->call.attrs = &block->attrs;
    kernel->call.inputs = copy_operands(block->operands, call->inputs, call->input_count);
    kernel->call.outputs =
        copy_operands(block->operands + call->input_count, call->outputs, call->output_count);
    if (type->prepare && !type->prepare(kernel, error)) {
        cpu_kernel_free(&kernel->base);
        return NULL;
    }
    return &kernel->base;
}

void cpu_kernel_free(Kernel *kernel) {
    if (!kernel)
        return;
    arena_release(&((CpuKernel *)kernel)->arena);
    free(kernel);
}
