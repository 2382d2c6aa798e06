/* Tests that are a small graph in and a small graph out. A failure fails the running test. */
#ifndef WEFT_TESTS_UNIT_GRAPH_TEXT_H
#define WEFT_TESTS_UNIT_GRAPH_TEXT_H

#include "passes/passes.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* A unit with the CPU's evaluator, which lives until close_test_unit, the group's teardown. */
Unit *test_unit(void);
int close_test_unit(void **state);

/* Parses and verifies a graph in a new test unit. */
Graph *parse_graph(const char *text);

/* Applies the passes, which end in null, for CPU devices, and verifies the result of each. */
Graph *apply_passes(const char *text, int device_count, Pass *const *passes);

/* The graphs are the same but for their labels, notes and the order of independent nodes. */
void assert_graph(const Graph *graph, const char *expected);

int count_nodes(const Graph *graph, Op op);

#endif
