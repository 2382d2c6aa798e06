/* Bilinear resizing with antialiasing, along the rows and then along the columns. */
#include "tools/weft/memory.h"
#include "tools/weft/picture.h"

#include <math.h>
#include <stdlib.h>

/* For one target position: the source positions that it averages, and their weights. */
typedef struct {
    int64_t first, count;
    float *weights;
} Window;

typedef struct {
    int64_t size;
    Window *windows;
    float *weights;
} Filter;

static void fill_window(Window *window, double centre, double radius, int64_t source_size) {
    window->first = (int64_t)fmax(0, floor(centre - radius + 0.5));
    window->count =
        (int64_t)fmin((double)source_size, floor(centre + radius + 0.5)) - window->first;
    double total = 0;
    for (int64_t i = 0; i < window->count; i++) {
        double distance = fabs((double)(window->first + i) + 0.5 - centre);
        window->weights[i] = (float)fmax(0, 1 - distance / radius);
        total += window->weights[i];
    }
    for (int64_t i = 0; i < window->count; i++)
        window->weights[i] = (float)(window->weights[i] / total);
}

static Filter filter_create(int64_t source_size, int64_t size) {
    double step = (double)source_size / (double)size, radius = fmax(1, step);
    int64_t widest = 2 * (int64_t)ceil(radius) + 1;
    Filter filter = {size, allocate(size, sizeof(Window)), allocate(size * widest, sizeof(float))};
    for (int64_t i = 0; i < size; i++) {
        filter.windows[i].weights = filter.weights + i * widest;
        fill_window(&filter.windows[i], ((double)i + 0.5) * step, radius, source_size);
    }
    return filter;
}

static void filter_free(Filter *filter) {
    free(filter->windows);
    free(filter->weights);
}

/* Resamples a list of items that are `length` numbers each: pixels, or whole rows. */
static void filter_apply(const Filter *filter, const float *source, int64_t length, float *target) {
    for (int64_t i = 0; i < filter->size; i++, target += length) {
        const Window *window = &filter->windows[i];
        const float *item = source + window->first * length;
        for (int64_t tap = 0; tap < window->count; tap++, item += length)
            for (int64_t k = 0; k < length; k++)
                target[k] += window->weights[tap] * item[k];
    }
}

static float level(uint16_t sample) {
    return (float)sample / SAMPLES_PER_LEVEL;
}

/* Luma has the weights of ITU-R BT.601. */
static float luma(const uint16_t *rgb) {
    return (float)(0.299 * level(rgb[0]) + 0.587 * level(rgb[1]) + 0.114 * level(rgb[2]));
}

static void read_row(const Picture *picture, int64_t y, int channels, float *row) {
    bool has_colour = picture->channels >= 3, has_alpha = picture->channels % 2 == 0;
    for (int64_t x = 0; x < picture->width; x++, row += channels) {
        const uint16_t *pixel =
            picture->samples + (picture->origin + x * picture->x_step + y * picture->y_step);
        if (channels == 1) {
            row[0] = has_colour ? luma(pixel) : level(pixel[0]);
            continue;
        }
        for (int c = 0; c < 3; c++)
            row[c] = level(pixel[has_colour ? c : 0]);
        if (channels == 4)
            row[3] = level(has_alpha ? pixel[picture->channels - 1] : SAMPLE_MAX);
    }
}

float *picture_resize(const Picture *picture, int64_t width, int64_t height, int channels) {
    Filter across = filter_create(picture->width, width);
    Filter down = filter_create(picture->height, height);
    int64_t row_length = width * channels;
    float *row = allocate(picture->width * channels, sizeof *row);
    float *narrowed = allocate(picture->height * row_length, sizeof *narrowed);
    float *resized = allocate(height * row_length, sizeof *resized);
    for (int64_t y = 0; y < picture->height; y++) {
        read_row(picture, y, channels, row);
        filter_apply(&across, row, channels, narrowed + y * row_length);
    }
    filter_apply(&down, narrowed, row_length, resized);
    free(narrowed);
    free(row);
    filter_free(&across);
    filter_free(&down);
    return resized;
}
