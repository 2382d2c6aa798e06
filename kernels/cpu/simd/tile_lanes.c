/* The microkernels for groups that are narrower than a vector (LaneGroups). */
#include "kernels/cpu/simd/tile_sums.h"

SIMD_INLINE void add_depthwise_taps(TileShape shape, const Product *product, const Tile *tile,
                                    const float *panel, PanelColumns columns, Sums sums) {
    const Segment *tap = product->segments;
    for (int left = product->segment_count; left > 0; left--, tap++) {
        const float *b = panel + (int64_t)tap->depth * columns.count;
        const PanelColumns channels = {tap->offset + columns.first, columns.count};
        EACH_VECTOR (v) {
            Vec weight = vec_load(b + v * VEC_LANES);
            EACH_ROW (r)
                sums[r][v] =
                    vec_fma(load_column(shape, tile->a[r], v, channels), weight, sums[r][v]);
        }
    }
}

SIMD_INLINE void add_grouped_taps(TileShape shape, const Product *product, const Tile *tile,
                                  const float *panel, PanelColumns columns, Sums sums) {
    const LaneGroups groups = product->lane_groups;
    const int column_bits = __builtin_ctz((unsigned)groups.columns);
    const VecInt first_channel = (vec_lane_numbers() >> column_bits) * groups.channels;
    const int vector_inputs = (VEC_LANES >> column_bits) * groups.channels;
    const int last_inputs =
        (columns.count >> column_bits) * groups.channels - (shape.vectors - 1) * vector_inputs;

    for (int s = 0; s < product->segment_count; s++) {
        const Segment *tap = &product->segments[s];
        const int64_t offset = tap->offset + (columns.first >> column_bits) * groups.channels;
        const float *b = panel + (int64_t)tap->depth * columns.count;
        for (int channel = 0; channel < groups.channels; channel++, b += columns.count) {
            EACH_VECTOR (v) {
                Vec weight = vec_load(b + v * VEC_LANES);
                int inputs = v < shape.vectors - 1 ? vector_inputs : last_inputs;
                EACH_ROW (r) {
                    Vec x = vec_load_first(tile->a[r] + offset + v * vector_inputs, inputs);
                    x = vec_permute(x, first_channel + channel);
                    sums[r][v] = vec_accumulate(sums[r][v], x, weight);
                }
            }
        }
    }
}

TILE_FUNCTION void multiply_tile(TileShape shape, Product *product, const Row *rows, int width) {
    Tile tile;
    find_tile(shape, product, rows, &tile);
    PanelColumns columns = {0, width};
    for (int64_t at = 0; columns.first < product->columns; at += product->panel_stride) {
        Sums sums;
        start_sums(shape, product, &tile, columns, sums);
        if (product->lane_groups.columns > 1)
            add_grouped_taps(shape, product, &tile, product->panel + at, columns, sums);
        else
            add_depthwise_taps(shape, product, &tile, product->panel + at, columns, sums);
        store_sums(shape, product, &tile, columns, sums);
        columns.first += PANEL_COLUMNS;
    }
    close_tile(shape, product, &tile);
}

/* The loads set the pace here, so a few heights do. */
#define HEIGHTS(X, width) X(1, width) X(3, width) X(6, width)
#if VEC_REGISTERS == 32
#define LANE_SHAPES(X) HEIGHTS(X, 0) HEIGHTS(X, 1) HEIGHTS(X, 2) HEIGHTS(X, 3) HEIGHTS(X, 4)
#else
#define LANE_SHAPES(X) HEIGHTS(X, 0) HEIGHTS(X, 1) HEIGHTS(X, 2)
#endif
LANE_SHAPES(DEFINE_MICROKERNEL)

void multiply_lanes(Product *product) {
    static const Microkernel microkernels[PANEL_VECTORS + 1][TILE_ROWS + 1] = {
        LANE_SHAPES(LIST_MICROKERNEL)};
    const Microkernel *by_height = microkernels[microkernel_width(product)];
    for (int height = TILE_ROWS, done = 0; height > 0; height /= 2) {
        const int tiles = (product->row_count - done) / height;
        if (tiles > 0)
            by_height[height](product, product->rows + done, tiles);
        done += tiles * height;
    }
}
