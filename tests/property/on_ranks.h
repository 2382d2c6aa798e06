/* Runs a placed graph with its devices divided among ranks, which are threads. */
#ifndef WEFT_TESTS_PROPERTY_ON_RANKS_H
#define WEFT_TESTS_PROPERTY_ON_RANKS_H

#include "tests/property/machine.h"

/* Whether every rank gets the bits of `expected`. The ranks have equally many devices. */
bool agrees_on_ranks(const Trial *trial, Setup setup, int rank_count, const Tensor *expected,
                     Error *error);

#endif
