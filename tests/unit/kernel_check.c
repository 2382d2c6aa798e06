#include "tests/unit/kernel_check.h"

#include "kernels/cpu/selection.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The sets after the first FLOAT_SETS have only their integer products to themselves. */
enum { INSTRUCTION_SETS = 5, FLOAT_SETS = 3, MOST_THREADS = 3, GUARD_BYTES = 256 };

/* All ones make a NaN, which shows if a kernel computes with what lies between its rows. */
enum { GUARD = 0xff };

const char *const instruction_set_names[] = {"generic",    "avx2",    "avx512",
                                             "avx512vnni", "neondot", NULL};

static Device *devices[INSTRUCTION_SETS][MOST_THREADS];

/* How a call is run. */
typedef struct {
    int isa, threads;
    unsigned pitched; /* a bit for each input, and the one after them for the output */
    bool portable;
} Way;

/* An operand in memory, with guard bytes around it and between its rows. */
typedef struct {
    Operand operand;
    unsigned char *block, *data;
    size_t block_bytes, row_bytes, pitch_bytes, rows;
} Placed;

static uint64_t random_bits(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state ^ (state >> 32);
}

int64_t random_between(int64_t low, int64_t high) {
    return low + (int64_t)((random_bits() >> 8) % (uint64_t)(high - low + 1));
}

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes > 0 ? bytes : 1);
    if (!memory)
        abort();
    return memory;
}

Tensor random_tensor(DType dtype, Shape shape) {
    Tensor tensor = {dtype, shape};
    tensor.data = allocate(tensor_bytes(&tensor));
    for (int64_t i = 0, count = shape_elements(&shape); i < count; i++) {
        Number number = {.integer =
                             (int64_t)(dtype == DTYPE_BOOL ? random_bits() & 1 : random_bits())};
        if (dtype_is(dtype, FAMILY_FLOAT))
            number.real = (double)number.integer * 0x1p-63;
        element_set(dtype, tensor.data, i, number);
    }
    return tensor;
}

/* Null if the machine lacks the instruction set. */
static Device *device_for(int isa, int threads) {
    Device **device = &devices[isa][threads - 1];
    DeviceOptions options = {.index = -1,
                             .threads = threads,
                             .all_threads = threads,
                             .streams = 1,
                             .isa = instruction_set_names[isa]};
    Error error;
    if (!*device)
        *device = cpu_backend.open(&options, &error);
    if (!*device && (isa == 0 || threads > 1))
        fail_msg("%s", error.message);
    return *device;
}

int close_check_devices(void **state) {
    (void)state;
    for (int isa = 0; isa < INSTRUCTION_SETS; isa++) {
        if (devices[0][0] && !device_for(isa, 1))
            print_message("skipped %s: this machine lacks it\n", instruction_set_names[isa]);
    }
    for (int isa = 0; isa < INSTRUCTION_SETS; isa++) {
        for (int i = 0; i < MOST_THREADS; i++) {
            cpu_backend.close(devices[isa][i]);
            devices[isa][i] = NULL;
        }
    }
    return 0;
}

/* An input ends with its block, so that a sanitizer sees a read beyond it. */
static Placed place(const Tensor *tensor, bool pitched, bool is_input) {
    Placed placed = {.operand =
                         dense_operand(&(Type){.dtype = tensor->dtype, .shape = tensor->shape})};
    size_t size = dtype_size(tensor->dtype);
    if (size == 0)
        return placed;
    placed.row_bytes = (size_t)placed.operand.pitch * size;
    placed.rows = placed.row_bytes > 0 ? tensor_bytes(tensor) / placed.row_bytes : 0;
    if (pitched && tensor->shape.rank > 1)
        placed.operand.pitch += random_between(1, 19);
    placed.pitch_bytes = (size_t)placed.operand.pitch * size;
    size_t before = GUARD_BYTES + (size_t)random_between(0, 15) * size;
    size_t extent = placed.rows > 0 ? (placed.rows - 1) * placed.pitch_bytes + placed.row_bytes : 0;
    placed.block_bytes = before + extent + (is_input ? 0 : GUARD_BYTES);
    placed.block = memset(allocate(placed.block_bytes), GUARD, placed.block_bytes);
    placed.data = placed.block + before;
    for (size_t row = 0; is_input && row < placed.rows; row++)
        memcpy(placed.data + row * placed.pitch_bytes,
               (const char *)tensor->data + row * placed.row_bytes, placed.row_bytes);
    return placed;
}

