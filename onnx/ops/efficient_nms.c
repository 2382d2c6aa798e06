/* TensorRT's plugin EfficientNMS_TRT: the best detections of each picture over all its classes,
 * padded with zeros to a fixed number. */
#include "onnx/checks.h"
#include "onnx/formulas.h"
#include "onnx/operators.h"

#include <math.h>
#include <string.h>

enum { BOXES, SCORES, ANCHORS };
enum { COUNTS_OUTPUT, BOXES_OUTPUT, SCORES_OUTPUT, CLASSES_OUTPUT };

/* The plugin looks no further down a picture's scores. */
enum { MAX_CANDIDATES = 5000 };

/* YOLOv7 writes some as lists of one. */
static int64_t plugin_int(Lowering *l, const char *name, int64_t fallback) {
    const SourceNode *node = l->node->attrs.source;
    for (int i = 0; i < node->attribute_count; i++) {
        const Attribute *attribute = &node->attributes[i];
        if (attribute->kind == ATTRIBUTE_INTS && attribute->count == 1 &&
            strcmp(attribute->name, name) == 0)
            return dim_clamp(attribute->ints[0]);
    }
    return int_attribute(l, name, fallback);
}

/* The `count` best along axis 1. */
static Value *best_of(Builder *b, Value *x, Combine combine, Dim count, Value **positions) {
    Attrs attrs = {.shape = SHAPE(dim_of(x, 0), count), .axis = 1, .combine = combine};
    Node *node = b_node(b, OP_TOP_K, &attrs, VALUES(x));
    *positions = &node->outputs[1];
    return &node->outputs[0];
}

/* For each picture, its entries at its positions. */
static Value *pick(Builder *b, Value *x, Value *positions) {
    return b_op(b, OP_GATHER, &(Attrs){.axis = 1, .batch_axes = 1},
                VALUES(x, b_insert_axis(b, positions, 2)));
}

/* As [B, boxes * classes], with -infinity for what cannot be detected. */
static Value *eligible_scores(Lowering *l, Value *scores) {
    Builder *b = l->b;
    float least = float_attribute(l, "score_threshold", 0);
    if (plugin_int(l, "score_activation", 0))
        least = least <= 0 ? -INFINITY : least >= 1 ? INFINITY : logf(least / (1 - least));
    Value *is_eligible = b_binary(b, FN_LESS_EQUAL, b_like(b, scores, least), scores);
    int64_t background = plugin_int(l, "background_class", -1);
    if (background >= 0) {
        Value *classes = b_positions(b, dim_of(scores, 2), 2, 3);
        Value *is_background = b_binary(b, FN_EQUAL, classes, b_index(b, background));
        is_eligible = b_binary(b, FN_AND, is_eligible, b_unary(b, FN_NOT, is_background));
    }
    return b_merge_axes(b, b_where(b, is_eligible, scores, b_like(b, scores, -INFINITY)), 1, 3);
}

/* Two corners, or a centre and a size. */
typedef struct {
    Value *first, *second;
} Halves;

static Halves halves_of(Builder *b, Value *boxes, bool orders) {
    Value *first = b_slice_axis(b, boxes, 2, 0, 2), *second = b_slice_axis(b, boxes, 2, 2, 2);
    if (!orders)
        return (Halves){first, second};
    Value *low = b_binary(b, FN_MIN, first, second);
    return (Halves){low, b_binary(b, FN_MAX, first, second)};
}

/* The corners of the candidates, which are positions among the boxes times the classes. */
static Value *candidate_corners(Lowering *l, Value *candidates, const Value *scores) {
    Builder *b = l->b;
    Dim batch = dim_of(scores, 0), count = dim_of(scores, 1), classes = dim_of(scores, 2);
    Value *boxes = input(l, BOXES), *rows = b_divide(b, candidates, b_dim_value(b, classes));
    bool is_shared = rank_of(boxes) != 4 || dim_of(boxes, 2) == 1;
    if (rank_of(boxes) == 4)
        shaped_input(l, BOXES, "the boxes", DIMS(batch, count, is_shared ? 1 : classes, 4));
    else
        shaped_input(l, BOXES, "the boxes", DIMS(batch, count, 4));
    boxes = b_merge_axes(b, boxes, 1, rank_of(boxes) - 1);
    boxes = b_cast(b, pick(b, boxes, is_shared ? rows : candidates), DTYPE_F32);

    int64_t centered = plugin_int(l, "box_coding", 0);
    REQUIRE(l, centered == 0 || centered == 1, "expected a box_coding of 0 or 1, found %" PRId64,
            centered);
    Halves box = halves_of(b, boxes, has_input(l, ANCHORS) && !centered);
    if (has_input(l, ANCHORS)) {
        bool are_common = dim_of(input(l, ANCHORS), 0) == 1;
        Value *all =
            shaped_input(l, ANCHORS, "the anchors", DIMS(are_common ? 1 : batch, count, 4));
        Value *own = are_common ? b_take(b, b_entry(b, all, 0, 0), rows, 0) : pick(b, all, rows);
        Halves anchor = halves_of(b, b_cast(b, own, DTYPE_F32), !centered);
        box.first = centered ? b_multiply(b, box.first, anchor.second) : box.first;
        box.first = b_add(b, box.first, anchor.first);
        box.second = centered ? b_multiply(b, anchor.second, b_unary(b, FN_EXP, box.second))
                              : b_add(b, box.second, anchor.second);
    }
    if (centered) {
        Value *reach = b_with(b, FN_MUL, box.second, 0.5);
        box.second = b_add(b, box.first, reach);
        box.first = b_subtract(b, box.first, reach);
    }
    return b_concat(b, VALUES(box.first, box.second), 2);
}

