/* weft._native: the public C API as Python functions, on the stable ABI.
 *
 * It holds only what Python cannot do, or does slowly. The package around it checks arguments and
 * gives the classes; `_native.pyi` has the signatures. Models, sessions and trainers are capsules.
 * Unless a function says otherwise it needs the interpreter lock, and fails by giving null or false
 * with an exception set.
 *
 * Avoid Py_RETURN_NONE: in the headers of 3.12 it takes no reference, which 3.11 still needs. */
#ifndef WEFT_API_PYTHON_NATIVE_H
#define WEFT_API_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdlib.h>
#include <weft.h>

/* ---- values.c ---- */

bool values_start(void);

/* Raises this thread's latest failure, unless a callback has raised something. */
bool succeeded(weft_status status);

/* Sets an exception of weft._errors. */
void raise_error(const char *class_name, const char *message);

/* Bytes that are not UTF-8 survive the way there and back. */
PyObject *name_to_python(const char *name);

/* `*keeper` gets a new reference to what holds the characters. */
const char *name_from_python(PyObject *name, PyObject **keeper);

/* Takes the text. */
PyObject *text_to_python(weft_status status, char *text);

/* From a dict of strings, with log_keep as their log. The caller frees them. */
weft_options *options_from_python(PyObject *dict);

/* Takes the item, which may be null after a failure. Then the list is released and set to null. */
void list_append(PyObject **list, PyObject *item);

/* ---- log.c ---- */

/* A weft_log_callback, which needs no lock. */
void log_keep(void *context, weft_log_level level, const char *message);

/* Hands this thread's kept lines to the logger "weft". */
bool log_flush(void);

/* `succeeded`, for a call that may have logged. It can fail where the call has not. */
bool logged(weft_status status);

/* ---- memory.c ---- */

/* A tensor, and whatever keeps its elements alive. */
typedef struct {
    PyObject ob_base;
    weft_tensor *tensor;
    PyObject *owner; /* may be null */
    Py_buffer view;  /* of a NumPy array, if `view.obj` is set */
    void *stream;    /* on which the caller works on GPU memory */
    bool is_writable;
} Memory;

enum { MOST_AXES = 64 }; /* NumPy's limit; the library reports its own */

/* From a tuple, into room for MOST_AXES. */
bool read_dims(PyObject *shape, int64_t *dims, Py_ssize_t *rank);

bool memory_start(PyObject *module);
bool is_memory(PyObject *object);

/* Takes the tensor, also on failure. */
PyObject *memory_create(weft_tensor *tensor, PyObject *owner, bool is_writable);

/* Null without an exception unless it is a dense NumPy array that weft can read as it lies. */
PyObject *memory_of_plain_array(PyObject *object);

/* ---- bindings.c ---- */

typedef struct {
    weft_binding *items;
    size_t count;
    struct Kept *kept;
} Bindings;

/* From a mapping of names to Memory or plain arrays. Other values go through `convert(name, value)`
 * first, which gives one of those, or None for an empty optional. Release the bindings also after a
 * failure. */
bool bind_inputs(Bindings *bindings, PyObject *mapping, PyObject *convert);

/* From a mapping of names to Memory, or to None where weft is to make the tensor. */
bool bind_outputs(Bindings *bindings, PyObject *mapping);

/* A list with the Memory of each, a list of them for a sequence, or None where there is no tensor.
 */
PyObject *bindings_to_python(Bindings *bindings);

void bindings_release(Bindings *bindings);

/* ---- handle.c ---- */

/* A session or trainer, on which threads take turns. */
typedef struct {
    void *object;
    void (*release)(void *object);
    PyThread_type_lock turn;
    PyThread_type_lock gate; /* the next in line holds it, so that the last cannot go again */
    unsigned forks;          /* of this process when it was made */

    /* Of a session: the number of the run in progress or 0, that of the latest run that a caller
     * has cancelled, and the flag of the run in progress. */
    _Atomic uint64_t run, cancelled;
    _Atomic(const char *) stop;
} Handle;

bool handles_start(void);
bool is_main_thread(void); /* needs no lock */

/* For the result of a call that has made a "session" or a "trainer". It takes the object. */
PyObject *handle_create(const char *kind, weft_status status, void *object,
                        void (*release)(void *object));

/* Fails in a child of the process that made it, which lacks its threads. */
Handle *handle_of(PyObject *capsule, const char *kind);

/* Gives up the interpreter lock and waits for the handle's turn. If a signal handler raises
 * meanwhile, it gives null and has the interpreter lock again. */
PyThreadState *turn_begin(Handle *handle);
void turn_end(Handle *handle, PyThreadState *thread);

/* ---- interrupt.c; none needs the lock ---- */

/* In the main thread, makes SIGINT cancel the session's run before Python hears of it. */
bool interrupt_arm(weft_session *session);

/* Follows an `interrupt_arm` that gave true. */
void interrupt_disarm(void);

/* In a new child process: another thread may have forked while the main one was in a run. */
void interrupt_forget(void);

/* ---- model.c ---- */

/* Takes the model. */
PyObject *model_to_python(weft_model *model);

/* For "O&" in PyArg_ParseTuple. None gives null. */
int model_from_python(PyObject *object, void *model);

/* (name, type, shape, (is optional, is a sequence)) of the inputs, and of the outputs. */
PyObject *ports_to_python(const weft_model *model);

/* ---- report.c ---- */

/* The report or, with a model, the pair of them. It takes both, also if nothing was `found`. */
PyObject *findings_to_python(bool found, weft_model *model, weft_report *report);

/* ---- The module's functions, a table from each file ---- */

extern PyMethodDef memory_functions[], dlpack_functions[], model_functions[], session_functions[],
    data_functions[], trainer_functions[], figure_functions[], probe_functions[],
    string_functions[], operator_functions[];

#endif
