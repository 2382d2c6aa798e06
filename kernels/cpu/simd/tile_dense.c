/* The microkernels in which all the columns take the same elements of A. */
#include "kernels/cpu/simd/tile_sums.h"

/* So few rows go at the speed of memory. The sums that wait for a weight then fill the processor's
 * queue before it has asked for enough of those that follow. */
enum { FEW_ROWS = 4, STREAM_BYTES_AHEAD = 2048 };

SIMD_INLINE void prefetch_columns(TileShape shape, uintptr_t row) {
    TILE_LOOP (int i = 0; i < shape.vectors * VEC_LANES; i += LINE_FLOATS)
        __builtin_prefetch((const void *)(row + i * sizeof(float))); // NOLINT(*-int-to-ptr)
}

SIMD_INLINE void add_outer_product(TileShape shape, const float *const *a, int64_t offset,
                                   const float *b, Sums sums) {
    Vec weights[PANEL_VECTORS];
    if (shape.rows <= FEW_ROWS)
        prefetch_columns(shape, (uintptr_t)b + STREAM_BYTES_AHEAD);
    EACH_VECTOR (v)
        weights[v] = vec_load(b + v * VEC_LANES);
    EACH_ROW (r) {
        Vec factor = vec_splat(a[r][offset]);
        EACH_VECTOR (v)
            sums[r][v] = vec_accumulate(sums[r][v], factor, weights[v]);
    }
}

/* A step is longer than these lines only where the rows are so few that the
 * panels are one plain stream, which the processor follows by itself. */
SIMD_INLINE void advance_prefetch(Prefetch *prefetch) {
    UNROLLED
    for (int i = 0; i < PANEL_COLUMNS; i += 2 * LINE_FLOATS)
        prefetch_line(prefetch->address + i / 2 * sizeof(float));
    prefetch->address += prefetch->step;
}

SIMD_INLINE void add_segments(TileShape shape, Product *product, const float *const *a,
                              const float *panel, int64_t columns, Sums sums) {
    Prefetch prefetch = product->prefetch;
    const Segment *segment = product->segments;
    for (int left = product->segment_count; left > 0; left--, segment++) {
        const float *b = panel + segment->depth * columns;
        int64_t offset = segment->offset;
        for (uint32_t steps = (uint32_t)segment->length / PREFETCH_DEPTH; steps > 0; steps--) {
            advance_prefetch(&prefetch);
            UNROLLED
            for (int i = 0; i < PREFETCH_DEPTH; i++, b += columns)
                add_outer_product(shape, a, offset + i, b, sums);
            offset += PREFETCH_DEPTH;
        }
        for (uint32_t rest = (uint32_t)segment->length % PREFETCH_DEPTH; rest > 0; rest--) {
            add_outer_product(shape, a, offset++, b, sums);
            b += columns;
        }
    }
    product->prefetch.address = prefetch.address;
}

TILE_FUNCTION void multiply_tile(TileShape shape, Product *product, const Row *rows, int width) {
    Tile tile;
    find_tile(shape, product, rows, &tile);
    PanelColumns columns = {0, width};
    for (int64_t at = 0; columns.first < product->columns; at += product->panel_stride) {
        Sums sums;
        start_sums(shape, product, &tile, columns, sums);
        if (product->finishes && product->result.residual) {
            EACH_ROW (r)
                prefetch_columns(shape,
                                 (uintptr_t)(residual_row(product, &tile, r) + columns.first));
        }
        EACH_ROW (r)
            prefetch_columns(shape, (uintptr_t)(result_row(product, &tile, r) + columns.first));
        add_segments(shape, product, tile.a, product->panel + at, width, sums);
        store_sums(shape, product, &tile, columns, sums);
        columns.first += PANEL_COLUMNS;
    }
    close_tile(shape, product, &tile);
}

#define DENSE_SHAPES(X) UP_TO_6_ROWS(X, 0) TILE_SHAPES(X)
DENSE_SHAPES(DEFINE_MICROKERNEL)

void multiply_dense(Product *product) {
    static const Microkernel microkernels[PANEL_VECTORS + 1][MAX_TILE_ROWS + 1] = {
        DENSE_SHAPES(LIST_MICROKERNEL)};
    const int width = microkernel_width(product), rows = product->row_count;
    const bool is_wide = width == WHOLE_PANELS || width == PANEL_VECTORS;
    const int tiles = (int)(is_wide ? divide_up(rows, TILE_ROWS) : divide_up(rows, MAX_TILE_ROWS));

    /* Tiles of nearly one height, since a low one has too few sums to keep the multipliers busy. */
    const int height = rows / tiles, taller = rows % tiles;
    if (taller > 0)
        microkernels[width][height + 1](product, product->rows, taller);
    const Row *rest = product->rows + (int64_t)taller * (height + 1);
    microkernels[width][height](product, rest, tiles - taller);
}
