/* Prepares kernels: once for static shapes, and before each run of a step with run-time sizes. */
#include "executor/plan.h"
#include "kernels/cpu/ram.h"

#include <stdlib.h>
#include <string.h>

enum { SMALLEST_SLOT = 1024, LOCAL_OPERANDS = 12, LARGE_OUTPUTS = 256 << 20 };

/* A node with the real sizes of the latest run. */
typedef struct Resolved {
    bool valid; /* these passed inference, and the step's kernel is theirs */
    Attrs attrs;
    Type *types; /* the inputs, then the outputs */
    Type *inferred;
} Resolved;

static const Value *operand_value(const Node *node, int i) {
    return i < node->input_count ? node->inputs[i] : &node->outputs[i - node->input_count];
}

/* Of the caller's buffers, and of a branch's captures and results, nothing is known. */
static int alignment_of(View view) {
    StorageKind kind = view.storage->kind;
    size_t offset = view.region.offset | BUFFER_ALIGNMENT;
    bool is_own = kind == STORAGE_ARENA || kind == STORAGE_SLOT || kind == STORAGE_WEIGHT ||
                  kind == STORAGE_VARIABLE;
    return is_own ? (int)(offset & -offset) : 0;
}

static Operand operand_of(const Step *step, int i) {
    const Node *node = step->node;
    const Value *value = operand_value(node, i);
    if (!value)
        return (Operand){0};
    Operand operand = dense_operand(step->resolved ? &step->resolved->types[i] : &value->type);
    View view = i < node->input_count ? step->reads[i] : step->writes[i - node->input_count];
    if (!region_is_dense(view.region))
        operand.pitch = (int64_t)(view.region.pitch / dtype_size(operand.dtype));
    operand.alignment = alignment_of(view);
    return operand;
}

static bool are_replicas(const Node *a, const Node *b) {
    return a->op == b->op && a->device != b->device && a->state == b->state &&
           a->origins.count > 0 && b->origins.count > 0 &&
           a->origins.nodes[0] == b->origins.nodes[0];
}

/* The state does not tell, since a pipeline's nodes are replicated on one device each. */
static bool has_replica(const Graph *graph, const Node *node) {
    bool contracts =
        takes_weight(node->op) || node->op == OP_CONV_WEIGHT_GRADIENT || node->op == OP_ATTENTION;
    if (!contracts || node->state != STATE_REPLICATED)
        return false;
    for (int i = 0; i < graph->node_count; i++)
        if (are_replicas(node, graph->nodes[i]))
            return true;
    return false;
}

bool step_prepare(Plan *plan, const Block *block, Step *step, Error *error) {
    const Node *node = step->node;
    int count = node->input_count + node->output_count;
    Operand local[LOCAL_OPERANDS];
    Operand *operands = count <= LOCAL_OPERANDS ? local : malloc((size_t)count * sizeof(Operand));
    if (!operands)
        return FAIL_MEMORY(error);
    for (int i = 0; i < count; i++)
        operands[i] = operand_of(step, i);
    Call call = {
        .op = node->op,
        .attrs = step->resolved ? &step->resolved->attrs : &node->attrs,
        .input_count = node->input_count,
        .output_count = node->output_count,
        .inputs = operands,
        .outputs = operands + node->input_count,
        .has_sizes = step->has_sizes,
        .has_replica = plan->executor->device_count > 1 && has_replica(block->graph, node),
    };
    Device *device = plan->executor->devices[step->device];
    if (step->kernel)
        device->backend->kernel_free(step->kernel);
    step->kernel = device->backend->prepare(device, &call, error);
    if (operands != local)
        free(operands);
    return step->kernel != NULL;
}

/* ---- Memory ---- */

/* Powers of two, with four buckets to each from 1 MB up. */
size_t bucket_capacity(size_t bytes) {
    size_t power = SMALLEST_SLOT;
    while (power < bytes)
        power *= 2;
    return power <= 1 << 20 ? power : (size_t)round_up((int64_t)bytes, (int64_t)power / 8);
}

static bool reserve_result(Plan *plan, Block *block, Storage *storage, size_t bytes, Error *error) {
    View result = block->caller->writes[storage->index];
    if (result.storage->kind == STORAGE_SLOT) {
        if (!storage_reserve(plan, block->parent, result.storage, bytes, error))
            return false;
    } else if (bytes != region_bytes(result.region)) {
        return FAIL(error, STATUS_BAD_INPUT, "expected %zu bytes for result %d, found %zu",
                    region_bytes(result.region), storage->index, bytes);
    }
    storage->memory = view_address(block->parent, result);
    return true;
}

