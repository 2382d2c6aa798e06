/* A loop for each pair of types. */
#include "graph/narrow.h"
#include "kernels/portable/bodies/elements.h"
#include "kernels/portable/instruction.h"

#include <string.h>

#define ALL_TYPES(X) INTEGER_TYPES(X) X(BOOL, , ) X(F16, , ) X(BF16, , ) X(F32, , ) X(F64, , )

SPECIALIZED void convert_from(DType from_type, const void *from, DType to_type, void *to,
                              int64_t count) {
    switch (to_type) {
#define X(identifier, T, bits)                                           \
    case DTYPE_##identifier:                                             \
        for (int64_t i = 0; i < count; i++)                              \
            convert_element(from_type, from, DTYPE_##identifier, to, i); \
        break;
        ALL_TYPES(X)
#undef X
    default:
        break;
    }
}

void convert_row(DType from_type, const void *from, DType to_type, void *to, int64_t count) {
    if (from_type == to_type && to_type != DTYPE_BOOL && count > 0) {
        memmove(to, from, (size_t)count * dtype_size(to_type));
        return;
    }
    switch (from_type) {
#define X(identifier, T, bits)                                      \
    case DTYPE_##identifier:                                        \
        convert_from(DTYPE_##identifier, from, to_type, to, count); \
        break;
        ALL_TYPES(X)
#undef X
    default:
        break;
    }
}

void recode_row(DType from_type, const void *from, DType to_type, void *to, int64_t count) {
    size_t from_size = dtype_size(from_type), to_size = dtype_size(to_type);
    for (size_t i = 0; i < (size_t)count; i++)
        recode_element(from_type, (const char *)from + i * from_size, to_type,
                       (char *)to + i * to_size);
}
