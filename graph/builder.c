/* The core of the builder: adding nodes, sharing them, and the sticky error. */
#include "graph/builder.h"

#include "graph/descriptor.h"
#include "graph/host_call.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct SharedNode {
    Hash hash;
    Node *node;
} SharedNode;

void builder_start(Builder *b, Unit *unit, Error *error) {
    *b = (Builder){.sizes = &unit->sizes, .error = error, .device = HOST, .unit = unit};
    b->poison_node = (Node){.op = OP_INPUT, .output_count = 1, .outputs = b->poison};
    for (int i = 0; i < COUNT_OF(b->poison); i++)
        b->poison[i] = (Value){.type.dtype = DTYPE_F32, .node = &b->poison_node};
    b->graph = graph_create(unit, error);
    b->failed = !b->graph;
}

Graph *builder_finish(Builder *b) {
    if (b->sizes->failed)
        b_fail_memory(b);
    return b->failed ? NULL : b->graph;
}

Value *b_fail(Builder *b, Status status, const char *format, ...) {
    if (!b->failed) {
        va_list arguments;
        va_start(arguments, format);
        error_set_list(b->error, status, format, arguments);
        va_end(arguments);
        b->failed = true;
    }
    return b->poison;
}

Value *b_fail_memory(Builder *b) {
    return b_fail(b, STATUS_NO_MEMORY, "out of memory");
}

void *b_allocate(Builder *b, size_t count, size_t size) {
    void *memory = b->failed ? NULL : arena_array(&b->unit->arena, count, size);
    if (!memory)
        b_fail_memory(b);
    return memory;
}

int b_axis(Builder *b, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    b_fail(b, STATUS_BAD_MODEL, "axis %" PRId64 " is out of range for a tensor of %d axes", axis,
           rank);
    return 0;
}

static SharedNode *find_slot(SharedNode *table, int capacity, Hash hash) {
    size_t mask = (size_t)capacity - 1;
    size_t index = hash.low & mask;
    while (table[index].node && !hash_equal(table[index].hash, hash))
        index = (index + 1) & mask;
    return &table[index];
}

/* The slot of the node with this hash, or the empty one where it belongs. */
static SharedNode *shared_slot(Builder *b, Hash hash) {
    if (2 * b->shared_count >= b->shared_capacity) {
        int capacity = b->shared_capacity ? 4 * b->shared_capacity : 64;
        SharedNode *table = ARENA_NEW(&b->graph->arena, SharedNode, capacity);
        if (!table)
            return NULL;
        for (int i = 0; i < b->shared_capacity; i++)
            if (b->shared[i].node)
                *find_slot(table, capacity, b->shared[i].hash) = b->shared[i];
        b->shared = table;
        b->shared_capacity = capacity;
    }
    SharedNode *slot = find_slot(b->shared, b->shared_capacity, hash);
    slot->hash = hash;
    return slot;
}

/* A node whose types are settled. */
typedef struct {
    Op op;
    const Attrs *attrs;
    Value *const *inputs;
    int input_count, output_count;
    int output_rank;
} Draft;

static Hash hash_draft(const Builder *b, const Draft *draft) {
    Hash hash = {(uint64_t)b->device, 0};
    hash_operator(&hash, draft->op, draft->attrs, draft->output_rank);
    hash_bytes(&hash, draft->inputs, (size_t)draft->input_count * sizeof(Value *));
    return hash;
}

/* Each output needs a move to the host of its own, even where two of them are the same value. */
static bool may_share(const Builder *b, Op op) {
    bool delivers = b->device == HOST && (op_descriptor(op)->flags & OP_IS_MOVE);
    return b->share && op != OP_INPUT && !delivers;
}

/* Gives an earlier node like the draft, or appends one and sets `*fresh`. */
static Node *find_or_append(Builder *b, const Draft *draft, bool *fresh) {
    if (!unit_goes_on(b->unit, b->error)) {
        b->failed = true;
        return NULL;
    }
    SharedNode *slot = NULL;
    if (may_share(b, draft->op)) {
        slot = shared_slot(b, hash_draft(b, draft));
        if (!slot || slot->node)
            return slot ? slot->node : NULL;
    }
    Node *node = graph_append(b->graph, draft->op, draft->attrs, draft->inputs, draft->input_count,
                              draft->output_count);
    if (!node)
        return NULL;
    if (slot) {
        slot->node = node;
        b->shared_count++;
    }
    node->device = b->device;
    node->state = b->state;
    node->origins = b->origins;
    *fresh = true;
    return node;
}

static void mark_frozen(const Builder *b, Node *node) {
    bool frozen = !(op_descriptor(node->op)->flags & OP_IS_NOT_FROZEN);
    for (int i = 0; frozen && i < node->input_count; i++)
        frozen = !node->inputs[i] || node->inputs[i]->frozen;
    frozen = frozen && (b->sizes->count == 0 || !node_has_sizes(node));
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i].frozen = frozen;
    if (node->op == OP_CONSTANT)
        node->outputs[0].data = node->attrs.data;
    if (node->op == OP_PARAMETER && !node->attrs.parameter->mapped)
        node->outputs[0].data = node->attrs.parameter->tensor.data;
}

