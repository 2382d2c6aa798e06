/* Rewrites the nodes whose form or meaning ONNX has changed between their opset and a later one.
 * The table reaches to opset 19, the latest that quantization asks for. */
#include "graph/annotation.h"
#include "passes/quantize.h"

#include <stdio.h>
#include <string.h>

enum { MAX_INPUTS = 5, SPARE_ATTRIBUTES = 3 };

/* A node on its way up. */
typedef struct {
    Editor *editor;
    const Node *node;
    int opset; /* its goal */
    SourceNode source;
    Attribute *attributes;
    Value **inputs;
    int input_count;
    Value *shape; /* to restore after a flattened softmax; or null */
} Draft;

typedef struct Change {
    const char *op_type; /* null: any */
    int opset;
    void (*apply)(Draft *draft, const struct Change *change);
    const char *attribute;
    int input;
} Change;

/* Removes the attribute. Its name is null if there was none. */
static Attribute take_attribute(Draft *draft, const char *name) {
    Attribute taken = {0};
    int count = 0;
    for (int i = 0; i < draft->source.attribute_count; i++) {
        if (strcmp(draft->attributes[i].name, name) == 0)
            taken = draft->attributes[i];
        else
            draft->attributes[count++] = draft->attributes[i];
    }
    draft->source.attribute_count = count;
    return taken;
}

static void set_attribute(Draft *draft, Attribute attribute) {
    take_attribute(draft, attribute.name);
    draft->attributes[draft->source.attribute_count++] = attribute;
}

static void set_input(Draft *draft, int index, Value *value) {
    draft->inputs[index] = value;
    draft->input_count = (int)max_int(draft->input_count, index + 1);
}

static const char *name_after(Draft *draft, const char *word) {
    char suffix[32];
    (void)snprintf(suffix, sizeof suffix, "_%s", word);
    return editor_name(draft->editor, draft->source.name, suffix);
}

static void refuse(Draft *draft, const Change *change) {
    Editor *editor = draft->editor;
    if (editor->failed)
        return;
    error_set(editor->error, STATUS_UNSUPPORTED,
              "weft cannot bring this form of the operator from opset %d to %d; export the model "
              "with a later opset",
              draft->source.opset, change->opset);
    editor->failed = !fail_at_node(editor->error, draft->node);
}

static void drop(Draft *draft, const Change *change) {
    take_attribute(draft, change->attribute);
}

/* A list becomes a vector. One integer becomes a vector too, and one float a scalar like the data.
 */
static void move_to_input(Draft *draft, const Change *change) {
    Editor *editor = draft->editor;
    Attribute moved = take_attribute(draft, change->attribute);
    bool is_integer = moved.kind == ATTRIBUTE_INT || moved.kind == ATTRIBUTE_INTS;
    if (!moved.name ||
        (!is_integer && moved.kind != ATTRIBUTE_FLOAT && moved.kind != ATTRIBUTE_FLOATS))
        return;
    Tensor tensor = {is_integer ? DTYPE_I64 : DTYPE_F32, SHAPE(moved.count)};
    DType data_type = draft->inputs[0] ? draft->inputs[0]->type.dtype : DTYPE_NONE;
    if (moved.kind == ATTRIBUTE_FLOAT)
        tensor = (Tensor){data_type ? data_type : DTYPE_F32};
    tensor.data = EDITOR_NEW(editor, char, tensor_bytes(&tensor));
    for (int i = 0; tensor.data && i < moved.count; i++) {
        if (is_integer)
            element_set(DTYPE_I64, tensor.data, i, (Number){.integer = moved.ints[i]});
        else
            element_set_real(tensor.dtype, tensor.data, i, moved.floats[i]);
    }
    const char *name = name_after(draft, change->attribute);
    set_input(draft, change->input, editor_parameter(editor, name, tensor));
}

/* Without an axis, the old broadcasting is NumPy's. */
static void broadcast_by_shape(Draft *draft, const Change *change) {
    if (take_attribute(draft, "broadcast").name && take_attribute(draft, "axis").name)
        refuse(draft, change);
}

static void keep_one_output(Draft *draft, const Change *change) {
    if (draft->node->output_count > 1 || source_int(draft->node, "spatial", 1) != 1)
        refuse(draft, change);
    take_attribute(draft, "spatial");
}

static void rename_operator(Draft *draft, const Change *change) {
    draft->source.op_type = change->attribute;
}

static Value *add_helper(Draft *draft, const char *op_type, const Attribute *attributes,
                         int attribute_count, Value *const *inputs, int input_count) {
    const char *name = name_after(draft, op_type);
    SourceNode source = {name, op_type, "", draft->opset, attribute_count, attributes};
    return editor_operator(draft->editor, source, name, inputs, input_count);
}

