/* Checks the rules that every core graph keeps, and those of a placed one. */
#include "graph/descriptor.h"

#define BROKEN(v, ...) FAIL((v)->error, STATUS_INTERNAL, __VA_ARGS__)

typedef struct {
    const Graph *graph;
    Arena *arena;
    Error *error;
    bool placed;
    int *uses;     /* by value */
    bool *defined; /* by size: its leaves have been defined */
    int size_count;
    int undefined; /* a size that was used too early, or -1 */
} Verifier;

static bool verify_graph(Verifier *outer, const Graph *graph, const Node *owner);

static bool belongs(const Verifier *v, const Value *value, int before) {
    const Node *node = value->node;
    return node && node->id < before && v->graph->nodes[node->id] == node &&
           value >= node->outputs && value < node->outputs + node->output_count &&
           value->id < v->graph->value_count;
}

static bool verify_inputs(Verifier *v, const Node *node) {
    bool moves = op_descriptor(node->op)->flags & OP_IS_MOVE;
    for (int i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        if (!input)
            continue;
        if (!belongs(v, input, node->id))
            return BROKEN(v, "input %d is not made by an earlier node of this graph", i);
        v->uses[input->id]++;
        if (!moves && input->node->device != node->device)
            return BROKEN(v, "it is on device %d but reads input %d from device %d", node->device,
                          i, input->node->device);
        if (input->type.packing.format && !may_be_packed(node->op, i))
            return BROKEN(v, "input %d is packed", i);
        if (node->output_count > 0 && node->outputs[0].frozen && !input->frozen)
            return BROKEN(v, "it is frozen but input %d is not", i);
    }
    return true;
}

static bool verify_device(Verifier *v, const Node *node, const Node *owner) {
    if (owner && node->device != owner->device)
        return BROKEN(v, "it is on device %d in a subgraph of device %d", node->device,
                      owner->device);
    bool may_be_on_host =
        node->op == OP_INPUT || node->op == OP_DEVICE_GATHER || node->op == OP_DEVICE_TRANSFER;
    if (v->placed && node->device == HOST && !may_be_on_host)
        return BROKEN(v, "it has no device");
    return true;
}

static bool verify_types(Verifier *v, const Node *node) {
    Type *types = ARENA_NEW(v->arena, Type, node->input_count + node->output_count);
    if (!types)
        return FAIL_MEMORY(v->error);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            types[i] = node->inputs[i]->type;
    Type *inferred = types + node->input_count;
    Inference inference = {
        &node->attrs,           types,   inferred, node->input_count, node->output_count,
        &v->graph->unit->sizes, v->error};
    if (!op_infer(node->op, &inference)) {
        v->error->status =
            v->error->status == STATUS_NO_MEMORY ? STATUS_NO_MEMORY : STATUS_INTERNAL;
        return false;
    }
    for (int i = 0; i < node->output_count; i++) {
        const Type *type = &node->outputs[i].type;
        if (type->dtype != inferred[i].dtype || !shape_equal(&type->shape, &inferred[i].shape) ||
            type->packing.format != inferred[i].packing.format)
            return BROKEN(v, "output %d is %s%s but should be %s%s", i,
                          dtype_short_name(type->dtype), shape_text(&type->shape).text,
                          dtype_short_name(inferred[i].dtype), shape_text(&inferred[i].shape).text);
    }
    return true;
}

static void define_leaf(Verifier *v, Dim dim) {
    const Sizes *sizes = &v->graph->unit->sizes;
    if (dim_is_static(dim) || sizes->items[size_index(dim)].kind != SIZE_LEAF)
        return;
    v->defined[size_index(dim)] = true;
    for (int i = size_index(dim) + 1; i < v->size_count; i++) {
        const Size *size = &sizes->items[i];
        if (size->kind != SIZE_LEAF)
            v->defined[i] = (dim_is_static(size->a) || v->defined[size_index(size->a)]) &&
                            (dim_is_static(size->b) || v->defined[size_index(size->b)]);
    }
}

static void expect_defined(void *context, int index) {
    Verifier *v = context;
    if (!v->defined[index])
        v->undefined = index;
}

static bool verify_sizes(Verifier *v, const Node *node, const Node *owner) {
    if (node->op == OP_READ_SIZE)
        define_leaf(v, node->attrs.offset[0]);
    for (int i = 0; i < node_graph_count(node); i++)
        if (!verify_graph(v, node->attrs.branch[i], node))
            return FAIL_IN(v->error, "branch %d", i);
    bool defines =
        is_control(node->op) || (node->op == OP_INPUT && (!owner || owner->op == OP_LOOP));
    for (int i = 0; defines && i < node->output_count; i++)
        for (int axis = 0; axis < node->outputs[i].type.shape.rank; axis++)
            define_leaf(v, node->outputs[i].type.shape.dim[axis]);
    node_visit_sizes(node, expect_defined, v);
    return v->undefined < 0 || BROKEN(v, "it uses s%d, which is not defined yet", v->undefined);
}

static bool verify_outputs(Verifier *v, const Node *owner) {
    const Graph *graph = v->graph;
    for (int i = 0; i < graph->output_count; i++) {
        const Value *output = graph->outputs[i];
        if (!belongs(v, output, graph->node_count))
            return BROKEN(v, "output %d is not made by this graph", i);
        v->uses[output->id]++;
        bool delivered = output->node->device == HOST && output->node->op != OP_INPUT;
        if (v->placed && !owner && (!delivered || output->uses != 1))
            return BROKEN(v, "output %d has no move to the host of its own", i);
    }
    for (int i = 0; i < graph->node_count; i++)
        for (int j = 0; j < graph->nodes[i]->output_count; j++) {
            const Value *value = &graph->nodes[i]->outputs[j];
            if (value->uses != v->uses[value->id])
                return BROKEN(v, "%%%d counts %d uses but has %d", value->id, value->uses,
                              v->uses[value->id]);
        }
    return true;
}

static bool verify_graph(Verifier *outer, const Graph *graph, const Node *owner) {
    Verifier v = *outer;
    v.graph = graph;
    v.uses = ARENA_NEW(v.arena, int, graph->value_count);
    if (!v.uses)
        return FAIL_MEMORY(v.error);
    for (int i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (node->id != i)
            return BROKEN(&v, "node %d has the id %d", i, node->id);
        if (!verify_inputs(&v, node) || !verify_device(&v, node, owner) ||
            !verify_sizes(&v, node, owner) || !verify_types(&v, node))
            return FAIL_IN(v.error, "node %d (%s)", i, op_name(node->op));
    }
    return verify_outputs(&v, owner);
}

bool graph_verify(const Graph *graph, Error *error) {
    Arena arena = {0};
    Verifier v = {.graph = graph, .arena = &arena, .error = error, .undefined = -1};
    for (int i = 0; i < graph->node_count; i++)
        v.placed = v.placed || graph->nodes[i]->device != HOST;
    v.size_count = graph->unit->sizes.count;
    v.defined = ARENA_NEW(&arena, bool, v.size_count);
    bool sound = v.defined ? verify_graph(&v, graph, NULL) : FAIL_MEMORY(error);
    arena_release(&arena);
    return sound;
}
