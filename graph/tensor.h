/* Element types, shapes and host tensors. */
#ifndef WEFT_GRAPH_TENSOR_H
#define WEFT_GRAPH_TENSOR_H

#include "graph/error.h"

#include <stddef.h>
#include <stdint.h>

/* The numbers are those of ONNX and of weft_type. */
typedef enum {
    DTYPE_NONE = 0,
    DTYPE_F32 = 1,
    DTYPE_U8 = 2,
    DTYPE_I8 = 3,
    DTYPE_U16 = 4,
    DTYPE_I16 = 5,
    DTYPE_I32 = 6,
    DTYPE_I64 = 7,
    DTYPE_STRING = 8, /* as its id (graph/strings.h) */
    DTYPE_BOOL = 9,
    DTYPE_F16 = 10,
    DTYPE_F64 = 11,
    DTYPE_U32 = 12,
    DTYPE_U64 = 13,
    DTYPE_BF16 = 16,
    DTYPE_F8_E4M3 = 17,
    DTYPE_F8_E4M3_UZ = 18,
    DTYPE_F8_E5M2 = 19,
    DTYPE_F8_E5M2_UZ = 20,
    DTYPE_U4 = 21,
    DTYPE_I4 = 22,
    DTYPE_F4_E2M1 = 23,
    DTYPE_F8_E8M0 = 24,
    DTYPE_U2 = 25,
    DTYPE_I2 = 26,
    DTYPE_END,
    /* Never in a graph: a string as the caller sees it, which is an address and a size. */
    DTYPE_STRING_VIEW = 127
} DType;

enum { STRING_VIEW_BYTES = 16 };

/* The type that a caller's tensor has in a graph, and to the caller. */
static inline DType dtype_in_graph(DType dtype) {
    return dtype == DTYPE_STRING_VIEW ? DTYPE_STRING : dtype;
}

/* One bit each, so that a set of families is a mask. */
typedef enum {
    FAMILY_FLOAT = 1,
    FAMILY_SIGNED = 2,
    FAMILY_UNSIGNED = 4,
    FAMILY_BOOL = 8,
    FAMILY_INTEGER = FAMILY_SIGNED | FAMILY_UNSIGNED,
    FAMILY_NUMBER = FAMILY_FLOAT | FAMILY_INTEGER,
    FAMILY_ANY = FAMILY_NUMBER | FAMILY_BOOL, /* that kernels compute with */
    /* Floats of up to 8 bits and integers of fewer, each in the low bits of a byte of its own. They
     * are only moved, and recoded to and from their carrier (graph/narrow.h). */
    FAMILY_NARROW = 16,
    FAMILY_STRING = 32,
    FAMILY_STORED = FAMILY_ANY | FAMILY_NARROW | FAMILY_STRING,
} Family;

/* These take any number. For one that is not a DType the size and the family are 0. */
size_t dtype_size(DType dtype);
Family dtype_family(DType dtype);
const char *dtype_name(DType dtype);       /* "float32", for messages */
const char *dtype_short_name(DType dtype); /* "f32", for the text form */

/* What an element takes in an ONNX file. */
int dtype_bits(DType dtype);

/* For a narrow type, the one of float32, int8 and uint8 that holds its values; else the type. */
DType dtype_carrier(DType dtype);

static inline bool dtype_is(DType dtype, Family families) {
    return (dtype_family(dtype) & families) != 0;
}

/* The types that integer matmul and conv multiply. */
static inline bool dtype_is_byte(DType dtype) {
    return dtype == DTYPE_I8 || dtype == DTYPE_U8;
}

/* One element as the widest type of its family: `real` for floats, else `integer`, which holds the
 * bits of an unsigned number, 0 or 1 for a bool, and a narrow type's code. */
typedef union {
    double real;
    int64_t integer;
} Number;

/* Element access for code that is not hot. `data` need not be aligned. */
Number element_get(DType dtype, const void *data, int64_t index);
void element_set(DType dtype, void *data, int64_t index, Number number);
double element_real(DType dtype, const void *data, int64_t index);

/* Rounds to a float type; truncates and saturates to an integer type. */
void element_set_real(DType dtype, void *data, int64_t index, double real);

/* A dimension is a constant, which may be negative in arithmetic, or stands for a size that is
 * known only at run time (see graph/sizes.h). Constants are kept within +-DIM_LIMIT. */
typedef int64_t Dim;
#define DIM_LIMIT ((int64_t)1 << 61)

static inline bool dim_is_static(Dim dim) {
    return dim >= -DIM_LIMIT;
}

enum { MAX_RANK = 10 };

/* The most elements that a tensor may have. Byte counts and their sums then cannot overflow. */
#define MAX_ELEMENTS ((int64_t)1 << 40)

typedef struct {
    int rank;
    Dim dim[MAX_RANK];
} Shape;

/* SHAPE(2, 3). A scalar's shape is (Shape){0}. */
#define SHAPE(...) ((Shape){.rank = COUNT_OF(((Dim[]){__VA_ARGS__})), .dim = {__VA_ARGS__}})

bool shape_is_static(const Shape *shape);
bool shape_equal(const Shape *a, const Shape *b);

/* Fails if a constant dimension is negative or they multiply to more than MAX_ELEMENTS. */
bool shape_check(const Shape *shape, Error *error);

/* The product of axes [from, to), which must be static. */
static inline int64_t shape_span(const Shape *shape, int from, int to) {
    int64_t product = 1;
    for (int axis = from; axis < to; axis++)
        product *= shape->dim[axis];
    return product;
}

static inline int64_t shape_elements(const Shape *shape) {
    return shape_span(shape, 0, shape->rank);
}

/* The coordinates of the element with this row-major index. */
static inline Shape shape_position(const Shape *shape, int64_t index) {
    Shape position = *shape;
    for (int axis = shape->rank - 1; axis >= 0; index /= shape->dim[axis--])
        position.dim[axis] = index % shape->dim[axis];
    return position;
}

/* "[2,3,s0]", by value so that it can stand in an argument list: shape_text(&shape).text. */
typedef struct {
    char text[MAX_RANK * 21 + 3];
} ShapeText;
ShapeText shape_text(const Shape *shape);

/* Dense and row-major, with a static shape. Whoever made it says who owns `data`. */
typedef struct {
    DType dtype;
    Shape shape;
    void *data;
} Tensor;

static inline size_t tensor_bytes(const Tensor *tensor) {
    return (size_t)shape_elements(&tensor->shape) * dtype_size(tensor->dtype);
}

#endif
