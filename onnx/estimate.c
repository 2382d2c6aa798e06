/* Watches the model being lowered, and keeps that going past what weft cannot lower. */
#include "onnx/estimate.h"

#include "graph/descriptor.h"
#include "onnx/operators.h"
#include "onnx/watcher.h"

typedef struct {
    const Model *model;
    const Declarations *declarations;
    Arena *arena;
    NameTable named_sizes, operators;
    GraphEstimate *main;
    bool failed; /* memory ran out */
} Estimator;

const GraphEstimate *estimate_of_graph(const GraphEstimate *estimates, const Graph *graph) {
    return !estimates || estimates->graph == graph ? estimates
                                                   : address_find(&estimates->subgraphs, graph);
}

static GraphEstimate *reach_graph(Estimator *estimator, const Graph *graph) {
    GraphEstimate *estimate = (GraphEstimate *)estimate_of_graph(estimator->main, graph);
    if (estimate)
        return estimate;
    GraphEstimate made = {graph,
                          ARENA_NEW(estimator->arena, NodeEstimate, graph->node_count),
                          ARENA_NEW(estimator->arena, ValueEstimate, graph->value_count),
                          {estimator->arena}};
    estimate = made.nodes && made.values ? arena_copy(estimator->arena, &made, sizeof made) : NULL;
    if (estimate && estimator->main && !address_set(&estimator->main->subgraphs, graph, estimate))
        estimate = NULL;
    estimator->failed |= !estimate;
    return estimate;
}

static ValueEstimate estimate_operand(const Operand *operand) {
    if (operand->tensor)
        return (ValueEstimate){true, operand->tensor->frozen, operand->tensor->type};
    const Tensor *tensor = operand->parameter ? &operand->parameter->tensor : NULL;
    if (tensor)
        return (ValueEstimate){true, true, {.dtype = tensor->dtype, .shape = tensor->shape}};
    return (ValueEstimate){true};
}

/* No node makes a parameter, or an input of a subgraph. */
static void note_source(const Estimator *estimator, GraphEstimate *estimate,
                        const WatchedNode *watched, const Value *value) {
    bool is_main_input = estimate == estimator->main && value->node->op == OP_INPUT;
    if (value->node->op != OP_SOURCE && !is_main_input)
        estimate->values[value->id] = estimate_operand(&watched->operands[value->id]);
}

/* An operator that weft lacks fails before it reads an input, and so gets its problem too. */
static bool is_worth_lowering(void *context, const WatchedNode *watched) {
    Estimator *estimator = context;
    GraphEstimate *estimate = reach_graph(estimator, watched->graph);
    if (!estimate)
        return false;
    const Node *node = watched->node;
    bool known = true;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        note_source(estimator, estimate, watched, node->inputs[i]);
        const ValueEstimate *input = &estimate->values[node->inputs[i]->id];
        known &= input->is_known;
        known &= input->type.dtype == DTYPE_NONE || onnx_type_is_supported(input->type.dtype);
    }
    estimate->nodes[node->id] =
        (NodeEstimate){.is_lowered = known, .first_core_node = watched->b->graph->node_count};
    return known || !find_operator(estimator->model, &estimator->operators, node->attrs.source);
}

static void count_flops(const Graph *core, NodeEstimate *own) {
    for (int i = own->first_core_node; i < core->node_count; i++) {
        const Node *node = core->nodes[i];
        double flops = node->output_count > 0 && !node->outputs->frozen ? node_flops(node) : 0;
        own->flops += flops;
        own->flops_vary |= flops > 0 && (node_has_sizes(node) || node_graph_count(node) > 0);
    }
}

static void forgive_failure(Estimator *estimator, Builder *b, NodeEstimate *node) {
    node->is_lowered = false;
    node->problem = arena_string(estimator->arena, b->error->message);
    estimator->failed |= !node->problem || b->error->status == STATUS_NO_MEMORY;
    b->failed = estimator->failed;
}

/* A new input of the core graph stands in for a result whose type the file states. */
static ValueEstimate assume_declared(const Estimator *estimator, const WatchedNode *watched,
                                     const Value *result) {
    Operand *operand = &watched->operands[result->id];
    *operand = (Operand){0};
    if (watched->graph != estimator->model->graph || !result->name)
        return (ValueEstimate){0};
    Type type = {.dtype = declared_dtype(estimator->declarations, result->name)};
    if (type.dtype == DTYPE_NONE || !declared_shape(estimator->declarations, result->name,
                                                    &estimator->named_sizes, &type.shape))
        return (ValueEstimate){0};
    if (onnx_type_is_supported(type.dtype))
        operand->tensor = b_input(watched->b, result->name, type.dtype, type.shape);
    return (ValueEstimate){true, false, type};
}

static void note_results(void *context, const WatchedNode *watched) {
    Estimator *estimator = context;
    GraphEstimate *estimate = reach_graph(estimator, watched->graph);
    if (!estimate)
        return;
    const Node *node = watched->node;
    NodeEstimate *own = &estimate->nodes[node->id];
    if (watched->b->failed)
        forgive_failure(estimator, watched->b, own);
    if (own->is_lowered)
        count_flops(watched->b->graph, own);
    for (const Value *result = node->outputs; result < node->outputs + node->output_count; result++)
        estimate->values[result->id] = own->is_lowered
                                           ? estimate_operand(&watched->operands[result->id])
                                           : assume_declared(estimator, watched, result);
}

/* Lowering wants a type for every input, so a scalar that no node will read stands for an unknown
 * one. */
static Type *note_inputs(Estimator *estimator, const Type *inputs) {
    const Model *model = estimator->model;
    Type *types = ARENA_NEW(estimator->arena, Type, model->input_count);
    for (int i = 0; types && i < model->input_count; i++) {
        bool known = inputs[i].dtype != DTYPE_NONE;
        types[i] = known ? inputs[i] : (Type){.dtype = DTYPE_F32};
        estimator->main->values[model->graph->inputs[i]->id] =
            (ValueEstimate){known, false, inputs[i]};
        for (int axis = 0; known && axis < model->inputs[i].rank; axis++) {
            const char *name = model->inputs[i].dim_name[axis];
            if (*name && !name_set(&estimator->named_sizes, name, &types[i].shape.dim[axis]))
                return NULL;
        }
    }
    return types;
}

const GraphEstimate *model_estimate(const Model *model, const Declarations *declarations,
                                    const Type *inputs, const void *const *contents, Unit *unit,
                                    Error *error) {
    Estimator estimator = {model, declarations, &unit->arena, {&unit->arena}, {&unit->arena}};
    estimator.main = reach_graph(&estimator, model->graph);
    bool ready = estimator.main && index_operators(&estimator.operators);
    const Type *types = ready ? note_inputs(&estimator, inputs) : NULL;
    Error lowering;
    error_clear(&lowering);
    if (types)
        model_watch_lowering(model, unit, types, contents,
                             &(LoweringWatcher){is_worth_lowering, note_results, &estimator},
                             &lowering);
    if (types && !estimator.failed && lowering.status != STATUS_NO_MEMORY)
        return estimator.main;
    (void)FAIL_MEMORY(error);
    return NULL;
}
