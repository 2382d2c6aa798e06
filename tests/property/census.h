/* Counts what the random graphs were made of, and how much of their work was divided. */
#ifndef WEFT_TESTS_PROPERTY_CENSUS_H
#define WEFT_TESTS_PROPERTY_CENSUS_H

#include "api/report.h"

enum { MOST_PATTERNS = 128 };

typedef struct {
    const char *name;
    Work work;
} PatternWork;

/* A zeroed Census is empty and ready. */
typedef struct {
    bool seen[OP_END];
    int graphs[2]; /* by whether they mix samples */
    Work work[2];
    PatternWork patterns[MOST_PATTERNS]; /* over the graphs that do not mix samples */
} Census;

/* Counts the operators of a graph without dead code. */
void census_add_operators(Census *census, const Graph *graph);

void census_add_work(Census *census, const Graph *placed, const int64_t *real, bool mixes_samples);

/* Prints the figures. False if an operator was left out or too little work was divided. */
bool census_conclude(const Census *census);

#endif
