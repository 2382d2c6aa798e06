/* Operators that cut, join, repeat and pad tensors. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

static Value *lower_concat(Lowering *l) {
    Value **parts = all_inputs(l);
    if (!parts)
        return NULL;
    int64_t axis = l->opset < 4 ? int_attribute(l, "axis", 1) : required_int(l, "axis");
    /* PyTorch and ONNX Runtime let an empty vector stand beside parts of any shape. */
    int count = 0;
    for (int i = 0; i < l->input_count; i++)
        if (rank_of(parts[i]) != 1 || dim_of(parts[i], 0) != 0)
            parts[count++] = parts[i];
    return b_concat(l->b, parts, (int)max_int(count, 1), b_axis(l->b, axis, rank_of(parts[0])));
}

static Dim *even_lengths(Lowering *l, Dim total, int count) {
    Dim *lengths = b_allocate(l->b, (size_t)count, sizeof *lengths);
    /* From opset 18 on the last part may be shorter. */
    Dim length =
        l->opset >= 18 ? dim_divide_up(l->sizes, total, count) : dim_divide(l->sizes, total, count);
    for (int i = 0; lengths && i < count; i++) {
        lengths[i] = l->opset >= 18 ? dim_min(l->sizes, length, total) : length;
        total = dim_subtract(l->sizes, total, lengths[i]);
    }
    return lengths;
}

static const Dim *split_lengths(Lowering *l, Dim total, int *count) {
    if (has_input(l, 1) && dim_of(input(l, 1), 0) != 0)
        return long_dims_input(l, 1, count);
    const Attribute *split = find_attribute(l, "split", ATTRIBUTE_INTS);
    if (!split || split->count == 0) {
        *count = (int)min_int(int_attribute(l, "num_outputs", l->node->output_count), INT32_MAX);
        return even_lengths(l, total, l->node->output_count);
    }
    *count = split->count;
    Dim *lengths = b_allocate(l->b, (size_t)split->count, sizeof *lengths);
    for (int i = 0; lengths && i < split->count; i++)
        lengths[i] = dim_clamp(split->ints[i]);
    return lengths;
}

static Value *lower_split(Lowering *l) {
    Value *x = input(l, 0);
    int axis = axis_attribute(l, 0, rank_of(x));
    int count = 0;
    const Dim *lengths = split_lengths(l, dim_of(x, axis), &count);
    Value **parts = b_allocate(l->b, (size_t)l->node->output_count, sizeof *parts);
    if (!lengths || !parts ||
        !REQUIRE(l, count == l->node->output_count, "it makes %d parts but has %d outputs", count,
                 l->node->output_count))
        return NULL;
    split_into(l, x, axis, lengths, count, parts);
    for (int i = 0; i < count; i++)
        set_output(l, i, parts[i]);
    return NULL;
}

/* A slice's start or end: counted from the end if negative, then clamped to [low, high]. */
static Dim slice_bound(Sizes *sizes, Dim bound, Dim length, Dim low, Dim high) {
    if (dim_is_static(bound) && bound <= -MAX_ELEMENTS)
        return dim_min(sizes, low, high);
    Dim wrap = dim_multiply(sizes, dim_is_negative(sizes, bound), length);
    return dim_min(sizes, dim_max(sizes, dim_add(sizes, bound, wrap), low), high);
}

/* Turns a start and an end into the first position, and gives the count. */
static Dim slice_axis(Sizes *sizes, Dim length, Dim *start, Dim end, int64_t step) {
    Dim high = step > 0 ? length : dim_subtract(sizes, length, 1);
    Dim first = slice_bound(sizes, *start, length, 0, high);
    end = slice_bound(sizes, end, length, step > 0 ? 0 : -1, high);
    Dim distance = step > 0 ? dim_subtract(sizes, end, first) : dim_subtract(sizes, first, end);
    *start = dim_max(sizes, first, 0);
    return dim_divide_up(sizes, dim_max(sizes, distance, 0), step > 0 ? step : -step);
}

