/* What the builder can know of a value before a run: its elements if it is frozen, or, for shape
 * arithmetic, its elements as dimensions. */
#include "graph/builder.h"

#include <stdlib.h>
#include <string.h>

/* The arena never gives memory back, and nothing that decides a shape is anywhere near this. */
enum { LARGEST_KNOWN_BYTES = 1 << 28 };

/* For all of them together. What follows from weights, as when the quantizer asks for each one cast
 * and transposed, may take a multiple of those besides. */
enum { ALL_KNOWN_BYTES = 1 << 29, KNOWN_BYTES_PER_WEIGHT_BYTE = 32 };

static void *allocate_elements(Builder *b, const Value *value) {
    size_t bytes = type_bytes(&value->type);
    if (bytes > LARGEST_KNOWN_BYTES) {
        b_fail(b, STATUS_UNSUPPORTED,
               "a shape depends on a constant of %zu bytes; the limit for that is %d", bytes,
               LARGEST_KNOWN_BYTES);
        return NULL;
    }
    Unit *unit = b->unit;
    if (value->node->op == OP_PARAMETER)
        unit->known_parameter_bytes += bytes;
    size_t limit = ALL_KNOWN_BYTES + KNOWN_BYTES_PER_WEIGHT_BYTE * unit->known_parameter_bytes;
    if (unit->known_bytes + bytes > limit) {
        b_fail(b, STATUS_UNSUPPORTED,
               "the constants that must be computed in advance pass the limit of %zu MiB",
               limit >> 20);
        return NULL;
    }
    unit->known_bytes += bytes;
    return b_allocate(b, bytes, 1);
}

/* Computes a node whose inputs are known. */
static void evaluate(Builder *b, Node *node) {
    const void **inputs = b_allocate(b, (size_t)node->input_count, sizeof(void *));
    void **outputs = b_allocate(b, (size_t)node->output_count, sizeof(void *));
    if (!inputs || !outputs)
        return;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? node->inputs[i]->data : NULL;
    if (node->op == OP_RESHAPE) {
        node->outputs[0].data = inputs[0];
        return;
    }
    for (int i = 0; i < node->output_count; i++)
        outputs[i] = allocate_elements(b, &node->outputs[i]);
    const Evaluator *evaluator = &b->unit->evaluator;
    size_t bytes = type_bytes(&node->outputs[0].type);
    b->failed = b->failed || !unit_goes_on(b->unit, b->error);
    if (b->failed)
        return;
    if (bytes > 0 && node->op == OP_PARAMETER)
        memcpy(outputs[0], node->attrs.parameter->tensor.data, bytes);
    else if (bytes > 0 && !evaluator->run)
        b_fail(b, STATUS_INTERNAL, "there is no evaluator for constants");
    else if (bytes > 0 && !evaluator->run(evaluator->context, node, inputs, outputs, b->error))
        b->failed = true;
    for (int i = 0; i < node->output_count && !b->failed; i++)
        node->outputs[i].data = outputs[i];
}

const void *b_known(Builder *b, Value *value) {
    if (b->failed || !value->frozen)
        return NULL;
    /* An explicit stack, since a chain of constants may be as long as the model. */
    Arena scratch = {0};
    Value **stack = NULL;
    int depth = 0;
    int capacity = 0;
    for (Value *top = value; !value->data && !b->failed;) {
        Value *missing = NULL;
        for (int i = 0; i < top->node->input_count && !missing; i++)
            if (top->node->inputs[i] && !top->node->inputs[i]->data)
                missing = top->node->inputs[i];
        if (!missing) {
            evaluate(b, top->node);
            top = depth > 0 ? stack[--depth] : value;
        } else if (arena_grow(&scratch, &stack, depth, &capacity, sizeof(Value *))) {
            stack[depth++] = top;
            top = missing;
        } else {
            b_fail_memory(b);
        }
    }
    arena_release(&scratch);
    return b->failed ? NULL : value->data;
}

/* Stands for an element that depends on data. No real size has so high an index. */
#define UNTRACED (-DIM_LIMIT - 1)

Dim b_read_size(Builder *b, Value *value, bool natural) {
    Dim *leaf = b_allocate(b, 1, sizeof *leaf);
    if (!leaf)
        return 0;
    if (value->dims && shape_elements(&value->type.shape) == 1 && value->dims[0] != UNTRACED)
        return value->dims[0];
    *leaf = dim_leaf(b->sizes, natural);
    b_node(b, OP_READ_SIZE, &(Attrs){.offset = {*leaf}}, VALUES(b_cast(b, value, DTYPE_I64)));
    if (b->failed)
        return 0;
    value->dims = leaf;
    return *leaf;
}

/* ---- Tracing shape arithmetic ---- */

