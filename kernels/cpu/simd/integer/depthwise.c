/* Depthwise integer conv, with a lane for each channel. It takes a few lines of output pixels and a
 * panel's width of channels at a time. Padding is skipped. */
#include "kernels/cpu/simd/integer/epilogue.h"
#include "kernels/cpu/simd/integer/pack.h"
#include "kernels/cpu/simd/integer/patches.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/streaming.h"
#include "kernels/cpu/simd/tile_shapes.h"

enum { TILE_PIXELS = 4, BAND_LINES = 8 /* that use a panel's weights before the next panel's */ };

typedef struct {
    ByteLayout weight;
    Patches patches;
    int64_t lines, panels;
} Plan;

typedef struct {
    const CpuKernel *kernel;
    const Buffers *buffers;
    const uint8_t *packed;
} Job;

/* A tap inside the picture. */
typedef struct {
    Range pixels;   /* for which it is inside */
    int64_t offset; /* for the first of them */
    const Words *weights;
} Tap;

typedef struct {
    Columns columns;
    const uint8_t *data; /* at the panel's first channel */
    DType dtype;
    int32_t data_zero;
    int64_t pixel_step;
    int tap_count;
    Tap taps[MAX_DEPTHWISE_TAPS];
    SumRow weights[MAX_DEPTHWISE_TAPS]; /* less their zero points, in the low half of each word */
} Band;

_Static_assert(sizeof(Band) <= SCRATCH_BYTES, "a band is kept in scratch memory");

/* A tile of one pixel may have taps in the padding. */
TILE_FUNCTION void convolve_tile(TileShape shape, DType dtype, const Band *band, int64_t pixel,
                                 SumRow *result) {
    SumRow sums[TILE_PIXELS];
    EACH_ROW (r)
        EACH_VECTOR (v)
            sums[r][v] = band->columns.integer_bias[v];
    const int64_t step = band->pixel_step,
                  last_lanes = band->columns.count - (shape.vectors - 1) * VEC_LANES;
    for (const Tap *tap = band->taps; tap < band->taps + band->tap_count; tap++) {
        if (shape.rows == 1 && (pixel < tap->pixels.begin || pixel >= tap->pixels.end))
            continue;
        const uint8_t *x = band->data + tap->offset + (pixel - tap->pixels.begin) * step;
        EACH_VECTOR (v) {
            int64_t left = v < shape.vectors - 1 ? VEC_LANES : last_lanes;
            EACH_ROW (r) {
                VecInt levels = vec_load_widened(dtype, x + r * step + v * VEC_LANES, left);
                sums[r][v] =
                    dot_halves(sums[r][v], (Words)(levels - band->data_zero), tap->weights[v]);
            }
        }
    }
    EACH_ROW (r)
        EACH_VECTOR (v)
            result[r][v] = sums[r][v];
}

SIMD_INLINE void convolve_pixels_of(DType dtype, int rows, const Band *band, int64_t pixel,
                                    SumRow *sums) {
#define CONVOLVE(vectors) convolve_tile((TileShape){rows, vectors}, dtype, band, pixel, sums)
    WITH_CONSTANT_VECTORS(band->columns.vectors, CONVOLVE);
#undef CONVOLVE
}

SIMD_INLINE void convolve_pixels(int rows, const Band *band, int64_t pixel, SumRow *sums) {
    if (band->dtype == DTYPE_I8)
        convolve_pixels_of(DTYPE_I8, rows, band, pixel, sums);
    else
        convolve_pixels_of(DTYPE_U8, rows, band, pixel, sums);
}

static void list_taps(const Patches *patches, int64_t index, Band *band) {
    const PatchAxis *width = &patches->axis[WIDTH];
    Line line = find_line(patches, index);
    int64_t taps[WIDTH], number = 0;
    band->tap_count = 0;
    for (taps[DEPTH] = 0; taps[DEPTH] < patches->axis[DEPTH].size; taps[DEPTH]++) {
        for (taps[HEIGHT] = 0; taps[HEIGHT] < patches->axis[HEIGHT].size; taps[HEIGHT]++) {
            int64_t offset = line_offset(patches, &line, taps);
            for (int64_t tap = 0; offset >= 0 && tap < width->size; tap++) {
                Range pixels = outputs_inside(width, tap, tap, (Range){0, width->outputs});
                if (pixels.begin < pixels.end)
                    band->taps[band->tap_count++] = (Tap){
                        pixels, offset + tap_position(width, pixels.begin, tap) * width->pitch,
                        band->weights[number + tap]};
            }
            number += width->size;
        }
    }
}

