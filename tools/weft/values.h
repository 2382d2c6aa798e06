/* The syntax of option values. Each parser takes the whole text or returns false, silently. */
#ifndef WEFT_TOOLS_VALUES_H
#define WEFT_TOOLS_VALUES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_AXES = 64, MOST_CHANNELS = 4 };

typedef struct {
    size_t rank;
    int64_t dims[MOST_AXES];
} Shape;

/* One number for all channels, or one for each. */
typedef struct {
    size_t count;
    double values[MOST_CHANNELS];
} ChannelValues;

/* Reads decimal digits at `*text` and moves past them. */
bool scan_whole_number(const char **text, int64_t *value);

bool parse_whole_number(const char *text, int64_t *value);

/* "1x3x224x224"; the empty text is a scalar's shape. */
bool parse_shape(const char *text, Shape *shape);

/* Finite numbers joined by commas. Each may be a fraction, such as 1/255. */
bool parse_channel_values(const char *text, ChannelValues *numbers);

#endif