static bool may_shrink(const Value *scales) {
    const Tensor *tensor = source_constant(scales);
    const SourceNode *source =
        source_is(scales->node, "Constant") ? scales->node->attrs.source : NULL;
    if (source && source->attribute_count == 1 && source->attributes->kind == ATTRIBUTE_TENSOR)
        tensor = &source->attributes->tensor->tensor;
    if (!tensor || !tensor->data)
        return true;
    for (int64_t i = 0; i < shape_elements(&tensor->shape); i++)
        if (element_real(tensor->dtype, tensor->data, i) < 1)
            return true;
    return false;
}

/* The old nearest mode rounds up along the axes that shrink, so those get a Resize of their own. */
static void state_old_coordinates(Draft *draft, const Change *change) {
    static const char *const asymmetric = "asymmetric", *const up = "ceil", *const down = "floor";
    static const float one = 1;
    static const Attribute shrinking[] = {
        {"coordinate_transformation_mode", ATTRIBUTE_STRING, 1, .strings = &asymmetric},
        {"nearest_mode", ATTRIBUTE_STRING, 1, .strings = &up}};
    (void)change;
    Value *scales = draft->inputs[1];
    if (scales && source_is(draft->node, "Resize") && may_shrink(scales) &&
        strcmp(source_string(draft->node, "mode", "nearest"), "nearest") == 0) {
        Value *bounds[] = {scales, editor_parameter(draft->editor, name_after(draft, "one"),
                                                    (Tensor){DTYPE_F32, .data = (void *)&one})};
        Value *inputs[] = {draft->inputs[0], NULL, add_helper(draft, "Min", NULL, 0, bounds, 2)};
        draft->inputs[0] = add_helper(draft, "Resize", shrinking, COUNT_OF(shrinking), inputs, 3);
        scales = add_helper(draft, "Max", NULL, 0, bounds, 2);
    }
    set_input(draft, 2, scales);
    draft->inputs[1] = NULL;
    set_attribute(draft, shrinking[0]);
    set_attribute(draft, (Attribute){"nearest_mode", ATTRIBUTE_STRING, 1, .strings = &down});
}

/* An empty tensor used to stand for them. */
static void omit_unused_scales(Draft *draft, const Change *change) {
    (void)change;
    if (draft->inputs[3])
        draft->inputs[2] = NULL;
}

static void state_old_corners(Draft *draft, const Change *change) {
    static const char *const mode = "output_half_pixel";
    (void)change;
    set_attribute(draft, (Attribute){"coordinate_transformation_mode", ATTRIBUTE_STRING, 1,
                                     .strings = &mode});
}

static void count_outputs(Draft *draft, const Change *change) {
    (void)change;
    if (!draft->inputs[1])
        set_attribute(
            draft, editor_int_attribute(draft->editor, "num_outputs", draft->node->output_count));
}

/* It used to work on all the axes from `axis` on together. */
static void flatten_softmax(Draft *draft, const Change *change) {
    (void)change;
    int64_t axis = source_int(draft->node, "axis", 1);
    const Type *type = &draft->inputs[0]->type;
    Attribute stated = editor_int_attribute(draft->editor, "axis", axis);
    if (axis != -1 && !(type->dtype && axis == type->shape.rank - 1)) {
        draft->shape = add_helper(draft, "Shape", NULL, 0, draft->inputs, 1);
        draft->inputs[0] = add_helper(draft, "Flatten", &stated, 1, draft->inputs, 1);
        stated = editor_int_attribute(draft->editor, "axis", 1);
    }
    set_attribute(draft, stated);
}

#define MOVE(op_type, opset, attribute, input) \
    { op_type, opset, move_to_input, attribute, input }

/* By rising opset. */
static const Change changes[] = {
    MOVE("Reshape", 5, "shape", 1),
    {NULL, 6, drop, "consumed_inputs"},
    {NULL, 7, broadcast_by_shape},
    {NULL, 7, drop, "is_test"},
    {NULL, 7, drop, "output_sequence"},
    {"BatchNormalization", 9, keep_one_output},
    {"Scan", 9, refuse},
    MOVE("Upsample", 9, "scales", 1),
    {"Upsample", 10, rename_operator, "Resize"},
    MOVE("Slice", 10, "starts", 1),
    MOVE("Slice", 10, "ends", 2),
    MOVE("Slice", 10, "axes", 3),
    MOVE("TopK", 10, "k", 1),
    MOVE("Clip", 11, "min", 1),
    MOVE("Clip", 11, "max", 2),
    MOVE("Pad", 11, "pads", 1),
    MOVE("Pad", 11, "value", 2),
    {"Resize", 11, state_old_coordinates},
    {"Scatter", 11, rename_operator, "ScatterElements"},
    {"Dropout", 12, drop, "ratio"},
    {"Hardmax", 13, flatten_softmax},
    {"LogSoftmax", 13, flatten_softmax},
    {"Softmax", 13, flatten_softmax},
    {"Resize", 13, omit_unused_scales},
    MOVE("ReduceSum", 13, "axes", 1),
    MOVE("Split", 13, "split", 1),
    MOVE("Squeeze", 13, "axes", 1),
    MOVE("Unsqueeze", 13, "axes", 1),
    {"BatchNormalization", 14, keep_one_output},
    {"RoiAlign", 16, state_old_corners},
    MOVE("ReduceL1", 18, "axes", 1),
    MOVE("ReduceL2", 18, "axes", 1),
    MOVE("ReduceLogSum", 18, "axes", 1),
    MOVE("ReduceLogSumExp", 18, "axes", 1),
    MOVE("ReduceMax", 18, "axes", 1),
    MOVE("ReduceMean", 18, "axes", 1),
    MOVE("ReduceMin", 18, "axes", 1),
    MOVE("ReduceProd", 18, "axes", 1),
    MOVE("ReduceSumSquare", 18, "axes", 1),
    {"Split", 18, count_outputs},
};

