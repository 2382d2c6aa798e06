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

Value *convolve(Lowering *l, Value *x, Value *weight) {
    List kernel = kernel_of(l, x, weight);
    Attrs attrs = {.groups = int_attribute(l, "group", 1)};
    read_sliding_window(l, x, &kernel, &attrs.window);
    check_channels(l, x, weight, dim_multiply(l->sizes, dim_of(weight, 1), attrs.groups));
    return contract(l->b, OP_CONV, &attrs, x, weight);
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

static Value *lower_conv(Lowering *l) {
    Value *x = input(l, 0);
    return b_channels_first(l->b, add_channel_bias(l, convolve(l, x, input(l, 1)), 2));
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
    Value *rows = b_positions(b, taps, 0, 2);
    Value *identity =
        b_cast(b, b_binary(b, FN_EQUAL, rows, b_positions(b, taps, 1, 2)), dtype_of(x));
    x = b_reshape(b, x, columns);
    return b_reshape(b, contract(b, OP_CONV_TRANSPOSE, &attrs, x, b_reshape(b, identity, weights)),
                     result);
}

const Operator convolution_operators[] = {
    {"Col2Im", 18, 3, lower_col2im},
    {"Conv", 1, 3, lower_conv},
    {"ConvTranspose", 1, 3, lower_conv_transpose},
    {0},
};
