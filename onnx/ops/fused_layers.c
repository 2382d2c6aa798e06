/* ONNX Runtime's products and activations with their neighbours joined in. They are taken apart,
 * since the passes fuse on their own terms. */
#include "onnx/activations.h"
#include "onnx/checks.h"
#include "onnx/formulas.h"
#include "onnx/operators.h"

/* The variant is the function. */
static Value *lower_gelu(Lowering *l) {
    return b_unary(l->b, (Fn)l->variant, add_channel_bias(l, input(l, 0), 1));
}

static Value *lower_quick_gelu(Lowering *l) {
    return b_swish(l->b, input(l, 0), float_attribute(l, "alpha", 1.702F));
}

static Value *lower_gemm_fast_gelu(Lowering *l) {
    Value *x = input(l, 0);
    return b_unary(l->b, FN_GELU_TANH, add_channel_bias(l, b_matmul(l->b, x, input(l, 1)), 2));
}

static Activation read_activation(Lowering *l) {
    const Attribute *name = find_attribute(l, "activation", ATTRIBUTE_STRING);
    return name ? find_activation(l, name->strings[0]) : (Activation){0};
}

static Value *lower_fused_conv(Lowering *l) {
    Activation activation = read_activation(l);
    const Attribute *arguments = find_attribute(l, "activation_params", ATTRIBUTE_FLOATS);
    int count = arguments ? arguments->count : 0;
    REQUIRE(l, count >= activation.argument_count, "expected %d activation_params, found %d",
            activation.argument_count, count);
    activation.alpha = count > 0 ? arguments->floats[0] : 0;
    activation.beta = count > 1 ? arguments->floats[1] : 0;
    Value *y = convolve(l);
    if (has_input(l, 3)) {
        Value *addend = input(l, 3);
        REQUIRE_SHAPE(l, broadcasts_to(addend, y), "Z is %s, which does not broadcast to %s",
                      SHAPE_OF(addend), SHAPE_OF(y));
        y = b_add(l->b, y, addend);
    }
    return activate(l->b, &activation, y);
}

static Value *lower_fused_gemm(Lowering *l) {
    Activation activation = read_activation(l);
    activation.alpha = float_attribute(l, "activation_alpha", activation.alpha);
    activation.beta = float_attribute(l, "activation_beta", activation.beta);
    activation.beta = float_attribute(l, "activation_gamma", activation.beta);
    return activate(l->b, &activation, general_product(l));
}

/* Under the batch flag the matrix's first axis comes before all the others. */
static Value *transposed_input(Lowering *l, int index, const char *flag, const char *batch_flag) {
    Value *x = input(l, index);
    if (int_attribute(l, batch_flag, 0) && require_rank(l, x, 3, MAX_RANK, "an input"))
        x = b_move_axis(l->b, x, 0, -2);
    return int_attribute(l, flag, 0) && rank_of(x) > 1 ? b_move_axis(l->b, x, -1, -2) : x;
}

static Value *lower_fused_matmul(Lowering *l) {
    Value *x = transposed_input(l, 0, "transA", "transBatchA");
    Value *y = b_matmul(l->b, x, transposed_input(l, 1, "transB", "transBatchB"));
    float alpha = float_attribute(l, "alpha", 1);
    return alpha == 1 ? y : b_with(l->b, FN_MUL, y, alpha);
}

const Operator fused_layers_operators[] = {
    {"com.microsoft.BiasGelu", 1, 2, lower_gelu, FN_GELU},
    {"com.microsoft.FastGelu", 1, 2, lower_gelu, FN_GELU_TANH},
    {"com.microsoft.FusedConv", 1, 4, lower_fused_conv},
    {"com.microsoft.FusedGemm", 1, 3, lower_fused_gemm},
    {"com.microsoft.FusedMatMul", 1, 2, lower_fused_matmul},
    {"com.microsoft.Gelu", 1, 1, lower_gelu, FN_GELU},
    {"com.microsoft.GemmFastGelu", 1, 3, lower_gemm_fast_gelu},
    {"com.microsoft.QuickGelu", 1, 1, lower_quick_gelu},
    {"com.microsoft.TransposeMatMul", 1, 2, lower_fused_matmul},
    {0},
};
