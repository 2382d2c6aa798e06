/* Tensors to and from DLPack, over the same memory. */
#include "api/handles.h"

#include <dlpack/dlpack.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* The header of DLPack 1.0 lacks these codes. */
enum { E4M3FN = 10, E4M3FNUZ, E5M2, E5M2FNUZ, E8M0FNU };

static const struct {
    weft_type type;
    int code;
} type_codes[] = {
    {WEFT_FLOAT16, kDLFloat},
    {WEFT_FLOAT32, kDLFloat},
    {WEFT_FLOAT64, kDLFloat},
    {WEFT_BFLOAT16, kDLBfloat},
    {WEFT_BOOL, kDLBool},
    {WEFT_INT8, kDLInt},
    {WEFT_INT16, kDLInt},
    {WEFT_INT32, kDLInt},
    {WEFT_INT64, kDLInt},
    {WEFT_UINT8, kDLUInt},
    {WEFT_UINT16, kDLUInt},
    {WEFT_UINT32, kDLUInt},
    {WEFT_UINT64, kDLUInt},
    {WEFT_FLOAT8E4M3FN, E4M3FN},
    {WEFT_FLOAT8E4M3FNUZ, E4M3FNUZ},
    {WEFT_FLOAT8E5M2, E5M2},
    {WEFT_FLOAT8E5M2FNUZ, E5M2FNUZ},
    {WEFT_FLOAT8E8M0, E8M0FNU},
};

static DLDataType dlpack_type(int row) {
    size_t bits = CHAR_BIT * weft_type_size(type_codes[row].type);
    return (DLDataType){(uint8_t)type_codes[row].code, (uint8_t)bits, 1};
}

/* ---- From DLPack ---- */

static bool read_type(DLDataType given, weft_type *type, Error *error) {
    for (int row = 0; row < COUNT_OF(type_codes); row++) {
        DLDataType own = dlpack_type(row);
        *type = type_codes[row].type;
        if (given.code == own.code && given.bits == own.bits && given.lanes == own.lanes)
            return true;
    }
    return FAIL(error, STATUS_UNSUPPORTED,
                "expected a DLPack tensor of floats, integers or bools, found type code %d with %d "
                "bits and %d lane%s",
                given.code, given.bits, given.lanes, given.lanes == 1 ? "" : "s");
}

/* The stride of an axis of length 1, or of an empty tensor, leads to no element. */
static bool check_strides(const Shape *shape, const int64_t *strides, Error *error) {
    if (!strides || shape_elements(shape) == 0)
        return true;
    int64_t dense = 1;
    for (int axis = shape->rank - 1; axis >= 0; dense *= shape->dim[axis--])
        if (shape->dim[axis] > 1 && strides[axis] != dense)
            return FAIL(error, STATUS_BAD_INPUT,
                        "a DLPack tensor of shape %s is not dense and row-major: expected the "
                        "stride %" PRId64 " for axis %d, found %" PRId64 "; make a contiguous copy",
                        shape_text(shape).text, dense, axis, strides[axis]);
    return true;
}

static bool wrap(const DLTensor *given, void *stream, weft_tensor **tensor, Error *error) {
    DLDeviceType kind = given->device.device_type;
    if (kind != kDLCPU && kind != kDLCUDAHost && kind != kDLCUDA)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "expected a DLPack tensor on the CPU or a CUDA device, found device type %d",
                    (int)kind);
    if (given->ndim < 0)
        return FAIL(error, STATUS_BAD_ARGUMENT, "a DLPack tensor has %d axes", given->ndim);
    char device[sizeof "cuda:-2147483648"] = "cpu";
    if (kind == kDLCUDA)
        (void)snprintf(device, sizeof device, "cuda:%d", given->device.device_id);
    char *data = given->data ? (char *)given->data + given->byte_offset : NULL;
    weft_type type;
    if (!read_type(given->dtype, &type, error) ||
        weft_tensor_wrap_device(type, (size_t)given->ndim, given->shape, data, device,
                                kind == kDLCUDA ? stream : NULL, tensor) != WEFT_OK)
        return false;
    if (check_strides(&(*tensor)->tensor.shape, given->strides, error))
        return true;
    weft_tensor_free(*tensor);
    *tensor = NULL;
    return false;
}

static void release_versioned(void *owner) {
    struct DLManagedTensorVersioned *managed = owner;
    if (managed->deleter)
        managed->deleter(managed);
}

static void release_unversioned(void *owner) {
    struct DLManagedTensor *managed = owner;
    if (managed->deleter)
        managed->deleter(managed);
}

