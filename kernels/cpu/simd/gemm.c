#include "kernels/cpu/simd/gemm.h"

enum {
    BLOCK_DEPTH = 256,

    /* For few rows: blocks that follow B's lines in memory. */
    DEPTH_ALONG_ROWS = 16,
    DEPTH_ALONG_COLUMNS = 1024,
};

typedef struct {
    float panel[DEPTH_ALONG_COLUMNS * PANEL_COLUMNS + PANEL_SLACK];
    float a[GEMM_MAX_ROWS * BLOCK_DEPTH];
    Row rows[GEMM_MAX_ROWS];
} GemmScratch;

_Static_assert(sizeof(GemmScratch) <= GEMM_SCRATCH_BYTES, "the blocks must fit");
_Static_assert(GEMM_FEW_ROWS *DEPTH_ALONG_COLUMNS <= GEMM_MAX_ROWS * BLOCK_DEPTH, "so must A");

/* The part of the product for the rows [first, first + depth) of B. */
static void multiply_block(const Gemm *gemm, int64_t first, int64_t depth, GemmScratch *scratch) {
    Matrix a = matrix_at(gemm->a, 0, first);
    if (a.column_stride != 1) {
        pack_matrix(scratch->a, a, gemm->rows, depth);
        a = (Matrix){scratch->a, depth, 1};
    }
    for (int64_t row = 0; row < gemm->rows; row++)
        scratch->rows[row] = (Row){depth > 0 ? row * a.row_stride : 0, row};

    Segment segment = {.length = (int32_t)depth};
    Product product = {.a = a.data,
                       .rows = scratch->rows,
                       .row_count = (int)gemm->rows,
                       .segments = &segment,
                       .segment_count = 1,
                       .panel = scratch->panel,
                       .resumes = gemm->resumes || first > 0,
                       .finishes = first + depth == gemm->depth,
                       .prefetch.address = (uintptr_t)scratch->panel};
    for (int64_t column = 0; column < gemm->columns; column += PANEL_COLUMNS) {
        product.columns = (int)min_int(gemm->columns - column, PANEL_COLUMNS);
        product.result = result_at(&gemm->result, 0, column);
        if (depth > 0)
            pack_matrix(scratch->panel, matrix_at(gemm->b, first, column), depth, product.columns);
        /* The lanes beyond a ragged panel are multiplied too, and subnormals there would be slow.
         */
        vec_store(scratch->panel + depth * product.columns, vec_zero());
        multiply_panel(&product);
    }
}

static int64_t deepest_block(const Gemm *gemm) {
    if (gemm->rows > GEMM_FEW_ROWS)
        return BLOCK_DEPTH;
    if (gemm->b.column_stride != 1)
        return DEPTH_ALONG_COLUMNS;
    return gemm->columns > PANEL_COLUMNS ? DEPTH_ALONG_ROWS : BLOCK_DEPTH;
}

void gemm_run(const Gemm *gemm, void *scratch) {
    int64_t deepest = deepest_block(gemm), blocks = max_int(divide_up(gemm->depth, deepest), 1);
    int64_t step = min_int(round_up(divide_up(gemm->depth, blocks), VEC_LANES), deepest);
    int64_t first = 0;
    do {
        multiply_block(gemm, first, min_int(step, gemm->depth - first), scratch);
        first += step;
    } while (first < gemm->depth);
}
