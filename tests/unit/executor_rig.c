#include "tests/unit/executor_rig.h"

#include <string.h>

static Rig *open_rig;
static Backend counting_backend;

static void *count_allocate(Device *device, size_t bytes, Error *error) {
    if (open_rig->allocations_left >= 0 && open_rig->allocations_left-- == 0) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    open_rig->allocations++;
    open_rig->live_allocations++;
    void *memory = cpu_backend.allocate(device, bytes, error);
    assert_non_null(memory);
    return memset(memory, 0xff, bytes);
}

static void count_release(Device *device, void *memory) {
    open_rig->live_allocations--;
    cpu_backend.release(device, memory);
}

static Kernel *count_prepare(Device *device, const Call *call, Error *error) {
    open_rig->kernels_prepared++;
    return cpu_backend.prepare(device, call, error);
}

static void count_flush(Device *device) {
    open_rig->flushes++;
    cpu_backend.flush(device);
}

static bool count_evaluate(void *context, const Node *node, const void *const *inputs,
                           void *const *outputs, Error *error) {
    open_rig->nodes_evaluated++;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            assert_int_equal((uintptr_t)inputs[i] % dtype_size(node->inputs[i]->type.dtype), 0);
    Evaluator evaluator = cpu_evaluator(context);
    return evaluator.run(evaluator.context, node, inputs, outputs, error);
}

void rig_open(Rig *rig, int device_count, int streams) {
    *rig = (Rig){.device_count = device_count, .allocations_left = -1};
    open_rig = rig;
    counting_backend = cpu_backend;
    counting_backend.allocate = count_allocate;
    counting_backend.release = count_release;
    counting_backend.prepare = count_prepare;
    counting_backend.flush = count_flush;
    for (int i = 0; i < device_count; i++) {
        DeviceOptions options = {i, 2, 2 * device_count, streams};
        Device *device = rig->devices[i] = cpu_backend.open(&options, &rig->error);
        assert_non_null(device);
        rig->target = *device->target;
        device->target = &rig->target;
        device->backend = &counting_backend;
    }
    Evaluator evaluator = {count_evaluate, rig->devices[0]};
    rig->executor = executor_create(rig->devices, device_count, evaluator, &rig->error);
    rig->unit = unit_create(&rig->error);
    assert_non_null(rig->executor);
    assert_non_null(rig->unit);
}

void rig_close(Rig *rig) {
    assert_int_equal(executor_statistics(rig->executor).weight_bytes, 0);
    executor_free(rig->executor);
    assert_int_equal(rig->live_allocations, 0);
    unit_free(rig->unit);
    for (int i = 0; i < rig->device_count; i++)
        cpu_backend.close(rig->devices[i]);
}

void rig_start(Rig *rig, Builder *b) {
    builder_start(b, rig->unit, &rig->error);
    b->device = 0;
}

Plan *rig_plan(Rig *rig, Builder *b) {
    const Graph *graph = builder_finish(b);
    bool valid = graph && graph_verify(graph, &rig->error);
    Plan *plan = valid ? plan_build(rig->executor, graph, &rig->error) : NULL;
    if (!plan || !plan_check(plan, &rig->error))
        fail_msg("%s", rig->error.message);
    return plan;
}

void rig_run(Rig *rig, Plan *plan, const void *const *inputs, Tensor *outputs) {
    if (!plan_run(plan, NULL, inputs, outputs, NULL, &rig->error))
        fail_msg("%s", rig->error.message);
}

void rig_run_fails(Rig *rig, Plan *plan, const void *const *inputs, const char *words) {
    Tensor outputs[4];
    assert_true(plan->root.graph->output_count <= COUNT_OF(outputs));
    assert_false(plan_run(plan, NULL, inputs, outputs, NULL, &rig->error));
    assert_contains(rig->error.message, words);
    assert_int_equal(rig->error.status, STATUS_BAD_INPUT);
}

Value *transfer(Builder *b, Value *value, int device) {
    b->device = device;
    return b_op(b, OP_DEVICE_TRANSFER, NULL, VALUES(value));
}

Value *placed_input(Builder *b, DType dtype, Shape shape) {
    int device = b->device;
    b->device = HOST;
    return transfer(b, b_input(b, NULL, dtype, shape), device);
}

void placed_output(Builder *b, Value *value) {
    int device = b->device;
    b_output(b, transfer(b, value, HOST));
    b->device = device;
}

int count_steps(const Plan *plan, StepKind kind) {
    int count = 0;
    for (int i = 0; i < plan->root.step_count; i++)
        count += plan->root.steps[i]->kind == kind;
    return count;
}

int count_waits(const Plan *plan) {
    int count = 0;
    for (int i = 0; i < plan->root.step_count; i++)
        for (int c = 0; c < plan->root.steps[i]->command_count; c++)
            count += plan->root.steps[i]->commands[c].kind == COMMAND_WAIT;
    return count;
}

Step *step_of(const Plan *plan, const Value *value) {
    int index = 0;
    while (plan->root.steps[index]->node != value->node)
        assert_true(++index < plan->root.step_count);
    return plan->root.steps[index];
}

void assert_contains(const char *text, const char *words) {
    if (!strstr(text, words))
        fail_msg("expected \"%s\" in: %s", words, text);
}

void expect_floats(Tensor *tensor, Shape shape, const float *expected) {
    assert_int_equal(tensor->dtype, DTYPE_F32);
    assert_string_equal(shape_text(&tensor->shape).text, shape_text(&shape).text);
    const float *found = tensor->data;
    for (int64_t i = 0; i < shape_elements(&shape); i++)
        if (found[i] != expected[i])
            fail_msg("element %d: expected %g, found %g", (int)i, expected[i], found[i]);
    buffer_free(tensor->data);
}

const float *counting_floats(void) {
    static float numbers[1 << 16];
    for (int i = 0; numbers[COUNT_OF(numbers) - 1] == 0; i++)
        numbers[i] = (float)i;
    return numbers;
}
