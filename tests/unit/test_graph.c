/* The builder, run-time sizes, the text form and the verifier. */
#include "graph/builder.h"
#include "graph/half.h"
#include "tests/unit/graph_text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_msg("\"%s\" lacks \"%s\"", text, part);
}

static void the_first_error_sticks(void **state) {
    (void)state;
    Error error;
    Builder b;
    builder_start(&b, test_unit(), &error);
    Value *x = b_input(&b, "x", DTYPE_F32, SHAPE(2, 3));
    Value *sum = b_binary(&b, FN_ADD, x, b_input(&b, "y", DTYPE_F32, SHAPE(4)));
    b_output(&b, b_matmul(&b, b_move_axis(&b, sum, 5, 0), b_reshape(&b, x, SHAPE(7))));
    assert_null(builder_finish(&b));
    assert_int_equal(error.status, STATUS_BAD_INPUT);
    assert_string_equal(error.message, "the shapes [2,3] and [1,4] do not broadcast");
}

static void shape_arithmetic_is_traced_to_its_sizes(void **state) {
    (void)state;
    Error error;
    Builder b;
    builder_start(&b, test_unit(), &error);
    Value *rows = b_nonzero(&b, b_input(&b, "mask", DTYPE_BOOL, SHAPE(4, 5)));
    Value *shape = b_sizes(&b, rows->type.shape.dim, 2);
    Value *twice = b_with(&b, FN_MUL, b_take(&b, shape, b_index(&b, 0), 0), 2);
    Value *target = b_concat(&b, VALUES(b_insert_axis(&b, twice, 0), shape), 0);
    int sizes_read = count_nodes(b.graph, OP_READ_SIZE);
    Dim dims[MAX_RANK];
    assert_int_equal(b_dims(&b, target, dims, MAX_RANK), 3);
    assert_int_equal(count_nodes(b.graph, OP_READ_SIZE), sizes_read);
    assert_int_equal(dim_divide(b.sizes, dims[0], dim_of(rows, 0)), 2);
    assert_int_equal(dims[1], dim_of(rows, 0));
    assert_int_equal(dims[2], 2);
}

static void a_part_of_a_sum_is_recognized(void **state) {
    (void)state;
    Sizes *sizes = &test_unit()->sizes;
    Dim a = dim_leaf(sizes, true);
    Dim b = dim_leaf(sizes, true);
    Dim c = dim_leaf(sizes, true);
    Dim total = dim_add(sizes, dim_add(sizes, c, a), b);
    Dim end = dim_min(sizes, dim_add(sizes, a, b), total);
    assert_int_equal(dim_max(sizes, dim_subtract(sizes, end, dim_min(sizes, a, total)), 0), b);
    assert_int_equal(dim_add(sizes, end, c), total);
}

static int64_t plain_arithmetic(int operation, int64_t a, int64_t b) {
    int64_t quotient = b > 0 ? (int64_t)floor((double)a / (double)b) : 0;
    return (int64_t[]){a + b, a - b, a * b, min_int(a, b), max_int(a, b), quotient}[operation];
}

/* Simplifying a formula must never change its value. */
static void formulas_keep_their_values(void **state) {
    (void)state;
    enum { LEAVES = 3, STEPS = 14, ROUNDS = 3000 };
    Dim (*const operations[])(Sizes *, Dim, Dim) = {dim_add, dim_subtract, dim_multiply,
                                                    dim_min, dim_max,      dim_divide};
    uint32_t seed = 1;
    for (int round = 0; round < ROUNDS; round++) {
        Sizes *sizes = &test_unit()->sizes;
        Dim dims[STEPS];
        int64_t expected[STEPS];
        int64_t real[64 * STEPS];
        for (int i = 0; i < STEPS; i++) {
            seed = seed * 1664525 + 1013904223;
            if (i < 2 * LEAVES) {
                expected[i] = (int64_t)(seed >> 16) % 7 - (i == 0 || i > LEAVES ? 3 : 0);
                dims[i] = i < LEAVES ? dim_leaf(sizes, i > 0) : expected[i];
                real[i] = expected[i];
                continue;
            }
            int a = (int)(seed >> 8 & 0xff) % i;
            int b = (int)(seed >> 16 & 0xff) % i;
            int operation = (int)(seed >> 24) % (expected[b] > 0 ? 6 : 5);
            operation = imaxabs(expected[a]) + imaxabs(expected[b]) > 1000 ? 1 : operation;
            dims[i] = operations[operation](sizes, dims[a], dims[b]);
            expected[i] = plain_arithmetic(operation, expected[a], expected[b]);
        }
        sizes_evaluate(sizes, real);
        for (int i = 0; i < STEPS; i++) {
            assert_int_equal(dim_resolve(dims[i], real), expected[i]);
            assert_true(expected[i] >= 0 || !dim_is_natural(sizes, dims[i]));
        }
    }
}

static void the_text_form_reads_back(void **state) {
    (void)state;
    const char *text =
        "s0 = leaf natural\n"
        "s1 = add s0, -1\n"
        "s2 = leaf natural\n"
        "graph {\n"
        "  %0 = input : f32[2,8]\n"
        "  %1 = parameter name=\"a \\\"b\\\"\\u001b\" : f32[1,8]\n"
        "  %2 = map %0, %1 do={$2=constant.f32(0.1) $3=mul($0,$2) $4=less($3,$1)} : bool[2,8]\n"
        "  %3 = reduce %2 axes=[0,1] combine=count : i64[1,1]\n"
        "  read_size %3 into=s0\n"
        "  %4 = nonzero %2 : i64[s0,2]\n"
        "  %5, %6 = top_k %4 axis=0 combine=max : i64[s1,2], i64[s1,2]\n"
        "  %7 = map %3 do=cast.bool : bool[1,1]\n"
        "  %8 = if %7, %5 then={\n"
        "    %0 = input : i64[s1,2]\n"
        "    return %0\n"
        "  } else={\n"
        "    %0 = input : i64[s1,2]\n"
        "    %1 = constant data=[-9223372036854775807,4] : i64[1,2]\n"
        "    return %1\n"
        "  } : i64[s2,2]\n"
        "  return %8, %6\n"
        "}\n";
    Text printed = {0};
    graph_print(parse_graph(text), &printed);
    assert_string_equal(text_view(&printed), text);
    text_release(&printed);
}

