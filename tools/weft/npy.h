/* NumPy's .npy and .npz files. */
#ifndef WEFT_TOOLS_NPY_H
#define WEFT_TOOLS_NPY_H

#include "tools/weft/bindings.h"
#include "tools/weft/input_file.h"
#include "tools/weft/output_file.h"

/* Reads format versions 1 to 3, in either byte order and either order of axes. */
bool npy_read(const InputFile *file, weft_tensor **tensor);

/* A tensor as the two parts of an .npy file. It borrows the tensor's elements, except that
 * bfloat16, which NumPy lacks, is widened to float32. */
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

/* Adds each array of the archive under its name. */
bool npz_read(const InputFile *file, Bindings *arrays);

/* The entries are stored, not compressed, and equal arrays give equal bytes. */
bool npz_write(OutputFile *file, const Bindings *arrays);

#endif
