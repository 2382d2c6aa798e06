/* Gives every value a view of a storage, so that as few bytes as possible are copied.
 *
 * Walking backwards, a concat or a Transfer to the host offers each input its place in the result.
 * Walking forwards, a reshape or a slice looks into its input, and all else gets a new storage. A
 * copy is needed wherever the two ends of a move still differ. */
#include "executor/planner.h"

typedef struct {
    Planner *planner;
    bool *needs_dense; /* by value: one of its readers does not accept a pitch */
} Viewer;

static const Target *target_of(const Planner *planner, int device) {
    return planner->executor->devices[device]->target;
}

static bool reaches_host(const Planner *planner, int device) {
    return device != HOST && target_of(planner, device)->reaches_host_memory;
}

static bool is_empty(const Value *value) {
    return value_bytes(value) == 0;
}

static size_t row_bytes(const Value *value) {
    const Shape *shape = &value->type.shape;
    return (size_t)(shape->rank ? shape->dim[shape->rank - 1] : 1) * dtype_size(value->type.dtype);
}

/* ---- Roles and cuts ---- */

enum { SEVERAL_AXES = -1 };

/* The one axis along which a slice takes a range. */
static int sliced_axis(const Node *node) {
    const Shape *whole = &node->inputs[0]->type.shape, *part = &node->outputs[0].type.shape;
    int found = 0, count = 0;
    for (int axis = 0; axis < part->rank; axis++) {
        if (node->attrs.step[axis] != 1 && part->dim[axis] > 1)
            return SEVERAL_AXES;
        if (part->dim[axis] != whole->dim[axis]) {
            found = axis;
            count++;
        }
    }
    return count <= 1 && part->rank > 0 ? found : SEVERAL_AXES;
}

static Role role_of(const Planner *planner, const Node *node) {
    bool has_sizes = planner->has_sizes[node->id];
    switch (node->op) {
    case OP_INPUT:
        return ROLE_INPUT;
    case OP_VARIABLE:
        return ROLE_VARIABLE;
    case OP_STORE:
        return ROLE_STORE;
    case OP_READ_SIZE:
        return ROLE_READ_SIZE;
    case OP_IF:
    case OP_LOOP:
        return ROLE_BRANCH;
    case OP_HOST_CALL:
        return ROLE_HOST_CALL;
    case OP_RESHAPE:
        return ROLE_ALIAS;
    case OP_SLICE:
        return has_sizes || sliced_axis(node) == SEVERAL_AXES ? ROLE_KERNEL : ROLE_EXTRACT;
    case OP_CONCAT:
        return has_sizes ? ROLE_KERNEL : ROLE_ASSEMBLE;
    case OP_DEVICE_SCATTER:
        return ROLE_EXTRACT;
    case OP_DEVICE_GATHER:
    case OP_DEVICE_ALL_GATHER:
        return ROLE_ASSEMBLE;
    case OP_DEVICE_TRANSFER: {
        bool from_host = device_of(planner, node->inputs[0]->node) == HOST;
        return from_host && reaches_host(planner, node->device) ? ROLE_ALIAS : ROLE_ASSEMBLE;
    }
    default:
        return ROLE_KERNEL;
    }
}

static Cut cut_of_part(const Node *node, const Type *whole, const Type *part) {
    const Attrs *attrs = &node->attrs;
    bool slice = node->op == OP_SLICE;
    int axis = slice ? sliced_axis(node) : attrs->axis;
    int64_t outer = shape_span(&whole->shape, 0, axis) * (slice ? 1 : attrs->shard.outer);
    int64_t first = slice ? attrs->offset[axis] : attrs->shard.first * attrs->shard.inner;
    first *= shape_span(&whole->shape, axis + 1, whole->shape.rank);
    return (Cut){
        .outer = (size_t)outer,
        .length = type_bytes(whole) / (size_t)outer,
        .first = (size_t)first * dtype_size(whole->dtype),
        .count = type_bytes(part) / (size_t)outer,
    };
}

static Cut cut_before_parts(const Node *node, const Type *whole) {
    int64_t outer = 1;
    if (node->input_count > 1) {
        outer = shape_span(&whole->shape, 0, node->attrs.axis);
        outer *= node->op == OP_CONCAT ? 1 : node->attrs.shard.outer;
    }
    return (Cut){.outer = (size_t)outer, .length = type_bytes(whole) / (size_t)outer};
}

static Cut cut_after(Cut cut, const Type *part) {
    cut.first += cut.count;
    cut.count = type_bytes(part) / cut.outer;
    return cut;
}

Cut extract_cut(const Node *node) {
    return cut_of_part(node, &node->inputs[0]->type, &node->outputs[0].type);
}

Cut assemble_start(const Node *node) {
    return cut_before_parts(node, &node->outputs[0].type);
}

Cut assemble_next(Cut cut, const Value *part) {
    return cut_after(cut, &part->type);
}

Cut shard_cut(const Node *node, const Type *types, int part) {
    if (node->op == OP_DEVICE_SCATTER)
        return cut_of_part(node, &types[0], &types[1]);
    Cut cut = cut_before_parts(node, &types[node->input_count]);
    for (int i = 0; i <= part; i++)
        cut = cut_after(cut, &types[i]);
    return cut;
}

