#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/picture.h"

#include <png.h>
#include <string.h>

typedef struct {
    const InputFile *file;
    size_t position;
} Reader;

static void read_bytes(png_structp png, png_bytep bytes, size_t size) {
    Reader *reader = png_get_io_ptr(png);
    if (size > reader->file->size - reader->position)
        png_error(png, "the file is cut short");
    memcpy(bytes, reader->file->bytes + reader->position, size);
    reader->position += size;
}

static void stop_at_error(png_structp png, png_const_charp message) {
    const Reader *reader = png_get_error_ptr(png);
    report(STATUS_FAILED, "%s: cannot decode the PNG: %s", reader->file->path, message);
    png_longjmp(png, 1);
}

/* libpng warns of faults in metadata, which leave the pixels intact. */
static void ignore_warning(png_structp png, png_const_charp message) {
    (void)png;
    (void)message;
}

static bool read_pixels(png_structp png, png_infop info, const char *path, Picture *picture) {
    png_read_info(png, info);
    png_set_expand_16(png); /* also expands palettes, small depths and transparency */
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
        png_set_swap(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (!picture_create(picture, path, png_get_image_width(png, info),
                        png_get_image_height(png, info), png_get_channels(png, info)))
        return false;
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < picture->height; y++)
            png_read_row(png, (png_bytep)(picture->samples + y * picture->y_step), NULL);
    png_read_end(png, info);

    png_bytep exif;
    png_uint_32 exif_size;
    if (png_get_eXIf_1(png, info, &exif_size, &exif))
        picture_turn_upright(picture, exif, exif_size);
    return true;
}

static bool read_or_recover(png_structp png, png_infop info, const char *path, Picture *picture) {
    if (setjmp(png_jmpbuf(png)))
        return false;
    return read_pixels(png, info, path, picture);
}

bool decode_png(const InputFile *file, Picture *picture) {
    Reader reader = {file, 0};
    png_structp png =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, stop_at_error, ignore_warning);
    png_infop info = png_create_info_struct(png);
    if (!info)
        out_of_memory();
    png_set_read_fn(png, &reader, read_bytes);
    bool ok = read_or_recover(png, info, file->path, picture);
    png_destroy_read_struct(&png, &info, NULL);
    return ok;
}
