/* Seeded random numbers that are the same on every machine. */
#ifndef WEFT_TESTS_PROPERTY_RANDOM_H
#define WEFT_TESTS_PROPERTY_RANDOM_H

#include "graph/error.h"

#include <stdint.h>

typedef struct {
    uint64_t state;
} Random;

/* SplitMix64. */
static inline uint64_t random_bits(Random *random) {
    uint64_t bits = random->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* From `low` to `high`, both included. */
static inline int random_between(Random *random, int64_t low, int64_t high) {
    return (int)(low + (int64_t)(random_bits(random) % (uint64_t)(high - low + 1)));
}

static inline bool random_chance(Random *random, int percent) {
    return random_between(random, 0, 99) < percent;
}

/* In [-1, 1). */
static inline float random_float(Random *random) {
    return (float)(random_bits(random) >> 40) * 0x1p-23F - 1;
}

/* One of the listed integers. */
#define RANDOM_OF(random, ...) \
    ((int[]){__VA_ARGS__})[random_between(random, 0, COUNT_OF(((int[]){__VA_ARGS__})) - 1)]

#endif
