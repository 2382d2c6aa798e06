/* The portable kernels, in the corners that ONNX's node tests leave out. */
#include "kernels/cpu/selection.h"

#include "kernels/portable/instruction.h"

#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { MOST_OPERANDS = 6, THREADS = 3, GAP_BYTE = 0xff };

/* The inputs are %0, %1 and so on. A tensor is written as "type data", without blanks. */
typedef struct {
    const char *node;
    const char *inputs[4];
    const char *outputs[2];
    double tolerance;
} Case;

#define LOWEST "-9223372036854775808"
#define HIGHEST "9223372036854775807"
#define WINDOW "rank=1 size=[2] stride=[1] dilation=[1] "

/* clang-format off */
static const Case scalar_cases[] = {
    {"map %0, %1 do=div", {"i64[4] [" LOWEST ",7,-7,7]", "i64[4] [-1,0,2,-2]"},
     {"i64[4] [" LOWEST ",0,-3,-3]"}},
    {"map %0, %1 do=mod", {"i64[4] [" LOWEST ",7,-7,7]", "i64[4] [-1,0,2,-2]"},
     {"i64[4] [0,0,1,-1]"}},
    {"map %0, %1 do=fmod", {"i32[3] [-2147483648,-7,7]", "i32[3] [-1,2,0]"}, {"i32[3] [0,-1,0]"}},
    {"map %0, %1 do=add", {"i64[1] [" HIGHEST "]", "i64[1] [1]"}, {"i64[1] [" LOWEST "]"}},
    {"map %0, %0 do=mul", {"u16[1] [65535]"}, {"u16[1] [1]"}},
    {"map %0 do=abs", {"i8[2] [-128,-5]"}, {"i8[2] [-128,5]"}},
    {"map %0, %1 do=pow", {"i32[5] [3,2,-1,0,2]", "i32[5] [19,-1,-3,0,32]"},
     {"i32[5] [1162261467,0,-1,1,0]"}},
    {"map %0, %1 do=shift_left", {"u32[1] [3]", "u32[3] [31,32,200]"}, {"u32[3] [2147483648,0,0]"}},
    {"map %0, %1 do=less", {"u64[2] [18446744073709551615,0]", "u64[1] [1]"}, {"bool[2] [0,1]"}},
    {"map %0 do=not", {"bool[2] [0,1]"}, {"bool[2] [1,0]"}},
    {"map %0, %1 do=max", {"f32[3] [nan,1,2]", "f32[3] [1,nan,3]"}, {"f32[3] [nan,nan,3]"}},
    {"map %0 do=cast.i32", {"f32[4] [nan,1e20,-inf,-2.9]"},
     {"i32[4] [0,2147483647,-2147483648,-2]"}},
    {"map %0 do=cast.i64", {"f64[3] [nan,1e19,-1e19]"}, {"i64[3] [0," HIGHEST "," LOWEST "]"}},
    {"map %0 do=cast.u64", {"f32[3] [nan,1e20,-1]"}, {"u64[3] [0,18446744073709551615,0]"}},
    {"map %0 do=cast.u8", {"i32[2] [257,-1]"}, {"u8[2] [1,255]"}},
    {"map %0 do=cast.bool", {"f32[3] [-0,nan,0.1]"}, {"bool[3] [0,1,1]"}},
    /* 2^60 + 2^36 + 1 lies just past a tie, which a detour through double would hide. */
    {"map %0 do=cast.f32", {"i64[1] [1152921573326323713]"}, {"f32[1] [1152921642045800448]"}},
    /* Each instruction rounds: 2048 + 1 is 2048 in float16. */
    {"map %0, %1 do={$2=add($0,$1) $3=sub($2,$0)}", {"f16[1] [2048]", "f16[1] [1]"},
     {"f16[1] [0]"}},
    {"map %0, %1, %2 do=quantize", {"f32[5] [1,3,-1000,inf,-5]", "f32[1] [2]", "i8[1] [1]"},
     {"i8[5] [1,3,-128,127,-1]"}},
    {"map %0, %1, %2 do=dequantize", {"u8[2] [0,255]", "bf16[1] [0.5]", "u8[1] [128]"},
     {"bf16[2] [-64,63.5]"}},
    {"map %0 do=softplus", {"f32[2] [200,-200]"}, {"f32[2] [200,0]"}},
    {"map %0, %1, %2 do=where", {"bool[2,1] [1,0]", "i16[1,3] [1,2,3]", "i16[2,3] [4,5,6,7,8,9]"},
     {"i16[2,3] [1,2,3,7,8,9]"}},
    {NULL},
};

