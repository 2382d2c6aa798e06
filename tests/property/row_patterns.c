/* Patterns that make rows which belong to samples, that look samples up by them, and that take the
 * batch apart. */
#include "tests/property/generator.h"

enum { MOST_SAMPLES = 8, ROW_WIDTH = 5 };

static bool has_samples(Item candidate, Item x) {
    (void)x;
    return candidate.has_samples;
}

static bool has_rows(Item candidate, Item x) {
    (void)x;
    return candidate.owners != NULL;
}

/* x, or else an earlier item that has samples, as [samples, ...] with `rank` axes. */
static Item find_samples(Generator *g, Item x, int rank) {
    return with_rank(g, unmerged(g, x.has_samples ? x : pick_item(g, has_samples, x)), rank);
}

static Item rows_of(Value *value, Value *owners) {
    return (Item){value, 0, dim_of(value, 0), 1, 1, false, owners};
}

static Value *column(Builder *b, Value *matrix, Dim index) {
    return b_remove_axes(b, b_slice_axis(b, matrix, 1, index, 1), 1U << 1);
}

static Value *gather_at(Builder *b, Value *data, Value *coordinates) {
    return b_op(b, OP_GATHER, NULL, VALUES(data, coordinates));
}

/* Now and then it holds everywhere, or nowhere. */
static Value *random_mask(Generator *g, Value *x) {
    double threshold = RANDOM_OF(g->random, -1, 0, 0, 0, 1, 1, 2, 3, -400, 400) / 4.0;
    return b_with(g->b, FN_LESS, snap(g, x), -threshold);
}

/* ---- Making rows ---- */

/* Rows of (sample, numbers...): in any order, with some samples favoured and others absent. */
static Item rows_input(Generator *g, Item x) {
    (void)x;
    if (g->b->graph->input_count == MOST_INPUTS)
        return no_item;
    int samples = g->problem.samples;
    int count = samples == 0 || random_chance(g->random, 7) ? 0 : random_between(g->random, 1, 20);
    Shape real = SHAPE(count, ROW_WIDTH);
    float *data = random_floats(g, &real, 2);
    int from_end = random_chance(g->random, 30) ? 40 : 0;
    for (int row = 0; row < count; row++) {
        int owner = row > 0 && random_chance(g->random, 40)
                        ? (int)data[random_between(g->random, 0, row - 1) * ROW_WIDTH]
                        : random_between(g->random, 0, samples - 1);
        data[row * ROW_WIDTH] =
            (float)(owner >= 0 && random_chance(g->random, from_end) ? owner - samples : owner);
    }
    Dim declared = random_chance(g->random, 50) ? dim_leaf(g->b->sizes, true) : count;
    Value *table = add_input(g, SHAPE(declared, ROW_WIDTH), real, data, NO_AXIS);
    Value *owners = b_cast(g->b, column(g->b, table, 0), DTYPE_I64);
    return rows_of(b_slice_axis(g->b, table, 1, 1, ROW_WIDTH - 1), owners);
}

/* Unless the samples are the first axis, their rows come interleaved. */
static Item rows_by_nonzero(Generator *g, Item x) {
    Builder *b = g->b;
    x = find_samples(g, x, 3);
    int axis = random_chance(g->random, 30);
    Value *scores = b_remove_axes(b, b_slice_axis(b, x.value, 2, 0, 1), 1U << 2);
    Value *places = b_nonzero(b, random_mask(g, b_move_axis(b, scores, 0, axis)));
    Value *rows = gather_at(b, b_move_axis(b, x.value, 0, axis), places);
    return rows_of(rows, column(b, places, axis));
}

/* The mask is x as it stands: its samples or rows may be a factor of any axis. */
static Item rows_by_any_mask(Generator *g, Item x) {
    if (!x.has_samples && !x.owners)
        return no_item;
    Builder *b = g->b;
    Value *places = b_nonzero(b, random_mask(g, b_unary(b, FN_SIN, x.value)));
    Value *things = b_with(b, FN_DIV, column(b, places, x.axis), (double)x.inner);
    things = b_binary(b, FN_MOD, things, b_sizes(b, &x.count, 1));
    Value *owners = x.owners ? b_take(b, x.owners, things, 0) : things;
    return rows_of(gather_at(b, x.value, places), owners);
}

