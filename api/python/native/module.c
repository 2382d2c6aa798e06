/* The module, and what concerns the library as a whole. */
#include "native.h"

static PyObject *version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyUnicode_FromString(weft_version());
}

/* Without the lock, since listing the devices loads NVIDIA's libraries. */
static PyObject *listing(weft_status (*list)(char **text)) {
    char *text;
    PyThreadState *thread = PyEval_SaveThread();
    weft_status status = list(&text);
    PyEval_RestoreThread(thread);
    return text_to_python(status, text);
}

static PyObject *devices(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return listing(weft_devices);
}

static PyObject *operators(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return listing(weft_operators);
}

static PyObject *stages(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && weft_stage_name(i); i++)
        list_append(&list, PyUnicode_FromString(weft_stage_name(i)));
    return list;
}

static PyMethodDef library_functions[] = {
    {"version", version, METH_NOARGS},
    {"devices", devices, METH_NOARGS},
    {"operators", operators, METH_NOARGS},
    {"stages", stages, METH_NOARGS},
    {NULL},
};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "weft._native", NULL, -1,
                                     library_functions};
    PyMethodDef *const tables[] = {memory_functions,  dlpack_functions, model_functions,
                                   session_functions, data_functions,   trainer_functions,
                                   figure_functions,  probe_functions,  string_functions,
                                   operator_functions};
    PyObject *module = PyModule_Create(&definition);
    bool ok = module && values_start() && handles_start() && memory_start(module);
    for (size_t i = 0; ok && i < Py_ARRAY_LENGTH(tables); i++)
        ok = PyModule_AddFunctions(module, tables[i]) == 0;
    if (!ok)
        Py_CLEAR(module);
    return module;
}
