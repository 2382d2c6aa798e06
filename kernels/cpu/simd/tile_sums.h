/* What the float32 microkernels share: where a tile's sums start from, and where they go. */
#ifndef WEFT_KERNELS_CPU_SIMD_TILE_SUMS_H
#define WEFT_KERNELS_CPU_SIMD_TILE_SUMS_H

#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/tile_shapes.h"

typedef Vec Sums[MAX_TILE_ROWS][PANEL_VECTORS];

typedef struct {
    const Row *rows;
    const float *a[MAX_TILE_ROWS];
} Tile;

/* A panel's place in the product. */
typedef struct {
    int64_t first;
    int count;
} PanelColumns;

SIMD_INLINE void find_tile(TileShape shape, const Product *product, const Row *rows, Tile *tile) {
    tile->rows = rows;
    EACH_ROW (r)
        tile->a[r] = product->a + rows[r].offset;
}

/* No instruction. After it the compiler reads the product and the rows again, where it would have
 * saved what it knew on the stack. Those stores queue behind the ones to the result, which often
 * miss the cache, and a full queue stops the multiplications. */
SIMD_INLINE void forget_memory(void) {
    __asm__ volatile("" ::: "memory");
}

SIMD_INLINE float *result_row(const Product *product, const Tile *tile, int64_t r) {
    return product->result.y + tile->rows[r].result * product->result.y_pitch;
}

/* Vector v of a row. Only the last can be ragged. */
SIMD_INLINE Vec load_column(TileShape shape, const float *row, int64_t v, PanelColumns columns) {
    const float *from = row + columns.first + v * VEC_LANES;
    return v < shape.vectors - 1 ? vec_load(from)
                                 : vec_load_upto(from, columns.count - v * VEC_LANES);
}

SIMD_INLINE void start_sums(TileShape shape, const Product *product, const Tile *tile,
                            PanelColumns columns, Sums sums) {
    if (__builtin_expect(product->resumes, false)) {
        EACH_ROW (r)
            EACH_VECTOR (v)
                sums[r][v] = load_column(shape, result_row(product, tile, r), v, columns);
    } else {
        EACH_ROW (r)
            EACH_VECTOR (v)
                sums[r][v] = vec_zero();
    }
}

SIMD_INLINE const float *residual_row(const Product *product, const Tile *tile, int64_t r) {
    return product->result.residual + tile->rows[r].result * product->result.residual_pitch;
}

/* The forms below have the bits of vec_activate only for these arguments. */
static inline Ending find_ending(const Result *result) {
    const float *argument = result->epilogue.argument;
    if (residual_comes_last(result))
        return ENDING_STORED;
    switch (result->epilogue.activation) {
    case FN_NONE:
        return ENDING_PLAIN;
    case FN_RELU:
        return ENDING_RELU;
    case FN_LEAKY_RELU:
        return argument[0] > 0 && argument[0] <= 1 ? ENDING_LEAK : ENDING_STORED;
    case FN_CLIP:
        return isnan(argument[0]) || isnan(argument[1]) ? ENDING_STORED : ENDING_CLIP;
    default:
        return ENDING_STORED;
    }
}

SIMD_INLINE void activate_sums(TileShape shape, const Product *product, Sums sums) {
    const float *argument = product->result.epilogue.argument;
    if (product->ending == ENDING_LEAK) {
        EACH_ROW (r)
            EACH_VECTOR (v)
                sums[r][v] = vec_max(sums[r][v] * argument[0], sums[r][v]);
    } else if (product->ending == ENDING_CLIP) {
        EACH_ROW (r)
            EACH_VECTOR (v)
                sums[r][v] = vec_clip(sums[r][v], vec_splat(argument[0]), vec_splat(argument[1]));
    } else if (product->ending == ENDING_RELU) {
        EACH_ROW (r)
            EACH_VECTOR (v)
                sums[r][v] = vec_max(vec_zero(), sums[r][v]);
    }
}

/* As much of the epilogue as is cheap enough to repeat in every microkernel. */
SIMD_INLINE void finish_sums(TileShape shape, const Product *product, const Tile *tile,
                             PanelColumns columns, Sums sums) {
    const Result *result = &product->result;
    if (result->bias) {
        EACH_VECTOR (v) {
            Vec bias = load_column(shape, result->bias, v, columns);
            EACH_ROW (r)
                sums[r][v] += bias;
        }
    }
    if (result->residual && !residual_comes_last(result)) {
        EACH_ROW (r)
            EACH_VECTOR (v)
                sums[r][v] += load_column(shape, residual_row(product, tile, r), v, columns);
    }
    activate_sums(shape, product, sums);
}

SIMD_INLINE void store_sums(TileShape shape, const Product *product, const Tile *tile,
                            PanelColumns columns, Sums sums) {
    forget_memory();
    if (product->finishes)
        finish_sums(shape, product, tile, columns, sums);
    float *const y = product->result.y + columns.first;
    const int64_t pitch = product->result.y_pitch;
    EACH_ROW (r) {
        float *row = y + tile->rows[r].result * pitch;
        EACH_VECTOR (v) {
            int64_t left = v < shape.vectors - 1 ? VEC_LANES : columns.count - v * VEC_LANES;
            vec_store_upto(row + v * VEC_LANES, sums[r][v], left);
        }
    }
}

/* After the tile's last panel. */
SIMD_INLINE void close_tile(TileShape shape, const Product *product, const Tile *tile) {
    if (product->ending == ENDING_STORED)
        activate_rows(&product->result, product->columns, tile->rows, shape.rows);
}

/* For `tiles` tiles of one shape, one below the other. */
typedef void (*Microkernel)(Product *product, const Row *rows, int tiles);

/* The width of the microkernels for any number of whole panels. The others take one panel, whose
 * last vector may be ragged, and are known by its number of vectors. */
enum { WHOLE_PANELS = 0 };

static inline int microkernel_width(const Product *product) {
    return product->columns >= PANEL_COLUMNS ? WHOLE_PANELS
                                             : (int)divide_up(product->columns, VEC_LANES);
}

/* From the file's multiply_tile(shape, product, rows, columns of a panel), and an entry of a table
 * by width and height. */
#define DEFINE_MICROKERNEL(height, width)                                                    \
    static void multiply_##height##x##width(Product *product, const Row *rows, int tiles) {  \
        const TileShape shape = {height, (width) ? (width) : PANEL_VECTORS};                 \
        for (; tiles > 0; tiles--, rows += (height))                                         \
            multiply_tile(shape, product, rows, (width) ? product->columns : PANEL_COLUMNS); \
    }
#define LIST_MICROKERNEL(height, width) [width][height] = multiply_##height##x##width,

/* The two halves of multiply_panel. */
#define multiply_dense SIMD_NAME(multiply_dense)
void multiply_dense(Product *product);
#define multiply_lanes SIMD_NAME(multiply_lanes)
void multiply_lanes(Product *product);

#endif
