#include "kernels/cuda/own/preamble.h"

#include <inttypes.h>

void preamble_number(Text *preamble, const char *name, int64_t value) {
    text_format(preamble, "#define %s %" PRId64 "\n", name, value);
}

const char *type_token(DType dtype) {
    static const char *const tokens[DTYPE_END] = {
        [DTYPE_F16] = "F16",   [DTYPE_BF16] = "BF16", [DTYPE_F32] = "F32", [DTYPE_F64] = "F64",
        [DTYPE_I8] = "I8",     [DTYPE_I16] = "I16",   [DTYPE_I32] = "I32", [DTYPE_I64] = "I64",
        [DTYPE_U8] = "U8",     [DTYPE_U16] = "U16",   [DTYPE_U32] = "U32", [DTYPE_U64] = "U64",
        [DTYPE_BOOL] = "BOOL", [DTYPE_STRING] = "U64"};
    /* Kernels only move the narrow types, except for a map's RECODE, which is told which. */
    return tokens[dtype_is(dtype, FAMILY_NARROW) ? DTYPE_U8 : dtype];
}

void preamble_type(Text *preamble, const char *name, DType dtype) {
    text_format(preamble, "#define %s %s\n", name, type_token(dtype));
}

void preamble_index(Text *preamble, int64_t largest) {
    bool wide = !fits_narrow_index(largest);
    text_format(preamble, "#define INDEX uint%d_t\n", wide ? 64 : 32);
    preamble_number(preamble, "WIDE_INDEX", wide);
}

CUfunction preamble_compile(const CudaKernel *kernel, Text *preamble, const char *file,
                            const char *entry, Error *error) {
    CUfunction function = NULL;
    if (preamble->failed)
        (void)FAIL_MEMORY(error);
    else
        function = cuda_compile(kernel->device, text_view(preamble), file, entry, error);
    text_release(preamble);
    return function;
}

int64_t operand_extent(const Operand *operand) {
    int64_t elements = shape_elements(&operand->shape), row = operand_row(operand);
    return elements == 0 ? 0 : (elements / row - 1) * operand->pitch + row;
}

int aligned_lanes(const Operand *operand, int lanes) {
    if (operand->alignment > 0 && operand->alignment % PACK_BYTES == 0)
        return lanes;
    return lanes_dividing(lanes, max_int(operand->alignment / (int)dtype_size(operand->dtype), 1));
}

int operand_lanes(const Operand *operand, int lanes) {
    return lanes_dividing(aligned_lanes(operand, lanes), operand_row(operand) | operand->pitch);
}
