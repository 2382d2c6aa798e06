/* The kernel types that run on cuDNN. A fused one gives cuDNN the whole call. An unfused one gives
 * it the main part, and finishes with one of weft's maps. */
#include "kernels/cuda/kernels.h"

#include "kernels/cuda/cudnn/finish.h"
#include "kernels/cuda/cudnn/plans.h"
#include "kernels/cuda/cudnn/translate.h"
#include "kernels/cuda/device.h"

/* That of cuMemAlloc, which cuDNN may count on for its workspace. */
enum { PART_ALIGNMENT = 256 };

typedef struct {
    CudaKernelType base;
    bool (*translate)(const Call *call, DnnGraph *graph);
    bool is_unfused;
} Form;

typedef struct {
    DnnGraph graph;
    DnnPlan *plan;
    Finish finish;
    size_t scratch_at, unfinished_at, finish_workspace_at; /* after cuDNN's own workspace */
    Kernel *owner;
    CudaKernel *substitute; /* for a broken plan */
} State;

static bool takes_type(DType dtype) {
    return dtype_is(dtype, FAMILY_FLOAT) && dnn_type(dtype);
}

/* cuDNN's kernel for these takes no epilogue; the engines that do are its general, slow ones. */
static bool is_depthwise(const Call *call) {
    return (call->op == OP_CONV || call->op == OP_INTEGER_CONV) && call->attrs->groups > 1 &&
           operand_row(&call->inputs[INPUT_WEIGHT]) == 1;
}

/* cuDNN multiplies only signed bytes, pads with 0, and does not promise to keep all the digits of
 * an int32 on its way out. */
static bool takes_integers(const Call *call) {
    return call->inputs[INPUT_DATA].dtype == DTYPE_I8 &&
           call->inputs[INPUT_WEIGHT].dtype == DTYPE_I8 && !optional_input(call, INPUT_DATA_ZERO) &&
           !optional_input(call, INPUT_WEIGHT_ZERO) && call->outputs->dtype != DTYPE_I32 &&
           !is_depthwise(call);
}

static bool takes_call(const Call *call) {
    return is_integer_contraction(call->op) ? takes_integers(call)
                                            : takes_type(call->outputs->dtype);
}

static bool takes_operands(const Call *call) {
    for (int i = 0; i < call->input_count; i++) {
        const Operand *input = optional_input(call, i);
        if (input && (shape_elements(&input->shape) == 0 || !dnn_type(input->dtype)))
            return false;
    }
    return dnn_type(call->outputs->dtype) != NULL;
}

static bool suits(const Form *form, const Call *call) {
    if (!has_finish(call))
        return !form->is_unfused;
    return form->is_unfused || (call->op != OP_ATTENTION && !is_depthwise(call));
}

static bool decline(Error *error) {
    return FAIL(error, STATUS_UNSUPPORTED, "the call does not have this form");
}

static bool plan_call(CudaKernel *kernel, const Call *call, Error *error) {
    State *state = kernel->state;
    if (!takes_operands(call) || !((const Form *)kernel->type)->translate(call, &state->graph))
        return decline(error);
    DnnPolicy policy = {
        .tf32 = call->attrs->tf32,
        .is_quick = call->has_sizes,
        /* Each device would time the engines for itself, and might find another winner. */
        .tunes = !call->has_replica,
        /* Before an engine that cuDNN does not recommend comes one that it does, unfused. */
        .any_speed = call->op != OP_MATMUL && !is_integer_contraction(call->op) &&
                     state->graph.operation_count == 1,
    };
    state->plan = dnn_plan_acquire(kernel->device->cudnn, &state->graph, policy, error);
    return state->plan != NULL;
}

/* Gives the bytes of the unfinished result, or 0. */
static size_t plan_in_two_parts(CudaKernel *kernel, Error *error) {
    State *state = kernel->state;
    Call call = kernel->call;
    Attrs attrs = *call.attrs;
    if (call.op != OP_ATTENTION) {
        attrs.epilogue = (Epilogue){FN_NONE};
        call.input_count = INPUT_BIAS;
    }
    DType dtype = is_integer_contraction(call.op) ? DTYPE_F32 : call.outputs->dtype;
    Operand unfinished = {dtype, call.outputs->shape, operand_row(call.outputs),
                          .alignment = BUFFER_ALIGNMENT};
    call.attrs = &attrs;
    call.outputs = &unfinished;
    if (!plan_call(kernel, &call, error) ||
        !finish_prepare(&state->finish, kernel, &unfinished, error))
        return 0;
    return dnn_graph_bytes(&state->graph, HOME_OUTPUT);
}

static size_t after(size_t start, size_t bytes) {
    return (size_t)round_up((int64_t)(start + bytes), PART_ALIGNMENT);
}

static void lay_out_workspace(CudaKernel *kernel, size_t unfinished_bytes) {
    State *state = kernel->state;
    const CudaKernel *map = state->finish.kernel;
    state->scratch_at = after(0, dnn_plan_workspace_bytes(state->plan));
    state->unfinished_at = after(state->scratch_at, dnn_graph_bytes(&state->graph, HOME_SCRATCH));
    state->finish_workspace_at = after(state->unfinished_at, unfinished_bytes);
    size_t bytes = state->finish_workspace_at + (map ? map->base.workspace_bytes : 0);
    kernel->base.workspace_bytes = bytes > 0 ? bytes + PART_ALIGNMENT - BUFFER_ALIGNMENT : 0;
}

