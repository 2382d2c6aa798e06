#include "onnx/files.h"

#include "onnx/impostors.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef enum { BYTES_ON_DISK, BYTES_COPIED, BYTES_BORROWED } Keeping;

typedef struct Mapping {
    void *address;
    size_t size;
    Keeping keeping;
    struct Mapping *next;
} Mapping;

static bool fail_system(Error *error) {
    return FAIL(error, errno == ENOMEM ? STATUS_NO_MEMORY : STATUS_FILE, "%m");
}

static bool map_descriptor(ModelFiles *files, int descriptor, Bytes *bytes, Error *error) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return fail_system(error);
    if (!S_ISREG(status.st_mode))
        return FAIL(error, STATUS_FILE, "expected a regular file, found %s",
                    S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
    *bytes = (Bytes){(const uint8_t *)"", 0};
    if (status.st_size == 0)
        return true;

    Mapping *mapping = ARENA_NEW(&files->arena, Mapping, 1);
    if (!mapping)
        return FAIL_MEMORY(error);
    size_t size = (size_t)status.st_size;
    void *address = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (address == MAP_FAILED)
        return fail_system(error);
    *mapping = (Mapping){address, size, BYTES_ON_DISK, files->mappings};
    files->mappings = mapping;
    *bytes = (Bytes){address, size};
    return true;
}

static bool map_file(ModelFiles *files, const char *path, Bytes *bytes, Error *error) {
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return fail_system(error);
    bool mapped = map_descriptor(files, descriptor, bytes, error);
    close(descriptor);
    return mapped;
}

static bool keep_bytes(ModelFiles *files, Bytes given, Bytes *bytes, Error *error) {
    *bytes = (Bytes){(const uint8_t *)"", 0};
    if (given.size == 0)
        return true;
    bool borrows = files->memory->borrows;
    Mapping *mapping = ARENA_NEW(&files->arena, Mapping, 1);
    if (!mapping)
        return FAIL_MEMORY(error);
    void *address = borrows ? (void *)given.data : buffer_allocate(given.size);
    if (!address)
        return FAIL_MEMORY(error);
    if (!borrows)
        memcpy(address, given.data, given.size);
    *mapping =
        (Mapping){address, given.size, borrows ? BYTES_BORROWED : BYTES_COPIED, files->mappings};
    files->mappings = mapping;
    *bytes = (Bytes){address, given.size};
    return true;
}

static ModelFiles *files_create(const char *path, const MemoryFiles *memory, Error *error) {
    ModelFiles *files = calloc(1, sizeof *files);
    if (!files) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    files->external.arena = files->resolved.arena = &files->arena;
    files->path = arena_string(&files->arena, path);
    files->memory = memory;
    if ((files->path || FAIL_MEMORY(error)) &&
        (memory ? keep_bytes(files, memory->main, &files->main, error)
                : map_file(files, path, &files->main, error)))
        return files;
    files_close(files);
    return NULL;
}

ModelFiles *files_open(const char *path, Error *error) {
    return files_create(path, NULL, error);
}

ModelFiles *files_take(const MemoryFiles *memory, Error *error) {
    return files_create(memory->name, memory, error);
}

void files_close(ModelFiles *files) {
    if (!files)
        return;
    for (const Mapping *mapping = files->mappings; mapping; mapping = mapping->next) {
        if (mapping->keeping == BYTES_ON_DISK)
            munmap(mapping->address, mapping->size);
        else if (mapping->keeping == BYTES_COPIED)
            buffer_free(mapping->address);
    }
    arena_release(&files->arena);
    free(files);
}

void files_visit(const ModelFiles *files, void (*visit)(void *context, Bytes bytes),
                 void *context) {
    enum { WINDOW_BYTES = 4 << 20 };
    for (const Mapping *mapping = files->mappings; mapping; mapping = mapping->next)
        for (size_t done = 0; done < mapping->size; done += WINDOW_BYTES) {
            uint8_t *window = (uint8_t *)mapping->address + done;
            size_t size = (size_t)min_int((int64_t)(mapping->size - done), WINDOW_BYTES);
            visit(context, (Bytes){window, size});
            if (mapping->keeping == BYTES_ON_DISK)
                madvise(window, size, MADV_DONTNEED);
        }
}

bool files_have_on_disk(const ModelFiles *files, const void *address) {
    for (const Mapping *mapping = files->mappings; mapping; mapping = mapping->next)
        if ((uintptr_t)address - (uintptr_t)mapping->address < mapping->size)
            return mapping->keeping == BYTES_ON_DISK;
    return false;
}

