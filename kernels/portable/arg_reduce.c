/* The position of a minimum or maximum. Floats are compared by their 32-bit keys, in loops that the
 * compiler can vectorize. */
#include "kernels/portable/bodies/combine.h"
#include "kernels/portable/kernels.h"

enum { BLOCK = 512 };

static void search_any_lines(const Work *work, int64_t begin, int64_t end) {
    const Lines *lines = work->state;
    const Attrs *attrs = work->attrs;
    for (int64_t line = begin; line < end; line++) {
        int64_t start = line_start(lines, line), best = INT64_MIN, position = 0;
        for (int64_t i = 0; i < lines->length; i++) {
            int64_t key = extreme_key(attrs->combine, work->inputs[0].dtype, work->in[0],
                                      start + i * lines->inner);
            if (key > best || (key == best && attrs->arg_last)) {
                best = key;
                position = i;
            }
        }
        ((int64_t *)work->out[0])[line] = position;
    }
}

/* Fills `keys` and returns the highest. */
static int32_t rank_floats(Combine combine, const float *x, int32_t *keys, int64_t count) {
    int32_t best = INT32_MIN;
    for (int64_t i = 0; i < count; i++) {
        keys[i] = extreme_float_key(combine, x[i]);
        best = keys[i] > best ? keys[i] : best;
    }
    return best;
}

static int64_t search_float_row(const Attrs *attrs, const float *x, int64_t length) {
    int32_t keys[BLOCK], best = INT32_MIN;
    int64_t position = 0;
    for (int64_t first = 0; first < length; first += BLOCK) {
        int64_t count = min_int(length - first, BLOCK);
        int32_t key = rank_floats(attrs->combine, x + first, keys, count);
        if (key < best || (key == best && !attrs->arg_last))
            continue;
        int64_t step = attrs->arg_last ? -1 : 1, i = attrs->arg_last ? count - 1 : 0;
        while (keys[i] != key)
            i += step;
        best = key;
        position = first + i;
    }
    return position;
}

static void search_float_rows(const Work *work, int64_t begin, int64_t end) {
    const Lines *lines = work->state;
    const float *x = work->in[0];
    int64_t *y = work->out[0];
    for (int64_t line = begin; line < end; line++)
        y[line] = search_float_row(work->attrs, x + line * lines->length, lines->length);
}

static void search_float_block(const Work *work, int64_t line, int64_t count) {
    const Lines *lines = work->state;
    const float *x = input_at(work, 0, line_start(lines, line));
    Combine combine = work->attrs->combine;
    int32_t best[BLOCK], position[BLOCK], tie_bonus = work->attrs->arg_last;
    for (int64_t j = 0; j < count; j++) {
        best[j] = INT32_MIN;
        position[j] = 0;
    }
    for (int32_t i = 0; i < lines->length; i++) {
        const float *row = x + i * lines->inner;
        for (int64_t j = 0; j < count; j++) {
            int32_t key = extreme_float_key(combine, row[j]);
            int32_t wins = -(key + tie_bonus > best[j]);
            best[j] ^= (best[j] ^ key) & wins;
            position[j] ^= (position[j] ^ i) & wins;
        }
    }
    for (int64_t j = 0; j < count; j++)
        ((int64_t *)work->out[0])[line + j] = position[j];
}

static void search_float_columns(const Work *work, int64_t begin, int64_t end) {
    const Lines *lines = work->state;
    for (int64_t count; begin < end; begin += count) {
        count = min_int(min_int(end - begin, BLOCK), lines->inner - begin % lines->inner);
        search_float_block(work, begin, count);
    }
}

static bool prepare_arg_reduce(CpuKernel *kernel, Error *error) {
    const Operand *x = &kernel->call.inputs[0];
    Lines lines = lines_along(&x->shape, kernel->call.attrs->axis);
    WorkRange range = search_any_lines;
    if (x->dtype == DTYPE_F32 && lines.length > 0 && lines.length < INT32_MAX)
        range = lines.inner == 1 ? search_float_rows : search_float_columns;
    double cost = 0.4 * (double)lines.length;
    return divide_work(kernel, &(Division){range, lines.count, cost, WITH_STATE(lines)}, error);
}

PORTABLE_KERNEL(ARG_REDUCE, arg_reduce, run_work);
