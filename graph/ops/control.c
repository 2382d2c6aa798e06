/* Operators with subgraphs. */
#include "graph/ops/common.h"

static bool expect_captures(const Inference *in, const Graph *branch) {
    if (branch->input_count != in->input_count - 1 || branch->output_count != in->output_count)
        return BAD_NODE(in, "a branch has %d inputs and %d outputs instead of %d and %d",
                        branch->input_count, branch->output_count, in->input_count - 1,
                        in->output_count);
    for (int i = 0; i < branch->input_count; i++) {
        const Type *type = &branch->inputs[i]->type;
        if (!expect_dtype(in, 1 + i, "a capture", type->dtype) ||
            !expect_shape(in, 1 + i, "a capture", &type->shape))
            return false;
    }
    return true;
}

static bool mentions_size(const Shape *shape, Dim dim) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dim[axis] == dim)
            return true;
    return false;
}

/* Whether the dimension has its value before the branch runs. */
static bool known_outside(const Inference *in, Dim dim) {
    bool known = dim_is_static(dim);
    for (int i = 0; !known && i < in->input_count; i++)
        known = mentions_size(input_shape(in, i), dim);
    return known;
}

/* Once a node exists its leaves are settled: it comes with them in attrs.results. */
static bool infer_result(const Inference *in, int index, const Type *a, const Type *b) {
    if (a->dtype != b->dtype || a->shape.rank != b->shape.rank)
        return FAIL(in->error, a->dtype != b->dtype ? STATUS_BAD_MODEL : STATUS_UNSUPPORTED,
                    "the branches give %s %s and %s %s as output %d; they must agree in type and "
                    "rank",
                    dtype_name(a->dtype), shape_text(&a->shape).text, dtype_name(b->dtype),
                    shape_text(&b->shape).text, index);
    Type *result = &in->outputs[index];
    *result = *a;
    for (int axis = 0; axis < a->shape.rank; axis++) {
        Dim dim = a->shape.dim[axis];
        if (in->attrs->results)
            result->shape.dim[axis] = in->attrs->results[index].dim[axis];
        else if (dim != b->shape.dim[axis] || !known_outside(in, dim))
            result->shape.dim[axis] = dim_leaf(in->sizes, true);
    }
    return true;
}

static bool infer_if(const Inference *in) {
    const Graph *first = in->attrs->branch[0];
    const Graph *second = in->attrs->branch[1];
    if (!first || !second)
        return BAD_NODE(in, "it needs two branches");
    if (first->failure && second->failure)
        return BAD_SHAPES(in, "%s", first->failure);
    /* A branch that cannot run has no say in the results. */
    first = first->failure ? second : first;
    second = second->failure ? first : second;
    if (!expect_dtype(in, 0, "the condition", DTYPE_BOOL) ||
        !expect_single(in, 0, "the condition") || !expect_captures(in, first) ||
        !expect_captures(in, second))
        return false;
    for (int i = 0; i < in->output_count; i++)
        if (!infer_result(in, i, &first->outputs[i]->type, &second->outputs[i]->type))
            return false;
    return true;
}

static double graph_flops(const Graph *graph) {
    double flops = 0;
    for (int i = 0; i < graph->node_count; i++)
        flops += node_flops(graph->nodes[i]);
    return flops;
}

static double if_flops(const Node *node) {
    return (graph_flops(node->attrs.branch[0]) + graph_flops(node->attrs.branch[1])) / 2;
}

const Descriptor if_descriptor = {
    .name = "if",
    .summary = "runs one of two subgraphs",
    .required_inputs = 1,
    .input_count = ANY_COUNT,
    .output_count = ANY_COUNT,
    .flags = OP_IS_NOT_FROZEN,
    .fields = FIELDS(FIELD("then", FIELD_GRAPH, branch[0]), FIELD("else", FIELD_GRAPH, branch[1])),
    .infer = infer_if,
    .flops = if_flops,
};