static Value *lower_slice(Lowering *l) {
    Value *x = input(l, 0);
    if (!has_attribute(l, "starts"))
        input(l, 1);
    List axes = known_operand(l, "axes", 3), steps = known_list(l, 4, "steps");
    List starts = dims_operand(l, "starts", 1), ends = dims_operand(l, "ends", 2);
    REQUIRE_SHAPE(l, ends.count == starts.count && (!steps.count || steps.count == starts.count),
                  "expected as many ends and steps as starts (%d), found %d and %d", starts.count,
                  ends.count, steps.count);
    if (!select_axes(l, &axes, starts.count, rank_of(x)))
        return NULL;

    Shape shape = shape_of(x);
    Dim start[MAX_RANK] = {0};
    int64_t step[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++)
        step[axis] = 1;
    for (int i = 0; i < axes.count; i++) {
        int64_t axis = axes.at[i], stride = steps.count ? steps.at[i] : 1;
        if (!REQUIRE_SHAPE(l, stride != 0, "the step along axis %" PRId64 " is 0", axis))
            return NULL;
        stride = max_int(-MAX_ELEMENTS, min_int(stride, MAX_ELEMENTS));
        start[axis] = starts.at[i];
        shape.dim[axis] = slice_axis(l->sizes, shape.dim[axis], &start[axis], ends.at[i], stride);
        if (shape.dim[axis] != 0 && shape.dim[axis] != 1)
            step[axis] = stride;
    }
    return b_slice(l->b, x, start, step, shape);
}

static Value *lower_expand(Lowering *l) {
    Value *x = input(l, 0);
    input(l, 1);
    List dims = dims_input(l, 1);
    const Shape asked = shape_from_list(l, &dims);
    Shape shape = {.rank = (int)max_int(asked.rank, rank_of(x))};
    for (int back = 1; back <= shape.rank; back++) {
        Dim have = dim_of(x, -back), want = back <= asked.rank ? asked.dim[asked.rank - back] : 1;
        REQUIRE_SHAPE(l, have == 1 || want == 1 || dim_may_equal(have, want),
                      "cannot expand %s to %s", SHAPE_OF(x), shape_text(&asked).text);
        shape.dim[shape.rank - back] = dim_broadcast(l->sizes, have, want);
    }
    return b_broadcast(l->b, x, shape);
}

static Value *lower_tile(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    List repeats = dims_input(l, 1);
    REQUIRE_SHAPE(l, repeats.count == rank_of(x),
                  "expected one repeat for each axis of %s, found %d", SHAPE_OF(x), repeats.count);
    for (int axis = repeats.count - 1; axis >= 0 && !b->failed; axis--) {
        if (repeats.at[axis] == 1)
            continue;
        bool lone = dim_of(x, axis) == 1;
        if (!lone)
            x = b_insert_axis(b, x, axis);
        Shape shape = shape_of(x);
        shape.dim[axis] = repeats.at[axis];
        x = b_broadcast(b, x, shape);
        if (!lone)
            x = b_merge_axes(b, x, axis, axis + 2);
    }
    return x;
}

static Value *pad_value(Lowering *l, const Value *x) {
    if (has_attribute(l, "value"))
        return b_like(l->b, x, float_attribute(l, "value", 0));
    return has_input(l, 2) && dim_of(input(l, 2), 0) != 0 ? scalar_input(l, 2) : NULL;
}

/* Leaves a pad that is not negative, and gives how much it crops. */
static Dim take_crop(Sizes *sizes, Dim *pad) {
    Dim asked = *pad;
    *pad = dim_max(sizes, asked, 0);
    return dim_subtract(sizes, *pad, asked);
}

