/* The operator whose work the host does. */
#include "graph/host_call.h"
#include "graph/ops/common.h"

static bool infer_host_call(const Inference *in) {
    for (int i = 0; i < in->output_count; i++) {
        Type *result = &in->outputs[i];
        *result = in->attrs->host->results[i];
        for (Dim *dim = result->shape.dim; dim < result->shape.dim + result->shape.rank; dim++)
            *dim = *dim < 0 ? in->attrs->offset[-1 - *dim] : *dim;
    }
    return true;
}

const Descriptor host_call_descriptor = {
    .name = "host_call",
    .summary = "work on the host: on strings, or a user's operator",
    .input_count = ANY_COUNT,
    .output_count = ANY_COUNT,
    .flags = OP_IS_NOT_FROZEN,
    .fields = FIELDS(FIELD("do", FIELD_HOST_FUNCTION, host)),
    .infer = infer_host_call,
};
