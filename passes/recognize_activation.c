/* SiLU, hard swish and both GELUs. Each is x times a gate of x times a constant, and exporters
 * bracket such a product in every possible way. */
#include "passes/recognize.h"

enum { MAX_PRODUCT_DEPTH = 4 };

/* coefficient * x^power * other, where `other` may be absent. */
typedef struct {
    double coefficient;
    int power;
    const Value *other;
} Product;

static bool collect_factors(const Value *value, const Value *x, Product *product, int depth) {
    double factor = 1;
    if (value == x) {
        product->power++;
        return true;
    }
    const Value *scaled = depth < MAX_PRODUCT_DEPTH ? scaled_operand(value, &factor) : NULL;
    if (scaled) {
        product->coefficient *= factor;
        return collect_factors(scaled, x, product, depth + 1);
    }
    if (depth < MAX_PRODUCT_DEPTH && function_of(value) == FN_MUL)
        return collect_factors(argument(value, FN_MUL, 0), x, product, depth + 1) &&
               collect_factors(argument(value, FN_MUL, 1), x, product, depth + 1);
    bool is_first = !product->other;
    product->other = value;
    return is_first;
}

/* Its power is -1 if the value is no such product. */
static Product as_product(const Value *value, const Value *x) {
    Product product = {.coefficient = 1};
    return value && collect_factors(value, x, &product, 0) ? product : (Product){.power = -1};
}

static bool is_monomial(const Value *value, const Value *x, double coefficient, int power) {
    Product product = as_product(value, x);
    return !product.other && product.power == power && is_about(product.coefficient, coefficient);
}

/* y, if the value is y + constant. */
static const Value *plus(const Value *value, double constant) {
    double found = NAN;
    const Value *y = beside_constant(value, FN_ADD, &found);
    return found == constant ? y : NULL;
}

/* sqrt(2 / pi) (x + 0.044715 x^3), with x inside or outside the bracket. */
static bool is_tanh_argument(const Value *value, const Value *x) {
    const double cubic = 0.044715;
    Product product = as_product(value, x);
    if (!is_about(product.coefficient, sqrt(2 / M_PI)))
        return false;
    if (product.power == 1)
        return is_monomial(plus(product.other, 1), x, cubic, 2);
    for (int side = 0; side < 2 && product.power == 0; side++)
        if (argument(product.other, FN_ADD, side) == x &&
            is_monomial(argument(product.other, FN_ADD, 1 - side), x, cubic, 3))
            return true;
    return false;
}

static bool has_arguments(const Value *value, Fn fn, double second, double third) {
    return is_about(constant_of(argument(value, fn, 1)), second) &&
           is_about(constant_of(argument(value, fn, 2)), third);
}

/* The activation of x that the value is, or FN_NONE. */
static Fn activation_of(const Value *value, const Value *x) {
    Product product = as_product(value, x);
    const Value *gate = product.other;
    if (product.power != 1 || !gate)
        return FN_NONE;
    if (product.coefficient == 1 && argument(gate, FN_SIGMOID, 0) == x)
        return FN_SILU;
    if (product.coefficient == 1 && argument(gate, FN_HARD_SIGMOID, 0) == x &&
        has_arguments(gate, FN_HARD_SIGMOID, 1.0 / 6, 0.5))
        return FN_HARD_SWISH;
    if (is_about(product.coefficient, 1.0 / 6) && plus(argument(gate, FN_CLIP, 0), 3) == x &&
        has_arguments(gate, FN_CLIP, 0, 6))
        return FN_HARD_SWISH;
    if (product.coefficient != 0.5)
        return FN_NONE;
    if (is_monomial(argument(plus(gate, 1), FN_ERF, 0), x, M_SQRT1_2, 1))
        return FN_GELU;
    return is_tanh_argument(argument(plus(gate, 1), FN_TANH, 0), x) ? FN_GELU_TANH : FN_NONE;
}

/* Tries each factor of `part`, which is one of the root's, as x. */
static Value *try_factors(Rewriter *rw, const Value *root, const Value *part, int depth) {
    Fn fn = function_of(part);
    for (int side = 0; side < 2 && (fn == FN_MUL || fn == FN_DIV) && depth < 2; side++) {
        const Value *x = argument(part, fn, side);
        Fn activation = same_shape(x, root) ? activation_of(root, x) : FN_NONE;
        if (activation != FN_NONE) {
            credit_pattern(rw, root, x);
            return b_unary(&rw->b, activation, new_value(rw, x));
        }
        Value *found = try_factors(rw, root, x, depth + 1);
        if (found)
            return found;
    }
    return NULL;
}

Value *recognize_activation(Rewriter *rw, const Node *node) {
    return try_factors(rw, node->outputs, node->outputs, 0);
}
