/* Contractions take halves, and the tensors on the way from one to the next stay halves as long as
 * only gentle operators touch them. Three sweeps decide: which contractions can, what leads to one,
 * and what of that follows from one. A half result is cast back for each reader that wants float32,
 * and the casts that nothing reads are dead code. For TF32 only the first sweep matters. */
#include "passes/magnitudes.h"
#include "passes/match.h"
#include "passes/precision.h"

/* A product with so small a weight gains nothing. It is how detectors convert and decode boxes. */
enum { LARGEST_TRIVIAL_WEIGHT = 16 };

typedef struct {
    DType dtype;
    double smallest_normal, largest;
} Format;

static const Format formats[] = {
    [PRECISION_TF32] = {DTYPE_F32, 0x1p-126, 0x1.ffcp127},
    [PRECISION_FP16] = {DTYPE_F16, 0x1p-14, 0x1.ffcp15},
    [PRECISION_BF16] = {DTYPE_BF16, 0x1p-126, 0x1.fep127},
};

typedef struct {
    bool needs_float32;    /* it follows from positions, or from constants that overflow */
    bool is_product;       /* the result of a contraction whose factors are rounded */
    bool is_factor;        /* of such a contraction, so it is rounded in any case */
    bool is_wanted;        /* gentle operators alone lead from it to where halves are needed */
    bool gives_coordinate; /* arithmetic alone leads from it to a coordinate or an index */
    bool is_unbounded;     /* an input, a sum, a quotient and the like, or gently made of one */
} Facts;

typedef struct {
    Rewriter rw;
    const Format *format;
    Magnitudes magnitudes;
    Facts *facts; /* by old value */
} Reducer;

typedef enum {
    GENTLE = 1,  /* the result is about as large as the operands, and as exact */
    BOUNDED = 2, /* the result is small whatever the operands are */
    LIMITS = 4,  /* a huge operand is only a limit */
} Trait;

static const unsigned function_traits[FN_END] = {
    [FN_WHERE] = GENTLE,
    [FN_ADD] = GENTLE,
    [FN_SUB] = GENTLE,
    [FN_MUL] = GENTLE,
    [FN_NEG] = GENTLE,
    [FN_ABS] = GENTLE,
    [FN_MIN] = GENTLE | LIMITS,
    [FN_MAX] = GENTLE | LIMITS,
    [FN_CLIP] = GENTLE | LIMITS,
    [FN_RELU] = GENTLE,
    [FN_LEAKY_RELU] = GENTLE,
    [FN_HARD_SWISH] = GENTLE,
    [FN_SILU] = GENTLE,
    [FN_GELU] = GENTLE,
    [FN_GELU_TANH] = GENTLE,
    [FN_SIGMOID] = GENTLE | BOUNDED,
    [FN_HARD_SIGMOID] = GENTLE | BOUNDED,
    [FN_TANH] = GENTLE | BOUNDED,
    [FN_ERF] = BOUNDED,
    [FN_SIN] = BOUNDED,
    [FN_COS] = BOUNDED,
};

static unsigned traits_of(const Node *node) {
    const Value *result = node->outputs;
    switch (node->op) {
    case OP_MAP: {
        const Value *factor = argument(result, FN_MUL, 0);
        bool squares = factor && factor == argument(result, FN_MUL, 1);
        return squares ? 0 : function_traits[function_of(result)];
    }
    case OP_POOL:
    case OP_RESIZE:
        return GENTLE;
    case OP_SOFTMAX:
        return node->attrs.log_softmax ? 0 : GENTLE | BOUNDED;
    case OP_NORMALIZE:
        return GENTLE | BOUNDED;
    default:
        return is_movement(node->op) ? GENTLE : 0;
    }
}

static bool is_float32(const Value *value) {
    return value && dtype_of(value) == DTYPE_F32;
}

static bool computes_float32(const Node *node) {
    return node->output_count == 1 && !is_control(node->op) && is_float32(node->outputs) &&
           !node->outputs->frozen;
}

static bool is_elementwise(const Node *node) {
    return node->op == OP_MAP || is_movement(node->op);
}

static bool overflows(Reducer *reducer, Value *value) {
    return value->frozen && magnitude_bound(&reducer->magnitudes, value) > reducer->format->largest;
}

