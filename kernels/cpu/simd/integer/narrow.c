#include "kernels/cpu/simd/integer/narrow.h"

#ifdef SIMD_AVX2

#include "kernels/cpu/kernel.h"
#include "kernels/cpu/simd/tile_shapes.h"

/* A step's four factors become the bytes of one word. A microkernel takes two steps at a time, a
 * *stride*, and if they are *joined* it adds their products before it widens them. */
enum {
    STRIDE_STEPS = 2,
    LARGEST_SUM = 256,
    NARROW_ROWS = 4,
    BIT_VECTORS = 64 / VEC_LANES,
    SAMPLE_STRIDE = 11, /* in vectors; a prime, to meet all channels */

    MOST_STEPS = 1 << 14, /* in all the rows */
    MOST_MISFITS = MOST_STEPS / 8,
    DEEPEST_STEPS = 1 << 11,
    FEWEST_ROWS = 16,
    FEWEST_COLUMNS = 32,
    FEWEST_STEPS = 8,

    /* Of one step of a row on a panel, in tenths of a cycle of Zen 3. */
    WIDE_TIME = 26,
    APART_TIME = 21,
    JOINED_TIME = 18,
    MISFIT_TIME = 70,
    NARROWING_TIME = 8, /* once for all the panels */
};

typedef struct {
    uint32_t factors[STEP_WORDS]; /* less the base */
    uint32_t same_row;            /* all ones if the misfit before it is in this row too */
    uint16_t row, step;
} Misfit;

struct NarrowRows {
    int64_t steps; /* in a row */
    uint32_t base;
    bool joined;
    const Misfit *next;
    Misfit misfits[MOST_MISFITS + 1]; /* the last is beyond the rows */
    Words words[MOST_STEPS / VEC_LANES];
    Words panel[DEEPEST_STEPS * PANEL_VECTORS];
};

_Static_assert(MOST_STEPS * sizeof(uint64_t) + 2 * sizeof(Words) + sizeof(NarrowRows) <=
                   SCRATCH_BYTES,
               "it is kept in scratch memory");

/* AMD's processors before Zen 3 have one multiplier of integers, which crossing loads less. */
static bool may_pay(int64_t rows, int64_t steps, int64_t columns) {
    return rows >= FEWEST_ROWS && columns >= FEWEST_COLUMNS && steps % STRIDE_STEPS == 0 &&
           steps >= FEWEST_STEPS && steps <= DEEPEST_STEPS && rows * steps <= MOST_STEPS &&
           !__builtin_cpu_is("amdfam17h") && !__builtin_cpu_is("amdfam15h");
}

static uint16_t least_factor(const __m256i *wide, int64_t vectors) {
    __m256i least = wide[0];
    for (int64_t i = 1; i < vectors; i++)
        least = _mm256_min_epu16(least, wide[i]);
    __m128i half = _mm_min_epu16(_mm256_castsi256_si128(least), _mm256_extracti128_si256(least, 1));
    return (uint16_t)_mm_cvtsi128_si32(_mm_minpos_epu16(half));
}

/* Eight steps, with their bytes in the order of narrow_panel. */
SIMD_INLINE __m256i narrow_steps(const __m256i *wide, __m256i base) {
    const __m256i order =
        _mm256_broadcastsi128_si256(_mm_setr_epi32(0x03010200, 0x07050604, 0x0b090a08, 0x0f0d0e0c));
    __m256i bytes = _mm256_permute4x64_epi64(_mm256_packus_epi16(wide[0], wide[1]), 0xd8);
    return _mm256_sub_epi8(_mm256_shuffle_epi8(bytes, order), base);
}

/* All ones for each step that fits. Joined, a stride's second has the room that its first leaves.
 */
SIMD_INLINE __m256i fitting_steps(__m256i bytes, bool joined) {
    const __m256i largest = _mm256_set1_epi16(LARGEST_SUM), zero = _mm256_setzero_si256();
    __m256i sums = _mm256_maddubs_epi16(bytes, _mm256_set1_epi8(1));
    __m256i fits = _mm256_cmpeq_epi32(_mm256_cmpgt_epi16(sums, largest), zero);
    if (!joined)
        return fits;
    sums = _mm256_add_epi16(sums, _mm256_slli_epi64(_mm256_and_si256(sums, fits), 32));
    return _mm256_cmpeq_epi32(_mm256_cmpgt_epi16(sums, largest), zero);
}