/* As Compress on a flattened batch. */
static Item rows_by_flat_mask(Generator *g, Item x) {
    Builder *b = g->b;
    x = find_samples(g, x, 3);
    Dim each = dim_of(x.value, 1);
    Value *flat = b_reshape(b, x.value, SHAPE(x.count * each, dim_of(x.value, 2)));
    Value *places = b_nonzero(b, random_mask(g, column(b, flat, 0)));
    Value *owners = b_with(b, FN_DIV, column(b, places, 0), (double)each);
    return rows_of(gather_at(b, flat, places), owners);
}

/* The lowering of NonMaxSuppression, and the lookup of the kept boxes. */
static Item rows_by_nms(Generator *g, Item x) {
    Builder *b = g->b;
    x = find_samples(g, x, 2);
    Dim count = random_between(g->random, 2, 8);
    Dim classes = random_between(g->random, 1, 2);
    Value *boxes = snap(g, projected(g, x, 4 * count).value);
    Value *scores = snap(g, projected(g, x, classes * count).value);
    boxes = b_reshape(b, boxes, SHAPE(x.count, count, 4));
    scores = b_reshape(b, scores, SHAPE(x.count, classes, count));
    Dim limit = random_between(g->random, 1, count);
    Value *overlap = b_scalar(b, DTYPE_F32, 0.1);
    Value *least = b_scalar(b, DTYPE_F32, 0);
    Value *kept = b_op(b, OP_NMS, &(Attrs){.shape = SHAPE(x.count, classes, limit)},
                       VALUES(boxes, scores, overlap, least));
    Value *places = b_nonzero(b, b_unary(b, FN_NOT, b_with(b, FN_LESS, kept, 0)));
    Value *chosen = b_insert_axis(b, b_cast(b, gather_at(b, kept, places), DTYPE_I64), 1);
    Value *selected = b_concat(b, VALUES(b_slice_axis(b, places, 1, 0, 2), chosen), 1);
    Value *coordinates =
        b_take(b, selected, b_constant(b, DTYPE_I64, SHAPE(2), (int64_t[]){0, 2}), 1);
    return rows_of(gather_at(b, boxes, coordinates), column(b, selected, 0));
}

/* x, or else other rows, as a matrix. */
static Item find_rows(Generator *g, Item x) {
    Item rows = x.owners ? x : pick_item(g, has_rows, x);
    if (!rows.value)
        rows = rows_input(g, x);
    return rows.value ? with_rank(g, unmerged(g, rows), 2) : no_item;
}

static Item filter_rows(Generator *g, Item x) {
    Item rows = find_rows(g, x);
    if (!rows.value)
        return no_item;
    Value *places = b_nonzero(g->b, random_mask(g, column(g->b, rows.value, 0)));
    Value *owners = gather_at(g->b, rows.owners, places);
    return rows_of(gather_at(g->b, rows.value, places), owners);
}

/* ---- Looking samples up ---- */

typedef struct {
    Item samples;  /* [samples, height, width] */
    Item rows;     /* [count, any] */
    Value *owners; /* [count, 1] */
    Value *places; /* [count, 1], along the height */
} Lookup;

static bool start_lookup(Generator *g, Item x, Lookup *lookup) {
    lookup->rows = find_rows(g, x);
    if (!lookup->rows.value)
        return false;
    lookup->samples = find_samples(g, x, 3);
    lookup->owners = b_insert_axis(g->b, lookup->rows.owners, 1);
    lookup->places = indices_from(g, b_slice_axis(g->b, lookup->rows.value, 1, 0, 1),
                                  dim_of(lookup->samples.value, 1));
    return true;
}

static Value *wrapped(Builder *b, Value *indices, Dim length) {
    return b_with(b, FN_MOD, indices, (double)length);
}

