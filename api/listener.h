/* The caller's callbacks for logs and progress. A zeroed Listener has none. */
#ifndef WEFT_API_LISTENER_H
#define WEFT_API_LISTENER_H

#include "api/weft.h"
#include "graph/error.h"

typedef struct {
    weft_log_callback log;
    void *log_context;
    weft_progress_callback progress;
    void *progress_context;
} Listener;

/* One line, without its end. Names from a model are safe to pass. */
void listener_log(const Listener *listener, weft_log_level level, const char *format, ...)
    PRINTF_LIKE(3);

/* False if the caller wants to cancel. */
bool listener_progress(const Listener *listener, const weft_progress *progress);

#endif
