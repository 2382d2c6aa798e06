/* Sessions and trainers: whose turn it is, and which process they belong to. */
#include "native.h"

#include <pthread.h>

static unsigned forks;
static unsigned long main_thread;

/* Python makes the thread that forked the main one. */
static void enter_child(void) {
    forks++;
    main_thread = PyThread_get_thread_ident();
}

bool handles_start(void) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *number = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (number)
        main_thread = PyLong_AsUnsignedLong(number);
    Py_XDECREF(number);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    if (!PyErr_Occurred() && pthread_atfork(NULL, NULL, enter_child) != 0)
        PyErr_NoMemory();
    return !PyErr_Occurred();
}

bool is_main_thread(void) {
    return PyThread_get_thread_ident() == main_thread;
}

/* In a child, releasing would wait for threads that are not there. */
static void handle_free(PyObject *capsule) {
    Handle *handle = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    if (handle->forks == forks) {
        PyThreadState *thread = PyEval_SaveThread();
        handle->release(handle->object);
        PyEval_RestoreThread(thread);
        PyThread_free_lock(handle->turn);
    }
    PyMem_Free(handle);
}

PyObject *handle_create(const char *kind, weft_status status, void *object,
                        void (*release)(void *object)) {
    Handle *handle = logged(status) ? PyMem_Malloc(sizeof *handle) : NULL;
    PyThread_type_lock turn = handle ? PyThread_allocate_lock() : NULL;
    PyObject *capsule = turn ? PyCapsule_New(handle, kind, handle_free) : NULL;
    if (capsule) {
        *handle = (Handle){object, release, turn, forks};
        return capsule;
    }
    if (turn)
        PyThread_free_lock(turn);
    PyMem_Free(handle);
    release(object);
    return PyErr_Occurred() ? NULL : PyErr_NoMemory();
}

Handle *handle_of(PyObject *capsule, const char *kind) {
    if (capsule == Py_None) {
        raise_error("BadArgumentError", "the session or trainer has been closed");
        return NULL;
    }
    Handle *handle = PyCapsule_GetPointer(capsule, kind);
    if (!handle || handle->forks == forks)
        return handle;
    raise_error("ForkError", "this session or trainer was made before the process forked, and its "
                             "threads are not in the child; make a new one here");
    return NULL;
}

PyThreadState *turn_begin(Handle *handle) {
    /* A signal may go to another thread, and then does not end the wait. */
    const long long microseconds = 50000;
    for (;;) {
        PyThreadState *thread = PyEval_SaveThread();
        if (PyThread_acquire_lock_timed(handle->turn, is_main_thread() ? microseconds : -1, 1) ==
            PY_LOCK_ACQUIRED)
            return thread;
        PyEval_RestoreThread(thread);
        if (PyErr_CheckSignals() != 0)
            return NULL;
    }
}

void turn_end(Handle *handle, PyThreadState *thread) {
    PyThread_release_lock(handle->turn);
    PyEval_RestoreThread(thread);
}
