/* The scalar functions behind the core operator `map`, and the programs made of them. Their
 * formulas are in kernels/portable/. */
#ifndef WEFT_GRAPH_SCALAR_H
#define WEFT_GRAPH_SCALAR_H

#include "graph/tensor.h"

/* How the types of a function's arguments and result hang together. */
typedef enum {
    TYPING_SAME,       /* all alike */
    TYPING_TEST,       /* arguments alike, result bool */
    TYPING_SELECT,     /* a bool, then two arguments like the result */
    TYPING_CONVERT,    /* the instruction names the result's type */
    TYPING_QUANTIZE,   /* two floats alike, then an integer like the result */
    TYPING_DEQUANTIZE, /* an integer, a float like the result, an integer like the first */
} Typing;

/* X(identifier, name, arguments, families of the operands, typing) */
#define SCALAR_FUNCTIONS(X)                                                                        \
    X(CONSTANT, "constant", 0, FAMILY_STORED, TYPING_CONVERT)                                      \
    X(CAST, "cast", 1, FAMILY_ANY, TYPING_CONVERT) /* float to integer truncates; integers wrap */ \
    X(WHERE, "where", 3, FAMILY_STORED, TYPING_SELECT)                                             \
    X(ADD, "add", 2, FAMILY_NUMBER, TYPING_SAME)                                                   \
    X(SUB, "sub", 2, FAMILY_NUMBER, TYPING_SAME)                                                   \
    X(MUL, "mul", 2, FAMILY_NUMBER, TYPING_SAME)                                                   \
    X(DIV, "div", 2, FAMILY_NUMBER, TYPING_SAME)   /* integers truncate; by zero they give 0 */    \
    X(MOD, "mod", 2, FAMILY_NUMBER, TYPING_SAME)   /* with the sign of the divisor */              \
    X(FMOD, "fmod", 2, FAMILY_NUMBER, TYPING_SAME) /* with the sign of the dividend */             \
    X(POW, "pow", 2, FAMILY_NUMBER, TYPING_SAME)                                                   \
    X(MIN, "min", 2, FAMILY_NUMBER, TYPING_SAME) /* NaN if either is */                            \
    X(MAX, "max", 2, FAMILY_NUMBER, TYPING_SAME)                                                   \
    X(NEG, "neg", 1, FAMILY_NUMBER, TYPING_SAME)                                                   \
    X(ABS, "abs", 1, FAMILY_NUMBER, TYPING_SAME)                                                   \
    X(SIGN, "sign", 1, FAMILY_NUMBER, TYPING_SAME)                                                 \
    X(FLOOR, "floor", 1, FAMILY_FLOAT, TYPING_SAME)                                                \
    X(CEIL, "ceil", 1, FAMILY_FLOAT, TYPING_SAME)                                                  \
    X(ROUND, "round", 1, FAMILY_FLOAT, TYPING_SAME) /* halves to even */                           \
    X(SQRT, "sqrt", 1, FAMILY_FLOAT, TYPING_SAME)                                                  \
    X(EXP, "exp", 1, FAMILY_FLOAT, TYPING_SAME)                                                    \
    X(LOG, "log", 1, FAMILY_FLOAT, TYPING_SAME)                                                    \
    X(ERF, "erf", 1, FAMILY_FLOAT, TYPING_SAME)                                                    \
    X(SIN, "sin", 1, FAMILY_FLOAT, TYPING_SAME)                                                    \
    X(COS, "cos", 1, FAMILY_FLOAT, TYPING_SAME)                                                    \
    X(TAN, "tan", 1, FAMILY_FLOAT, TYPING_SAME)                                                    \
    X(ASIN, "asin", 1, FAMILY_FLOAT, TYPING_SAME)                                                  \
    X(ACOS, "acos", 1, FAMILY_FLOAT, TYPING_SAME)                                                  \
    X(ATAN, "atan", 1, FAMILY_FLOAT, TYPING_SAME)                                                  \
    X(SINH, "sinh", 1, FAMILY_FLOAT, TYPING_SAME)                                                  \
    X(COSH, "cosh", 1, FAMILY_FLOAT, TYPING_SAME)                                                  \
    X(TANH, "tanh", 1, FAMILY_FLOAT, TYPING_SAME)                                                  \
    X(ASINH, "asinh", 1, FAMILY_FLOAT, TYPING_SAME)                                                \
    X(ACOSH, "acosh", 1, FAMILY_FLOAT, TYPING_SAME)                                                \
    X(ATANH, "atanh", 1, FAMILY_FLOAT, TYPING_SAME)                                                \
    X(RELU, "relu", 1, FAMILY_NUMBER, TYPING_SAME)                                                 \
    X(LEAKY_RELU, "leaky_relu", 2, FAMILY_NUMBER, TYPING_SAME) /* x, slope */                      \
    X(CLIP, "clip", 3, FAMILY_NUMBER, TYPING_SAME)             /* min(max(x, low), high) */        \
    X(SIGMOID, "sigmoid", 1, FAMILY_FLOAT, TYPING_SAME)                                            \
    X(HARD_SIGMOID, "hard_sigmoid", 3, FAMILY_FLOAT, TYPING_SAME) /* clip(a * x + b, 0, 1) */      \
    X(HARD_SWISH, "hard_swish", 1, FAMILY_FLOAT, TYPING_SAME)                                      \
    X(SILU, "silu", 1, FAMILY_FLOAT, TYPING_SAME)                                                  \
    X(GELU, "gelu", 1, FAMILY_FLOAT, TYPING_SAME)                                                  \
    X(GELU_TANH, "gelu_tanh", 1, FAMILY_FLOAT, TYPING_SAME)                                        \
    X(SOFTPLUS, "softplus", 1, FAMILY_FLOAT, TYPING_SAME)                                          \
    X(EQUAL, "equal", 2, FAMILY_ANY, TYPING_TEST)                                                  \
    X(LESS, "less", 2, FAMILY_NUMBER, TYPING_TEST)                                                 \
    X(LESS_EQUAL, "less_equal", 2, FAMILY_NUMBER, TYPING_TEST)                                     \
    X(IS_NAN, "is_nan", 1, FAMILY_FLOAT, TYPING_TEST)                                              \
    X(NOT, "not", 1, FAMILY_BOOL | FAMILY_INTEGER, TYPING_SAME) /* bitwise on integers */          \
    X(AND, "and", 2, FAMILY_BOOL | FAMILY_INTEGER, TYPING_SAME)                                    \
    X(OR, "or", 2, FAMILY_BOOL | FAMILY_INTEGER, TYPING_SAME)                                      \
    X(XOR, "xor", 2, FAMILY_BOOL | FAMILY_INTEGER, TYPING_SAME)                                    \
    X(SHIFT_LEFT, "shift_left", 2, FAMILY_UNSIGNED, TYPING_SAME)                                   \
    X(SHIFT_RIGHT, "shift_right", 2, FAMILY_UNSIGNED, TYPING_SAME)                                 \
    /* saturate(round(x / scale) + zero), and (x - zero) * scale */                                \
    X(QUANTIZE, "quantize", 3, FAMILY_FLOAT, TYPING_QUANTIZE)                                      \
    X(DEQUANTIZE, "dequantize", 3, FAMILY_INTEGER, TYPING_DEQUANTIZE)                              \
    /* the same bits as another type of as many; not to bool */                                    \
    X(BITCAST, "bitcast", 1, FAMILY_STORED, TYPING_CONVERT)                                        \
    /* a narrow type to its carrier, or back; integers wrap */                                     \
    X(RECODE, "recode", 1, FAMILY_STORED, TYPING_CONVERT)

typedef enum {
    FN_NONE,
#define X(identifier, name, arguments, families, typing) FN_##identifier,
    SCALAR_FUNCTIONS(X)
#undef X
        FN_END
} Fn;

typedef struct {
    const char *name;
    int arguments;
    Family families;
    Typing typing;
} FnInfo;

const FnInfo *fn_info(Fn fn);

/* The type that `fn` gives for these argument types. `*result` comes in as the wanted type, which
 * only TYPING_CONVERT reads. */
bool fn_result_type(Fn fn, const DType *arguments, DType *result, Error *error);

enum { MAX_FN_ARGUMENTS = 3, MAX_MAP_INPUTS = 8, MAX_INSTRUCTIONS = 32 };

typedef struct {
    Fn fn;
    DType dtype;                    /* of the result */
    int argument[MAX_FN_ARGUMENTS]; /* registers; the unused ones are 0 */
    Number constant;                /* of FN_CONSTANT, exact in `dtype`; else 0 */
} Instruction;

/* Straight-line code. For a map with n inputs, registers 0 to n-1 hold the inputs and register
 * n+i the result of instruction i, rounded to its type. The last result is the output. */
typedef struct {
    int length;
    const Instruction *code;
} Program;

#endif
