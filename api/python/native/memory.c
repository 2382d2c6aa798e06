/* The type Memory: a weft_tensor whose bytes NumPy can share. */
#include "native.h"

#include <string.h>

static PyTypeObject *memory_type, *array_type;

bool is_memory(PyObject *object) {
    return Py_TYPE(object) == memory_type;
}

PyObject *memory_create(weft_tensor *tensor, PyObject *owner, bool is_writable) {
    Memory *memory = (Memory *)PyType_GenericAlloc(memory_type, 0);
    if (!memory) {
        weft_tensor_free(tensor);
        return NULL;
    }
    memory->tensor = tensor;
    memory->owner = Py_XNewRef(owner);
    memory->is_writable = is_writable;
    return (PyObject *)memory;
}

static void memory_free(PyObject *self) {
    Memory *memory = (Memory *)self;
    /* Another library's deleter may run Python code, while an exception is on its way. */
    PyObject *class, *value, *traceback;
    PyErr_Fetch(&class, &value, &traceback);
    weft_tensor_free(memory->tensor);
    if (memory->view.obj)
        PyBuffer_Release(&memory->view);
    Py_XDECREF(memory->owner);
    PyErr_Restore(class, value, traceback);
    PyObject_Free(self);
    Py_DECREF((PyObject *)memory_type);
}

/* ---- From NumPy ---- */

/* By the letters of the module struct. Anything longer has another byte order or is unaligned. */
static weft_type type_of_view(const Py_buffer *view) {
    static const struct {
        const char *letters;
        weft_type types[4];
    } kinds[] = {
        {"efd", {WEFT_FLOAT32, WEFT_FLOAT64, WEFT_FLOAT16}},
        {"bhilq", {WEFT_INT64, WEFT_INT32, WEFT_INT16, WEFT_INT8}},
        {"BHILQ", {WEFT_UINT8, WEFT_UINT16, WEFT_UINT32, WEFT_UINT64}},
        {"?", {WEFT_BOOL}},
    };
    if (!view->format || strlen(view->format) != 1)
        return WEFT_UNDEFINED;
    for (size_t kind = 0; kind < Py_ARRAY_LENGTH(kinds); kind++) {
        if (!strchr(kinds[kind].letters, view->format[0]))
            continue;
        for (size_t i = 0; i < Py_ARRAY_LENGTH(kinds[kind].types); i++)
            if (weft_type_size(kinds[kind].types[i]) == (size_t)view->itemsize)
                return kinds[kind].types[i];
    }
    return WEFT_UNDEFINED;
}

static bool wrap_view(Memory *memory, PyObject *array) {
    Py_buffer *view = &memory->view;
    if (PyObject_GetBuffer(array, view, PyBUF_ND | PyBUF_FORMAT) != 0) {
        PyErr_Clear();
        return false;
    }
    int64_t dims[MOST_AXES];
    for (int axis = 0; axis < view->ndim && axis < MOST_AXES; axis++)
        dims[axis] = view->shape[axis];
    memory->is_writable = !view->readonly;
    return view->ndim <= MOST_AXES && weft_tensor_wrap(type_of_view(view), (size_t)view->ndim, dims,
                                                       view->buf, &memory->tensor) == WEFT_OK;
}

PyObject *memory_of_plain_array(PyObject *object) {
    if (!PyObject_TypeCheck(object, array_type))
        return NULL;
    PyObject *memory = memory_create(NULL, NULL, false);
    if (memory && !wrap_view((Memory *)memory, object))
        Py_CLEAR(memory);
    return memory;
}

/* ---- From an address ---- */