static const Case movement_cases[] = {
    {"iota axis=1", {NULL}, {"i64[2,2,2] [0,0,1,1,0,0,1,1]"}},
    {"sizes of=[4,0]", {NULL}, {"i64[2] [4,0]"}},
    {"reshape %0", {"u8[] [7]"}, {"u8[1,1] [7]"}},
    {"transpose %0 perm=[1,0]", {"i16[2,3] [1,2,3,4,5,6]"}, {"i16[3,2] [1,4,2,5,3,6]"}},
    {"slice %0 start=[1,2] step=[1000000000000000000,-2]", {"f64[2,3] [1,2,3,4,5,6]"},
     {"f64[1,2] [6,4]"}},
    {"broadcast %0", {"i8[3,1] [1,2,3]"}, {"i8[3,2] [1,1,2,2,3,3]"}},
    {"concat %0, %1, %2 axis=1", {"i32[2,1] [1,2]", "i32[2,0] []", "i32[2,2] [3,4,5,6]"},
     {"i32[2,3] [1,3,4,2,5,6]"}},
    {"concat %0, %1 axis=0", {"u8[1,2] [1,2]", "u8[2,2] [3,4,5,6]"}, {"u8[3,2] [1,2,3,4,5,6]"}},
    {"pad %0 before=[5] mode=reflect", {"u8[3] [1,2,3]"}, {"u8[11] [2,1,2,3,2,1,2,3,2,1,2]"}},
    {"pad %0 before=[3] mode=wrap", {"u8[2] [1,2]"}, {"u8[6] [2,1,2,1,2,1]"}},
    {"pad %0, %1 before=[-1,1]", {"i64[2,2] [1,2,3,4]", "i64[] [9]"}, {"i64[2,2] [9,3,9,9]"}},
    {"pad %0 before=[1]", {"f32[0] []"}, {"f32[2] [0,0]"}},
    {NULL},
};

static const Case indexing_cases[] = {
    {"gather %0, %1 axis=2 batch_axes=1", {"u8[2,2,2] [1,2,3,4,5,6,7,8]", "i64[2,1] [-1,0]"},
     {"u8[2,2] [2,4,5,7]"}},
    {"scatter %0, %1, %2", {"i8[2,2] [0,0,9,9]", "i64[3,1] [0,-2,0]", "i8[3,2] [1,2,3,4,5,6]"},
     {"i8[2,2] [5,6,9,9]"}},
    {"scatter %0, %1, %2 combine=sum", {"f16[2] [1,1]", "i64[3,1] [1,1,0]", "f16[3] [2,4,8]"},
     {"f16[2] [9,7]"}},
    {"scatter %0, %1, %2", {"f32[2] [1,2]", "i64[0,1] []", "f32[0] []"}, {"f32[2] [1,2]"}},
    {"scatter_elements %0, %1, %2 axis=1",
     {"u8[2,3] [0,0,0,0,0,0]", "i64[2,2] [2,-1,0,1]", "u8[2,2] [1,2,3,4]"},
     {"u8[2,3] [0,0,2,3,4,0]"}},
    {"gather_elements %0, %1 axis=0", {"f32[2,3] [1,2,3,4,5,6]", "i64[2,2] [1,0,-2,-1]"},
     {"f32[2,2] [4,2,1,5]"}},
    {"nonzero %0", {"f32[3,2,2] [-0,nan,0,0,0,0,0,0,0,0,1,1]"}, {"i64[3,3] [0,0,1,2,1,0,2,1,1]"}},
    /* A count that is too low must not make it write past the end. */
    {"nonzero %0", {"bool[3] [1,1,1]"}, {"i64[1,1] [0]"}},
    {NULL},
};

