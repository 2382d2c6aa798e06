/* Runs single nodes for the compiler, which folds constants and packs weights with them. */
#include "kernels/backend.h"

#include <stdlib.h>

static Kernel *prepare_node(Device *device, const Node *node, Error *error) {
    Operand *inputs =
        calloc((size_t)node->input_count + (size_t)node->output_count, sizeof *inputs);
    if (!inputs) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    Operand *outputs = inputs + node->input_count;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            inputs[i] = dense_operand(&node->inputs[i]->type);
    for (int i = 0; i < node->output_count; i++)
        outputs[i] = dense_operand(&node->outputs[i].type);
    Call call = {node->op, &node->attrs, node->input_count, node->output_count, inputs, outputs};
    Kernel *kernel = device->backend->prepare(device, &call, error);
    free(inputs);
    return kernel;
}

static bool run_kernel(Device *device, const Kernel *kernel, Buffers buffers, Error *error) {
    const Backend *backend = device->backend;
    if (kernel->workspace_bytes > 0) {
        buffers.workspace = backend->allocate(device, kernel->workspace_bytes, error);
        if (!buffers.workspace)
            return false;
    }
    Command command = {.kind = COMMAND_LAUNCH, .kernel = kernel, .buffers = buffers};
    int failed_tag;
    bool done =
        backend->enqueue(device, 0, &command, error) && backend->finish(device, &failed_tag, error);
    if (buffers.workspace)
        backend->release(device, buffers.workspace);
    return done;
}

static bool evaluate_node(void *context, const Node *node, const void *const *inputs,
                          void *const *outputs, Error *error) {
    Device *device = context;
    if (node->output_count == 0 || shape_elements(&node->outputs[0].type.shape) == 0)
        return true;
    Kernel *kernel = prepare_node(device, node, error);
    if (!kernel)
        return false;
    bool done = run_kernel(device, kernel, (Buffers){inputs, outputs, NULL}, error);
    device->backend->kernel_free(kernel);
    return done;
}

Evaluator cpu_evaluator(Device *device) {
    return (Evaluator){evaluate_node, device};
}
