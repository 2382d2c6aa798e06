/* A loop for each formula and each type that C has. The other types pass through those. */
#include "kernels/portable/instruction.h"

#include "kernels/cpu/copy.h"
#include "kernels/portable/bodies/elements.h"
#include "kernels/portable/bodies/formulas.h"

enum { BLOCK = 256 };

/* Every entry of `rows` can be read: the first stands in for those that the function lacks. */
typedef void (*Apply)(Fn fn, const void *const *rows, void *result, int64_t count);

#define LOOP(identifier, Result, formula)              \
    case FN_##identifier:                              \
        for (int64_t i = 0; i < count; i++) {          \
            T x = xs[i], y = ys[i], z = zs[i];         \
            (void)y, (void)z;                          \
            ((Result *)result)[i] = (Result)(formula); \
        }                                              \
        break;
#define VALUE_LOOP(identifier, formula) LOOP(identifier, T, formula)
#define TEST_LOOP(identifier, formula) LOOP(identifier, uint8_t, formula)
#define REAL_LOOP(identifier, real, integer) LOOP(identifier, T, real)
#define INTEGER_LOOP(identifier, real, integer) LOOP(identifier, T, integer)

#define REAL_LOOPS \
    NUMBER_FORMULAS(REAL_LOOP) REAL_FORMULAS(VALUE_LOOP) REAL_TEST_FORMULAS(TEST_LOOP)
#define INTEGER_LOOPS NUMBER_FORMULAS(INTEGER_LOOP) INTEGER_FORMULAS(VALUE_LOOP)

#define DEFINE_APPLY(identifier, type, loops)                                                     \
    static void apply_##identifier(Fn fn, const void *const *rows, void *result, int64_t count) { \
        typedef type T;                                                                           \
        const T *xs = rows[0], *ys = rows[1], *zs = rows[2];                                      \
        switch (fn) { loops TEST_FORMULAS(TEST_LOOP) default : break; }                           \
    }

/* NOLINTBEGIN(bugprone-macro-parentheses,misc-redundant-expression) */
DEFINE_APPLY(F32, float, REAL_LOOPS)
DEFINE_APPLY(F64, double, REAL_LOOPS)
#define X(identifier, type, bits) DEFINE_APPLY(identifier, type, INTEGER_LOOPS)
INTEGER_TYPES(X)
#undef X
/* NOLINTEND(bugprone-macro-parentheses,misc-redundant-expression) */

#define X(identifier, type, bits) [DTYPE_##identifier] = apply_##identifier,
static const Apply appliers[DTYPE_END] = {X(F32, , ) X(F64, , ) INTEGER_TYPES(X)};
#undef X

#define DEFINE_SELECT(bits)                                                           \
    static void select_##bits(const void *const *rows, void *result, int64_t count) { \
        const uint8_t *conditions = rows[0];                                          \
        const uint##bits##_t *xs = rows[1], *ys = rows[2];                            \
        for (int64_t i = 0; i < count; i++) {                                         \
            uint##bits##_t mask = -(uint##bits##_t)(conditions[i] != 0);              \
            ((uint##bits##_t *)result)[i] = (xs[i] & mask) | (ys[i] & ~mask);         \
        }                                                                             \
    }

DEFINE_SELECT(8)
DEFINE_SELECT(16)
DEFINE_SELECT(32)
DEFINE_SELECT(64)

static void (*const selectors[])(const void *const *rows, void *result, int64_t count) = {
    [1] = select_8, [2] = select_16, [4] = select_32, [8] = select_64};

typedef union {
    uint8_t bytes[BLOCK];
    float floats[BLOCK];
    double doubles[BLOCK];
} Block;

/* The type in which an argument of this type meets its formula. */
static DType working_type(Fn fn, DType dtype) {
    if (dtype == DTYPE_F16 || dtype == DTYPE_BF16)
        return DTYPE_F32;
    bool is_mixed = fn == FN_QUANTIZE || fn == FN_DEQUANTIZE;
    return is_mixed && !is_real_type(dtype) ? DTYPE_F64 : dtype;
}

#define DEFINE_QUANTIZERS(type, member)                                                          \
    static void apply_quantizer_##type(Fn fn, const Block *rows, Block *result, int64_t count) { \
        typedef type T;                                                                          \
        const Block *x = &rows[0], *scale = &rows[1], *zero = &rows[2];                          \
        for (int64_t i = 0; fn == FN_QUANTIZE && i < count; i++)                                 \
            result->doubles[i] =                                                                 \
                QUANTIZE_FORMULA(x->member[i], scale->member[i], zero->doubles[i]);              \
        for (int64_t i = 0; fn == FN_DEQUANTIZE && i < count; i++)                               \
            result->member[i] =                                                                  \
                DEQUANTIZE_FORMULA(x->doubles[i], scale->member[i], zero->doubles[i]);           \
    }

