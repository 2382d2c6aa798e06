#include "api/handles.h"

#include <stdlib.h>

#if __FINITE_MATH_ONLY__
#error "weft needs NaN and infinity: build it without -ffast-math"
#endif

_Static_assert((int)STATUS_NOT_FINITE == WEFT_NOT_FINITE && (int)STATUS_DEVICE == WEFT_DEVICE_ERROR,
               "the statuses have the same numbers");

Error *thread_error(void) {
    static _Thread_local Error error;
    return &error;
}

weft_status give_text(Text *text, bool written, char **result) {
    *result = written ? text_finish(text, thread_error()) : NULL;
    text_release(text);
    return status_of(*result != NULL);
}

const char *weft_version(void) {
    return WEFT_VERSION;
}

const char *weft_last_error(void) {
    return thread_error()->message;
}

void weft_text_free(char *text) {
    free(text);
}
