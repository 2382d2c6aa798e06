/* Which engines take a graph, and their configs and plans.
 *
 * As on hardware, only tensor-core engines fuse more than a few patterns, so most fused float32
 * graphs have no engine that multiplies exactly. */
#include "descriptor.h"

#include <inttypes.h>

#define NOTE(name) (1u << CUDNN_NUMERICAL_NOTE_##name)
#define BEHAVIOR(name) (1u << CUDNN_BEHAVIOR_NOTE_##name)

const Engine engines[ENGINE_COUNT] = {
    {FACTORS_TF32, NOTE(TENSOR_CORE), BEHAVIOR(RUNTIME_COMPILATION), 4352, .fuses = true},
    {FACTORS_EXACT, .fuses = true, .never_builds = true},
    {FACTORS_HALF, NOTE(TENSOR_CORE) | NOTE(DOWN_CONVERT_INPUTS), 0, 65536},
    {FACTORS_EXACT, 0, BEHAVIOR(SUPPORTS_CUDA_GRAPH_NATIVE_API), 1040},
    /* It stands for those that sum with atomics. Its rounding fails the test that gets it. */
    {FACTORS_HALF, NOTE(NONDETERMINISTIC), .only_filter_gradients = true},
    {FACTORS_EXACT},
};

/* Heuristics rank the engines by the type of the factors; the fallback mode offers the last. */
static const int float_ranking[] = {0, 1, 2, 4, 3}, other_ranking[] = {1, 0, 3};

static bool is_integer(cudnnDataType_t type) {
    return type == CUDNN_DATA_INT8 || type == CUDNN_DATA_UINT8;
}

static bool has_unit_stride(const Tensor *tensor, int axis) {
    return tensor->dims[axis] == 1 || tensor->strides[axis] == 1;
}

static bool is_precompiled(const OperationGraph *graph) {
    const Operation *first = graph->operations;
    if (graph->operation_count == 1)
        return is_convolution(first) || first->kind == MATMUL;
    for (int i = 1; i < graph->operation_count; i++) {
        const Pointwise *step = &graph->operations[i].pointwise;
        bool is_last = i == graph->operation_count - 1;
        bool is_relu = step->mode == CUDNN_POINTWISE_RELU_FWD && step->lower_clip == 0 &&
                       step->lower_slope == 0;
        if (graph->operations[i].kind != POINTWISE ||
            !(step->mode == CUDNN_POINTWISE_ADD ||
              (is_last && (is_relu || step->mode == CUDNN_POINTWISE_IDENTITY))))
            return false;
    }
    return first->kind == CONVOLUTION && graph->operation_count <= 4;
}

/* Two products in one graph are flash attention, which takes aligned 16-bit heads. */
static bool takes_attention(const OperationGraph *graph) {
    int products = 0;
    bool fits = true;
    for (int i = 0; i < graph->operation_count; i++) {
        const Operation *operation = &graph->operations[i];
        if (!is_contraction(operation))
            continue;
        const Tensor *heads = &graph->tensors[operation->inputs[1]];
        int depth = products++ == 0 ? 2 : 3;
        fits = fits && operation->kind == MATMUL && heads->rank == 4 &&
               size_of_type(heads->type) == 2 && heads->alignment >= 16 &&
               heads->strides[depth] == 1 && heads->dims[depth] % 8 == 0 &&
               heads->dims[depth] <= 256;
    }
    return products < 2 || (products == 2 && fits);
}

static bool takes_operation(const OperationGraph *graph, const Operation *operation) {
    const Tensor *first = &graph->tensors[operation->inputs[0]];
    cudnnDataType_t type = operation->compute_type;
    if (!is_contraction(operation))
        return type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_INT32 || type == CUDNN_DATA_BOOLEAN;
    if (type != (is_integer(first->type) ? CUDNN_DATA_INT32 : CUDNN_DATA_FLOAT) ||
        first->type == CUDNN_DATA_INT32 || first->type == CUDNN_DATA_BOOLEAN)
        return false;
    for (int i = 0; i < 2; i++) {
        const Tensor *factor = &graph->tensors[operation->inputs[i]];
        if (operation->kind == MATMUL ? !has_unit_stride(factor, factor->rank - 1) &&
                                            !has_unit_stride(factor, factor->rank - 2)
                                      : !has_unit_stride(factor, 1) && !is_precompiled(graph))
            return false;
    }
    return true;
}

static bool takes(const Engine *engine, const OperationGraph *graph) {
    if (engine->only_filter_gradients && graph->operations->kind != BACKWARD_FILTER)
        return false;
    for (int i = 0; i < graph->operation_count; i++)
        if (!takes_operation(graph, &graph->operations[i]))
            return false;
    return engine->fuses ? takes_attention(graph) : is_precompiled(graph);
}

