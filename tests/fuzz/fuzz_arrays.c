/* Reads the bytes as an .npy or .npz file in every way that the command does. */
#include "tests/fuzz/fuzzer.h"
#include "tools/weft/array_file.h"
#include "tools/weft/conversion.h"
#include "tools/weft/message.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_ARRAYS = 8 };

static bool are_same_bytes(const void *a, size_t a_size, const void *b, size_t b_size) {
    return a_size == b_size && (a_size == 0 || memcmp(a, b, a_size) == 0);
}

static bool are_equal(const weft_tensor *a, const weft_tensor *b) {
    size_t bytes = weft_tensor_bytes(a);
    if (weft_tensor_type(a) != weft_tensor_type(b) || bytes != weft_tensor_bytes(b))
        return false;
    if (weft_tensor_type(a) != WEFT_STRING)
        return are_same_bytes(weft_tensor_data(a), bytes, weft_tensor_data(b), bytes);
    const weft_string *x = weft_tensor_data(a), *y = weft_tensor_data(b);
    for (size_t i = 0; i < bytes / sizeof *x; i++)
        if (!are_same_bytes(x[i].data, x[i].size, y[i].data, y[i].size))
            return false;
    return true;
}

static void compare_range(StoredArray *array, const weft_tensor *whole, SampleRange range) {
    weft_tensor *read = NULL, *taken = NULL;
    if (array_read(array, range, &read) && take_samples(whole, range, &taken) &&
        !are_equal(read, taken))
        found("a range differs from that of the whole array", array->label);
    weft_tensor_free(read);
    weft_tensor_free(taken);
}

static void read_samples(StoredArray *array, const weft_tensor *whole, int axis) {
    int64_t length = array->header.shape.dims[axis];
    if (length == 0)
        return;
    compare_range(array, whole, (SampleRange){axis, length / 2, length - length / 2});
    compare_range(array, whole, (SampleRange){axis, 0, 1});
    weft_tensor *gathered = NULL;
    if (array_allow_jumps(array))
        array_gather(array, axis, (int64_t[]){length - 1, 0, length / 2}, 3, &gathered);
    weft_tensor_free(gathered);
}

static void read_array(StoredArray *array) {
    weft_tensor *whole = NULL;
    if (!array_open(array) || !array_read(array, (SampleRange){NO_AXIS}, &whole))
        return;
    for (int axis = 0; axis < (int)weft_tensor_rank(whole); axis++)
        read_samples(array, whole, axis);
    array_verify(array);
    static const weft_type wanted[] = {WEFT_INT32, WEFT_INT64, WEFT_FLOAT32, WEFT_FLOAT16};
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++)
        convert_tensor(array->label, converted_type(weft_tensor_type(whole), wanted[i]), &whole);
    weft_tensor_free(whole);
}

static void read_and_close(bool opened, ArrayFile *file) {
    for (size_t i = 0; opened && i < file->count && i < MOST_ARRAYS; i++)
        read_array(&file->arrays[i]);
    array_file_close(file);
}

static void read_as_file(const uint8_t *data, size_t size) {
    int descriptor = memfd_create("array", 0);
    if (descriptor < 0 || write(descriptor, data, size) != (ssize_t)size)
        found("the fuzzer cannot make a file", "memfd_create");
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    ArrayFile file = {0};
    read_and_close(array_file_open(path, &file), &file);
    close(descriptor);
}

/* Checksums keep nearly all changes to an archive from reaching the entry's reader. */
static void read_as_entry(const uint8_t *data, size_t size) {
    zip_source_t *memory = NULL;
    zip_t *archive = npz_open_memory("made", NULL, 0, ZIP_TRUNCATE, &memory);
    zip_source_keep(memory);
    zip_file_add(archive, "x.npy", zip_source_buffer(archive, data, size, 0), 0);
    zip_set_file_compression(archive, 0, size % 4 ? ZIP_CM_STORE : ZIP_CM_DEFLATE, 1);
    size_t room = 2 * size + 1024;
    uint8_t *bytes = malloc(room);
    if (!bytes || zip_close(archive) != 0 || zip_source_open(memory) != 0)
        found("the fuzzer cannot make an archive", "libzip");
    read_as_file(bytes, (size_t)zip_source_read(memory, bytes, room));
    zip_source_close(memory);
    zip_source_free(memory);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    divert_failures();
    read_as_file(data, size);

    InputFile held = {"held", FORMAT_OTHER, (unsigned char *)data, size};
    weft_tensor *tensor = NULL;
    if (npy_read(&held, &tensor))
        read_as_entry(data, size);
    weft_tensor_free(tensor);
    if (size >= 2 && memcmp(data, "PK", 2) == 0) {
        ArrayFile file = {0};
        read_and_close(array_file_open_memory(&held, &file), &file);
    }
    return 0;
}
