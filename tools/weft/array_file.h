/* The arrays of an .npz or .npy file, read a range of samples at a time straight from the file. */
#ifndef WEFT_TOOLS_ARRAY_FILE_H
#define WEFT_TOOLS_ARRAY_FILE_H

#include "tools/weft/npy.h"
#include "tools/weft/samples.h"

#include <zip.h>

typedef struct {
    char *name;       /* empty in an .npy file */
    char *label;      /* for messages */
    NpyHeader header; /* once it is open */

    /* Where it is stored: in an archive's entry, or else in a file of its own. */
    zip_t *archive;
    zip_uint64_t index;
    zip_file_t *entry;
    FILE *stream;
    size_t size, position;
    bool is_compressed;
    bool jumps; /* in its entry, whose checksum has been tested */

    weft_tensor *whole; /* kept where a range does not lie in one piece in the file */
} StoredArray;

/* Starts as {0}. */
typedef struct {
    zip_t *archive;
    StoredArray *arrays;
    size_t count;
} ArrayFile;

/* Lists the arrays, and reads none. Close the file even after a failure. */
bool array_file_open(const char *path, ArrayFile *file);

/* The same for an .npz in memory, whose bytes are borrowed. */
bool array_file_open_memory(const InputFile *archive, ArrayFile *file);
void array_file_close(ArrayFile *file);

/* Reads the header. */
bool array_open(StoredArray *array);

/* Whether ranges along the axis can be read without holding the whole array. */
bool array_streams(const StoredArray *array, int axis);

/* A new tensor. Ranges are fastest in ascending order. */
bool array_read(StoredArray *array, SampleRange range, weft_tensor **tensor);

/* A new tensor of the samples at these positions. Unless they ascend, call array_allow_jumps first.
 */
bool array_gather(StoredArray *array, int axis, const int64_t *samples, int64_t count,
                  weft_tensor **tensor);

/* Makes it fast to read in any order, for which a compressed array is held in memory whole. */
bool array_allow_jumps(StoredArray *array);

/* Reads on to the end, where an archive's checksum is tested. A range that ends there does too. */
bool array_verify(StoredArray *array);

#endif
