/* Gives each storage an offset in its device's arena, or a slot if its size is not known.
 *
 * A storage may take another's bytes only if, by the vector clocks, every use of the other ends
 * before any of its own begins. A walk of the schedule places them as an allocator would. Placing
 * the largest first usually packs them tighter but takes quadratic time, so that is tried as well
 * where there are few. */
#include "executor/planner.h"

#include <stdlib.h>
#include <string.h>

/* These bound the work for one storage, so that planning takes linear time. */
enum { MAX_HOLES = 512, MAX_IDLE_SLOTS = 64, MAX_PACKED_STORAGES = 1024 };

typedef struct {
    Storage *storage; /* null if it is not used, or needs no place */
    int first, last;  /* the steps that use it */
    int *birth;       /* by lane: what has ended before any use begins */
    int *death;       /* by lane: one past the last use */
    bool live;
    size_t offset, end; /* where placing the largest first would put it */
} Lifetime;

typedef struct {
    size_t offset, bytes;
    Lifetime *tenant; /* the latest */
} Hole;

/* The free memory of one device. */
typedef struct {
    Hole *holes; /* by offset */
    int hole_count;
    size_t top;
    Lifetime *idle_slots[MAX_IDLE_SLOTS]; /* by their latest tenants, in the order of release */
    int idle_count;
} Heap;

/* Adjacent holes [first, end). */
typedef struct {
    int first, end;
    size_t bytes;
    int last_use;
} Gap;

static size_t padded_bytes(const Storage *storage) {
    return (size_t)round_up((int64_t)storage->bytes, BUFFER_ALIGNMENT);
}

static bool ends_before(const Planner *planner, const Lifetime *old, const Lifetime *lifetime) {
    for (int lane = 0; lane < planner->lane_count; lane++)
        if (old->death[lane] > lifetime->birth[lane])
            return false;
    return true;
}

/* ---- Lifetimes ---- */

static bool note_use(Planner *planner, Lifetime *lifetimes, const Step *step, Storage *storage) {
    if (!storage || storage->bytes == 0 ||
        (storage->kind != STORAGE_ARENA && storage->kind != STORAGE_SLOT))
        return true;
    Lifetime *lifetime = &lifetimes[storage->id];
    const int *clock = clock_of(planner, step);
    if (!lifetime->storage) {
        int *clocks = SCRATCH_NEW(planner, int, 2 * planner->lane_count);
        if (!clocks)
            return false;
        memcpy(clocks, clock, (size_t)planner->lane_count * sizeof *clock);
        *lifetime = (Lifetime){storage, step->index, 0, clocks, clocks + planner->lane_count};
    }
    for (int lane = 0; lane < planner->lane_count; lane++)
        lifetime->birth[lane] = (int)min_int(lifetime->birth[lane], clock[lane]);
    lifetime->death[lane_of(planner, step)] = step->index + 1;
    lifetime->last = step->index;
    return true;
}

static bool find_lifetimes(Planner *planner, Lifetime *lifetimes) {
    for (int index = 0; index < planner->block->step_count; index++) {
        const Step *step = planner->block->steps[index];
        for (int i = 0; i < step->read_count; i++)
            if (!note_use(planner, lifetimes, step, step->reads[i].storage))
                return false;
        for (int i = 0; i < step->write_count; i++)
            if (!note_use(planner, lifetimes, step, step->writes[i].storage))
                return false;
    }
    return true;
}

/* ---- The arena ---- */

static size_t hole_end(const Hole *hole) {
    return hole->offset + hole->bytes;
}

/* The longest run of holes from `first` on that the storage may use; it may be empty. */
static Gap gap_at(const Planner *planner, const Heap *heap, const Lifetime *lifetime, int first) {
    Gap gap = {first, first, 0, 0};
    for (; gap.end < heap->hole_count; gap.end++) {
        const Hole *hole = &heap->holes[gap.end];
        if ((gap.end > first && hole_end(hole - 1) != hole->offset) ||
            !ends_before(planner, hole->tenant, lifetime))
            break;
        gap.bytes += hole->bytes;
        gap.last_use = (int)max_int(gap.last_use, hole->tenant->last);
    }
    return gap;
}

/* The smallest gap that fits, and of equal ones the warmest; else the one at the top, which may be
 * empty. */
