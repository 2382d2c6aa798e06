#include "kernels/cpu/simd/integer/epilogue.h"

#include "kernels/cpu/simd/tile_shapes.h"

static double single_or(const Call *call, const Buffers *buffers, int input, double absent) {
    DType dtype = call->inputs[input].dtype;
    return dtype == DTYPE_NONE ? absent : element_real(dtype, buffers->inputs[input], 0);
}

/* `scale` is the input with its scale, which its zero point follows. */
static Destination destination(const Call *call, const Buffers *buffers, const Operand *operand,
                               const void *data, int scale, int64_t column) {
    int64_t size = (int64_t)dtype_size(operand->dtype);
    if (size == 0)
        return (Destination){DTYPE_NONE};
    return (Destination){operand->dtype, (char *)data + column * size, operand->pitch * size,
                         (float)single_or(call, buffers, scale, 1),
                         (float)single_or(call, buffers, scale + 1, 0)};
}

static Vec load_floats(const Buffers *buffers, int input, int64_t first, int64_t left) {
    return vec_load_upto((const float *)buffers->inputs[input] + first, left);
}

void read_columns(const Call *call, const Buffers *buffers, int64_t first, int count,
                  Columns *columns) {
    const Operand *inputs = call->inputs;
    columns->count = count;
    columns->vectors = (int)divide_up(count, VEC_LANES);
    columns->epilogue = call->attrs->epilogue;
    columns->residual = destination(call, buffers, &inputs[INPUT_RESIDUAL],
                                    buffers->inputs[INPUT_RESIDUAL], INPUT_RESIDUAL_SCALE, first);
    columns->result =
        destination(call, buffers, call->outputs, buffers->outputs[0], INPUT_RESULT_SCALE, first);
    DType bias = inputs[INPUT_BIAS].dtype, zero = inputs[INPUT_WEIGHT_ZERO].dtype;
    const char *zeros = buffers->inputs[INPUT_WEIGHT_ZERO];
    for (int64_t v = 0; v < columns->vectors; v++) {
        int64_t at = first + v * VEC_LANES, left = count - v * VEC_LANES;
        Vec added = bias ? load_floats(buffers, INPUT_BIAS, at, left) : vec_zero();
        columns->integer_bias[v] = bias == DTYPE_I32 ? (Words)added : (Words){0};
        /* Adding -0 changes nothing, not even -0. */
        columns->bias[v] = bias == DTYPE_F32 ? added : vec_splat(-0.0f);
        columns->scale[v] =
            inputs[INPUT_SCALE].dtype ? load_floats(buffers, INPUT_SCALE, at, left) : vec_splat(1);
        columns->weight_zero[v] =
            zero ? (Words)vec_load_widened(zero, zeros + at, left) : (Words){0};
    }
}

/* Only the last vector can be ragged. */
SIMD_INLINE int64_t lanes_left(TileShape shape, int count, int64_t v) {
    return v < shape.vectors - 1 ? VEC_LANES : count - v * VEC_LANES;
}

SIMD_INLINE void add_levels(TileShape shape, DType dtype, const Destination *residual,
                            const char *row, int count, Vec *values) {
    EACH_VECTOR (v) {
        VecInt levels = vec_load_widened(dtype, row + v * VEC_LANES, lanes_left(shape, count, v));
        values[v] += vec_dequantize(vec_from_int(levels), vec_splat(residual->scale),
                                    vec_splat(residual->zero));
    }
}

SIMD_INLINE void add_residual(TileShape shape, const Destination *residual, int64_t index,
                              int count, Vec *values) {
    const char *row = residual->data + index * residual->stride;
    if (residual->dtype == DTYPE_U8) {
        add_levels(shape, DTYPE_U8, residual, row, count, values);
    } else if (residual->dtype == DTYPE_I8) {
        add_levels(shape, DTYPE_I8, residual, row, count, values);
    } else {
        EACH_VECTOR (v)
            values[v] +=
                vec_load_upto((const float *)row + v * VEC_LANES, lanes_left(shape, count, v));
    }
}

