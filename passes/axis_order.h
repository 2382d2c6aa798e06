/* The order in which a tensor's axes lie in memory, and what it does to an operator. */
#ifndef WEFT_PASSES_AXIS_ORDER_H
#define WEFT_PASSES_AXIS_ORDER_H

#include "graph/graph.h"

/* The graph's axis i is the stored tensor's axis position[i]; so the graph's tensor is the stored
 * one transposed by `position`. */
typedef struct {
    int rank;
    int position[MAX_RANK];
} AxisOrder;

AxisOrder plain_order(int rank);
bool order_equal(const AxisOrder *a, const AxisOrder *b);

/* The order in which the same stored tensor is the result of a transpose, or its operand. */
AxisOrder order_after_transpose(const AxisOrder *order, const int *perm);
AxisOrder order_before_transpose(const AxisOrder *order, const int *perm);

/* The transpose that turns a tensor stored in one order into one stored in another. */
void order_change(const AxisOrder *from, const AxisOrder *to, int *perm);

Shape stored_shape(const Shape *shape, const AxisOrder *order);

/* The order in which the same memory is the reshaped tensor. False if there is none, because axes
 * that the reshape merges are not neighbours in memory. */
bool order_after_reshape(const AxisOrder *order, const Shape *from, const Shape *to,
                         AxisOrder *result);

/* Whether the operator can work in any order, if all its operands are in it. */
bool follows_any_order(const Node *node);

/* The attributes with which it does so. */
Attrs attrs_in_order(const Node *node, const AxisOrder *order);

#endif
