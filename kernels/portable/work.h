/* The frame of a portable kernel. Its `prepare` divides the work into independent items, and
 * run_work hands ranges of them to the team. */
#ifndef WEFT_KERNELS_PORTABLE_WORK_H
#define WEFT_KERNELS_PORTABLE_WORK_H

#include "kernels/cpu/kernel.h"

/* What a range of items sees of its launch. */
typedef struct {
    const Attrs *attrs;
    int input_count;
    const Operand *inputs, *outputs;
    const void *const *in;
    void *const *out;
    const void *state;
    void *memory; /* this range's own: SCRATCH_BYTES, or what the division asked for if more */
} Work;

typedef void (*WorkRange)(const Work *work, int64_t begin, int64_t end);

typedef struct {
    WorkRange range;
    int64_t items;
    double nanoseconds; /* that an item takes, roughly */
    const void *state;  /* is copied */
    size_t state_bytes;
    size_t memory_bytes;
} Division;

#define WITH_STATE(variable) .state = &(variable), .state_bytes = sizeof(variable)

bool divide_work(CpuKernel *kernel, const Division *division, Error *error);
bool run_work(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error);

/* The cost of copying. */
#define NANOSECONDS_PER_BYTE 0.1

static inline bool has_input(const Work *work, int input) {
    return input < work->input_count && work->inputs[input].dtype != DTYPE_NONE;
}

/* The address of an operand's element, by its offset in elements. */
static inline const void *input_at(const Work *work, int input, int64_t offset) {
    return (const char *)work->in[input] + offset * (int64_t)dtype_size(work->inputs[input].dtype);
}

static inline void *output_at(const Work *work, int output, int64_t offset) {
    return (char *)work->out[output] + offset * (int64_t)dtype_size(work->outputs[output].dtype);
}

/* The number of rows along the last axis. */
static inline int64_t operand_rows(const Operand *operand) {
    return shape_span(&operand->shape, 0, operand->shape.rank - 1);
}

/* Of a dense operand. */
static inline size_t dense_bytes(const Operand *operand) {
    return (size_t)shape_elements(&operand->shape) * dtype_size(operand->dtype);
}

/* A dense tensor as lines along one axis: [outer, length, inner]. */
typedef struct {
    int64_t count, length, inner;
} Lines;

static inline Lines lines_along(const Shape *shape, int axis) {
    int64_t inner = shape_span(shape, axis + 1, shape->rank);
    return (Lines){shape_span(shape, 0, axis) * inner, shape->dim[axis], inner};
}

/* The offset of a line's first element; the others follow `inner` apart. */
static inline int64_t line_start(const Lines *lines, int64_t line) {
    if (lines->inner == 1)
        return line * lines->length;
    return line / lines->inner * lines->length * lines->inner + line % lines->inner;
}

#endif
