#include "kernels/portable/walk.h"

#include <string.h>

void walk_start(Walk *walk, const Shape *shape) {
    walk->operands = 0;
    walk->shape = shape->rank > 0 ? *shape : SHAPE(1);
}

int64_t *walk_add(Walk *walk, const Operand *operand) {
    int64_t own[MAX_RANK];
    operand_strides(operand, own);
    int64_t *strides = memset(walk->stride[walk->operands++], 0, sizeof own);
    int missing = walk->shape.rank - operand->shape.rank;
    for (int axis = 0; axis < operand->shape.rank; axis++)
        strides[missing + axis] = operand->shape.dim[axis] == 1 ? 0 : own[axis];
    return strides;
}

static bool continues(const Walk *walk, int outer, int inner) {
    for (int operand = 0; operand < walk->operands; operand++)
        if (walk->stride[operand][outer] != walk->stride[operand][inner] * walk->shape.dim[inner])
            return false;
    return true;
}

void walk_simplify(Walk *walk) {
    int rank = 0;
    for (int axis = 0; axis < walk->shape.rank; axis++) {
        int64_t length = walk->shape.dim[axis];
        if (length == 1)
            continue;
        if (rank > 0 && continues(walk, rank - 1, axis))
            length *= walk->shape.dim[--rank];
        walk->shape.dim[rank] = length;
        for (int operand = 0; operand < walk->operands; operand++)
            walk->stride[operand][rank] = walk->stride[operand][axis];
        rank++;
    }
    walk->shape.rank = rank > 0 ? rank : 1;
}

void walk_split(const Walk *walk, uint32_t axes, Walk *chosen, Walk *others) {
    *chosen = *others = *walk;
    for (int axis = 0; axis < walk->shape.rank; axis++)
        (axes >> axis & 1 ? others : chosen)->shape.dim[axis] = 1;
    walk_simplify(chosen);
    walk_simplify(others);
}

Cursor cursor_at(const Walk *walk, int64_t index) {
    Cursor cursor = {.walk = walk};
    for (int axis = walk->shape.rank - 1; axis >= 0 && index > 0; axis--) {
        cursor.position[axis] = index % walk->shape.dim[axis];
        index /= walk->shape.dim[axis];
        for (int operand = 0; operand < walk->operands; operand++)
            cursor.offset[operand] += cursor.position[axis] * walk->stride[operand][axis];
    }
    return cursor;
}
