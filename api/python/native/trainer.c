#include "native.h"

#include <string.h>

static const char kind[] = "trainer";

static void release(void *trainer) {
    weft_trainer_free(trainer);
}

static PyObject *trainer_create(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const weft_model *model, *teacher;
    PyObject *settings;
    if (!PyArg_ParseTuple(arguments, "O&O&O!", model_from_python, &model, model_from_python,
                          &teacher, &PyDict_Type, &settings))
        return NULL;
    weft_options *options = options_from_python(settings);
    if (!options)
        return NULL;
    weft_trainer *trainer;
    PyThreadState *thread = PyEval_SaveThread();
    weft_status status = weft_trainer_create(model, teacher, NULL, options, &trainer);
    PyEval_RestoreThread(thread);
    weft_options_free(options);
    return handle_create(kind, status, trainer, release);
}

/* The ports of a batch, and (name, role) of each tensor. Neither changes, so they need no turn. */
static PyObject *trainer_describe(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const Handle *handle = handle_of(capsule, kind);
    PyObject *tensors = handle ? PyList_New(0) : NULL;
    weft_role role;
    const char *name;
    for (size_t i = 0; tensors && (name = weft_trainer_tensor_name(handle->object, i, &role)); i++)
        list_append(&tensors, Py_BuildValue("Ni", name_to_python(name), (int)role));
    return tensors ? Py_BuildValue("NN", ports_to_python(weft_trainer_signature(handle->object)),
                                   tensors)
                   : NULL;
}

static PyObject *trainer_export(PyObject *Py_UNUSED(module), PyObject *capsule) {
    Handle *handle = handle_of(capsule, kind);
    PyThreadState *thread = handle ? turn_begin(handle) : NULL;
    if (!thread)
        return NULL;
    weft_model *model;
    weft_status status = weft_trainer_export(handle->object, &model);
    turn_end(handle, thread);
    return succeeded(status) ? model_to_python(model) : NULL;
}

/* ---- Calls that pass tensors ---- */

typedef struct {
    const char *verb, *path;
    Bindings inputs, outputs;
    double loss;
} Call;

static weft_status perform(weft_trainer *trainer, Call *call) {
    const weft_binding *inputs = call->inputs.items;
    weft_binding *outputs = call->outputs.items;
    size_t input_count = call->inputs.count, output_count = call->outputs.count;
    if (strcmp(call->verb, "step") == 0)
        return weft_trainer_step(trainer, inputs, input_count, &call->loss);
    if (strcmp(call->verb, "backward") == 0)
        return weft_trainer_backward(trainer, inputs, input_count, &call->loss);
    if (strcmp(call->verb, "update") == 0)
        return weft_trainer_update(trainer);
    if (strcmp(call->verb, "evaluate") == 0)
        return weft_trainer_evaluate(trainer, inputs, input_count, &call->loss);
    if (strcmp(call->verb, "forward") == 0)
        return weft_trainer_forward(trainer, inputs, input_count, outputs, output_count);
    if (strcmp(call->verb, "get") == 0)
        return weft_trainer_get(trainer, outputs, output_count);
    if (strcmp(call->verb, "set") == 0)
        return weft_trainer_set(trainer, inputs, input_count);
    if (strcmp(call->verb, "save") == 0)
        return weft_trainer_save_checkpoint(trainer, call->path, inputs, input_count);
    if (strcmp(call->verb, "load") == 0)
        return weft_trainer_load_checkpoint(trainer, call->path, outputs, output_count);
    return weft_fail(WEFT_BAD_ARGUMENT, "a trainer has no such verb");
}

static PyObject *trainer_call(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *inputs, *convert, *outputs, *result = NULL;
    Call call = {0};
    if (!PyArg_ParseTuple(arguments, "OsOOOy", &capsule, &call.verb, &inputs, &convert, &outputs,
                          &call.path))
        return NULL;
    Handle *handle = handle_of(capsule, kind);
    bool bound = handle && bind_inputs(&call.inputs, inputs, convert) &&
                 bind_outputs(&call.outputs, outputs);
    PyThreadState *thread = bound ? turn_begin(handle) : NULL;
    if (thread) {
        weft_status status = perform(handle->object, &call);
        turn_end(handle, thread);
        if (logged(status))
            result = Py_BuildValue("dN", call.loss, bindings_to_python(&call.outputs));
    }
    bindings_release(&call.inputs);
    bindings_release(&call.outputs);
    return result;
}

PyMethodDef trainer_functions[] = {
    {"trainer_create", trainer_create, METH_VARARGS},
    {"trainer_describe", trainer_describe, METH_O},
    {"trainer_export", trainer_export, METH_O},
    {"trainer_call", trainer_call, METH_VARARGS},
    {NULL},
};
