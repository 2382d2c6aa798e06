/* Finds a graph's frozen values in the weight store, and computes those that it lacks.
 *
 * Only the frontier is stored: the frozen values that other nodes read. What lies behind it is
 * computed depth first and freed with its last use, so that little more than the weights is ever
 * held. */
#include "executor/planner.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* A value over this size, and this many times its leaves, is cheaper to make in every run. */
    OVERSIZED_BYTES = 4 << 20,
    OVERSIZED_RATIO = 4,
    /* The memory limit does not see temporaries. They may take this much at a time, and this many
     * times the graph's leaves. */
    TEMPORARY_BYTES = 1 << 30,
    TEMPORARY_RATIO = 4 * OVERSIZED_RATIO,
    /* Host memory that may wait for an upload, or stay mapped during a copy. */
    BATCH_BYTES = 4 << 20,
};

typedef struct Frozen {
    const Value *value;
    struct Frozen *root; /* the same bytes before any reshapes; the rest is valid only there */
    Hash key;
    double leaf_bytes;
    bool from_parameter;

    Weight *weight;     /* on the frontier */
    const Weight *twin; /* the same on another device, to copy from */
    bool missing;       /* the weight is new, and this value fills it */

    const void *known; /* elements that need no computing, perhaps misaligned */
    const void *data;  /* on the host and aligned, once ready */
    void *temporary;
    int readers; /* nodes and uploads that have yet to read the data */
    bool ready;
} Frozen;

typedef struct {
    Command command;
    Frozen *frozen;
} Upload;

typedef struct {
    Planner *planner;
    WeightStore *store;
    Frozen **frozen; /* by value; null where it is not stored */
    Frozen **missing;
    int missing_count;
    Upload *uploads;
    int upload_count;
    size_t upload_bytes;
    double leaf_bytes; /* of the whole graph */
    size_t temporary_bytes;
} Loader;

static Frozen *root_of(const Loader *loader, const Value *value) {
    return value && loader->frozen[value->id] ? loader->frozen[value->id]->root : NULL;
}

static bool is_stored(const Loader *loader, const Node *node) {
    return node->output_count > 0 && loader->frozen[node->outputs[0].id];
}

static bool reaches_host(const Loader *loader, const Weight *weight) {
    return loader->planner->executor->devices[weight->device]->target->reaches_host_memory;
}

/* ---- Keys and the frontier ---- */

static bool follows_from_stored(const Loader *loader, const Node *node) {
    if (node->output_count == 0 || !node->outputs[0].frozen ||
        device_of(loader->planner, node) == HOST ||
        (op_descriptor(node->op)->flags & (OP_IS_MOVE | OP_IS_NOT_FROZEN)))
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !root_of(loader, node->inputs[i]))
            return false;
    return true;
}

static bool is_oversized(const Node *node, double leaf_bytes) {
    double bytes = (double)type_bytes(&node->outputs[0].type);
    return node->op != OP_PACK && bytes > OVERSIZED_BYTES && bytes > OVERSIZED_RATIO * leaf_bytes;
}

static double own_leaf_bytes(const Node *node) {
    bool is_leaf = node->op == OP_PARAMETER || node->op == OP_CONSTANT;
    return is_leaf ? (double)type_bytes(&node->outputs[0].type) : 0;
}

/* What all the outputs of the node have in common. */
static Frozen describe(const Loader *loader, const Node *node) {
    Frozen common = {.from_parameter = node->op == OP_PARAMETER,
                     .leaf_bytes = own_leaf_bytes(node)};
    hash_operator(&common.key, node->op, &node->attrs, node->outputs[0].type.shape.rank);
    for (int i = 0; i < node->input_count; i++) {
        const Frozen *input = node->inputs[i] ? loader->frozen[node->inputs[i]->id] : NULL;
        Hash key = input ? input->key : (Hash){0};
        hash_bytes(&common.key, &key, sizeof key);
        common.leaf_bytes += input ? input->leaf_bytes : 0;
        common.from_parameter |= input && input->from_parameter;
    }
    /* The sum counts a leaf once for each path to it, and so doubles with each Concat(x, x). */
    common.leaf_bytes = fmin(common.leaf_bytes, loader->leaf_bytes);
    return common;
}

