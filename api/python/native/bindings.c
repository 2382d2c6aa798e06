/* Mappings of names to tensors as weft_binding arrays, which stay valid without the lock. */
#include "native.h"

struct Kept {
    PyObject *name;
    PyObject *memory; /* null while the binding has no tensor, or a new one that is its own */
};

/* Gives a list of the mapping's items, which nothing else can change. */
static PyObject *reserve(Bindings *bindings, PyObject *mapping) {
    PyObject *items = PyMapping_Items(mapping);
    if (!items) {
        if (PyErr_ExceptionMatches(PyExc_AttributeError))
            PyErr_Format(PyExc_TypeError, "expected a dict of names and tensors, found %R",
                         (PyObject *)Py_TYPE(mapping));
        return NULL;
    }
    size_t count = (size_t)PyList_Size(items);
    bindings->items = PyMem_Calloc(count, sizeof(weft_binding));
    bindings->kept = PyMem_Calloc(count, sizeof(struct Kept));
    if (bindings->items && bindings->kept) {
        bindings->count = count;
        return items;
    }
    Py_DECREF(items);
    return PyErr_NoMemory();
}

static PyObject *memory_of(PyObject *name, PyObject *value, PyObject *convert) {
    PyObject *memory = is_memory(value) ? Py_NewRef(value) : memory_of_plain_array(value);
    if (memory || PyErr_Occurred())
        return memory;
    if (!convert)
        return PyErr_Format(PyExc_TypeError, "%R has no tensor", name);
    PyObject *converted = PyObject_CallFunctionObjArgs(convert, name, value, NULL);
    if (converted == Py_None)
        return converted;
    memory = converted ? memory_of(name, converted, NULL) : NULL;
    Py_XDECREF(converted);
    return memory;
}

static bool bind_item(weft_binding *binding, struct Kept *kept, PyObject *item, PyObject *convert) {
    PyObject *name = PyTuple_GetItem(item, 0), *value = name ? PyTuple_GetItem(item, 1) : NULL;
    binding->name = value ? name_from_python(name, &kept->name) : NULL;
    if (!binding->name || (value == Py_None && !convert))
        return binding->name != NULL;
    kept->memory = memory_of(name, value, convert);
    if (kept->memory && kept->memory != Py_None)
        binding->tensor = ((Memory *)kept->memory)->tensor;
    return kept->memory != NULL;
}

bool bind_inputs(Bindings *bindings, PyObject *mapping, PyObject *convert) {
    PyObject *items = reserve(bindings, mapping);
    bool ok = items != NULL;
    for (size_t i = 0; ok && i < bindings->count; i++)
        ok = bind_item(&bindings->items[i], &bindings->kept[i],
                       PyList_GetItem(items, (Py_ssize_t)i), convert);
    Py_XDECREF(items);
    return ok;
}

bool bind_outputs(Bindings *bindings, PyObject *mapping) {
    return bind_inputs(bindings, mapping, NULL);
}

/* Takes the result. */
static PyObject *result_to_python(weft_tensor *result) {
    int64_t length = weft_sequence_length(result);
    if (length < 0)
        return memory_create(result, NULL, true);
    PyObject *items = PyList_New(0);
    for (size_t i = 0; items && i < (size_t)length; i++) {
        weft_tensor *item;
        list_append(&items, succeeded(weft_sequence_item(result, i, &item))
                                ? memory_create(item, NULL, true)
                                : NULL);
    }
    weft_tensor_free(result);
    return items;
}

PyObject *bindings_to_python(Bindings *bindings) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < bindings->count; i++) {
        weft_binding *binding = &bindings->items[i];
        PyObject *given = bindings->kept[i].memory;
        if (given || !binding->tensor)
            list_append(&list, Py_NewRef(given ? given : Py_None));
        else
            list_append(&list, result_to_python(binding->tensor));
        binding->tensor = NULL;
    }
    return list;
}

void bindings_release(Bindings *bindings) {
    for (size_t i = 0; i < bindings->count; i++) {
        if (!bindings->kept[i].memory)
            weft_tensor_free(bindings->items[i].tensor);
        Py_XDECREF(bindings->kept[i].memory);
        Py_XDECREF(bindings->kept[i].name);
    }
    PyMem_Free(bindings->items);
    PyMem_Free(bindings->kept);
    *bindings = (Bindings){0};
}
