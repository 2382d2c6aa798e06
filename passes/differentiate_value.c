/* Differentiation inside a graph that is still being built. */
#include "passes/backward.h"
#include "passes/differentiate.h"

void differentiate_value(Builder *b, Value *y, Value *const *xs, int count, Value **gradients) {
    if (b->failed)
        return;
    /* The rules build on the caller's builder. The rewriter only lends its scratch memory. */
    const PassOptions options = {0};
    Backward back = {.b = b, .node_count = b->graph->node_count};
    rewriter_start(&back.rw, b->graph, &options, copy_graph, b->error);
    back.adjoints = REWRITER_NEW(&back.rw, Adjoint, b->graph->value_count);
    Origins origins = b->origins;
    if (back.adjoints) {
        for (int i = 0; i < count; i++)
            adjoint_of(&back, xs[i])->is_active = true;
        trace_activity(&back);
        give_gradient(&back, y, b_filled(b, dtype_of(y), shape_of(y), 1));
        sweep_backward(&back);
        b->origins = origins;
        for (int i = 0; i < count; i++) {
            Value *g = total_gradient(&back, xs[i]);
            gradients[i] = g ? g : zeros_like(b, xs[i]);
        }
    }
    b->failed |= back.rw.b.failed;
    graph_free(rewriter_finish(&back.rw));
}