static bool start_loader(Loader *loader, Planner *planner) {
    *loader = (Loader){planner, &planner->executor->weights,
                       SCRATCH_NEW(planner, Frozen *, planner->graph->value_count)};
    if (!loader->frozen)
        return false;
    for (int n = 0; n < planner->graph->node_count; n++)
        loader->leaf_bytes += own_leaf_bytes(planner->graph->nodes[n]);
    for (int n = 0; n < planner->graph->node_count; n++) {
        const Node *node = planner->graph->nodes[n];
        if (!follows_from_stored(loader, node))
            continue;
        Frozen common = describe(loader, node);
        if (is_oversized(node, common.leaf_bytes))
            continue;
        Frozen *outputs = SCRATCH_NEW(planner, Frozen, node->output_count);
        if (!outputs)
            return false;
        for (int i = 0; i < node->output_count; i++) {
            Frozen *frozen = &outputs[i];
            *frozen = common;
            frozen->value = &node->outputs[i];
            frozen->root = node->op == OP_RESHAPE ? root_of(loader, node->inputs[0]) : frozen;
            if (i > 0)
                hash_bytes(&frozen->key, &i, sizeof i);
            loader->frozen[frozen->value->id] = frozen;
        }
    }
    return true;
}

/* Gives the value a view, which it shares with its root. */
static bool use_weight(Loader *loader, const Value *value) {
    const Frozen *root = root_of(loader, value);
    if (!root)
        return true;
    Planner *planner = loader->planner;
    Block *block = planner->block;
    View *view = &planner->views[root->value->id];
    if (!view->storage) {
        if (!arena_grow(&planner->plan->arena, &block->uses, block->use_count, &block->use_capacity,
                        sizeof(WeightUse)))
            return FAIL_MEMORY(planner->error);
        *view = new_storage(planner, STORAGE_WEIGHT, device_of(planner, value->node),
                            type_bytes(&value->type));
        block->uses[block->use_count++] = (WeightUse){root->value, root->key, view->storage};
    }
    planner->views[value->id] = *view;
    return view->storage != NULL;
}

bool find_weights(Planner *planner) {
    const Graph *graph = planner->graph;
    Loader loader;
    if (!start_loader(&loader, planner))
        return false;
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (is_stored(&loader, node)) {
            planner->roles[n] = ROLE_STORED;
            continue;
        }
        for (int i = 0; i < node->input_count; i++)
            if (!use_weight(&loader, node->inputs[i]))
                return false;
    }
    for (int i = 0; i < graph->output_count; i++)
        if (!use_weight(&loader, graph->outputs[i]))
            return false;
    planner->block->weights = PLAN_NEW(planner, Weight *, planner->block->use_count);
    return planner->block->weights != NULL;
}

static bool acquire(Loader *loader, const WeightUse *use) {
    Frozen *frozen = loader->frozen[use->value->id];
    const Storage *storage = use->storage;
    frozen->weight = weight_find(loader->store, use->key, storage->device);
    if (frozen->weight) {
        frozen->weight->references++;
    } else {
        const Weight *twin = weight_find(loader->store, use->key, ANY_DEVICE);
        if (twin && are_of_one_kind(loader->planner->executor, twin->device, storage->device))
            frozen->twin = twin;
        frozen->weight = weight_add(loader->store, use->key, storage->device, storage->bytes,
                                    loader->planner->error);
        if (!frozen->weight)
            return false;
        frozen->missing = true;
        loader->missing[loader->missing_count++] = frozen;
    }
    Block *block = loader->planner->block;
    block->weights[block->weight_count++] = frozen->weight;
    return true;
}

