#include "passes/rewrite.h"

void *rewriter_allocate(Rewriter *rw, int count, size_t size) {
    void *memory = rw->b.failed ? NULL : arena_array(&rw->scratch, (size_t)count, size);
    if (!memory)
        b_fail_memory(&rw->b);
    return memory;
}

void rewriter_start(Rewriter *rw, const Graph *graph, const PassOptions *options, Pass *pass,
                    Error *error) {
    *rw = (Rewriter){.old = graph, .options = options, .pass = pass};
    builder_start(&rw->b, graph->unit, error);
    rw->b.share = true;
    rw->values = REWRITER_NEW(rw, Value *, graph->value_count);
    if (!rw->b.failed) {
        rw->b.graph->failure = graph->failure;
        rw->b.graph->samples = graph->samples;
    }
}

void rewriter_enter(Rewriter *rw, const Node *node) {
    rw->b.device = node->device;
    rw->b.state = node->state;
    rw->b.origins = node->origins;
}

Node *rewriter_copy(Rewriter *rw, const Node *node, Value *const *inputs) {
    Node *copy = b_copy(&rw->b, node, inputs);
    for (int i = 0; i < node_graph_count(node) && !rw->b.failed; i++) {
        Graph *branch = rw->pass(node->attrs.branch[i], rw->options, rw->b.error);
        rw->b.failed = !branch;
        copy->attrs.branch[i] = branch;
    }
    return copy;
}

Value *rebuild_as(Rewriter *rw, const Node *node, Value *const *inputs, DType dtype) {
    Attrs attrs = node->attrs;
    Instruction *instruction =
        node->op == OP_MAP ? b_allocate(&rw->b, 1, sizeof *instruction) : NULL;
    if (instruction) {
        *instruction = *attrs.program.code;
        instruction->dtype = dtype;
        attrs.program.code = instruction;
    }
    return b_op(&rw->b, node->op, &attrs, inputs, node->input_count);
}

static void copy_node(Rewriter *rw, const Node *node) {
    Value **inputs = REWRITER_NEW(rw, Value *, node->input_count);
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = new_input(rw, node, i);
    /* Hashing is a third of what a copy costs, so finding repeats among copies is left to one pass.
     */
    bool shares = rw->b.share;
    rw->b.share = shares && rw->pass == simplify;
    Node *copy = rewriter_copy(rw, node, inputs);
    rw->b.share = shares;
    for (int i = 0; i < node->output_count && !rw->b.failed; i++)
        rw->values[node->outputs[i].id] = &copy->outputs[i];
}

void rewrite_node(Rewriter *rw, const Node *node, Rule *rule) {
    rewriter_enter(rw, node);
    Value *replacement =
        rule && node->output_count == 1 && !is_control(node->op) ? rule(rw, node) : NULL;
    if (replacement) {
        rw->values[node->outputs->id] = replacement;
        if (!replacement->name)
            replacement->name = node->outputs->name;
    } else {
        rewriter_enter(rw, node);
        copy_node(rw, node);
    }
    if (rw->b.failed && rw->b.error->status != STATUS_NO_MEMORY)
        (void)fail_at_node(rw->b.error, node);
}

void rewriter_add_outputs(Rewriter *rw) {
    for (int i = 0; i < rw->old->output_count && !rw->b.failed; i++)
        b_output(&rw->b, new_value(rw, rw->old->outputs[i]));
}

Graph *rewriter_finish(Rewriter *rw) {
    arena_release(&rw->scratch);
    Graph *graph = builder_finish(&rw->b);
    return graph && remove_dead_code(graph, rw->b.error) ? graph : NULL;
}

Graph *rewrite(const Graph *graph, const PassOptions *options, Pass *pass, Rule *rule,
               Error *error) {
    Rewriter rw;
    rewriter_start(&rw, graph, options, pass, error);
    for (int i = 0; i < graph->node_count && !rw.b.failed; i++)
        rewrite_node(&rw, graph->nodes[i], rule);
    rewriter_add_outputs(&rw);
    return rewriter_finish(&rw);
}

void move_subgraphs(const Node *node) {
    for (int i = 0; i < node_graph_count(node); i++) {
        const Graph *graph = node->attrs.branch[i];
        for (int j = 0; j < graph->node_count; j++) {
            graph->nodes[j]->device = node->device;
            graph->nodes[j]->state = node->state;
            move_subgraphs(graph->nodes[j]);
        }
    }
}

Graph *copy_graph(const Graph *graph, const PassOptions *options, Error *error) {
    return rewrite(graph, options, copy_graph, NULL, error);
}

void credit_first(Rewriter *rw, const Node *node) {
    rw->b.origins = origins_join(rw->b.unit, node->origins, rw->b.origins);
}

void credit_last(Rewriter *rw, const Node *node) {
    rw->b.origins = origins_join(rw->b.unit, rw->b.origins, node->origins);
}