/* As many rows go through the steps side by side as fill one vector of bytes. */
enum { ROWS_AT_ONCE = BYTE_VECTORS / PANEL_VECTORS };

#define EACH_AT_ONCE(r) TILE_LOOP (int64_t r = 0; (r) < ROWS_AT_ONCE; (r)++)

SIMD_INLINE void activate(TileShape shape, const Epilogue *epilogue, Vec *values) {
    Vec a = vec_splat(epilogue->argument[0]), b = vec_splat(epilogue->argument[1]);
    switch (epilogue->activation) {
#define X(identifier, formula)                                                          \
    case FN_##identifier:                                                               \
        EACH_AT_ONCE (r)                                                                \
            EACH_VECTOR (v)                                                             \
                values[r * PANEL_VECTORS + v] =                                         \
                    vec_activate(FN_##identifier, values[r * PANEL_VECTORS + v], a, b); \
        break;
        VEC_ACTIVATIONS(X)
#undef X
    default:
        break;
    }
}

SIMD_INLINE void store_rows(TileShape shape, const Destination *result, const int64_t *rows,
                            int count, const Vec *values) {
    if (!dtype_is_byte(result->dtype)) {
        EACH_AT_ONCE (r)
            EACH_VECTOR (v)
                vec_store_upto((float *)(result->data + rows[r] * result->stride) + v * VEC_LANES,
                               values[r * PANEL_VECTORS + v], lanes_left(shape, count, v));
        return;
    }
    int vectors = (ROWS_AT_ONCE - 1) * PANEL_VECTORS + (int)min_int(shape.vectors, PANEL_VECTORS);
    Vec bytes = vec_quantize_all(result->dtype, values, vectors, result->scale, result->zero);
    EACH_AT_ONCE (r) {
        char *to = result->data + rows[r] * result->stride;
        if (count == PANEL_COLUMNS)
            memcpy(to, (const char *)&bytes + r * PANEL_COLUMNS, PANEL_COLUMNS);
        else
            vec_store_raw(to,
                          r == 0 ? bytes : vec_permute(bytes, vec_lane_numbers() ^ (VEC_LANES / 2)),
                          count);
    }
}

TILE_FUNCTION void finish_tile(TileShape shape, const Columns *columns, int64_t first,
                               SumRow *sums) {
    /* Copies, since a store of bytes might change anything. */
    const Destination residual = columns->residual, result = columns->result;
    const Epilogue epilogue = columns->epilogue;
    const int count = columns->count;
    for (int64_t top = 0; top < shape.rows; top += ROWS_AT_ONCE) {
        Vec values[BYTE_VECTORS] = {0};
        int64_t rows[ROWS_AT_ONCE];
        EACH_AT_ONCE (r) {
            int64_t row = min_int(top + r, shape.rows - 1); /* an odd last one is done twice */
            rows[r] = first + row;
            EACH_VECTOR (v)
                values[r * PANEL_VECTORS + v] =
                    result.dtype == DTYPE_I32
                        ? (Vec)sums[row][v]
                        : vec_from_int((VecInt)sums[row][v]) * columns->scale[v] + columns->bias[v];
        }
        if (residual.dtype && !epilogue.residual_last)
            EACH_AT_ONCE (r)
                add_residual(shape, &residual, rows[r], count, values + r * PANEL_VECTORS);
        activate(shape, &epilogue, values);
        if (residual.dtype && epilogue.residual_last)
            EACH_AT_ONCE (r)
                add_residual(shape, &residual, rows[r], count, values + r * PANEL_VECTORS);
        store_rows(shape, &result, rows, count, values);
    }
}

void finish_rows(const Columns *columns, int64_t first, int rows, SumRow *sums) {
#define FINISH(vectors) finish_tile((TileShape){rows, vectors}, columns, first, sums)
    WITH_CONSTANT_VECTORS(columns->vectors, FINISH);
#undef FINISH
}
