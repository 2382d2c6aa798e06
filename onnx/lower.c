/* Walks a source graph and lowers each node with its operator's function. */
#include "onnx/model.h"
#include "onnx/operators.h"
#include "onnx/subgraph.h"
#include "onnx/watcher.h"

#include <string.h>

/* Between a switch and the condition lie a cast, a comparison and little else. */
enum { MAX_SWITCH_STEPS = 16 };

/* One call of model_lower. */
typedef struct Job {
    const Model *model;
    const Type *types;
    const void *const *contents;
    ValueSurvey survey;             /* null arrays unless one is taken */
    const LoweringWatcher *watcher; /* may be null */
    bool binds_switches;
    Arena scratch;
    NameTable operators;
    bool *needed; /* the inputs that are replaced by their contents */
    bool again;   /* the attempt failed for want of contents that the next one will have */
    bool trains;
    int64_t repetition_effort;
} Job;

static void *scratch_array(const Frame *frame, size_t count, size_t size) {
    void *array = arena_array(&frame->job->scratch, count, size);
    if (!array)
        b_fail_memory(frame->b);
    return array;
}

/* ---- Nodes and graphs ---- */

static void finish_outputs(Lowering *l) {
    for (int i = 0; i < l->node->output_count && !l->b->failed; i++) {
        const Value *source = &l->node->outputs[i];
        Value *tensor = l->operands[source->id].tensor;
        if (tensor && !tensor->name)
            tensor->name = source->name;
    }
}

static void lower_node(const Frame *frame, Operand *operands, const Node *node) {
    const SourceNode *source = node->attrs.source;
    const Operator *row = find_operator(frame->job->model, &frame->job->operators, source);
    Lowering l = {.b = frame->b,
                  .sizes = frame->b->sizes,
                  .node = node,
                  .opset = source->opset,
                  .variant = row ? row->variant : 0,
                  .input_count = node->input_count - source->capture_count,
                  .operands = operands,
                  .frame = frame,
                  .row = row};
    frame->b->origins = node->origins;
    if (REQUIRE_SUPPORT(&l, row, "weft lacks this operator in opset %d", source->opset) &&
        REQUIRE(&l, l.input_count <= row->max_inputs, "expected at most %d inputs, found %d",
                row->max_inputs, l.input_count)) {
        Value *first = row->lower(&l);
        if (first)
            set_output(&l, 0, first);
        finish_outputs(&l);
    }
    if (frame->b->failed)
        fail_at_node(frame->b->error, node);
}

static void lower_watched_node(const Frame *frame, const Graph *graph, Operand *operands,
                               const Node *node) {
    const LoweringWatcher *watcher = frame->job->watcher;
    WatchedNode watched = {frame->b, graph, node, operands};
    if (!watcher || watcher->before(watcher->context, &watched))
        lower_node(frame, operands, node);
    if (watcher && !frame->job->again)
        watcher->after(watcher->context, &watched);
}

/* OP_VARIABLE and OP_STORE are the same in both vocabularies. */
static void lower_variable(Builder *b, Operand *operands, const Node *node) {
    b->origins = (Origins){0};
    if (node->op == OP_VARIABLE) {
        operands[node->outputs->id].tensor = b_op(b, OP_VARIABLE, &node->attrs, NULL, 0);
        return;
    }
    const Tensor *type = &node->attrs.parameter->tensor;
    Value *value = operand_tensor(b, &operands[node->inputs[0]->id]);
    b_node(b, OP_STORE, &node->attrs,
           VALUES(b_reshape(b, b_cast(b, value, type->dtype), type->shape)));
}

static void take_survey(Builder *b, const ValueSurvey *survey, Operand *operands, int count) {
    for (int id = 0; id < count && !b->failed; id++) {
        bool wanted = survey->wanted[id];
        Value *tensor = wanted ? operand_tensor(b, &operands[id]) : operands[id].tensor;
        if (tensor)
            survey->values[id] = (Tensor){dtype_of(tensor), shape_of(tensor),
                                          wanted ? (void *)b_known(b, tensor) : NULL};
    }
}

