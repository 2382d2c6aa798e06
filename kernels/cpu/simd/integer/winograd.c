/* Integer conv by Winograd's method (winograd.h). A task evaluates the pixels of a run of patches
 * once. Then, for each panel of its band, it makes the 16 products and interpolates. */
#include "kernels/cpu/simd/integer/winograd.h"

#include "kernels/cpu/simd/integer/epilogue.h"
#include "kernels/cpu/simd/integer/patches.h"
#include "kernels/cpu/simd/kernels.h"

enum {
    HALVES = 2 * VEC_LANES,
    FEWEST_CHANNELS = 16,
    MOST_CHANNELS = 1024, /* 4 times a sum then fits in 32 bits */

    /* A run's evaluated pixels stay in the L2 cache, unless that leaves too few to use a weight. */
    RUN_FACTORS = 1 << 16,
    SHORTEST_RUN = 4 * CROSSED_ROWS,
    LONGEST_RUN = 8 * CROSSED_ROWS,
    PIXEL_COST = 4, /* of evaluating a pixel, in columns of a product */
};

typedef struct {
    ByteLayout weight;
    Patches picture;
    int64_t across, down, patches; /* the last are counted through all the pictures */
    int64_t vectors;               /* of a patch's factors at one point */
    int64_t runs, bands;
} Plan;

typedef struct {
    /* The odd vector keeps the points in different sets of the cache. */
    Halves pixels[BYTE_POINTS * (SHORTEST_RUN * MOST_CHANNELS / HALVES + 1)];
    uint32_t own_terms[BYTE_POINTS][LONGEST_RUN];
    SumRow sums[BYTE_POINTS][LONGEST_RUN + 1];
    SumRow lines[BYTE_PATCH_SIDE][BYTE_PATCH_SIDE * LONGEST_RUN];
} Desk;

_Static_assert(sizeof(Desk) <= SCRATCH_BYTES, "it is kept in scratch memory");
_Static_assert(RUN_FACTORS <= BYTE_POINTS * SHORTEST_RUN * MOST_CHANNELS, "any run must fit");

typedef struct {
    const CpuKernel *kernel;
    const Buffers *buffers;
} Job;

typedef struct {
    const Plan *plan;
    Desk *desk;
    int64_t first, count; /* patches */
    int64_t point_stride; /* in vectors */
} Run;

bool byte_winograd_suits(const Attrs *attrs, const Operand *weight, bool has_zero) {
    const Window *window = &attrs->window;
    if (window->rank != 2 || attrs->groups != 1 || has_zero || weight->dtype != DTYPE_I8)
        return false;
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1)
            return false;
    return WORDS_CROSS && min_int(weight->shape.dim[0], operand_row(weight)) >= FEWEST_CHANNELS &&
           operand_row(weight) <= MOST_CHANNELS;
}

/* Bytes made unsigned by `shift`, less `zero`. What lies beyond `left` counts as a byte of 0. */
SIMD_INLINE Halves load_halves(const uint8_t *from, int64_t left, uint8_t shift, int16_t zero) {
    typedef uint8_t Bytes __attribute__((vector_size(HALVES)));
    Bytes bytes;
    if (left >= HALVES) {
        memcpy(&bytes, from, sizeof bytes);
    } else {
        const Vec first = vec_load_first_bytes(from, (int)left);
        memcpy(&bytes, &first, sizeof bytes);
    }
    return __builtin_convertvector(bytes ^ shift, Halves) - zero;
}

void evaluate_filter(const ByteLayout *layout, const uint8_t *filter, int64_t point,
                     void *factors) {
    static const int16_t powers[BYTE_PATCH_SPAN][3] = {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}};
    const int16_t *down = powers[point / BYTE_PATCH_SPAN],
                  *across = powers[point % BYTE_PATCH_SPAN];
    for (int64_t channel = 0; channel < layout->channels; channel += HALVES) {
        Halves sum = {0};
        for (int64_t tap = 0; tap < 9; tap++) {
            const int16_t power = (int16_t)(down[tap / 3] * across[tap % 3]);
            if (power != 0)
                sum += power * load_halves(filter + tap * layout->tap_stride + channel,
                                           layout->channels - channel, SIGN_BIT, SIGN_BIT);
        }
        ((Halves *)factors)[channel / HALVES] = sum;
    }
}

SIMD_INLINE void evaluate_four(const Halves *d, Halves *to, int64_t stride) {
    to[0] = d[0] - d[2];
    to[stride] = d[1] + d[2];
    to[2 * stride] = d[2] - d[1];
    to[3 * stride] = d[1] - d[3];
}

