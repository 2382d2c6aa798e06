/* Mutations of how the nodes are joined. */
#include "tests/fuzz/mutate.h"

#include <string.h>
#include <weft.h>

static char *new_name(Mutator *m) {
    return arena_format(&m->arena, "v%zx", draw(m, 1 << 24));
}

/* One that is defined before the node at `position`, most often just before; or "". */
static char *draw_value(Mutator *m, const Onnx__GraphProto *graph, size_t position) {
    size_t index = draw(m, graph->n_input + graph->n_initializer + position);
    if (position > 0 && draw(m, 2))
        index = position - 1;
    char *name = NULL;
    if (index < position && graph->node[index]->n_output > 0)
        name = graph->node[index]->output[draw(m, graph->node[index]->n_output)];
    else if (index >= position && index - position < graph->n_input)
        name = graph->input[index - position]->name;
    else if (index >= position && graph->n_initializer > 0)
        name = graph->initializer[index - position - graph->n_input]->name;
    return name ? name : "";
}

static void add_output(Mutator *m, Onnx__GraphProto *graph, char *name) {
    Onnx__ValueInfoProto *output = NEW_MESSAGE(m, value_info_proto);
    output->name = name;
    APPEND(m, graph, output, output);
}

void rewire_input(Mutator *m) {
    Onnx__GraphProto *graph = DRAW_MESSAGE(m, &m->own, graph_proto);
    if (graph->n_node == 0)
        return;
    size_t position = draw(m, graph->n_node);
    Onnx__NodeProto *node = graph->node[position];
    size_t index = draw(m, node->n_input + 1);
    char *name = draw(m, 8) ? draw_value(m, graph, position) : "";
    if (index < node->n_input)
        node->input[index] = name;
    else if (draw(m, 2))
        APPEND(m, node, input, name);
    else
        APPEND(m, node, output, draw(m, 2) ? new_name(m) : "");
}

/* One of weft's own list, such as "Relu" or "com.microsoft.Gelu". */
static void draw_operator(Mutator *m, Onnx__NodeProto *node) {
    static char *list;
    if (!list && weft_operators(&list) != WEFT_OK)
        return;
    const char *comma = strstr(list + draw(m, strcspn(list, "|")), ", ");
    comma = comma && comma < strchr(list, '|') ? comma : strstr(list, ", ");
    int length = (int)strcspn(comma + 2, ", \n");
    char *name = arena_format(&m->arena, "%.*s", length, comma + 2), *dot = strrchr(name, '.');
    node->op_type = dot ? dot + 1 : name;
    node->domain = dot ? name : NULL;
    if (dot)
        *dot = '\0';
}

void change_operator(Mutator *m) {
    Onnx__NodeProto *node = DRAW_MESSAGE(m, &m->own, node_proto);
    if (node)
        draw_operator(m, node);
}

/* Its result takes the place of a later node's input, or is an output. */
void insert_node(Mutator *m) {
    Onnx__GraphProto *graph = DRAW_MESSAGE(m, &m->own, graph_proto);
    size_t position = draw(m, graph->n_node + 1);
    Onnx__NodeProto *node = NEW_MESSAGE(m, node_proto);
    draw_operator(m, node);
    APPEND(m, node, output, new_name(m));
    if (position < graph->n_node && graph->node[position]->n_input > 0) {
        char **read = &graph->node[position]->input[draw(m, graph->node[position]->n_input)];
        APPEND(m, node, input, *read);
        *read = node->output[0];
    } else {
        APPEND(m, node, input, draw_value(m, graph, position));
        add_output(m, graph, node->output[0]);
    }
    while (draw(m, 3) == 0)
        APPEND(m, node, input, draw_value(m, graph, position));
    list_insert(m, &graph->node, &graph->n_node, sizeof node, position, &node);
}

void expose_value(Mutator *m) {
    Onnx__GraphProto *graph = DRAW_MESSAGE(m, &m->own, graph_proto);
    char *name = draw_value(m, graph, draw(m, graph->n_node + 1));
    if (graph->n_output > 0 && draw(m, 2))
        graph->output[draw(m, graph->n_output)]->name = name;
    else
        add_output(m, graph, name);
}

