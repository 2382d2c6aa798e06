/* ONNX Runtime's operators on weights of a few bits, with a scale for each block. A matrix is
 * frozen, so it is dequantized once for the session; a table only where it is read. */
#include "onnx/checks.h"
#include "onnx/formulas.h"
#include "onnx/operators.h"

static int read_bits(Lowering *l) {
    int64_t bits = int_attribute(l, "bits", 4);
    return REQUIRE_SUPPORT(l, bits == 2 || bits == 4 || bits == 8,
                           "weft supports 2, 4 or 8 bits, found %" PRId64, bits)
               ? (int)bits
               : 4;
}

static int64_t positive(Lowering *l, const char *name, int64_t number) {
    return REQUIRE(l, number > 0 && number <= MAX_ELEMENTS,
                   "expected a positive %s, found %" PRId64, name, number)
               ? number
               : 1;
}

/* The numbers that the bytes hold along the last axis. */
static Value *unpack(Lowering *l, Value *bytes, int bits, bool lowest_first) {
    Builder *b = l->b;
    int count = 8 / bits, rank = rank_of(bytes);
    if (!REQUIRE(l, dtype_of(bytes) == DTYPE_U8 && rank > 0,
                 "expected numbers packed in uint8, found %s %s", dtype_name(dtype_of(bytes)),
                 SHAPE_OF(bytes)) ||
        count == 1)
        return bytes;
    uint8_t shifts[4];
    for (int i = 0; i < count; i++)
        shifts[i] = (uint8_t)(bits * (lowest_first ? i : count - 1 - i));
    Value *x = b_insert_axis(b, bytes, rank);
    x = b_binary(b, FN_SHIFT_RIGHT, x, b_constant(b, DTYPE_U8, SHAPE(count), shifts));
    return b_merge_axes(b, b_with(b, FN_AND, x, (1 << bits) - 1), rank - 1, rank + 1);
}

/* Older models keep these operands flat. */
static Value *matrix_input(Lowering *l, int index, const char *name, Dim rows, Dim columns) {
    Value *x = input(l, index);
    Dim count = dim_span(l->sizes, &x->type.shape, 0, rank_of(x));
    REQUIRE_SHAPE(l, dim_may_equal(count, dim_multiply(l->sizes, rows, columns)),
                  "expected %s to have %" PRId64 " by %" PRId64 " elements, found %s", name, rows,
                  columns, SHAPE_OF(x));
    return b_reshape(l->b, x, SHAPE(rows, columns));
}

/* A zero point that is null is 0. */
static Value *dequantized(Builder *b, Value *codes, Value *scale, Value *zero) {
    Value *x = b_cast(b, codes, DTYPE_F32);
    x = zero ? b_subtract(b, x, b_cast(b, zero, DTYPE_F32)) : x;
    return b_cast(b, b_multiply(b, x, b_cast(b, scale, DTYPE_F32)), dtype_of(scale));
}

static Value *lower_matmul_n_bits(Lowering *l) {
    enum { DATA, CODES, SCALES, ZEROS, BLOCK_OF_ROW, BIAS };
    Builder *b = l->b;
    refuse_other_attributes(l, "K N bits block_size accuracy_level weight_prepacked");
    refuse_flags(l, "weight_prepacked");
    int bits = read_bits(l);
    int64_t depth = positive(l, "K", required_int(l, "K"));
    int64_t columns = positive(l, "N", required_int(l, "N"));
    int64_t block = positive(l, "block_size", required_int(l, "block_size"));
    int64_t blocks = divide_up(depth, block);
    Value *codes = matrix_input(l, CODES, "B", columns, blocks * block * bits / 8);
    codes = unpack(l, codes, bits, true);
    Value *scale = matrix_input(l, SCALES, "scales", columns, blocks), *zero;
    if (!has_input(l, ZEROS)) {
        zero = b_filled(b, DTYPE_U8, SHAPE(1, blocks), 1 << (bits - 1));
    } else if (dtype_of(input(l, ZEROS)) == DTYPE_U8) {
        zero = matrix_input(l, ZEROS, "zero_points", columns, divide_up(blocks * bits, 8));
        zero = b_slice_axis(b, unpack(l, zero, bits, true), 1, 0, blocks);
    } else {
        zero = matrix_input(l, ZEROS, "zero_points", columns, blocks);
    }
    Value *weights;
    if (has_input(l, BLOCK_OF_ROW)) {
        Value *owners = b_slice_axis(b, input(l, BLOCK_OF_ROW), 0, 0, depth);
        codes = b_slice_axis(b, codes, 1, 0, depth);
        scale = b_take(b, scale, owners, 1);
        weights = dequantized(b, codes, scale, b_take(b, zero, owners, 1));
    } else {
        codes = b_split_axis(b, codes, 1, blocks, block);
        scale = b_insert_axis(b, scale, 2);
        weights = dequantized(b, codes, scale, b_insert_axis(b, zero, 2));
        weights = b_slice_axis(b, b_merge_axes(b, weights, 1, 3), 1, 0, depth);
    }
    return add_channel_bias(l, b_matmul(b, input(l, DATA), b_move_axis(b, weights, 0, 1)), BIAS);
}

/* The codes stand for the levels of FP4 or of NormalFloat (Dettmers and others, 2023). The blocks
 * run through the whole matrix. */
