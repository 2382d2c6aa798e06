#include "tests/cuda_sim/driver/memory.h"

#include "tests/cuda_sim/driver/stream.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    GUARD_BYTES = 1 << 16,
    ALIGNMENT = 256,        /* allocations have what CUDA promises, and no more */
    MOST_POISON = 64 << 20, /* so that a huge allocation costs no memory until it is used */
    QUARANTINE = 512        /* the addresses of so many freed allocations are not used again */
};

static Allocation **allocations; /* by address */
static size_t allocation_count;
static Allocation *freed[QUARANTINE];
static size_t freed_count;
static bool is_any_open;

static const char *resource_of(const Allocation *allocation) {
    return allocation->is_pinned ? "pinned allocation" : "device allocation";
}

/* How many start at or below the address. */
static size_t rank_of(const void *address) {
    size_t low = 0;
    for (size_t high = allocation_count; low < high;) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)allocations[middle]->mapping <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

Allocation *memory_find(const void *address) {
    size_t rank = rank_of(address);
    if (!rank)
        return NULL;
    Allocation *below = allocations[rank - 1];
    return (uintptr_t)address - (uintptr_t)below->mapping < below->mapping_bytes ? below : NULL;
}

static const char *why_unreachable(Reach reach, const Allocation *allocation) {
    if (allocation->is_freed)
        return "which has been freed";
    if (allocation->is_pinned)
        return reach.pinned ? NULL : "where device memory is needed";
    if (reach.gpu == NO_GPU)
        return "where host memory is needed";
    bool is_peer = reach.peers && gpus[reach.gpu].can_access[allocation->gpu];
    return allocation->gpu == reach.gpu || is_peer ? NULL : "which is the wrong device";
}

Allocation *memory_locate(Reach reach, const void *address, size_t bytes, const char **reason) {
    static char text[256];
    *reason = text;
    Allocation *allocation = memory_find(address);
    if (!allocation) {
        snprintf(text, sizeof text, "%zu bytes at %p, which is pageable host memory or none", bytes,
                 address);
        return NULL;
    }
    size_t offset = (uintptr_t)address - (uintptr_t)allocation->start;
    const char *why = why_unreachable(reach, allocation);
    if (!why && (offset > allocation->bytes || bytes > allocation->bytes - offset))
        why = "which is out of bounds";
    if (!why)
        return allocation;
    snprintf(text, sizeof text, "%zu bytes at offset %td of a %s of %zu bytes on GPU %d, %s", bytes,
             (ptrdiff_t)offset, resource_of(allocation), allocation->bytes, allocation->gpu, why);
    return NULL;
}

void *sim_access(int gpu, const void *address, size_t bytes, const char *what) {
    LOCKED;
    const char *reason = NULL;
    const Allocation *allocation = memory_locate((Reach){.gpu = gpu}, address, bytes, &reason);
    if (!allocation)
        sim_violation("%s on GPU %d is %s", what, gpu, reason);
    return allocation->contents + ((const char *)address - allocation->start);
}

static size_t paged_bytes(size_t bytes) {
    return (ALIGNMENT + bytes + GUARD_BYTES - 1) / GUARD_BYTES * GUARD_BYTES;
}

