/* Matrix products, a block of an output row at a time. */
#include "kernels/portable/bodies/elements.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/rows.h"
#include "kernels/portable/walk.h"

typedef struct {
    Walk rows; /* of the output: where each starts in a, and where its matrix starts in b */
    int64_t depth, depth_step; /* the contracted axis of a */
    int64_t blocks;            /* in a row */
} Product;

static void multiply_block(const Work *work, const Cursor *row, int64_t column, Number *sums,
                           int64_t count) {
    const Product *product = work->state;
    DType dtype = work->inputs[INPUT_DATA].dtype;
    int64_t pitch = work->inputs[INPUT_WEIGHT].pitch, step = product->depth_step;
    const void *a = input_at(work, INPUT_DATA, row->offset[INPUT_DATA]);
    int64_t matrix = row->offset[INPUT_WEIGHT];
    if (work->attrs->matmul.transpose_b) {
        for (int64_t j = 0; j < count; j++) {
            const void *b = input_at(work, INPUT_WEIGHT, matrix + (column + j) * pitch);
            sums[j] = add_products(sums[j], dtype, a, step, b, product->depth);
        }
        return;
    }
    for (int64_t k = 0; k < product->depth; k++) {
        const void *b = input_at(work, INPUT_WEIGHT, matrix + k * pitch + column);
        add_multiple(sums, load_number(dtype, a, k * step), dtype, b, count);
    }
}

static void multiply_blocks(const Work *work, int64_t begin, int64_t end) {
    const Product *product = work->state;
    for (int64_t block = begin; block < end; block++) {
        int64_t row = block / product->blocks, column = block % product->blocks * ROW_BLOCK;
        int64_t count = min_int(operand_row(&work->outputs[0]) - column, ROW_BLOCK);
        Cursor cursor = cursor_at(&product->rows, row);
        Number *sums = zeroed_sums(work, count);
        if (product->depth > 0)
            multiply_block(work, &cursor, column, sums, count);
        store_sums(work, sums, row, column, count);
    }
}

static bool prepare_matmul(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    const Operand *a = &call->inputs[INPUT_DATA], *y = &call->outputs[0];
    bool transposed = call->attrs->matmul.transpose_a;
    int last = y->shape.rank - 1;
    Product product;
    walk_start(&product.rows, &y->shape);
    int64_t *a_strides = walk_add(&product.rows, a);
    int64_t *b_strides = walk_add(&product.rows, &call->inputs[INPUT_WEIGHT]);
    product.depth = a->shape.dim[a->shape.rank - (transposed ? 2 : 1)];
    product.depth_step = transposed ? a->pitch : 1;
    product.blocks = divide_up(operand_row(y), ROW_BLOCK);
    a_strides[last - 1] = transposed ? 1 : a->pitch;
    b_strides[last - 1] = 0;
    product.rows.shape.rank--;
    double cost = 0.5 * (double)product.depth * (double)min_int(operand_row(y), ROW_BLOCK) + 30;
    Division division = {multiply_blocks, operand_rows(y) * product.blocks, cost,
                         WITH_STATE(product)};
    return divide_work(kernel, &division, error);
}

PORTABLE_KERNEL(MATMUL, matmul, run_work);
