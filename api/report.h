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

/* What the run-time sizes are likely to be, before a run. The caller frees them; null if memory
 * runs out. */
int64_t *estimate_sizes(const Graph *graph);

/* 0 for a node that is computed once from the weights. */
double flops_of_run(const Node *node, const int64_t *real);

bool is_placed(const Graph *graph);

/* What the numbers in the nodes' `device` stand for: devices, or pieces such as "piece 3". */
typedef struct {
    int count;
    const char *names[MAX_DEVICES];
    char piece_names[MAX_DEVICES][24];
} Places;

void list_places(const Compiled *compiled, const DeviceList *devices, Places *places);

typedef enum { FROM_HOST, BETWEEN_DEVICES, TO_HOST, WAY_END } Way;

typedef struct {
    double bytes;
    bool is_estimate; /* some of it has a run-time size */
} Traffic;

/* Adds what the move fetches from elsewhere. A Scatter fetches only its result. */
void add_move(Traffic *by_way, const Node *node, const int64_t *real);

/* The same for all the moves of a run, by operator and way. */
void add_moves(Traffic (*by_op)[WAY_END], const Graph *graph, const int64_t *real);

/* Whether it brings a tensor's shards to a device, for the reason in its note. */
bool is_explained_gather(const Node *node);

/* Appends the report as comment lines, unless the graph has not been placed. */
bool write_report(const Compiled *compiled, const DeviceList *devices, Text *text, Error *error);

#endif
