#include "kernels/cpu/simd/integer/tile.h"

#include "kernels/cpu/simd/tile_shapes.h"

SIMD_INLINE Words splat_word(const char *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (Words){0} + word;
}

SIMD_INLINE void add_words(TileShape shape, const char *const *rows, int64_t offset,
                           const StoredWords *panel, SumRow *sums) {
    SumRow weights;
    EACH_VECTOR (v)
        weights[v] = panel[v];
    EACH_ROW (r) {
        Words x = splat_word(rows[r] + offset);
        EACH_VECTOR (v)
            sums[r][v] = dot_words(sums[r][v], x, weights[v]);
    }
}

/* Adds the products to one row's sums, and makes those of the next row: (x + w) (y + v). An
 * addition that is a row behind does not wait for its product. */
SIMD_INLINE void cross(TileShape shape, Words *sums, Words *products, Words x, Words y,
                       const Words *v, const Words *w) {
#ifdef SIMD_AVX2
    if (shape.vectors == 2) { /* which takes every register, so that GCC alone would spill */
        __asm__ volatile("vpaddd %[p0], %[s0], %[s0]; vpaddd %[p1], %[s1], %[s1];"
                         "vpaddw %[x], %[w0], %[p0]; vpaddw %[y], %[v0], %[p1];"
                         "vpaddw %[x], %[w1], %[x]; vpaddw %[y], %[v1], %[y];"
                         "vpmaddwd %[p0], %[p1], %[p0]; vpmaddwd %[x], %[y], %[p1]"
                         : [s0] "+&x"(sums[0]), [s1] "+&x"(sums[1]), [p0] "+&x"(products[0]),
                           [p1] "+&x"(products[1]), [x] "+&x"(x), [y] "+&x"(y)
                         : [v0] "x"(v[0]), [v1] "x"(v[1]), [w0] "x"(w[0]), [w1] "x"(w[1]));
        return;
    }
#endif
    EACH_VECTOR (i) {
        sums[i] += products[i];
        products[i] = dot_halves((Words){0}, add_halves(x, w[i]), add_halves(y, v[i]));
    }
}

/* It leaves the last row's products to be added. */
SIMD_INLINE void add_crossed_words(TileShape shape, const char *const *rows, int64_t offset,
                                   const StoredWords *panel, Words *products, SumRow *sums) {
    SumRow first, second;
    EACH_VECTOR (v) {
        first[v] = panel[v];
        second[v] = panel[shape.vectors + v];
    }
    EACH_ROW (r)
        cross(shape, sums[(r + shape.rows - 1) % shape.rows], products,
              splat_word(rows[r] + offset), splat_word(rows[r] + offset + sizeof(uint32_t)), first,
              second);
}

TILE_FUNCTION void multiply_tile(TileShape shape, ByteProduct *product, const char *data,
                                 const uint32_t *own_terms, SumRow *result) {
    SumRow sums[MAX_TILE_ROWS], products = {0};
    const char *rows[MAX_TILE_ROWS];
    EACH_ROW (r) {
        rows[r] = data + r * product->stride;
        EACH_VECTOR (v)
            sums[r][v] = product->start[v] - (WORDS_CROSS ? own_terms[r] : 0);
    }
    const StoredWords *panel = product->panel;
    Prefetch prefetch = product->prefetch;
    const int64_t end = product->words * (int64_t)sizeof(uint32_t);
    for (int64_t offset = 0; offset < end; offset += STEP_WORDS * sizeof(uint32_t)) {
        prefetch_line(prefetch.address);
        prefetch.address += prefetch.step;
        if (WORDS_CROSS)
            add_crossed_words(shape, rows, offset, panel, products, sums);
        else
            add_words(shape, rows, offset, panel, sums);
        panel += (int64_t)STEP_WORDS * shape.vectors;
    }
    product->prefetch.address = prefetch.address;
    EACH_ROW (r)
        EACH_VECTOR (v)
            result[r][v] = r < shape.rows - 1 ? sums[r][v] : sums[r][v] + products[v];
}

typedef void (*Microkernel)(ByteProduct *product, const char *data, const uint32_t *own_terms,
                            SumRow *sums);

#if defined(SIMD_AVX512VNNI) || defined(SIMD_NEONDOT)
#define BYTE_SHAPES TILE_SHAPES
#elif VEC_REGISTERS == 32
#define BYTE_SHAPES(X) UP_TO_4_ROWS(X, 1) UP_TO_4_ROWS(X, 2) UP_TO_4_ROWS(X, 3) UP_TO_4_ROWS(X, 4)
#else
#define BYTE_SHAPES(X) UP_TO_4_ROWS(X, 1) UP_TO_4_ROWS(X, 2)
#endif

#define X(height, vectors)                                                               \
    static void multiply_##height##x##vectors(ByteProduct *product, const char *data,    \
                                              const uint32_t *own_terms, SumRow *sums) { \
        multiply_tile((TileShape){height, vectors}, product, data, own_terms, sums);     \
    }
BYTE_SHAPES(X)
#undef X

static const Microkernel microkernels[PANEL_VECTORS + 1][MAX_TILE_ROWS + 1] = {
#define X(height, vectors) [vectors][height] = multiply_##height##x##vectors,
    BYTE_SHAPES(X)
#undef X
};

void multiply_bytes(ByteProduct *product, const char *data, const uint32_t *own_terms, int rows,
                    SumRow *sums) {
    microkernels[product->vectors][rows](product, data, own_terms, sums);
}