static Value *lower_matmul_bnb4(Lowering *l) {
    static const float levels[][16] = {
        {0, 1.F / 192, 2.F / 3, 1, 1.F / 3, 0.5F, 1.F / 6, 0.25F, -0.F, -1.F / 192, -2.F / 3, -1,
         -1.F / 3, -0.5F, -1.F / 6, -0.25F},
        {-1, -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F,
         -0.0910500363F, 0, 0.0795802996F, 0.160930201F, 0.246112302F, 0.337915242F, 0.440709829F,
         0.562617004F, 0.722956836F, 1},
    };
    Builder *b = l->b;
    int64_t kind = required_int(l, "quant_type"), depth = positive(l, "K", required_int(l, "K"));
    int64_t columns = positive(l, "N", required_int(l, "N"));
    int64_t block = positive(l, "block_size", required_int(l, "block_size"));
    if (!REQUIRE(l, kind == 0 || kind == 1, "expected a quant_type of 0 or 1, found %" PRId64,
                 kind))
        return NULL;
    Dim count = dim_multiply(l->sizes, depth, columns);
    Value *codes = unpack(l, matrix_input(l, 1, "B", 1, divide_up(count, 2)), 4, false);
    Value *scale = matrix_input(l, 2, "absmax", 1, divide_up(count, block));
    scale = b_slice_axis(b, b_repeat_each(b, scale, 1, block), 1, 0, count);
    Value *table = b_constant(b, DTYPE_F32, SHAPE(16), levels[kind]);
    Value *weights = b_take(b, table, b_slice_axis(b, codes, 1, 0, count), 0);
    weights = b_reshape(b, dequantized(b, weights, scale, NULL), SHAPE(columns, depth));
    weights = int_attribute(l, "transB", 1) ? b_move_axis(b, weights, 0, 1) : weights;
    return b_matmul(b, input(l, 0), weights);
}

typedef struct {
    Value *rows;    /* never negative */
    int row_axis;   /* of the table */
    int block_axis; /* of the table */
    int64_t block;
    int bits; /* of a number in the table's bytes, or 0 if its elements are the numbers */
} Lookup;

/* The scales or zero points that go with the codes that were looked up. */
static Value *block_operand(Lowering *l, const Lookup *lookup, Value *operand, bool is_packed,
                            const Value *codes) {
    Builder *b = l->b;
    bool is_along_rows = lookup->block_axis == lookup->row_axis;
    Value *rows = lookup->rows;
    if (is_along_rows)
        rows = b_divide(b, rows, b_index(b, lookup->block));
    if (dim_of(operand, lookup->row_axis) == 1)
        rows = b_raise_rank(b, b_index(b, 0), rank_of(rows));
    operand = b_take(b, operand, rows, lookup->row_axis);
    operand = is_packed ? unpack(l, operand, lookup->bits, true) : operand;
    if (is_along_rows || b->failed)
        return operand;
    int axis = lookup->block_axis + (lookup->block_axis > lookup->row_axis ? rank_of(rows) - 1 : 0);
    operand = b_repeat_each(b, operand, axis, lookup->block);
    return b_slice_axis(b, operand, axis, 0, dim_of(codes, axis));
}

static Value *lower_gather_block_quantized(Lowering *l) {
    enum { TABLE, INDICES, SCALES, ZEROS };
    Builder *b = l->b;
    Value *table = input(l, TABLE);
    int rank = rank_of(table);
    Lookup lookup = {.row_axis = b_axis(b, int_attribute(l, "gather_axis", 0), rank)};
    lookup.block_axis = b_axis(b, int_attribute(l, "quantize_axis", 1), rank);
    lookup.block = int_attribute(l, "block_size", 128);
    lookup.block =
        positive(l, "block_size", lookup.block ? lookup.block : dim_of(table, lookup.block_axis));
    lookup.bits = dtype_of(table) == DTYPE_U8 ? read_bits(l) : 0;
    REQUIRE_SUPPORT(
        l, !lookup.bits || (lookup.row_axis == 0 && lookup.block_axis == rank - 1 && rank > 1),
        "in a table of uint8 weft gathers along the first axis, with blocks along the last");

    /* An index that is out of range gives zeros. */
    Value *rows = b_cast(b, input(l, INDICES), DTYPE_I64);
    Value *length = b_dim_value(b, dim_of(table, lookup.row_axis));
    Value *from_end = b_add(b, rows, length);
    rows = b_where(b, b_with(b, FN_LESS, rows, 0), from_end, rows);
    lookup.rows = b_binary(b, FN_MOD, rows, length);
    Value *exists = b_binary(b, FN_EQUAL, rows, lookup.rows);
    for (int axis = lookup.row_axis + 1; axis < rank; axis++)
        exists = b_insert_axis(b, exists, rank_of(exists));

    Value *codes = b_take(b, table, lookup.rows, lookup.row_axis);
    codes = lookup.bits ? unpack(l, codes, lookup.bits, true) : codes;
    Value *scale = block_operand(l, &lookup, ranked_input(l, SCALES, "scales", rank), false, codes);
    Value *zero = lookup.bits ? b_like(b, codes, 1 << (lookup.bits - 1)) : NULL;
    if (has_input(l, ZEROS))
        zero = block_operand(l, &lookup, ranked_input(l, ZEROS, "zero_points", rank), lookup.bits,
                             codes);
    Value *y = dequantized(b, codes, scale, zero);
    return b_where(b, exists, y, b_like(b, y, 0));
}

const Operator blocked_weights_operators[] = {
    {"com.microsoft.GatherBlockQuantized", 1, 4, lower_gather_block_quantized},
    {"com.microsoft.MatMulBnb4", 1, 3, lower_matmul_bnb4},
    {"com.microsoft.MatMulNBits", 1, 6, lower_matmul_n_bits},
    {0},
};
