/* The sliding window that convolutions and pools describe with the same attributes. */
#ifndef WEFT_ONNX_WINDOW_H
#define WEFT_ONNX_WINDOW_H

#include "onnx/lowering.h"

typedef enum { AUTO_PAD_NONE, AUTO_PAD_VALID, AUTO_PAD_UPPER, AUTO_PAD_LOWER } AutoPad;

AutoPad read_auto_pad(Lowering *l);

/* Whether x is [N, C, space...] with as many spatial axes as weft allows. */
bool require_picture(Lowering *l, const Value *x);

/* Reads strides, dilations and pads for a kernel with `rank` axes, at most MAX_SPATIAL_RANK. */
bool read_window(Lowering *l, const List *kernel, int rank, Window *window);

/* The same for sliding over the picture x, with auto_pad resolved. */
bool read_sliding_window(Lowering *l, const Value *x, const List *kernel, Window *window);

/* How far the window reaches along an axis, dilation included. */
static inline int64_t window_extent(const Window *window, int axis) {
    return (window->size[axis] - 1) * window->dilation[axis] + 1;
}

/* The part of `total` that goes before the picture under SAME_UPPER or SAME_LOWER. */
static inline int64_t pad_before(AutoPad mode, int64_t total) {
    return mode == AUTO_PAD_UPPER ? total / 2 : total - total / 2;
}

#endif