weft_status weft_tensor_from_dlpack(struct DLManagedTensorVersioned *managed, void *stream,
                                    weft_tensor **tensor) {
    Error *error = thread_error();
    if (!GIVEN(tensor))
        return WEFT_BAD_ARGUMENT;
    *tensor = NULL;
    if (!GIVEN(managed))
        return WEFT_BAD_ARGUMENT;
    if (managed->version.major != DLPACK_MAJOR_VERSION)
        return status_of(FAIL(error, STATUS_UNSUPPORTED, "expected DLPack %d, found %u.%u",
                              DLPACK_MAJOR_VERSION, managed->version.major,
                              managed->version.minor));
    if (!wrap(&managed->dl_tensor, stream, tensor, error))
        return status_of(false);
    (*tensor)->is_read_only = managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
    (*tensor)->release = release_versioned;
    (*tensor)->owner = managed;
    return WEFT_OK;
}

weft_status weft_tensor_from_dlpack_unversioned(struct DLManagedTensor *managed, void *stream,
                                                weft_tensor **tensor) {
    if (!GIVEN(tensor))
        return WEFT_BAD_ARGUMENT;
    *tensor = NULL;
    if (!GIVEN(managed) || !wrap(&managed->dl_tensor, stream, tensor, thread_error()))
        return status_of(false);
    (*tensor)->release = release_unversioned;
    (*tensor)->owner = managed;
    return WEFT_OK;
}

/* ---- To DLPack ---- */

/* It has a shape of its own, since the tensor takes another whenever it is an output. */
typedef struct {
    union {
        struct DLManagedTensorVersioned versioned;
        struct DLManagedTensor unversioned;
    };
    weft_tensor *tensor;
    int64_t dims[MAX_RANK], strides[MAX_RANK];
} Loan;

static Loan *lend(const weft_tensor *tensor, DLTensor *view, Error *error) {
    const Tensor *own = &tensor->tensor;
    if (!own->data && tensor_bytes(own) > 0) {
        error_set(error, STATUS_BAD_ARGUMENT, "a tensor that is only a shape has no DLPack form");
        return NULL;
    }
    int row = 0;
    while (row < COUNT_OF(type_codes) && type_codes[row].type != weft_tensor_type(tensor))
        row++;
    if (row == COUNT_OF(type_codes)) {
        error_set(error, STATUS_UNSUPPORTED, "a tensor of %s has no DLPack form",
                  dtype_name(own->dtype));
        return NULL;
    }
    Loan *loan = calloc(1, sizeof *loan);
    if (!loan) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    loan->tensor = tensor_retain(tensor);
    int64_t stride = 1;
    for (int axis = own->shape.rank - 1; axis >= 0; axis--) {
        loan->dims[axis] = own->shape.dim[axis];
        loan->strides[axis] = stride;
        stride *= max_int(own->shape.dim[axis], 1);
    }
    *view = (DLTensor){
        .data = tensor_bytes(own) > 0 ? own->data : NULL,
        .device = {tensor->is_on_gpu ? kDLCUDA : kDLCPU, tensor->is_on_gpu ? tensor->gpu : 0},
        .ndim = own->shape.rank,
        .dtype = dlpack_type(row),
        .shape = loan->dims,
        .strides = loan->strides,
    };
    return loan;
}

static void end_loan(Loan *loan) {
    weft_tensor_free(loan->tensor);
    free(loan);
}

static void delete_versioned(struct DLManagedTensorVersioned *managed) {
    if (managed)
        end_loan(managed->manager_ctx);
}

static void delete_unversioned(struct DLManagedTensor *managed) {
    if (managed)
        end_loan(managed->manager_ctx);
}

weft_status weft_tensor_to_dlpack(const weft_tensor *tensor,
                                  struct DLManagedTensorVersioned **managed) {
    if (!GIVEN(managed))
        return WEFT_BAD_ARGUMENT;
    *managed = NULL;
    DLTensor view;
    Loan *loan = GIVEN(tensor) ? lend(tensor, &view, thread_error()) : NULL;
    if (!loan)
        return status_of(false);
    loan->versioned = (struct DLManagedTensorVersioned){
        .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
        .manager_ctx = loan,
        .deleter = delete_versioned,
        .flags = tensor->is_read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
        .dl_tensor = view,
    };
    *managed = &loan->versioned;
    return WEFT_OK;
}

weft_status weft_tensor_to_dlpack_unversioned(const weft_tensor *tensor,
                                              struct DLManagedTensor **managed) {
    Error *error = thread_error();
    if (!GIVEN(managed))
        return WEFT_BAD_ARGUMENT;
    *managed = NULL;
    if (!GIVEN(tensor))
        return WEFT_BAD_ARGUMENT;
    if (tensor->is_read_only)
        return status_of(FAIL(error, STATUS_BAD_ARGUMENT,
                              "the tensor is read-only, which only a versioned DLPack tensor can "
                              "say"));
    DLTensor view;
    Loan *loan = lend(tensor, &view, error);
    if (!loan)
        return status_of(false);
    loan->unversioned = (struct DLManagedTensor){view, loan, delete_unversioned};
    *managed = &loan->unversioned;
    return WEFT_OK;
}
