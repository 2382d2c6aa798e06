/* The gradient of each core operator against finite differences, and what the pass promises. */
#include "graph/descriptor.h"
#include "passes/backward.h"
#include "tests/unit/gradient_check.h"

#define X(shape) "%0 = parameter : f64[" shape "];"
#define Y(shape) "%1 = parameter : f64[" shape "];"
#define Z(shape) "%2 = parameter : f64[" shape "];"
#define ONE(x, node) X(x) "%1 = " node ";return %1"
#define TWO(x, y, node) X(x) Y(y) "%2 = " node ";return %2"
#define THREE(x, y, z, node) X(x) Y(y) Z(z) "%3 = " node ";return %3"
#define INDICES(label, data, shape) label " = constant data=[" data "] : i64[" shape "];"

/* Defines s0 at run time. */
#define SIZE(length) INDICES("%20", length, "1") "read_size %20 into=s0;"

#define CHECK(...)                                         \
    do {                                                   \
        (void)state;                                       \
        static const GradientCase cases[] = {__VA_ARGS__}; \
        check_gradients(cases, COUNT_OF(cases));           \
    } while (0)

static void every_differentiable_operator_has_a_rule(void **state) {
    (void)state;
    static const bool has_none[OP_END] = {
        /* They read no floats, or give none. */
        [OP_INPUT] = true,
        [OP_CONSTANT] = true,
        [OP_PARAMETER] = true,
        [OP_IOTA] = true,
        [OP_SIZES] = true,
        [OP_READ_SIZE] = true,
        [OP_VARIABLE] = true,
        [OP_STORE] = true,
        [OP_NONZERO] = true,
        [OP_ARG_REDUCE] = true,
        [OP_HISTOGRAM] = true,
        [OP_NMS] = true,
        [OP_INTEGER_MATMUL] = true,
        [OP_INTEGER_CONV] = true,
        /* Its function is opaque. */
        [OP_HOST_CALL] = true,
        /* Only differentiation and later stages make them. */
        [OP_CONV_WEIGHT_GRADIENT] = true,
        [OP_POOL_ADJOINT] = true,
        [OP_GRID_SAMPLE_ADJOINT] = true,
        [OP_ROI_ALIGN_ADJOINT] = true,
        [OP_CONV_PAIR] = true,
        [OP_PACK] = true,
        [OP_ROUTE] = true,
    };
    for (Op op = OP_SOURCE + 1; op < OP_END; op++)
        if ((has_none[op] || op_descriptor(op)->flags & OP_IS_MOVE) == (gradient_rule(op) != NULL))
            fail_msg("%s", op_name(op));
}

/* clang-format off */

#define ROWS(start, count) "slice %0 start=[" start ",0] step=[1,1] : f64[" count ",2];"
#define RAGGED_SLICE(length, start, step) \
    X("6,2")                              \
    SIZE(length) "%1 = slice %0 start=[" start ",0] step=[" step ",1] : f64[s0,2];return %1"

static void movement(void **state) {
    CHECK({ONE("3,4", "reshape %0 : f64[2,3,2]")},
          {ONE("3,4,2", "transpose %0 perm=[1,2,0]")},
          {ONE("3,1,1", "broadcast %0 : f64[3,4,1]")},
          {ONE("3,1", "broadcast %0 : f64[3,0]")},
          {THREE("3,2", "3,0", "3,1", "concat %0, %1, %2, %0 axis=1")},
          {ONE("4,5", "slice %0 start=[1,2] step=[1,1] : f64[2,2]")},
          {ONE("3,8", "slice %0 start=[0,1] step=[1,3] : f64[3,3]")},
          {ONE("3,8", "slice %0 start=[2,6] step=[-1,-4] : f64[3,2]")},
          {ONE("3,4", "slice %0 start=[0,2] step=[1,-2] : f64[3,0]")},
          {X("7,2") "%1 = " ROWS("4", "2") "%2 = " ROWS("1", "1") "%3 = " ROWS("3", "2") "%4 = "
           ROWS("2", "1") "%5 = concat %1, %2, %3, %4, %0 axis=0;return %5"},
          {RAGGED_SLICE("3", "1", "1")},
          {RAGGED_SLICE("3", "5", "-2")},
          {RAGGED_SLICE("0", "5", "-2")},
          {RAGGED_SLICE("1", "2", "1000000000000")},
          {TWO("3,2", "1", "pad %0, %1 before=[1,2] mode=constant : f64[5,4]")},
          {ONE("3,4", "pad %0 before=[-1,1] mode=constant : f64[4,3]")},
          {ONE("3,3", "pad %0 before=[1,4] mode=reflect : f64[5,9]")},
          {ONE("3,3", "pad %0 before=[0,2] mode=edge : f64[3,6]")},
          {ONE("3,3", "pad %0 before=[-1,4] mode=wrap : f64[3,8]")});
}

