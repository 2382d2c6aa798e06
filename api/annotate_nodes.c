/* Gives each node of the source graph its pipeline stage and its sharding specs. */
#include "api/annotator.h"

#include "passes/taps.h"

typedef struct {
    Editor editor;
    const Annotator *annotator;
    Coverage *coverage;
    ShardedFactor batch; /* as the model declares it */
    int *stages;         /* by node; null if there is no pipeline */
    int stage_count;
    const Node **readers; /* by value: the latest that got a spec for it */
} Writer;

static int count_devices(DeviceSet devices) {
    return __builtin_popcountll(devices);
}

/* ---- Stages ---- */

/* Pins that give every node one device make a pipeline too. */
static int count_stages(const Annotator *annotator) {
    const Graph *graph = annotator->model->model->graph;
    if (annotator->compiled->stage_count > 1 || annotator->compiler->strategy.pin_count == 0)
        return annotator->compiled->stage_count;
    DeviceSet all = 0;
    for (int n = 0; n < graph->node_count; n++) {
        if (count_devices(annotator->nodes[n].devices) > 1)
            return 1;
        all |= annotator->nodes[n].devices;
    }
    return count_devices(all) > 1 ? annotator->compiler->passes.device_count : 1;
}

/* Whether the node was folded into a later one, as a DequantizeLinear is into its layers. */
static bool is_folded_forward(const Annotator *annotator, const Whereabouts *place) {
    const Whereabouts *leader = owner_of(annotator, principal_origin(place->heaviest->origins));
    return leader && leader->source->id > place->source->id;
}

/* What has no place of its own must not come after any of its readers. */
static void advance_shared_nodes(Writer *writer) {
    const Graph *graph = writer->editor.old;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const Node *reader = graph->nodes[n];
        for (int i = 0; i < reader->input_count; i++) {
            if (!reader->inputs[i])
                continue;
            int maker = reader->inputs[i]->node->id;
            const Whereabouts *place = &writer->annotator->nodes[maker];
            if (!place->heaviest || is_folded_forward(writer->annotator, place))
                writer->stages[maker] = (int)min_int(writer->stages[maker], writer->stages[n]);
        }
    }
}

static void find_stages(Writer *writer) {
    const Graph *graph = writer->editor.old;
    int count = writer->stage_count = count_stages(writer->annotator);
    writer->stages = count > 1 ? EDITOR_SCRATCH(&writer->editor, int, graph->node_count) : NULL;
    if (!writer->stages)
        return;
    DeviceSet used = 0;
    for (int n = 0; n < graph->node_count; n++) {
        const Node *heaviest = writer->annotator->nodes[n].heaviest;
        writer->stages[n] = heaviest ? heaviest->device % count : NO_STAGE;
        used |= heaviest ? only_device(writer->stages[n]) : 0;
    }
    infer_stages(graph, writer->stages);
    advance_shared_nodes(writer);
    writer->coverage->stages = count_devices(used);
}

/* ---- Sharding specs ---- */

static ShardedFactor declared_batch(const Annotator *annotator) {
    const Model *model = annotator->model->model;
    for (int i = 0; i < model->input_count; i++) {
        const Port *port = &model->inputs[i];
        int axis = annotator->batch_axes[i];
        if (axis != NO_AXIS && axis < port->rank)
            return (ShardedFactor){port->dim[axis],
                                   *port->dim_name[axis] ? port->dim_name[axis] : NULL};
    }
    return (ShardedFactor){-1};
}

static const ShardedAxis *describe_axis(Writer *writer, Cut cut, int shards) {
    ShardedAxis *axis = EDITOR_NEW(&writer->editor, ShardedAxis, 1);
    ShardedFactor *factors = EDITOR_NEW(&writer->editor, ShardedFactor, 3);
    if (!factors)
        return NULL;
    int count = 0;
    if (cut.outer > 1)
        factors[count++] = (ShardedFactor){cut.outer, .shards = 1};
    factors[count] = cut.of_batch ? writer->batch : (ShardedFactor){-1};
    factors[count++].shards = shards;
    if (cut.inner > 1)
        factors[count++] = (ShardedFactor){cut.inner, .shards = 1};
    *axis = (ShardedAxis){cut.axis, factors, count};
    writer->coverage->has_uneven_shards |=
        cut.of_batch && writer->annotator->compiled->graph->samples % shards != 0;
    return axis;
}

static void describe_cut(Writer *writer, Cut cut, DeviceSet devices, ShardingSpec *spec) {
    int count = count_devices(devices);
    bool is_cut = cut.kind == CUT_RANGES && count > 1;
    int64_t *numbers = EDITOR_NEW(&writer->editor, int64_t, count);
    DeviceGroup *holders = EDITOR_NEW(&writer->editor, DeviceGroup, is_cut ? count : 1);
    if (!holders)
        return;
    for (int i = 0; i < count; i++, devices &= devices - 1)
        numbers[i] = __builtin_ctzll(devices);
    spec->holders = holders;
    spec->holder_count = is_cut ? count : 1;
    for (int i = 0; i < spec->holder_count; i++)
        holders[i] = (DeviceGroup){&numbers[i], is_cut ? 1 : count};
    spec->axes = is_cut ? describe_axis(writer, cut, count) : NULL;
    spec->axis_count = is_cut;
}