static void find_roles(Planner *planner) {
    for (int n = 0; n < planner->graph->node_count; n++) {
        const Node *node = planner->graph->nodes[n];
        if (planner->roles[n] == ROLE_STORED)
            continue;
        planner->has_sizes[n] = planner->plan->sizes.count > 0 && node_has_sizes(node);
        planner->roles[n] = role_of(planner, node);
    }
}

/* ---- Pitches ---- */

/* Whether the node can read or write this operand with a pitch. */
static bool takes_pitch(const Viewer *viewer, const Node *node, const Value *operand) {
    const Planner *planner = viewer->planner;
    Role role = planner->roles[node->id];
    if (planner->has_sizes[node->id] || role == ROLE_READ_SIZE || role == ROLE_BRANCH ||
        role == ROLE_HOST_CALL)
        return false;
    if (role == ROLE_STORE)
        return true;
    const Value *output = &node->outputs[0];
    if (is_empty(output) || is_empty(operand))
        return true;
    if (role == ROLE_KERNEL)
        return target_of(planner, device_of(planner, node))->accepts_pitch(node);
    if (role == ROLE_ALIAS)
        return row_bytes(output) == row_bytes(operand) && !viewer->needs_dense[output->id];
    /* A copy has two dimensions, so the cut and the pitch must not need one each. */
    size_t outer = role == ROLE_EXTRACT ? extract_cut(node).outer : assemble_start(node).outer;
    return outer == 1 || outer * row_bytes(operand) == value_bytes(operand);
}

static void find_dense_values(Viewer *viewer) {
    const Graph *graph = viewer->planner->graph;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const Node *node = graph->nodes[n];
        if (viewer->planner->roles[n] == ROLE_STORED)
            continue;
        for (int i = 0; i < node->input_count; i++) {
            const Value *input = node->inputs[i];
            if (input && viewer->planner->roles[input->node->id] != ROLE_STORED &&
                !takes_pitch(viewer, node, input))
                viewer->needs_dense[input->id] = true;
        }
    }
}

static bool can_be_read_from(const Viewer *viewer, const Value *value, Region region) {
    return region_is_dense(region) ||
           (region.row_bytes == row_bytes(value) && !viewer->needs_dense[value->id]);
}

/* ---- Places in a result ---- */

/* Has the value made at `place`, if the node that makes it can write there. */
static bool offer(Viewer *viewer, const Value *value, View place, int device) {
    Planner *planner = viewer->planner;
    while (planner->roles[value->node->id] == ROLE_ALIAS)
        value = value->node->inputs[0];
    /* Weights and inputs have their views already. */
    if (planner->views[value->id].storage || device_of(planner, value->node) != device ||
        value_bytes(value) != region_bytes(place.region) ||
        !can_be_read_from(viewer, value, place.region))
        return false;
    if (!region_is_dense(place.region) && !takes_pitch(viewer, value->node, value))
        return false;
    planner->views[value->id] = place;
    return true;
}

/* If the parts from `first` on are the consecutive slices of one whole value, which would begin
 * after `cut`, and could all be read in place: their number. Else 0. */
static int count_slices(const Viewer *viewer, const Node *concat, int first, Cut cut) {
    const Planner *planner = viewer->planner;
    Region result = planner->views[concat->outputs[0].id].region;
    size_t covered = 0;
    for (int i = first; i < concat->input_count; i++) {
        const Value *part = concat->inputs[i];
        const Node *slice = part->node;
        if (slice->op != OP_SLICE || planner->roles[slice->id] != ROLE_EXTRACT || is_empty(part) ||
            slice->inputs[0] != concat->inputs[first]->node->inputs[0] ||
            planner->views[part->id].storage)
            return 0;
        Cut taken = extract_cut(slice);
        cut = assemble_next(cut, part);
        if (taken.outer != cut.outer || taken.first != covered ||
            !can_be_read_from(viewer, part, region_cut(result, cut)))
            return 0;
        covered += taken.count;
        if (covered == taken.length)
            return i + 1 - first;
    }
    return 0;
}

static void offer_concat_parts(Viewer *viewer, const Node *node) {
    Planner *planner = viewer->planner;
    View result = planner->views[node->outputs[0].id];
    int device = device_of(planner, node);
    Cut cut = assemble_start(node);
    int slices = 0; /* parts to come that are in place because their whole is */
    for (int i = 0; i < node->input_count; i++) {
        const Value *part = node->inputs[i];
        if (slices == 0) {
            int count = count_slices(viewer, node, i, cut);
            const Value *whole = count > 0 ? part->node->inputs[0] : NULL;
            if (whole && offer(viewer, whole, view_cut(result, assemble_next(cut, whole)), device))
                slices = count;
        }
        cut = assemble_next(cut, part);
        if (slices > 0) {
            planner->views[part->id] = view_cut(result, cut);
            slices--;
        } else if (cut.count > 0) {
            offer(viewer, part, view_cut(result, cut), device);
        }
    }
}

