#include "api/devices.h"

#include "api/handles.h"
#include "kernels/cpu/ram.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_THREADS = 1024, DEFAULT_STREAMS = 2 };

/* Of each GPU's memory, for the buffers of collectives, which no plan counts. */
enum { TEAM_BYTES = 1 << 30 };

static bool is_cpu(const DeviceName *name) {
    return name->backend == &cpu_backend;
}

/* ---- Choosing ---- */

/* Plain "cuda" is the GPU that falls to this rank. */
static bool find_gpu(DeviceName *name, Neighbours neighbours, Error *error) {
    int count = name->backend->count(error);
    if (count == 0)
        return false;
    if (name->index < 0)
        name->index = neighbours.local_rank % count;
    return true;
}

static bool read_names(DeviceList *list, const char *text, Neighbours neighbours, Error *error) {
    for (;; text++) {
        text += strspn(text, " ");
        const char *end = text + strcspn(text, ",");
        if (list->own_count == MAX_DEVICES)
            return FAIL(error, STATUS_BAD_ARGUMENT, "a session takes up to %d devices",
                        MAX_DEVICES);
        DeviceName *name = &list->own_names[list->own_count++];
        if (!parse_device_name(text, end, name, error))
            return false;
        if (!is_cpu(name) && !find_gpu(name, neighbours, error))
            return FAIL_IN(error, "device \"%.*s\" is missing", (int)(end - text), text);
        for (const DeviceName *earlier = list->own_names; earlier < name; earlier++)
            if (earlier->backend == name->backend && earlier->index == name->index &&
                earlier->part == name->part)
                return FAIL(error, STATUS_BAD_ARGUMENT, "device \"%.*s\" is named twice",
                            (int)(end - text), text);
        if (!*end)
            return true;
        text = end;
    }
}

static bool are_gpus_hidden(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && (!*visible || *visible == '-');
}

/* Every GPU, or one for each rank; else the CPU. */
static void choose_names(DeviceList *list, Neighbours neighbours) {
    const Backend *backend = gpu_backend();
    Error reason = {0};
    int count = backend ? (int)min_int(backend->count(&reason), MAX_DEVICES) : 0;
    if (count > 0 && neighbours.is_rank)
        list->own_names[list->own_count++] =
            (DeviceName){backend, neighbours.local_rank % count, -1};
    for (int index = 0; index < count && !neighbours.is_rank; index++)
        list->own_names[list->own_count++] = (DeviceName){backend, index, -1};
    if (count > 0)
        return;
    list->own_names[list->own_count++] = (DeviceName){&cpu_backend, -1, -1};
    if (backend && !are_gpus_hidden() && access("/dev/nvidiactl", F_OK) == 0)
        list->shortfall = reason;
}

/* ---- Opening ---- */

/* At least 1. */
static int count_sharing(const DeviceList *list, const DeviceName *name) {
    int count = 0;
    for (const DeviceName *other = list->own_names; other < list->own_names + list->own_count;
         other++)
        count += other->backend == name->backend && (is_cpu(name) || other->index == name->index);
    return count > 1 ? count : 1;
}

/* Teams are of several GPUs, with no other device among them. */
static int64_t free_on_gpu(const DeviceList *list, const Device *device, Neighbours neighbours) {
    int64_t bytes = (int64_t)device->free_bytes;
    bool may_join = neighbours.is_rank || list->own_count > 1;
    for (int i = 0; i < list->own_count; i++)
        may_join = may_join && !is_cpu(&list->own_names[i]) &&
                   count_sharing(list, &list->own_names[i]) == 1;
    return bytes - (may_join ? min_int(TEAM_BYTES, bytes / 4) : 0);
}

static bool open_each(DeviceList *list, DeviceOptions options, Neighbours neighbours,
                      Error *error) {
    int rivals = neighbours.rivals;
    int cpus = count_sharing(list, &(DeviceName){&cpu_backend}), cpus_open = 0;
    list->threads = (int)max_int(list->threads, cpus);
    options.all_threads = list->threads * rivals;
    for (const DeviceName *name = list->own_names; list->count < list->own_count; name++) {
        options.index = name->index;
        options.part = name->part;
        options.threads =
            is_cpu(name) ? list->threads / cpus + (cpus_open++ < list->threads % cpus) : 0;
        Device *device = name->backend->open(&options, error);
        if (!device)
            return false;
        int64_t free_bytes = is_cpu(name) ? divide_up((int64_t)cpu_available_memory(), rivals)
                                          : free_on_gpu(list, device, neighbours);
        list->free_bytes[list->count] = (size_t)divide_up(free_bytes, count_sharing(list, name));
        list->devices[list->count] = device;
        list->targets[list->count++] = device->target;
        list->host = !list->host && is_cpu(name) ? device : list->host;
    }
    list->host_is_extra = !list->host;
    if (list->host_is_extra)
        list->host = cpu_backend.open(&(DeviceOptions){.index = -1,
                                                       .threads = list->threads,
                                                       .all_threads = options.all_threads,
                                                       .streams = 1,
                                                       .isa = options.isa,
                                                       .no_winograd = options.no_winograd},
                                      error);
    return list->host != NULL;
}

static bool connect_gpus(const DeviceList *list, Error *error) {
    Device *gpus[MAX_DEVICES];
    int count = 0;
    for (int i = 0; i < list->count; i++)
        if (!is_cpu(&list->own_names[i]))
            gpus[count++] = list->devices[i];
    return count == 0 || gpus[0]->backend->connect(gpus, count, error);
}

bool device_list_open(DeviceList *list, const weft_options *options, Neighbours neighbours,
                      Error *error) {
    const char *names = option_text(options, "devices");
    DeviceOptions device = {.streams = DEFAULT_STREAMS, .isa = option_text(options, "isa")};
    list->threads =
        (int)max_int(min_int(cpu_available_threads() / neighbours.rivals, MAX_THREADS), 1);
    if (!option_integer(options, "threads", 1, MAX_THREADS, &list->threads, error) ||
        !option_integer(options, "streams", 1, MAX_STREAMS, &device.streams, error) ||
        !option_flag(options, "tune", &device.tunes, error) ||
        !option_flag(options, "no-winograd", &device.no_winograd, error) ||
        !option_flag(options, "no-cuda-graphs", &device.no_graphs, error) ||
        (names && !read_names(list, names, neighbours, error)))
        return false;
    if (!names)
        choose_names(list, neighbours);
    return open_each(list, device, neighbours, error) && connect_gpus(list, error);
}

void device_list_close(DeviceList *list) {
    for (int i = 0; i < list->count; i++)
        if (list->devices[i]->backend)
            list->devices[i]->backend->close(list->devices[i]);
    if (list->host_is_extra)
        cpu_backend.close(list->host);
    list->count = 0;
    list->host_is_extra = false;
}
