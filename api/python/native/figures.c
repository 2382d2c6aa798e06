/* What sessions and trainers both tell of themselves: statistics, notes and traces. */
#include "native.h"

static bool is_trainer(PyObject *capsule) {
    return PyCapsule_IsValid(capsule, "trainer");
}

static PyThreadState *begin(PyObject *capsule, Handle **handle) {
    *handle = handle_of(capsule, is_trainer(capsule) ? "trainer" : "session");
    return *handle ? turn_begin(*handle) : NULL;
}

static PyObject *statistic(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "Os", &capsule, &name))
        return NULL;
    bool trains = is_trainer(capsule);
    Handle *handle;
    PyThreadState *thread = begin(capsule, &handle);
    if (!thread)
        return NULL;
    double value = 0;
    weft_status status = trains ? weft_trainer_statistic(handle->object, name, &value)
                                : weft_session_statistic(handle->object, name, &value);
    turn_end(handle, thread);
    return succeeded(status) ? PyFloat_FromDouble(value) : NULL;
}

static PyObject *read_text(PyObject *capsule, weft_status (*of_session)(weft_session *, char **),
                           weft_status (*of_trainer)(weft_trainer *, char **)) {
    bool trains = is_trainer(capsule);
    Handle *handle;
    PyThreadState *thread = begin(capsule, &handle);
    if (!thread)
        return NULL;
    char *text;
    weft_status status =
        trains ? of_trainer(handle->object, &text) : of_session(handle->object, &text);
    turn_end(handle, thread);
    return text_to_python(status, text);
}

static PyObject *notes(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return read_text(capsule, weft_session_notes, weft_trainer_notes);
}

static PyObject *trace(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return read_text(capsule, weft_session_trace, weft_trainer_trace);
}

PyMethodDef figure_functions[] = {
    {"statistic", statistic, METH_VARARGS},
    {"notes", notes, METH_O},
    {"trace", trace, METH_O},
    {NULL},
};
