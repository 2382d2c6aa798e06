/* The library's log lines wait until its call has returned. A logging handler may then use the
 * session or raise, neither of which it could do in the library's callback. */
#include "native.h"

#include <string.h>

typedef struct Line {
    struct Line *link; /* to the line before it, until the list is turned round */
    weft_log_level level;
    char text[];
} Line;

static _Thread_local Line *latest;

void log_keep(void *Py_UNUSED(context), weft_log_level level, const char *message) {
    size_t bytes = strlen(message) + 1;
    Line *line = malloc(sizeof *line + bytes);
    if (!line)
        return;
    *line = (Line){latest, level};
    memcpy(line->text, message, bytes);
    latest = line;
}

static void emit(const Line *line) {
    PyObject *logging = PyImport_ImportModule("logging");
    PyObject *logger = logging ? PyObject_CallMethod(logging, "getLogger", "s", "weft") : NULL;
    const char *method = line->level == WEFT_LOG_WARNING ? "warning" : "info";
    if (logger)
        Py_XDECREF(PyObject_CallMethod(logger, method, "sN", "%s", name_to_python(line->text)));
    Py_XDECREF(logger);
    Py_XDECREF(logging);
}

bool log_flush(void) {
    Line *first = NULL;
    while (latest) {
        Line *line = latest;
        latest = line->link;
        line->link = first;
        first = line;
    }
    for (Line *next; first; first = next) {
        next = first->link;
        if (!PyErr_Occurred())
            emit(first);
        free(first);
    }
    return !PyErr_Occurred();
}

bool logged(weft_status status) {
    if (!latest)
        return succeeded(status) && !PyErr_Occurred();
    /* The lines before a failure are of the most interest. */
    PyObject *class, *value, *traceback;
    (void)succeeded(status);
    PyErr_Fetch(&class, &value, &traceback);
    if (log_flush()) {
        PyErr_Restore(class, value, traceback);
    } else {
        Py_XDECREF(class);
        Py_XDECREF(value);
        Py_XDECREF(traceback);
    }
    return !PyErr_Occurred();
}