static bool is_guard(const unsigned char *bytes, size_t count) {
    return bytes[0] == GUARD && memcmp(bytes, bytes + 1, count - 1) == 0;
}

/* Moves the output to dense memory. False if a byte outside it was written. */
static bool collect(const Placed *placed, char *dense) {
    for (size_t row = 0; row < placed->rows; row++) {
        memcpy(dense + row * placed->row_bytes, placed->data + row * placed->pitch_bytes,
               placed->row_bytes);
        memset(placed->data + row * placed->pitch_bytes, GUARD, placed->row_bytes);
    }
    return is_guard(placed->block, placed->block_bytes);
}

static void describe(const KernelCheck *check, Way way) {
    print_error("%s on %s with %d threads and pitch mask %#x:", op_name(check->op),
                way.portable ? "portable" : instruction_set_names[way.isa], way.threads,
                way.pitched);
    for (int i = 0; i < check->input_count; i++)
        print_error(" %s", check->inputs[i].dtype ? shape_text(&check->inputs[i].shape).text : "-");
    print_error(" -> %s\n", shape_text(&check->output.shape).text);
}

#define FAIL_CHECK(check, way, ...) \
    do {                            \
        describe(check, way);       \
        fail_msg(__VA_ARGS__);      \
        abort();                    \
    } while (0)

static void launch(const KernelCheck *check, Way way, const Call *call, const void *const *inputs,
                   void *output) {
    Device *device = device_for(way.isa, way.threads);
    Error error;
    Kernel *kernel = way.portable
                         ? cpu_kernel_create(portable_kernel(call->op), call, way.threads, &error)
                         : cpu_backend.prepare(device, call, &error);
    if (!kernel)
        FAIL_CHECK(check, way, "%s", error.message);
    if (check->kernel && !way.portable && call->op == check->op &&
        strncmp(kernel->name, check->kernel, strlen(check->kernel)) != 0)
        FAIL_CHECK(check, way, "the call went to %s, not to %s", kernel->name, check->kernel);

    unsigned char *workspace = buffer_allocate(kernel->workspace_bytes + GUARD_BYTES);
    assert_non_null(workspace);
    memset(workspace, GUARD, kernel->workspace_bytes + GUARD_BYTES);
    Command command = {
        .kind = COMMAND_LAUNCH, .kernel = kernel, .buffers = {inputs, &output, workspace}};
    int failed_tag;
    if (!cpu_backend.enqueue(device, 0, &command, &error) ||
        !cpu_backend.finish(device, &failed_tag, &error))
        FAIL_CHECK(check, way, "%s", error.message);
    if (!is_guard(workspace + kernel->workspace_bytes, GUARD_BYTES))
        FAIL_CHECK(check, way, "%s wrote beyond its workspace", kernel->name);
    buffer_free(workspace);
    cpu_backend.kernel_free(kernel);
}

/* The call as a node, which is what a Target answers questions about. */
typedef struct {
    Node node;
    Value inputs[MAX_CHECKED_INPUTS], *links[MAX_CHECKED_INPUTS], output;
} LoneNode;

static const Node *lone_node(const KernelCheck *check, LoneNode *lone) {
    *lone = (LoneNode){.output.type = {.dtype = check->output.dtype, .shape = check->output.shape}};
    for (int i = 0; i < check->input_count; i++) {
        lone->inputs[i].type =
            (Type){.dtype = check->inputs[i].dtype, .shape = check->inputs[i].shape};
        lone->links[i] = check->inputs[i].dtype ? &lone->inputs[i] : NULL;
    }
    lone->node = (Node){.op = check->op,
                        .input_count = check->input_count,
                        .output_count = 1,
                        .inputs = lone->links,
                        .outputs = &lone->output,
                        .attrs = check->attrs};
    return &lone->node;
}

