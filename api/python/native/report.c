/* Reports as dicts, whose rows are tuples in the order of the fields in _report.py. */
#include "native.h"

static PyObject *differences(const weft_report *report) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < weft_report_difference_count(report); i++) {
        const weft_difference *row = weft_report_difference(report, i);
        list_append(&list,
                    Py_BuildValue("NNNLdddNN", name_to_python(row->name),
                                  name_to_python(row->name_in_b), name_to_python(row->remark),
                                  (long long)row->elements, row->snr_db, row->largest_error,
                                  row->top_class_agreement, PyBool_FromLong(row->is_output),
                                  PyBool_FromLong(row->diverges)));
    }
    return list;
}

static PyObject *harms(const weft_report *report) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < weft_report_layer_harm_count(report); i++) {
        const weft_layer_harm *row = weft_report_layer_harm(report, i);
        list_append(&list, Py_BuildValue("NNNdN", name_to_python(row->name),
                                         name_to_python(row->op_type), name_to_python(row->tensor),
                                         row->snr_db, PyBool_FromLong(row->kept_float)));
    }
    return list;
}

static PyObject *names(const char *const *items, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        list_append(&list, name_to_python(items[i]));
    return list;
}

static PyObject *timings(const weft_report *report, weft_grouping by) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < weft_report_timing_count(report, by); i++) {
        const weft_timing *row = weft_report_timing(report, by, i);
        list_append(&list, Py_BuildValue("NNNNNdddLN", name_to_python(row->name),
                                         name_to_python(row->op_type), name_to_python(row->kernel),
                                         names(row->fused_names, row->fused_count),
                                         names(row->fused_types, row->fused_count), row->ms,
                                         row->share, row->flops, (long long)row->steps,
                                         PyBool_FromLong(row->is_added)));
    }
    return list;
}

static PyObject *first_nan(const weft_report *report) {
    const weft_nan *found = weft_report_nan(report);
    if (!found)
        return Py_NewRef(Py_None);
    PyObject *position = found->position ? PyList_New(0) : Py_NewRef(Py_None);
    for (size_t axis = 0; position && found->position && axis < found->rank; axis++)
        list_append(&position, PyLong_FromLongLong(found->position[axis]));
    return Py_BuildValue("NNNNLNNN", name_to_python(found->message), name_to_python(found->node),
                         name_to_python(found->op_type), name_to_python(found->tensor),
                         (long long)found->count, position, PyBool_FromLong(found->inputs_have_nan),
                         PyBool_FromLong(found->inputs_have_infinity));
}

static PyObject *report_to_python(const weft_report *report) {
    char *text;
    weft_status status = weft_report_notes(report, &text);
    PyObject *notes = text_to_python(status, text);
    if (!notes)
        return NULL;
    bool has_trace = weft_report_trace(report, &text) == WEFT_OK;
    return Py_BuildValue("{sNsNsNsNsNsNsNsN}", "notes", notes, "trace",
                         has_trace ? text_to_python(WEFT_OK, text) : Py_NewRef(Py_None), "tensors",
                         differences(report), "layers", harms(report), "nodes",
                         timings(report, WEFT_BY_NODE), "op_types",
                         timings(report, WEFT_BY_OP_TYPE), "devices",
                         timings(report, WEFT_BY_DEVICE), "nan", first_nan(report));
}

PyObject *findings_to_python(bool found, weft_model *model, weft_report *report) {
    PyObject *facts = found ? report_to_python(report) : NULL;
    weft_report_free(report);
    if (facts)
        return model ? Py_BuildValue("NN", model_to_python(model), facts) : facts;
    weft_model_free(model);
    return NULL;
}
