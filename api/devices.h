/* From the options to open devices. */
#ifndef WEFT_API_DEVICES_H
#define WEFT_API_DEVICES_H

#include "api/weft.h"
#include "executor/peers.h"

typedef struct {
    int count;
    int threads;       /* in all */
    size_t free_bytes; /* for each device, when they were opened */
    Device *devices[MAX_DEVICES];
    const Target *targets[MAX_DEVICES];
    int first_own;                 /* the first device of this rank */
    Device stand_ins[MAX_DEVICES]; /* for those of other ranks; they have no back end */
} DeviceList;

/* Reads the options devices, threads, streams and isa. `rivals` processes, this one included, share
 * its cores and memory. Close the list also after a failure. */
bool device_list_open(DeviceList *list, const weft_options *options, int rivals, Error *error);

/* All ranks call it together. Each opens its own devices, and lists those of all. */
bool device_list_open_on_ranks(DeviceList *list, const weft_options *options, Peers *peers,
                               Error *error);

void device_list_close(DeviceList *list);

#endif
