/* Reshape, transpose, slice, broadcast and concat: each input makes one strided copy. */
#include "kernels/cpu/copy.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/walk.h"

enum { TO, FROM };

/* The inner loop should be a long one. So a short contiguous row moves as a single item, and rows
 * of a few strided elements move column by column, as many at once as stay in the cache. */
enum { SHORT_ROW_BYTES = 256, FEW_COLUMNS = 8, CACHED_ROWS = 256 };

/* Each step of the walk moves `columns` items. All is counted in elements. */
typedef struct {
    Walk walk;
    int64_t start[2];
    int64_t item, columns, column_step[2];
} Move;

/* The work is counted in elements of the output, taken move by move. */
static void run_move(const Work *work, int input, int64_t begin, int64_t end) {
    const Move *move = &(*(Move *const *)work->state)[input];
    int64_t size = (int64_t)dtype_size(work->outputs[0].dtype);
    char *to = output_at(work, 0, move->start[TO]);
    const char *from = input_at(work, input, move->start[FROM]);
    int64_t to_step = walk_step(&move->walk, TO) * size;
    int64_t from_step = walk_step(&move->walk, FROM) * size;
    int64_t step_elements = move->item * move->columns, first = begin / step_elements;
    Cursor cursor = cursor_at(&move->walk, first);
    for (int64_t left = end / step_elements - first, run; left > 0; left -= run) {
        run = cursor_run(&cursor, move->columns > 1 ? min_int(left, CACHED_ROWS) : left);
        for (int64_t column = 0; column < move->columns; column++)
            copy_strided(to + (cursor.offset[TO] + column * move->column_step[TO]) * size, to_step,
                         from + (cursor.offset[FROM] + column * move->column_step[FROM]) * size,
                         from_step, run, (size_t)(move->item * size));
        cursor_advance(&cursor, run);
    }
}

static void run_moves(const Work *work, int64_t begin, int64_t end) {
    const Move *moves = *(Move *const *)work->state;
    for (int input = 0; input < work->input_count && end > 0; input++) {
        const Move *move = &moves[input];
        int64_t elements = shape_elements(&move->walk.shape) * move->item * move->columns;
        if (begin < elements && elements > 0)
            run_move(work, input, max_int(begin, 0), min_int(end, elements));
        begin -= elements;
        end -= elements;
    }
}

static void settle(Move *move, DType dtype) {
    Walk *walk = &move->walk;
    walk_simplify(walk);
    int64_t row = walk->shape.dim[walk->shape.rank - 1];
    bool contiguous = walk_step(walk, TO) == 1 && walk_step(walk, FROM) == 1;
    move->item = move->columns = 1;
    if (walk->shape.rank == 1)
        return;
    if (contiguous && (size_t)row * dtype_size(dtype) <= SHORT_ROW_BYTES) {
        move->item = row;
        walk->shape.rank--;
    } else if (row <= FEW_COLUMNS && row < walk->shape.dim[walk->shape.rank - 2]) {
        move->columns = row;
        move->column_step[TO] = walk_step(walk, TO);
        move->column_step[FROM] = walk_step(walk, FROM);
        walk->shape.rank--;
    }
}

/* `describe` fills in a zeroed move for each input. */
static bool prepare_moves(CpuKernel *kernel, void (*describe)(const Call *call, Move *moves),
                          Error *error) {
    const Call *call = &kernel->call;
    const Operand *y = &call->outputs[0];
    Move *moves = ARENA_NEW(&kernel->arena, Move, call->input_count);
    if (!moves)
        return FAIL_MEMORY(error);
    describe(call, moves);
    for (int input = 0; input < call->input_count; input++)
        settle(&moves[input], y->dtype);
    double cost = NANOSECONDS_PER_BYTE * (double)dtype_size(y->dtype);
    Division division = {run_moves, shape_elements(&y->shape), cost, WITH_STATE(moves)};
    return divide_work(kernel, &division, error);
}

/* Returns the strides of `from`. */
static int64_t *start_move(Move *move, const Shape *shape, const Operand *to, const Operand *from) {
    walk_start(&move->walk, shape);
    walk_add(&move->walk, to);
    return walk_add(&move->walk, from);
}

static void describe_reshape(const Call *call, Move *move) {
    const Operand *y = &call->outputs[0];
    start_move(move, &y->shape, y, y);
}

static void describe_broadcast(const Call *call, Move *move) {
    start_move(move, &call->outputs[0].shape, &call->outputs[0], &call->inputs[0]);
}

static void describe_transpose(const Call *call, Move *move) {
    const Operand *x = &call->inputs[0], *y = &call->outputs[0];
    int64_t strides[MAX_RANK];
    operand_strides(x, strides);
    int64_t *permuted = start_move(move, &y->shape, y, x);
    for (int axis = 0; axis < y->shape.rank; axis++)
        permuted[axis] = strides[call->attrs->perm[axis]];
}

static void describe_slice(const Call *call, Move *move) {
    const Operand *x = &call->inputs[0], *y = &call->outputs[0];
    int64_t *strides = start_move(move, &y->shape, y, x);
    for (int axis = 0; axis < y->shape.rank; axis++) {
        move->start[FROM] += call->attrs->offset[axis] * strides[axis];
        /* A step that is never taken may be of any size. */
        strides[axis] *= y->shape.dim[axis] > 1 ? call->attrs->step[axis] : 0;
    }
}

static void describe_concat(const Call *call, Move *moves) {
    const Operand *y = &call->outputs[0];
    int axis = call->attrs->axis;
    int64_t strides[MAX_RANK], position = 0;
    operand_strides(y, strides);
    for (int input = 0; input < call->input_count; input++) {
        const Operand *part = &call->inputs[input];
        start_move(&moves[input], &part->shape, y, part);
        moves[input].start[TO] = position * strides[axis];
        position += part->shape.dim[axis];
    }
}

#define MOVEMENT_KERNEL(op, name)                                 \
    static bool prepare_##name(CpuKernel *kernel, Error *error) { \
        return prepare_moves(kernel, describe_##name, error);     \
    }                                                             \
    PORTABLE_KERNEL(op, name, run_work)

MOVEMENT_KERNEL(RESHAPE, reshape);
MOVEMENT_KERNEL(BROADCAST, broadcast);
MOVEMENT_KERNEL(TRANSPOSE, transpose);
MOVEMENT_KERNEL(SLICE, slice);
MOVEMENT_KERNEL(CONCAT, concat);
