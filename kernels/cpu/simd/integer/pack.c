#include "kernels/cpu/simd/integer/pack.h"

#include "kernels/cpu/simd/integer/tile.h"
#include "kernels/cpu/simd/integer/winograd.h"
#include "kernels/cpu/simd/kernels.h"

enum {
    MAX_DEPTH = SCRATCH_BYTES / 8, /* a patch of the data must fit in scratch memory */
    PACK_GRAIN = 1 << 14,
};

/* The most groups that fill no more than a vector of columns, and divide all groups evenly. */
static int64_t groups_to_merge(int64_t groups, int64_t columns) {
    int64_t merged = max_int(VEC_LANES / columns, 1);
    while (groups % merged != 0)
        merged--;
    return merged;
}

ByteLayout byte_layout(const Operand *weight, const Packing *packing) {
    const Shape *shape = &weight->shape;
    ByteLayout layout = {(PackFormat)packing->format, packing->groups, .taps = 1, .merged = 1,
                         .shift = shift_bit(weight->dtype)};
    bool is_matrix = layout.format == PACK_MATRIX || layout.format == PACK_TRANSPOSED_MATRIX;
    int64_t outer = shape->dim[is_matrix ? shape->rank - 2 : 0], inner = operand_row(weight);
    bool columns_inside = layout.format == PACK_MATRIX;
    layout.taps = is_matrix ? 1 : shape_span(shape, 1, shape->rank - 1);
    layout.channels = columns_inside ? outer : inner;
    layout.columns = columns_inside ? inner : outer / layout.groups;
    layout.tap_stride = weight->pitch;
    layout.channel_stride = columns_inside ? weight->pitch : 1;
    layout.column_stride = columns_inside ? 1 : layout.taps * weight->pitch;
    if (layout.format == PACK_MERGED_GROUPS) {
        layout.merged = groups_to_merge(layout.groups, layout.columns);
        layout.groups /= layout.merged;
        layout.channels *= layout.merged;
        layout.columns *= layout.merged;
    }
    if (layout.format == PACK_WINOGRAD) {
        layout.groups = BYTE_POINTS;
        layout.taps = 1;
    }
    layout.words = round_up(divide_up(layout.taps * layout.channels, WORD_DEPTH), STEP_WORDS);
    return layout;
}

/* The zeros between merged groups would not stay zeros under a zero point. */
static PackFormat conv_format(const Attrs *attrs, const Operand *weight, bool has_zero) {
    int64_t taps = shape_span(&weight->shape, 1, weight->shape.rank - 1);
    if (operand_row(weight) == 1 && weight->shape.dim[0] == attrs->groups &&
        taps <= MAX_DEPTHWISE_TAPS)
        return PACK_DEPTHWISE;
    return attrs->groups > 1 && weight->dtype == DTYPE_I8 && !has_zero ? PACK_MERGED_GROUPS
                                                                       : PACK_CONV;
}

bool byte_packing(Op op, const Attrs *attrs, const Operand *weight, bool has_zero, bool winograd,
                  Packing *packing) {
    if (shape_elements(&weight->shape) == 0)
        return false;
    Packing wanted = {attrs->matmul.transpose_b ? PACK_TRANSPOSED_MATRIX : PACK_MATRIX, 1};
    if (op == OP_INTEGER_CONV)
        wanted = (Packing){(int)conv_format(attrs, weight, has_zero), attrs->groups};
    if (op == OP_INTEGER_CONV && winograd && byte_winograd_suits(attrs, weight, has_zero))
        wanted.format = PACK_WINOGRAD;
    ByteLayout layout = byte_layout(weight, &wanted);
    if (layout.taps * layout.channels > MAX_DEPTH)
        return false;
    wanted.bytes = wanted.format == PACK_DEPTHWISE
                       ? shape_elements(&weight->shape)
                       : panel_start(&layout, layout.groups, 0) * (int64_t)sizeof(Words);
    *packing = wanted;
    return true;
}

Packing call_packing(const Call *call) {
    const Operand *weight = &call->inputs[INPUT_WEIGHT];
    Packing packing = weight->packing;
    if (packing.format == 0)
        (void)byte_packing(call->op, call->attrs, weight,
                           call->inputs[INPUT_WEIGHT_ZERO].dtype != DTYPE_NONE, false, &packing);
    return packing;
}

typedef struct {
    const ByteLayout *layout;
    const uint8_t *weight;
    void *packed;
} PackJob;

