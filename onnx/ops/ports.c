/* weft's own operators between a sequence or an optional and the two tensors in which it enters or
 * leaves a run: its elements and its layout (api/compound_ports.h). */
#include "onnx/formulas.h"
#include "onnx/operators.h"
#include "onnx/sequences.h"

/* Gives the item whose rank is at `*at` in the layout, and advances both positions past it. */
static Value *unpack_item(Lowering *l, const int64_t *layout, int64_t end, int64_t *at,
                          Dim *first) {
    int64_t rank = layout[(*at)++];
    if (!REQUIRE_SHAPE(l, rank >= 0 && rank <= MAX_RANK && rank <= end - *at, "the layout is bad"))
        return NULL;
    Shape shape = {(int)rank};
    for (int axis = 0; axis < rank; axis++)
        shape.dim[axis] = dim_clamp(layout[(*at)++]);
    Dim count = dim_span(l->sizes, &shape, 0, shape.rank);
    Value *elements = b_slice_axis(l->b, input(l, 0), 0, *first, count);
    *first = dim_add(l->sizes, *first, count);
    return b_reshape(l->b, elements, shape);
}

static Value *lower_unpack(Lowering *l) {
    Value *described = input(l, 1);
    const int64_t *layout = b_known(l->b, described);
    int64_t end = dim_of(described, 0);
    if (!REQUIRE_SUPPORT(l, layout, "it takes the shapes of the items") ||
        !REQUIRE(l, dtype_of(described) == DTYPE_I64 && rank_of(described) == 1 && end > 0,
                 "the layout is bad") ||
        !layout[0])
        return NULL;
    if (!int_attribute(l, "is_sequence", 0))
        return input(l, 0);
    ValueList items = {0};
    Dim first = 0;
    for (int64_t at = 1; at < end && !l->b->failed;) {
        REQUIRE_SUPPORT(l, items.count < MAX_PARTS, "weft allows at most %d items in a sequence",
                        MAX_PARTS);
        value_list_add(l, &items, unpack_item(l, layout, end, &at, &first));
    }
    set_operand(l, 0, (Operand){.sequence = sequence_of(l, items.at, items.count)});
    return NULL;
}

static Value *lower_pack(Lowering *l) {
    Builder *b = l->b;
    if (!has_input(l, 0))
        return input(l, 0);
    Operand *operand = input_operand(l, 0);
    const Sequence *sequence = operand->sequence;
    Value *tensor = operand_tensor(b, operand);
    bool is_sequence = int_attribute(l, "is_sequence", 0), is_there = tensor || sequence;
    REQUIRE(l, is_sequence ? !tensor : !sequence, "the output is declared as a %s, but is a %s",
            is_sequence ? "sequence" : "tensor", is_sequence ? "tensor" : "sequence");
    Value *present =
        operand->present ? b_cast(b, operand->present, DTYPE_I64) : b_index(b, is_there);
    Value *layout = b_reshape(b, present, SHAPE(1));
    if (sequence) {
        Value *shapes =
            sequence->shapes ? b_merge_axes(b, sequence->shapes, 0, 2) : list_shapes(l, sequence);
        layout = b_concat(b, VALUES(layout, shapes), 0);
        tensor = sequence->shapes ? sequence->elements : list_elements(l, sequence, DTYPE_F32);
    }
    set_output(l, 1, layout);
    return is_there ? tensor : b_filled(b, DTYPE_F32, SHAPE(0), 0);
}

const Operator ports_operators[] = {
    {"weft.Pack", 1, 1, lower_pack},
    {"weft.Unpack", 1, 2, lower_unpack},
    {0},
};
