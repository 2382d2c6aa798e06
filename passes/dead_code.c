#include "passes/passes.h"

typedef struct {
    const Sizes *sizes;
    bool *needed; /* by size */
    int *pending; /* sizes whose operands have not been marked yet */
} SizeNeeds;

static void need_size(void *context, int index) {
    SizeNeeds *needs = context;
    int count = 0;
    if (!needs->needed[index])
        needs->pending[count++] = index;
    needs->needed[index] = true;
    while (count > 0) {
        const Size *size = &needs->sizes->items[needs->pending[--count]];
        Dim operands[] = {size->a, size->b};
        for (int i = 0; i < COUNT_OF(operands); i++) {
            if (dim_is_static(operands[i]) || needs->needed[size_index(operands[i])])
                continue;
            needs->needed[size_index(operands[i])] = true;
            needs->pending[count++] = size_index(operands[i]);
        }
    }
}

static bool is_needed(const SizeNeeds *needs, Dim dim) {
    return !dim_is_static(dim) && needs->needed[size_index(dim)];
}

/* Later nodes have been dropped already, so any use that is left is a live one. */
static bool is_live(const Node *node, const SizeNeeds *needs) {
    if (node->op == OP_INPUT || node->op == OP_STORE)
        return true;
    if (node->op == OP_READ_SIZE)
        return is_needed(needs, node->attrs.offset[0]);
    for (int i = 0; i < node->output_count; i++) {
        const Value *output = &node->outputs[i];
        if (output->uses > 0)
            return true;
        for (int axis = 0; is_control(node->op) && axis < output->type.shape.rank; axis++)
            if (is_needed(needs, output->type.shape.dim[axis]))
                return true;
    }
    return false;
}

static void renumber(Graph *graph) {
    int count = 0;
    graph->value_count = 0;
    for (int i = 0; i < graph->node_count; i++) {
        Node *node = graph->nodes[i];
        if (!node)
            continue;
        node->id = count;
        graph->nodes[count++] = node;
        for (int j = 0; j < node->output_count; j++)
            node->outputs[j].id = graph->value_count++;
    }
    graph->node_count = count;
}

bool remove_dead_code(Graph *graph, Error *error) {
    Arena arena = {0};
    const Sizes *sizes = &graph->unit->sizes;
    SizeNeeds needs = {sizes, ARENA_NEW(&arena, bool, sizes->count),
                       ARENA_NEW(&arena, int, sizes->count)};
    if (!needs.needed || !needs.pending) {
        arena_release(&arena);
        return FAIL_MEMORY(error);
    }
    for (int i = graph->node_count - 1; i >= 0; i--) {
        Node *node = graph->nodes[i];
        if (is_live(node, &needs)) {
            if (sizes->count > 0)
                node_visit_sizes(node, need_size, &needs);
            continue;
        }
        for (int j = 0; j < node->input_count; j++)
            if (node->inputs[j])
                node->inputs[j]->uses--;
        graph->nodes[i] = NULL;
    }
    renumber(graph);
    arena_release(&arena);
    return true;
}
