/* Stepping through several strided operands together, in row-major order and without divisions. */
#ifndef WEFT_KERNELS_PORTABLE_WALK_H
#define WEFT_KERNELS_PORTABLE_WALK_H

#include "kernels/backend.h"

enum { MAX_WALK_OPERANDS = MAX_MAP_INPUTS + 1 };

/* The rank is at least 1. */
typedef struct {
    int operands;
    Shape shape;
    int64_t stride[MAX_WALK_OPERANDS][MAX_RANK];
} Walk;

/* Starts a walk over this shape, with no operands yet. */
void walk_start(Walk *walk, const Shape *shape);

/* Adds an operand, whose axes of length 1 broadcast and whose missing axes are the first. Returns
 * its strides, in elements, for the caller to change if need be. */
int64_t *walk_add(Walk *walk, const Operand *operand);

/* Drops the axes of length 1, and joins those that continue each other in all operands. */
void walk_simplify(Walk *walk);

/* Makes two simplified walks of one: over the axes in the mask, and over the others. */
void walk_split(const Walk *walk, uint32_t axes, Walk *chosen, Walk *others);

/* The stride along the last axis. */
static inline int64_t walk_step(const Walk *walk, int operand) {
    return walk->stride[operand][walk->shape.rank - 1];
}

typedef struct {
    const Walk *walk;
    int64_t position[MAX_RANK];
    int64_t offset[MAX_WALK_OPERANDS];
} Cursor;

/* At the element with this row-major index. */
Cursor cursor_at(const Walk *walk, int64_t index);

/* The number of elements from here to the end of the row, but at most `most`. */
static inline int64_t cursor_run(const Cursor *cursor, int64_t most) {
    int last = cursor->walk->shape.rank - 1;
    return min_int(cursor->walk->shape.dim[last] - cursor->position[last], most);
}

/* By at most a run. After the last element comes the first. */
static inline void cursor_advance(Cursor *cursor, int64_t count) {
    const Walk *walk = cursor->walk;
    for (int axis = walk->shape.rank - 1; axis >= 0; axis--, count = 1) {
        bool wraps = cursor->position[axis] + count == walk->shape.dim[axis];
        int64_t move = wraps ? -cursor->position[axis] : count;
        cursor->position[axis] += move;
        for (int operand = 0; operand < walk->operands; operand++)
            cursor->offset[operand] += move * walk->stride[operand][axis];
        if (!wraps)
            return;
    }
}

#endif