/* Shape arithmetic is short and its tensors are small. Past these a size is read at run time. */
enum { MAX_TRACE_DEPTH = 48, MAX_TRACED_ELEMENTS = 64 };

static const Dim *trace(Builder *b, Value *value, int depth);

static Dim trace_equal(const Sizes *sizes, Dim x, Dim y) {
    if (x == y || (dim_is_static(x) && dim_is_static(y)))
        return x == y;
    bool apart = (dim_is_natural(sizes, x) && dim_is_static(y) && y < 0) ||
                 (dim_is_natural(sizes, y) && dim_is_static(x) && x < 0);
    return apart ? 0 : UNTRACED;
}

static Dim trace_less(Sizes *sizes, Dim x, Dim y) {
    if (dim_is_natural(sizes, dim_subtract(sizes, x, y)))
        return 0;
    return dim_is_natural(sizes, dim_subtract(sizes, y, dim_add(sizes, x, 1))) ? 1 : UNTRACED;
}

static Dim trace_function(Sizes *sizes, const Instruction *instruction, const Dim *x) {
    if (instruction->fn == FN_WHERE)
        return dim_is_static(x[0]) ? x[x[0] ? 1 : 2] : UNTRACED;
    if (x[0] == UNTRACED || x[1] == UNTRACED)
        return UNTRACED;
    bool wide = instruction->dtype == DTYPE_I64 || instruction->dtype == DTYPE_I32;
    bool naturals = dim_is_natural(sizes, x[0]) && dim_is_natural(sizes, x[1]);
    switch (instruction->fn) {
    case FN_EQUAL:
        return trace_equal(sizes, x[0], x[1]);
    case FN_LESS:
        return trace_less(sizes, x[0], x[1]);
    case FN_NOT:
        return instruction->dtype == DTYPE_BOOL && dim_is_static(x[0]) ? !x[0] : UNTRACED;
    case FN_CAST:
        if (instruction->dtype == DTYPE_BOOL && dim_is_static(x[0]))
            return x[0] != 0;
        return wide ? x[0] : UNTRACED;
    default:
        break;
    }
    switch (wide ? instruction->fn : FN_NONE) {
    case FN_ADD:
        return dim_add(sizes, x[0], x[1]);
    case FN_SUB:
        return dim_subtract(sizes, x[0], x[1]);
    case FN_MUL:
        return dim_multiply(sizes, x[0], x[1]);
    case FN_DIV:
        return naturals ? dim_divide(sizes, x[0], x[1]) : UNTRACED;
    case FN_MIN:
        return dim_min(sizes, x[0], x[1]);
    case FN_MAX:
        return dim_max(sizes, x[0], x[1]);
    default:
        return UNTRACED;
    }
}

/* The element of an operand, which has one or as many as the result, for the result's `index`. */
static Dim trace_operand(Builder *b, Value *operand, int64_t index, int64_t count, int depth) {
    const Dim *dims = trace(b, operand, depth);
    int64_t own = dims ? shape_elements(&operand->type.shape) : 0;
    return dims && (own == 1 || own == count) ? dims[own == 1 ? 0 : index] : UNTRACED;
}

static Dim trace_element_of(Builder *b, Value *value, int64_t index, int depth) {
    const Dim *dims = trace(b, value, depth);
    int64_t count = dims ? shape_elements(&value->type.shape) : 0;
    return dims && index >= -count && index < count ? dims[index < 0 ? index + count : index]
                                                    : UNTRACED;
}

static Dim trace_concat(Builder *b, const Node *node, int64_t index, int depth) {
    if (shape_span(&node->outputs[0].type.shape, 0, node->attrs.axis) != 1)
        return UNTRACED;
    for (int i = 0; i < node->input_count && shape_is_static(&node->inputs[i]->type.shape); i++) {
        int64_t count = shape_elements(&node->inputs[i]->type.shape);
        if (index < count)
            return trace_element_of(b, node->inputs[i], index, depth);
        index -= count;
    }
    return UNTRACED;
}

static Dim trace_reduce(Builder *b, const Node *node, int depth) {
    const Dim *dims = trace(b, node->inputs[0], depth);
    if (!dims || node->attrs.combine == COMBINE_COUNT)
        return UNTRACED;
    static const Fn steps[] = {[COMBINE_SUM] = FN_ADD,
                               [COMBINE_PRODUCT] = FN_MUL,
                               [COMBINE_MIN] = FN_MIN,
                               [COMBINE_MAX] = FN_MAX};
    Instruction step = {steps[node->attrs.combine], dtype_of(node->outputs)};
    int64_t count = shape_elements(&node->inputs[0]->type.shape);
    Dim total = count > 0 ? dims[0] : UNTRACED;
    for (int64_t i = 1; i < count; i++)
        total = trace_function(b->sizes, &step, (Dim[]){total, dims[i], 0});
    return total;
}