static bool ensure_storage(Planner *planner, const Value *value) {
    if (planner->views[value->id].storage)
        return true;
    size_t bytes = value_bytes(value);
    StorageKind kind = bytes == UNKNOWN_BYTES ? STORAGE_SLOT : STORAGE_ARENA;
    planner->views[value->id] = new_storage(planner, kind, device_of(planner, value->node), bytes);
    return planner->views[value->id].storage != NULL;
}

static bool offer_places(Viewer *viewer) {
    Planner *planner = viewer->planner;
    for (int n = planner->graph->node_count - 1; n >= 0; n--) {
        const Node *node = planner->graph->nodes[n];
        if (planner->roles[n] != ROLE_ASSEMBLE || planner->has_sizes[n] ||
            is_empty(&node->outputs[0]))
            continue;
        if (!ensure_storage(planner, &node->outputs[0]))
            return false;
        if (node->op == OP_CONCAT) {
            offer_concat_parts(viewer, node);
        } else if (node->op == OP_DEVICE_TRANSFER && device_of(planner, node) == HOST) {
            int device = node->inputs[0]->node->device;
            if (reaches_host(planner, device) && !planner->plan->peers)
                offer(viewer, node->inputs[0], planner->views[node->outputs[0].id], device);
        }
    }
    return true;
}

/* ---- The remaining views ---- */

static View view_port(Planner *planner, StorageKind kind, int index, const Value *value) {
    View view = new_storage(planner, kind, device_of(planner, value->node), value_bytes(value));
    if (view.storage)
        view.storage->index = index;
    return view;
}

static bool view_ports(Viewer *viewer) {
    Planner *planner = viewer->planner;
    const Graph *graph = planner->graph;
    Block *block = planner->block;
    block->inputs = PLAN_NEW(planner, Storage *, graph->input_count);
    block->outputs = PLAN_NEW(planner, Storage *, graph->output_count);
    if (!block->inputs || !block->outputs)
        return false;
    for (int i = 0; i < graph->input_count; i++) {
        View view = view_port(planner, STORAGE_INPUT, i, graph->inputs[i]);
        if (!view.storage)
            return false;
        block->inputs[i] = view.storage;
        planner->views[graph->inputs[i]->id] = view;
    }
    for (int i = 0; i < graph->output_count; i++) {
        View view = view_port(planner, STORAGE_OUTPUT, i, graph->outputs[i]);
        if (!view.storage)
            return false;
        block->outputs[i] = view.storage;
        if (!block->caller)
            planner->views[graph->outputs[i]->id] = view;
        else if (i == 0 && block->caller->loop) /* the condition for the next trip */
            view.storage->device = HOST;
        else if (view.storage->bytes != UNKNOWN_BYTES)
            offer(viewer, graph->outputs[i], view, block->caller->device);
    }
    return true;
}

/* A new value is made in place, unless the old one is still to be read. */
static bool view_variables(Viewer *viewer, Role role) {
    Planner *planner = viewer->planner;
    for (int n = 0; n < planner->graph->node_count; n++) {
        const Node *node = planner->graph->nodes[n];
        if (planner->roles[n] != role)
            continue;
        bool is_read = false;
        View view = variable_view(planner, node, &is_read);
        if (!view.storage)
            return false;
        if (role == ROLE_VARIABLE)
            planner->views[node->outputs->id] = view;
        else if (!is_read)
            offer(viewer, node->inputs[0], view, node->device);
    }
    return true;
}

static void look_into_input(Viewer *viewer, const Node *node) {
    Planner *planner = viewer->planner;
    const Value *output = &node->outputs[0];
    View view = planner->views[node->inputs[0]->id];
    if (planner->roles[node->id] == ROLE_ALIAS) {
        if (region_is_dense(view.region) && value_bytes(output) != UNKNOWN_BYTES)
            view.region = region_dense(view.region.offset, value_bytes(output));
        planner->views[output->id] = view;
    } else if (!planner->views[output->id].storage && !is_empty(output)) {
        view = view_cut(view, extract_cut(node));
        if (can_be_read_from(viewer, output, view.region))
            planner->views[output->id] = view;
    }
}

bool assign_views(Planner *planner) {
    Viewer viewer = {planner, SCRATCH_NEW(planner, bool, planner->graph->value_count)};
    if (!viewer.needs_dense)
        return false;
    find_roles(planner);
    find_dense_values(&viewer);
    if (!view_ports(&viewer) || !view_variables(&viewer, ROLE_VARIABLE) ||
        !view_variables(&viewer, ROLE_STORE) || !offer_places(&viewer))
        return false;
    for (int n = 0; n < planner->graph->node_count; n++) {
        const Node *node = planner->graph->nodes[n];
        Role role = planner->roles[n];
        if (role == ROLE_ALIAS || (role == ROLE_EXTRACT && node->op == OP_SLICE))
            look_into_input(&viewer, node);
        for (int i = 0; i < node->output_count && role != ROLE_STORED; i++)
            if (!ensure_storage(planner, &node->outputs[i]))
                return false;
    }
    return true;
}
