/* A callback may call weft and fail there, so this thread's error is put back after each. */
#include "api/handles.h"

void listener_log(const Listener *listener, weft_log_level level, const char *format, ...) {
    if (!listener->log)
        return;
    Error line, earlier = *thread_error();
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&line, STATUS_OK, format, arguments);
    va_end(arguments);
    listener->log(listener->log_context, level, line.message);
    *thread_error() = earlier;
}

bool listener_progress(const Listener *listener, const weft_progress *progress) {
    if (!listener->progress)
        return true;
    Error earlier = *thread_error();
    weft_status status = listener->progress(listener->progress_context, progress);
    *thread_error() = earlier;
    return status == WEFT_OK;
}
