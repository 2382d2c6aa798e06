#include "tests/unit/graph_text.h"

#include "graph/descriptor.h"
#include "kernels/backend.h"

#include <stdlib.h>
#include <string.h>

static Device *device;
static Unit *unit;

static void assert_no_error(bool succeeded, const Error *error) {
    if (!succeeded)
        fail_msg("%s", error->message);
}

Unit *test_unit(void) {
    Error error;
    if (!device)
        device = cpu_backend.open(&(DeviceOptions){-1, 1, 1, 1}, &error);
    assert_no_error(device, &error);
    unit_free(unit);
    unit = unit_create(&error);
    assert_no_error(unit, &error);
    unit->evaluator = cpu_evaluator(device);
    return unit;
}

int close_test_unit(void **state) {
    (void)state;
    unit_free(unit);
    if (device)
        cpu_backend.close(device);
    return 0;
}

Graph *parse_graph(const char *text) {
    Error error;
    Graph *graph = graph_parse(test_unit(), text, &error);
    assert_no_error(graph && graph_verify(graph, &error), &error);
    return graph;
}

Graph *apply_passes(const char *text, int device_count, Pass *const *passes) {
    Graph *graph = parse_graph(text);
    const Target *targets[MAX_DEVICES];
    for (int i = 0; i < device_count; i++)
        targets[i] = device->target;
    for (Error error; *passes; passes++) {
        graph = (*passes)(graph, &(PassOptions){device_count, targets}, &error);
        assert_no_error(graph && graph_verify(graph, &error), &error);
    }
    return graph;
}

static Hash fingerprint(const Graph *graph);

static Hash node_fingerprint(const Node *node, const Hash *values) {
    Hash hash = {(uint64_t)node->device, 0};
    if (node->op == OP_PARAMETER)
        hash_bytes(&hash, node->attrs.parameter->name, strlen(node->attrs.parameter->name));
    else if (!is_control(node->op))
        hash_operator(&hash, node->op, &node->attrs,
                      node->output_count ? node->outputs->type.shape.rank : 0);
    for (int i = 0; i < node_graph_count(node); i++)
        hash_bytes(&hash, (Hash[]){fingerprint(node->attrs.branch[i])}, sizeof(Hash));
    for (int i = 0; i < node->input_count; i++)
        hash_bytes(&hash, node->inputs[i] ? &values[node->inputs[i]->id] : &(Hash){0}, sizeof hash);
    return hash;
}

static Hash fingerprint(const Graph *graph) {
    Hash *values = calloc((size_t)graph->value_count + 1, sizeof *values);
    assert_non_null(values);
    Hash total = {(uint64_t)graph->node_count, 0};
    for (int i = 0, inputs = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        Hash hash = node_fingerprint(node, values);
        for (int j = 0; j < node->output_count; j++) {
            int position = node->op == OP_INPUT ? inputs++ : j;
            values[node->outputs[j].id] = hash;
            hash_bytes(&values[node->outputs[j].id], &position, sizeof position);
        }
    }
    for (int i = 0; i < graph->output_count; i++)
        hash_bytes(&total, &values[graph->outputs[i]->id], sizeof total);
    free(values);
    return total;
}

void assert_graph(const Graph *graph, const char *expected) {
    Error error;
    Unit *other = unit_create(&error);
    const Graph *wanted = other ? graph_parse(other, expected, &error) : NULL;
    assert_no_error(wanted, &error);
    bool same = wanted && hash_equal(fingerprint(graph), fingerprint(wanted));
    unit_free(other);
    if (!same) {
        Text found = {0};
        graph_print(graph, &found);
        print_error("found:\n%s\nexpected:\n%s\n", text_view(&found), expected);
        text_release(&found);
        fail();
    }
}

int count_nodes(const Graph *graph, Op op) {
    int count = 0;
    for (int i = 0; i < graph->node_count; i++)
        count += graph->nodes[i]->op == op;
    return count;
}
