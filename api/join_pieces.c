/* Makes an output of the pieces' results, on the host. */
#include "api/rounds.h"

#include <inttypes.h>
#include <string.h>

/* The samples at the start of a piece that the one before it has too. */
static int64_t overlap_of(const Rounds *rounds, int64_t piece) {
    return max_int((piece + 1) * rounds->piece_samples - rounds->samples, 0);
}

static bool find_shape(const Rounds *rounds, const Join *join, const Tensor *parts, int stride,
                       Shape *shape, Error *error) {
    const Shape *first = &parts->shape;
    *shape = *first;
    if (join->kind == JOIN_SAMPLES) {
        shape->dim[join->axis] = first->dim[join->axis] / rounds->piece_samples * rounds->samples;
    } else if (join->kind == JOIN_STACK) {
        shape->rank++;
        shape->dim[0] = count_pieces(rounds);
        memcpy(shape->dim + 1, first->dim, (size_t)first->rank * sizeof(Dim));
    }
    for (int64_t piece = 1; join->kind == JOIN_ROWS && piece < count_pieces(rounds); piece++) {
        Shape other = parts[piece * stride].shape;
        shape->dim[join->axis] += other.dim[join->axis];
        other.dim[join->axis] = first->dim[join->axis];
        if (!shape_equal(&other, first))
            return FAIL(error, STATUS_BAD_INPUT,
                        "sample 0 gives the shape %s and sample %" PRId64
                        " gives %s, which cannot be joined along axis %d",
                        shape_text(first).text, piece * rounds->piece_samples,
                        shape_text(&parts[piece * stride].shape).text, join->axis);
    }
    return shape_check(shape, error);
}

/* Each piece has numbered its samples from 0. */
static void renumber_samples(const Join *join, const Tensor *part, int64_t first_sample) {
    const Shape *shape = &part->shape;
    int axis = join->column_axis;
    int64_t columns = axis == NO_AXIS ? 1 : shape->dim[axis];
    int64_t step = axis == NO_AXIS ? 1 : shape_span(shape, axis + 1, shape->rank);
    for (int64_t i = 0, count = shape_elements(shape); i < count; i++)
        if (join->index_columns >> (i / step % columns) & 1)
            element_set_real(part->dtype, part->data, i,
                             element_real(part->dtype, part->data, i) + (double)first_sample);
}

bool join_pieces(const Rounds *rounds, const Join *join, const Tensor *parts, int stride,
                 Tensor *whole, Error *error) {
    *whole = (Tensor){parts->dtype};
    if (!find_shape(rounds, join, parts, stride, &whole->shape, error))
        return false;
    size_t bytes = tensor_bytes(whole);
    char *to = whole->data = buffer_allocate(bytes > 0 ? bytes : 1);
    if (!to)
        return FAIL_MEMORY(error);
    size_t rows = (size_t)(shape_span(&whole->shape, 0, join->axis) * max_int(join->outer, 1));
    int64_t count = join->kind == JOIN_ONCE ? 1 : count_pieces(rounds);
    for (int64_t piece = 0; bytes > 0 && piece < count; piece++) {
        const Tensor *part = &parts[piece * stride];
        if (join->index_columns)
            renumber_samples(join, part, piece * rounds->piece_samples);
        size_t row_bytes = tensor_bytes(part) / rows;
        size_t skipped =
            row_bytes / (size_t)rounds->piece_samples * (size_t)overlap_of(rounds, piece);
        for (size_t row = 0; row < rows; row++)
            memcpy(to + row * (bytes / rows), (const char *)part->data + row * row_bytes + skipped,
                   row_bytes - skipped);
        to += row_bytes - skipped;
    }
    return true;
}

bool count_rows(const Rounds *rounds, const Join *join, const Tensor *parts, int stride,
                Tensor *counts, Error *error) {
    *counts = (Tensor){DTYPE_I64, SHAPE(count_pieces(rounds))};
    int64_t *rows = counts->data = buffer_allocate(tensor_bytes(counts));
    bool has_axis = join->kind == JOIN_SAMPLES || join->kind == JOIN_ROWS;
    for (int64_t piece = 0; rows && piece < count_pieces(rounds); piece++)
        rows[piece] =
            has_axis ? parts[piece * stride].shape.dim[join->axis] : join->kind == JOIN_STACK;
    return rows || FAIL_MEMORY(error);
}
