#include "tools/weft/values.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

bool scan_whole_number(const char **text, int64_t *value) {
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    errno = 0;
    *value = strtoll(*text, &end, 10);
    *text = end;
    return errno == 0;
}

bool parse_whole_number(const char *text, int64_t *value) {
    return scan_whole_number(&text, value) && !*text;
}

bool parse_shape(const char *text, Shape *shape) {
    shape->rank = 0;
    while (*text) {
        if (shape->rank == MOST_AXES || (shape->rank > 0 && *text++ != 'x'))
            return false;
        if (!scan_whole_number(&text, &shape->dims[shape->rank++]))
            return false;
    }
    return true;
}

static bool scan_real_number(const char **text, double *value) {
    char *end;
    *value = strtod(*text, &end);
    bool found = end != *text;
    *text = end;
    return found && isfinite(*value);
}

static bool scan_fraction(const char **text, double *value) {
    if (!scan_real_number(text, value))
        return false;
    if (**text != '/')
        return true;
    ++*text;
    double divisor;
    if (!scan_real_number(text, &divisor) || divisor == 0)
        return false;
    *value /= divisor;
    return isfinite(*value);
}

bool parse_channel_values(const char *text, ChannelValues *numbers) {
    numbers->count = 0;
    do {
        if (numbers->count == MOST_CHANNELS || (numbers->count > 0 && *text++ != ','))
            return false;
        if (!scan_fraction(&text, &numbers->values[numbers->count++]))
            return false;
    } while (*text);
    return true;
}