/* Negative pads crop, and they do so before the border is mirrored or repeated. */
static Value *crop_negative(Lowering *l, Value *x, int axis, Dim *before, Dim *after) {
    Dim start = take_crop(l->sizes, before), cut = take_crop(l->sizes, after);
    Dim length = dim_subtract(l->sizes, dim_of(x, axis), dim_add(l->sizes, start, cut));
    return b_slice_axis(l->b, x, axis, start, length);
}

static Value *lower_pad(Lowering *l) {
    static const Choice modes[] = {{"constant", PAD_CONSTANT},
                                   {"reflect", PAD_REFLECT},
                                   {"edge", PAD_EDGE},
                                   {"wrap", PAD_WRAP},
                                   {0}};
    Value *x = input(l, 0);
    List axes = known_list(l, 3, "axes"), pads = dims_operand(l, "pads", 1);
    int count = axes.count ? axes.count : rank_of(x);
    REQUIRE_SHAPE(l, pads.count == 2 * count, "expected %d pads for %s, found %d", 2 * count,
                  SHAPE_OF(x), pads.count);
    if (!select_axes(l, &axes, count, rank_of(x)))
        return NULL;

    Attrs attrs = {.shape = shape_of(x), .pad = (PadMode)choice_attribute(l, "mode", modes)};
    bool changes = false;
    for (int i = 0; i < count; i++) {
        int axis = (int)axes.at[i];
        Dim before = pads.at[i], after = pads.at[count + i];
        if (attrs.pad != PAD_CONSTANT)
            x = crop_negative(l, x, axis, &before, &after);
        attrs.offset[axis] = before;
        attrs.shape.dim[axis] =
            dim_add(l->sizes, dim_of(x, axis), dim_add(l->sizes, before, after));
        changes |= before != 0 || after != 0;
    }
    if (!changes)
        return x;
    Value *fill = attrs.pad == PAD_CONSTANT ? pad_value(l, x) : NULL;
    return b_op(l->b, OP_PAD, &attrs, VALUES(x, fill));
}

static Value *lower_center_crop_pad(Lowering *l) {
    Sizes *sizes = l->sizes;
    Value *x = input(l, 0);
    List axes = list_attribute(l, "axes"), lengths = dims_input(l, 1);
    if (!select_axes(l, &axes, lengths.count, rank_of(x)))
        return NULL;
    Attrs attrs = {.shape = shape_of(x), .pad = PAD_CONSTANT};
    for (int i = 0; i < axes.count; i++) {
        int64_t axis = axes.at[i];
        Dim growth = dim_subtract(sizes, lengths.at[i], attrs.shape.dim[axis]);
        /* Half of it, rounded toward zero. */
        attrs.offset[axis] =
            dim_divide(sizes, dim_add(sizes, growth, dim_is_negative(sizes, growth)), 2);
        attrs.shape.dim[axis] = lengths.at[i];
    }
    return b_op(l->b, OP_PAD, &attrs, VALUES(x));
}

static Value *lower_trilu(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    require_rank(l, x, 2, MAX_RANK, "an input");
    Value *diagonal = b_positions(b, dim_of(x, -2), 0, 2);
    if (has_input(l, 1))
        diagonal = b_add(b, diagonal, scalar_input(l, 1));
    Value *columns = b_positions(b, dim_of(x, -1), 1, 2);
    Value *kept = int_attribute(l, "upper", 1) ? b_binary(b, FN_LESS_EQUAL, diagonal, columns)
                                               : b_binary(b, FN_LESS_EQUAL, columns, diagonal);
    return b_where(b, kept, x, b_like(b, x, 0));
}

const Operator movement_operators[] = {
    {"CenterCropPad", 18, 2, lower_center_crop_pad},
    {"Concat", 1, VARIADIC, lower_concat},
    {"Expand", 8, 2, lower_expand},
    {"Pad", 2, 4, lower_pad},
    {"Slice", 1, 5, lower_slice},
    {"Split", 2, 2, lower_split},
    {"Tile", 6, 2, lower_tile},
    {"Trilu", 14, 2, lower_trilu},
    {0},
};
