/* DLPack's capsules. A consumer renames a capsule, and from then on owns the tensor in it. */
#include "native.h"

#include <dlpack/dlpack.h>

static const char versioned_name[] = "dltensor_versioned", unversioned_name[] = "dltensor";

static PyObject *from_dlpack(PyObject *Py_UNUSED(module), PyObject *capsule) {
    bool is_versioned = PyCapsule_IsValid(capsule, versioned_name);
    void *managed = PyCapsule_GetPointer(capsule, is_versioned ? versioned_name : unversioned_name);
    weft_tensor *tensor;
    if (!managed ||
        !succeeded(is_versioned ? weft_tensor_from_dlpack(managed, NULL, &tensor)
                                : weft_tensor_from_dlpack_unversioned(managed, NULL, &tensor)))
        return NULL;
    PyCapsule_SetName(capsule, is_versioned ? "used_dltensor_versioned" : "used_dltensor");
    /* What is written to a copy would be lost. */
    const uint64_t unwritable = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
    const struct DLManagedTensorVersioned *versioned = managed;
    return memory_create(tensor, NULL, !is_versioned || !(versioned->flags & unwritable));
}

/* The library's loan keeps the weft_tensor alive. This one also keeps what that wraps. */
typedef struct {
    union {
        struct DLManagedTensorVersioned versioned;
        struct DLManagedTensor unversioned;
    };
    struct DLManagedTensorVersioned *inner;
    PyObject *memory;
} Loan;

/* From any thread, perhaps after the interpreter has ended. */
static void end_loan(Loan *loan) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        loan->inner->deleter(loan->inner);
        Py_DECREF(loan->memory);
        PyGILState_Release(state);
    }
    free(loan);
}

static void delete_versioned(struct DLManagedTensorVersioned *managed) {
    end_loan(managed->manager_ctx);
}

static void delete_unversioned(struct DLManagedTensor *managed) {
    end_loan(managed->manager_ctx);
}

static void free_unless_consumed(PyObject *capsule) {
    const char *name = PyCapsule_GetName(capsule);
    if (name == versioned_name || name == unversioned_name)
        end_loan(PyCapsule_GetPointer(capsule, name));
}

static PyObject *to_dlpack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *object;
    int is_versioned;
    if (!PyArg_ParseTuple(arguments, "Op", &object, &is_versioned))
        return NULL;
    if (!is_memory(object))
        return PyErr_Format(PyExc_TypeError, "expected Memory, found %R", object);
    const Memory *memory = (Memory *)object;
    if (!memory->is_writable && !is_versioned)
        return PyErr_Format(PyExc_BufferError, "a read-only tensor needs DLPack 1.0 or later");
    struct DLManagedTensorVersioned *inner;
    if (!succeeded(weft_tensor_to_dlpack(memory->tensor, &inner)))
        return NULL;
    Loan *loan = malloc(sizeof *loan);
    if (!loan) {
        inner->deleter(inner);
        return PyErr_NoMemory();
    }
    *loan = (Loan){.inner = inner, .memory = Py_NewRef(object)};
    uint64_t flags = memory->is_writable ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY;
    if (is_versioned)
        loan->versioned = (struct DLManagedTensorVersioned){inner->version, loan, delete_versioned,
                                                            flags, inner->dl_tensor};
    else
        loan->unversioned = (struct DLManagedTensor){inner->dl_tensor, loan, delete_unversioned};
    PyObject *capsule =
        PyCapsule_New(loan, is_versioned ? versioned_name : unversioned_name, free_unless_consumed);
    if (!capsule)
        end_loan(loan);
    return capsule;
}

PyMethodDef dlpack_functions[] = {
    {"from_dlpack", from_dlpack, METH_O},
    {"to_dlpack", to_dlpack, METH_VARARGS},
    {NULL},
};
