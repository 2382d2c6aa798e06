/* Sequences in tensors. None reaches the core graph.
 *
 * A sequence whose length is known while lowering is a list of values. Any other is packed into two
 * tensors with run-time sizes (see Sequence), and its items must then share a rank. */
#ifndef WEFT_ONNX_SEQUENCES_H
#define WEFT_ONNX_SEQUENCES_H

#include "onnx/subgraph.h"

/* For a dimension that differs between items, trips or branches. */
enum { VARIES = -1 };

/* Makes `type` stand for `other` too, or be it if it has no element type yet. Dimensions that
 * differ become VARIES. True if it has changed. */
bool widen_type(Lowering *l, Type *type, const Type *other);

/* The functions that give a sequence never give null, but after a failure an empty list. */

/* It borrows the items. */
const Sequence *sequence_of(Lowering *l, Value **items, int length);

/* With null `shapes`, there are `length` items of the shape `item`. */
const Sequence *sequence_packed(Lowering *l, Value *elements, Value *shapes, Dim length,
                                Shape item);

static inline Dim sequence_length(const Sequence *sequence) {
    return sequence->shapes ? dim_of(sequence->shapes, 0) : sequence->length;
}

/* What its items have in common. An empty list has no element type. */
Type sequence_item_type(Lowering *l, const Sequence *sequence);

/* Whether it is packed, or has items that all have one element type and rank. */
bool sequence_can_pack(const Sequence *sequence);

/* `item` must stand for all the items. */
const Sequence *sequence_pack(Lowering *l, const Sequence *sequence, Type item);

/* The elements of a list's items one after the other, and their ranks and shapes likewise. */
Value *list_elements(Lowering *l, const Sequence *list, DType dtype);
Value *list_shapes(Lowering *l, const Sequence *list);

const Sequence *sequence_append(Lowering *l, const Sequence *first, const Sequence *second);

/* These pack a list. A position is an integer scalar, and counts from the end if it is negative. */
Value *sequence_at(Lowering *l, const Sequence *sequence, Value *position);
const Sequence *sequence_insert(Lowering *l, const Sequence *sequence, Value *position,
                                Value *item);
const Sequence *sequence_erase(Lowering *l, const Sequence *sequence, Value *position);

/* The items side by side along one of their axes, or along a new one. A packed sequence may be
 * empty, and the dimensions that vary are then 0. */
Value *sequence_join(Lowering *l, const Sequence *sequence, int64_t axis, bool new_axis);

#endif
