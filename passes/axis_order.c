#include "passes/axis_order.h"

#include "graph/descriptor.h"

#include <string.h>

AxisOrder plain_order(int rank) {
    AxisOrder order = {rank};
    for (int axis = 0; axis < rank; axis++)
        order.position[axis] = axis;
    return order;
}

bool order_equal(const AxisOrder *a, const AxisOrder *b) {
    return a->rank == b->rank &&
           memcmp(a->position, b->position, (size_t)a->rank * sizeof(int)) == 0;
}

AxisOrder order_after_transpose(const AxisOrder *order, const int *perm) {
    AxisOrder result = {order->rank};
    for (int axis = 0; axis < order->rank; axis++)
        result.position[axis] = order->position[perm[axis]];
    return result;
}

AxisOrder order_before_transpose(const AxisOrder *order, const int *perm) {
    AxisOrder result = {order->rank};
    for (int axis = 0; axis < order->rank; axis++)
        result.position[perm[axis]] = order->position[axis];
    return result;
}

void order_change(const AxisOrder *from, const AxisOrder *to, int *perm) {
    for (int axis = 0; axis < from->rank; axis++)
        perm[to->position[axis]] = from->position[axis];
}

Shape stored_shape(const Shape *shape, const AxisOrder *order) {
    Shape stored = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        stored.dim[order->position[axis]] = shape->dim[axis];
    return stored;
}

/* Whether only axes of length 1 lie between two positions in memory, the second after the first. */
static bool follows_in_memory(const Shape *stored, int first, int second) {
    return second > first && shape_span(stored, first + 1, second) == 1;
}

/* Gives each axis of `to` the position in memory of the run of `from`'s axes that it is cut from.
 */
static bool find_anchors(const AxisOrder *order, const Shape *from, const Shape *to, int *anchor) {
    Shape stored = stored_shape(from, order);
    int source = 0;
    for (int axis = 0; axis < to->rank;) {
        if (to->dim[axis] == 1) {
            bool paired = source < from->rank && from->dim[source] == 1;
            anchor[axis] = paired ? order->position[source++] : axis > 0 ? anchor[axis - 1] : 0;
            axis++;
            continue;
        }
        int first = -1;
        int last = -1;
        int64_t supply = 1;
        int64_t demand = 1;
        do {
            demand *= to->dim[axis];
            for (; supply < demand; source++) {
                if (from->dim[source] == 1)
                    continue;
                if (last >= 0 && !follows_in_memory(&stored, last, order->position[source]))
                    return false;
                last = order->position[source];
                first = first < 0 ? last : first;
                supply *= from->dim[source];
            }
            anchor[axis++] = first;
        } while (supply != demand);
    }
    return true;
}

bool order_after_reshape(const AxisOrder *order, const Shape *from, const Shape *to,
                         AxisOrder *result) {
    int anchor[MAX_RANK];
    if (!shape_is_static(from) || !shape_is_static(to) || shape_elements(from) == 0 ||
        !find_anchors(order, from, to, anchor))
        return false;
    *result = (AxisOrder){to->rank};
    for (int axis = 0; axis < to->rank; axis++)
        for (int other = 0; other < to->rank; other++)
            result->position[axis] +=
                anchor[other] < anchor[axis] || (anchor[other] == anchor[axis] && other < axis);
    return true;
}

bool follows_any_order(const Node *node) {
    switch (node->op) {
    case OP_MAP:
    case OP_SLICE:
    case OP_BROADCAST:
    case OP_CONCAT:
    case OP_PAD:
    case OP_REDUCE:
    case OP_ARG_REDUCE:
    case OP_RESIZE:
    case OP_SOFTMAX:
    case OP_NORMALIZE:
        return true;
    default:
        return false;
    }
}

/* The descriptor's fields say which attributes name axes or have an entry for each. */
Attrs attrs_in_order(const Node *node, const AxisOrder *order) {
    const Descriptor *descriptor = op_descriptor(node->op);
    Attrs attrs = node->attrs;
    if (descriptor->flags & OP_IS_SHAPED)
        attrs.shape = stored_shape(&attrs.shape, order);
    for (const Field *field = descriptor->fields; field && field->name; field++) {
        size_t size = field_entry_size(field);
        if (field->offset == offsetof(Attrs, axis))
            attrs.axis = order->position[node->attrs.axis];
        if (field->kind == FIELD_AXES)
            attrs.axes = 0;
        for (int axis = 0; axis < order->rank; axis++) {
            if (field->kind == FIELD_AXES)
                attrs.axes |= (node->attrs.axes >> axis & 1) << order->position[axis];
            if (field->length == LENGTH_RANK)
                memcpy((char *)&attrs + field->offset + (size_t)order->position[axis] * size,
                       (const char *)&node->attrs + field->offset + (size_t)axis * size, size);
        }
    }
    return attrs;
}