void files_drop_pages(const ModelFiles *files) {
    for (const Mapping *mapping = files->mappings; mapping; mapping = mapping->next)
        if (mapping->keeping == BYTES_ON_DISK)
            madvise(mapping->address, mapping->size, MADV_DONTNEED);
}

/* The length of the path's folder, with its last slash. */
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static bool climbs_out(const char *location) {
    int depth = 0;
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && strncmp(part, "..", 2) == 0)
            depth--;
        else if (length != 1 || *part != '.')
            depth++;
        if (depth < 0)
            return true;
        part += length;
    }
    return location[0] == '/';
}

/* A Hugging Face cache may keep the blobs of all its models in CACHE/blobs/XX/, which it marks.
 * Neither path has links. */
static bool shares_cache(const char *resolved, const char *model_folder) {
    static const char store[] = "/blobs/";
    const char *end = strrchr(resolved, '/');
    for (int level = 0; end && level < 2; level++)
        end = memrchr(resolved, '/', (size_t)(end - resolved));
    if (!end || strncmp(end, store, strlen(store)) != 0)
        return false;
    int length = (int)(end - resolved) + 1;
    char marker[PATH_MAX + 32];
    (void)snprintf(marker, sizeof marker, "%.*sblobs/.huggingface-shared-blobs", length, resolved);
    return strncmp(resolved, model_folder, (size_t)length) == 0 && access(marker, F_OK) == 0;
}

/* Whether a path without links lies below the model's folder. The Hugging Face cache links both the
 * model and its data into one folder of blobs, so the folder that the model links to counts too.
 * A model in memory has no path. */
static bool lies_beside_model(const char *resolved, const char *model, const char *model_folder) {
    char real[PATH_MAX];
    if (model && realpath(model, real) && strncmp(resolved, real, (size_t)folder_length(real)) == 0)
        return true;
    if (!realpath(model_folder, real))
        return false;
    size_t length = strlen(real);
    return (strncmp(resolved, real, length) == 0 && (length == 1 || resolved[length] == '/')) ||
           shares_cache(resolved, real);
}

/* `beside` is any path in the model's folder. */
static bool map_external(ModelFiles *files, const char *beside, const char *location, Bytes *bytes,
                         Error *error) {
    if (climbs_out(location))
        return FAIL(error, STATUS_BAD_MODEL, "external data \"%s\" lies outside the model's folder",
                    location);
    int length = folder_length(beside);
    const char *folder = arena_format(&files->arena, "%.*s.", length, beside);
    const char *path = arena_format(&files->arena, "%.*s%s", length, beside, location);
    if (!folder || !path)
        return FAIL_MEMORY(error);

    char resolved[PATH_MAX];
    bool found = realpath(path, resolved) || fail_system(error);
    if (found && !lies_beside_model(resolved, files->memory ? NULL : files->path, folder))
        return FAIL(error, STATUS_BAD_MODEL,
                    "external data \"%s\" is a link that leads outside the model's folder",
                    location);
    if (!found || !map_file(files, resolved, bytes, error))
        return FAIL_IN(error, "cannot read external data %s", path);
    if (name_find(&files->resolved, resolved))
        return true;
    files->external_bytes += bytes->size;
    const char *kept = arena_string(&files->arena, resolved);
    return (kept && name_set(&files->resolved, kept, kept)) || FAIL_MEMORY(error);
}

static bool take_external(ModelFiles *files, const char *location, Bytes *bytes, Error *error) {
    const MemoryFiles *memory = files->memory;
    const Bytes *given = name_find(&memory->external, location);
    if (given) {
        files->external_bytes += given->size;
        return keep_bytes(files, *given, bytes, error);
    }
    if (!memory->folder)
        return FAIL(error, STATUS_FILE,
                    "external data \"%s\" is not among the files in memory, and the option folder "
                    "is not set",
                    location);
    const char *beside = arena_format(&files->arena, "%s/", *memory->folder ? memory->folder : ".");
    return beside ? map_external(files, beside, location, bytes, error) : FAIL_MEMORY(error);
}

bool files_external(ModelFiles *files, const char *location, Bytes *bytes, Error *error) {
    const Bytes *known = name_find(&files->external, location);
    if (known) {
        *bytes = *known;
        return true;
    }
    if (!(files->memory ? take_external(files, location, bytes, error)
                        : map_external(files, files->path, location, bytes, error)))
        return false;
    if (is_failed_download(*bytes)) {
        fail_as_impostor(*bytes, "weights", "text", error);
        return FAIL_IN(error, "external data \"%s\"", location);
    }
    const char *name = arena_string(&files->arena, location);
    known = arena_copy(&files->arena, bytes, sizeof *bytes);
    return (name && known && name_set(&files->external, name, known)) || FAIL_MEMORY(error);
}
