/* The latest run of a plan as Chrome trace JSON, with a process for each device and a thread for
 * each stream, or as the timings of its steps. */
#include "executor/plan.h"

#include "executor/timings.h"
#include "graph/source.h"

typedef struct {
    const Plan *plan;
    Text *text;
    int64_t start;
    TimingVisitor *visit;
    void *context;
    const Block *block; /* of the step that is being visited */
} Tracer;

static int track_of(int device, int stream) {
    return device * MAX_STREAMS + stream;
}

static void visit_actions(Tracer *tracer, const Block *block,
                          void (*visit)(Tracer *tracer, const Step *step)) {
    for (int i = 0; i < block->step_count; i++) {
        const Step *step = block->steps[i];
        tracer->block = block;
        if (step->taken)
            visit_actions(tracer, step->taken, visit);
        else if (step->active)
            visit(tracer, step);
    }
}

static void find_start(Tracer *tracer, const Step *step) {
    tracer->start = min_int(tracer->start, step->span.start);
}

static void write_tracks(const Tracer *tracer) {
    const Executor *executor = tracer->plan->executor;
    Text *text = tracer->text;
    for (int index = 0; index < executor->device_count; index++) {
        const Device *device = executor->devices[index];
        text_format(text, "%s{\"name\": \"process_name\", \"ph\": \"M\", \"pid\": %d, ",
                    index > 0 ? ",\n" : "\n", index);
        text_format(text, "\"args\": {\"name\": \"%s\"}}", device->name);
        int streams = device->streams + (device->streams > 1 && has_collectives(tracer->plan));
        for (int stream = 0; stream < streams; stream++) {
            text_format(text, ",\n{\"name\": \"thread_name\", \"ph\": \"M\", \"pid\": %d, ", index);
            text_format(text, "\"tid\": %d, \"args\": {\"name\": \"%s stream %d\"}}",
                        track_of(index, stream), device->name, stream);
        }
    }
}

/* Written as integers, since "%f" follows the locale of the program that embeds weft. */
static void write_microseconds(Text *text, const char *key, int64_t nanoseconds) {
    text_format(text, ", \"%s\": %lld.%03d", key, (long long)(nanoseconds / 1000),
                (int)(nanoseconds % 1000));
}

static Value with_real_shape(const Tracer *tracer, const Value *value) {
    Value real = *value;
    real.type.shape = shape_resolve(&value->type.shape, tracer->plan->real);
    return real;
}

static double real_flops(const Tracer *tracer, const Step *step) {
    if (step->kind != STEP_LAUNCH)
        return 0;
    if (!step->has_sizes)
        return node_flops(step->node);
    Arena arena = {0};
    Node node = *step->node;
    Value *values = ARENA_NEW(&arena, Value, node.input_count + node.output_count);
    Value **inputs = ARENA_NEW(&arena, Value *, node.input_count);
    double flops = 0;
    if (values && inputs) {
        for (int i = 0; i < node.input_count; i++) {
            inputs[i] = node.inputs[i] ? &values[node.output_count + i] : NULL;
            if (inputs[i])
                *inputs[i] = with_real_shape(tracer, node.inputs[i]);
        }
        for (int i = 0; i < node.output_count; i++)
            values[i] = with_real_shape(tracer, &node.outputs[i]);
        node.inputs = inputs;
        node.outputs = values;
        node.attrs = attrs_resolve(&node.attrs, tracer->plan->real);
        flops = node_flops(&node);
    } else {
        tracer->text->failed = true;
    }
    arena_release(&arena);
    return flops;
}

/* Where the step's device makes no output of the node, it is the shape of what the device sends. */
static Shape real_shape(const Tracer *tracer, const Step *step) {
    const Node *node = step->node;
    bool sends = node->device != step->device || node->output_count == 0 || is_control(node->op);
    return with_real_shape(tracer, sends && step->source ? step->source : &node->outputs[0])
        .type.shape;
}

/* The node's id, behind the `if` and the branch of each block around it. The copy of a branch's
 * result counts as the `if`. */
