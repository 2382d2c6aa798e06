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

static bool streams_along_rows(const Gemm *gemm) {
    return gemm->rows <= GEMM_FEW_ROWS && gemm->b.column_stride == 1 &&
           gemm->columns > PANEL_COLUMNS;
}

/* Fetches `count` elements of B in the order of memory, from the element `start` after the
 * beginning of `row`. Memory serves that much faster than the order in which packing reads. It is
 * inlined because GCC drops the call of a function that only prefetches. */
SIMD_INLINE void read_ahead(const Gemm *gemm, int64_t row, int64_t start, int64_t count) {
    int64_t column = start % gemm->columns;
    for (row += start / gemm->columns; count > 0 && row < gemm->depth; row++, column = 0) {
        const float *line = matrix_at(gemm->b, row, 0).data;
        int64_t end = min_int(column + count, gemm->columns);
        for (int64_t i = column; i < end; i += LINE_FLOATS)
            prefetch_line((uintptr_t)(line + i));
        count -= end - column;
    }
}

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
        if (streams_along_rows(gemm))
            read_ahead(gemm, first + depth, depth * column, depth * product.columns);
        if (depth > 0)
            pack_matrix(scratch->panel, matrix_at(gemm->b, first, column), depth, product.columns);
        /* The lanes beyond a ragged panel are multiplied too, and subnormals there would be slow.
         */
        vec_store(scratch->panel + depth * product.columns, vec_zero());
        multiply_panel(&product);
    }
}

static int64_t deepest_block(const Gemm *gemm) {
    if (gemm->rows <= GEMM_FEW_ROWS && gemm->b.column_stride != 1)
        return DEPTH_ALONG_COLUMNS;
    return streams_along_rows(gemm) ? DEPTH_ALONG_ROWS : BLOCK_DEPTH;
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
