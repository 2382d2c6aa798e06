/* The product of two matrices that nobody has packed, on one thread. It packs blocks of them in
 * scratch memory as it goes, and gives the same bits as it would with a packed weight. */
#ifndef WEFT_KERNELS_CPU_SIMD_GEMM_H
#define WEFT_KERNELS_CPU_SIMD_GEMM_H

#include "kernels/cpu/simd/pack.h"

enum {
    GEMM_FEW_ROWS = 12, /* up to which the time goes to reading B */
    GEMM_MAX_ROWS = 192,
    GEMM_SCRATCH_BYTES = SCRATCH_BYTES / 2,
};

typedef struct {
    Matrix a, b; /* [rows, depth] and [depth, columns] */
    int64_t rows, depth, columns;
    Result result;
    bool resumes; /* the sums start from what y holds */
} Gemm;

/* For 1 to GEMM_MAX_ROWS rows. It uses the first GEMM_SCRATCH_BYTES of the scratch memory. */
#define gemm_run SIMD_NAME(gemm_run)
void gemm_run(const Gemm *gemm, void *scratch);

#endif
