/* How one function becomes a microkernel for each shape of tile: it is inlined with a constant
 * `shape`, so that its loops unroll and its sums stay in registers. */
#ifndef WEFT_KERNELS_CPU_SIMD_TILE_SHAPES_H
#define WEFT_KERNELS_CPU_SIMD_TILE_SHAPES_H

#include "kernels/cpu/simd/tile.h"

typedef struct {
    int rows, vectors;
} TileShape;

/* A sanitizer takes minutes to instrument all the unrolled shapes. It gets the same code once, with
 * the shape as a variable. */
#ifdef SIMD_SANITIZED
#define TILE_FUNCTION static __attribute__((noinline))
#define TILE_LOOP for
#else
#define TILE_FUNCTION SIMD_INLINE
#define TILE_LOOP UNROLLED for
#endif

#define EACH_ROW(r) TILE_LOOP (int64_t r = 0; (r) < shape.rows; (r)++)
#define EACH_VECTOR(v) TILE_LOOP (int64_t v = 0; (v) < shape.vectors; (v)++)

/* X(rows, vectors): every height up to the most that the registers hold. */
#define UP_TO_4_ROWS(X, v) X(1, v) X(2, v) X(3, v) X(4, v)
#define UP_TO_6_ROWS(X, v) UP_TO_4_ROWS(X, v) X(5, v) X(6, v)
#define UP_TO_8_ROWS(X, v) UP_TO_6_ROWS(X, v) X(7, v) X(8, v)
#if VEC_REGISTERS == 32
#define TILE_SHAPES(X) UP_TO_8_ROWS(X, 1) UP_TO_8_ROWS(X, 2) UP_TO_8_ROWS(X, 3) UP_TO_6_ROWS(X, 4)
#else
#define TILE_SHAPES(X) UP_TO_8_ROWS(X, 1) UP_TO_6_ROWS(X, 2)
#endif

/* Runs STATEMENT(vectors) with a constant, for the width of a panel. */
#define WITH_CONSTANT_VECTORS(vectors, STATEMENT)      \
    do {                                               \
        if ((vectors) == PANEL_VECTORS)                \
            STATEMENT(PANEL_VECTORS);                  \
        else if ((vectors) == 1 || PANEL_VECTORS == 2) \
            STATEMENT(1);                              \
        else if ((vectors) == 2)                       \
            STATEMENT(2);                              \
        else                                           \
            STATEMENT(PANEL_VECTORS - 1);              \
    } while (0)

#endif