typedef enum { BY_COORDINATES, BY_SWAPPED_COORDINATES, BY_LINEAR_INDEX } Addressing;

/* The samples' data as the coordinates address it. */
static Value *address(Generator *g, const Lookup *lookup, Addressing by, Value **coordinates) {
    Builder *b = g->b;
    Value *data = lookup->samples.value;
    Dim height = dim_of(data, 1);
    if (by == BY_LINEAR_INDEX) {
        Value *first = b_with(b, FN_MUL, lookup->owners, (double)height);
        *coordinates = b_binary(b, FN_ADD, first, wrapped(b, lookup->places, height));
        return b_reshape(b, data, SHAPE(dim_of(data, 0) * height, dim_of(data, 2)));
    }
    *coordinates = by == BY_COORDINATES ? b_concat(b, VALUES(lookup->owners, lookup->places), 1)
                                        : b_concat(b, VALUES(lookup->places, lookup->owners), 1);
    return b_move_axis(b, data, 0, by == BY_SWAPPED_COORDINATES);
}

static Item gather_rows(Generator *g, Item x) {
    Lookup lookup;
    if (!start_lookup(g, x, &lookup))
        return no_item;
    Value *coordinates = NULL;
    Addressing by = random_between(g->random, BY_COORDINATES, BY_LINEAR_INDEX);
    Value *data = address(g, &lookup, by, &coordinates);
    return with_value(lookup.rows, gather_at(g->b, data, coordinates));
}

static Item scatter_rows(Generator *g, Item x) {
    Lookup lookup;
    if (!start_lookup(g, x, &lookup))
        return no_item;
    Builder *b = g->b;
    Value *coordinates = NULL;
    Addressing by = random_between(g->random, BY_COORDINATES, BY_LINEAR_INDEX);
    Value *data = address(g, &lookup, by, &coordinates);
    if (random_chance(g->random, 30))
        data = b_broadcast(b, b_scalar(b, DTYPE_F32, 0), shape_of(data));
    Value *updates = b_unary(b, FN_SIN, projected(g, lookup.rows, dim_of(data, -1)).value);
    Attrs attrs = {.combine = random_between(g->random, COMBINE_REPLACE, COMBINE_MAX)};
    Item result = lookup.samples;
    result.axis = by == BY_SWAPPED_COORDINATES;
    result.inner = by == BY_LINEAR_INDEX ? dim_of(result.value, 1) : 1;
    return with_value(result, b_op(b, OP_SCATTER, &attrs, VALUES(data, coordinates, updates)));
}

/* Several places for each row, as of its neighbouring cells. */
static Item gather_blocks(Generator *g, Item x) {
    Lookup lookup;
    if (!start_lookup(g, x, &lookup))
        return no_item;
    Builder *b = g->b;
    Value *first = NULL;
    Value *data = address(g, &lookup, BY_LINEAR_INDEX, &first);
    Value *second = b_with(b, FN_MUL, lookup.owners, (double)dim_of(lookup.samples.value, 1));
    lookup.rows.axis = random_chance(g->random, 50);
    Value *indices = b_move_axis(b, b_concat(b, VALUES(first, second), 1), 0, lookup.rows.axis);
    return with_value(lookup.rows, b_take(b, data, indices, 0));
}

/* Whole samples, from wherever their axis is. */
static Item take_samples(Generator *g, Item x) {
    Item rows = find_rows(g, x);
    if (!rows.value)
        return no_item;
    Item samples = unmerged(g, x.has_samples ? x : pick_item(g, has_samples, x));
    rows.axis = samples.axis;
    return with_value(rows, b_take(g->b, samples.value, rows.owners, samples.axis));
}

static Item elements_by_owner(Generator *g, Item x, Op op) {
    Item rows = find_rows(g, x);
    if (!rows.value)
        return no_item;
    Builder *b = g->b;
    Item samples = find_samples(g, x, 2);
    Dim width = dim_of(samples.value, 1);
    Value *indices = b_broadcast(b, b_insert_axis(b, rows.owners, 1), SHAPE(rows.count, width));
    if (op == OP_GATHER_ELEMENTS)
        return with_value(rows, b_op(b, op, NULL, VALUES(samples.value, indices)));
    Value *updates = b_unary(b, FN_SIN, projected(g, rows, width).value);
    Attrs attrs = {.combine = random_between(g->random, COMBINE_REPLACE, COMBINE_MAX)};
    return with_value(samples, b_op(b, op, &attrs, VALUES(samples.value, indices, updates)));
}