static bool prepare(CudaKernel *kernel, Error *error) {
    const Form *form = (const Form *)kernel->type;
    if (!takes_call(&kernel->call) || !suits(form, &kernel->call))
        return decline(error);
    State *state = kernel->state = ARENA_NEW(&kernel->arena, State, 1);
    if (!state)
        return FAIL_MEMORY(error);
    state->owner = &kernel->base;
    size_t unfinished_bytes = form->is_unfused ? plan_in_two_parts(kernel, error) : 0;
    if (form->is_unfused ? unfinished_bytes == 0 : !plan_call(kernel, &kernel->call, error))
        return false;
    lay_out_workspace(kernel, unfinished_bytes);
    return true;
}

static void *workspace_part(const CudaKernel *kernel, const Launch *launch, size_t at) {
    char *workspace = launch->buffers.workspace;
    if (kernel->base.workspace_bytes == 0)
        return NULL;
    return workspace + -(uintptr_t)workspace % PART_ALIGNMENT + at;
}

static bool launch_plan(const CudaKernel *kernel, const Launch *launch, Error *error) {
    const State *state = kernel->state;
    bool finishes = state->finish.kernel != NULL;
    DnnAddresses addresses = {
        .inputs = launch->buffers.inputs,
        .output = finishes ? workspace_part(kernel, launch, state->unfinished_at)
                           : launch->buffers.outputs[0],
        .scratch = workspace_part(kernel, launch, state->scratch_at),
        .workspace = workspace_part(kernel, launch, 0),
    };
    if (!dnn_plan_launch(state->plan, &state->graph, launch, &addresses, error))
        return false;
    return !finishes ||
           finish_launch(&state->finish, launch, addresses.output,
                         workspace_part(kernel, launch, state->finish_workspace_at), error);
}

/* The first of the later types that makes do with the workspace that has been set aside. */
static CudaKernel *prepare_substitute(const CudaKernel *kernel) {
    Error ignored;
    for (const CudaKernelType *after = kernel->type;;) {
        CudaKernel *next = cuda_prepare(kernel->device, &kernel->call, after, &ignored);
        if (!next || next->base.workspace_bytes <= kernel->base.workspace_bytes)
            return next;
        after = next->type;
        cuda_kernel_free(next);
    }
}

/* Some engines build a plan, and fail only when it is to run. A kernel's first launch is never
 * captured, so another can still be prepared then. */
static bool launch(const CudaKernel *kernel, const Launch *launch, Error *error) {
    State *state = kernel->state;
    if (!state->substitute) {
        Error failure;
        if (launch_plan(kernel, launch, &failure))
            return true;
        if (!dnn_plan_is_broken(state->plan) || !(state->substitute = prepare_substitute(kernel))) {
            *error = failure;
            return false;
        }
        state->owner->name = state->substitute->base.name;
    }
    return state->substitute->type->launch(state->substitute, launch, error);
}

static void release(CudaKernel *kernel) {
    State *state = kernel->state;
    if (!state)
        return;
    if (state->finish.kernel)
        cuda_kernel_free(state->finish.kernel);
    cuda_kernel_free(state->substitute);
    dnn_plan_release(state->plan);
}

#define FORM(name, op, translate, is_unfused)                             \
    (const CudaKernelType *)&(const Form) {                               \
        {name, op, prepare, launch, NULL, release}, translate, is_unfused \
    }

const CudaKernelType *const cudnn_kernels[] = {
    FORM("cudnn_conv", OP_CONV, translate_conv, false),
    FORM("cudnn_unfused_conv", OP_CONV, translate_conv, true),
    FORM("cudnn_conv_transpose", OP_CONV_TRANSPOSE, translate_conv_transpose, false),
    FORM("cudnn_conv_weight_gradient", OP_CONV_WEIGHT_GRADIENT, translate_conv_weight_gradient,
         false),
    FORM("cudnn_matmul", OP_MATMUL, translate_matmul, false),
    FORM("cudnn_conv_for_matmul", OP_MATMUL, translate_matmul_as_conv, false),
    FORM("cudnn_unfused_matmul", OP_MATMUL, translate_matmul, true),
    FORM("cudnn_unfused_conv_for_matmul", OP_MATMUL, translate_matmul_as_conv, true),
    FORM("cudnn_integer_conv", OP_INTEGER_CONV, translate_conv, false),
    FORM("cudnn_unfused_integer_conv", OP_INTEGER_CONV, translate_conv, true),
    FORM("cudnn_integer_matmul", OP_INTEGER_MATMUL, translate_matmul, false),
    FORM("cudnn_unfused_integer_matmul", OP_INTEGER_MATMUL, translate_matmul, true),
    FORM("cudnn_attention", OP_ATTENTION, translate_attention, false),
    FORM("cudnn_unfused_attention", OP_ATTENTION, translate_attention, true),
    NULL,
};

bool cudnn_accepts_pitch(const Node *node) {
    for (const CudaKernelType *const *type = cudnn_kernels; *type; type++)
        if ((*type)->op == node->op)
            return true;
    return false;
}

bool cuda_fuses(const Node *node, Fn activation) {
    return takes_type(node->outputs[0].type.dtype) && dnn_has_activation(activation);
}

/* Channels last is the arrangement that the tensor cores' engines read. */
bool cuda_packs(const Node *node, Packing *packing) {
    (void)node, (void)packing;
    return false;
}