#define GATHER(data, indices, shape, node) \
    X(data) INDICES("%1", indices, shape) "%2 = " node ";return %2"
#define SCATTER(combine)                                                                     \
    X("3,2")                                                                                 \
    Y("2,2,2") INDICES("%2", "2,0,-1,2", "2,2,1") "%3 = scatter %0, %2, %1 combine=" combine \
                                                  ";return %3"
#define SCATTER_ELEMENTS(combine)                                                      \
    X("3,3")                                                                           \
    Y("2,3") INDICES("%2", "0,2,-1,1,1,1",                                             \
                     "2,3") "%3 = scatter_elements %0, %2, %1 axis=1 combine=" combine \
                            ";return %3"

static void indexing(void **state) {
    CHECK({GATHER("4,2", "3,0,-1,3,1,1", "3,2,1", "gather %0, %1")},
          {GATHER("3,2,3,2,2", "2,0,-1,0", "2,2", "gather %0, %1 axis=2")},
          {GATHER("3,4", "2", "1", "gather %0, %1 axis=1")},
          {GATHER("3,2,4", "3,3,0,1,-2,2", "3,2,1", "gather %0, %1 axis=2 batch_axes=1")},
          {GATHER("3,2", "", "0,1", "gather %0, %1")},
          {GATHER("3,3", "2,2,0,-1", "2,2", "gather_elements %0, %1 axis=1")},
          {SCATTER("replace")},
          {SCATTER("sum")},
          {SCATTER("product")},
          {SCATTER("min")},
          {SCATTER("max")},
          {SCATTER("product"), {"0 2 3 4 5 0", "1 0 2 3 0 4 5 6"}},
          {SCATTER_ELEMENTS("replace")},
          {SCATTER_ELEMENTS("sum")},
          {SCATTER_ELEMENTS("product")},
          {SCATTER_ELEMENTS("min")},
          {SCATTER_ELEMENTS("max")},
          {X("3,5") "%1, %2 = top_k %0 axis=1 combine=max : f64[3,2], i64[3,2];return %1"});
}

#define SOME_ZEROS \
    { "2 3 4 5  2 0 3 4  3 0 2 0" }
#define BATCH_NORM(x)                                                                  \
    "%10 = constant data=[8] : f64[1,1,1];%11 = reduce " x " axes=[0,2] combine=sum;"  \
    "%12 = map %11, %10 do=div;%13 = map " x ", %12 do=sub;%14 = map %13, %13 do=mul;" \
    "%15 = reduce %14 axes=[0,2] combine=sum;%16 = map %15 do=sqrt;%17 = map %13, %16 do=div;"

static void reductions(void **state) {
    CHECK({ONE("3,2,4", "reduce %0 axes=[0,2] combine=sum")},
          {ONE("3,2,2", "reduce %0 axes=[0,2] combine=product")},
          {ONE("3,4", "reduce %0 axes=[1] combine=product"), SOME_ZEROS},
          {ONE("3,4", "reduce %0 axes=[0] combine=min")},
          {ONE("3,4", "reduce %0 axes=[1] combine=max")},
          {ONE("4", "reduce %0 axes=[0] combine=max"), {"2 1 2 0"}, {"0.5 0 0.5 0"}},
          {ONE("3,0", "reduce %0 axes=[1] combine=product")},
          {X("4,3,2") BATCH_NORM("%0") "return %17"},
          {ONE("3,4", "scan %0 axis=1 combine=sum")},
          {ONE("3,4", "scan %0 axis=0 combine=sum exclusive=true reverse=true")},
          {ONE("3,4", "scan %0 axis=1 combine=product"), SOME_ZEROS},
          {ONE("3,4", "scan %0 axis=1 combine=product exclusive=true"), SOME_ZEROS},
          {ONE("3,4", "scan %0 axis=1 combine=product reverse=true"), SOME_ZEROS});
}

static void products(void **state) {
    CHECK({TWO("3,4", "4,2", "matmul %0, %1")},
          {TWO("4,3", "2,4", "matmul %0, %1 transpose_a=true transpose_b=true")},
          {TWO("3,2,4", "5,4", "matmul %0, %1 transpose_b=true")},
          {TWO("3,4,2", "4,5", "matmul %0, %1 transpose_a=true")},
          {TWO("3,2,4", "1,4,2", "matmul %0, %1")},
          {TWO("3,1,2,3", "1,2,3,2", "matmul %0, %1")},
          {TWO("3,4,2", "3,5,4", "matmul %0, %1 transpose_a=true transpose_b=true")},
          {TWO("0,4", "4,2", "matmul %0, %1")},
          {X("4,3") Y("3,2") SIZE("3")
           "%2 = slice %0 step=[1,1] : f64[s0,3];%3 = matmul %2, %1;return %3"});
}

