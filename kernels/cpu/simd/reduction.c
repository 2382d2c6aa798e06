#include "kernels/cpu/simd/reduction.h"

#include "kernels/cpu/simd/streaming.h"

enum {
    CHAINS = 4,                /* independent accumulators, to hide the latency of an addition */
    BAND = CHAINS * VEC_LANES, /* columns that are reduced together */
    PIECE_ROWS = 64,
    SHORTEST_INNER = 64, /* that is reduced along the row when there are rows too */
};

typedef struct {
    const Reduction *view;
    Statistic statistic;
    const float *input;
    float *partials;
} Job;

/* Consumes the axes before `*end` that are reduced, or that are not, and multiplies them. */
static int64_t take_axes(const Shape *shape, uint32_t axes, bool reduced, int *end) {
    int64_t product = 1;
    for (; *end > 0 && ((axes >> (*end - 1)) & 1) == reduced; --*end)
        product *= shape->dim[*end - 1];
    return product;
}

bool SIMD_NAME(reduction_view)(const Operand *input, uint32_t axes, Reduction *view) {
    if (input->dtype != DTYPE_F32 || shape_elements(&input->shape) == 0)
        return false;
    int end = input->shape.rank;
    view->inner = take_axes(&input->shape, axes, true, &end);
    view->kept = take_axes(&input->shape, axes, false, &end);
    view->rows = take_axes(&input->shape, axes, true, &end);
    view->outer = take_axes(&input->shape, axes, false, &end);
    if (view->rows == 1) {
        view->kept *= view->outer;
        view->outer = 1;
    }
    view->by_columns = view->rows > 1 && view->inner < SHORTEST_INNER;
    view->piece_rows = view->by_columns ? PIECE_ROWS : 1;
    view->part_length = view->by_columns ? 1 : STRETCH_LENGTH;
    view->pieces = divide_up(view->rows, view->piece_rows);
    view->parts = divide_up(view->inner, view->part_length);
    return end == 0;
}

SIMD_INLINE Vec identity(Statistic statistic) {
    if (statistic == STATISTIC_MIN || statistic == STATISTIC_MAX)
        return vec_splat(statistic == STATISTIC_MIN ? INFINITY : -INFINITY);
    return vec_zero();
}

SIMD_INLINE Vec merge(Statistic statistic, Vec a, Vec b) {
    if (statistic == STATISTIC_MIN || statistic == STATISTIC_MAX)
        return statistic == STATISTIC_MIN ? vec_min_nan(a, b) : vec_max_nan(a, b);
    return a + b;
}

SIMD_INLINE Vec accumulate(Statistic statistic, Vec total, Vec x) {
    return statistic == STATISTIC_SQUARES ? vec_fma(x, x, total) : merge(statistic, total, x);
}

SIMD_INLINE float merge_chains(Statistic statistic, const Vec *chains) {
    Vec total = merge(statistic, merge(statistic, chains[0], chains[1]),
                      merge(statistic, chains[2], chains[3]));
    if (statistic == STATISTIC_MIN || statistic == STATISTIC_MAX)
        return statistic == STATISTIC_MIN ? -vec_largest(-total) : vec_largest(total);
    return vec_sum(total);
}

SIMD_INLINE float fold_stretch(Statistic statistic, const float *x, int64_t length) {
    Vec none = identity(statistic), chains[CHAINS] = {none, none, none, none};
    for (; length >= BAND; length -= BAND, x += BAND) {
        UNROLLED
        for (int i = 0; i < CHAINS; i++)
            chains[i] = accumulate(statistic, chains[i], vec_load(x + i * VEC_LANES));
    }
    for (; length >= VEC_LANES; length -= VEC_LANES, x += VEC_LANES)
        chains[0] = accumulate(statistic, chains[0], vec_load(x));
    if (length > 0)
        chains[1] = accumulate(statistic, chains[1], vec_load_padded(x, (int)length, none));
    return merge_chains(statistic, chains);
}

SIMD_INLINE void add_deviation(Vec deviation, Vec *deviations, Vec *squares) {
    *deviations += deviation;
    *squares = vec_fma(deviation, deviation, *squares);
}

static void stretch_moments(const float *x, int64_t length, float *values, int64_t spacing) {
    Vec center = vec_splat(fold_stretch(STATISTIC_SUM, x, length) / (float)length);
    Vec deviations[CHAINS] = {{0}}, squares[CHAINS] = {{0}};
    for (; length >= BAND; length -= BAND, x += BAND) {
        UNROLLED
        for (int i = 0; i < CHAINS; i++)
            add_deviation(vec_load(x + i * VEC_LANES) - center, &deviations[i], &squares[i]);
    }
    for (; length >= VEC_LANES; length -= VEC_LANES, x += VEC_LANES)
        add_deviation(vec_load(x) - center, &deviations[0], &squares[0]);
    if (length > 0)
        add_deviation(vec_load_padded(x, (int)length, center) - center, &deviations[1],
                      &squares[1]);
    values[MOMENT_CENTER * spacing] = center[0];
    values[MOMENT_DEVIATIONS * spacing] = merge_chains(STATISTIC_SUM, deviations);
    values[MOMENT_SQUARES * spacing] = merge_chains(STATISTIC_SUM, squares);
}

