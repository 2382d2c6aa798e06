/* The few names that someone may have meant by one that does not exist. */
#ifndef WEFT_API_NEAR_NAMES_H
#define WEFT_API_NEAR_NAMES_H

#include "graph/text.h"

enum { MOST_NEAR_NAMES = 4 };

/* Starts with `wanted` alone. It borrows all names. */
typedef struct {
    const char *wanted;
    const char *names[MOST_NEAR_NAMES]; /* the nearest first */
    double distances[MOST_NEAR_NAMES];
    int count;
} NearNames;

void near_names_consider(NearNames *near, const char *name);

/* Appends such as `"a", "b" or "c"`. */
void near_names_write(const NearNames *near, Text *text);

#endif