static const Case axis_cases[] = {
    {"reduce %0 axes=[1] combine=max", {"i16[2,0] []"}, {"i16[2,1] [-32768,-32768]"}},
    {"reduce %0 axes=[0] combine=min", {"f32[0] []"}, {"f32[1] [inf]"}},
    {"reduce %0 axes=[0] combine=min", {"bool[0] []"}, {"bool[1] [1]"}},
    {"reduce %0 axes=[0] combine=product", {"u8[0,2] []"}, {"u8[1,2] [1,1]"}},
    {"reduce %0 axes=[1] combine=min", {"bool[2,2] [1,0,1,1]"}, {"bool[2,1] [0,1]"}},
    {"reduce %0 axes=[0] combine=max", {"f32[2,2] [nan,1,2,3]"}, {"f32[1,2] [nan,3]"}},
    {"reduce %0 axes=[0,2] combine=count", {"f32[2,2,2] [0,1,-0,0,nan,2,3,0]"},
     {"i64[1,2,1] [3,1]"}},
    {"arg_reduce %0 axis=1 combine=min", {"f32[2,3] [1,nan,0,0,-0,1]"}, {"i64[2,1] [1,0]"}},
    {"arg_reduce %0 axis=0 combine=max last=true", {"f32[3,2] [1,-2,1,-1,0,-3]"},
     {"i64[1,2] [1,1]"}},
    {"arg_reduce %0 axis=0 combine=max", {"u64[2] [1,18446744073709551615]"}, {"i64[1] [1]"}},
    {"scan %0 axis=0 combine=product exclusive=true reverse=true", {"i32[3] [2,3,4]"},
     {"i32[3] [12,4,1]"}},
    {"top_k %0 axis=0 combine=max", {"f32[6] [1,inf,1,nan,1,-1]"},
     {"f32[4] [nan,inf,1,1]", "i64[4] [3,1,0,2]"}},
    {"top_k %0 axis=0 combine=min", {"f64[3,2] [nan,2,0,2,-1,2]"},
     {"f64[2,2] [-1,2,0,2]", "i64[2,2] [2,0,1,1]"}},
    {"normalize %0 axes=[0]", {"f32[2] [1000000,1000002]"}, {"f32[2] [-1,1]"}},
    {"softmax %0 axis=0", {"f16[2,2] [60000,-inf,60000,3]"}, {"f16[2,2] [0.5,0,0.5,1]"}},
    {"AllReduce %0, %1, %2 combine=min", {"i8[2] [1,5]", "i8[2] [2,-4]", "i8[2] [0,6]"},
     {"i8[2] [0,-4]"}},
    {NULL},
};

static const Case contraction_cases[] = {
    {"matmul %0, %1, %2", {"f32[2,0] []", "f32[0,2] []", "f32[2] [1,2]"}, {"f32[2,2] [1,2,1,2]"}},
    {"matmul %0, %1, _, %2 transpose_a=true transpose_b=true",
     {"i32[2,2] [1,2,3,4]", "i32[2,2] [5,6,7,8]", "i32[2,2] [100,200,300,400]"},
     {"i32[2,2] [123,231,334,446]"}},
    /* Too long for a double. */
    {"matmul %0, %1", {"i64[1,2] [9007199254740993,2]", "i64[2,1] [1,1]"},
     {"i64[1,1] [9007199254740995]"}},
    {"conv %0, %1 groups=2 pad_before=[1] " WINDOW,
     {"i32[1,2,2] [1,2,3,4]", "i32[2,2,1] [10,1,100,1]"}, {"i32[1,2,2] [1,2,13,204]"}},
    {"conv_transpose %0, %1 groups=1 pad_before=[-1] " WINDOW,
     {"f64[1,2,1] [1,2]", "f64[1,2,1] [1,10]"}, {"f64[1,4,1] [0,1,12,20]"}},
    {"attention %0, %0, %1, %2 heads=1 scale=1 zero_masked_rows=true",
     {"f32[1,2,1] [0,0]", "f32[1,2,2] [1,2,3,4]", "f32[1,1,2,2] [-inf,-inf,0,0]"},
     {"f32[1,2,2] [0,0,2,3]"}},
    {"attention %0, %1, %1 heads=1 scale=1", {"f32[1,1,1] [1]", "f32[1,0,1] []"},
     {"f32[1,1,1] [0]"}},
    {NULL},
};

