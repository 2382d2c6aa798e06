#include "tools/weft/message.h"
#include "tools/weft/picture.h"

#include <jpeglib.h>
#include <setjmp.h>
#include <string.h>

/* After jpeglib.h, whose version number decides the codes. */
#include <jerror.h>

enum { EXIF_MARKER = JPEG_APP0 + 1, LONGEST_MARKER = 0xFFFF };

/* A progressive JPEG has about ten scans. Each, however short, costs a pass over the picture. */
enum { MOST_SCANS = 500 };

typedef struct {
    const InputFile *file;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
} Decoder;

static void stop_at_error(j_common_ptr jpeg) {
    Decoder *decoder = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    report(STATUS_FAILED, "%s: cannot decode the JPEG: %s", decoder->file->path, message);
    longjmp(decoder->escape, 1);
}

/* After these warnings libjpeg would go on with invented pixels. */
static void stop_at_lost_pixels(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        stop_at_error(jpeg);
}

static void stop_at_endless_scans(j_common_ptr jpeg) {
    Decoder *decoder = jpeg->client_data;
    if (((j_decompress_ptr)jpeg)->input_scan_number <= MOST_SCANS)
        return;
    report(STATUS_FAILED, "%s: cannot decode the JPEG: it has more than %d scans",
           decoder->file->path, MOST_SCANS);
    longjmp(decoder->escape, 1);
}

/* Adobe's files hold 255 for no ink, and the others 0. */
static void convert_cmyk(const JSAMPLE *row, bool adobe, int64_t width, uint16_t *rgb) {
    for (int64_t x = 0; x < width; x++, row += 4, rgb += 3) {
        int white = adobe ? row[3] : 255 - row[3];
        for (int c = 0; c < 3; c++)
            rgb[c] = (uint16_t)((adobe ? row[c] : 255 - row[c]) * white * SAMPLES_PER_LEVEL / 255);
    }
}

static void apply_exif(j_decompress_ptr jpeg, Picture *picture) {
    static const char label[6] = "Exif";
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        if (marker->data_length >= sizeof label && !memcmp(marker->data, label, sizeof label)) {
            picture_turn_upright(picture, marker->data + sizeof label,
                                 marker->data_length - sizeof label);
            return;
        }
}

static bool read_pixels(j_decompress_ptr jpeg, Decoder *decoder, Picture *picture) {
    const InputFile *file = decoder->file;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &decoder->progress;
    jpeg_mem_src(jpeg, file->bytes, file->size);
    jpeg_save_markers(jpeg, EXIF_MARKER, LONGEST_MARKER);
    jpeg_read_header(jpeg, TRUE);
    if (jpeg->out_color_space != JCS_CMYK && jpeg->out_color_space != JCS_GRAYSCALE)
        jpeg->out_color_space = JCS_RGB;
    int channels = jpeg->out_color_space == JCS_GRAYSCALE ? 1 : 3;
    if (!picture_create(picture, file->path, jpeg->image_width, jpeg->image_height, channels))
        return false;
    jpeg_start_decompress(jpeg);
    JSAMPARRAY row = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE,
                                             jpeg->output_width * jpeg->output_components, 1);
    for (int64_t y = 0; y < picture->height; y++) {
        uint16_t *samples = picture->samples + y * picture->y_step;
        jpeg_read_scanlines(jpeg, row, 1);
        if (jpeg->out_color_space == JCS_CMYK)
            convert_cmyk(row[0], jpeg->saw_Adobe_marker, picture->width, samples);
        else
            for (int64_t i = 0; i < picture->y_step; i++)
                samples[i] = (uint16_t)(row[0][i] * SAMPLES_PER_LEVEL);
    }
    apply_exif(jpeg, picture);
    return true;
}

static bool read_or_recover(j_decompress_ptr jpeg, Decoder *decoder, Picture *picture) {
    if (setjmp(decoder->escape))
        return false;
    return read_pixels(jpeg, decoder, picture);
}

bool decode_jpeg(const InputFile *file, Picture *picture) {
    Decoder decoder = {.file = file, .progress.progress_monitor = stop_at_endless_scans};
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = &decoder};
    errors.error_exit = stop_at_error;
    errors.emit_message = stop_at_lost_pixels;
    bool ok = read_or_recover(&jpeg, &decoder, picture);
    jpeg_destroy_decompress(&jpeg);
    return ok;
}
