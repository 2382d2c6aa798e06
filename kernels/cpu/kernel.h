/* How a CPU kernel is written.
 *
 * A call goes to the first kernel of the instruction set's list that accepts it, and otherwise to
 * the operator's portable kernel, which accepts everything.
 *
 * Equal bits: the arithmetic behind one output element, and its order, may depend on the
 * attributes, the ranks and the lengths of the axes that are contracted. They never depend on the
 * length of an axis that placement could cut (not even on its being 1), on a pitch, on an address,
 * on the element's place in a tile, or on the threads. */
#ifndef WEFT_KERNELS_CPU_KERNEL_H
#define WEFT_KERNELS_CPU_KERNEL_H

#include "kernels/backend.h"

/* The threads of one device, as a running kernel sees them. */
typedef struct Team Team;

/* Each thread has this much memory of its own, aligned to BUFFER_ALIGNMENT. Most kernels keep to
 * the first SCRATCH_BYTES, so that the rest costs nothing until one needs it. */
enum { SCRATCH_BYTES = 1 << 20, DEEP_SCRATCH_BYTES = 6 << 20 };

/* Runs task(context, i, scratch) for each i in [0, count), and returns when all have ended. Each
 * thread starts on its own run of neighbouring tasks, in rising order, and then takes from the
 * others' ends. A task should be worth a microsecond or more. Tasks do not nest. */
typedef void (*Task)(void *context, int64_t index, void *scratch);
void team_run(Team *team, int64_t count, Task task, void *context);

/* The same over [0, count) cut into ranges of at least `grain`, a few for each thread. */
typedef void (*RangeTask)(void *context, int64_t begin, int64_t end, void *scratch);
void team_run_ranges(Team *team, int64_t count, int64_t grain, RangeTask task, void *context);

typedef struct CpuKernel {
    Kernel base; /* `prepare` sets base.workspace_bytes if it needs any */
    const struct CpuKernelType *type;
    Call call;
    int threads;
    Arena arena; /* released with the kernel */
    void *state; /* what `prepare` worked out, in the arena */
} CpuKernel;

typedef struct CpuKernelType {
    const char *name;
    Op op;
    bool (*accepts)(const Call *call);                /* null: every call of `op` */
    bool (*prepare)(CpuKernel *kernel, Error *error); /* may be null */
    bool (*run)(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error);
    bool is_winograd; /* the user may decline it, as it rounds otherwise than the plain sum */
} CpuKernelType;

/* The files of kernels/cpu/simd/ are compiled once for each of these. */
typedef struct {
    const char *name;
    const CpuKernelType *const *kernels; /* ends in null */
    Target target, target_without_winograd;
} InstructionSet;

extern const InstructionSet instruction_set_avx512vnni, instruction_set_avx512,
    instruction_set_avx2, instruction_set_neondot, instruction_set_generic;

/* Null for an operator that has no kernel. */
const CpuKernelType *portable_kernel(Op op);

#endif