static void lower_graph(const Frame *frame, const Graph *graph, const Operand *inputs,
                        Operand *outputs) {
    Operand *operands = scratch_array(frame, (size_t)graph->value_count, sizeof *operands);
    if (!operands)
        return;
    for (int i = 0; i < graph->input_count; i++)
        operands[graph->inputs[i]->id] = inputs[i];
    if (graph->failure)
        b_fail(frame->b, STATUS_BAD_INPUT, "%s", graph->failure);
    Origins around = frame->b->origins;
    for (int i = 0; i < graph->node_count && !frame->b->failed; i++) {
        const Node *node = graph->nodes[i];
        if (node->op == OP_PARAMETER)
            operands[node->outputs->id].parameter = node->attrs.parameter;
        else if (node->op == OP_SOURCE)
            lower_watched_node(frame, graph, operands, node);
        else if (node->op != OP_INPUT)
            lower_variable(frame->b, operands, node);
    }
    frame->b->origins = around;
    if (frame->job->survey.values && graph == frame->job->model->graph)
        take_survey(frame->b, &frame->job->survey, operands, graph->value_count);
    for (int i = 0; i < graph->output_count; i++)
        outputs[i] = operands[graph->outputs[i]->id];
}

Differentiator *find_differentiator(const Lowering *l) {
    return l->frame->job->model->differentiator;
}

Operand *subgraph_inputs(Lowering *l, const Graph *graph) {
    Operand *inputs = scratch_array(l->frame, (size_t)graph->input_count, sizeof *inputs);
    for (int back = 1; inputs && back <= l->node->attrs.source->capture_count; back++) {
        const Operand *capture = input_operand(l, l->node->input_count - back);
        if (capture)
            inputs[graph->input_count - back] = *capture;
    }
    return inputs;
}

void inline_graph(Lowering *l, const Graph *graph, const Operand *inputs, Operand *outputs) {
    lower_graph(l->frame, graph, inputs, outputs);
}

/* Lowers the model's graph as the whole of the frame's. */
static Graph *finish_frame(const Frame *frame, const Graph *graph, const Operand *inputs) {
    Builder *b = frame->b;
    Operand *outputs = scratch_array(frame, (size_t)graph->output_count, sizeof *outputs);
    if (inputs && outputs && !b->failed)
        lower_graph(frame, graph, inputs, outputs);
    for (int i = 0; outputs && i < graph->output_count && !b->failed; i++) {
        Value *tensor = operand_tensor(b, &outputs[i]);
        const Port *port = &frame->job->model->outputs[i];
        if (tensor && !outputs[i].present)
            b_output(b, tensor);
        else if (port_is_tensor(port))
            b_fail(b, STATUS_BAD_MODEL, "the output \"%s\" is not declared as a%s, but is one",
                   port->name, outputs[i].sequence ? " sequence" : "n optional");
    }
    return builder_finish(b);
}

bool lowering_restarts(const Lowering *l) {
    return l->frame->job->again;
}

bool lowering_trains(const Lowering *l) {
    return l->frame->job->trains;
}

int64_t *repetition_effort(const Lowering *l) {
    return &l->frame->job->repetition_effort;
}

/* ---- Inputs whose contents shape the graph ---- */

/* Marks the nodes of the frame's graph that the marked ones depend on. Run-time sizes are not
 * followed one by one: `*sizes` says that some count, and then so does every read_size. */
static void mark_ancestors(const Graph *graph, bool *marked, bool *sizes) {
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const Node *node = graph->nodes[i];
        if (!marked[i] && !(*sizes && node->op == OP_READ_SIZE))
            continue;
        *sizes = *sizes || node_has_sizes(node);
        for (int j = 0; j < node->input_count; j++)
            if (node->inputs[j])
                marked[node->inputs[j]->node->id] = true;
    }
}

/* The marks of the main graph's nodes that `value`, or with null any run-time size, depends on. */
static const bool *find_ancestors(const Frame *frame, const Value *value) {
    bool sizes = !value;
    bool *marked = scratch_array(frame, (size_t)frame->b->graph->node_count, sizeof *marked);
    if (marked && value)
        marked[value->node->id] = true;
    while (marked) {
        const Graph *graph = frame->b->graph;
        mark_ancestors(graph, marked, &sizes);
        if (!frame->outer)
            break;
        bool *outer =
            scratch_array(frame, (size_t)frame->outer->b->graph->node_count, sizeof *outer);
        for (int i = frame->carried; outer && i < graph->input_count; i++)
            outer[frame->captured.at[i]->node->id] |= marked[graph->inputs[i]->node->id];
        marked = outer;
        frame = frame->outer;
    }
    return marked;
}

const char *request_contents(Lowering *l, const Value *value) {
    const bool *marked = find_ancestors(l->frame, value);
    const Frame *root = l->frame;
    while (root->outer)
        root = root->outer;
    Job *job = root->job;
    const char *missing = NULL;
    for (int i = 0; marked && i < job->model->input_count; i++) {
        const Value *candidate = root->b->graph->inputs[i];
        if (!marked[candidate->node->id] || !shape_is_static(&candidate->type.shape) ||
            shape_elements(&candidate->type.shape) > MAX_BOUND_ELEMENTS)
            continue;
        if (job->contents && job->contents[i])
            job->again |= !job->needed[i];
        else
            missing = candidate->name;
        job->needed[i] = true;
    }
    return missing;
}

