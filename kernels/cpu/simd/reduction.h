/* The first half of a reduction over float32: partial results of short stretches, in parallel.
 * The caller merges them in double, which keeps long sums accurate.
 *
 * The input is seen as [outer, rows, kept, inner], where `rows` and `inner` are reduced; a group is
 * what has the same `outer` and `kept` position. The view and the stretches follow from which axes
 * are reduced and from their lengths alone. */
#ifndef WEFT_KERNELS_CPU_SIMD_REDUCTION_H
#define WEFT_KERNELS_CPU_SIMD_REDUCTION_H

#include "kernels/cpu/simd/kernels.h"

/* The longest contiguous stretch. */
enum { STRETCH_LENGTH = 4096 };

typedef enum {
    STATISTIC_SUM,
    STATISTIC_MIN,
    STATISTIC_MAX,
    STATISTIC_SQUARES, /* their sum */
    STATISTIC_MOMENTS, /* the three below */
} Statistic;

/* A stretch's rounded mean, and the sums of the deviations from it and of their squares. */
enum { MOMENT_CENTER, MOMENT_DEVIATIONS, MOMENT_SQUARES, MOMENT_COUNT };

/* The partial results are [values of the statistic, outer, pieces, kept, parts]. */
typedef struct {
    int64_t outer, rows, kept, inner;
    int64_t piece_rows, part_length; /* of a stretch; one of the two is 1 */
    int64_t pieces, parts;
    bool by_columns;
} Reduction;

/* False unless the input is float32, has elements, and fits the view. */
bool SIMD_NAME(reduction_view)(const Operand *input, uint32_t axes, Reduction *view);

void SIMD_NAME(reduction_run)(const Reduction *view, Statistic statistic, const float *input,
                              float *partials, Team *team);

/* The statistic of one contiguous stretch. Its values go `spacing` apart. */
void SIMD_NAME(reduce_stretch)(Statistic statistic, const float *input, int64_t length,
                               float *values, int64_t spacing);

/* A kernel that passes over each row several times takes short ones several at a time, so that
 * their latencies overlap. */
enum { MOST_ROWS_TOGETHER = 16 };

static inline int64_t rows_together(int64_t length) {
    return min_int(divide_up(STRETCH_LENGTH / 2, length), MOST_ROWS_TOGETHER);
}

static inline int64_t reduction_partials(const Reduction *view) {
    return view->outer * view->pieces * view->kept * view->parts;
}

/* Where a group's first partial result is; the next piece's is kept * parts further. */
static inline int64_t reduction_first_partial(const Reduction *view, int64_t group) {
    return (group / view->kept * view->pieces * view->kept + group % view->kept) * view->parts;
}

#endif