static bool is_refused_by_injection(const OperationGraph *graph) {
    return sim_injects("no-engine", sim_current_gpu()) ||
           (graph->operation_count > 1 && sim_injects("no-fused-engine", sim_current_gpu()));
}

cudnnStatus_t finalize_heuristics(Descriptor *heuristics) {
    int64_t mode = integer_of(heuristics, CUDNN_ATTR_ENGINEHEUR_MODE);
    REQUIRE(mode >= 0 && mode < CUDNN_HEUR_MODES_COUNT, "%" PRId64 " is no heuristics mode", mode);
    inherit(heuristics, pointer_of(heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
    REQUIRE(heuristics->gpu != NO_GPU || find_setting(heuristics, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP),
            "heuristics have neither a graph with a handle nor device properties");
    if (is_refused_by_injection(&heuristics->recipe->graph))
        heuristics->recipe->graph.operation_count = 0;
    return CUDNN_STATUS_SUCCESS;
}

int offered_engines(const Descriptor *heuristics, int *indices) {
    const OperationGraph *graph = &heuristics->recipe->graph;
    bool is_float = graph->tensors[graph->operations->inputs[0]].type == CUDNN_DATA_FLOAT;
    const int *ranking = is_float ? float_ranking : other_ranking, fallback = ENGINE_COUNT - 1;
    int ranked = is_float ? LENGTH(float_ranking) : LENGTH(other_ranking), count = 0;
    if (integer_of(heuristics, CUDNN_ATTR_ENGINEHEUR_MODE) == CUDNN_HEUR_MODE_FALLBACK) {
        ranking = &fallback;
        ranked = 1;
    }
    for (int i = 0; graph->operation_count && i < ranked; i++)
        if (takes(&engines[ranking[i]], graph))
            indices[count++] = ranking[i];
    return count;
}

cudnnStatus_t finalize_engine(Descriptor *engine) {
    inherit(engine, pointer_of(engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH));
    int64_t index = integer_of(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    if (index < 0 || index >= ENGINE_COUNT)
        return refuse(CUDNN_STATUS_BAD_PARAM, "no engine has this index");
    engine->recipe->engine = (int)index;
    if (!takes(&engines[index], &engine->recipe->graph) ||
        is_refused_by_injection(&engine->recipe->graph))
        return refuse(CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN, "the engine lacks this pattern");
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t finalize_config(Descriptor *config) {
    inherit(config, pointer_of(config, CUDNN_ATTR_ENGINECFG_ENGINE));
    config->recipe->stages = MIN_STAGES;
    const Setting *choices = find_setting(config, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES);
    for (int i = 0; choices && i < choices->count; i++) {
        const Descriptor *choice = pointer_at(choices, i);
        int64_t value = integer_of(choice, CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
        if (integer_of(choice, CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE) != CUDNN_KNOB_TYPE_STAGES ||
            value < MIN_STAGES || value > MAX_STAGES)
            return refuse(CUDNN_STATUS_NOT_SUPPORTED, "the engine has no such knob or value");
        config->recipe->stages = value;
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t load_plan(Descriptor *plan, const Setting *json) {
    if (!plan->recipe)
        plan->recipe = allocate(1, sizeof *plan->recipe);
    if (!plan_from_json((const char *)json->elements, json->count, plan->recipe))
        return refuse(CUDNN_STATUS_BAD_PARAM, "the JSON is not that of a plan");
    if (is_refused_by_injection(&plan->recipe->graph))
        return refuse(CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN, "the engine lacks this pattern");
    sim_count("cudnn_plans_loaded");
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t build_plan(Descriptor *plan) {
    inherit(plan, pointer_of(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
    if (engines[plan->recipe->engine].never_builds)
        return refuse(CUDNN_STATUS_NOT_SUPPORTED_SHARED_MEMORY_INSUFFICIENT,
                      "the kernel needs more shared memory than the device has");
    sim_count("cudnn_plans_built");
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t finalize_plan(Descriptor *plan) {
    const Setting *json = find_setting(plan, CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION);
    cudnnStatus_t status = json ? load_plan(plan, json) : build_plan(plan);
    if (find_setting(plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP))
        return status;
    cudnnHandle_t handle = pointer_of(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
    check_handle(handle, "an execution plan");
    REQUIRE(plan->gpu == NO_GPU || plan->gpu == handle->gpu,
            "a plan for GPU %d is made from a graph for GPU %d", handle->gpu, plan->gpu);
    plan->gpu = handle->gpu;
    return status;
}