static bool may_round(Reducer *reducer, Value *value) {
    if (!value->frozen)
        return !reducer->facts[value->id].needs_float32;
    double bound = magnitude_bound(&reducer->magnitudes, value);
    return bound == 0 || (bound >= reducer->format->smallest_normal && !overflows(reducer, value));
}

static bool is_trivial(const Node *contraction) {
    for (int i = 0; i < factor_count(contraction); i++)
        if (contraction->inputs[i]->frozen &&
            shape_elements(&contraction->inputs[i]->type.shape) <= LARGEST_TRIVIAL_WEIGHT)
            return true;
    return false;
}

/* Gradients are too small for float16. That of a weight is a partial sum, which each device would
 * round in its own way. */
static bool is_delicate_gradient(const Reducer *reducer, const Node *contraction) {
    DType dtype = reducer->format->dtype;
    return contraction->op == OP_CONV_WEIGHT_GRADIENT
               ? dtype != DTYPE_F32
               : contraction->origins.backward && dtype == DTYPE_F16;
}

/* ---- Forwards: the contractions ---- */

static void judge_contraction(Reducer *reducer, const Node *node) {
    Facts *facts = &reducer->facts[node->outputs->id];
    facts->is_product = !is_trivial(node) && !is_delicate_gradient(reducer, node);
    for (int i = 0; i < node->input_count; i++) {
        Value *input = node->inputs[i];
        bool is_mask = node->op == OP_ATTENTION && i >= factor_count(node);
        if (input && !is_mask && !may_round(reducer, input)) {
            facts->is_product = false;
            facts->needs_float32 |= overflows(reducer, input);
        }
    }
}

static bool inherits_need(Reducer *reducer, const Node *node) {
    const Value *source = argument(node->outputs, FN_CAST, 0);
    if (source)
        return dtype_is(dtype_of(source), FAMILY_INTEGER) && !dtype_is_byte(dtype_of(source));
    unsigned traits = traits_of(node);
    for (int i = 0; is_elementwise(node) && !(traits & BOUNDED) && i < node->input_count; i++)
        if (is_float32(node->inputs[i]) &&
            (reducer->facts[node->inputs[i]->id].needs_float32 ||
             (!(traits & LIMITS) && overflows(reducer, node->inputs[i]))))
            return true;
    return false;
}

static void look_forwards(Reducer *reducer, const Node *node) {
    if (!computes_float32(node))
        return;
    if (is_float_contraction(node))
        judge_contraction(reducer, node);
    else
        reducer->facts[node->outputs->id].needs_float32 = inherits_need(reducer, node);
}

/* ---- Backwards: what leads to them ---- */

static bool reads_coordinates(const Node *node, int input) {
    if (node->op == OP_GRID_SAMPLE || node->op == OP_ROI_ALIGN)
        return input > 0;
    return node->op == OP_NMS || (function_of(node->outputs) == FN_CAST &&
                                  dtype_is(dtype_of(node->outputs), FAMILY_INTEGER));
}

static void look_backwards(Reducer *reducer, const Node *node) {
    if (node->output_count != 1)
        return;
    const Value *result = node->outputs;
    const Facts *facts = &reducer->facts[result->id];
    bool rounds = function_of(result) == FN_CAST && dtype_of(result) == reducer->format->dtype;
    bool passes_on = facts->is_wanted && !facts->gives_coordinate && (traits_of(node) & GENTLE);
    for (int i = 0; i < node->input_count; i++) {
        if (!is_float32(node->inputs[i]))
            continue;
        Facts *input = &reducer->facts[node->inputs[i]->id];
        bool is_factor = facts->is_product && i < factor_count(node);
        input->is_factor |= is_factor;
        input->is_wanted |= is_factor || rounds || passes_on;
        input->gives_coordinate |=
            reads_coordinates(node, i) || (facts->gives_coordinate && is_elementwise(node));
    }
}

/* ---- Forwards again: the new graph ---- */

/* The half that an old float32 value is now the cast of, or null. */
static Value *existing_half(const Reducer *reducer, const Value *old) {
    Value *source = argument(new_value(&reducer->rw, old), FN_CAST, 0);
    return is_float32(old) && source && dtype_of(source) == reducer->format->dtype ? source : NULL;
}