static void bad_text_names_its_line(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"graph {\n %0 = input : f32[2]\n %1 = map %7 do=exp\n return %1\n}",
         "line 3: expected a v"},
        {"graph {\n %0 = input : i64[2]\n %1 = map %0 do=exp\n return %1\n}",
         "not defined for int64"},
        {"graph {\n %0 = input : f32[2]\n %1 = reshape %0 : f32[3]\n return\n}", "cannot reshape"},
        {"graph {\n %0 = constant data=[1] : f32[2]\n return\n}", "all of the constant's"},
        {"graph {\n %0 = wobble\n", "line 2: expected a core operator"},
        {"graph {\n %0 = input : f32[s0]\n return\n}", "a declared size"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Error error;
        assert_null(graph_parse(test_unit(), cases[i][0], &error));
        assert_contains(error.message, cases[i][1]);
    }
}

static Graph *sound_graph(void) {
    return parse_graph("s0 = leaf natural\n"
                       "graph {\n"
                       "  %0 = input : i64[1]\n"
                       "  %1 = Transfer %0 @0\n"
                       "  read_size %1 into=s0 @0\n"
                       "  %2 = broadcast %1 : i64[s0] @0\n"
                       "  %3 = Transfer %2\n"
                       "  return %3\n"
                       "}");
}

static void assert_broken(const Graph *graph, const char *cause) {
    Error error;
    assert_false(graph_verify(graph, &error));
    assert_contains(error.message, cause);
}

static void the_verifier_finds_planted_faults(void **state) {
    (void)state;
    Graph *graph = sound_graph();
    graph->nodes[3]->device = 1;
    assert_broken(graph, "on device 1 but reads input 0 from device 0");
    graph = sound_graph();
    graph->nodes[1]->outputs->type.dtype = DTYPE_I32;
    assert_broken(graph, "output 0 is i32[1] but should be i64[1]");
    graph = sound_graph();
    graph->nodes[2]->attrs.offset[0] = 0;
    assert_broken(graph, "uses s0, which is not defined yet");
    graph = sound_graph();
    graph->nodes[3]->inputs[0] = graph->outputs[0];
    assert_broken(graph, "not made by an earlier node");
    graph = sound_graph();
    graph->inputs[0]->uses++;
    assert_broken(graph, "counts 2 uses but has 1");
}

static void every_half_survives_a_round_trip(void **state) {
    (void)state;
    for (unsigned bits = 0; bits < 0x7c00; bits++) {
        int exponent = (int)(bits >> 10);
        float real = ldexpf((float)(bits & 0x3ff) + (exponent ? 1024.0F : 0),
                            (int)max_int(exponent, 1) - 25);
        assert_true(f16_to_float((unsigned short)bits) == real);
        assert_int_equal(float_to_f16(-real), bits | 0x8000);
        float next = bits == 0x7bff ? 65536.0F : f16_to_float((unsigned short)(bits + 1));
        assert_int_equal(float_to_f16((real + next) / 2), bits + (bits & 1));
    }
}

static void recurring_buffers_never_overlap(void **state) {
    (void)state;
    enum { HELD = 6, ROUNDS = 3, LARGE = 31 << 20 };
    for (int round = 0; round < ROUNDS; round++) {
        char *buffers[HELD];
        for (int i = 0; i < HELD; i++) {
            size_t bytes = LARGE + (size_t)(i % 2) * LARGE;
            buffers[i] = buffer_allocate_recurring(bytes);
            assert_int_equal((uintptr_t)buffers[i] % BUFFER_ALIGNMENT, 0);
            buffers[i][0] = buffers[i][bytes - 1] = (char)i;
        }
        for (int i = 0; i < HELD; i++) {
            assert_int_equal(buffers[i][0], i);
            assert_int_equal(buffers[i][LARGE + i % 2 * LARGE - 1], i);
            buffer_free(buffers[i]);
        }
    }
    buffer_release_spares();
}

static void messages_stay_text(void **state) {
    (void)state;
    Error error;
    error_set(&error, STATUS_BAD_MODEL, "%s", "caf\xc3\xa9\x1b[2J\n\xff\xc2\x9b");
    error_prefix(&error, "node %d", 3);
    assert_string_equal(error.message, "node 3: caf\xc3\xa9\\x1b[2J\\x0a\\xff\\xc2\\x9b");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_error_sticks),
        cmocka_unit_test(shape_arithmetic_is_traced_to_its_sizes),
        cmocka_unit_test(a_part_of_a_sum_is_recognized),
        cmocka_unit_test(formulas_keep_their_values),
        cmocka_unit_test(the_text_form_reads_back),
        cmocka_unit_test(bad_text_names_its_line),
        cmocka_unit_test(the_verifier_finds_planted_faults),
        cmocka_unit_test(every_half_survives_a_round_trip),
        cmocka_unit_test(recurring_buffers_never_overlap),
        cmocka_unit_test(messages_stay_text),
    };
    return cmocka_run_group_tests(tests, NULL, close_test_unit);
}