#define PICTURE "f32[1,2,3,1] [1,2,4,8,16,32]"

/* The numbers with many digits are PyTorch's. */
static const Case sampling_cases[] = {
    {"pool %0 kind=max pad_before=[2] " WINDOW, {"i8[1,2,1] [-5,-7]"}, {"i8[1,3,1] [-128,-5,-5]"}},
    {"pool %0 kind=arg_max " WINDOW, {"f32[1,3,2] [1,1,1,2,3,0]"}, {"i64[1,2,2] [0,1,2,1]"}},
    {"pool %0 kind=average_padded pad_before=[1] overhang=[1] " WINDOW, {"f32[1,2,1] [2,4]"},
     {"f32[1,3,1] [1,3,4]"}},
    {"resize %0 sampling=linear", {PICTURE}, {"f32[1,1,4,1] [4.5,7.3125,12.375,18]"}},
    {"resize %0 coordinates=asymmetric nearest=floor", {"i64[2,2] [1,2,3," HIGHEST "]"},
     {"i64[2,3] [1,1,2,3,3," HIGHEST "]"}},
    {"grid_sample %0, %1 sampling=cubic padding=edge", {PICTURE, "f32[1,1,2,2] [-1.25,0,1.5,-1]"},
     {"f32[1,1,2,1] [4.453857421875,1.375]"}, 1e-6},
    {"grid_sample %0, %1 sampling=linear", {PICTURE, "f32[1,1,3,2] [nan,0,inf,0,0,-1e30]"},
     {"f32[1,1,3,1] [0,0,0]"}},
    {"roi_align %0, %1, %2 height=1 width=1 spatial_scale=1 half_pixel=true",
     {PICTURE, "f32[1,4] [-30,-30,40,40]", "i64[1] [0]"}, {"f32[1,1,1,1] [0.044081632]"}, 1e-6},
    /* Taking every sample of these would never end. */
    {"roi_align %0, %1, %2 height=1 width=1 spatial_scale=1",
     {PICTURE, "f32[3,4] [5,5,1e30,1e30,0,0,nan,1,-inf,0,inf,1]", "i64[3] [0,0,0]"},
     {"f32[3,1,1,1] [0,0,0]"}},
    /* Of equal scores the first wins, and neither threshold counts when it is just reached. */
    {"nms %0, %1, %2, %3",
     {"f32[1,4,4] [0,0,2,2,2,2,0,0,0,0,2,1,5,5,6,6]", "f32[1,1,4] [0.9,0.9,0.8,0.25]",
      "f32[] [0.5]", "f32[] [0.25]"},
     {"i32[1,1,4] [0,2,-1,-1]"}},
    {"nms %0, %1, %2", {"f32[1,0,4] []", "f32[1,2,0] []", "f32[] [0.5]"}, {"i32[1,2,1] [-1,-1]"}},
    {NULL},
};

