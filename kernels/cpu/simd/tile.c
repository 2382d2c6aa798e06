#include "kernels/cpu/simd/tile.h"

#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/tile_shapes.h"

typedef Vec Sums[MAX_TILE_ROWS][PANEL_VECTORS];

/* No instruction. Without it GCC moves the sums from register to register in an unrolled loop, and
 * spills some. */
SIMD_INLINE Vec in_register(Vec sum) {
#ifdef __x86_64__
    __asm__("" : "+v"(sum));
#endif
    return sum;
}

/* Vector v of a row of `columns` elements. Only the last can be ragged. */
SIMD_INLINE Vec load_column(TileShape shape, const float *row, int64_t v, int columns) {
    const float *from = row + v * VEC_LANES;
    return v < shape.vectors - 1 ? vec_load(from) : vec_load_upto(from, columns - v * VEC_LANES);
}

SIMD_INLINE void store_column(TileShape shape, float *row, int64_t v, int columns, Vec value) {
    if (v < shape.vectors - 1)
        vec_store(row + v * VEC_LANES, value);
    else
        vec_store_upto(row + v * VEC_LANES, value, columns - v * VEC_LANES);
}

SIMD_INLINE void start_sums(TileShape shape, const Product *product, const Row *rows, Sums sums) {
    if (!product->resumes) {
        EACH_ROW (r)
            EACH_VECTOR (v)
                sums[r][v] = vec_zero();
        return;
    }
    EACH_ROW (r) {
        const float *y = product->result.y + rows[r].result * product->result.y_pitch;
        EACH_VECTOR (v)
            sums[r][v] = load_column(shape, y, v, product->columns);
    }
}

SIMD_INLINE void prefetch_rows(TileShape shape, const float *data, int64_t pitch, const Row *rows) {
    EACH_ROW (r) {
        const float *row = data + rows[r].result * pitch;
        TILE_LOOP (int i = 0; i < shape.vectors * VEC_LANES; i += LINE_FLOATS)
            __builtin_prefetch(row + i);
    }
}

