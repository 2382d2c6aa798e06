/* Exporters make constants as large as the batch: a row that is expanded for each sample and then
 * looked up, or indices that count through all the samples. Each piece of a batch would have to
 * keep its own part of those, and would differ from the others for no reason. */
#include "graph/descriptor.h"
#include "passes/match.h"
#include "passes/rewrite.h"

/* Indices are computed for each new shape in order to look at them. */
enum { MAX_INSPECTED_INDICES = 1 << 22 };

static bool repeats_along(const Value *value, int axis) {
    const Node *broadcast = made_by(value, OP_BROADCAST);
    return broadcast && dim_of(broadcast->inputs[0], axis) == 1;
}

/* The first of each repetition along a mask of axes. */
static Value *narrowed(Builder *b, Value *value, uint32_t axes) {
    if (!axes)
        return value;
    Shape shape = shape_of(value);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = axes >> axis & 1 ? 1 : shape.dim[axis];
    return b_broadcast(b, value->node->inputs[0], shape);
}

/* A reshape has no axis rule, so each axis that it leaves as it is gets a label here. */
static void label_axes(const Node *node, AxisRule *rule) {
    node_axis_rule(node, rule);
    if (node->op != OP_RESHAPE)
        return;
    const Shape *from = &node->inputs[0]->type.shape, *to = &node->attrs.shape;
    for (int a = 0; a < from->rank; a++)
        for (int b = 0; b < to->rank; b++)
            if (from->dim[a] > 1 && from->dim[a] == to->dim[b] &&
                shape_span(from, 0, a) == shape_span(to, 0, b))
                rule->input[0][a] = rule->output[b] = b;
}

/* The mask of the input's axes that have the label. */
static uint32_t axes_with(const AxisRule *rule, const Node *node, int input, int label) {
    uint32_t axes = 0;
    for (int axis = 0; node->inputs[input] && axis < rank_of(node->inputs[input]); axis++)
        axes |= (uint32_t)(rule_input(rule, input)[axis] == label) << axis;
    return axes;
}

static bool inputs_repeat(const Rewriter *rw, const Node *node, const AxisRule *rule, int label) {
    bool any = false;
    for (int i = 0; i < node->input_count; i++) {
        for (uint32_t axes = axes_with(rule, node, i, label); axes; axes &= axes - 1) {
            if (!repeats_along(new_input(rw, node, i), __builtin_ctz(axes)))
                return false;
            any = true;
        }
    }
    return any;
}

/* Where its inputs only repeat themselves a node is computed once, and its result is repeated. */
static Value *broadcast_afterwards(Rewriter *rw, const Node *node) {
    AxisRule rule;
    label_axes(node, &rule);
    Attrs attrs = node->attrs;
    uint32_t *axes = REWRITER_NEW(rw, uint32_t, node->input_count);
    bool narrows = false;
    for (int axis = 0; axes && axis < rank_of(node->outputs); axis++) {
        int label = rule.output[axis];
        if (label == AXIS_WHOLE || dim_of(node->outputs, axis) < 2 ||
            !inputs_repeat(rw, node, &rule, label))
            continue;
        narrows = true;
        if (op_descriptor(node->op)->flags & OP_IS_SHAPED)
            attrs.shape.dim[axis] = 1;
        for (int i = 0; i < node->input_count; i++)
            axes[i] |= axes_with(&rule, node, i, label);
    }
    Value **inputs = narrows ? REWRITER_NEW(rw, Value *, node->input_count) : NULL;
    if (!inputs)
        return NULL;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = narrowed(&rw->b, new_input(rw, node, i), axes[i]);
    Value *once = b_op(&rw->b, node->op, &attrs, inputs, node->input_count);
    return b_broadcast(&rw->b, once, shape_of(node->outputs));
}

/* A gather of every row in order, as in mask[arange(batch), arange(length)]. */
static Value *reshape_for_gather(Rewriter *rw, const Node *node) {
    Value *data = new_input(rw, node, 0), *indices = new_input(rw, node, 1);
    if (!indices->frozen || node->attrs.batch_axes != 0 || node_has_sizes(node))
        return NULL;
    const Shape *shape = &data->type.shape;
    int first = node->attrs.axis, width = (int)dim_of(indices, -1);
    int64_t rows = shape_span(shape, first, first + width);
    if (rows == 0 || width == 0 || rows * width != shape_elements(&indices->type.shape) ||
        rows * width > MAX_INSPECTED_INDICES)
        return NULL;
    const int64_t *index = b_known(&rw->b, indices);
    for (int64_t row = 0; index && row < rows; row++) {
        int64_t rest = row;
        for (int column = width - 1; column >= 0; column--) {
            if (index[row * width + column] != rest % shape->dim[first + column])
                return NULL;
            rest /= shape->dim[first + column];
        }
    }
    return index ? b_reshape(&rw->b, data, shape_of(node->outputs)) : NULL;
}

static Value *narrow_node(Rewriter *rw, const Node *node) {
    if (!node->outputs->frozen)
        return node->op == OP_GATHER ? reshape_for_gather(rw, node) : NULL;
    return node->op == OP_BROADCAST ? NULL : broadcast_afterwards(rw, node);
}

/* Branches are only copied: a constant that cannot be computed must not fail unless it is needed.
 */
Graph *narrow_constants(const Graph *graph, const PassOptions *options, Error *error) {
    return rewrite(graph, options, copy_graph, narrow_node, error);
}