static void write_node_path(Text *text, const Block *block, const Step *step) {
    if (block->parent)
        write_node_path(text, block->parent, block->caller);
    if (!block->parent)
        text_format(text, "%d", step->node->id);
    else if (step->tag < block->graph->node_count)
        text_format(text, ", %d, %d", block->caller->branches[1] == block, step->node->id);
}

bool is_placement_work(const Node *node) {
    return op_descriptor(node->op)->flags & OP_IS_MOVE || node->op == OP_ROUTE;
}

static const char *kernel_name(const Step *step) {
    static const char *const actions[] = {[STEP_COPY] = "copy",
                                          [STEP_HOST_CALL] = "host",
                                          [STEP_SEND] = "send",
                                          [STEP_RECEIVE] = "receive"};
    if (step->kind == STEP_COLLECTIVE)
        return collective_name(step->collective);
    return step->kind == STEP_LAUNCH ? step->kernel->name : actions[step->kind];
}

static void write_event(Tracer *tracer, const Step *step) {
    Text *text = tracer->text;
    const Node *node = step->node;
    bool is_move = is_placement_work(node);
    Origins origins = is_move ? (Origins){0} : node->origins;

    text_append(text, ",\n{\"name\": ");
    text_quote(text, origins.count > 0 ? origins.nodes[0]->name : op_name(node->op));
    text_format(text, ", \"cat\": \"%s\", \"ph\": \"X\", \"pid\": %d, \"tid\": %d",
                is_move ? "move" : "compute", step->device, track_of(step->device, step->stream));
    write_microseconds(text, "ts", step->span.start - tracer->start);
    write_microseconds(text, "dur", step->span.end - step->span.start);

    Shape shape = real_shape(tracer, step);
    text_format(text, ", \"args\": {\"device\": \"%s\", \"shape\": %s, \"ops\": [",
                tracer->plan->executor->devices[step->device]->name, shape_text(&shape).text);
    if (is_move)
        text_quote(text, op_name(node->op));
    for (int i = 0; i < origins.count; i++) {
        text_append(text, i > 0 ? ", " : "");
        text_quote(text, origins.nodes[i]->op_type);
    }
    text_append(text, "], \"node\": [");
    write_node_path(text, tracer->block, step);
    text_append(text, "], \"kernel\": ");
    text_quote(text, kernel_name(step));
    text_format(text, ", \"flops\": %.0f}}", real_flops(tracer, step));
}

/* The ranks' clocks differ, but all began the run as they left the same meeting. */
static bool write_events_of_ranks(const Plan *plan, Text *text, Error *error) {
    Text own = {0};
    visit_actions(&(Tracer){plan, &own, plan->start}, &plan->root, write_event);
    const Statement *all = peers_meet(plan->peers, TOPIC_STEPS, !own.failed || FAIL_MEMORY(error),
                                      (Statement){own.data, own.length}, error);
    text_release(&own);
    for (int rank = 0; all && rank < plan_rank_count(plan); rank++)
        text_append(text, all[rank].data);
    return all != NULL;
}

bool plan_trace(const Plan *plan, Text *text, Error *error) {
    Tracer tracer = {plan, text, INT64_MAX};
    text_append(text, "{\"traceEvents\": [");
    write_tracks(&tracer);
    if (!plan->peers) {
        visit_actions(&tracer, &plan->root, find_start);
        visit_actions(&tracer, &plan->root, write_event);
    } else if (!write_events_of_ranks(plan, text, error)) {
        text_release(text);
        return false;
    }
    text_append(text, "\n]}\n");
    return true;
}

static void report_timing(Tracer *tracer, const Step *step) {
    StepTiming timing = {step->node, kernel_name(step), step->device,
                         step->span.end - step->span.start, real_flops(tracer, step)};
    if (step->trips > 0) {
        timing.nanoseconds = step->trips_nanoseconds;
        timing.flops *= (double)step->trips;
    }
    tracer->visit(tracer->context, &timing);
}

bool plan_visit_timings(const Plan *plan, TimingVisitor *visit, void *context) {
    Text failures = {0};
    visit_actions(&(Tracer){plan, &failures, .visit = visit, .context = context}, &plan->root,
                  report_timing);
    return !failures.failed;
}
