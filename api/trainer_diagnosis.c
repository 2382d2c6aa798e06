/* Runs a batch once more, with a probe on every tensor, and walks back from the loss through those
 * that are not finite. A mask of -infinity is thus passed over: its softmax is finite. */
#include "api/trainer.h"

#include <math.h>
#include <string.h>

/* Fills in, by value, which are not finite. */
static bool probe(weft_trainer *trainer, const weft_binding *inputs, size_t count, bool *is_bad,
                  Arena *arena, Error *error) {
    weft_session *session = trainer_session(trainer, TASK_DIAGNOSE, error);
    if (!session)
        return false;
    const Model *model = trainer->models[TASK_DIAGNOSE]->model;
    int probes = model->output_count - 1;
    weft_binding *outputs = ARENA_NEW(arena, weft_binding, probes);
    for (int i = 0; outputs && i < probes; i++)
        outputs[i].name = model->outputs[1 + i].name;
    if (!(outputs || FAIL_MEMORY(error)) ||
        weft_session_run(session, inputs, count, outputs, (size_t)probes, NULL) != WEFT_OK)
        return false;
    const Graph *graph = trainer->training.graph;
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        for (const Value *value = node->outputs; value < node->outputs + node->output_count;
             value++) {
            if (!is_suspect(value))
                continue;
            /* A rebatched model has a verdict for each part. */
            is_bad[value->id] = memchr(weft_tensor_data(outputs->tensor), false,
                                       weft_tensor_bytes(outputs->tensor)) != NULL;
            weft_tensor_free(outputs++->tensor);
        }
    }
    return true;
}

static const Value *last_bad(const Graph *graph, const bool *is_bad) {
    for (int n = graph->node_count - 1; n >= 0; n--)
        for (int i = 0; i < graph->nodes[n]->output_count; i++)
            if (is_bad[graph->nodes[n]->outputs[i].id])
                return &graph->nodes[n]->outputs[i];
    return NULL;
}

static const Value *first_cause(const Value *value, const bool *is_bad) {
    for (int i = 0; i < value->node->input_count; i++) {
        const Value *input = value->node->inputs[i];
        if (input && is_bad[input->id]) {
            value = input;
            i = -1;
        }
    }
    return value;
}

bool fail_at_first_bad_tensor(weft_trainer *trainer, const weft_binding *inputs, size_t count,
                              double loss, Error *error) {
    const Training *training = &trainer->training;
    Arena arena = {0};
    bool *is_bad = ARENA_NEW(&arena, bool, training->graph->value_count);
    bool probed =
        (is_bad || FAIL_MEMORY(error)) && probe(trainer, inputs, count, is_bad, &arena, error);
    const Value *end = training->loss.value;
    const Value *bad = !probed                  ? NULL
                       : end && is_bad[end->id] ? end
                                                : last_bad(training->graph, is_bad);
    bad = bad ? first_cause(bad, is_bad) : NULL;
    arena_release(&arena);
    const char *found = isnan(loss) ? "NaN" : "infinite";
    if (!probed) {
        Error cause = *error;
        return FAIL(error, STATUS_NOT_FINITE,
                    "the loss is %s, and the search for the first bad tensor has failed: %s", found,
                    cause.message);
    }
    if (!bad)
        return FAIL(error, STATUS_NOT_FINITE,
                    "the loss is %s, although all of the model's tensors are finite", found);
    if (bad->node->op != OP_SOURCE)
        return FAIL(error, STATUS_NOT_FINITE, "the loss is %s, since the %s \"%s\" is not finite",
                    found, bad->node->op == OP_INPUT ? "input" : "weight", bad->name);
    const SourceNode *source = bad->node->attrs.source;
    return FAIL(
        error, STATUS_NOT_FINITE,
        "the loss is %s; the first tensor that is not finite is \"%s\", from node \"%s\" (%s)",
        found, bad->name, source->name, source->op_type);
}
