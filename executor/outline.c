#include "executor/outline.h"

#include "executor/plan.h"

static const char *kernel_name(const Step *step) {
    switch (step->kind) {
    case STEP_LAUNCH:
        return step->has_sizes ? NULL : step->kernel->name;
    case STEP_HOST_CALL:
        return "host";
    case STEP_COLLECTIVE:
        return collective_name(step->collective);
    case STEP_BRANCH:
        return step->loop ? "loop" : "branch";
    default:
        return step_is_message(step) ? "message" : "copy";
    }
}

static const NodeOutline *outline_nodes(const Block *block, Arena *arena);

static bool outline_branches(const Step *step, NodeOutline *node, Arena *arena) {
    int count = node_graph_count(step->node);
    node->branches = ARENA_NEW(arena, const NodeOutline *, count);
    for (int i = 0; node->branches && i < count; i++) {
        node->branches[i] = outline_nodes(step->branches[i], arena);
        if (!node->branches[i])
            return false;
    }
    return node->branches != NULL;
}

/* The copies of a branch's results belong to no node of its own. */
static bool is_of_own_node(const Block *block, const Step *step) {
    return step->kind != STEP_JOIN && step->tag < block->graph->node_count;
}

static const NodeOutline *outline_nodes(const Block *block, Arena *arena) {
    NodeOutline *nodes = ARENA_NEW(arena, NodeOutline, block->graph->node_count);
    for (int i = 0; nodes && i < block->step_count; i++) {
        const Step *step = block->steps[i];
        if (!is_of_own_node(block, step))
            continue;
        nodes[step->node->id] = (NodeOutline){true, step->stream, kernel_name(step)};
        if (step->kind == STEP_BRANCH && !outline_branches(step, &nodes[step->node->id], arena))
            return NULL;
    }
    return nodes;
}

static bool note_touches(const Step *step, const View *views, int count, BufferOutline *buffers,
                         Arena *arena) {
    for (const View *view = views; view < views + count; view++) {
        const Storage *storage = view->storage;
        if (!storage || (storage->kind != STORAGE_ARENA && storage->kind != STORAGE_SLOT))
            continue;
        BufferOutline *buffer = &buffers[storage->id];
        buffer->device = storage->device;
        buffer->has_sizes = storage->kind == STORAGE_SLOT;
        buffer->offset = storage->offset;
        buffer->bytes = storage->bytes;
        if (buffer->node_count > 0 && buffer->nodes[buffer->node_count - 1] == step->node->id)
            continue;
        if (!arena_grow(arena, &buffer->nodes, buffer->node_count, &buffer->node_capacity,
                        sizeof(int)))
            return false;
        buffer->nodes[buffer->node_count++] = step->node->id;
    }
    return true;
}

bool plan_outline(const Plan *plan, Arena *arena, PlanOutline *outline) {
    const Block *root = &plan->root;
    *outline =
        (PlanOutline){outline_nodes(root, arena),
                      ARENA_NEW(arena, BufferOutline, root->storage_count), root->storage_count};
    bool ok = outline->nodes && outline->buffers;
    for (int i = 0; ok && i < root->step_count; i++) {
        const Step *step = root->steps[i];
        if (is_of_own_node(root, step) && step->reads)
            ok = note_touches(step, step->reads, step->read_count, outline->buffers, arena);
        if (ok && is_of_own_node(root, step) && step->writes)
            ok = note_touches(step, step->writes, step->write_count, outline->buffers, arena);
    }
    return ok;
}
