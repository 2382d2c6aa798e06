/* Matmul whose b is not packed: batched, broadcast, and with either operand transposed. With a
 * packed b it is a pointwise convolution (conv.c). */
#include "kernels/cpu/simd/gemm.h"
#include "kernels/cpu/simd/kernels.h"

enum {
    TASK_MULTIPLIES = 1 << 16, /* the fewest that are worth a task */
    TASKS_PER_THREAD = 4,
};

/* A block is some rows and some columns of one of the results. */
typedef struct {
    const Call *call;
    Gemm whole; /* the first product */
    int batch_axes;
    int64_t block_rows, block_columns, row_blocks, column_blocks;
} MatmulJob;

static Matrix operand_matrix(const Operand *operand, const void *data, bool transposed) {
    return transposed ? (Matrix){data, 1, operand->pitch} : (Matrix){data, operand->pitch, 1};
}

/* Where the matrix for the result number `batch` starts in an operand that may broadcast. */
static int64_t batch_offset(const MatmulJob *job, const Operand *operand, int64_t batch) {
    if (operand->shape.rank == 2)
        return 0;
    const Dim *lengths = job->call->outputs[0].shape.dim;
    int64_t offset = 0, stride = operand->shape.dim[job->batch_axes] * operand->pitch;
    for (int axis = job->batch_axes - 1; axis >= 0; axis--) {
        if (operand->shape.dim[axis] != 1)
            offset += batch % lengths[axis] * stride;
        batch /= lengths[axis];
        stride *= operand->shape.dim[axis];
    }
    return offset;
}

static void multiply_blocks(void *context, int64_t begin, int64_t end, void *scratch) {
    const MatmulJob *job = context;
    const Gemm *whole = &job->whole;
    for (int64_t block = begin; block < end; block++) {
        int64_t column = block % job->column_blocks * job->block_columns;
        int64_t row = block / job->column_blocks % job->row_blocks * job->block_rows;
        int64_t batch = block / job->column_blocks / job->row_blocks;
        Gemm gemm = *whole;
        gemm.rows = min_int(whole->rows - row, job->block_rows);
        gemm.columns = min_int(whole->columns - column, job->block_columns);
        gemm.result = result_at(&whole->result, batch * whole->rows + row, column);
        if (gemm.depth > 0) {
            gemm.a = matrix_at(whole->a, row, 0);
            gemm.b = matrix_at(whole->b, 0, column);
            gemm.a.data += batch_offset(job, &job->call->inputs[INPUT_DATA], batch);
            gemm.b.data += batch_offset(job, &job->call->inputs[INPUT_WEIGHT], batch);
        }
        gemm_run(&gemm, scratch);
    }
}

static bool run_matmul(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)error;
    const Call *call = &kernel->call;
    const Operand *a = &call->inputs[INPUT_DATA], *b = &call->inputs[INPUT_WEIGHT];
    const Shape *shape = &call->outputs[0].shape;
    bool transpose_a = call->attrs->matmul.transpose_a;
    MatmulJob job = {.call = call, .batch_axes = shape->rank - 2};
    Gemm *whole = &job.whole;
    *whole = (Gemm){
        .a = operand_matrix(a, buffers->inputs[INPUT_DATA], transpose_a),
        .b = operand_matrix(b, buffers->inputs[INPUT_WEIGHT], call->attrs->matmul.transpose_b),
        .rows = shape->dim[job.batch_axes],
        .depth = a->shape.dim[job.batch_axes + !transpose_a],
        .columns = shape->dim[job.batch_axes + 1],
        .result = call_result(call, buffers)};

    /* Results that share their b are one tall result. */
    int64_t batches = shape_span(shape, 0, job.batch_axes);
    if (!transpose_a && shape_span(&b->shape, 0, b->shape.rank - 2) == 1) {
        whole->rows *= batches;
        batches = 1;
    }

    /* Each block of rows packs b again, so the threads rather divide the columns. Few rows go
     * at the speed of memory, which wants long pieces of b's rows. */
    job.row_blocks = divide_up(whole->rows, GEMM_MAX_ROWS);
    job.block_rows = divide_up(whole->rows, job.row_blocks);
    job.row_blocks = divide_up(whole->rows, job.block_rows);
    int64_t each = whole->rows > GEMM_FEW_ROWS ? TASKS_PER_THREAD : 1;
    int64_t cuts = divide_up(kernel->threads * each, batches * job.row_blocks);
    job.block_columns = round_up(divide_up(whole->columns, cuts), PANEL_COLUMNS);
    job.column_blocks = divide_up(whole->columns, job.block_columns);

    int64_t outputs = job.block_rows * min_int(job.block_columns, whole->columns);
    int64_t grain = divide_up(divide_up(TASK_MULTIPLIES, outputs), max_int(whole->depth, 1));
    team_run_ranges(team, batches * job.row_blocks * job.column_blocks, grain, multiply_blocks,
                    &job);
    return true;
}

static bool accepts_matmul(const Call *call) {
    return call->outputs[0].dtype == DTYPE_F32 && call->inputs[INPUT_WEIGHT].packing.format == 0;
}

const CpuKernelType SIMD_NAME(matmul_kernel) = {
    .name = "matmul_" SIMD_TITLE, .op = OP_MATMUL, .accepts = accepts_matmul, .run = run_matmul};
