/* Small compositions that several families of lowerings share. */
#ifndef WEFT_ONNX_FORMULAS_H
#define WEFT_ONNX_FORMULAS_H

#include "graph/shorthand.h"
#include "onnx/lowering.h"

/* ---- Dimensions. A flag is a dimension of 0 or 1. ---- */

Dim dim_is_negative(Sizes *sizes, Dim dim);
Dim dim_select(Sizes *sizes, Dim flag, Dim if_set, Dim otherwise);

/* For a positive divisor. */
Dim dim_divide_up(Sizes *sizes, Dim dim, Dim divisor);

/* Fails if the list is too long for a shape. */
Shape shape_from_list(Lowering *l, const List *list);

/* ---- Tensors ---- */

/* Each entry along the axis `times` in a row. */
Value *b_repeat_each(Builder *b, Value *x, int axis, Dim times);

/* The entry at one position, without the axis. */
Value *b_entry(Builder *b, Value *x, int axis, Dim position);

/* Pads one axis with a number. */
Value *b_pad_axis(Builder *b, Value *x, int axis, Dim before, Dim length, double fill);

/* Between ONNX's pictures and the core's. */
Value *b_channels_last(Builder *b, Value *x);
Value *b_channels_first(Builder *b, Value *x);

/* float32 for the 16-bit floats, which are too coarse for intermediate results. */
DType working_type(DType dtype);

/* ---- Shared by two families ---- */

Value *b_elu(Builder *b, Value *x, double alpha);
Value *b_softsign(Builder *b, Value *x);
Value *b_thresholded_relu(Builder *b, Value *x, double threshold);

/* What is left of x after DynamicQuantizeLinear and a dequantization. */
Value *b_round_by_range(Builder *b, Value *x);

/* Whether x broadcasts to y without making it larger, as far as constant dimensions tell. */
bool broadcasts_to(const Value *x, const Value *y);

/* Of a split, a sequence or an unrolled recurrence: each part becomes nodes of its own. */
enum { MAX_PARTS = 1 << 16 };

/* Cuts x along the axis into parts of the lengths in `lengths`, which add up to the axis's. */
void split_into(Lowering *l, Value *x, int axis, const Dim *lengths, int count, Value **parts);

/* All the elements of an integer input as dimensions. Null after a failure. */
Dim *long_dims_input(Lowering *l, int index, int *count);

/* The node's attributes as those of a conv, for operands that have their channels first. */
Attrs read_conv(Lowering *l, const Value *x, const Value *weight);

/* ONNX's Conv and Gemm of the node's first three inputs. */
Value *convolve(Lowering *l);
Value *general_product(Lowering *l);

/* Sets those of two outputs that are wanted: the mean and the inverse deviation that a normalize
 * node with these attributes takes of x. An output may be -1. */
void give_statistics(Lowering *l, Value *x, const Attrs *attrs, int mean, int inverse_deviation);

/* ONNX's AveragePool and GlobalAveragePool of x, under the node's attributes. */
Value *average_pool(Lowering *l, Value *x);
Value *global_average_pool(Lowering *l, Value *x);

/* Adds the bias in an optional input to a channels-last picture. */
Value *add_channel_bias(Lowering *l, Value *y, int index);

#endif
