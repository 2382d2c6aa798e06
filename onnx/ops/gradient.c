/* The Gradient operator of ONNX's training preview. The loader has made its `y` a capture. */
#include "onnx/operators.h"

#include <string.h>

/* ONNX also lets the inputs be other values than `xs` and `zs`, and those be inner tensors. */
static void require_own_sources(Lowering *l, const Attribute *names, int first) {
    for (int i = 0; names && i < names->count && !l->b->failed; i++) {
        const Value *core = input(l, first + i);
        const Value *source = l->b->failed ? NULL : l->node->inputs[first + i];
        REQUIRE_SUPPORT(l,
                        source->node->op != OP_SOURCE && core->node->op == source->node->op &&
                            strcmp(source->name, names->strings[i]) == 0,
                        "expected input %d to be \"%s\" itself, and that to be an input or an "
                        "initializer on which no shape depends",
                        first + i, names->strings[i]);
    }
}

static Value *lower_gradient(Lowering *l) {
    const Attribute *xs = required_attribute(l, "xs", ATTRIBUTE_STRINGS);
    required_attribute(l, "y", ATTRIBUTE_STRING);
    if (!xs)
        return NULL;
    require_own_sources(l, xs, 0);
    require_own_sources(l, find_attribute(l, "zs", ATTRIBUTE_STRINGS), xs->count);
    Operand *captured = input_operand(l, l->input_count);
    bool is_computed_here = captured && l->node->inputs[l->input_count]->node->op == OP_SOURCE;
    Value *y = is_computed_here ? operand_tensor(l->b, captured) : NULL;
    Value **inputs = all_inputs(l);
    Value **gradients = b_allocate(l->b, (size_t)xs->count, sizeof *gradients);
    Differentiator *differentiate = find_differentiator(l);
    if (!REQUIRE(l, y && dtype_is(dtype_of(y), FAMILY_FLOAT),
                 "expected \"y\" to name floats that a node of the same graph gives") ||
        !REQUIRE_SUPPORT(l, differentiate, "this model cannot be differentiated"))
        return NULL;
    differentiate(l->b, y, inputs, xs->count, gradients);
    for (int i = 0; i < xs->count && !l->b->failed; i++)
        set_output(l, i, gradients[i]);
    return NULL;
}

const Operator gradient_operators[] = {
    {"ai.onnx.preview.training.Gradient", 1, VARIADIC, lower_gradient},
    {0},
};
