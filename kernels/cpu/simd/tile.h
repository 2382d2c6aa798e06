/* The microkernels that every contraction ends in: rows of A times one panel of B.
 *
 * A panel is up to PANEL_COLUMNS columns of B, stored row after row without gaps. A whole vector
 * may be read at any of its elements, so PANEL_SLACK readable floats follow the last panel. A is
 * read where it lies.
 *
 * Each element of the result is one chain of multiply-adds that starts at zero and follows the
 * segments in order. The tile that it falls in makes no difference to its bits. */
#ifndef WEFT_KERNELS_CPU_SIMD_TILE_H
#define WEFT_KERNELS_CPU_SIMD_TILE_H

#include "kernels/backend.h"
#include "kernels/cpu/simd/simd.h"

enum {
    PANEL_VECTORS = VEC_REGISTERS / 8,
    PANEL_COLUMNS = PANEL_VECTORS * VEC_LANES,
    PANEL_SLACK = VEC_LANES,
    TILE_ROWS = 6, /* on a whole panel */
    /* More would need more pointers than there are registers, and more ways than a cache has when
     * the pitch is a power of two. */
    MAX_TILE_ROWS = 8,
    LINE_BYTES = BUFFER_ALIGNMENT,
    LINE_FLOATS = LINE_BYTES / sizeof(float),
};

/* Where a row of A starts, and the row of the result that it gives. */
typedef struct {
    int64_t offset, result;
} Row;

/* `length` neighbours in each row of A, from `offset` on, meet the panel's rows from `depth` on. */
typedef struct {
    int64_t offset;
    int32_t depth, length;
} Segment;

/* Where the sums go, and what is done to them on the way. */
typedef struct {
    float *y;
    const float *bias, *residual; /* either may be null */
    int64_t y_pitch, residual_pitch;
    Epilogue epilogue;
} Result;

static inline bool residual_comes_last(const Result *result) {
    return result->residual && result->epilogue.residual_last &&
           result->epilogue.activation != FN_NONE;
}

/* Memory that is wanted next. The microkernels fetch it into the cache as they go, `step` bytes for
 * each PREFETCH_DEPTH rows of a panel that a tile takes. It is never dereferenced. */
enum { PREFETCH_DEPTH = 4 };
typedef struct {
    uintptr_t address, step;
} Prefetch;

/* The groups of a conv when they are narrower than a vector. One panel then spans many of them, and
 * each takes its own elements of A: group g's lie g * channels further on. A segment is one tap,
 * whole. Depthwise is the case of one channel and one column. */
typedef struct {
    int channels, columns; /* of each; both 0 where all the columns take the same elements */
} LaneGroups;

/* How the activation is applied: in registers, or to the stored tile by activate_rows. */
typedef enum { ENDING_PLAIN, ENDING_RELU, ENDING_LEAK, ENDING_CLIP, ENDING_STORED } Ending;

typedef struct {
    const float *a;
    const Row *rows;
    const Segment *segments;
    int row_count, segment_count;
    const float *panel;
    int columns;          /* of one panel, or of several whole ones that each tile takes in turn */
    int64_t panel_stride; /* between those */
    Result result;        /* at the first column */
    bool resumes;         /* the chains go on from what y holds */
    bool finishes;        /* the chains end here, so bias, residual and activation apply */
    LaneGroups lane_groups;
    Prefetch prefetch;
    Ending ending; /* multiply_panel sets it */
} Product;

/* Asks for the cache line at an address, which may lie beyond any object, to be in the L2 cache. */
SIMD_INLINE void prefetch_line(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

/* The step at which a product of one segment fetches `floats` as it goes. */
static inline uintptr_t prefetch_step(const Product *product, int64_t floats) {
    int64_t steps = divide_up(product->row_count, TILE_ROWS) *
                    max_int(product->segments->length / PREFETCH_DEPTH, 1);
    return (uintptr_t)divide_up(floats * (int64_t)sizeof(float), max_int(steps, 1));
}

/* Changes only the product's `prefetch` and `ending`. */
#define multiply_panel SIMD_NAME(multiply_panel)
void multiply_panel(Product *product);

/* The same, and faster, for whole chains on whole depthwise panels. The rows must form lines of
 * SLIDING_TAPS pixels or more, whose windows lie `stride` pixels apart, and the segments rows of
 * SLIDING_TAPS adjoining taps. */
enum { SLIDING_TAPS = 3, MAX_SLIDING_STRIDE = 2 };
#define slide_panel SIMD_NAME(slide_panel)
void slide_panel(Product *product, int line, int stride);

/* The activation, and a residual after it, on rows that have just been stored and are still in the
 * cache. */
#define activate_rows SIMD_NAME(activate_rows)
void activate_rows(const Result *result, int columns, const Row *rows, int count);

/* The result of a call, with the bias, residual and epilogue that it may have. */
#define call_result SIMD_NAME(call_result)
Result call_result(const Call *call, const Buffers *buffers);

static inline Result result_at(const Result *result, int64_t row, int64_t column) {
    Result part = *result;
    part.y += row * part.y_pitch + column;
    if (part.bias)
        part.bias += column;
    if (part.residual)
        part.residual += row * part.residual_pitch + column;
    return part;
}

#endif