bool read_dims(PyObject *shape, int64_t *dims, Py_ssize_t *rank) {
    *rank = PyTuple_Size(shape);
    if (*rank > MOST_AXES) {
        PyErr_Format(PyExc_ValueError, "a shape has %zd axes", *rank);
        return false;
    }
    for (Py_ssize_t axis = 0; axis < *rank && !PyErr_Occurred(); axis++)
        dims[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    return !PyErr_Occurred();
}

static int address_from_python(PyObject *number, void *address) {
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static PyObject *wrap(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int type, is_writable;
    PyObject *shape, *owner;
    void *data, *stream;
    const char *device;
    int64_t dims[MOST_AXES];
    Py_ssize_t rank;
    weft_tensor *tensor;
    if (!PyArg_ParseTuple(arguments, "iO!O&sO&Op", &type, &PyTuple_Type, &shape,
                          address_from_python, &data, &device, address_from_python, &stream, &owner,
                          &is_writable) ||
        !read_dims(shape, dims, &rank) ||
        !succeeded(weft_tensor_wrap_device((weft_type)type, (size_t)rank, dims, data, device,
                                           stream, &tensor)))
        return NULL;
    PyObject *memory = memory_create(tensor, owner, is_writable);
    if (memory)
        ((Memory *)memory)->stream = stream;
    return memory;
}

/* From a tuple of Memory, which keeps the elements alive. */
static PyObject *sequence(PyObject *Py_UNUSED(module), PyObject *tuple) {
    Py_ssize_t count = PyTuple_Size(tuple);
    weft_tensor **items =
        count < 0 ? NULL : (weft_tensor **)PyMem_Calloc((size_t)count, sizeof *items);
    if (!items)
        return count < 0 ? NULL : PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        items[i] = is_memory(item) ? ((Memory *)item)->tensor : NULL;
    }
    weft_tensor *made;
    bool ok = succeeded(weft_sequence_create(items, (size_t)count, &made));
    PyMem_Free((void *)items);
    return ok ? memory_create(made, tuple, false) : NULL;
}

PyMethodDef memory_functions[] = {
    {"wrap", wrap, METH_VARARGS}, {"sequence", sequence, METH_O}, {NULL}};

/* ---- What Python sees ---- */

static const weft_tensor *tensor_of(PyObject *self) {
    return ((Memory *)self)->tensor;
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    const int64_t *dims = weft_tensor_dims(tensor_of(self));
    Py_ssize_t rank = (Py_ssize_t)weft_tensor_rank(tensor_of(self));
    PyObject *shape = PyTuple_New(rank);
    for (Py_ssize_t axis = 0; shape && axis < rank; axis++) {
        PyObject *length = PyLong_FromLongLong(dims[axis]);
        if (!length || PyTuple_SetItem(shape, axis, length) != 0)
            Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *get_type(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(weft_tensor_type(tensor_of(self)));
}

static PyObject *get_address(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(weft_tensor_data(tensor_of(self)));
}

static PyObject *get_stream(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(((Memory *)self)->stream);
}

static PyObject *get_device(PyObject *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(weft_tensor_device(tensor_of(self)));
}

static PyObject *get_is_writable(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(((Memory *)self)->is_writable);
}

static int get_bytes(PyObject *self, Py_buffer *view, int flags) {
    static int64_t nothing;
    const weft_tensor *tensor = tensor_of(self);
    size_t bytes = weft_tensor_bytes(tensor);
    void *data = bytes > 0 ? weft_tensor_data(tensor) : &nothing;
    if (data && weft_tensor_type(tensor) != WEFT_STRING &&
        strcmp(weft_tensor_device(tensor), "cpu") == 0)
        return PyBuffer_FillInfo(view, self, data, (Py_ssize_t)bytes,
                                 !((Memory *)self)->is_writable, flags);
    view->obj = NULL;
    PyErr_SetString(PyExc_BufferError, "the tensor has no numbers on the host");
    return -1;
}

bool memory_start(PyObject *module) {
    static PyGetSetDef attributes[] = {
        {"shape", get_shape},
        {"type", get_type},
        {"device", get_device},
        {"address", get_address},
        {"stream", get_stream},
        {"is_writable", get_is_writable},
        {NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, memory_free},
        {Py_tp_getset, attributes},
        {Py_bf_getbuffer, get_bytes},
        {0},
    };
    static PyType_Spec spec = {"weft._native.Memory", sizeof(Memory), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    PyObject *numpy = PyImport_ImportModule("numpy");
    array_type = numpy ? (PyTypeObject *)PyObject_GetAttrString(numpy, "ndarray") : NULL;
    Py_XDECREF(numpy);
    memory_type = array_type ? (PyTypeObject *)PyType_FromSpec(&spec) : NULL;
    return memory_type && PyModule_AddType(module, memory_type) == 0;
}