static Item gather_elements_by_owner(Generator *g, Item x) {
    return elements_by_owner(g, x, OP_GATHER_ELEMENTS);
}

static Item scatter_elements_by_owner(Generator *g, Item x) {
    return elements_by_owner(g, x, OP_SCATTER_ELEMENTS);
}

static Item crop_boxes(Generator *g, Item x, bool and_back) {
    Item rows = find_rows(g, x);
    if (!rows.value)
        return no_item;
    Builder *b = g->b;
    Item pictures = find_samples(g, x, 4);
    Value *corners = b_unary(b, FN_ABS, snap(g, projected(g, rows, 2).value));
    Value *boxes = b_concat(b, VALUES(corners, b_with(b, FN_ADD, corners, 1.5)), 1);
    Attrs attrs = {.roi_align = {.height = 2, .spatial_scale = 0.5F}};
    attrs.roi_align.width = random_between(g->random, 1, 2);
    attrs.roi_align.sampling_ratio = random_between(g->random, 0, 2);
    attrs.roi_align.half_pixel = random_chance(g->random, 50);
    Value *owners = wrapped(b, rows.owners, pictures.count);
    Value *crops = b_op(b, OP_ROI_ALIGN, &attrs, VALUES(pictures.value, boxes, owners));
    if (!and_back)
        return with_value(rows, crops);
    Value *gradient = b_with(b, FN_MUL, crops, 0.25);
    return with_value(pictures, b_op(b, OP_ROI_ALIGN_ADJOINT, &attrs,
                                     VALUES(pictures.value, boxes, owners, gradient)));
}

static Item roi_align(Generator *g, Item x) {
    return crop_boxes(g, x, false);
}

static Item roi_align_adjoint(Generator *g, Item x) {
    return crop_boxes(g, x, true);
}

/* ---- Taking the batch apart ---- */

static Graph *branch_of(Generator *g, const Value *capture, Fn fn, bool filters) {
    Builder b;
    builder_start(&b, g->b->unit, g->b->error);
    b.origins = g->b->origins;
    Value *x = b_input(&b, NULL, DTYPE_F32, shape_of(capture));
    if (filters)
        x = gather_at(&b, x, b_nonzero(&b, b_with(&b, FN_LESS, column(&b, x, 0), 0.5)));
    b_output(&b, fn == FN_NONE ? x : b_unary(&b, fn, x));
    return builder_finish(&b);
}

/* If it `filters`, x must be a snapped matrix, and one branch keeps only some of its rows. */
static Value *branch(Generator *g, Value *condition, Value *x, bool filters) {
    Attrs attrs = {0};
    attrs.branch[0] = branch_of(g, x, FN_SIN, filters);
    attrs.branch[1] = branch_of(g, x, RANDOM_OF(g->random, FN_NONE, FN_TANH), false);
    return b_op(g->b, OP_IF, &attrs, VALUES(condition, x));
}

static Value *first_is_negative(Generator *g, Value *x) {
    Value *flat = b_reshape(g->b, x, SHAPE(shape_elements(&x->type.shape)));
    return b_with(g->b, FN_LESS, snap(g, b_slice_axis(g->b, flat, 0, 0, 1)), 0);
}

static Item each_sample(Generator *g, Item x) {
    if (!x.has_samples || x.count == 0)
        return no_item;
    x = unmerged(g, x);
    bool branches = random_chance(g->random, 70);
    Value *parts[MOST_SAMPLES];
    for (int sample = 0; sample < x.count; sample++) {
        Value *own = b_slice_axis(g->b, x.value, x.axis, sample, 1);
        parts[sample] = branches ? branch(g, first_is_negative(g, own), own, false)
                                 : b_with(g->b, FN_ADD, b_unary(g->b, FN_TANH, own), sample);
    }
    return with_value(x, b_concat(g->b, parts, (int)x.count, x.axis));
}

