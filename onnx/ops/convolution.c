/* Convolutions. ONNX's are channels-first, so they stand between transposes. */
#include "onnx/formulas.h"
#include "onnx/operators.h"
#include "onnx/window.h"

static List kernel_of(Lowering *l, const Value *x, const Value *weight) {
    List kernel = {0}, stated = list_attribute(l, "kernel_shape");
    if (!require_picture(l, x) || !require_rank(l, weight, rank_of(x), rank_of(x), "weights"))
        return kernel;
    for (; kernel.count < rank_of(weight) - 2; kernel.count++) {
        Dim length = kernel.at[kernel.count] = dim_of(weight, 2 + kernel.count);
        REQUIRE(l, !stated.count || dim_may_equal(length, stated.at[kernel.count]),
                "kernel_shape does not match the weights, which are %s", SHAPE_OF(weight));
    }
    return kernel;
}

/* The core operator would show its own order of axes, which the user has never seen. */
static void check_channels(Lowering *l, const Value *x, const Value *weight, Dim expected) {
    REQUIRE_SHAPE(l, dim_may_equal(dim_of(x, 1), expected),
                  "the weights %s expect %" PRId64 " channels on axis 1, but the input is %s",
                  SHAPE_OF(weight), expected, SHAPE_OF(x));
}

static Value *contract(Builder *b, Op op, const Attrs *attrs, Value *x, Value *weight) {
    x = b_channels_last(b, x);
    weight = b_channels_last(b, weight);
    return b_op(b, op, attrs, VALUES(x, weight));
}

Attrs read_conv(Lowering *l, const Value *x, const Value *weight) {
    List kernel = kernel_of(l, x, weight);
    Attrs attrs = {.groups = int_attribute(l, "group", 1)};
    read_sliding_window(l, x, &kernel, &attrs.window);
    check_channels(l, x, weight, dim_multiply(l->sizes, dim_of(weight, 1), attrs.groups));
    return attrs;
}

Value *add_channel_bias(Lowering *l, Value *y, int index) {
    if (!has_input(l, index))
        return y;
    Value *bias = input(l, index);
    REQUIRE_SHAPE(l, rank_of(bias) == 1 && dim_may_equal(dim_of(bias, 0), dim_of(y, -1)),
                  "expected a bias for each of the %" PRId64 " output channels, found %s",
                  dim_of(y, -1), SHAPE_OF(bias));
    return b_add(l->b, y, bias);
}

Value *convolve(Lowering *l) {
    Value *x = input(l, 0);
    Value *weight = input(l, 1);
    Attrs attrs = read_conv(l, x, weight);
    Value *y = contract(l->b, OP_CONV, &attrs, x, weight);
    return b_channels_first(l->b, add_channel_bias(l, y, 2));
}

/* Sets the pads that give the output the length that output_shape or auto_pad asks for. */
static void fit_transposed_axis(Lowering *l, const Value *x, int axis, int64_t extra,
                                Window *window) {
    AutoPad mode = read_auto_pad(l);
    List asked = list_attribute(l, "output_shape");
    int64_t total = window_extent(window, axis) - window->stride[axis] + extra;
    if (asked.count > 0) {
        if (!REQUIRE(l, asked.count == window->rank || asked.count == window->rank + 2,
                     "expected %d entries in output_shape, found %d", window->rank, asked.count) ||
            !require_static(l, dim_of(x, 2 + axis), "with output_shape the picture's size"))
            return;
        Dim natural = dim_multiply(l->sizes, dim_of(x, 2 + axis), window->stride[axis]);
        total = dim_clamp(total + natural - asked.at[asked.count - window->rank + axis]);
    } else if (mode != AUTO_PAD_UPPER && mode != AUTO_PAD_LOWER) {
        return;
    }
    window->pad_before[axis] = pad_before(mode, max_int(total, 0));
    window->pad_after[axis] = total - window->pad_before[axis];
}