/* ---- Joining two models ---- */

typedef struct {
    const char *prefix, *joint; /* the donor's value `joint` becomes `host` */
    char *host;
} Renaming;

static void rename_value(Mutator *m, const Renaming *renaming, char **name) {
    if (*name && renaming->joint && strcmp(*name, renaming->joint) == 0)
        *name = renaming->host;
    else if (*name && **name)
        *name = arena_format(&m->arena, "%s%s", renaming->prefix, *name);
}

static void rename_graph(Mutator *m, const Renaming *renaming, Onnx__GraphProto *graph) {
    for (size_t i = 0; i < graph->n_input; i++)
        rename_value(m, renaming, &graph->input[i]->name);
    for (size_t i = 0; i < graph->n_output; i++)
        rename_value(m, renaming, &graph->output[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++)
        rename_value(m, renaming, &graph->initializer[i]->name);
    for (size_t n = 0; n < graph->n_node; n++) {
        Onnx__NodeProto *node = graph->node[n];
        for (size_t i = 0; i < node->n_input; i++)
            rename_value(m, renaming, &node->input[i]);
        for (size_t i = 0; i < node->n_output; i++)
            rename_value(m, renaming, &node->output[i]);
        for (size_t i = 0; i < node->n_attribute; i++)
            if (node->attribute[i]->g)
                rename_graph(m, renaming, node->attribute[i]->g);
    }
}

/* One of the donor's inputs becomes a value of this model. */
void graft_donor(Mutator *m) {
    Onnx__GraphProto *graph =
        draw(m, 2) ? m->own.model->graph : DRAW_MESSAGE(m, &m->own, graph_proto);
    Onnx__GraphProto *main = m->own.model->graph, *donor = m->donor.model->graph;
    size_t joint = draw(m, 2) ? 0 : draw(m, donor->n_input);
    Renaming renaming = {arena_format(&m->arena, "%zx", draw(m, 1 << 12)),
                         donor->n_input ? donor->input[joint]->name : NULL,
                         draw_value(m, graph, graph->n_node)};
    rename_graph(m, &renaming, donor);
    for (size_t i = 0; i < donor->n_input; i++)
        if (i != joint)
            APPEND(m, main, input, donor->input[i]);
    for (size_t i = 0; i < donor->n_initializer; i++)
        APPEND(m, graph, initializer, donor->initializer[i]);
    for (size_t i = 0; i < donor->n_node; i++)
        APPEND(m, graph, node, donor->node[i]);
    /* A subgraph must keep its number of outputs. */
    graph->n_output -= graph->n_output > 0 && (graph != main || draw(m, 4));
    for (size_t i = 0; i < donor->n_output && (i == 0 || graph == main); i++)
        APPEND(m, graph, output, donor->output[i]);
    if (draw(m, 2)) {
        m->own.model->opset_import = m->donor.model->opset_import;
        m->own.model->n_opset_import = m->donor.model->n_opset_import;
    }
}

/* ---- Between inputs and initializers ---- */

/* It is a scalar until the caller adds to the shape that this gives. */
static Onnx__TensorShapeProto *add_input(Mutator *m, Onnx__GraphProto *graph, char *name,
                                         int32_t element_type) {
    Onnx__TypeProto__Tensor *type = NEW_MESSAGE(m, type_proto__tensor);
    type->has_elem_type = true;
    type->elem_type = element_type;
    type->shape = NEW_MESSAGE(m, tensor_shape_proto);
    Onnx__ValueInfoProto *input = NEW_MESSAGE(m, value_info_proto);
    input->name = name;
    input->type = NEW_MESSAGE(m, type_proto);
    input->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    input->type->tensor_type = type;
    APPEND(m, graph, input, input);
    return type->shape;
}

void freeze_input(Mutator *m) {
    Onnx__GraphProto *graph = m->own.model->graph;
    size_t index = draw(m, graph->n_input);
    const Onnx__TypeProto *type = graph->n_input ? graph->input[index]->type : NULL;
    if (!type || type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return;
    Onnx__TensorProto *tensor = NEW_MESSAGE(m, tensor_proto);
    tensor->name = graph->input[index]->name;
    tensor->has_data_type = true;
    tensor->data_type = type->tensor_type->elem_type;
    const Onnx__TensorShapeProto *shape = type->tensor_type->shape;
    for (size_t axis = 0; shape && axis < shape->n_dim; axis++) {
        bool is_fixed =
            shape->dim[axis]->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        int64_t length = is_fixed ? shape->dim[axis]->dim_value : 2;
        list_insert(m, &tensor->dims, &tensor->n_dims, sizeof length, axis, &length);
    }
    refill_tensor(m, tensor);
    APPEND(m, graph, initializer, tensor);
    list_remove(m, &graph->input, &graph->n_input, sizeof(void *), index);
}

void thaw_initializer(Mutator *m) {
    Onnx__GraphProto *graph = m->own.model->graph;
    if (graph->n_initializer == 0)
        return;
    size_t index = draw(m, graph->n_initializer);
    const Onnx__TensorProto *tensor = graph->initializer[index];
    Onnx__TensorShapeProto *shape = add_input(m, graph, tensor->name, tensor->data_type);
    for (size_t axis = 0; axis < tensor->n_dims; axis++) {
        Onnx__TensorShapeProto__Dimension *dim = NEW_MESSAGE(m, tensor_shape_proto__dimension);
        dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        dim->dim_value = tensor->dims[axis];
        APPEND(m, shape, dim, dim);
    }
    list_remove(m, &graph->initializer, &graph->n_initializer, sizeof(void *), index);
}

/* ---- Into subgraphs ---- */

static Onnx__GraphProto *add_subgraph(Mutator *m, Onnx__NodeProto *owner, char *name) {
    Onnx__AttributeProto *attribute = NEW_MESSAGE(m, attribute_proto);
    attribute->name = name;
    attribute->has_type = true;
    attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH;
    attribute->g = NEW_MESSAGE(m, graph_proto);
    APPEND(m, owner, attribute, attribute);
    return attribute->g;
}

/* The other branch gives some earlier value. */
static void make_branch(Mutator *m, Onnx__NodeProto *owner, Onnx__NodeProto *node, char *other) {
    owner->op_type = "If";
    add_input(m, m->own.model->graph, owner->input[0], WEFT_BOOL);
    Onnx__GraphProto *taken = add_subgraph(m, owner, "then_branch");
    APPEND(m, taken, node, node);
    add_output(m, taken, node->output[0]);
    add_output(m, add_subgraph(m, owner, "else_branch"), other);
}

/* The node's result is collected, or is its first input in the next trip. */
static void make_loop(Mutator *m, Onnx__NodeProto *owner, Onnx__NodeProto *node) {
    owner->op_type = "Loop";
    add_input(m, m->own.model->graph, owner->input[0], WEFT_INT64);
    APPEND(m, owner, input, "");
    Onnx__GraphProto *body = add_subgraph(m, owner, "body");
    add_input(m, body, new_name(m), WEFT_INT64);
    add_input(m, body, new_name(m), WEFT_BOOL);
    if (draw(m, 2)) {
        APPEND(m, owner, input, node->input[0]);
        Onnx__ValueInfoProto *state = NEW_MESSAGE(m, value_info_proto);
        state->name = node->input[0] = new_name(m);
        APPEND(m, body, input, state);
    }
    APPEND(m, body, node, node);
    add_output(m, body, body->input[1]->name);
    add_output(m, body, node->output[0]);
}

/* A new input of the model says whether, or how often, the node runs. */
void enclose_node(Mutator *m) {
    Onnx__GraphProto *graph = DRAW_MESSAGE(m, &m->own, graph_proto);
    size_t position = draw(m, graph->n_node);
    Onnx__NodeProto *node = graph->n_node ? graph->node[position] : NULL;
    if (!node || node->n_input == 0 || node->n_output == 0)
        return;
    Onnx__NodeProto *owner = graph->node[position] = NEW_MESSAGE(m, node_proto);
    APPEND(m, owner, input, new_name(m));
    APPEND(m, owner, output, node->output[0]);
    node->output[0] = new_name(m);
    if (draw(m, 3))
        make_loop(m, owner, node);
    else
        make_branch(m, owner, node, draw(m, 2) ? node->input[0] : draw_value(m, graph, position));
}
