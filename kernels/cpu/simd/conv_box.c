#include "kernels/cpu/simd/conv_box.h"

/* Appends the region's pixels from `axis` inwards. */
static void list_rows(const ConvPlan *plan, const Region *region, int axis, Row row, Box *box) {
    const ConvAxis *along = &plan->axes[axis];
    const Stretch *stretch = &region->along[axis];
    int64_t count = stretch->outputs;
    Row step = {stretch->taps > 0 && count > 1 ? along->taps.input_step * along->input_stride : 0,
                count > 1 ? along->taps.output_step * along->output_stride : 0};
    if (stretch->taps > 0)
        row.offset += stretch->first_input * along->input_stride;
    row.result += stretch->first_output * along->output_stride;

    if (axis < CONV_AXES - 1) {
        for (int64_t i = 0; i < count; i++)
            list_rows(plan, region, axis + 1,
                      (Row){row.offset + i * step.offset, row.result + i * step.result}, box);
        return;
    }
    Row *rows = box->rows + box->row_count;
    for (int64_t i = 0; i < count; i++)
        rows[i] = (Row){row.offset + i * step.offset, row.result + i * step.result};
    box->row_count += (int)count;
}

/* Appends a region for each choice of stretches from `axis` inwards. */
static void list_regions(const ConvPlan *plan, Region *region, int axis, Box *box) {
    if (axis == CONV_AXES) {
        region->first_row = box->row_count;
        list_rows(plan, region, 0, (Row){0}, box);
        region->row_count = box->row_count - region->first_row;
        box->regions[box->region_count++] = *region;
        return;
    }
    const Taps *taps = &plan->axes[axis].taps;
    for (int i = 0; i < taps->stretch_count; i++) {
        region->along[axis] =
            clip_stretch(taps, &taps->stretches[i], box->begin[axis], box->end[axis]);
        if (region->along[axis].outputs > 0)
            list_regions(plan, region, axis + 1, box);
    }
}

/* The longer boxes are spread among the shorter, so that every thread gets its share of them. */
static int64_t cut_position(const ConvAxis *axis, int64_t cut) {
    int64_t length = axis->taps.length;
    return cut * (length / axis->cuts) + cut * (length % axis->cuts) / axis->cuts;
}

void open_box(const ConvPlan *plan, int64_t index, Box *box) {
    for (int axis = CONV_AXES - 1; axis >= 0; axis--) {
        const ConvAxis *along = &plan->axes[axis];
        box->begin[axis] = cut_position(along, index % along->cuts);
        box->end[axis] = cut_position(along, index % along->cuts + 1);
        index /= along->cuts;
    }
    Region region;
    box->row_count = box->region_count = 0;
    list_regions(plan, &region, 0, box);
}

/* Appends the part of a tap that lies in the block. Taps that adjoin both in the input and in the
 * weight, as a row of the window usually does, become one segment. */
static void add_tap(const WeightLayout *weight, const Block *block, int64_t offset, int64_t depth,
                    Region *region, Box *box) {
    int64_t first = max_int(depth, block->first);
    int64_t last = min_int(depth + weight->channels, block->last);
    if (first >= last)
        return;
    Segment segment = {offset + first - depth, (int32_t)(first - block->first),
                       (int32_t)(last - first)};
    if (region->segment_count > 0 && weight->lane_groups.columns == 0) {
        Segment *before = &box->segments[box->segment_count - 1];
        if (before->offset + before->length == segment.offset &&
            before->depth + before->length == segment.depth) {
            before->length += segment.length;
            return;
        }
    }
    box->segments[box->segment_count++] = segment;
    region->segment_count++;
}

static int64_t tap_offset(const ConvPlan *plan, int axis, int64_t tap) {
    return tap * plan->axes[axis].taps.reach * plan->axes[axis].input_stride;
}

static int64_t tap_depth(const ConvPlan *plan, const Region *region, int axis, int64_t tap) {
    const ConvAxis *along = &plan->axes[axis];
    return (region->along[axis].first_tap + tap * along->taps.tap_step) * along->depth_stride;
}

static void list_taps(const ConvPlan *plan, Region *region, const Block *block, Box *box) {
    _Static_assert(CONV_AXES == 4, "one loop for each spatial axis");
    region->first_segment = box->segment_count;
    region->segment_count = 0;
    for (int64_t i = 0; i < region->along[1].taps; i++) {
        for (int64_t j = 0; j < region->along[2].taps; j++) {
            int64_t offset = tap_offset(plan, 1, i) + tap_offset(plan, 2, j);
            int64_t depth = tap_depth(plan, region, 1, i) + tap_depth(plan, region, 2, j);
            for (int64_t k = 0; k < region->along[3].taps; k++)
                add_tap(&plan->weight, block, offset + tap_offset(plan, 3, k),
                        depth + tap_depth(plan, region, 3, k), region, box);
        }
    }
}

int list_segments(const ConvPlan *plan, const Block *block, int first, Box *box) {
    int last = first;
    box->segment_count = 0;
    while (last < box->region_count && box->segment_count + MAX_BLOCK_DEPTH <= MAX_SEGMENTS)
        list_taps(plan, &box->regions[last++], block, box);
    return last;
}

static bool may_slide(const Taps *across, const Product *product) {
    return product->lane_groups.columns == 1 && product->columns >= PANEL_COLUMNS &&
           !product->resumes && product->finishes && across->reach == 1 && across->tap_step == 1 &&
           across->input_step <= MAX_SLIDING_STRIDE;
}

void multiply_regions(const ConvPlan *plan, const Box *box, int first, int last, Product *product) {
    const Taps *across = &plan->axes[CONV_AXES - 1].taps;
    const bool slides = may_slide(across, product);
    for (const Region *region = &box->regions[first]; region < &box->regions[last]; region++) {
        if (region->segment_count == 0 && product->resumes && !product->finishes)
            continue;
        product->rows = box->rows + region->first_row;
        product->row_count = region->row_count;
        product->segments = box->segments + region->first_segment;
        product->segment_count = region->segment_count;
        const Stretch *line = &region->along[CONV_AXES - 1];
        if (slides && line->taps == SLIDING_TAPS && line->outputs >= SLIDING_TAPS &&
            region->segment_count > 0)
            slide_panel(product, (int)line->outputs, (int)across->input_step);
        else
            multiply_panel(product);
    }
}