/* ---- Host memory ---- */

static bool is_mapped(const Frozen *frozen) {
    const Node *node = frozen->value->node;
    return node->op == OP_PARAMETER && node->attrs.parameter->on_disk &&
           frozen->known == node->attrs.parameter->tensor.data;
}

/* The file still has the bytes, so it does no harm to drop a page that a neighbour shares. */
static void give_pages_back(const void *data, size_t bytes) {
    size_t lead = (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE);
    if (bytes > 0)
        (void)madvise((char *)data - lead, lead + bytes, MADV_DONTNEED);
}

static void copy_known(const Frozen *frozen, char *to) {
    size_t bytes = type_bytes(&frozen->value->type);
    for (size_t done = 0; done < bytes; done += BATCH_BYTES) {
        const char *from = (const char *)frozen->known + done;
        size_t count = bytes - done < BATCH_BYTES ? bytes - done : BATCH_BYTES;
        memcpy(to + done, from, count);
        if (is_mapped(frozen))
            give_pages_back(from, count);
    }
}

static void drop_data(Loader *loader, Frozen *frozen) {
    if (frozen->temporary)
        loader->temporary_bytes -= type_bytes(&frozen->value->type);
    buffer_free(frozen->temporary);
    frozen->temporary = NULL;
    if (is_mapped(frozen))
        give_pages_back(frozen->known, type_bytes(&frozen->value->type));
}

static void finish_reading(Loader *loader, Frozen *frozen) {
    if (frozen && --frozen->readers == 0)
        drop_data(loader, frozen);
}

/* ---- Uploads ---- */

static bool run_uploads(Loader *loader, int index) {
    Device *device = loader->planner->executor->devices[index];
    Error *error = loader->planner->error;
    bool ok = true, enqueued = false;
    for (int i = 0; ok && i < loader->upload_count; i++) {
        const Upload *upload = &loader->uploads[i];
        const Copy *copy = &upload->command.copy;
        if (upload->frozen->weight->device != index)
            continue;
        enqueued = upload->frozen->twin || !device->backend->upload;
        ok = enqueued
                 ? device->backend->enqueue(device, 0, &upload->command, error)
                 : device->backend->upload(device, copy->to, copy->from, copy->row_bytes, error);
    }
    int failed_tag = 0;
    return (!enqueued || device->backend->finish(device, &failed_tag, error)) && ok;
}

static bool flush_uploads(Loader *loader) {
    for (int device = 0; device < loader->planner->executor->device_count; device++)
        if (!run_uploads(loader, device))
            return false;
    for (int i = 0; i < loader->upload_count; i++)
        finish_reading(loader, loader->uploads[i].frozen);
    loader->upload_count = 0;
    loader->upload_bytes = 0;
    return true;
}

static void queue_upload(Loader *loader, Frozen *frozen, const void *from) {
    size_t bytes = frozen->weight->bytes;
    if (bytes == 0)
        return;
    Copy copy = {frozen->weight->memory, from, 1, bytes, bytes, bytes};
    loader->uploads[loader->upload_count++] = (Upload){{COMMAND_COPY, .copy = copy}, frozen};
    loader->upload_bytes += bytes;
    frozen->readers++;
}

/* ---- Computing ---- */

static bool must_fill(const Frozen *frozen) {
    return frozen->missing && !frozen->twin;
}

static bool is_wanted(const Frozen *frozen) {
    return must_fill(frozen) || frozen->readers > 0;
}

static bool fills_directly(const Loader *loader, const Frozen *frozen) {
    return must_fill(frozen) && reaches_host(loader, frozen->weight);
}

