/* Non-maximum suppression, for each class of each picture on its own. Only the boxes above the
 * score threshold are ranked, and only as far as they are needed. */
#include "kernels/portable/bodies/boxes.h"
#include "kernels/portable/bodies/combine.h"
#include "kernels/portable/heap.h"
#include "kernels/portable/kernels.h"

enum { BOXES, SCORES, OVERLAP_THRESHOLD, SCORE_THRESHOLD };

/* Scores and boxes are tested a group at a time, in loops that the compiler can vectorize. */
enum { GROUP = 32 };

static float threshold(const Work *work, int input) {
    return (float)load_real(work->inputs[input].dtype, work->in[input], 0);
}

static bool any_exceeds(const float *scores, float least) {
    int found = 0;
#pragma GCC unroll 1
    for (int i = 0; i < GROUP; i++)
        found |= -(scores[i] > least);
    return found != 0;
}

/* Of equal scores, the lower index ranks higher. Returns how many there are. */
static int64_t list_candidates(const Work *work, int64_t line, Ranked *candidates) {
    DType dtype = work->inputs[SCORES].dtype;
    int64_t boxes = operand_row(&work->inputs[SCORES]), count = 0;
    bool filters = has_input(work, SCORE_THRESHOLD);
    float least = filters ? threshold(work, SCORE_THRESHOLD) : 0;
    for (int64_t first = 0; first < boxes; first += GROUP) {
        int64_t length = min_int(boxes - first, GROUP);
        const void *scores = input_at(work, SCORES, line * boxes + first);
        if (filters && dtype == DTYPE_F32 && length == GROUP && !any_exceeds(scores, least))
            continue;
        for (int64_t i = 0; i < length; i++) {
            float score = (float)load_real(dtype, scores, i);
            candidates[count] = (Ranked){float_key(score), -(first + i)};
            count += !filters || score > least;
        }
    }
    return count;
}

/* Kept boxes, field by field, so that one vector holds the same field of several. */
typedef struct {
    float low[2][GROUP], high[2][GROUP], area[GROUP];
} BoxGroup;

static void keep_box(BoxGroup *kept, int64_t count, const Box *box) {
    BoxGroup *group = &kept[count / GROUP];
    int64_t i = count % GROUP;
    for (int axis = 0; axis < 2; axis++) {
        group->low[axis][i] = box->low[axis];
        group->high[axis][i] = box->high[axis];
    }
    group->area[i] = box->area;
}

static bool is_suppressed(const Box *box, const BoxGroup *kept, int64_t count, float overlap) {
    int found = 0;
    for (const BoxGroup *group = kept; count > 0 && !found; group++, count -= GROUP) {
        for (int i = 0, length = (int)min_int(count, GROUP); i < length; i++) {
            Box other = {{group->low[0][i], group->low[1][i]},
                         {group->high[0][i], group->high[1][i]},
                         group->area[i]};
            found |= -(int)boxes_overlap(box, &other, overlap);
        }
    }
    return found != 0;
}

static void suppress_in_line(const Work *work, int64_t line) {
    const Shape *scores = &work->inputs[SCORES].shape;
    int64_t boxes = scores->dim[2], first_box = line / scores->dim[1] * boxes;
    int64_t limit = operand_row(&work->outputs[0]), count = 0;
    int32_t *y = output_at(work, 0, line * limit);
    float overlap = threshold(work, OVERLAP_THRESHOLD);
    Ranked *candidates = work->memory;
    BoxGroup *kept = (BoxGroup *)(candidates + boxes);
    int64_t left = list_candidates(work, line, candidates);
    heap_build(candidates, left);
    for (; left > 0 && count < limit; left--) {
        int64_t index = -heap_pop(candidates, left).tie;
        Box box = load_box(work->inputs[BOXES].dtype, work->in[BOXES], first_box + index,
                           work->attrs->center_boxes);
        if (!is_suppressed(&box, kept, count, overlap)) {
            keep_box(kept, count, &box);
            y[count++] = (int32_t)index;
        }
    }
    for (; count < limit; count++)
        y[count] = -1;
}

static void suppress_in_lines(const Work *work, int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; line++)
        suppress_in_line(work, line);
}

static bool prepare_nms(CpuKernel *kernel, Error *error) {
    const Operand *y = &kernel->call.outputs[0];
    int64_t boxes = operand_row(&kernel->call.inputs[SCORES]);
    int64_t groups = divide_up(min_int(boxes, operand_row(y)), GROUP);
    size_t memory = (size_t)boxes * sizeof(Ranked) + (size_t)groups * sizeof(BoxGroup);
    Division division = {suppress_in_lines, operand_rows(y), 5 * (double)boxes,
                         .memory_bytes = memory};
    return divide_work(kernel, &division, error);
}

PORTABLE_KERNEL(NMS, nms, run_work);