static Gap choose_gap(const Planner *planner, const Heap *heap, const Lifetime *lifetime) {
    size_t bytes = padded_bytes(lifetime->storage);
    Gap best = {0}, top = {heap->hole_count, heap->hole_count, 0, 0};
    for (int first = 0; first < heap->hole_count;) {
        Gap gap = gap_at(planner, heap, lifetime, first);
        first = (int)max_int(gap.end, first + 1);
        if (gap.bytes >= bytes && (best.bytes == 0 || gap.bytes < best.bytes ||
                                   (gap.bytes == best.bytes && gap.last_use > best.last_use)))
            best = gap;
        if (gap.bytes > 0 && hole_end(&heap->holes[gap.end - 1]) == heap->top)
            top = gap;
    }
    return best.bytes > 0 ? best : top;
}

static void take_bytes(const Planner *planner, Heap *heap, const Lifetime *lifetime) {
    Gap gap = choose_gap(planner, heap, lifetime);
    size_t offset = gap.bytes > 0 ? heap->holes[gap.first].offset : heap->top;
    size_t end = offset + padded_bytes(lifetime->storage);
    lifetime->storage->offset = offset;
    heap->top = end > heap->top ? end : heap->top;

    int kept = gap.first;
    while (kept < gap.end && hole_end(&heap->holes[kept]) <= end)
        kept++;
    if (kept < gap.end) {
        heap->holes[kept].bytes = hole_end(&heap->holes[kept]) - end;
        heap->holes[kept].offset = end;
    }
    memmove(heap->holes + gap.first, heap->holes + kept,
            (size_t)(heap->hole_count - kept) * sizeof(Hole));
    heap->hole_count -= kept - gap.first;
}

/* Joins two neighbours, which are then free only when both are, or else forgets the smallest. */
static void drop_one_hole(const Planner *planner, Heap *heap) {
    int dropped = 0;
    for (int i = 1; i < heap->hole_count; i++) {
        Hole *before = &heap->holes[i - 1], *hole = &heap->holes[i];
        if (hole_end(before) == hole->offset) {
            int *death = before->tenant->death;
            for (int lane = 0; lane < planner->lane_count; lane++)
                death[lane] = (int)max_int(death[lane], hole->tenant->death[lane]);
            before->bytes += hole->bytes;
            dropped = i;
            break;
        }
        dropped = hole->bytes < heap->holes[dropped].bytes ? i : dropped;
    }
    heap->hole_count--;
    memmove(heap->holes + dropped, heap->holes + dropped + 1,
            (size_t)(heap->hole_count - dropped) * sizeof(Hole));
}

static void return_bytes(const Planner *planner, Heap *heap, Lifetime *lifetime) {
    if (heap->hole_count == MAX_HOLES)
        drop_one_hole(planner, heap);
    int at = heap->hole_count++;
    for (; at > 0 && heap->holes[at - 1].offset > lifetime->storage->offset; at--)
        heap->holes[at] = heap->holes[at - 1];
    heap->holes[at] = (Hole){lifetime->storage->offset, padded_bytes(lifetime->storage), lifetime};
}

/* ---- The largest first ---- */

static int compare_sizes(const void *left, const void *right) {
    const Lifetime *a = *(const Lifetime *const *)left, *b = *(const Lifetime *const *)right;
    if (a->storage->bytes != b->storage->bytes)
        return a->storage->bytes > b->storage->bytes ? -1 : 1;
    return a->first != b->first ? a->first - b->first : a->storage->id - b->storage->id;
}

/* Puts list[count] at the lowest offset that is free for all its life, which keeps the warm part of
 * the arena small. Those before it are in order of offset, and it joins them. */
static size_t place_lowest(const Planner *planner, Lifetime **list, int count) {
    Lifetime *lifetime = list[count];
    size_t offset = 0, bytes = padded_bytes(lifetime->storage);
    for (int i = 0; i < count && list[i]->offset < offset + bytes; i++)
        if (list[i]->end > offset && !ends_before(planner, list[i], lifetime) &&
            !ends_before(planner, lifetime, list[i]))
            offset = list[i]->end;
    lifetime->offset = offset;
    lifetime->end = offset + bytes;
    for (; count > 0 && list[count - 1]->offset > offset; count--)
        list[count] = list[count - 1];
    list[count] = lifetime;
    return lifetime->end;
}

/* Replaces the device's offsets unless that makes its arena larger. */
static void pack_largest_first(const Planner *planner, Lifetime *lifetimes, int device,
                               Lifetime **list) {
    Block *block = planner->block;
    int count = 0;
    for (int id = 0; id < block->storage_count; id++) {
        const Storage *storage = lifetimes[id].storage;
        if (storage && storage->kind == STORAGE_ARENA && storage->device == device)
            list[count++] = &lifetimes[id];
    }
    if (count > MAX_PACKED_STORAGES)
        return;
    qsort((void *)list, (size_t)count, sizeof(Lifetime *), compare_sizes);
    size_t top = 0;
    for (int i = 0; i < count; i++) {
        size_t end = place_lowest(planner, list, i);
        top = end > top ? end : top;
    }
    if (top > block->arena_bytes[device])
        return;
    block->arena_bytes[device] = top;
    for (int i = 0; i < count; i++)
        list[i]->storage->offset = list[i]->offset;
}