static Dim trace_element(Builder *b, const Node *node, int64_t index, int64_t count, int depth) {
    Dim operands[MAX_FN_ARGUMENTS] = {0};
    switch (node->op) {
    case OP_SIZES:
        return node->attrs.offset[index];
    case OP_RESHAPE:
    case OP_BROADCAST:
        return trace_operand(b, node->inputs[0], index, count, depth);
    case OP_CONCAT:
        return trace_concat(b, node, index, depth);
    case OP_REDUCE:
        return count == 1 ? trace_reduce(b, node, depth) : UNTRACED;
    case OP_SLICE:
        if (rank_of(node->outputs) != 1 || !dim_is_static(node->attrs.offset[0]))
            return UNTRACED;
        index = dim_multiply(b->sizes, index, node->attrs.step[0]) + node->attrs.offset[0];
        return trace_element_of(b, node->inputs[0], index, depth);
    case OP_GATHER:
        if (rank_of(node->inputs[0]) != 1 || dim_of(node->inputs[1], -1) != 1)
            return UNTRACED;
        index = trace_element_of(b, node->inputs[1], index, depth);
        return trace_element_of(b, node->inputs[0], index, depth);
    case OP_MAP:
        if (node->attrs.program.length != 1)
            return UNTRACED;
        for (int i = 0; i < fn_info(node->attrs.program.code->fn)->arguments; i++) {
            Value *operand = node->inputs[node->attrs.program.code->argument[i]];
            operands[i] = trace_operand(b, operand, index, count, depth);
        }
        return trace_function(b->sizes, node->attrs.program.code, operands);
    default:
        return UNTRACED;
    }
}

static void known_dims(Builder *b, Value *value, Dim *dims, int64_t count) {
    const void *data = b_known(b, value);
    for (int64_t i = 0; i < count; i++) {
        int64_t number = data ? element_get(dtype_of(value), data, i).integer : 0;
        dims[i] = dtype_of(value) == DTYPE_U64 && number < 0 ? DIM_LIMIT : dim_clamp(number);
    }
}

static bool holds_dims(const Value *value) {
    return dtype_is(dtype_of(value), FAMILY_INTEGER | FAMILY_BOOL) &&
           shape_is_static(&value->type.shape);
}

/* The value's elements, of which some may be UNTRACED; or null. */
static const Dim *trace(Builder *b, Value *value, int depth) {
    if (value->dims || !holds_dims(value) || depth > MAX_TRACE_DEPTH)
        return value->dims;
    int64_t count = shape_elements(&value->type.shape);
    Dim *dims = count <= MAX_TRACED_ELEMENTS ? b_allocate(b, (size_t)count, sizeof *dims) : NULL;
    if (!dims)
        return NULL;
    if (value->frozen)
        known_dims(b, value, dims, count);
    for (int64_t i = 0; i < count && !value->frozen; i++)
        dims[i] = trace_element(b, value->node, i, count, depth + 1);
    value->dims = dims;
    return dims;
}

bool b_traces(Builder *b, Value *value, Dim *dims, int capacity) {
    const Dim *traced = b->failed ? NULL : trace(b, value, 0);
    int64_t count = traced ? shape_elements(&value->type.shape) : 0;
    if (!traced || count > capacity)
        return false;
    for (int64_t i = 0; i < count; i++) {
        if (traced[i] == UNTRACED)
            return false;
        dims[i] = traced[i];
    }
    return true;
}

int b_dims(Builder *b, Value *value, Dim *dims, int capacity) {
    const Type *type = &value->type;
    if (!holds_dims(value) || shape_elements(&type->shape) > capacity) {
        b_fail(b, shape_is_static(&type->shape) ? STATUS_BAD_MODEL : STATUS_UNSUPPORTED,
               "expected a fixed number of integers, at most %d, but found %s %s", capacity,
               dtype_name(type->dtype), shape_text(&type->shape).text);
        return 0;
    }
    int count = (int)shape_elements(&type->shape);
    if (value->frozen) {
        known_dims(b, value, dims, count);
        return b->failed ? 0 : count;
    }
    const Dim *traced = trace(b, value, 0);
    Dim *settled = b_allocate(b, (size_t)count, sizeof *settled);
    for (int i = 0; settled && i < count; i++) {
        settled[i] = traced ? traced[i] : UNTRACED;
        if (settled[i] == UNTRACED) {
            Value *element = b_slice_axis(b, b_reshape(b, value, SHAPE(count)), 0, i, 1);
            settled[i] = b_read_size(b, element, false);
        }
        dims[i] = settled[i];
    }
    if (b->failed)
        return 0;
    value->dims = settled;
    return count;
}
