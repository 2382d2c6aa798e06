/* A transpose is not carried out where it stands. It becomes a note that its result is stored in
 * another axis order, and operators that can work in any order pass the note on. Data moves only
 * where an operator needs an order that its operand is not in. Convolutions are lowered between two
 * transposes, so a network of them ends up channels-last throughout. */
#include "graph/descriptor.h"
#include "passes/axis_order.h"
#include "passes/match.h"
#include "passes/rewrite.h"

typedef struct {
    Value *value;
    AxisOrder order;
    Origins origins; /* of the transposes that it stands in for */
} Stored;

typedef struct {
    Rewriter rw;
    Stored *stored;    /* by old value */
    AxisOrder *wanted; /* by old value: the order that suits its first consumer */
} Layout;

static AxisOrder wanted_by(const Layout *layout, const Node *node, const Value *input) {
    AxisOrder order = plain_order(rank_of(input));
    if (node->output_count != 1)
        return order;
    const AxisOrder *result = &layout->wanted[node->outputs->id];
    if (node->op == OP_TRANSPOSE)
        return order_before_transpose(result, node->attrs.perm);
    if (node->op == OP_RESHAPE)
        order_after_reshape(result, &node->attrs.shape, &input->type.shape, &order);
    return follows_any_order(node) && result->rank == order.rank ? *result : order;
}

/* It observes a tensor as a whole, and leaves the choice to the other readers. */
static bool ignores_order(const Node *node) {
    return node->op == OP_HISTOGRAM ||
           (node->op == OP_REDUCE && node->attrs.axes + 1 == 1U << rank_of(node->outputs));
}

static void find_wanted_orders(Layout *layout) {
    const Graph *graph = layout->rw.old;
    for (int i = 0; i < graph->node_count; i++)
        for (int j = 0; j < graph->nodes[i]->output_count; j++) {
            const Value *value = &graph->nodes[i]->outputs[j];
            layout->wanted[value->id] = plain_order(rank_of(value));
        }
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const Node *node = graph->nodes[i];
        for (int j = 0; j < node->input_count; j++)
            if (node->inputs[j] && !node->inputs[j]->frozen && !ignores_order(node))
                layout->wanted[node->inputs[j]->id] = wanted_by(layout, node, node->inputs[j]);
    }
}

static Value *in_order(Layout *layout, const Value *old, const AxisOrder *order) {
    const Stored *stored = old ? &layout->stored[old->id] : NULL;
    if (!stored || order_equal(&stored->order, order))
        return stored ? stored->value : NULL;
    Builder *b = &layout->rw.b;
    Origins origins = b->origins;
    int perm[MAX_RANK];
    order_change(&stored->order, order, perm);
    b->origins = stored->origins.count ? stored->origins : origins;
    Value *value =
        is_single_constant(stored->value) ? stored->value : b_transpose(b, stored->value, perm);
    b->origins = origins;
    return value;
}

static Value *in_plain_order(Layout *layout, const Value *old) {
    AxisOrder plain = plain_order(old ? rank_of(old) : 0);
    return in_order(layout, old, &plain);
}

static bool is_vector(const Value *value) {
    int long_axes = 0;
    for (int axis = 0; axis < rank_of(value); axis++)
        long_axes += dim_of(value, axis) != 1;
    return long_axes <= 1;
}

/* Whether an operand takes part in the choice. Frozen ones are transposed ahead of the run, and in
 * training a bias or a gain, which is the same in any order, must not break a tie either. */
static bool costs_to_move(const Layout *layout, const Value *operand, int rank) {
    return operand && !operand->frozen && rank_of(operand) == rank &&
           !(layout->rw.options->has_variables && is_vector(operand));
}

static double elements_moved(const Layout *layout, const Node *node, const AxisOrder *order) {
    const Value *output = node->outputs;
    double moved = 0;
    if (!order_equal(&layout->wanted[output->id], order))
        moved += estimated_elements(&output->type.shape);
    for (int i = 0; i < node->input_count; i++)
        if (costs_to_move(layout, node->inputs[i], order->rank) &&
            !order_equal(&layout->stored[node->inputs[i]->id].order, order))
            moved += estimated_elements(&node->inputs[i]->type.shape);
    return moved;
}

/* A tie goes to an operand's order, which keeps an activation next to its convolution. */
static AxisOrder cheapest_order(const Layout *layout, const Node *node) {
    AxisOrder best = layout->wanted[node->outputs->id];
    double least = elements_moved(layout, node, &best);
    for (int i = (int)min_int(node->input_count, MAX_MAP_INPUTS) - 1; i >= 0; i--) {
        if (!costs_to_move(layout, node->inputs[i], best.rank))
            continue;
        const AxisOrder *order = &layout->stored[node->inputs[i]->id].order;
        double moved = elements_moved(layout, node, order);
        if (moved <= least) {
            best = *order;
            least = moved;
        }
    }
    return best;
}

