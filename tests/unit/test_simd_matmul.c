/* The fast matmul against plain loops in double. */
#include "tests/unit/contraction_check.h"

/* The matrix that an operand gives to the result number `batch`. */
static const float *operand_matrix(const KernelCheck *check, int input, int64_t batch) {
    const Shape *shape = &check->inputs[input].shape;
    int64_t offset = 0;
    for (int axis = shape->rank - 3; axis >= 0; axis--) {
        offset += batch % shape->dim[axis] * shape_span(shape, axis + 1, shape->rank);
        batch /= check->output.shape.dim[axis];
    }
    return (const float *)check->inputs[input].data + offset;
}

static double expected_sum(const KernelCheck *check, int64_t element) {
    bool transpose_a = check->attrs.matmul.transpose_a;
    bool transpose_b = check->attrs.matmul.transpose_b;
    int last = check->output.shape.rank - 1;
    int64_t rows = check->output.shape.dim[last - 1], columns = check->output.shape.dim[last];
    int64_t depth = check->inputs[INPUT_DATA].shape.dim[last - transpose_a];
    int64_t row = element / columns % rows, column = element % columns;
    const float *a = operand_matrix(check, INPUT_DATA, element / columns / rows);
    const float *b = operand_matrix(check, INPUT_WEIGHT, element / columns / rows);
    double sum = 0;
    for (int64_t k = 0; k < depth; k++)
        sum += (double)a[transpose_a ? k * rows + row : row * depth + k] *
               b[transpose_b ? column * depth + k : k * columns + column];
    return sum;
}

static Shape transposed_if(bool transposed, Shape shape) {
    Shape result = shape;
    if (transposed) {
        result.dim[shape.rank - 2] = shape.dim[shape.rank - 1];
        result.dim[shape.rank - 1] = shape.dim[shape.rank - 2];
    }
    return result;
}

/* The shapes are [..., M, K] and [..., K, N], before they are transposed. */
static void check_matmul(Shape a, Shape b, bool transpose_a, bool transpose_b, bool pack) {
    Shape y = a;
    y.dim[y.rank - 1] = b.dim[b.rank - 1];
    for (int axis = 0; axis < b.rank - 2; axis++)
        y.dim[axis] = max_int(a.dim[axis], b.dim[axis]);
    KernelCheck check = {.op = OP_MATMUL,
                         .attrs.matmul = {transpose_a, transpose_b},
                         .inputs = {{DTYPE_F32, transposed_if(transpose_a, a)},
                                    {DTYPE_F32, transposed_if(transpose_b, b)}},
                         .output = {DTYPE_F32, y},
                         .pack_weight = pack};
    bool packed = pack && !transpose_a && b.rank == 2 && shape_elements(&b) > 0;
    check.kernel = packed ? "packed_matmul_" : "matmul_";
    if (a.dim[0] > 1 && (a.rank > 2 || !transpose_a))
        check.sampled_inputs |= 1U << INPUT_DATA;
    if (b.dim[0] > 1 && b.rank > 2)
        check.sampled_inputs |= 1U << INPUT_WEIGHT;
    check_contraction(check, expected_sum);
}

static void check_every_way(Shape a, Shape b) {
    for (int way = 0; way < 4; way++)
        check_matmul(a, b, way & 1, way & 2, false);
    check_matmul(a, b, false, false, true);
    check_matmul(a, b, false, true, true);
}

static void odd_shapes(void **state) {
    (void)state;
    for (int i = 0; i < 150; i++) {
        int64_t rows = random_between(1, 30), depth = random_between(1, 40);
        check_matmul(SHAPE(rows, depth), SHAPE(depth, random_between(1, 140)),
                     random_between(0, 3) == 0, random_between(0, 1), random_between(0, 1));
    }
}

static void vectors(void **state) {
    (void)state;
    check_every_way(SHAPE(1, 1), SHAPE(1, 1));
    check_every_way(SHAPE(1, 1100), SHAPE(1100, 70));
    check_every_way(SHAPE(70, 300), SHAPE(300, 1));
    check_every_way(SHAPE(33, 1), SHAPE(1, 65));
}

static void several_blocks(void **state) {
    (void)state;
    check_every_way(SHAPE(13, 2100), SHAPE(2100, 17));
    check_every_way(SHAPE(401, 9), SHAPE(9, 67));
    check_matmul(SHAPE(14, 600), SHAPE(600, 200), false, false, true);
    check_matmul(SHAPE(3, 64), SHAPE(64, 1500), false, true, true);
}

static void batches_and_broadcasting(void **state) {
    (void)state;
    check_every_way(SHAPE(3, 5, 7), SHAPE(3, 7, 19));
    check_every_way(SHAPE(2, 3, 5, 7), SHAPE(7, 19));
    check_every_way(SHAPE(3, 5, 7), SHAPE(1, 7, 19));
    check_every_way(SHAPE(1, 5, 7), SHAPE(3, 7, 19));
    check_every_way(SHAPE(2, 1, 4, 5, 7), SHAPE(1, 3, 4, 7, 9));
    check_every_way(SHAPE(3000, 2, 3), SHAPE(3000, 3, 2));
}

static void no_depth(void **state) {
    (void)state;
    check_every_way(SHAPE(2, 7, 0), SHAPE(0, 70));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(odd_shapes),     cmocka_unit_test(vectors),
        cmocka_unit_test(several_blocks), cmocka_unit_test(batches_and_broadcasting),
        cmocka_unit_test(no_depth),
    };
    return cmocka_run_group_tests(tests, NULL, close_check_devices);
}
