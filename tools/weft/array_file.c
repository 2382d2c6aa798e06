#include "tools/weft/array_file.h"

#include "tools/weft/memory.h"
#include "tools/weft/message.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { BLOCK = 1 << 16, LONGEST_HEADER = 1 << 20 };

/* ---- The file ---- */

static void add_array(ArrayFile *file, StoredArray array) {
    file->arrays = reallocate(file->arrays, file->count + 1, sizeof array);
    file->arrays[file->count++] = array;
}

static bool open_npy(const char *path, ArrayFile *file) {
    FILE *stream = fopen(path, "rb");
    struct stat status = {0};
    bool ok = (stream && fstat(fileno(stream), &status) == 0) ||
              fail("cannot read %s: %s", path, strerror(errno));
    add_array(file, (StoredArray){allocate(1, 1), format_text("%s", path), .stream = stream,
                                  .size = status.st_size});
    return ok;
}

static bool list_entries(const char *path, ArrayFile *file) {
    for (zip_int64_t i = 0; i < zip_get_num_entries(file->archive, 0); i++) {
        zip_stat_t status;
        if (zip_stat_index(file->archive, i, ZIP_FL_ENC_RAW, &status) != 0)
            return fail("%s: %s", path, zip_strerror(file->archive));
        const char *slash = strrchr(status.name, '/');
        if (slash && !strcmp(slash, "/data.pkl"))
            return fail("%s: expected NumPy's arrays; found a file of torch.save. Write the "
                        "tensors with numpy.save or numpy.savez",
                        path);
        char *name = npz_array_name(status.name);
        if (name)
            add_array(file, (StoredArray){name, format_text("%s, array '%s'", path, name),
                                          .archive = file->archive, .index = i, .size = status.size,
                                          .is_compressed = status.comp_method != ZIP_CM_STORE});
    }
    return true;
}

static bool open_npz(const char *path, ArrayFile *file) {
    int code = 0;
    file->archive = zip_open(path, ZIP_RDONLY, &code);
    if (file->archive)
        return list_entries(path, file);
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    return npz_fail_to_open(path, &error);
}

bool array_file_open_memory(const InputFile *archive, ArrayFile *file) {
    zip_source_t *source;
    file->archive =
        npz_open_memory(archive->path, archive->bytes, archive->size, ZIP_RDONLY, &source);
    return file->archive && list_entries(archive->path, file);
}

bool array_file_open(const char *path, ArrayFile *file) {
    Format format;
    if (!input_file_format(path, &format))
        return false;
    if (format == FORMAT_NPY)
        return open_npy(path, file);
    if (format == FORMAT_NPZ)
        return open_npz(path, file);
    return fail("%s: expected an .npz or .npy file%s", path,
                is_picture(format) ? ", or a folder; found a single picture"
                                   : "; it begins like neither");
}

void array_file_close(ArrayFile *file) {
    for (size_t i = 0; i < file->count; i++) {
        StoredArray *array = &file->arrays[i];
        if (array->entry)
            zip_fclose(array->entry);
        if (array->stream)
            fclose(array->stream);
        weft_tensor_free(array->whole);
        free(array->name);
        free(array->label);
    }
    free(file->arrays);
    if (file->archive)
        zip_discard(file->archive);
    *file = (ArrayFile){0};
}

/* ---- An array's bytes ---- */

static bool fail_as_damaged(const StoredArray *array, const char *cause) {
    return fail("%s: the data is damaged (%s)", array->label, cause);
}

/* libzip tests the checksum when a read finds the end. */
static bool check_end(StoredArray *array) {
    char surplus;
    zip_int64_t count = zip_fread(array->entry, &surplus, 1);
    return count == 0 || fail_as_damaged(array, count < 0 ? zip_file_strerror(array->entry)
                                                          : "it is longer than the archive says");
}

static bool read_bytes(StoredArray *array, void *bytes, size_t size) {
    if (size == 0)
        return true;
    zip_int64_t count = array->entry ? zip_fread(array->entry, bytes, size)
                                     : (zip_int64_t)fread(bytes, 1, size, array->stream);
    if (count < 0)
        return fail_as_damaged(array, zip_file_strerror(array->entry));
    if (array->stream && ferror(array->stream))
        return fail("cannot read %s: %s", array->label, strerror(errno));
    if ((size_t)count < size)
        return fail_as_damaged(array, "it ends early");
    array->position += size;
    return !array->entry || array->position < array->size || check_end(array);
}

/* Until it may jump, an entry is only read forwards, since it may be compressed and has a checksum.
 */