static bool has_cut(const Whereabouts *place, int kind) {
    for (int i = 0; i < place->source->input_count + place->source->output_count; i++)
        if ((int)place->cuts[i].kind == kind)
            return true;
    return false;
}

typedef enum { FORM_NONE, FORM_WHOLE, FORM_CUT, FORM_IRREGULAR } Form;

/* A node that has no work, such as a transpose that has cancelled, passes its shards on. */
static Form form_of(const Annotator *annotator, const Whereabouts *place) {
    const Node *source = place->source;
    bool gives_ranges =
        source->output_count > 0 && place->cuts[source->input_count].kind == CUT_RANGES;
    if (!place->devices || (!place->heaviest && !gives_ranges))
        return FORM_NONE;
    StateKind state = place->heaviest ? place->heaviest->state : STATE_SPLIT;
    bool is_whole = state == STATE_REPLICATED && !annotator->compiled->rounds;
    if (count_devices(place->devices) == 1 || is_whole)
        return FORM_WHOLE;
    bool is_regular = has_cut(place, CUT_RANGES) && !has_cut(place, CUT_IRREGULAR);
    return is_regular && state != STATE_LOCAL ? FORM_CUT : FORM_IRREGULAR;
}

static bool repeats_input(Writer *writer, const Node *node, const Value *input) {
    bool repeats = writer->readers[input->id] == node;
    writer->readers[input->id] = node;
    return repeats;
}

static void add_specs(Writer *writer, const Whereabouts *place, Form form, Annotation *annotation) {
    const Node *node = place->source;
    int count = node->input_count + node->output_count;
    int own_inputs = node->input_count - node->attrs.source->capture_count;
    ShardingSpec *specs = EDITOR_NEW(&writer->editor, ShardingSpec, count);
    annotation->specs = specs;
    for (int i = 0; specs && i < count; i++) {
        bool is_output = i >= node->input_count;
        const Value *value = is_output ? &node->outputs[i - node->input_count] : node->inputs[i];
        Cut cut = form == FORM_WHOLE ? (Cut){CUT_WHOLE} : place->cuts[i];
        if (!value || !is_tappable(value) || cut.kind == CUT_UNKNOWN ||
            (!is_output && (i >= own_inputs || repeats_input(writer, node, value))))
            continue;
        ShardingSpec *spec = &specs[annotation->spec_count++];
        *spec = (ShardingSpec){is_output, is_output ? i - node->input_count : i};
        describe_cut(writer, cut, place->devices, spec);
    }
}

/* ---- Nodes ---- */

static void annotate_node(Writer *writer, const Node *node, Annotation annotation) {
    const Whereabouts *place = &writer->annotator->nodes[node->id];
    Coverage *coverage = writer->coverage;
    bool is_elsewhere = writer->stages && place->devices &&
                        __builtin_ctzll(place->devices) % writer->stage_count != annotation.stage;
    Form form = is_elsewhere ? FORM_NONE : form_of(writer->annotator, place);
    coverage->without_work += form == FORM_NONE;
    if (form == FORM_WHOLE || form == FORM_CUT)
        add_specs(writer, place, form, &annotation);
    if (form == FORM_IRREGULAR && coverage->irregular++ == 0)
        coverage->first_irregular = node->attrs.source;
    coverage->nodes++;
    coverage->with_specs += annotation.spec_count > 0;

    const SourceNode *old = node->attrs.source;
    SourceNode *source = EDITOR_NEW(&writer->editor, SourceNode, 1);
    Annotation *all = EDITOR_NEW(&writer->editor, Annotation, old->annotation_count + 1);
    Node *copy = editor_copy(&writer->editor, node);
    if (!copy || (annotation.stage == NO_STAGE && annotation.spec_count == 0))
        return;
    *source = *old;
    for (int i = 0; i < old->annotation_count; i++)
        all[i] = old->annotations[i];
    all[source->annotation_count++] = annotation;
    source->annotations = all;
    copy->attrs.source = source;
    copy->origins = editor_origins(&writer->editor, source);
}

Graph *annotate_nodes(const Annotator *annotator, const Configuration *configuration,
                      Coverage *coverage, Unit *unit, Error *error) {
    const Graph *graph = annotator->model->model->graph;
    Writer writer = {
        .annotator = annotator, .coverage = coverage, .batch = declared_batch(annotator)};
    Editor *editor = &writer.editor;
    editor_start(editor, graph, unit, error);
    editor->keeps_dead_code = true;
    writer.readers = EDITOR_SCRATCH(editor, const Node *, graph->value_count);
    find_stages(&writer);
    for (int n = 0; n < graph->node_count && !editor->failed; n++) {
        int stage = writer.stages ? writer.stages[n] : NO_STAGE;
        if (graph->nodes[n]->op == OP_SOURCE)
            annotate_node(&writer, graph->nodes[n], (Annotation){configuration, stage});
        else
            editor_copy(editor, graph->nodes[n]);
    }
    return editor_finish(editor, NULL, 0);
}