static Node *failed_node(Builder *b) {
    b->failed = true;
    return &b->poison_node;
}

static int count_outputs(Op op, const Attrs *attrs) {
    if (op == OP_HOST_CALL)
        return attrs->host ? attrs->host->result_count : 0;
    if (op == OP_LOOP)
        return attrs->branch[0] ? (int)max_int(attrs->branch[0]->output_count - 1, 0) : 0;
    if (op != OP_IF)
        return op_descriptor(op)->output_count;
    const Graph *branch = attrs->branch[attrs->branch[0] && attrs->branch[0]->failure];
    return branch ? branch->output_count : 0;
}

/* Keeps the leaves that inference has just made for an `if` or a loop, so that copies share them.
 */
static void settle_results(Builder *b, Node *node) {
    Shape *results = b_allocate(b, (size_t)node->output_count, sizeof *results);
    for (int i = 0; results && i < node->output_count; i++)
        results[i] = node->outputs[i].type.shape;
    node->attrs.results = results;
}

/* `types` has room for those of the inputs and then the outputs. */
static Node *infer_and_append(Builder *b, Draft *draft, Type *types) {
    Type *outputs = types + draft->input_count;
    for (int i = 0; i < draft->input_count; i++)
        types[i] = draft->inputs[i] ? draft->inputs[i]->type : (Type){0};
    memset(outputs, 0, (size_t)draft->output_count * sizeof *outputs);
    Inference inference = {draft->attrs,        types,    outputs, draft->input_count,
                           draft->output_count, b->sizes, b->error};
    if (!op_infer(draft->op, &inference))
        return failed_node(b);
    draft->output_rank = draft->output_count ? outputs[0].shape.rank : 0;
    bool fresh = false;
    Node *node = b->sizes->failed ? NULL : find_or_append(b, draft, &fresh);
    if (!node)
        return b_fail_memory(b)->node;
    if (fresh) {
        for (int i = 0; i < node->output_count; i++)
            node->outputs[i].type = outputs[i];
        mark_frozen(b, node);
        if (is_control(node->op) && !node->attrs.results)
            settle_results(b, node);
    }
    return node;
}

enum { USUAL_OPERANDS = 12 };

Node *b_node(Builder *b, Op op, const Attrs *attrs, Value *const *inputs, int input_count) {
    static const Attrs no_attrs;
    if (b->failed)
        return failed_node(b);
    Draft draft = {op, attrs ? attrs : &no_attrs, inputs, input_count};
    draft.output_count = count_outputs(op, draft.attrs);
    Value *padded[USUAL_OPERANDS] = {NULL};
    if (input_count < op_descriptor(op)->input_count) {
        for (int i = 0; i < input_count; i++)
            padded[i] = inputs[i];
        draft.inputs = padded;
        draft.input_count = op_descriptor(op)->input_count;
    }
    Type usual[USUAL_OPERANDS];
    size_t operands = (size_t)draft.input_count + (size_t)draft.output_count;
    Type *types = operands <= USUAL_OPERANDS ? usual : malloc(operands * sizeof *types);
    if (!types)
        return b_fail_memory(b)->node;
    Node *node = infer_and_append(b, &draft, types);
    if (types != usual)
        free(types);
    return node;
}

Node *b_copy(Builder *b, const Node *original, Value *const *inputs) {
    if (b->failed)
        return failed_node(b);
    Draft draft = {original->op, &original->attrs, inputs, original->input_count,
                   original->output_count};
    draft.output_rank = original->output_count ? rank_of(original->outputs) : 0;
    bool fresh = false;
    Node *node = find_or_append(b, &draft, &fresh);
    if (!node)
        return b_fail_memory(b)->node;
    if (fresh) {
        node->note = original->note;
        for (int i = 0; i < node->output_count; i++) {
            node->outputs[i].type = original->outputs[i].type;
            node->outputs[i].name = original->outputs[i].name;
            node->outputs[i].data = original->outputs[i].data;
        }
        mark_frozen(b, node);
    }
    return node;
}

Value *b_op(Builder *b, Op op, const Attrs *attrs, Value *const *inputs, int input_count) {
    Node *node = b_node(b, op, attrs, inputs, input_count);
    return node->output_count > 0 ? node->outputs : b->poison;
}

Value *b_input(Builder *b, const char *name, DType dtype, Shape shape) {
    Value *input = b_op(b, OP_INPUT, &(Attrs){.dtype = dtype, .shape = shape}, NULL, 0);
    input->name = name;
    return input;
}

void b_output(Builder *b, Value *value) {
    if (!b->failed && !graph_add_output(b->graph, value))
        b_fail_memory(b);
}
