/* Measures an unpacked model before anything is built from it. A few kilobytes of functions that
 * call each other twice stand for billions of nodes, so each function is measured only once. */
#include "onnx/load_limits.h"

#include "onnx/loader.h"

#include <string.h>

/* Of a list of nodes with all that lies inside them. */
typedef struct {
    size_t nodes;
    int depth;
    bool is_complete;
} Extent;

typedef struct {
    Loader *loader;
    NameTable functions; /* Extents by address */
} Measuring;

static bool check_entries(size_t count, const char *what, Error *error) {
    return count <= MAX_NAMED_ENTRIES ||
           FAIL(error, STATUS_UNSUPPORTED, "it has %zu %s, and weft allows at most %d", count, what,
                MAX_NAMED_ENTRIES);
}

static bool check_attributes(Onnx__AttributeProto *const *attributes, size_t count, Error *error) {
    if (!check_entries(count, "attributes", error))
        return false;
    for (size_t i = 1; i < count; i++) {
        const char *name = or_empty(attributes[i]->name);
        if (find_attribute_proto(attributes, i, name))
            return FAIL(error, STATUS_BAD_MODEL, "the attribute \"%s\" is given twice", name);
    }
    return true;
}

static bool check_depth(int depth, Error *error) {
    return depth <= MAX_NESTED_GRAPHS ||
           FAIL(error, STATUS_UNSUPPORTED,
                "its subgraphs and function calls are nested too deeply; weft allows %d levels",
                MAX_NESTED_GRAPHS);
}

static bool add_extent(Extent *extent, Extent part, Error *error) {
    extent->nodes += part.nodes;
    extent->depth = (int)max_int(extent->depth, part.depth);
    return extent->nodes <= MAX_NODES ||
           FAIL(error, STATUS_UNSUPPORTED,
                "its function calls expand to more than the %d nodes that weft allows", MAX_NODES);
}

static bool measure_nodes(Measuring *measuring, Onnx__NodeProto *const *nodes, size_t count,
                          int level, Extent *extent);

static bool measure_function(Measuring *measuring, const Onnx__FunctionProto *function, int level,
                             Extent *extent) {
    Error *error = measuring->loader->error;
    const char *name = or_empty(function->name);
    const Extent *known = address_find(&measuring->functions, function);
    if (known) {
        *extent = *known;
        return known->is_complete ||
               FAIL(error, STATUS_BAD_MODEL, "the function \"%s\" calls itself", name);
    }
    if (!check_entries(function->n_opset_import, "opsets", error) ||
        !check_attributes(function->attribute_proto, function->n_attribute_proto, error))
        return FAIL_IN(error, "function \"%s\"", name);
    Extent *kept = ARENA_NEW(&measuring->loader->scratch, Extent, 1);
    if (!kept || !address_set(&measuring->functions, function, kept))
        return FAIL_MEMORY(error);
    if (!measure_nodes(measuring, function->node, function->n_node, level, extent))
        return false;
    *kept = (Extent){extent->nodes, extent->depth, .is_complete = true};
    return true;
}

/* Adds what lies one level inside a node. */
static bool add_inner(Extent *extent, Extent inner, int level, Error *error) {
    inner.depth++;
    return check_depth(level + inner.depth, error) && add_extent(extent, inner, error);
}

static bool measure_node(Measuring *measuring, const Onnx__NodeProto *node, int level,
                         Extent *extent) {
    Error *error = measuring->loader->error;
    if (!check_attributes(node->attribute, node->n_attribute, error))
        return fail_in_node_proto(error, node);
    Extent inner;
    for (size_t i = 0; i < node->n_attribute; i++) {
        const Onnx__GraphProto *graph = node->attribute[i]->g;
        if (graph && !(measure_nodes(measuring, graph->node, graph->n_node, level + 1, &inner) &&
                       add_inner(extent, inner, level, error)))
            return false;
    }
    const Onnx__FunctionProto *function;
    if (!find_function(measuring->loader, node, &function))
        return false;
    if (function && !(measure_function(measuring, function, level + 1, &inner) &&
                      add_inner(extent, inner, level, error)))
        return false;
    return add_extent(extent, (Extent){.nodes = 1}, error);
}

static bool measure_nodes(Measuring *measuring, Onnx__NodeProto *const *nodes, size_t count,
                          int level, Extent *extent) {
    *extent = (Extent){0};
    bool ok = check_depth(level, measuring->loader->error);
    for (size_t i = 0; ok && i < count; i++)
        ok = measure_node(measuring, nodes[i], level, extent);
    return ok;
}

static size_t bytes_taken(const Loader *loader) {
    return loader->scratch.size + loader->unit->arena.size;
}

bool check_limits(Loader *loader) {
    const Onnx__GraphProto *graph = loader->model->graph;
    Measuring measuring = {loader, {.arena = &loader->scratch}};
    Extent extent;
    if (!check_entries(loader->model->n_opset_import, "opsets", loader->error) ||
        !measure_nodes(&measuring, graph->node, graph->n_node, 0, &extent))
        return false;
    loader->unpacked_bytes = bytes_taken(loader);
    return true;
}

bool check_memory_with(const Loader *loader, size_t more_bytes) {
    size_t file_bytes = loader->files->main.size + loader->files->external_bytes;
    size_t limit = LOADING_BYTES + LOADING_BYTES_PER_FILE_BYTE * file_bytes;
    return bytes_taken(loader) - loader->unpacked_bytes + more_bytes <= limit ||
           FAIL(loader->error, STATUS_UNSUPPORTED,
                "the graph expands to more than the %zu MiB that weft allows a file of this size",
                limit >> 20);
}