/* A pixel in the padding is null. */
static void evaluate_patch(const Run *run, int64_t patch, const uint8_t *const *pixels,
                           uint8_t shift, int16_t zero) {
    const int64_t channels = run->plan->weight.channels, stride = run->point_stride;
    Halves *to = run->desk->pixels + patch * run->plan->vectors;
    for (int64_t channel = 0; channel < channels; channel += HALVES) {
        Halves columns[BYTE_POINTS], column[BYTE_PATCH_SPAN];
        for (int x = 0; x < BYTE_PATCH_SPAN; x++) {
            UNROLLED
            for (int y = 0; y < BYTE_PATCH_SPAN; y++) {
                const uint8_t *pixel = pixels[y * BYTE_PATCH_SPAN + x];
                column[y] = pixel ? load_halves(pixel + channel, channels - channel, shift, zero)
                                  : (Halves){0};
            }
            evaluate_four(column, columns + x, BYTE_PATCH_SPAN);
        }
        for (int64_t first = 0; first < BYTE_POINTS; first += BYTE_PATCH_SPAN)
            evaluate_four(columns + first, to + first * stride + channel / HALVES, stride);
    }
    for (int64_t point = 0; point < BYTE_POINTS; point++)
        run->desk->own_terms[point][patch] = own_term(to + point * stride, run->plan->weight.words);
}

static void evaluate_run(const Job *job, const Run *run) {
    const Plan *plan = run->plan;
    const PatchAxis *height = &plan->picture.axis[HEIGHT], *width = &plan->picture.axis[WIDTH];
    const uint8_t *data = job->buffers->inputs[INPUT_DATA];
    const uint8_t shift = shift_bit(job->kernel->call.inputs[INPUT_DATA].dtype);
    const int16_t zero = (int16_t)(data_zero_point(&job->kernel->call, job->buffers) + shift);
    for (int64_t i = 0; i < run->count; i++) {
        const int64_t line = (run->first + i) / plan->across;
        const int64_t top = tap_position(height, line % plan->down * BYTE_PATCH_SIDE, 0);
        const int64_t left =
            tap_position(width, (run->first + i) % plan->across * BYTE_PATCH_SIDE, 0);
        const int64_t picture = line / plan->down * plan->picture.picture_pitch;
        const uint8_t *pixels[BYTE_POINTS];
        for (int pixel = 0; pixel < BYTE_POINTS; pixel++) {
            const int64_t y = top + pixel / BYTE_PATCH_SPAN, x = left + pixel % BYTE_PATCH_SPAN;
            const bool inside = y >= 0 && y < height->inputs && x >= 0 && x < width->inputs;
            pixels[pixel] = inside ? data + picture + y * height->pitch + x * width->pitch : NULL;
        }
        evaluate_patch(run, i, pixels, shift, zero);
    }
}

static void multiply_points(const Run *run, const StoredWords *packed, int64_t column,
                            int vectors) {
    const ByteLayout *weight = &run->plan->weight;
    const int64_t tiles = divide_up(run->count, CROSSED_ROWS);
    ByteProduct product = {.words = weight->words,
                           .stride = run->plan->vectors * (int64_t)sizeof(Halves),
                           .vectors = vectors,
                           .prefetch.step = byte_prefetch_step(vectors, tiles)};
    for (int64_t point = 0; point < BYTE_POINTS; point++) {
        const StoredWords *heading = packed + panel_start(weight, point, column);
        const int64_t next = point + 1 < BYTE_POINTS
                                 ? panel_start(weight, point + 1, column)
                                 : panel_start(weight, 0, column + PANEL_COLUMNS);
        product.panel = heading + (int64_t)HEADING_ROWS * vectors;
        product.prefetch.address = (uintptr_t)packed + (uintptr_t)next * sizeof(Words);
        for (int v = 0; v < vectors; v++)
            product.start[v] = -heading[vectors + v];
        const char *pixels = (const char *)(run->desk->pixels + point * run->point_stride);
        for (int64_t row = 0; row < run->count; row += CROSSED_ROWS)
            multiply_bytes(
                &product, pixels + row * product.stride, run->desk->own_terms[point] + row,
                (int)min_int(run->count - row, CROSSED_ROWS), run->desk->sums[point] + row);
    }
}

static void interpolate_patch(Desk *desk, int64_t patch, const Columns *columns) {
    for (int v = 0; v < columns->vectors; v++) {
        Words lines[BYTE_PATCH_SIDE][BYTE_PATCH_SPAN];
        UNROLLED
        for (int x = 0; x < BYTE_PATCH_SPAN; x++) {
            Words m[BYTE_PATCH_SPAN];
            UNROLLED
            for (int y = 0; y < BYTE_PATCH_SPAN; y++)
                m[y] = desk->sums[y * BYTE_PATCH_SPAN + x][patch][v];
            lines[0][x] = m[0] + m[1] + m[2];
            lines[1][x] = m[1] - m[2] - m[3];
        }
        UNROLLED
        for (int y = 0; y < BYTE_PATCH_SIDE; y++) {
            const Words *m = lines[y];
            SumRow *pair = desk->lines[y] + patch * BYTE_PATCH_SIDE;
            pair[0][v] = (Words)((VecInt)(m[0] + m[1] + m[2]) >> 2) + columns->integer_bias[v];
            pair[1][v] = (Words)((VecInt)(m[1] - m[2] - m[3]) >> 2) + columns->integer_bias[v];
        }
    }
}

