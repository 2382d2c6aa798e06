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

static bool expect_like(const Inference *in, int index, const Type *type, const Type *like) {
    bool fits = type->dtype == like->dtype && type->shape.rank == like->shape.rank;
    for (int axis = 0; fits && axis < like->shape.rank; axis++)
        fits = dim_may_equal(type->shape.dim[axis], like->shape.dim[axis]);
    return fits || BAD_NODE(in, "the body takes %s %s as input %d, but would get %s %s",
                            dtype_name(like->dtype), shape_text(&like->shape).text, index,
                            dtype_name(type->dtype), shape_text(&type->shape).text);
}

static bool infer_collected(const Inference *in, int index, const Type *part) {
    if (part->shape.rank != 1)
        return BAD_NODE(in, "a loop collects vectors, not %s", shape_text(&part->shape).text);
    const Shape *settled = in->attrs->results;
    in->outputs[index] = (Type){
        .dtype = part->dtype, .shape = settled ? settled[index] : SHAPE(dim_leaf(in->sizes, true))};
    return true;
}

static bool infer_loop(const Inference *in) {
    const Graph *body = in->attrs->branch[0];
    int carried = in->attrs->carried;
    if (!body || body->input_count != in->input_count - 1 ||
        body->output_count != in->output_count + 1 || carried < 0 || carried > body->input_count ||
        carried > in->output_count)
        return BAD_NODE(in, "the body's inputs and outputs do not match the loop's");
    const Type *next = &body->outputs[0]->type;
    if (next->dtype != DTYPE_BOOL || next->shape.rank != 0)
        return BAD_NODE(in, "the body's first output must be one bool");
    bool ok =
        expect_dtype(in, 0, "the condition", DTYPE_BOOL) && expect_single(in, 0, "the condition");
    for (int i = 0; ok && i < body->input_count; i++)
        ok = expect_like(in, i, &in->inputs[1 + i], &body->inputs[i]->type);
    for (int i = 0; ok && i < carried; i++) {
        in->outputs[i] = body->inputs[i]->type;
        ok = expect_like(in, i, &body->outputs[1 + i]->type, &in->outputs[i]);
    }
    for (int i = carried; ok && i < in->output_count; i++)
        ok = infer_collected(in, i, &body->outputs[1 + i]->type);
    return ok;
}

/* Of one trip. */
static double loop_flops(const Node *node) {
    return graph_flops(node->attrs.branch[0]);
}

const Descriptor loop_descriptor = {
    .name = "loop",
    .summary = "repeats a subgraph while a condition holds",
    .required_inputs = 1,
    .input_count = ANY_COUNT,
    .output_count = ANY_COUNT,
    .flags = OP_IS_NOT_FROZEN,
    .fields = FIELDS(FIELD("body", FIELD_GRAPH, branch[0]), FIELD("carried", FIELD_INT, carried)),
    .infer = infer_loop,
    .flops = loop_flops,
};
