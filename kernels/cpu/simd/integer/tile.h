/* The integer microkernels: rows of the data's factors times one panel (pack.h).
 *
 * Where words cross, two words x, y of the data meet two words v, w of the weight by
 *
 *     x v + y w  =  (x + w) (y + v)  -  x y  -  v w
 *
 * which is exact in integers and has half of the multiplications. The sum of x y is the row's *own
 * term*, and that of v w the column's. Each is worked out once, and subtracted from the start. */
#ifndef WEFT_KERNELS_CPU_SIMD_INTEGER_TILE_H
#define WEFT_KERNELS_CPU_SIMD_INTEGER_TILE_H

#include "kernels/cpu/simd/integer/dot.h"
#include "kernels/cpu/simd/tile.h"

/* One row of sums. */
typedef Words SumRow[PANEL_VECTORS];

typedef struct {
    const StoredWords *panel; /* after its heading */
    int64_t words;            /* in a row of the data */
    int64_t stride;           /* between those rows, in bytes */
    int vectors;
    SumRow start;      /* what each row's sums start from */
    Prefetch prefetch; /* its step is for each STEP_WORDS */
} ByteProduct;

/* Of a row or a column with an even number of words. */
SIMD_INLINE uint32_t own_term(const void *factors, int64_t words) {
    typedef uint64_t Steps __attribute__((vector_size(sizeof(Words))));
    const int64_t bytes = words * (int64_t)sizeof(uint32_t);
    Words sums = {0};
    for (int64_t i = 0; i < bytes; i += sizeof(Words)) {
        Words pairs = (Words)vec_load_raw((const char *)factors + i, bytes - i);
        sums = dot_halves(sums, pairs, (Words)((Steps)pairs >> 32));
    }
    return sum_of_words(sums);
}

enum { CROSSED_ROWS = 4 }; /* crossing takes twice the registers for the factors */

/* The most rows that multiply_bytes takes. */
static inline int tile_height(int vectors) {
    if (WORDS_CROSS)
        return CROSSED_ROWS;
    return vectors == PANEL_VECTORS ? TILE_ROWS : MAX_TILE_ROWS;
}

/* The step at which so many tiles fetch a panel like theirs. */
static inline uintptr_t byte_prefetch_step(int vectors, int64_t tiles) {
    return (uintptr_t)min_int(divide_up((int64_t)sizeof(Words) * STEP_WORDS * vectors, tiles),
                              LINE_BYTES);
}

/* Changes only the product's `prefetch`. The rows' own terms count only where words cross. */
#define multiply_bytes INTEGER_NAME(multiply_bytes)
void multiply_bytes(ByteProduct *product, const char *data, const uint32_t *own_terms, int rows,
                    SumRow *sums);

#endif
