/* Follows some elements of a value back through the nodes that only move them, to see whether they
 * are the first coordinate that a nonzero found in a tensor with the samples on its first axis. */
#include "graph/builder.h"
#include "passes/pieces.h"

#include <string.h>

/* Bounds the search, and with it the depth of the recursion. */
enum { MAX_VISITS = 256 };

typedef struct {
    int64_t at[MAX_RANK]; /* along each axis: a position, or ANY_POSITION */
} Selection;

typedef struct {
    int64_t samples;
    int visits;
} Tracer;

static bool trace(Tracer *tracer, const Value *value, Selection selection);

static Selection everything(void) {
    Selection selection;
    for (int axis = 0; axis < MAX_RANK; axis++)
        selection.at[axis] = ANY_POSITION;
    return selection;
}

/* Selecting more than was asked for is safe, so only the axes that plainly stay are followed. */
static Selection before_reshape(const Node *node, Selection selection) {
    const Value *from = node->inputs[0], *to = node->outputs;
    Selection result = everything();
    for (int a = 0, b = 0; a < rank_of(from) && b < rank_of(to);) {
        if (dim_of(from, a) == 1)
            a++;
        else if (dim_of(to, b) == 1)
            b++;
        else if (dim_of(from, a) == dim_of(to, b))
            result.at[a++] = selection.at[b++];
        else
            break;
    }
    return result;
}

static Selection before_transpose(const Node *node, Selection selection) {
    Selection result = everything();
    for (int axis = 0; axis < rank_of(node->outputs); axis++)
        result.at[node->attrs.perm[axis]] = selection.at[axis];
    return result;
}

static Selection before_slice(const Node *node, Selection selection) {
    Selection result = everything();
    for (int axis = 0; axis < rank_of(node->outputs); axis++)
        if (selection.at[axis] != ANY_POSITION && dim_is_static(node->attrs.offset[axis]))
            result.at[axis] =
                node->attrs.offset[axis] + selection.at[axis] * node->attrs.step[axis];
    return result;
}

/* The position that a gather with one constant index for each row reads, if one row is selected. */
static int64_t constant_index(const Node *node, Selection selection) {
    const Value *indices = node->inputs[1];
    if (!indices->data || dim_of(indices, -1) != 1 || node->attrs.batch_axes > 0)
        return ANY_POSITION;
    int64_t row = 0;
    for (int axis = 0; axis + 1 < rank_of(indices); axis++) {
        if (selection.at[node->attrs.axis + axis] == ANY_POSITION)
            return ANY_POSITION;
        row = row * dim_of(indices, axis) + selection.at[node->attrs.axis + axis];
    }
    int64_t index = element_get(dtype_of(indices), indices->data, row).integer;
    Dim length = dim_of(node->inputs[0], node->attrs.axis);
    if (!dim_is_static(length) || index < -length || index >= length)
        return ANY_POSITION;
    return index < 0 ? index + length : index;
}

static Selection before_gather(const Node *node, Selection selection) {
    int rank = rank_of(node->inputs[0]), first = node->attrs.axis;
    Dim indexed = dim_of(node->inputs[1], -1);
    Selection result = everything();
    for (int axis = 0; axis < rank && dim_is_static(indexed); axis++) {
        if (axis < first)
            result.at[axis] = selection.at[axis];
        else if (axis >= first + indexed)
            result.at[axis] = selection.at[rank_of(node->outputs) - (rank - axis)];
        else
            result.at[axis] = constant_index(node, selection);
    }
    return result;
}

static bool trace_concat(Tracer *tracer, const Node *node, Selection selection) {
    int64_t *position = &selection.at[node->attrs.axis];
    for (int i = 0; i < node->input_count; i++) {
        Dim length = dim_of(node->inputs[i], node->attrs.axis);
        if (*position == ANY_POSITION) {
            if (!trace(tracer, node->inputs[i], selection))
                return false;
        } else if (!dim_is_static(length)) {
            return false;
        } else if (*position < length) {
            return trace(tracer, node->inputs[i], selection);
        } else {
            *position -= length;
        }
    }
    return *position == ANY_POSITION;
}

static bool only_converts(const Node *node) {
    const Program *program = &node->attrs.program;
    return node->input_count == 1 && program->length == 1 && program->code->fn == FN_CAST &&
           program->code->dtype != DTYPE_BOOL;
}

static bool trace(Tracer *tracer, const Value *value, Selection selection) {
    if (++tracer->visits > MAX_VISITS)
        return false;
    for (int axis = 0; axis < rank_of(value); axis++)
        if (dim_of(value, axis) == 1)
            selection.at[axis] = 0;
    const Node *node = value->node;
    switch (node->op) {
    case OP_NONZERO:
        return selection.at[1] == 0 && dim_of(node->inputs[0], 0) == tracer->samples &&
               (tracer->samples == 1 || rank_of(node->inputs[0]) > 1);
    case OP_MAP:
        return only_converts(node) && trace(tracer, node->inputs[0], selection);
    case OP_RESHAPE:
        return trace(tracer, node->inputs[0], before_reshape(node, selection));
    case OP_TRANSPOSE:
        return trace(tracer, node->inputs[0], before_transpose(node, selection));
    case OP_SLICE:
        return trace(tracer, node->inputs[0], before_slice(node, selection));
    case OP_GATHER:
        return trace(tracer, node->inputs[0], before_gather(node, selection));
    case OP_CONCAT:
        return trace_concat(tracer, node, selection);
    default:
        return false;
    }
}

bool holds_sample_index(const Value *value, const int64_t *positions, int64_t samples) {
    Selection selection = everything();
    memcpy(selection.at, positions, (size_t)rank_of(value) * sizeof *positions);
    return trace(&(Tracer){samples}, value, selection);
}