/* ---- Slots ---- */

static void forget_idle_slot(Heap *heap, int at) {
    heap->idle_count--;
    memmove((void *)(heap->idle_slots + at), (void *)(heap->idle_slots + at + 1),
            (size_t)(heap->idle_count - at) * sizeof(Lifetime *));
}

Slot *unused_slot(Planner *planner, int device) {
    Slot **link = planner->plan->next_slot[device];
    if (!*link) {
        *link = calloc(1, sizeof(Slot));
        if (!*link) {
            (void)FAIL_MEMORY(planner->error);
            return NULL;
        }
        (*link)->device = device;
        (*link)->number = planner->executor->slot_count++;
    }
    planner->plan->next_slot[device] = &(*link)->next;
    return *link;
}

/* Slots grow before a segment runs, so one that carries a value into the segment is not free. */
static bool take_slot(Planner *planner, Heap *heap, const Lifetime *lifetime, Segment segment) {
    Storage *storage = lifetime->storage;
    for (int i = heap->idle_count - 1; i >= 0; i--) {
        const Lifetime *old = heap->idle_slots[i];
        bool carries = old->first < segment.first && old->last >= segment.first;
        if (!carries && ends_before(planner, old, lifetime)) {
            storage->slot = old->storage->slot;
            forget_idle_slot(heap, i);
            return true;
        }
    }
    storage->slot = unused_slot(planner, storage->device);
    return storage->slot != NULL;
}

static void return_slot(Heap *heap, Lifetime *lifetime) {
    if (heap->idle_count == MAX_IDLE_SLOTS)
        forget_idle_slot(heap, 0);
    heap->idle_slots[heap->idle_count++] = lifetime;
}

/* ---- The walk ---- */

static bool take_memory(Planner *planner, Heap *heaps, Lifetime *lifetimes, const Step *step,
                        Segment segment) {
    for (int i = 0; i < step->write_count; i++) {
        Lifetime *lifetime = &lifetimes[step->writes[i].storage->id];
        if (!lifetime->storage || lifetime->live)
            continue;
        lifetime->live = true;
        Heap *heap = &heaps[lifetime->storage->device];
        if (lifetime->storage->kind == STORAGE_ARENA)
            take_bytes(planner, heap, lifetime);
        else if (!take_slot(planner, heap, lifetime, segment))
            return false;
    }
    return true;
}

static void return_memory(const Planner *planner, Heap *heaps, Lifetime *lifetimes,
                          const Step *step) {
    for (int i = 0; i < step->read_count + step->write_count; i++) {
        View view = i < step->read_count ? step->reads[i] : step->writes[i - step->read_count];
        Lifetime *lifetime = view.storage ? &lifetimes[view.storage->id] : NULL;
        if (!lifetime || !lifetime->live || lifetime->last != step->index)
            continue;
        lifetime->live = false;
        if (view.storage->kind == STORAGE_ARENA)
            return_bytes(planner, &heaps[view.storage->device], lifetime);
        else
            return_slot(&heaps[view.storage->device], lifetime);
    }
}

bool plan_memory(Planner *planner) {
    Block *block = planner->block;
    int device_count = planner->executor->device_count;
    Lifetime *lifetimes = SCRATCH_NEW(planner, Lifetime, block->storage_count);
    Heap *heaps = SCRATCH_NEW(planner, Heap, device_count);
    Lifetime **list = SCRATCH_NEW(planner, Lifetime *, block->storage_count);
    if (!lifetimes || !heaps || !list || !find_lifetimes(planner, lifetimes))
        return false;
    for (int device = 0; device < device_count; device++) {
        heaps[device].holes = SCRATCH_NEW(planner, Hole, min_int(MAX_HOLES, block->storage_count));
        if (!heaps[device].holes)
            return false;
    }
    for (int s = 0; s < block->segment_count; s++) {
        Segment segment = block->segments[s];
        for (int i = segment.first; i < segment.end; i++) {
            if (!take_memory(planner, heaps, lifetimes, block->steps[i], segment))
                return false;
            return_memory(planner, heaps, lifetimes, block->steps[i]);
        }
    }
    for (int device = 0; device < device_count; device++) {
        block->arena_bytes[device] = heaps[device].top;
        pack_largest_first(planner, lifetimes, device, list);
    }
    return true;
}
