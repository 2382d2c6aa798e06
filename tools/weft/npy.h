/* NumPy's .npy and .npz files. */
#ifndef WEFT_TOOLS_NPY_H
#define WEFT_TOOLS_NPY_H

#include "tools/weft/bindings.h"
#include "tools/weft/input_file.h"
#include "tools/weft/output_file.h"
#include "tools/weft/strings.h"
#include "tools/weft/values.h"

#include <zip.h>

/* Reads format versions 1 to 3, in either byte order and either order of axes. */
bool npy_read(const InputFile *file, weft_tensor **tensor);

/* ---- The steps of that, for a file that is read in parts ---- */

enum { NPY_PRELUDE = 12 };

typedef struct {
    weft_type type;
    Shape shape;
    bool fortran_order, swapped;
    size_t data_at, data_size;
    FixedWidth width; /* of strings */
} NpyHeader;

/* Where the elements begin, by the first NPY_PRELUDE bytes. */
size_t npy_header_size(const unsigned char *prelude);

/* `start` holds at least the header of a file of `file_size` bytes. */
bool npy_read_header(const InputFile *start, size_t file_size, NpyHeader *header);

/* A tensor of the header's type and shape, from its elements as they are stored. */
bool npy_decode(const char *path, const NpyHeader *header, const void *bytes, weft_tensor **tensor);

/* The name of the array in an archive's entry, or null for a folder. The caller frees it. */
char *npz_array_name(const char *entry);

/* Reports why libzip could not open the archive, releases the error, and returns false. */
bool npz_fail_to_open(const char *path, zip_error_t *error);

/* An archive over memory, with libzip's flags. On success `*source` belongs to it. */
zip_t *npz_open_memory(const char *path, const void *bytes, size_t size, int flags,
                       zip_source_t **source);

/* ---- Writing ---- */

/* A tensor as the two parts of an .npy file. It borrows the tensor's elements, except that
 * The types that NumPy lacks are widened to float32, int8 or uint8. */
typedef struct {
    char *header;
    size_t header_size;
    void *data;
    size_t data_size;
    bool owns_data;
} NpyImage;

NpyImage npy_encode(const weft_tensor *tensor);
void npy_image_free(NpyImage *image);
bool npy_write(OutputFile *file, const weft_tensor *tensor);

/* The entries are stored, not compressed, and equal arrays give equal bytes. */
bool npz_write(OutputFile *file, const Bindings *arrays);

#endif
