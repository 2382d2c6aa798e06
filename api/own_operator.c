/* A user's own operator: a lowering that asks its `infer`, and a host call of its `compute`. */
#include "api/string_tensors.h"
#include "graph/host_call.h"
#include "onnx/operators.h"

#include <string.h>

/* What `infer` sees for the first run-time size among its inputs; the next is one less. It is so
 * low that a sum or a multiple stays negative too. */
enum { FIRST_UNKNOWN_LENGTH = -(1 << 24) };

enum { ABSENT = -1 };

typedef struct {
    AddedOperator added;
    weft_operator callbacks;
} OwnOperator;

/* One node that uses it. */
typedef struct {
    const OwnOperator *own;
    const SourceNode *source;
    int input_count, output_count;
    int *inputs, *outputs;   /* each one's position in the host call, or ABSENT */
    weft_tensor *attributes; /* of DTYPE_NONE where the kind is no tensor's */
} Use;

struct weft_call {
    const Use *use;
    weft_tensor *inputs; /* of DTYPE_NONE where absent */
    Type *declared;      /* in `infer` */
    HostFrame *frame;    /* in `compute`, as are the next two */
    weft_tensor *outputs;
};

static weft_tensor borrowed(Tensor tensor) {
    return (weft_tensor){tensor, .device = "cpu", .is_read_only = true};
}

/* ---- What the callbacks call ---- */

const char *weft_call_node_name(const weft_call *call) {
    return call ? call->use->source->name : "";
}

int64_t weft_call_opset(const weft_call *call) {
    return call ? call->use->source->opset : 0;
}

size_t weft_call_input_count(const weft_call *call) {
    return call ? (size_t)call->use->input_count : 0;
}

size_t weft_call_output_count(const weft_call *call) {
    return call ? (size_t)call->use->output_count : 0;
}

const weft_tensor *weft_call_input(const weft_call *call, size_t index) {
    bool is_there = index < weft_call_input_count(call) && call->use->inputs[index] != ABSENT;
    return is_there ? &call->inputs[index] : NULL;
}

const char *weft_call_attribute_name(const weft_call *call, size_t index) {
    const SourceNode *source = call ? call->use->source : NULL;
    return source && index < (size_t)source->attribute_count ? source->attributes[index].name
                                                             : NULL;
}

const weft_tensor *weft_call_attribute(const weft_call *call, const char *name) {
    for (size_t i = 0; name && weft_call_attribute_name(call, i); i++)
        if (strcmp(weft_call_attribute_name(call, i), name) == 0)
            return &call->use->attributes[i];
    return NULL;
}

static bool check_output(const weft_call *call, size_t index, bool is_due, const char *function,
                         const char *callback) {
    Error *error = thread_error();
    if (!is_due)
        return FAIL(error, STATUS_BAD_ARGUMENT, "%s is for the callback %s", function, callback);
    return index < weft_call_output_count(call) ||
           FAIL(error, STATUS_BAD_ARGUMENT, "%s: the node has %zu outputs, and so no output %zu",
                function, weft_call_output_count(call), index);
}

weft_status weft_call_declare_output(weft_call *call, size_t index, weft_type type, size_t rank,
                                     const int64_t *dims) {
    if (!GIVEN(call) || !check_output(call, index, call->declared, __func__, "infer") ||
        (rank > 0 && !GIVEN(dims)))
        return WEFT_BAD_ARGUMENT;
    if (!onnx_type_is_supported(type) || rank > MAX_RANK)
        return status_of(FAIL(thread_error(), STATUS_BAD_ARGUMENT,
                              "expected a weft_type and at most %d axes for output %zu, found type "
                              "%d with %zu",
                              MAX_RANK, index, (int)type, rank));
    Type *declared = &call->declared[index];
    *declared = (Type){.dtype = (DType)type, .shape.rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++)
        declared->shape.dim[axis] = dim_clamp(dims[axis]);
    return WEFT_OK;
}

