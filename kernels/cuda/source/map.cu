/* A program of scalar functions over strided operands; with an empty program, a strided copy.
 *
 * A thread makes LANES results that are consecutive in row-major order, wherever the rows end, and
 * stores them at once. It loads each input in the longest pieces that its layout allows.
 *
 * INPUTS(DO) is DO(number, type, access, lanes of a piece) for each input. PROGRAM is made of the
 * instructions below, and leaves the register RESULT, of the type OUTPUT, for operand
 * OUTPUT_NUMBER. With TAIL, the count may be no multiple of LANES. */
#include "kernels/cuda/source/levels.cuh"
#include "kernels/cuda/source/map.h"
#include "kernels/cuda/source/steps.cuh"
#include "kernels/portable/bodies/formulas.h"

/* It needs the integer types of the headers above, since <stdint.h> is empty here. */
#include "graph/narrow.h"

/* Registers hold elements, so each result is rounded to its type. */
#define CONSTANT(result, type, number) \
    ELEMENT(type) result = *(const ELEMENT(type) *)&a->constant[number];

#define CAST(result, type, from, source) \
    ELEMENT(type) result;                \
    convert_element(DTYPE_OF(from), &source, DTYPE_OF(type), &result, 0);

#define BITCAST(result, type, from, source) \
    ELEMENT(type) result;                   \
    {                                       \
        union {                             \
            ELEMENT(from) before;           \
            ELEMENT(type) after;            \
        } bits = {source};                  \
        result = bits.after;                \
    }

#define RECODE(result, type, from, source, from_number, to_number) \
    ELEMENT(type) result;                                          \
    recode_element((DType)from_number, &source, (DType)to_number, &result);

#define WHERE(result, type, condition, first, second) \
    ELEMENT(type) result = condition != 0 ? first : second;

#define FORMULA(result, type, from, first, second, third, formula)                          \
    ELEMENT(type) result;                                                                   \
    {                                                                                       \
        typedef VALUE(from) T;                                                              \
        T x = TO_VALUE(from, first), y = TO_VALUE(from, second), z = TO_VALUE(from, third); \
        (void)y, (void)z;                                                                   \
        result = TO_ELEMENT(type, (VALUE(type))(formula));                                  \
    }

#define NEEDS_NO_DOUBLES(real, integer) \
    (sizeof(VALUE(real)) == sizeof(float) && sizeof(ELEMENT(integer)) == 1)

#define QUANTIZE(result, type, from, x, scale, zero)                                    \
    ELEMENT(type) result;                                                               \
    if (NEEDS_NO_DOUBLES(from, type))                                                   \
        result = (ELEMENT(type))quantize_byte(DTYPE_OF(type), (float)TO_VALUE(from, x), \
                                              (float)TO_VALUE(from, scale), (int)zero); \
    else                                                                                \
        store_real(DTYPE_OF(type), &result, 0,                                          \
                   QUANTIZE_FORMULA(TO_VALUE(from, x), TO_VALUE(from, scale), (double)zero));

#define DEQUANTIZE(result, type, from, x, scale, zero)                     \
    ELEMENT(type) result;                                                  \
    {                                                                      \
        typedef VALUE(type) T;                                             \
        T step = TO_VALUE(type, scale);                                    \
        T value = NEEDS_NO_DOUBLES(type, from)                             \
                      ? DEQUANTIZE_FORMULA((int)x, step, (int)zero)        \
                      : DEQUANTIZE_FORMULA((double)x, step, (double)zero); \
        result = TO_ELEMENT(type, value);                                  \
    }

SPECIALIZED INDEX offset_of(const MapArguments *a, int operand, int access, INDEX index) {
    INDEX start = (INDEX)a->start[operand];
    if (access == ACCESS_DENSE)
        return start + index;
    return start + strided_offset(index, a->axes, a->stride[operand], RANK);
}

/* Where it can, it counts on from the thread's first or last element, which saves divisions. */
SPECIALIZED INDEX lane_offset(const MapArguments *a, int operand, int access, INDEX first,
                              int lane) {
    if (access == ACCESS_DENSE || SPREAD == SPREAD_ANY || lane == 0)
        return offset_of(a, operand, access, first + lane);
    INDEX step = (INDEX)a->stride[operand][RANK - 1];
    INDEX onwards = offset_of(a, operand, access, first) + lane * step;
    if (SPREAD == SPREAD_ONE)
        return onwards;
    INDEX backwards = offset_of(a, operand, access, first + LANES - 1) - (LANES - 1 - lane) * step;
    INDEX column = take_position(&first, &a->axes[RANK - 1]);
    return column + lane < (INDEX)a->axes[RANK - 1].length ? onwards : backwards;
}

#define LOAD_INPUT(number, type, access, piece)                                  \
    PACK(type, LANES) input##number;                                             \
    UNROLL                                                                       \
    for (int lane = 0; lane < lanes; lane++) {                                   \
        ELEMENT(type) *to = &input##number.lane[lane];                           \
        const ELEMENT(type) *from = (const ELEMENT(type) *)a->at.input[number];  \
        int length = access == ACCESS_REPEATED || lanes == 1 ? 1 : piece;        \
        if (lane % piece == 0)                                                   \
            move_aligned(to, from + lane_offset(a, number, access, first, lane), \
                         length * (int)sizeof *to);                              \
        else if (access == ACCESS_REPEATED)                                      \
            *to = to[-1];                                                        \
    }

#define READ_LANE(number, type, access, piece) ELEMENT(type) r##number = input##number.lane[lane];

/* `lanes` is LANES or 1. */
SPECIALIZED void map_lanes(const MapArguments *a, INDEX first, int lanes) {
    INPUTS(LOAD_INPUT)
    PACK(OUTPUT, LANES) output;
    UNROLL
    for (int lane = 0; lane < lanes; lane++) {
        INPUTS(READ_LANE)
        PROGRAM
        output.lane[lane] = RESULT;
    }
    INDEX offset = offset_of(a, OUTPUT_NUMBER, OUTPUT_ACCESS, first);
    move_aligned((ELEMENT(OUTPUT) *)a->at.output + offset, output.lane,
                 lanes * (int)sizeof output.lane[0]);
}

KERNEL(map, MapArguments, STEP_THREADS) {
    INDEX packs = (INDEX)a.count / LANES;
    EACH_ITEM (INDEX, i, packs) {
        map_lanes(&a, i * LANES, LANES);
    }
#if TAIL
    if (blockIdx.x == 0 && threadIdx.x < (INDEX)a.count % LANES)
        map_lanes(&a, packs * LANES + threadIdx.x, 1);
#endif
}
