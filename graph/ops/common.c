#include "graph/ops/common.h"

const char *const combine_names[] = {"replace", "sum", "product", "min", "max", "count", NULL};
const char *const pad_names[] = {"constant", "reflect", "edge", "wrap", NULL};

bool expect_dtype(const Inference *in, int input, const char *role, DType dtype) {
    if (!has_input(in, input) || in->inputs[input].dtype == dtype)
        return true;
    return BAD_NODE(in, "%s must be %s, but is %s", role, dtype_name(dtype),
                    dtype_name(in->inputs[input].dtype));
}

bool expect_family(const Inference *in, int input, const char *role, Family families) {
    if (!has_input(in, input) || dtype_is(in->inputs[input].dtype, families))
        return true;
    return BAD_NODE(in, "%s must hold %s, but is %s", role,
                    families == FAMILY_FLOAT ? "floats" : "numbers",
                    dtype_name(in->inputs[input].dtype));
}

bool expect_rank(const Inference *in, int input, const char *role, int rank) {
    if (!has_input(in, input) || input_shape(in, input)->rank == rank)
        return true;
    return BAD_SHAPES(in, "%s must have %d axes, but has the shape %s", role, rank,
                      INPUT_TEXT(in, input));
}

static bool fits(const Shape *found, const Shape *wanted, bool broadcast) {
    if (found->rank != wanted->rank)
        return false;
    for (int axis = 0; axis < found->rank; axis++)
        if (!dim_may_equal(found->dim[axis], wanted->dim[axis]) &&
            !(broadcast && found->dim[axis] == 1))
            return false;
    return true;
}

bool expect_shape(const Inference *in, int input, const char *role, const Shape *shape) {
    if (!has_input(in, input) || fits(input_shape(in, input), shape, false))
        return true;
    return BAD_SHAPES(in, "%s must have the shape %s, but has %s", role, shape_text(shape).text,
                      INPUT_TEXT(in, input));
}

bool expect_broadcast(const Inference *in, int input, const char *role, const Shape *shape) {
    if (!has_input(in, input) || fits(input_shape(in, input), shape, true))
        return true;
    return BAD_SHAPES(in, "%s must broadcast to %s, but has the shape %s", role,
                      shape_text(shape).text, INPUT_TEXT(in, input));
}

bool expect_single(const Inference *in, int input, const char *role) {
    const Shape *shape = input_shape(in, input);
    for (int axis = 0; axis < shape->rank; axis++)
        if (!dim_may_equal(shape->dim[axis], 1))
            return BAD_SHAPES(in, "%s must be one element, but has the shape %s", role,
                              INPUT_TEXT(in, input));
    return true;
}

bool expect_axis(const Inference *in) {
    if (in->attrs->axis >= 0 && in->attrs->axis < input_shape(in, 0)->rank)
        return true;
    return BAD_NODE(in, "the shape %s has no axis %d", INPUT_TEXT(in, 0), in->attrs->axis);
}

bool expect_axes(const Inference *in) {
    if (in->attrs->axes >> input_shape(in, 0)->rank == 0)
        return true;
    return BAD_NODE(in, "the shape %s has no axis %d", INPUT_TEXT(in, 0),
                    31 - __builtin_clz(in->attrs->axes));
}

/* Small enough that no product of a window's numbers overflows. */
enum { WINDOW_LIMIT = 1 << 20 };

static bool expect_range(const Inference *in, const char *role, int64_t found, int64_t lowest) {
    if (found >= lowest && found <= WINDOW_LIMIT)
        return true;
    return BAD_NODE(in, "%s must be from %" PRId64 " to %d, but is %" PRId64, role, lowest,
                    WINDOW_LIMIT, found);
}

bool expect_window(const Inference *in, bool negative_pads) {
    const Window *window = &in->attrs->window;
    if (window->rank < 1 || window->rank > MAX_SPATIAL_RANK)
        return FAIL(in->error, STATUS_UNSUPPORTED,
                    "a window must have 1 to %d spatial axes, but has %d", MAX_SPATIAL_RANK,
                    window->rank);
    int64_t lowest_pad = negative_pads ? -WINDOW_LIMIT : 0;
    for (int axis = 0; axis < window->rank; axis++)
        if (!expect_range(in, "a kernel's size", window->size[axis], 1) ||
            !expect_range(in, "a stride", window->stride[axis], 1) ||
            !expect_range(in, "a dilation", window->dilation[axis], 1) ||
            !expect_range(in, "a pad", window->pad_before[axis], lowest_pad) ||
            !expect_range(in, "a pad", window->pad_after[axis], lowest_pad))
            return false;
    return expect_rank(in, 0, "the picture", window->rank + 2);
}

bool window_positions(const Inference *in, int axis, int64_t overhang, Dim *positions) {
    const Window *window = &in->attrs->window;
    if (!expect_range(in, "an overhang", overhang, 0))
        return false;
    Dim length = input_shape(in, 0)->dim[1 + axis];
    int64_t padding = window->pad_before[axis] + window->pad_after[axis] + overhang;
    int64_t extent = window_extent(window, axis);
    if (dim_is_static(length) && length + padding < extent)
        return BAD_SHAPES(in,
                          "the picture is too small: spatial axis %d has length %" PRId64
                          " and %" PRId64 " of padding, but the window spans %" PRId64,
                          axis, length, padding, extent);
    Dim room = dim_add(in->sizes, length, padding - extent + window->stride[axis]);
    *positions = dim_divide(in->sizes, room, window->stride[axis]);
    return true;
}

/* An operand whose run-time size may or may not be 1 can be neither cut nor left whole. */
static bool has_unsettled_operand(const Node *node, int axis) {
    const Shape *output = &node->outputs[0].type.shape;
    for (int i = 0; i < node->input_count; i++) {
        const Shape *input = node->inputs[i] ? &node->inputs[i]->type.shape : NULL;
        if (input && input->rank == output->rank && input->dim[axis] != output->dim[axis] &&
            input->dim[axis] != 1)
            return true;
    }
    return false;
}

void rule_aligned(const Node *node, AxisRule *rule, uint32_t whole) {
    const Shape *output = &node->outputs[0].type.shape;
    for (int axis = 0; axis < output->rank; axis++) {
        if (whole >> axis & 1 || has_unsettled_operand(node, axis))
            continue;
        rule->output[axis] = axis;
        for (int i = 0; i < node->input_count && i < MAX_RULE_INPUTS; i++) {
            const Shape *input = node->inputs[i] ? &node->inputs[i]->type.shape : NULL;
            if (input && input->rank == output->rank && input->dim[axis] == output->dim[axis])
                rule->input[i][axis] = axis;
        }
    }
}

void rule_elementwise(const Node *node, AxisRule *rule) {
    rule_aligned(node, rule, 0);
}

void rule_except_axis(const Node *node, AxisRule *rule) {
    rule_aligned(node, rule, 1U << node->attrs.axis);
}

void rule_batch(const Node *node, AxisRule *rule) {
    (void)node;
    rule->input[0][0] = rule->output[0] = 0;
}

double output_elements(const Node *node) {
    return estimated_elements(&node->outputs[0].type.shape);
}

double input_elements(const Node *node) {
    return estimated_elements(&node->inputs[0]->type.shape);
}