#define LINE "rank=1 size=[3] stride=[2] dilation=[1] "
#define PLANE "rank=2 size=[2,3] stride=[2,1] dilation=[1,2] "
#define RAGGED_CONV(length)                                             \
    X("3,8,1")                                                          \
    Y("2,3,1") SIZE(length) "%2 = slice %0 step=[1,1,1] : f64[3,s0,1];" \
                            "%3 = conv %2, %1 " LINE "pad_before=[1] groups=1;return %3"

static void convolutions(void **state) {
    CHECK({TWO("3,6,2", "2,3,2", "conv %0, %1 " LINE "groups=1")},
          {TWO("3,5,2", "4,3,1", "conv %0, %1 " LINE "pad_before=[4] pad_after=[1] groups=2")},
          {TWO("2,4,4,2", "3,2,3,2", "conv %0, %1 " PLANE
           "pad_before=[1,2] pad_after=[0,1] groups=1")},
          {TWO("1,3,2,3,1", "2,2,1,2,1",
           "conv %0, %1 rank=3 size=[2,1,2] stride=[1,2,1] dilation=[1,1,1] groups=1")},
          {TWO("0,6,2", "2,3,2", "conv %0, %1 " LINE "groups=1")},
          {RAGGED_CONV("6")},
          {RAGGED_CONV("7")},
          {TWO("3,3,4", "4,3,1", "conv_transpose %0, %1 " LINE "pad_before=[1] groups=2")},
          {TWO("2,2,2,2", "2,2,3,3", "conv_transpose %0, %1 " PLANE
           "pad_before=[1,-1] pad_after=[-1,2] groups=1")});
}

#define POOL(kind) ONE("3,6,2", "pool %0 kind=" kind " " LINE "pad_before=[1] overhang=[1]")
#define RESIZE(how, to) ONE("3,4,3", "resize %0 " how " : f64[" to "]")

static void sampling(void **state) {
    CHECK({POOL("max")},
          {POOL("average")},
          {POOL("average_padded")},
          {RESIZE("sampling=nearest coordinates=asymmetric nearest=floor", "3,8,9")},
          {RESIZE("sampling=nearest coordinates=asymmetric nearest=ceil", "3,8,5")},
          {RESIZE("sampling=linear coordinates=half_pixel", "3,7,6")},
          {RESIZE("sampling=linear coordinates=half_pixel scale=[1,1.2,1]", "3,4,3")},
          {RESIZE("sampling=cubic coordinates=align_corners cubic_coefficient=-0.75", "3,6,2")},
          {RESIZE("sampling=linear antialias=true exclude_outside=true", "3,2,3")},
          {RESIZE("sampling=linear coordinates=tf_crop_and_resize outside_value=7 "
           "crop_start=[0,0.2,-0.3] crop_end=[1,1.3,0.9]", "3,4,5")},
          {X("3,4") SIZE("6") "%1 = resize %0 sampling=linear : f64[3,s0];return %1"},
          {TWO("3,3,4,2", "3,2,2,2", "grid_sample %0, %1 sampling=linear")},
          {X("3,4,4,2") "%1 = constant data=[0,0,3,2,0.5,1,2.5,3] : f64[2,4];" INDICES("%2", "2,0",
           "2") "%3 = roi_align %0, %1, %2 height=2 width=2 sampling_ratio=2 "
           "spatial_scale=1;return %3"});
}

#define ATTENTION X("3,2,4") Y("3,3,4") Z("3,3,2")

static void composites(void **state) {
    CHECK({ONE("3,4,2", "softmax %0 axis=1")},
          {ONE("3,4", "softmax %0 axis=1 log=true")},
          {ONE("3,4", "normalize %0 axes=[1] epsilon=0.01")},
          {THREE("3,2,4", "1,2,1", "1,1,4", "normalize %0, %1, %2 axes=[1,2] epsilon=0.01")},
          {TWO("3,4", "1,4", "normalize %0, %1 axes=[1] epsilon=0.01 root_mean_square=true")},
          {ATTENTION "%3 = attention %0, %1, %2 heads=2 scale=0.7;return %3"},
          {ATTENTION
           "%3 = parameter : f64[1,2,1,3];%4 = attention %0, %1, %2, %3 heads=2 scale=0.7;return %4"},
          {ATTENTION "%3 = constant data=[0,-inf,0,-inf,-inf,-inf] : f64[1,1,2,3];"
           "%4 = attention %0, %1, %2, %3 heads=1 scale=1 zero_masked_rows=true;return %4"});
}

