/* Attention, for one block of one head's queries at a time, with the scores in scratch memory.
 *
 * The keys come in blocks of a fixed length. Each query keeps the largest score so far and the sum
 * of its weights, and rescales what it has gathered when a later block raises the largest. */
#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/gemm.h"
#include "kernels/cpu/simd/kernels.h"

enum { INPUT_QUERY, INPUT_KEY, INPUT_VALUE, INPUT_MASK };
enum { MASK_SAMPLE, MASK_HEAD, MASK_QUERY, MASK_KEY, MASK_AXES };

enum {
    KEY_BLOCK = 512,
    QUERY_BLOCK = 144,
    FEWEST_QUERIES = 24, /* in a block that is cut only to occupy the threads */
    TASKS_PER_THREAD = 3,
};

typedef struct {
    char gemm[GEMM_SCRATCH_BYTES];
    float scores[QUERY_BLOCK * (KEY_BLOCK + VEC_LANES)];
    float largest[QUERY_BLOCK], total[QUERY_BLOCK];
} AttentionScratch;

_Static_assert(sizeof(AttentionScratch) <= SCRATCH_BYTES, "the scores must fit");

typedef struct {
    const Call *call;
    const Buffers *buffers;
    int64_t queries, keys, block_queries, blocks;
    const float *mask;              /* may be null */
    int64_t mask_stride[MASK_AXES]; /* 0 where it broadcasts */
} AttentionJob;

typedef struct {
    int64_t sample, head, first, count;
} QueryBlock;

/* One head of an operand [B, rows, H * width], from a row on. */
static int64_t head_offset(const Operand *operand, const QueryBlock *block, int64_t row,
                           int64_t width) {
    return (block->sample * operand->shape.dim[1] + row) * operand->pitch + block->head * width;
}

static Matrix head_matrix(const AttentionJob *job, int input, const QueryBlock *block, int64_t row,
                          int64_t width) {
    const Operand *operand = &job->call->inputs[input];
    const float *data = job->buffers->inputs[input];
    return (Matrix){width > 0 ? data + head_offset(operand, block, row, width) : data,
                    operand->pitch, 1};
}

/* Scales and masks a row of scores, fills its last vector with -infinity, and gives the largest. A
 * NaN may be passed over, since it reaches the total anyway. */
static float mask_scores(float *scores, int64_t count, float scale, const float *mask,
                         bool mask_varies) {
    Vec lowest = vec_splat(-INFINITY), largest = lowest;
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        Vec score = vec_load_upto(scores + i, count - i) * scale;
        if (mask)
            score += mask_varies ? vec_load_upto(mask + i, count - i) : vec_splat(*mask);
        if (count - i < VEC_LANES)
            score = vec_select(vec_first_lanes((int)(count - i)), score, lowest);
        vec_store(scores + i, score);
        largest = vec_max(score, largest);
    }
    return vec_largest(largest);
}

/* Turns scores into exp(score - shift), and gives their sum. */
static float exponentiate(float *scores, int64_t count, float shift) {
    Vec total = vec_zero();
    int64_t i = 0;
    for (; i + ABREAST * VEC_LANES <= count; i += ABREAST * VEC_LANES) {
        Vec weights[ABREAST];
        UNROLLED
        for (int64_t v = 0; v < ABREAST; v++)
            weights[v] = vec_exp_nonpositive(vec_load(scores + i + v * VEC_LANES) - shift);
        UNROLLED
        for (int64_t v = 0; v < ABREAST; v++) {
            vec_store(scores + i + v * VEC_LANES, weights[v]);
            total += weights[v];
        }
    }
    for (; i < count; i += VEC_LANES) {
        Vec weight = vec_exp_nonpositive(vec_load(scores + i) - shift);
        vec_store(scores + i, weight);
        total += weight;
    }
    return vec_sum(total);
}

static void scale_row(float *row, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i += VEC_LANES)
        vec_store_upto(row + i, vec_load_upto(row + i, count - i) * factor, count - i);
}

/* While all its scores are -infinity, a query's weights are 0 rather than NaN. */
static float shift_of(float largest) {
    return largest == -INFINITY ? 0 : largest;
}

/* Turns the scores for the keys from `key` on into weights; `gather` is the product that uses
 * them. The rows go through each step together, so that their long dependency chains overlap. */
static void weigh_keys(const AttentionJob *job, const QueryBlock *block, int64_t key,
                       const Gemm *gather, AttentionScratch *scratch) {
    const int64_t *stride = job->mask_stride;
    int64_t pitch = gather->a.row_stride;
    int64_t mask_start = block->sample * stride[MASK_SAMPLE] + block->head * stride[MASK_HEAD] +
                         block->first * stride[MASK_QUERY] + key * stride[MASK_KEY];
    for (int64_t row = 0; row < block->count; row++) {
        const float *mask = job->mask ? job->mask + mask_start + row * stride[MASK_QUERY] : NULL;
        float largest = mask_scores(scratch->scores + row * pitch, gather->depth,
                                    job->call->attrs->attention.scale, mask, stride[MASK_KEY] != 0);
        float before = scratch->largest[row];
        if (largest <= before)
            continue;
        scratch->largest[row] = largest;
        if (key > 0) {
            float factor = vec_exp_nonpositive(vec_splat(before - largest))[0];
            scratch->total[row] *= factor;
            scale_row(result_at(&gather->result, row, 0).y, gather->columns, factor);
        }
    }
    for (int64_t row = 0; row < block->count; row++)
        scratch->total[row] += exponentiate(scratch->scores + row * pitch, gather->depth,
                                            shift_of(scratch->largest[row]));
}

