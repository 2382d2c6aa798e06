/* Softmax and its logarithm for float32. Along the last axis the lanes run along the row, unless it
 * is very short; along any other there is a lane for each column. */
#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/reduction.h"
#include "kernels/cpu/simd/streaming.h"

/* A lane adds this many terms before they join the total. */
enum { SUM_TERMS = 128 };

/* The input is [outer, length, columns]. */
typedef struct {
    const float *input;
    float *output;
    int64_t length, columns;
    bool logarithm;
} Job;

/* Adds exp(x - top) to the sum. Returns that term, or its logarithm. */
SIMD_INLINE Vec add_term(bool logarithm, Vec x, Vec top, Vec *sum) {
    Vec term = vec_exp_nonpositive(x - top);
    *sum += term;
    return logarithm ? x - top : term;
}

/* What `correct` needs to make the terms add up to 1. */
SIMD_INLINE Vec correction(bool logarithm, Vec total) {
    return logarithm ? vec_log(total) : 1.0f / total;
}

SIMD_INLINE Vec correct(bool logarithm, Vec term, Vec by) {
    return logarithm ? term - by : term * by;
}

/* The terms after a row's last whole vector wait here, since loading what a masked store has just
 * written stalls the processor. */
typedef struct {
    Vec tail;
    float top, total;
} Row;

static void exponentiate_row(const Job *job, const float *x, float *y, Row *row) {
    int64_t length = job->length, whole = length - length % VEC_LANES;
    bool logarithm = job->logarithm;
    Vec top = vec_splat(row->top), sum = vec_zero();
    if (whole < length)
        row->tail = add_term(
            logarithm, vec_load_padded(x + whole, (int)(length - whole), vec_splat(-INFINITY)), top,
            &sum);
    double total = 0;
    for (int64_t first = 0; first < length; first += SUM_TERMS * VEC_LANES, sum = vec_zero()) {
        for (int64_t i = first; i < min_int(whole, first + SUM_TERMS * VEC_LANES); i += VEC_LANES)
            vec_store(y + i, add_term(logarithm, vec_load(x + i), top, &sum));
        total += vec_sum(sum);
    }
    row->total = (float)total;
}

static void finish_row(const Job *job, float *y, const Row *row) {
    int64_t left = job->length;
    bool logarithm = job->logarithm;
    Vec by = correction(logarithm, vec_splat(row->total));
    for (; left >= VEC_LANES; left -= VEC_LANES, y += VEC_LANES)
        vec_store(y, correct(logarithm, vec_load(y), by));
    if (left > 0)
        vec_store_first(y, correct(logarithm, row->tail, by), (int)left);
}

static void softmax_rows(void *context, int64_t begin, int64_t end, void *scratch) {
    const Job *job = context;
    int64_t length = job->length, step = rows_together(length);
    Row *rows = scratch;
    for (int64_t first = begin; first < end; first += step) {
        const float *x = job->input + first * length;
        float *y = job->output + first * length;
        int64_t count = min_int(step, end - first);
        for (int64_t i = 0; i < count; i++)
            SIMD_NAME(reduce_stretch)(STATISTIC_MAX, x + i * length, length, &rows[i].top, 1);
        for (int64_t i = 0; i < count; i++)
            exponentiate_row(job, x + i * length, y + i * length, &rows[i]);
        /* Backwards, as a row's masked store lies over the start of the next. */
        for (int64_t i = count - 1; i >= 0; i--)
            finish_row(job, y + i * length, &rows[i]);
    }
}

/* Works in place too. A NaN may slip past the maximum; it still reaches the total. */
static void softmax_lanes(const Job *job, const float *x, float *y, int64_t stride, int64_t lanes) {
    int64_t length = job->length;
    bool logarithm = job->logarithm;
    Vec top = vec_splat(-INFINITY), total = vec_zero();
    for (int64_t i = 0; i < length; i++)
        top = vec_max(top, vec_load_upto(x + i * stride, lanes));
    for (int64_t first = 0; first < length; first += SUM_TERMS) {
        Vec sum = vec_zero();
        for (int64_t i = first; i < min_int(length, first + SUM_TERMS); i++)
            vec_store_upto(y + i * stride,
                           add_term(logarithm, vec_load_upto(x + i * stride, lanes), top, &sum),
                           lanes);
        total += sum;
    }
    Vec by = correction(logarithm, total);
    for (int64_t i = 0; i < length; i++)
        vec_store_upto(y + i * stride, correct(logarithm, vec_load_upto(y + i * stride, lanes), by),
                       lanes);
}

static void softmax_columns(void *context, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const Job *job = context;
    int64_t vectors = divide_up(job->columns, VEC_LANES);
    for (int64_t task = begin; task < end; task++) {
        int64_t column = task % vectors * VEC_LANES;
        int64_t offset = task / vectors * job->length * job->columns + column;
        softmax_lanes(job, job->input + offset, job->output + offset, job->columns,
                      job->columns - column);
    }
}

/* Rows that fit in a vector are turned into columns, VEC_LANES at a time. */
static void softmax_short_rows(void *context, int64_t begin, int64_t end, void *scratch) {
    const Job *job = context;
    int length = (int)job->length;
    Vec *square = scratch;
    for (int64_t first = begin; first < end; first += VEC_LANES) {
        int64_t count = min_int(VEC_LANES, end - first);
        for (int i = 0; i < VEC_LANES; i++)
            square[i] =
                i < count ? vec_load_first(job->input + (first + i) * length, length) : vec_zero();
        vec_transpose(square);
        softmax_lanes(job, scratch, scratch, VEC_LANES, VEC_LANES);
        vec_transpose(square);
        for (int i = 0; i < count; i++)
            vec_store_first(job->output + (first + i) * length, square[i], length);
    }
}

static bool accepts(const Call *call) {
    return call->inputs[0].dtype == DTYPE_F32;
}

static bool run(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    const Shape *shape = &kernel->call.inputs[0].shape;
    int axis = kernel->call.attrs->axis;
    int64_t outer = shape_span(shape, 0, axis), length = shape->dim[axis];
    Job job = {buffers->inputs[0], buffers->outputs[0], length,
               shape_span(shape, axis + 1, shape->rank), kernel->call.attrs->log_softmax};
    if (axis == shape->rank - 1)
        team_run_ranges(team, outer, streaming_grain(length + VEC_LANES),
                        length <= VEC_LANES ? softmax_short_rows : softmax_rows, &job);
    else
        team_run_ranges(team, outer * divide_up(job.columns, VEC_LANES),
                        streaming_grain(length * VEC_LANES), softmax_columns, &job);
    return true;
}

const CpuKernelType SIMD_NAME(softmax_kernel) = {"softmax_" SIMD_TITLE, OP_SOFTMAX, accepts, NULL,
                                                 run};