static bool make_output(weft_call *call, size_t index, const int64_t *dims, Error *error) {
    HostFrame frame = *call->frame;
    frame.error = error;
    int position = call->use->outputs[index];
    if (position == ABSENT)
        return FAIL(error, STATUS_BAD_ARGUMENT, "infer has not declared output %zu", index);
    Shape shape = frame.outputs[position].shape;
    for (int axis = 0; dims && axis < shape.rank; axis++)
        shape.dim[axis] = dim_clamp(dims[axis]);
    if (!dims && !frame.outputs[position].data)
        return FAIL(error, STATUS_BAD_ARGUMENT,
                    "output %zu needs dims, since infer has left its shape open: %s", index,
                    shape_text(&shape).text);
    if (!host_shape_output(&frame, position, &shape))
        return false;
    if (call->outputs[index].tensor.data)
        return true;
    Tensor tensor = frame.outputs[position];
    if (tensor.dtype == DTYPE_STRING)
        tensor = (Tensor){DTYPE_STRING_VIEW, shape,
                          host_allocate(&frame, (size_t)shape_elements(&shape), sizeof(String))};
    call->outputs[index] = (weft_tensor){tensor, false, tensor_bytes(&tensor), .device = "cpu"};
    return tensor.data != NULL;
}

weft_status weft_call_output(weft_call *call, size_t index, const int64_t *dims,
                             weft_tensor **tensor) {
    if (!GIVEN(tensor))
        return WEFT_BAD_ARGUMENT;
    bool made = GIVEN(call) && check_output(call, index, call->frame, __func__, "compute") &&
                make_output(call, index, dims, thread_error());
    *tensor = made ? &call->outputs[index] : NULL;
    return status_of(made);
}

/* ---- Calling back ---- */

/* The thread's error may hold the failure of a later node, and is put back as it was. */
static bool call_back(weft_operator_callback callback, const char *name, weft_call *call,
                      Error *error) {
    Error *latest = thread_error(), before, after;
    before.status = latest->status;
    memcpy(before.message, latest->message, strlen(latest->message) + 1);
    error_clear(latest);
    weft_status status = callback(call->use->own->callbacks.context, call);
    if (status != WEFT_OK)
        after = *latest;
    latest->status = before.status;
    memcpy(latest->message, before.message, strlen(before.message) + 1);
    if (status == WEFT_OK)
        return true;
    /* The others would tell the session that its ranks have parted, or mean nothing. */
    bool is_usable = (status > WEFT_OK && status <= WEFT_TIMED_OUT) || status == WEFT_NOT_FINITE;
    return FAIL(error, is_usable ? (Status)status : STATUS_BAD_ARGUMENT, "its %s failed%s%s", name,
                *after.message ? ": " : "", after.message);
}

/* ---- Computing ---- */

static bool take_output(HostFrame *frame, const Tensor *given, int index, const Tensor *output) {
    if (!given->data)
        return FAIL(frame->error, STATUS_BAD_ARGUMENT,
                    "its compute has not asked for output %d with weft_call_output", index);
    int64_t count = shape_elements(&given->shape);
    for (int64_t i = 0; output->dtype == DTYPE_BOOL && i < count; i++)
        ((uint8_t *)output->data)[i] = ((const uint8_t *)output->data)[i] != 0;
    for (int64_t i = 0; output->dtype == DTYPE_STRING && i < count; i++)
        if (!host_set_string(frame, output, i, ((const String *)given->data)[i]))
            return false;
    return true;
}

static bool compute(const void *context, HostFrame *frame) {
    const Use *use = context;
    weft_tensor *tensors =
        host_allocate(frame, (size_t)use->input_count + (size_t)use->output_count, sizeof *tensors);
    if (!tensors)
        return false;
    weft_call call = {use, tensors, .frame = frame, .outputs = tensors + use->input_count};
    for (int i = 0; i < use->input_count; i++) {
        if (use->inputs[i] == ABSENT)
            continue;
        const Tensor *input = &frame->inputs[use->inputs[i]];
        tensors[i] = borrowed(*input);
        if (input->dtype == DTYPE_STRING &&
            !view_strings(frame->strings, input, frame->scratch, &tensors[i].tensor, frame->error))
            return false;
    }
    bool ok = call_back(use->own->callbacks.compute, "compute", &call, frame->error);
    for (int i = 0; ok && i < use->output_count; i++)
        ok = use->outputs[i] == ABSENT ||
             take_output(frame, &call.outputs[i].tensor, i, &frame->outputs[use->outputs[i]]);
    for (int i = 0; i < use->output_count; i++)
        arena_release(&call.outputs[i].characters);
    return ok;
}