static void convolve_line(const Patches *patches, int64_t line, Band *band) {
    const PatchAxis *width = &patches->axis[WIDTH];
    const Range inside = patches->inner;
    list_taps(patches, line, band);
    SumRow sums[4 * TILE_PIXELS];
    int held = 0;
    for (int64_t pixel = 0; pixel < width->outputs;) {
        bool whole = pixel >= inside.begin && pixel + TILE_PIXELS <= inside.end;
        if (whole)
            convolve_pixels(TILE_PIXELS, band, pixel, sums + held);
        else
            convolve_pixels(1, band, pixel, sums + held);
        held += whole ? TILE_PIXELS : 1;
        pixel += whole ? TILE_PIXELS : 1;
        if (pixel == width->outputs || held + TILE_PIXELS > COUNT_OF(sums)) {
            finish_rows(&band->columns, line * width->outputs + pixel - held, held, sums);
            held = 0;
        }
    }
}

static void open_band(const Job *job, int64_t channel, Band *band) {
    const Call *call = &job->kernel->call;
    const Plan *plan = job->kernel->state;
    const PatchAxis *width = &plan->patches.axis[WIDTH];
    int64_t channels = plan->weight.groups;
    read_columns(call, job->buffers, channel, (int)min_int(channels - channel, PANEL_COLUMNS),
                 &band->columns);
    band->data = (const uint8_t *)job->buffers->inputs[INPUT_DATA] + channel;
    band->dtype = call->inputs[INPUT_DATA].dtype;
    band->data_zero = data_zero_point(call, job->buffers);
    band->pixel_step = min_int(width->stride, width->inputs) * width->pitch;
    for (int64_t tap = 0; tap < plan->weight.taps; tap++) {
        for (int64_t v = 0; v < band->columns.vectors; v++) {
            int64_t first = channel + v * VEC_LANES;
            VecInt weights =
                vec_load_widened(call->inputs[INPUT_WEIGHT].dtype,
                                 job->packed + tap * channels + first, channels - first);
            band->weights[tap][v] = ((Words)weights - band->columns.weight_zero[v]) & UINT16_MAX;
        }
    }
}

static void convolve_lines(void *context, int64_t begin, int64_t end, void *scratch) {
    const Job *job = context;
    const Plan *plan = job->kernel->state;
    for (int64_t first = begin; first < end; first += BAND_LINES) {
        for (int64_t panel = 0; panel < plan->panels; panel++) {
            open_band(job, panel * PANEL_COLUMNS, scratch);
            for (int64_t line = first; line < min_int(first + BAND_LINES, end); line++)
                convolve_line(&plan->patches, line, scratch);
        }
    }
}

static bool accepts(const Call *call) {
    return call_packing(call).format == PACK_DEPTHWISE;
}

static bool prepare(CpuKernel *kernel, Error *error) {
    const Shape *y = &kernel->call.outputs[0].shape;
    Plan *plan = kernel->state = ARENA_NEW(&kernel->arena, Plan, 1);
    if (!plan)
        return FAIL_MEMORY(error);
    plan->weight = prepare_weight(kernel);
    plan->patches = find_patches(&kernel->call);
    plan->lines = shape_span(y, 0, y->rank - 1) / plan->patches.axis[WIDTH].outputs;
    plan->panels = divide_up(plan->weight.groups, PANEL_COLUMNS);
    return true;
}

static bool run(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    const Plan *plan = kernel->state;
    Job job = {kernel, buffers, packed_weight(kernel, &plan->weight, buffers, 0, team)};
    int64_t line_elements = plan->patches.axis[WIDTH].outputs * plan->weight.groups;
    team_run_ranges(team, plan->lines, streaming_grain(line_elements), convolve_lines, &job);
    return true;
}

const CpuKernelType INTEGER_NAME(integer_depthwise_kernel) = {
    "integer_depthwise_" INTEGER_TITLE, OP_INTEGER_CONV, accepts, prepare, run};
