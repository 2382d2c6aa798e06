/* The gradient of an `if` is a second `if` on the same condition. Its branches take the captures
 * and then the gradients by the results, compute the forward branch again, and give the gradients
 * by the captures that want one. */
#include "passes/backward.h"

static Value *capture(const Node *node, int index) {
    return node->inputs[1 + index];
}

static void sweep_branch(Backward *inner, Backward *outer, const Node *node) {
    Builder *b = inner->b;
    const Graph *forward = inner->rw.old;
    for (int i = 0; i < forward->input_count; i++) {
        Adjoint *adjoint = adjoint_of(inner, b->graph->inputs[i]);
        adjoint->is_active = wants_gradient(outer, capture(node, i));
        adjoint->follows_input = adjoint_of(outer, capture(node, i))->follows_input;
    }
    trace_activity(inner);
    b->origins = outer->b->origins;
    for (int i = 0; i < node->output_count; i++) {
        const Value *g = total_gradient(outer, &node->outputs[i]);
        const Value *result = new_value(&inner->rw, forward->outputs[i]);
        if (g)
            give_gradient(
                inner, result,
                b_reshape(b, b_input(b, NULL, dtype_of(g), shape_of(g)), shape_of(result)));
    }
    sweep_backward(inner);
    b->origins = outer->b->origins;
    for (int i = 0; i < forward->input_count && !b->failed; i++) {
        if (!wants_gradient(outer, capture(node, i)))
            continue;
        Value *g = total_gradient(inner, b->graph->inputs[i]);
        b_output(b, g ? g : zeros_like(b, b->graph->inputs[i]));
    }
}

static Graph *backward_branch(Backward *outer, const Node *node, const Graph *forward) {
    Backward inner;
    backward_start(&inner, forward, outer->rw.options, outer->b->error);
    if (!inner.b->failed && !forward->failure)
        sweep_branch(&inner, outer, node);
    Graph *graph = rewriter_finish(&inner.rw);
    outer->b->failed |= !graph;
    return graph;
}

/* A loop's run-time sizes change with each trip, so a second copy of it cannot share them. */
static const Node *find_loop(const Node *node) {
    const Node *found = node->op == OP_LOOP ? node : NULL;
    for (int i = 0; i < node_graph_count(node); i++)
        for (int j = 0; !found && j < node->attrs.branch[i]->node_count; j++)
            found = find_loop(node->attrs.branch[i]->nodes[j]);
    return found;
}

void loop_gradient(Backward *back, const Node *node, Value *g) {
    (void)node, (void)g;
    b_fail(back->b, STATUS_UNSUPPORTED,
           "a loop has a gradient only if it is unrolled, and this one makes too many trips or "
           "learns their number only during the run; freeze the weights in and before it");
}

void branch_gradient(Backward *back, const Node *node, Value *g) {
    const Node *loop = find_loop(node);
    if (loop) {
        loop_gradient(back, loop, g);
        (void)fail_at_node(back->b->error, loop);
        return;
    }
    Value **inputs = REWRITER_NEW(&back->rw, Value *, node->input_count + node->output_count);
    if (!inputs)
        return;
    int count = 0;
    for (; count < node->input_count; count++)
        inputs[count] = node->inputs[count];
    for (int i = 0; i < node->output_count; i++)
        if (total_gradient(back, &node->outputs[i]))
            inputs[count++] = total_gradient(back, &node->outputs[i]);
    Attrs attrs = {0};
    for (int i = 0; i < node_graph_count(node) && !back->b->failed; i++)
        attrs.branch[i] = backward_branch(back, node, node->attrs.branch[i]);
    Node *adjoint = b_node(back->b, OP_IF, &attrs, inputs, count);
    for (int i = 0, given = 0; i < node->input_count - 1 && !back->b->failed; i++)
        if (wants_gradient(back, capture(node, i)))
            give_gradient(back, capture(node, i), &adjoint->outputs[given++]);
}