static const struct {
    Case bad;
    const char *message;
} index_errors[] = {
    {{"gather %0, %1", {"u8[2,3] [1,2,3,4,5,6]", "i64[3,2] [0,0,1,3,2,0]"}, {"u8[3] [0,0,0]"}},
     "index 3 in row 1 is out of range: axis 1 of [2,3] takes -3 to 2"},
    {{"gather %0, %1", {"u8[0] []", "i64[1] [0]"}, {"u8[] [0]"}},
     "index 0 in row 0 is out of range: axis 0 of [0] is empty"},
    {{"scatter %0, %1, %2", {"u8[1] [1]", "i64[1] [" LOWEST "]", "u8[] [1]"}, {"u8[1] [0]"}},
     "index " LOWEST " in row 0 is out of range: axis 0 of [1] takes -1 to 0"},
    {{"gather_elements %0, %1", {"u8[2] [1,2]", "i64[2] [-2,-3]"}, {"u8[2] [0,0]"}},
     "index -3 in row 1 is out of range: axis 0 of [2] takes -2 to 1"},
    {{"scatter_elements %0, %1, %0", {"u8[1] [1]", "i64[1] [" HIGHEST "]"}, {"u8[1] [0]"}},
     "index " HIGHEST " in row 0 is out of range: axis 0 of [1] takes -1 to 0"},
    {{"roi_align %0, %1, %2 height=1 width=1", {PICTURE, "f32[1,4] [0,0,1,1]", "i64[1] [1]"},
      {"f32[1,1,1,1] [0]"}},
     "index 1 in row 0 is out of range: axis 0 of [1,2,3,1] takes -1 to 0"},
};
/* clang-format on */

static Device *device;

static bool launch(const Call *call, const void *const *inputs, void *const *outputs,
                   Error *error) {
    Kernel *kernel = cpu_kernel_create(portable_kernel(call->op), call, THREADS, error);
    assert_non_null(kernel);
    void *workspace = buffer_allocate(kernel->workspace_bytes + 1);
    Command command = {COMMAND_LAUNCH, .kernel = kernel, .buffers = {inputs, outputs, workspace}};
    int tag;
    bool done =
        cpu_backend.enqueue(device, 0, &command, error) && cpu_backend.finish(device, &tag, error);
    buffer_free(workspace);
    cpu_kernel_free(kernel);
    return done;
}

/* ---- Cases in the text form ---- */

static void write_constant(Text *text, int label, const char *tensor) {
    int type = (int)strcspn(tensor, " ");
    text_format(text, "%%%d = constant data=%s : %.*s\n", label, tensor + type + 1, type, tensor);
}

/* The node comes last, and the graph's outputs are the expected values. */
static Graph *parse_case(Unit *unit, const Case *test) {
    Text text = {0};
    bool two = test->outputs[1] != NULL;
    text_append(&text, "graph {\n");
    for (int i = 0; i < COUNT_OF(test->inputs) && test->inputs[i]; i++)
        write_constant(&text, i, test->inputs[i]);
    for (int i = 0; i <= two; i++)
        write_constant(&text, 10 + i, test->outputs[i]);
    text_format(&text, "%%20%s = %s : %.*s\nreturn %%10%s\n}", two ? ", %21" : "", test->node,
                (int)strcspn(test->outputs[0], " "), test->outputs[0], two ? ", %11" : "");
    Error error;
    Graph *graph = graph_parse(unit, text_view(&text), &error);
    text_release(&text);
    if (!graph)
        fail_msg("%s: %s", test->node, error.message);
    return graph;
}

static bool takes_pitch(Op op) {
    static const bool table[OP_END] = {
        [OP_MAP] = true,    [OP_TRANSPOSE] = true, [OP_SLICE] = true,
        [OP_CONCAT] = true, [OP_MATMUL] = true,    [OP_CONV] = true,
        [OP_POOL] = true,   [OP_ATTENTION] = true, [OP_RESIZE] = true,
    };
    return table[op];
}

/* Where an element lies, by its row-major index. */
static int64_t place_of(const Operand *operand, int64_t index) {
    return index / operand_row(operand) * operand->pitch + index % operand_row(operand);
}

static size_t extent_of(const Operand *operand) {
    int64_t count = shape_elements(&operand->shape);
    return count > 0 ? (size_t)(place_of(operand, count - 1) + 1) * dtype_size(operand->dtype) : 0;
}

