/* Tensors of strings to and from lists. Bytes that are not UTF-8 survive the way there and back. */
#include "native.h"

static bool set_element(weft_tensor *tensor, Py_ssize_t index, PyObject *item) {
    if (!PyUnicode_Check(item) && !PyBytes_Check(item)) {
        PyErr_Format(PyExc_ValueError, "expected strings, found %R as element %zd",
                     (PyObject *)Py_TYPE(item), index);
        return false;
    }
    PyObject *bytes = PyBytes_Check(item)
                          ? Py_NewRef(item)
                          : PyUnicode_AsEncodedString(item, "utf-8", "surrogateescape");
    bool set =
        bytes && succeeded(weft_tensor_set_string(tensor, (size_t)index, PyBytes_AsString(bytes),
                                                  (size_t)PyBytes_Size(bytes)));
    Py_XDECREF(bytes);
    return set;
}

static PyObject *from_strings(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *shape, *items;
    int64_t dims[MOST_AXES];
    Py_ssize_t rank;
    weft_tensor *tensor;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &shape, &PyList_Type, &items) ||
        !read_dims(shape, dims, &rank) ||
        !succeeded(weft_tensor_create(WEFT_STRING, (size_t)rank, dims, &tensor)))
        return NULL;
    PyObject *memory = memory_create(tensor, NULL, false);
    for (Py_ssize_t i = 0; memory && i < PyList_Size(items); i++)
        if (!set_element(tensor, i, PyList_GetItem(items, i)))
            Py_CLEAR(memory);
    return memory;
}

static PyObject *to_strings(PyObject *Py_UNUSED(module), PyObject *memory) {
    const weft_tensor *tensor = is_memory(memory) ? ((Memory *)memory)->tensor : NULL;
    if (weft_tensor_type(tensor) != WEFT_STRING)
        return PyErr_Format(PyExc_TypeError, "expected a tensor of strings");
    const weft_string *strings = weft_tensor_data(tensor);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && strings && i < weft_tensor_bytes(tensor) / sizeof *strings; i++)
        list_append(&list, PyUnicode_DecodeUTF8(strings[i].data, (Py_ssize_t)strings[i].size,
                                                "surrogateescape"));
    return list;
}

PyMethodDef string_functions[] = {
    {"from_strings", from_strings, METH_VARARGS},
    {"to_strings", to_strings, METH_O},
    {NULL},
};
