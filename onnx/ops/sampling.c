/* Operators that read a picture between its pixels. */
#include "onnx/formulas.h"
#include "onnx/operators.h"
#include "onnx/window.h"

#include <math.h>

static Sampling read_sampling(Lowering *l, Sampling fallback) {
    static const Choice modes[] = {{"nearest", SAMPLE_NEAREST}, {"linear", SAMPLE_LINEAR},
                                   {"bilinear", SAMPLE_LINEAR}, {"cubic", SAMPLE_CUBIC},
                                   {"bicubic", SAMPLE_CUBIC},   {0}};
    return has_attribute(l, "mode") ? (Sampling)choice_attribute(l, "mode", modes) : fallback;
}

/* ---- Resize ---- */

static Resize read_resize(Lowering *l) {
    static const Choice coordinates[] = {{"half_pixel", COORDINATES_HALF_PIXEL},
                                         {"half_pixel_symmetric", COORDINATES_HALF_PIXEL_SYMMETRIC},
                                         {"pytorch_half_pixel", COORDINATES_PYTORCH_HALF_PIXEL},
                                         {"align_corners", COORDINATES_ALIGN_CORNERS},
                                         {"asymmetric", COORDINATES_ASYMMETRIC},
                                         {"tf_half_pixel_for_nn", COORDINATES_TF_HALF_PIXEL_FOR_NN},
                                         {"tf_crop_and_resize", COORDINATES_TF_CROP_AND_RESIZE},
                                         {0}};
    static const Choice roundings[] = {{"round_prefer_floor", NEAREST_HALF_DOWN},
                                       {"round_prefer_ceil", NEAREST_HALF_UP},
                                       {"floor", NEAREST_FLOOR},
                                       {"ceil", NEAREST_CEIL},
                                       {0}};
    return (Resize){
        .sampling = read_sampling(l, SAMPLE_NEAREST),
        .coordinates =
            (Coordinates)choice_attribute(l, "coordinate_transformation_mode", coordinates),
        .nearest = (NearestMode)choice_attribute(l, "nearest_mode", roundings),
        .exclude_outside = int_attribute(l, "exclude_outside", 0) != 0,
        .antialias = int_attribute(l, "antialias", 0) != 0,
        .cubic_coefficient = float_attribute(l, "cubic_coeff_a", -0.75F),
        .outside_value = float_attribute(l, "extrapolation_value", 0),
    };
}

static Dim length_from_real(float length) {
    return length < (float)DIM_LIMIT ? (Dim)length : DIM_LIMIT;
}

/* No formula of sizes rounds as the product of two floats does, so the run computes it. */
static Dim scaled_size(Builder *b, Dim length, float scale) {
    Value *real = b_with(b, FN_MUL, b_cast(b, b_dim_value(b, length), DTYPE_F32), scale);
    return b_read_size(b, b_cast(b, real, DTYPE_I64), true);
}

static void scale_axis(Lowering *l, Attrs *attrs, int64_t axis, float scale) {
    Dim *length = &attrs->shape.dim[axis];
    if (!REQUIRE_SHAPE(l, scale > 0 && isfinite(scale), "expected a positive scale, found %g",
                       scale))
        return;
    attrs->resize.scale[axis] = scale;
    if (scale == floorf(scale))
        *length = dim_multiply(l->sizes, *length, length_from_real(scale));
    else if (dim_is_static(*length))
        *length = length_from_real((float)*length * scale);
    else
        *length = scaled_size(l->b, *length, scale);
}

static void resize_by_scales(Lowering *l, Attrs *attrs, const List *axes, const double *scales,
                             int count) {
    if (REQUIRE_SHAPE(l, count == axes->count, "expected %d scales or sizes, found %d", axes->count,
                      count))
        for (int i = 0; i < count; i++)
            scale_axis(l, attrs, axes->at[i], (float)scales[i]);
}

static void resize_to_sizes(Lowering *l, Attrs *attrs, const List *axes, const List *sizes) {
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    static const Choice policies[] = {
        {"stretch", STRETCH}, {"not_larger", NOT_LARGER}, {"not_smaller", NOT_SMALLER}, {0}};
    int policy = choice_attribute(l, "keep_aspect_ratio_policy", policies);
    if (!REQUIRE_SHAPE(l, sizes->count == axes->count, "expected %d sizes, found %d", axes->count,
                       sizes->count))
        return;
    float common = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < axes->count; i++) {
        Dim *length = &attrs->shape.dim[axes->at[i]];
        if (policy == STRETCH)
            *length = sizes->at[i];
        else if (require_static(l, sizes->at[i], "to keep the aspect ratio, the size") &&
                 require_static(l, *length, "to keep the aspect ratio, the input's size"))
            common = (policy == NOT_LARGER ? fminf : fmaxf)(common,
                                                            (float)sizes->at[i] / (float)*length);
    }
    for (int i = 0; policy != STRETCH && i < axes->count; i++) {
        Dim *length = &attrs->shape.dim[axes->at[i]];
        if (!REQUIRE_SHAPE(l, common > 0 && isfinite(common), "expected positive sizes"))
            return;
        attrs->resize.scale[axes->at[i]] = common;
        *length = length_from_real(roundf(common * (float)*length));
    }
}