static const void *known_elements(const Loader *loader, const Frozen *frozen) {
    const Node *node = frozen->value->node;
    const Weight *stored = weight_find(loader->store, frozen->key, ANY_DEVICE);
    if (stored && stored->filled && reaches_host(loader, stored))
        return stored->memory;
    if (node->op == OP_PARAMETER)
        return node->attrs.parameter->tensor.data;
    return node->op == OP_CONSTANT ? node->attrs.data : frozen->value->data;
}

/* A node with several outputs is computed whole or not at all. */
static bool needs_evaluating(const Loader *loader, const Node *node) {
    return node->input_count > 0
               ? node->output_count > 1 || !loader->frozen[node->outputs[0].id]->known
               : node->op != OP_PARAMETER && node->op != OP_CONSTANT;
}

static void count_readers(Loader *loader) {
    const Graph *graph = loader->planner->graph;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const Node *node = graph->nodes[n];
        if (!is_stored(loader, node))
            continue;
        bool wanted = false;
        for (int i = 0; i < node->output_count; i++)
            wanted |= is_wanted(loader->frozen[node->outputs[i].id]);
        if (!wanted)
            continue;
        Frozen *first = loader->frozen[node->outputs[0].id];
        first->known = known_elements(loader, first);
        for (int i = 0; i < node->input_count && needs_evaluating(loader, node); i++)
            if (node->inputs[i])
                root_of(loader, node->inputs[i])->readers++;
    }
}

/* Where the value's elements are to be written on the host. */
static void *host_buffer(Loader *loader, Frozen *frozen) {
    if (fills_directly(loader, frozen))
        return frozen->weight->memory;
    size_t bytes = type_bytes(&frozen->value->type);
    size_t limit = TEMPORARY_BYTES + TEMPORARY_RATIO * (size_t)loader->leaf_bytes;
    if (loader->temporary_bytes + bytes > limit) {
        error_set(loader->planner->error, STATUS_UNSUPPORTED,
                  "the constants that are needed at one time pass the limit of %zu MiB",
                  limit >> 20);
        fail_at_node(loader->planner->error, frozen->value->node);
        return NULL;
    }
    frozen->temporary = buffer_allocate(bytes + 1);
    if (frozen->temporary)
        loader->temporary_bytes += bytes;
    else
        (void)FAIL_MEMORY(loader->planner->error);
    return frozen->temporary;
}

static bool adopt_known(Loader *loader, Frozen *frozen) {
    bool aligned = (uintptr_t)frozen->known % dtype_size(frozen->value->type.dtype) == 0;
    frozen->data = frozen->known;
    if (frozen->known && !fills_directly(loader, frozen) && (aligned || frozen->readers == 0))
        return true;
    char *buffer = host_buffer(loader, frozen);
    if (!buffer)
        return false;
    if (frozen->known) /* an empty tensor need not have an address */
        copy_known(frozen, buffer);
    frozen->data = buffer;
    return true;
}

static bool evaluate(Loader *loader, const Node *node) {
    Planner *planner = loader->planner;
    const void **inputs = SCRATCH_NEW(planner, const void *, node->input_count);
    void **outputs = SCRATCH_NEW(planner, void *, node->output_count);
    if (!inputs || !outputs)
        return false;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? root_of(loader, node->inputs[i])->data : NULL;
    for (int i = 0; i < node->output_count; i++) {
        Frozen *frozen = loader->frozen[node->outputs[i].id];
        frozen->data = outputs[i] = host_buffer(loader, frozen);
        if (!outputs[i])
            return false;
    }
    Evaluator evaluator = planner->executor->evaluator;
    if (shape_elements(&node->outputs[0].type.shape) > 0 &&
        !evaluator.run(evaluator.context, node, inputs, outputs, planner->error))
        return fail_at_node(planner->error, node);
    for (int i = 0; i < node->input_count; i++)
        finish_reading(loader, root_of(loader, node->inputs[i]));
    return true;
}

