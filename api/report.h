/* What a placed graph does with its devices: work, memory and moves. */
#ifndef WEFT_API_REPORT_H
#define WEFT_API_REPORT_H

#include "api/devices.h"
#include "api/pipeline.h"

/* Estimated time in flops, summed over the devices. Moves, routing, and what is computed once from
 * the weights, are left out. */
typedef struct {
    double all;
    double divided; /* neither replicated, nor done by one device for all the samples */
} Work;

static inline void add_work(Work *total, Work work) {
    total->all += work.all;
    total->divided += work.divided;
}

/* From 0 to 1; 0 if there is no work. */
static inline double share_divided(Work work) {
    return work.all > 0 ? work.divided / work.all : 0;
}

/* Visits each node that has work. `real` has the run-time sizes. */
typedef void WorkVisitor(void *context, const Node *node, Work work);
void visit_work(const Graph *graph, const int64_t *real, WorkVisitor *visit, void *context);

double divided_share(const Graph *graph, const int64_t *real);

/* Appends the report as comment lines, unless the graph has not been placed. */
bool write_report(const Compiled *compiled, const DeviceList *devices, Text *text, Error *error);

#endif
