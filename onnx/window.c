#include "onnx/window.h"

/* Keeps all arithmetic on windows far from overflow. */
enum { MAX_WINDOW_NUMBER = 1 << 22 };

AutoPad read_auto_pad(Lowering *l) {
    static const Choice modes[] = {{"NOTSET", AUTO_PAD_NONE},
                                   {"VALID", AUTO_PAD_VALID},
                                   {"SAME_UPPER", AUTO_PAD_UPPER},
                                   {"SAME_LOWER", AUTO_PAD_LOWER},
                                   {0}};
    return (AutoPad)choice_attribute(l, "auto_pad", modes);
}

bool require_picture(Lowering *l, const Value *x) {
    return REQUIRE_SHAPE(l, rank_of(x) >= 3,
                         "expected a batch axis, a channel axis and spatial axes, found %s",
                         SHAPE_OF(x)) &&
           REQUIRE_SUPPORT(l, rank_of(x) <= 2 + MAX_SPATIAL_RANK,
                           "weft allows at most %d spatial axes, found %s", MAX_SPATIAL_RANK,
                           SHAPE_OF(x));
}

static bool check_numbers(Lowering *l, const char *name, const List *list, int count,
                          int64_t least) {
    REQUIRE_SHAPE(l, list->count == count, "expected %d entries in %s, found %d", count, name,
                  list->count);
    for (int i = 0; i < list->count && require_static(l, list->at[i], name); i++)
        REQUIRE(l, list->at[i] >= least && list->at[i] <= MAX_WINDOW_NUMBER,
                "expected %s from %" PRId64 " to %d, found %" PRId64, name, least,
                MAX_WINDOW_NUMBER, list->at[i]);
    return !l->b->failed;
}

/* An absent list is all `least`. */
static List read_numbers(Lowering *l, const char *name, int count, int64_t least) {
    List list = list_attribute(l, name);
    if (list.count == 0)
        for (; list.count < count; list.count++)
            list.at[list.count] = least;
    check_numbers(l, name, &list, count, least);
    return list;
}

bool read_window(Lowering *l, const List *kernel, int rank, Window *window) {
    List strides = read_numbers(l, "strides", rank, 1);
    List dilations = read_numbers(l, "dilations", rank, 1);
    List pads = read_numbers(l, "pads", 2 * rank, 0);
    if (!check_numbers(l, "kernel_shape", kernel, rank, 1))
        return false;
    *window = (Window){.rank = rank};
    bool explicit_pads = read_auto_pad(l) == AUTO_PAD_NONE;
    for (int axis = 0; axis < rank; axis++) {
        window->size[axis] = kernel->at[axis];
        window->stride[axis] = strides.at[axis];
        window->dilation[axis] = dilations.at[axis];
        window->pad_before[axis] = explicit_pads ? pads.at[axis] : 0;
        window->pad_after[axis] = explicit_pads ? pads.at[rank + axis] : 0;
    }
    return !l->b->failed;
}

bool read_sliding_window(Lowering *l, const Value *x, const List *kernel, Window *window) {
    if (!require_picture(l, x) || !read_window(l, kernel, rank_of(x) - 2, window))
        return false;
    AutoPad mode = read_auto_pad(l);
    if (mode != AUTO_PAD_UPPER && mode != AUTO_PAD_LOWER)
        return true;
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t stride = window->stride[axis];
        Dim length = stride == 1 ? 1 : dim_of(x, 2 + axis); /* with stride 1 it cancels out */
        if (!require_static(l, length, "under auto_pad the picture's size"))
            return false;
        int64_t reach = (divide_up(length, stride) - 1) * stride + window_extent(window, axis);
        int64_t total = max_int(reach - length, 0);
        window->pad_before[axis] = pad_before(mode, total);
        window->pad_after[axis] = total - window->pad_before[axis];
    }
    return true;
}
