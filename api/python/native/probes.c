/* Profiles, the search for NaNs and annotations, which take the inputs of one run. */
#include "native.h"

typedef enum { PROFILE, FIND_NAN, ANNOTATE } Probe;

static PyObject *probe(PyObject *arguments, Probe kind) {
    const weft_model *model;
    PyObject *feed, *convert, *settings, *result = NULL;
    Bindings inputs = {0};
    bool bound = PyArg_ParseTuple(arguments, "O&OOO!", model_from_python, &model, &feed, &convert,
                                  &PyDict_Type, &settings) &&
                 bind_inputs(&inputs, feed, convert);
    weft_options *options = bound ? options_from_python(settings) : NULL;
    if (options) {
        weft_model *annotated = NULL;
        weft_report *report;
        PyThreadState *thread = PyEval_SaveThread();
        weft_status status = kind == ANNOTATE
                                 ? weft_annotate(model, inputs.items, inputs.count, NULL, options,
                                                 &annotated, &report)
                                 : (kind == PROFILE ? weft_profile : weft_find_nan)(
                                       model, inputs.items, inputs.count, NULL, options, &report);
        PyEval_RestoreThread(thread);
        result = findings_to_python(logged(status), annotated, report);
    }
    weft_options_free(options);
    bindings_release(&inputs);
    return result;
}

static PyObject *profile(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return probe(arguments, PROFILE);
}

static PyObject *find_nan(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return probe(arguments, FIND_NAN);
}

static PyObject *annotate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return probe(arguments, ANNOTATE);
}

PyMethodDef probe_functions[] = {
    {"profile", profile, METH_VARARGS},
    {"find_nan", find_nan, METH_VARARGS},
    {"annotate", annotate, METH_VARARGS},
    {NULL},
};
