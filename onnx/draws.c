#include "onnx/draws.h"

#include "graph/descriptor.h"
#include "onnx/formulas.h"
#include "onnx/subgraph.h"

#include <math.h>
#include <string.h>

/* The generator is SplitMix64 (Steele, Lea and Flood, 2014), whose nth state is a product. */
static const uint64_t increment = 0x9E3779B97F4A7C15U;
static const uint64_t multipliers[] = {0xBF58476D1CE4E5B9U, 0x94D049BB133111EBU};
static const int shifts[] = {30, 27, 31};

static Value *word(Builder *b, uint64_t bits) {
    return b_constant(b, DTYPE_U64, (Shape){0}, &bits);
}

static Value *scrambled(Builder *b, Value *state) {
    for (int i = 0; i < COUNT_OF(shifts); i++) {
        state = b_binary(b, FN_XOR, state, b_with(b, FN_SHIFT_RIGHT, state, shifts[i]));
        if (i < COUNT_OF(multipliers))
            state = b_multiply(b, state, word(b, multipliers[i]));
    }
    return state;
}

static Value *advanced(Builder *b, Value *state, Value *steps) {
    return b_add(b, state, b_multiply(b, b_cast(b, steps, DTYPE_U64), word(b, increment)));
}

Value *b_stirred(Builder *b, Value *state, Value *number) {
    return scrambled(b, advanced(b, state ? state : word(b, increment), number));
}

/* A node without a seed is known by its first output, whose name lasts through quantization and
 * taps. Dropout's seed is an integer, and the others' a float. */
Value *node_state(Lowering *l) {
    Hash hash = {0};
    if (has_attribute(l, "seed")) {
        bool is_dropout = strcmp(l->node->attrs.source->op_type, "Dropout") == 0;
        double seed =
            is_dropout ? (double)int_attribute(l, "seed", 0) : float_attribute(l, "seed", 0);
        hash_bytes(&hash, &seed, sizeof seed);
    } else if (l->node->output_count > 0 && l->node->outputs->name) {
        hash_bytes(&hash, l->node->outputs->name, strlen(l->node->outputs->name));
    }
    Value *state = b_stirred(l->b, NULL, l->frame->key ? l->frame->key : b_index(l->b, 0));
    return b_stirred(l->b, state, word(l->b, hash.low));
}

/* The axes are added to the state one by one, so that no large tensor is frozen. */
Value *b_uniform(Builder *b, Value *state, Shape shape, DType dtype) {
    int bits = dtype == DTYPE_F64 ? 53 : dtype == DTYPE_F16 ? 11 : dtype == DTYPE_BF16 ? 8 : 24;
    for (int axis = 0; axis < shape.rank; axis++) {
        Value *stride = b_dim_value(b, dim_span(b->sizes, &shape, axis + 1, shape.rank));
        Value *positions = b_positions(b, shape.dim[axis], axis, shape.rank);
        state = advanced(b, state, b_multiply(b, positions, stride));
    }
    Value *whole = b_with(b, FN_SHIFT_RIGHT, scrambled(b, state), 64 - bits);
    return b_with(b, FN_MUL, b_cast(b, whole, working_type(dtype)), ldexp(1, -bits));
}

/* Exporters give an idle Dropout a constant as its training_mode. */
static bool is_constant_false(const Value *value) {
    const Node *node = value->node;
    const Parameter *constant = node->op == OP_PARAMETER ? node->attrs.parameter : NULL;
    if (node->op == OP_SOURCE && strcmp(node->attrs.source->op_type, "Constant") == 0 &&
        node->attrs.source->attribute_count == 1 &&
        node->attrs.source->attributes->kind == ATTRIBUTE_TENSOR)
        constant = node->attrs.source->attributes->tensor;
    return constant && constant->tensor.data && constant->tensor.dtype == DTYPE_BOOL &&
           shape_elements(&constant->tensor.shape) == 1 && !*(const char *)constant->tensor.data;
}

static bool node_draws(const Node *node) {
    const SourceNode *source = node->attrs.source;
    const char *op = source->op_type;
    for (int i = 0; i < source->attribute_count; i++)
        if (source->attributes[i].kind == ATTRIBUTE_GRAPH &&
            graph_draws(source->attributes[i].graph))
            return true;
    if (*source->domain)
        return false;
    if (strcmp(op, "Dropout") == 0)
        return node->input_count > 2 && node->inputs[2] && !is_constant_false(node->inputs[2]);
    return strncmp(op, "Random", strlen("Random")) == 0 || strcmp(op, "Bernoulli") == 0 ||
           strcmp(op, "Multinomial") == 0;
}

bool graph_draws(const Graph *graph) {
    for (int i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->op == OP_SOURCE && node_draws(graph->nodes[i]))
            return true;
    return false;
}
