/* Reverse mode: the forward pass is copied, and each node's rule then appends the nodes that carry
 * the gradient from its result to its inputs. */
#include "passes/differentiate.h"

#include "passes/backward.h"

GradientRule *gradient_rule(Op op) {
    static GradientRule *const rules[OP_END] = {
        [OP_MAP] = map_gradient,
        [OP_RESHAPE] = reshape_gradient,
        [OP_TRANSPOSE] = transpose_gradient,
        [OP_SLICE] = slice_gradient,
        [OP_BROADCAST] = broadcast_gradient,
        [OP_CONCAT] = concat_gradient,
        [OP_PAD] = pad_gradient,
        [OP_GATHER] = gather_gradient,
        [OP_SCATTER] = scatter_gradient,
        [OP_GATHER_ELEMENTS] = gather_elements_gradient,
        [OP_SCATTER_ELEMENTS] = scatter_gradient,
        [OP_REDUCE] = reduce_gradient,
        [OP_SCAN] = scan_gradient,
        [OP_TOP_K] = top_k_gradient,
        [OP_MATMUL] = matmul_gradient,
        [OP_CONV] = conv_gradient,
        [OP_CONV_TRANSPOSE] = conv_transpose_gradient,
        [OP_POOL] = pool_gradient,
        [OP_RESIZE] = resize_gradient,
        [OP_GRID_SAMPLE] = grid_sample_gradient,
        [OP_ROI_ALIGN] = roi_align_gradient,
        [OP_SOFTMAX] = softmax_gradient,
        [OP_NORMALIZE] = normalize_gradient,
        [OP_ATTENTION] = attention_gradient,
        [OP_IF] = branch_gradient,
        [OP_LOOP] = loop_gradient,
    };
    return rules[op];
}

/* With one read of each variable, its gradient is that by one value. */
static Value *share_variable(Rewriter *rw, const Node *node) {
    return node->op == OP_VARIABLE ? b_copy(&rw->b, node, NULL)->outputs : NULL;
}

void backward_start(Backward *back, const Graph *graph, const PassOptions *options, Error *error) {
    *back = (Backward){.b = &back->rw.b};
    rewriter_start(&back->rw, graph, options, copy_graph, error);
    for (int i = 0; i < graph->node_count && !back->b->failed; i++)
        rewrite_node(&back->rw, graph->nodes[i], share_variable);
    if (back->b->failed)
        return;
    back->node_count = back->b->graph->node_count;
    back->adjoints = REWRITER_NEW(&back->rw, Adjoint, back->b->graph->value_count);
}

void trace_activity(Backward *back) {
    for (int n = 0; n < back->node_count; n++) {
        const Node *node = back->b->graph->nodes[n];
        bool is_active = false, follows_input = false;
        for (int i = 0; i < node->input_count; i++) {
            const Value *input = node->inputs[i];
            is_active |= input && adjoint_of(back, input)->is_active;
            follows_input |= input && adjoint_of(back, input)->follows_input;
        }
        for (int i = 0; i < node->output_count; i++) {
            const Value *output = &node->outputs[i];
            bool carries = dtype_is(dtype_of(output), FAMILY_FLOAT) || quantizer_behind(output);
            adjoint_of(back, output)->is_active |= is_active && carries;
            adjoint_of(back, output)->follows_input |= follows_input;
        }
    }
}

static bool is_active(const Backward *back, const Node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (adjoint_of(back, &node->outputs[i])->is_active)
            return true;
    return false;
}

static void store_gradient(Builder *b, const Variable *variable, Value *g) {
    const Tensor *type = &variable->gradient->initial.tensor;
    b->origins = g ? g->node->origins : (Origins){0};
    b->origins.backward = true;
    g = g ? b_cast(b, g, type->dtype) : b_filled(b, type->dtype, type->shape, 0);
    b_node(b, OP_STORE, &(Attrs){.variable = variable->gradient}, VALUES(g));
}

static void pass_on_untaken(Backward *back, const Node *node) {
    Fn fn = function_of(node->outputs);
    bool chooses = fn == FN_WHERE || fn == FN_MIN || fn == FN_MAX;
    bool keeps_zeros = node->op == OP_MAP || node->op == OP_REDUCE || is_movement(node->op);
    if (!chooses && !(keeps_zeros && adjoint_of(back, node->outputs)->may_be_untaken))
        return;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            adjoint_of(back, node->inputs[i])->may_be_untaken = true;
}