/* The packed weight, whose operand it updates; or null if the weight stays plain. */
static void *pack_weight(const KernelCheck *check, Way way, Operand *weight) {
    LoneNode lone;
    Attrs attrs = {0};
    const Node *node = lone_node(check, &lone);
    if (check->op == OP_CONV_PAIR) /* whose weights are packed for convs */
        lone.node.op = OP_CONV;
    if (!check->pack_weight || way.portable ||
        !device_for(way.isa, 1)->target->packs(node, &attrs.pack))
        return NULL;
    weight->pitch = operand_row(weight);
    Operand plain = *weight;
    weight->packing = attrs.pack;
    void *packed = buffer_allocate((size_t)attrs.pack.bytes);
    assert_non_null(packed);
    const void *data = check->inputs[INPUT_WEIGHT].data;
    launch(check, way, &(Call){OP_PACK, &attrs, 1, 1, &plain, weight}, &data, packed);
    return packed;
}

static void *pack_pointwise_weight(const KernelCheck *pair, Way way, Operand *weight) {
    KernelCheck conv = *pair;
    conv.attrs.groups = 1;
    conv.inputs[INPUT_WEIGHT] = pair->inputs[INPUT_POINTWISE_WEIGHT];
    return pack_weight(&conv, way, weight);
}

/* Returns the dense result, which the caller frees. */
static void *compute(const KernelCheck *check, Way way) {
    Placed placed[MAX_CHECKED_INPUTS];
    Operand operands[MAX_CHECKED_INPUTS] = {{0}};
    const void *inputs[MAX_CHECKED_INPUTS];
    int count = check->input_count;
    for (int i = 0; i < count; i++) {
        placed[i] = place(&check->inputs[i], (way.pitched >> i) & 1, true);
        operands[i] = placed[i].operand;
        inputs[i] = placed[i].data;
    }
    void *packed = pack_weight(check, way, &operands[INPUT_WEIGHT]);
    if (packed)
        inputs[INPUT_WEIGHT] = packed;
    void *pointwise = NULL;
    if (check->op == OP_CONV_PAIR)
        inputs[INPUT_POINTWISE_WEIGHT] = pointwise =
            pack_pointwise_weight(check, way, &operands[INPUT_POINTWISE_WEIGHT]);

    Placed output = place(&check->output, (way.pitched >> count) & 1, false);
    Call call = {check->op, &check->attrs, count, 1, operands, &output.operand};
    launch(check, way, &call, inputs, output.data);
    void *result = allocate(tensor_bytes(&check->output));
    if (!collect(&output, result))
        FAIL_CHECK(check, way, "a byte outside the output was written");
    free(output.block);
    buffer_free(packed);
    buffer_free(pointwise);
    for (int i = 0; i < count; i++)
        free(placed[i].block);
    return result;
}

bool run_with_instruction_set(const char *isa, const KernelCheck *check, void *output) {
    Way way = {.threads = 1};
    while (way.isa < INSTRUCTION_SETS - 1 && strcmp(instruction_set_names[way.isa], isa) != 0)
        way.isa++;
    assert_string_equal(instruction_set_names[way.isa], isa);
    if (!device_for(way.isa, 1))
        return false;
    void *result = compute(check, way);
    memcpy(output, result, tensor_bytes(&check->output));
    free(result);
    return true;
}

static bool same_bits(DType dtype, const char *a, const char *b, int64_t index) {
    size_t size = dtype_size(dtype);
    return memcmp(a + (size_t)index * size, b + (size_t)index * size, size) == 0;
}