/* Whether the value follows from constants and switches alone, within `*steps` nodes. */
static bool follows_from_switches(const Frame *frame, const Value *value, int *steps) {
    const Node *node = value->node;
    if (value->frozen)
        return true;
    if (--*steps < 0 || !shape_is_static(&value->type.shape) ||
        shape_elements(&value->type.shape) != 1)
        return false;
    if (node->op == OP_INPUT) {
        int index = 0;
        while (frame->b->graph->inputs[index] != value)
            index++;
        return frame->job->contents[index] &&
               dtype_is(dtype_of(value), FAMILY_INTEGER | FAMILY_BOOL);
    }
    bool follows = node->op == OP_MAP || node->op == OP_RESHAPE || node->op == OP_GATHER;
    for (int i = 0; follows && i < node->input_count; i++)
        follows = !node->inputs[i] || follows_from_switches(frame, node->inputs[i], steps);
    return follows;
}

bool request_switches(Lowering *l, const Value *condition) {
    const Job *job = l->frame->job;
    int steps = MAX_SWITCH_STEPS;
    if (l->frame->outer || !job->binds_switches || !job->contents ||
        !follows_from_switches(l->frame, condition, &steps))
        return false;
    request_contents(l, condition);
    if (job->again)
        b_fail(l->b, STATUS_UNSUPPORTED, "the condition is not known yet");
    return job->again;
}

void fail_unknown(Lowering *l, const Value *value, const char *what) {
    const char *missing = l->b->failed ? NULL : request_contents(l, value);
    if (missing)
        b_fail(l->b, STATUS_UNSUPPORTED,
               "%s must be known in advance, and that takes the contents of the input \"%s\"", what,
               missing);
    b_fail(l->b, STATUS_UNSUPPORTED, "%s must be known in advance, not computed during the run",
           what);
}

static Graph *attempt(Job *job, Unit *unit, Error *error) {
    Builder b;
    builder_start(&b, unit, error);
    b.share = true;
    Frame frame = {job, &b};
    const Model *model = job->model;
    Operand *inputs = scratch_array(&frame, (size_t)model->input_count, sizeof *inputs);
    for (int i = 0; inputs && i < model->input_count; i++)
        inputs[i].tensor =
            b_input(&b, model->inputs[i].name, job->types[i].dtype, job->types[i].shape);
    for (int i = 0; inputs && job->contents && i < model->input_count; i++) {
        const Type *type = &job->types[i];
        job->needed[i] |=
            model->inputs[i].is_layout && job->contents[i] && shape_is_static(&type->shape);
        if (job->needed[i] && job->contents[i])
            inputs[i].tensor = b_constant(&b, type->dtype, type->shape, job->contents[i]);
    }
    job->repetition_effort = 0;
    frame.key = inputs && model->has_key ? inputs[model->input_count - 1].tensor : NULL;
    return finish_frame(&frame, model->graph, inputs);
}

static Graph *run_job(Job *job, Unit *unit, bool *needed, Error *error) {
    int input_count = job->model->input_count;
    job->operators.arena = &job->scratch;
    job->needed = ARENA_NEW(&job->scratch, bool, input_count);
    job->again = (job->needed && index_operators(&job->operators)) || FAIL_MEMORY(error);
    for (int i = 0; i < job->model->graph->node_count; i++)
        job->trains |= job->model->graph->nodes[i]->op == OP_VARIABLE;
    Graph *graph = NULL;
    while (job->again) {
        job->again = false;
        error_clear(error);
        graph = attempt(job, unit, error);
    }
    if (needed && job->needed)
        memcpy(needed, job->needed, (size_t)input_count * sizeof *needed);
    arena_release(&job->scratch);
    return graph;
}

Graph *model_lower(const Model *model, Unit *unit, const Type *inputs, const void *const *contents,
                   bool binds_switches, bool *needed, Error *error) {
    Job job = {model, inputs, contents, .binds_switches = binds_switches};
    return run_job(&job, unit, needed, error);
}

bool model_survey(const Model *model, Unit *unit, const Type *inputs, const void *const *contents,
                  ValueSurvey survey, Error *error) {
    return run_job(&(Job){model, inputs, contents, survey}, unit, NULL, error) != NULL;
}

void model_watch_lowering(const Model *model, Unit *unit, const Type *inputs,
                          const void *const *contents, const LoweringWatcher *watcher,
                          Error *error) {
    run_job(&(Job){model, inputs, contents, .watcher = watcher}, unit, NULL, error);
}