/* A block of just the right size, so that a sanitizer sees any access beyond it. */
static char *lay_out(const Value *constant, int64_t gap, bool filled, Operand *operand) {
    *operand = dense_operand(&constant->type);
    operand->pitch += gap;
    size_t size = dtype_size(operand->dtype), bytes = extent_of(operand);
    char *block = malloc(bytes + (bytes == 0));
    assert_non_null(block);
    memset(block, GAP_BYTE, bytes);
    for (int64_t i = 0; filled && i < shape_elements(&operand->shape); i++)
        memcpy(block + (size_t)place_of(operand, i) * size,
               (const char *)constant->node->attrs.data + (size_t)i * size, size);
    return block;
}

static void check_output(const Case *test, const Operand *operand, char *found,
                         const void *expected) {
    DType dtype = operand->dtype;
    size_t size = dtype_size(dtype);
    for (int64_t i = 0; i < shape_elements(&operand->shape); i++) {
        char *element = found + (size_t)place_of(operand, i) * size;
        double x = element_real(dtype, element, 0), y = element_real(dtype, expected, i);
        bool same = memcmp(element, (const char *)expected + (size_t)i * size, size) == 0;
        bool close =
            (isnan(x) && isnan(y)) || (isfinite(y) && fabs(x - y) <= test->tolerance * fabs(y));
        if (!same && !(close && dtype_is(dtype, FAMILY_FLOAT)))
            fail_msg("%s: element %d is %.9g, not %.9g", test->node, (int)i, x, y);
        memset(element, GAP_BYTE, size);
    }
    for (size_t i = 0; i < extent_of(operand); i++)
        if (found[i] != (char)GAP_BYTE)
            fail_msg("%s wrote between its rows", test->node);
}

static bool run_case(const Case *test, bool pitched, Error *error) {
    Unit *unit = unit_create(error);
    const Graph *graph = parse_case(unit, test);
    const Node *node = graph->nodes[graph->node_count - 1];
    int inputs = node->input_count, count = inputs + node->output_count;
    Operand operands[MOST_OPERANDS] = {{0}};
    void *data[MOST_OPERANDS] = {0};
    for (int i = 0; i < count; i++) {
        const Value *value = i < inputs ? node->inputs[i] : graph->outputs[i - inputs];
        if (value)
            data[i] = lay_out(value, pitched && takes_pitch(node->op) ? i + 1 : 0, i < inputs,
                              &operands[i]);
    }
    Call call = {node->op, &node->attrs, inputs, node->output_count, operands, operands + inputs};
    bool done = launch(&call, (const void *const *)data, data + inputs, error);
    for (int i = 0; i < count; i++) {
        if (done && i >= inputs && data[i])
            check_output(test, &operands[i], data[i], graph->outputs[i - inputs]->node->attrs.data);
        free(data[i]);
    }
    unit_free(unit);
    return done;
}

static void run_cases(void **state) {
    Error error;
    for (const Case *test = *state; test->node; test++)
        if (!run_case(test, false, &error) || !run_case(test, true, &error))
            fail_msg("%s: %s", test->node, error.message);
}

static void bad_indices_are_named(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(index_errors); i++) {
        Error error;
        assert_false(run_case(&index_errors[i].bad, false, &error));
        assert_int_equal(error.status, STATUS_BAD_INPUT);
        assert_string_equal(error.message, index_errors[i].message);
    }
}

/* ---- Calls that are large enough for the threads ---- */

static Operand dense(DType dtype, Shape shape) {
    return dense_operand(&(Type){.dtype = dtype, .shape = shape});
}