static Graph *upgrade_graph(const Graph *graph, int opset, const Editor *outer, Unit *unit,
                            Error *error);

static void apply_changes(Draft *draft) {
    int from = draft->source.opset, opset = draft->opset;
    for (const Change *change = changes; change < changes + COUNT_OF(changes); change++) {
        if (draft->editor->failed || change->opset <= from || change->opset > opset ||
            (change->op_type && strcmp(change->op_type, draft->source.op_type) != 0))
            continue;
        if (change->op_type && !draft->inputs[0])
            refuse(draft, change);
        else
            change->apply(draft, change);
    }
    draft->source.opset = opset;
}

/* Sharding specs name operands by position, and speak of their axes. */
static void keep_only_stages(Draft *draft) {
    SourceNode *source = &draft->source;
    Annotation *kept = EDITOR_NEW(draft->editor, Annotation, source->annotation_count);
    for (int i = 0; kept && i < source->annotation_count; i++)
        kept[i] = (Annotation){source->annotations[i].configuration, source->annotations[i].stage};
    source->annotations = kept;
}

static bool has_other_operands(const Draft *draft) {
    for (int i = 0; i < draft->node->input_count; i++) {
        const Value *old = draft->node->inputs[i];
        if (old && draft->inputs[i] != draft->editor->values[old->id])
            return true;
    }
    return false;
}

static void finish_draft(Draft *draft) {
    Editor *editor = draft->editor;
    if (has_other_operands(draft))
        keep_only_stages(draft);
    SourceNode *source = EDITOR_NEW(editor, SourceNode, 1);
    Node *made = editor_copy_onto(editor, draft->node, draft->inputs, draft->input_count);
    if (!made)
        return;
    *source = draft->source;
    made->attrs.source = source;
    if (!draft->shape)
        return;
    const Value *old = draft->node->outputs;
    const char *name = made->outputs->name = name_after(draft, "flat");
    SourceNode reshape = {name_after(draft, "Reshape"), "Reshape", "", source->opset};
    if (name)
        editor->values[old->id] = editor_operator(editor, reshape, old->name,
                                                  (Value *[]){made->outputs, draft->shape}, 2);
}

static void upgrade_node(Editor *editor, const Node *node, int opset) {
    Draft draft = {editor, node, opset, *node->attrs.source, .input_count = node->input_count};
    int count = draft.source.attribute_count;
    draft.attributes = EDITOR_NEW(editor, Attribute, count + SPARE_ATTRIBUTES);
    draft.inputs = EDITOR_SCRATCH(editor, Value *, node->input_count + MAX_INPUTS);
    Value *const *inputs = editor_inputs(editor, node);
    if (editor->failed)
        return;
    memcpy((void *)draft.inputs, (const void *)inputs, (size_t)node->input_count * sizeof(Value *));
    for (int i = 0; i < count && !editor->failed; i++) {
        Attribute *attribute = &draft.attributes[i];
        *attribute = draft.source.attributes[i];
        if (attribute->kind != ATTRIBUTE_GRAPH)
            continue;
        attribute->graph =
            upgrade_graph(attribute->graph, opset, editor, editor->graph->unit, editor->error);
        editor->failed = !attribute->graph;
    }
    draft.source.attributes = draft.attributes;
    if (!*draft.source.domain && draft.source.opset < opset)
        apply_changes(&draft);
    finish_draft(&draft);
}

static Graph *upgrade_graph(const Graph *graph, int opset, const Editor *outer, Unit *unit,
                            Error *error) {
    Editor editor;
    editor_start(&editor, graph, unit, error);
    editor.outer = outer;
    for (int n = 0; n < graph->node_count && !editor.failed; n++) {
        if (graph->nodes[n]->op == OP_SOURCE)
            upgrade_node(&editor, graph->nodes[n], opset);
        else
            editor_copy(&editor, graph->nodes[n]);
    }
    return editor_finish(&editor, NULL, 0);
}

Graph *upgrade_opset(const Graph *graph, Unit *unit, Error *error) {
    int opset = 0;
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->op == OP_SOURCE && !*graph->nodes[n]->attrs.source->domain)
            opset = (int)max_int(opset, graph->nodes[n]->attrs.source->opset);
    return upgrade_graph(graph, opset, NULL, unit, error);
}
