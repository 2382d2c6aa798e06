#include "tools/weft/inspect/drawing.h"

#include "tools/weft/memory.h"

#include <stdlib.h>

/* Where a tensor comes from. */
typedef struct {
    int box; /* or NO_BOX */
    const json_t *tensor;
} Source;

/* One graph that is being drawn. */
typedef struct {
    Drawing *drawing;
    bool with_weights;
    const json_t *graph;
    const char *prefix;
    Source *sources; /* by the tensors' ids */
} Scope;

/* Doubles an array whenever its count reaches a power of two. */
static void *with_room(void *items, int count, size_t size) {
    return count & (count - 1) ? items : reallocate(items, count > 0 ? 2 * (size_t)count : 1, size);
}

static int add_box(const Scope *scope, BoxKind kind, const json_t *item, size_t number) {
    Drawing *drawing = scope->drawing;
    drawing->boxes = with_room(drawing->boxes, drawing->box_count, sizeof(Box));
    drawing->boxes[drawing->box_count] =
        (Box){kind, item, number, format_text("%s%c%zu", scope->prefix, kind, number)};
    return drawing->box_count++;
}

static void add_edge(Drawing *drawing, Source source, int to) {
    if (source.box == NO_BOX)
        return;
    for (int i = drawing->edge_count - 1; i >= 0 && drawing->edges[i].to == to; i--)
        if (drawing->edges[i].from == source.box)
            return;
    drawing->edges = with_room(drawing->edges, drawing->edge_count, sizeof(Edge));
    drawing->edges[drawing->edge_count++] = (Edge){source.box, to, source.tensor};
}

/* Of an entry in a list of ids, which is null for an absent input. */
static Source source_at(const Scope *scope, const json_t *ids, size_t index) {
    const json_t *id = json_array_get(ids, index);
    return json_is_integer(id) ? scope->sources[json_integer_value(id)] : (Source){NO_BOX};
}

static Source *list_sources(const json_t *tensors) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(tensors); i++)
        if (member_number(json_array_get(tensors, i), "id") >= (double)count)
            count = (size_t)member_number(json_array_get(tensors, i), "id") + 1;
    Source *sources = allocate(count + 1, sizeof *sources);
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *tensor = json_array_get(tensors, i);
        sources[(size_t)member_number(tensor, "id")] = (Source){NO_BOX, tensor};
    }
    return sources;
}

static bool only_prepares_weights(const Scope *scope, const json_t *node) {
    const json_t *inputs = member(node, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++)
        if (source_at(scope, inputs, i).box != NO_BOX)
            return false;
    return member_flag(source_at(scope, member(node, "outputs"), 0).tensor, "frozen") &&
           !member(node, "subgraphs");
}

static void draw_graph(Scope *scope, const Scope *outer, const json_t *owner);

/* Gives an array of where the results of all the node's subgraphs come from. */
static Source *draw_subgraphs(const Scope *outer, const json_t *node, int *count) {
    const json_t *subgraphs = member(node, "subgraphs");
    Source *results = NULL;
    for (size_t i = 0; i < json_array_size(subgraphs); i++) {
        char *prefix = format_text("%sn%.0f.%zu/", outer->prefix, member_number(node, "id"), i);
        Scope scope = {outer->drawing, outer->with_weights, json_array_get(subgraphs, i), prefix};
        draw_graph(&scope, outer, node);
        const json_t *ids = member(scope.graph, "results");
        for (size_t j = 0; j < json_array_size(ids); j++) {
            results = with_room(results, *count, sizeof *results);
            results[(*count)++] = source_at(&scope, ids, j);
        }
        free(scope.sources);
        free(prefix);
    }
    return results;
}

/* What a subgraph captures leads straight to its readers there, and its results to the node. */
static void draw_node(const Scope *scope, const json_t *node) {
    if (!scope->with_weights && only_prepares_weights(scope, node))
        return;
    int result_count = 0;
    Source *results = draw_subgraphs(scope, node, &result_count);
    int box = add_box(scope, BOX_NODE, node, (size_t)member_number(node, "id"));
    const json_t *inputs = member(node, "inputs"), *outputs = member(node, "outputs");
    size_t captures = (size_t)member_number(node, "captures");
    for (size_t i = 0; i + captures < json_array_size(inputs); i++)
        add_edge(scope->drawing, source_at(scope, inputs, i), box);
    for (int i = 0; i < result_count; i++)
        add_edge(scope->drawing, results[i], box);
    for (size_t i = 0; i < json_array_size(outputs); i++)
        scope->sources[json_integer_value(json_array_get(outputs, i))].box = box;
    free(results);
}

static void draw_arguments(const Scope *scope, const Scope *outer, const json_t *owner) {
    const json_t *arguments = member(scope->graph, "arguments"), *given = member(owner, "inputs");
    size_t count = json_array_size(arguments), captures = (size_t)member_number(owner, "captures");
    for (size_t i = 0; i < count; i++) {
        size_t id = (size_t)json_integer_value(json_array_get(arguments, i)), back = count - i;
        Source *source = &scope->sources[id];
        source->box = outer && back <= captures
                          ? source_at(outer, given, json_array_size(given) - back).box
                          : add_box(scope, BOX_INPUT, source->tensor, id);
    }
}

static void draw_graph(Scope *scope, const Scope *outer, const json_t *owner) {
    Drawing *drawing = scope->drawing;
    drawing->groups = with_room(drawing->groups, drawing->group_count, sizeof(Group));
    int group = drawing->group_count++;
    drawing->groups[group] = (Group){member_text(scope->graph, "name"), drawing->box_count};
    scope->sources = list_sources(member(scope->graph, "tensors"));
    draw_arguments(scope, outer, owner);
    const json_t *nodes = member(scope->graph, "nodes"), *results = member(scope->graph, "results");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        draw_node(scope, json_array_get(nodes, i));
    for (size_t i = 0; !outer && i < json_array_size(results); i++) {
        Source source = source_at(scope, results, i);
        add_edge(drawing, source, add_box(scope, BOX_OUTPUT, source.tensor, i));
    }
    drawing->groups[group].end = drawing->box_count;
}

Drawing draw_stage(const json_t *stage, bool with_weights) {
    Drawing drawing = {0};
    Scope scope = {&drawing, with_weights, stage, ""};
    draw_graph(&scope, NULL, NULL);
    free(scope.sources);
    return drawing;
}

/* Gives the first group that is not within this one. */
static int visit_group(const Drawing *drawing, int group, const BoxVisitor *visitor) {
    const Group *own = &drawing->groups[group];
    int next = group + 1;
    for (int box = own->first; box < own->end;) {
        const Group *inner = next < drawing->group_count ? &drawing->groups[next] : NULL;
        if (!inner || inner->first > box) {
            visitor->visit(visitor->context, box++);
            continue;
        }
        visitor->enter(visitor->context, inner);
        next = visit_group(drawing, next, visitor);
        visitor->leave(visitor->context, inner);
        box = inner->end;
    }
    return next;
}

void visit_boxes(const Drawing *drawing, const BoxVisitor *visitor) {
    visit_group(drawing, 0, visitor);
}

void drawing_free(Drawing *drawing) {
    for (int i = 0; i < drawing->box_count; i++)
        free(drawing->boxes[i].key);
    free(drawing->boxes);
    free(drawing->edges);
    free(drawing->groups);
}