static void normalize_rows(const AttentionJob *job, const Gemm *gather, const float *totals) {
    bool zero_masked_rows = job->call->attrs->attention.zero_masked_rows;
    for (int64_t row = 0; row < gather->rows; row++) {
        float *y = result_at(&gather->result, row, 0).y;
        if (job->keys == 0 || (zero_masked_rows && !(totals[row] > 0)))
            memset(y, 0, (size_t)gather->columns * sizeof(float));
        else
            scale_row(y, gather->columns, 1 / totals[row]);
    }
}

static void attend(const AttentionJob *job, const QueryBlock *block, AttentionScratch *scratch) {
    const Operand *output = &job->call->outputs[0];
    int64_t heads = job->call->attrs->attention.heads;
    int64_t depth = operand_row(&job->call->inputs[INPUT_QUERY]) / heads;
    int64_t width = operand_row(output) / heads;

    /* An odd number of vectors, so that the rows of a tile fall in different sets of the cache. */
    int64_t pitch = (divide_up(min_int(job->keys, KEY_BLOCK), VEC_LANES) | 1) * VEC_LANES;
    float *y = (float *)job->buffers->outputs[0] + head_offset(output, block, block->first, width);
    Gemm score = {.a = head_matrix(job, INPUT_QUERY, block, block->first, depth),
                  .rows = block->count,
                  .depth = depth,
                  .result = {.y = scratch->scores, .y_pitch = pitch}};
    Gemm gather = {.a = {scratch->scores, pitch, 1},
                   .rows = block->count,
                   .columns = width,
                   .result = {.y = y, .y_pitch = output->pitch}};
    for (int64_t row = 0; row < block->count; row++) {
        scratch->largest[row] = -INFINITY;
        scratch->total[row] = 0;
    }

    for (int64_t key = 0; key < job->keys; key += KEY_BLOCK) {
        Matrix keys = head_matrix(job, INPUT_KEY, block, key, depth);
        score.b = (Matrix){keys.data, 1, keys.row_stride};
        score.columns = gather.depth = min_int(job->keys - key, KEY_BLOCK);
        gemm_run(&score, scratch->gemm);
        weigh_keys(job, block, key, &gather, scratch);
        gather.b = head_matrix(job, INPUT_VALUE, block, key, width);
        gather.resumes = key > 0;
        gemm_run(&gather, scratch->gemm);
    }
    normalize_rows(job, &gather, scratch->total);
}

static void attend_task(void *context, int64_t index, void *scratch) {
    const AttentionJob *job = context;
    int64_t heads = job->call->attrs->attention.heads;
    QueryBlock block = {.sample = index / job->blocks / heads,
                        .head = index / job->blocks % heads,
                        .first = index % job->blocks * job->block_queries};
    block.count = min_int(job->queries - block.first, job->block_queries);
    attend(job, &block, scratch);
}

static void find_mask(AttentionJob *job) {
    const Call *call = job->call;
    if (call->input_count <= INPUT_MASK || call->inputs[INPUT_MASK].dtype == DTYPE_NONE)
        return;
    const Operand *mask = &call->inputs[INPUT_MASK];
    int64_t strides[MAX_RANK];
    operand_strides(mask, strides);
    job->mask = job->buffers->inputs[INPUT_MASK];
    for (int axis = 0; axis < mask->shape.rank; axis++) {
        if (mask->shape.dim[axis] != 1)
            job->mask_stride[MASK_AXES - mask->shape.rank + axis] = strides[axis];
    }
}

static bool run_attention(const CpuKernel *kernel, const Buffers *buffers, Team *team,
                          Error *error) {
    (void)error;
    const Call *call = &kernel->call;
    AttentionJob job = {.call = call,
                        .buffers = buffers,
                        .queries = call->inputs[INPUT_QUERY].shape.dim[1],
                        .keys = call->inputs[INPUT_KEY].shape.dim[1]};
    find_mask(&job);

    int64_t heads = call->outputs[0].shape.dim[0] * call->attrs->attention.heads;
    int64_t cuts = divide_up((int64_t)kernel->threads * TASKS_PER_THREAD, heads);
    cuts =
        max_int(min_int(cuts, job.queries / FEWEST_QUERIES), divide_up(job.queries, QUERY_BLOCK));
    job.block_queries = divide_up(job.queries, cuts);
    job.blocks = divide_up(job.queries, job.block_queries);
    team_run(team, heads * job.blocks, attend_task, &job);
    return true;
}

static bool accepts_attention(const Call *call) {
    return call->outputs[0].dtype == DTYPE_F32;
}

const CpuKernelType SIMD_NAME(attention_kernel) = {.name = "attention_" SIMD_TITLE,
                                                   .op = OP_ATTENTION,
                                                   .accepts = accepts_attention,
                                                   .run = run_attention};
