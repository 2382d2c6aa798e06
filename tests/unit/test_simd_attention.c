/* The fast attention against plain loops in double. */
#include "tests/unit/kernel_check.h"

#include <math.h>
#include <stdlib.h>

enum { QUERY, KEY, VALUE, MASK, INPUTS };

typedef struct {
    int64_t samples, heads, queries, keys, depth, width;
    Tensor mask; /* may be zeroed */
    bool zero_masked_rows;
} Case;

static double mask_at(const Tensor *mask, const int64_t position[4]) {
    if (!mask->data)
        return 0;
    int64_t index = 0;
    for (int axis = 0; axis < 4; axis++)
        index = index * mask->shape.dim[axis] + position[axis] % mask->shape.dim[axis];
    return ((const float *)mask->data)[index];
}

static void expect_row(const Case *sizes, KernelCheck *check, int64_t sample, int64_t head,
                       int64_t query) {
    const float *q = check->inputs[QUERY].data, *k = check->inputs[KEY].data;
    const float *v = check->inputs[VALUE].data;
    int64_t row = (sample * sizes->queries + query) * sizes->heads + head;
    int64_t first_key = sample * sizes->keys * sizes->heads + head;
    double *weights = test_calloc((size_t)sizes->keys + 1, sizeof(double));
    double largest = -INFINITY, total = 0;
    for (int64_t key = 0; key < sizes->keys; key++) {
        for (int64_t i = 0; i < sizes->depth; i++)
            weights[key] += (double)q[row * sizes->depth + i] *
                            k[(first_key + key * sizes->heads) * sizes->depth + i];
        weights[key] = weights[key] * check->attrs.attention.scale +
                       mask_at(&sizes->mask, (int64_t[]){sample, head, query, key});
        largest = fmax(largest, weights[key]);
    }
    for (int64_t key = 0; key < sizes->keys; key++) {
        weights[key] = exp(weights[key] - largest);
        total += weights[key];
    }
    for (int64_t i = 0; i < sizes->width; i++) {
        double sum = 0;
        for (int64_t key = 0; key < sizes->keys; key++)
            sum += weights[key] / total * v[(first_key + key * sizes->heads) * sizes->width + i];
        ((float *)check->output.data)[row * sizes->width + i] =
            sizes->zero_masked_rows && isnan(total) ? 0 : (float)sum;
    }
    test_free(weights);
}

/* Frees the mask. */
static void check_attention(Case sizes) {
    int64_t samples = sizes.samples, heads = sizes.heads;
    KernelCheck check = {
        .op = OP_ATTENTION,
        .attrs.attention = {heads, 0.7f, sizes.zero_masked_rows},
        .input_count = INPUTS,
        .inputs = {random_tensor(DTYPE_F32, SHAPE(samples, sizes.queries, heads * sizes.depth)),
                   random_tensor(DTYPE_F32, SHAPE(samples, sizes.keys, heads * sizes.depth)),
                   random_tensor(DTYPE_F32, SHAPE(samples, sizes.keys, heads * sizes.width)),
                   sizes.mask},
        .output = random_tensor(DTYPE_F32, SHAPE(samples, sizes.queries, heads * sizes.width)),
        .tolerance = 1e-5,
        .kernel = "attention_",
        .sampled_inputs = (1U << INPUTS) - 1};
    for (int64_t sample = 0; sample < samples; sample++)
        for (int64_t head = 0; head < heads; head++)
            for (int64_t query = 0; query < sizes.queries; query++)
                expect_row(&sizes, &check, sample, head, query);
    check_kernel(&check);
    for (int i = 0; i < INPUTS; i++)
        free(check.inputs[i].data);
    free(check.output.data);
}

static void odd_shapes(void **state) {
    (void)state;
    for (int i = 0; i < 30; i++) {
        Case sizes = {.samples = 1 + i % 2, .heads = 1 + i % 3};
        sizes.queries = random_between(1, 20);
        sizes.keys = random_between(1, 70);
        sizes.depth = random_between(1, 40);
        sizes.width = random_between(1, 70);
        check_attention(sizes);
    }
}

static void every_way_to_broadcast_the_mask(void **state) {
    (void)state;
    for (int whole = 0; whole < 16; whole++) {
        Shape shape = SHAPE(2, 3, 5, 19);
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dim[axis] = (whole >> axis) & 1 ? shape.dim[axis] : 1;
        check_attention((Case){2, 3, 5, 19, 8, 6, random_tensor(DTYPE_F32, shape)});
    }
}

static void several_blocks(void **state) {
    (void)state;
    check_attention((Case){2, 1, 301, 33, 8, 5});
    check_attention((Case){1, 2, 14, 1300, 4, 7, random_tensor(DTYPE_F32, SHAPE(1, 1, 14, 1300))});
    check_attention((Case){1, 1, 14, 9, 300, 200});
}

static void extreme_masks(void **state) {
    (void)state;
    enum { KEYS = 1100 };
    /* Each row has `value` for the keys in [first, last). */
    static const struct {
        int first, last;
        float value;
    } rows[] = {{0, KEYS, -INFINITY}, {0, 1050, -INFINITY}, {3, KEYS, -INFINITY},
                {0, 600, -3e38f},     {0, KEYS, -3e38f},    {700, 701, 500},
                {2, 3, NAN},          {800, 801, NAN},      {600, 601, INFINITY}};
    for (int zero_masked_rows = 0; zero_masked_rows < 2; zero_masked_rows++) {
        Tensor mask = random_tensor(DTYPE_F32, SHAPE(1, 1, COUNT_OF(rows), KEYS));
        for (int row = 0; row < COUNT_OF(rows); row++)
            for (int key = rows[row].first; key < rows[row].last; key++)
                ((float *)mask.data)[row * KEYS + key] = rows[row].value;
        check_attention((Case){1, 2, COUNT_OF(rows), KEYS, 4, 5, mask, zero_masked_rows});
    }
}

static void empty_inputs(void **state) {
    (void)state;
    check_attention((Case){2, 2, 3, 0, 4, 5});
    check_attention((Case){2, 2, 3, 7, 0, 5});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(odd_shapes),     cmocka_unit_test(every_way_to_broadcast_the_mask),
        cmocka_unit_test(several_blocks), cmocka_unit_test(extreme_masks),
        cmocka_unit_test(empty_inputs),
    };
    return cmocka_run_group_tests(tests, NULL, close_check_devices);
}