static Value *lower_conv_transpose(Lowering *l) {
    Value *x = input(l, 0);
    Value *weight = input(l, 1);
    List kernel = kernel_of(l, x, weight), extra = list_attribute(l, "output_padding");
    Attrs attrs = {.groups = int_attribute(l, "group", 1)};
    check_channels(l, x, weight, dim_of(weight, 0));
    if (!read_window(l, &kernel, kernel.count, &attrs.window) ||
        !REQUIRE(l, extra.count == 0 || extra.count == kernel.count,
                 "expected %d entries in output_padding, found %d", kernel.count, extra.count))
        return NULL;
    for (int axis = 0; axis < kernel.count; axis++) {
        fit_transposed_axis(l, x, axis, extra.at[axis], &attrs.window);
        attrs.window.pad_after[axis] -= extra.at[axis];
    }
    Value *y = contract(l->b, OP_CONV_TRANSPOSE, &attrs, x, weight);
    return b_channels_first(l->b, add_channel_bias(l, y, 2));
}

/* Col2Im is a transposed convolution of each channel's columns with the identity. */
static Value *lower_col2im(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    List image = known_list(l, 1, "image_shape"), block = known_list(l, 2, "block_shape");
    Attrs attrs = {.groups = 1};
    Window *window = &attrs.window;
    if (!require_rank(l, x, 3, 3, "an input") ||
        !REQUIRE_SUPPORT(l, image.count >= 1 && image.count <= MAX_SPATIAL_RANK,
                         "weft allows 1 to %d spatial axes, found %d", MAX_SPATIAL_RANK,
                         image.count) ||
        !read_window(l, &block, image.count, window))
        return NULL;

    int rank = image.count + 2;
    Shape columns = {.rank = rank}, weights = {.rank = rank}, result = {.rank = rank};
    Dim taps = 1;
    for (int axis = 0; axis < image.count; axis++) {
        int64_t slack = image.at[axis] + window->pad_before[axis] + window->pad_after[axis] -
                        window_extent(window, axis);
        if (!REQUIRE_SHAPE(l, slack >= 0, "a block is larger than the picture along axis %d", axis))
            return NULL;
        window->pad_after[axis] -= slack % window->stride[axis];
        columns.dim[2 + axis] = dim_clamp(slack / window->stride[axis] + 1);
        weights.dim[2 + axis] = block.at[axis];
        result.dim[2 + axis] = image.at[axis];
        taps = dim_multiply(l->sizes, taps, block.at[axis]);
    }
    result.dim[0] = dim_of(x, 0);
    result.dim[1] = dim_divide(l->sizes, dim_of(x, 1), taps);
    columns.dim[0] = dim_multiply(l->sizes, result.dim[0], result.dim[1]);
    columns.dim[1] = weights.dim[0] = taps;
    weights.dim[1] = 1;
    DType dtype = dtype_of(x);
    x = dtype == DTYPE_BOOL ? b_cast(b, x, DTYPE_I32) : x;
    Value *rows = b_positions(b, taps, 0, 2);
    Value *identity =
        b_cast(b, b_binary(b, FN_EQUAL, rows, b_positions(b, taps, 1, 2)), dtype_of(x));
    x = b_reshape(b, x, columns);
    Value *sums = contract(b, OP_CONV_TRANSPOSE, &attrs, x, b_reshape(b, identity, weights));
    return b_reshape(b, b_cast(b, sums, dtype), result);
}

static Value *lower_causal_conv_with_state(Lowering *l) {
    static const Choice activations[] = {{"none", false}, {"silu", true}, {"swish", true}, {0}};
    Builder *b = l->b;
    Value *x = input(l, 0);
    Value *weight = input(l, 1);
    Dim taps = dim_of(weight, 2), length = dim_of(x, 2);
    if (!require_rank(l, x, 3, 3, "an input") || !require_static(l, taps, "the kernel's size") ||
        !require_static(l, dim_of(x, 1), "the number of channels"))
        return NULL;
    x = has_input(l, 3) ? b_concat(b, VALUES(input(l, 3), x), 2)
                        : b_pad_axis(b, x, 2, taps - 1, dim_add(l->sizes, length, taps - 1), 0);
    set_output(l, 1, b_slice_axis(b, x, 2, length, taps - 1));
    Attrs attrs = {.groups = dim_of(x, 1),
                   .window = {.rank = 1, .size = {taps}, .stride = {1}, .dilation = {1}}};
    Value *y = add_channel_bias(l, contract(b, OP_CONV, &attrs, x, weight), 2);
    return b_channels_first(
        b, choice_attribute(l, "activation", activations) ? b_unary(b, FN_SILU, y) : y);
}

/* Where each tap samples the picture along one axis, from -1 to 1. `offsets` and the result are
 * [pictures, kernel height, kernel width, height, width]. */