DEFINE_QUANTIZERS(float, floats)
DEFINE_QUANTIZERS(double, doubles)

static void apply_to_blocks(Fn fn, const DType *types, const Block *blocks, Block *result,
                            int64_t count) {
    int arguments = fn_info(fn)->arguments;
    const void *rows[] = {blocks, &blocks[arguments > 1], &blocks[arguments - 1]};
    if (fn == FN_QUANTIZE || fn == FN_DEQUANTIZE) {
        (types[1] == DTYPE_F64 ? apply_quantizer_double : apply_quantizer_float)(fn, blocks, result,
                                                                                 count);
    } else if (types[0] == DTYPE_BOOL) {
        apply_U8(fn, rows, result, count);
        for (int64_t i = 0; i < count; i++)
            result->bytes[i] &= 1;
    } else {
        apply_F32(fn, rows, result, count);
    }
}

static void apply_through_working_types(const Instruction *instruction, const DType *types,
                                        const void *const *arguments, void *result, int64_t count) {
    Fn fn = instruction->fn;
    Block blocks[MAX_FN_ARGUMENTS], values;
    for (int64_t done = 0; done < count; done += BLOCK) {
        int64_t length = min_int(count - done, BLOCK);
        for (int i = 0; i < fn_info(fn)->arguments; i++)
            convert_row(types[i], (const char *)arguments[i] + (size_t)done * dtype_size(types[i]),
                        working_type(fn, types[i]), &blocks[i], length);
        apply_to_blocks(fn, types, blocks, &values, length);
        convert_row(working_type(fn, instruction->dtype), &values, instruction->dtype,
                    (char *)result + (size_t)done * dtype_size(instruction->dtype), length);
    }
}

static void fill_constant(const Instruction *instruction, void *result, int64_t count) {
    char element[sizeof(Number)];
    size_t size = dtype_size(instruction->dtype);
    element_set(instruction->dtype, element, 0, instruction->constant);
    copy_strided(result, (int64_t)size, element, 0, count, size);
}

void instruction_apply(const Instruction *instruction, const DType *types,
                       const void *const *arguments, void *result, int64_t count) {
    Fn fn = instruction->fn;
    if (fn == FN_CONSTANT) {
        fill_constant(instruction, result, count);
    } else if (fn == FN_CAST) {
        convert_row(types[0], arguments[0], instruction->dtype, result, count);
    } else if (fn == FN_BITCAST) {
        convert_row(DTYPE_U8, arguments[0], DTYPE_U8, result,
                    count * (int64_t)dtype_size(types[0]));
    } else if (fn == FN_RECODE) {
        recode_row(types[0], arguments[0], instruction->dtype, result, count);
    } else if (fn == FN_WHERE) {
        selectors[dtype_size(instruction->dtype)](arguments, result, count);
    } else if (fn == FN_QUANTIZE || fn == FN_DEQUANTIZE || !appliers[types[0]]) {
        apply_through_working_types(instruction, types, arguments, result, count);
    } else {
        int last = fn_info(fn)->arguments - 1;
        const void *rows[] = {arguments[0], arguments[last > 0], arguments[last]};
        appliers[types[0]](fn, rows, result, count);
    }
}