/* Runs STATEMENT with the statistic, which is not STATISTIC_MOMENTS, as a constant. */
#define WITH_CONSTANT_STATISTIC(statistic, STATEMENT) \
    do {                                              \
        if ((statistic) == STATISTIC_SUM)             \
            STATEMENT(STATISTIC_SUM);                 \
        else if ((statistic) == STATISTIC_MIN)        \
            STATEMENT(STATISTIC_MIN);                 \
        else if ((statistic) == STATISTIC_MAX)        \
            STATEMENT(STATISTIC_MAX);                 \
        else                                          \
            STATEMENT(STATISTIC_SQUARES);             \
    } while (0)

void SIMD_NAME(reduce_stretch)(Statistic statistic, const float *input, int64_t length,
                               float *values, int64_t spacing) {
#define FOLD(constant) (*values = fold_stretch(constant, input, length))
    if (statistic == STATISTIC_MOMENTS)
        stretch_moments(input, length, values, spacing);
    else
        WITH_CONSTANT_STATISTIC(statistic, FOLD);
#undef FOLD
}

static void reduce_stretches(void *context, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const Job *job = context;
    const Reduction *view = job->view;
    int64_t first = begin % view->parts * STRETCH_LENGTH, spacing = reduction_partials(view);
    const float *x = job->input + begin / view->parts * view->inner + first;
    for (int64_t stretch = begin; stretch < end; stretch++) {
        int64_t length = min_int(view->inner - first, STRETCH_LENGTH);
        SIMD_NAME(reduce_stretch)(job->statistic, x, length, job->partials + stretch, spacing);
        x += length;
        first = first + length < view->inner ? first + length : 0;
    }
}

/* Up to BAND columns of a piece. */
typedef struct {
    const float *x;
    int64_t rows, stride, width;
} Band;

SIMD_INLINE void fold_band(Statistic statistic, Band band, float *values) {
    Vec none = identity(statistic), totals[CHAINS] = {none, none, none, none};
    for (int64_t row = 0; row < band.rows; row++) {
        UNROLLED
        for (int i = 0; i < CHAINS; i++)
            if (i * VEC_LANES < band.width)
                totals[i] = accumulate(statistic, totals[i],
                                       vec_load_upto(band.x + row * band.stride + i * VEC_LANES,
                                                     band.width - i * VEC_LANES));
    }
    UNROLLED
    for (int i = 0; i < CHAINS; i++)
        if (i * VEC_LANES < band.width)
            vec_store_upto(values + i * VEC_LANES, totals[i], band.width - i * VEC_LANES);
}

static void band_moments(Band band, float *values, int64_t spacing) {
    fold_band(STATISTIC_SUM, band, values);
    for (int64_t column = 0; column < band.width; column += VEC_LANES) {
        int64_t left = band.width - column;
        Vec center = vec_load_upto(values + column, left) / (float)band.rows;
        Vec deviations = vec_zero(), squares = vec_zero();
        for (int64_t row = 0; row < band.rows; row++)
            add_deviation(vec_load_upto(band.x + row * band.stride + column, left) - center,
                          &deviations, &squares);
        vec_store_upto(values + MOMENT_CENTER * spacing + column, center, left);
        vec_store_upto(values + MOMENT_DEVIATIONS * spacing + column, deviations, left);
        vec_store_upto(values + MOMENT_SQUARES * spacing + column, squares, left);
    }
}

static void reduce_bands(void *context, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const Job *job = context;
    const Reduction *view = job->view;
    int64_t columns = view->kept * view->inner, bands = divide_up(columns, BAND);
    for (int64_t task = begin; task < end; task++) {
        int64_t piece = task / bands, column = task % bands * BAND;
        int64_t row = piece % view->pieces * PIECE_ROWS;
        Band band = {.x = job->input + (piece / view->pieces * view->rows + row) * columns + column,
                     .rows = min_int(view->rows - row, PIECE_ROWS),
                     .stride = columns,
                     .width = min_int(columns - column, BAND)};
        float *values = job->partials + piece * columns + column;
#define FOLD(constant) fold_band(constant, band, values)
        if (job->statistic == STATISTIC_MOMENTS)
            band_moments(band, values, reduction_partials(view));
        else
            WITH_CONSTANT_STATISTIC(job->statistic, FOLD);
#undef FOLD
    }
}

void SIMD_NAME(reduction_run)(const Reduction *view, Statistic statistic, const float *input,
                              float *partials, Team *team) {
    Job job = {view, statistic, input, partials};
    if (view->by_columns) {
        int64_t bands = view->outer * view->pieces * divide_up(view->kept * view->inner, BAND);
        team_run_ranges(team, bands, streaming_grain(min_int(view->rows, PIECE_ROWS) * BAND),
                        reduce_bands, &job);
    } else {
        team_run_ranges(team, reduction_partials(view),
                        streaming_grain(min_int(view->inner, STRETCH_LENGTH) + BAND),
                        reduce_stretches, &job);
    }
}