static void read_crop(Lowering *l, Resize *resize, const List *axes, int rank) {
    double roi[MAX_LIST] = {0};
    int count = known_reals(l, 1, "roi", roi, MAX_LIST);
    if (!REQUIRE_SHAPE(l, count == 2 * axes->count, "expected %d entries in roi, found %d",
                       2 * axes->count, count))
        return;
    for (int axis = 0; axis < rank; axis++)
        resize->crop_end[axis] = 1;
    for (int i = 0; i < axes->count; i++) {
        resize->crop_start[axes->at[i]] = (float)roi[i];
        resize->crop_end[axes->at[i]] = (float)roi[axes->count + i];
    }
}

/* Upsample, and Resize in opset 10. */
static Value *lower_upsample(Lowering *l) {
    Value *x = input(l, 0);
    Attrs attrs = {.shape = shape_of(x),
                   .resize = {.sampling = read_sampling(l, SAMPLE_NEAREST),
                              .coordinates = COORDINATES_ASYMMETRIC,
                              .nearest = NEAREST_FLOOR}};
    double scales[MAX_LIST];
    int count = known_reals(l, 1, "scales", scales, MAX_LIST);
    const Attribute *stated = find_attribute(l, "scales", ATTRIBUTE_FLOATS);
    if (stated)
        for (count = 0; count < min_int(stated->count, MAX_LIST); count++)
            scales[count] = stated->floats[count];
    if (l->opset < 7 && require_rank(l, x, 4, 4, "an input")) {
        const Attribute *height = required_attribute(l, "height_scale", ATTRIBUTE_FLOAT);
        const Attribute *width = required_attribute(l, "width_scale", ATTRIBUTE_FLOAT);
        count = 4;
        scales[0] = scales[1] = 1;
        scales[2] = height ? height->floats[0] : 1;
        scales[3] = width ? width->floats[0] : 1;
    }
    List axes = {0};
    select_axes(l, &axes, rank_of(x), rank_of(x));
    resize_by_scales(l, &attrs, &axes, scales, count);
    if (attrs.resize.sampling != SAMPLE_NEAREST)
        return b_op(l->b, OP_RESIZE, &attrs, VALUES(x));

    /* The old nearest mode rounds up along the axes that shrink, so those take a step of their own.
     */
    Attrs shrink = attrs;
    shrink.resize.nearest = NEAREST_CEIL;
    for (int axis = 0; axis < attrs.shape.rank; axis++) {
        bool shrinks = attrs.resize.scale[axis] < 1;
        (shrinks ? &attrs : &shrink)->resize.scale[axis] = 1;
        if (!shrinks)
            shrink.shape.dim[axis] = dim_of(x, axis);
    }
    if (!shape_equal(&shrink.shape, &x->type.shape))
        x = b_op(l->b, OP_RESIZE, &shrink, VALUES(x));
    return b_op(l->b, OP_RESIZE, &attrs, VALUES(x));
}

static Value *lower_resize(Lowering *l) {
    if (l->opset < 11)
        return lower_upsample(l);
    Value *x = input(l, 0);
    Attrs attrs = {.shape = shape_of(x), .resize = read_resize(l)};
    List axes = list_attribute(l, "axes");
    if (!select_axes(l, &axes, axes.count ? axes.count : rank_of(x), rank_of(x)))
        return NULL;
    if (attrs.resize.coordinates == COORDINATES_TF_CROP_AND_RESIZE)
        read_crop(l, &attrs.resize, &axes, rank_of(x));
    List sizes = dims_input(l, 3);
    double scales[MAX_LIST];
    if (sizes.count > 0)
        resize_to_sizes(l, &attrs, &axes, &sizes);
    else
        resize_by_scales(l, &attrs, &axes, scales, known_reals(l, 2, "scales", scales, MAX_LIST));
    /* PyTorch and ONNX Runtime copy a picture whose size stays, whatever the scales are. */
    if (attrs.resize.coordinates != COORDINATES_TF_CROP_AND_RESIZE &&
        shape_equal(&attrs.shape, &x->type.shape))
        return x;
    return b_op(l->b, OP_RESIZE, &attrs, VALUES(x));
}

/* ---- Grids and regions ---- */