SIMD_INLINE void add_outer_product(TileShape shape, const float *const *a, int64_t offset,
                                   const float *b, Sums sums) {
    Vec weights[PANEL_VECTORS];
    EACH_VECTOR (v)
        weights[v] = vec_load(b + v * VEC_LANES);
    EACH_ROW (r) {
        Vec factor = vec_splat(a[r][offset]);
        EACH_VECTOR (v)
            sums[r][v] = in_register(vec_fma(factor, weights[v], sums[r][v]));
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

SIMD_INLINE void add_segments(TileShape shape, Product *product, const float *const *a, Sums sums) {
    const int64_t columns = product->columns;
    Prefetch prefetch = product->prefetch;
    for (int s = 0; s < product->segment_count; s++) {
        const Segment *segment = &product->segments[s];
        const float *b = product->panel + segment->depth * columns;
        int64_t offset = segment->offset, end = offset + segment->length;
        for (; offset <= end - PREFETCH_DEPTH; offset += PREFETCH_DEPTH) {
            advance_prefetch(&prefetch);
            UNROLLED
            for (int i = 0; i < PREFETCH_DEPTH; i++, b += columns)
                add_outer_product(shape, a, offset + i, b, sums);
        }
        for (; offset < end; offset++, b += columns)
            add_outer_product(shape, a, offset, b, sums);
    }
    product->prefetch.address = prefetch.address;
}

SIMD_INLINE void add_depthwise_taps(TileShape shape, const Product *product, const float *const *a,
                                    int columns, Sums sums) {
    for (int s = 0; s < product->segment_count; s++) {
        const Segment *tap = &product->segments[s];
        const float *b = product->panel + (int64_t)tap->depth * columns;
        EACH_VECTOR (v) {
            Vec weight = vec_load(b + v * VEC_LANES);
            EACH_ROW (r) {
                Vec x = load_column(shape, a[r] + tap->offset, v, columns);
                sums[r][v] = vec_fma(x, weight, sums[r][v]);
            }
        }
    }
}

SIMD_INLINE void add_grouped_taps(TileShape shape, const Product *product, const float *const *a,
                                  Sums sums) {
    const int64_t columns = product->columns;
    const LaneGroups groups = product->lane_groups;
    const int column_bits = __builtin_ctz((unsigned)groups.columns);
    const VecInt first_channel = (vec_lane_numbers() >> column_bits) * groups.channels;
    const int vector_inputs = (VEC_LANES >> column_bits) * groups.channels;
    const int last_inputs =
        (product->columns >> column_bits) * groups.channels - (shape.vectors - 1) * vector_inputs;

    for (int s = 0; s < product->segment_count; s++) {
        const Segment *tap = &product->segments[s];
        const float *b = product->panel + tap->depth * columns;
        for (int channel = 0; channel < groups.channels; channel++, b += columns) {
            EACH_VECTOR (v) {
                Vec weight = vec_load(b + v * VEC_LANES);
                int inputs = v < shape.vectors - 1 ? vector_inputs : last_inputs;
                EACH_ROW (r) {
                    Vec x = vec_load_first(a[r] + tap->offset + v * vector_inputs, inputs);
                    x = vec_permute(x, first_channel + channel);
                    sums[r][v] = in_register(vec_fma(x, weight, sums[r][v]));
                }
            }
        }
    }
}

SIMD_INLINE void add_residual(TileShape shape, const Product *product, const Row *rows, Sums sums) {
    const Result *result = &product->result;
    EACH_ROW (r) {
        const float *residual = result->residual + rows[r].result * result->residual_pitch;
        EACH_VECTOR (v)
            sums[r][v] += load_column(shape, residual, v, product->columns);
    }
}

SIMD_INLINE void activate_sums(TileShape shape, Fn fn, const Epilogue *epilogue, Sums sums) {
    Vec a = vec_splat(epilogue->argument[0]), b = vec_splat(epilogue->argument[1]);
    EACH_ROW (r)
        EACH_VECTOR (v)
            sums[r][v] = vec_activate(fn, sums[r][v], a, b);
}

/* As much of the epilogue as is cheap enough to repeat in every microkernel. False if the
 * activation, and a residual after it, are left for activate_rows. */
SIMD_INLINE bool finish_sums(TileShape shape, const Product *product, const Row *rows, Sums sums) {
    const Result *result = &product->result;
    if (result->bias) {
        EACH_VECTOR (v) {
            Vec bias = load_column(shape, result->bias, v, product->columns);
            EACH_ROW (r)
                sums[r][v] += bias;
        }
    }
    if (residual_comes_last(result))
        return false;
    if (result->residual)
        add_residual(shape, product, rows, sums);
    switch (result->epilogue.activation) {
    case FN_NONE:
        return true;
    case FN_RELU:
        activate_sums(shape, FN_RELU, &result->epilogue, sums);
        return true;
    case FN_LEAKY_RELU:
        activate_sums(shape, FN_LEAKY_RELU, &result->epilogue, sums);
        return true;
    case FN_CLIP:
        activate_sums(shape, FN_CLIP, &result->epilogue, sums);
        return true;
    default:
        return false;
    }
}

SIMD_INLINE void activate_stored(Fn fn, Result result, int columns, const Row *rows, int count) {
    const bool adds = residual_comes_last(&result);
    Vec a = vec_splat(result.epilogue.argument[0]), b = vec_splat(result.epilogue.argument[1]);
    for (int r = 0; r < count; r++) {
        float *y = result.y + rows[r].result * result.y_pitch;
        int64_t residual = rows[r].result * result.residual_pitch;
        if (columns == PANEL_COLUMNS && !adds) {
            UNROLLED
            for (int i = 0; i < PANEL_COLUMNS; i += VEC_LANES)
                vec_store(y + i, vec_activate(fn, vec_load(y + i), a, b));
            continue;
        }
        for (int i = 0; i < columns; i += VEC_LANES) {
            Vec value = vec_activate(fn, vec_load_upto(y + i, columns - i), a, b);
            if (adds)
                value += vec_load_upto(result.residual + residual + i, columns - i);
            vec_store_upto(y + i, value, columns - i);
        }
    }
}

__attribute__((noinline)) void activate_rows(const Result *result, int columns, const Row *rows,
                                             int count) {
    switch (result->epilogue.activation) {
#define X(identifier, formula)                                           \
    case FN_##identifier:                                                \
        activate_stored(FN_##identifier, *result, columns, rows, count); \
        break;
        VEC_ACTIVATIONS(X)
#undef X
    default:
        break;
    }
}

SIMD_INLINE void store_sums(TileShape shape, const Product *product, const Row *rows, Sums sums) {
    float *const y = product->result.y;
    const int64_t pitch = product->result.y_pitch;
    const int columns = product->columns;
    EACH_ROW (r) {
        float *row = y + rows[r].result * pitch;
        EACH_VECTOR (v)
            store_column(shape, row, v, columns, sums[r][v]);
    }
}

TILE_FUNCTION void multiply_tile(TileShape shape, Product *product, const Row *rows) {
    Sums sums;
    const float *a[MAX_TILE_ROWS];
    start_sums(shape, product, rows, sums);
    if (product->finishes && product->result.residual)
        prefetch_rows(shape, product->result.residual, product->result.residual_pitch, rows);
    if (!product->resumes && product->lane_groups.columns == 0)
        prefetch_rows(shape, product->result.y, product->result.y_pitch, rows);
    EACH_ROW (r)
        a[r] = product->a + rows[r].offset;

    if (product->lane_groups.columns == 0)
        add_segments(shape, product, a, sums);
    else if (product->lane_groups.columns > 1)
        add_grouped_taps(shape, product, a, sums);
    else if (product->columns == shape.vectors * VEC_LANES)
        add_depthwise_taps(shape, product, a, shape.vectors * VEC_LANES, sums);
    else
        add_depthwise_taps(shape, product, a, product->columns, sums);

    bool complete = !product->finishes || finish_sums(shape, product, rows, sums);
    store_sums(shape, product, rows, sums);
    if (!complete)
        activate_rows(&product->result, product->columns, rows, shape.rows);
}

typedef void (*Microkernel)(Product *product, const Row *rows, int tiles);

#define X(height, vectors)                                                                    \
    static void multiply_##height##x##vectors(Product *product, const Row *rows, int tiles) { \
        for (; tiles > 0; tiles--, rows += (height))                                          \
            multiply_tile((TileShape){height, vectors}, product, rows);                       \
    }
TILE_SHAPES(X)
#undef X

static const Microkernel microkernels[PANEL_VECTORS + 1][MAX_TILE_ROWS + 1] = {
#define X(height, vectors) [vectors][height] = multiply_##height##x##vectors,
    TILE_SHAPES(X)
#undef X
};

void multiply_panel(Product *product) {
    int vectors = (int)divide_up(product->columns, VEC_LANES);
    int tiles = (int)(vectors == PANEL_VECTORS ? divide_up(product->row_count, TILE_ROWS)
                                               : divide_up(product->row_count, MAX_TILE_ROWS));

    /* Tiles of nearly one height, since a low one has too few sums to keep the multipliers busy. */
    int height = product->row_count / tiles, taller = product->row_count % tiles;
    if (taller > 0)
        microkernels[vectors][height + 1](product, product->rows, taller);
    const Row *rest = product->rows + (int64_t)taller * (height + 1);
    microkernels[vectors][height](product, rest, tiles - taller);
}

Result call_result(const Call *call, const Buffers *buffers) {
    Result result = {.y = buffers->outputs[0], .y_pitch = call->outputs[0].pitch};
    if (call->op != OP_MATMUL && call->op != OP_CONV)
        return result;
    result.epilogue = call->attrs->epilogue;
    if (call->inputs[INPUT_BIAS].dtype != DTYPE_NONE)
        result.bias = buffers->inputs[INPUT_BIAS];
    if (call->inputs[INPUT_RESIDUAL].dtype != DTYPE_NONE) {
        result.residual = buffers->inputs[INPUT_RESIDUAL];
        result.residual_pitch = call->inputs[INPUT_RESIDUAL].pitch;
    }
    return result;
}