static Value *tap_coordinates(Lowering *l, const Window *window, int axis, Value *offsets,
                              Dim length) {
    Builder *b = l->b;
    Value *taps = b_positions(b, window->size[axis], 1 + axis, 5);
    taps = b_with(b, FN_MUL, taps, (double)window->dilation[axis]);
    Value *starts = b_positions(b, dim_of(offsets, 3 + axis), 3 + axis, 5);
    starts = b_with(b, FN_MUL, starts, (double)window->stride[axis]);
    Value *pixels = b_with(b, FN_SUB, b_add(b, taps, starts), (double)window->pad_before[axis]);
    pixels = b_cast(b, pixels, DTYPE_F64);
    pixels = b_add(b, pixels, b_cast(b, offsets, DTYPE_F64));
    Value *doubled = b_with(b, FN_ADD, b_with(b, FN_MUL, pixels, 2), 1);
    return b_with(b, FN_SUB, b_divide(b, doubled, b_cast(b, b_dim_value(b, length), DTYPE_F64)), 1);
}

/* What the taps read, as [N, pixels, taps, C]. Each group of channels counts as a picture. */
static Value *sample_taps(Lowering *l, Value *x, const Window *window, Value *offsets) {
    Builder *b = l->b;
    int64_t groups = int_attribute(l, "offset_group", 1);
    Dim batch = dim_of(x, 0), pictures = dim_multiply(l->sizes, batch, groups);
    offsets = b_reshape(b, offsets,
                        SHAPE(pictures, window->size[0], window->size[1], 2, dim_of(offsets, 2),
                              dim_of(offsets, 3)));
    Value *grid[2];
    for (int axis = 0; axis < 2; axis++) {
        Value *along =
            tap_coordinates(l, window, axis, b_entry(b, offsets, 3, axis), dim_of(x, 2 + axis));
        grid[1 - axis] = b_insert_axis(b, b_merge_axes(b, b_merge_axes(b, along, 3, 5), 1, 3), 3);
    }
    Dim channels = dim_divide(l->sizes, dim_of(x, 1), groups);
    x = b_channels_last(b, b_reshape(b, x, SHAPE(pictures, channels, dim_of(x, 2), dim_of(x, 3))));
    Attrs attrs = {.grid_sample = {.sampling = SAMPLE_LINEAR, .padding = PAD_CONSTANT}};
    Value *samples = b_op(b, OP_GRID_SAMPLE, &attrs, VALUES(x, b_concat(b, grid, 2, 3)));
    if (has_input(l, 4))
        samples = b_multiply(
            b, samples,
            b_reshape(b, input(l, 4), SHAPE(pictures, dim_of(samples, 1), dim_of(samples, 2), 1)));
    samples = b_transpose(b, b_split_axis(b, samples, 0, batch, groups), (int[]){0, 3, 2, 1, 4});
    return b_merge_axes(b, samples, 3, 5);
}

static Value *lower_deform_conv(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    Value *weight = input(l, 1);
    Value *offsets = input(l, 2);
    List kernel = kernel_of(l, x, weight);
    Window window;
    if (!REQUIRE_SUPPORT(l, kernel.count == 2, "weft supports only 2 spatial axes here") ||
        !require_rank(l, offsets, 4, 4, "offsets") || !read_window(l, &kernel, 2, &window))
        return NULL;
    Value *samples = sample_taps(l, x, &window, offsets);
    Attrs attrs = {.groups = int_attribute(l, "group", 1),
                   .window = {.rank = 2,
                              .size = {1, window.size[0] * window.size[1]},
                              .stride = {1, 1},
                              .dilation = {1, 1}}};
    weight = b_insert_axis(b, b_channels_last(b, b_merge_axes(b, weight, 2, 4)), 1);
    Value *y = add_channel_bias(l, b_op(b, OP_CONV, &attrs, VALUES(samples, weight)), 3);
    Shape shape = SHAPE(dim_of(x, 0), dim_of(offsets, 2), dim_of(offsets, 3), dim_of(y, 3));
    return b_channels_first(b, b_reshape(b, y, shape));
}

const Operator convolution_operators[] = {
    {"CausalConvWithState", 27, 4, lower_causal_conv_with_state},
    {"Col2Im", 18, 3, lower_col2im},
    {"Conv", 1, 3, convolve},
    {"ConvTranspose", 1, 3, lower_conv_transpose},
    {"DeformConv", 19, 5, lower_deform_conv},
    {0},
};
