/* The CPU's implementation of Backend. */
#include "kernels/cpu/processor.h"
#include "kernels/cpu/selection.h"
#include "kernels/cpu/streams.h"
#include "kernels/cpu/workers.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_THREADS = 4096 };

typedef struct {
    Device base;
    const InstructionSet *set;
    Workers *workers;
    bool no_winograd;
} CpuDevice;

static CpuDevice *as_cpu(Device *device) {
    return (CpuDevice *)device;
}

static void cpu_describe(Text *text) {
    int threads = cpu_available_threads();
    text_format(text, "cpu\t%d thread%s; instruction sets ", threads, threads == 1 ? "" : "s");
    list_instruction_sets(text);
    text_append(text, "; cpu:0,cpu:1,... share the threads\n");
}

static bool check_count(const char *what, int count, int most, Error *error) {
    if (count < 1 || count > most)
        return FAIL(error, STATUS_BAD_ARGUMENT, "a CPU device takes 1 to %d %s, not %d", most, what,
                    count);
    return true;
}

static void cpu_close(Device *device) {
    if (device)
        workers_stop(as_cpu(device)->workers);
    free(device);
}

static Device *cpu_open(const DeviceOptions *options, Error *error) {
    const InstructionSet *set = choose_instruction_set(options->isa, error);
    if (!set || !check_count("threads", options->threads, MAX_THREADS, error) ||
        !check_count("streams", options->streams, MAX_STREAMS, error))
        return NULL;
    CpuDevice *cpu = calloc(1, sizeof *cpu);
    if (!cpu) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    Device *device = &cpu->base;
    const Target *target = options->no_winograd ? &set->target_without_winograd : &set->target;
    *device = (Device){&cpu_backend, target, "cpu", options->streams, options->threads};
    if (options->index >= 0)
        (void)snprintf(device->name, sizeof device->name, "cpu:%d", options->index);
    int64_t all_threads = max_int(options->all_threads, options->threads);
    bool crowded = all_threads > 1 && all_threads > cpu_available_threads();
    cpu->set = set;
    cpu->no_winograd = options->no_winograd;
    cpu->workers = workers_start(options->threads, options->streams, crowded, error);
    if (cpu->workers)
        return device;
    cpu_close(device);
    return NULL;
}

static void *cpu_allocate(Device *device, size_t bytes, Error *error) {
    void *memory = buffer_allocate(bytes);
    if (!memory)
        error_set(error, STATUS_NO_MEMORY, "%s cannot allocate %zu bytes", device->name, bytes);
    return memory;
}

static void cpu_release(Device *device, void *memory) {
    (void)device;
    buffer_free(memory);
}

static Kernel *cpu_prepare(Device *device, const Call *call, Error *error) {
    const CpuDevice *cpu = as_cpu(device);
    const CpuKernelType *type = select_cpu_kernel(cpu->set, call, cpu->no_winograd, error);
    return type ? cpu_kernel_create(type, call, device->threads, error) : NULL;
}

static Event *cpu_event_create(Device *device, Error *error) {
    (void)device;
    Event *event = calloc(1, sizeof *event);
    if (!event)
        (void)FAIL_MEMORY(error);
    return event;
}

static void cpu_event_free(Event *event) {
    free(event);
}

static bool cpu_enqueue(Device *device, int stream, const Command *command, Error *error) {
    return workers_enqueue(as_cpu(device)->workers, stream, command, error);
}

static void cpu_flush(Device *device) {
    workers_flush(as_cpu(device)->workers);
}

static bool cpu_finish(Device *device, int *failed_tag, Error *error) {
    return workers_finish(as_cpu(device)->workers, failed_tag, error);
}

const Backend cpu_backend = {
    .name = "cpu",
    .describe = cpu_describe,
    .open = cpu_open,
    .close = cpu_close,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .prepare = cpu_prepare,
    .kernel_free = cpu_kernel_free,
    .event_create = cpu_event_create,
    .event_free = cpu_event_free,
    .enqueue = cpu_enqueue,
    .flush = cpu_flush,
    .finish = cpu_finish,
};