static void the_lowest_bad_row_is_reported(void **state) {
    (void)state;
    enum { ROWS = 100000, FIRST_BAD = 33000 };
    static int64_t indices[ROWS];
    static uint8_t result[ROWS];
    for (int row = FIRST_BAD; row < ROWS; row++)
        indices[row] = row;
    Operand inputs[] = {dense(DTYPE_U8, SHAPE(1)), dense(DTYPE_I64, SHAPE(ROWS, 1))};
    Operand output = dense(DTYPE_U8, SHAPE(ROWS));
    Call call = {OP_GATHER, &(Attrs){.axis = 0}, 2, 1, inputs, &output};
    for (int round = 0; round < 20; round++) {
        Error error;
        assert_false(launch(&call, (const void *[]){"x", indices}, (void *[]){result}, &error));
        assert_non_null(strstr(error.message, "index 33000 in row 33000 "));
    }
}

static void the_last_of_colliding_rows_wins(void **state) {
    (void)state;
    enum { ROWS = 300, SLOTS = 3, COLUMNS = 1001 };
    static int32_t data[SLOTS][COLUMNS], updates[ROWS][COLUMNS], result[SLOTS][COLUMNS];
    static int64_t indices[ROWS];
    for (int row = 0; row < ROWS; row++) {
        indices[row] = row % SLOTS;
        for (int column = 0; column < COLUMNS; column++)
            updates[row][column] = row * COLUMNS + column;
    }
    Operand inputs[] = {dense(DTYPE_I32, SHAPE(SLOTS, COLUMNS)), dense(DTYPE_I64, SHAPE(ROWS, 1)),
                        dense(DTYPE_I32, SHAPE(ROWS, COLUMNS))};
    Call call = {OP_SCATTER, &(Attrs){.combine = COMBINE_REPLACE}, 3, 1, inputs, inputs};
    Error error;
    assert_true(
        launch(&call, (const void *[]){data, indices, updates}, (void *[]){result}, &error));
    assert_memory_equal(result, updates[ROWS - SLOTS], sizeof result);
}

static void a_sort_may_outgrow_the_scratch(void **state) {
    (void)state;
    enum { LINES = 4, LENGTH = 70001, MULTIPLIER = 7919 };
    static int32_t x[LINES][LENGTH], values[LINES][LENGTH];
    static int64_t indices[LINES][LENGTH];
    for (int line = 0; line < LINES; line++)
        for (int i = 0; i < LENGTH; i++)
            x[line][i] = (i * MULTIPLIER + line) % LENGTH;
    Operand operands[] = {dense(DTYPE_I32, SHAPE(LINES, LENGTH)),
                          dense(DTYPE_I64, SHAPE(LINES, LENGTH))};
    Call call = {OP_TOP_K, &(Attrs){.axis = 1, .combine = COMBINE_MIN}, 1, 2, operands, operands};
    Error error;
    assert_true(launch(&call, (const void *[]){x}, (void *[]){values, indices}, &error));
    for (int line = 0; line < LINES; line++)
        for (int i = 0; i < LENGTH; i++)
            if (values[line][i] != i || x[line][indices[line][i]] != i)
                fail_msg("place %d of line %d holds %d", i, line, values[line][i]);
}

/* Alone, the sample is summed by another loop. The terms differ widely, so that their order shows.
 */
static void a_sum_does_not_depend_on_the_batch(void **state) {
    (void)state;
    enum { TERMS = 1000, BATCH = 50 };
    static double batch[TERMS][BATCH], alone[TERMS];
    for (int term = 0; term < TERMS; term++)
        alone[term] = batch[term][BATCH - 1] = sin(term) * exp(term % 20);
    double sums[BATCH], sum;
    Operand operands[] = {dense(DTYPE_F64, SHAPE(TERMS, BATCH)), dense(DTYPE_F64, SHAPE(1, BATCH)),
                          dense(DTYPE_F64, SHAPE(TERMS, 1)), dense(DTYPE_F64, SHAPE(1, 1))};
    Attrs attrs = {.axes = 1, .combine = COMBINE_SUM};
    Call whole = {OP_REDUCE, &attrs, 1, 1, &operands[0], &operands[1]};
    Call part = {OP_REDUCE, &attrs, 1, 1, &operands[2], &operands[3]};
    Error error;
    assert_true(launch(&whole, (const void *[]){batch}, (void *[]){sums}, &error));
    assert_true(launch(&part, (const void *[]){alone}, (void *[]){&sum}, &error));
    assert_memory_equal(&sum, &sums[BATCH - 1], sizeof sum);
}