/* As torchvision's detectors: each sample keeps some rows, and all are joined with its number. */
static Item rows_of_each_sample(Generator *g, Item x) {
    Builder *b = g->b;
    x = find_samples(g, x, 3);
    if (x.count == 0)
        return no_item;
    Value *parts[MOST_SAMPLES];
    Value *owners[MOST_SAMPLES];
    for (int sample = 0; sample < x.count; sample++) {
        Value *own = b_take(b, x.value, b_index(b, sample), 0);
        Value *condition = first_is_negative(g, own);
        parts[sample] = branch(g, condition, snap(g, own), true);
        owners[sample] = b_broadcast(b, b_index(b, sample), SHAPE(dim_of(parts[sample], 0)));
    }
    Value *all_owners = b_concat(b, owners, (int)x.count, 0);
    return rows_of(b_concat(b, parts, (int)x.count, 0), all_owners);
}

/* One condition for the whole batch, which a weight decides or, if it may mix, the first sample. */
static Item branch_on_batch(Generator *g, Item x) {
    bool mixes = g->may_mix && dim_is_static(x.count) && x.count > 0;
    Value *condition = first_is_negative(g, mixes ? x.value : random_weight(g, SHAPE(1), 1));
    return along(g, x, mixes ? x.axis : NO_AXIS, branch(g, condition, x.value, false));
}

/* Carries x and the trips that are left, and captures the first x. */
static Graph *loop_body(Generator *g, const Value *first) {
    Builder b;
    builder_start(&b, g->b->unit, g->b->error);
    b.origins = g->b->origins;
    Value *x = b_input(&b, NULL, DTYPE_F32, shape_of(first));
    Value *left = b_input(&b, NULL, DTYPE_I64, (Shape){0});
    Value *captured = b_input(&b, NULL, DTYPE_F32, shape_of(first));
    left = b_with(&b, FN_SUB, left, 1);
    b_output(&b, b_unary(&b, FN_NOT, b_with(&b, FN_LESS, left, 1)));
    b_output(&b, b_unary(&b, FN_TANH, b_binary(&b, FN_ADD, x, captured)));
    b_output(&b, left);
    return builder_finish(&b);
}

/* None to three trips. */
static Item repeat(Generator *g, Item x) {
    Builder *b = g->b;
    Value *trips = b_index(b, random_between(g->random, 0, 3));
    Value *begins = b_unary(b, FN_NOT, b_with(b, FN_LESS, trips, 1));
    Attrs attrs = {.branch = {loop_body(g, x.value)}, .carried = 2};
    Node *loop = b_node(b, OP_LOOP, &attrs, (Value *[]){begins, x.value, trips, x.value}, 4);
    return loop ? with_value(x, loop->outputs) : no_item;
}

const PatternRow row_patterns[] = {
    {"rows_input", rows_input, 1},
    {"rows_by_nonzero", rows_by_nonzero, 2},
    {"rows_by_any_mask", rows_by_any_mask, 1},
    {"rows_by_flat_mask", rows_by_flat_mask, 1},
    {"rows_by_nms", rows_by_nms, 1},
    {"filter_rows", filter_rows, 1},
    {"gather_rows", gather_rows, 3},
    {"gather_blocks", gather_blocks, 1},
    {"scatter_rows", scatter_rows, 3},
    {"take_samples", take_samples, 1},
    {"gather_elements_by_owner", gather_elements_by_owner, 1},
    {"scatter_elements_by_owner", scatter_elements_by_owner, 1},
    {"roi_align", roi_align, 2},
    {"roi_align_adjoint", roi_align_adjoint, 1},
    {"each_sample", each_sample, 1},
    {"rows_of_each_sample", rows_of_each_sample, 1},
    {"branch_on_batch", branch_on_batch, 1},
    {"repeat", repeat, 1},
    {0},
};
