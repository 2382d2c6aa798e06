/* An .npz file is a ZIP archive with an entry NAME.npy for each array. */
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/npy.h"

#include <stdlib.h>
#include <string.h>
#include <zip.h>

#define SUFFIX ".npy"

enum { BLOCK = 1 << 16, FIRST_OF_JANUARY_1980 = 1 << 5 | 1 };

bool npz_fail_to_open(const char *path, zip_error_t *error) {
    report(STATUS_FAILED, "%s: the .npz is damaged or cut short (%s)", path,
           zip_error_strerror(error));
    zip_error_fini(error);
    return false;
}

zip_t *npz_open_memory(const char *path, const void *bytes, size_t size, int flags,
                       zip_source_t **source) {
    zip_error_t error;
    zip_error_init(&error);
    *source = zip_source_buffer_create(bytes, size, 0, &error);
    zip_t *archive = *source ? zip_open_from_source(*source, flags, &error) : NULL;
    if (!archive) {
        npz_fail_to_open(path, &error);
        zip_source_free(*source);
    }
    return archive;
}

char *npz_array_name(const char *entry) {
    size_t length = strlen(entry);
    if (length > 0 && entry[length - 1] == '/')
        return NULL; /* archivers add folders for names with slashes */
    if (length >= strlen(SUFFIX) && !strcmp(entry + length - strlen(SUFFIX), SUFFIX))
        length -= strlen(SUFFIX);
    return format_text("%.*s", (int)length, entry);
}

/* ---- Writing ---- */

/* The archive reads `image` when it is closed. */
static bool add_entry(zip_t *archive, const char *name, const NpyImage *image) {
    zip_buffer_fragment_t parts[] = {{(zip_uint8_t *)image->header, image->header_size},
                                     {image->data, image->data_size}};
    zip_source_t *source = zip_source_buffer_fragment(archive, parts, image->data_size ? 2 : 1, 0);
    if (!source)
        return false;
    char *stored = format_text("%s" SUFFIX, name);
    zip_int64_t index = zip_file_add(archive, stored, source, ZIP_FL_ENC_GUESS);
    free(stored);
    if (index < 0) {
        zip_source_free(source);
        return false;
    }
    return zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_dostime(archive, index, 0, FIRST_OF_JANUARY_1980, 0) == 0;
}

/* Fills the archive and ends it, whatever happens. */
static bool fill_archive(const char *path, zip_t *archive, const Bindings *arrays) {
    NpyImage *images = allocate(arrays->count, sizeof *images);
    bool ok = true;
    for (size_t i = 0; ok && i < arrays->count; i++) {
        images[i] = npy_encode(arrays->items[i].tensor);
        ok = add_entry(archive, arrays->items[i].name, &images[i]);
    }
    if (!ok || zip_close(archive) != 0) {
        ok = fail("cannot write %s: %s", path, zip_strerror(archive));
        zip_discard(archive);
    }
    for (size_t i = 0; i < arrays->count; i++)
        npy_image_free(&images[i]);
    free(images);
    return ok;
}

static bool copy_out(zip_source_t *source, OutputFile *file) {
    zip_int64_t count = zip_source_open(source) == 0 ? 1 : -1;
    char block[BLOCK];
    while (count > 0) {
        count = zip_source_read(source, block, sizeof block);
        if (count > 0 && !output_write(file, block, count))
            return false;
    }
    return count == 0 ||
           fail("cannot write %s: %s", file->path, zip_error_strerror(zip_source_error(source)));
}

bool npz_write(OutputFile *file, const Bindings *arrays) {
    /* libzip writes nothing for an archive without entries. */
    static const char empty_archive[22] = "PK\5\6";
    if (arrays->count == 0)
        return output_write(file, empty_archive, sizeof empty_archive);

    /* The archive is made in memory because libzip seeks, and the file may be a pipe. */
    zip_source_t *source;
    zip_t *archive = npz_open_memory(file->path, NULL, 0, ZIP_TRUNCATE, &source);
    if (!archive)
        return false;
    zip_source_keep(source);
    bool ok = fill_archive(file->path, archive, arrays) && copy_out(source, file);
    zip_source_free(source);
    return ok;
}