/* The first `limit` candidates that are kept, and then their total number as padding. The
 * candidates are in order, so the best of all the classes are those with the lowest positions. */
static Value *suppress(Lowering *l, Value *corners, Value *scores, Value *classes, Dim class_count,
                       Dim limit) {
    Builder *b = l->b;
    Value *none = b_like(b, scores, -INFINITY), *lines = b_insert_axis(b, scores, 1);
    if (!plugin_int(l, "class_agnostic", 0)) {
        Value *is_own =
            b_binary(b, FN_EQUAL, b_positions(b, class_count, 1, 3), b_insert_axis(b, classes, 1));
        lines = b_where(b, is_own, lines, none);
    }
    /* The plugin also suppresses at an overlap that equals the threshold. */
    Value *overlap = b_like(b, scores, nextafterf(float_attribute(l, "iou_threshold", 0.5F), 0));
    Attrs attrs = {.shape = SHAPE(dim_of(lines, 0), dim_of(lines, 1), limit)};
    Value *kept = b_op(b, OP_NMS, &attrs, VALUES(corners, lines, overlap, none));
    kept = b_cast(b, b_merge_axes(b, kept, 1, 3), DTYPE_I64);
    Value *is_padding = b_with(b, FN_LESS, kept, 0), *unused;
    kept = b_where(b, is_padding, b_dim_value(b, dim_of(scores, 1)), kept);
    return best_of(b, kept, COMBINE_MIN, limit, &unused);
}

static Value *lower_efficient_nms(Lowering *l) {
    Builder *b = l->b;
    Sizes *sizes = l->sizes;
    refuse_other_attributes(l, "score_threshold iou_threshold max_output_boxes background_class "
                               "score_activation class_agnostic box_coding plugin_version "
                               "plugin_namespace");
    Value *given = ranked_input(l, SCORES, "scores", 3), *candidates;
    int64_t places = plugin_int(l, "max_output_boxes", 100);
    REQUIRE(l, places > 0, "expected a positive max_output_boxes, found %" PRId64, places);
    Value *scores = eligible_scores(l, b_cast(b, given, DTYPE_F32));
    Dim count = dim_min(sizes, dim_of(scores, 1), MAX_CANDIDATES);
    scores = best_of(b, scores, COMBINE_MAX, count, &candidates);
    Value *corners = candidate_corners(l, candidates, given);
    Value *classes = b_binary(b, FN_MOD, candidates, b_dim_value(b, dim_of(given, 2)));
    Value *kept =
        suppress(l, corners, scores, classes, dim_of(given, 2), dim_min(sizes, places, count));
    if (plugin_int(l, "score_activation", 0))
        scores = b_unary(b, FN_SIGMOID, scores);

    Value *results[] = {
        [BOXES_OUTPUT] = corners, [SCORES_OUTPUT] = scores, [CLASSES_OUTPUT] = classes};
    for (int i = BOXES_OUTPUT; i <= CLASSES_OUTPUT; i++) {
        /* The padding picks a candidate of zeros. */
        Value *y = pick(b, b_pad_axis(b, results[i], 1, 0, dim_add(sizes, count, 1), 0), kept);
        y = b_cast(b, y, i == CLASSES_OUTPUT ? DTYPE_I32 : dtype_of(given));
        set_output(l, i, b_pad_axis(b, y, 1, 0, places, 0));
    }
    Value *is_detection = b_binary(b, FN_LESS, kept, b_dim_value(b, count));
    return b_cast(b, b_reduce(b, COMBINE_COUNT, is_detection, 1U << 1), DTYPE_I32);
}

/* Models that were edited for TensorRT often import no opset for its domain. */
const Operator efficient_nms_operators[] = {
    {"EfficientNMS_TRT", 0, 3, lower_efficient_nms},
    {"TRT.EfficientNMS_TRT", 0, 3, lower_efficient_nms},
    {0},
};