/* Chooses the fastest way from a sample of the steps. False if that is the wide one. */
static bool choose_way(NarrowRows *narrow, const __m256i *wide, int64_t vectors, int64_t panels) {
    const __m256i base = _mm256_set1_epi8((char)narrow->base);
    Words apart = {0}, joined = {0}; /* a step that fits counts as -1 */
    int64_t steps = 0;
    for (int64_t i = 0; i < vectors; i += SAMPLE_STRIDE, steps += VEC_LANES) {
        const __m256i bytes = narrow_steps(wide + STEP_WORDS * i, base);
        apart += (Words)fitting_steps(bytes, false);
        joined += (Words)fitting_steps(bytes, true);
    }
    const int64_t time_apart =
        steps * APART_TIME + (steps + (int32_t)sum_of_words(apart)) * MISFIT_TIME;
    const int64_t time_joined =
        steps * JOINED_TIME + (steps + (int32_t)sum_of_words(joined)) * MISFIT_TIME;
    narrow->joined = time_joined < time_apart;
    return min_int(time_apart, time_joined) + steps * NARROWING_TIME / panels < steps * WIDE_TIME;
}

/* False if the sample has misled, and the misfits are too many to list. */
static bool fill_words(NarrowRows *narrow, const void *wide, int64_t vectors) {
    const __m256i byte_base = _mm256_set1_epi8((char)narrow->base);
    const uint32_t base = narrow->base * WORD_OF_ONES, length = (uint32_t)narrow->steps;
    const bool joined = narrow->joined;
    Misfit *misfit = narrow->misfits;
    uint32_t last_row = UINT32_MAX;
    for (int64_t first = 0; first < vectors; first += BIT_VECTORS) {
        uint64_t bits = 0;
        for (int64_t i = min_int(first + BIT_VECTORS, vectors) - 1; i >= first; i--) {
            const __m256i bytes = narrow_steps((const __m256i *)wide + STEP_WORDS * i, byte_base);
            const __m256i fits = fitting_steps(bytes, joined);
            narrow->words[i] = (Words)_mm256_and_si256(bytes, fits);
            bits = bits << VEC_LANES | (uint8_t)~_mm256_movemask_ps((__m256)fits);
        }
        if (misfit - narrow->misfits + __builtin_popcountll(bits) > MOST_MISFITS)
            return false;
        for (; bits; bits &= bits - 1) {
            const uint32_t step = (uint32_t)(first * VEC_LANES + __builtin_ctzll(bits));
            const uint32_t *words = (const uint32_t *)wide + (size_t)step * STEP_WORDS;
            const uint32_t row = step / length;
            *misfit++ = (Misfit){{words[0] - base, words[1] - base},
                                 row == last_row ? UINT32_MAX : 0,
                                 (uint16_t)row,
                                 (uint16_t)(step % length)};
            last_row = row;
        }
    }
    misfit->row = UINT16_MAX;
    return true;
}

static void fill_factors(uint16_t *from, const uint16_t *end, uint16_t factor) {
    while (from < end)
        *from++ = factor;
}

NarrowRows *narrow_rows(void *scratch, int64_t rows, int64_t words, int64_t columns) {
    if (!may_pay(rows, words / STEP_WORDS, columns))
        return NULL;
    const int64_t vectors = divide_up(rows * words / STEP_WORDS, VEC_LANES);
    __m256i *wide = scratch, *end = wide + STEP_WORDS * vectors;
    /* What fills the last vectors must be neither the base nor a misfit. */
    uint16_t *rest = (uint16_t *)scratch + rows * words * WORD_DEPTH;
    fill_factors(rest, (uint16_t *)end, UINT8_MAX);
    const uint16_t base = least_factor(wide, end - wide);
    fill_factors(rest, (uint16_t *)end, base);

    NarrowRows *narrow = (NarrowRows *)end;
    narrow->steps = words / STEP_WORDS;
    narrow->base = base;
    return choose_way(narrow, wide, vectors, columns / PANEL_COLUMNS) &&
                   fill_words(narrow, wide, vectors)
               ? narrow
               : NULL;
}

uint32_t narrow_base(const NarrowRows *narrow) {
    return narrow->base;
}

void narrow_panel(NarrowRows *narrow, ByteProduct *product) {
    const int64_t vectors = product->vectors;
    const StoredWords *from = product->panel;
    Words *to = narrow->panel;
    for (int64_t left = narrow->steps; left > 0; left--, from += vectors)
        for (int64_t v = 0; v < vectors; v++, from++)
            *to++ = (from[0] & 0x00ff00ff) | (Words)((Halves)from[vectors] << 8);
    narrow->next = narrow->misfits;
    product->prefetch.step = (uintptr_t)min_int(STRIDE_STEPS * product->prefetch.step, LINE_BYTES);
}

/* The statements are in assembly, since registers are so short that GCC alone would spill sums. */
SIMD_INLINE void add_step(TileShape shape, Words *sums, Words x, const Words *weights) {
    const __m256i ones = _mm256_set1_epi16(1);
    EACH_VECTOR (v) {
        Words p;
        __asm__ volatile("vpmaddubsw %[w], %[x], %[p]; vpmaddwd %[ones], %[p], %[p];"
                         "vpaddd %[p], %[s], %[s]"
                         : [s] "+x"(sums[v]), [p] "=&x"(p)
                         : [x] "x"(x), [w] "x"(weights[v]), [ones] "x"(ones));
    }
}