/* No memory limit covers the outputs. The system grants more than it has, and ends the process that
 * then fills it. */
static bool allocate_output(Plan *plan, Storage *storage, size_t bytes, Error *error) {
    size_t total = plan->output_bytes + bytes;
    if (plan->output_bytes < LARGE_OUTPUTS)
        plan->host_room = total < LARGE_OUTPUTS ? SIZE_MAX : cpu_available_memory();
    if (total <= plan->host_room)
        storage->memory = buffer_allocate_recurring(bytes > 0 ? bytes : 1);
    if (storage->memory) {
        plan->output_bytes = total;
        return true;
    }
    if (total > plan->host_room)
        error_set(error, STATUS_NO_MEMORY,
                  "with its result the outputs take %s, but the host has %s available",
                  byte_text(total).text, byte_text(plan->host_room).text);
    else
        error_set(error, STATUS_NO_MEMORY, "out of memory for an output of %s",
                  byte_text(bytes).text);
    const Node *maker = plan->root.graph->outputs[storage->index]->node;
    while (op_descriptor(maker->op)->flags & OP_IS_MOVE)
        maker = maker->inputs[0]->node;
    return fail_at_node(error, maker);
}

bool storage_reserve(Plan *plan, Block *block, Storage *storage, size_t bytes, Error *error) {
    if (storage->kind == STORAGE_SLOT)
        return slot_reserve(plan->executor, storage->slot, bucket_capacity(bytes), error);
    if (storage->kind == STORAGE_CELL)
        return cell_reserve(storage, bytes, error);
    if (block->caller && block->caller->loop)
        return reserve_trip_result(plan, block->caller, storage, bytes, error);
    if (block->caller)
        return reserve_result(plan, block, storage, bytes, error);
    if (storage->memory) /* each shard of an output asks for the whole */
        return true;
    Destination given = plan_destination(plan, storage->index);
    if (!given.memory || bytes > given.bytes)
        return allocate_output(plan, storage, bytes, error);
    storage->memory = given.memory;
    return true;
}

static bool reserve_if_unknown(Plan *plan, Block *block, View view, size_t bytes, Error *error) {
    return view.region.row_bytes != UNKNOWN_BYTES ||
           storage_reserve(plan, block, view.storage, bytes, error);
}

/* ---- Shapes ---- */

static Resolved *resolved_create(Arena *arena, const Node *node) {
    Resolved *resolved = ARENA_NEW(arena, Resolved, 1);
    Type *types = ARENA_NEW(arena, Type, node->input_count + 2 * node->output_count);
    if (!resolved || !types)
        return NULL;
    resolved->types = types;
    resolved->inferred = types + node->input_count + node->output_count;
    return resolved;
}

/* Clears `valid` if a size differs from the run before. */
static void resolve_shapes(Resolved *resolved, const Node *node, const int64_t *real) {
    Attrs attrs = attrs_resolve(&node->attrs, real);
    resolved->valid = resolved->valid && shape_equal(&attrs.shape, &resolved->attrs.shape) &&
                      memcmp(attrs.offset, resolved->attrs.offset, sizeof attrs.offset) == 0;
    resolved->attrs = attrs;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const Value *value = operand_value(node, i);
        if (!value)
            continue;
        Type type = value->type;
        type.shape = shape_resolve(&type.shape, real);
        resolved->valid = resolved->valid && shape_equal(&type.shape, &resolved->types[i].shape);
        resolved->types[i] = type;
    }
}

static bool infer_again(Plan *plan, Resolved *resolved, const Node *node, Error *error) {
    memset(resolved->inferred, 0, (size_t)node->output_count * sizeof(Type));
    Inference inference = {
        .attrs = &resolved->attrs,
        .inputs = resolved->types,
        .outputs = resolved->inferred,
        .input_count = node->input_count,
        .output_count = node->output_count,
        .sizes = &plan->sizes,
        .error = error,
    };
    if (!op_infer(node->op, &inference)) {
        /* The graph was valid, so it is the data that does not fit. */
        error->status = STATUS_BAD_INPUT;
        return false;
    }
    for (int i = 0; i < node->output_count; i++) {
        const Shape *expected = &resolved->types[node->input_count + i].shape;
        if (!shape_equal(expected, &resolved->inferred[i].shape))
            return FAIL(error, STATUS_BAD_INPUT, "expected a result of shape %s, found %s",
                        shape_text(expected).text, shape_text(&resolved->inferred[i].shape).text);
    }
    return true;
}

static bool check_shapes(Plan *plan, Step *step, Error *error) {
    if (!step->resolved)
        step->resolved = resolved_create(&plan->arena, step->node);
    if (!step->resolved)
        return FAIL_MEMORY(error);
    resolve_shapes(step->resolved, step->node, plan->real);
    return step->resolved->valid || infer_again(plan, step->resolved, step->node, error);
}

