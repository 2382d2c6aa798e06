#include "graph/scalar.h"

static const FnInfo functions[FN_END] = {[FN_NONE] = {"none", 0, 0, TYPING_SAME},
#define X(identifier, name, arguments, families, typing) \
    [FN_##identifier] = {name, arguments, families, typing},
                                         SCALAR_FUNCTIONS(X)
#undef X
};

const FnInfo *fn_info(Fn fn) {
    return &functions[(unsigned)fn < FN_END ? fn : FN_NONE];
}

static bool expect_type(const FnInfo *info, int argument, DType found, DType expected,
                        Error *error) {
    if (found == expected)
        return true;
    return FAIL(error, STATUS_BAD_MODEL, "%s expects operand %d to be %s, but it is %s", info->name,
                argument + 1, dtype_name(expected), dtype_name(found));
}

static bool expect_family(const FnInfo *info, DType found, Family families, Error *error) {
    if (dtype_is(found, families))
        return true;
    return FAIL(error, STATUS_BAD_MODEL, "%s is not defined for %s", info->name, dtype_name(found));
}

static bool can_convert(Fn fn, DType from, DType to) {
    if (fn == FN_BITCAST)
        return dtype_bits(from) == dtype_bits(to) && to != DTYPE_BOOL;
    return fn != FN_RECODE ||
           (from != to && (dtype_carrier(from) == to || dtype_carrier(to) == from));
}

bool fn_result_type(Fn fn, const DType *arguments, DType *result, Error *error) {
    const FnInfo *info = fn_info(fn);
    DType operand = info->arguments == 0 ? *result : arguments[info->typing == TYPING_SELECT];
    if (!expect_family(info, operand, info->families, error))
        return false;
    switch (info->typing) {
    case TYPING_SAME:
    case TYPING_TEST:
        for (int i = 1; i < info->arguments; i++)
            if (!expect_type(info, i, arguments[i], operand, error))
                return false;
        *result = info->typing == TYPING_TEST ? DTYPE_BOOL : operand;
        return true;
    case TYPING_SELECT:
        *result = operand;
        return expect_type(info, 0, arguments[0], DTYPE_BOOL, error) &&
               expect_type(info, 2, arguments[2], operand, error);
    case TYPING_QUANTIZE:
        *result = arguments[2];
        return expect_type(info, 1, arguments[1], operand, error) &&
               expect_family(info, *result, FAMILY_INTEGER, error);
    case TYPING_DEQUANTIZE:
        *result = arguments[1];
        return expect_type(info, 2, arguments[2], operand, error) &&
               expect_family(info, *result, FAMILY_FLOAT, error);
    case TYPING_CONVERT:
        break;
    }
    return expect_family(info, *result, info->families, error) &&
           (can_convert(fn, operand, *result) ||
            FAIL(error, STATUS_BAD_MODEL, "%s is not defined from %s to %s", info->name,
                 dtype_name(operand), dtype_name(*result)));
}