/* For two vectors of columns. */
SIMD_INLINE void add_joined_steps(Words *sums, Words x, Words y, const Words *weights) {
    Words p, q;
    __asm__ volatile("vpmaddubsw %[v0], %[x], %[p]; vpmaddubsw %[v1], %[x], %[x];"
                     "vpmaddubsw %[w0], %[y], %[q]; vpmaddubsw %[w1], %[y], %[y];"
                     "vpaddw %[q], %[p], %[p]; vpaddw %[x], %[y], %[y];"
                     "vpmaddwd %[ones], %[p], %[p]; vpmaddwd %[ones], %[y], %[y];"
                     "vpaddd %[p], %[s0], %[s0]; vpaddd %[y], %[s1], %[s1]"
                     : [s0] "+&x"(sums[0]), [s1] "+&x"(sums[1]), [p] "=&x"(p), [q] "=&x"(q),
                       [x] "+&x"(x), [y] "+&x"(y)
                     : [v0] "x"(weights[0]), [v1] "m"(weights[1]), [w0] "x"(weights[2]),
                       [w1] "x"(weights[3]), [ones] "x"(_mm256_set1_epi16(1)));
}

TILE_FUNCTION void multiply_tile(TileShape shape, bool joined, const NarrowRows *narrow,
                                 ByteProduct *product, int64_t first, SumRow *result) {
    const int64_t steps = narrow->steps;
    SumRow sums[NARROW_ROWS];
    const uint32_t *rows[NARROW_ROWS];
    EACH_ROW (r) {
        rows[r] = (const uint32_t *)narrow->words + (first + r) * steps;
        EACH_VECTOR (v)
            sums[r][v] = result[r][v];
    }
    const Words *panel = narrow->panel;
    Prefetch prefetch = product->prefetch;
    for (int64_t step = 0; step < steps; step += STRIDE_STEPS) {
        prefetch_line(prefetch.address);
        prefetch.address += prefetch.step;
        EACH_ROW (r) {
            const Words x = (Words){0} + rows[r][step], y = (Words){0} + rows[r][step + 1];
            if (joined) {
                add_joined_steps(sums[r], x, y, panel);
            } else {
                add_step(shape, sums[r], x, panel);
                add_step(shape, sums[r], y, panel + shape.vectors);
            }
        }
        panel += (int64_t)STRIDE_STEPS * shape.vectors;
    }
    product->prefetch.address = prefetch.address;
    EACH_ROW (r)
        EACH_VECTOR (v)
            result[r][v] = sums[r][v];
}

/* A row's sum stays in registers: adding to memory, each misfit would wait for the one before. */
SIMD_INLINE void start_from_misfits(TileShape shape, NarrowRows *narrow, const ByteProduct *product,
                                    int first, SumRow *sums) {
    SumRow start, own = {0};
    EACH_VECTOR (v)
        start[v] = product->start[v];
    for (int row = 0; row < shape.rows; row++)
        EACH_VECTOR (v)
            sums[row][v] = start[v];
    const StoredWords *wide = product->panel;
    const Misfit *misfit = narrow->next;
    for (; misfit->row < first + shape.rows; misfit++) {
        const StoredWords *weights = wide + (int64_t)misfit->step * STEP_WORDS * shape.vectors;
        const Words x = (Words){0} + misfit->factors[0], y = (Words){0} + misfit->factors[1];
        Words *to = sums[misfit->row - first];
        EACH_VECTOR (v) {
            own[v] = dot_halves(dot_halves(own[v] & misfit->same_row, x, weights[v]), y,
                                weights[shape.vectors + v]);
            to[v] = start[v] + own[v];
        }
    }
    narrow->next = misfit;
}

TILE_FUNCTION void multiply_rows(TileShape shape, bool joined, NarrowRows *narrow,
                                 ByteProduct *product, int first, SumRow *sums) {
    start_from_misfits(shape, narrow, product, first, sums);
    int row = 0;
    for (; row + NARROW_ROWS <= shape.rows; row += NARROW_ROWS)
        multiply_tile((TileShape){NARROW_ROWS, shape.vectors}, joined, narrow, product, first + row,
                      sums + row);
    for (; row < shape.rows; row++)
        multiply_tile((TileShape){1, shape.vectors}, joined, narrow, product, first + row,
                      sums + row);
}

void multiply_narrow(NarrowRows *narrow, ByteProduct *product, int first, int rows, SumRow *sums) {
    if (product->vectors == 1)
        multiply_rows((TileShape){rows, 1}, false, narrow, product, first, sums);
    else if (narrow->joined)
        multiply_rows((TileShape){rows, 2}, true, narrow, product, first, sums);
    else
        multiply_rows((TileShape){rows, 2}, false, narrow, product, first, sums);
}

#endif
