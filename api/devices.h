/* From the options to open devices. */
#ifndef WEFT_API_DEVICES_H
#define WEFT_API_DEVICES_H

#include "api/weft.h"
#include "kernels/backend.h"

typedef struct {
    int count;
    int threads; /* in all */
    Device *devices[MAX_DEVICES];
    const Target *targets[MAX_DEVICES];
} DeviceList;

/* Reads the options devices, threads, streams and isa. Close the list also after a failure. */
bool device_list_open(DeviceList *list, const weft_options *options, Error *error);
void device_list_close(DeviceList *list);

#endif