/* The factors of a column, counted within its group, into memory that is zeroed. */
static uint32_t read_column(const PackJob *job, int64_t group, int64_t column,
                            WeightFactor *restrict factors) {
    const ByteLayout layout = *job->layout;
    if (layout.format == PACK_WINOGRAD) { /* whose kernel needs no sum */
        evaluate_filter(&layout, job->weight + column * layout.column_stride, group, factors);
        return 0;
    }
    int64_t channels = layout.channels / layout.merged;
    const uint8_t *from = job->weight + (group * layout.columns + column) * layout.column_stride;
    factors += column / (layout.columns / layout.merged) * channels;
    int32_t sum = 0;
    for (int64_t tap = 0; tap < layout.taps; tap++) {
        for (int64_t i = 0; i < channels; i++) {
            int byte = from[tap * layout.tap_stride + i * layout.channel_stride];
            int factor = (byte ^ layout.shift) - SIGN_BIT;
            factors[tap * layout.channels + i] = (WeightFactor)factor;
            sum += factor;
        }
    }
    return (uint32_t)sum;
}

/* An item is a vector of columns. */
static void pack_vectors(void *context, int64_t begin, int64_t end, void *scratch) {
    const PackJob *job = context;
    const ByteLayout *layout = job->layout;
    const int64_t in_group = group_vectors(layout), words = layout->words;
    for (int64_t item = begin; item < end; item++) {
        int64_t group = item / in_group, vector = item % in_group;
        int64_t first = vector - vector % PANEL_VECTORS;
        int64_t pitch = min_int(in_group - first, PANEL_VECTORS) * VEC_LANES;
        uint32_t *to = (uint32_t *)job->packed +
                       (panel_start(layout, group, first * VEC_LANES) + vector - first) * VEC_LANES;
        for (int64_t lane = 0; lane < VEC_LANES; lane++) {
            int64_t column = vector * VEC_LANES + lane;
            memset(scratch, 0, (size_t)words * sizeof *to);
            to[lane] = column < layout->columns ? read_column(job, group, column, scratch) : 0;
            if (WORDS_CROSS)
                to[pitch + lane] = own_term(scratch, words);
            for (int64_t word = 0; word < words; word++)
                memcpy(&to[(HEADING_ROWS + word) * pitch + lane], (uint32_t *)scratch + word,
                       sizeof *to);
        }
    }
}

static void pack_bytes(const ByteLayout *layout, const uint8_t *weight, void *packed, Team *team) {
    if (layout->format != PACK_DEPTHWISE) {
        PackJob job = {layout, weight, packed};
        team_run_ranges(team, layout->groups * group_vectors(layout),
                        divide_up(PACK_GRAIN, layout->words * WORD_DEPTH * VEC_LANES), pack_vectors,
                        &job);
        return;
    }
    uint8_t *to = packed;
    for (int64_t tap = 0; tap < layout->taps; tap++)
        for (int64_t group = 0; group < layout->groups; group++)
            *to++ = weight[group * layout->column_stride + tap * layout->tap_stride];
}

ByteLayout prepare_weight(CpuKernel *kernel) {
    const Operand *weight = &kernel->call.inputs[INPUT_WEIGHT];
    Packing packing = call_packing(&kernel->call);
    if (weight->packing.format == 0)
        kernel->base.workspace_bytes = (size_t)packing.bytes;
    return byte_layout(weight, &packing);
}

const void *packed_weight(const CpuKernel *kernel, const ByteLayout *layout, const Buffers *buffers,
                          int64_t offset, Team *team) {
    const uint8_t *weight = buffers->inputs[INPUT_WEIGHT];
    if (kernel->call.inputs[INPUT_WEIGHT].packing.format != 0)
        return weight;
    pack_bytes(layout, weight + offset, buffers->workspace, team);
    return buffers->workspace;
}

static bool accepts_bytes(const Call *call) {
    return dtype_is_byte(call->inputs[0].dtype);
}

static bool run_pack(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    ByteLayout layout = byte_layout(&kernel->call.inputs[0], &kernel->call.attrs->pack);
    pack_bytes(&layout, buffers->inputs[0], buffers->outputs[0], team);
    return true;
}

const CpuKernelType INTEGER_NAME(integer_pack_kernel) = {.name = "integer_pack_" INTEGER_TITLE,
                                                         .op = OP_PACK,
                                                         .accepts = accepts_bytes,
                                                         .run = run_pack};
