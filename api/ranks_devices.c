/* The devices of all ranks as one list. */
#include "api/devices.h"
#include "api/ranks.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Where a rank may run. */
typedef struct {
    char host[80];
    cpu_set_t cores;
} Seat;

static Seat own_seat(void) {
    Seat seat = {0};
    (void)gethostname(seat.host, sizeof seat.host - 1);
    if (sched_getaffinity(0, sizeof seat.cores, &seat.cores) != 0)
        memset(&seat.cores, 0xff, sizeof seat.cores);
    return seat;
}

/* The ranks that compete for this one's threads, itself included: those whose cores overlap its
 * own, or all on the machine if a quota is what limits it. */
static int count_rivals(const Seat *own, const Seat *seats, int rank_count) {
    bool has_quota = cpu_available_threads() < CPU_COUNT(&own->cores);
    int rivals = 0;
    for (const Seat *seat = seats; seat < seats + rank_count; seat++) {
        cpu_set_t common;
        CPU_AND(&common, &own->cores, &seat->cores);
        rivals += strcmp(own->host, seat->host) == 0 && (has_quota || CPU_COUNT(&common) > 0);
    }
    return rivals;
}

static void add_other_ranks(DeviceList *list, int own_rank, int rank_count) {
    int count = list->count;
    Device *own[MAX_DEVICES];
    for (int i = 0; i < count; i++) {
        own[i] = list->devices[i];
        list->stand_ins[i] = *own[i];
    }
    list->count = count * rank_count;
    list->first_own = count * own_rank;
    /* The first stand-ins hold the plain names, so they are renamed last. */
    for (int index = list->count - 1; index >= 0; index--) {
        Device model = list->stand_ins[index % count];
        list->stand_ins[index] = (Device){NULL, model.target, "", model.streams};
        Device *device = index / count == own_rank ? own[index % count] : &list->stand_ins[index];
        (void)snprintf(device->name, sizeof device->name, "rank%d/%.15s", index / count,
                       model.name);
        list->devices[index] = device;
        list->targets[index] = model.target;
    }
}

bool device_list_open_on_ranks(DeviceList *list, const weft_options *options, Peers *peers,
                               Error *error) {
    int rank_count = peers_count(peers), threads[MAX_RANKS];
    Seat own = own_seat(), seats[MAX_RANKS];
    if (!ranks_collect(peers, TOPIC_CREATE, true, &own, sizeof own, seats, error))
        return false;
    bool ok = device_list_open(list, options, count_rivals(&own, seats, rank_count), error) &&
              (list->count * rank_count <= MAX_DEVICES ||
               FAIL(error, STATUS_BAD_ARGUMENT,
                    "a session takes up to %d devices, but %d ranks have %d each", MAX_DEVICES,
                    rank_count, list->count));
    if (!ranks_collect(peers, TOPIC_CREATE, ok, &list->threads, sizeof(int), threads, error))
        return false;
    /* All ranks must plan for the same limits. */
    size_t free_bytes[MAX_RANKS];
    if (!ranks_collect(peers, TOPIC_CREATE, true, &list->free_bytes, sizeof(size_t), free_bytes,
                       error))
        return false;
    list->threads = 0;
    for (int rank = 0; rank < rank_count; rank++) {
        list->threads += threads[rank];
        list->free_bytes =
            free_bytes[rank] < list->free_bytes ? free_bytes[rank] : list->free_bytes;
    }
    add_other_ranks(list, peers_rank(peers), rank_count);
    return true;
}
