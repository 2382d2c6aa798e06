/* From the options to open devices. */
#ifndef WEFT_API_DEVICES_H
#define WEFT_API_DEVICES_H

#include "api/weft.h"
#include "executor/peers.h"

/* "cuda:0.1" taken apart. What it leaves out is -1. */
typedef struct {
    const Backend *backend;
    int index, part;
} DeviceName;

/* Of [text, end). */
bool parse_device_name(const char *text, const char *end, DeviceName *name, Error *error);

/* Null in a build without CUDA. */
const Backend *gpu_backend(void);

/* This process among the ranks on its machine. */
typedef struct {
    int rivals; /* that share its cores and memory, itself included */
    int local_rank;
    bool is_rank;
} Neighbours;

#define NO_NEIGHBOURS ((Neighbours){1, 0, false})

typedef struct {
    int count;
    int threads; /* in all */
    Device *devices[MAX_DEVICES];
    const Target *targets[MAX_DEVICES];
    size_t free_bytes[MAX_DEVICES]; /* when they were opened */
    Device stand_ins[MAX_DEVICES];  /* for those of other ranks; they have no back end */

    /* Of this rank. */
    int first_own, own_count;
    DeviceName own_names[MAX_DEVICES];
    Device *host; /* computes constants: the first CPU device, or one that is not in the list */
    bool host_is_extra;
    Error shortfall; /* why the default is the CPU although there seems to be a GPU; or empty */
} DeviceList;

/* Reads the options devices, threads, streams, isa, no-winograd, tune and no-cuda-graphs. Close the
 * list also after a failure. */
bool device_list_open(DeviceList *list, const weft_options *options, Neighbours neighbours,
                      Error *error);

/* All ranks call it together. Each opens its own devices, and lists those of all. */
bool device_list_open_on_ranks(DeviceList *list, const weft_options *options, Peers *peers,
                               Error *error);

void device_list_close(DeviceList *list);

#endif