/* The node's inputs are ready. */
static bool compute_node(Loader *loader, const Node *node) {
    if (!unit_goes_on(loader->planner->graph->unit, loader->planner->error))
        return false;
    bool ok = needs_evaluating(loader, node)
                  ? evaluate(loader, node)
                  : adopt_known(loader, loader->frozen[node->outputs[0].id]);
    if (!ok)
        return false;
    for (int i = 0; i < node->output_count; i++) {
        Frozen *frozen = loader->frozen[node->outputs[i].id];
        frozen->ready = true;
        if (must_fill(frozen) && !fills_directly(loader, frozen))
            queue_upload(loader, frozen, frozen->data);
        if (frozen->readers == 0)
            drop_data(loader, frozen);
    }
    return loader->upload_bytes < BATCH_BYTES || flush_uploads(loader);
}

typedef struct {
    const Node *node;
    int next_input;
} Visit;

static bool compute_with_inputs(Loader *loader, const Node *node, Visit *stack) {
    int depth = 0;
    stack[depth++] = (Visit){node, 0};
    while (depth > 0) {
        Visit *visit = &stack[depth - 1];
        if (visit->next_input < visit->node->input_count && needs_evaluating(loader, visit->node)) {
            const Frozen *input = root_of(loader, visit->node->inputs[visit->next_input++]);
            if (input && !input->ready)
                stack[depth++] = (Visit){input->value->node, 0};
        } else if (compute_node(loader, visit->node)) {
            depth--;
        } else {
            return false;
        }
    }
    return true;
}

/* All the memory is taken first, so that no temporary leaves a gap between two weights. */
static bool allocate_missing(Loader *loader) {
    Planner *planner = loader->planner;
    for (int device = 0; device < planner->executor->device_count; device++)
        if (!weights_allocate(loader->store, device, planner->block->weights,
                              planner->block->weight_count, planner->error))
            return false;
    return true;
}

static bool fill_missing(Loader *loader) {
    Visit *stack = SCRATCH_NEW(loader->planner, Visit, loader->planner->graph->node_count);
    loader->uploads = SCRATCH_NEW(loader->planner, Upload, loader->missing_count);
    if (!stack || !loader->uploads || !allocate_missing(loader))
        return false;
    count_readers(loader);
    for (int i = 0; i < loader->missing_count; i++) {
        const Frozen *frozen = loader->missing[i];
        if (must_fill(frozen) && !frozen->ready &&
            !compute_with_inputs(loader, frozen->value->node, stack))
            return false;
    }
    if (!flush_uploads(loader))
        return false;

    for (int i = 0; i < loader->missing_count; i++)
        if (loader->missing[i]->twin)
            queue_upload(loader, loader->missing[i], loader->missing[i]->twin->memory);
    if (!flush_uploads(loader))
        return false;

    for (int i = 0; i < loader->missing_count; i++) {
        loader->missing[i]->weight->filled = true;
        loader->store->prepared += loader->missing[i]->from_parameter;
        loader->store->packed += loader->missing[i]->value->node->op == OP_PACK;
    }
    return true;
}

/* Reading one parameter maps its neighbours' pages too, so they are all given back once more. */
static void drop_all_data(Loader *loader) {
    for (int id = 0; id < loader->planner->graph->value_count; id++)
        if (loader->frozen[id])
            drop_data(loader, loader->frozen[id]);
}

bool load_weights(Planner *planner) {
    const Block *block = planner->block;
    Loader loader;
    if (!start_loader(&loader, planner))
        return false;
    loader.missing = SCRATCH_NEW(planner, Frozen *, block->use_count);
    bool ok = loader.missing != NULL;
    for (int i = 0; ok && i < block->use_count; i++)
        ok = acquire(&loader, &block->uses[i]);
    if (ok && loader.missing_count > 0) {
        ok = fill_missing(&loader);
        drop_all_data(&loader);
    }
    for (int i = 0; ok && i < block->use_count; i++)
        block->uses[i].storage->memory = block->weights[i]->memory;
    return ok;
}