/* ---- Lowering ---- */

static Tensor parameter_tensor(Lowering *l, const Parameter *parameter) {
    Tensor tensor = parameter->tensor;
    if (tensor.dtype == DTYPE_STRING)
        return (Tensor){DTYPE_STRING_VIEW, tensor.shape, (void *)parameter->strings};
    if (!tensor.data || (uintptr_t)tensor.data % dtype_size(tensor.dtype) == 0)
        return tensor;
    void *aligned = b_allocate(l->b, 1, tensor_bytes(&tensor));
    tensor.data = aligned ? memcpy(aligned, tensor.data, tensor_bytes(&tensor)) : NULL;
    return tensor;
}

static Tensor attribute_tensor(Lowering *l, const Attribute *attribute) {
    AttributeKind kind = attribute->kind;
    bool is_list = kind == ATTRIBUTE_INTS || kind == ATTRIBUTE_FLOATS || kind == ATTRIBUTE_STRINGS;
    Shape shape = is_list ? SHAPE(attribute->count) : (Shape){0};
    if (kind == ATTRIBUTE_INT || kind == ATTRIBUTE_INTS)
        return (Tensor){DTYPE_I64, shape, (void *)attribute->ints};
    if (kind == ATTRIBUTE_FLOAT || kind == ATTRIBUTE_FLOATS)
        return (Tensor){DTYPE_F32, shape, (void *)attribute->floats};
    if (kind == ATTRIBUTE_STRING || kind == ATTRIBUTE_STRINGS)
        return (Tensor){DTYPE_STRING_VIEW, shape, (void *)attribute->views};
    if (!REQUIRE_SUPPORT(l, kind == ATTRIBUTE_TENSOR,
                         "expected numbers, strings or a tensor as the attribute \"%s\" of a "
                         "user's operator",
                         attribute->name))
        return (Tensor){0};
    return parameter_tensor(l, attribute->tensor);
}

static Use *start_use(Lowering *l) {
    Builder *b = l->b;
    const SourceNode *source = l->node->attrs.source;
    Use *use = b_allocate(b, 1, sizeof *use);
    if (!use)
        return NULL;
    *use = (Use){(const OwnOperator *)l->row,
                 source,
                 l->input_count,
                 l->node->output_count,
                 b_allocate(b, (size_t)l->input_count, sizeof(int)),
                 b_allocate(b, (size_t)l->node->output_count, sizeof(int)),
                 b_allocate(b, (size_t)source->attribute_count, sizeof(weft_tensor))};
    for (int i = 0; i < source->attribute_count && !b->failed; i++)
        use->attributes[i] = borrowed(attribute_tensor(l, &source->attributes[i]));
    return b->failed ? NULL : use;
}

/* The distinct run-time sizes of a node's inputs. */
typedef struct {
    Dim *dims;
    int count;
} Unknowns;

static Tensor shown_to_infer(Lowering *l, Value *value, Unknowns *unknowns) {
    Tensor tensor = {dtype_of(value), shape_of(value)};
    if (tensor.dtype == DTYPE_STRING)
        tensor.dtype = DTYPE_STRING_VIEW;
    else if (value->frozen && shape_elements(&tensor.shape) <= MAX_BOUND_ELEMENTS)
        tensor.data = (void *)b_known(l->b, value);
    for (Dim *dim = tensor.shape.dim; dim < tensor.shape.dim + tensor.shape.rank; dim++) {
        if (dim_is_static(*dim))
            continue;
        int at = 0;
        while (at < unknowns->count && unknowns->dims[at] != *dim)
            at++;
        unknowns->dims[at] = *dim;
        unknowns->count += at == unknowns->count;
        *dim = FIRST_UNKNOWN_LENGTH - at;
    }
    return tensor;
}