static void differentiate_node(Backward *back, const Node *node) {
    Builder *b = back->b;
    b->origins = node->origins;
    b->origins.backward = true;
    Value *g = NULL;
    for (int i = 0; i < node->output_count && !g; i++)
        g = total_gradient(back, &node->outputs[i]);
    if (node->op == OP_VARIABLE) {
        store_gradient(b, node->attrs.variable, g);
    } else if (g && gradient_rule(node->op)) {
        gradient_rule(node->op)(back, node, g);
        pass_on_untaken(back, node);
    } else if (g && node->op != OP_INPUT && node->op != OP_PARAMETER) {
        b_fail(b, STATUS_UNSUPPORTED, "%s has no gradient; freeze the weights before it",
               op_name(node->op));
    }
    if (b->failed && b->error->status != STATUS_NO_MEMORY)
        (void)fail_at_node(b->error, node);
}

enum { DONE = -1 };

/* Weights, and the work on them alone, may stand anywhere before their readers. They are visited
 * right after the last of those, so that a gradient can leave while the backward pass goes on. */
static void visit_with_weights(Backward *back, const Node *first, int *readers, const Node **due) {
    int count = 0;
    due[count++] = first;
    while (count > 0 && !back->b->failed) {
        const Node *node = due[--count];
        readers[node->id] = DONE;
        differentiate_node(back, node);
        for (int i = 0; i < node->input_count; i++) {
            const Value *input = node->inputs[i];
            if (input && --readers[input->node->id] == 0 && is_active(back, input->node) &&
                !adjoint_of(back, input)->follows_input)
                due[count++] = input->node;
        }
    }
}

void sweep_backward(Backward *back) {
    int *readers = REWRITER_NEW(&back->rw, int, back->node_count); /* active, and yet to come */
    const Node **due = REWRITER_NEW(&back->rw, const Node *, back->node_count);
    if (!readers || !due)
        return;
    const Graph *graph = back->b->graph;
    for (int n = 0; n < back->node_count; n++) {
        const Node *node = graph->nodes[n];
        int count = is_active(back, node) ? node->input_count : 0;
        for (int i = 0; i < count; i++)
            if (node->inputs[i])
                readers[node->inputs[i]->node->id]++;
    }
    for (int n = back->node_count - 1; n >= 0 && !back->b->failed; n--)
        if (readers[n] != DONE && is_active(back, graph->nodes[n]))
            visit_with_weights(back, graph->nodes[n], readers, due);
}

/* `is_read` has an entry for each trained variable. */
static void mark_sources(Backward *back, bool *is_read) {
    const PassOptions *options = back->rw.options;
    for (int n = 0; n < back->node_count; n++) {
        const Node *node = back->b->graph->nodes[n];
        if (node->op == OP_INPUT)
            adjoint_of(back, node->outputs)->follows_input = true;
        for (int i = 0; node->op == OP_VARIABLE && i < options->trained_count; i++)
            if (options->trained[i] == node->attrs.variable)
                is_read[i] = adjoint_of(back, node->outputs)->is_active = true;
    }
}

static void seed_loss(Backward *back) {
    Builder *b = back->b;
    const Graph *old = back->rw.old;
    const Value *loss = old->output_count > 0 ? new_value(&back->rw, old->outputs[0]) : NULL;
    if (!loss) {
        b_fail(b, STATUS_BAD_MODEL, "expected the loss as the first output, found no output");
    } else if (!is_single(loss) || !dtype_is(dtype_of(loss), FAMILY_FLOAT)) {
        b_fail(b, STATUS_BAD_MODEL, "expected the loss \"%s\" to be one float, found %s %s",
               loss->name ? loss->name : "", dtype_name(dtype_of(loss)),
               shape_text(&loss->type.shape).text);
    } else {
        b->origins = loss->node->origins;
        b->origins.backward = true;
        give_gradient(back, loss, b_filled(b, dtype_of(loss), shape_of(loss), 1));
    }
}

Graph *differentiate(const Graph *graph, const PassOptions *options, Error *error) {
    Backward back;
    backward_start(&back, graph, options, error);
    bool *is_read = REWRITER_NEW(&back.rw, bool, options->trained_count);
    if (is_read) {
        mark_sources(&back, is_read);
        trace_activity(&back);
        seed_loss(&back);
        sweep_backward(&back);
        for (int i = 0; i < options->trained_count; i++)
            if (!is_read[i])
                store_gradient(back.b, options->trained[i], NULL);
    }
    rewriter_add_outputs(&back.rw);
    return rewriter_finish(&back.rw);
}
