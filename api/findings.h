/* What stands behind a weft_report. */
#ifndef WEFT_API_FINDINGS_H
#define WEFT_API_FINDINGS_H

#include "api/handles.h"

typedef struct {
    weft_layer_harm harm;
    int node; /* the layer's place in its graph */
} RatedLayer;

typedef struct {
    weft_timing *rows;
    int count;
} Timings;

enum { GROUPING_END = WEFT_BY_DEVICE + 1 };

struct weft_report {
    Arena arena;
    Text notes, trace;
    weft_difference *tensors;
    int tensor_count, tensor_capacity;
    RatedLayer *layers; /* the most harmful first */
    int layer_count, layer_capacity;
    Timings timings[GROUPING_END];
    weft_nan *nan;
};

/* These copy the strings. */
bool report_add_tensor(weft_report *report, weft_difference row, Error *error);
bool report_add_layer(weft_report *report, weft_layer_harm harm, int node, Error *error);

#endif
