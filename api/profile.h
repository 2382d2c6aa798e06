/* The rows of a profile: one for each ONNX node that leads a kernel, and one for each kind of
 * move. They follow from the placed graph alone, so all ranks have the same. */
#ifndef WEFT_API_PROFILE_H
#define WEFT_API_PROFILE_H

#include "api/devices.h"
#include "api/findings.h"

typedef struct {
    const SourceNode *source; /* null for what no ONNX node asked for */
    Op op;                    /* of its costliest core node */
    double cost;              /* of that */
    Origins fused;            /* all whose work it does */
    const char *kernel;       /* of its step with the most flops on this rank, or null */
    double kernel_flops;
} ProfileRow;

/* What the runs measure of each row, and then of each device. */
typedef struct {
    double ms, flops, steps;
} Figures;

typedef struct {
    ProfileRow *rows;
    int row_count;
    const DeviceList *devices;
    const Figures *figures; /* medians over the runs */
} Profile;

/* Fills the report's three tables. False if memory runs out. */
bool report_profile(weft_report *report, const Profile *profile);

#endif