static Value *lower_grid_sample(Lowering *l) {
    static const Choice paddings[] = {
        {"zeros", PAD_CONSTANT}, {"border", PAD_EDGE}, {"reflection", PAD_REFLECT}, {0}};
    Builder *b = l->b;
    require_picture(l, input(l, 0));
    Value *x = b_channels_last(b, input(l, 0));
    Value *grid = input(l, 1);
    Attrs attrs = {
        .grid_sample = {.sampling = read_sampling(l, SAMPLE_LINEAR),
                        .padding = (PadMode)choice_attribute(l, "padding_mode", paddings),
                        .align_corners = int_attribute(l, "align_corners", 0) != 0}};
    /* ONNX has integers sampled as floats, and cast back. */
    DType dtype = dtype_of(x);
    x = dtype_is(dtype, FAMILY_INTEGER | FAMILY_BOOL) ? b_cast(b, x, DTYPE_F64) : x;
    Value *y = b_op(b, OP_GRID_SAMPLE, &attrs, VALUES(x, grid));
    return b_channels_first(b, b_cast(b, y, dtype));
}

/* The pixels' coordinates from -1 to 1 along one axis of `space`, broadcast to all of it. */
static Value *unit_coordinates(Lowering *l, Shape space, int axis, DType dtype) {
    Builder *b = l->b;
    Value *length = b_cast(b, b_dim_value(b, space.dim[axis]), dtype);
    Value *last = b_with(b, FN_SUB, length, 1);
    Value *positions = b_cast(b, b_positions(b, space.dim[axis], axis, space.rank), dtype);
    Value *centered = b_subtract(b, b_with(b, FN_MUL, positions, 2), last);
    Value *span = int_attribute(l, "align_corners", 0) ? b_with(b, FN_MAX, last, 1) : length;
    return b_broadcast(b, b_divide(b, centered, span), space);
}

static Value *lower_affine_grid(Lowering *l) {
    Builder *b = l->b;
    Value *theta = input(l, 0);
    List size = dims_input(l, 1);
    int rank = size.count - 2;
    if (!require_rank(l, theta, 3, 3, "theta") ||
        !REQUIRE_SHAPE(l, rank == 2 || rank == 3, "expected a size of 4 or 5 entries, found %d",
                       size.count))
        return NULL;
    Shape space = {.rank = rank + 1}, result = {.rank = rank + 2, .dim = {size.at[0]}};
    for (int axis = 0; axis < rank; axis++)
        space.dim[axis] = result.dim[1 + axis] = size.at[2 + axis];
    space.dim[rank] = 1;
    result.dim[rank + 1] = rank;

    /* Homogeneous coordinates (x, y, 1) or (x, y, z, 1), where x runs along the last axis. */
    Value *columns[MAX_SPATIAL_RANK + 1];
    for (int i = 0; i < rank; i++)
        columns[i] = unit_coordinates(l, space, rank - 1 - i, dtype_of(theta));
    columns[rank] = b_filled(b, dtype_of(theta), space, 1);
    Value *points = b_merge_axes(b, b_concat(b, columns, rank + 1, rank), 0, rank);
    return b_reshape(b, b_matmul(b, points, b_move_axis(b, theta, 1, 2)), result);
}

static Value *lower_roi_align(Lowering *l) {
    static const Choice modes[] = {{"avg", false}, {"max", true}, {0}};
    static const Choice coordinates[] = {{"half_pixel", true}, {"output_half_pixel", false}, {0}};
    const char *const mode_name = "coordinate_transformation_mode";
    Builder *b = l->b;
    require_rank(l, input(l, 0), 4, 4, "pictures");
    Value *x = b_channels_last(b, input(l, 0));
    Value *boxes = input(l, 1);
    Value *pictures = b_cast(b, input(l, 2), DTYPE_I64);
    Attrs attrs = {.roi_align = {
                       .height = int_attribute(l, "output_height", 1),
                       .width = int_attribute(l, "output_width", 1),
                       .sampling_ratio = int_attribute(l, "sampling_ratio", 0),
                       .spatial_scale = float_attribute(l, "spatial_scale", 1),
                       .max = choice_attribute(l, "mode", modes),
                       .half_pixel = (l->opset >= 16 || has_attribute(l, mode_name)) &&
                                     choice_attribute(l, mode_name, coordinates),
                   }};
    return b_channels_first(b, b_op(b, OP_ROI_ALIGN, &attrs, VALUES(x, boxes, pictures)));
}

const Operator sampling_operators[] = {
    {"AffineGrid", 20, 2, lower_affine_grid}, {"GridSample", 16, 2, lower_grid_sample},
    {"Resize", 10, 4, lower_resize},          {"RoiAlign", 10, 3, lower_roi_align},
    {"Upsample", 1, 2, lower_upsample},       {0},
};
