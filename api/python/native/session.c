#include "native.h"

#include <stdatomic.h>
#include <time.h>

static const char kind[] = "session";

static void release(void *session) {
    weft_session_free(session);
}

static PyObject *session_create(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const weft_model *model;
    PyObject *settings;
    if (!PyArg_ParseTuple(arguments, "O&O!", model_from_python, &model, &PyDict_Type, &settings))
        return NULL;
    weft_options *options = options_from_python(settings);
    if (!options)
        return NULL;
    weft_session *session;
    PyThreadState *thread = PyEval_SaveThread();
    weft_status status = weft_session_create(model, options, &session);
    PyEval_RestoreThread(thread);
    weft_options_free(options);
    return handle_create(kind, status, session, release);
}

/* ---- Running, and stopping ---- */

/* A bytearray whose first byte another thread may set, or None. */
static const char *flag_of(PyObject *object) {
    return PyByteArray_Check(object) ? PyByteArray_AsString(object) : NULL;
}

typedef struct {
    Bindings inputs, outputs;
    weft_options *options;
    const char *stop;
} Run;

/* In the handle's turn. `*by_caller` tells a cancellation that no signal has caused. */
static weft_status run_once(Handle *handle, const Run *run, bool *by_caller) {
    static _Atomic uint64_t runs;
    uint64_t number = ++runs;
    atomic_store(&handle->stop, run->stop);
    atomic_store(&handle->run, number);
    *by_caller = run->stop && *(const volatile char *)run->stop;
    bool armed = !*by_caller && interrupt_arm(handle->object);
    weft_status status =
        *by_caller ? weft_fail(WEFT_CANCELLED, "the run was cancelled")
                   : weft_session_run(handle->object, run->inputs.items, run->inputs.count,
                                      run->outputs.items, run->outputs.count, run->options);
    if (armed)
        interrupt_disarm();
    atomic_store(&handle->run, 0);
    *by_caller = *by_caller || atomic_load(&handle->cancelled) == number;
    return status;
}

/* If a signal's handler does not raise, the run that it has stopped begins again. So does one that
 * was hit by a cancellation meant for the run before it. */
static bool run_to_the_end(Handle *handle, const Run *run) {
    for (;;) {
        PyThreadState *thread = turn_begin(handle);
        if (!thread)
            return false;
        bool by_caller;
        weft_status status = run_once(handle, run, &by_caller);
        turn_end(handle, thread);
        if (status != WEFT_CANCELLED || by_caller)
            return logged(status);
        if (!log_flush() || PyErr_CheckSignals() != 0)
            return false;
    }
}

static PyObject *session_run(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                             Py_ssize_t count) {
    enum { SESSION, INPUTS, CONVERT, OUTPUTS, STOP, OPTIONS, ARGUMENT_COUNT };
    if (count != ARGUMENT_COUNT)
        return PyErr_Format(PyExc_TypeError, "expected %d arguments", ARGUMENT_COUNT);
    Handle *handle = handle_of(arguments[SESSION], kind);
    Run run = {.stop = flag_of(arguments[STOP])};
    if (handle && arguments[OPTIONS] != Py_None)
        run.options = options_from_python(arguments[OPTIONS]);
    bool ran = handle && !PyErr_Occurred() &&
               bind_inputs(&run.inputs, arguments[INPUTS], arguments[CONVERT]) &&
               bind_outputs(&run.outputs, arguments[OUTPUTS]) && run_to_the_end(handle, &run);
    PyObject *results = ran ? bindings_to_python(&run.outputs) : NULL;
    bindings_release(&run.inputs);
    bindings_release(&run.outputs);
    weft_options_free(run.options);
    return results;
}

/* The library forgets a cancellation that comes just before a run, so it is repeated. */
static PyObject *session_cancel(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *stop;
    Handle *handle =
        PyArg_ParseTuple(arguments, "OO", &capsule, &stop) ? handle_of(capsule, kind) : NULL;
    if (!handle)
        return NULL;
    atomic_thread_fence(memory_order_seq_cst); /* the flag is set before the run is looked at */
    uint64_t number = atomic_load(&handle->run);
    if (number == 0 || (stop != Py_None && atomic_load(&handle->stop) != flag_of(stop)))
        return Py_NewRef(Py_None);
    atomic_store(&handle->cancelled, number);
    while (atomic_load(&handle->run) == number) {
        weft_session_cancel(handle->object);
        PyThreadState *thread = PyEval_SaveThread();
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
        PyEval_RestoreThread(thread);
        if (PyErr_CheckSignals() != 0)
            return NULL;
    }
    return Py_NewRef(Py_None);
}

/* ---- Looking ---- */

static PyObject *check(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return handle_of(capsule, kind) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *session_inspect(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *feed, *convert, *settings;
    int as_json;
    if (!PyArg_ParseTuple(arguments, "OOOO!p", &capsule, &feed, &convert, &PyDict_Type, &settings,
                          &as_json))
        return NULL;
    Handle *handle = handle_of(capsule, kind);
    Bindings inputs = {0};
    weft_options *options =
        handle && bind_inputs(&inputs, feed, convert) ? options_from_python(settings) : NULL;
    PyThreadState *thread = options ? turn_begin(handle) : NULL;
    PyObject *result = NULL;
    if (thread) {
        char *text;
        weft_status status = (as_json ? weft_session_describe : weft_session_inspect)(
            handle->object, inputs.items, inputs.count, options, &text);
        turn_end(handle, thread);
        result = text_to_python(status, text);
    }
    weft_options_free(options);
    bindings_release(&inputs);
    return result;
}

PyMethodDef session_functions[] = {
    {"session_create", session_create, METH_VARARGS},
    {"session_run", (PyCFunction)(void (*)(void))session_run, METH_FASTCALL},
    {"session_cancel", session_cancel, METH_VARARGS},
    {"session_inspect", session_inspect, METH_VARARGS},
    {"check", check, METH_O},
    {NULL},
};