static Type read_declaration(Type type, const Unknowns *unknowns) {
    for (Dim *dim = type.shape.dim; dim < type.shape.dim + type.shape.rank; dim++) {
        int64_t at = FIRST_UNKNOWN_LENGTH - *dim;
        if (*dim < 0)
            *dim = at >= 0 && at < unknowns->count ? unknowns->dims[at] : OPEN_LENGTH;
    }
    return type;
}

static Value *lower_own_operator(Lowering *l) {
    Builder *b = l->b;
    Use *use = start_use(l);
    size_t input_count = (size_t)l->input_count, output_count = (size_t)l->node->output_count;
    Value **inputs = b_allocate(b, input_count, sizeof *inputs);
    Unknowns unknowns = {b_allocate(b, input_count * MAX_RANK, sizeof(Dim))};
    weft_call call = {use, b_allocate(b, input_count, sizeof(weft_tensor)),
                      b_allocate(b, output_count, sizeof(Type))};
    if (!use || b->failed)
        return NULL;
    int present = 0;
    for (int i = 0; i < use->input_count; i++) {
        use->inputs[i] = has_input(l, i) ? present++ : ABSENT;
        if (!has_input(l, i))
            continue;
        inputs[present - 1] = input(l, i);
        call.inputs[i] = borrowed(shown_to_infer(l, inputs[present - 1], &unknowns));
    }
    b->failed = b->failed || !call_back(use->own->callbacks.infer, "infer", &call, b->error);
    HostFunction function = {use->source->op_type, compute, use, 0, call.declared};
    for (int i = 0; i < use->output_count; i++) {
        bool is_declared = call.declared[i].dtype != DTYPE_NONE;
        REQUIRE_AS(STATUS_BAD_ARGUMENT, l, is_declared || !wants_output(l, i),
                   "its infer has not declared output %d", i);
        use->outputs[i] = is_declared ? function.result_count++ : ABSENT;
        if (is_declared)
            call.declared[use->outputs[i]] = read_declaration(call.declared[i], &unknowns);
    }
    Value **results = function.result_count ? b_host_call(b, &function, inputs, present) : NULL;
    for (int i = 0; results && i < use->output_count; i++)
        if (use->outputs[i] != ABSENT)
            set_output(l, i, results[use->outputs[i]]);
    return NULL;
}

/* ---- Registering ---- */

static bool describe_operator(const weft_operator *given, Arena *arena, OwnOperator *own,
                              Error *error) {
    if (given->size < offsetof(weft_operator, release) + sizeof given->release || !given->name ||
        !*given->name || !given->infer || !given->compute)
        return FAIL(error, STATUS_BAD_ARGUMENT,
                    "an operator needs its size, sizeof(weft_operator), a name, and the callbacks "
                    "infer and compute");
    bool is_default = !given->domain || strcmp(given->domain, "ai.onnx") == 0;
    if (!is_default && strcmp(given->domain, "weft") == 0)
        return FAIL(error, STATUS_BAD_ARGUMENT, "the domain \"weft\" is weft's own");
    own->callbacks = *given;
    own->added.row = (Operator){arena_string(arena, given->name), 0, VARIADIC, lower_own_operator};
    own->added.domain = arena_string(arena, is_default ? "" : given->domain);
    return (own->added.row.name && own->added.domain) || FAIL_MEMORY(error);
}

weft_status weft_model_with_operator(const weft_model *model, const weft_operator *definition,
                                     weft_model **derived) {
    if (!GIVEN(derived))
        return WEFT_BAD_ARGUMENT;
    *derived = NULL;
    if (!GIVEN(model) || !GIVEN(definition))
        return WEFT_BAD_ARGUMENT;
    Error *error = thread_error();
    Unit *unit = unit_create(error);
    OwnOperator *own = unit ? ARENA_NEW(&unit->arena, OwnOperator, 1) : NULL;
    bool ok = own ? describe_operator(definition, &unit->arena, own, error) : FAIL_MEMORY(error);
    *derived = model_with_graph(model, unit, ok ? model->model->graph : NULL, true, error);
    if (!*derived || !own)
        return status_of(false);
    own->added.next = model->model->added_operators;
    (*derived)->model->added_operators = &own->added;
    (*derived)->release = definition->release;
    (*derived)->context = definition->context;
    return WEFT_OK;
}
