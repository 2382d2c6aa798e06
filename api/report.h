/* What a placed graph does with its devices: work, memory and moves. */
#ifndef WEFT_API_REPORT_H
#define WEFT_API_REPORT_H

#include "api/devices.h"
#include "api/pipeline.h"

/* Estimated time in flops, summed over the devices. Moves, and what is computed once from the
 * weights, are left out. */
typedef struct {
    double all;
    double divided; /* neither replicated, nor done by one device for all the samples */
} Work;

/* `real` has the run-time sizes. */
Work node_work(const Node *node, const int64_t *real);

/* From 0 to 1. A graph without work counts as 0. */
double divided_share(const Graph *graph, const int64_t *real);

/* Appends the report as comment lines, unless the graph has not been placed. */
bool write_report(const Compiled *compiled, const DeviceList *devices, Text *text, Error *error);

#endif
