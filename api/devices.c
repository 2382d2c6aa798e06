#include "api/devices.h"

#include "api/handles.h"
#include "kernels/cpu/ram.h"

#include <string.h>

enum { MAX_THREADS = 1024, MAX_DEVICE_INDEX = 9999, DEFAULT_STREAMS = 2 };

static const Backend *const backends[] = {&cpu_backend};

typedef struct {
    const Backend *backend;
    int index;
} DeviceName;

weft_status weft_devices(char **text) {
    if (!GIVEN(text))
        return WEFT_BAD_ARGUMENT;
    Text listing = {0};
    for (int i = 0; i < COUNT_OF(backends); i++)
        backends[i]->describe(&listing);
    return give_text(&listing, true, text);
}

/* "cpu" or "cpu:1", in [text, end). */
static bool parse_name(const char *text, const char *end, DeviceName *name, Error *error) {
    int length = (int)(end - text);
    const char *colon = memchr(text, ':', (size_t)length);
    size_t kind_length = (size_t)((colon ? colon : end) - text);
    *name = (DeviceName){NULL, -1};
    if (kind_length == 0 ||
        (colon && !parse_integer(colon + 1, end, 0, MAX_DEVICE_INDEX, &name->index)))
        return FAIL(error, STATUS_BAD_ARGUMENT,
                    "expected a device such as cpu or cpu:1, but found \"%.*s\"", length, text);
    for (int i = 0; i < COUNT_OF(backends); i++)
        if (strlen(backends[i]->name) == kind_length &&
            strncmp(backends[i]->name, text, kind_length) == 0)
            name->backend = backends[i];
    return name->backend ||
           FAIL(error, STATUS_DEVICE,
                "device \"%.*s\" is missing: this weft has no \"%.*s\" back end; its devices are "
                "cpu, and cpu:0, cpu:1 and so on",
                length, text, (int)kind_length, text);
}

static bool parse_names(const char *text, DeviceName *names, int *count, Error *error) {
    for (*count = 0;; text++) {
        text += strspn(text, " ");
        const char *end = text + strcspn(text, ",");
        if (*count == MAX_DEVICES)
            return FAIL(error, STATUS_BAD_ARGUMENT, "a session takes up to %d devices",
                        MAX_DEVICES);
        DeviceName *name = &names[(*count)++];
        if (!parse_name(text, end, name, error))
            return false;
        for (const DeviceName *earlier = names; earlier < name; earlier++)
            if (earlier->backend == name->backend && earlier->index == name->index)
                return FAIL(error, STATUS_BAD_ARGUMENT, "device \"%.*s\" is named twice",
                            (int)(end - text), text);
        if (!*end)
            return true;
        text = end;
    }
}

bool device_list_open(DeviceList *list, const weft_options *options, int rivals, Error *error) {
    const char *text = option_text(options, "devices");
    DeviceName names[MAX_DEVICES];
    int count = 0;
    int threads = (int)min_int(cpu_available_threads() / rivals, MAX_THREADS);
    DeviceOptions device = {.streams = DEFAULT_STREAMS, .isa = option_text(options, "isa")};
    if (!option_integer(options, "threads", 1, MAX_THREADS, &threads, error) ||
        !option_integer(options, "streams", 1, MAX_STREAMS, &device.streams, error) ||
        !parse_names(text ? text : "cpu", names, &count, error))
        return false;
    list->threads = (int)max_int(threads, count);
    device.all_threads = list->threads * rivals;
    list->free_bytes = (size_t)divide_up((int64_t)cpu_available_memory(), (int64_t)rivals * count);
    for (int i = 0; i < count; i++) {
        device.index = names[i].index;
        device.threads = list->threads / count + (i < list->threads % count);
        list->devices[i] = names[i].backend->open(&device, error);
        if (!list->devices[i])
            return false;
        list->targets[list->count++] = list->devices[i]->target;
    }
    return true;
}

void device_list_close(DeviceList *list) {
    for (int i = 0; i < list->count; i++)
        if (list->devices[i]->backend)
            list->devices[i]->backend->close(list->devices[i]);
    list->count = 0;
}