/* ---- Completeness ---- */

static void every_operator_has_a_kernel(void **state) {
    (void)state;
    static const bool exempt[OP_END] = {
        [OP_SOURCE] = true,
        [OP_INPUT] = true,
        [OP_CONSTANT] = true,
        [OP_PARAMETER] = true,
        [OP_READ_SIZE] = true,
        [OP_VARIABLE] = true,
        [OP_STORE] = true,
        [OP_IF] = true,
        [OP_LOOP] = true,
        [OP_HOST_CALL] = true,
        [OP_CONV_PAIR] = true,
        [OP_PACK] = true,
        [OP_DEVICE_SCATTER] = true,
        [OP_DEVICE_GATHER] = true,
        [OP_DEVICE_ALL_GATHER] = true,
        [OP_DEVICE_TRANSFER] = true,
    };
    for (Op op = 0; op < OP_END; op++)
        if (!exempt[op] && (!portable_kernel(op) || portable_kernel(op)->op != op))
            fail_msg("%s has no kernel", op_name(op));
}

/* Applies the function to ones. Without a formula, the result would stay as it is marked. */
static bool writes_result(const Instruction *instruction, const DType *types) {
    const Number mark = {.integer = 0x5555555555555555};
    Number ones[MAX_FN_ARGUMENTS], result = mark;
    for (int i = 0; i < MAX_FN_ARGUMENTS; i++)
        element_set_real(types[i], &ones[i], 0, 1);
    instruction_apply(instruction, types, (const void *[]){ones, ones + 1, ones + 2}, &result, 1);
    return result.integer != mark.integer;
}

static void every_function_has_a_formula_for_each_of_its_types(void **state) {
    (void)state;
    for (Fn fn = FN_CONSTANT; fn < FN_END; fn++) {
        Typing typing = fn_info(fn)->typing;
        int tried = 0;
        for (int pair = 0; pair < DTYPE_END * DTYPE_END; pair++) {
            DType a = pair / DTYPE_END, b = pair % DTYPE_END;
            DType types[] = {a, typing == TYPING_QUANTIZE ? a : b,
                             typing == TYPING_DEQUANTIZE ? a : b};
            Instruction instruction = {fn, b};
            Error error;
            if (dtype_size(a) == 0 || dtype_size(b) == 0 ||
                !fn_result_type(fn, types, &instruction.dtype, &error))
                continue;
            if (!writes_result(&instruction, types))
                fail_msg("%s has no formula for %s", fn_info(fn)->name, dtype_name(a));
            tried++;
        }
        assert_true(tried > 0);
    }
}

static int open_device(void **state) {
    (void)state;
    Error error;
    device = cpu_backend.open(&(DeviceOptions){-1, THREADS, THREADS, 1, NULL}, &error);
    return device ? 0 : -1;
}

static int close_device(void **state) {
    (void)state;
    cpu_backend.close(device);
    return 0;
}

#define CASES(table) ((struct CMUnitTest){#table, run_cases, NULL, NULL, (void *)(table)})

int main(void) {
    const struct CMUnitTest tests[] = {
        CASES(scalar_cases),
        CASES(movement_cases),
        CASES(indexing_cases),
        CASES(axis_cases),
        CASES(contraction_cases),
        CASES(sampling_cases),
        cmocka_unit_test(bad_indices_are_named),
        cmocka_unit_test(the_lowest_bad_row_is_reported),
        cmocka_unit_test(the_last_of_colliding_rows_wins),
        cmocka_unit_test(a_sort_may_outgrow_the_scratch),
        cmocka_unit_test(a_sum_does_not_depend_on_the_batch),
        cmocka_unit_test(every_operator_has_a_kernel),
        cmocka_unit_test(every_function_has_a_formula_for_each_of_its_types),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}