static void set_open(Allocation *allocation, bool is_open) {
    if (mprotect(allocation->start - ALIGNMENT, paged_bytes(allocation->bytes),
                 is_open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
        sim_violation("the simulator cannot change the protection of its memory");
    allocation->is_open = is_open;
}

void memory_open(Allocation *allocation) {
    if (allocation->is_pinned || allocation->is_open)
        return;
    set_open(allocation, true);
    is_any_open = true;
}

void memory_close_all(void) {
    for (size_t i = 0; is_any_open && i < allocation_count; i++)
        if (allocations[i]->is_open && !allocations[i]->is_pinned)
            set_open(allocations[i], false);
    is_any_open = false;
}

void memory_excuse_all_pinned(void) {
    for (size_t i = 0; i < allocation_count; i++)
        allocations[i]->stream_writes++;
}

static char *reserve(char *address, size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    return mmap(address, bytes, PROT_NONE, flags, -1, 0);
}

static bool map_twice(char *closed, char *open, size_t bytes) {
    int file = memfd_create("cuda_sim", MFD_CLOEXEC);
    if (file < 0)
        return false;
    int flags = MAP_SHARED | MAP_FIXED;
    bool is_mapped = ftruncate(file, (off_t)bytes) == 0 &&
                     mmap(closed, bytes, PROT_NONE, flags, file, 0) != MAP_FAILED &&
                     mmap(open, bytes, PROT_READ | PROT_WRITE, flags, file, 0) != MAP_FAILED;
    close(file);
    return is_mapped;
}

/* A guard, the pages and a guard; for device memory, then the pages again and a third guard. */
static bool map(Allocation *allocation) {
    size_t pages = paged_bytes(allocation->bytes);
    size_t views = allocation->is_pinned ? 1 : 2;
    allocation->mapping_bytes = GUARD_BYTES + views * (pages + GUARD_BYTES);
    allocation->mapping = reserve(NULL, allocation->mapping_bytes);
    if (allocation->mapping == MAP_FAILED)
        return false;
    char *first = allocation->mapping + GUARD_BYTES;
    char *last = first + (views - 1) * (pages + GUARD_BYTES);
    allocation->start = first + ALIGNMENT;
    allocation->contents = last + ALIGNMENT;
    if (allocation->is_pinned ? mprotect(first, pages, PROT_READ | PROT_WRITE) == 0
                              : map_twice(first, last, pages))
        return true;
    munmap(allocation->mapping, allocation->mapping_bytes);
    return false;
}

static bool is_exhausted(int gpu, size_t bytes, bool is_pinned) {
    bool any_kind = sim_injects("out-of-memory", gpu);
    bool this_kind = sim_injects(is_pinned ? "out-of-pinned-memory" : "out-of-device-memory", gpu);
    size_t left = is_pinned ? (size_t)1 << 40 : gpu_memory_bytes() - gpus[gpu].used_bytes;
    return any_kind || this_kind || bytes > left;
}

static CUresult obtain(size_t bytes, bool is_pinned, const char *function, void **start) {
    LOCKED;
    Allocation wanted = {.bytes = bytes, .is_pinned = is_pinned};
    TRY(current_gpu(&wanted.gpu));
    refuse_during_capture(function);
    if (!bytes)
        return CUDA_ERROR_INVALID_VALUE;
    if (is_exhausted(wanted.gpu, bytes, is_pinned) || !map(&wanted))
        return CUDA_ERROR_OUT_OF_MEMORY;
    watch_signals();
    if (!computes_nothing())
        poison(wanted.contents, bytes < MOST_POISON ? bytes : MOST_POISON);

    size_t rank = rank_of(wanted.mapping);
    allocations = grow(allocations, allocation_count, sizeof(Allocation *));
    memmove(allocations + rank + 1, allocations + rank,
            (allocation_count++ - rank) * sizeof(Allocation *));
    allocations[rank] = allocate(sizeof wanted);
    *allocations[rank] = wanted;
    gpus[wanted.gpu].used_bytes += is_pinned ? 0 : bytes;
    count_on(wanted.gpu, is_pinned ? "pinned_allocations" : "allocations", 1);
    sim_track(resource_of(&wanted), 1);
    *start = wanted.start;
    return CUDA_SUCCESS;
}

static void forget(Allocation *allocation) {
    size_t rank = rank_of(allocation->mapping);
    memmove(allocations + rank - 1, allocations + rank,
            (allocation_count-- - rank) * sizeof(Allocation *));
    munmap(allocation->mapping, allocation->mapping_bytes);
    free(allocation);
}

/* Work that is still queued and uses the memory is caught when it runs. */
static CUresult give_back(void *start, bool is_pinned, const char *function) {
    LOCKED;
    TRY(check_initialized());
    if (!start)
        return CUDA_SUCCESS;
    refuse_during_capture(function);
    Allocation *allocation = memory_find(start);
    if (!allocation || allocation->start != start || allocation->is_pinned != is_pinned)
        sim_violation("%s is given %p, which starts no allocation of its kind", function, start);
    if (allocation->is_freed)
        sim_violation("%s frees an allocation of %zu bytes twice", function, allocation->bytes);
    if (schedule_is_hung(allocation->gpu))
        sim_violation("deadlock: %s waits for a stream of GPU %d that never ends", function,
                      allocation->gpu);
    allocation->is_freed = true;
    reserve(allocation->mapping, allocation->mapping_bytes);
    gpus[allocation->gpu].used_bytes -= is_pinned ? 0 : allocation->bytes;
    sim_track(resource_of(allocation), -1);

    Allocation **place = &freed[freed_count++ % QUARANTINE];
    if (*place)
        forget(*place);
    *place = allocation;
    return gpu_status(allocation->gpu);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    void *start = NULL;
    TRY(obtain(bytes, false, __func__, &start));
    *address = (uintptr_t)start;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    return give_back(pointer_of(address), false, __func__);
}

/* With unified addressing, all pinned memory is portable and mapped. */
CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    const unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    return flags & ~known ? CUDA_ERROR_INVALID_VALUE : obtain(bytes, true, __func__, address);
}

CUresult cuMemAllocHost(void **address, size_t bytes) {
    return obtain(bytes, true, __func__, address);
}

CUresult cuMemFreeHost(void *address) {
    return give_back(address, true, __func__);
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    LOCKED;
    int gpu = NO_GPU;
    TRY(current_gpu(&gpu));
    *total_bytes = gpu_memory_bytes();
    *free_bytes = *total_bytes - gpus[gpu].used_bytes;
    return CUDA_SUCCESS;
}
