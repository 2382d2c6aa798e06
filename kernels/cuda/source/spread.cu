/* The steps before and after a kernel of spread.cuh. A thread takes one element. */
#include "kernels/cuda/source/spread.cuh"

KERNEL(clear_sums, SpreadArguments, PIXEL_BOUNDS) {
    Tally tally = tally_of(&a.at, &a.spreading, 0);
    EACH_ITEM (INDEX, i, a.spreading.elements) {
        tally.bounds[i] = 0;
        UNROLL
        for (int word = 0; word < WORDS; word++)
            words_at(&tally, i)[word] = 0;
    }
}

KERNEL(round_sums, SpreadArguments, PIXEL_BOUNDS) {
    Tally tally = tally_of(&a.at, &a.spreading, 0);
    EACH_ITEM (INDEX, i, a.spreading.elements) {
        Sums sum = sums_of(sum_of_terms(&tally, i));
        store_sums((Element *)a.at.output + i, &sum);
    }
}
