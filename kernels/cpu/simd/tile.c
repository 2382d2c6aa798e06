#include "kernels/cpu/simd/tile_sums.h"

enum { ROWS_ABREAST = ABREAST / PANEL_VECTORS };

SIMD_INLINE void activate_abreast(Fn fn, float *const *rows, int64_t first, Vec a, Vec b) {
    Vec x[ABREAST];
    UNROLLED
    for (int64_t i = 0; i < ABREAST; i++)
        x[i] = vec_load(rows[i / PANEL_VECTORS] + first + i % PANEL_VECTORS * VEC_LANES);
    UNROLLED
    for (int64_t i = 0; i < ABREAST; i++)
        x[i] = vec_activate(fn, x[i], a, b);
    UNROLLED
    for (int64_t i = 0; i < ABREAST; i++)
        vec_store(rows[i / PANEL_VECTORS] + first + i % PANEL_VECTORS * VEC_LANES, x[i]);
}

SIMD_INLINE void activate_stored(Fn fn, Result result, int columns, const Row *rows, int count) {
    const int whole = columns - columns % PANEL_COLUMNS;
    Vec a = vec_splat(result.epilogue.argument[0]), b = vec_splat(result.epilogue.argument[1]);
    for (int r = 0; r < count; r += ROWS_ABREAST) {
        float *y[ROWS_ABREAST]; /* an odd last row stands beside itself */
        for (int i = 0; i < ROWS_ABREAST; i++)
            y[i] = result.y + rows[min_int(r + i, count - 1)].result * result.y_pitch;
        for (int first = 0; first < whole; first += PANEL_COLUMNS)
            activate_abreast(fn, y, first, a, b);
    }
    for (int r = 0; whole < columns && r < count; r++) {
        float *y = result.y + rows[r].result * result.y_pitch;
        for (int i = whole; i < columns; i += VEC_LANES)
            vec_store_upto(y + i, vec_activate(fn, vec_load_upto(y + i, columns - i), a, b),
                           columns - i);
    }
}

static void add_last_residual(Result result, int columns, const Row *rows, int count) {
    for (int r = 0; r < count; r++) {
        float *y = result.y + rows[r].result * result.y_pitch;
        const float *residual = result.residual + rows[r].result * result.residual_pitch;
        for (int i = 0; i < columns; i += VEC_LANES) {
            const int left = columns - i;
            vec_store_upto(y + i, vec_load_upto(y + i, left) + vec_load_upto(residual + i, left),
                           left);
        }
    }
}

void activate_rows(const Result *result, int columns, const Row *rows, int count) {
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
    if (residual_comes_last(result))
        add_last_residual(*result, columns, rows, count);
}

void multiply_panel(Product *product) {
    product->ending = product->finishes ? find_ending(&product->result) : ENDING_PLAIN;
    if (product->lane_groups.columns > 0)
        multiply_lanes(product);
    else
        multiply_dense(product);
}

Result call_result(const Call *call, const Buffers *buffers) {
    Result result = {.y = buffers->outputs[0], .y_pitch = call->outputs[0].pitch};
    if (call->op != OP_MATMUL && call->op != OP_CONV && call->op != OP_CONV_PAIR)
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
