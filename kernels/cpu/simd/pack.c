#include "kernels/cpu/simd/pack.h"

#include "kernels/cpu/simd/kernels.h"

/* The fewest elements that are worth a task. */
enum { PACK_GRAIN = 1 << 14 };

static void copy_whole_panel(float *to, Matrix from, int64_t rows) {
    for (int64_t row = 0; row < rows; row++, to += PANEL_COLUMNS) {
        const float *source = from.data + row * from.row_stride;
        UNROLLED
        for (int i = 0; i < PANEL_COLUMNS; i += VEC_LANES)
            vec_store(to + i, vec_load(source + i));
    }
}

static void copy_rows(float *to, Matrix from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        const float *source = from.data + row * from.row_stride;
        for (int64_t i = 0; i < columns; i += VEC_LANES)
            vec_store_upto(to + row * columns + i, vec_load_upto(source + i, columns - i),
                           columns - i);
    }
}

/* Up to a vector's length each way, from a matrix whose columns are contiguous. */
SIMD_INLINE void transpose_square(float *to, int64_t pitch, Matrix from, int64_t rows,
                                  int64_t columns) {
    Vec square[VEC_LANES];
    UNROLLED
    for (int64_t i = 0; i < VEC_LANES; i++)
        square[i] =
            i < columns ? vec_load_upto(from.data + i * from.column_stride, rows) : vec_zero();
    vec_transpose(square);
    UNROLLED
    for (int64_t i = 0; i < VEC_LANES; i++) {
        if (i < rows)
            vec_store_upto(to + i * pitch, square[i], columns);
    }
}

static void transpose_columns(float *to, Matrix from, int64_t rows, int64_t columns) {
    for (int64_t column = 0; column < columns; column += VEC_LANES) {
        for (int64_t row = 0; row < rows; row += VEC_LANES) {
            float *corner = to + row * columns + column;
            Matrix square = matrix_at(from, row, column);
            if (rows - row >= VEC_LANES && columns - column >= VEC_LANES)
                transpose_square(corner, columns, square, VEC_LANES, VEC_LANES);
            else
                transpose_square(corner, columns, square, rows - row, columns - column);
        }
    }
}

void pack_matrix(float *to, Matrix from, int64_t rows, int64_t columns) {
    if (from.column_stride == 1 && columns == PANEL_COLUMNS) {
        copy_whole_panel(to, from, rows);
    } else if (from.column_stride == 1) {
        copy_rows(to, from, rows, columns);
    } else if (from.row_stride == 1) {
        transpose_columns(to, from, rows, columns);
    } else {
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t column = 0; column < columns; column++)
                to[row * columns + column] = *matrix_at(from, row, column).data;
        }
    }
}

Packing weight_packing(Op op, const Attrs *attrs, const Shape *weight) {
    Packing packing = {.format = op == OP_CONV ? PACK_CONV : PACK_CONV_TRANSPOSE,
                       .groups = attrs->groups,
                       .bytes = (shape_elements(weight) + PANEL_SLACK) * (int64_t)sizeof(float)};
    if (op == OP_MATMUL) {
        packing.format = attrs->matmul.transpose_b ? PACK_TRANSPOSED_MATRIX : PACK_MATRIX;
        packing.groups = 1;
    }
    return packing;
}

/* Whether a vector of columns holds several whole groups, whose channels fit in a vector too, and
 * the original has all the columns at one distance. */
static bool groups_fit_in_lanes(const WeightLayout *layout, PackFormat format) {
    return layout->groups > 1 && layout->channels > 0 && layout->columns > 0 &&
           VEC_LANES / 2 % layout->columns == 0 && layout->columns % layout->channels == 0 &&
           (format == PACK_CONV || layout->columns == 1);
}

WeightLayout weight_layout(const Operand *weight, const Packing *packing) {
    const Shape *shape = &weight->shape;
    int64_t outer = shape->dim[0] / packing->groups, inner = operand_row(weight);
    int64_t taps = shape_span(shape, 1, shape->rank - 1), outer_stride = taps * weight->pitch;
    bool columns_inside = packing->format == PACK_MATRIX || packing->format == PACK_CONV_TRANSPOSE;
    WeightLayout layout = {.groups = packing->groups,
                           .taps = taps,
                           .channels = columns_inside ? outer : inner,
                           .columns = columns_inside ? inner : outer,
                           .group_stride = outer * outer_stride,
                           .tap_stride = weight->pitch,
                           .channel_stride = columns_inside ? outer_stride : 1,
                           .column_stride = columns_inside ? 1 : outer_stride};
    if (packing->format == PACK_CONV_TRANSPOSE) {
        layout.origin = (taps - 1) * weight->pitch;
        layout.tap_stride = -weight->pitch;
    }
    if (groups_fit_in_lanes(&layout, (PackFormat)packing->format)) {
        layout.lane_groups = (LaneGroups){(int)layout.channels, (int)layout.columns};
        layout.column_stride = layout.group_stride / layout.columns;
        layout.columns *= layout.groups;
        layout.groups = 1;
    }
    return layout;
}

typedef struct {
    const WeightLayout *layout;
    const float *weight;
    float *packed;
} PackJob;

static void pack_panels(void *context, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const PackJob *job = context;
    const WeightLayout *layout = job->layout;
    int64_t depth = weight_depth(layout);
    bool taps_adjoin = layout->tap_stride == layout->channels * layout->channel_stride;
    int64_t rows = taps_adjoin ? depth : layout->channels;

    for (int64_t index = begin; index < end; index++) {
        Panel panel = find_panel(layout, index);
        int64_t start = layout->origin + panel.group * layout->group_stride +
                        (panel.column - panel.group * layout->columns) * layout->column_stride;
        for (int64_t tap = 0; tap * rows < depth; tap++) {
            Matrix from = {job->weight + start + tap * layout->tap_stride, layout->channel_stride,
                           layout->column_stride};
            float *to = job->packed + panel.column * depth + tap * rows * panel.columns;
            pack_matrix(to, from, rows, panel.columns);
        }
    }
}

void pack_weight(const WeightLayout *layout, const float *weight, float *packed, Team *team) {
    int64_t depth = weight_depth(layout);
    int64_t panel_elements = max_int(depth * min_int(layout->columns, PANEL_COLUMNS), 1);
    PackJob job = {layout, weight, packed};
    team_run_ranges(team, panel_count(layout), divide_up(PACK_GRAIN, panel_elements), pack_panels,
                    &job);
    vec_store(packed + layout->groups * layout->columns * depth, vec_zero());
}

static bool run_pack(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    WeightLayout layout = weight_layout(&kernel->call.inputs[0], &kernel->call.attrs->pack);
    pack_weight(&layout, buffers->inputs[0], buffers->outputs[0], team);
    return true;
}

const CpuKernelType SIMD_NAME(pack_kernel) = {
    .name = "pack_" SIMD_TITLE, .op = OP_PACK, .run = run_pack};
