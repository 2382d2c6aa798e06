/* For the adjoints whose threads add to any element of the result. Float atomics would round in the
 * order in which the threads come, and replicas of a weight would drift apart. So the sums are in
 * fixed point, where order does not matter.
 *
 * A kernel runs twice. The first run finds a bound for each element's terms, which places that
 * element's binary point; the second adds the terms. A bound of its own keeps the digits of a small
 * gradient that lies beside a large one. */
#ifndef WEFT_KERNELS_CUDA_SOURCE_SPREAD_CUH
#define WEFT_KERNELS_CUDA_SOURCE_SPREAD_CUH

#include "kernels/cuda/source/pixels.cuh"
#include "kernels/cuda/source/sampling.h"

/* No item adds more than 2^(bound - BOUND_BIAS) in magnitudes to the element. It starts as 0. */
typedef unsigned Bound;
enum { BOUND_BIAS = 2048, NOT_FINITE = 2 * BOUND_BIAS };

/* In two's complement. If the bound is NOT_FINITE, it holds these flags instead; NaN sets both. */
typedef unsigned long long Word;
enum { PLUS_INFINITY = 1, MINUS_INFINITY = 2 };

/* A word keeps a bit for the sign, and one for what rounding adds. For doubles, a second word sums
 * what the first has rounded off, with room for 2^40 terms. */
enum { WORD_BITS = 62, SECOND_WORD_BITS = 24, WORDS = SPREAD_WORDS(sizeof(Element)) };

typedef struct {
    Word *words;
    Bound *bounds;
    int item_bits, term_bits;
    bool adds;
} Tally;

/* For an item that has at most 2^term_bits terms. */
SPECIALIZED Tally tally_of(const Addresses *at, const Spreading *spreading, int term_bits) {
    Word *words = (Word *)at->workspace;
    void *bounds = BOUNDS_FIT_OUTPUT(sizeof(Element))
                       ? at->output
                       : (void *)(words + spreading->elements * WORDS);
    Tally tally = {words, (Bound *)bounds, spreading->item_bits, term_bits, spreading->adds};
    return tally;
}

SPECIALIZED int bits_to_count(uint64_t count) {
    return count > 1 ? 64 - __clzll((int64_t)(count - 1)) : 0;
}

SPECIALIZED Word *words_at(const Tally *tally, INDEX element) {
    return tally->words + (uint64_t)element * WORDS;
}

/* The exponent of a word's last bit. */
SPECIALIZED int unit_of(const Tally *tally, Bound bound) {
    return (int)bound - BOUND_BIAS + tally->item_bits - WORD_BITS;
}

SPECIALIZED void raise_bound(const Tally *tally, INDEX element, Sum term) {
    int exponent = 0;
    (void)frexp(term, &exponent);
    int bound = isfinite(term) ? exponent + tally->term_bits + BOUND_BIAS : NOT_FINITE;
    atomicMax(tally->bounds + element, (Bound)bound);
}

SPECIALIZED void add_term(const Tally *tally, INDEX element, Sum term) {
    Word *words = words_at(tally, element);
    Bound bound = __ldg(tally->bounds + element);
    if (bound == NOT_FINITE) {
        if (!isfinite(term))
            atomicOr(words,
                     (Word)((term < 0 ? 0 : PLUS_INFINITY) | (term > 0 ? 0 : MINUS_INFINITY)));
        return;
    }
    Sum units = (Sum)ldexp(term, -unit_of(tally, bound));
    atomicAdd(words, (Word)llrint(units));
    if (WORDS > 1)
        atomicAdd(words + 1, (Word)llrint((units - rint(units)) * (1 << SECOND_WORD_BITS)));
}

SPECIALIZED void spread_term(const Tally *tally, INDEX element, Sum term) {
    if (term == 0)
        return;
    if (tally->adds)
        add_term(tally, element, term);
    else
        raise_bound(tally, element, term);
}

SPECIALIZED Sum sum_of_terms(const Tally *tally, INDEX element) {
    const Word *words = words_at(tally, element);
    Bound bound = tally->bounds[element];
    if (bound == NOT_FINITE)
        return (words[0] & PLUS_INFINITY ? INFINITY : 0) -
               (words[0] & MINUS_INFINITY ? INFINITY : 0);
    Sum units = (Sum)(int64_t)words[0];
    if (WORDS > 1)
        units += (Sum)(int64_t)words[WORDS - 1] / (1 << SECOND_WORD_BITS);
    return (Sum)ldexp(units, unit_of(tally, bound));
}

#endif
