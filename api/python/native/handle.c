/* Sessions and trainers: whose turn it is, and which process they belong to. */
#include "native.h"

#include <pthread.h>

static unsigned forks;
static unsigned long main_thread;

/* Python makes the thread that forked the main one. */
static void enter_child(void) {
    forks++;
    interrupt_forget();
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

static void handle_release(Handle *handle) {
    PyThreadState *thread = PyEval_SaveThread();
    handle->release(handle->object);
    PyEval_RestoreThread(thread);
    if (handle->turn)
        PyThread_free_lock(handle->turn);
    if (handle->gate)
        PyThread_free_lock(handle->gate);
}

/* In a child, releasing would wait for threads that are not there. */
static void handle_free(PyObject *capsule) {
    Handle *handle = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    if (handle->forks == forks)
        handle_release(handle);
    PyMem_Free(handle);
}

PyObject *handle_create(const char *kind, weft_status status, void *object,
                        void (*release)(void *object)) {
    Handle made = {object, release, PyThread_allocate_lock(), PyThread_allocate_lock(), forks};
    Handle *handle = logged(status) && made.turn && made.gate ? PyMem_Malloc(sizeof made) : NULL;
    PyObject *capsule = handle ? PyCapsule_New(handle, kind, handle_free) : NULL;
    if (capsule) {
        *handle = made;
        return capsule;
    }
    PyMem_Free(handle);
    handle_release(&made);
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

static bool acquire_unless_signalled(PyThread_type_lock lock) {
    return PyThread_acquire_lock_timed(lock, 0, 0) == PY_LOCK_ACQUIRED ||
           PyThread_acquire_lock_timed(lock, -1, 1) == PY_LOCK_ACQUIRED;
}

PyThreadState *turn_begin(Handle *handle) {
    for (;;) {
        PyThreadState *thread = PyEval_SaveThread();
        if (acquire_unless_signalled(handle->gate)) {
            bool has_turn = acquire_unless_signalled(handle->turn);
            PyThread_release_lock(handle->gate);
            if (has_turn)
                return thread;
        }
        PyEval_RestoreThread(thread);
        if (PyErr_CheckSignals() != 0)
            return NULL;
    }
}

void turn_end(Handle *handle, PyThreadState *thread) {
    PyThread_release_lock(handle->turn);
    PyEval_RestoreThread(thread);
}