#define CAPTURES "%0 = input : f64[3];%1 = input : f64[3];"
#define PRODUCT CAPTURES "%2 = map %0, %1 do=mul;return %2"
#define IF(sign, otherwise)                                                                    \
    X("3")                                                                                     \
    Y("3") "%2 = constant data=[" sign "] : f64[1];%3 = reduce %0 axes=[0] combine=sum;"       \
           "%4 = map %3, %2 do=less;%5 = if %4, %0, %1 then={;" PRODUCT ";} else={;" otherwise \
           ";};return %5"
#define SHORTER CAPTURES SIZE("2") "%2 = slice %1 step=[1] : f64[s0];%3 = map %2 do=exp;return %3"

static void branches(void **state) {
    CHECK({IF("9", CAPTURES "return %1")},
          {IF("-9", CAPTURES "return %1")},
          {IF("9", SHORTER)},
          {IF("-9", SHORTER)},
          {IF("9", "fail \"no\"")});
}

#define FEATURES "%0 = input : f64[4,5,2];" Y("3,3,2") "%2 = conv %0, %1 " LINE "groups=1;"

static void devices_share_the_backward_pass(void **state) {
    CHECK({FEATURES BATCH_NORM("%2") "%3 = map %17 do=relu;return %3", .divided =
           OP_CONV_WEIGHT_GRADIENT},
          {FEATURES INDICES("%3", "3,1,0,0,3,1,2,0,0,1", "5,2")
           "%4 = gather %2, %3;%5 = map %4 do=sin;return %5", .divided = OP_SCATTER},
          {"%0 = input : f64[4,2,1];" Y("5,3") "%2 = map %0 do=cast.i64;%3 = gather %1, %2;"
           "%4 = map %3 do=sin;return %4", {"0 4 4 1 2 4 0 0"}, .divided = OP_SCATTER},
          {"%0 = input : f64[4,2,3];" Y("3,5")
           "%2 = matmul %0, %1;%3 = softmax %2 axis=2;return %3", .divided = OP_MATMUL});
}

/* clang-format on */

static int position_of(const Graph *graph, Op op, int skipped) {
    for (int i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->op == op && skipped-- == 0)
            return i;
    return -1;
}

static void a_gradient_is_stored_early_and_the_input_gets_none(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 1, 1);
    GradientCase test = {X("2,3,2")
                             Y("3,2,2") "%2 = transpose %1 perm=[1,0,2];%3 = input : f64[1,9,2];"
                                        "%4 = conv %3, %0 " LINE "groups=1;%5 = conv %4, %2 " LINE
                                        "groups=1;return %5"};
    const Graph *graph = differentiated(&rig, &test);
    assert_non_null(graph);
    assert_in_range(position_of(graph, OP_STORE, 0), 0,
                    position_of(graph, OP_CONV_WEIGHT_GRADIENT, 1));
    assert_int_equal(position_of(graph, OP_CONV_TRANSPOSE, 1), -1);
    assert_false(graph->nodes[position_of(graph, OP_CONV, 1)]->origins.backward);
    assert_true(graph->nodes[position_of(graph, OP_CONV_TRANSPOSE, 0)]->origins.backward);
    rig_close(&rig);
}

static void a_node_without_a_gradient_is_named(void **state) {
    (void)state;
    Rig rig;
    rig_open(&rig, 1, 1);
    GradientCase test = {TWO("1,5,1", "1,2,1", "pool_adjoint %0, %1 kind=max " LINE)};
    assert_null(differentiated(&rig, &test));
    assert_int_equal(rig.error.status, STATUS_UNSUPPORTED);
    assert_contains(rig.error.message, "node 2 (pool_adjoint): pool_adjoint has no gradient");
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_differentiable_operator_has_a_rule),
        cmocka_unit_test(movement),
        cmocka_unit_test(indexing),
        cmocka_unit_test(reductions),
        cmocka_unit_test(products),
        cmocka_unit_test(convolutions),
        cmocka_unit_test(sampling),
        cmocka_unit_test(composites),
        cmocka_unit_test(branches),
        cmocka_unit_test(devices_share_the_backward_pass),
        cmocka_unit_test(a_gradient_is_stored_early_and_the_input_gets_none),
        cmocka_unit_test(a_node_without_a_gradient_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
