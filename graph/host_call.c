/* A kernel knows its shapes when it starts, so a result with an open length takes two nodes. The
 * first runs the function and leaves the bytes in the table of strings, which all ranks share. It
 * gives a receipt: their id, and then the shape. The second redeems that, once the sizes are read.
 */
#include "graph/host_call.h"

#include <string.h>

/* ---- For kernels ---- */

void *host_allocate(HostFrame *frame, size_t count, size_t size) {
    void *memory = arena_array(frame->scratch, count, size);
    if (!memory)
        (void)FAIL_MEMORY(frame->error);
    return memory;
}

static bool spend_on_strings(HostFrame *frame, size_t bytes) {
    frame->strings->made_bytes += bytes;
    return frame->strings->made_bytes <= MOST_MADE_STRING_BYTES ||
           FAIL(frame->error, STATUS_UNSUPPORTED,
                "the strings that one run makes pass the limit of %d MiB",
                MOST_MADE_STRING_BYTES >> 20);
}

bool host_shape_output(HostFrame *frame, int index, const Shape *shape) {
    Tensor *output = &frame->outputs[index];
    bool fits = shape->rank == output->shape.rank, is_open = false;
    for (int axis = 0; fits && axis < shape->rank; axis++) {
        Dim dim = output->shape.dim[axis];
        is_open |= dim == OPEN_LENGTH;
        fits = shape->dim[axis] >= 0 && (dim == OPEN_LENGTH || dim == shape->dim[axis]);
    }
    if (!fits)
        return FAIL(frame->error, STATUS_BAD_INPUT, "expected output %d of shape %s, found %s",
                    index, shape_text(&output->shape).text, shape_text(shape).text);
    if (!is_open)
        return true;
    if (!shape_check(shape, frame->error) ||
        (output->dtype == DTYPE_STRING &&
         !spend_on_strings(frame, (size_t)shape_elements(shape) * sizeof(StringId))))
        return false;
    output->data = host_allocate(frame, (size_t)shape_elements(shape), dtype_size(output->dtype));
    if (output->data)
        output->shape = *shape;
    return output->data != NULL;
}

bool host_string(HostFrame *frame, const Tensor *tensor, int64_t index, String *string) {
    return strings_find(frame->strings, ((const StringId *)tensor->data)[index], string,
                        frame->error);
}

bool host_set_string(HostFrame *frame, const Tensor *tensor, int64_t index, String string) {
    int count = frame->strings->count;
    return strings_add(frame->strings, string, (StringId *)tensor->data + index, frame->error) &&
           (frame->strings->count == count ||
            spend_on_strings(frame, string.size + sizeof(StringEntry)));
}

/* ---- Open results ---- */

static bool is_open(const Type *type) {
    for (int axis = 0; axis < type->shape.rank; axis++)
        if (type->shape.dim[axis] == OPEN_LENGTH)
            return true;
    return false;
}

static bool write_receipt(HostFrame *frame, int index, const Tensor *result) {
    if (!result->data)
        return FAIL(frame->error, STATUS_BAD_ARGUMENT, "output %d of shape %s was never made",
                    index, shape_text(&result->shape).text);
    StringId *receipt = frame->outputs[index].data;
    memcpy(receipt + 1, result->shape.dim, (size_t)result->shape.rank * sizeof(Dim));
    return strings_add(frame->strings, (String){result->data, tensor_bytes(result)}, receipt,
                       frame->error);
}

static bool run_for_receipts(const void *context, HostFrame *frame) {
    const HostFunction *function = context;
    HostFrame inner = *frame;
    inner.outputs = host_allocate(frame, (size_t)frame->output_count, sizeof(Tensor));
    for (int i = 0; inner.outputs && i < frame->output_count; i++) {
        const Type *type = &function->results[i];
        inner.outputs[i] = is_open(type) ? (Tensor){type->dtype, type->shape} : frame->outputs[i];
    }
    bool ok = inner.outputs && function->kernel(function->context, &inner);
    for (int i = 0; ok && i < frame->output_count; i++)
        ok = !is_open(&function->results[i]) || write_receipt(frame, i, &inner.outputs[i]);
    return ok;
}

static bool redeem(const void *context, HostFrame *frame) {
    (void)context;
    String bytes;
    if (!host_string(frame, frame->inputs, 0, &bytes))
        return false;
    if (bytes.size != tensor_bytes(frame->outputs))
        return FAIL(frame->error, STATUS_INTERNAL, "a result differs from its receipt");
    if (bytes.size > 0)
        memcpy(frame->outputs->data, bytes.data, bytes.size);
    return true;
}

static Value *b_redeem(Builder *b, Value *receipt, const Type *type) {
    Shape shape = type->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dim[axis] == OPEN_LENGTH)
            shape.dim[axis] = b_read_size(b, b_slice_axis(b, receipt, 0, 1 + axis, 1), true);
    return b_host_op(b, (HostFunction){"result", redeem}, type->dtype, shape, VALUES(receipt));
}

/* ---- Building ---- */

/* Moves the run-time sizes to attrs->offset. False if they are too many. */
static bool take_sizes(Shape *shape, Attrs *attrs) {
    for (int axis = 0; axis < shape->rank; axis++) {
        Dim dim = shape->dim[axis];
        if (dim_is_static(dim))
            continue;
        int at = 0;
        while (at < MAX_RANK && attrs->offset[at] != 0 && attrs->offset[at] != dim)
            at++;
        if (at == MAX_RANK)
            return false;
        attrs->offset[at] = dim;
        shape->dim[axis] = -1 - at;
    }
    return true;
}

Value **b_host_call(Builder *b, const HostFunction *function, Value *const *inputs,
                    int input_count) {
    int count = function->result_count;
    HostFunction *own = b_allocate(b, 2, sizeof *own);
    Type *types = b_allocate(b, 2 * (size_t)count, sizeof *types);
    Value **results = b_allocate(b, (size_t)count, sizeof *results);
    if (!own || !types || !results)
        return NULL;
    /* The first of each pair is the function as it was given, and the second the node's. */
    Type *given = types, *made = types + count;
    own[0] = own[1] = *function;
    own[0].results = given;
    own[1].results = made;
    Attrs attrs = {.host = &own[1]};
    for (int i = 0; i < count; i++) {
        given[i] = made[i] = function->results[i];
        if (!is_open(&given[i]) && take_sizes(&made[i].shape, &attrs))
            continue;
        for (int axis = 0; axis < given[i].shape.rank; axis++)
            if (!dim_is_static(given[i].shape.dim[axis]))
                given[i].shape.dim[axis] = OPEN_LENGTH;
        made[i] = (Type){.dtype = DTYPE_I64, .shape = SHAPE(1 + given[i].shape.rank)};
        own[1].kernel = run_for_receipts;
        own[1].context = &own[0];
    }
    Node *node = b_node(b, OP_HOST_CALL, &attrs, inputs, input_count);
    for (int i = 0; i < count && !b->failed; i++)
        results[i] =
            is_open(&given[i]) ? b_redeem(b, &node->outputs[i], &given[i]) : &node->outputs[i];
    return b->failed ? NULL : results;
}

Value *b_host_op(Builder *b, HostFunction function, DType dtype, Shape shape, Value *const *inputs,
                 int input_count) {
    Type result = {.dtype = dtype, .shape = shape};
    function.result_count = 1;
    function.results = &result;
    Value **results = b_host_call(b, &function, inputs, input_count);
    return results ? results[0] : b_fail_memory(b);
}