static bool resolve_node(Plan *plan, Block *block, Step *step, Error *error) {
    if (!check_shapes(plan, step, error))
        return false;
    const Node *node = step->node;
    Resolved *resolved = step->resolved;
    const Type *outputs = resolved->types + node->input_count;
    step->active = step->kind == STEP_LAUNCH && shape_elements(&outputs[0].shape) > 0;
    if (step->active && !resolved->valid && !step_prepare(plan, block, step, error))
        return false;
    resolved->valid = true;

    size_t workspace_bytes = step->active ? step->kernel->workspace_bytes : 0;
    for (int i = 0; i < step->write_count; i++) {
        size_t bytes = i < node->output_count ? type_bytes(&outputs[i]) : workspace_bytes;
        if (!reserve_if_unknown(plan, block, step->writes[i], bytes, error))
            return false;
    }
    return true;
}

/* It copies the whole of a value whose maker has checked its shape. */
static bool resolve_copy(Plan *plan, Block *block, Step *step, Error *error) {
    Type type = step->source->type;
    type.shape = shape_resolve(&type.shape, plan->real);
    size_t bytes = type_bytes(&type);
    View to = step->writes[0];
    if (to.region.row_bytes != UNKNOWN_BYTES && bytes != to.region.row_bytes)
        return FAIL(error, STATUS_BAD_INPUT, "expected one element, found the shape %s",
                    shape_text(&type.shape).text);
    step->action->copy = region_copy(region_dense(0, bytes), region_dense(0, bytes));
    step->active = bytes > 0;
    return reserve_if_unknown(plan, block, to, bytes, error);
}

static bool resolve_shard(Plan *plan, Block *block, Step *step, Error *error) {
    if (!check_shapes(plan, step, error))
        return false;
    step->resolved->valid = true;
    const Node *node = step->node;
    const Type *types = step->resolved->types;
    size_t result_bytes = type_bytes(&types[node->input_count]);
    View from = step->reads[0], to = step->writes[0];
    from.region = region_dense(from.region.offset, type_bytes(&types[step->part]));
    to.region = region_dense(step->whole_offset, result_bytes);
    step->active = region_bytes(from.region) > 0 && result_bytes > 0;
    if (step->active) {
        Region *whole = node->op == OP_DEVICE_SCATTER ? &from.region : &to.region;
        *whole = region_cut(*whole, shard_cut(node, types, step->part));
        step->action->copy = region_copy(to.region, from.region);
    }
    step->from = from;
    step->to = to;
    return shape_is_static(&node->outputs[0].type.shape) ||
           storage_reserve(plan, block, to.storage, result_bytes, error);
}

/* If the shape is bad, its maker has failed, but the receiver may not have heard of that yet. */
static bool real_bytes(const Plan *plan, const Value *value, size_t *bytes, Error *error) {
    Type type = value->type;
    type.shape = shape_resolve(&type.shape, plan->real);
    if (!shape_check(&type.shape, error))
        return false;
    *bytes = type_bytes(&type);
    return true;
}

static bool resolve_message(Plan *plan, Block *block, Step *step, Error *error) {
    if (!real_bytes(plan, step->source, &step->bytes, error))
        return false;
    return step->kind == STEP_SEND ||
           reserve_if_unknown(plan, block, step->writes[0], step->bytes, error);
}

/* The host knows every device's count by now, so all members agree on the lengths. */
static bool resolve_collective(Plan *plan, Block *block, Step *step, Error *error) {
    const Node *node = step->node;
    size_t all_bytes = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (!real_bytes(plan, node->inputs[i], &step->part_bytes[i], error))
            return false;
        all_bytes += step->part_bytes[i];
    }
    if (!check_shapes(plan, step, error))
        return false;
    step->resolved->valid = true;
    step->active = all_bytes > 0;
    for (int i = 0; i < step->write_count; i++)
        if (!reserve_if_unknown(plan, block, step->writes[i], step->part_bytes[i], error))
            return false;
    return true;
}

bool step_resolve(Plan *plan, Block *block, Step *step, Error *error) {
    bool ok = step->copies_shard              ? resolve_shard(plan, block, step, error)
              : step_is_message(step)         ? resolve_message(plan, block, step, error)
              : step->kind == STEP_COLLECTIVE ? resolve_collective(plan, block, step, error)
              : step->kind == STEP_COPY       ? resolve_copy(plan, block, step, error)
                                              : resolve_node(plan, block, step, error);
    return ok || fail_at_node(error, step->node);
}