static bool move_to(StoredArray *array, size_t position) {
    if (array->stream) {
        array->position = position;
        return fseeko(array->stream, (off_t)position, SEEK_SET) == 0 ||
               fail("cannot read %s: %s", array->label, strerror(errno));
    }
    if (array->jumps) {
        array->position = position;
        return zip_fseek(array->entry, (zip_int64_t)position, SEEK_SET) == 0 ||
               fail("%s: %s", array->label, zip_file_strerror(array->entry));
    }
    if (!array->entry || position < array->position) {
        if (array->entry)
            zip_fclose(array->entry);
        array->position = 0;
        array->entry = zip_fopen_index(array->archive, array->index, 0);
        if (!array->entry)
            return fail("%s: %s", array->label, zip_strerror(array->archive));
    }
    char block[BLOCK];
    while (array->position < position) {
        size_t rest = position - array->position;
        if (!read_bytes(array, block, rest < BLOCK ? rest : BLOCK))
            return false;
    }
    return true;
}

bool array_verify(StoredArray *array) {
    return move_to(array, array->size);
}

/* ---- An array's elements ---- */

/* Extends what `start` holds to `size` bytes, or to all that there are. */
static bool read_start(StoredArray *array, size_t size, InputFile *start) {
    size_t held = start->size;
    size = size < array->size ? size : array->size;
    if (size <= held)
        return true;
    start->bytes = reallocate(start->bytes, size, 1);
    start->size = size;
    return read_bytes(array, start->bytes + held, size - held);
}

bool array_open(StoredArray *array) {
    InputFile start = {array->label};
    bool ok = move_to(array, 0) && read_start(array, NPY_PRELUDE, &start);
    if (ok && start.size == NPY_PRELUDE && npy_header_size(start.bytes) <= LONGEST_HEADER)
        ok = read_start(array, npy_header_size(start.bytes), &start);
    ok = ok && npy_read_header(&start, array->size, &array->header);
    input_file_free(&start);
    return ok;
}

bool array_streams(const StoredArray *array, int axis) {
    const Shape *shape = &array->header.shape;
    return array->header.fortran_order ? count_elements(shape, axis + 1, shape->rank) == 1
                                       : count_elements(shape, 0, axis) == 1;
}

/* The range must lie in one piece. */
static bool read_piece(StoredArray *array, SampleRange range, weft_tensor **tensor) {
    NpyHeader piece = array->header;
    if (range.axis != NO_AXIS) {
        size_t sample_size = piece.data_size / piece.shape.dims[range.axis];
        piece.shape.dims[range.axis] = range.count;
        piece.data_at += range.first * sample_size;
        piece.data_size = range.count * sample_size;
    }
    void *bytes = malloc(piece.data_size ? piece.data_size : 1);
    if (!bytes)
        return fail("%s: there is no memory for %zu bytes of it", array->label, piece.data_size);
    bool ok = move_to(array, piece.data_at) && read_bytes(array, bytes, piece.data_size) &&
              npy_decode(array->label, &piece, bytes, tensor);
    free(bytes);
    return ok;
}

static bool hold_whole(StoredArray *array) {
    return array->whole || read_piece(array, (SampleRange){NO_AXIS}, &array->whole);
}

bool array_read(StoredArray *array, SampleRange range, weft_tensor **tensor) {
    if (range.axis == NO_AXIS || range.count == array->header.shape.dims[range.axis] ||
        (!array->whole && array_streams(array, range.axis)))
        return read_piece(array, range, tensor);
    return hold_whole(array) && take_samples(array->whole, range, tensor);
}

bool array_gather(StoredArray *array, int axis, const int64_t *samples, int64_t count,
                  weft_tensor **tensor) {
    int64_t run = 1;
    while (run < count && samples[run] == samples[0] + run)
        run++;
    if (run == count)
        return array_read(array, (SampleRange){axis, samples[0], count}, tensor);
    Shape shape = array->header.shape;
    shape.dims[axis] = count;
    bool ok = succeeded(weft_tensor_create(array->header.type, shape.rank, shape.dims, tensor));
    for (int64_t i = 0; ok && i < count; i++) {
        weft_tensor *sample = NULL;
        ok = array_read(array, (SampleRange){axis, samples[i], 1}, &sample) &&
             put_sample(*tensor, axis, i, sample);
        weft_tensor_free(sample);
    }
    return ok;
}

bool array_allow_jumps(StoredArray *array) {
    if (array->is_compressed)
        return hold_whole(array);
    array->jumps = array_verify(array);
    return array->jumps;
}