/* The patches that lie side by side give two stretches of the result's rows. */
static void finish_run(const Run *run, const Columns *columns) {
    const Plan *plan = run->plan;
    const int64_t height = plan->picture.axis[HEIGHT].outputs;
    const int64_t width = plan->picture.axis[WIDTH].outputs;
    for (int64_t i = 0; i < run->count; i++)
        interpolate_patch(run->desk, i, columns);
    for (int64_t i = 0, count; i < run->count; i += count) {
        const int64_t line = (run->first + i) / plan->across,
                      place = (run->first + i) % plan->across;
        const int64_t top = line % plan->down * BYTE_PATCH_SIDE, left = place * BYTE_PATCH_SIDE;
        count = min_int(run->count - i, plan->across - place);
        for (int64_t y = 0; y < BYTE_PATCH_SIDE && top + y < height; y++)
            finish_rows(columns, (line / plan->down * height + top + y) * width + left,
                        (int)min_int(count * BYTE_PATCH_SIDE, width - left),
                        run->desk->lines[y] + i * BYTE_PATCH_SIDE);
    }
}

static void run_task(void *context, int64_t task, void *scratch) {
    const Job *job = context;
    const Plan *plan = job->kernel->state;
    const Range tiles =
        share_of(divide_up(plan->patches, CROSSED_ROWS), plan->runs, task % plan->runs);
    Run run = {plan, scratch, tiles.begin * CROSSED_ROWS};
    run.count = min_int(tiles.end * CROSSED_ROWS, plan->patches) - run.first;
    run.point_stride = (run.count * plan->vectors) | 1;
    evaluate_run(job, &run);

    const int64_t all = plan->weight.columns;
    const Range band = share_of(divide_up(all, PANEL_COLUMNS), plan->bands, task / plan->runs);
    for (int64_t panel = band.begin; panel < band.end; panel++) {
        const int64_t column = panel * PANEL_COLUMNS;
        Columns columns;
        read_columns(&job->kernel->call, job->buffers, column,
                     (int)min_int(all - column, PANEL_COLUMNS), &columns);
        multiply_points(&run, job->buffers->inputs[INPUT_WEIGHT], column, columns.vectors);
        finish_run(&run, &columns);
    }
}

/* Of the cuts near the fewest runs, that with which the last thread ends first. Bands evaluate the
 * pixels again, and runs read the weight again, which takes about as long as a tile. */
static void cut_tasks(Plan *plan, int threads) {
    const int64_t cached = RUN_FACTORS / (BYTE_POINTS * plan->vectors * HALVES);
    const int64_t longest = min_int(max_int(cached, SHORTEST_RUN), LONGEST_RUN) / CROSSED_ROWS;
    const int64_t tiles = divide_up(plan->patches, CROSSED_ROWS),
                  fewest = divide_up(tiles, longest);
    const int64_t panels = divide_up(plan->weight.columns, PANEL_COLUMNS);
    double best = INFINITY;
    for (int64_t runs = fewest; runs < fewest + threads && runs <= tiles; runs++) {
        for (int64_t bands = 1; bands <= min_int(panels, threads); bands++) {
            double length = (double)tiles / (double)runs;
            double columns = (double)(divide_up(panels, bands) * PANEL_COLUMNS);
            double time = (double)divide_up(runs * bands, threads) *
                          (length * PIXEL_COST + (length + 1) * columns);
            if (time < best) {
                best = time;
                plan->runs = runs;
                plan->bands = bands;
            }
        }
    }
}

static bool prepare(CpuKernel *kernel, Error *error) {
    const Shape *y = &kernel->call.outputs[0].shape;
    Plan *plan = kernel->state = ARENA_NEW(&kernel->arena, Plan, 1);
    if (!plan)
        return FAIL_MEMORY(error);
    plan->weight = prepare_weight(kernel);
    plan->picture = find_patches(&kernel->call);
    plan->down = divide_up(y->dim[1], BYTE_PATCH_SIDE);
    plan->across = divide_up(y->dim[2], BYTE_PATCH_SIDE);
    plan->patches = y->dim[0] * plan->down * plan->across;
    plan->vectors = divide_up(plan->weight.channels, HALVES);
    cut_tasks(plan, kernel->threads);
    return true;
}

static bool run(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    const Plan *plan = kernel->state;
    team_run(team, plan->runs * plan->bands, run_task, &(Job){kernel, buffers});
    return true;
}

static bool accepts(const Call *call) {
    return call->inputs[INPUT_WEIGHT].packing.format == PACK_WINOGRAD;
}

const CpuKernelType INTEGER_NAME(integer_winograd_kernel) = {
    "integer_conv_winograd_" INTEGER_TITLE, OP_INTEGER_CONV, accepts, prepare, run};