/* Any NaN is as good as another. A negative tolerance asks for equal bits otherwise. */
static void compare(const KernelCheck *check, Way way, const void *found, const void *expected,
                    double tolerance, const char *what) {
    DType dtype = check->output.dtype;
    if (memcmp(found, expected, tensor_bytes(&check->output)) == 0)
        return;
    for (int64_t i = 0, count = shape_elements(&check->output.shape); i < count; i++) {
        double x = element_real(dtype, found, i), y = element_real(dtype, expected, i);
        bool close = dtype_is(dtype, FAMILY_FLOAT) && isfinite(y) &&
                     fabs(x - y) <= tolerance * (1 + fabs(y));
        if (!close && !(isnan(x) && isnan(y)) && !same_bits(dtype, found, expected, i))
            FAIL_CHECK(check, way, "%s: element %lld is %.9g, not %.9g", what, (long long)i, x, y);
    }
}

static void expect_bits(const KernelCheck *check, Way way, const void *expected, const char *what) {
    void *found = compute(check, way);
    compare(check, way, found, expected, -1, what);
    free(found);
}

static Tensor last_sample(const Tensor *whole, int axis) {
    Tensor sample = *whole;
    sample.shape.dim[axis] = 1;
    sample.data = allocate(tensor_bytes(&sample));
    size_t bytes =
        (size_t)shape_span(&whole->shape, axis + 1, whole->shape.rank) * dtype_size(whole->dtype);
    size_t samples = (size_t)whole->shape.dim[axis];
    for (size_t outer = 0; outer < (size_t)shape_span(&whole->shape, 0, axis); outer++)
        memcpy((char *)sample.data + outer * bytes,
               (const char *)whole->data + ((outer + 1) * samples - 1) * bytes, bytes);
    return sample;
}

static void check_sample_alone(const KernelCheck *check, Way way, void *whole_result) {
    KernelCheck alone = *check;
    alone.kernel = NULL;
    alone.output.data = whole_result;
    alone.output = last_sample(&alone.output, check->output_sample_axis);
    if (alone.attrs.shape.rank > 0)
        alone.attrs.shape = alone.output.shape;
    for (int i = 0; i < check->input_count; i++)
        if (((check->sampled_inputs >> i) & 1) && check->inputs[i].dtype)
            alone.inputs[i] = last_sample(&check->inputs[i], check->sample_axis);
    expect_bits(&alone, way, alone.output.data, "a sample alone");
    free(alone.output.data);
    for (int i = 0; i < check->input_count; i++)
        if (alone.inputs[i].data != check->inputs[i].data)
            free(alone.inputs[i].data);
}

static void check_instruction_set(const KernelCheck *check, int isa) {
    Way way = {isa, 1};
    void *result = compute(check, way);
    compare(check, way, result, check->output.data, check->tolerance, "against the reference");
    if (check->sampled_inputs)
        check_sample_alone(check, way, result);

    /* Two threads get a pitch on some operands, and three on the others. */
    LoneNode lone;
    bool pitches = device_for(isa, 1)->target->accepts_pitch(lone_node(check, &lone));
    unsigned all = pitches ? (2U << check->input_count) - 1 : 0;
    unsigned some = (unsigned)random_between(0, all);
    expect_bits(check, (Way){isa, 2, some}, result, "against one thread and no pitch");
    expect_bits(check, (Way){isa, 3, all & ~some}, result, "against one thread and no pitch");
    free(result);
}

void check_kernel(const KernelCheck *check) {
    KernelCheck filled = *check;
    for (int i = 0; i < check->input_count; i++)
        if (check->inputs[i].dtype && !check->inputs[i].data)
            filled.inputs[i] = random_tensor(check->inputs[i].dtype, check->inputs[i].shape);
    if (!check->output.data)
        filled.output.data = compute(&filled, (Way){.threads = 1, .portable = true});

    for (int isa = 0; isa < (is_integer_contraction(check->op) ? INSTRUCTION_SETS : FLOAT_SETS);
         isa++)
        if (device_for(isa, 1))
            check_instruction_set(&filled, isa);

    if (!check->output.data)
        free(filled.output.data);
    for (int i = 0; i < check->input_count; i++)
        if (!check->inputs[i].data)
            free(filled.inputs[i].data);
}
