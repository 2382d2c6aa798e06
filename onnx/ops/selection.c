/* Operators that pick elements by their values. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

static Value *lower_nonzero(Lowering *l) {
    /* ONNX Runtime treats a scalar as a vector of one element. */
    Value *x = input(l, 0);
    if (rank_of(x) == 0)
        x = b_raise_rank(l->b, x, 1);
    return b_transpose(l->b, b_nonzero(l->b, x), (int[]){1, 0});
}

static Value *lower_compress(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    Value *condition = input(l, 1);
    require_rank(l, condition, 1, 1, "a condition");
    if (!has_attribute(l, "axis"))
        x = b_merge_axes(b, x, 0, rank_of(x));
    Attrs attrs = {.axis = axis_attribute(l, 0, rank_of(x))};
    Dim length = dim_min(l->sizes, dim_of(condition, 0), dim_of(x, attrs.axis));
    Value *kept = b_nonzero(b, b_slice_axis(b, condition, 0, 0, length));
    return b_op(b, OP_GATHER, &attrs, VALUES(x, kept));
}

static Value *lower_top_k(Lowering *l) {
    Value *x = input(l, 0);
    Attrs attrs = {.shape = shape_of(x),
                   .axis = axis_attribute(l, -1, rank_of(x)),
                   .combine = int_attribute(l, "largest", 1) ? COMBINE_MAX : COMBINE_MIN};
    attrs.shape.dim[attrs.axis] = l->opset < 10 ? required_int(l, "k") : dim_input(l, 1);
    Node *node = b_node(l->b, OP_TOP_K, &attrs, VALUES(x));
    if (l->b->failed)
        return NULL;
    set_output(l, 1, &node->outputs[1]);
    return &node->outputs[0];
}

static Value *lower_non_max_suppression(Lowering *l) {
    Builder *b = l->b;
    Value *boxes = input(l, 0);
    Value *scores = input(l, 1);
    require_rank(l, scores, 3, 3, "scores");
    Dim limit = has_input(l, 2) ? dim_max(l->sizes, dim_input(l, 2), 0) : 0;
    limit = dim_min(l->sizes, limit, dim_of(scores, 2));
    Value *overlap = has_input(l, 3) ? scalar_input(l, 3) : b_scalar(b, DTYPE_F32, 0);
    Value *least_score = has_input(l, 4) ? scalar_input(l, 4) : NULL;
    Attrs attrs = {.shape = SHAPE(dim_of(scores, 0), dim_of(scores, 1), limit),
                   .center_boxes = int_attribute(l, "center_point_box", 0) != 0};
    Value *kept = b_op(b, OP_NMS, &attrs, VALUES(boxes, scores, overlap, least_score));

    /* A row of `places` is (picture, class, rank among the kept); the box replaces the rank. */
    Value *places = b_nonzero(b, b_binary(b, FN_LESS_EQUAL, b_like(b, kept, 0), kept));
    Value *chosen = b_cast(b, b_op(b, OP_GATHER, &(Attrs){0}, VALUES(kept, places)), DTYPE_I64);
    Value *groups = b_slice_axis(b, places, 1, 0, 2);
    return b_concat(b, VALUES(groups, b_insert_axis(b, chosen, 1)), 1);
}

const Operator selection_operators[] = {
    {"Compress", 9, 2, lower_compress},
    {"NonMaxSuppression", 10, 5, lower_non_max_suppression},
    {"NonZero", 9, 1, lower_nonzero},
    {"TopK", 1, 2, lower_top_k},
    {0},
};
