/* Pads row by row. A row runs along the last axis that changes, and the axes after it make up its
 * items, so most of it is one copy. */
#include "kernels/cpu/copy.h"
#include "kernels/portable/bodies/positions.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/walk.h"

typedef struct {
    Walk rows; /* over the output's axes before `axis` */
    int axis;
    int64_t input, output, offset; /* along that axis, in items */
    int64_t item;                  /* in elements */
    size_t size;                   /* of an element */
} PadPlan;

static void fill_items(const Work *work, char *to, int64_t items) {
    static const Number zero = {0};
    const PadPlan *plan = work->state;
    const void *fill = has_input(work, 1) ? work->in[1] : &zero;
    copy_strided(to, (int64_t)plan->size, fill, 0, items * plan->item, plan->size);
}

static void pad_margin(const Work *work, char *to, const char *from, int64_t begin, int64_t end) {
    const PadPlan *plan = work->state;
    size_t bytes = (size_t)plan->item * plan->size;
    if (work->attrs->pad == PAD_CONSTANT) {
        fill_items(work, to + (size_t)begin * bytes, end - begin);
        return;
    }
    for (int64_t i = begin; i < end; i++) {
        int64_t source = padded_position(work->attrs->pad, i - plan->offset, plan->input);
        copy_bytes(to + (size_t)i * bytes, from + (size_t)source * bytes, bytes);
    }
}

static void pad_row(const Work *work, char *to, const char *from) {
    const PadPlan *plan = work->state;
    int64_t bytes = plan->item * (int64_t)plan->size;
    int64_t begin = clamp_integer(plan->offset, 0, plan->output);
    int64_t end = clamp_integer(plan->offset + plan->input, begin, plan->output);
    pad_margin(work, to, from, 0, begin);
    if (begin < end)
        copy_bytes(to + begin * bytes, from + (begin - plan->offset) * bytes,
                   (size_t)((end - begin) * bytes));
    pad_margin(work, to, from, end, plan->output);
}

/* The row of the input behind the output's row at the cursor, or OUTSIDE. */
static int64_t source_row(const Work *work, const Cursor *cursor) {
    const PadPlan *plan = work->state;
    int64_t row = 0;
    for (int axis = 0; axis < plan->axis; axis++) {
        int64_t length = work->inputs[0].shape.dim[axis];
        int64_t position = cursor->position[axis] - work->attrs->offset[axis];
        position = padded_position(work->attrs->pad, position, length);
        if (position == OUTSIDE)
            return OUTSIDE;
        row = row * length + position;
    }
    return plan->input > 0 ? row : OUTSIDE;
}

static void pad_rows(const Work *work, int64_t begin, int64_t end) {
    const PadPlan *plan = work->state;
    Cursor cursor = cursor_at(&plan->rows, begin);
    for (int64_t row = begin; row < end; row++, cursor_advance(&cursor, 1)) {
        char *to = output_at(work, 0, row * plan->output * plan->item);
        int64_t source = source_row(work, &cursor);
        if (source == OUTSIDE)
            fill_items(work, to, plan->output);
        else
            pad_row(work, to, input_at(work, 0, source * plan->input * plan->item));
    }
}

static bool prepare_pad(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    const Shape *x = &call->inputs[0].shape, *y = &call->outputs[0].shape;
    const Dim *offset = call->attrs->offset;
    PadPlan plan = {.input = 1, .output = 1, .size = dtype_size(call->outputs[0].dtype)};
    int axis = y->rank - 1;
    while (axis > 0 && offset[axis] == 0 && x->dim[axis] == y->dim[axis])
        axis--;
    if (axis >= 0) {
        plan.axis = axis;
        plan.input = x->dim[axis];
        plan.output = y->dim[axis];
        plan.offset = offset[axis];
    }
    plan.item = shape_span(y, plan.axis + 1, y->rank);
    Shape rows = *y;
    rows.rank = plan.axis;
    walk_start(&plan.rows, &rows);
    double cost = 10 + NANOSECONDS_PER_BYTE * (double)(plan.output * plan.item) * (double)plan.size;
    Division division = {pad_rows, shape_elements(&rows), cost, WITH_STATE(plan)};
    return divide_work(kernel, &division, error);
}

PORTABLE_KERNEL(PAD, pad, run_work);
