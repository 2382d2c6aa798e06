/* A user's operator, whose context is an object of weft/_operator.py. Its methods take the inputs,
 * the attributes and the number of outputs. They give a list, or the message of a failure. */
#include "native.h"

#include <stdio.h>
#include <string.h>

static weft_status copy_elements(weft_tensor *to, const weft_tensor *from) {
    size_t bytes = weft_tensor_bytes(from);
    if (weft_tensor_type(from) != WEFT_STRING && bytes > 0)
        memcpy(weft_tensor_data(to), weft_tensor_data(from), bytes);
    const weft_string *strings = weft_tensor_data(from);
    weft_status status = WEFT_OK;
    for (size_t i = 0; weft_tensor_type(from) == WEFT_STRING && i < bytes / sizeof *strings; i++)
        status = status ? status : weft_tensor_set_string(to, i, strings[i].data, strings[i].size);
    return status;
}

/* Python may keep it for longer than the call lends the tensor. */
static PyObject *copy_to_python(const weft_tensor *tensor) {
    weft_tensor *copy;
    if (!succeeded(weft_tensor_create(weft_tensor_type(tensor), weft_tensor_rank(tensor),
                                      weft_tensor_dims(tensor), &copy)))
        return NULL;
    PyObject *memory = memory_create(copy, NULL, true);
    if (memory && !succeeded(copy_elements(copy, tensor)))
        Py_CLEAR(memory);
    return memory;
}

static PyObject *type_to_python(const weft_tensor *tensor) {
    PyObject *shape = PyList_New(0);
    for (size_t axis = 0; shape && axis < weft_tensor_rank(tensor); axis++)
        list_append(&shape, PyLong_FromLongLong(weft_tensor_dims(tensor)[axis]));
    return shape ? Py_BuildValue("iN", (int)weft_tensor_type(tensor), shape) : NULL;
}

static weft_status declare_output(weft_call *call, size_t index, PyObject *item) {
    int type;
    PyObject *shape;
    int64_t dims[MOST_AXES];
    Py_ssize_t rank;
    if (!PyArg_ParseTuple(item, "iO!", &type, &PyTuple_Type, &shape) ||
        !read_dims(shape, dims, &rank))
        return WEFT_BAD_ARGUMENT;
    return weft_call_declare_output(call, index, (weft_type)type, (size_t)rank, dims);
}

/* The item's shape is padded, so that any declared rank may be read from it. */
static weft_status fill_output(weft_call *call, size_t index, PyObject *item) {
    const weft_tensor *given = is_memory(item) ? ((Memory *)item)->tensor : NULL;
    int64_t dims[MOST_AXES];
    for (size_t axis = 0; axis < MOST_AXES; axis++)
        dims[axis] = axis < weft_tensor_rank(given) ? weft_tensor_dims(given)[axis] : -1;
    weft_tensor *output;
    weft_status status = weft_call_output(call, index, dims, &output);
    if (status != WEFT_OK)
        return status;
    if (weft_tensor_type(output) == weft_tensor_type(given) &&
        weft_tensor_rank(output) == weft_tensor_rank(given))
        return copy_elements(output, given);
    char message[160];
    (void)snprintf(message, sizeof message,
                   "expected %s of rank %zu as output %zu, found %s of rank %zu",
                   weft_type_name(weft_tensor_type(output)), weft_tensor_rank(output), index,
                   weft_type_name(weft_tensor_type(given)), weft_tensor_rank(given));
    return weft_fail(WEFT_BAD_INPUT, message);
}

typedef struct {
    const char *method;
    PyObject *(*input_to_python)(const weft_tensor *input);
    weft_status (*take_output)(weft_call *call, size_t index, PyObject *item);
} Phase;

static PyObject *call_method(PyObject *operator, const weft_call * call, const Phase *phase) {
    PyObject *inputs = PyList_New(0), *attributes = inputs ? PyList_New(0) : NULL;
    for (size_t i = 0; attributes && inputs && i < weft_call_input_count(call); i++) {
        const weft_tensor *input = weft_call_input(call, i);
        list_append(&inputs, input ? phase->input_to_python(input) : Py_NewRef(Py_None));
    }
    for (size_t i = 0; attributes && inputs && weft_call_attribute_name(call, i); i++) {
        const char *name = weft_call_attribute_name(call, i);
        PyObject *value = copy_to_python(weft_call_attribute(call, name));
        list_append(&attributes, value ? Py_BuildValue("NN", name_to_python(name), value) : NULL);
    }
    PyObject *result = inputs && attributes
                           ? PyObject_CallMethod(operator, phase->method, "OOn", inputs, attributes,
                                                 (Py_ssize_t)weft_call_output_count(call))
                           : NULL;
    Py_XDECREF(inputs);
    Py_XDECREF(attributes);
    return result;
}

/* An exception that gets this far, such as KeyboardInterrupt, stays set for the run's caller. */
static weft_status call_python(PyObject *operator, weft_call * call, const Phase *phase) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyErr_Occurred() ? NULL : call_method(operator, call, phase);
    weft_status status = result ? WEFT_OK : WEFT_CANCELLED;
    if (result && !PyList_Check(result))
        status = weft_fail(WEFT_BAD_INPUT, PyBytes_AsString(result));
    for (Py_ssize_t i = 0; status == WEFT_OK && i < PyList_Size(result); i++)
        if (PyList_GetItem(result, i) != Py_None)
            status = phase->take_output(call, (size_t)i, PyList_GetItem(result, i));
    Py_XDECREF(result);
    PyGILState_Release(state);
    return status;
}

static weft_status infer(void *context, weft_call *call) {
    return call_python(context, call, &(Phase){"infer", type_to_python, declare_output});
}

static weft_status compute(void *context, weft_call *call) {
    return call_python(context, call, &(Phase){"compute", copy_to_python, fill_output});
}

static void release(void *context) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)context);
    PyGILState_Release(state);
}

static PyObject *model_with_operator(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const weft_model *model;
    PyObject *object;
    weft_operator definition = {sizeof definition, .infer = infer, .compute = compute,
                                .release = release};
    if (!PyArg_ParseTuple(arguments, "O&ssO", model_from_python, &model, &definition.domain,
                          &definition.name, &object))
        return NULL;
    definition.context = object;
    weft_model *derived;
    if (!succeeded(weft_model_with_operator(model, &definition, &derived)))
        return NULL;
    Py_INCREF(object);
    return model_to_python(derived);
}

PyMethodDef operator_functions[] = {
    {"model_with_operator", model_with_operator, METH_VARARGS},
    {NULL},
};