static Value *half_of(Reducer *reducer, const Value *old) {
    Builder *b = &reducer->rw.b;
    Value *half = existing_half(reducer, old);
    if (half)
        return half;
    half = b_cast(b, new_value(&reducer->rw, old), reducer->format->dtype);
    /* Fusion looks for constants as the arguments of an activation. */
    const void *known = is_single_constant(old) ? b_known(b, half) : NULL;
    return known ? b_constant(b, dtype_of(half), shape_of(half), known) : half;
}

static Value *build_in_halves(Reducer *reducer, const Node *node) {
    Rewriter *rw = &reducer->rw;
    Value **inputs = REWRITER_NEW(rw, Value *, node->input_count);
    for (int i = 0; inputs && i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        bool is_mask = node->op == OP_ATTENTION && i >= factor_count(node);
        bool stays = !is_float32(input) || (is_mask && !existing_half(reducer, input));
        inputs[i] = stays ? new_value(rw, input) : half_of(reducer, input);
    }
    return b_cast(&rw->b, rebuild_as(rw, node, inputs, reducer->format->dtype), DTYPE_F32);
}

static bool is_unbounded(const Reducer *reducer, const Value *old) {
    const Facts *facts = &reducer->facts[old->id];
    return facts->is_unbounded && !facts->is_factor && !existing_half(reducer, old);
}

static bool continues_in_halves(Reducer *reducer, const Node *node) {
    const Facts *facts = &reducer->facts[node->outputs->id];
    if (!facts->is_wanted || facts->gives_coordinate || !(traits_of(node) & GENTLE))
        return false;
    bool has_half = false;
    for (int i = 0; i < node->input_count; i++) {
        Value *input = node->inputs[i];
        if (!is_float32(input))
            continue;
        if (existing_half(reducer, input))
            has_half |= !input->frozen;
        else if (is_unbounded(reducer, input) || !may_round(reducer, input))
            return false;
    }
    return has_half;
}

static bool gives_unbounded(const Reducer *reducer, const Node *node) {
    unsigned traits = traits_of(node);
    if (traits & BOUNDED)
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (is_float32(node->inputs[i]) && is_unbounded(reducer, node->inputs[i]))
            return true;
    return !(traits & GENTLE);
}

static Value *reduce_node(Rewriter *rw, const Node *node) {
    Reducer *reducer = (Reducer *)rw;
    const Value *result = node->outputs;
    if (function_of(result) == FN_CAST && dtype_of(result) == reducer->format->dtype)
        return existing_half(reducer, node->inputs[0]);
    bool narrows = computes_float32(node) &&
                   (reducer->facts[result->id].is_product || continues_in_halves(reducer, node));
    return narrows ? build_in_halves(reducer, node) : NULL;
}

static Value *allow_tf32(Rewriter *rw, const Node *node) {
    if (!((Reducer *)rw)->facts[node->outputs->id].is_product)
        return NULL;
    Value *inputs[CONTRACTION_INPUTS];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = new_input(rw, node, i);
    Attrs attrs = node->attrs;
    attrs.tf32 = true;
    return b_op(&rw->b, node->op, &attrs, inputs, node->input_count);
}

Graph *reduce_precision(const Graph *graph, const PassOptions *options, Error *error) {
    Reducer reducer = {.format = &formats[options->precision]};
    Rewriter *rw = &reducer.rw;
    rewriter_start(rw, graph, options, reduce_precision, error);
    magnitudes_start(&reducer.magnitudes, rw);
    reducer.facts = REWRITER_NEW(rw, Facts, graph->value_count);
    for (int i = 0; i < graph->node_count && !rw->b.failed; i++)
        look_forwards(&reducer, graph->nodes[i]);
    for (int i = graph->node_count - 1; i >= 0 && !rw->b.failed; i--)
        look_backwards(&reducer, graph->nodes[i]);
    for (int i = 0; i < graph->node_count && !rw->b.failed; i++) {
        const Node *node = graph->nodes[i];
        rewrite_node(rw, node, options->precision == PRECISION_TF32 ? allow_tf32 : reduce_node);
        for (int j = 0; j < node->output_count; j++)
            reducer.facts[node->outputs[j].id].is_unbounded =
                !node->outputs[j].frozen && gives_unbounded(&reducer, node);
    }
    rewriter_add_outputs(rw);
    return rewriter_finish(rw);
}
