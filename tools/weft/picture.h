/* Pictures: decoding, turning upright, and resizing. */
#ifndef WEFT_TOOLS_PICTURE_H
#define WEFT_TOOLS_PICTURE_H

#include "tools/weft/input_file.h"

#include <stddef.h>
#include <stdint.h>

enum { MOST_PIXELS = 1 << 28, SAMPLE_MAX = 65535, SAMPLES_PER_LEVEL = SAMPLE_MAX / 255 };

/* The upright picture's pixel (x, y) starts at samples[origin + x * x_step + y * y_step]. */
typedef struct {
    int64_t width, height;
    int channels; /* 1 grey, 2 grey and alpha, 3 RGB, 4 RGBA */
    uint16_t *samples;
    int64_t origin, x_step, y_step;
} Picture;

bool picture_size_is_valid(int64_t width, int64_t height);

/* Decodes a PNG or JPEG file. Call picture_free even after a failure. */
bool picture_decode(const InputFile *file, Picture *picture);
void picture_free(Picture *picture);

/* Fails, with the format's name, if the file is a picture of one that weft does not read. */
bool refuse_foreign_picture(const InputFile *file);

/* The picture at another size, as height x width x channels levels from 0 to 255. `channels` is 1
 * (luma), 3 (RGB) or 4 (RGBA). The filter is bilinear, and widens with the reduction so that every
 * pixel counts. The caller frees the result. */
float *picture_resize(const Picture *picture, int64_t width, int64_t height, int channels);

/* ---- For the decoders ---- */

bool decode_png(const InputFile *file, Picture *picture);
bool decode_jpeg(const InputFile *file, Picture *picture);

/* Allocates the samples, row after row. */
bool picture_create(Picture *picture, const char *path, int64_t width, int64_t height,
                    int channels);

/* Applies the orientation in a block of EXIF data, which starts with its TIFF header. A block that
 * has none, or is damaged, changes nothing. */
void picture_turn_upright(Picture *picture, const unsigned char *exif, size_t size);

#endif
