#include "tools/weft/picture.h"

#include "tools/weft/memory.h"
#include "tools/weft/message.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { TIFF_HEADER_SIZE = 8, TIFF_ENTRY_SIZE = 12, ORIENTATION_TAG = 0x0112 };

/* For each of EXIF's orientations, what makes the stored picture upright, in this order. */
static const struct {
    bool transpose, flip_x, flip_y;
} ORIENTATIONS[] = {
    [2] = {false, true, false}, [3] = {false, true, true}, [4] = {false, false, true},
    [5] = {true, false, false}, [6] = {true, true, false}, [7] = {true, true, true},
    [8] = {true, false, true},
};

/* Browsers and phones save these, often under a name that ends in .jpg. */
#define SIGNATURE(bytes) bytes, sizeof(bytes) - 1
static const struct {
    const char *name;
    size_t offset;
    const char *bytes;
    size_t length;
} FOREIGN_FORMATS[] = {
    {"WebP", 8, SIGNATURE("WEBPVP8")},  {"GIF", 0, SIGNATURE("GIF8")},
    {"TIFF", 0, SIGNATURE("II*\0")},    {"TIFF", 0, SIGNATURE("MM\0*")},
    {"HEIC", 4, SIGNATURE("ftyphei")},  {"HEIC", 4, SIGNATURE("ftypmif1")},
    {"AVIF", 4, SIGNATURE("ftypavif")}, {"JPEG 2000", 4, SIGNATURE("jP  ")},
    {"BMP", 0, SIGNATURE("BM")},
};

bool refuse_foreign_picture(const InputFile *file) {
    for (size_t i = 0; i < COUNT_OF(FOREIGN_FORMATS); i++) {
        size_t offset = FOREIGN_FORMATS[i].offset, length = FOREIGN_FORMATS[i].length;
        if (file->size >= offset + length &&
            !memcmp(file->bytes + offset, FOREIGN_FORMATS[i].bytes, length))
            return fail("%s: expected a picture as PNG or JPEG; found %s, so convert it first",
                        file->path, FOREIGN_FORMATS[i].name);
    }
    return true;
}

bool picture_size_is_valid(int64_t width, int64_t height) {
    return width >= 1 && height >= 1 && width <= MOST_PIXELS / height;
}

bool picture_create(Picture *picture, const char *path, int64_t width, int64_t height,
                    int channels) {
    if (!picture_size_is_valid(width, height))
        return fail("%s: expected a picture of 1 to %d pixels; found %" PRId64 "x%" PRId64, path,
                    MOST_PIXELS, width, height);
    *picture = (Picture){width, height, channels, .x_step = channels, .y_step = width * channels};
    picture->samples = allocate(width * height * channels, sizeof *picture->samples);
    return true;
}

bool picture_decode(const InputFile *file, Picture *picture) {
    *picture = (Picture){0};
    if (file->format == FORMAT_PNG)
        return decode_png(file, picture);
    if (file->format == FORMAT_JPEG)
        return decode_jpeg(file, picture);
    return refuse_foreign_picture(file) && fail("%s: not a PNG or JPEG picture", file->path);
}

void picture_free(Picture *picture) {
    free(picture->samples);
    picture->samples = NULL;
}

static size_t tiff_number(const unsigned char *tiff, size_t at, size_t size) {
    bool big_endian = tiff[0] == 'M';
    size_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | tiff[at + (big_endian ? i : size - 1 - i)];
    return value;
}

static size_t find_orientation(const unsigned char *tiff, size_t size) {
    if (size < TIFF_HEADER_SIZE)
        return 0;
    size_t directory = tiff_number(tiff, 4, 4);
    if (directory > size - 2)
        return 0;
    size_t count = tiff_number(tiff, directory, 2), entry = directory + 2;
    for (; count > 0 && entry + TIFF_ENTRY_SIZE <= size; count--, entry += TIFF_ENTRY_SIZE)
        if (tiff_number(tiff, entry, 2) == ORIENTATION_TAG)
            return tiff_number(tiff, entry + 8, 2);
    return 0;
}

void picture_turn_upright(Picture *picture, const unsigned char *exif, size_t size) {
    size_t orientation = find_orientation(exif, size);
    if (orientation >= COUNT_OF(ORIENTATIONS))
        return;
    if (ORIENTATIONS[orientation].transpose) {
        Picture stored = *picture;
        picture->width = stored.height;
        picture->height = stored.width;
        picture->x_step = stored.y_step;
        picture->y_step = stored.x_step;
    }
    if (ORIENTATIONS[orientation].flip_x) {
        picture->origin += (picture->width - 1) * picture->x_step;
        picture->x_step = -picture->x_step;
    }
    if (ORIENTATIONS[orientation].flip_y) {
        picture->origin += (picture->height - 1) * picture->y_step;
        picture->y_step = -picture->y_step;
    }
}
