#include "native.h"

static const char kind[] = "model";

static void model_free(PyObject *capsule) {
    weft_model_free(PyCapsule_GetPointer(capsule, kind));
}

PyObject *model_to_python(weft_model *model) {
    PyObject *capsule = PyCapsule_New(model, kind, model_free);
    if (!capsule)
        weft_model_free(model);
    return capsule;
}

int model_from_python(PyObject *object, void *model) {
    *(const weft_model **)model = object == Py_None ? NULL : PyCapsule_GetPointer(object, kind);
    return !PyErr_Occurred();
}

static PyObject *model_load(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    weft_model *model;
    PyThreadState *thread = PyEval_SaveThread();
    weft_status status = weft_model_load(path, &model);
    PyEval_RestoreThread(thread);
    return succeeded(status) ? model_to_python(model) : NULL;
}

/* Into a list of (name, bytes), which keeps the files' memory alive. */
static bool read_files(PyObject *list, weft_file *files) {
    for (Py_ssize_t i = 0; i < PyList_Size(list); i++) {
        const char *data;
        Py_ssize_t size;
        if (!PyArg_ParseTuple(PyList_GetItem(list, i), "zy#", &files[i].name, &data, &size))
            return false;
        files[i].data = data;
        files[i].size = (size_t)size;
    }
    return true;
}

static PyObject *model_load_memory(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *list, *settings, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &list, &PyDict_Type, &settings))
        return NULL;
    size_t count = (size_t)PyList_Size(list);
    weft_file *files = PyMem_Calloc(count, sizeof *files);
    if (!files)
        return PyErr_NoMemory();
    weft_options *options = read_files(list, files) ? options_from_python(settings) : NULL;
    if (options) {
        weft_model *model;
        PyThreadState *thread = PyEval_SaveThread();
        weft_status status = weft_model_load_memory(files, count, options, &model);
        PyEval_RestoreThread(thread);
        result = succeeded(status) ? model_to_python(model) : NULL;
    }
    weft_options_free(options);
    PyMem_Free(files);
    return result;
}

static PyObject *model_save(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const weft_model *model;
    const char *path;
    PyObject *settings;
    if (!PyArg_ParseTuple(arguments, "O&yO!", model_from_python, &model, &path, &PyDict_Type,
                          &settings))
        return NULL;
    weft_options *options = options_from_python(settings);
    if (!options)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    weft_status status = weft_model_save(model, path, options);
    PyEval_RestoreThread(thread);
    weft_options_free(options);
    return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

typedef weft_status Derivation(const weft_model *, const char *const *, size_t, weft_model **);

/* The names come as the keys of a mapping of outputs. */
static PyObject *derive(Derivation *derivation, PyObject *arguments) {
    const weft_model *model;
    PyObject *wanted, *result = NULL;
    Bindings outputs = {0};
    if (PyArg_ParseTuple(arguments, "O&O", model_from_python, &model, &wanted) &&
        bind_outputs(&outputs, wanted)) {
        const char **names = PyMem_Calloc(outputs.count, sizeof *names);
        for (size_t i = 0; names && i < outputs.count; i++)
            names[i] = outputs.items[i].name;
        weft_model *derived;
        if (!names)
            PyErr_NoMemory();
        else if (succeeded(derivation(model, names, outputs.count, &derived)))
            result = model_to_python(derived);
        PyMem_Free((void *)names);
    }
    bindings_release(&outputs);
    return result;
}

static PyObject *model_with_outputs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return derive(weft_model_with_outputs, arguments);
}

static PyObject *model_with_inputs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return derive(weft_model_with_inputs, arguments);
}

/* ---- Looking ---- */

static PyObject *dim_to_python(const weft_port *port, size_t axis) {
    if (weft_port_dim(port, axis) >= 0)
        return PyLong_FromLongLong(weft_port_dim(port, axis));
    const char *name = weft_port_dim_name(port, axis);
    return *name ? name_to_python(name) : Py_NewRef(Py_None);
}

static PyObject *port_to_python(const weft_port *port) {
    int64_t rank = weft_port_rank(port);
    PyObject *shape = rank < 0 ? Py_NewRef(Py_None) : PyList_New(0);
    for (int64_t axis = 0; shape && axis < rank; axis++)
        list_append(&shape, dim_to_python(port, (size_t)axis));
    return shape ? Py_BuildValue("NiN(NN)", name_to_python(weft_port_name(port)),
                                 (int)weft_port_type(port), shape,
                                 PyBool_FromLong(weft_port_is_optional(port)),
                                 PyBool_FromLong(weft_port_is_sequence(port)))
                 : NULL;
}

static PyObject *list_ports(const weft_model *model,
                            const weft_port *(*port_at)(const weft_model *, size_t)) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && port_at(model, i); i++)
        list_append(&list, port_to_python(port_at(model, i)));
    return list;
}

PyObject *ports_to_python(const weft_model *model) {
    PyObject *inputs = list_ports(model, weft_model_input);
    return inputs ? Py_BuildValue("NN", inputs, list_ports(model, weft_model_output)) : NULL;
}

static PyObject *model_ports(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const weft_model *model;
    return model_from_python(capsule, &model) ? ports_to_python(model) : NULL;
}

static PyObject *model_overridables(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const weft_model *model;
    return model_from_python(capsule, &model) ? list_ports(model, weft_model_overridable) : NULL;
}

static PyObject *model_operator_count(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const weft_model *model;
    const char *op_type;
    return PyArg_ParseTuple(arguments, "O&s", model_from_python, &model, &op_type)
               ? PyLong_FromSize_t(weft_model_operator_count(model, op_type))
               : NULL;
}

static PyObject *model_inspect(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const weft_model *model;
    if (!model_from_python(capsule, &model))
        return NULL;
    char *text;
    weft_status status = weft_model_inspect(model, &text);
    return text_to_python(status, text);
}

static PyObject *model_describe(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const weft_model *model;
    PyObject *feed, *convert, *result = NULL;
    Bindings inputs = {0};
    if (PyArg_ParseTuple(arguments, "O&OO", model_from_python, &model, &feed, &convert) &&
        bind_inputs(&inputs, feed, convert)) {
        char *json;
        PyThreadState *thread = PyEval_SaveThread();
        weft_status status = weft_model_describe(model, inputs.items, inputs.count, NULL, &json);
        PyEval_RestoreThread(thread);
        result = text_to_python(status, json);
    }
    bindings_release(&inputs);
    return result;
}

PyMethodDef model_functions[] = {
    {"model_load", model_load, METH_VARARGS},
    {"model_load_memory", model_load_memory, METH_VARARGS},
    {"model_save", model_save, METH_VARARGS},
    {"model_with_outputs", model_with_outputs, METH_VARARGS},
    {"model_with_inputs", model_with_inputs, METH_VARARGS},
    {"model_overridables", model_overridables, METH_O},
    {"model_ports", model_ports, METH_O},
    {"model_operator_count", model_operator_count, METH_VARARGS},
    {"model_inspect", model_inspect, METH_O},
    {"model_describe", model_describe, METH_VARARGS},
    {NULL},
};
