/* Depthwise microkernels for windows three taps wide, on neighbours in a line. Each input is loaded
 * once for all the windows that it lies under, so the multipliers set the pace and not the loads.
 */
#include "kernels/cpu/simd/tile_sums.h"

/* Rising inputs meet each sum's taps in their order. */
SIMD_INLINE void add_window_row(TileShape shape, int stride, const float *a, int64_t pitch,
                                const float *taps, Sums sums) {
    EACH_VECTOR (v) {
        Vec weights[SLIDING_TAPS];
        TILE_LOOP (int64_t tap = 0; tap < SLIDING_TAPS; tap++)
            weights[tap] = vec_load(taps + tap * PANEL_COLUMNS + v * VEC_LANES);
        const float *pixel = a + v * VEC_LANES;
        TILE_LOOP (int i = 0; i < (shape.rows - 1) * stride + SLIDING_TAPS; i++, pixel += pitch) {
            Vec x = vec_load(pixel);
            TILE_LOOP (int tap = 0; tap < SLIDING_TAPS; tap++) {
                int r = (i - tap) / stride;
                if (i >= tap && (i - tap) % stride == 0 && r < shape.rows)
                    sums[r][v] = vec_accumulate(sums[r][v], x, weights[tap]);
            }
        }
    }
}

TILE_FUNCTION void slide_tile(TileShape shape, int stride, const Product *product,
                              const Row *rows) {
    const Tile tile = {rows};
    PanelColumns columns = {0, PANEL_COLUMNS};
    for (int64_t at = 0; columns.first < product->columns; at += product->panel_stride) {
        Sums sums;
        EACH_ROW (r)
            EACH_VECTOR (v)
                sums[r][v] = vec_zero();
        const Segment *tap = product->segments;
        const int64_t pitch = tap[1].offset - tap[0].offset;
        const float *a = product->a + rows->offset + columns.first;
        for (; tap < product->segments + product->segment_count; tap += SLIDING_TAPS)
            add_window_row(shape, stride, a + tap->offset, pitch,
                           product->panel + at + (int64_t)tap->depth * PANEL_COLUMNS, sums);
        store_sums(shape, product, &tile, columns, sums);
        columns.first += PANEL_COLUMNS;
    }
    close_tile(shape, product, &tile);
}

/* One tile of each line, from the top, since a line shares most of its inputs with the next. */
typedef void (*SlidingKernel)(const Product *product, int first, int line);

#define SLIDING_SHAPES(X) X(3, 1) X(4, 1) X(5, 1) X(6, 1) X(3, 2) X(4, 2) X(5, 2) X(6, 2)

#define X(height, stride)                                                                   \
    static void slide_##height##_by_##stride(const Product *product, int first, int line) { \
        for (; first < product->row_count; first += line)                                   \
            slide_tile((TileShape){height, PANEL_VECTORS}, stride, product,                 \
                       product->rows + first);                                              \
    }
SLIDING_SHAPES(X)
#undef X

void slide_panel(Product *product, int line, int stride) {
    static const SlidingKernel kernels[MAX_SLIDING_STRIDE + 1][TILE_ROWS + 1] = {
#define X(height, stride) [stride][height] = slide_##height##_by_##stride,
        SLIDING_SHAPES(X)
#undef X
    };
    const int tiles = (int)divide_up(line, TILE_ROWS), low = line / tiles, taller = line % tiles;
    product->ending = find_ending(&product->result);
    for (int tile = 0, first = 0; tile < tiles; tile++) {
        int height = low + (tile < taller);
        kernels[stride][height](product, first, line);
        first += height;
    }
}
