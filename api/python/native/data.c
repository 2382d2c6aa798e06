/* Quantizing and comparing, on batches that Python gives. */
#include "native.h"

typedef struct {
    weft_data data;
    PyObject *begin_pass; /* takes a purpose, and gives an iterator over mappings */
    PyObject *convert;
    PyObject *iterator;
    Bindings batch;
    weft_options *options;
    PyThreadState *thread; /* while the library is at work */
} Job;

/* The exception stays with the thread until the library has returned. */
static weft_status leave_callback(Job *job) {
    bool raised = PyErr_Occurred() != NULL;
    job->thread = PyEval_SaveThread();
    return raised ? weft_fail(WEFT_CANCELLED, "the data raised an exception") : WEFT_OK;
}

static weft_status rewind_data(void *context, const char *purpose) {
    Job *job = context;
    PyEval_RestoreThread(job->thread);
    Py_CLEAR(job->iterator);
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0)
        job->iterator = PyObject_CallFunction(job->begin_pass, "s", purpose);
    return leave_callback(job);
}

static weft_status next_batch(void *context, weft_batch *batch) {
    Job *job = context;
    PyEval_RestoreThread(job->thread);
    bindings_release(&job->batch);
    bool goes_on = log_flush() && PyErr_CheckSignals() == 0;
    PyObject *mapping = goes_on ? PyIter_Next(job->iterator) : NULL;
    if (mapping && bind_inputs(&job->batch, mapping, job->convert))
        *batch = (weft_batch){job->batch.items, job->batch.count};
    Py_XDECREF(mapping);
    return leave_callback(job);
}

static bool job_begin(Job *job, PyObject *settings) {
    job->data = (weft_data){sizeof(weft_data), job, rewind_data, next_batch};
    job->options = options_from_python(settings);
    if (job->options)
        job->thread = PyEval_SaveThread();
    return job->options != NULL;
}

static bool job_end(Job *job, weft_status status) {
    PyEval_RestoreThread(job->thread);
    bool ok = logged(status);
    bindings_release(&job->batch);
    Py_XDECREF(job->iterator);
    weft_options_free(job->options);
    return ok;
}

static PyObject *quantize(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Job job = {0};
    const weft_model *model;
    PyObject *settings;
    if (!PyArg_ParseTuple(arguments, "O&OOO!", model_from_python, &model, &job.begin_pass,
                          &job.convert, &PyDict_Type, &settings) ||
        !job_begin(&job, settings))
        return NULL;
    weft_model *quantized;
    weft_report *report;
    bool ok =
        job_end(&job, weft_quantize(model, &job.data, NULL, job.options, &quantized, &report));
    return findings_to_python(ok, quantized, report);
}

static PyObject *compare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Job job = {0};
    const weft_model *a, *b;
    PyObject *settings;
    if (!PyArg_ParseTuple(arguments, "O&O&OOO!", model_from_python, &a, model_from_python, &b,
                          &job.begin_pass, &job.convert, &PyDict_Type, &settings) ||
        !job_begin(&job, settings))
        return NULL;
    weft_report *report;
    bool ok = job_end(&job, weft_compare(a, b, &job.data, NULL, job.options, &report));
    return findings_to_python(ok, NULL, report);
}

PyMethodDef data_functions[] = {
    {"quantize", quantize, METH_VARARGS},
    {"compare", compare, METH_VARARGS},
    {NULL},
};
