/* Statuses, names, texts and options, between C and Python. */
#include "native.h"

#include <string.h>

static PyObject *errors;

bool values_start(void) {
    errors = PyImport_ImportModule("weft._errors");
    return errors != NULL;
}

static void raise_class(PyObject *class, const char *message) {
    PyObject *text =
        class ? PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "replace") : NULL;
    if (text)
        PyErr_SetObject(class, text);
    Py_XDECREF(text);
    Py_XDECREF(class);
}

void raise_error(const char *class_name, const char *message) {
    raise_class(PyObject_GetAttrString(errors, class_name), message);
}

bool succeeded(weft_status status) {
    if (status == WEFT_OK || PyErr_Occurred())
        return status == WEFT_OK;
    /* Python code may call weft, as in a signal handler, and so replace the message. */
    char *message = strdup(weft_last_error());
    if (message)
        raise_class(PyObject_CallMethod(errors, "class_of", "i", (int)status), message);
    else
        PyErr_NoMemory();
    free(message);
    return false;
}

PyObject *name_to_python(const char *name) {
    return PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "surrogateescape");
}

const char *name_from_python(PyObject *name, PyObject **keeper) {
    *keeper = NULL;
    if (!PyUnicode_Check(name)) {
        PyErr_Format(PyExc_TypeError, "expected a name, found %R", name);
        return NULL;
    }
    Py_ssize_t length = 0;
    const char *text = PyUnicode_AsUTF8AndSize(name, &length);
    if (text) {
        *keeper = Py_NewRef(name);
    } else {
        PyErr_Clear();
        *keeper = PyUnicode_AsEncodedString(name, "utf-8", "surrogateescape");
        if (!*keeper)
            return NULL;
        text = PyBytes_AsString(*keeper);
        length = PyBytes_Size(*keeper);
    }
    if (strlen(text) == (size_t)length)
        return text;
    Py_CLEAR(*keeper);
    PyErr_Format(PyExc_ValueError, "%R has a null character", name);
    return NULL;
}

PyObject *text_to_python(weft_status status, char *text) {
    PyObject *result =
        logged(status) ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace") : NULL;
    weft_text_free(text);
    return result;
}

static bool set_option(weft_options *options, PyObject *key, PyObject *value) {
    PyObject *key_keeper = NULL, *value_keeper = NULL;
    const char *key_text = name_from_python(key, &key_keeper);
    const char *value_text = key_text ? name_from_python(value, &value_keeper) : NULL;
    bool set = value_text && succeeded(weft_options_set(options, key_text, value_text));
    Py_XDECREF(key_keeper);
    Py_XDECREF(value_keeper);
    return set;
}

weft_options *options_from_python(PyObject *dict) {
    weft_options *options = NULL;
    bool ok = succeeded(weft_options_create(&options)) &&
              succeeded(weft_options_set_log(options, log_keep, NULL));
    PyObject *key, *value;
    for (Py_ssize_t position = 0; ok && PyDict_Next(dict, &position, &key, &value);)
        ok = set_option(options, key, value);
    if (ok)
        return options;
    weft_options_free(options);
    return NULL;
}

void list_append(PyObject **list, PyObject *item) {
    if (*list && (!item || PyList_Append(*list, item) != 0))
        Py_CLEAR(*list);
    Py_XDECREF(item);
}