static Stored follow_operands(Layout *layout, const Node *node) {
    Stored result = {.order = cheapest_order(layout, node)};
    Value **inputs = REWRITER_NEW(&layout->rw, Value *, node->input_count);
    for (int i = 0; inputs && i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        bool aligned = input && rank_of(input) == result.order.rank;
        inputs[i] =
            aligned ? in_order(layout, input, &result.order) : in_plain_order(layout, input);
    }
    Attrs attrs = attrs_in_order(node, &result.order);
    result.value = b_op(&layout->rw.b, node->op, &attrs, inputs, node->input_count);
    return result;
}

/* A matmul reads a transposed operand as it is. With one matrix for all rows, it also does not mind
 * the order of those rows. */
static Stored follow_matmul(Layout *layout, const Node *node) {
    Attrs attrs = node->attrs;
    Stored result = {.order = plain_order(rank_of(node->outputs))};
    bool *transposed[] = {&attrs.matmul.transpose_a, &attrs.matmul.transpose_b};
    Value *inputs[2];
    for (int i = 0; i < 2; i++) {
        const Stored *operand = &layout->stored[node->inputs[i]->id];
        int last = operand->order.rank - 1;
        inputs[i] = operand->value;
        if (swaps_last_axes(operand->order.position, last + 1))
            *transposed[i] = !*transposed[i];
        else if (i == 0 && rank_of(node->inputs[1]) == 2 && !*transposed[0] &&
                 operand->order.position[last] == last)
            result.order = operand->order;
        else
            inputs[i] = in_plain_order(layout, node->inputs[i]);
    }
    result.value = b_op(&layout->rw.b, OP_MATMUL, &attrs, inputs, COUNT_OF(inputs));
    return result;
}

/* Its value is null if the node needs its operands in the plain order. */
static Stored lay_out(Layout *layout, const Node *node) {
    Stored result = {0};
    if (node->input_count == 0 || node->output_count != 1)
        return result;
    const Stored *first = &layout->stored[node->inputs[0]->id];
    if (node->op == OP_TRANSPOSE)
        return (Stored){first->value, order_after_transpose(&first->order, node->attrs.perm),
                        node->origins};
    if (node->op == OP_RESHAPE && order_after_reshape(&first->order, &node->inputs[0]->type.shape,
                                                      &node->attrs.shape, &result.order)) {
        Shape shape = stored_shape(&node->attrs.shape, &result.order);
        result.value = b_reshape(&layout->rw.b, first->value, shape);
        return result;
    }
    if (node->op == OP_MATMUL && !node->inputs[INPUT_BIAS] && !node->inputs[INPUT_RESIDUAL])
        return follow_matmul(layout, node);
    if (node->op == OP_HISTOGRAM) {
        Value *limit = in_plain_order(layout, node->inputs[1]);
        return (Stored){b_op(&layout->rw.b, node->op, &node->attrs, VALUES(first->value, limit)),
                        plain_order(1)};
    }
    return follows_any_order(node) ? follow_operands(layout, node) : result;
}

static void visit(Layout *layout, const Node *node) {
    Rewriter *rw = &layout->rw;
    rewriter_enter(rw, node);
    Stored result = lay_out(layout, node);
    if (result.value) {
        layout->stored[node->outputs->id] = result;
        return;
    }
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            rw->values[node->inputs[i]->id] = in_plain_order(layout, node->inputs[i]);
    rewrite_node(rw, node, NULL);
    for (int i = 0; i < node->output_count; i++) {
        const Value *output = &node->outputs[i];
        layout->stored[output->id] = (Stored){new_value(rw, output), plain_order(rank_of(output))};
    }
}

Graph *choose_layout(const Graph *graph, const PassOptions *options, Error *error) {
    Layout layout;
    Rewriter *rw = &layout.rw;
    rewriter_start(rw, graph, options, choose_layout, error);
    layout.stored = REWRITER_NEW(rw, Stored, graph->value_count);
    layout.wanted = REWRITER_NEW(rw, AxisOrder, graph->value_count);
    if (!rw->b.failed)
        find_wanted_orders(&layout);
    for (int i = 0; i < graph->node_count && !rw->b.failed; i++)
        visit(&layout, graph->nodes[i]);
    for (int i = 0; i < graph->output_count && !rw->b.failed; i++) {
        rw->b.origins = (Origins){0};
        b_output(&rw->b, in_plain_order(&layout, graph->outputs[i]));
    }
    return rewriter_finish(rw);
}
